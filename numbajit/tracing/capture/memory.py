"""The memory behind a trace's arrays, and when what is pending in it gets computed."""

from __future__ import annotations

import functools
import importlib
import itertools
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from numbajit import backends, dtypes
from numbajit.arrays.strided import StridedLayout, ViewOp
from numbajit.arrays.view import HOST
from numbajit.arrays.view import View as ArrayView
from numbajit.kernels.fused import FusedKernel, Fusion
from numbajit.tape import Action, Event, Tape
from numbajit.tracing import actions
from numbajit.tracing.capture.autograd import AutogradState, Waypoints, passed_on_the_way
from numbajit.tracing.capture.describing import overlap_test
from numbajit.tracing.capture.frozen import FrozenStorages
from numbajit.tracing.capture.history import History
from numbajit.tracing.capture.storage import Storage
from numbajit.tracing.costs import Costs
from numbajit.tracing.dialects import Dialect
from numbajit.tracing.graph import ArrayGraph, Node, Target, reached
from numbajit.tracing.passes.evaluation import actions_of

# A value of up to this many operations may stay pending while the library runs something else.
_MOST_WAITING_OPERATIONS = 16


class Memory:
    def __init__(
        self, recording: Tape, dialect: Dialect, kernel_for: Callable[[Fusion], FusedKernel]
    ) -> None:
        self.recording, self.dialect, self.kernel_for = recording, dialect, kernel_for
        self.next_slot = itertools.count().__next__
        # A storage lives for as long as the body holds an array in it.
        self._live: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()
        self._serials = itertools.count()
        self._given: list[Storage] = []
        self.given_views: dict[int, ArrayView] = {}
        # The slots of the arrays that the trace made, each with whether it alone sees that memory.
        self._made: dict[int, bool] = {}
        # Whether given arrays overlap, and how many there were when that was last tested.
        self._given_overlap, self._tested = False, 0
        # Whether code outside the trace may hold memory that the trace has not been given.
        self.is_exposed = False
        # By slot, the selections that are yet to be made, and whether there has been any.
        self.deferred: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._has_deferred = False
        # Called before memory that is seen from outside may be written.
        self.on_outside_write: Callable[[], None] = lambda: None
        self._kernels: set[FusedKernel] = set()
        self.costs: Costs
        self.history: History | None = None
        # A cycle would keep the call's arrays until the next garbage collection.
        self.frozen = FrozenStorages(weakref.proxy(self))
        self.autograd = AutogradState(weakref.proxy(self))
        # A flush frees no array that these read.
        self.protected: tuple[Node, ...] = ()
        # Whether each flush is offered to MAX, and whether it has taken part of one.
        self.uses_max = self.has_max_graph = False
        # `explain` computes what it needs with our kernels, since MAX takes minutes to compile.
        self.is_explaining = False

    @property
    def has_warps(self) -> bool:
        return backends.for_device(next(iter(self.given_views.values())).device).has_warps

    def held(self) -> list[Storage]:
        return list(self._live.values())

    def held_slots(self) -> set[int]:
        return {storage.slot for storage in self._live.values() if storage.exists}

    def describe(self, storage: Storage) -> Any:
        """All that decides how a storage that is up to date will be used."""
        flags = storage.is_given, storage.is_aliased, storage.readonly, self.is_exposed
        return storage.dtype, storage.layout, self._made.get(storage.slot), *flags

    def register(self, storage: Storage) -> Storage:
        self._live[next(self._serials)] = storage
        return storage

    def pending(self, value: Node, order: Sequence[int] | None = None) -> Storage:
        assert value.dtype is not None
        layout = StridedLayout.dense(
            value.shape, order if self.dialect.library.keeps_layout else None
        )
        return self.register(Storage(self.next_slot(), value.dtype, layout, value, exists=False))

    def existing(self, slot: int, view: ArrayView, is_given: bool) -> Storage:
        layout = StridedLayout.of(view.shape, view.strides)
        storage = Storage(
            slot, view.dtype, layout, Node("array", (), slot), True, is_given=is_given
        )
        storage.settle()
        storage.readonly = "it is read-only" if view.readonly else None
        if is_given:
            self._given.append(storage)
            self.costs.is_on_host = view.device == HOST
            self.given_views[slot] = view._replace(owner=None)
            if self._tested and self._overlap():
                if self.history and any(map(self.history.holds_active, self._given)):
                    self.history.before_shared_write(is_active=True)
                self.flush()
        else:
            self._made[slot] = (
                layout == StridedLayout.dense(layout.shape, layout.order) and not view.readonly
            )
        return self.register(storage)

    def holding(self, slot: int) -> Storage:
        """A storage that only keeps a slot from being freed, for data that no graph reads."""
        self._made[slot] = False
        nothing = StridedLayout((), ())
        return self.register(Storage(slot, dtypes.bool_, nothing, Node("array", (), slot), True))

    def array_slots(self) -> list[int]:
        """The slots of the given arrays, and of those that the trace has made and not freed."""
        return [*self.given_views, *self._made]

    def owns(self, slot: int) -> bool:
        """Whether the trace has made an array, and nothing else sees its memory."""
        return bool(self._made.get(slot))

    def defer(self, selection: Any) -> None:
        self.deferred[selection.slot], self._has_deferred = selection, True

    def _make_deferred(self, stable: Collection[int]) -> None:
        """Make the selections that read more than the arrays which stay as they are."""

        def choose() -> list[int]:
            waiting = sorted(self.deferred.items())
            return [n for n, each in waiting if not all(_can_wait(x, stable) for x in each.nodes)]

        for slot in self.recording.note(choose):
            if slot in self.deferred:
                self.deferred[slot].make()

    def alias(self, storage: Storage) -> None:
        storage.is_aliased = True
        if storage.slot in self._made:
            self._made[storage.slot] = False

    def adopt(self, slot: int, view: ArrayView) -> Storage:
        """For an array from outside that may be a view of any other. It can be released."""
        for given in self._given:
            self.alias(given)
        self.alias(storage := self.existing(slot, view, is_given=False))
        return storage

    def expose(self, storages: Collection[Storage]) -> None:
        for storage in storages:
            if not storage.is_given:
                self.alias(storage)
                self.is_exposed = True

    def _overlap(self) -> bool:
        if self._tested != len(self._given):
            self._tested = len(self._given)
            if self._tested > 1:
                test = overlap_test(self.dialect.library, self.given_views)
                self._given_overlap = self.recording.decide(test)
        return self._given_overlap

    def read(self, storage: Storage) -> Node:
        if storage.partial:
            self.flush([storage])
        return storage.value

    def is_shared(self, storage: Storage) -> bool:
        return storage.is_aliased or (storage.is_given and self._overlap())

    def prepare_write(self, storage: Storage, layout: StridedLayout) -> None:
        """Doing this before the new value is traced saves a copy of that value."""
        is_settled = storage.exists and not storage.is_stale
        if self.is_shared(storage):
            self.flush()  # what reads the same memory under another name must do so first
        elif storage.partial or not (is_settled or layout == storage.layout):
            self.flush([storage])
        if layout != storage.layout:
            self.autograd.spare_saved([storage])

    def write(
        self, storage: Storage, layout: StridedLayout, value: Node, views: tuple[ViewOp, ...] = ()
    ) -> None:
        """`views` lead from the storage to `layout`."""
        if self.history:
            self.history.before_write(storage, views, value)
        # In a storage of its own, the value stays valid through a flush.
        held = self.pending(value)
        self.prepare_write(storage, layout)
        value, storage.is_empty = held.value, False
        del held
        if layout != storage.layout:
            storage.partial, storage.partial_views = (layout, value), views
        elif storage.exists and not self._made.get(storage.slot):
            storage.value, storage.is_stale = value, True
        else:
            storage.slot, storage.value, storage.exists = self.next_slot(), value, False
            storage.is_bypassed, storage.waypoints = False, None
        if self.is_shared(storage):
            self.flush([storage])

    def prepare_scatter(self, storage: Storage) -> None:
        """Before its operands are traced: a scatter writes to memory that is up to date."""
        if storage.partial or storage.is_stale or not storage.exists:
            self.flush([storage])
        self.autograd.spare_saved([storage])

    def scatter(self, storage: Storage, layout: StridedLayout, node: Node) -> None:
        if self.history:
            self.history.before_write(storage, (), node)
        storage.partial = layout, node

    def prepare_peek(self, storage: Storage) -> None:
        """Before a peek is traced: compute a value that costs too much to compute twice."""
        if storage.partial or not _can_wait(storage.value):
            self.flush([storage])

    def peek(self, value: Node, outcome: Callable[[Any], Any]) -> Any:
        """Guard the path by `outcome` of one value, and leave all else pending."""
        slot = self.next_slot()
        self.costs.add_decision()
        self.autograd.is_tracking()
        if not self.recording.is_catching_up:
            graph = ArrayGraph(reached([_store(value, Target(slot, StridedLayout((), ())))]))
            for action, _ in self.planned(graph):
                self.recording.act(action)
        return self.recording.decide(lambda values: outcome(values.pop(slot)))

    def release(self) -> None:
        """Before an allocation: compute what keeps an array in memory that the body has dropped."""
        if self.recording.note(lambda: bool(self._made.keys() - self.held_slots())):
            self.flush([])

    def flush(
        self,
        needed: Collection[Storage] | None = None,
        is_last: bool = False,
        runs: bool = True,
        changing: Sequence[Storage] = (),
    ) -> None:
        """Bring some storages up to date, or all, and carry out every write.

        `changing` are frozen storages whose arrays something else is about to write.
        """
        is_tracking = self.autograd.is_tracking()
        if self._has_deferred and not is_last:
            settled = (s for s in self._live.values() if s.exists and not (s.is_stale or s.partial))
            self._make_deferred({storage.slot for storage in settled if needed is not None})
        live = list(
            dict.fromkeys([*self._given, *((needed or ()) if is_last else self._live.values())])
        )
        written = [storage for storage in live if storage.is_stale or storage.partial]
        copied = [*dict.fromkeys([*changing, *self.frozen.within(written)])]
        for storage in copied:
            storage.slot, storage.exists = self.next_slot(), False
            storage.layout = StridedLayout.dense(storage.layout.shape, storage.layout.order)
        live += [storage for storage in copied if storage not in live]
        needed = needed if needed is None else [*needed, *copied]
        stable = {storage.slot for storage in live if storage.exists and storage not in written}

        def choose() -> set[int]:
            pending = [storage for storage in live if not storage.exists]
            due = [x for x in pending if needed is None or x in needed or not _may_wait(x, stable)]
            if is_tracking:  # a value that is computed twice would have two backwards
                due += passed_on_the_way(due, pending)
            return {storage.slot for storage in due}

        chosen = self.recording.note(choose)
        new = [storage for storage in live if not storage.exists and storage.slot in chosen]
        waypoints = self.autograd.waypoints(new) if is_tracking else None
        if not self.recording.is_catching_up:
            self._evaluate(new, written, {s.slot for s in live if s.exists}, runs, waypoints)
        if is_tracking:  # a trace that catches up plans no node
            self.autograd.saved |= self.recording.note(lambda: frozenset(self.autograd.saved))
        self._made.update(dict.fromkeys((s.slot for s in new), True))
        for storage in new + written:
            if storage not in copied:
                (self.history.settle if self.history else Storage.settle)(storage)
        for storage in copied:
            self.frozen.redirect(storage)

    def _evaluate(
        self,
        new: list[Storage],
        written: list[Storage],
        kept: set[int],
        runs: bool,
        waypoints: Waypoints | None,
    ) -> None:
        kept |= {node.attribute for node in reached(self.protected) if node.kind == "array"}
        dying = {slot: self._made.pop(slot) for slot in self._made.keys() - kept}
        stores = [_store(s.value, Target(s.slot, s.layout)) for s in new if not s.is_empty]
        for storage in written:
            layout, value = storage.partial or (storage.layout, storage.value)
            target = Target(storage.slot, layout, is_new=False, is_whole=not storage.partial)
            stores.append(_store(value, target))
        if runs and any(storage.is_given or storage.is_aliased for storage in written):
            self.on_outside_write()
        view = next(iter(self.given_views.values()))

        def is_reusable(slot: int) -> bool:
            is_saved = self.autograd.is_tracked and slot >= 0
            return self.dialect.is_mutable and dying.get(slot, True) and not is_saved

        graph = ArrayGraph(reached(stores))
        plan = functools.partial(self.planned, is_reusable=is_reusable, waypoints=waypoints)
        if self.uses_max:
            adapter = importlib.import_module("numbajit.interop.max.evaluation")
            plan = functools.partial(adapter.planned, self, plan)
        for action, event in plan(graph, dying):
            self.recording.act(action, event, runs)
        for storage in new:
            if storage.is_empty:
                layout = storage.layout
                allocate = self.dialect.library.allocator(
                    storage.dtype, layout.shape, layout.order, view.device
                )
                made = storage.slot, storage.dtype, layout
                self.recording.act(
                    actions.allocating(made, allocate, self.autograd.anchor()), runs=runs
                )

    def planned(
        self,
        graph: ArrayGraph,
        dying: Collection[int] = (),
        is_reusable: Callable[[int], bool] = lambda slot: False,
        waypoints: Waypoints | None = None,
    ) -> Iterator[tuple[Action, Event | None]]:
        if self.autograd.records(graph):
            autograd = importlib.import_module("numbajit.gradients.pytorch")
            return autograd.recorded(self, graph, dying, is_reusable, waypoints)
        return self.launches(graph, dying, is_reusable, self.autograd.anchor())

    def launches(
        self,
        graph: ArrayGraph,
        dying: Collection[int],
        is_reusable: Callable[[int], bool],
        anchor: int,
    ) -> Iterator[tuple[Action, Event | None]]:
        return actions_of(graph, dying, is_reusable, self.counted_kernel, anchor, self.has_warps)

    def counted_kernel(self, fusion: Fusion) -> FusedKernel:
        kernel = self.kernel_for(fusion)
        self.costs.add_launch(is_new=kernel not in self._kernels)
        self._kernels.add(kernel)
        return kernel


def _store(value: Node, target: Target) -> Node:
    return Node("store", (value,), target, value.shape, value.dtype, target.layout)


def _may_wait(storage: Storage, stable: Collection[int]) -> bool:
    """Once autocast has made a copy of a value, the value itself is seldom used again."""
    if storage.narrowed and storage.narrowed[0] is storage.value:
        return all(x.attribute in stable for x in reached([storage.value]) if x.kind == "array")
    return _can_wait(storage.value, stable)


def _can_wait(value: Node, stable: Collection[int] | None = None) -> bool:
    """It may if that costs nothing: it is small, and the arrays that it reads stay as they are."""
    waiting, operations = [value], 0
    while waiting:
        node = waiting.pop()
        operations += node.kind in ("map", "gather")
        is_stuck = node.kind == "array" and stable is not None and node.attribute not in stable
        if is_stuck or node.kind in ("reduce", "scan") or operations > _MOST_WAITING_OPERATIONS:
            return False
        waiting += node.operands
    return True
