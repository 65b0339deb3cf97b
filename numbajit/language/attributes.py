"""Attributes of modules, arrays, numbers and tuples."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from numbajit.compiler.frontend import members, records
from numbajit.compiler.frontend.calls import macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.statements import suggest
from numbajit.compiler.frontend.values import (
    Array,
    Constant,
    Number,
    Opaque,
    Partial,
    Tuple,
    Value,
    constant,
    describe,
    is_python_number,
    is_record,
    is_time,
)
from numbajit.compiler.numba_bridge import foreign
from numbajit.dtypes import DType
from numbajit.errors import Error, error
from numbajit.language.indexing import DIMENSIONS
from numbajit.language.scalars import finished, make_complex, of_operand
from numbajit.language.views import bit_cast, complex_part, field_names
from numbajit.primitives.casts import cast
from numbajit.primitives.internal import dtype_of, is_weak, with_weakness

Getter = Callable[[Evaluator, Any], Value]
# The last two are CuTe DSL's spellings.
_CASTS = {"view": bit_cast, "bitcast": bit_cast, "to": cast}


def _size(evaluator: Evaluator, array: Array) -> Value:
    size, *others = array.shape or [Constant(1)]
    for extent in others:
        size = evaluator.apply(operator.mul, size, extent)
    return size


def _byte_strides(evaluator: Evaluator, array: Array) -> Value:
    itemsize = Constant(array.unit)
    strides = (evaluator.apply(int, stride) for stride in array.strides)
    return Tuple(tuple(evaluator.apply(operator.mul, stride, itemsize) for stride in strides))


def _part(position: int) -> Getter:
    def get(evaluator: Evaluator, number: Number) -> Value:
        if is_time(number) and not position:
            return number
        if number.weak and number.dtype.kind == "b":  # Python's bool has the parts of an int
            number = evaluator.builder.convert(number, evaluator.builder.weak_type("i"), weak=True)
        parts = *number.parts, evaluator.builder.convert(Constant(0), number.dtype).operand
        return of_operand(evaluator.builder, parts[position], number.weak)

    return get


def _conjugate(z: Any) -> Any:
    if dtype_of(z).kind != "c":
        return z.real
    return with_weakness(make_complex(z.real, -z.imag), is_weak(z))


_GETTERS: dict[type, dict[str, Getter]] = {
    Array: {
        "shape": lambda evaluator, array: Tuple(array.shape),
        "ndim": lambda evaluator, array: Constant(len(array.shape)),
        "size": _size,
        "dtype": lambda evaluator, array: Constant(array.dtype),
        "itemsize": lambda evaluator, array: Constant(array.dtype.itemsize),
        "strides": _byte_strides,
        "real": lambda evaluator, array: complex_part(evaluator, array, 0),
        "imag": lambda evaluator, array: complex_part(evaluator, array, 1),
        "T": lambda evaluator, a: a.replace(shape=a.shape[::-1], strides=a.strides[::-1]),
    },
    Number: {
        "real": _part(0),
        "imag": _part(1),
        "dtype": lambda evaluator, number: Constant(number.dtype),
        "conjugate": lambda evaluator, number: Partial(Constant(_conjugate), (number,)),
        "astype": lambda evaluator, number: Partial(Constant(cast), (number,)),
    },
}


@macro(getattr)
def _get_attribute(evaluator: Evaluator, owner: Value, attribute: Value) -> Value:
    name = str(require_known(attribute, "The name in getattr()"))
    owner = evaluator.table_as_array(owner)
    owner = evaluator.builder.number(owner) if is_python_number(owner) else owner
    getters = _GETTERS.get(type(owner), {})
    # As in a `recarray`, an array's own attributes come before its fields, and an element's after.
    is_own = name in getters and isinstance(owner, Array) and bool(owner.shape)
    if name in field_names(owner) and not is_own:
        return evaluator.apply(operator.getitem, owner, attribute)
    if name == "value" and isinstance(owner, Number) and owner.weak:  # of an IntEnum's member
        return finished(evaluator.builder, owner, owner.dtype, weak=True)
    is_part = name in ("real", "imag") and isinstance(owner, Array)
    if is_part and evaluator.in_user_code and (declared := members.find(evaluator, owner, name)):
        return declared
    if name in getters:
        return getters[name](evaluator, owner)
    if isinstance(owner, Constant):
        return _of_constant(evaluator, owner, name)
    fields: tuple[str, ...] = ()
    if isinstance(owner, Tuple):
        is_span = owner.kind in (range, slice)
        fields = ("start", "stop", "step") if is_span else getattr(owner.kind, "_fields", ())
        if name in fields:
            return owner.items[fields.index(name)]
        if is_record(owner):
            if found := records.attribute(evaluator, owner, name):
                return found
            raise _missing(owner, name, records.public_names(owner.kind))
    if found := members.find(evaluator, owner, name):
        return found
    if name in _CASTS and isinstance(owner, Number):  # last, as a user may have defined it
        return Partial(Constant(_CASTS[name]), (owner,))
    if isinstance(owner, Opaque) and (found := foreign.attribute(evaluator, owner, name)):
        return found
    raise _missing(
        owner, name, [*(field_names(owner) or getters), *fields, *members.names_on(owner)]
    )


def _of_constant(evaluator: Evaluator, owner: Constant, name: str) -> Value:
    held = owner.value
    if any(held is stub for stub in DIMENSIONS):  # threadIdx.x is threadIdx().x
        return _get_attribute(evaluator, evaluator.apply(held), Constant(name))
    if isinstance(held, DType) and name == "type":
        return owner
    if isinstance(held, ModuleType) and foreign.is_special_register(held, name):
        return foreign.attribute(evaluator, None, name) or owner
    evaluator.attribute_reads[id(held), name] = held, name
    try:
        found = getattr(held, name)
    except AttributeError as problem:
        if isinstance(problem, Error):  # `numbajit.cuda` says what it leaves out
            raise error(AttributeError, problem.args[0] + suggest(name, dir(held))) from None
        raise _missing(owner, name, dir(held)) from None
    return constant(found)


def _missing(owner: Value, name: str, choices: list[str]) -> Error:
    hint = suggest(name, choices)
    if isinstance(owner, Array) and hasattr(np.ndarray, name):  # it is not misspelled
        hint = ""
    if isinstance(owner, Array) and name in ("begin", "end"):
        hint = " It serves Thrust, which numbajit leaves out. Loop over a slice instead."
    if not hint and not isinstance(owner, Constant) and choices:
        hint = f" It has {', '.join(choices)}."
    return error(AttributeError, f"In a kernel, {describe(owner)} has no attribute '{name}'.{hint}")
