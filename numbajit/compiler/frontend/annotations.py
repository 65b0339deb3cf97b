"""Notes, for the user to read, the types that each line assigns and where float64 is used.

Notes are tied to the graph's blocks and operations. Those of a loop's trial passes, and of dead
code, so go when the graph drops that code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NamedTuple

from numbajit.compiler.frontend import listings
from numbajit.compiler.frontend.builder import Builder
from numbajit.compiler.frontend.listings import Assignment
from numbajit.compiler.frontend.staging import to_python
from numbajit.compiler.frontend.values import (
    Array,
    Tuple,
    Value,
    constant,
    describe,
    is_tuple,
    known,
)
from numbajit.compiler.ir.graph import Block, Operand, Operation, Variable
from numbajit.compiler.ir.operations import MATH
from numbajit.dtypes import float64
from numbajit.errors import Location
from numbajit.reports.details import Listing
from numbajit.request import ArraySpec, Spec, leaves

# Converting is left out: every Python float that is passed to a kernel arrives as a float64.
_ARITHMETIC = {"add", "sub", "mul", "div", "ldexp", "atomic_add", "call", "ptx", "libdevice", *MATH}
_LONGEST_SPELLED_TUPLE = 3


class _Assigned(NamedTuple):
    code: CodeType
    # None for a call's parameters.
    line: int | None
    values: dict[str, Value]


class _Origin(NamedTuple):
    locations: tuple[Location, ...]


# What a block assigns, the line of an operation in float64, or where an operation comes from.
Note = tuple[Block | Operation, _Assigned | Location | _Origin]


class AnnotatingBuilder(Builder):
    """A builder that takes notes. `locations` gives the user's lines that are being compiled."""

    def __init__(self, mode: str, locations: Callable[[], tuple[Location, ...]]) -> None:
        super().__init__(mode)
        self._locations = locations
        self.notes: list[Note] = []
        # Whether `origins` will be asked for.
        self.notes_origins = False

    def branch(self, condition: Operand) -> tuple[Block, Block]:
        if self.notes_origins:
            self.notes.append((self.block, _Origin(self._locations())))
        return super().branch(condition)

    def origins(self) -> dict[Block | Operation, tuple[Location, ...]]:
        """The user's lines of each operation, and of each block's branch."""
        return {place: fact.locations for place, fact in self.notes if type(fact) is _Origin}

    def emit(
        self, name: str, operands: Sequence[Operand], types: Sequence[Any], attribute: Any = None
    ) -> list[Variable]:
        results = super().emit(name, operands, types, attribute)
        if self.notes_origins:
            self.notes.append((self.block.operations[-1], _Origin(self._locations())))
        if float64 in types and name in _ARITHMETIC and (locations := self._locations()):
            self.notes.append((self.block.operations[-1], locations[-1]))
        return results

    def note_values(self, code: CodeType, line: int | None, values: dict[str, Value]) -> None:
        self.notes.append((self.block, _Assigned(code, line, values)))

    def _assigned(self) -> list[_Assigned]:
        kept = set(self.graph.blocks)
        return [fact for place, fact in self.notes if place in kept and type(fact) is _Assigned]

    def listings(self) -> tuple[Listing, ...]:
        notes = self._assigned()
        assignments = [
            Assignment(code, line, name, _spelled(value))
            for code, line, values in notes
            for name, value in values.items()
        ]
        return listings.annotated([note.code for note in notes if note.line is None], assignments)

    def widening_lines(
        self, arguments: tuple[Spec, ...], written: Sequence[int]
    ) -> tuple[Location, ...]:
        """The lines that compute in float64, if the kernel's data is narrower."""
        lines = {place: fact for place, fact in self.notes if type(fact) is Location}
        if not (lines and self._has_narrow_data(arguments, written)):
            return ()
        steps = (step for block in self.graph.blocks for step in block.operations)
        return tuple(sorted(set(filter(None, map(lines.get, steps)))))

    def _has_narrow_data(self, arguments: tuple[Spec, ...], written: Sequence[int]) -> bool:
        # The result of an elementwise function, which its code never sees as an array, does not
        # count: it may be float64 through the very mistake that is looked for.
        values = (value for note in self._assigned() for value in note.values.values())
        seen = {buffer for value in values for buffer in _buffers(value)}
        types = [
            spec.dtype.real
            for spec in leaves(arguments)
            if isinstance(spec, ArraySpec) and (spec.buffer in seen or spec.buffer not in written)
        ]
        # Beside floats, 64-bit integers are usually indices.
        data = [dtype for dtype in types if dtype.kind == "f"] or types
        return bool(data) and all(dtype.itemsize <= 4 for dtype in data)


def _buffers(value: Value) -> frozenset[int]:
    if isinstance(value, Tuple):
        return frozenset().union(*map(_buffers, value.items))
    return value.buffers if isinstance(value, Array) else frozenset()


def _spelled(value: Value) -> str:
    """A value's type, as briefly as an annotation."""
    if isinstance(value, Array):
        extents = (str(size) if type(size) is int else ":" for size in map(known, value.shape))
        spaces = {"shared " if each.is_shared else "local " for each in value.allocations}
        space = spaces.pop() if len(spaces) == 1 and not value.buffers else ""
        return f"{space}{value.dtype}[{', '.join(extents) or '()'}]"
    if isinstance(value, Tuple) and hasattr(value.kind, "_type_text"):
        return to_python(value)._type_text(lambda field: _spelled(constant(field)))
    if is_tuple(value):
        items = [_spelled(item) for item in value.items]
        name = "" if value.kind is tuple else value.kind.__name__
        if len(items) > _LONGEST_SPELLED_TUPLE and len(set(items)) == 1:
            return f"{name}({len(items)} × {items[0]})"
        return f"{name}({', '.join(items)})"
    return describe(value).removeprefix("a ").removeprefix("an ").removeprefix("the ")
