"""One run of a function's body on stand-ins."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from numbajit import pytree
from numbajit.arrays import describe_place, view_of
from numbajit.arrays.libraries import library_of
from numbajit.arrays.strided import BROADCAST, ViewOp
from numbajit.arrays.view import View as ArrayView
from numbajit.errors import Error, caller, error, is_ours
from numbajit.request import Static
from numbajit.tracing.capture.describing import DESCRIBERS, is_array
from numbajit.tracing.capture.paths import Slots
from numbajit.tracing.capture.recording import Recording
from numbajit.tracing.capture.storage import Memory, Storage
from numbajit.tracing.capture.values import Array, Held, Number, Opaque, Traced
from numbajit.tracing.graph import Node
from numbajit.tracing.ops.dialects import Dialect

_CAPTURED = "jit did not see where it comes from. Pass it as an argument"


class Escaped(RuntimeError, AttributeError):
    """The second base lets tools that probe an object's attributes pass over a dead stand-in."""


class Trace:
    """As a context, it marks a call of ours that the body has made."""

    def __init__(
        self,
        recording: Recording,
        memory: Memory,
        classes: tuple[type[Array], type[Number], type[Opaque]],
    ) -> None:
        self.recording, self.memory = recording, memory
        self.dialect: Dialect = memory.dialect
        self.array_class, self.number_class, self.opaque_class = classes
        self.state = self.dialect.state()
        # What is done to each array from outside. `explain` copies them.
        self.taking: Callable[[Any], Any] = lambda array: array
        self.namespaces: Any = None
        self.is_over = False
        # How many of our own calls are under way. They must see the real libraries.
        self.depth = 0
        self.names: dict[int, str] = {}
        self._captured: dict[int, tuple[Any, Array]] = {}

    def __enter__(self) -> None:
        self.require_current()
        self.depth += 1

    def __exit__(self, *problem: object) -> None:
        self.depth -= 1

    def require_current(self) -> None:
        if self.is_over or self.recording.is_running:
            raise error(
                Escaped,
                f"This value is a stand-in from a call of {self.recording.name}, and means nothing "
                "outside that function's body, or in a callback. Return it, or pass it on.",
                caller(),
            )

    def own(self, value: Any, is_reachable: bool = False) -> Any:
        """A stand-in for an array from outside. Anything else is left as it is.

        One that is not known to be reachable from outside may have been made by the body, out of
        our sight. It then serves every call, and so must not change or leave.
        """
        if isinstance(value, Traced):
            if value._trace is not self:
                value._trace.require_current()
                message = "This value belongs to another call that is being traced. Pass it in."
                raise error(RuntimeError, message, caller())
            return value
        if not self.is_like_arguments(value):
            return value
        if id(value) not in self._captured:
            taken = self.taking(value)
            array = self.given(self.constant_slot(taken), taken, "An array from outside")
            if not is_reachable:
                array._storage.readonly, array._storage.is_captured = _CAPTURED, True
            self._captured[id(value)] = value, array
        return self._captured[id(value)][1]

    def stands_for(self, stand_in: Any, array: Any) -> bool:
        return id(array) in self._captured and self._captured[id(array)][1] is stand_in

    def checks(self) -> list[Callable[[], bool]]:
        """Tests of the library's settings, and of the layouts of arrays from outside."""
        arrays = [array for array, _ in self._captured.values()]
        described, state, expected = DESCRIBERS.key(arrays, []), self.dialect.state, self.state
        checks = [lambda: DESCRIBERS.key(arrays, []) == described] * bool(arrays)
        return checks + [lambda: state() == expected] * (expected is not None)

    @property
    def anchor(self) -> Any:
        """The first array among the arguments."""
        return self.recording.values[next(iter(self.memory.given_views))]

    def is_like_arguments(self, value: Any) -> bool:
        if not is_array(value) or library_of(value) is not self.dialect.library:
            return False
        try:
            return self.view_of(value, "It") is not None
        except Error:
            return False

    def view_of(self, array: Any, subject: str) -> ArrayView:
        """An array's view, which must be of the same library and device as the first."""
        found = view_of(array, subject)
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
        if library.name == "NumPy" and type(array).__name__ not in ("ndarray", "memmap"):
            kind = type(array).__name__
            raise error(
                TypeError, f"{subject} is a {kind}, which has its own rules. Use np.asarray."
            )
        return view

    def given(self, slot: int, array: Any, subject: str) -> Array:
        storage = self.memory.existing(slot, self.view_of(array, subject), is_given=True)
        return self.array_class(self, storage, is_weak=getattr(array, "weak_type", False))

    def constant_slot(self, value: Any) -> int:
        slot = self.memory.next_slot()
        self.recording.act(lambda values: values.__setitem__(slot, value))
        return slot

    def node(self, kind: str, operands: Sequence[Node], attribute: Any, *rest: Any) -> Node:
        node = Node(kind, tuple(operands), attribute, *rest)
        name = attribute.name if kind == "map" else kind
        self.recording.digest = hash((self.recording.digest, name, node.shape, node.dtype))
        return node

    def number_node(self, number: Any, is_compiled_in: bool = False) -> Node:
        """A number is compiled in only if it is a literal, so that no other one can recompile."""
        if isinstance(number, Number):
            return Node("scalar", (), number._slot)
        if is_compiled_in or _is_literal(number):
            return Node("constant", (), Static(number))
        self.names[slot := self.constant_slot(number)] = repr(number)
        return Node("scalar", (), slot)

    def array_node(self, array: Array, shape: tuple[int, ...] | None = None) -> Node:
        node, layout = self.memory.read(array._storage), array._storage.layout
        widening = [ViewOp(BROADCAST, shape)] if shape not in (None, array._shape) and shape else []
        for view in (*array._views, *widening):
            viewed = layout.viewed(view)
            assert viewed is not None
            layout, node = viewed, self.node("view", [node], view, viewed.shape, node.dtype)
        return node

    def new(self, node: Node, order: Sequence[int] | None = None, is_weak: bool = False) -> Array:
        is_scalar = self.dialect.has_scalars and not node.shape
        storage = self.memory.pending(node, order)
        return self.array_class(self, storage, is_weak=is_weak, is_scalar=is_scalar)

    def fetcher(self, nest: Any) -> Callable[[Slots], Any]:
        """A function that gives the real values of a nest's stand-ins, once they are flushed."""
        return pytree.filler(pytree.mapped(self._hole, nest))

    def _hole(self, value: Any) -> Any:
        if isinstance(value, Held):
            return pytree.Hole(operator.itemgetter(value._slot))
        if not isinstance(value, Array):
            return value
        slot, views, is_scalar = value._storage.slot, value._views, value._is_scalar
        if not views and not is_scalar:
            return pytree.Hole(operator.itemgetter(slot))
        viewed = self.dialect.viewed

        def fetch(values: Slots) -> Any:
            array = functools.reduce(viewed, views, values[slot])
            return array[()] if is_scalar else array

        return pytree.Hole(fetch)


def storages_in(nest: Any) -> list[Storage]:
    found = (leaf._storage for leaf in pytree.leaves(nest) if isinstance(leaf, Array))
    return list(dict.fromkeys(found))


def slots_in(nest: Any) -> tuple[int, ...]:
    numbers = (leaf._slot for leaf in pytree.leaves(nest) if isinstance(leaf, Held))
    return *(storage.slot for storage in storages_in(nest)), *numbers


def _is_literal(number: Any) -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    constants = frame.f_code.co_consts if frame else ()
    return type(number) is bool or any(number is constant for constant in constants)
