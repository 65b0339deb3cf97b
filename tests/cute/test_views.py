"""Modes, recasts, and what is done with loaded values."""

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit
from numbajit import cute
from numbajit.cute import make_layout

checked = cute.kernel(check=True)


def test_tile_to_shape_repeats_a_swizzled_atom():
    swizzle = cute.make_swizzle(3, 3, 3)
    atom = cute.composition(swizzle, make_layout((8, 64), (64, 1)))
    for order, (down, across) in ((0, 1, 2), (512, 2048)), ((1, 0, 2), (1024, 512)):
        tiled = cute.tile_to_shape(atom, (32, 128, 3), order)
        for m, k, stage in np.ndindex(32, 128, 2):
            offset = m % 8 * 64 + k % 64 + m // 8 * down + k // 64 * across + stage * 4096
            assert k % 7 or tiled(m, k, stage) == swizzle(offset)
    assert cute.cosize(cute.slice_(tiled, (None, None, 0))) == 4096
    assert str(cute.tile_to_shape(make_layout((2, 2)), (2, 6))) == "(2,6):(1,2)"
    with pytest.raises(ValueError, match=r"cannot make up the shape \(12,64\)"):
        cute.tile_to_shape(atom, (12, 64))


def test_picking_and_adding_modes():
    layout = make_layout((2, (3, 4), 5), (1, (2, 0), 6))
    assert str(cute.select(layout, [2, 0])) == "(5,2):(6,1)"
    assert str(cute.get(layout, [1, 0])) == "3:2"
    assert str(cute.append(make_layout(4), make_layout(1, 0), 3)) == "(4,1,1):(1,0,0)"
    assert str(cute.filter_zeros(layout).shape) == "(2, (3, 1), 5)"
    assert cute.slice_(layout.shape, (None, (0, None), 0)) == (2, 4)
    assert cute.prepend(cute.product_each(layout), cute.round_up(9, 4)) == (12, 2, 12, 5)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float64"])
def test_a_recast_tensor_is_numpys_view(dtype):
    x = np.arange(6 * 24, dtype="float32").reshape(6, 24)
    tensor = cute.domain_offset((1, 4), cute.from_dlpack(x))
    got, expected = cute.recast_tensor(tensor, dtype), x[1:, 4:].view(dtype)
    for at in np.ndindex(expected.shape):
        assert got[at] == expected[at]


def test_recasting_layouts():
    swizzled = cute.composition(cute.make_swizzle(3, 3, 3), make_layout((8, 64), (64, 1)))
    assert str(cute.recast_layout(8, 16, swizzled)) == "S<3,4,3> o 0 o (8,128):(128,1)"
    assert str(cute.recast_layout(32, 8, make_layout(((2, 2), 3)))) == "((1,1),3):((1,1),1)"
    for layout in make_layout(3), make_layout(4, 2), make_layout((4, 2), (1, 5)):
        with pytest.raises(ValueError, match="does not hold whole ones of 32 bits"):
            cute.recast_layout(32, 16, layout)
    with pytest.raises(ValueError, match="not aligned for int32"):
        cute.recast_tensor(cute.from_dlpack(np.zeros(9, "int16")[1:]), jit.int32)


def test_recasts_of_global_shared_and_register_memory(device):
    @checked
    def kernel(x, words, out):
        row = cute.arch.thread_idx().x
        own = cute.make_rmem_tensor(8, cute.Float16)
        own.store(cute.local_tile(x[row, None], 8, 0).load())
        shared = cute.SmemAllocator().allocate_tensor(cute.Uint32, (4, 4), byte_alignment=16)
        shared[None, row] = cute.recast_tensor(own, cute.Uint32).load()
        halves = cute.make_tensor(cute.recast_ptr(shared.iterator, dtype=cute.Float16), (8, 4))
        for k in cute.range_constexpr(4):
            bits = halves[None, row].load().view(cute.Uint16)
            out[row, k] = words[row, k] - cute.recast_tensor(x, jit.uint32)[row, k] + bits[2 * k]

    @cute.jit
    def host(x, out):
        kernel(x, cute.recast_tensor(x, jit.uint32), out).launch(block=4)

    x, out = np.arange(32, dtype="float16").reshape(4, 8), device.zeros((4, 4), "uint32")
    host(device.put(x), out)
    assert_same(out, x.view("uint16")[:, ::2].astype("uint32"))


def test_a_softmax_reduces_along_modes_and_broadcasts(device):
    @checked
    def softmax(x, out, columns):
        values = x.load()
        peak = values.reduce(cute.ReductionOp.MAX, -np.inf, (None, 1))
        powers = cute.math.exp(values - peak.reshape((3, 1)), fastmath=True)
        total = powers.reduce(cute.ReductionOp.ADD, 0.0, reduction_profile=(None, 1))
        out.store(powers / total.reshape((3, 1)) + cute.zeros_like(out))
        nested = values.reshape((3, (2, 2))).reduce("sum", 100, (1, (None, 1)))
        columns.store(cute.math.sqrt(nested * cute.full_like(nested, 4)))

    x = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")
    arrays = device.put(x), device.zeros((3, 4), "float32"), device.zeros(2, "float32")
    softmax(*map(cute.from_dlpack, arrays)).launch()
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(device.get(arrays[1]), expected, 1e-5)
    totals = x.reshape(3, 2, 2).sum((0, 1)) + 100
    np.testing.assert_allclose(device.get(arrays[2]), 2 * np.sqrt(totals), 1e-5)


def test_exchanges_within_a_warp(device):
    @checked
    def kernel(x, out):
        arch, lane = cute.arch, cute.arch.lane_idx()
        out[0, lane] = arch.warp_reduction_sum(x[lane], threads_in_group=4)
        out[1, lane] = arch.fmax(arch.warp_reduction_max(x[lane]), np.nan)
        out[2, lane] = arch.shuffle_sync(x[lane], 5) + arch.shuffle_sync_up(x[lane], 1)
        out[3, lane] = arch.shuffle_sync_down(x[lane], 2)

    x, out = np.random.default_rng(0).permutation(32).astype("f4"), device.zeros((4, 32), "f4")
    kernel(device.put(x), out).launch(block=32)
    sums, up = x.reshape(8, 4).sum(1).repeat(4), np.r_[x[0], x[:-1]]
    assert_same(out, np.float32([sums, np.full(32, 31), x[5] + up, np.r_[x[2:], x[-2:]]]))
