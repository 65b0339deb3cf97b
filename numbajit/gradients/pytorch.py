"""Makes the kernels of one flush a node of PyTorch's autograd, whose backward is a traced function.

What does not fuse runs between such nodes, and PyTorch records it as it always does.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from numbajit.arrays.strided import StridedLayout, memory_order
from numbajit.errors import error
from numbajit.gradients import levels, saving, walk
from numbajit.gradients.transforms import Transformed
from numbajit.gradients.walk import Pullback, Variable
from numbajit.tape import Action, Event, Slots
from numbajit.tracing import actions
from numbajit.tracing.capture.storage import BYPASSED, Memory
from numbajit.tracing.graph import ArrayGraph, Node, Target, reached
from numbajit.tracing.ops.dialects import Detach

_FIRST_SLOT = -1 << 32


class _Stretch(NamedTuple):
    """The work of one node. Its other fields are slots."""

    actions: Sequence[Action]
    backward: Callable[..., tuple[Any, ...]]
    results: Sequence[int]
    saved: Sequence[int]
    numbers: Sequence[int]


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stretch: _Stretch, values: Slots, *_: Any) -> tuple[Any, ...]:
        work, ctx.backward_of, results, saved, numbers = stretch
        for action in work:
            action(values)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*[values[slot] for slot in saved])
        ctx.numbers = [values[slot] for slot in numbers]
        return tuple([values[slot] for slot in results])

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        for cotangent in cotangents:
            if cotangent is not None:
                return None, None, *ctx.backward_of(*ctx.saved_tensors, *ctx.numbers, *cotangents)
        return (None,) * len(ctx.needs_input_grad)


# The public `apply` first looks for torch.func's transforms, under which no kernel runs anyway.
_apply = super(torch.autograd.Function, Fused).apply


def _backward(observer: Any, pullback: Pullback, args: Any, kwargs: Any) -> Any:
    return observer.trace.perform(_pulled, (pullback,), args, {})


def _pulled(trace: Any, pullback: Pullback, given: Any, _: Any) -> Any:
    # Autograd's thread may have no context yet, and cuBLAS warns if it is the first to find that.
    if trace.anchor.is_cuda:
        torch.cuda.set_device(trace.anchor.device)
    return levels.pulled(trace, pullback, given, {})


def guard_bypassed(tensor: Any) -> None:
    """Have a backward raise if it would show the gradient of a tensor that gets only a part."""
    if tensor.grad_fn is None:
        return
    held, waiting = weakref.ref(tensor), list[Any]()

    def refuse_if(is_shown: Any) -> None:
        if is_shown:
            raise error(RuntimeError, f"A tensor's own gradient is asked for. {BYPASSED}")

    def check(_: Any) -> None:
        refuse_if(len(hooks) > 1 or getattr(held(), "retains_grad", False))
        # A gradient that is computed, and that the node then does not get, was the caller's aim.
        waiting.append(None)
        torch.autograd.Variable._execution_engine.queue_callback(lambda: refuse_if(waiting))

    tensor.grad_fn.register_prehook(lambda _: waiting.clear())
    tensor.register_hook(torch.utils.hooks.unserializable_hook(check))
    hooks = weakref.proxy(tensor._backward_hooks)


def _earlier(node: Node) -> Sequence[Node]:
    """An array is a tensor of its own here, whatever an enclosing `grad` knows of its past."""
    if node.kind == "array":
        return ()
    return [each for each in node.operands + node.sources if each.kind != "custom"]


def _active(nodes: Sequence[Node], variables: Collection[Node]) -> set[Node]:
    active = set(variables)
    for node in nodes:
        passes_on = (
            node.dtype and node.dtype.kind in "fc" and not isinstance(node.attribute, Detach)
        )
        is_bit_cast = node.kind == "map" and node.attribute.name.startswith("view as")
        if (
            passes_on
            and not is_bit_cast
            and node.kind != "array"
            and not active.isdisjoint(node.sources)
        ):
            active.add(node)
    return active


def _store(value: Node, slot: int) -> Node:
    """A store of a saved value, in the order of the arrays from which it follows."""
    arrays = (node for node in reached([value]) if node.layout and node.shape == value.shape)
    order = memory_order(value.shape, [node.layout.strides for node in arrays])  # type: ignore[union-attr]
    layout = StridedLayout.dense(value.shape, order)
    return Node("store", (value,), Target(slot, layout), value.shape, value.dtype, layout)


def recorded(
    memory: Memory, graph: ArrayGraph, dying: Collection[int], is_reusable: Callable[[int], bool]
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
        [Variable(node.shape, node.dtype, node.layout.order) for node in inputs.values()],  # type: ignore[arg-type, union-attr]
        {node: [*inputs].index(node.attribute) for node in tracked},
    )
    written = {store.attribute.slot for store in stores if not store.attribute.is_new}
    slots = {store.operands[0]: store.attribute.slot for store in stores if store.attribute.is_new}
    slots |= {node: node.attribute for node in arrays if node.attribute not in written}
    pullback.saved = saving.saved_values(memory, pullback, slots)
    tensors = [node for node in pullback.saved if node.kind != "scalar"]
    # A later trace that catches up counts no slots here, so these are out of its way.
    extra = [_store(node, _FIRST_SLOT - n) for n, node in enumerate(tensors) if node not in slots]
    slots |= {store.operands[0]: store.attribute.slot for store in extra}
    results += (store for store in extra if store.operands[0] in active)
    pullback.results = [store.operands[0] for store in results]

    planned = list(memory.launches(ArrayGraph(reached(stores + extra)), (), is_reusable))
    stretch = _Stretch(
        actions.joined([action for action, _ in planned], memory.costs.is_on_host),
        Transformed(f"backward_{memory.recording.name}", _backward, pullback),
        [store.attribute.slot for store in results],
        [slots[node] for node in tensors],
        [node.attribute for node in pullback.saved[len(tensors) :]],
    )
    memory.saved.update(stretch.saved)
    memory.costs.autograd_nodes += 1
    constants = [node.attribute for node in arrays if node.attribute not in inputs]
    freed = [*dying, *(store.attribute.slot for store in extra)]
    yield _recording(stretch, [*inputs], constants, memory.recording.name), None
    yield from ((_nothing, event) for _, event in planned if event)
    if freed:
        yield actions.freeing(freed), None


def _nothing(values: Slots) -> None:
    """It carries an event, for `explain`."""


def _recording(stretch: _Stretch, inputs: list[int], constants: list[int], name: str) -> Action:
    def record(values: Slots) -> None:
        for slot in constants:
            if values[slot].requires_grad:
                message = f"A tensor of {name} has begun to require a gradient in an unseen way."
                raise error(RuntimeError, message)
        made = _apply(stretch, values, *[values[slot] for slot in inputs])
        values.update(zip(stretch.results, made))  # noqa: B905  (the keyword would take longer)

    return record
