"""PyTorch's spellings of gathers and scatters."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numbajit import dtypes
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.ops import gathers, numpy_indexing, operations, rearranging, scatters, shaping
from numbajit.tracing.ops.formulas import Formula
from numbajit.tracing.ops.gathers import array, axis_of, index_array
from numbajit.tracing.ops.numpy_indexing import along_or_flat
from numbajit.tracing.ops.shaping import integer, integers

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _along(trace: Trace, input: Any, dim: Any) -> tuple[ArrayTracer, int]:
    return along_or_flat(trace, input, integer(dim))


def _long(trace: Trace, index: Any) -> ArrayTracer:
    if (found := index_array(trace, index))._dtype is not dtypes.int64:
        raise Unfusable
    return found


def _cat(is_stack: bool, trace: Trace, tensors: Any, dim: Any = None, *, axis: Any = None) -> Any:
    if dim is not None and axis is not None:
        raise Unfusable
    along = next((each for each in (dim, axis) if each is not None), 0)
    return rearranging.concatenated(trace, numpy_indexing.pieces(trace, tensors), along, is_stack)


def _parts(trace: Trace, x: ArrayTracer, views: Sequence[ArrayTracer]) -> tuple[ArrayTracer, ...]:
    """PyTorch joins the gradients of its own parts in one pass, but pads each view's with zeros.

    Two parts, as of a gated activation, mostly meet in one kernel, whose backward needs neither.
    """
    is_library_quicker = len(views) > 2 and x._storage.exists and not trace.memory.history
    if is_library_quicker and trace.memory.autograd.tracks(trace.array_node(x)):
        raise Unfusable
    return tuple(views)


def _unbind(trace: Trace, input: Any, dim: Any = 0) -> Any:
    views = numpy_indexing.unstack(trace, input, axis=dim)
    return _parts(trace, trace.own(input), views)


def _split(trace: Trace, tensor: Any, split_size_or_sections: Any, dim: Any = 0) -> Any:
    (x, axis), sizes = _along(trace, tensor, dim), integers(split_size_or_sections)
    if isinstance(split_size_or_sections, list | tuple):
        *cuts, total = itertools.accumulate(sizes, initial=0)
        if total != x._shape[axis] or min(sizes) < 0:
            raise Unfusable
        return _parts(trace, x, rearranging.split(trace, x, cuts[1:], axis))
    if sizes[0] < 1:
        raise Unfusable
    starts = range(sizes[0], x._shape[axis], sizes[0])
    return _parts(trace, x, rearranging.split(trace, x, starts, axis))


def _chunk(trace: Trace, input: Any, chunks: Any, dim: Any = 0) -> Any:
    (x, axis), count = _along(trace, input, dim), integer(chunks)
    return _split(trace, x, -(-x._shape[axis] // count) if count > 0 else 0, axis)


def _tensor_split(trace: Trace, input: Any, parts: Any, /, dim: Any = 0) -> Any:
    return tuple(numpy_indexing.FUNCTIONS["array_split"](trace, input, parts, dim))


def _narrow(trace: Trace, input: Any, dim: Any, start: Any, length: Any) -> ArrayTracer:
    (x, axis), (first, count) = _along(trace, input, dim), integers(start, length)
    first += x._shape[axis] * (first < 0)
    if not 0 <= first <= first + count <= x._shape[axis]:
        raise Unfusable
    return shaping.basic_index(trace, x, (*(slice(None),) * axis, slice(first, first + count)))


def _pad(trace: Trace, input: Any, pad: Any, mode: Any = "constant", value: Any = None) -> Any:
    x, flat = array(trace, input), integers(pad)
    pairs = [flat[at : at + 2] for at in reversed(range(0, len(flat), 2))]
    if (
        type(mode) is not str
        or mode not in _PAD_MODES
        or (mode != "constant" and value is not None)
    ):
        raise Unfusable
    if len(flat) % 2 or not any(width > 0 for width in flat):  # a crop keeps the layout
        raise Unfusable
    ones = [1 if mode == "constant" else 0] * len(flat)
    order = gathers.order_like(trace, lambda torch, y: torch.nn.functional.pad(y, ones, mode), [x])
    if mode != "constant" and order != tuple(range(len(x._shape))):  # the devices differ
        raise Unfusable
    widths = [(0, 0)] * (len(x._shape) - len(pairs)) + pairs
    return rearranging.padded(
        trace, x, widths, _PAD_MODES[mode], False if value is None else value, order
    )


def _roll(trace: Trace, input: Any, shifts: Any, dims: Any = None) -> ArrayTracer:
    counts = {len(each) if isinstance(each, list | tuple) else 1 for each in (shifts, dims)}
    if len(counts) > 1 or 0 in counts:
        raise Unfusable
    x, order = array(trace, input), None
    if dims is not None and gathers.is_on_host(trace):
        order = gathers.order_like(trace, lambda torch, sample: sample.roll(1, 0), [x])
    return numpy_indexing.roll(trace, x, shifts, dims, order)


def _diff(
    trace: Trace, input: Any, n: Any = 1, dim: Any = -1, prepend: Any = None, append: Any = None
) -> Any:
    ends = {name: y for name, y in (("prepend", prepend), ("append", append)) if y is not None}
    return numpy_indexing.diff(trace, input, n, dim, **ends)


def _tile(trace: Trace, input: Any, *dims: Any) -> ArrayTracer:
    return rearranging.tiled(trace, array(trace, input), integers(*dims))


def _repeat(trace: Trace, x: ArrayTracer, *repeats: Any) -> ArrayTracer:
    if len(integers(*repeats)) < len(x._shape):
        raise Unfusable
    return _tile(trace, x, *repeats)


def _triangle(is_lower: bool, trace: Trace, input: Any, diagonal: Any = 0) -> ArrayTracer:
    return rearranging.triangle(trace, array(trace, input), integer(diagonal), is_lower, None)


def _arange(
    trace: Trace, *limits: Any, step: Any = None, dtype: Any = None, device: Any = None
) -> ArrayTracer:
    torch = sys.modules["torch"]

    def is_beside_the_arguments() -> bool:
        try:
            return bool(torch.empty(0, device=device).device == trace.anchor.device)
        except Exception:  # the library call will raise it again
            return False

    if not trace.recording.note(is_beside_the_arguments):
        raise Unfusable
    return rearranging.progression(trace, limits, step, dtype)


def _take(trace: Trace, input: Any, index: Any) -> ArrayTracer:
    x, axis = along_or_flat(trace, input, None)
    return gathers.taken(
        trace, x, gathers.checked(trace, _long(trace, index), x._shape[0], True), axis
    )


def _index_select(trace: Trace, input: Any, dim: Any, index: Any) -> ArrayTracer:
    (x, axis), index = _along(trace, input, dim), index_array(trace, index)
    if len(index._shape) != 1:
        raise Unfusable
    return gathers.taken(trace, x, gathers.checked(trace, index, x._shape[axis], False), axis)


def _rows(trace: Trace, weight: Any, indices: Any) -> ArrayTracer:
    table, index = array(trace, weight), index_array(trace, indices)
    if len(table._shape) != 2:
        raise Unfusable
    return gathers.taken(trace, table, gathers.checked(trace, index, table._shape[0], False), 0)


def _embedding(
    trace: Trace,
    input: Any,
    weight: Any,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: Any = 2.0,
    scale_grad_by_freq: Any = False,
    sparse: Any = False,
) -> ArrayTracer:
    """Only `max_norm` changes the result. The other options are for the gradient."""
    has_gradient = trace.memory.history or trace.memory.autograd.is_tracking()
    if max_norm is not None or (has_gradient and (scale_grad_by_freq or sparse)):
        raise Unfusable
    count = (*array(trace, weight)._shape, 0)[0]
    padding = None if padding_idx is None else axis_of(padding_idx, count)
    rows = _rows(trace, weight, input)
    if padding is None or not has_gradient or rows._dtype.kind != "f":
        return rows
    values, index = Formula(trace, rows._dtype).expressions(rows, input)
    is_padding = gathers.computed(trace, "equal", index.node, padding)
    is_padding = gathers.spread(trace, is_padding, rows._shape, 0)
    return trace.new(gathers.chosen(trace, is_padding, values.detached().node, values.node))


def _covered(
    trace: Trace, input: Any, dim: Any, index: Any
) -> tuple[ArrayTracer, ArrayTracer, int]:
    """An array, and indices along an axis that are no longer than it along the others."""
    (x, axis), index = _along(trace, input, dim), _long(trace, index)
    pairs = enumerate(zip(index._shape, x._shape, strict=False))
    if len(x._shape) != len(index._shape) or any(n > most for a, (n, most) in pairs if a != axis):
        raise Unfusable
    return x, index, axis


def _gather(trace: Trace, input: Any, dim: Any, index: Any) -> ArrayTracer:
    return gathers.taken_along(trace, *_covered(trace, input, dim, index), wraps=False)


def _take_along_dim(trace: Trace, input: Any, indices: Any, dim: Any) -> ArrayTracer:
    x, index, axis = numpy_indexing.matched(trace, input, _long(trace, indices), integer(dim))
    # Whether a negative index counts from the end depends on the version.
    if not gathers.measured(trace, index, 0, x._shape[axis].__gt__):
        raise Unfusable
    return gathers.taken_along(trace, x, index, axis, wraps=False)


def _scatter(
    op: str, trace: Trace, input: Any, dim: Any, index: Any, src: Any = None, *, value: Any = None
) -> ArrayTracer:
    x, index, axis = _covered(trace, input, dim, index)
    if src is not None and value is not None:
        raise Unfusable
    if isinstance(src := trace.own(src), ArrayTracer):
        if len(src._shape) != len(x._shape):
            raise Unfusable
        src = shaping.basic_index(trace, src, tuple(map(slice, index._shape)))
        if src._shape != index._shape:
            raise Unfusable
    elif op != "set":
        raise Unfusable
    scatters.along(trace, x, op, index, value if src is None else src, axis, wraps=False)
    return x


def _update_slices(op: str, trace: Trace, input: Any, dim: Any, index: Any, value: Any) -> Any:
    """Write to the slices that `index_select` would read."""
    (x, axis), index = _along(trace, input, dim), index_array(trace, index)
    shape = rearranging.with_extent(x._shape, axis, index._layout.size)
    if len(index._shape) != 1 or (isinstance(value, ArrayTracer) and value._shape != shape):
        raise Unfusable
    node = gathers.checked(trace, index, x._shape[axis], wraps=False)
    places = gathers.all_but(axis, len(shape))
    scatters.scatter(
        trace, x, op, value, shape, places, lambda: [gathers.spread(trace, node(), shape, axis)]
    )
    return x


def _index_add(
    trace: Trace, input: Any, dim: Any, index: Any, source: Any, *, alpha: Any = 1
) -> Any:
    values = array(trace, source)
    if type(alpha) is not int or alpha != 1:
        values = operations.mapped(trace, "multiply", values, alpha)
    return _update_slices("add", trace, input, dim, index, values)


def _index_copy(trace: Trace, input: Any, dim: Any, index: Any, source: Any) -> Any:
    return _update_slices("set", trace, input, dim, _long(trace, index), array(trace, source))


def _on_a_copy(update: Callable[..., Any]) -> Callable[..., Any]:
    def updated(trace: Trace, input: Any, *args: Any, **kwargs: Any) -> Any:
        x = array(trace, input)
        return update(trace, operations.converted(trace, x, x._dtype, None), *args, **kwargs)

    updated.__wrapped__ = update  # type: ignore[attr-defined]
    return updated


def _bincount(trace: Trace, input: Any, weights: Any = None, minlength: Any = 0) -> ArrayTracer:
    weights = None if weights is None else array(trace, weights)
    if weights is not None and weights._dtype.kind != "f":
        raise Unfusable
    return scatters.counts(trace, index_array(trace, input), weights, integer(minlength))


_UPDATES: dict[str, Any] = {
    "index_add": _index_add,
    "index_copy": _index_copy,
    "scatter": partial(_scatter, "set"),
    "scatter_add": partial(_scatter, "add"),
}
_SHARED: dict[str, Any] = {
    **{name: _on_a_copy(update) for name, update in _UPDATES.items()},
    "split": _split,
    "chunk": _chunk,
    "tensor_split": _tensor_split,
    "unbind": _unbind,
    "narrow": _narrow,
    "roll": _roll,
    "diff": _diff,
    "tile": _tile,
    "repeat_interleave": lambda trace, input, repeats, dim=None: numpy_indexing.repeat(
        trace, input, repeats, dim
    ),
    "tril": partial(_triangle, True),
    "triu": partial(_triangle, False),
    "take": _take,
    "take_along_dim": _take_along_dim,
    "index_select": _index_select,
    "gather": _gather,
    "bincount": _bincount,
}
METHODS: dict[str, Any] = {
    **_SHARED,
    **{f"{name}_": update for name, update in _UPDATES.items()},
    "repeat": _repeat,
}
FUNCTIONS: dict[str, Any] = {
    **_SHARED,
    **numpy_indexing.STACKS,
    **dict.fromkeys(("cat", "concat", "concatenate"), partial(_cat, False)),
    "stack": partial(_cat, True),
    "arange": _arange,
    "embedding": _rows,
}
FUNCTIONAL: dict[str, Any] = {
    "pad": _pad,
    "embedding": _embedding,
    "one_hot": lambda trace, tensor, num_classes=-1: gathers.one_hot(
        trace, _long(trace, tensor), integer(num_classes)
    ),
}
