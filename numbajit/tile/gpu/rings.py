"""The two ends of a pipelined load's ring of stages, and the producer that fills the rings."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from numbajit import dtypes
from numbajit.compiler.frontend.values import Constant, Number, Value
from numbajit.compiler.ir.graph import Literal, Operand, Operation, Variable
from numbajit.compiler.ir.instructions import WIDEST_ACCESS
from numbajit.primitives import asynchronous, control, indexing, internal, sync
from numbajit.request import WARPGROUP
from numbajit.tile.gpu import layouts
from numbajit.tile.gpu.accesses import Pack, ThreadAccess
from numbajit.tile.gpu.layouts import LANE_BITS
from numbajit.tile.gpu.pipeline import PipelinedLoad
from numbajit.tile.gpu.shared_tiles import SWIZZLE_PERIOD, SharedTile
from numbajit.tile.gpu.threads import ThreadCode
from numbajit.tile.ir import is_tile, kind_of
from numbajit.tile.program import TileProgram

# A thread's state: the next stage, its phase, and 1 more than a stage that it has yet to release.
_STAGE, _PHASE, _HELD = range(3)
NARROWEST_COPY, _LOADS_IN_FLIGHT = 4, 16


def _initialise(barriers: Any, stages: int, producers: int, warps: int) -> None:
    """Each stage has a barrier that says it is full. Those that say it is empty follow."""
    for stage in control.range(stages, unroll=False):
        asynchronous.mbarrier_init((barriers, stage), producers)
        asynchronous.mbarrier_init((barriers, stages + stage), warps)


def _acquire(barriers: Any, state: Any, stages: int, is_producer: int) -> int:
    stage, phase = int(state[_STAGE]), int(state[_PHASE])
    asynchronous.mbarrier_wait((barriers, stage + stages * is_producer), phase ^ is_producer, False)
    is_last = stage == stages - 1
    state[_STAGE], state[_PHASE] = control.if_then_else(is_last, 0, stage + 1), phase ^ is_last
    return stage


def _release(barriers: Any, stages: int, blocks: int, stage: int) -> None:
    lane = indexing.lane_id()
    if (lane < blocks) & (stage >= 0):
        block = lane if blocks > 1 else None
        asynchronous.mbarrier_signal((barriers, stages + stage), True, None, block)


def _hold(barriers: Any, state: Any, stages: int, blocks: int, stage: int) -> None:
    _release(barriers, stages, blocks, int(state[_HELD]) - 1)
    state[_HELD] = stage + 1


def _drain(barriers: Any, state: Any, stages: int) -> None:
    for _ in control.range(stages, unroll=False):
        _acquire(barriers, state, stages, 1)


class Ring:
    def __init__(self, code: ThreadCode, load: PipelinedLoad, tensor_map: Value | None) -> None:
        self.load, self.tensor_map = load, tensor_map
        count, dtype = load.stages * load.layout.elements, load.layout.dtype
        self.memory = code.call(internal.reserve_shared, count, dtype, SWIZZLE_PERIOD)
        self.barriers = code.call(internal.reserve_shared, 2 * load.stages, dtypes.int64)
        self.state = code.call(internal.local_zeros, 3, dtypes.int32)
        self.stage: Operand

    def initialise(self, code: ThreadCode, consumers: int) -> None:
        producers = 1 if self.load.uses_tma else WARPGROUP
        warps = self.load.blocks * consumers >> LANE_BITS
        code.call(_initialise, self.barriers, self.load.stages, producers, warps)
        if self.tensor_map:
            code.call(asynchronous.prefetch_tensor_map, self.tensor_map)

    def acquire(self, code: ThreadCode, is_producer: bool) -> SharedTile:
        """Wait for the next stage to be empty, or to be full."""
        found = code.call(_acquire, self.barriers, self.state, self.load.stages, int(is_producer))
        self.stage = code.context.operand(found)
        first = code.integer("mul", self.stage, self.load.layout.elements)
        return SharedTile(code, self.load.layout, self.memory, first)

    def release(self, code: ThreadCode) -> None:
        code.call(sync.syncwarp)
        code.call(_release, self.barriers, self.load.stages, self.load.blocks, self.stage)

    def hold(self, code: ThreadCode, holds: bool) -> None:
        """Release the stage that was held before, and perhaps hold this one."""
        load, stage = self.load, self.stage if holds else -1
        code.call(_hold, self.barriers, self.state, load.stages, load.blocks, stage)

    def drain(self, code: ThreadCode) -> None:
        """A block must outlast the other blocks' arrivals at its barriers."""
        if self.load.blocks > 1:
            code.call(_drain, self.barriers, self.state, self.load.stages)


class Producer(ThreadCode):
    """The program's control flow, with no tiles but the pipelined loads and single numbers."""

    def __init__(
        self, program: TileProgram, rings: dict[Operand, Ring], unknown: set[Operand], fences: bool
    ) -> None:
        super().__init__(program)
        self.rings, self.unknown, self.fences = rings, unknown, fences
        self._numbers: dict[Operand, Number] = {}

    def thread(self) -> Operand:
        return self.integer("and", super().thread(), WARPGROUP - 1)

    def run(self) -> None:
        super().run()
        for ring in self.rings.values():
            ring.drain(self)

    def parameters(self, tile: Variable) -> list[Variable]:
        return []

    def passed(self, pairs: Sequence[tuple[Variable, Operand]]) -> list[list[Operand]]:
        return [[] for _ in pairs]

    def lower(self, step: Operation) -> None:
        kind = kind_of(step)
        if kind == "item" and step.operands[0] in self._numbers:
            parts = self._numbers[step.operands[0]].parts
            self.copies.update(zip(step.results, parts, strict=True))
        elif kind in ("count", "turn", "load") or not (kind or step.has_effect):
            super().lower(step)
        else:  # nothing that the producer does depends on these
            numbers = (result for result in step.results if not is_tile(result))
            self.copies |= {result: Literal(result.type, 0) for result in numbers}

    def lower_load(self, step: Operation) -> None:
        [tile] = step.results
        if ring := self.rings.get(tile):
            if ring.load.uses_tma:
                self.only_if(self.has_bits(WARPGROUP - 1), lambda: self._load_boxes(ring))
            else:
                self._copy(ring)
        elif tile not in self.unknown:
            self._numbers[tile] = ThreadAccess(self, step, (), []).load()[()]

    def _load_boxes(self, ring: Ring) -> None:
        load, tile = ring.load, ring.acquire(self, True)
        access, layout, full = load.step.attribute.detail, load.layout, (ring.barriers, ring.stage)
        starts, array = self.operands(load.step), self.array(access.array)[0]
        self.call(asynchronous.mbarrier_signal, full, True, layout.size_in_bytes, None)
        block = self.context.operand(self.call(indexing.blockIdx).items[0])
        share = layout.rows // load.blocks
        own = self.integer("mul", self.integer("and", block, load.blocks - 1), share)
        mask = (1 << load.blocks) - 1 if load.blocks > 1 else None
        for along in range(0, layout.sizes[load.major], layout.run):
            for first_row in range(0, share, load.box_rows):
                row, corner = self.total(own, first_row), [starts[x] for x in load.sources]
                corner[:2] = self.total(corner[0], along), self.total(corner[1], row)
                within = along * layout.rows, self.integer("mul", row, layout.run)
                place = ring.memory, self.total(tile.first, *within)
                box = place, load.box_rows * layout.run, array, ring.tensor_map
                self.call(asynchronous.load_box, *box, corner, full, mask)

    def _copy(self, ring: Ring) -> None:
        """By `cp.async`, or through registers where the packs are too narrow for that."""
        step, tile = ring.load.step, ring.acquire(self, True)
        dtype, sizes, major = tile.layout
        vector = self.program.alignment(step)
        layout = layouts.blocked(sizes, major, vector, layouts.bits_in(WARPGROUP))
        access, zero = ThreadAccess(self, step, layout, []), self.zero(dtype)
        access.offsets, place = layouts.offsets(layout, sizes), tile.places(self.corner(layout))

        def store(pack: Pack, values: Sequence[Any]) -> list[Number]:
            self.call(internal.store_at, ring.memory, place(pack.offsets[0]), list(values))
            return []

        def start(pack: Pack) -> list[Number]:
            count = len(pack.offsets)
            source = pack.first.replace(shape=(Constant(count),), strides=(Constant(1),))
            places = (ring.memory, place(pack.offsets[0])), (source, 0)
            is_narrow = count * dtype.itemsize < WIDEST_ACCESS
            self.call(asynchronous.copy_async, *places, count, is_narrow)
            return []

        def emit(lengths: Sequence[Operand | None]) -> list[Number]:
            loaded = []
            for pack in access.packs(lengths):
                zeros = [zero] * len(pack.offsets)
                if len(zeros) * dtype.itemsize >= NARROWEST_COPY:
                    sides = functools.partial(start, pack), functools.partial(store, pack, zeros)
                    self.either(pack.exists, *sides)
                    continue
                loaded.append((pack, access.read(pack)))
                while len(loaded) > _LOADS_IN_FLIGHT:
                    store(*loaded.pop(0))
            for pair in loaded:
                store(*pair)
            return []

        sides = step.attribute.detail.sizes, access.lengths
        self.only_if(self.is_original(layout), lambda: self.whole_or_edge(*sides, emit))
        self.call(asynchronous.await_copies_at, full := (ring.barriers, ring.stage))
        if self.fences:
            self.call(asynchronous.fence_proxy, ".shared::cta")
        self.call(asynchronous.mbarrier_signal, full, True, None, None)
