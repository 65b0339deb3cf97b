"""Math functions with no branch and no call, so that LLVM can vectorise the loops around them.

NumPy's are vectorised, and a traced function must not be slower. They take the place of the C
library's, with the same accuracy but not always the same last bit.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Collection, Iterable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir


class _Format(NamedTuple):
    real: Any
    whole: Any
    fraction_bits: int
    bias: int
    # How many terms the series of exp and of log need.
    exp_terms: int
    log_terms: int


_SINGLE = _Format(ir.FloatType(), ir.IntType(32), 23, 127, 7, 4)
_DOUBLE = _Format(ir.DoubleType(), ir.IntType(64), 52, 1023, 13, 10)
# A float64 on its way to a float32, for which shorter series will do.
_WIDENED = _DOUBLE._replace(exp_terms=8, log_terms=5)
_CONSTANT_BITS = 320
# By the number of calls in a loop, how many vectors it takes at once.
_INTERLEAVING = {1: 4, 2: 2}
_BLOCK = re.compile(r"^\S+:\n(?:  .*\n)*?  br label \S+$", re.MULTILINE)
# No module numbers its own metadata this far.
_FIRST_METADATA = 1 << 30
_ERF_DEGREE = 17


def _arctangent(inverse: int, sign: int) -> Fraction:
    """`atan(1 / inverse)`, or with the sign 1 `atanh`."""
    terms = (
        sign**n * ((1 << _CONSTANT_BITS) // ((2 * n + 1) * inverse ** (2 * n + 1)))
        for n in range(_CONSTANT_BITS // 2)
    )
    return Fraction(sum(terms), 1 << _CONSTANT_BITS)


def _split(value: Fraction, bits: int) -> tuple[float, float]:
    """Its first bits, by which a small number multiplies exactly, and the rest."""
    unit = Fraction(2) ** (math.frexp(value)[1] - bits)
    return float(high := value // unit * unit), float(value - high)


class _Real:
    """A float in the function that is being written."""

    def __init__(self, builder: Any, form: _Format, value: Any) -> None:
        self.builder, self.form, self.value = builder, form, value

    def new(self, value: Any) -> _Real:
        is_number = isinstance(value, int | float)
        return _Real(self.builder, self.form, self.form.real(float(value)) if is_number else value)

    def _values(self, *others: Any) -> list[Any]:
        return [self.value, *((x if isinstance(x, _Real) else self.new(x)).value for x in others)]

    def __add__(self, other: Any) -> _Real:
        return self.new(self.builder.fadd(*self._values(other)))

    def __sub__(self, other: Any) -> _Real:
        return self.new(self.builder.fsub(*self._values(other)))

    def __mul__(self, other: Any) -> _Real:
        return self.new(self.builder.fmul(*self._values(other)))

    def __truediv__(self, other: Any) -> _Real:
        return self.new(self.builder.fdiv(*self._values(other)))

    def call(self, name: str, *others: Any) -> _Real:
        real = self.form.real
        kind = ir.FunctionType(real, [real] * (1 + len(others)))
        function = self.builder.module.declare_intrinsic(f"llvm.{name}", [real], kind)
        return self.new(self.builder.call(function, self._values(*others)))

    def choose(self, comparison: str, limit: Any, if_true: Any, if_false: Any) -> _Real:
        """NaN compares as false."""
        own, *others = self._values(limit, if_true, if_false)
        test = self.builder.fcmp_ordered(comparison, own, others[0])
        return self.new(self.builder.select(test, *others[1:]))

    def on_bits(self, *steps: tuple[str, Any]) -> _Real:
        """Apply integer instructions to its bits. An operand is an integer or another's bits."""
        builder, whole = self.builder, self.form.whole
        bits = builder.bitcast(self.value, whole)
        for name, x in steps:
            operand = builder.bitcast(x.value, whole) if isinstance(x, _Real) else whole(x)
            bits = getattr(builder, name)(bits, operand)
        return self.new(builder.bitcast(bits, self.form.real))

    def to(self, form: _Format) -> _Real:
        convert = self.builder.fpext if form.real == _DOUBLE.real else self.builder.fptrunc
        return _Real(self.builder, form, convert(self.value, form.real))

    def polynomial(self, coefficients: Iterable[float]) -> _Real:
        *lower, highest = coefficients
        return functools.reduce(
            lambda total, next_: total.call("fmuladd", self, next_), lower[::-1], self.new(highest)
        )


def _ln2(form: _Format) -> tuple[float, float]:
    return _split(2 * _arctangent(3, 1), form.fraction_bits - form.bias.bit_length())


def _in_low_bits(k: _Real) -> _Real:
    """A float whose lowest bits are those of a small whole number."""
    return k + 1.5 * 2**k.form.fraction_bits


def _power_of_two(k: _Real) -> _Real:
    return _in_low_bits(k).on_bits(("add", k.form.bias), ("shl", k.form.fraction_bits))


def _exp_parts(x: _Real) -> tuple[_Real, _Real]:
    """`k` and `q`, such that `exp(x)` is `2**k * (1 + q)`."""
    k, (high, low) = (x * (1 / math.log(2))).call("rint"), _ln2(x.form)
    r = k.call("fmuladd", -low, k.call("fmuladd", -high, x))
    series = r.polynomial(1 / math.factorial(n) for n in range(2, x.form.exp_terms + 1))
    return k, (r * r).call("fmuladd", series, r)


def _exp(x: _Real) -> _Real:
    limit = x.form.bias
    k, q = _exp_parts(x.choose(">", limit, limit, x.choose("<", -limit, -limit, x)))
    # In two steps, so that the result may overflow or be subnormal.
    half = (k * 0.5).call("floor")
    return x.choose("==", x, (q + 1) * _power_of_two(half) * _power_of_two(k - half), x)


def _tanh(x: _Real) -> _Real:
    size = x.call("fabs")
    k, q = _exp_parts(size.choose(">", 20, 20, size) * 2)
    grown = (scale := _power_of_two(k)).call("fmuladd", q, scale - 1)
    return x.choose("==", x, (grown / (grown + 2)).call("copysign", x), x)


def _log(x: _Real) -> _Real:
    form, bits = x.form, x.form.fraction_bits
    least = 2.0 ** (1 - form.bias)
    normal, root = x.choose("<", least, x * 2.0**bits, x), x.new(math.sqrt(0.5))
    # `normal` is `2**k * m`, with m between the root of a half and that of two.
    shifted = normal.on_bits(("sub", root), ("add", x.new(1)))
    m = shifted.on_bits(("and_", (1 << bits) - 1), ("add", root))
    k = shifted.on_bits(("lshr", bits), ("or_", x.new(2**bits))) - (2**bits + form.bias)
    k, f, (high, low) = x.choose("<", least, k - bits, k), m - 1, _ln2(form)
    s, half_square = f / (f + 2), f * f * 0.5
    tail = (s * s).polynomial([0, *(2 / (2 * n + 3) for n in range(form.log_terms))])
    result = k.call(
        "fmuladd", high, f - (half_square - s.call("fmuladd", half_square + tail, k * low))
    )
    special = x.choose("==", 0, -math.inf, x.choose("<", 0, math.nan, x))
    return x.choose(">", 0, x.choose("<", math.inf, result, x), special)


def _exp2(x: _Real) -> _Real:
    """Of a float32. Splitting off the whole part is exact, so a short series will do."""
    within = x.choose(">", 200, 200, x.choose("<", -200, -200, x))
    k, (high, low) = within.call("rint"), _split(2 * _arctangent(3, 1), 24)
    r = within - k
    series = r.polynomial([low, *(math.log(2) ** n / math.factorial(n) for n in range(2, 8))])
    half, power = (k * 0.5).call("floor"), r.call("fmuladd", high, r * series) + 1
    return x.choose("==", x, power * _power_of_two(half) * _power_of_two(k - half), x)


def _expm1(x: _Real) -> _Real:
    """Of a float32."""
    k, q = _exp_parts(x.choose(">", 100, 100, x.choose("<", -100, -100, x)).to(_WIDENED))
    result = (scale := _power_of_two(k)).call("fmuladd", q, scale - 1).to(_SINGLE)
    return x.call("fabs").choose(">", 0, result, x)


def _log1p(x: _Real) -> _Real:
    """Of a float32, to which a float64 adds 1 exactly unless it is its own result."""
    return x.call("fabs").choose("<", 2.0**-26, x, _log(x.to(_WIDENED) + 1).to(_SINGLE))


def _erf(x: _Real) -> _Real:
    """Of a float32, where it is 1 from 4 on. `erf(x) / x` is a smooth function of `x * x`."""

    def ratio(points: Any) -> list[float]:
        return [math.erf(root) / root for root in np.sqrt(8 * (points + 1))]

    chebyshev = np.polynomial.chebyshev
    series = chebyshev.cheb2poly(chebyshev.chebinterpolate(ratio, _ERF_DEGREE)).tolist()
    wide = x.choose(">", 4, 4, x.choose("<", -4, -4, x)).to(_DOUBLE)
    t = wide * wide * 0.125 - 1
    # Two chains of half the length run side by side.
    even, odd = ((t * t).polynomial(series[first::2]) for first in (0, 1))
    return (wide * t.call("fmuladd", odd, even)).to(_SINGLE)


def _hypot(x: _Real, y: _Real) -> _Real:
    a, b = x.call("fabs"), y.call("fabs")
    if x.form is _SINGLE:
        wide_a, wide_b = a.to(_DOUBLE), b.to(_DOUBLE)
        result = (wide_a * wide_a + wide_b * wide_b).call("sqrt").to(_SINGLE)
    else:
        large, small = a.choose(">", b, a, b), a.choose(">", b, b, a)
        scale, back = (
            large.choose(">", 2.0**400, 2.0**-n, large.choose("<", 2.0**-400, 2.0**n, 1))
            for n in (600, -600)
        )
        large, small = large * scale, small * scale
        result = large.call("fmuladd", large, small * small).call("sqrt") * back
    return a.choose("==", math.inf, a, b.choose("==", math.inf, b, result))


def _sine(x: _Real, half_turns: float) -> _Real:
    """`sin(x + half_turns * pi)` of a float32, for any size of `x`."""
    builder, wide = x.builder, x.to(_DOUBLE)
    # For each exponent, 1 / pi without the bits that would only add whole turns.
    inverse = 1 / (16 * _arctangent(5, -1) - 4 * _arctangent(239, -1))
    rows = [_split(inverse % Fraction(2) ** (151 - exponent), 29) for exponent in range(256)]
    kind = ir.ArrayType(_DOUBLE.real, len(rows))
    exponent = builder.and_(
        builder.lshr(builder.bitcast(x.value, x.form.whole), x.form.whole(23)), x.form.whole(255)
    )
    parts: list[_Real] = []
    for column in zip(*rows, strict=True):
        table = ir.GlobalVariable(builder.module, kind, f"{builder.function.name}.{len(parts)}")
        table.initializer, table.global_constant = kind(list(column)), True
        parts.append(wide * wide.new(builder.load(builder.gep(table, [x.form.whole(0), exponent]))))
    k = (parts[0] + parts[1] + half_turns).call("rint")
    r = (parts[0] - (k - half_turns)) + parts[1]
    series = (math.pi ** (2 * n + 1) * (-1) ** n / math.factorial(2 * n + 1) for n in range(7))
    sign = _in_low_bits(k).on_bits(("shl", 63))
    result = (r * (r * r).polynomial(series)).on_bits(("xor", sign)).to(_SINGLE)
    return result if half_turns else x.choose("==", 0, x, result)


_FUNCTIONS: dict[str, tuple[Callable[..., _Real], _Format]] = {
    **{
        f"__nv_{function.__name__[1:]}{suffix}": (function, form)
        for function in (_exp, _log, _tanh, _hypot)
        for suffix, form in (("f", _SINGLE), ("", _DOUBLE))
    },
    **{f"__nv_{each.__name__[1:]}f": (each, _SINGLE) for each in (_exp2, _expm1, _log1p, _erf)},
    "__nv_sinf": (lambda x: _sine(x, 0), _SINGLE),
    "__nv_cosf": (lambda x: _sine(x, 0.5), _SINGLE),
}
NAMES = frozenset(_FUNCTIONS)


def with_interleaving(text: str, names: Collection[str]) -> str:
    """A module whose loops over a few of these functions work on several vectors at once.

    Each function is one long chain of dependent steps, and LLVM interleaves only short loops.
    """

    def marked(block: re.Match[str]) -> str:
        calls = sum(block[0].count(f'@"{name}"(') for name in names)
        count = _INTERLEAVING.get(calls)
        return f"{block[0]}, !llvm.loop !{_FIRST_METADATA + count}" if count else block[0]

    loops = {_FIRST_METADATA + count: count for count in _INTERLEAVING.values()}
    return _BLOCK.sub(marked, text) + "".join(
        f'\n!{number} = distinct !{{!{number}, !{{!"llvm.loop.interleave.count", i32 {count}}}}}'
        for number, count in loops.items()
    )


@functools.cache
def definition(name: str) -> str:
    """A module that defines one of libdevice's functions."""
    write, form = _FUNCTIONS[name]
    kind = ir.FunctionType(form.real, [form.real] * write.__code__.co_argcount)
    function = ir.Function(module := ir.Module(), kind, name)
    function.attributes.add("alwaysinline")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(write(*(_Real(builder, form, each) for each in function.args)).value)
    return str(module)
