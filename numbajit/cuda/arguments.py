"""Copies a launch's NumPy arguments to the device, and afterwards back."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from numbajit.arrays.libraries import library_of
from numbajit.cuda.devicearray import DeviceNDArray, copied, on_host
from numbajit.cuda.host_arrays import in_place
from numbajit.cuda.streams import wait_for
from numbajit.primitives.records import Record, fields_of


class InOut:
    """Marks a NumPy argument that is copied to the device and back, as an unmarked one is."""

    copies_in = copies_out = True

    def __init__(self, value: Any) -> None:
        self.value = value


class In(InOut):
    """Marks a NumPy argument that is not copied back from the device."""

    copies_out = False


class Out(InOut):
    """Marks a NumPy argument that is not copied to the device."""

    copies_in = False


_ON_THE_HOST = np.ndarray, np.void, InOut


def has_host_data(values: tuple[Any, ...]) -> bool:
    return any(
        has_host_data(value) if isinstance(value, tuple) else isinstance(value, _ON_THE_HOST)
        for value in values
    )


class Staged:
    """The arguments of one launch, with a device array for each NumPy array."""

    def __init__(self, given: tuple[Any, ...], stream: int) -> None:
        self._stream = stream
        # For each array among the arguments: its copy and where that goes back to, or None.
        self._returns: list[tuple[DeviceNDArray, np.ndarray[Any, Any]] | None] = []
        self.arguments = tuple(map(self._staged, given))

    def _staged(self, given: Any) -> Any:
        hint = given if isinstance(given, InOut) else InOut(given)
        if isinstance(value := hint.value, tuple):
            items = [self._staged(type(hint)(x) if hint is given else x) for x in value]
            return tuple.__new__(type(value), items)
        if isinstance(value, Record):
            return value._make([*map(self._staged, fields_of(value))])
        if isinstance(value, np.void):  # a record, which Numba passes by reference
            value = value[...]
        if not isinstance(value, np.ndarray):
            self._returns += [None] * bool(library_of(value))
            return value
        if (shared := in_place(value)) is not None:
            self._returns.append(None)
            return shared
        copy = copied(on_host(value, "An argument"), self._stream, hint.copies_in)
        if hint.copies_out and not value.flags.writeable:
            copy.forbid_writes()
        self._returns.append((copy, value) if hint.copies_out else None)
        return copy

    def copy_back(self, written: Collection[int]) -> None:
        """`written` has the numbers of the arrays that the kernel may have written."""
        for number, pair in enumerate(self._returns):
            if pair and number in written and pair[1].flags.writeable:
                pair[0].copy_to_host(pair[1], self._stream)
        if any(self._returns):  # pinned memory is copied in the background
            wait_for(self._stream)
