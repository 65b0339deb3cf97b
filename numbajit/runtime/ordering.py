"""Chooses a launch's stream, and orders it with the streams of every array that it touches."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from numbajit.arrays.device_array import DeviceArray
from numbajit.arrays.view import HOST, Library, View
from numbajit.driver import devices, streams
from numbajit.errors import caller, error

Arrays = Sequence[tuple[str, Library, View]]


def stream_on_host() -> Exception:
    message = "A stream was given, but the arrays are on the host. Leave it out."
    return error(ValueError, message, caller())


@contextlib.contextmanager
def ordered(
    arrays: Arrays, device: int, named: int | None, allocating: Library | None
) -> Iterator[tuple[int, list[Any]]]:
    """Give the stream to launch on, and a list to put the results in.

    `allocating` is the library of the call's results, if any.
    """
    results: list[Any] = []
    if device == HOST:
        if named:
            raise stream_on_host()
        for stream in {view.stream for _, _, view in arrays if view.stream}:  # managed memory
            streams.wait(stream)
        yield 0, results
        return
    # Naming a stream overrides the current streams of CuPy and PyTorch, as it does for their own
    # operations. Other arrays state a stream that must be waited for.
    views = [view for _, library, view in arrays if named is None or not library.follows_streams]
    others = list(dict.fromkeys(view.stream for view in views if view.stream is not None))
    current = [view.stream for _, library, view in arrays if library.follows_streams]
    stream = next((s for s in (named, *current, *others) if s is not None), streams.DEFAULT)
    if allocating and not allocating.follows_streams:
        others.append(streams.LEGACY)
    # These libraries cannot tell that our stream is still using their memory.
    owners = [view.owner for view in views if view.owner is not None]
    gpu = devices.get(device)
    with contextlib.ExitStack() as stack:
        if allocating and named is not None:
            stack.enter_context(allocating.allocating_on(device, stream))
        stack.enter_context(gpu.current())
        for other in others:
            streams.order(other, stream)
        yield stream, results
        is_captured = streams.is_capturing(stream)
        # Waiting for a captured launch would draw another stream into the capture.
        for other in filter(streams.is_capturing, others) if is_captured else others:
            streams.order(stream, other)
        if owners and is_captured:
            streams.keep_for_graph(stream, (owners, results))
        elif foreign := [owner for owner in owners if not isinstance(owner, DeviceArray)]:
            streams.keep_until_done(gpu, stream, foreign)
