"""Shuffles and votes."""

from __future__ import annotations

from typing import Any

from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    Value,
    describe,
    is_integer,
    is_number,
    is_tuple,
    known,
)
from numbajit.compiler.ir.operations import SHUFFLES
from numbajit.errors import error
from numbajit.language.definitions import implements
from numbajit.language.indexing import WARP
from numbajit.language.scalars import make_complex, operation
from numbajit.language.sync import lanes_of
from numbajit.primitives import internal
from numbajit.primitives import warp as stubs
from numbajit.primitives.casts import cast, int8, int16, int32, int64, uint32
from numbajit.primitives.internal import dtype_of, is_weak, reinterpret, with_weakness

_FROM_LANE, UP, _DOWN, _BUTTERFLY = SHUFFLES
_WIDTHS = 1, 2, 4, 8, 16, 32


@builtin
def each_number(evaluator: Evaluator, function: Value, *values: Value) -> Value:
    """Map a function over numbers, or over the numbers in tuples of one structure."""
    first = values[0]
    if is_tuple(first):
        columns = zip(*(value.members for value in values), strict=True)  # type: ignore[attr-defined]
        return first.with_members([each_number(evaluator, function, *items) for items in columns])
    if not is_number(first):
        message = f"Threads can exchange only numbers and tuples of them, got {describe(first)}."
        raise error(TypeError, message)
    return evaluator.call(function, values)


def _through_words(move: Any, value: Any) -> Any:
    """Apply to a number a function that moves one int32."""
    dtype = dtype_of(value)
    if dtype.kind == "c":
        return make_complex(_through_words(move, value.real), _through_words(move, value.imag))
    if dtype.kind in "mM":
        return cast(_through_words(move, int64(value)), dtype)
    if dtype.itemsize == 8:
        bits = reinterpret(value, int64)
        low, high = move(int32(bits)), move(int32(bits >> 32))
        return reinterpret(int64(high) << 32 | uint32(low), dtype)
    if dtype.itemsize == 4:
        return reinterpret(move(reinterpret(value, int32)), dtype)
    if dtype.itemsize == 2:
        return reinterpret(int16(move(int32(reinterpret(value, int16)))), dtype)
    if dtype.kind == "f":
        return reinterpret(_through_words(move, reinterpret(value, int8)), dtype)
    return cast(move(int32(value)), dtype)


def shuffle(mode: str, mask: Any, value: Any, operand: Any, width: Any = WARP) -> Any:
    # PTX's last operand: which bits of a lane's number name its group, and the furthest lane.
    limits = (WARP - int(width)) << 8 | (0 if mode == UP else WARP - 1)

    def move(word: Any) -> Any:
        return operation(mode, cast(mask, uint32), word, cast(operand, int32), limits)

    return each_number(lambda x: with_weakness(_through_words(move, x), is_weak(x)), value)


@builtin
def _check_operands(evaluator: Evaluator, name: Value, lane: Value, width: Value) -> Value:
    for value in (lane, width):
        if not is_integer(value):
            message = f"{known(name)}() takes an integer lane and width, got {describe(value)}."
            raise error(TypeError, message)
    message = f"The width of {known(name)}() must be 1, 2, 4, 8, 16 or 32, got"
    if type(given := known(width)) is int and given not in _WIDTHS:
        raise error(ValueError, f"{message} {given}.")
    if evaluator.options.check:
        is_valid = evaluator.truth(evaluator.apply(lambda width: width in _WIDTHS, width))
        evaluator.require(is_valid, ValueError, message, width)
    return width


def _define_shuffle(stub: Any, mode: str) -> None:
    name = stub.__name__

    @implements(stub)
    def implementation(mask: Any, var: Any, val_id: Any, width: Any = WARP) -> Any:
        _check_operands(name, val_id, width)
        return shuffle(mode, lanes_of(name, mask), var, val_id, width)


_define_shuffle(stubs.shfl_sync, _FROM_LANE)
_define_shuffle(stubs.shfl_up_sync, UP)
_define_shuffle(stubs.shfl_down_sync, _DOWN)
_define_shuffle(stubs.shfl_xor_sync, _BUTTERFLY)


def from_lane(mask: Any, value: Any, lane: Any) -> Any:
    return shuffle(_FROM_LANE, mask, value, lane)


@implements(internal.shuffle_xor)
def _shuffle_xor(value: Any, lane_mask: Any) -> Any:
    return shuffle(_BUTTERFLY, stubs.ALL_LANES, value, lane_mask)


def _ballot(name: str, mask: Any, predicate: Any) -> Any:
    return operation("ballot", lanes_of(name, mask), bool(predicate))


@implements(stubs.ballot_sync)
def _ballot_sync(mask: Any, predicate: Any) -> Any:
    return _ballot("ballot_sync", mask, predicate)


@implements(stubs.any_sync)
def _any_sync(mask: Any, predicate: Any) -> Any:
    return bool(_ballot("any_sync", mask, predicate))


@implements(stubs.all_sync)
def _all_sync(mask: Any, predicate: Any) -> Any:
    return not _ballot("all_sync", mask, not predicate)
