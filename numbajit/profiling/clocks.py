"""Repeats a call, and times it on the host or on a GPU."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence

from numbajit.driver import events
from numbajit.driver.devices import Device

Call = Callable[[], object]
# The seconds that each call takes, in a batch of so many.
Sampler = Callable[[int], float]

# A batch must dwarf the cost of reading a clock, and of waiting for a GPU.
_BATCH_SECONDS, _TOTAL_SECONDS = 0.004, 0.1
_FEWEST_SAMPLES, _MOST_CALLS = 5, 1 << 16
# A GPU that is busy for this much longer than a stream had work elsewhere.
_STRAY_SECONDS, _STRAY_SHARE = 200e-6, 0.1


def on_host(call: Call, gpus: Sequence[Device] = ()) -> tuple[float, ...]:
    """Time a call by the host's clock. Each batch lasts until these GPUs are idle."""

    def sample(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        for gpu in gpus:
            gpu.wait()
        return (time.perf_counter() - start) / calls

    for gpu in gpus:
        gpu.wait()
    return _samples(sample)


def on_gpu(call: Call, gpu: Device, stream: int) -> tuple[float, ...] | None:
    """Time a call by a stream's events. None if it leaves work in some other stream."""
    strayed = []
    with events.stopwatch(gpu, stream) as watch:

        def sample(calls: int) -> float:
            # This call is not timed. It refills memory pools that the last wait trimmed, and keeps
            # the GPU busy until the first timed one arrives.
            call()
            watch.start()
            for _ in range(calls):
                call()
            seconds, stopped = watch.stop(), time.perf_counter()
            gpu.wait()
            waited = time.perf_counter() - stopped
            strayed.append(waited > _STRAY_SECONDS + _STRAY_SHARE * seconds)
            # Without the stray work, batches would seem short, and grow for a long time.
            return (seconds + waited * strayed[-1]) / calls

        gpu.wait()
        times = _samples(sample)
    return None if statistics.median_low(strayed[-len(times) :]) else times


def _samples(sample: Sampler) -> tuple[float, ...]:
    # Finding the size of a batch is also the warm-up.
    calls = 1
    while (seconds := sample(calls) * calls) < _BATCH_SECONDS and calls < _MOST_CALLS:
        calls *= 2
    count = max(_FEWEST_SAMPLES, math.ceil(_TOTAL_SECONDS / max(seconds, _BATCH_SECONDS)))
    return tuple(sample(calls) for _ in range(count))
