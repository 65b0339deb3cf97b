"""Notes, for the user to read, the types that each line assigns and where float64 is used.

Notes are tied to the graph's blocks and operations. Those of a loop's trial passes, and of dead
code, so go when the graph drops that code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from numbajit.compiler.frontend import listings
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
from numbajit.compiler.ir.builder import Builder
from numbajit.compiler.ir.graph import Block, Operand, Operation, Variable
from numbajit.compiler.ir.operations import MATH
from numbajit.dtypes import float64
from numbajit.errors import Location
from numbajit.reports.details import Listing
from numbajit.request import ArraySpec, Spec, leaves

# Converting is left out: every Python float that is passed to a kernel arrives as a float64.
_ARITHMETIC = {"add", "sub", "mul", "div", "ldexp", "atomic_add", "call", "ptx", *MATH}
_LONGEST_SPELLED_TUPLE = 3


class AnnotatingBuilder(Builder):
    """`locations` gives the user's lines that are being compiled, outermost first."""

    def __init__(self, mode: str, locations: Callable[[], tuple[Location, ...]]) -> None:
        super().__init__(mode)
        self._locations = locations
        self._functions: list[tuple[Block, CodeType]] = []
        self._assigned: list[tuple[Block, CodeType, int | None, str, Value]] = []
        self._in_float64: dict[Operation, Location] = {}

    def emit(
        self, name: str, operands: Sequence[Operand], types: Sequence[Any], attribute: Any = None
    ) -> list[Variable]:
        results = super().emit(name, operands, types, attribute)
        if float64 in types and name in _ARITHMETIC and (locations := self._locations()):
            self._in_float64[self.block.operations[-1]] = locations[-1]
        return results

    def note_call(self, code: CodeType, arguments: dict[str, Value]) -> None:
        self._functions.append((self.block, code))
        self._assigned += ((self.block, code, None, *pair) for pair in arguments.items())

    def note_assignment(self, code: CodeType, line: int, name: str, value: Value) -> None:
        self._assigned.append((self.block, code, line, name, value))

    def listings(self) -> tuple[Listing, ...]:
        kept = set(self.graph.blocks)
        assignments = [
            Assignment(code, line, name, _spelled(value))
            for block, code, line, name, value in self._assigned
            if block in kept
        ]
        functions = [code for block, code in self._functions if block in kept]
        return listings.annotated(functions, assignments)

    def widening_lines(
        self, arguments: tuple[Spec, ...], written: Sequence[int]
    ) -> tuple[Location, ...]:
        """The lines that compute in float64, if the kernel's data is narrower."""
        if not (self._in_float64 and self._has_narrow_data(arguments, written)):
            return ()
        steps = (step for block in self.graph.blocks for step in block.operations)
        return tuple(sorted(set(filter(None, map(self._in_float64.get, steps)))))

    def _has_narrow_data(self, arguments: tuple[Spec, ...], written: Sequence[int]) -> bool:
        # The result of an elementwise function, which its code never sees as an array, does not
        # count: it may be float64 through the very mistake that is looked for.
        seen = {buffer for *_, value in self._assigned for buffer in _buffers(value)}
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
    if isinstance(value, Tuple) and is_tuple(value):
        items = [_spelled(item) for item in value.items]
        name = "" if value.kind is tuple else value.kind.__name__
        if len(items) > _LONGEST_SPELLED_TUPLE and len(set(items)) == 1:
            return f"{name}({len(items)} × {items[0]})"
        return f"{name}({', '.join(items)})"
    return describe(value).removeprefix("a ").removeprefix("an ").removeprefix("the ")
