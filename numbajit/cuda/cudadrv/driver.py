"""The classes of streams, events and errors."""

from numbajit.cuda.cudadrv.error import CudaAPIError
from numbajit.cuda.streams import CUDAEvent as Event
from numbajit.cuda.streams import CUDAStream as Stream

__all__ = ["CudaAPIError", "Event", "Stream"]
