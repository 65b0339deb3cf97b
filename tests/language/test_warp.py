"""Shuffles, votes, and reductions and scans over warps and blocks."""

from typing import NamedTuple

import numpy as np
import pytest
from language.harness import ELEMENT_TYPES, refusal
from oracle import assert_same

import numbajit as jit

ALL = 0xFFFFFFFF


@pytest.mark.parametrize("width", [32, 8, 1])
def test_shuffles_follow_cudas_rules(device, width):
    @jit.rawkernel
    def exchange(out, width):
        t = jit.thread_id()
        out[0, t] = jit.shfl_sync(ALL, t, t * 5 + 3, width=width)
        out[1, t] = jit.shfl_up_sync(ALL, t, 3, width)
        out[2, t] = jit.shfl_down_sync(ALL, t, 3, width=width)
        out[3, t] = jit.shfl_xor_sync(-1, t, 9, width=width)

    out, t = device.zeros((4, 64), "int64"), np.arange(64)
    exchange[1, (16, 4)](out, width)
    first, within = t - t % width, t % width
    expected = [
        first + (t * 5 + 3) % width,
        np.where(within >= 3, t - 3, t),
        np.where(within + 3 < width, t + 3, t),
        np.where(t ^ 9 < first + width, t ^ 9, t),  # an earlier group may be read, but no later one
    ]
    assert_same(out, np.array(expected))


def test_every_type_and_tuples_travel_unchanged(device):
    @jit.rawkernel
    def reverse(arrays, kept_weak):
        t, values = jit.thread_id(), ()
        for array in arrays:
            values += (array[t],)
        moved, (weak,) = jit.shfl_sync(ALL, (values, (t,)), 31 - t)
        for array, value in zip(arrays, moved):
            array[t] = value
        kept_weak[t] = isinstance(weak, int) and weak == 31 - t

    bits = np.random.default_rng(0).integers(0, 60, (len(ELEMENT_TYPES), 32, 16), "uint8")
    given = [row.view(dtype)[:, 0] for row, dtype in zip(bits[1:], ELEMENT_TYPES[1:])]
    given += [bits[0, :, 0] > 30, -np.arange(32), np.arange(32, dtype="uint64") + (2**63 + 2**31)]
    arrays, kept_weak = tuple(map(device.put, given)), device.zeros(32, bool)
    reverse[1, 32](arrays, kept_weak)
    for array, original in zip(arrays, given):
        assert_same(array, original[::-1])
    assert device.get(kept_weak).all()


def test_votes_and_groups_with_masks_of_their_own(device):
    @jit.rawkernel
    def vote(x, out):
        t = jit.thread_id()
        out[0, t] = chosen = jit.ballot_sync(ALL, x[t])
        mask = chosen if x[t] else ~chosen
        out[1, t] = jit.ballot_sync(mask, t % 2)
        out[2, t] = jit.any_sync(mask, t == 40)
        out[3, t] = jit.all_sync(mask, t != 7)

    x, out = np.random.default_rng(1).integers(0, 2, 64) * 0.5, device.zeros((4, 64), "int64")
    vote[1, 64](device.put(x), out)
    for t, column in enumerate(device.get(out).T):
        warp = range(t // 32 * 32, t // 32 * 32 + 32)
        group = [other for other in warp if x[other] == x[t]]
        ballots = ([o for o in warp if x[o]], [o for o in group if o % 2])
        expected = [sum(1 << other % 32 for other in lanes) for lanes in ballots]
        assert column.tolist() == [*expected, 40 in group, 7 not in group]


def test_the_cpu_gives_nan_from_a_lane_that_is_absent():
    @jit.rawkernel
    def shift(x):
        x[jit.grid(1)] = jit.shfl_down_sync(ALL, x[jit.grid(1)], 1)

    shift[1, 3](x := np.arange(3.0))
    assert_same(x, [1, 2, np.nan])


def test_the_checker_tests_masks_and_widths(device):
    @jit.rawkernel(check=True)
    def wrong(out, mask, width):
        out[0] = jit.shfl_sync(mask, 1, 0, width)

    out = device.zeros(1, int)
    assert "with a mask that leaves it out: 2" in refusal(ValueError, wrong[1, 1], out, 2, 32)
    assert "16 or 32, got 3" in refusal(ValueError, wrong[1, 1], out, 1, 3)


class Affine(NamedTuple):
    scale: int
    shift: int


def then(first, second):
    """Associative, but not commutative."""
    return Affine(first.scale * second.scale, first.shift * second.scale + second.shift)


@jit.rawkernel(check=True)
def collect(x, sums, least, shifts):
    t = jit.thread_id()
    for _ in range(x.shape[0] // x.size + 1):  # twice, to use the shared memory again
        for row, combine in enumerate((jit.warp_scan, jit.block_scan)):
            sums[row, t], least[row, t] = combine(x[t]), combine(x[t] - 0.5, "min")
            shifts[row, t] = combine(Affine(t | 1, int(x[t])), then).shift
        for row, combine in enumerate((jit.warp_reduce, jit.block_reduce), 2):
            sums[row, t], least[row, t] = combine(x[t]), combine(x[t] - 0.5, op="min")
            shifts[row, t] = combine(Affine(t | 1, int(x[t])), then).shift


@pytest.mark.parametrize("block", [1, 2, 31, 32, 33, 100, 256, 993, 1024, (5, 7, 3)], ids=str)
def test_collectives_of_any_block_size(device, block):
    size = int(np.prod(block))
    x = np.random.default_rng(size).integers(0, 256, 2 * size, "uint8")
    outputs = [device.zeros((4, len(x)), dtype) for dtype in ("int64", "float64", "int64")]
    collect[2, block](device.put(x), *outputs)

    blocks = np.arange(len(x)).reshape(2, size)
    warps = [threads[first : first + 32] for threads in blocks for first in range(0, size, 32)]
    expected = np.zeros((3, 4, len(x)), object)
    for row, groups in enumerate((warps, blocks)):
        for group in groups:
            shifts = [0]
            for t in group.tolist():
                shifts.append((shifts[-1] * (t | 1) + int(x[t]) + 2**63) % 2**64 - 2**63)
            scans = np.cumsum(x[group]), np.minimum.accumulate(x[group] - 0.5), shifts[1:]
            for table, scan in zip(expected, scans):
                table[row, group], table[row + 2, group] = scan, scan[-1]
    for output, table in zip(outputs, expected):
        assert_same(output, table.astype(output.dtype))


def test_collectives_have_numpys_types(device):
    @jit.rawkernel
    def typed(halves, out):
        t = jit.thread_id()
        total, count = jit.block_reduce((halves[t], halves[t] > 0))
        out[0, t] = total.dtype == halves.dtype and count.dtype == jit.int64
        out[1, t], out[2, t] = total, count
        out[3, t] = jit.block_reduce(jit.int8(1 + (t % 10 == 0)), "prod")
        out[4, t] = jit.block_reduce(np.nan if t == 70 else 1.0, "max")
        out[5, t] = jit.block_scan(jit.uint8(t), lambda a, b: int(a) + int(b) + 0.5)
        out[6, t] = jit.block_reduce(True)

    halves, out = np.full(200, 0.1, "float16"), device.zeros((7, 200), "float64")
    typed[1, 200](device.put(halves), out)
    out = device.get(out)
    total = np.float16(halves.sum(dtype="float32"))
    assert_same(out[:5, 123], np.array([1, total, 200, 2**20, np.nan], "float64"))
    assert out[5, :2].tolist() == [0, 1.5] and out[5, 199] == 199 * 100 + 0.5
    assert (out[6] == 200).all()


def test_grid_positions_and_the_clock(device):
    @jit.rawkernel
    def place(out, ticks):
        x, y, z = jit.grid(3)
        start = jit.clock64()
        is_right = jit.gridsize(3) == (6, 6, 4) and jit.gridsize(2) == (jit.gridsize(1), 6)
        out[z, y, x] = is_right and jit.grid(2) == (jit.grid(1), y)
        out[z, y, x] &= jit.laneid() == jit.lane_id() < jit.warpsize == 32
        jit.threadfence()
        ticks[z, y, x] = jit.clock64() - start

    out, ticks = device.zeros((4, 6, 6), bool), device.zeros((4, 6, 6), "int64")
    place[(2, 3, 2), (3, 2, 2)](out, ticks)
    assert device.get(out).all()
    assert device.get(ticks).any()


@pytest.mark.parametrize(("unroll", "loads"), [(8, 8), (True, 24), (False, 1)])
def test_a_range_unrolls_as_asked(compiler, unroll, loads):
    @jit.rawkernel
    def total(x, out):
        value = x.dtype.type(0)
        for i in jit.range(0, 48, 2, unroll=unroll):
            value += x[i]
        out[0] = value

    x, out = np.arange(48.0), np.zeros(1)
    assert total.compile(x, out, arch="sm_90").ptx.count("ld.global") == loads
    total[1, 1](x, out)
    assert out[0] == x[::2].sum()
