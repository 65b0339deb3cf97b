"""How arrays of different shapes and orders are walked together."""

from __future__ import annotations

from collections.abc import Sequence

from numbajit.runtime.plan import Buffer
from numbajit.schedules.loop_nest import Dimension, Group

Shape = tuple[int, ...]


def broadcast_strides(buffer: Buffer, shape: Shape) -> Shape:
    own = (
        0 if extent == 1 else stride
        for extent, stride in zip(buffer.shape, buffer.strides, strict=True)
    )
    return (0,) * (len(shape) - len(buffer.shape)) + tuple(own)


def dimensions_of(shape: Shape, strides: Sequence[Shape]) -> Group:
    return [
        Dimension(extent, tuple(each[axis] for each in strides))
        for axis, extent in enumerate(shape)
    ]


def memory_order(shape: Shape, strides: Sequence[Shape]) -> Shape:
    """The order of axes for a result: C order if an array that spans `shape` has it, or else the
    first such array's. Sharing an input's order leaves one array fewer to transpose."""
    long = [axis for axis, extent in enumerate(shape) if extent > 1]
    orders = [
        sorted(long, key=lambda axis: -abs(each[axis]))
        for each in strides
        if all(each[axis] for axis in long)
    ]
    moving = iter(orders[0] if orders and long not in orders else long)
    return tuple(next(moving) if axis in long else axis for axis in range(len(shape)))
