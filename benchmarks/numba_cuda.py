"""The same programs under `from numba import cuda` and `from numbajit import cuda`."""

import contextlib
import functools
import importlib
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.measure import OURS, Table, best_of_turns, geometric_mean
from numbajit import cuda as ours

sys.path.append(str(Path(__file__).parent.parent / "tests"))
PROGRAMS = importlib.import_module("porting.numba_programs").PROGRAMS

NUMBA, SHARED = "numba-cuda", "numbajit on Numba's arrays"
_REPEATS = 5
_HEAD_START_NANOSECONDS = 500_000


def _modules():
    warnings.filterwarnings("ignore", ".*(Grid size|Host array)")
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda needs it, and NumPy 2.5 has none
    return {OURS: ours, NUMBA: importlib.import_module("numba.cuda")}


def first_launch(program, cuda):
    """Run a program. Return its first kernel, and that call's arguments on the device."""
    calls = []

    def noting(function):
        def call(*args, **keywords):
            calls.append((function, args, keywords))
            return function(*args, **keywords)

        return call

    def configure(plain, kernel, *launch):
        return noting(plain(kernel, *launch))

    def apply(plain, ufunc, *args, **keywords):
        return noting(functools.partial(plain, ufunc))(*args, **keywords)

    def twice(x):
        return 2 * x

    def fill(x, out):
        out[0] = x[0]

    examples = [
        (cuda.jit(twice), "__getitem__" if cuda is ours else "configure", configure),
        (cuda.reduce(twice), "__call__", apply),
        (cuda.vectorize(["f4(f4)"], target="cuda")(twice), "__call__", apply),
        (cuda.guvectorize(["f4[:], f4[:]"], "(n)->()", target="cuda")(fill), "__call__", apply),
    ]
    with contextlib.ExitStack() as stack:
        for example, name, hook in examples:
            method = functools.partialmethod(_hooked, hook, getattr(type(example), name))
            stack.enter_context(mock.patch.object(type(example), name, method))
        program(cuda, True)
    function, args, keywords = calls[0]
    args = [cuda.to_device(each) if type(each) is np.ndarray else each for each in args]
    return function, args, keywords


def _hooked(self, hook, plain, *args, **keywords):
    return hook(plain, self, *args, **keywords)


@ours.jit
def _pause():
    for _ in range(10):
        ours.nanosleep(_HEAD_START_NANOSECONDS // 10)


def kernel_microseconds(launch):
    """By the GPU's clock, with the launches queued behind a pause so that their cost is hidden."""
    start, end, times = ours.event(), ours.event(), []
    for _ in range(3):
        _pause[1, 1]()
        start.record()
        for _ in range(_REPEATS):
            launch()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / _REPEATS)
    return min(times)


def _is_array_of_numbers(value):
    """Numba's interface does not name a structured array's fields."""
    return hasattr(value, "__cuda_array_interface__") and not value.dtype.names


def prepare(name):
    calls = {label: first_launch(PROGRAMS[name], cuda) for label, cuda in _modules().items()}
    (function, args, keywords), (_, numbas, _) = calls[OURS], calls[NUMBA]
    # Where small arrays lie decides how much atomics on them contend.
    shared = [
        ours.as_cuda_array(theirs) if _is_array_of_numbers(theirs) else each
        for each, theirs in zip(args, numbas, strict=True)
    ]
    calls[SHARED] = function, shared, keywords
    return {label: functools.partial(f, *a, **k) for label, (f, a, k) in calls.items()}


def small_launches(cuda):
    """Calls whose kernels take no time to speak of."""

    def add(a, b, out, scale):
        i = cuda.grid(1)
        if i < out.size:
            out[i] = a[i] + scale * b[i]

    def fill(x, start, z):
        x[start[0] + cuda.threadIdx.y, start[1] + cuda.threadIdx.x] = z.imag

    def clear(x):
        x[cuda.threadIdx.x] = 0

    def total(x, y):
        return x + y

    plain, typed = cuda.jit(add), cuda.jit("void(f4[:], f4[:], f4[:], f4)")(add)
    fill, clear = cuda.jit(fill), cuda.jit(clear)
    stream, square = cuda.stream(), cuda.device_array((8, 8))
    plus = cuda.vectorize(["f4(f4, f4)"], target="cuda")(total)
    a, b, out = (cuda.to_device(np.ones(256, np.float32)) for _ in range(3))
    calls = {
        "one array": lambda: clear[1, 256](out),
        "a 2-D array, a tuple and a complex number": lambda: fill[1, (8, 8)](square, (0, 0), 1j),
        "three arrays and a number": lambda: plain[1, 256](a, b, out, 2.0),
        "with a signature": lambda: typed[1, 256](a, b, out, 2.0),
        "on a stream": lambda: plain[1, 256, stream](a, b, out, 2.0),
        "forall": lambda: plain.forall(256)(a, b, out, 2.0),
        "vectorize with out=": lambda: plus(a, b, out=out),
    }
    for call in calls.values():
        call()
    return calls


def run(options):
    kernels = Table(
        "Kernels of programs written for `numba.cuda`",
        "The first kernel of each program in `tests/porting/numba_programs`, by the GPU's clock.",
        ratios=[(OURS, NUMBA), (SHARED, NUMBA)],
    )
    for name in PROGRAMS:
        for label, launch in prepare(name).items():
            kernels.add(name.replace("_", " "), label, kernel_microseconds(launch))
    ratios = kernels.ratio(OURS, NUMBA)
    kernels.summary = (
        f"numbajit takes {geometric_mean(ratios):.2f} of Numba's time in the geometric mean, and "
        f"{max(ratios):.2f} at worst. On Numba's own arrays, the worst is "
        f"{max(kernels.ratio(SHARED, NUMBA)):.2f}."
    )
    launches = Table(
        "A warm launch through `numbajit.cuda`",
        "The host's time for a tiny kernel on device arrays.",
        ratios=[(OURS, NUMBA)],
    )
    calls = {label: small_launches(cuda) for label, cuda in _modules().items()}
    for case in calls[OURS]:
        rivals = {label: calls[label][case] for label in calls}
        for label, time in best_of_turns(rivals, wait=lambda _: ours.synchronize()).items():
            launches.add(case, label, time)
    return kernels, launches
