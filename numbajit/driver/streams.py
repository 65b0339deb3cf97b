"""Streams, as integer handles, and ordering between them. The device must be current."""

from __future__ import annotations

import functools
import os
import queue
import threading
from typing import Any

from numbajit.driver.api import call, driver
from numbajit.driver.devices import Device
from numbajit.errors import caller, error

# The driver takes both 0 and 1 for the legacy default stream; the array protocols take only 1.
DEFAULT, LEGACY = 0, 1
_PER_THREAD = 2
# Any other handle is an address, which the driver would follow. A size in bytes is never this big.
_LEAST_ADDRESS = 1 << 18
_BLOCKING_SYNC, _NO_TIMING = 1, 2


def handle_of(stream: Any) -> int | None:
    """The handle of a stream of CuPy, PyTorch, Numba or cuda.core, or of a `CUstream`."""
    if stream is None:
        return None
    if type(stream) is int and (DEFAULT <= stream <= _PER_THREAD or stream >= _LEAST_ADDRESS):
        return stream
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        return int((protocol() if callable(protocol) else protocol)[1])
    if type(stream).__name__ in ("CUstream", "cudaStream_t"):
        return int(stream)
    if "Stream" in type(stream).__name__:
        for name in ("ptr", "cuda_stream"):
            if hasattr(stream, name):
                return int(getattr(stream, name))
    message = (
        f"Expected a CUDA stream or None, got {stream!r}. "
        "Pass a stream of CuPy, PyTorch, Numba or cuda.core."
    )
    if type(stream) is int:
        message += " Shared memory comes after the stream: k[grid, block, None, shared_mem]."
    raise error(TypeError, message, caller())


def are_same(first: int, second: int) -> bool:
    return (first or LEGACY) == (second or LEGACY)


def is_capturing(stream: int) -> bool:
    return bool(call("cuStreamIsCapturing", stream))


def _record(stream: int, flags: int = 0) -> Any:
    event = call("cuEventCreate", _NO_TIMING | flags)
    call("cuEventRecord", event, stream)
    return event


def order(earlier: int, later: int) -> None:
    """Make work queued from now on in `later` wait for what is already in `earlier`."""
    if not are_same(earlier, later):
        event = _record(earlier)
        try:
            call("cuStreamWaitEvent", later, event, 0)
        finally:
            driver().cuEventDestroy(event)


def keep_until_done(device: Device, stream: int, owners: object) -> None:
    """Hold `owners` until the stream has run what is in it, without making the caller wait."""
    if not is_capturing(stream):
        _releases().put((device, _record(stream, _BLOCKING_SYNC), owners))


@functools.cache
def _releases() -> queue.SimpleQueue[tuple[Device, Any, object]]:
    pending: queue.SimpleQueue[tuple[Device, Any, object]] = queue.SimpleQueue()

    def release_next() -> None:
        device, event, _owners = pending.get()
        driver().cuCtxSetCurrent(device.context)
        driver().cuEventSynchronize(event)
        driver().cuEventDestroy(event)

    def serve() -> None:
        # Otherwise waiting here would break another thread's graph capture.
        relaxed = driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        driver().cuThreadExchangeStreamCaptureMode(relaxed)
        while True:
            release_next()

    threading.Thread(target=serve, name="numbajit-release", daemon=True).start()
    return pending


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_releases.cache_clear)
