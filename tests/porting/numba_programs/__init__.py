"""Programs across the topics of Numba's CUDA manual, for either `cuda` module.

Each takes the module and whether to work at a benchmark's size. It returns its results, and a
function that computes them with NumPy. The tests and `benchmarks/numba_cuda.py` both run them.
"""

import inspect

from porting.numba_programs import basics, cooperation, libraries, memory

PROGRAMS = {
    name: function
    for module in (basics, memory, cooperation, libraries)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__ and not name.startswith("_")
}
