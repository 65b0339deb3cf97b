"""`cuda.libdevice` has Numba's names and types, and gives exact or NumPy's results."""

import math
import re
from fractions import Fraction

import numpy as np
import pytest
from language.harness import quietly, refusal
from numba.cuda.libdevicefuncs import functions

import numbajit as jit
from numbajit.cuda import libdevice

special = pytest.importorskip("scipy.special")

NUMBAS = {name.removeprefix("__nv_"): entry for name, entry in functions.items()}
LEFT_OUT = [name for name in NUMBAS if re.fullmatch("remquof?|fmaf?_r[duz]", name)]
REALS = [0.3, -2.5, 0.75, 1.5, 7.1, -0.6, 3.5, 1 / 3]
# For what is exact: results that cancel, overflow, underflow and saturate.
HARD = [0.1, -0.1, 2.5, -3.5, 1e38, 3e38, -1e-40, 3e-30]
HARDER = [0.1, -0.1, 2.5, -3.5, 1e308, 1.7e308, -1e-310, 3e-300]
WHOLES = [0, -1, 0x12345677, -(2**31), 2**31 - 1, 0x3175, -77777777, 2**24 + 1]
LONGS = [0, -1, 0x123456789ABCDEF1, -(2**63), 2**63 - 1, 48, -(2**53) - 1, 2**60 + 2**36 + 1]
C_TYPES = {"double": "f8", "float": "f4", "int": "i4", "uint": "u4", "ll": "i8", "ull": "u8"}


def unsigned(x):
    return int(x) % (1 << 8 * x.itemsize)


def rounded(exact, mode, dtype):
    """By comparing the nearest float with the exact value."""
    most = Fraction(float(np.finfo(dtype).max))
    near = dtype(float(max(-most, min(exact, most))))
    if mode == "n":
        return near if abs(exact) <= most else near * dtype(np.inf)
    is_down = mode == "d" or (mode == "z" and exact > 0)
    if Fraction(float(near)) > exact if is_down else Fraction(float(near)) < exact:
        return np.nextafter(near, dtype(-np.inf if is_down else np.inf))
    return near


def directed(name, *values):
    stem, mode = name[:-3], name[-1]
    if "2" in stem:
        source, target = (np.dtype(C_TYPES[each]) for each in stem.split("2"))
        exact = Fraction(values[0].astype(source).item())
        if target.kind == "f":
            return (
                values[0].astype(source).astype(target)
                if mode == "n"
                else rounded(exact, mode, target.type)
            )
        whole = {"d": math.floor, "n": round, "u": math.ceil, "z": math.trunc}[mode](exact)
        return max(np.iinfo(target).min, min(whole, np.iinfo(target).max))
    x, y = Fraction(values[0].item()), Fraction(values[-1].item())
    if stem[1:] == "sqrt":
        if x < 0:
            return np.nan
        return rounded(Fraction(math.isqrt(int(x * 4**1200)), 2**1200), mode, type(values[0]))
    exact = {"add": x + y, "sub": x - y, "mul": x * y, "div": x / y, "rcp": 1 / x}[stem[1:]]
    return rounded(exact, mode, type(values[0]))


def bits(x):
    return 8 * x.itemsize


def permuted(x, y, selector):
    return np.r_[x, y].view("u1")[[selector >> k & 7 for k in (0, 4, 8, 12)]].view("i4")[0]


def low_24(x):
    return (int(x) + 2**23) % 2**24 - 2**23


ORACLES = {
    "lgamma": special.gammaln, "tgamma": special.gamma, "normcdf": special.ndtr,
    "normcdfinv": special.ndtri, "remainder": math.remainder, "nearbyint": np.rint,
    "llrint": np.rint, "scalbn": np.ldexp, "fdivide": np.divide, "finite": np.isfinite,
    "powi": np.power, "llmin": min, "llmax": max, "min": min, "max": max, "llabs": np.abs,
    **dict.fromkeys(("fma", "fma_rn", "fmaf_rn"), lambda x, y, z: x * y + z),
    **dict.fromkeys(("rsqrt", "frsqrt_rn"), lambda x: x**-0.5),
    **dict.fromkeys(("logb", "ilogb"), lambda x: math.frexp(x)[1] - 1),
    **dict.fromkeys(("round", "llround"), lambda x: np.sign(x) * np.floor(abs(x) + 0.5)),
    **dict.fromkeys(("clz", "clzll"), lambda x: 8 * x.itemsize - unsigned(x).bit_length()),
    **dict.fromkeys(("ffs", "ffsll"), lambda x: (int(x) & -int(x)).bit_length()),
    **dict.fromkeys(("popc", "popcll"), lambda x: unsigned(x).bit_count()),
    **dict.fromkeys(("brev", "brevll"), lambda x: int(np.binary_repr(x, bits(x))[::-1], 2)),
    **dict.fromkeys(("mulhi", "mul64hi"), lambda x, y: int(x) * int(y) >> 8 * x.itemsize),
    **dict.fromkeys(("umulhi", "umul64hi"), lambda x, y: unsigned(x) * unsigned(y) >> bits(x)),
    **dict.fromkeys(("umin", "ullmin"), lambda x, y: min(unsigned(x), unsigned(y))),
    **dict.fromkeys(("umax", "ullmax"), lambda x, y: max(unsigned(x), unsigned(y))),
    **dict.fromkeys(("float_as_int", "double_as_longlong"), lambda x: x.view(f"i{x.itemsize}")),
    **dict.fromkeys(("int_as_float", "longlong_as_double"), lambda x: x.view(f"f{x.itemsize}")),
    **{f"{name}d": getattr(np, name) for name in ("isfinite", "isinf", "isnan", "signbit")},
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": lambda x: np.sin(np.pi * float(x)),
    "cospi": lambda x: np.cos(np.pi * float(x)),
    "sincos": lambda x: (np.sin(x), np.cos(x)),
    "sincospi": lambda x: (np.sin(np.pi * float(x)), np.cos(np.pi * float(x))),
    "fdim": lambda x, y: max(x - y, 0),
    "saturate": lambda x: np.clip(x, 0, 1),
    "hadd": lambda x, y: int(x) + int(y) >> 1,
    "rhadd": lambda x, y: int(x) + int(y) + 1 >> 1,
    "uhadd": lambda x, y: unsigned(x) + unsigned(y) >> 1,
    "urhadd": lambda x, y: unsigned(x) + unsigned(y) + 1 >> 1,
    "sad": lambda x, y, z: abs(int(x) - int(y)) + int(z),
    "usad": lambda x, y, z: abs(unsigned(x) - unsigned(y)) + int(z),
    "mul24": lambda x, y: low_24(x) * low_24(y),
    "umul24": lambda x, y: int(x) % 2**24 * (int(y) % 2**24),
    "byte_perm": permuted,
    "double2hiint": lambda x: x.view("i8") >> 32,
    "double2loint": lambda x: x.view("i8"),
    "hiloint2double": lambda high, low: np.r_[low, high].view("f8")[0],
    "float2half_rn": lambda x: np.float16(x).view("i2"),
    "half2float": lambda bits: bits.view("f2"),
}  # fmt: skip


def oracle(name):
    for each in (name, (name := name.removeprefix("fast_")), name.removesuffix("f")):
        if found := ORACLES.get(each) or getattr(np, each, None) or getattr(special, each, None):
            return found
    return lambda *values: directed(name, *values)


def arguments(name):
    types = [np.dtype(str(each.ty)) for each in NUMBAS[name][1] if not each.is_ptr]
    is_hard = re.search("_r[dnuz]$", name) and name not in ORACLES
    pools = {"float32": HARD, "float64": HARDER} if is_hard else {}
    pools |= {"int32": WHOLES, "int64": LONGS, "int16": [0, 1, 0x3C00, -5000, 99, 3, 4, 5]}
    if len({each.kind for each in types}) > 1:  # an order or an exponent
        pools["int32"] = [0, 1, 2, 3, 4, 5, 2, 1]
    values = (np.array(pools.get(each.name, REALS), each) for each in types)
    return [np.roll(column, shift) for shift, column in enumerate(values)]


@pytest.mark.parametrize("part", range(3))
def test_every_function(device, part):
    names = [name for name in NUMBAS if name not in LEFT_OUT][part::3]
    inputs = [arguments(name) for name in names]
    table = tuple((getattr(libdevice, name), tuple(x)) for name, x in zip(names, inputs))

    @jit.rawkernel
    def evaluate(reals, wholes, sizes):
        i = jit.blockIdx().x
        for row, (function, columns) in enumerate(table):
            values = ()
            for column in columns:
                values += (column[i],)
            result = function(*values)
            for place, each in enumerate(result if isinstance(result, tuple) else (result,)):
                reals[row, i, place], wholes[row, i, place] = each, each
                sizes[row, i, place] = each.dtype.itemsize

    outputs = [device.zeros((len(names), 8, 2), dtype) for dtype in ("f8", "i8", "i8")]
    evaluate[8, 1](*outputs)
    wrong = []
    for name, columns, reals, wholes, sizes in zip(names, inputs, *map(device.get, outputs)):
        result, parameters = NUMBAS[name]
        types = [
            np.dtype(str(t))
            for t in (result, *(p.ty for p in parameters if p.is_ptr))
            if str(t) != "none"
        ]
        for i, values in enumerate(zip(*columns)):
            expected = quietly(oracle(name), *values)
            for place, (dtype, want) in enumerate(
                zip(types, expected if len(types) > 1 else [expected])
            ):
                if dtype.kind == "i":
                    is_right = (int(wholes[i, place]) - int(want)) % (1 << 8 * dtype.itemsize) == 0
                else:
                    slack = 0 if re.search("_r[duz]$", name) else 100 * np.finfo(dtype).eps
                    is_right = np.isclose(reals[i, place], float(want), slack, slack * 0.1, True)
                if not is_right or sizes[i, place] != dtype.itemsize:
                    wrong.append((name, values, reals[i, place], want))
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.parametrize("name", LEFT_OUT)
def test_what_is_left_out_says_so(name):
    assert f"leaves out {name}()" in refusal(AttributeError, getattr, libdevice, name)


def test_mistakes(device):
    kernel = jit.elementwise(lambda x: libdevice.powf(x))
    assert "powf() takes 2 numbers" in refusal(TypeError, kernel, device.zeros(1, "f4"))
    assert "only inside a kernel" in refusal(RuntimeError, libdevice.sin, 1.0)
