"""Integers that only the arrays' shapes and the loops' positions decide, as nested lists.

    ["extent", array, axis]                          an extent of an argument
    ["start" or "stop" or "length", extent, size]    of any slice of a loop
    ["any"]                                          an integer of which nothing is known
    [name, *operands]                                an operation of the kernel IR

The compiler knows no shapes, so it asks the planner *questions* about such formulas.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

Formula = Any
Shapes = Sequence[Sequence[int]]

OPERATIONS = frozenset({"add", "sub", "mul", "floordiv", "mod", "min", "max", "lt", "le", "select"})


def bounds(formula: Formula, shapes: Shapes) -> tuple[int, int]:
    """Every value that a formula takes is within these."""
    if isinstance(formula, int):
        return formula, formula
    name, *operands = formula
    if name == "any":
        return -1 << 63, 1 << 63
    if name == "extent":
        return (shapes[operands[0]][operands[1]],) * 2
    (a, b), (c, d), *rest = (bounds(operand, shapes) for operand in operands)
    match name:
        case "start":
            return 0, max(b - 1, 0) // c * c
        case "stop":
            return max(min(a, c), 0), max(b, 0)
        case "length":
            return 1, c
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "lt":
            return int(b < c), int(a < d)
        case "le":
            return int(b <= c), int(a <= d)
        case "select":
            ends = [*(c, d) * b, *rest[0] * (not a)]
        case "mul":
            ends = [a * c, a * d, b * c, b * d]
        case "floordiv":
            ends = [a // c, a // d, b // c, b // d] if c > 0 else [min(a, -b, 0), max(b, -a, 0)]
        case _:
            ends = [a % c] if a == b and c == d != 0 else [min(c + 1, 0), max(d - 1, 0)]
    return min(ends), max(ends)


def is_fixed(formula: Formula) -> bool:
    """Whether the shapes alone decide it."""
    if not isinstance(formula, list):
        return formula is not None
    return formula[0] == "extent" or (formula[0] in OPERATIONS and all(map(is_fixed, formula[1:])))


def divisor(formula: Formula, shapes: Shapes) -> int:
    """It divides every value that a formula takes. 0 stands for any number."""
    low, high = bounds(formula, shapes)
    if low == high:
        return abs(low)
    name, *operands = formula
    if name == "start":
        return int(operands[1])
    found = [divisor(operand, shapes) for operand in operands]
    if name == "mul":
        return math.prod(found)
    return math.gcd(*found) if name in ("stop", "length", "add", "sub", "min", "max") else 1


def answer(question: Sequence[Any], shapes: Shapes) -> Any:
    """The answer to any question but for a size. Each new one compiles a kernel."""
    match question:
        case ["bounds", formula]:
            return list(bounds(formula, shapes))
        case ["ordered", *chain]:
            ranges = [bounds(formula, shapes) for formula in chain]
            return all(low[1] <= high[0] for low, high in itertools.pairwise(ranges))
        case ["divisor", formula, size]:
            found = divisor(formula, shapes)
            return size if found % size == 0 else math.gcd(found, size, 16)
    raise AssertionError(question)
