"""How long the first result takes in a new process, and a new kernel in a warm one."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import OURS, Table

_SCRIPT = """
import time, cupy
x = cupy.asarray([1.0, 2.0, 3.0] * 1000, "float32")
cupy.cuda.runtime.deviceSynchronize()
start = time.perf_counter()
{imports}
for formula, expected in (("x * y + 1", 10), ("x * y - y", 6)):
    exec("def function(x, y): return " + formula)
    result = {call}
    assert cupy.asarray(result).get()[2] == expected
    print(time.perf_counter() - start)
    start = time.perf_counter()
"""
# The first three warm the process with other functions of each kind.
_WARM_SCRIPT = """
import time, cupy, numbajit as jit
x = cupy.ones((1024, 4096), "float32")
def softmax(x):
    e = cupy.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)
for kernel in (
    jit.elementwise(lambda x: x + 2),
    jit.reduction(lambda x: x + 2),
    jit(lambda x: x / cupy.sqrt((x * x).sum(axis=-1, keepdims=True))),
    jit.elementwise(lambda x: x * x + 1),
    jit.reduction(lambda x: x * x + 1),
    jit(softmax),
):
    start = time.perf_counter()
    kernel(x)
    cupy.cuda.runtime.deviceSynchronize()
    print(time.perf_counter() - start)
"""
_TILED_SCRIPT = """
import time, cupy
from benchmarks.tiled_products import linear_gelu, matmul
a, out = cupy.ones((2, 1024, 1024), "float16")
for kernel, arguments in (linear_gelu, (a, a, a[0], out)), (matmul, (a, a, out)):
    start = time.perf_counter()
    kernel(*arguments)
    assert out.get()[5, 7] == 1024 + (kernel is linear_gelu)
    print(time.perf_counter() - start)
"""
CONTENDERS = {
    OURS: ("import numbajit as jit", 'jit.elementwise("T x, T y -> T")(function)(x, x)'),
    "CuPy": ("", 'cupy.ElementwiseKernel("T x, T y", "T r", "r = " + formula)(x, x)'),
    "numba-cuda": (
        # It cannot compile under NumPy 2.5 without the first line.
        "import numpy; numpy.row_stack = numpy.vstack\nfrom numba import cuda",
        'cuda.vectorize(["float32(float32, float32)"], target="cuda")(function)(x, x)',
    ),
}
_CACHE_VARIABLES = ("NUMBAJIT_CACHE_DIR", "CUPY_CACHE_DIR", "NUMBA_CACHE_DIR", "CUDA_CACHE_PATH")
_CACHE_VARIABLES += ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


def in_new_processes(script, count):
    """The numbers that a script prints in runs one after another, the first with empty caches."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {name: os.path.join(folder, name) for name in _CACHE_VARIABLES}
        # An installed package has its bytecode written.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, "-W", "ignore", "-c", script]
        root = Path(__file__).parent.parent
        runs = [
            subprocess.check_output(command, env=environment, cwd=root, text=True)
            for _ in range(count)
        ]
    return [float(line) for printed in runs for line in printed.split()]


def run(options):
    note = "A new elementwise function on CuPy arrays. The better of two runs."
    table = Table("The first result", note, "s", ratios=[(OURS, "numba-cuda"), (OURS, "CuPy")])
    for contender, (imports, call) in CONTENDERS.items():
        script = _SCRIPT.format(imports=imports, call=call)
        runs = [in_new_processes(script, 2) for _ in range(2)]
        for case, times in zip(("empty caches", "a second function", "filled caches"), zip(*runs)):
            table.add(case, contender, min(times))
    warm = [in_new_processes(_WARM_SCRIPT, 1)[3:] for _ in range(3)]
    unit, reduction, softmax = map(min, zip(*warm))
    first, second = in_new_processes(_TILED_SCRIPT, 1)
    table.summary = (
        f"In a warm process, a new elementwise function takes {unit:.3f} s, a full reduction "
        f"{reduction / unit:.1f} times that, and a softmax under `jit` {softmax / unit:.1f} times. "
        f"A tiled matrix product takes {second:.1f} s, or {first:.1f} s as the first kernel."
    )
    return table
