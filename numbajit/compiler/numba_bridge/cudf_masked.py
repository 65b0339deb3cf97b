"""cuDF's masked values: numbers that may be null.

cuDF is never imported here. A value of one of its types shows that it already is.
"""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any, NamedTuple

from numbajit.compiler.frontend.values import (
    NONE,
    Constant,
    Tuple,
    Value,
    describe,
    is_number,
    is_tuple,
)
from numbajit.compiler.numba_bridge.numba_cuda import types
from numbajit.errors import error

_CUDF_TYPES = "cudf.core.udf.masked_typing"

# By overloaded function: an implementation that takes masked values as they are. Every other
# function is shown bare values, and runs only if none is null.
NULL_RULES: dict[Any, FunctionType] = {}


class Masked(NamedTuple):
    """The `Tuple.kind` of a masked value. cuDF lays out its own in the same order."""

    value: Any
    valid: Any


VALID = Constant(True)
# A weak bool takes the type of any number that it meets.
NULL = Tuple((Constant(False), Constant(False)), Masked)


def is_cudf_loaded() -> bool:
    return _CUDF_TYPES in sys.modules


def is_masked_type(type_: Any) -> bool:
    return isinstance(type_, getattr(sys.modules.get(_CUDF_TYPES), "MaskedType", ()))


def is_null_type(type_: Any) -> bool:
    """Whether a Numba type is that of `cudf.NA`."""
    return isinstance(type_, getattr(sys.modules.get(_CUDF_TYPES), "NAType", ()))


def masked_type(value_type: Any) -> Any:
    return sys.modules[_CUDF_TYPES].MaskedType(value_type)


def may_hold_null(type_: Any) -> bool:
    if isinstance(type_, types.BaseTuple):
        return any(map(may_hold_null, type_))
    return is_masked_type(type_) or is_null_type(type_)


def bare_type(type_: Any) -> Any:
    """The type of `values_of` a value."""
    if not may_hold_null(type_):
        return type_
    if isinstance(type_, types.BaseTuple):
        members = [bare_type(member) for member in type_]
        return types.BaseTuple.from_types(members, getattr(type_, "instance_class", None))
    return types.boolean if is_null_type(type_) else type_.value_type


def values_of(value: Value) -> Value:
    """A value or a tuple of them, without the masks."""
    if not isinstance(value, Tuple):
        return value
    if value.kind is not Masked:
        return value.with_members([values_of(item) for item in value.items])
    if not is_number(bare := value.items[0]):
        message = f"Of cuDF's values, numbajit takes only numbers and bools, got {describe(bare)}."
        raise error(TypeError, message)
    return bare


def masks_of(value: Value) -> Value:
    """Like `values_of`, with whether it is valid in the place of each value."""
    if not isinstance(value, Tuple):
        return VALID
    if value.kind is Masked:
        return value.items[1]
    return value.with_members([masks_of(item) for item in value.items])


def flags_in(value: Value) -> list[Value]:
    """Whether each masked value in a value or a tuple is valid."""
    if not isinstance(value, Tuple):
        return []
    if value.kind is Masked:
        return [value.items[1]]
    return [flag for item in value.items for flag in flags_in(item)]


def with_masks(value: Value, masks: Value) -> Value:
    """The reverse of `values_of` and `masks_of`. One mask may serve a whole tuple."""
    if is_number(value):
        return Tuple((value, masks), Masked)
    if is_tuple(value):
        each = masks.items if isinstance(masks, Tuple) else (masks,) * len(value.items)
        return value.with_members(list(map(with_masks, value.items, each)))
    if isinstance(value, Constant) and value.value is None:
        return NONE
    message = f"A call on cuDF's values must return numbers or None, got {describe(value)}."
    raise error(TypeError, message)
