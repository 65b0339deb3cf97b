"""Decides which loads run ahead of their products, how they copy, and how many stages they get.

A *producer* runs the kernel's control flow a second time, with only those loads. Each load fills a
ring of stages in shared memory, and the threads that compute give a stage back after its last use.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from numbajit.compiler.frontend.values import Array
from numbajit.compiler.ir.graph import Block, Jump, Operand, Operation, multiple_of
from numbajit.driver.tensor_maps import CHUNK, LONGEST_BOX
from numbajit.tile.gpu import layouts, products
from numbajit.tile.gpu.products import TileProduct
from numbajit.tile.gpu.shared_tiles import SharedLayout
from numbajit.tile.ir import Access, is_tile, kind_of, moved_tile
from numbajit.tile.program import TileProgram
from numbajit.toolkit import compute_capability


@dataclass
class PipelinedLoad:
    step: Operation
    major: int
    uses_tma: bool
    # Each product that reads it, which operand it is there, and the tile's axis that is K.
    users: list[tuple[Operation, int, int]]
    layout: SharedLayout = None  # type: ignore[assignment]
    stages: int = 1
    # How many blocks of a cluster read the same tile. Each loads a part of its rows for all.
    blocks: int = 1

    def lay_out(self, plans: dict[Operation, TileProduct]) -> None:
        sides = []
        for step, number, depth in self.users:
            rows, k = plans[step].sizes[number], plans[step].sizes[2]
            sides.append((rows, k) if depth else (k, rows))
        sizes = tuple(max(each) for each in zip(*sides, strict=True))
        sizes = sizes if self.uses_tma else layouts.padded(sizes)
        self.layout = SharedLayout(moved_tile(self.step).dtype, sizes, self.major)

    @property
    def box_rows(self) -> int:
        rows = self.layout.rows // self.blocks
        return rows if rows <= LONGEST_BOX else math.gcd(rows, LONGEST_BOX)

    @property
    def sources(self) -> list[int]:
        return map_axes(self.step.attribute.detail, self.major)


def map_axes(access: Access, major: int) -> list[int]:
    """An array's axes in the order of its tensor map's: the tile's two, and the others."""
    axes = [term.axis for term in access.terms]
    own = [axes.index(axis) for axis in (major, 1 - major)]
    return own + [source for source in reversed(range(len(axes))) if source not in own]


def _is_scalar_load(program: TileProgram, step: Operation | None) -> bool:
    """Whether it reads one number, which the producer can read too."""
    if step is None or kind_of(step) != "load" or any(map(is_tile, step.operands)):
        return False
    return not step.attribute.detail.sizes and step.attribute.detail.array not in program.written


def steers(program: TileProgram, values: set[Operand]) -> bool:
    """Whether a branch or an error depends on any of some values."""
    ends = (block.terminator for block in program.graph.blocks)
    return any(not isinstance(end, Jump) and values.intersection(end.operands) for end in ends)


def unknown_to_producer(program: TileProgram) -> set[Operand]:
    def is_unknown(step: Operation) -> bool:
        if kind_of(step) is None:
            return step.has_effect or step.name == "allocate"
        return not (kind_of(step) in ("count", "turn", "item") or _is_scalar_load(program, step))

    steps = (step for block in program.graph.blocks for step in block.operations)
    tiles = (x for block in program.graph.blocks for x in block.parameters if is_tile(x))
    return program.dependents([*tiles, *(x for s in filter(is_unknown, steps) for x in s.results)])


def can_use_tma(program: TileProgram, step: Operation, arch: str) -> bool:
    access = step.attribute.detail
    facts, itemsize = program.context.facts[access.array], moved_tile(step).dtype.itemsize
    steps = [term.step for term in access.terms if term.axis is not None]
    return (
        compute_capability(arch) >= (9, 0)
        and facts.can_be_mapped
        and program.unit_axis(access) is not None
        and steps == [1, 1]
        and multiple_of(step.operands[facts.unit_axis]) * itemsize % CHUNK == 0
    )


def pipelined_loads(
    program: TileProgram, arch: str, unknown: set[Operand]
) -> dict[Operand, PipelinedLoad]:
    """None if the two kinds of threads might part ways, as one would then wait for ever."""
    if (
        compute_capability(arch) < (8, 0)
        or steers(program, unknown)
        or any(step.attribute.detail.is_guarded for step in program.steps("map"))
    ):
        return {}
    found: dict[Operand, PipelinedLoad] = {}
    for product in program.steps("dot"):
        for number, operand in enumerate(product.operands[:2]):
            tile, is_transposed = products.source_of(program, operand)
            step, depth = program.definitions.get(tile), (1 - number) ^ is_transposed
            if step is None or kind_of(step) != "load" or unknown.intersection(step.operands):
                continue
            array = step.attribute.detail.array
            if array in program.written or not isinstance(program.context.arrays[array], Array):
                continue
            unit = program.unit_axis(step.attribute.detail)
            load = PipelinedLoad(
                step, depth if unit is None else unit, can_use_tma(program, step, arch), []
            )
            found.setdefault(tile, load).users.append((product, number, depth))
    return found


def last_uses(program: TileProgram, load: PipelinedLoad) -> list[Operation | Block]:
    """The products after which a stage is free, and the blocks at whose start it is."""
    home, users = program.homes[load.step], {step for step, *_ in load.users}
    waiting, needed = [program.homes[step] for step in users], set()
    while waiting:
        if (block := waiting.pop()) not in needed and block is not home:
            needed.add(block)
            waiting += program.predecessors[block]
    found: list[Operation | Block] = []
    for block in program.graph.blocks:
        if block in needed or block is home:
            if needed.intersection(block.successors()):
                found += [to for to in block.successors() if to not in needed]
            else:
                found += [step for step in block.operations if step in users][-1:]
    return found


def deal_stages(loads: list[PipelinedLoad], depths: list[int], room: int, most: int) -> None:
    """The innermost loads get all the stages that fit, and then the others a second one."""
    deepest = max(depths, default=0)
    inner = [load for load, depth in zip(loads, depths, strict=True) if depth == deepest]
    outer = [load for load, depth in zip(loads, depths, strict=True) if depth < deepest]
    room -= sum(load.layout.size_in_bytes for load in loads)
    for group, count in ((inner, 1), (outer, 1), (inner, most - 2)):
        size = sum(load.layout.size_in_bytes for load in group)
        more = max(min(count, room // max(size, 1)), 0)
        room -= more * size
        for load in group:
            load.stages += more
