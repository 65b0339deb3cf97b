"""Gives a tensor its whole gradient, although its own node has used it on the way to another.

Such a tensor is a *waypoint*. The node's later results pass through *junctions*, which are further
nodes with edges to the waypoints. A junction usually hands its cotangents on to the fused node. If
a waypoint's gradient may be looked at, it does its own part of the backward instead.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils.weak import TensorWeakRef

from numbajit.arrays.pytorch import packs_saved_tensors
from numbajit.errors import caller, error
from numbajit.gradients import walk
from numbajit.gradients.fused_nodes import Backward, Fused, Stretch
from numbajit.gradients.walk import Primal, Pullback
from numbajit.tape import Action, Slots
from numbajit.tracing.capture.autograd import BYPASSED, Waypoints
from numbajit.tracing.graph import Node, reached


class Junction(NamedTuple):
    stretch: Stretch
    # The slots of the waypoints and of the node's own inputs from which its results follow.
    inputs: Sequence[int]


def planned(
    name: str,
    whole: Pullback,
    slots: Mapping[Node, int],
    stores: Sequence[Node],
    waypoints: Collection[Node],
    needed: Collection[Node],
) -> Iterator[Junction]:
    """One for the results behind each number of waypoints. `needed` is what the rules read."""
    depths: dict[Node, int] = {}
    for node in reversed(whole.active):
        before = (depths[x] + (x in waypoints) for x in node.sources if x in depths)
        depths[node] = max(before, default=0)
    layouts: dict[Node, Any] = {node: node.layout for node in whole.numbers}
    layouts |= {store.operands[0]: store.layout for store in stores}
    for depth in sorted({depths[value] for value in whole.results} - {0}):
        own = [store for store in stores if depths[store.operands[0]] == depth]
        results = [store.operands[0] for store in own]
        ends = {*whole.numbers, *(x for x in waypoints if depths.get(x, depth) < depth)}
        active = walk.ancestry(results, functools.partial(_earlier, whole.active, ends))
        inputs = [node for node in active if node in ends]
        read = (x for node in active if node not in ends for x in (node, *node.sources))
        known = {*whole.saved, *ends.intersection(waypoints)}
        saved = [
            x for x in reached(filter(needed.__contains__, read), known.__contains__) if x in known
        ]
        tensors, numbers = ([x for x in saved if (x.kind == "scalar") is n] for n in (False, True))
        pullback = Pullback(
            walk.latest_first(active),
            results,
            [Primal(x.shape, x.dtype, layouts[x].order) for x in inputs],  # type: ignore[arg-type]
            {node: number for number, node in enumerate(inputs)},
            saved=tensors + numbers,
        )
        made = [store.attribute.slot for store in own]
        stretch = Stretch(
            [_detaching(made)],
            Backward(name, pullback),
            made,
            [slots[node] for node in tensors],
            [node.attribute for node in numbers],
        )
        yield Junction(stretch, [x.attribute if x.kind == "array" else slots[x] for x in inputs])


def _earlier(active: Collection[Node], ends: Collection[Node], node: Node) -> list[Node]:
    return [] if node in ends else [source for source in node.sources if source in active]


def _detaching(slots: Sequence[int]) -> Action:
    return lambda values: values.update({slot: values[slot].detach() for slot in slots})


class _Onlookers:
    """Tells whether anything looks at the gradients of one call's waypoints."""

    def __init__(self, waypoints: Waypoints) -> None:
        self._waypoints = waypoints
        self.tensors: dict[int, TensorWeakRef] = {}

    def may_be_looked_at(self) -> bool:
        if torch.is_grad_enabled():  # a second derivative may be taken at any of them
            return True
        shown = [self.tensors[slot]() for slot in self._waypoints.shown if slot in self.tensors]
        if not torch.autograd._is_checkpoint_valid():  # the backward is for chosen tensors
            return bool(shown)
        return any(x is None or x._backward_hooks or x.retains_grad for x in shown)


class JunctionNode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stretch: Stretch, values: Slots, onlookers: _Onlookers, *_: Any) -> Any:
        ctx.onlookers = onlookers
        return Fused.forward(ctx, stretch, values)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        nothing = (None,) * len(ctx.needs_input_grad)
        if not ctx.onlookers.may_be_looked_at():
            return *nothing[:3], *cotangents, *nothing[3 + len(cotangents) :]
        backward, numbers = ctx.rest
        found = backward.gradients(ctx.saved_tensors, numbers, cotangents) or ()
        return *nothing[len(found) :], *found


_apply = super(torch.autograd.Function, JunctionNode).apply


def joining(junctions: Sequence[Junction], waypoints: Waypoints) -> Action:
    """A replay needs no junction unless the trace has shown a waypoint to PyTorch's user."""

    def join(values: Slots) -> None:
        # A checkpoint wants each call to save the same tensors.
        if waypoints.shown or waypoints.is_traced_in(values) or packs_saved_tensors():
            onlookers = _Onlookers(waypoints)
            for stretch, inputs in junctions:
                given = [values[slot] for slot in (*stretch.results, *inputs)]
                made = _apply(stretch, values, onlookers, *given)
                values.update(zip(stretch.results, made, strict=True))
            onlookers.tensors = {slot: TensorWeakRef(values[slot]) for slot in waypoints.slots}

    return join


def _refuse(*_: Any) -> NoReturn:
    raise error(RuntimeError, f"A tensor's own gradient may be asked for. {BYPASSED}", caller())


def guarded(tensor: Any) -> Any:
    """Refuse to show the gradient of a tensor that gets only a part, as no junction leads to it."""

    def check(gradient: Any) -> Any:
        if gradient is None or torch.autograd._is_checkpoint_valid():
            return None
        # At the end, only `torch.autograd.grad` still holds it, as one of its results.
        engine = torch.autograd.Variable._execution_engine
        engine.queue_callback(lambda: gradient._use_count() > 1 and _refuse())
        return gradient.clone()

    if tensor.grad_fn is not None and "retain_grad" not in vars(tensor):
        tensor.register_hook(torch.utils.hooks.unserializable_hook(check))
        tensor.register_hook = tensor.retain_grad = _refuse
    return tensor
