"""Two kernels for `c = epilogue(a @ b.T)`, as a user of `cute` would write them."""

from typing import NamedTuple

import numbajit as jit
from numbajit import cute
from numbajit.cute import arch, pipeline
from numbajit.cute.nvgpu import cpasync, warp, warpgroup

WARPGROUP = 128
# The rows of one wgmma, and the bytes in a row of the widest swizzle.
ROWS, ROW_BYTES = 64, 128


class HopperTuning(NamedTuple):
    tile: tuple[int, int] = (128, 256)
    stages: int = 4
    cluster: tuple[int, int] = (2, 1)
    # So many rows of clusters are walked column by column, and share their operands in L2.
    band: int = 8
    blocks: int = 132


HOPPER = HopperTuning()


def unchanged(values):
    return values


def swizzled(dtype, shape):
    atom = warpgroup.make_smem_layout_atom(warpgroup.SmemLayoutAtomKind.K_SW128, dtype)
    return cute.tile_to_shape(atom, shape, tuple(range(len(shape))))


def corner_of(turn, counts, tuning):
    """The first row and column of this block's tile, in a turn of its cluster."""
    first, within = divmod(turn, tuning.band * counts[1])
    column, row = divmod(within, min(tuning.band, counts[0] - first * tuning.band))
    inner_column, inner_row = divmod(arch.block_idx_in_cluster(), tuning.cluster[0])
    row = (first * tuning.band + row) * tuning.cluster[0] + inner_row
    return row * tuning.tile[0], (column * tuning.cluster[1] + inner_column) * tuning.tile[1]


def my_turns(counts, tuning):
    blocks = cute.size(tuning.cluster)
    return range(arch.block_idx().x // blocks, cute.size(counts), arch.grid_dim().x // blocks)


def load_operand(operand, shared, first_row, axis, tuning):
    """Partition for TMA. The blocks along `axis` of the cluster each load a part for all."""
    atom, whole = operand
    cluster = cute.make_layout(tuning.cluster)
    column, row = divmod(arch.block_idx_in_cluster(), tuning.cluster[0])
    tile = cute.size(shared, 0), cute.size(shared, 1)
    tiles = cute.local_tile(cute.domain_offset((first_row, 0), whole), tile, (0, None))
    target, source = cpasync.tma_partition(
        atom,
        (row, column)[axis],
        cute.make_layout(tuning.cluster[axis]),
        cute.group_modes(shared, 0, 2),
        cute.group_modes(tiles, 0, 2),
    )
    is_alone = tuning.cluster[axis] == 1
    mask = None if is_alone else cpasync.create_tma_multicast_mask(cluster, (row, column), axis)
    return source, target, mask


def produce(a, b, shared_a, shared_b, pipe, counts, steps, tuning):
    state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Producer, tuning.stages)
    for turn in my_turns(counts, tuning):
        row, column = corner_of(turn, counts, tuning)
        from_a, to_a, mask_a = load_operand(a, shared_a, row, 1, tuning)
        from_b, to_b, mask_b = load_operand(b, shared_b, column, 0, tuning)
        for k in jit.range(steps, unroll=False):
            pipe.producer_acquire(state)
            full, stage = pipe.producer_get_barrier(state), state.index
            cute.copy(a[0], from_a[None, k], to_a[None, stage], tma_bar_ptr=full, mcast_mask=mask_a)
            cute.copy(b[0], from_b[None, k], to_b[None, stage], tma_bar_ptr=full, mcast_mask=mask_b)
            pipe.producer_commit(state)
            state.advance()
    pipe.producer_tail(state)


def store_rows(c, sums, staging, corner, op, group, epilogue):
    """A warpgroup's results go out through two shared buffers, one filling as the other empties."""
    atom, whole = c
    tile = ROWS, cute.size(staging, 1)
    tiles = cute.local_tile(cute.domain_offset(corner, whole), tile, (0, None))
    source, target = cpasync.tma_partition(
        atom, 0, cute.make_layout(1), cute.group_modes(staging, 0, 2), cute.group_modes(tiles, 0, 2)
    )
    store = cute.make_copy_atom(warp.StMatrix8x8x16bOp(False, 4), staging.element_type)
    share = cute.make_tiled_copy_C_atom(store, cute.make_tiled_mma(op))
    buffers = share.get_slice(arch.thread_idx().x % WARPGROUP).partition_D(staging)
    part = cute.make_rmem_tensor(cute.size(tile) // WARPGROUP, staging.element_type)
    parts = cute.zipped_divide(cute.coalesce(sums), cute.size(part))
    for at in jit.range(cute.size(parts, 1), unroll=True):
        part.store(epilogue(parts[None, at].load()).to(staging.element_type))
        cute.copy(store, part, buffers[None, None, None, at % 2])
        arch.fence_proxy()
        is_leader = arch.thread_idx().x % WARPGROUP == 0
        if is_leader:
            arch.cp_async_bulk_wait_group(0, read=True)
        arch.barrier(barrier_id=1 + group, number_of_threads=WARPGROUP)
        if is_leader and corner[1] + at * tile[1] < whole.shape[1]:
            cute.copy(atom, source[None, at % 2], target[None, at])
            arch.cp_async_bulk_commit_group()


@cute.kernel
def hopper_kernel(
    a,
    b,
    c,
    mma,
    layouts,
    counts,
    steps,
    tuning: cute.Constexpr,
    types: cute.Constexpr,
    epilogue: cute.Constexpr,
):
    shared_a = cute.make_shared_tensor(layouts[0], types[0])
    shared_b = cute.make_shared_tensor(layouts[1], types[0])
    staging = cute.make_shared_tensor(layouts[2], types[1])
    stage_bytes = cute.size_in_bytes(types[0], layouts[0]) + cute.size_in_bytes(
        types[0], layouts[1]
    )
    arrivals = mma.size // arch.WARP_SIZE * (tuning.cluster[0] + tuning.cluster[1] - 1)
    pipe = pipeline.PipelineTmaAsync.create(
        barrier_storage=cute.make_shared_tensor(2 * tuning.stages, jit.int64).iterator,
        num_stages=tuning.stages,
        tx_count=stage_bytes // tuning.stages,
        producer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread, 1),
        consumer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread, arrivals),
        cta_layout_vmnk=cute.make_layout((1, *tuning.cluster, 1)),
    )
    group = arch.make_warp_uniform(arch.thread_idx().x // WARPGROUP)
    if group == mma.size // WARPGROUP:
        produce(a, b, shared_a, shared_b, pipe, counts, steps, tuning)
        return

    share = mma.get_slice(group * WARPGROUP)
    first = mma.make_fragment_A(share.partition_A(shared_a))
    second = mma.make_fragment_B(share.partition_B(shared_b))
    sums = mma.make_fragment_C(mma.partition_shape_C(tuning.tile))
    state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Consumer, tuning.stages)
    behind = state.clone()
    for turn in my_turns(counts, tuning):
        for k in jit.range(steps, unroll=False):
            pipe.consumer_wait(state)
            warpgroup.fence()
            mma.set(warpgroup.Field.ACCUMULATE, k > 0)
            stage = None, None, None, state.index
            cute.gemm(mma, sums, first[stage], second[stage], sums)
            warpgroup.commit_group()
            state.advance()
            # This step's products run while the step before gives its stage back.
            warpgroup.wait_group(1)
            if k > 0:
                pipe.consumer_release(behind)
                behind.advance()
        row, column = corner_of(turn, counts, tuning)
        warpgroup.wait_group(0)
        pipe.consumer_release(behind)
        behind.advance()
        mine = staging[None, None, None, group]
        store_rows(c, sums, mine, (row + ROWS * group, column), mma.op, group, epilogue)
    arch.cp_async_bulk_wait_group(0)


@cute.jit
def hopper_gemm(a, b, c, epilogue: cute.Constexpr = unchanged, tuning: cute.Constexpr = HOPPER):
    """On sm_90, for 8- or 16-bit floats and any shapes whose rows are multiples of 16 bytes.

    Each block stays for many tiles. One warp loads with TMA, and each warpgroup computes 64 rows.
    """
    (m, n), cluster, dtype = tuning.tile, tuning.cluster, a.element_type
    depth, width, groups = (
        ROW_BYTES * 8 // dtype.width,
        ROW_BYTES * 8 // c.element_type.width,
        m // ROWS,
    )
    if m % ROWS or n % (2 * width):
        raise ValueError(f"The tile must be a multiple of {ROWS, 2 * width}, got {tuning.tile}.")
    major = warpgroup.OperandMajorMode.K
    options = jit.float32, (ROWS, n, depth // 4), warpgroup.OperandSource.SMEM, major, major
    if dtype.width == 8:
        op = warpgroup.MmaF8Op(dtype, dtype, *options)
    else:
        op = warpgroup.MmaF16BF16Op(dtype, *options)

    def loaded(whole, rows, copies):
        op = (
            cpasync.CopyBulkTensorTileG2SMulticastOp
            if copies > 1
            else cpasync.CopyBulkTensorTileG2SOp
        )
        tile = rows, depth
        return cpasync.make_tiled_tma_atom(op(), whole, swizzled(dtype, tile), tile, copies)

    store = cpasync.CopyBulkTensorTileS2GOp()
    result = cpasync.make_tiled_tma_atom(
        store, c, swizzled(c.element_type, (ROWS, width)), (ROWS, width)
    )
    layouts = [swizzled(dtype, (rows, depth, tuning.stages)) for rows in (m, n)]
    layouts.append(swizzled(c.element_type, (ROWS, width, 2, groups)))
    counts = cute.ceil_div(c.shape, (m * cluster[0], n * cluster[1]))
    blocks = cute.size(cluster)
    hopper_kernel(
        loaded(a, m, cluster[1]),
        loaded(b, n, cluster[0]),
        result,
        cute.make_tiled_mma(op, (groups, 1, 1)),
        layouts,
        counts,
        cute.ceil_div(a.shape[1], depth),
        tuning,
        (dtype, c.element_type),
        epilogue,
    ).launch(
        grid=min(cute.size(counts), tuning.blocks // blocks) * blocks,
        block=groups * WARPGROUP + arch.WARP_SIZE,
        cluster=(blocks, 1, 1),
    )


class AmpereTuning(NamedTuple):
    tile: tuple[int, int, int] = (128, 128, 64)
    warps: tuple[int, int] = (2, 2)
    stages: int = 3
    band: int = 8


AMPERE = AmpereTuning()


def staged_operand(whole, at, tile, stages, loads):
    """A shared tensor of stages, with the thread's part of it and of the tiles that fill it."""
    bits = 3 if tile[1] == 64 else 2
    rows = cute.make_ordered_layout((*tile, stages), order=(1, 0, 2))
    layout = cute.composition(cute.make_swizzle(bits, 3, 3), rows)
    shared, share = (
        cute.make_shared_tensor(layout, whole.element_type),
        loads.get_slice(arch.thread_idx().x),
    )
    source = share.partition_S(cute.local_tile(whole, tile, (at, None)))
    return shared, source, share.partition_D(shared)


@cute.kernel
def ampere_kernel(a, b, c, mma, loads, tuning: cute.Constexpr, epilogue: cute.Constexpr):
    (m, n, depth), stages, thread = tuning.tile, tuning.stages, arch.thread_idx().x
    band, within = divmod(arch.block_idx().x, tuning.band * (c.shape[1] // n))
    column, row = divmod(within, min(tuning.band, c.shape[0] // m - band * tuning.band))
    row += band * tuning.band
    shared_a, from_a, to_a = staged_operand(a, row, (m, depth), stages, loads)
    shared_b, from_b, to_b = staged_operand(b, column, (n, depth), stages, loads)
    steps = a.shape[1] // depth

    def fetch(k, stage):
        # Past the end the last tile is fetched again, which is cheaper than a branch.
        source, target = (None, None, None, min(k, steps - 1)), (None, None, None, stage)
        cute.copy(loads, from_a[source], to_a[target])
        cute.copy(loads, from_b[source], to_b[target])
        arch.cp_async_commit_group()

    first = mma.make_fragment_A(mma.partition_shape_A((m, depth)))
    second = mma.make_fragment_B(mma.partition_shape_B((n, depth)))
    sums = mma.make_fragment_C(mma.partition_shape_C((m, n)))
    matrices = cute.make_copy_atom(warp.LdMatrix8x8x16bOp(False, 4), a.element_type)
    share_a = cute.make_tiled_copy_A(matrices, mma).get_slice(thread)
    share_b = cute.make_tiled_copy_B(matrices, mma).get_slice(thread)

    def load_fragments(k, stage):
        source, target = (None, None, k, stage), (None, None, k)
        cute.copy(matrices, share_a.partition_S(shared_a)[source], share_a.retile(first)[target])
        cute.copy(matrices, share_b.partition_S(shared_b)[source], share_b.retile(second)[target])

    for k in range(stages - 1):
        fetch(k, k)
    arch.cp_async_wait_group(stages - 2)
    arch.sync_threads()
    load_fragments(0, 0)
    reading, writing, slices = 0, stages - 1, cute.size(first, 2)
    for step in jit.range(steps, unroll=False):
        # The fragments of the next slice along K load while this one's are multiplied.
        for k in jit.range(slices, unroll=True):
            if k == slices - 1:
                arch.cp_async_wait_group(stages - 2)
                arch.sync_threads()
                reading, writing = 0 if reading == stages - 1 else reading + 1, reading
            load_fragments((k + 1) % slices, reading)
            if k == 0:
                fetch(step + stages - 1, writing)
            cute.gemm(mma, sums, first[None, None, k], second[None, None, k], sums)
    arch.cp_async_wait_group(0)
    arch.sync_threads()
    # The results pass through the memory of b's stages, so that they leave in whole rows.
    rows = cute.make_layout((m, (depth, n // depth)), (depth, (1, m * depth)))
    staging, share = cute.make_tensor(shared_b.iterator, rows), loads.get_slice(thread)
    mma.get_slice(thread).partition_C(staging).store(epilogue(sums.load()).to(c.element_type))
    arch.sync_threads()
    out = cute.local_tile(c, (m, n), (row, column))
    cute.autovec_copy(share.partition_S(staging), share.partition_D(out))


@cute.jit
def ampere_gemm(a, b, c, epilogue: cute.Constexpr = unchanged, tuning: cute.Constexpr = AMPERE):
    """From sm_80, for three arrays of one 16-bit float, and shapes that the tile divides."""
    (m, n, depth), warps, dtype = tuning.tile, tuning.warps, a.element_type
    if c.shape[0] % m or c.shape[1] % n or a.shape[1] % depth:
        raise ValueError(f"The tile {tuning.tile} must divide the product's shape.")
    if m > depth * tuning.stages or n % depth:
        raise ValueError(f"The results of the tile {tuning.tile} do not fit its stages.")
    op = warp.MmaF16BF16Op(dtype, jit.float32, (16, 8, 16))
    mma = cute.make_tiled_mma(op, (*warps, 1), (16 * warps[0], 16 * warps[1], 16))
    copy = cute.make_copy_atom(cpasync.CopyG2SOp(cpasync.LoadCacheMode.GLOBAL), dtype, 128)
    threads = cute.make_ordered_layout((mma.size * 8 // depth, depth // 8), order=(1, 0))
    loads = cute.make_tiled_copy_tv(copy, threads, cute.make_layout((1, 8)))
    grid = c.shape[0] // m * (c.shape[1] // n)
    ampere_kernel(a, b, c, mma, loads, tuning, epilogue).launch(grid=grid, block=mma.size)
