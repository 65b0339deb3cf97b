"""What `Tensor.load` gives: numbers in registers, with a shape."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from numbajit.cute import shapes
from numbajit.cute.integers import check_index, require
from numbajit.cute.layouts import ComposedLayout, make_layout, offsets_of
from numbajit.cute.shapes import Printable, Shape, are_same, text
from numbajit.dtypes import resolve, sum_accumulator, summed_as
from numbajit.errors import error
from numbajit.primitives import casts
from numbajit.primitives.collectives import function_of
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import dtype_of
from numbajit.primitives.records import emit, staged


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

    def to(self, dtype: Any) -> TensorSSA:
        """The values, converted as `astype` converts."""
        return self._elementwise(casts.cast, self, dtype)

    def reduce(self, op: Any = "sum") -> Any:
        """Combine all the values with "sum", "prod", "min", "max" or a function of two."""
        combine, items = function_of(op), self._some_items()
        if not (isinstance(op, str) and op in ("sum", "prod")):
            return functools.reduce(functools.partial(emit, combine), items)
        dtype = emit(dtype_of, items[0])
        return emit(casts.cast, self.to(sum_accumulator(dtype)).reduce(combine), summed_as(dtype))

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
        columns = []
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
def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose value by value, like `np.where`."""
    return emit(if_then_else, condition, if_true, if_false)
