"""Makes the kernels of one flush a node of PyTorch's autograd, whose backward is a traced function.

What does not fuse runs between such nodes, and PyTorch records it as it always does.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

from numbajit.arrays.strided import StridedLayout, memory_order
from numbajit.gradients import junctions, saving, walk
from numbajit.gradients.fused_nodes import Backward, Stretch, recording
from numbajit.gradients.walk import Primal, Pullback
from numbajit.tape import Action, Event, Slots
from numbajit.tracing import actions
from numbajit.tracing.capture.autograd import Waypoints
from numbajit.tracing.capture.memory import Memory
from numbajit.tracing.dialects import Detach
from numbajit.tracing.graph import ArrayGraph, Node, Target, reached

# Of the saved values. A later trace that catches up counts no slot for them, so they lie apart.
_FIRST_SLOT = -1 << 32


def _earlier(node: Node) -> Sequence[Node]:
    """An array is a tensor of its own here, whatever an enclosing `grad` knows of its past."""
    if node.kind == "array":
        return ()
    return [each for each in node.operands + node.sources if each.kind != "custom"]


def _active(nodes: Sequence[Node], variables: Collection[Node]) -> set[Node]:
    active = set(variables)
    for node in nodes:
        is_float = node.dtype and node.dtype.kind in "fc"
        is_bit_cast = node.kind == "map" and node.attribute.name.startswith("view as")
        stops = is_bit_cast or node.kind == "array" or isinstance(node.attribute, Detach)
        if is_float and not stops and not active.isdisjoint(node.sources):
            active.add(node)
    return active


def _store(value: Node, slot: int) -> Node:
    """A store of a saved value, in the order of the arrays from which it follows."""
    arrays = (node for node in reached([value]) if node.layout and node.shape == value.shape)
    order = memory_order(value.shape, [node.layout.strides for node in arrays])  # type: ignore[union-attr]
    layout = StridedLayout.dense(value.shape, order)
    return Node("store", (value,), Target(slot, layout), value.shape, value.dtype, layout)


def recorded(
    memory: Memory,
    graph: ArrayGraph,
    dying: Collection[int],
    is_reusable: Callable[[int], bool],
    waypoints: Waypoints | None,
) -> Iterator[tuple[Action, Event | None]]:
    """The actions of a graph that reads tensors which require a gradient."""
    values, stores = memory.recording.values, graph.of_kind("store")
    nodes = walk.ancestry(stores, _earlier)
    nodes.sort(key=lambda node: node.number)
    arrays = [node for node in nodes if node.kind == "array"]
    tracked = [node for node in arrays if values[node.attribute].requires_grad]
    inputs = {node.attribute: node for node in tracked}
    active = _active(nodes, tracked)
    results = [store for store in stores if store in active]
    pullback = Pullback(
        walk.latest_first(active.difference(stores)),
        [store.operands[0] for store in results],
        [Primal(node.shape, node.dtype, node.layout.order) for node in inputs.values()],  # type: ignore[arg-type, union-attr]
        {node: [*inputs].index(node.attribute) for node in tracked},
    )
    written = {store.attribute.slot for store in stores if not store.attribute.is_new}
    slots = {store.operands[0]: store.attribute.slot for store in stores if store.attribute.is_new}
    slots |= {node: node.attribute for node in arrays if node.attribute not in written}
    pullback.saved, needed = saving.saved_values(memory, pullback, slots)
    tensors = [node for node in pullback.saved if node.kind != "scalar"]
    extra = [_store(node, _FIRST_SLOT - n) for n, node in enumerate(tensors) if node not in slots]
    slots |= {store.operands[0]: store.attribute.slot for store in extra}
    results += (store for store in extra if store.operands[0] in active)
    pullback.results = [store.operands[0] for store in results]

    whole, anchor = ArrayGraph(reached(stores + extra)), next(iter(memory.given_views))
    planned = list(memory.launches(whole, (), is_reusable, anchor))
    stretch = Stretch(
        actions.joined([action for action, _ in planned], memory.costs.is_on_host),
        Backward(memory.recording.name, pullback),
        [store.attribute.slot for store in results],
        [slots[node] for node in tensors],
        [node.attribute for node in pullback.saved[len(tensors) :]],
    )
    memory.autograd.saved.update(stretch.saved)
    memory.costs.autograd_nodes += 1
    constants = [node.attribute for node in arrays if node.attribute not in inputs]
    freed = [*dying, *(store.attribute.slot for store in extra)]
    yield recording(stretch, [*inputs], constants), None
    if waypoints:
        marked = {x.operands[0] for x in results if x.attribute.slot in waypoints.slots}
        name = memory.recording.name
        if later := [*junctions.planned(name, pullback, slots, results, marked, needed)]:
            memory.autograd.saved.update(slot for each in later for slot in each.stretch.saved)
            waypoints.junctions = len(later)
            yield junctions.joining(later, waypoints), None
    yield from ((_nothing, event) for _, event in planned if event)
    if freed:
        yield actions.freeing(freed), None


def _nothing(values: Slots) -> None:
    """It carries an event, for `explain`."""
