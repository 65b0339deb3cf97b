"""One run of a function's body on stand-ins."""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbajit import pytree
from numbajit.arrays import describe_place
from numbajit.arrays.libraries import library_of
from numbajit.arrays.pytorch import packs_saved_tensors
from numbajit.arrays.strided import BROADCAST, StridedLayout, ViewOp
from numbajit.arrays.view import View as ArrayView
from numbajit.dtypes import Float8Type
from numbajit.errors import Error, caller, error
from numbajit.request import Static, constant_key
from numbajit.tape import Event, Slots, Tape
from numbajit.tracing import actions
from numbajit.tracing.capture import parts
from numbajit.tracing.capture.describing import DESCRIBERS, has_own_rules, is_array
from numbajit.tracing.capture.history import History
from numbajit.tracing.capture.memory import Memory
from numbajit.tracing.capture.session import Operation, Session
from numbajit.tracing.capture.storage import Storage
from numbajit.tracing.capture.values import (
    ArrayTracer,
    Held,
    NumberTracer,
    ObjectTracer,
    RaggedTracer,
    Traced,
)
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.graph import Node


class Mark(NamedTuple):
    decisions: int
    actions: int
    events: int
    saved: float


class Trace(Session):
    """Adds each operation to a graph, and records what computing that takes."""

    def __init__(
        self,
        recording: Tape,
        memory: Memory,
        classes: tuple[
            type[ArrayTracer], type[NumberTracer], type[ObjectTracer], type[RaggedTracer]
        ],
    ) -> None:
        super().__init__(recording.name, memory.dialect, recording.values)
        self.recording, self.memory = recording, memory
        memory.costs = self.costs
        # What has been worked out from numbers alone, so that a loop does not do it again.
        self.known_numbers: dict[Any, Any] = {}
        self.array_class, self.number_class, self.opaque_class, self.ragged_class = classes
        self.state = self.dialect.state()
        # What is done to each array from outside. `explain` copies them.
        self.taking: Callable[[Any], Any] = lambda array: array
        # Whether the last flush is only planned, as for `explain`.
        self.runs_last = True
        # Why no record can serve another call, if none can.
        self.obstacle: str | None = None
        self._is_needed = not self.dialect.has_views
        self.names: dict[int, str] = {}
        self.result_slots: tuple[int, ...] = ()

    def perform(self, operation: Operation, fixed: Any, args: Any, kwargs: Any) -> Any:
        self.require_current()
        self.depth += 1
        if self.depth == 1:
            self.observer.switch(False)
            self.costs.add_operation()
        try:
            result = operation(self, *fixed, args, kwargs)
        finally:
            self.depth -= 1
            if not self.depth:
                self.observer.switch(True)
        return result.fetch(self.values) if type(result) is pytree.Hole else result

    @property
    def is_running(self) -> bool:
        return self.recording.is_running

    @property
    def is_needed(self) -> bool:
        """Whether the undecorated function could not do the same."""
        return self._is_needed or self.memory.has_max_graph

    @is_needed.setter
    def is_needed(self, value: bool) -> None:
        self._is_needed = value

    @property
    def stays_traced(self) -> bool:
        """A checkpoint calls the function again, and that call must save the same tensors."""
        return self.is_needed or (self.dialect.has_autograd and packs_saved_tensors())

    def is_futile(self) -> bool:
        # While it catches up, the arrays are already further on than the body.
        return self.costs.is_too_long and not (self.stays_traced or self.recording.is_catching_up)

    def mark(self) -> Mark:
        """Compute all that is pending, and tell how far the tape has come."""
        self.perform(lambda trace, *_: self.memory.flush(), (), (), {})
        tape = self.recording
        return Mark(
            tape.decisions, len(tape.segments[-1].actions), len(tape.events), self.costs.saved
        )

    def repeat(self, since: Mark, is_alike: bool, slots: list[tuple[int, int]], count: int) -> bool:
        """Do again, `count` times, what was done since a mark, if that can be done.

        `slots` pairs those of the arrays that the body held then and holds now.
        """
        tape, moves = self.recording, [(then, now) for then, now in slots if then != now]
        is_free = self.memory.held_slots().isdisjoint(then for then, _ in moves)
        if not tape.note(lambda: is_alike and is_free and since.decisions == tape.decisions):
            return False
        if not tape.is_catching_up:
            turn = tape.segments[-1].actions[since.actions :]
            turn.insert(0, actions.moving(moves, [now for _, now in moves]))
            steps = len(tape.events) - since.events
            event = Event("repeat", f"the last {steps} steps, {count} more times", (), ())
            action = actions.repeating(turn, count, self.costs.is_on_host)
            event = event._replace(repeats=(steps, count))
            self.perform(lambda *_: tape.act(action, event), (), (), {})
            self.costs.saved += count * max(self.costs.saved - since.saved, 0)
        return True

    def read(self, title: str, function: Callable[[Any], Any], value: Traced) -> Any:
        return self.perform(_guarded, (title, function), (value,), {})

    def own(self, value: Any) -> Any:
        """A stand-in for an array from outside. Anything else is left as it is."""
        if isinstance(value, Traced):
            self.require_own(value)
            return value
        return self.seen(value) if self.is_like_arguments(value) else value

    def _admit(self, value: Any) -> tuple[Traced, bool]:
        def admit(trace: Trace, *_: Any) -> Traced:
            is_array = self.is_like_arguments(value)
            return self.admitted(self.constant_slot(self.taking(value) if is_array else value))

        made = self.perform(admit, (), (), {})
        return made, not isinstance(made, ArrayTracer) or made._storage.is_given

    def admitted(self, slot: int) -> Traced:
        """A stand-in for the data from outside that a slot has been given."""

        def examine() -> tuple[ArrayView | None, bool]:
            value = self.values[slot]
            if self.memory.given_views and not self.is_like_arguments(value):
                return None, False
            view = self.view_of(value, "An argument")._replace(owner=None)
            return view, getattr(value, "weak_type", False)

        view, is_weak = self.recording.note(examine)
        if view is None:
            return self.opaque_class(self, slot)
        if self.memory.is_exposed:
            return self.array_class(self, self.memory.adopt(slot, view), is_weak=is_weak)
        return self.array_class(self, self.memory.existing(slot, view, True), is_weak=is_weak)

    def checks(self) -> list[Callable[[], bool]]:
        """Tests of the library's settings, and of the layouts of arrays from outside."""
        arrays = tuple(x._real for x in self._held.values() if isinstance(x, ArrayTracer))
        described, state, expected = DESCRIBERS.key(arrays, []), self.dialect.state, self.state
        checks = [lambda: DESCRIBERS.key(arrays, []) == described] * bool(arrays)
        return checks + [lambda: state() == expected] * (expected is not None)

    @property
    def anchor(self) -> Any:
        return self.values[next(iter(self.memory.given_views))]

    def is_like_arguments(self, value: Any) -> bool:
        if not is_array(value) or library_of(value) is not self.dialect.library:
            return False
        if has_own_rules(value) or type(value).__name__ == "memmap":
            return False
        try:
            return self.view_of(value, "It") is not None
        except Error:
            return False

    def view_of(self, array: Any, subject: str) -> ArrayView:
        """An array's view, which must be of the same library and device as the first."""
        found = self.dialect.view_of(array, subject)
        assert found is not None
        library, view = found
        first = next(iter(self.memory.given_views.values()), view)
        if library is not self.dialect.library or view.device != first.device:
            raise error(
                TypeError,
                f"{subject} is {library.name}'s, on {describe_place(view.device)}, but "
                f"{self.recording.name} works on {self.dialect.library.name}'s arrays on "
                f"{describe_place(first.device)}. Convert arrays outside the function.",
            )
        return view

    def given(self, slot: int, array: Any, subject: str) -> ArrayTracer:
        storage = self.memory.existing(slot, self.view_of(array, subject), is_given=True)
        return self.array_class(self, storage, is_weak=getattr(array, "weak_type", False))

    def constant_slot(self, value: Any) -> int:
        slot = self.memory.next_slot()
        self.recording.act(actions.filling(slot, lambda values: value))
        return slot

    def node(self, kind: str, operands: Sequence[Node], attribute: Any, *rest: Any) -> Node:
        node = Node(kind, tuple(operands), attribute, *rest)
        name = attribute.name if kind == "map" else kind
        self.recording.digest = hash((self.recording.digest, name, node.shape, node.dtype))
        if kind != "view":
            self.costs.add_map(math.prod(node.shape))
        if (
            self.dialect.has_autograd
            and _is_left_to_autograd(node)
            and self.memory.autograd.tracks(node)
        ):
            raise Unfusable
        if self.memory.history:
            self.memory.history.note(node)
        return node

    def number_node(self, number: Any, is_compiled_in: bool = False) -> Node:
        """A number is compiled in only if it is a literal, so that no other one can recompile."""
        if isinstance(number, NumberTracer):
            return Node("scalar", (), number._slot)
        is_literal = type(number) is bool or id(number) in self.observer.literals
        if is_compiled_in or self.recording.note(lambda: is_literal):
            return Node("constant", (), Static(number))
        if (slot := self.known_numbers.get(key := constant_key(number))) is None:
            slot = self.known_numbers[key] = self.constant_slot(number)
            self.names[slot] = repr(number)
        return Node("scalar", (), slot)

    def array_node(self, array: ArrayTracer, shape: tuple[int, ...] | None = None) -> Node:
        node, layout = self.memory.read(array._storage), array._storage.layout
        array._is_used = True
        widening = [ViewOp(BROADCAST, shape)] if shape not in (None, array._shape) and shape else []
        for view in (*array._views, *widening):
            viewed = layout.viewed(view)
            assert viewed is not None
            layout, node = viewed, self.node("view", [node], view, viewed.shape, node.dtype)
        return node

    def new(
        self, node: Node, order: Sequence[int] | None = None, is_weak: bool = False
    ) -> ArrayTracer:
        is_scalar = self.dialect.has_scalars and not node.shape
        storage = self.memory.pending(node, order)
        return self.array_class(self, storage, is_weak=is_weak, is_scalar=is_scalar)

    def log(self, kind: str, title: str, reads: Any, writes: tuple[int, ...] = ()) -> None:
        if not self.recording.is_catching_up:
            self.recording.events.append(Event(kind, title, slots_in(reads), writes, caller()))

    def flushed(self, stand_ins: Any, is_exposed: bool) -> pytree.Hole:
        """Compute all that is pending. What it returns gives the real values."""
        if is_exposed and self.memory.history:
            self._before_exposure(self.memory.history, stand_ins)
        parts.share(self, self.memory.held() if is_exposed else ())
        ragged_in(stand_ins)
        self.memory.flush()
        if is_exposed:
            self.memory.on_outside_write()
            self.memory.expose(storages_in(stand_ins))
        return pytree.Hole((self._leaving if is_exposed else self.fetcher)(stand_ins))

    def _before_exposure(self, history: History, stand_ins: Any) -> None:
        arrays = [x for x in pytree.leaves(stand_ins) if isinstance(x, ArrayTracer)]
        seen = [each for each in self.memory.held() if each.is_given or each.is_aliased]
        history.require_constant(
            [*map(self.array_node, arrays), *(self.memory.read(x) for x in seen if x.is_given)],
            "gives a value that depends on the arguments to code that cannot be followed. Give "
            "that code a jit.custom_vjp, or return the value with has_aux=True.",
        )
        if not self.open_customs:
            self.memory.frozen.preserve([*seen, *storages_in(stand_ins)])

    def _leaving(self, nest: Any) -> Callable[[Slots], Any]:
        """A `fetcher` for code that may ask PyTorch for the arrays' own gradients."""

        def hole(value: Any) -> Any:
            found = self._hole(value)
            if not (self.memory.autograd.is_tracked and isinstance(value, ArrayTracer)):
                return found
            if not value._views:
                self.memory.autograd.show(value._storage)
            if not value._is_bypassed or value._is_argument:
                return found
            guarded = importlib.import_module("numbajit.gradients.junctions").guarded
            if value._views or not value._storage.waypoints:
                return pytree.Hole(lambda values: guarded(found.fetch(values)))
            now, fetch = self.values, found.fetch  # later calls will have a junction
            return pytree.Hole(lambda x: guarded(fetch(x)) if x is now else fetch(x))

        return pytree.filler(pytree.mapped(hole, nest))

    def array_for(self, node: Node) -> ArrayTracer:
        """A stand-in with a node's value, which copies no array that exists. Never write to it."""
        views, base = list[ViewOp](), node
        while base.kind == "view" and not base.derivation and self._can_view(base.attribute):
            views.insert(0, base.attribute)
            [base] = base.operands
        layout = base.layout if base.kind == "array" else None
        for view in views:
            layout = layout and layout.viewed(view)
        if layout is None:
            return self.array_class(self, self.memory.pending(node))
        return self.array_class(self, self.memory.frozen.of(base), tuple(views), layout)

    def _can_view(self, view: ViewOp) -> bool:
        goes_back = any(type(item) is range and item.step < 0 for item in view.argument)
        return self.dialect.has_views and not (goes_back and self.dialect.module_name == "torch")

    def ending(self, result: Any) -> pytree.Hole:
        """Compute a result, and carry out every write. What it returns gives the real result."""
        parts.share_results(self, storages_in(result))
        arrays = {id(leaf): leaf for leaf in pytree.leaves(result) if isinstance(leaf, ArrayTracer)}
        copies = {
            key: self._copy(array)
            for key, array in arrays.items()
            if self._needs_a_copy(array, list(arrays.values()))
        }
        result = pytree.mapped(lambda leaf: copies.get(id(leaf), leaf), result)
        self.memory.flush(
            storages := storages_in(result) + ragged_in(result), is_last=True, runs=self.runs_last
        )
        self.result_slots = tuple(storage.slot for storage in storages)
        return pytree.Hole(self._leaving(result) if self.runs_last else lambda values: result)

    def _needs_a_copy(self, array: ArrayTracer, results: list[ArrayTracer]) -> bool:
        if not array._views or array._is_readonly_view:
            return False
        if not self.dialect.has_views:
            return True
        # A view that alone shows a pending value need not have the rest computed, if a copy of it
        # has the same strides.
        storage, layout = array._storage, array._layout
        is_alone = sum(other._storage is storage for other in results) == 1
        is_dense = layout.strides == StridedLayout.dense(layout.shape, layout.order).strides
        return not storage.exists and is_alone and (is_dense or not self.dialect.is_mutable)

    def _copy(self, array: ArrayTracer) -> ArrayTracer:
        is_bypassed = array._is_bypassed
        copy = self.new(self.array_node(array), array._layout.order, array._is_weak)
        copy._is_scalar, copy._storage.is_bypassed = array._is_scalar, is_bypassed
        return copy

    def fetcher(self, nest: Any) -> Callable[[Slots], Any]:
        """A function that gives the real values of a nest's stand-ins, once they are flushed."""
        return pytree.filler(pytree.mapped(self._hole, nest))

    def _hole(self, value: Any) -> Any:
        if isinstance(value, Held):
            return pytree.Hole(operator.itemgetter(value._slot))
        if not isinstance(value, ArrayTracer):
            return value
        slot, views, is_scalar = value._storage.slot, value._views, value._is_scalar
        loses_weakness = value._is_weak and not value._storage.is_given
        if not (views or is_scalar or loses_weakness):
            return pytree.Hole(operator.itemgetter(slot))
        viewers, weakened = list(map(self.dialect.viewer, views)), self.dialect.weakened

        def fetch(values: Slots) -> Any:
            array = values[slot]
            for viewer in viewers:
                array = viewer(array)
            return array[()] if is_scalar else weakened(array) if loses_weakness else array

        return pytree.Hole(fetch)


def _is_left_to_autograd(node: Node) -> bool:
    types = [each.dtype for each in (node, *node.operands) if each.dtype]
    is_special = any(dtype.kind == "c" or isinstance(dtype, Float8Type) for dtype in types)
    return is_special and node.kind != "view"


def storages_in(nest: Any) -> list[Storage]:
    found = (leaf._storage for leaf in pytree.leaves(nest) if isinstance(leaf, ArrayTracer))
    return list(dict.fromkeys(found))


def ragged_in(nest: Any) -> list[Storage]:
    """Make the pending selections in a nest, and return the storages of all its ragged arrays."""
    return [leaf._made() for leaf in pytree.leaves(nest) if isinstance(leaf, RaggedTracer)]


def slots_in(nest: Any) -> tuple[int, ...]:
    numbers = (leaf._slot for leaf in pytree.leaves(nest) if isinstance(leaf, Held))
    return *(storage.slot for storage in storages_in(nest)), *numbers


def _guarded(trace: Trace, title: str, read: Callable[[Any], Any], args: Any, _: Any) -> Any:
    """`read(value)` as a plain Python value. The path from here on holds only for that value."""
    [value] = args
    if not isinstance(value, NumberTracer):
        ragged_in(args)
        trace.memory.flush()
    trace.log("breakpoint", title, value)
    trace.costs.add_decision()
    trace.recording.compute(slot := trace.memory.next_slot(), read, trace.fetcher(args), _outcome)
    return trace.values[slot]


def _outcome(found: Any) -> Any:
    return found if type(found) is bool else constant_key(found)
