"""The operations on a trace that open and close a level, and that walk back over it.

A live function matches them like any other, so they take and give only stand-ins and constants.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.errors import caller
from numbajit.gradients import walk
from numbajit.gradients.walk import Primal, Pullback
from numbajit.tracing.capture.history import History, Level, Marker, no_gradient
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.graph import Derivation, Node
from numbajit.tracing.ops import operations


class _Open(Level):
    def __init__(self, variables: Sequence[Primal]) -> None:
        self.variables = variables


class _Custom(NamedTuple):
    """The attribute of a custom_vjp's node. `number` counts such calls in the session."""

    level: Level
    number: int
    results: Sequence[Primal]


def _history(trace: Trace) -> History:
    trace.is_needed = True
    if trace.memory.history is None:
        trace.memory.history = History(trace.memory)
    return trace.memory.history


def _end_if_idle(trace: Trace) -> None:
    if (history := trace.memory.history) and not (history.levels or history.walks):
        trace.memory.history = None


def _variable(x: ArrayTracer) -> Primal:
    return Primal(x._shape, x._dtype, x._layout.order)


def _marked(trace: Trace, x: ArrayTracer, level: Level, number: int | None) -> ArrayTracer:
    views = *x._views, Marker.made(len(x._shape), level, number)
    return trace.array_class(trace, x._storage, views, x._layout, x._is_weak, x._is_scalar)


def _as_array(trace: Trace, value: Any, beside: Sequence[Any]) -> ArrayTracer:
    """A Python float is as wide as the widest floats beside it, so that it widens none."""
    if isinstance(value, ArrayTracer):
        return value
    sample = operations.sample_of(value)
    types = [x._dtype for x in beside if isinstance(x, ArrayTracer) and x._dtype.kind == "f"]
    dtype = dtypes.float32 if types and dtypes.float64 not in types else dtypes.float64
    dtype = dtype if type(sample) in (float, int) else dtypes.resolve(sample.dtype)
    node = operations.cast_node(trace, trace.number_node(value), dtype, ())
    return trace.new(node)


def opened(trace: Trace, count: int, given: Any, _: Any) -> tuple[ArrayTracer, ...]:
    """Open a level whose variables are the first `count` values, and give their stand-ins."""
    given = list(map(trace.own, given))
    arrays = [_as_array(trace, value, given) for value in given[:count]]
    history, level = _history(trace), _Open(list(map(_variable, arrays)))
    if history.is_paused:
        raise no_gradient("it is asked for under no_grad, inside another. Use detach() there.")
    history.levels.append(level)
    history.locked.append({x._storage: x._storage.readonly for x in arrays})
    for x in arrays:
        x._storage.readonly = "its gradient is being taken, so change a copy"
    return tuple(_marked(trace, x, level, number) for number, x in enumerate(arrays))


def _closed(trace: Trace, results: Sequence[Any]) -> tuple[Pullback, list[ArrayTracer]]:
    history = _history(trace)
    arrays = [_as_array(trace, trace.own(value), ()) for value in results]
    nodes = operations.nodes_of(trace, arrays, ())
    level: Any = history.levels.pop()
    for storage, reason in history.locked.pop().items():
        storage.readonly = reason

    def is_variable(node: Node) -> bool:
        return isinstance(node.attribute, Marker) and node.attribute.level is level

    def active(nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if level in history.levels_of(node)]

    found = walk.ancestry(active(nodes), lambda x: () if is_variable(x) else active(x.sources))
    numbers = {node: node.attribute.number for node in found if is_variable(node)}
    lines = {node: history.lines[node] for node in found if node in history.lines}
    return Pullback(walk.latest_first(found), nodes, level.variables, numbers, lines), arrays


def abandoned(trace: Trace, levels: int, walks: int, *_: Any) -> None:
    """After an exception: drop the innermost levels and walks."""
    history = _history(trace)
    for _level in range(levels):
        _closed(trace, ())
    del history.walks[len(history.walks) - walks :]
    _end_if_idle(trace)


def differentiated(trace: Trace, given: Any, _: Any) -> Any:
    """Close a level at its one result, and start the walk back. It gives what `advanced` does."""
    history = _history(trace)
    pullback, [result] = _closed(trace, given)
    seed = operations.filled(trace, (), result._dtype, 1, None)
    computed = history.computed
    walking = walk.walk(trace, pullback, [seed], lambda node: computed.get(node, node))
    history.walks.append((walking, pullback))
    del history, walking, seed
    return advanced(trace, None, {})


def split(trace: Trace, count: int, given: Any, _: Any) -> tuple[Any, ...]:
    """Close a level at the first `count` values, for walks that may come after the trace.

    It gives the pullback, its saved values, and the other values as they are now.
    """
    history = _history(trace)
    pullback, _arrays = _closed(trace, given[:count])

    def is_saved(node: Node) -> bool:
        is_opaque = node.derivation is not None and node.derivation.name == "result"
        return node.kind in ("array", "scalar") or is_opaque or node in history.computed

    def earlier(node: Node) -> Sequence[Node]:
        if node.kind == "call":
            return () if node.attribute.obstacle else (*node.operands, *node.attribute.results)
        return () if is_saved(node) else (*node.operands, *node.sources)

    ends = [each for node in pullback.active for each in (node, *node.sources)]
    pullback.saved = [
        node
        for node in filter(is_saved, walk.ancestry(ends, earlier))
        if node.kind != "array" or history.is_kept(node)
    ]
    nodes = [history.computed.get(node, node) for node in pullback.saved]
    nodes += operations.nodes_of(trace, list(map(trace.own, given[count:])), ())
    _end_if_idle(trace)
    kept = [_lasting(trace, node) for node in nodes]
    return pullback, tuple(kept[: len(pullback.saved)]), tuple(kept[len(pullback.saved) :])


def _lasting(trace: Trace, node: Node) -> Any:
    """A stand-in for a value, whose array no one else can change."""
    if node.kind == "scalar":
        return trace.number_class(trace, node.attribute)
    made = trace.array_for(node)
    return made if _is_alone(trace, made) else trace.array_class(trace, trace.memory.pending(node))


def _is_alone(trace: Trace, x: ArrayTracer) -> bool:
    own, memory = x._storage, trace.memory

    def test() -> bool:
        others = (each for each in memory.held() if each.exists and each is not own)
        return memory.owns(own.slot) and all(each.slot != own.slot for each in others)

    return not own.exists or not trace.dialect.is_mutable or trace.recording.note(test)


def resumed(trace: Trace, pullback: Pullback, given: Any, _: Any) -> Any:
    """Start a walk from a pullback's saved values, and then its results' cotangents."""
    history, count = _history(trace), len(pullback.saved)
    seeds = [
        None if seed is None else _seed(trace, seed, result)
        for seed, result in zip(given[count:], pullback.results, strict=True)
    ]
    history.walks.append((_walk_from_saved(trace, pullback, given[:count], seeds), pullback))
    del history
    return advanced(trace, None, {})


def _walk_from_saved(trace: Trace, pullback: Pullback, saved: Any, seeds: Any) -> walk.Walking:
    history = _history(trace)
    values = walk.rebuilt(trace, pullback, saved)
    history.keep(values.values())
    return walk.walk(trace, pullback, seeds, lambda x: values.get(x) or walk.unsaved(x))


def _seed(trace: Trace, value: Any, result: Node) -> ArrayTracer:
    assert result.dtype is not None
    if not isinstance(seed := trace.own(value), ArrayTracer):
        return trace.new(operations.cast_node(trace, trace.number_node(seed), result.dtype, ()))
    return seed


def advanced(trace: Trace, given: Any, _: Any) -> Any:
    """Walk on, given what a custom_vjp's backward has returned.

    It gives the next custom_vjp's number and cotangents, or at the end None and the gradients.
    """
    history = _history(trace)
    arrays = given and [x if x is None else _as_array(trace, trace.own(x), ()) for x in given]
    walking, pullback = history.walks[-1]
    try:
        return walking.send(arrays)
    except StopIteration as end:
        gradients = end.value
    history.walks.pop()
    _end_if_idle(trace)
    del history, walking, arrays
    return None, _own_arrays(trace, gradients, pullback.variables)


def _own_arrays(
    trace: Trace, gradients: Sequence[ArrayTracer | None], variables: Sequence[Primal]
) -> tuple[ArrayTracer, ...]:
    """Gradients as arrays that share no memory. One that a library has made is not copied."""
    made, taken = [], set()
    for gradient, like in zip(gradients, variables, strict=True):
        x = walk.as_variable(trace, gradient, like)
        storage = x._storage
        is_whole = x._layout.size == storage.layout.size and not x._layout.repeats
        is_free = not trace.memory.history and storage not in taken and is_whole
        is_free &= not x._is_readonly_view
        if storage.exists and is_free and _is_alone(trace, x):
            taken.add(storage)
            x = trace.array_class(trace, trace.memory.frozen.thawed(storage), x._views, x._layout)
        elif storage.exists:
            x = trace.new(trace.array_node(x), like.order)
        made.append(x)
    return tuple(made)


def pulled(trace: Trace, pullback: Pullback, given: Any, _: Any) -> tuple[Any, ...]:
    """All of a walk that meets no custom_vjp, as PyTorch's autograd wants it."""
    count = len(pullback.saved)
    try:
        next(_walk_from_saved(trace, pullback, given[:count], given[count:]))
    except StopIteration as end:
        gradients = end.value
    _end_if_idle(trace)
    pairs = zip(gradients, pullback.variables, strict=True)
    return tuple(None if x is None else walk.as_variable(trace, x, like) for x, like in pairs)


def are_active(trace: Trace, arrays: Any, _: Any) -> bool:
    history, nodes = _history(trace), operations.nodes_of(trace, arrays, ())
    return not history.is_paused and any(map(history.is_active, nodes))


def entered_custom(trace: Trace, given: Any, _: Any) -> tuple[Any, ...]:
    """A custom_vjp's arrays, as constants for the innermost level on which they depend."""
    history, arrays = _history(trace), list(map(trace.own, given))
    nodes = operations.nodes_of(trace, arrays, ())
    depends = [x for x in history.levels if any(x in history.levels_of(node) for node in nodes)]
    depends = depends or history.levels  # only an argument that takes no gradient is active
    history.walks.append(Node("custom", tuple(nodes), _Custom(depends[-1], -1, ())))
    history.lines[history.walks[-1]] = caller()
    return tuple(_marked(trace, x, depends[-1], None) for x in arrays)


def left_custom(trace: Trace, number: int, count: int, given: Any, _: Any) -> tuple[Any, ...]:
    """Tie the first `count` arrays, its results, to its arguments. The rest are its residuals."""
    history, arrays = _history(trace), [_as_array(trace, trace.own(x), ()) for x in given]
    nodes, call = operations.nodes_of(trace, arrays, ()), history.walks.pop()
    level = call.attribute.level
    if any(level in history.levels_of(node) for node in nodes[:count]):
        raise no_gradient(
            "a custom_vjp reads a value that depends on the arguments. Pass that as an argument."
        )
    call.attribute = _Custom(level, number, list(map(_variable, arrays[:count])))
    history.keep(nodes)
    residuals, results = list(map(trace.array_for, nodes[count:])), []
    for part, (x, node) in enumerate(zip(arrays, nodes[:count], strict=False)):
        derivation = Derivation("result", (call, node), part)
        if x._storage.value is node and node.kind == "array" and node.number > call.number:
            x._storage.settle()  # the function has made this array, which then needs no copy
            x._storage.value.derivation = derivation
        else:
            same = operations.map_node(trace, "cast", [node], x._dtype)
            same.derivation, is_scalar = derivation, x._is_scalar
            (x := trace.new(same, x._layout.order))._is_scalar = is_scalar
        results.append(x)
    return *results, *residuals
