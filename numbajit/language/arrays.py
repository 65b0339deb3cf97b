"""Indexing and slicing, of arrays and of tuples."""

from __future__ import annotations

import enum
import operator
from collections.abc import Sequence
from types import GenericAlias
from typing import Any

from numbajit import checker_events, dtypes
from numbajit.compiler.frontend import records
from numbajit.compiler.frontend.builder import Builder
from numbajit.compiler.frontend.calls import macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    UNKNOWN,
    Array,
    Constant,
    Number,
    Opaque,
    Tuple,
    Value,
    constant,
    describe,
    indexing_advice,
    is_integer,
    is_number,
    is_tuple,
    known,
)
from numbajit.compiler.ir.graph import Literal, Operand
from numbajit.errors import error, plural
from numbajit.language.checks import watch
from numbajit.language.scalars import choose, select
from numbajit.language.views import field, field_names
from numbajit.primitives.base import DeviceFunction
from numbajit.primitives.internal import Template, dtype_of

_WHOLE = constant(slice(None))


def _element(builder: Builder, array: Array, position: int) -> Array:
    return array.replace(pointer=advanced(builder, array, Literal(dtypes.int64, position)))


def is_misaligned(array: Array) -> bool:
    return 0 < array.grain < array.stored.alignment


def _load_in_pieces(builder: Builder, array: Array, parts: int) -> list[Operand]:
    real, piece = array.stored.real, dtypes.of_kind("u", array.grain)
    word, count = dtypes.of_kind("u", real.itemsize), real.itemsize // array.grain
    pieces = iter(builder.emit("load", [array.pointer.operand], [piece] * count * parts, False))
    loaded: list[Operand] = []
    for _ in range(parts):
        bits: Operand = Literal(word, 0)
        for shift in range(0, word.bits, piece.bits):
            wide = builder.convert_operand(next(pieces), word)
            bits = builder.compute("or", bits, builder.compute("shl", wide, Literal(word, shift)))
        loaded += builder.emit("reinterpret", [bits], [real])
    return loaded


def _pieces(builder: Builder, part: Operand, size: int) -> list[Operand]:
    word, piece = dtypes.of_kind("u", part.type.itemsize), dtypes.of_kind("u", size)
    [bits] = builder.emit("reinterpret", [part], [word])
    shifts = (Literal(word, shift) for shift in range(0, word.bits, piece.bits))
    return [builder.convert_operand(builder.compute("shr", bits, by), piece) for by in shifts]


def load(
    evaluator: Evaluator, array: Array, count: int, aligned: bool, index: Sequence[Operand] = ()
) -> list[Value]:
    """The elements at the start of an array. `aligned` says that one access can hold them."""
    builder = evaluator.builder
    if array.stored.kind == "V":  # as in NumPy, a structured element is a view
        return [_element(builder, array, position) for position in range(count)]
    for position in range(count if evaluator.watches else 0):
        watch(evaluator, checker_events.READ, _element(builder, array, position), index)
    stored, parts = array.stored, 2 if array.stored.kind == "c" else 1
    loaded: Sequence[Operand]
    if is_misaligned(array):
        loaded = _load_in_pieces(builder, array, parts)
    else:
        types = [stored.real] * count * parts
        loaded = builder.emit("load", [array.pointer.operand], types, aligned)
    values = [Number(stored, tuple(loaded[at : at + parts])) for at in range(0, len(loaded), parts)]
    for dtype in array.casts:
        values = [builder.convert(value, dtype) for value in values]
    return list(values)


def store(
    evaluator: Evaluator,
    array: Array,
    values: tuple[Value, ...],
    aligned: bool,
    index: Sequence[Operand] = (),
) -> None:
    builder = evaluator.builder
    evaluator.note_write(array)
    parts: list[Operand] = []
    for position, value in enumerate(values):
        evaluator.check_fits(value, array.stored)
        parts += (stored := builder.convert(value, array.stored).parts)
        if evaluator.watches:
            watch(
                evaluator, checker_events.WRITE, _element(builder, array, position), index, stored
            )
    if is_misaligned(array):
        parts = [piece for part in parts for piece in _pieces(builder, part, array.grain)]
    builder.emit("store", [array.pointer.operand, *parts], [], aligned)


def advanced(builder: Builder, array: Array, offset: Operand) -> Opaque:
    if offset == Literal(offset.type, 0):
        return array.pointer
    unit = dtypes.of_kind("u", array.grain) if array.grain else array.stored
    return Opaque(*builder.apply("advance", array.pointer.operand, offset, attribute=unit))


def _position(
    evaluator: Evaluator, index: Value, extent: Value, axis: str, name: str | None = None
) -> Operand:
    """An integer index as a position from the start, checked if checks are on."""
    builder = evaluator.builder
    if not is_integer(index):
        hint = " Use // or int()." if is_number(index) else ""
        if getattr(known(index), "__name__", None) in ("threadIdx", "blockIdx"):
            hint = " Take its .x."
        raise error(
            IndexError, f"An index must be an integer or a slice, got {describe(index)}.{hint}"
        )
    complaint = ["Index", index, f"is out of bounds for {axis} of length", extent]
    complaint += [f"in {name}"] if name else []
    given, length = known(index), known(extent)
    if (
        UNKNOWN not in (given, length)
        and not (0 if builder.like_cuda else -length) <= given < length
    ):
        raise error(IndexError, f"Index {given} is out of bounds for {axis} of length {length}.")
    position, size = (builder.convert(value, dtypes.int64).operand for value in (index, extent))
    zero = Literal(dtypes.int64, 0)
    if not builder.like_cuda and builder.type_of(index)[0].kind == "i":
        wrapped = builder.compute("add", position, size, exact=True)
        position = builder.select(builder.compute("lt", position, zero), wrapped, position)
    if evaluator.options.check:
        evaluator.require(builder.compute("le", zero, position), IndexError, *complaint)
        evaluator.require(builder.compute("lt", position, size), IndexError, *complaint)
    return position


def _slice_span(extent: int, start: Any, stop: Any, step: Any) -> tuple[int, int, int]:
    """The first position, the length and the step of a slice, as NumPy clips them."""
    steps = range(0, 0, 1 if step is None else step)
    least = select(steps.step < 0, -1, 0)

    def clipped(bound: Any, default: int) -> Any:
        if bound is None:
            return default
        position = int(min(bound, extent) if dtype_of(bound) == dtypes.uint64 else bound)
        return max(least, min(select(position < 0, position + extent, position), extent + least))

    first = clipped(start, select(steps.step < 0, extent - 1, 0))
    end = clipped(stop, select(steps.step < 0, -1, extent))
    return first, len(range(first, end, steps.step)), steps.step


def _check_slice(span: Tuple) -> None:
    for bound in span.items:
        if known(bound) is not None and not is_integer(bound, or_bool=True):
            message = f"A slice takes integers or None, got {describe(bound)}. Use // or int()."
            raise error(TypeError, message)
    if known(span.items[2]) == 0:
        raise error(ValueError, "The step of a slice must not be zero.")


def _one_per_axis(array: Array, index: Value) -> list[Value]:
    """An index with `...` and missing axes spelled out. None stays, for a new axis."""
    items = list(index.items) if is_tuple(index) else [index]
    held = [item.value if isinstance(item, Constant) else UNKNOWN for item in items]
    if sum(value is ... for value in held) > 1:
        raise error(IndexError, "An index can have only one '...'. Use ':' for the other axes.")
    used = sum(value is not None and value is not ... for value in held)
    if used > len(array.shape):
        message = f"Too many indices: {used} for {describe(array)}."
        raise error(IndexError, message + indexing_advice(array))
    split = next((at for at, value in enumerate(held) if value is ...), len(items))
    return [*items[:split], *[_WHOLE] * (len(array.shape) - used), *items[split + 1 :]]


def _names_a_field(array: Array, index: Value) -> bool:
    return isinstance(known(index), str) or (not array.shape and is_integer(index))


def _view(evaluator: Evaluator, array: Array, index: Value) -> tuple[Array, list[Operand]]:
    """What an index selects, and the position along each axis that it gives an integer for."""
    builder = evaluator.builder
    if field_names(array) and _names_a_field(array, index):
        return field(evaluator, array, known(index)), []
    # An index that is in bounds keeps every partial sum inside the array, so none can overflow.
    # One axis needs no sum, and keeps whatever width its index has.
    dtype = dtypes.int32 if array.small and len(array.shape) > 1 else dtypes.int64
    offset: Operand = Literal(dtype, 0)
    positions: list[Operand] = []
    shape: list[Value] = []
    strides: list[Value] = []
    axes = iter(enumerate(zip(array.shape, array.strides, strict=True)))
    for item in _one_per_axis(array, index):
        if known(item) is None:
            shape.append(Constant(1))
            strides.append(Constant(0))
            continue
        axis, (extent, stride) = next(axes)
        if isinstance(item, Tuple) and item.kind is slice:
            if all(known(bound) is None for bound in item.items):
                shape.append(extent)
                strides.append(stride)
                continue
            _check_slice(item)
            first, length, step = evaluator.apply(_slice_span, extent, *item.items).members  # type: ignore[attr-defined]
            position = builder.convert(first, dtypes.int64).operand
            shape.append(length)
            strides.append(
                evaluator.apply(operator.mul, builder.convert(stride, dtypes.int64), step)
            )
        else:
            position = _position(evaluator, item, extent, f"axis {axis}", array.name)
            positions.append(position)
        factors = builder.convert_operand(position, dtype), builder.convert(stride, dtype).operand
        offset = builder.compute(
            "add", offset, builder.compute("mul", *factors, exact=True), exact=True
        )
    pointer = advanced(builder, array, offset)
    view = array.replace(pointer=pointer, shape=tuple(shape), strides=tuple(strides))
    if shape and array.name:
        view.name = f"a view of {array.name.removeprefix('a view of ')}"
    return view, positions


def place_at(evaluator: Evaluator, array: Value, index: Value) -> tuple[Array, list[Operand]]:
    """A view that is about to be written, and its position."""
    if isinstance(place := records.element_of(evaluator, array, index), Tuple):
        array, index = place.items
    array = evaluator.table_as_array(array)
    if not isinstance(array, Array):
        advice = (
            "Tuples cannot change: use jit.local_memory." if is_tuple(array) else "Pass an array."
        )
        raise error(TypeError, f"Cannot store into {describe(array)}. {advice}")
    evaluator.note_write(array)
    return _view(evaluator, array, index)


def element_at(evaluator: Evaluator, array: Value, index: Value) -> tuple[Array, list[Operand]]:
    """An element that is about to be written, as a 0-d array, and its position."""
    element, positions = place_at(evaluator, array, index)
    if element.shape:
        raise error(
            IndexError,
            f"This index selects {describe(element)}, and an atomic updates one element. "
            f"Give {plural(len(element.shape) + len(positions), 'integer')}, in a loop if need be.",
        )
    return element, positions


@macro(operator.getitem)
def _get_item(evaluator: Evaluator, container: Value, index: Value) -> Value:
    container = evaluator.table_as_array(container)
    if isinstance(container, Array):
        view, positions = _view(evaluator, container, index)
        return view if view.shape else load(evaluator, view, 1, False, positions)[0]
    if is_tuple(container):
        return _tuple_item(evaluator, container.items, index)
    if isinstance(container, Constant) and isinstance(container.value, Template):
        return constant(container.value[None if (key := known(index)) is UNKNOWN else key])
    if isinstance(kind := known(container), enum.EnumType):
        if (name := require_known(index, "The name of a member")) not in kind.__members__:
            raise error(KeyError, f"{kind.__name__} has no member {name!r}.")
        return constant(kind[name])
    if isinstance(container, Constant) and _is_annotation(container.value):
        return container
    if isinstance(container, Constant) and isinstance(container.value, list | dict):
        kind = type(container.value).__name__
        raise error(TypeError, f"Kernels cannot read a {kind}. Make it a tuple or a NumPy array.")
    if isinstance(known(container), DeviceFunction):
        message = "A kernel cannot launch another. Call it without [grid, block], or from the host."
        raise error(TypeError, message)
    raise error(
        TypeError, f"Cannot index {describe(container)}. Only arrays and tuples have items."
    )


def _is_annotation(generic: Any) -> bool:
    """Python evaluates an inner function's annotations, such as `tuple[int, int]`."""
    if isinstance(generic, type):
        return generic is type or hasattr(generic, "__class_getitem__")
    return isinstance(generic, GenericAlias) or type(generic).__module__ == "typing"


def _tuple_item(evaluator: Evaluator, items: tuple[Value, ...], index: Value) -> Value:
    if isinstance(index, Tuple) and index.kind is slice:
        _check_slice(index)
        return Tuple(items[require_known(index, "A slice of a tuple")])
    if type(given := known(index)) is int and -len(items) <= given < len(items):
        return items[given]
    builder = evaluator.builder
    position = _position(evaluator, index, Constant(len(items)), "a tuple")
    if not items:
        raise error(IndexError, "Cannot index an empty tuple.")
    chosen = items[0]
    for number, item in enumerate(items[1:], start=1):
        matches = builder.compute("eq", position, Literal(position.type, number))
        chosen = choose(evaluator, matches, item, chosen)
    return chosen
