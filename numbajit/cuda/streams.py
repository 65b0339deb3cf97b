"""Streams and events. Without a GPU all work is done at once, so they only keep the time."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from numbajit.arrays.view import HOST
from numbajit.cuda.allocation import call_on, current_device, expect_other_streams
from numbajit.driver import api, devices
from numbajit.driver import streams as handles
from numbajit.errors import caller, error

if TYPE_CHECKING:
    import asyncio

_PER_THREAD, _NO_TIMING, _NOT_READY = 2, 2, 600
# A stream is reused and never destroyed: in `k[grid, block, cuda.stream()](x)`, only its handle
# lives until the launch.
_idle: dict[int, list[int]] = collections.defaultdict(list)
_callbacks: dict[int, Callable[[], None]] = {}


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _run_callback(key: int) -> None:
    _callbacks.pop(key)()


class CUDAStream:
    """A queue of work on a GPU."""

    def __init__(self, handle: int) -> None:
        self._device = current_device()
        self.handle = 0 if self._device == HOST else handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def __int__(self) -> int:
        return self.handle

    def __repr__(self) -> str:
        return f"<CUDA stream {self.handle:#x}>"

    def synchronize(self) -> None:
        """Wait until all its work is done."""
        call_on(self._device, "cuStreamSynchronize", self.handle)

    @contextlib.contextmanager
    def auto_synchronize(self) -> Iterator[CUDAStream]:
        """A context that waits for the stream at its end."""
        yield self
        self.synchronize()

    def add_callback(
        self, callback: Callable[[CUDAStream, int, Any], Any], arg: Any = None
    ) -> None:
        """Call `callback(stream, status, arg)` after the work so far. It must not use CUDA."""

        def run() -> None:
            try:
                callback(self, 0, arg)
            except Exception as problem:
                warnings.warn(f"A stream's callback raised {problem!r}.", stacklevel=1)

        if self._device == HOST:
            run()
            return
        _callbacks[id(run)] = run
        function = api.driver().CUhostFn(ctypes.cast(_run_callback, ctypes.c_void_p).value)
        call_on(self._device, "cuLaunchHostFunc", self.handle, function, id(run))

    def async_done(self) -> asyncio.Future[CUDAStream]:
        """A future that is done, with this stream as its result, after the work so far."""
        import asyncio

        loop = asyncio.get_running_loop()
        future: asyncio.Future[CUDAStream] = loop.create_future()

        def finish() -> None:
            if not future.done():
                future.set_result(self)

        self.add_callback(lambda *_: loop.call_soon_threadsafe(finish))
        return future


def handle_of(given: Any) -> int:
    """The handle of any library's stream. None and 0 mean the default one."""
    if type(given) is CUDAStream:
        return given.handle
    if (handle := handles.handle_of(given) or 0) > handles.LEGACY:
        expect_other_streams()
    return handle if devices.count() else 0


def wait_for(handle: int) -> None:
    call_on(current_device(), "cuStreamSynchronize", handle)


def stream() -> CUDAStream:
    """A new stream, which waits for the default one as that waits for it."""
    if (device := current_device()) == HOST:
        return CUDAStream(0)
    try:
        made = CUDAStream(_idle[device].pop())
    except IndexError:
        made = CUDAStream(int(call_on(device, "cuStreamCreate", 0)))
    weakref.finalize(made, _idle[device].append, made.handle).atexit = False
    return made


def default_stream() -> CUDAStream:
    """The stream that is used when none is named."""
    return CUDAStream(handles.DEFAULT)


def legacy_default_stream() -> CUDAStream:
    """The default stream, which all threads share."""
    return CUDAStream(handles.LEGACY)


def per_thread_default_stream() -> CUDAStream:
    """The calling thread's own stream."""
    return CUDAStream(_PER_THREAD)


def external_stream(ptr: int) -> CUDAStream:
    """A stream that another library has made, and must keep alive."""
    return CUDAStream(handle_of(ptr))


def synchronize() -> None:
    """Wait until all work on the current device is done."""
    call_on(current_device(), "cuCtxSynchronize")


class CUDAEvent:
    """A mark in a stream, which can be waited for and timed."""

    def __init__(self, timing: bool = True) -> None:
        self._device, self._has_timing = current_device(), timing
        self._recorded_at: float | None = None
        self.handle = call_on(self._device, "cuEventCreate", 0 if timing else _NO_TIMING)
        if self._device != HOST:
            weakref.finalize(self, api.driver().cuEventDestroy, self.handle).atexit = False

    def record(self, stream: Any = 0) -> None:
        """Put the mark after a stream's work so far."""
        call_on(self._device, "cuEventRecord", self.handle, handle_of(stream))
        self._recorded_at = time.perf_counter()

    def query(self) -> bool:
        """Whether the work before the mark is done."""
        if self._device == HOST:
            return True
        [status] = api.driver().cuEventQuery(self.handle)
        if status and status != _NOT_READY:
            raise api.failure(status, "cuEventQuery")
        return not status

    def synchronize(self) -> None:
        """Wait until the work before the mark is done."""
        call_on(self._device, "cuEventSynchronize", self.handle)

    def wait(self, stream: Any = 0) -> None:
        """Make a stream's later work wait for the mark."""
        call_on(self._device, "cuStreamWaitEvent", handle_of(stream), self.handle, 0)

    def elapsed_time(self, evtend: CUDAEvent) -> float:
        """The milliseconds from this mark to a later one. Both must have been reached."""
        start, end = self._recorded_at, evtend._recorded_at
        if start is None or end is None or not (self._has_timing and evtend._has_timing):
            message = "Both events must be recorded, and made with timing=True."
            raise error(RuntimeError, message, caller())
        if self._device == HOST:
            return (end - start) * 1000
        return float(call_on(self._device, "cuEventElapsedTime", self.handle, evtend.handle))


def event(timing: bool = True) -> CUDAEvent:
    """A new event."""
    return CUDAEvent(timing)


def event_elapsed_time(evtstart: CUDAEvent, evtend: CUDAEvent) -> float:
    """The milliseconds between two events."""
    return evtstart.elapsed_time(evtend)
