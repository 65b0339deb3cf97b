"""Right kernels with asynchronous copies, in which a run-time number can plant one fault."""

import enum

import numbajit as jit
from numbajit import cute
from numbajit.cute import arch, pipeline
from numbajit.cute.nvgpu import cpasync

Fault = enum.IntEnum(
    "Fault",
    "NONE NO_WAIT WAITS_FOR_TOO_FEW NO_COMMIT NO_BARRIER NO_BARRIER_BEFORE_REFILL NO_ACQUIRE "
    "EARLY_RELEASE NO_RELEASE TOO_MANY_BYTES TOO_FEW_BYTES NO_TAIL NO_FENCE NO_STORE_WAIT "
    "NO_LAST_STORE_WAIT NO_NAMED_BARRIER OTHER_COUNT WRONG_LANE NO_INIT NO_SYNC_AFTER_INIT "
    "WRONG_PHASE WRONG_COUNT SPINS NO_LOAD_WAIT MISALIGNED CLEARS_LATE",
    start=0,
)
STAGES, TILE = 3, (8, 32)


def sum_of_tiles(x, out, fault, bits: cute.Constexpr):
    """Adds up a matrix's tiles, which `cp.async` brings through a ring of stages."""
    thread, per_copy = arch.thread_idx().x, bits // 32
    mode = cpasync.LoadCacheMode.GLOBAL if bits == 128 else cpasync.LoadCacheMode.ALWAYS
    atom = cute.make_copy_atom(cpasync.CopyG2SOp(mode), jit.int32, num_bits_per_copy=bits)
    threads, values = cute.make_layout((8, 8), (8, 1)), cute.make_layout((1, per_copy))
    share = cute.make_tiled_copy_tv(atom, threads, values).get_slice(thread)
    ring = cute.make_shared_tensor(cute.make_layout((*TILE, STAGES), (32, 1, 256)), jit.int32)
    tiles = share.partition_S(cute.local_tile(x, TILE, (None, 0)))
    places = share.partition_S(cute.local_tile(cute.make_identity_tensor(x.shape), TILE, (None, 0)))
    stages, count = share.partition_D(ring), cute.size(tiles, 3)
    total = cute.make_fragment(4, jit.int32)
    for k in range(1 - STAGES, count):
        if fault != Fault.NO_BARRIER_BEFORE_REFILL:
            arch.barrier()
        if (ahead := k + STAGES - 1) < count:
            stage = stages[None, None, None, ahead % STAGES]
            inside = cute.elem_less(places[None, None, None, ahead], x.shape)
            cute.copy(atom, tiles[None, None, None, ahead], stage, pred=inside)  # starts the copy
            if fault == Fault.CLEARS_LATE:
                stages[None, None, None, ahead % STAGES] = 0
        if fault != Fault.NO_COMMIT:
            arch.cp_async_commit_group()
        if fault == Fault.WAITS_FOR_TOO_FEW:
            arch.cp_async_wait_group(STAGES)
        else:
            arch.cp_async_wait_group(STAGES - 1)
        if fault != Fault.NO_BARRIER:
            arch.barrier()
        for i in range(4 if k >= 0 else 0):
            total[i] += ring[(thread + 64 * i) % 8, (thread + 64 * i) // 8, k % STAGES]  # reads it
    for i in range(4):
        out[thread + 64 * i] = total[i]


def outer_sums(load_a, a, load_b, b, store, out, fault, layout: cute.Constexpr):
    """Each block adds up a[m, k] - b[n, k] over tiles. Its row and its column share the loads."""
    thread, (m, n, _) = arch.thread_idx().x, arch.block_idx()
    (rows, columns, _), (row, column, _) = arch.block_in_cluster_dim(), arch.block_in_cluster_idx()
    blocks, here = cute.make_layout((1, rows, columns, 1)), (0, row, column, 0)
    staged = cute.make_layout((*TILE, STAGES), (32, 1, 256))
    staged = cute.make_composed_layout(layout.inner, 0, staged)
    ring_a, ring_b = (
        cute.make_shared_tensor(staged, jit.int32),
        cute.make_shared_tensor(staged, jit.int32),
    )
    result = cute.make_shared_tensor(layout, jit.int32)
    size = 2 * cute.size_in_bytes(jit.int32, layout)
    size += 16 * (int(fault == Fault.TOO_MANY_BYTES) - int(fault == Fault.TOO_FEW_BYTES))
    pipe = pipeline.PipelineTmaAsync.create(
        num_stages=STAGES,
        producer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread),
        consumer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread, 2 * (rows + columns - 1)),
        tx_count=size,
        barrier_storage=cute.make_shared_tensor(2 * STAGES, jit.int64).iterator,
        cta_layout_vmnk=blocks,
    )
    tiles_a, tiles_b = cute.local_tile(a, TILE, (m, None)), cute.local_tile(b, TILE, (n, None))
    count = cute.size(tiles_a, 2)
    if arch.make_warp_uniform(arch.warp_idx()) == 2:
        cpasync.prefetch_descriptor(load_a)
        to_a, from_a = partition(load_a, column, columns, ring_a, tiles_a)
        to_b, from_b = partition(load_b, row, rows, ring_b, tiles_b)
        mask_a = cpasync.create_tma_multicast_mask(blocks, here, 2)
        mask_b = cpasync.create_tma_multicast_mask(blocks, here, 1)
        state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Producer, STAGES)
        for k in range(count):
            pipe.producer_acquire(state, fault == Fault.NO_ACQUIRE)  # acquires
            full, at = pipe.producer_get_barrier(state), state.index
            cute.copy(load_a, from_a[None, k], to_a[None, at], tma_bar_ptr=full, mcast_mask=mask_a)
            cute.copy(load_b, from_b[None, k], to_b[None, at], tma_bar_ptr=full, mcast_mask=mask_b)
            pipe.producer_commit(state)
            state.advance()
        if fault != Fault.NO_TAIL:
            pipe.producer_tail(state)
        return
    state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Consumer, STAGES)
    stores, consumers = pipeline.PipelineTmaStore.create(num_stages=1), pipeline.NamedBarrier(1, 64)
    source, targets = partition(store, 0, 1, result, cute.local_tile(out, TILE, (m, n, None)))
    total = cute.make_fragment(4, jit.int32)
    for k in range(count):
        is_full = pipe.consumer_try_wait(state)
        pipe.consumer_wait(state, is_full or fault == Fault.NO_WAIT)
        if fault == Fault.EARLY_RELEASE:
            pipe.consumer_release(state)
        for i in range(4):
            total[i] += ring_a[thread % 8, thread // 8 + 8 * i, state.index]  # reads a
            total[i] -= ring_b[thread % 8, thread // 8 + 8 * i, state.index]
        if fault != Fault.EARLY_RELEASE and (fault != Fault.NO_RELEASE or thread < 32):
            pipe.consumer_release(state)  # releases
        state.advance()
        # Each running total goes out through one more stage.
        if fault != Fault.NO_STORE_WAIT:
            stores.producer_acquire()
        arch.barrier(
            barrier_id=1, number_of_threads=64 + (fault == Fault.OTHER_COUNT) * (thread & 32)
        )
        for i in range(4):
            result[thread % 8, thread // 8 + 8 * i] = total[i]  # writes the result
        if fault != Fault.NO_FENCE:
            arch.fence_proxy()
        if fault != Fault.NO_NAMED_BARRIER:
            consumers.arrive_and_wait()
        if thread == 37 if fault == Fault.WRONG_LANE else thread >= 32:
            cute.copy(store, source[None], targets[None, k])  # stores
            stores.producer_commit()
    if fault != Fault.NO_LAST_STORE_WAIT:
        stores.producer_tail()


def partition(atom, place, blocks, shared, tiles):
    grouped = cute.group_modes(shared, 0, 2), cute.group_modes(tiles, 0, 2)
    return cpasync.tma_partition(atom, place, cute.make_layout(blocks), *grouped)


def launcher_of_outer_sums(check):
    kernel = cute.kernel(check=check)(outer_sums)

    @cute.jit
    def launch(a, b, out, fault: int, cluster: cute.Constexpr):
        plain = cute.make_layout(TILE, (32, 1))
        layout = cute.make_composed_layout(cute.make_swizzle(3, 2, 3), 0, plain)
        load, store = cpasync.CopyBulkTensorTileG2SMulticastOp(), cpasync.CopyBulkTensorTileS2GOp()
        kernel(
            *cpasync.make_tiled_tma_atom(load, a, layout, TILE, num_multicast=cluster[1]),
            *cpasync.make_tiled_tma_atom(load, b, layout, TILE, num_multicast=cluster[0]),
            *cpasync.make_tiled_tma_atom(store, out, layout, TILE),
            fault,
            layout,
        ).launch(grid=cute.ceil_div(out.shape[:2], TILE), block=96, cluster=cluster)

    return launch


def one_load(load, x, out, fault):
    """Reverses 64 numbers, with an mbarrier that is handled by hand."""
    thread = arch.thread_idx().x
    tile = cute.make_shared_tensor(64, jit.int32)
    full = cute.make_shared_tensor(1, jit.int64).iterator
    if thread == 0 and fault != Fault.NO_INIT:
        arch.mbarrier_init(full, 2 if fault == Fault.WRONG_COUNT or fault == Fault.SPINS else 1)
        arch.mbarrier_init_fence()
    if fault != Fault.NO_SYNC_AFTER_INIT:
        arch.sync_threads()
    if arch.warp_idx() == 0 and arch.elect_one():
        arch.mbarrier_expect_tx(full, 256)
        source = cute.local_tile(
            cute.domain_offset((int(fault == Fault.MISALIGNED),), x),
            (64,),
            (0,),
        )
        cute.copy(load, source, tile, tma_bar_ptr=full)  # loads
        arch.mbarrier_arrive(full)
    if fault == Fault.NO_LOAD_WAIT:
        return
    while fault != Fault.WRONG_COUNT and not arch.mbarrier_try_wait(
        full, int(fault == Fault.WRONG_PHASE)
    ):  # tries
        pass
    arch.mbarrier_wait(full, int(fault == Fault.WRONG_PHASE))  # waits
    out[thread] = tile[63 - thread]  # reads the tile


def launcher_of_one_load(check):
    kernel = cute.kernel(check=check)(one_load)

    @cute.jit
    def launch(x, out, fault: int):
        op = cpasync.CopyBulkTensorTileG2SOp()
        atom, places = cpasync.make_tiled_tma_atom(op, x, cute.make_layout(64), (64,))
        kernel(atom, places, out, fault).launch(block=64)

    return launch
