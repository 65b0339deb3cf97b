"""What `Tensor.load` gives: numbers in registers, with a shape."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from numbajit.cute import shapes
from numbajit.cute.integers import check_index, is_static, require
from numbajit.cute.layouts import (
    ComposedLayout,
    Layout,
    checked_shape,
    joined,
    make_layout,
    offsets_of,
    shape_of,
    size,
)
from numbajit.cute.shapes import Printable, Shape, are_same, text
from numbajit.dtypes import resolve, sum_accumulator, summed_as
from numbajit.errors import error
from numbajit.primitives import casts
from numbajit.primitives.collectives import function_of
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import dtype_of
from numbajit.primitives.records import emit, staged


class ReductionOp(enum.StrEnum):
    """`ADD`, `MUL`, `MAX` and `MIN`, for `reduce`."""

    ADD = "sum"
    MUL = "prod"
    MAX = "max"
    MIN = "min"


class _Positions(ComposedLayout):
    """Where values are in their tuple. Unlike other layouts, it ends."""

    def _check_index(self, index: Any, count: Any) -> None:
        check_index(index, count, f"values of shape {text(self.shape)}")


class TensorSSA(Printable):
    """Immutable values. Operators and math functions work on each, and a number goes with all."""

    shape: Shape
    _items: tuple[Any, ...]

    if TYPE_CHECKING:  # the compiler sends every operator to `_elementwise`

        def _binary(self, other: Any) -> TensorSSA: ...
        def _unary(self) -> TensorSSA: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _binary
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __rpow__ = _binary
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary
        __neg__ = __pos__ = __invert__ = __abs__ = _unary

    @property
    def element_type(self) -> casts.ScalarType:
        """A type such as `jit.float32`."""
        return scalar_type(emit(dtype_of, self._some_items()[0]))

    @property
    def dtype(self) -> casts.ScalarType:
        """The same as `element_type`."""
        return self.element_type

    def to(self, dtype: Any) -> TensorSSA:
        """The values, converted as `astype` converts."""
        return self._elementwise(casts.cast, self, dtype)

    def view(self, dtype: Any) -> TensorSSA:
        """The values' bits, as another type of the same width."""
        cast = (emit(emit(getattr, item, "view"), dtype) for item in self._items)
        return TensorSSA(self.shape, tuple(cast))

    def reshape(self, shape: Shape) -> TensorSSA:
        """The same values in the same order, in which the first mode counts fastest."""
        shape = checked_shape(shape)
        message = f"Values of shape {text(self.shape)} cannot have the shape {text(shape)}."
        require(are_same(shapes.product(shape), len(self._items)), message)
        return TensorSSA(shape, self._items)

    def broadcast_to(self, shape: Shape) -> TensorSSA:
        """Repeat the values along each mode of size 1, to fill a shape of the same rank."""
        own, wanted = shapes.sizes_of(self.shape), shapes.sizes_of(shape := checked_shape(shape))
        fits = len(own) == len(wanted) and all(
            n in (1, m) for n, m in zip(own, wanted, strict=True)
        )
        require(fits, f"The shapes of {text(self.shape)} and {text(shape)} do not match.")
        steps = (step * (n > 1) for n, step in zip(own, shapes.compact_strides(own), strict=True))
        places = offsets_of(make_layout(wanted, tuple(steps)))
        return TensorSSA(shape, tuple(self._items[at] for at in places))

    def reduce(self, op: Any = "sum", init_val: Any = None, reduction_profile: Any = 0) -> Any:
        """Combine values with "sum", "prod", "min", "max", a `ReductionOp` or a function of two.

        The modes at which `reduction_profile` has None are kept: (None, 1) gives each row's total.
        """
        kept, combined = _split(make_layout(self.shape), reduction_profile)
        start = () if init_val is None else (emit(self.element_type, init_val),)
        totals = [
            TensorSSA(
                size(combined), (*start, *(self._items[at] for at in offsets_of(combined, first)))
            )._total(op)
            for first in offsets_of(kept or joined([]))
        ]
        return TensorSSA(kept.shape, tuple(totals)) if kept else totals[0]

    def _total(self, op: Any) -> Any:
        combine, items = function_of(op), self._some_items()
        if not (isinstance(op, str) and op in ("sum", "prod")):
            return functools.reduce(functools.partial(emit, combine), items)
        dtype = emit(dtype_of, items[0])
        return emit(casts.cast, self.to(sum_accumulator(dtype))._total(combine), summed_as(dtype))

    def __getitem__(self, coordinate: Any) -> Any:
        part, is_element = _Positions(None, 0, make_layout(self.shape))._sliced(coordinate)
        items = tuple(
            emit(operator.getitem, self._items, at) for at in offsets_of(part.outer, part.offset)
        )
        return items[0] if is_element else TensorSSA(part.shape, items)

    def __bool__(self) -> bool:
        raise error(
            TypeError,
            f"A condition needs one number, got values of shape {text(self.shape)}. Use "
            "cute.where(condition, a, b), or a function decorated with @jit.elementwise.",
        )

    def _some_items(self) -> tuple[Any, ...]:
        if not self._items:
            raise error(ValueError, f"There are no values in the shape {text(self.shape)}.")
        return self._items

    def _elementwise(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        columns, many = [], [x for x in arguments if isinstance(x, TensorSSA)]
        sizes = [shapes.sizes_of(each.shape) for each in many]
        if len({*sizes}) > 1 and len({*map(len, sizes)}) == 1:
            widest = tuple(max(pair) if 0 not in pair else 0 for pair in zip(*sizes, strict=True))
            shape = many[sizes.index(widest)].shape if widest in sizes else widest
            filled = [x.broadcast_to(shape) if isinstance(x, TensorSSA) else x for x in arguments]
            return self.broadcast_to(shape)._elementwise(function, *filled, **keywords)
        for argument in arguments:
            if isinstance(argument, TensorSSA):
                require_same_shape(self.shape, argument.shape)
            is_many = isinstance(argument, TensorSSA)
            columns.append(argument._items if is_many else [argument] * len(self._items))
        results = tuple(emit(function, *row, **keywords) for row in zip(*columns, strict=True))
        if results and isinstance(results[0], tuple):
            return tuple(TensorSSA(self.shape, part) for part in zip(*results, strict=True))
        return TensorSSA(self.shape, results)

    def _printed(self) -> Iterator[Any]:
        yield from (f"values of shape {text(self.shape)}: ", *shapes.printed(self._items))


def _split(layout: Layout, profile: Any) -> tuple[Layout | None, Layout]:
    """The modes that a reduction keeps, if any, and those that it combines."""
    if not isinstance(profile, tuple):
        return (layout, joined([])) if profile is None else (None, layout)
    if len(profile) != len(layout._modes):
        message = f"The profile {text(profile)} does not fit the shape {text(layout.shape)}."
        raise error(ValueError, f"{message} Give None or 1 for each mode.")
    parts = list(map(_split, layout._modes, profile))
    kept = [part for part, _ in parts if part is not None]
    return joined(kept) if kept else None, joined(part for _, part in parts)


def scalar_type(dtype: Any) -> casts.ScalarType:
    return getattr(casts, resolve(dtype).name)


def require_same_shape(first: Shape, second: Shape, shown: Any = None) -> None:
    """Shapes of one rank agree mode by mode, and others in their size. `shown` stands for both."""
    sizes = shapes.sizes_of(first), shapes.sizes_of(second)
    if len(sizes[0]) != len(sizes[1]):
        sizes = (shapes.product(first),), (shapes.product(second),)
    for one, other in zip(*sizes, strict=True):
        if not are_same(one, other):
            a, b = shown or (first, second)
            require(one == other, f"The shapes of {text(a)} and {text(b)} do not match.")


@staged
def full(shape: Shape, fill_value: Any, dtype: Any) -> TensorSSA:
    """Values of a constant shape that all equal one number."""
    count = shapes.product(shape := checked_shape(shape))
    require(is_static(count), f"Values must have a constant shape, got {text(shape)}.", TypeError)
    return TensorSSA(shape, (emit(scalar_type(dtype), fill_value),) * count)


@staged
def full_like(other: Any, fill_value: Any, dtype: Any = None) -> TensorSSA:
    """`full`, with the shape of some values or a tensor, and by default their type."""
    return full(shape_of(other), fill_value, other.element_type if dtype is None else dtype)


@staged
def zeros_like(other: Any, dtype: Any = None) -> TensorSSA:
    """`full_like` with 0."""
    return full_like(other, 0, dtype)


@staged
def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose value by value, like `np.where`."""
    return emit(if_then_else, condition, if_true, if_false)
