"""The lowering of a program with products: its producer, and the threads that compute."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from numbajit import dtypes
from numbajit.compiler.frontend.values import Number
from numbajit.compiler.ir.graph import Block, Literal, Operand, Operation, Variable
from numbajit.primitives import asynchronous, clusters, internal, matrices, sync
from numbajit.primitives.casts import int32
from numbajit.primitives.control import if_then_else
from numbajit.primitives.warp import ALL_LANES, shfl_sync
from numbajit.request import WARPGROUP
from numbajit.tile.gpu import box_stores, layouts, multiplying, products
from numbajit.tile.gpu.layouts import Fragment
from numbajit.tile.gpu.lowering import GpuLowering
from numbajit.tile.gpu.multiplying import Accumulators
from numbajit.tile.gpu.pipeline import PipelinedLoad
from numbajit.tile.gpu.product_plan import ProductPlan
from numbajit.tile.gpu.products import Multiplier
from numbajit.tile.gpu.rings import NARROWEST_COPY, Producer, Ring
from numbajit.tile.gpu.shared_tiles import SWIZZLE_PERIOD, SharedTile
from numbajit.tile.ir import is_tile
from numbajit.tile.lowering import NO
from numbajit.tile.program import TileProgram

_CONSUMERS_BARRIER = 1
# Two warpgroups get what a producer with only TMA loads can spare.
_PRODUCER_REGISTERS, _CONSUMER_REGISTERS = 40, 232


def _warpgroup(thread: int) -> int:
    # The shuffle tells the GPU's compiler that a warp has one value.
    return int(shfl_sync(ALL_LANES, int32(thread // WARPGROUP), 0))


class ProductLowering(GpuLowering):
    def __init__(self, program: TileProgram) -> None:
        self.plan = plan = ProductPlan(program)
        super().__init__(program, plan.assignment)
        self.threads, self.band, self.is_backwards = plan.threads, plan.band, plan.is_uneven
        self._rings: dict[Operand, Ring] = {}
        self._shared: dict[Any, SharedTile] = {}
        self._sums: dict[Operation, Accumulators] = {}
        self._group: Operand

    def findings(self) -> dict[str, Any]:
        plan = self.plan
        # A block that stays loads its next turn's tiles during this one's last steps. Uneven
        # turns are better dealt out by the hardware.
        stays = bool(plan.loads) and not plan.is_uneven
        more = {"tensor_maps": plan.tensor_maps, "resident_blocks": stays * plan.resident_blocks}
        return super().findings() | more | {"cluster_blocks": plan.cluster_blocks}

    def described(self, tile: Operand) -> str:
        text, step = super().described(tile), self.program.definitions.get(tile)
        if step in self.plan.products:
            operands = (f"{name} {self._source(step, at)}" for at, name in enumerate("AB"))
            return f"{text} by {self.plan.products[step].multiplier.value}, {', '.join(operands)}"
        return text

    def _source(self, step: Operation, number: int) -> str:
        if load := self.plan.load_behind(step.operands[number]):
            pack = self.program.alignment(load.step) * load.layout.dtype.itemsize
            way = "cp.async" if pack >= NARROWEST_COPY else "plain loads"
            way = "TMA" if load.uses_tma else way
            return f"by {way} in {load.stages} × {load.layout.size_in_bytes / 1024:g} KiB"
        if stored := self.plan.stored.get((step, number)):
            return f"stored in {stored.layout.size_in_bytes / 1024:g} KiB"
        return "in registers"

    def barrier(self) -> None:
        self.call(asynchronous.named_barrier, _CONSUMERS_BARRIER, self.plan.consumers, True)

    def run(self) -> None:
        plan, maps = self.plan, iter(self.tensor_maps)
        for tile, load in plan.loads.items():
            with self.at_line_of(load.step):
                self._rings[tile] = Ring(self, load, next(maps) if load.uses_tma else None)
        for step, product in plan.products.items():
            if product.multiplier is Multiplier.WARPGROUP:
                with self.at_line_of(step):
                    self._sums[step] = Accumulators(self, product, step.results[0].type.dtype)
        self._group = self.context.operand(self.call(_warpgroup, self.thread()))
        if not self._rings:
            self._consume()
            return
        self.only_if(self.integer("eq", self.thread(), 0), self._initialise)
        self.call(sync.syncthreads)
        if plan.cluster_blocks > 1:
            self.call(clusters.cluster_arrive, False)
            self.call(clusters.cluster_wait)
        is_producer = self.integer("eq", self._group, plan.consumers // WARPGROUP)
        self.either(is_producer, self._produce, self._consume)

    def _initialise(self) -> None:
        for ring in self._rings.values():
            ring.initialise(self, self.plan.consumers)
        self.call(asynchronous.mbarrier_init_fence)

    def _produce(self) -> list[Number]:
        producer = Producer(self.program, self._rings, self.plan.unknown, bool(self._sums))
        producer.band, producer.is_backwards = self.band, self.is_backwards
        if self.plan.trades_registers:
            self.call(matrices.setmaxregister_decrease, _PRODUCER_REGISTERS)
        self.only_if(self.has_bits((WARPGROUP - 1) * self.plan.has_only_tma), producer.run)
        return []

    def _consume(self) -> list[Number]:
        if self.plan.trades_registers:
            self.call(matrices.setmaxregister_increase, _CONSUMER_REGISTERS)
        super().run()
        if self.plan.box_stores:
            self.call(asynchronous.wait_stores, 0, False)
        return []

    def parameters(self, tile: Variable) -> list[Variable]:
        return [] if tile in self.plan.running_sums else super().parameters(tile)

    def passed(self, pairs: Sequence[tuple[Variable, Operand]]) -> list[list[Operand]]:
        found: list[list[Operand]] = []
        for tile, given in pairs:
            if (step := self.plan.running_sums.get(tile)) is None:
                found += super().passed([(tile, given)])
                continue
            found.append([])
            if given is not step.results[0]:
                with self.at_line_of(step):
                    self._sums[step].set(self.fragments[given, self.assignment.home(tile)])
        return found

    def entered(self, block: Block) -> None:
        for tile in filter(is_tile, block.parameters):
            if tile not in self.plan.running_sums:
                self.convert(tile)
        for step in self.plan.awaited.get(block, ()):
            total, layout = step.operands[2], self.plan.products[step].layout
            with self.at_line_of(step):
                offsets = layouts.offsets(layout, total.type.sizes)
                self.fragments[total, layout] = self._sums[step].get(offsets)
                for source in self.plan.released.get(step, ()):
                    self._rings[source].hold(self, False)
                self.convert(total)
        for source in self.plan.released.get(block, ()):
            with self.at_line_of(self.plan.loads[source].step):
                self._rings[source].release(self)

    def lower(self, step: Operation) -> None:
        super().lower(step)
        for key, stored in self.plan.stored.items():
            if stored.after is step:
                with self.at_line_of(step):
                    self._store_operands([key])

    def lower_load(self, step: Operation) -> None:
        super().lower_load(step)
        if ring := self._rings.get(step.results[0]):
            tile = self._shared[step.results[0]] = ring.acquire(self, False)
            if ring.load.uses_tma:
                self._clear_padding(ring.load, tile)
            else:
                self._fence()

    def lower_store(self, step: Operation) -> None:
        if step not in self.plan.box_stores:
            super().lower_store(step)
            return
        access, layout = step.attribute.detail, self.assignment.stores[step]
        tensor_map = self.tensor_maps[self.plan.box_stores.index(step) - len(self.plan.box_stores)]
        pairs = zip(access.split(self.operands(step))[1], access.sizes, strict=True)
        given = self, step, self.fragments[step.operands[-1], layout], layout, tensor_map
        is_whole = self.both(*(self.integer("eq", *pair) for pair in pairs))
        self.only_if(is_whole, functools.partial(box_stores.store, *given))
        self.only_if(self.builder.negate(is_whole), functools.partial(super().lower_store, step))

    def _fence(self) -> None:
        """`wgmma` and TMA see a thread's writes only after this."""
        if self._sums or any(load.uses_tma for load in self.plan.loads.values()):
            self.call(asynchronous.fence_proxy, ".shared::cta")

    def _clear_padding(self, load: PipelinedLoad, tile: SharedTile) -> None:
        """TMA fills in zeros past the array's end, but not past a slice that stops before it."""
        access = load.step.attribute.detail
        starts, lengths, _ = access.split(self.operands(load.step))
        extents, kept = self.array(access.array)[0].shape, list[Any](load.layout.sizes)
        is_needed: Operand = NO
        for axis in sorted({axis for *_, axis in load.users}):
            source, kept[axis] = load.sources[axis != load.major], lengths[axis]
            stop = self.integer("add", starts[source], lengths[axis])
            is_short = self.both(
                self.integer("lt", lengths[axis], load.layout.sizes[axis]),
                self.integer("lt", stop, self.context.operand(extents[source])),
            )
            is_needed = self.builder.compute("or", is_needed, is_short)

        def clear() -> None:
            tile.clear(kept, self.plan.consumers)
            self._fence()
            self.barrier()

        self.only_if(is_needed, clear)

    def _store_operands(self, keys: Sequence[tuple[Operation, int]]) -> None:
        self.barrier()  # for those that still read what was there
        for step, number in keys:
            operand, layout = step.operands[number], self.plan.stored[step, number].layout
            memory = self.call(
                internal.reserve_shared, layout.elements, layout.dtype, SWIZZLE_PERIOD
            )
            tile = SharedTile(self, layout, memory, Literal(dtypes.int64, 0))
            depth, home = self.operands(step)[5], self.assignment.home(operand)
            tile.write(self.fragments[operand, home], home, (None, depth)[:: -1 if number else 1])
            self._shared[step, number] = tile
        self._fence()
        self.barrier()

    def _operand(self, step: Operation, number: int) -> SharedTile | Fragment:
        """With the axes (rows, K)."""
        source, is_transposed = products.source_of(self.program, operand := step.operands[number])
        if (step, number) in self._shared:
            source, is_transposed = (step, number), False  # type: ignore[assignment]
        if tile := self._shared.get(source):
            return tile.transposed() if is_transposed != number else tile
        fragment = self.fragments[operand, layout := self.assignment.home(operand)]

        def emit(lengths: Sequence[Operand | None]) -> list[Number]:
            exists, zero = self.existence(layout, lengths), self.zero(operand.type.dtype)
            return [self.call(if_then_else, exists(at), x, zero) for at, x in fragment.items()]

        values = self.whole_or_edge(operand.type.sizes, [None, self.operands(step)[5]], emit)
        return dict(zip(fragment, values, strict=True))

    def lower_dot(self, step: Operation) -> None:
        plan, product = self.plan, self.plan.products[step]
        if late := [key for key, x in plan.stored.items() if key[0] is step and not x.after]:
            self._store_operands(late)
        a, b = (self._operand(step, number) for number in (0, 1))
        assert isinstance(b, SharedTile)
        rings = [self._rings[source] for source in plan.released.get(step, ())]
        if plan.running_sums.get(step.operands[2]) is step:
            self._sums[step].add_product(a, b, self._group, True)
            # These products run on while those of the pass before give their stages back.
            [count] = [len(steps) for steps in plan.awaited.values() if step in steps]
            self.call(matrices.wait_group, count)
            for ring in rings:
                ring.hold(self, True)
            return
        multiply: Any = {
            Multiplier.THREAD: functools.partial(multiplying.by_threads, self, product),
            Multiplier.WARP: functools.partial(multiplying.by_warps, self, product),
            Multiplier.WARPGROUP: functools.partial(self._by_warpgroups, step),
        }[product.multiplier]
        total = self.fragments[step.operands[2], product.layout]
        self.fragments[step.results[0], product.layout] = multiply(a, b, total)
        for ring in rings:
            ring.release(self)

    def _by_warpgroups(self, step: Operation, a: Any, b: SharedTile, total: Fragment) -> Fragment:
        sums = self._sums[step]
        is_zero = all(x.operand == Literal(x.dtype, 0) for x in total.values())
        # wgmma keeps few bits of a sum of 8-bit floats, so it is not given the total.
        is_apart = is_zero or isinstance(b.layout.dtype, dtypes.Float8Type)
        sums.set({} if is_apart else total)
        sums.add_product(a, b, self._group, not is_apart)
        found = sums.get(list(total))
        if is_zero or not is_apart:
            return found
        add = self.combining("sum", sums.dtype)[0]
        return {offset: add(total[offset], found[offset]) for offset in total}
