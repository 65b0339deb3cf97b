"""Rewrites a code object one instruction at a time, and keeps its jumps, handlers and lines."""

from __future__ import annotations

import dis
import itertools
import opcode
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

_MORE_STACK = 6
_LONG_LOCATION, _NO_LOCATION, _MOST_UNITS_IN_A_LOCATION = 14, 15, 8
_JUMP_IF_FALSE = "POP_JUMP_IF_FALSE" if sys.version_info >= (3, 12) else "POP_JUMP_FORWARD_IF_FALSE"


class Opcode(NamedTuple):
    name: str
    argument: int = 0
    # For a jump: the offset in the original code that it goes to, or another label.
    target: Hashable = None

    @classmethod
    def of(cls, instruction: dis.Instruction) -> Opcode:
        target = instruction.argval if instruction.opcode in dis.hasjrel else None
        return cls(instruction.opname, instruction.arg or 0, target)

    @property
    def units(self) -> int:
        """Its length in two-byte units, with its prefixes and its inline cache."""
        caches: Any = opcode._inline_cache_entries  # type: ignore[attr-defined]
        is_by_name = isinstance(caches, dict)
        cached = caches.get(self.name, 0) if is_by_name else caches[dis.opmap[self.name]]
        return self.prefixes + 1 + cached

    @property
    def prefixes(self) -> int:
        return max(self.argument.bit_length() - 1, 0) // 8

    def encoded(self) -> bytes:
        *high, low = self.argument.to_bytes(self.prefixes + 1)
        words = [byte for part in high for byte in (dis.EXTENDED_ARG, part)]
        return bytes([*words, dis.opmap[self.name], low]).ljust(2 * self.units, b"\0")


class Detachable(NamedTuple):
    """A stretch of code that also gets a copy as it is, which runs if `test` leaves True."""

    end: int
    test: Sequence[Opcode]


def rewritten(
    code: CodeType,
    expand: Callable[[dis.Instruction], Sequence[Opcode]],
    constants: list[Any],
    detachable: Mapping[int, Detachable],
) -> CodeType:
    """`expand` gives what replaces an instruction, and may add to `constants`.

    A detachable stretch's copy lies before the stretch, so every jump keeps its direction.
    """
    listing = dis.Bytecode(code)
    instructions, entries = list(listing), listing.exception_entries  # type: ignore[attr-defined]
    opcodes, positions, handlers = list[Opcode](), list[Any](), list[Any]()
    firsts: dict[Hashable, int] = {}

    def add(
        source: dis.Instruction, new: Sequence[Opcode], label: Callable[[Any], Hashable]
    ) -> None:
        own = (e for e in entries if e.start <= source.offset < e.end)
        handler = next(((label(e.target), e.depth << 1 | e.lasti) for e in own), None)
        opcodes.extend(each._replace(target=label(each.target)) for each in new)
        positions.extend([source.positions] * len(new))
        handlers.extend([handler] * len(new))

    def add_copy(first: dis.Instruction, end: int, test: Sequence[Opcode]) -> None:
        start = first.offset

        def label(at: Any) -> Hashable:
            return (start, at) if at is not None and start <= at < end else at

        add(first, [*test, Opcode(_JUMP_IF_FALSE, 0, (start, None))], _as_it_is)
        for each in (each for each in instructions if start <= each.offset < end):
            firsts[start, each.offset] = len(opcodes)
            add(each, [Opcode.of(each)] * (each.opname != "EXTENDED_ARG"), label)
        add(first, [Opcode("JUMP_FORWARD", 0, end)], _as_it_is)
        firsts[start, None] = len(opcodes)

    for instruction in instructions:
        firsts[instruction.offset] = len(opcodes)
        if instruction.offset in detachable:
            add_copy(instruction, *detachable[instruction.offset])
        if instruction.opname != "EXTENDED_ARG":
            add(instruction, expand(instruction), _as_it_is)
    firsts[len(code.co_code)] = len(opcodes)
    starts: list[int] = []
    # A jump that needs another prefix moves all that follows it.
    while starts != (starts := [0, *itertools.accumulate(each.units for each in opcodes)]):
        for number, each in enumerate(opcodes):
            if each.target is not None:
                distance = starts[firsts[each.target]] - starts[number + 1]
                opcodes[number] = each._replace(argument=abs(distance))
    table = bytearray()
    for handler, group in itertools.groupby(range(len(opcodes)), handlers.__getitem__):
        if handler:
            numbers = list(group)
            start, end = starts[numbers[0]], starts[numbers[-1] + 1]
            table += _handler(start, end - start, starts[firsts[handler[0]]], handler[1])
    return code.replace(
        co_code=b"".join(each.encoded() for each in opcodes),
        co_consts=tuple(constants),
        co_stacksize=code.co_stacksize + _MORE_STACK,
        co_exceptiontable=bytes(table),
        co_linetable=bytes(_locations(code.co_firstlineno, opcodes, positions)),
    )


def _as_it_is(label: Hashable) -> Hashable:
    return label


def _digits(number: int) -> list[int]:
    """In base 64, the lowest first."""
    return [number >> shift & 63 for shift in range(0, max(number.bit_length(), 1), 6)]


def _continued(digits: list[int]) -> list[int]:
    return [digit | 64 for digit in digits[:-1]] + digits[-1:]


def _handler(*fields: int) -> bytes:
    first, *rest = (byte for field in fields for byte in _continued(_digits(field)[::-1]))
    return bytes([first | 128, *rest])


def _locations(line: int, opcodes: list[Opcode], positions: list[Any]) -> Iterator[int]:
    for each, (first, last, column, end_column) in zip(opcodes, positions, strict=True):
        for left in range(each.units, 0, -_MOST_UNITS_IN_A_LOCATION):
            form = _NO_LOCATION if first is None else _LONG_LOCATION
            yield 128 | form << 3 | min(left, _MOST_UNITS_IN_A_LOCATION) - 1
            if first is not None:
                columns = (0 if at is None else at + 1 for at in (column, end_column))
                step = abs(first - line) << 1 | (first < line)
                for field in (step, (last or first) - first, *columns):
                    yield from _continued(_digits(field))
                line = first
