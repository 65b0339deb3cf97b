"""The names of `cupyx.jit`. Any other is numbajit's own."""

# Of two imports of a name, mypy keeps the first, and Pyright the last.
from numbajit.cupyx.jit.kernels import rawkernel as rawkernel  # isort: skip
from numbajit import *  # type: ignore[no-redef]
from numbajit import abs as abs
from numbajit import bool as bool
from numbajit import max as max
from numbajit import min as min
from numbajit import pow as pow
from numbajit import range as range
from numbajit.cupyx.jit import cg as cg
from numbajit.cupyx.jit import cub as cub
from numbajit.cupyx.jit import thrust as thrust
from numbajit.cupyx.jit.kernels import rawkernel as rawkernel
