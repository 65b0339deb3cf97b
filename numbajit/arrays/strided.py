"""Where an array's elements lie in memory, and the view operations that change only that."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from numbajit.arrays.view import contiguous_strides, offset_range

Shape = tuple[int, ...]
INDEX, TRANSPOSE, BROADCAST, RESHAPE = "index", "transpose", "broadcast", "reshape"


class ViewOp(NamedTuple):
    kind: str
    # An integer, a range or None for each axis; the order of the axes; or the new shape.
    argument: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.kind}{self.argument}"


class StridedLayout(NamedTuple):
    """Where an array's elements lie. An axis of length 1 has the stride 0."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> StridedLayout:
        steps = (stride * (extent > 1) for extent, stride in zip(shape, strides, strict=True))
        return cls(tuple(shape), tuple(steps), offset)

    @classmethod
    def dense(cls, shape: Shape, order: Sequence[int] | None = None) -> StridedLayout:
        return cls.of(shape, contiguous_strides(shape, order))

    @classmethod
    def counting(cls, shape: Shape, axes: Sequence[int]) -> StridedLayout:
        """The layout whose offsets are each element's flat index along some axes, in order."""
        return cls.dense(tuple(shape[axis] for axis in axes)).spread(shape, axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Shape:
        """The axes from the slowest in memory to the fastest. Those of length 1 stay in place."""
        return _ordered(self.shape, self.strides)

    @property
    def repeats(self) -> bool:
        return any(n > 1 and not stride for n, stride in zip(self.shape, self.strides, strict=True))

    @property
    def distinct(self) -> StridedLayout:
        """The layout without its repeats."""
        pairs = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(n if stride else 1 for n, stride in pairs))

    @property
    def may_overlap_itself(self) -> bool:
        """Whether elements may coincide. In a slice, each stride passes all smaller ones' reach."""
        reach = 0
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride <= reach:
                return bool(self.size)
            reach += (extent - 1) * stride
        return False

    def byte_range(self, itemsize: int) -> tuple[int, int]:
        """The first byte and the one past the last, for a shape with no zero in it."""
        low, high = offset_range(self.shape, self.strides)
        return (self.offset + low) * itemsize, (self.offset + high + 1) * itemsize

    def broadcast(self, shape: Shape) -> StridedLayout:
        strides = (0,) * (len(shape) - len(self.shape)) + self.strides
        return StridedLayout(shape, strides, self.offset)

    def spread(self, shape: Shape, axes: Sequence[int]) -> StridedLayout:
        """The layout along `axes` of a larger shape, and repeated along the other axes."""
        own = (stride for n, stride in zip(self.shape, self.strides, strict=True) if n != 1)
        strides = (next(own) if axis in axes and n != 1 else 0 for axis, n in enumerate(shape))
        return StridedLayout(shape, tuple(strides), self.offset)

    def viewed(self, view: ViewOp) -> StridedLayout | None:
        """The layout after a view. None for a reshape that no strides can express."""
        shape, strides, offset = self
        argument = view.argument
        if view.kind == TRANSPOSE:
            shape, strides = (tuple(part[axis] for axis in argument) for part in (shape, strides))
            return StridedLayout(shape, strides, offset)
        if view.kind == BROADCAST:
            return self.broadcast(argument)
        return self._indexed(argument) if view.kind == INDEX else self._reshaped(argument)

    def _indexed(self, items: tuple[Any, ...]) -> StridedLayout:
        shape, strides, offset, own = [], [], self.offset, iter(self.strides)
        for item in items:
            if isinstance(item, int):
                offset += item * next(own)
                continue
            steps, stride = (range(1), 0) if item is None else (item, next(own))
            offset += steps.start * stride if steps else 0
            shape.append(len(steps))
            strides.append(steps.step * stride)
        return StridedLayout.of(shape, strides, offset)

    def _reshaped(self, shape: Shape) -> StridedLayout | None:
        if not self.size:
            return StridedLayout.dense(shape)
        runs: list[tuple[int, int]] = []
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if extent > 1:
                joins = runs and runs[-1][1] == extent * stride
                runs.append((extent * runs.pop()[0] if joins else extent, stride))
        strides: list[int] = []
        for extent in reversed(shape):
            left, stride = runs.pop() if extent > 1 else (1, 0)
            if left % extent:
                return None
            strides.insert(0, stride)
            if left > extent:
                runs.append((left // extent, stride * extent))
        return StridedLayout(shape, tuple(strides), self.offset)


def _ordered(shape: Shape, strides: Shape) -> Shape:
    long = [axis for axis, extent in enumerate(shape) if extent > 1]
    moving = iter(sorted(long, key=lambda axis: -abs(strides[axis])))
    return tuple(next(moving) if axis in long else axis for axis in range(len(shape)))


def memory_order(shape: Shape, strides: Sequence[Shape]) -> Shape:
    """The order of axes for a result: C order if an array that spans `shape` has it, or else the
    first such array's. Sharing an input's order leaves one array fewer to transpose."""
    c_order = tuple(range(len(shape)))
    orders = [_ordered(shape, each) for each in strides if not StridedLayout(shape, each).repeats]
    return orders[0] if orders and c_order not in orders else c_order


def ranges_overlap(ranges: Iterable[tuple[int, int]]) -> bool:
    """Whether any two of some ranges of bytes share one."""
    reached = -math.inf
    for start, end in sorted(ranges):
        if start < reached:
            return True
        reached = end
    return False


def as_slices(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """An INDEX's argument as a library takes it."""

    def sliced(steps: range) -> slice:
        if not steps:
            return slice(0, 0)
        return slice(steps.start, steps.stop if steps.stop >= 0 else None, steps.step)

    return tuple(sliced(item) if isinstance(item, range) else item for item in items)
