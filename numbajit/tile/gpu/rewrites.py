"""Rewrites the usual ways of spelling a loop of products into the one that runs best."""

from __future__ import annotations

import operator

import numpy as np

from numbajit.compiler.frontend.values import known
from numbajit.compiler.ir.graph import Block, Jump, Operand, Operation
from numbajit.primitives.internal import assign_as
from numbajit.tile.gpu import products
from numbajit.tile.ir import is_tile, kind_of
from numbajit.tile.program import TileLoop, TileProgram


def rewrite(program: TileProgram) -> None:
    for step in list(program.steps("map")):
        _add_in_place(program, step)
    operands = [x for step in program.steps("dot") for x in step.operands[:2]]
    for operand in operands:
        load = program.definitions.get(products.source_of(program, operand)[0])
        if load and kind_of(load) == "load" and load.attribute.detail.array not in program.written:
            for loop in sorted(program.loops, key=lambda loop: len(loop.blocks)):
                _hoist(program, load, loop)


def _is_zeros(program: TileProgram, tile: Operand) -> bool:
    if (step := program.definitions.get(tile)) is None or kind_of(step) != "map":
        return False
    detail = step.attribute.detail
    return known(detail.function) is assign_as and known(detail.arguments.items[0]) == 0


def _add_in_place(program: TileProgram, step: Operation) -> None:
    """`total + dot(a, b)` becomes `dot(a, b, total)`, which needs half the registers."""
    tiles, block = [*filter(is_tile, step.operands)], program.homes[step]
    is_sum = known(step.attribute.detail.function) in (operator.add, operator.iadd, np.add)
    if not is_sum or [tile.type for tile in tiles] != [step.results[0].type] * 2:
        return
    for total, term in tiles, tiles[::-1]:
        product = program.definitions.get(term)
        if total in program.definitions or product is None or kind_of(product) != "dot":
            continue
        users = (x for each in program.graph.blocks for x in (*each.operations, each.terminator))
        is_own = sum(x.operands.count(term) for x in users) == 1 and program.homes[product] is block
        if is_own and _is_zeros(program, product.operands[2]):
            step.operands = [*product.operands[:2], total, *product.operands[3:]]
            step.attribute = product.attribute
            block.operations.remove(product)


def _hoist(program: TileProgram, load: Operation, loop: TileLoop) -> None:
    """Move a load out of a loop whose every pass begins by reading the same view."""

    def is_first(block: Block) -> bool:
        # After a branch, a test may have been what keeps the view inside the array.
        first, *others = program.predecessors[block]
        is_straight = isinstance(first.terminator, Jump) and not others
        return is_first(first) if is_straight else first is loop.header and not others

    home = program.homes[load]
    if not loop.turn or loop is program.grid or home not in loop.blocks or not is_first(home):
        return
    own = {x for block in loop.blocks for x in block.parameters}
    own |= {x for block in loop.blocks for step in block.operations for x in step.results}
    entry, *others = (x for x in program.predecessors[loop.header] if x not in loop.blocks)
    if not others and own.isdisjoint(load.operands):
        home.operations.remove(load)
        entry.operations.append(load)
        program.homes[load] = entry
