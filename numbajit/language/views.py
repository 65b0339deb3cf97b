"""Views that give an array's memory another shape or another element type."""

from __future__ import annotations

import math
import operator
from collections import Counter
from typing import Any

from numbajit import dtypes
from numbajit.arrays.view import contiguous_strides
from numbajit.compiler.frontend.calls import builtin, macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.statements import suggest
from numbajit.compiler.frontend.values import (
    UNKNOWN,
    Array,
    Constant,
    Number,
    Opaque,
    Tuple,
    Value,
    describe,
    is_tuple,
    known,
)
from numbajit.compiler.ir.graph import Literal, Operand, Operation
from numbajit.compiler.ir.operations import PointerType
from numbajit.dtypes import DType, StructType, int64
from numbajit.errors import error
from numbajit.primitives.casts import view_flat


def _scaled(evaluator: Evaluator, stride: Value, factor: Value) -> Value:
    builder = evaluator.builder
    operands = (builder.convert(each, int64).operand for each in (stride, factor))
    return Number(int64, (builder.compute("mul", *operands, exact=True),))


def _part(
    evaluator: Evaluator, array: Array, dtype: DType, offset: int, shape: tuple[int, ...] = ()
) -> Array:
    """What lies `offset` bytes into each element."""
    if array.casts:
        raise error(TypeError, "A view made by cast() has no parts. Take those of an element.")
    alignment = math.gcd(array.grain or array.stored.alignment, offset, dtype.alignment)
    is_whole = alignment == dtype.alignment and not (array.shape and array.unit % dtype.itemsize)
    unit = dtype.itemsize if is_whole else alignment
    outer = [_scaled(evaluator, each, Constant(array.unit // unit)) for each in array.strides]
    inner = [Constant(each * dtype.itemsize // unit) for each in contiguous_strides(shape)]
    start = array.pointer.operand, Literal(int64, offset)
    return array.replace(
        stored=dtype,
        pointer=Opaque(*evaluator.builder.apply("advance", *start, attribute=dtypes.uint8)),
        shape=(*array.shape, *map(Constant, shape)),
        strides=(*outer, *inner),
        grain=0 if is_whole else alignment,
        small=array.small and not array.shape,
    )


def complex_part(evaluator: Evaluator, array: Array, part: int) -> Value:
    """`.real` or `.imag`, as part 0 or 1."""
    dtype = array.dtype
    if dtype.kind == "c":
        return _part(evaluator, array, dtype.real, part * dtype.real.itemsize)
    if not part:
        return array
    [zeros] = evaluator.builder.emit("constant", [], [PointerType.GLOBAL], bytes(dtype.itemsize))
    strides, readonly = (Constant(0),) * len(array.shape), "it is a real array's .imag."
    return Array(dtype, Opaque(zeros), array.shape, strides, readonly=readonly, hidden=True)


def field_names(value: Value) -> list[str]:
    is_structured = isinstance(value, Array) and isinstance(value.stored, StructType)
    return list(value.stored.fields) if is_structured else []  # type: ignore[attr-defined]


def field(evaluator: Evaluator, array: Array, name: Any, as_bytes: bool = False) -> Array:
    """A structured array's field, by name or position. `as_bytes` allows one of any type."""
    assert isinstance(array.stored, StructType)
    names = field_names(array)
    if type(name) is int and -len(names) <= name < len(names):
        name = names[name]
    if name not in names:
        if name is UNKNOWN:
            raise error(TypeError, "A field's name or position must be known at compile time.")
        hint = suggest(str(name), names) or f" It has {', '.join(names)}."
        raise error(ValueError, f"This structured dtype has no field {name!r}.{hint}")
    dtype, offset, shape, refused = array.stored.fields[name]
    if refused and not as_bytes:
        raise error(TypeError, f"The field '{name}' is {refused}, which kernels can only copy.")
    view = _part(evaluator, array, dtype, offset, shape)
    if array.name:
        view.name = f"the field {name} of {array.name.removeprefix('a view of ')}"
    return view


def _product(evaluator: Evaluator, values: tuple[Value, ...]) -> tuple[int, Counter[Operand]]:
    """A product of integers, as a constant and the variables that are no products themselves."""
    builder = evaluator.builder
    constant, variables = 1, Counter[Operand]()
    waiting = [builder.convert(value, int64).operand for value in values]
    definitions = builder.graph.definitions()
    while waiting:
        step = definitions.get(operand := waiting.pop())
        if isinstance(operand, Literal):
            constant *= operand.value
        elif step and (step.name == "mul" or (step.name == "convert" and _widens(step))):
            waiting += step.operands
        else:
            variables[operand] += 1
    return constant, variables


def _widens(step: Operation) -> bool:
    source, target = step.operands[0].type, step.results[0].type
    return bool(source.kind == target.kind == "i" and target.itemsize >= 4)


@builtin
def _are_equal_products(evaluator: Evaluator, first: Tuple, second: Tuple) -> Value:
    """Whether two products of extents and strides are equal, at compile time where that shows."""
    # The answer depends on where the values come from, which no call's signature tells.
    evaluator.has_symbols = True
    if _product(evaluator, first.items) == _product(evaluator, second.items):
        return Constant(True)
    return evaluator.apply(operator.eq, *(evaluator.apply(math.prod, x) for x in (first, second)))


@builtin
def _quotient(evaluator: Evaluator, dividend: Tuple, divisor: Tuple) -> Value:
    """The factors of one product over another, or None unless they cancel at compile time."""
    evaluator.has_symbols = True
    (top, above), (bottom, below) = (_product(evaluator, x.items) for x in (dividend, divisor))
    if bottom <= 0 or top % bottom or below - above:
        return Constant(None)
    rest = map(evaluator.builder.integer, (above - below).elements())
    return Tuple((Constant(top // bottom), *rest))


@builtin
def _strides(evaluator: Evaluator, array: Array) -> Value:
    return Tuple(array.strides)


@builtin
def _laid_out(evaluator: Evaluator, array: Array, shape: Tuple, step: Value) -> Value:
    strides: list[Value] = []
    for extent in shape.items[::-1]:
        strides.insert(0, step)
        step = _scaled(evaluator, step, extent)
    return array.replace(shape=shape.items, strides=tuple(strides))


def is_one_run(array: Any) -> bool:
    """Whether one stride leads through all the elements in C order."""
    if array.ndim < 2:
        return True
    strides, shape, is_run = _strides(array), array.shape, True
    for axis, extent in enumerate(shape[:-1]):
        if not _are_equal_products((strides[axis],), (strides[-1], *shape[axis + 1 :])):
            is_run &= (extent == 1) | (array.size == 0)
    return is_run


@builtin
def _wanted_shape(evaluator: Evaluator, given: Tuple) -> Value:
    """The extents of `reshape(*given)`, and the position of a -1 among them."""
    items = given.items[0].items if given.items and is_tuple(given.items[0]) else given.items
    if any(evaluator.builder.type_of(item)[0].kind not in "iu" for item in items):
        raise error(TypeError, f"reshape() takes integers, got {', '.join(map(describe, items))}.")
    free = [axis for axis, item in enumerate(items) if known(item) == -1]
    if len(free) > 1:
        raise error(ValueError, "reshape() can work out only one extent. Give the others.")
    extents = Tuple(tuple(evaluator.apply(int, item) for item in items))
    return Tuple((extents, Constant(free[0] if free else None)))


def resolved_shape(old: Any, given: Any) -> Any:
    shape, free = _wanted_shape(given)
    if free is not None:
        others = shape[:free] + shape[free + 1 :]
        if (factors := _quotient(old, others)) is not None:
            return (*shape[:free], math.prod(factors), *shape[free + 1 :])
        shape = (*shape[:free], math.prod(old) // math.prod(others), *shape[free + 1 :])
    if not _are_equal_products(old, shape) or _any_negative(shape):
        raise ValueError(f"Cannot reshape an array of shape {old} into {shape}.")
    return shape


def _any_negative(shape: Any) -> bool:
    return bool(shape) and (shape[0] < 0) | _any_negative(shape[1:])


def reshaped(array: Any, given: Any) -> Any:
    """A view of an array that `is_one_run`."""
    shape = resolved_shape(array.shape, given)
    return _laid_out(array, shape, _strides(array)[-1] if array.ndim else 1)


@builtin
def reinterpreted(evaluator: Evaluator, array: Array, dtype: Value) -> Value:
    """`array.view(dtype)`. For another item size, the last axis must be contiguous."""
    return _viewed(evaluator, array, dtype, _resized)


@macro(view_flat)
def _view_flat(evaluator: Evaluator, array: Array, dtype: Value) -> Value:
    return _viewed(
        evaluator, array, dtype, lambda shape, _, old, new: ((shape[0] * old // new,), (1,))
    )


def _viewed(evaluator: Evaluator, array: Array, dtype: Value, resize: Any) -> Value:
    old, new = array.stored, dtypes.resolve_element(require_known(dtype, "The dtype of view()"))
    if array.casts or array.grain or not (array.shape or old.itemsize == new.itemsize):
        raise error(TypeError, f"This array cannot be viewed as {new}.")
    if old.itemsize == new.itemsize:
        return array.replace(stored=new)
    sizes = Constant(old.itemsize), Constant(new.itemsize)
    layout = evaluator.apply(resize, Tuple(array.shape), Tuple(array.strides), *sizes)
    shape, strides = (part.items for part in layout.items)  # type: ignore[attr-defined]
    # Only in dynamic shared memory can the checker match accesses of different sizes.
    is_hidden = array.hidden or bool(array.allocations or array.buffers)
    evaluator.lends_arrays |= is_hidden
    return array.replace(stored=new, shape=shape, strides=strides, small=False, hidden=is_hidden)


@builtin
def bit_cast(evaluator: Evaluator, value: Value, dtype: Value) -> Value:
    """`x.view(dtype)` for a number. A bool is the byte 0 or 1, and any other byte is true."""
    builder, new = evaluator.builder, dtypes.resolve(require_known(dtype, "The dtype of view()"))
    number = builder.number(value)
    if new is (old := number.dtype):
        return Number(new, number.parts)
    if old.itemsize != new.itemsize or "c" in (old.kind, new.kind):
        message = f"Cannot view {old} as {new}: a bit cast is between real types of one size."
        raise error(TypeError, message)
    operand = builder.convert(number, dtypes.uint8).operand if old.kind == "b" else number.operand
    held = dtypes.uint8 if new.kind == "b" else new
    if operand.type.is_integer and held.is_integer:
        operand = builder.convert_operand(operand, held)
    else:
        [operand] = builder.emit("reinterpret", [operand], [held])
    return builder.convert(Number(held, (operand,)), new)


def _resized(shape: tuple[int, ...], strides: tuple[int, ...], old: int, new: int) -> Any:
    fits = (old > new or shape[-1] * old % new == 0) & (strides[-1] == 1 or shape[-1] == 1)
    steps: tuple[int, ...] = ()
    for stride in strides[:-1]:
        fits &= old > new or int(stride) * old % new == 0
        steps += (int(stride) * old // new,)
    if not fits:
        raise ValueError("view() needs contiguous rows that hold whole elements of the new type.")
    return (*shape[:-1], shape[-1] * old // new), (*steps, 1)
