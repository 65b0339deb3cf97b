"""What a trace remembers while a gradient is being taken, so that it can be walked backwards.

Each `grad` or `vjp` that is under way is a *level*. A node is *active* for the levels on whose
variables it depends. The arrays that active nodes read are kept as they were.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from numbajit.arrays.strided import TRANSPOSE, ViewOp
from numbajit.errors import Error, Location, caller, error
from numbajit.tracing.dialects import Detach
from numbajit.tracing.graph import CONSTANT, Derivation, Node, reached

if TYPE_CHECKING:
    from numbajit.tracing.capture.memory import Memory
    from numbajit.tracing.capture.storage import Storage

_NO_LEVELS: frozenset[Level] = frozenset()


class Level:
    """Only its identity counts."""


class Marker(ViewOp):
    """A view that moves no element. Through it, an array is a level's variable of some number, or
    with no number, a constant for that level."""

    level: Level
    number: int | None

    @classmethod
    def made(cls, ndim: int, level: Level, number: int | None) -> Marker:
        marker = cls(TRANSPOSE, tuple(range(ndim)))
        marker.level, marker.number = level, number
        return marker


def no_gradient(reason: str, locations: Iterable[Location] = ()) -> Error:
    return error(TypeError, f"Cannot take this gradient: {reason}", tuple(locations) or caller())


class History:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._dialect = memory, memory.dialect
        # The open levels, innermost last, and the backward walks that wait for the user's code.
        self.levels: list[Level] = []
        self.walks: list[Any] = []
        # The storages under variables, each with why it was read-only before, for each level.
        self.locked: list[dict[Storage, str | None]] = []
        self.lines: dict[Node, tuple[Location, ...]] = {}
        # The array in which a node's value has been stored.
        self.computed: dict[Node, Node] = {}
        self._levels_of: dict[Node, frozenset[Level]] = {}
        self._kept: dict[Node, Storage | None] = {}
        self._began_recording = self._dialect.records_gradients()
        # How many `no_grad`s the body is in, which PyTorch cannot tell under an outer one.
        self.pauses = 0

    @property
    def is_paused(self) -> bool:
        """Whether the body has entered PyTorch's `no_grad`."""
        is_switched = self._began_recording or self.pauses > 0
        return is_switched and not self._dialect.records_gradients()

    def levels_of(self, end: Node) -> frozenset[Level]:
        known, waiting = self._levels_of, [end]
        while waiting:
            node = waiting[-1]
            if unknown := [source for source in node.sources if source not in known]:
                waiting += unknown
            else:
                known[waiting.pop()] = self._own_levels(node)
        return known[end]

    def _own_levels(self, node: Node) -> frozenset[Level]:
        attribute = node.attribute
        if node.kind == "custom":
            return frozenset([attribute.level])
        if isinstance(attribute, Detach) or (node.dtype and node.dtype.kind not in "fc"):
            return _NO_LEVELS
        found = _NO_LEVELS.union(*map(self._levels_of.__getitem__, node.sources))
        if isinstance(attribute, Marker):
            own = {attribute.level}
            return found - own if attribute.number is None else found | own
        return found

    def is_active(self, node: Node) -> bool:
        return not self.levels_of(node).isdisjoint(self.levels)

    def holds_active(self, storage: Storage) -> bool:
        pending = storage.partial[1:] if storage.partial else ()
        return any(map(self.is_active, (storage.value, *pending)))

    def note(self, node: Node) -> None:
        """A node has been made. It may yet get a derivation, so its own levels are left open."""
        if self.levels and self.is_paused:
            node.derivation = CONSTANT
        elif self.levels and any(map(self.is_active, node.operands)):
            self.lines[node] = caller()
            self.keep(node.operands)
        elif isinstance(node.attribute, Marker):
            self.keep(node.operands)

    def keep(self, nodes: Iterable[Node]) -> None:
        """Keep the arrays that some nodes read, with the contents that they have now."""
        for node in reached(nodes, self._kept.__contains__):
            if node not in self._kept:
                self._kept[node] = self._memory.frozen.of(node) if node.kind == "array" else None

    def is_kept(self, node: Node) -> bool:
        return node in self._kept

    def settle(self, storage: Storage) -> None:
        """Settle a storage, whose new array then knows what it was."""
        old, partial, views = storage.value, storage.partial, storage.partial_views
        is_active = self.holds_active(storage)
        storage.settle()
        new = storage.value
        if not is_active:
            return
        if partial is None:
            new.derivation = Derivation("same", (old,))
            if old.kind not in ("array", "view"):
                self.keep([new])
                self.computed[old] = new
        elif (value := partial[1]).kind == "scatter":
            how = storage.layout, value.attribute
            self.keep([] if value.attribute.op in ("set", "add") else [new])
            new.derivation = Derivation("scatter", (old, *value.operands), how)
            self.lines[new] = self.lines.get(value, ())
        else:
            new.derivation = Derivation("updated", (old, value), views)

    def before_write(self, storage: Storage, views: tuple[ViewOp, ...], value: Node) -> None:
        is_active = self.is_active(value) or self.holds_active(storage)
        if is_active and self.is_paused:
            self.refuse("it writes under no_grad to an array that it depends on. Make a new array.")
        if is_active and any(isinstance(view, Detach | Marker) for view in views):
            self.refuse("it writes to a detached array, or to an argument of a custom_vjp.")
        if self._memory.is_shared(storage):
            self.before_shared_write(is_active)
        if is_active and value.kind == "scatter":
            self.keep([value] if value.attribute.op in ("set", "add") else [value, storage.value])

    def before_shared_write(self, is_active: bool) -> None:
        """The write may show in any other array that shares memory, which no node would tell."""
        shared = [each for each in self._memory.held() if self._memory.is_shared(each)]
        if is_active or any(self.is_locked(x) or self.holds_active(x) for x in shared):
            self.refuse(
                "it writes to an array that may share memory with another. Copy that first."
            )

    def is_locked(self, storage: Storage) -> bool:
        return any(storage in each for each in self.locked)

    def require_constant(self, nodes: Iterable[Node], action: str) -> None:
        """For values that leave the graph. `action` tells how, and follows "it"."""
        if not self.is_paused and any(map(self.is_active, nodes)):
            self.refuse(f"it {action}")

    def refuse(self, reason: str) -> NoReturn:
        raise no_gradient(reason)
