"""What CuTe DSL's programs commonly write gives NumPy's results."""

import enum

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit
from numbajit import cute
from numbajit.cache.fingerprint import fingerprint, guards_of
from numbajit.cute import arch, instances
from numbajit.cute.nvgpu import cpasync, warp

checked = cute.kernel(check=True)
ROW = cute.make_layout(256)


def first_above(x, limit):
    for i in range(len(x)):
        with arch.elect_one():
            if x[i] > limit:
                return i
    return -1


def always_returns():
    with arch.elect_one():
        return 7
    return 8


def test_with_elect_one_runs_its_body_in_the_first_lane(device):
    @checked
    def kernel(x, out):
        thread, total = arch.thread_idx().x, 0
        for i in range(len(x)):
            with cute.arch.elect_one():
                if x[i] == 2:
                    continue
                if x[i] == 5:
                    break
                with arch.elect_one():  # this body is too long for a jump of one byte
                    total += x[i] + x[i] + x[i] + x[i] + x[i] + x[i] + x[i] + x[i] + x[i] + x[i]
                    total += x[i] + x[i] + x[i] + x[i] + x[i] + x[i] + x[i] + x[i] + x[i] + x[i]
                    total += x[i] + x[i] + x[i] + x[i] + x[i] + x[i] + x[i] + x[i] + x[i] + x[i]
            total += 1000
        out[thread, 0], out[thread, 1], out[thread, 2] = total, first_above(x, 3), always_returns()
        with arch.elect_one():
            out[thread, 2] += 10

    out = device.zeros((64, 3), "int64")
    kernel(device.put(np.arange(1, 7)), out).launch(block=64)
    is_first = np.arange(64)[:, None] % 32 == 0
    assert_same(out, np.where(is_first, [30 * (1 + 3 + 4) + 3000, 3, 17], [6000, -1, 8]))


def test_any_other_with_is_still_refused():
    @cute.kernel
    def kernel(x):
        with arch.elect_one(), x:
            x[0] = 1

    with pytest.raises(TypeError, match="cannot use 'try' or 'with'"):
        kernel(np.zeros(1)).launch()


def test_lists_casts_and_coordinates(device):
    @checked
    def kernel(x, out):
        blocks = cute.make_layout((2, 3, 1), stride=(3, 1, 0))
        place = blocks.get_flat_coord(arch.block_idx().x + 5)
        out[0], out[1] = (
            10 * place[0] + place[1],
            cute.make_layout_image_mask(blocks, place, mode=0),
        )
        out[2] = cute.size(cute.select(blocks, mode=[1, 0, 2]), mode=[0])
        tile = cute.local_tile(x, (2, 9, 4), (1, 0, None, 2), proj=(1, None, 1))
        out[3], out[4] = tile[1, 3, 1].to(cute.Int32), x[0, 1, 0].bitcast(cute.Int32)
        values = tile[None, 0, 0].load()
        out[5] = values.reduce(cute.ReductionOp.MAX, -values.dtype.inf) + cute.Float32.zero
        out[6] = cute.make_tensor(x.iterator.align(4), 2)[1]

    x, out = np.arange(96, dtype="float32").reshape(4, 8, 3), device.zeros(7, "int32")
    kernel(device.put(x), out).launch()
    expected = [12, 0b100100, 3, x[3, 7, 2], x.view("int32")[0, 1, 0], x[3, 0, 2], 1]
    assert_same(out, np.array(expected, "int32"))


def test_printf(capfd):
    @cute.kernel
    def kernel(x):
        cute.printf("{} {:.2f}|%-3d|%5.1f %lld%%\n", x.shape, x[1], jit.int8(x[0]), x[1], 7)
        cute.printf(x[0], 2)

    kernel(np.array([4, 0.5])).launch()
    assert capfd.readouterr().out == "(2,) 0.50|4  |  0.5 7%\n4.0, 2\n"
    with pytest.raises(TypeError, match="takes 2 values, got 1"):
        cute.kernel(lambda x: cute.printf("{} %d", x[0]))(np.zeros(1)).launch()


def test_fastmath_approximates_only_where_it_is_asked_for(device):
    functions = cute.math.exp, cute.math.exp2, cute.math.log2, cute.math.sqrt, cute.math.tanh

    @cute.kernel
    def kernel(x, out, fast: cute.Constexpr):
        for i in cute.range_constexpr(len(functions)):
            out[i, None] = functions[i](x.load(), fastmath=fast)

    x, out = np.array([0.3, 2], "float32"), device.zeros((5, 2), "float32")
    tensors = cute.from_dlpack(device.put(x)), cute.from_dlpack(out)
    kernel(*tensors, True).launch()
    expected = [f(x) for f in (np.exp, np.exp2, np.log2, np.sqrt, np.tanh)]
    np.testing.assert_allclose(device.get(out), expected, rtol=1e-3)
    for fast in (True, False):
        assert ("tanh.approx" in kernel.compile(*tensors, fast, arch="sm_80").ptx) == fast


def test_mark_compact_shape_dynamic_frees_one_extent_and_the_strides_past_it():
    @cute.kernel
    def kernel(x, out):
        out[0] = cute.size(cute.make_fragment(x.shape[2], jit.int8)) + x[1, 2, 3]

    x, out = np.arange(48).reshape(2, 6, 4), np.zeros(1, "int64")
    tensor = cute.from_dlpack(x)
    kernel(tensor.mark_compact_shape_dynamic(1, (0, 1, 2), divisibility=2), out).launch()
    assert out[0] == 4 + x[1, 2, 3]
    with pytest.raises(TypeError, match=r"\(2,\?,4\):\(\?,4,1\)"):
        cute.kernel(lambda x: x.load())(tensor.mark_compact_shape_dynamic(1)).launch()
    with pytest.raises(ValueError, match="no multiple of 4"):
        tensor.mark_compact_shape_dynamic(1, divisibility=4)
    with pytest.raises(ValueError, match="not the order"):
        tensor.mark_compact_shape_dynamic(1, (2, 1, 0))


def test_shared_tensors_are_packed_in_a_kernel_without_tma_or_wgmma(device):
    @checked
    def kernel(out):
        fixed = cute.make_shared_tensor(12288, jit.int32)
        odd = cute.make_shared_tensor(4, jit.int32)
        last = cute.make_shared_tensor(cute.composition(cute.make_swizzle(3, 2, 3), ROW), jit.int32)
        fixed[0], odd[3], last[0], last[255] = 1, 2, 3, 4
        out[0] = fixed[0] + odd[3] + last[0] + last[255]

    kernel(out := device.zeros(1, "int32")).launch(smem=16 + 1024)
    assert_same(out, np.array([10], "int32"))


def test_a_stage_is_zero_filled_chosen_in_a_loop_and_reused_under_another_swizzle(device):
    @checked
    def kernel(x, out, copier):
        lane = arch.lane_idx()
        ring = cute.make_ordered_layout((16, 16, 2), (1, 0, 2))
        ring = cute.make_shared_tensor(
            cute.composition(cute.make_swizzle(1, 3, 3), ring), jit.float16
        )
        atom = cute.make_copy_atom(cpasync.CopyG2SOp(), jit.float16, num_bits_per_copy=128)
        for k in range(2):
            source, target = x[None, None, k], ring[None, None, k]
            run = lane // 2, lane % 2
            parts = cute.local_tile(source, (1, 8), run), cute.local_tile(target, (1, 8), run)
            cute.copy(atom, *parts, pred=lane < 20)
        arch.cp_async_commit_group()
        arch.cp_async_wait_group(0)
        arch.sync_threads()
        stages, held = copier.get_slice(lane).partition_S(ring), cute.make_fragment(8, jit.float16)
        stage, total = stages[None, None, None, 0], jit.float16(0)
        for k in range(out.shape[0] // 16):
            cute.copy(copier, stage, held)
            total += held.load().reduce()
            stage = stages[None, None, None, (k + 1) % 2]
        arch.sync_threads()
        start = cute.recast_ptr(ring.iterator, cute.make_swizzle(2, 0, 2), jit.float32)
        totals = cute.make_tensor(start, 32)
        totals[lane] = total
        arch.sync_threads()
        out[lane] = totals[31 - lane]

    mma = cute.make_tiled_mma(warp.MmaF16BF16Op(jit.float16, jit.float32, (16, 8, 16)))
    loads = cute.make_copy_atom(warp.LdMatrix8x8x16bOp(False, 4), jit.float16)
    copier = cute.make_tiled_copy_D(loads, cute.make_tiled_copy_A(loads, mma))
    x = np.random.default_rng(0).integers(1, 9, (2, 16, 16)).astype("float16")
    tensor = cute.from_dlpack(device.view(x, lambda a: a.transpose(1, 2, 0)))
    kernel(tensor, out := device.zeros(32, "float32"), copier).launch(block=32)
    x[:, 10:] = 0
    # A lane holds two adjacent columns of each 8 x 8 matrix.
    assert_same(out, x.reshape(2, 2, 8, 2, 4, 2).sum((0, 1, 3, 5), "float32").ravel()[::-1])


def test_an_add_of_halves_leaves_the_bits_of_its_neighbours(device):
    @jit.rawkernel
    def add(x):
        jit.atomic_add(x, 3 * (jit.threadIdx.x % 2), 1)

    bits = np.array([0x7D55, 0, 0xFE01, 0x7C01, 0, 0x7D55], "uint16")
    x = device.put(bits.view("float16"))
    add[1, 8](x[1:])
    bits.view("float16")[[1, 4]] = 4
    assert_same(device.get(x).view("uint16"), bits)


def test_the_members_of_an_enum_need_no_guards():
    mode = enum.IntEnum("Mode", "A B C")
    reads_members, reads_none = lambda m: m in (mode.A, mode.B, mode.C), lambda m: mode
    assert len(guards_of(reads_members)) == len(guards_of(reads_none))


class Scaled:
    FACTOR = 2

    @classmethod
    def factor(cls):
        return cls.FACTOR

    @cute.kernel
    def kernel(self, out):
        out[0] = self.factor()


def test_a_class_method_can_be_cached_and_reads_its_class():
    class Tripled(Scaled):
        FACTOR = 3

    shadowed, out = Scaled(), np.zeros(1)
    shadowed.FACTOR = 9
    for each, factor in ((Scaled(), 2), (Tripled(), 3), (shadowed, 2)):
        each.kernel(out).launch()
        assert out[0] == factor
    snapshot = instances.for_kernel(Scaled.kernel.py_func, Scaled())
    assert fingerprint(snapshot, lambda function: False).digest
