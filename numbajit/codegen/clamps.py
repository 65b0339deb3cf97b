"""Keeps ptxas from a wrong comparison.

Releases 12.9 to 13.3 merge `max(min(a, b), 0)` of int32 and its test for equality with `a` or `b`
into one instruction, whose predicate is something else. The same goes for two maxima.
"""

from __future__ import annotations

import re

_EXTREME = re.compile(r"\b(?:min|max)\.s32\s+(%\w+), ([^,]+), ([^;]+);")
_EQUALITY = re.compile(r"\bsetp\.(?:eq|ne)\.[bsu]32\s+%\w+, ([^,]+), ([^;]+);")
_AT_LEAST_ZERO = re.compile(r"\bmax\.s32\s+(%\w+), (%\w+), 0;")


def with_safe_clamps(ptx: str) -> str:
    """The same PTX, in which a shift and a mask take the place of each such `max`."""
    operands = {result: pair for result, *pair in _EXTREME.findall(ptx)}
    compared = {frozenset(pair) for pair in _EQUALITY.findall(ptx)}

    def rewritten(match: re.Match[str]) -> str:
        result, inner = match.groups()
        if not any({result, operand} in compared for operand in operands.get(inner, ())):
            return match[0]
        mask = f"shr.s32 sign, {inner}, 31; not.b32 sign, sign;"
        return f"{{ .reg .b32 sign; {mask} and.b32 {result}, {inner}, sign; }}"

    return _AT_LEAST_ZERO.sub(rewritten, ptx)
