"""What a list that cannot change can do, given its length and its items."""

from __future__ import annotations

from typing import Any

from numbajit.dataframe.language import identity
from numbajit.dataframe.language.strings import is_string, whole
from numbajit.primitives.records import Record, staged


def span(index: slice, length: int) -> tuple[int, int, int]:
    """The first position, the count and the step that a slice takes."""
    step = 1 if index.step is None else whole(index.step)
    if step == 0:
        raise ValueError("The step of a slice must not be zero.")
    least = -1 if step < 0 else 0

    def clipped(bound: Any, default: int) -> int:
        if bound is None:
            return default
        return max(least, min(whole(bound) + (length if bound < 0 else 0), length + least))

    first = clipped(index.start, length - 1 if step < 0 else 0)
    return first, len(range(first, clipped(index.stop, -1 if step < 0 else length), step)), step


@staged
def _is_a_list(value: Any) -> bool:
    return getattr(type(value), "_is_list", False) is True


def are_equal(first: Any, second: Any) -> bool:
    """Whether two items match, where a string is simply unequal to anything else."""
    return is_string(first) == is_string(second) and identity.is_same_item(first, second)


class FrozenList(Record):
    _is_list = True

    def __len__(self) -> int:
        raise NotImplementedError

    def _item(self, position: int) -> Any:
        raise NotImplementedError

    def _slice(self, first: int, count: int, step: int) -> Any:
        raise NotImplementedError

    def _is_item(self, position: int, wanted: Any) -> Any:
        return are_equal(self._item(position), wanted)

    def _position(self, wanted: Any) -> int:
        for position in range(len(self)):
            if self._is_item(position, wanted):
                return position
        return -1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._slice(*span(index, len(self)))
        if not -len(self) <= whole(index) < len(self):
            raise IndexError(f"Index {index} is out of range for a size of {len(self)}.")
        return self._item(whole(index) + (len(self) if index < 0 else 0))

    def __contains__(self, wanted: Any) -> bool:
        return self._position(wanted) >= 0

    def __eq__(self, other: Any) -> Any:
        if not _is_a_list(other):
            return NotImplemented
        for position in range(min(len(self), len(other))):
            if not are_equal(self._item(position), other[position]):
                return False
        return len(self) == len(other)

    def index(self, wanted: Any) -> int:
        if (position := self._position(wanted)) < 0:
            raise ValueError("The item is not in the list.")
        return position

    def count(self, wanted: Any) -> int:
        total = 0
        for position in range(len(self)):
            total += self._is_item(position, wanted)
        return total

    def copy(self) -> Any:
        return self
