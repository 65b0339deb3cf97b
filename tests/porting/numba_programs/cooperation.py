"""Atomics, barriers, warps, bits and cooperative groups."""

import numpy as np
from numba import float32, int32, uint32
from porting.numba_programs.data import blocks, floats, integers

FULL = 0xFFFFFFFF


def histogram(cuda, large):
    @cuda.jit
    def count(text, bins):
        own = cuda.shared.array(256, uint32)
        own[cuda.threadIdx.x] = 0
        cuda.syncthreads()
        for i in range(cuda.grid(1), text.size, cuda.gridsize(1)):
            cuda.atomic.add(own, text[i], 1)
        cuda.syncthreads()
        cuda.atomic.add(bins, cuda.threadIdx.x, own[cuda.threadIdx.x])

    text = integers(256, 1 << 24 if large else 3000, np.uint8)
    bins = cuda.to_device(np.zeros(256, np.uint32))
    count[1024 if large else 2, 256](cuda.to_device(text), bins)
    return [bins.copy_to_host()], lambda: [np.bincount(text, minlength=256).astype(np.uint32)]


def extremes_with_nan(cuda, large):
    @cuda.jit
    def extremes(x, out):
        i = cuda.grid(1)
        if i < x.size:
            for column in range(2):
                cuda.atomic.max(out, (0, column), x[i])
                cuda.atomic.min(out, (1, column), x[i])
                cuda.atomic.nanmax(out, (2, column), x[i])
                cuda.atomic.nanmin(out, (3, column), x[i])

    def expected():
        high, low = np.nanmax(x), np.nanmin(x)
        return [np.array([[high, np.nan], [low, np.nan], [high, high], [low, low]], np.float32)]

    x = floats(1 << 20 if large else 200)
    x[::7] = np.nan
    out = cuda.to_device(np.array([[0.5, np.nan]] * 4, np.float32))
    extremes[blocks(x.size, 128), 128](cuda.to_device(x), out)
    return [out.copy_to_host()], expected


def integer_atomics(cuda, large):
    @cuda.jit
    def update(x, out, counters):
        i = cuda.grid(1)
        if i < x.size:
            cuda.atomic.sub(out, 0, x[i] % 3)
            cuda.atomic.and_(out, 1, x[i] | 5)
            cuda.atomic.or_(out, 2, x[i] & 0xF0F)
            cuda.atomic.xor(out, 3, x[i])
            cuda.atomic.max(out, 4, x[i])
            cuda.atomic.add(out, 5, cuda.atomic.exch(out, 6, 1) + 0.5)
            cuda.atomic.inc(counters, 0, 9)
            cuda.atomic.dec(counters, 1, 9)

    def expected():
        folded = np.bitwise_or.reduce(x & 0xF0F), np.bitwise_xor.reduce(x)
        out = [-1 - (x % 3).sum(), 5, *folded, x.max(), n - 1, 1]
        return [np.array(out, np.int32), np.array([n % 10, -n % 10], np.uint32)]

    n = 1 << 18 if large else 203
    x = integers(1 << 20, n)
    out = cuda.to_device(np.array([-1, -1, 0, 0, 0, 0, 0], np.int32))
    counters = cuda.to_device(np.zeros(2, np.uint32))
    update[blocks(n, 64), 64](cuda.to_device(x), out, counters)
    return [out.copy_to_host(), counters.copy_to_host()], expected


def hash_set_by_compare_and_swap(cuda, large):
    @cuda.jit
    def insert(keys, table, distinct):
        i = cuda.grid(1)
        if i < keys.size:
            slot = keys[i] * 2654435761 % table.size
            while True:
                found = cuda.atomic.cas(table, slot, -1, keys[i])
                if found == -1:
                    cuda.atomic.add(distinct, 0, 1)
                if found == -1 or found == keys[i]:
                    break
                slot = (slot + 1) % table.size

    n = 1 << 20 if large else 300
    keys = integers(n, n)
    table, distinct = (
        cuda.to_device(np.full(2 * n, -1, np.int32)),
        cuda.to_device(np.zeros(1, "i8")),
    )
    insert[blocks(n, 128), 128](cuda.to_device(keys), table, distinct)
    stored = table.copy_to_host()
    return [np.sort(stored[stored >= 0]), distinct[0]], lambda: [np.unique(keys), len(set(keys))]


def dot_product_under_a_lock(cuda, large):
    @cuda.jit
    def dot(x, y, lock, out):
        partial, t = cuda.shared.array(128, np.float64), cuda.threadIdx.x
        total = 0.0
        for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
            total += x[i] * y[i]
        partial[t] = total
        half = cuda.blockDim.x // 2
        while half > 0:
            cuda.syncthreads()
            if t < half:
                partial[t] += partial[t + half]
            half >>= 1
        if t == 0:
            while cuda.atomic.compare_and_swap(lock, 0, 1) != 0:
                cuda.nanosleep(20)
            cuda.threadfence()
            out[0] += partial[0]
            cuda.threadfence_system()
            cuda.atomic.exch(lock, 0, 0)

    n = 1 << 23 if large else 1000
    x, y = floats(n, np.float64), floats(n, np.float64, 1)
    lock, out = cuda.to_device(np.zeros(1, np.int32)), cuda.to_device(np.zeros(1))
    dot[264 if large else 3, 128](cuda.to_device(x), cuda.to_device(y), lock, out)
    return [out[0]], lambda: [x @ y]


def sums_by_shuffles(cuda, large):
    @cuda.jit
    def sum_rows(x, running, totals, reversed_):
        row, lane = cuda.grid(1) // cuda.warpsize, cuda.laneid
        value = down = x[row, lane]
        reversed_[row, lane] = cuda.shfl_xor_sync(FULL, value, 31)
        for step in (1, 2, 4, 8, 16):
            below = cuda.shfl_up_sync(FULL, value, step)
            if lane >= step:
                value += below
            down += cuda.shfl_down_sync(FULL, down, step)
        running[row, lane] = value
        totals[row, lane] = cuda.shfl_sync(FULL, down, 0)

    x = floats((1 << 17 if large else 8, 32))
    outs = [cuda.device_array_like(x) for _ in range(3)]
    sum_rows[len(x) // 4, 128](cuda.to_device(x), *outs)
    totals = np.broadcast_to(x.sum(1, keepdims=True), x.shape)
    return [out.copy_to_host() for out in outs], lambda: [x.cumsum(1), totals, x[:, ::-1]]


def votes_and_matches(cuda, large):
    @cuda.jit
    def poll(x, out):
        i = cuda.grid(1)
        ballot = cuda.ballot_sync(FULL, x[i] > 1)
        out[0, i] = ballot
        out[1, i] = cuda.popc(ballot & cuda.lanemask_lt())
        out[2, i] = cuda.match_any_sync(FULL, x[i])
        out[3, i] = cuda.any_sync(FULL, x[i] == 3) + 2 * cuda.all_sync(FULL, x[i] < 3)
        same, is_uniform = cuda.match_all_sync(FULL, float32(x[i]))
        out[4, i] = same * is_uniform + 2 * cuda.eq_sync(FULL, x[i] > 0)
        if x[i] > 1:
            out[5, i] = cuda.activemask() >> cuda.laneid & 1
            cuda.syncwarp(ballot)

    def expected():
        warps, bit = x.reshape(-1, 1, 32), 1 << np.arange(32)
        mine, above = warps.transpose(0, 2, 1), warps > 1
        rows = [
            (above @ bit).astype(np.int32),
            above[:, 0].cumsum(1) - above[:, 0],
            ((mine == warps) @ bit).astype(np.int32),
            (warps == 3).any(2) + 2 * (warps < 3).all(2),
            2 * ((warps > 0) == (mine > 0)).all(2) - (warps == mine).all(2),
            above[:, 0],
        ]
        return [np.array([np.broadcast_to(row, (len(warps), 32)).ravel() for row in rows])]

    x = integers(4, 1 << 20 if large else 128)
    x[32:64] = 2
    out = cuda.to_device(np.zeros((6, x.size), np.int64))
    poll[x.size // 64, 64](cuda.to_device(x), out)
    return [out.copy_to_host()], expected


def counting_barriers(cuda, large):
    @cuda.jit
    def survey(x, out):
        seen, t = cuda.shared.array(96, int32), cuda.threadIdx.x
        seen[t] = value = x[cuda.blockIdx.x, t]
        count = cuda.syncthreads_count(int32(value > 4))
        rising = cuda.syncthreads_and(int32(t == 0 or seen[t - 1] <= value))
        cuda.threadfence_block()
        some = cuda.syncthreads_or(int32(value == 9))
        if t == 0:
            row = out[cuda.blockIdx.x]
            row[0], row[1], row[2] = count, rising, some

    def expected():
        columns = (x > 4).sum(1), (np.diff(x) >= 0).all(1), (x == 9).any(1)
        return [np.stack(columns, 1).astype(np.int32)]

    x = integers(10, (1 << 15 if large else 3, 96))
    x[1] = np.sort(x[1] // 2)
    out = cuda.device_array((len(x), 3), np.int32)
    survey[len(x), 96](cuda.to_device(x), out)
    return [out.copy_to_host()], expected


def bit_intrinsics(cuda, large):
    @cuda.jit
    def examine(x, out):
        i = cuda.grid(1)
        if i < x.size:
            out[0, i] = cuda.popc(x[i]) + 100 * cuda.popc(-int32(x[i] & 1))
            out[1, i] = cuda.clz(x[i]) + 100 * cuda.clz(x[i] + 0)
            out[2, i] = cuda.ffs(x[i])
            out[3, i] = cuda.brev(x[i])
            out[4, i] = cuda.selp(i % 2 == 1, 10, 20)
            out[5, i] = round(cuda.cbrt(cuda.fma(float(i % 100) ** 2, float(i % 100), 0.0)))

    def described(i, n):
        zeros, text = 32 - n.bit_length(), f"{n:032b}"[::-1]
        counts = n.bit_count() + 6400 * (n & 1), zeros + 100 * (zeros + 32), text.find("1") + 1
        return *counts, int(text, 2), 20 - i % 2 * 10, i % 100

    x = integers(1 << 32, 1 << 21 if large else 150, np.uint32)
    x >>= np.arange(x.size, dtype=np.uint32) % 32
    out = cuda.device_array((6, x.size), np.int64)
    examine[blocks(x.size, 128), 128](cuda.to_device(x), out)
    return [out.copy_to_host()], lambda: [np.array([*map(described, range(x.size), x.tolist())]).T]


def relaxation_with_a_grid_barrier(cuda, large):
    signature = (float32[:, ::1],)

    @cuda.jit(signature)
    def relax(rows):
        grid, i, width = cuda.cg.this_grid(), cuda.grid(1), rows.shape[1]
        for step in range(1, rows.shape[0]):
            rows[step, i] = (rows[step - 1, i - 1] + rows[step - 1, (i + 1) % width]) / 2
            grid.sync()

    def expected():
        rows = start.copy()
        for step in range(1, len(rows)):
            rows[step] = (np.roll(rows[step - 1], 1) + np.roll(rows[step - 1], -1)) / 2
        return [rows]

    count = min(relax.overloads[signature].max_cooperative_grid_blocks(64), 256 if large else 3)
    start = floats((200 if large else 5, count * 64))
    rows = cuda.to_device(start)
    relax[count, 64](rows)
    return [rows.copy_to_host()], expected
