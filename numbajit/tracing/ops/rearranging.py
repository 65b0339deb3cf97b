"""Joining, padding, rolling and repeating stand-ins: gathers whose indices only shapes decide."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.dtypes import DType
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer, NumberTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.graph import Gathering, Node
from numbajit.tracing.ops import gathers, operations, shaping
from numbajit.tracing.ops.gathers import chosen, computed, positions

# Each element of a fused join tests every piece, so the library is quicker for more than these.
# On a CPU, its plain copies already win past the second number.
_MOST_PIECES, _MOST_COPIED_PIECES = 8, 4
# Up to this many elements, a CPU loses little time on a loop that does not vectorise.
_FEW_ELEMENTS = 1 << 12
# A CPU's inner loop takes rows shorter than this together.
_SHORT_ROW = 64


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return *shape[:axis], extent, *shape[axis + 1 :]


def _both(trace: Trace, tests: Sequence[Node]) -> Node:
    return functools.reduce(
        functools.partial(computed, trace, "bitwise_and", dtype=dtypes.bool_), tests
    )


def _window(trace: Trace, node: Node, shape: Shape, starts: Shape, tests: Sequence[Node]) -> Node:
    """A node moved back by `starts`, with arbitrary values wherever one of the tests fails."""
    gathering = Gathering(tuple(range(len(shape))), starts, is_masked=bool(tests))
    operands = [node, _both(trace, tests)] if tests else [node]
    return trace.node("gather", operands, gathering, shape, node.dtype)


def _shifted(trace: Trace, node: Node, axis: int, shift: Node, multiple: int = 1) -> Node:
    """A node read at each element's own coordinates, plus a shift along an axis."""
    ndim = len(node.shape)
    gathering = Gathering(tuple(range(ndim)), (0,) * ndim, (axis,), multiple)
    return trace.node("gather", [node, shift], gathering, shift.shape, node.dtype)


def _within(trace: Trace, at: Node, start: int, end: int, extent: int) -> list[Node]:
    tests = [("greater_equal", start)] * (start > 0) + [("less", end)] * (end < extent)
    return [computed(trace, name, at, limit) for name, limit in tests]


def _join(module: Any, *samples: Any, axis: int = 0) -> Any:
    return module.concatenate(samples, axis)


@functools.cache
def _flat_join(module: Any) -> Any:
    return lambda *samples: _join(module, *samples)


def concatenated(
    trace: Trace, arrays: Sequence[Any], axis: Any, is_stack: bool = False
) -> ArrayTracer:
    """With `is_stack`, the arrays first get that axis."""
    pieces = [trace.own(x) for x in arrays]
    are_arrays = all(isinstance(x, ArrayTracer) and not x._is_weak for x in pieces)
    if not (0 < len(pieces) <= _MOST_PIECES and are_arrays):
        raise Unfusable
    if is_stack:
        pieces = [shaping.expanded(trace, x, shaping.integer(axis)) for x in pieces]
    first = pieces[0]._shape
    axis = gathers.axis_of(axis, len(first))
    if len({(len(x._shape), with_extent(x._shape, axis, 0)) for x in pieces}) > 1:
        raise Unfusable
    shape = with_extent(first, axis, sum(x._shape[axis] for x in pieces))
    if not math.prod(shape):
        raise Unfusable
    are_stored = all(x._storage.exists for x in pieces) and math.prod(shape) > _FEW_ELEMENTS
    if are_stored and len(pieces) > _MOST_COPIED_PIECES and gathers.is_on_host(trace):
        raise Unfusable
    module = np if trace.dialect.promotes_as_kernels_do else trace.dialect.module
    dtype = trace.dialect.result(_flat_join(module), [x._kind for x in pieces]).dtype
    order = gathers.order_like(trace, functools.partial(_join, axis=axis), pieces)
    nodes = [x for x in operations.nodes_of(trace, pieces, ()) if x.shape[axis]]
    ends = list(itertools.accumulate(node.shape[axis] for node in nodes))
    at, joined = positions(trace, shape, axis, ends[:-1]), None
    for node, end in zip(nodes, ends, strict=True):
        start = end - node.shape[axis]
        tests = _within(trace, at, start, end, shape[axis])
        starts = with_extent((0,) * len(shape), axis, -start)
        piece = _window(trace, operations.cast_node(trace, node, dtype), shape, starts, tests)
        joined = chosen(trace, tests[0], piece, joined) if joined else piece
    assert joined is not None
    return trace.new(joined, order)


def split(trace: Trace, x: ArrayTracer, cuts: Sequence[int], axis: int) -> list[ArrayTracer]:
    """The views between some positions along an axis."""
    before = (slice(None),) * axis
    pairs = itertools.pairwise([0, *cuts, x._shape[axis]])
    return [shaping.basic_index(trace, x, (*before, slice(*pair))) for pair in pairs]


def even_cuts(extent: int, parts: int) -> list[int]:
    """Where to cut into parts whose lengths differ by at most one, the longer ones first."""
    if parts < 1:
        raise Unfusable
    return [part * (extent // parts) + min(part, extent % parts) for part in range(1, parts)]


def padded(
    trace: Trace,
    x: ArrayTracer,
    widths: Sequence[Shape],
    mode: str,
    value: Any,
    order: Shape | None,
) -> ArrayTracer:
    """`np.pad`, with a pair of widths for each axis. A negative one crops, in constant mode."""
    node = trace.array_node(x)
    shape = tuple(n + sum(pair) for n, pair in zip(x._shape, widths, strict=True))
    if mode != "constant":
        for axis, (before, after) in enumerate(widths):
            if mode != "wrap" and before + after > _MOST_PIECES and _runs_along(trace, x, axis):
                raise Unfusable
            node = _extended(trace, node, axis, before, after, mode) if before or after else node
        return trace.new(node, order)
    tests = []
    for axis, ((before, after), n) in enumerate(zip(widths, shape, strict=True)):
        if n - max(before, 0) - max(after, 0) < 1:
            raise Unfusable
        at = positions(trace, shape, axis, [cut for cut in (before, n - after) if 0 < cut < n])
        tests += _within(trace, at, before, n - after, n)
    filling = operations.number_as(trace, value, x._dtype, shape)
    node = _window(trace, node, shape, tuple(-before for before, _ in widths), tests)
    return trace.new(chosen(trace, _both(trace, tests), node, filling) if tests else node, order)


def _extended(trace: Trace, node: Node, axis: int, before: int, after: int, mode: str) -> Node:
    n, op = node.shape[axis], functools.partial(computed, trace)
    widest = {"edge": math.inf, "wrap": n, "symmetric": n, "reflect": n - 1}.get(mode, -1)
    if min(before, after) < 0 or max(before, after) > widest:
        raise Unfusable
    # Between two cuts, every element is the same distance from the one that it repeats.
    cuts = [*range(1, before + 1), *range(before + n, before + n + after)]
    cuts = [before, before + n] if mode == "wrap" else cuts
    shape = with_extent(node.shape, axis, before + n + after)
    at = positions(trace, shape, axis, cuts if len(cuts) <= _MOST_PIECES else None)
    inner = op("subtract", at, before)
    if mode == "edge":
        source = op("minimum", op("maximum", inner, 0), n - 1)
    elif mode == "wrap":
        source = op("where", op("less", inner, 0), op("add", inner, n), inner)
        source = op("where", op("less", source, n), source, op("subtract", source, n))
    else:
        repeats_edge = mode == "symmetric"
        source = op("maximum", inner, op("subtract", -repeats_edge, inner))
        source = op("minimum", source, op("subtract", 2 * n - 2 + repeats_edge, source))
    extended = _shifted(trace, node, axis, op("subtract", source, at))
    return extended.derived("pad", node, attribute=(axis, before, after, mode))


def _runs_along(trace: Trace, x: ArrayTracer, axis: int) -> bool:
    """Whether a CPU's inner loop would be along an axis, and long enough to want vectors."""
    is_inner = abs(x._layout.strides[axis]) < _SHORT_ROW
    return is_inner and gathers.is_on_host(trace) and x._layout.size > _FEW_ELEMENTS


def rolled(
    trace: Trace, x: ArrayTracer, shifts: Sequence[Any], axes: Sequence[int], order: Any
) -> ArrayTracer:
    node = trace.array_node(x)
    for shift, axis in zip(shifts, axes, strict=True):
        n = x._shape[axis]
        if isinstance(shift, NumberTracer) and type(shift._value) is int:
            if _runs_along(trace, x, axis):
                raise Unfusable
            back = trace.number_node(operations.on_numbers(trace, int.__mod__, shift, n))
            node = rolled_node(trace, node, axis, back)
        elif cut := shaping.integer(shift) % n:
            node = rolled_node(trace, node, axis, cut)
    return trace.new(node, order)


def rolled_node(trace: Trace, node: Node, axis: int, back: Node | int) -> Node:
    """A node read `back` places earlier, which are at most the length of the axis."""
    n, cut = node.shape[axis], back if isinstance(back, int) else None
    at = positions(trace, node.shape, axis, None if cut is None else [cut])
    wrap = computed(trace, "where", computed(trace, "less", at, back), n, 0)
    shift = computed(trace, "subtract", wrap, back)
    made = _shifted(trace, node, axis, shift, math.gcd(cut or 1, n))
    sources = [each for each in (node, back) if isinstance(each, Node)]
    return made.derived("roll", *sources, attribute=(axis, cut))


def _quotient(trace: Trace, at: Node, divisor: int) -> Node:
    if at.dtype is dtypes.int64:
        return computed(trace, "floor_divide", at, divisor)
    # Granlund and Montgomery's method, which is exact for 31 bits.
    shift = 31 + (divisor - 1).bit_length()
    product = computed(trace, "multiply", at, -(-(1 << shift) // divisor), dtype=dtypes.int64)
    return operations.cast_node(trace, computed(trace, "right_shift", product, shift), dtypes.int32)


def repeated(trace: Trace, x: ArrayTracer, count: int, axis: int) -> ArrayTracer:
    """Each element `count` times in a row."""
    if count < 1:
        raise Unfusable
    at = positions(trace, with_extent(x._shape, axis, x._shape[axis] * count), axis)
    node = trace.array_node(x)
    made = gathers.along(trace, node, _quotient(trace, at, count), axis)
    return trace.new(made.derived("copies", node, attribute=(axis, True)))


def tiled(trace: Trace, x: ArrayTracer, counts: Shape) -> ArrayTracer:
    ndim = max(len(counts), len(x._shape))
    counts, own = ((1,) * (ndim - len(each)) + each for each in (counts, x._shape))
    if min(counts, default=0) < 1:
        raise Unfusable
    x, shape = shaping.reshaped(trace, x, own), tuple(map(math.prod, zip(counts, own, strict=True)))
    if counts[-1] > _MOST_PIECES and own[-1] > 1 and gathers.is_on_host(trace):
        # With an axis for the copies, the inner loop is affine.
        apart = shaping.reshaped(trace, x, [extent for n in own for extent in (1, n)])
        pairs = tuple(itertools.chain(*zip(counts, own, strict=True)))
        return shaping.reshaped(trace, shaping.broadcast(trace, apart, pairs), shape)
    node = trace.array_node(
        x, tuple(total if n == 1 else n for n, total in zip(own, shape, strict=True))
    )
    for axis, (count, n) in enumerate(zip(counts, own, strict=True)):
        if count > 1 and n > 1:
            cuts = range(n, count * n, n) if count <= _MOST_PIECES else None
            at = positions(trace, with_extent(node.shape, axis, count * n), axis, cuts)
            shift = computed(trace, "multiply", _quotient(trace, at, n), -n)
            made = _shifted(trace, node, axis, shift, n)
            node = made.derived("copies", node, attribute=(axis, False))
    return trace.new(node)


def triangle(
    trace: Trace, x: ArrayTracer, diagonal: int, is_lower: bool, order: Any
) -> ArrayTracer:
    if len(x._shape) < 2:
        raise Unfusable
    steps = (0,) * (len(x._shape) - 2) + (-1, 1)
    above = gathers.counted(trace, StridedLayout.of(x._shape, steps))
    limit = max(-x._shape[-2], min(diagonal, x._shape[-1]))
    is_kept = computed(trace, "less_equal" if is_lower else "greater_equal", above, limit)
    zero = operations.number_as(trace, False, x._dtype, x._shape)
    return trace.new(chosen(trace, is_kept, trace.array_node(x), zero), order)


def progression(trace: Trace, given: Sequence[Any], step: Any, dtype: Any) -> ArrayTracer:
    """`arange` of whole numbers, which the type must hold exactly."""
    limits = [*given, step] if step is not None and len(given) == 2 else list(given)
    if not 1 <= len(limits) <= 3 or (step is not None and len(given) != 2):
        raise Unfusable
    kind = float if float in map(type, limits) else int
    limits = [int(x) if type(x) is float and x.is_integer() else x for x in limits]
    if any(type(operations.sample_of(limit)) is not int for limit in limits):
        raise Unfusable
    is_torchs_float = kind is float and trace.dialect.module_name == "torch"
    usual = trace.dialect.module.get_default_dtype() if is_torchs_float else kind
    return _progression(trace, limits, trace.dialect.dtype(usual if dtype is None else dtype))


def _progression(trace: Trace, limits: Sequence[Any], dtype: DType) -> ArrayTracer:
    whole = shaping.integers(limits)
    if whole[2:] == (0,) or max(map(abs, whole)) >> 60 or not (steps := range(*whole)):
        raise Unfusable
    largest, is_wide = max(abs(steps[0]), abs(steps[-1])), dtype.itemsize >= 4
    if dtype.is_integer:
        is_exact = dtype.holds(steps[0]) and dtype.holds(steps[-1])
    else:
        is_exact = dtype.kind == "f" and is_wide and largest < 1 << (23 if dtype.bits == 32 else 52)
    if not is_exact:
        raise Unfusable
    node = gathers.counted(trace, StridedLayout.of((len(steps),), (steps.step,), steps.start))
    return trace.new(operations.cast_node(trace, node, dtype))
