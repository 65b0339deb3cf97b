"""Selection by a mask and `nonzero`, and what fuses with a selection that is still pending."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbajit import dtypes, pytree
from numbajit.arrays.strided import StridedLayout
from numbajit.primitives.base import unchanged
from numbajit.request import Static
from numbajit.tracing.capture import breakpoints, ragged
from numbajit.tracing.capture.selections import Mask, MaskedSelection
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer, RaggedTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.graph import Node, reached
from numbajit.tracing.maps import MEANINGS
from numbajit.tracing.ops import (
    gathers,
    numpy_api,
    operations,
    reductions,
    shaping,
    subscripts,
    torch_api,
    writes,
)
from numbajit.tracing.passes.folding import is_slow_on_host

# Work on a pending selection may go over the whole array, so past these it is made in memory.
_MOST_NODES, _MOST_PASSES = 48, 6
_ELEMENTWISE = {*MEANINGS, *torch_api._ELEMENTWISE, *torch_api._CASTS, "astype", "to", "copy"}
_ELEMENTWISE |= {"clone", "abs", "clip", "round", "zeros_like", "ones_like", "full_like"}
_ELEMENTWISE -= {"real", "imag", "masked_fill", "matmul", "vecdot", "matvec", "vecmat"}
_NEUTRAL = {"sum": 0, "mean": 0, "prod": 1, "any": False, "all": True}


def _are_same(first: Node, second: Node) -> bool:
    own, other = ((n.kind, n.attribute, n.shape, n.dtype, n.layout) for n in (first, second))
    return first is second or (
        own == other and all(map(_are_same, first.operands, second.operands))
    )


def _arrays(trace: Trace, *values: Any) -> list[ArrayTracer]:
    """Arrays of one shape, whose values are cheap enough to compute again."""
    arrays = list(map(trace.own, values))
    if not (trace.dialect.has_views and trace.dialect.is_mutable):
        raise Unfusable
    if not all(isinstance(x, ArrayTracer) and x._shape and x._layout.size for x in arrays):
        raise Unfusable
    if len({x._shape for x in arrays}) > 1:
        raise Unfusable
    for x in arrays:
        trace.memory.prepare_peek(x._storage)
    return arrays


def _mask(trace: Trace, condition: ArrayTracer) -> Mask:
    """The mask of what is not zero. Pending selections by equal masks share one."""
    node = operations.cast_node(trace, trace.array_node(condition), dtypes.bool_)
    pending: Any = trace.memory.deferred
    slot = trace.recording.note(
        lambda: next((s.slot for s in pending.values() if _are_same(s.mask.node, node)), None)
    )
    return pending[slot].mask if slot in pending else Mask(trace.memory, node)


def _stand_in(trace: Trace, mask: Mask, node: Node) -> RaggedTracer:
    assert node.dtype is not None
    if trace.memory.autograd.tracks(mask.node, node):
        raise Unfusable
    is_active = (history := trace.memory.history) and history.is_active(node)
    if is_active and trace.observer.trace.is_live:
        raise Unfusable
    selection = MaskedSelection(mask, node)
    arrays = (
        each for each in reached([mask.node, node] if is_active else ()) if each.kind == "array"
    )
    selection.kept = list(map(trace.memory.frozen.of, arrays))
    # A live function's stand-ins have no graph, only slots.
    if trace.observer.trace.is_live:
        selection.make()
    example = trace.dialect.example(node.dtype, 1, trace.anchor)
    return trace.ragged_class(trace, selection.slot, example, selection)


def selected(trace: Trace, x: Any, condition: Any) -> RaggedTracer:
    x, condition = _arrays(trace, x, condition)
    mask, node = _mask(trace, condition), trace.array_node(x)
    if (history := trace.memory.history) and history.is_active(node):
        # What follows is computed for every element, and those left out may give a NaN gradient.
        node = gathers.chosen(trace, mask.node, node, Node("constant", (), Static(0)))
    return _stand_in(trace, mask, node)


def positions(trace: Trace, condition: Any, /) -> tuple[RaggedTracer, ...]:
    """For each axis, the coordinates of the elements that are not zero."""
    [condition] = _arrays(trace, condition)
    mask, shape = _mask(trace, condition), condition._shape
    layouts = (StridedLayout.counting(shape, [axis]) for axis in range(len(shape)))
    nodes = (trace.node("index", (), None, shape, dtypes.int64, each) for each in layouts)
    return tuple(_stand_in(trace, mask, node) for node in nodes)


def _flat_positions(trace: Trace, condition: Any, /) -> RaggedTracer:
    [condition] = _arrays(trace, condition)
    shape = condition._shape
    node = trace.node("index", (), None, shape, dtypes.int64, StridedLayout.dense(shape))
    return _stand_in(trace, _mask(trace, condition), node)


def _torch_nonzero(trace: Trace, input: Any, *, as_tuple: Any = False) -> Any:
    if as_tuple is True:
        return positions(trace, input)
    # With more axes, the strides of PyTorch's result depend on its device and version.
    if as_tuple is not False or len(_arrays(trace, input)[0]._shape) > 1:
        raise Unfusable
    column = *positions(trace, input), 1
    return breakpoints.library_call(trace, "unsqueeze", trace.dialect.module.unsqueeze, column, {})


def _masked_select(trace: Trace, input: Any, mask: Any) -> RaggedTracer:
    arrays = [trace.own(input), trace.own(mask)]
    if not all(isinstance(x, ArrayTracer) for x in arrays) or arrays[1]._dtype.kind != "b":
        raise Unfusable
    shape = operations.common_shape(arrays)
    return selected(trace, *(shaping.broadcast(trace, x, shape) for x in arrays))


def _compress(trace: Trace, condition: Any, a: Any, axis: Any = None) -> RaggedTracer:
    if axis not in (None, 0, -1) or len(_arrays(trace, a)[0]._shape) > 1:
        raise Unfusable
    return selected(trace, a, condition)


def _is_mask(index: Any) -> bool:
    return isinstance(index, ArrayTracer) and index._dtype.kind == "b"


def _get_item(trace: Trace, x: Any, index: Any) -> RaggedTracer:
    if not _is_mask(trace.own(index)):
        raise Unfusable
    return selected(trace, x, index)


def _pending(value: Any) -> MaskedSelection:
    if not isinstance(value, RaggedTracer) or value._pending is None:
        raise Unfusable
    return value._pending


def _is_active(trace: Trace, value: Any) -> bool:
    """Whether a gradient that is being taken passes through an array or a pending selection."""
    if not (history := trace.memory.history):
        return False
    if isinstance(value, ArrayTracer):
        return history.is_active(trace.array_node(value))
    pending = value._pending if isinstance(value, RaggedTracer) else None
    return pending is not None and history.is_active(pending.node)


def _whole(trace: Trace, selection: MaskedSelection) -> tuple[ArrayTracer, ArrayTracer]:
    """A selection's mask and values, for one more pass over the whole array."""
    is_costly = any(map(is_slow_on_host, reached([selection.node])))
    # A CPU takes far longer over such a function than over a selection, which may be of few.
    if selection.mask.passes == _MOST_PASSES or (is_costly and not trace.memory.has_warps):
        raise Unfusable
    selection.mask.passes += 1
    return trace.new(selection.mask.node), trace.new(selection.node)


def _set_item(trace: Trace, x: Any, index: Any, value: Any) -> None:
    """`x[mask] = f(y[mask])`, which needs no selection at all."""
    if not _is_mask(trace.own(index)) or _pending(value).node.dtype is not trace.own(x)._dtype:
        raise Unfusable
    x, index = _arrays(trace, x, index)

    def merged() -> ArrayTracer:
        if not _are_same(_pending(value).mask.node, trace.array_node(index)):
            raise Unfusable
        return operations.mapped(trace, "where", *_whole(trace, _pending(value)), x)

    writes.into(trace, x, merged)


def _mapped(trace: Trace, fusing: Any, args: Any, kwargs: Any) -> Any:
    """An elementwise spelling, applied to the values before they are selected."""
    leaves = list(pytree.leaves(given := pytree.mapped(trace.own, (args, kwargs))))
    selections = {id(x): x for x in leaves if isinstance(x, RaggedTracer)}
    for array in (x for x in leaves if isinstance(x, ArrayTracer)):
        if array._shape or _is_active(trace, array):
            raise Unfusable
        trace.memory.prepare_peek(array._storage)
    mask, *others = {_pending(x).mask for x in selections.values()}
    if others or len(reached(_pending(x).node for x in selections.values())) > _MOST_NODES:
        raise Unfusable
    wholes = {key: trace.new(_pending(x).node) for key, x in selections.items()}
    result = numpy_api.attempt(fusing, trace, *pytree.mapped(lambda x: wholes.get(id(x), x), given))
    if not isinstance(result, ArrayTracer) or result._shape != mask.node.shape:
        raise Unfusable
    for key, x in selections.items():
        _pending(x)  # a flush meanwhile would have made it
        if result is wholes[key]:  # in place
            _pending(x).node = trace.array_node(result)
            return x
    return _stand_in(trace, mask, trace.array_node(result))


def _mapping(usual: Any) -> Callable[..., Any]:
    return lambda trace, /, *args, **kwargs: _mapped(trace, usual, args, kwargs)


def _reduced(name: str, trace: Trace, x: Any, /) -> ArrayTracer:
    """A reduction of the whole array, in which what is not selected is neutral."""
    dtype, is_torch = _pending(x).node.dtype, trace.dialect.module_name == "torch"
    assert dtype is not None
    if dtype.kind == "c" or dtype.is_half or (name == "mean" and is_torch and dtype.kind != "f"):
        raise Unfusable
    mask, values = _whole(trace, _pending(x))
    if name in ("min", "max"):
        is_any = trace.array_node(reductions.reduced(trace, "any", mask))
        if not trace.memory.peek(is_any, bool):  # the library raises
            raise Unfusable
    neutral = _NEUTRAL.get(name, dtype.extremes[name == "min"])
    nodes = [trace.array_node(mask), trace.array_node(values), trace.number_node(neutral, True)]
    nodes[2] = operations.cast_node(trace, nodes[2], dtype, mask._shape)
    values = operations.mapped(trace, "where", mask, values, trace.new(nodes[2]))
    if name != "mean":
        return reductions.reduced(trace, name, values)
    mean = trace.dialect.result("mean", [values._kind]).dtype
    total = reductions.reduced(trace, "sum", values, dtype=trace.dialect.native(mean))
    sums = total, reductions.reduced(trace, "sum", mask)
    return trace.new(operations.map_node(trace, "divide", list(map(trace.array_node, sums)), mean))


def _count(trace: Trace, x: Any, /) -> Any:
    mask, slot = _pending(x).mask, trace.memory.next_slot()
    mask.mark()
    marks = mask.slot
    trace.recording.act(lambda values: values.__setitem__(slot, values[marks][2]))
    return trace.number_class(trace, slot)


def pinned(trace: Trace, x: Any) -> Any:
    """A ragged array as an ordinary one. The path then holds only for its present length."""
    is_ragged = isinstance(x, RaggedTracer)
    if is_ragged and _is_active(trace, x):
        mask, whole = map(trace.new, (x._pending.mask.node, x._pending.node))
        made = subscripts.get_item(trace, whole, _as_indices(trace, mask))
        # The stand-in itself becomes that array, so that each name for it sees a later write.
        object.__setattr__(x, "__class__", type(made))
        object.__setattr__(x, "__dict__", vars(made))
        return x
    return breakpoints.library_call(trace, ragged.PINNING, unchanged, (x,), {}) if is_ragged else x


def with_fixed_lengths(trace: Trace, name: str, args: Any, kwargs: Any) -> Any:
    """For a call that a gradient passes through: its arguments, with nothing ragged or masked.

    Only a graph has gradients, and its shapes are fixed. It is None if there is nothing to change.
    """
    leaves = list(pytree.leaves((args, kwargs)))
    is_subscript = name in ("getitem", "setitem")
    has_mask = is_subscript and any(map(_is_mask, pytree.leaves(args[1:2])))
    is_ragged = has_mask or any(isinstance(x, RaggedTracer) for x in leaves)
    if not (is_ragged and any(_is_active(trace, x) for x in leaves)):
        return None
    args, kwargs = pytree.mapped(functools.partial(pinned, trace), (args, kwargs))
    if has_mask:
        if not _masks_fit(args[0], items := args[1] if type(args[1]) is tuple else (args[1],)):
            return None
        runs = (_as_indices(trace, item) if _is_mask(item) else (item,) for item in items)
        args = args[0], tuple(index for run in runs for index in run), *args[2:]
    return args, kwargs


def _masks_fit(x: Any, items: tuple[Any, ...]) -> bool:
    """Whether each mask in a subscript has the shape of the axes that it stands for."""
    widths = [len(i._shape) if _is_mask(i) else int(i is not None and i is not ...) for i in items]
    shape = x._shape if isinstance(x, ArrayTracer) and x._layout.size else ()
    skipped = len(shape) - sum(widths)
    ends = itertools.accumulate(
        skipped if i is ... else n for i, n in zip(items, widths, strict=True)
    )
    return any(map(_is_mask, items)) and all(
        width and item._shape == shape[end - width : end]
        for item, width, end in zip(items, widths, ends, strict=True)
        if _is_mask(item)
    )


def _as_indices(trace: Trace, mask: ArrayTracer) -> tuple[Any, ...]:
    found = tuple(pinned(trace, each) for each in positions(trace, mask))
    # An empty array is no operand of a gather.
    return found if found[0]._layout.size else (slice(0), *[0] * (len(found) - 1))


def _where(trace: Trace, condition: Any, /) -> tuple[RaggedTracer, ...]:
    return positions(trace, condition)


_NUMPY: dict[str, Callable[..., Any]] = {
    "nonzero": positions,
    "where": _where,
    "flatnonzero": _flat_positions,
    "compress": _compress,
    "extract": lambda trace, condition, arr: selected(trace, arr, condition),
}
_TORCH: dict[str, Callable[..., Any]] = {
    "nonzero": _torch_nonzero,
    "where": _where,
    "masked_select": _masked_select,
}
_METHODS = {"compress": lambda trace, x, condition, axis=None: _compress(trace, condition, x, axis)}
_SUBSCRIPTS: dict[Any, Callable[..., Any]] = {
    operator.getitem: _get_item,
    operator.setitem: _set_item,
    len: _count,
}
_ON_SELECTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_reduced, name) for name in (*_NEUTRAL, "min", "max")},
    "numel": _count,
}


def spellings_of(
    trace: Trace, name: str, usual: Any, function: Any, args: Sequence[Any], kwargs: Any
) -> list[Any]:
    """The spellings to try for a call, which may select, or take a ragged array."""
    is_torch = trace.dialect.module_name == "torch"
    own = _SUBSCRIPTS.get(function) if name in ("getitem", "setitem", "len") else None
    if name in (table := _TORCH if is_torch else _NUMPY) and trace.dialect.has_views:
        if getattr(function, "is_method", False):
            own = _METHODS.get(name, None if name == "where" else table[name])
        elif function in (getattr(trace.dialect.module, name), not is_torch and getattr(np, name)):
            own = table[name]
    if not any(isinstance(x, RaggedTracer) for x in pytree.leaves((args, kwargs))):
        return list(filter(None, (own, usual)))
    if usual and name.removesuffix(" in place").removesuffix("_") in _ELEMENTWISE:
        own = _mapping(usual)
    elif usual and name in _ON_SELECTIONS:
        own = _ON_SELECTIONS[name]
    elif name == "size" and not is_torch:
        own = _count
    return [own] if own else []
