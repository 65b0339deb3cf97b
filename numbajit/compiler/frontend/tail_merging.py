"""Undoes an optimisation of Python's that would change where paths meet, and so their types.

From 3.12 on, a jump to a function's last few instructions becomes a copy of them.
"""

from __future__ import annotations

import dis
import itertools
from types import CodeType

_EXITS = frozenset({"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS"})
_UNIT = 2  # the bytes in an instruction


def rejoined(code: CodeType) -> CodeType:
    """The same code, with each copied ending replaced by a jump to the last copy."""
    instructions = list(dis.get_instructions(code))
    exits = [number for number, each in enumerate(instructions) if each.opname in _EXITS]
    rewritten, done = bytearray(code.co_code), set()
    for original, copy in itertools.combinations(reversed(exits), 2):
        length = _common_length(instructions, copy, original)
        if length < 2 or copy in done:
            continue
        start, target = (instructions[end - length + 1].offset for end in (copy, original))
        high, low = divmod((target - start) // _UNIT - 2, 256)
        if high < 256:
            jump = [dis.opmap["EXTENDED_ARG"], high, dis.opmap["JUMP_FORWARD"], low]
            padding = (instructions[copy].offset + _UNIT - start - len(jump)) // _UNIT
            rewritten[start : instructions[copy].offset + _UNIT] = (
                jump + [dis.opmap["NOP"], 0] * padding
            )
            done.add(copy)
    return code.replace(co_code=bytes(rewritten)) if done else code


def _common_length(instructions: list[dis.Instruction], first: int, second: int) -> int:
    """How many instructions up to these two come from the same characters of the source."""
    for length in range(first + 1):
        one, other = instructions[first - length], instructions[second - length]
        is_located = one.positions is not None and one.positions.col_offset is not None
        is_same = (one.opcode, one.arg, one.positions) == (other.opcode, other.arg, other.positions)
        if not (is_located and is_same) or one.opcode in dis.hasjrel:
            return length
        if one.is_jump_target or other.is_jump_target:
            return length + 1
    return first + 1
