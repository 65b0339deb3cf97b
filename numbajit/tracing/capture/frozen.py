"""Arrays whose present contents a gradient or a pending selection will read later."""

from __future__ import annotations

import weakref
from collections.abc import Collection
from typing import TYPE_CHECKING

from numbajit.tracing.capture.storage import Storage
from numbajit.tracing.graph import Derivation, Node

if TYPE_CHECKING:
    from numbajit.tracing.capture.memory import Memory


class FrozenStorages:
    """Each keeps an array's node valid: it takes a copy before the array changes."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._storages: weakref.WeakValueDictionary[Node, Storage] = weakref.WeakValueDictionary()

    def of(self, array: Node) -> Storage:
        if (storage := self._storages.get(array)) is None:
            assert array.dtype is not None and array.layout is not None
            storage = Storage(array.attribute, array.dtype, array.layout, array, True)
            storage.readonly = "a gradient needs it"
            self._storages[array] = self._memory.register(storage)
        return storage

    def thawed(self, storage: Storage) -> Storage:
        """Make a frozen storage an ordinary one."""
        self._storages.pop(storage.value, None)
        storage.readonly = None
        return storage

    def within(self, storages: Collection[Storage]) -> list[Storage]:
        """The frozen storages that a write to some storages may change."""
        if not self._storages:
            return []
        slots, is_shared = {storage.slot for storage in storages}, self._memory.is_shared
        if any(map(is_shared, storages)):
            slots |= {storage.slot for storage in self._memory.held() if is_shared(storage)}
        return [each for each in self._storages.values() if each.slot in slots]

    def preserve(self, storages: Collection[Storage]) -> None:
        """Before code outside the graph changes some storages: copy what is frozen in them."""
        if changing := self.within(storages):
            self._memory.flush([], changing=changing)

    def redirect(self, copy: Storage) -> None:
        """Have a frozen node name its copy. The array's own storage gets a new node."""
        node = copy.value
        for storage in self._memory.held():
            if storage.value is node and storage.exists:
                storage.settle()
                storage.value.derivation = Derivation("same", (node,))
        node.attribute, node.layout, copy.exists = copy.slot, copy.layout, True
