"""What a trace knows of PyTorch's autograd: which arrays it follows, and which it has saved."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from numbajit.tape import Slots, Tape
from numbajit.tracing import actions
from numbajit.tracing.capture.storage import Storage
from numbajit.tracing.dialects import Detach
from numbajit.tracing.graph import ArrayGraph, Node, reached

if TYPE_CHECKING:
    from numbajit.tracing.capture.memory import Memory

_ANCHOR = -1 << 50
BYPASSED = (
    "Traced operations have used its memory, so PyTorch would see only a part of its gradient. "
    "Add .clone() where the tensor is made, or end the traced function there."
)


class Waypoints:
    """The slots of the tensors that one flush both stores and uses, under PyTorch's autograd."""

    def __init__(self, slots: Collection[int], recording: Tape) -> None:
        self.slots, self._recording = slots, weakref.ref(recording)
        # Those that leave the trace on some path, or whose gradients its body asks for.
        self.shown: set[int] = set()
        # How many more nodes each call makes, once one is shown.
        self.junctions = 0

    def is_traced_in(self, values: Slots) -> bool:
        """Whether a call is the one that records them, and may yet show any."""
        recording = self._recording()
        return recording is not None and recording.values is values


class AutogradState:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._recording, self._dialect = memory, memory.recording, memory.dialect
        # False for the other libraries, and where a trace only tries rules out.
        self.is_possible = memory.dialect.has_autograd
        # Whether autograd has had a part in the trace, and so may hold any of its arrays.
        self.is_tracked = False
        # The slots of the tensors that our nodes have saved for their backwards.
        self.saved: set[int] = set()
        self._has_untracked_anchor = False

    def is_tracking(self) -> bool:
        """Whether autograd is recording, and follows an array of the trace."""
        found = self.is_possible and self._recording.note(
            lambda: self._follows(self._memory.array_slots())
        )
        self.is_tracked |= found
        return found

    def tracks(self, *nodes: Node) -> bool:
        """Whether autograd is recording, and follows an array that some nodes read."""
        return self.is_tracking() and self._recording.note(
            lambda: self._follows(x.attribute for x in reached(nodes) if x.kind == "array")
        )

    def records(self, graph: ArrayGraph) -> bool:
        """Whether the kernels of a graph must become a node of autograd's."""
        return self.is_tracked and self._follows(x.attribute for x in graph.of_kind("array"))

    def _follows(self, slots: Iterable[int]) -> bool:
        arrays = map(self._recording.values.get, slots)
        return self._dialect.records_gradients() and any(map(self._dialect.is_tracked, arrays))

    def spare_saved(self, storages: Collection[Storage]) -> None:
        """Before writes in place: go on with copies of the tensors that a backward needs."""
        memory = self._memory
        if self.is_tracked and self._dialect.records_gradients():
            own = [x for x in storages if x.exists and not (x.is_stale or x.partial)]
            slots = self._recording.note(lambda: {x.slot for x in own if memory.owns(x.slot)})
            if moved := [x for x in own if x.slot in slots & self.saved]:
                for storage in moved:
                    storage.slot, storage.exists = memory.next_slot(), False
                memory.flush(moved)

    def anchor(self) -> int:
        """The slot of an array that tells a kernel where to run, if it reads no other."""
        first = next(iter(self._memory.given_views))
        if self.is_tracked and not self._has_untracked_anchor:
            self._recording.act(actions.filling(_ANCHOR, lambda values: values[first].detach()))
            self._has_untracked_anchor = True
        return _ANCHOR if self.is_tracked else first

    def waypoints(self, new: list[Storage]) -> Waypoints | None:
        """Mark the storages whose values are used on the way to those that a flush stores."""
        recording = self._recording
        values = (each.value for each in new if each.dtype.kind == "f")
        nodes = reached(values, lambda node: isinstance(node.attribute, Detach))
        passing = (node for node in nodes if not isinstance(node.attribute, Detach))
        used = {operand for node in passing for operand in node.operands if operand.operands}
        bypassed = [storage for storage in self._memory.held() if storage.value in used]
        slots = {storage.slot for storage in bypassed if storage in new}
        found = recording.note(lambda: Waypoints(slots, recording) if slots else None)
        # A replay has made no junction for tensors that no earlier path has shown.
        is_joined = found and (found.shown or not recording.is_catching_up)
        for storage in bypassed:
            if storage.slot in slots:
                storage.waypoints = found
            storage.is_bypassed |= not (is_joined and storage.slot in slots)
        return found

    def show(self, storage: Storage) -> None:
        """From now on, PyTorch's user may ask for a storage's gradient."""
        if waypoints := storage.waypoints:
            self._memory.costs.autograd_nodes += 0 if waypoints.shown else waypoints.junctions
            waypoints.shown.add(storage.slot)


def passed_on_the_way(due: list[Storage], pending: list[Storage]) -> list[Storage]:
    """The pending floats that the due storages' values use, and that follow from an array."""
    passed = set(reached(storage.value for storage in due))
    floats = (x for x in pending if x.value in passed and x.dtype.kind == "f" and not x.narrowed)
    return [x for x in floats if any(node.kind == "array" for node in reached([x.value]))]
