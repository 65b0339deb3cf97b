"""Which tiles get memory of their own. Any other is computed inside the loops that use it."""

from __future__ import annotations

import math
from collections import defaultdict

from numbajit.compiler.ir.graph import Operand, Operation
from numbajit.tile.ir import is_tile, kind_of
from numbajit.tile.program import ACCESSES, TileProgram

_INDEXED = *ACCESSES, "take", "put"


def stored_tiles(program: TileProgram) -> set[Operand]:
    # None stands for a jump.
    users: dict[Operand, list[Operation | None]] = defaultdict(list)
    for block in program.graph.blocks:
        for step in block.operations:
            for operand in dict.fromkeys(step.operands):
                users[operand].append(step)
        for operand in block.terminator.operands:
            users[operand].append(None)

    def evaluations(tile: Operand, depth: int) -> int:
        """Over 1 if its elements would be computed again and again."""
        count = 0
        for user in users[tile]:
            if user is None:
                count += 1
            elif kind_of(user) == "view":
                count += evaluations(user.results[0], depth)
            else:
                is_broadcast = _elements_of(user) > math.prod(tile.type.sizes)
                count += 2 if is_broadcast or program.depth(user) > depth else 1
        return count

    def is_stored(tile: Operand) -> bool:
        step = program.definitions.get(tile)
        if step is None or (kind := kind_of(step)) in ("reduce", "scan", "dot", "put"):
            return True
        if kind == "load":  # a later store must not change it
            return step.attribute.detail.array in program.written
        if kind not in ("map", "take") or not any(map(is_tile, step.operands)):
            return False
        return len(step.results) > 1 or evaluations(tile, program.depth(step)) > 1

    return set(filter(is_stored, program.tiles()))


def _elements_of(step: Operation) -> int:
    """How many elements a step goes over, if it broadcasts its operands."""
    if (kind := kind_of(step)) == "map":
        return math.prod(step.results[0].type.sizes)
    return math.prod(step.attribute.detail.sizes) if kind in _INDEXED else 1
