"""Rewrites a code object one instruction at a time, and keeps its jumps, handlers and lines."""

from __future__ import annotations

import dis
import itertools
import opcode
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

_MORE_STACK = 6
_LONG_LOCATION, _NO_LOCATION, _MOST_UNITS_IN_A_LOCATION = 14, 15, 8


class Opcode(NamedTuple):
    name: str
    argument: int = 0
    # For a jump: the offset in the original code that it goes to.
    target: int | None = None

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


def rewritten(
    code: CodeType, expand: Callable[[dis.Instruction], Sequence[Opcode]], constants: list[Any]
) -> CodeType:
    """`expand` gives what replaces an instruction, and may add to `constants`."""
    listing, opcodes, positions, firsts = dis.Bytecode(code), list[Opcode](), [], {}
    for instruction in listing:
        firsts[instruction.offset] = len(opcodes)
        if instruction.opname != "EXTENDED_ARG":
            opcodes += (replacement := expand(instruction))
            positions += [instruction.positions] * len(replacement)
    firsts[len(code.co_code)] = len(opcodes)
    starts: list[int] = []
    # A jump that needs another prefix moves all that follows it.
    while starts != (starts := [0, *itertools.accumulate(each.units for each in opcodes)]):
        for number, each in enumerate(opcodes):
            if each.target is not None:
                distance = starts[firsts[each.target]] - starts[number + 1]
                opcodes[number] = each._replace(argument=abs(distance))
    handlers = bytearray()
    for entry in listing.exception_entries:  # type: ignore[attr-defined]
        start, end, target = (starts[firsts[at]] for at in (entry.start, entry.end, entry.target))
        handlers += _handler(start, end - start, target, entry.depth << 1 | entry.lasti)
    return code.replace(
        co_code=b"".join(each.encoded() for each in opcodes),
        co_consts=tuple(constants),
        co_stacksize=code.co_stacksize + _MORE_STACK,
        co_exceptiontable=bytes(handlers),
        co_linetable=bytes(_locations(code.co_firstlineno, opcodes, positions)),
    )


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
