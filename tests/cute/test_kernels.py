"""Kernels over tensors, with the checker on."""

import re

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit
from numbajit import cute

checked = cute.kernel(check=True)
THREADS, PATCH = cute.make_layout((4, 32), (32, 1)), cute.make_layout((4, 4), (4, 1))

ROW = cute.make_layout((1, 4))  # quicker to compile than PATCH


def numbers(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).integers(-50, 50, shape).astype(dtype)


@checked
def add_each(x: cute.Tensor, y: cute.Tensor, out: cute.Tensor, count: int):
    i = cute.arch.block_idx()[0] * cute.arch.block_dim()[0] + cute.arch.thread_idx()[0]
    if i < count:
        out[i] = x[i] + y[i]


@cute.jit
def add_flat(x: cute.Tensor, y: cute.Tensor, out: cute.Tensor, stream=None):
    count = cute.size(x)
    grid = cute.ceil_div(count, 128), 1, 1
    add_each(x, y, out, count).launch(grid=grid, block=(128, 1, 1), stream=stream)


@pytest.mark.parametrize("shape", [(1000,), (0,), (7, 33)])
def test_one_element_a_thread(device, shape):
    x, y, out = numbers(shape), numbers(shape, seed=1), device.zeros(shape, "float32")
    add_flat(device.put(x), device.put(y), out)
    assert_same(out, x + y)


def tile_add(xs, ys, outs, places, shape: cute.Shape, threads: cute.Layout, patch, finish):
    thread, block = cute.arch.thread_idx().x, cute.arch.block_idx().x
    atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), xs.element_type)
    share = cute.make_tiled_copy_tv(atom, threads, patch).get_slice(thread)
    here = (None, None), block
    x, y = share.partition_S(xs[here]), share.partition_S(ys[here])
    out, place = share.partition_D(outs[here]), share.partition_S(places[here])
    inside = cute.make_fragment(place.shape, jit.bool)
    for i in range(cute.size(inside)):
        inside[i] = cute.elem_less(place[i], shape)
    first, second, total = (
        cute.make_fragment_like(x),
        cute.make_fragment_like(y),
        cute.make_fragment_like(out),
    )
    cute.copy(atom, x, first, pred=inside)
    cute.copy(atom, y, second, pred=inside)
    result = first.load() + second.load()
    if cute.const_expr(finish is not None):
        result = finish(result)
    total.store(result)
    cute.copy(atom, total, out, pred=inside)


def tiled_adder(kernel):
    @cute.jit
    def add(x, y, out, finish: cute.Constexpr = lambda v: v, patch=PATCH):
        tiler, _ = cute.make_layout_tv(THREADS, patch)
        places = cute.make_identity_tensor(out.shape)
        tiles = [cute.zipped_divide(each, tiler) for each in (x, y, out, places)]
        kernel(*tiles, out.shape, THREADS, patch, finish).launch(cute.size(tiles[0], 1), 128)

    return add


add_tiled, add_unchecked = tiled_adder(checked(tile_add)), tiled_adder(cute.kernel(tile_add))


def test_the_thread_value_add_on_shapes_that_tiles_do_not_divide(device, builds):
    for shape in [(64, 512), (17, 132), (1, 4), (100, 1000), (0, 8)]:
        x, y, out = numbers(shape), numbers(shape, seed=1), device.zeros(shape, "float32")
        add_tiled(device.put(x), device.put(y), out)
        assert_same(out, x + y)
    assert len(builds) <= 2


@pytest.mark.parametrize(
    ("dtype", "cut"),
    [
        ("float32", lambda a: a[1:, 3:]),
        ("float16", lambda a: a[:, 2:-2]),
        ("int8", lambda a: a.T[::-1]),
        ("complex64", lambda a: a[:, ::2]),
    ],
)
def test_the_thread_value_add_on_views(device, dtype, cut):
    x, blank = numbers((37, 150), dtype), np.zeros((37, 150), dtype)
    whole = device.put(blank)
    add_tiled(device.view(x, cut), device.put(cut(x)), cut(whole), None, ROW)
    cut(blank)[...] = 2 * cut(x)
    assert_same(whole, blank)


@jit.elementwise
def leaky(v):
    return v if v > 0 else v / 4


def test_an_epilogue_works_on_all_the_values(device):
    x, out = numbers((20, 130)), device.zeros((20, 130), "float32")
    finish = lambda v: cute.where(v > 9, jit.sqrt(abs(v)), leaky(-v)) + np.floor(1 - v / 8)
    add_tiled(device.put(x), device.put(x), out, finish=finish, patch=ROW)
    v = x + x
    assert_same(out, np.where(v > 9, abs(v) ** 0.5, np.maximum(-v, -v / 4)) + np.floor(1 - v / 8))


def widths(compiled, verb):
    """The bytes in each kind of access of global memory."""
    found = re.findall(rf"{verb}\.global[.a-z]*?(?:\.v(\d))?\.[a-z](\d+)\s", compiled.ptx)
    return {int(count or 1) * int(bits) // 8 for count, bits in found}


@pytest.mark.parametrize(
    ("dtype", "cut", "widest"),
    [
        ("float32", lambda a: a, 16),
        ("float32", lambda a: a[:, 2:], 8),
        ("float32", lambda a: a[:, 1:], 4),
        ("float32", lambda a: a.T, 16),
        ("float32", lambda a: a[:, ::2], 4),
        ("float16", lambda a: a, 8),
    ],
)
def test_copies_use_the_widest_access(compiler, dtype, cut, widest):
    x = cut(np.zeros((64, 256), dtype))
    compiled = add_unchecked.compile(x, x, x, arch="sm_90")
    assert max(widths(compiled, "ld")) == max(widths(compiled, "st")) == widest
    assert compiled.local_bytes == 0


SWIZZLED = cute.composition(cute.make_swizzle(3, 2, 3), cute.make_layout((32, 32), (32, 1)))


@checked
def transpose(source, target):
    thread, (column, row, _) = cute.arch.thread_idx().x, cute.arch.block_idx()
    atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), source.element_type)
    tiled = cute.make_tiled_copy_tv(
        atom, cute.make_layout((16, 8), (8, 1)), cute.make_layout((1, 4))
    )
    share, staging = tiled.get_slice(thread), cute.make_shared_tensor(SWIZZLED, source.element_type)

    def mine(tensor, at):
        places = cute.local_tile(cute.make_identity_tensor(tensor.shape), (32, 32), at)
        inside = cute.elem_less(share.partition_S(places), tensor.shape)
        return share.partition_S(cute.local_tile(tensor, (32, 32), at)), inside

    part, inside = mine(source, (row, column))
    cute.copy(tiled, part, share.partition_D(staging), pred=inside)
    cute.arch.sync_threads()
    turned = cute.composition(staging, cute.make_layout((32, 32), (32, 1)))
    part, inside = mine(target, (column, row))
    cute.copy(tiled, share.partition_S(turned), part, pred=inside)


@pytest.mark.parametrize("shape", [(64, 96), (45, 70)])
def test_a_transpose_through_swizzled_shared_memory(device, shape):
    x, out = numbers(shape), device.zeros(shape[::-1], "float32")
    transpose(device.put(x), out).launch(grid=cute.ceil_div(shape[::-1], (32, 32)), block=128)
    assert_same(out, x.T)


def test_a_matrix_product_from_local_tiles_and_partitions(device):
    threads = cute.make_layout((4, 4))

    @checked
    def product(a, b, c):
        thread, at = cute.arch.thread_idx().x, (*cute.arch.block_idx()[:2], None)
        rows = cute.local_tile(a, (8, 8, 4), at, proj=(1, None, 1))
        columns = cute.local_tile(b, (8, 8, 4), at, proj=(None, 1, 1))
        out = cute.local_partition(cute.local_tile(c, (8, 8, 4), at, (1, 1, None)), threads, thread)
        left = cute.make_tensor(jit.shared_memory(32, jit.float32), (8, 4))
        right = cute.make_shared_tensor((8, 4), jit.float32)
        total = cute.make_fragment_like(out)
        for k in range(cute.size(rows, mode=2)):
            for source, target in ((rows, left), (columns, right)):
                part = cute.local_partition(source[None, None, k], threads, thread)
                cute.autovec_copy(part, cute.local_partition(target, threads, thread))
            cute.arch.barrier()
            mine = cute.local_partition(left, threads, thread, proj=(1, None))
            theirs = cute.local_partition(right, threads, thread, proj=(None, 1))
            for i in range(2):
                for j in range(2):
                    total[i, j] += (mine[i, None].load() * theirs[j, None].load()).reduce()
            cute.arch.barrier()
        out[None] = total.load()

    a, b, c = numbers((16, 12)), numbers((24, 12), seed=1), device.zeros((16, 24), "float32")
    product(device.put(a), device.put(b), c).launch(grid=(2, 3), block=16)
    assert_same(c, a @ b.T)


@pytest.mark.parametrize(
    ("shape", "prepare"),
    [((1003,), None), ((5, 37), None), ((5, 37), cute.from_dlpack), ((3, 4, 50), cute.from_dlpack)],
)
def test_a_long_copy_is_a_loop(device, shape, prepare):
    @checked
    def move(source, target, wanted):
        cute.autovec_copy(source, target, pred=wanted)

    x, out = numbers(shape, "int16"), device.zeros(shape, "int16")
    move(*map(prepare or (lambda a: a), (device.put(x), out, device.put(x > 0)))).launch()
    assert_same(out, np.maximum(x, 0))


def test_an_atom_may_group_elements_under_one_predicate(device):
    @checked
    def move(source, target):
        atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), jit.int32, num_bits_per_copy=64)
        share = cute.make_tiled_copy_tv(atom, cute.make_layout(2), cute.make_layout(4))
        share = share.get_slice(cute.arch.lane_idx())
        wanted = cute.make_fragment((2, 2), jit.bool)
        wanted[1, None] = True
        cute.copy(atom, share.partition_S(source), share.partition_D(target), pred=wanted)

    x, out = np.arange(16, dtype="int32"), device.zeros(16, "int32")
    move(cute.from_dlpack(device.put(x)), cute.from_dlpack(out)).launch(block=2)
    assert_same(out, np.where(x % 4 >= 2, x, 0))


def test_the_rest_of_the_language_works_on_tensors(device):
    @cute.jit
    def bin_of(value, bins: cute.Constexpr):
        return int(value) % bins

    @checked
    def survey(rows, counts, peaks, scale: float):
        row = rows[cute.arch.warp_idx(), None]
        for i in range(cute.arch.lane_idx(), len(row), cute.arch.WARP_SIZE):
            jit.atomic_add(counts, (0, bin_of(row[i], 5)), 1)
        pair = cute.make_tensor(row.iterator + 2 * jit.lane_id(), 2).load()
        peak = jit.warp_reduce((pair.to(jit.float64) * scale).reduce("max"), "max")
        if jit.lane_id() == 0:
            peaks[jit.warp_id()] = peak + cute.arch.grid_dim().x + pair[jit.warp_id() % 2] * 0

    x = numbers((3, 64), "int8")
    counts, peaks = device.zeros((1, 5), "int32"), device.zeros(3, "float64")
    survey(device.put(x), counts, peaks, 3).launch(block=96)
    assert_same(counts, np.bincount(x.ravel() % 5)[None].astype("int32"))
    assert_same(peaks, x.max(axis=1) * 3.0 + 1)


def test_sizes_may_be_narrow_run_time_integers(device):
    @checked
    def run(out, n: jit.uint8):
        out.fill(7)
        out[0] = cute.ceil_div(n, 100)
        out[1] = cute.make_swizzle(2, 6, -2)(n)
        out[2] = cute.size(cute.make_layout(n)) + cute.make_tensor(out.iterator, n)[4]
        corner = cute.local_tile(cute.make_identity_tensor(n), 4, 62)
        out[3] = cute.elem_less(corner.load(), n).reduce()

    run(out := device.zeros(5, "int64"), 250).launch()
    assert device.get(out).tolist() == [3, 1018, 257, 2, 7]


def test_shared_tensors_may_pass_the_limit_for_fixed_shapes(device):
    @checked
    def relay(x, out):
        i = cute.arch.thread_idx().x
        near, far = (
            cute.make_shared_tensor(5000, jit.int64),
            cute.make_shared_tensor(9000, jit.int64),
        )
        last = cute.make_shared_tensor((3, 999), jit.int64)
        near[i], far[8999 - i], last[i] = x[i], 2 * x[i], 4 * x[i]
        cute.arch.sync_threads()
        out[i] = near[31 - i] + far[8968 + i] + last[31 - i]

    x, out = numbers(32, "int64"), device.zeros(32, "int64")
    relay(device.put(x), out).launch(block=32)
    assert_same(out, 7 * x[::-1])
    with pytest.raises(ValueError, match=r"needs \d+ bytes"):
        relay(device.put(x), out).launch(block=32, smem=1024)


def test_the_checker_sees_tensors(device):
    @checked
    def unguarded(out, extra: int):
        tile = cute.local_tile(out, (4, 4), (cute.arch.block_idx().x + extra, 0))
        tile[cute.arch.thread_idx().x] = cute.arch.thread_idx().x

    with pytest.raises(IndexError, match=r"Offset \d+ is outside the 12 elements in the memory of"):
        unguarded(device.zeros((3, 4), "int32"), 0).launch(block=16)
    with pytest.raises(IndexError, match=r"Index 1 is out of bounds for a mode of size 1 in \(\("):
        unguarded(device.zeros((4, 4), "int32"), 1).launch(block=16)
    if not device.is_gpu:
        with pytest.raises(RuntimeError, match=r"Data race.*writes \[3\] of the memory of tile"):
            unguarded(device.zeros((8, 3), "int32"), 0).launch(block=16)


OUTSIDE = cute.from_dlpack(np.zeros(4))
ATOM = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), jit.float32)
FRAGMENT = lambda *shape: cute.make_fragment(shape, jit.float32)


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (lambda t: cute.const_expr(cute.size(t) > 4), TypeError, "known at compile time"),
        (lambda t: cute.make_fragment_like(t), TypeError, "layout (?,?):(1,?) must have a size"),
        (lambda t: t.load(), TypeError, "(?,?):(?,1) must have a constant size"),
        (lambda t: t + 1, TypeError, ".load()"),
        (lambda t: t[-1, 0], IndexError, "Index -1 is out of bounds"),
        (lambda t: t[0.5], TypeError, "Use //"),
        (lambda t: t[t.shape[0] :, 0], TypeError, "cute.local_tile"),
        (lambda t: t[(None, None), 0], IndexError, "cute.zipped_divide"),
        (lambda t: cute.size(t, t.shape[0]), IndexError, "has no mode ?"),
        (lambda t: FRAGMENT(2, 2).load()[2, 0], IndexError, "size 2 in values of shape (2,2)"),
        (lambda t: FRAGMENT(0).load().reduce(), ValueError, "no values"),
        (lambda t: cute.autovec_copy(t, t, pred=(True, False)), TypeError, "pred must be"),
        (lambda t: t.layuot, AttributeError, "Did you mean 'layout'"),
        (lambda t: OUTSIDE[0], TypeError, "Pass it as an argument"),
        (lambda t: cute.copy(ATOM, FRAGMENT(2, 4), FRAGMENT(4, 2)), ValueError, "(2,4):(1,2) and"),
        (lambda t: FRAGMENT(3).load() + FRAGMENT(4).load(), ValueError, "(3) and (4) do not match"),
        (lambda t: cute.copy(ATOM, FRAGMENT(3), t), TypeError, "not convert float32 to float64"),
        (lambda t: 1 if FRAGMENT(3).load() > 0 else 2, TypeError, "cute.where"),
        (lambda t: cute.make_tensor(jit.shared_memory(8, "int8"), 9), ValueError, "9:1 reaches"),
        (lambda t: cute.make_layout((2, t.shape[0]), (1,)), ValueError, "shape (2,?) and the"),
        (lambda t: cute.make_layout(), TypeError, "missing a required argument"),
    ],
)
def test_errors_in_kernels_name_the_line(body, kind, words):
    @cute.kernel
    def run(tensor):
        body(tensor)

    with pytest.raises(kind) as caught:
        run(np.zeros((4, 4))).launch()
    assert words in str(caught.value)
    assert caught.value.locations[-1].line == body.__code__.co_firstlineno


def test_a_copy_checks_run_time_shapes_and_a_listing_shows_layouts(device):
    @cute.kernel
    def move(source, target):
        cute.autovec_copy(source, target)

    x, out = device.put(numbers(5)), device.zeros(4, "float32")
    with pytest.raises(ValueError, match=r"shapes of \(\?\):\(1\) and .* do not match"):
        move(x, out).launch()
    assert_same(out, np.zeros(4, "float32"))
    assert "source: float32[(?):(1)]" in str(move.compile(x, out, arch="cpu"))
