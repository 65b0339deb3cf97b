"""`print`, as a call of CUDA's `vprintf` whose arguments all have eight bytes."""

from __future__ import annotations

import math
import re
from typing import Any

from llvmlite import ir

from numbajit import dtypes
from numbajit.artifact import PRINT
from numbajit.compiler.frontend import text
from numbajit.compiler.frontend.calls import macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import NONE, Number, Value
from numbajit.compiler.ir.graph import Call, Literal, Operand
from numbajit.compiler.ir.instructions import BYTES, I32, I64, call_external, constant_bytes
from numbajit.errors import error
from numbajit.primitives.casts import cast, float64
from numbajit.primitives.internal import dtype_of, formatted

_MOST_ARGUMENTS = 32
_SPEC = re.compile(r"([<>]?)([+ ]?)(0?)(\d*)(\.\d+)?([dxXoeEfFgG]?)")
# An argument is a number, or a place in this table of strings.
_STRINGS = b"False\0True\0.0\0"
_FALSE, _TRUE, _POINT_ZERO, _NOTHING = 0, 6, 11, 13
_Argument = tuple[Operand, bool]


@macro(print)
def _print(
    evaluator: Evaluator,
    *values: Value,
    sep: Value = NONE,
    end: Value = NONE,
    flush: Value = NONE,
) -> Value:
    template, arguments = "", []
    shown = text.joined(evaluator, values, _string(sep, "sep", " "))
    for piece in (*shown, _string(end, "end", "\n")):
        if isinstance(piece, str):
            template += piece.replace("%", "%%").replace("\0", "")
        else:
            conversion, more = _conversion(evaluator, *piece)
            template += conversion
            arguments += more
    if len(arguments) > _MOST_ARGUMENTS:
        raise error(
            ValueError,
            f"One print() can show {_MOST_ARGUMENTS} run-time integers, or half as many floats. "
            "Use several calls.",
        )

    def emit(context: Any, builder: Any, operands: list[Any]) -> list[Any]:
        with builder.goto_entry_block():
            slots = builder.alloca(ir.ArrayType(I64, len(operands) or 1))
        for position, (word, (_, is_string)) in enumerate(zip(operands, arguments, strict=True)):
            if is_string:
                word = builder.ptrtoint(builder.gep(constant_bytes(builder, _STRINGS), [word]), I64)
            builder.store(builder.bitcast(word, I64), builder.gep(slots, [I32(0), I32(position)]))
        encoded = constant_bytes(builder, template.encode(errors="replace") + b"\0")
        call_external(builder, PRINT, I32, [encoded, builder.bitcast(slots, BYTES)])
        return []

    operands = [operand for operand, _ in arguments]
    evaluator.builder.emit("call", operands, [], Call(emit, False, "print"))
    return NONE


macro(formatted)(lambda evaluator, value, spec: text.formatted(evaluator, [(value, spec)]))


def _string(value: Value, name: str, default: str) -> str:
    given = require_known(value, f"The {name} of print()")
    if not isinstance(given, str | None):
        raise error(TypeError, f"The {name} of print() must be a string or None, got {given!r}.")
    return default if given is None else given


def _either(evaluator: Evaluator, condition: Value, if_true: int, if_false: int) -> _Argument:
    places = Literal(dtypes.int64, if_true), Literal(dtypes.int64, if_false)
    return evaluator.builder.select(evaluator.truth(condition), *places), True


def _conversion(evaluator: Evaluator, number: Number, spec: str) -> tuple[str, list[_Argument]]:
    """printf's counterpart of a format specification, and the arguments that it takes."""
    builder, kind = evaluator.builder, number.dtype.kind
    if not (match := _SPEC.fullmatch(spec)):
        raise error(
            ValueError,
            f"Kernels cannot print with the format '{spec}'. They take a sign, a width, a "
            "precision and one of d, x, o, e, f or g, as in '+8.3f'.",
        )
    align, sign, zeros, width, precision, letter = match.groups("")
    start = f"%{'-' * (align == '<')}{sign}{zeros}{width}"
    if kind == "b" and not spec:
        return "%s", [_either(evaluator, number, _TRUE, _FALSE)]
    if kind != "f" and letter in "dxXo":
        letter = letter.strip("d") or ("u" if number.dtype is dtypes.uint64 else "d")
        return f"{start}ll{letter}", [(builder.convert(number, dtypes.int64).operand, False)]
    if letter or precision:
        wide = builder.convert(number, dtypes.float64)
        return f"{start}{precision}{letter or 'g'}", [(wide.operand, False)]
    digits = 15 if number.dtype is dtypes.float64 else 9
    wide = builder.number(evaluator.apply(_in_fewest_digits, number))
    if width:
        return f"{start}.{digits}g", [(wide.operand, False)]
    is_whole = evaluator.apply(lambda x: abs(x) < 10.0**digits and x % 1 == 0, wide)
    ending = _either(evaluator, is_whole, _POINT_ZERO, _NOTHING)
    return f"{start}.{digits}g%s", [(wide.operand, False), ending]


def _in_fewest_digits(x: Any) -> Any:
    """The shortest decimal that rounds to a narrow float, which is what NumPy shows."""
    wide = float64(x)
    if 1 < dtype_of(x).itemsize < 8 and x != 0 and math.isfinite(x):
        scale, digits = 10 ** -float64(math.floor(math.log10(abs(wide)))), 1
        while digits < 9:
            rounded = round(wide * scale) / scale
            if cast(rounded, dtype_of(x)) == x:
                return rounded
            scale, digits = scale * 10, digits + 1
    return wide
