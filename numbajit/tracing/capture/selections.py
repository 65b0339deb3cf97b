"""Selections by a mask that are yet to be made, and the actions that make them.

Until its elements are needed in memory, a selection is a mask and a value over the whole array.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbajit.arrays.strided import StridedLayout
from numbajit.kernels.fused import FusedKernel
from numbajit.kernels.selection import MarkingKernel, SelectingKernel
from numbajit.schedules.program import ELEMENTWISE
from numbajit.tape import Event, Slots
from numbajit.tracing.capture.memory import Memory
from numbajit.tracing.capture.storage import Storage
from numbajit.tracing.graph import ArrayGraph, Node, Target, reached
from numbajit.tracing.passes.fusion import FusedLaunch, fused, slot_of
from numbajit.tracing.passes.simplify import simplified


class Mask:
    """Once it is marked, its slot has the bits, their tiles' running counts, and the count."""

    def __init__(self, memory: Memory, node: Node) -> None:
        self.memory, self.node, self.slot = memory, node, memory.next_slot()
        # How many passes over the whole array have stood in for passes over a selection.
        self.passes = 0
        self._marks: object = None

    def mark(self) -> None:
        if self._marks is None:
            _launch(self.memory, MarkingKernel, self.node, self.slot, self._marking, "mark")
            self._marks = self.memory.holding(self.slot)

    def _marking(self, kernel: FusedKernel, slots: list[int]) -> Callable[[Slots], None]:
        # A mask that reads no array is marked where the first argument is.
        slot, slots = self.slot, [*slots, self.memory.autograd.anchor()]

        def mark(values: Slots) -> None:
            bits, ends = kernel.launcher()(*map(values.__getitem__, slots))
            values[slot] = bits, ends, int(ends[-1])

        return mark


class MaskedSelection:
    """The elements of `node` where a mask holds, in C order."""

    def __init__(self, mask: Mask, node: Node) -> None:
        self.mask, self.node, self.slot = mask, node, mask.memory.next_slot()
        self.memory, self.is_made = mask.memory, False
        # What keeps its arrays as they are, if a gradient passes through it.
        self.kept: list[Storage] = []
        self.memory.defer(self)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Those of its nodes whose arrays a flush could free or change."""
        return () if self.kept else (self.mask.node, self.node)

    def make(self) -> None:
        if not self.is_made:
            if history := self.memory.history:
                action = "needs in memory the elements that a mask selects. Use where()."
                history.require_constant([self.node], action)
            self.mask.mark()
            _launch(self.memory, SelectingKernel, self.node, self.slot, self._selecting, "select")
            self.is_made, self.storage = True, self.memory.holding(self.slot)
            del self.mask, self.node, self.kept, self.memory.deferred[self.slot]

    def _selecting(self, kernel: FusedKernel, slots: list[int]) -> Callable[[Slots], None]:
        slot, marks, dtype = self.slot, self.mask.slot, self.node.dtype
        allocator = self.memory.dialect.library.allocator
        device = next(iter(self.memory.given_views.values())).device
        assert dtype is not None

        def select(values: Slots) -> None:
            bits, ends, count = values[marks]
            result = allocator(dtype, (count,), (0,), device)()
            if count:
                kernel.launcher()(*map(values.__getitem__, slots), bits, ends, result[:1])
            values[slot] = result

        return select


def _storing(node: Node, slot: int) -> ArrayGraph:
    layout = StridedLayout.dense(node.shape)
    store = Node("store", (node,), Target(slot, layout), node.shape, node.dtype, layout)
    return ArrayGraph(reached([store]))


def _elementwise(memory: Memory, node: Node, slot: int) -> FusedLaunch:
    """The launch that would store a value, or failing one, copy it once it is stored in `slot`."""
    launch, *more = fused(simplified(graph := _storing(node, slot)), memory.has_warps)
    if not more and launch.fusion.sources and launch.fusion.program.schedule == ELEMENTWISE:
        return launch
    for action, event in memory.planned(graph):
        memory.recording.act(action, event)
    stored = Node("array", (), slot, node.shape, node.dtype, StridedLayout.dense(node.shape))
    return fused(_storing(stored, -1), memory.has_warps)[0]


def _launch(
    memory: Memory, kind: type[FusedKernel], node: Node, slot: int, action_for: Any, verb: str
) -> None:
    if memory.recording.is_catching_up:
        return
    launch = _elementwise(memory, node, slot)
    kernel = kind(memory.counted_kernel(launch.fusion).py_func, launch.fusion)
    slots = list(map(slot_of, launch.arguments))
    title = f"{verb} over {node.shape}"
    event = Event("kernel", title, tuple(slots), (slot,), nodes=launch.nodes)
    memory.recording.act(action_for(kernel, slots), event)
