"""The classes of streams and events."""

from numbajit.cuda.streams import CUDAEvent as Event
from numbajit.cuda.streams import CUDAStream as Stream

__all__ = ["Event", "Stream"]
