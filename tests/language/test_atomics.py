"""Atomics."""

import numpy as np
import pytest
from language.harness import run
from oracle import assert_same

import numbajit as jit

WIDE = ["int32", "uint32", "int64", "uint64", "float32", "float64"]


@pytest.mark.parametrize("dtype", [*WIDE, "float16", "bfloat16"])
def test_many_threads_update_few_cells(device, dtype):
    @jit.rawkernel
    def update(cells, x, tickets, winners):
        i = jit.thread_id()
        tickets[i] = jit.atomic_add(cells, (0, 0), 1)
        jit.atomic_sub(cells, (0, 1), i % 2)
        jit.atomic_min(cells[1], 0, x[i])
        jit.atomic_max(cells, (1, -1), x[i])
        winners[i] = jit.atomic_cas(cells, (2, 0), 0, i + 1) == 0

    # Negative values are the largest of an unsigned type, and have a float's sign bit set.
    x = np.random.default_rng(0).integers(-100, 100, 200).astype(dtype)
    cells = device.put(np.array([[0, 150], [50, 50], [0, 5]], dtype))
    tickets, winners = device.zeros(200, "int64"), device.zeros(200, bool)
    update[5, 40](cells, device.put(x), tickets, winners)
    [winner] = np.flatnonzero(device.get(winners))
    assert_same(cells, np.array([[200, 50], [x.min(), x.max()], [winner + 1, 5]], dtype))
    assert sorted(device.get(tickets)) == list(range(200))


def test_each_returns_the_old_value(device):
    def in_turn(out, arrays):
        for row, cell in enumerate(arrays):
            olds = (
                *(jit.atomic_add(cell, 0, 5), jit.atomic_sub(cell, 0, 2)),
                *(jit.atomic_max(cell, 0, 9), jit.atomic_min(cell, 0, 4)),
                *(jit.atomic_cas(cell, 0, 3, 8), jit.atomic_cas(cell, 0, 4, 7), cell[0]),
            )
            for column, old in enumerate(olds):
                out[row, column] = old if old.dtype == cell.dtype else 99

    arrays = tuple(device.zeros(1, dtype) for dtype in WIDE)
    assert run(device, in_turn, arrays, size=(6, 7)) == [[0, 5, 3, 9, 4, 4, 7]] * 6


def test_atomics_on_shared_memory(device):
    @jit.rawkernel
    def per_block(outputs):
        for out in outputs:
            cells, t = jit.shared_memory(3, out.dtype), jit.threadIdx().x
            if t < 3:
                cells[t] = 7
            jit.syncthreads()
            jit.atomic_add(cells, 0, 2)
            jit.atomic_max(cells, 1, t)
            jit.atomic_min(cells, 2, t + 1)
            jit.syncthreads()
            if t < 3:
                out[jit.blockIdx().x, t] = cells[t]

    outputs = tuple(device.zeros((2, 3), dtype) for dtype in [*WIDE, "float16"])
    per_block[2, 50](outputs)
    assert [device.get(out).tolist() for out in outputs] == [[[107, 49, 1]] * 2] * 7


def test_nan_wins_in_min_and_max(device):
    @jit.rawkernel
    def kernel(arrays):
        i = jit.thread_id()
        for cells in arrays:
            jit.atomic_max(cells, 0, i)
            jit.atomic_min(cells, 1, i)
            jit.atomic_max(cells, 2, np.nan if i == 17 else i)
            jit.atomic_min(cells, 3, np.nan if i == 17 else i)

    start = np.array([np.nan, np.nan, 0, 0])
    arrays = tuple(device.put(start.astype(dtype)) for dtype in ("float16", "float32", "float64"))
    kernel[1, 64](arrays)
    assert all(np.isnan(device.get(cells)).all() for cells in arrays)


def test_compare_and_swap_compares_bits(device):
    def swap(out):
        out[0], out[1] = -0.0, np.nan
        jit.atomic_cas(out, 0, 0.0, 1)
        jit.atomic_cas(out, 1, out[1], 2)

    assert run(device, swap, dtype="float32", size=2) == [0, 2]


def test_no_update_is_lost_across_blocks(device):
    @jit.rawkernel
    def count(counts, halves, total):
        i = jit.thread_id()
        jit.atomic_add(counts, i % 2 * 2, 1)
        jit.atomic_add(halves, i % 256, 1)
        jit.atomic_add(total, (), 0.5)

    counts, halves = device.zeros(6, "int32"), device.zeros(256, "float16")
    total = device.zeros((), "float32")
    count[1024, 256](counts[::2], halves, total)
    assert_same(counts, np.array([2**17, 0, 0, 0, 2**17, 0], "int32"))
    assert_same(halves, np.full(256, 1024, "float16"))
    assert_same(total, np.float32(2**17))


@pytest.mark.parametrize("dtype", WIDE[:4])
def test_bitwise_and_counting_atomics(device, dtype):
    @jit.rawkernel
    def update(cells, x, tickets):
        i = jit.thread_id()
        jit.atomic_and(cells, 0, x[i] | 0x5A)
        jit.atomic_or(cells, 1, x[i] & -x[i])
        jit.atomic_xor(cells, 2, x[i])
        tickets[0, i], tickets[1, i] = jit.atomic_inc(cells, 3, 6), jit.atomic_dec(cells, 4, 6)

    x = np.random.default_rng(0).integers(-(2**63), 2**63, 200).astype(dtype)
    cells, tickets = device.put(np.array([127, 0, 0, 9, 9], dtype)), device.zeros((2, 200), int)
    update[5, 40](cells, device.put(x), tickets)
    bitwise = np.bitwise_and.reduce(x | 0x5A) & 127, np.bitwise_or.reduce(x & -x)
    assert_same(cells, np.array([*bitwise, np.bitwise_xor.reduce(x), 199 % 7, 6 - 199 % 7], dtype))
    up, down = np.sort(device.get(tickets)).tolist()
    assert up == sorted([9, *(n % 7 for n in range(199))])
    assert down == sorted([9, *(6 - n % 7 for n in range(199))])


@pytest.mark.parametrize("dtype", [*WIDE, "float16", "bfloat16"])
def test_an_exchange_loses_no_value(device, dtype):
    @jit.rawkernel
    def exchange(cell, olds):
        olds[i] = jit.atomic_exch(cell, 0, (i := jit.thread_id()) + 1)

    cell, olds = device.zeros(1, dtype), device.zeros(200, dtype)
    exchange[5, 40](cell, olds)
    assert sorted([*device.get(cell), *device.get(olds)]) == list(range(201))


def test_compare_and_swap_on_16_bits(device):
    def swap(out):
        out[0] = jit.atomic_cas(out, 1, 0, 65535) + 1
        out[2] = jit.atomic_cas(out, 1, 0, 7)

    assert run(device, swap, dtype="uint16", size=3) == [1, 65535, 65535]


def test_a_wider_value_does_not_wrap_in_min_and_max(device):
    def update(out, wide):
        out[0] = out[1] = out[2] = 7
        jit.atomic_min(out, 0, wide[0])
        jit.atomic_max(out, 1, wide[1])
        jit.atomic_min(out, 2, wide[2])

    assert run(device, update, np.array([2**32 + 1, -1, 3]), dtype="uint32", size=3) == [7, 7, 3]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers_are_added_part_by_part(device, dtype):
    @jit.rawkernel(check=True)
    def add(cells, z):
        jit.atomic_add(cells, 0, z[jit.thread_id()])
        jit.atomic_sub(cells, 1, z[jit.thread_id()].real)
        if jit.thread_id() == 0:
            cells[3] = jit.atomic_add(cells, 2, 1j)

    z = (np.arange(100) * (1 - 2j)).astype(dtype)
    add[2, 50](cells := device.put(np.array([0, 1j, 2 + 3j, 0], dtype)), device.put(z))
    assert device.get(cells).tolist() == [z.sum(), 1j - z.real.sum(), 2 + 4j, 2 + 3j]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_extremes_that_skip_nan(device, dtype):
    @jit.rawkernel(check=True)
    def extremes(low, high, x):
        row, column = jit.blockIdx().x, jit.threadIdx().x
        jit.atomic_nanmin(low, row, x[row, column])
        jit.atomic_nanmax(high, row, x[row, column])

    x = np.random.default_rng(0).integers(-99, 99, (4, 41)).astype(dtype)
    if x.dtype.kind == "f":
        x[1, ::3] = x[2] = x[3, 1::2] = np.nan
    low, high = device.put(x[:, 0]), device.put(x[:, 0])
    extremes[4, 40](low, high, device.put(x[:, 1:]))
    np.testing.assert_array_equal(device.get(low), np.fmin.reduce(x, axis=1))
    np.testing.assert_array_equal(device.get(high), np.fmax.reduce(x, axis=1))
