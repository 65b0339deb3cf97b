"""Streams, as integer handles, and ordering between them. The device must be current."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import queue
import threading
from collections import deque
from typing import Any

from numbajit.driver import devices
from numbajit.driver.api import call, driver
from numbajit.driver.devices import Device
from numbajit.errors import caller, error

# The driver takes both 0 and 1 for the legacy default stream; the array protocols take only 1.
DEFAULT, LEGACY = 0, 1
_PER_THREAD = 2
# Any other handle is an address, which the driver would follow. A size in bytes is never this big.
_LEAST_ADDRESS = 1 << 18
_BLOCKING_SYNC, _NO_TIMING = 1, 2
_NON_BLOCKING = _NO_DESTRUCTOR_SYNC = _MOVE = 1
_MOST_IN_A_SWEEP = 64
# What captured graphs use, each with a semaphore that the driver posts once the graph is gone.
# That may happen while Python exits, so this is never freed.
_held_by_graphs: deque[tuple[Any, object]] = deque()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_held_by_graphs))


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
    return not are_same(stream, LEGACY) and bool(call("cuStreamIsCapturing", stream))


def is_default_blocked() -> bool:
    """Whether a blocking stream is being captured, which any use of the default one would end."""
    return bool(driver().cuStreamIsCapturing(LEGACY)[0])


@functools.cache
def spare(device: Device) -> int:
    """A stream that no capture involves."""
    return int(call("cuStreamCreate", _NON_BLOCKING))


class OutsideCaptures:
    """Allows this thread the calls, such as allocating and waiting, that a capture forbids."""

    def __enter__(self) -> None:
        self._mode = driver().cuThreadExchangeStreamCaptureMode(_relaxed_mode())[1]

    def __exit__(self, *exception: object) -> None:
        driver().cuThreadExchangeStreamCaptureMode(self._mode)


@functools.cache
def _relaxed_mode() -> Any:
    return driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


def wait(stream: int) -> None:
    """Wait until a stream has run what is in it. No device need be current."""
    with devices.get(devices.current_ordinal()).current():
        call("cuStreamSynchronize", stream)


def _record(stream: int, flags: int = 0) -> Any:
    event = call("cuEventCreate", _NO_TIMING | flags)
    call("cuEventRecord", event, stream)
    return event


def order(earlier: int, later: int) -> None:
    """Make work queued from now on in `later` wait for what is already in `earlier`."""
    if are_same(earlier, later):
        return
    if not is_capturing(later) or is_capturing(earlier):
        event = _record(earlier)
        try:
            call("cuStreamWaitEvent", later, event, 0)
        finally:
            driver().cuEventDestroy(event)
    # A graph cannot depend on work outside it, so that must be over first. A blocking stream
    # follows the default one anyway.
    elif not (are_same(earlier, LEGACY) and is_default_blocked()):
        with OutsideCaptures():
            call("cuStreamSynchronize", earlier)


@functools.cache
def _libc() -> Any:
    return ctypes.CDLL(None)


def keep_for_graph(stream: int, owners: object) -> None:
    """Hold `owners` while the graph that the stream is capturing, or one made from it, exists."""
    semaphore = (ctypes.c_int64 * 4)()
    _libc().sem_init(semaphore, 0, 0)
    # The driver calls the destructor on a thread of its own, which must not wait for the GIL.
    post = driver().CUhostFn(ctypes.cast(_libc().sem_post, ctypes.c_void_p).value)
    token = call("cuUserObjectCreate", ctypes.addressof(semaphore), post, 1, _NO_DESTRUCTOR_SYNC)
    call("cuGraphRetainUserObject", call("cuStreamGetCaptureInfo", stream)[2], token, 1, _MOVE)
    _held_by_graphs.append((semaphore, owners))


def release_for_graphs() -> None:
    """Let go of some of what only destroyed graphs have used."""
    for _ in range(min(len(_held_by_graphs), _MOST_IN_A_SWEEP)):
        with contextlib.suppress(IndexError):  # another thread is sweeping too
            held = _held_by_graphs.popleft()
            if _libc().sem_trywait(held[0]):
                _held_by_graphs.append(held)


def keep_until_done(device: Device, stream: int, owners: object) -> None:
    """Hold `owners` until the stream has run what is in it, without making the caller wait."""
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
        with OutsideCaptures():
            while True:
                release_next()

    threading.Thread(target=serve, name="numbajit-release", daemon=True).start()
    return pending


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_releases.cache_clear)
