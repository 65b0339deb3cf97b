"""`benchmark`, and its choice of a clock."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numbajit import pytree
from numbajit.arrays.view import HOST
from numbajit.driver import devices, streams
from numbajit.errors import caller, error, user_facing
from numbajit.primitives.base import DeviceFunction
from numbajit.profiling.traffic import Traffic

if TYPE_CHECKING:
    from numbajit.profiling.timing import Timing


def benchmark(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Timing:
    """Time `function(*args, **kwargs)`, which may be a kernel or any other callable.

    It is called many times, and the first calls, which may compile, are not counted. Work on a GPU
    is timed there. The bandwidth assumes that each array among the arguments and the results is
    read or written once; for another count, use the result's `.replace(bytes=...)`.
    """
    if not callable(function):
        message = (
            f"benchmark takes a function and then its arguments, got {type(function).__name__}. "
            "Write benchmark(f, x), not benchmark(f(x))."
        )
        raise error(TypeError, message, caller())
    # This flattens a `function` that is itself a partial, and so shows the arguments that it holds.
    call = functools.partial(function, *args[:], **kwargs)  # the slice keeps `*args` in Jedi's view
    traffic = Traffic((call.args, call.keywords, call()))
    return _measure(_name_of(function), call, traffic)


@user_facing
def _measure(name: str, call: Callable[[], Any], traffic: Traffic) -> Timing:
    from numbajit.profiling import (  # `import numbajit` can do without them
        bandwidth,
        clocks,
        timing,
    )

    gpus, times = [devices.get(ordinal) for ordinal in traffic.gpus], None
    if traffic.has_jax_arrays:  # JAX works in threads and streams of its own
        call = functools.partial(_until_ready, call)
    elif len(gpus) == 1:
        with gpus[0].current():
            if streams.is_capturing(traffic.stream):
                raise error(RuntimeError, "benchmark cannot wait for a stream that is captured.")
        times = clocks.on_gpu(call, gpus[0], traffic.stream)
    if not gpus and (traffic.has_unknown_places or not traffic.has_arrays):
        gpus = devices.in_use()  # the call may launch on arrays that it does not show
    clock = "device" if times else "host"
    times = times or clocks.on_host(call, gpus)
    rate = bandwidth.copy_rate(gpus[0].ordinal if gpus else HOST)
    return timing.Timing(name, times, traffic.bytes, rate, gpus[0].name if gpus else "CPU", clock)


def _until_ready(call: Callable[[], Any]) -> None:
    for result in pytree.leaves(call()):
        if hasattr(result, "block_until_ready"):
            result.block_until_ready()


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    # `k[grid, block]` is a method of the kernel, or generated code that falls back on one.
    fallback = getattr(function, "__globals__", {}).get("miss", function)
    if isinstance(kernel := getattr(fallback, "__self__", None), DeviceFunction):
        function = kernel
    return str(getattr(function, "__name__", type(function).__name__))
