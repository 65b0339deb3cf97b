"""LLVM IR that converts to and from the 8-bit floats, with the bits that `ml_dtypes` gives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from numbajit.dtypes import Float8Type

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
FLOAT = ir.FloatType()
# The first compute capability that rounds to the 8-bit floats.
ADA = 8, 9
_SIGN, _INFINITY = 1 << 31, 0xFF << 23


def is_nan(builder: Any, bits: Any, dtype: Float8Type) -> Any:
    greatest = dtype.overflow_bits - (not dtype.has_infinity)
    return builder.icmp_unsigned(">", builder.and_(bits, I8(0x7F)), I8(greatest))


def as_float16(builder: Any, bits: Any, dtype: Float8Type) -> tuple[Any, float]:
    """A float16 with the same fields, and the factor that makes up for the exponent's bias."""
    shift = 10 - dtype.mantissa_bits
    moved = builder.shl(builder.sext(bits, I16), I16(shift))
    return builder.and_(moved, I16(-0x8000 | 0x7F << shift)), 2.0 ** (15 - dtype.bias)


def rounded_to_odd(builder: Any, double: Any) -> Any:
    """A float32 whose last bit tells of any that were dropped, so that two roundings act as one."""
    bits, dropped = builder.bitcast(double, I64), I64((1 << 29) - 1)
    sticky = builder.add(builder.and_(bits, dropped), dropped)
    odd = builder.and_(builder.or_(bits, sticky), builder.not_(dropped))
    return builder.fptrunc(builder.bitcast(odd, double.type), FLOAT)


def rounded_in_software(builder: Any, single: Any, dtype: Float8Type) -> Any:
    bits, shift = builder.bitcast(single, I32), 23 - dtype.mantissa_bits
    magnitude = builder.and_(bits, I32(_SIGN - 1))
    odd = builder.and_(builder.lshr(magnitude, I32(shift)), I32(1))
    offset = I32((1 << shift - 1) - 1 - (127 - dtype.bias << 23))
    normal = builder.lshr(builder.add(builder.add(magnitude, offset), odd), I32(shift))
    # Adding a float whose last place is the least subnormal rounds to a multiple of that.
    anchor = I32(128 - dtype.bias + shift << 23)
    total = builder.fadd(builder.bitcast(magnitude, FLOAT), builder.bitcast(anchor, FLOAT))
    subnormal = builder.sub(builder.bitcast(total, I32), anchor)
    is_small = builder.icmp_signed("<", magnitude, I32(128 - dtype.bias << 23))
    code, overflow = builder.select(is_small, subnormal, normal), I32(dtype.overflow_bits)
    code = builder.select(builder.icmp_signed("<", code, overflow), code, overflow)
    if dtype.has_infinity:
        was_nan = builder.icmp_signed(">", magnitude, I32(_INFINITY))
        code = builder.select(was_nan, I32(dtype.nan_bits), code)
    sign = builder.and_(builder.lshr(bits, I32(24)), I32(0x80))
    return builder.trunc(builder.or_(code, sign), I8)


def limits_of(single: Any) -> tuple[float, float]:
    """Bounds on a float that is no NaN, from the minima and maxima that made it."""
    if isinstance(single, ir.Constant) and single.constant == single.constant:
        return single.constant or 0.0, single.constant or 0.0
    return getattr(single, "clamped_to", (-math.inf, math.inf))


def rounded_in_hardware(
    builder: Any, call_ptx: Callable[..., Any], singles: Sequence[Any], dtype: Float8Type
) -> Any:
    """Up to four floats, as the bytes of one integer.

    The instruction takes a pair. It saturates, and makes any NaN 0x7F, so both are then mended.
    That is spared after a clamp, which cannot overflow and has already dropped a NaN's sign.
    """
    name = dtype.name.removeprefix("float8_").removesuffix("fn")
    padded = [*singles, *[FLOAT(0)] * (len(singles) % 2)]
    word = signs = I32(0)
    for place in range(0, len(padded), 2):
        text = f"cvt.rn.satfinite.{name}x2.f32 $0, $2, $1;"
        pair = call_ptx(builder, f"numbajit_{name}", text, I16, padded[place : place + 2])
        word = builder.or_(word, builder.shl(builder.zext(pair, I32), I32(8 * place)))
    greatest, before = (dtype.value_of(dtype.overflow_bits - back) for back in (1, 2))
    tie = FLOAT(greatest + (greatest - before) / 2)
    is_clamped = all(abs(limit) <= greatest for each in singles for limit in limits_of(each))
    if is_clamped and not dtype.has_infinity:
        return builder.trunc(word, ir.IntType(8 * len(singles)))
    for place, single in enumerate(singles):
        one, bits = I32(1 << 8 * place), builder.bitcast(single, I32)
        magnitude = call_ptx(builder, "numbajit_magnitude", "abs.f32 $0, $1;", FLOAT, [single])
        # The tie goes to the even code, which is the infinity if there is one.
        overflows = builder.fcmp_ordered(">=" if dtype.has_infinity else ">", magnitude, tie)
        word = word if is_clamped else builder.select(overflows, builder.add(word, one), word)
        if dtype.has_infinity:
            was_nan = builder.fcmp_unordered("uno", single, single)
            word = builder.select(was_nan, builder.sub(word, one), word)
        # This moves the word down a byte, and puts the float's top byte above it.
        signs = call_ptx(
            builder, "numbajit_push", "prmt.b32 $0, $1, $2, 0x7321;", I32, [signs, bits]
        )
    signs = builder.and_(builder.lshr(signs, I32(32 - 8 * len(singles))), I32(0x80808080))
    return builder.trunc(builder.or_(word, signs), ir.IntType(8 * len(singles)))
