"""Arithmetic on slices, with no allocation.

A small result is a `Vector`, whose elements are computed at once and live in registers. Any other
is a `LazyArray`, whose elements are computed when they are read.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, cast

from numbajit.compiler.frontend import extents, updates
from numbajit.compiler.frontend.calls import ON_ARRAYS, builtin, macro
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    NONE,
    UNKNOWN,
    Array,
    Constant,
    Tuple,
    Value,
    describe,
    is_array_like,
    is_number,
    is_tuple,
    known,
    operand_key,
)
from numbajit.errors import error
from numbajit.language.scalars import select
from numbajit.primitives.internal import dtype_of, reject, tuple_map
from numbajit.primitives.records import Record
from numbajit.request import MOST_VECTOR_ELEMENTS

TOO_LONG = (
    f"Only a result of up to {MOST_VECTOR_ELEMENTS} elements, whose shape comes from constants and "
    "the arguments' shapes, is held in registers."
)


class ComputedArray(Record):
    """What both kinds of result have. `array_methods.py` adds the methods of arrays."""

    _is_array = True

    @property
    def ndim(self) -> int:
        return len(self.shape)  # type: ignore[attr-defined]

    @property
    def size(self) -> int:
        return math.prod(self.shape)  # type: ignore[attr-defined]

    @property
    def real(self) -> Any:
        return viewing(self, elementwise(lambda z: z.real, self))

    @property
    def imag(self) -> Any:
        return viewing(self, elementwise(lambda z: z.imag, self))

    def __len__(self) -> int:
        return self.shape[0]  # type: ignore[attr-defined]

    def __bool__(self) -> bool:
        return reject(ValueError, "An array is neither true nor false. Use .any() or .all().")

    def __setitem__(self, index: Any, value: Any) -> None:
        reject(TypeError, "Cannot store into this computed array. Use jit.local_memory().")


class Vector(ComputedArray):
    """Its items are numbers of one type, or vectors of one shape. There is at least one."""

    _items: tuple[Any, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self._items), *shape_of(self._items[0]))

    @property
    def dtype(self) -> Any:
        return self._items[0].dtype

    @property
    def T(self) -> Any:
        if self.ndim > 2:
            reject(TypeError, "Only a computed array of one or two axes has a .T.")
        if self.ndim == 1:
            return self
        return viewing(self, tabulated(lambda j: self[:, j], self.shape[1]))

    def __getitem__(self, index: Any) -> Any:
        return viewing(self, _indexed(self, as_indices(index)))

    def _printed(self) -> list[Any]:
        return ["[", *[part for item in self._items for part in (" ", item)][1:], "]"]

    def _updated(self, index: Any, value: Any) -> Any:
        """What `self[index] = value` makes of it."""
        return _with_items(self, as_indices(index), converted(operand(value), self.dtype))


class LazyArray(ComputedArray):
    _function: Any
    _operands: tuple[Any, ...]
    shape: tuple[int, ...]
    # When it was made. None once it is known that what it reads has not changed since.
    _moment: Any

    @property
    def dtype(self) -> Any:
        return dtype_of(self._function(*tuple_map(_example, self._operands)))

    def __getitem__(self, index: Any) -> Any:
        indices, part = as_indices(index), current(self)
        for each in indices:
            part = _item(part, _position(each, len(part)))
        return part


class _Moment:
    def __init__(self, writes: int) -> None:
        self.writes = writes


def _is(value: Value, kind: type) -> bool:
    return type(value) is Tuple and value.kind is kind


def _members(value: Value) -> tuple[Value, ...]:
    return cast(Tuple, value).items


@builtin
def shape_of(evaluator: Evaluator, value: Value) -> Value:
    if _is(value, Vector):
        items = _members(_members(value)[0])
        return Tuple((Constant(len(items)), *_members(shape_of(evaluator, items[0]))))
    if _is(value, LazyArray):
        return _members(value)[2]
    return Tuple(value.shape if isinstance(value, Array) else ())


@builtin
def as_indices(evaluator: Evaluator, index: Value) -> Value:
    items = index.items if is_tuple(index) else (index,)
    return Tuple(items[:-1] if items and known(items[-1]) is ... else items)


@builtin
def _example(evaluator: Evaluator, value: Value) -> Value:
    """A number of the type of an operand's elements."""
    if not is_array_like(value):
        return value
    dtype = known(evaluator.apply(getattr, value, Constant("dtype")))
    return evaluator.builder.convert(Constant(1), dtype)


def vector_of(evaluator: Evaluator, items: Sequence[Value]) -> Value:
    builder = evaluator.builder
    strong = (builder.convert(x, builder.type_of(x)[0]) if is_number(x) else x for x in items)
    return Tuple((Tuple(tuple(strong)),), Vector)


@builtin
def operand(evaluator: Evaluator, value: Value) -> Value:
    """A number, an array of some axes, or a result. A tuple is taken as NumPy takes it."""
    value = evaluator.table_as_array(value)
    if isinstance(value, Array) and not value.shape and value.dtype.kind != "V":
        return evaluator.apply(operator.getitem, value, Tuple(()))
    if not is_tuple(value):
        return current(evaluator, value)
    items = [operand(evaluator, item) for item in value.items]
    items = [copied(evaluator, item) if is_array_like(item) else item for item in items]
    if len({known(shape_of(evaluator, item)) for item in items}) != 1:
        raise error(
            ValueError, "The items of an array must have one shape, and there must be some."
        )
    strong = _members(_members(vector_of(evaluator, items))[0])
    examples = (_example(evaluator, item) for item in strong)
    dtype = Constant(evaluator.builder.common_type(*examples)[0])
    return vector_of(evaluator, [converted(evaluator, item, dtype) for item in items])


@builtin
def converted(evaluator: Evaluator, value: Value, dtype: Constant) -> Value:
    """Convert as a store does, into registers."""
    if not is_array_like(value):
        return evaluator.builder.convert(value, dtype.value)
    items = _members(_members(copied(evaluator, value))[0])
    return vector_of(evaluator, [converted(evaluator, item, dtype) for item in items])


def arrays_in(value: Value) -> list[Array]:
    """The memory that an operand reads."""
    if _is(value, LazyArray):
        return [array for each in _members(_members(value)[1]) for array in arrays_in(each)]
    return [value] if isinstance(value, Array) else []


@builtin
def current(evaluator: Evaluator, value: Value) -> Value:
    """An expression that is about to be read. It must give what it would have when it was made."""
    if not _is(value, LazyArray) or (moment := known(_members(value)[3])) is None:
        return value
    if moment.writes != evaluator.writes or updates.holders(evaluator, value):
        advice = f"{TOO_LONG} Use this one within a statement, or write a loop."
        for array in arrays_in(value):
            evaluator.forbid_writes(
                array, f"A computed array is kept while its source changes. {advice}"
            )
    return Tuple((*_members(value)[:3], NONE), LazyArray)


def is_small(evaluator: Evaluator, *shapes: Value) -> bool:
    """Whether these shapes are constants, each with few elements. It may make them so."""
    extents.make_constant(evaluator, [extent for shape in shapes for extent in _members(shape)])
    sizes = [known(shape) for shape in shapes]
    return all(x is not UNKNOWN and 0 < math.prod(x) <= MOST_VECTOR_ELEMENTS for x in sizes)


def are_same(evaluator: Evaluator, first: Value, second: Value) -> bool:
    keys = (operand_key(evaluator.builder.number(each).operand) for each in (first, second))
    return first is second or len(set(keys)) == 1


def broadcast_shape(evaluator: Evaluator, shapes: Sequence[Value], into_first: bool) -> Tuple:
    """The common shape. With `into_first`, that must be the first."""
    result = list(_members(shapes[0]))
    for shape in shapes[1:]:
        given = _members(shape)
        padding = len(given) - len(result)
        result[:0] = [Constant(1)] * padding
        for axis in range(-len(given), 0):
            ours, theirs = result[axis], given[axis]
            if known(theirs) == 1 or are_same(evaluator, ours, theirs):
                continue
            fits = evaluator.apply(_broadcasts, ours, theirs, Constant(into_first))
            if known(fits) is False:
                text = " and ".join(_spelled(each) for each in shapes)
                raise error(ValueError, f"These shapes do not broadcast: {text}.")
            message = "Lengths of", ours, "and", theirs, "do not broadcast."
            evaluator.require(evaluator.truth(fits), ValueError, *message)
            if not into_first:
                result[axis] = evaluator.apply(_longer, ours, theirs)
    return Tuple(tuple(result))


def _spelled(shape: Value) -> str:
    sizes = ["?" if size is UNKNOWN else str(size) for size in map(known, _members(shape))]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def _broadcasts(ours: int, theirs: int, is_fixed: bool) -> bool:
    return (not is_fixed and ours == 1) or (ours == theirs) | (theirs == 1)


def _longer(ours: int, theirs: int) -> int:
    return theirs if ours == 1 else ours


@builtin
def along_first(evaluator: Evaluator, value: Value, ndim: Constant, position: Value) -> Value:
    """An operand's part at a position along the first of `ndim` axes, which it is broadcast to."""
    shape = _members(shape_of(evaluator, value))
    if len(shape) < ndim.value:
        return value
    is_repeated = evaluator.apply(operator.eq, shape[0], Constant(1))
    if known(is_repeated) is not False:
        position = select(evaluator, is_repeated, Constant(0), position)
    return _item(evaluator, value, position)


@builtin
def _item(evaluator: Evaluator, value: Value, position: Value) -> Value:
    if not _is(value, LazyArray):
        owner = _members(value)[0] if _is(value, Vector) else value
        return evaluator.apply(operator.getitem, owner, position)
    function, operands, shape, _ = _members(value)
    ndim = Constant(len(_members(shape)))
    parts = tuple(along_first(evaluator, each, ndim, position) for each in _members(operands))
    if ndim.value > 1:
        return Tuple((function, Tuple(parts), Tuple(_members(shape)[1:]), NONE), LazyArray)
    result = evaluator.call(function, parts)
    if not is_number(result):
        raise error(TypeError, f"On arrays, a function must give a number, not {describe(result)}.")
    return evaluator.builder.convert(result, evaluator.builder.type_of(result)[0])


def _position(index: Any, length: int) -> Any:
    if isinstance(index, slice):
        reject(TypeError, TOO_LONG, " Slice the operands, and not the result.")
    return select(index < 0, index + length, index)


def _in_registers(evaluator: Evaluator, value: Value) -> Value:
    if _is(value, Vector) or not (shape := known(shape_of(evaluator, value))):
        return value
    rows = (_item(evaluator, value, Constant(position)) for position in range(shape[0]))
    return vector_of(evaluator, [_in_registers(evaluator, row) for row in rows])


@builtin
def copied(evaluator: Evaluator, value: Value) -> Value:
    """A new vector with an operand's elements."""
    value = operand(evaluator, value)
    if isinstance(value, Array) and value.dtype.kind == "V":
        raise error(TypeError, "Copy structured elements into jit.local_memory(shape, x.dtype).")
    if not is_small(evaluator, shape_of(evaluator, value)):
        raise error(ValueError, f"{TOO_LONG} Write a loop, or use jit.local_memory().")
    if _is(value, Vector):
        return vector_of(evaluator, [copied(evaluator, x) for x in _members(_members(value)[0])])
    return _in_registers(evaluator, value)


@builtin
def settled(evaluator: Evaluator, value: Value) -> Value:
    """An operand, in registers if it is small."""
    value = operand(evaluator, value)
    return (
        _in_registers(evaluator, value)
        if is_small(evaluator, shape_of(evaluator, value))
        else value
    )


@macro(ON_ARRAYS)
@builtin
def elementwise(evaluator: Evaluator, function: Value, *values: Value) -> Value:
    if len(values) - 1 == getattr(known(function), "nin", None) and isinstance(values[-1], Array):
        computed = evaluator.call(function, values[:-1])  # the last is the ufunc's output
        evaluator.apply(operator.setitem, values[-1], Constant(...), computed)
        return values[-1]
    operands = tuple(operand(evaluator, value) for value in values)
    shapes = [shape_of(evaluator, each) for each in operands]
    if any(isinstance(each, Array) and each.dtype.kind == "V" for each in operands):
        raise error(
            TypeError, "Structured arrays have no arithmetic. Take a field, as in x['name']."
        )
    if not any(map(_members, shapes)):
        return evaluator.call(function, operands)
    is_small(evaluator, *shapes)
    shape = broadcast_shape(evaluator, shapes, into_first=False)
    moment = Constant(_Moment(evaluator.writes))
    result = Tuple((function, Tuple(operands), shape, moment), LazyArray)
    return _in_registers(evaluator, result) if is_small(evaluator, shape) else result


@builtin
def tabulated(evaluator: Evaluator, function: Value, count: Value) -> Value:
    """The vector of `function(i)` for each `i` below a count."""
    if not is_small(evaluator, Tuple((count,))):
        raise error(ValueError, f"{TOO_LONG} Write a loop.")
    return vector_of(
        evaluator, [evaluator.call(function, [Constant(i)]) for i in range(known(count))]
    )


def _indexed(vector: Any, indices: Any) -> Any:
    if not indices:
        return vector
    if not shape_of(vector):
        reject(IndexError, "Too many indices for this computed array.")
    if indices[0] is None:
        return Vector((_indexed(vector, indices[1:]),))
    chosen = vector._items[indices[0]]
    if not isinstance(indices[0], slice):
        return _indexed(chosen, indices[1:])
    if not chosen:
        reject(ValueError, "This slice of a computed array is empty.")
    return Vector(tuple_map(lambda item: _indexed(item, indices[1:]), chosen))


@builtin
def viewing(evaluator: Evaluator, whole: Value, part: Value) -> Value:
    """In NumPy the part would be a view, so neither may change while the other is held."""
    if _is(part, Vector):
        part = Tuple(_members(part), Vector)
        evaluator.aliases[part] = [whole]
    return part


def _with_items(old: Any, indices: Any, value: Any) -> Any:
    if not indices:
        if len(shape_of(value)) > len(shape_of(old)) or shape_of(_spread(old, value)) != shape_of(
            old
        ):
            reject(ValueError, "Cannot store shape ", shape_of(value), " into ", shape_of(old), ".")
        return _spread(old, value)
    items, index = _indexed(old, (slice(None),))._items, indices[0]
    if isinstance(index, slice):
        value = _with_items(_indexed(old, indices), (), value)
    else:
        items[index]  # which checks the index

    def updated(position: int) -> Any:
        item = items[position]
        if not isinstance(index, slice):
            is_chosen = (position == index) | (position - len(items) == index)
            return select(is_chosen, _with_items(item, indices[1:], value), item)
        for source, target in enumerate(tuple(range(len(items)))[index]):
            if target == position:
                return _with_items(item, indices[1:], value[source])
        return item

    return tabulated(updated, len(items))


def _spread(like: Any, value: Any) -> Any:
    return elementwise(lambda _, new: new, like, value)
