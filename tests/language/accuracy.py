"""The error bounds that docs/reference/numbers.md states, and how a result is held to them."""

import ctypes
import ctypes.util
import functools
import re
from pathlib import Path

import ml_dtypes
import numpy as np

_PAGE = Path(__file__).parents[2] / "docs/reference/numbers.md"
_COLUMNS = "CPU float32", "CPU float64", "GPU float32", "GPU float64", "Complex"
_ROW = re.compile(r"^\| (`[^|]*)\|" + r" ?(\d*) \|" * len(_COLUMNS) + "$", re.MULTILINE)
BOUNDS = {
    name: {column: int(cell) for column, cell in zip(_COLUMNS, cells) if cell}
    for names, *cells in _ROW.findall(_PAGE.read_text(encoding="utf-8"))
    for name in re.findall(r"`(.*?)`", names.partition(", and ")[0])
}
# On complex numbers, these get their signed zeros from sums of products, which may be fused.
PRODUCTS = "multiply", "divide", "reciprocal", "pow", "x ** 3", "x ** 4", "log(x, base)"


def _from_libm(name, count=1):
    """The C library's long double function, for those that NumPy lacks."""
    function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), f"{name}l")
    function.argtypes, function.restype = [ctypes.c_longdouble] * count, ctypes.c_longdouble
    return lambda *values: np.longdouble(function(*map(float, values)))


def _log1p(x):
    """NumPy's complex one adds 1 first, which loses a small argument."""
    result = np.array(np.log1p(x))
    if np.iscomplexobj(x) and 0 < abs(x) < 0.25:
        result.real = 2 * np.arctanh(x / (2 + x)).real
    return result[()]


def _rect(size, angle):
    z = np.zeros((), np.clongdouble)
    z.real, z.imag = size.real * np.cos(angle.real), size.real * np.sin(angle.real)
    return z[()]


# Each row's function on long doubles.
PRECISE = {
    **{name: getattr(np, name) for name in BOUNDS if hasattr(np, name)},
    **{name: _from_libm(name) for name in ("erf", "erfc", "lgamma")},
    "gamma": _from_libm("tgamma"),
    "log1p": _log1p,
    "log(x, base)": lambda x, base: np.log(x) / np.log(base),
    "x ** 3": lambda x: x**3,
    "x ** 4": lambda x: x**4,
    "rect": _rect,
}
remainder = _from_libm("remainder", 2)


def is_complex(value):
    return isinstance(value, complex | np.complexfloating)


def widened(value):
    return np.clongdouble(value) if is_complex(value) else np.longdouble(float(value))


def rounded(value, dtype):
    return dtype.type(float(value) if dtype.itemsize == 2 else value)


def bound(name, operands, dtype, is_gpu):
    """The most ULP by which a result of this dtype may be off."""
    if dtype.kind != "c":
        if name == "lgamma" and -23.0001 <= operands[0] <= -2.2637:
            return np.inf
        column = f"{'GPU' if is_gpu else 'CPU'} float{max(8 * dtype.itemsize, 32)}"
        return min(BOUNDS[name][column], 1 if dtype.itemsize == 2 else np.inf)
    growth = 0
    if name == "pow" and operands[0] != 0:
        growth = abs(operands[1]) * (1 + abs(np.log(operands[0])))
    elif name == "exp2":
        growth = abs(operands[0])
    return BOUNDS[name]["Complex"] * (1 + np.nan_to_num(growth))


@functools.cache
def _format(dtype):
    limits = ml_dtypes.finfo(dtype)
    return limits.nmant, widened(limits.smallest_normal), np.ldexp(np.longdouble(1), limits.maxexp)


def distance(name, operands, actual, expected):
    """How many ULP lie between two results of one dtype. Infinite if a special value differs."""
    digits, least, overflow = _format(expected.dtype)
    got, wanted = widened(actual), widened(expected)
    pairs = [(got.real, wanted.real), (got.imag, wanted.imag)][: 1 + is_complex(wanted)]
    # C leaves some signs open where an operand is not finite.
    signs_count = not is_complex(wanted) or (np.isfinite(operands).all() and name not in PRODUCTS)
    has_floor = name.startswith("logaddexp") or (name == "expm1" and is_complex(wanted))
    size, error = 1 if has_floor else least, 0
    for ours, theirs in pairs:
        if np.isnan(wanted) and not signs_count:
            ours, theirs = abs(ours), abs(theirs)
        if np.isnan(ours) != np.isnan(theirs):
            return np.inf
        if signs_count and ours == theirs == 0 and np.signbit(ours) != np.signbit(theirs):
            return np.inf
        if np.isfinite(ours) or (ours != theirs and not np.isnan(ours)):
            ours, theirs = (max(-overflow, min(part, overflow)) for part in (ours, theirs))
            size, error = max(size, abs(ours), abs(theirs)), max(error, abs(ours - theirs))
    return float(np.ldexp(np.longdouble(error), digits + 1 - np.frexp(np.longdouble(size))[1]))
