"""How long the first result takes in a new process, the library's import included."""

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
    return table
