"""The classes of streams and events."""

from numbajit.cuda.streams import Event, Stream

__all__ = ["Event", "Stream"]
