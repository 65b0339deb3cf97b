"""Reads of stand-ins at arrays of indices, and what becomes of an index that is out of range."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.strided import BROADCAST, RESHAPE, Shape, StridedLayout, ViewOp
from numbajit.arrays.view import HOST, offset_range
from numbajit.dtypes import DType
from numbajit.schedules.combiner import named_combiner
from numbajit.tape import Slots
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable, ranked_strides
from numbajit.tracing.graph import Gathering, Node, Reducing, offset_type, size_node
from numbajit.tracing.maps import Map
from numbajit.tracing.ops import operations, shaping

_NO_INDEX = dtypes.int64.limits[1]
_MOST_STUDIED_DEPTH = 6
# The library finds the ends of this many indices sooner than a kernel is launched, and Python
# those of the second number sooner than the library.
_FEW_INDICES, _FEWEST_INDICES = 1 << 14, 64
_MONOTONIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_MONOTONIC |= {"minimum": min, "maximum": max}


def array(trace: Trace, value: Any) -> ArrayTracer:
    """An argument that must be an array with elements."""
    x = trace.own(value)
    if not isinstance(x, ArrayTracer) or x._is_weak or not x._layout.size:
        raise Unfusable
    return x


def axis_of(given: Any, ndim: int) -> int:
    return shaping.axes_of(shaping.integer(given), ndim)[0]


def is_on_host(trace: Trace) -> bool:
    return next(iter(trace.memory.given_views.values())).device == HOST


def _is_deterministic(_: Any) -> bool:
    return bool(sys.modules["torch"].are_deterministic_algorithms_enabled())


def forbids_atomics(trace: Trace) -> bool:
    """Whether PyTorch has been asked for results that repeat, which a GPU's scatter's do not."""
    is_torch = trace.dialect.module_name == "torch"
    return is_torch and not is_on_host(trace) and trace.recording.decide(_is_deterministic)


def order_like(
    trace: Trace, function: Callable[..., Any], arrays: Sequence[ArrayTracer]
) -> Shape | None:
    """The order in memory of the axes of `function(module, *arrays)`, found on tiny zeros."""
    name = trace.dialect.module_name
    if name not in ("numpy", "torch"):
        return None

    def sample(x: ArrayTracer, is_batch: bool) -> Any:
        shape, steps = tuple(min(n, 2) for n in x._shape), ranked_strides(x._layout)
        count, dtype = sum(steps) + 1, trace.dialect.native(x._dtype)
        if is_batch and shape[:1] == (1,):
            steps = count, *steps[1:]
        if name == "torch":
            return (
                sys.modules[name].zeros(count, dtype=dtype, device="cpu").as_strided(shape, steps)
            )
        in_bytes = [step * x._dtype.itemsize for step in steps]
        return np.lib.stride_tricks.as_strided(np.zeros(count, dtype), shape, in_bytes)

    def order(is_batch: bool) -> Shape:
        try:
            made = function(sys.modules[name], *(sample(x, is_batch) for x in arrays))
        except Exception:  # each library has errors of its own
            raise Unfusable from None
        strides = made.stride() if name == "torch" else made.strides
        return StridedLayout.of(made.shape, strides).order

    # Whether PyTorch takes one image for channels-last depends on its batch's stride, which moves
    # no element, and so is in no layout.
    found = order(is_batch=False)
    if name == "torch" and found != order(is_batch=True):
        raise Unfusable
    return found


def counted(trace: Trace, layout: StridedLayout, cuts: Sequence[int] | None = None) -> Node:
    """Each element's offset in a layout."""
    low, high = offset_range(layout.shape, layout.strides)
    dtype = offset_type(abs(layout.offset) + high - low)
    marks = None if cuts is None else tuple(cuts)
    return trace.node("index", (), marks, layout.shape, dtype, layout)


def positions(trace: Trace, shape: Shape, axis: int, cuts: Sequence[int] | None = None) -> Node:
    """Each element's coordinate along an axis."""
    return counted(trace, StridedLayout.counting(shape, [axis]), cuts)


def computed(trace: Trace, name: str, *operands: Node | int, dtype: DType | None = None) -> Node:
    """A map of integers, in the widest of their types. A Python integer is a size."""
    arrays = [x for x in operands if isinstance(x, Node) and not x.is_number]
    types = [offset_type(abs(x)) if isinstance(x, int) else x.dtype for x in operands]
    wide = dtype or (dtypes.int64 if dtypes.int64 in types else dtypes.int32)
    nodes = [size_node(x, wide) if isinstance(x, int) else x for x in operands]
    casts = (None, wide, wide) if name == "where" else (wide,) * len(nodes)
    result = dtypes.bool_ if name in operations.COMPARISONS else wide
    return trace.node("map", nodes, Map(name, casts), arrays[0].shape, result)


def chosen(trace: Trace, condition: Node, first: Node, second: Node) -> Node:
    casts = None, first.dtype, first.dtype
    operands = condition, first, second
    return trace.node("map", operands, Map("where", casts), condition.shape, first.dtype)


def spread(trace: Trace, node: Node, shape: Shape, first: int) -> Node:
    """A node whose axes start at `first` among those of a larger shape."""
    padded = (1,) * first + node.shape + (1,) * (len(shape) - first - len(node.shape))
    for kind, wanted in ((RESHAPE, padded), (BROADCAST, shape)):
        if wanted != node.shape:
            node = trace.node("view", [node], ViewOp(kind, wanted), wanted, node.dtype)
    return node


def _bounds(node: Node, depth: int = _MOST_STUDIED_DEPTH) -> tuple[int, int]:
    """Limits that an integer node is known to keep, both included."""
    if node.is_number:
        value = node.attribute.value if node.kind == "constant" else node.attribute
        is_known = node.kind != "scalar" and type(value) is int
        return (value, value) if is_known else dtypes.int64.limits
    if node.dtype is None or not node.dtype.is_integer:
        return (0, 1) if node.dtype is dtypes.bool_ else dtypes.int64.limits
    found = node.dtype.limits
    if node.kind == "index" and node.layout:
        low, high = offset_range(node.shape, node.layout.strides)
        found = node.layout.offset + low, node.layout.offset + high
    elif node.kind == "reduce" and node.attribute.combiner.name in ("argmin", "argmax"):
        if node.attribute.part == 1 and node.operands[-1].kind == "index":
            found = _bounds(node.operands[-1])
    elif node.kind == "view" and depth:
        found = _bounds(node.operands[0], depth - 1)
    elif node.kind == "map" and depth and node.attribute.name in (*_MONOTONIC, "cast", "remainder"):
        name, [first, *rest] = node.attribute.name, [_bounds(x, depth - 1) for x in node.operands]
        if not all(node.dtype.holds(limit) for each in rest for limit in each):
            return found
        if name == "remainder":
            found = (0, rest[0][1] - 1) if rest[0][0] > 0 else found
        elif all(map(node.dtype.holds, first)):
            ends = [_MONOTONIC[name](x, y) for x in first for y in rest[0]] if rest else first
            found = min(ends), max(ends)
    return found if all(map(node.dtype.holds, found)) else node.dtype.limits


def index_array(trace: Trace, value: Any) -> ArrayTracer:
    """An argument that must be an array of integers with which the library indexes."""
    x, name = array(trace, value), trace.dialect.module_name
    is_refused = name == "torch" and x._dtype not in (dtypes.int32, dtypes.int64)
    if not x._dtype.is_integer or x._dtype is dtypes.uint64 or is_refused or name == "jax.numpy":
        raise Unfusable
    return x


def measured(trace: Trace, index: ArrayTracer, least: int, outcome: Callable[[int], Any]) -> Any:
    """`outcome` of the largest index, or None if one is below `least`. It guards the path."""
    trace.memory.prepare_peek(storage := index._storage)
    is_small = index._layout.size <= _FEW_INDICES and trace.dialect.has_views and is_on_host(trace)
    if is_small and storage.exists and not storage.is_stale:
        trace.memory.costs.add_decision()
        fetch = trace.fetcher(index)

        def by_the_library(values: Slots) -> Any:
            found = fetch(values)
            return None if int(found.min()) < least else outcome(int(found.max()))

        def by_python(values: Slots) -> Any:
            found = fetch(values).flatten().tolist()
            return None if min(found) < least else outcome(max(found))

        is_tiny = index._layout.size <= _FEWEST_INDICES
        return trace.recording.decide(by_python if is_tiny else by_the_library)
    distinct = tuple(map(slice, index._layout.distinct.shape))
    node = trace.array_node(shaping.basic_index(trace, index, distinct))
    is_low = computed(trace, "less", node, least, dtype=dtypes.int64)
    node = computed(trace, "where", is_low, _NO_INDEX, node)
    if axes := tuple(range(len(node.shape))):
        reducing = Reducing(named_combiner("max", dtypes.int64), axes, 0)
        node = trace.node("reduce", [node], reducing, (1,) * len(axes), dtypes.int64)
        node = trace.node("view", [node], ViewOp(RESHAPE, ()), (), dtypes.int64)

    def read(largest: Any) -> Any:
        return None if (number := int(largest)) == _NO_INDEX else outcome(number)

    return trace.memory.peek(node, read)


def checked(trace: Trace, index: ArrayTracer, extent: int, wraps: bool) -> Callable[[], Node]:
    """What gives an index's node, in `range(extent)`. If it `wraps`, -1 is the last.

    Checking may compute what is pending, so an operation checks all before it makes any node.
    A bad index is left to the library, which raises its own error before anything is written.
    """
    if trace.memory.autograd.is_tracking() and forbids_atomics(
        trace
    ):  # its backward may be a scatter
        raise Unfusable
    least, (low, high) = -extent * wraps, _bounds(trace.array_node(index))
    is_known = least <= low and high < extent
    # CuPy takes every index modulo the extent, and PyTorch's GPU kernels assert.
    is_modular = trace.dialect.module_name == "cupy" and not is_known
    is_asserted = trace.dialect.module_name == "torch" and not (is_known or is_on_host(trace))
    if not (is_known or is_modular or is_asserted or measured(trace, index, least, extent.__gt__)):
        raise Unfusable

    def node() -> Node:
        found = operations.cast_node(trace, trace.array_node(index), dtypes.int64)
        if is_modular:
            found = computed(trace, "remainder", found, extent)
        elif wraps and low < 0:
            found = computed(trace, "from_end", found, extent)
        found = computed(trace, "asserted", found, extent) if is_asserted else found
        return operations.cast_node(trace, found, offset_type(extent))

    return node


def gathered(
    trace: Trace, source: Node, shape: Shape, places: Sequence[int | None], indices: Sequence[Node]
) -> Node:
    """The source's axes follow the result's in `places`. An index in range decides each None."""
    axes = tuple(axis for axis, place in enumerate(places) if place is None)
    gathering = Gathering(tuple(places), (0,) * len(places), axes)
    return trace.node("gather", [source, *indices], gathering, shape, source.dtype)


def all_but(axis: int, ndim: int) -> list[int | None]:
    """The places of a gather in which an index decides one axis, and the others stay."""
    return [None if each == axis else each for each in range(ndim)]


def along(trace: Trace, source: Node, index: Node, axis: int) -> Node:
    """`take_along_axis`, for an index in range that has the result's shape."""
    return gathered(trace, source, index.shape, all_but(axis, len(source.shape)), [index])


def taken(trace: Trace, x: ArrayTracer, index: Callable[[], Node], axis: int) -> ArrayTracer:
    """`x` with one axis replaced by those of an index in range."""
    trace.memory.read(x._storage)
    node = index()
    shape = *x._shape[:axis], *node.shape, *x._shape[axis + 1 :]
    places = [*range(axis), None, *range(axis + len(node.shape), len(shape))]
    indices = [spread(trace, node, shape, axis)]
    return trace.new(gathered(trace, trace.array_node(x), shape, places, indices))


def taken_along(
    trace: Trace, x: ArrayTracer, index: ArrayTracer, axis: int, wraps: bool, order: Any = None
) -> ArrayTracer:
    """Along the other axes, `x` is at least as long as `index`."""
    node = checked(trace, index, x._shape[axis], wraps)
    [source, _] = operations.nodes_of(trace, [x, index], ())
    return trace.new(along(trace, source, node(), axis), order)


def one_hot(trace: Trace, index: ArrayTracer, classes: int) -> ArrayTracer:
    if classes == -1:
        classes = measured(trace, index, 0, (1).__add__) or 0
    if classes < 1:
        raise Unfusable
    node, shape = checked(trace, index, classes, wraps=False)(), (*index._shape, classes)
    is_hot = computed(
        trace, "equal", spread(trace, node, shape, 0), positions(trace, shape, len(shape) - 1)
    )
    return trace.new(operations.cast_node(trace, is_hot, dtypes.int64))
