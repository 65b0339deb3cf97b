"""Finds the loops in a code object, and the variables that are dead at the head of each."""

from __future__ import annotations

import dis
import inspect
import itertools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_ENDINGS = "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"
_PLAIN_JUMPS = "JUMP_FORWARD", "JUMP_BACKWARD"
_READERS_OF_FRAMES = {"locals", "vars", "eval", "exec", "_getframe", "currentframe", "breakpoint"}


class CodeLoop(NamedTuple):
    # Offsets in the original code.
    start: int
    end: int
    has_iterator: bool
    # The variable that takes each item, if no turn reads it.
    unread: str | None
    # The variables that nothing reads, from the head of the loop on, before it assigns them.
    dead: frozenset[str]
    # Whether no other code runs between its turns, as it may in a generator.
    is_closed: bool


def loops_of(code: CodeType) -> Iterator[CodeLoop]:
    listing: Any = dis.Bytecode(code)
    instructions = list(listing)
    # From Python 3.12 on, handlers follow the code that they guard, and jump back into it.
    handlers = [entry.target for entry in listing.exception_entries]
    cold = min(handlers if sys.version_info >= (3, 12) else (), default=len(code.co_code))
    ends = [each.offset for each in instructions[1:]] + [len(code.co_code)]
    jumps = [
        (each.argval, end)
        for each, end in zip(instructions, ends, strict=True)
        if "BACKWARD" in each.opname and "NO_INTERRUPT" not in each.opname and each.offset < cold
    ]
    if not jumps:
        return
    is_closed = not code.co_flags & _RESUMABLE
    is_visible = not _READERS_OF_FRAMES.isdisjoint(code.co_names)
    variables = frozenset(() if is_visible else code.co_varnames) - {*code.co_cellvars}
    live = _live_variables(instructions, ends, listing.exception_entries)
    for start, end in dict(jumps).items():
        head, store, *_ = (
            each for each in instructions if each.offset >= start and each.opname != "EXTENDED_ARG"
        )
        if head.opname == "FOR_ITER":
            turn = (x for x in instructions if start <= x.offset < head.argval or x.offset >= cold)
            unread = (_accesses(store)[1] & variables).difference(*(_accesses(x)[0] for x in turn))
            name = min(unread) if len(unread) == 1 else None
            yield CodeLoop(start, head.argval, True, name, variables - live[start], is_closed)
            continue
        for target, later_end in jumps:  # `continue` goes to an earlier test than the last line
            end = max(end, later_end) if start <= target < end else end
        yield CodeLoop(start, end, False, None, variables - live[start], is_closed)


def _accesses(instruction: dis.Instruction) -> tuple[set[str], set[str]]:
    """The local variables that it reads, and those that it assigns."""
    name, value = instruction.opname, instruction.argval
    if "_FAST" not in name:
        return set(), set()
    names: Any = (value,) if isinstance(value, str) else value
    if name == "STORE_FAST_LOAD_FAST":
        return {names[1]}, {names[0]}
    return (set(), {*names}) if name.startswith("STORE") else ({*names}, set())


def _live_variables(
    instructions: list[dis.Instruction], ends: list[int], handlers: Any
) -> dict[int, set[str]]:
    """By offset, the variables that may be read from there on before they are assigned."""
    live = {each.offset: set[str]() for each in instructions}
    steps = []
    for each, end in zip(instructions, ends, strict=True):
        falls = each.opname not in _ENDINGS and not each.opname.startswith(_PLAIN_JUMPS)
        following = [end] * (falls and end in live) + [each.argval] * (each.opcode in dis.hasjrel)
        caught = [entry.target for entry in handlers if entry.start <= each.offset < entry.end]
        steps.append((each.offset, *_accesses(each), following, caught))
    total = -1
    while total != (total := sum(map(len, live.values()))):
        for offset, reads, writes, following, caught in reversed(steps):
            live[offset] |= {*itertools.chain(*map(live.__getitem__, following))} - writes
            live[offset].update(reads, *map(live.__getitem__, caught))
    return live
