"""Timing, and the table that every suite returns."""

import functools
import gc
import importlib
import math
import statistics
import sys
import time
from dataclasses import dataclass, field

import numpy as np

import numbajit as jit

OURS = "numbajit"


@dataclass
class Table:
    title: str
    note: str
    unit: str = "µs"
    # For each case, each contender's time. None means that it cannot do the case.
    rows: dict = field(default_factory=dict)
    # Pairs of contenders whose ratio is shown.
    ratios: list = field(default_factory=list)
    summary: str = ""

    def add(self, case, contender, value):
        self.rows.setdefault(case, {})[contender] = value
        shown = "cannot" if value is None else f"{value:.4g} {self.unit}"
        print(f"  {case}: {contender} {shown}", file=sys.stderr, flush=True)

    def ratio(self, contender, reference):
        return [row[contender] / row[reference] for row in self.rows.values()]


def geometric_mean(values):
    return math.exp(statistics.fmean(map(math.log, values)))


def installed(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def release_memory():
    """Each library keeps what it has freed, which the next suite's libraries may need."""
    gc.collect()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def wait_for_gpu(_result=None):
    sys.modules["cupy"].cuda.runtime.deviceSynchronize()


def microseconds(call, wait=wait_for_gpu, seconds=0.02, rounds=5):
    """The median, over rounds, of the host clock around repeated calls and one wait."""

    def run(calls):
        start = time.perf_counter()
        for _ in range(calls - 1):
            call()
        wait(call())
        return (time.perf_counter() - start) / calls

    run(2)
    calls = max(1, min(20_000, int(seconds / run(3))))
    return 1e6 * statistics.median(run(calls) for _ in range(rounds))


def best_of_turns(calls, turns=3, **options):
    """Time contenders in turn, so that drift in the machine's speed touches them alike."""
    times = [
        {name: microseconds(call, **options) for name, call in calls.items()} for _ in range(turns)
    ]
    return {name: min(turn[name] for turn in times) for name in calls}


@functools.cache
def copy_rate():
    """Bytes read plus bytes written per microsecond, by a large device-to-device copy."""
    import cupy

    source = cupy.random.rand(1 << 28, dtype="float32")
    target = cupy.empty_like(source)
    copy = functools.partial(target.data.copy_from_device_async, source.data, source.nbytes)
    return 2 * source.nbytes / microseconds(copy)


def check(actual, expected, what, tolerance=1e-4):
    """Stop unless a result agrees with the reference, to a share of its largest value."""
    if isinstance(expected, np.ndarray | np.generic):
        library, actual = np, jit.to_host(actual)
    else:
        library = sys.modules["cupy"]
        is_exported = hasattr(actual, "__dlpack__") and not isinstance(actual, library.ndarray)
        actual = library.from_dlpack(actual) if is_exported else library.asarray(actual)
    if actual.shape != expected.shape:
        raise AssertionError(f"{what}: the shape is {actual.shape}, not {expected.shape}")
    if expected.dtype.kind in "fc":
        wrong = not abs(actual - expected).max() <= tolerance * abs(expected).max()
    else:
        wrong = bool((actual != expected).any())
    if wrong:
        raise AssertionError(f"{what}: the result is wrong")
