"""Matrix atoms against NumPy, on inputs whose sums are exact."""

import itertools

import ml_dtypes  # noqa: F401
import numpy as np
import pytest
from language.harness import line_of, refusal
from oracle import EFFORT, assert_same

import numbajit as jit
from numbajit import cute
from numbajit.cute.modes import tile_to_shape
from numbajit.cute.nvgpu import MmaUniversalOp, warp, warpgroup

K, MN = warpgroup.OperandMajorMode.K, warpgroup.OperandMajorMode.MN
SMEM, RMEM = warpgroup.OperandSource.SMEM, warpgroup.OperandSource.RMEM
Kind = warpgroup.SmemLayoutAtomKind
E4M3, E5M2 = jit.float8_e4m3fn, jit.float8_e5m2
HALF, BRAIN, SINGLE = jit.float16, jit.bfloat16, jit.float32


def staged_in(source, layout):
    shared = cute.make_shared_tensor(layout, source.element_type)
    for i in range(cute.arch.thread_idx().x, cute.size(source), cute.arch.block_dim().x):
        shared[i] = source[i]
    return shared


def loaded(atom, make_tiled_copy, tiled, shared, fragment):
    share = make_tiled_copy(atom, tiled).get_slice(cute.arch.thread_idx().x)
    cute.copy(share, share.partition_S(shared), share.retile(fragment))


@cute.kernel
def by_warps(a, b, c, out, tiled, layouts, atoms):
    share = tiled.get_slice(cute.arch.thread_idx().x)
    shared_a, shared_b = staged_in(a, layouts[0]), staged_in(b, layouts[1])
    cute.arch.sync_threads()
    first = tiled.make_fragment_A(share.partition_A(shared_a))
    second = tiled.make_fragment_B(share.partition_B(shared_b))
    loaded(atoms[0], cute.make_tiled_copy_A, tiled, shared_a, first)
    loaded(atoms[1], cute.make_tiled_copy_B, tiled, shared_b, second)
    sums = tiled.make_fragment_C(tiled.partition_shape_C(out.shape))
    cute.gemm(tiled, sums, first, second, share.partition_C(c))
    cute.autovec_copy(sums, share.partition_C(out))


@cute.kernel
def by_warpgroups(a, b, c, out, tiled, layouts, atoms):
    share = tiled.get_slice(cute.arch.thread_idx().x)
    shared_a, shared_b = staged_in(a, layouts[0]), staged_in(b, layouts[1])
    cute.arch.fence_proxy()
    cute.arch.sync_threads()
    first = tiled.make_fragment_A(share.partition_A(shared_a))
    if atoms[0] is not None:
        loaded(atoms[0], cute.make_tiled_copy_A, tiled, shared_a, first)
    second = tiled.make_fragment_B(share.partition_B(shared_b))
    sums = tiled.make_fragment_C(tiled.partition_shape_C(out.shape))
    sums.fill(7)
    warpgroup.fence()
    tiled.set(warpgroup.Field.ACCUMULATE, False)
    for k in range(cute.size(first, 2)):
        cute.gemm(tiled, sums, first[None, None, k], second[None, None, k], sums)
        tiled.set(warpgroup.Field.ACCUMULATE, True)
    warpgroup.commit_group()
    warpgroup.wait_group(0)
    share.partition_C(out).store(sums.load() + share.partition_C(c).load())


def shared_layout(kind, dtype, shape):
    return tile_to_shape(warpgroup.make_smem_layout_atom(kind, dtype), shape, (0, 1))


def copy_atom(matrices, kind, dtype):
    if matrices is None:
        return None
    op = warp.LdMatrix8x8x16bOp(kind.name.startswith("MN"), matrices or 1)
    return cute.make_copy_atom(op if matrices else cute.nvgpu.CopyUniversalOp(), dtype)


def product_case(device, op, shape, kinds, matrices=(None, None), atoms=(1, 1), tile=None):
    """A kernel's arguments, and NumPy's answer."""
    (m, n, k), rng = shape, np.random.default_rng(0)
    tiled, types = cute.make_tiled_mma(op, atoms, tile), op._types
    shapes, kinds = ((m, k), (n, k), (m, n)), [Kind[name] for name in kinds.split()]
    a, b, c = (
        rng.integers(0 if dtype is jit.uint8 else -3, 4, extents).astype(dtype.name)
        for extents, dtype in zip(shapes, types)
    )
    expected = (a.astype(float) @ b.astype(float).T + c).astype(c.dtype)
    if isinstance(op, warp.MmaTF32Op):
        a *= np.float32(1 + 2**-11 + 2**-12)  # which TF32 drops, for 1, 2 and 3 alike
        a[abs(a) > 2.5] = np.trunc(a[abs(a) > 2.5])
    tensors = [cute.from_dlpack(jit.to_device(x) if device.is_gpu else x) for x in (a, b, c)]
    out = device.zeros((m, n), c.dtype)
    layouts = tuple(map(shared_layout, kinds, types, shapes))
    atoms = tuple(map(copy_atom, matrices, kinds, types))
    return (*tensors, cute.from_dlpack(out), tiled, layouts, atoms), out, expected


def check_product(device, kernel, *case):
    arguments, out, expected = product_case(device, *case)
    kernel(*arguments).launch(block=arguments[4].size)
    assert_same(out, expected)


# The operation, the problem, each shared layout, each count for ldmatrix, the atoms and the tile.
BY_WARPS = [
    (
        MmaUniversalOp(SINGLE),
        (16, 8, 8),
        "K_INTER MN_SW32",
        (0, 0),
        cute.make_layout((8, 4), (4, 1)),
    ),
    (
        warp.MmaF16BF16Op(BRAIN, SINGLE, (16, 8, 16)),
        (64, 64, 32),
        "K_SW64 MN_SW128",
        (4, 4),
        (2, 2),
        (32, 32),
    ),
    (warp.MmaF16BF16Op(HALF, HALF, (16, 8, 8)), (32, 16, 16), "MN_SW32 K_INTER", (2, 1), (1, 2)),
    (warp.MmaTF32Op((16, 8, 8)), (16, 16, 16), "K_SW64 K_SW32", (4, 2)),
    (
        warp.MmaI8Op(jit.int8, jit.uint8, jit.int32, (16, 8, 32)),
        (16, 8, 64),
        "K_SW64 K_INTER",
        (4, 0),
    ),
]
BY_WARPGROUPS = [
    (
        warpgroup.MmaF16BF16Op(HALF, HALF, (64, 24, 16), SMEM, MN, K),
        (64, 48, 32),
        "MN_INTER K_SW32",
    ),
    (
        warpgroup.MmaF16BF16Op(BRAIN, SINGLE, (64, 64, 16), RMEM, K, MN),
        (64, 64, 32),
        "K_SW64 MN_SW64",
        (4, None),
    ),
    (
        warpgroup.MmaF8Op(E4M3, E5M2, SINGLE, (64, 8, 32), SMEM, K, K),
        (64, 16, 128),
        "K_SW128 K_INTER",
        (None, None),
        (1, 2),
    ),
]


@pytest.mark.parametrize("case", BY_WARPS, ids=lambda case: repr(case[0]))
def test_a_product_by_warps(device, case):
    check_product(device, by_warps, *case)


@pytest.mark.parametrize("case", BY_WARPGROUPS, ids=lambda case: repr(case[0]))
def test_a_product_by_warpgroups(hopper, case):
    check_product(hopper, by_warpgroups, *case)


HALVES = warp.MmaF16BF16Op(HALF, SINGLE, (16, 8, 16))
GROUP_HALVES = warpgroup.MmaF16BF16Op(HALF, SINGLE, (64, 8, 16), SMEM, K, K)


def test_fragments_are_those_of_the_ptx_manual():
    atom = cute.make_mma_atom(HALVES)
    wide = cute.make_mma_atom(warpgroup.MmaF16BF16Op(HALF, SINGLE, (64, 16, 16), SMEM, K, K))
    for thread, value in np.ndindex(128, 8):
        row = thread // 32 * 16 + thread % 32 // 4 + value // 2 % 2 * 8
        column = value // 4 * 8 + thread % 4 * 2 + value % 2
        assert wide.tv_layout_C(thread, value) == row + 64 * column
        if thread < 32:
            assert atom.tv_layout_A(thread, value) == row + 16 * column
            assert atom.tv_layout_C(thread, value % 4) == row + 16 * (column % 8)
            assert atom.tv_layout_B(thread, value // 4 * 2 + value % 2) == thread // 4 + 8 * column


def test_a_tiled_mma_draws_itself():
    drawn = cute.make_tiled_mma(HALVES, (2, 1, 1))._repr_html_()
    assert drawn.count("<table") == 3 and "T63<br>V7" in drawn
    drawn = cute.make_mma_atom(GROUP_HALVES)._repr_html_()
    assert drawn.count("<table") == 1 and drawn.count("read from shared memory") == 2


def test_stmatrix_stores_what_each_thread_holds(hopper):
    tiled = cute.make_tiled_mma(HALVES, (1, 1, 1), (16, 16, 16))

    def through(op, order, x, out):
        thread = cute.arch.thread_idx().x
        mine = tiled.get_slice(thread).partition_C(x)
        held = cute.make_fragment_like(mine)
        cute.autovec_copy(mine, held)
        shared = cute.make_shared_tensor(cute.make_ordered_layout(x.shape, order), HALF)
        share = cute.make_tiled_copy_C(cute.make_copy_atom(op, HALF), tiled).get_slice(thread)
        cute.copy(share, share.retile(held), share.partition_D(shared))
        cute.arch.sync_warp()
        for i in range(thread, cute.size(x), 32):
            out[i] = shared[i]

    @cute.kernel
    def kernel(x, outs):
        through(warp.StMatrix8x8x16bOp(False, 1), (1, 0), x, outs[0, None, None])
        through(warp.StMatrix8x8x16bOp(True, 2), (0, 1), x, outs[1, None, None])
        through(warp.StMatrix8x8x16bOp(True, 4), (0, 1), x, outs[2, None, None])

    x, outs = np.arange(512, dtype="float16").reshape(16, 32), hopper.zeros((3, 16, 32), "float16")
    kernel(cute.from_dlpack(hopper.put(x)), cute.from_dlpack(outs)).launch(block=32)
    assert_same(outs, np.stack([x] * 3))


def test_each_architecture_compiles_or_refuses(host, compiler):
    cpu = host(False)
    for arch, case in zip(("sm_80", "sm_89", "sm_100", "sm_120"), BY_WARPS[1:]):
        arguments = product_case(cpu, *case)[0]
        assert "mma.sync" in by_warps.compile(*arguments, arch=arch).ptx
    assert "sm_80 and later" in refusal(TypeError, by_warps.compile, *arguments, arch="sm_75")
    waits = cute.kernel(lambda x: warpgroup.wait_group(0))
    text = refusal(TypeError, waits.compile, np.zeros(1), arch="sm_120")
    assert "wgmma exists only on sm_90" in text


def every_atom():
    """The kernel, the architectures that have its instruction, and a case for it."""
    sums, bytes_ = [(HALF, HALF), (HALF, SINGLE), (BRAIN, SINGLE)], (jit.int8, jit.uint8)
    ops = [warp.MmaF16BF16Op(*types, (16, 8, k)) for types in sums for k in (8, 16)]
    ops += [warp.MmaTF32Op((16, 8, k)) for k in (4, 8)]
    for a, b, k in itertools.product(bytes_, bytes_, (16, 32)):
        ops.append(warp.MmaI8Op(a, b, jit.int32, (16, 8, k)))
    everywhere = 80, 86, 89, 90, 100, 120
    for op in ops:
        yield by_warps, everywhere, (op, (16, 8, 32), "K_INTER K_INTER", (0, 0))
    for count in (1, 2, 4):
        case = ops[3], (16, 16, 16), "MN_INTER K_INTER", (count, count), (1, 1), (16, 16, 16)
        yield by_warps, everywhere, case
    sources = [(SMEM, K), (SMEM, MN), (RMEM, K)]
    for types, (source, a), b in itertools.product(sums, sources, (K, MN)):
        op = warpgroup.MmaF16BF16Op(*types, (64, 16, 16), source, a, b)
        loads = 0 if source is RMEM else None, None
        yield by_warpgroups, (90,), (op, (64, 16, 16), f"{a.name}_SW32 {b.name}_SW32", loads)
    eights = E4M3, E5M2
    for *types, source in itertools.product(eights, eights, (HALF, SINGLE), (SMEM, RMEM)):
        op = warpgroup.MmaF8Op(*types, (64, 8, 32), source, K, K)
        loads = 0 if source is RMEM else None, None
        yield by_warpgroups, (90,), (op, (64, 8, 32), "K_SW32 K_SW32", loads)


@pytest.mark.skipif(EFFORT < 2, reason="compiles 148 kernels")
def test_every_atom_compiles_wherever_it_exists(host, compiler):
    for kernel, architectures, case in every_atom():
        arguments = product_case(host(False), *case)[0]
        for number in architectures:
            assert "mma" in kernel.compile(*arguments, arch=f"sm_{number}").ptx


@pytest.mark.skipif(EFFORT < 2, reason="compiles 53 kernels")
def test_every_atom_multiplies(hopper):
    for kernel, _, case in every_atom():
        check_product(hopper, kernel, *case)


def test_warpgroups_trade_registers(hopper, compiler):
    @cute.kernel
    def kernel(out, most: cute.Constexpr):
        if cute.arch.thread_idx().x < 128:
            cute.arch.setmaxregister_decrease(56)
        else:
            cute.arch.setmaxregister_increase(most)
        out[cute.arch.thread_idx().x] = 1

    @cute.jit
    def run(out, most: cute.Constexpr, threads: cute.Constexpr):
        kernel(out, most).launch(block=threads)

    run(out := hopper.zeros(384, "int32"), 224, 384)
    assert hopper.get(out).all() and run.compile(out, 224, 384, arch="sm_90").registers == 168
    assert "multiple of 8" in refusal(ValueError, run, out, 100, 384)


@pytest.mark.parametrize(("producers", "fits"), [(1, False), (2, True)])
def test_a_trade_that_would_hang_is_refused(compiler, producers, fits):
    @cute.kernel
    def kernel(out):
        thread = cute.arch.thread_idx().x
        if thread == 0:
            out[0] = 0
        if cute.arch.make_warp_uniform(thread // 32) // 4 < producers:
            cute.arch.setmaxregister_decrease(56)
        else:
            cute.arch.setmaxregister_increase(232)
        for i in range(thread, out.shape[0], 384):
            out[i] = 1

    run, out = cute.jit(lambda out: kernel(out).launch(block=384)), np.zeros(384)
    if fits:
        assert run.compile(out, arch="sm_90").registers == 168
    else:
        with pytest.raises(ValueError, match="wait for ever for 232"):
            run.compile(out, arch="sm_90")


FINE, READS_EARLY, WAITS_FOR_TOO_FEW, NO_COMMIT, REFILLS, NO_PROXY_FENCE = range(6)


def with_a_fault(out, fault):
    tiled, thread = cute.make_tiled_mma(GROUP_HALVES), cute.arch.thread_idx().x
    shared = cute.make_shared_tensor(shared_layout(Kind.K_SW32, HALF, (64, 16)), HALF)
    for i in range(thread, 1024, 128):
        shared[i] = 1
    if fault != NO_PROXY_FENCE:
        cute.arch.fence_proxy()
    cute.arch.sync_threads()
    share, sums = tiled.get_slice(thread), cute.make_rmem_tensor(4, SINGLE)
    first, second = share.partition_A(shared), share.partition_B(shared)[None, 0, 0]
    warpgroup.fence()
    cute.gemm(tiled, sums, first, second, sums)
    if fault != NO_COMMIT:
        warpgroup.commit_group()
    if fault == REFILLS:
        cute.arch.sync_threads()
        shared[thread] = 2
    if fault == WAITS_FOR_TOO_FEW:
        warpgroup.wait_group(1)
    elif fault != READS_EARLY:
        warpgroup.wait_group(0)
    out[thread] = sums[0]


def test_the_checker_finds_a_missing_wait():
    kernel, out = cute.kernel(check=True)(with_a_fault), np.zeros(128, "float32")
    kernel(out, FINE).launch(block=128)
    assert (out == 16).all()
    lines = dict.fromkeys((READS_EARLY, WAITS_FOR_TOO_FEW, NO_COMMIT), "sums[0]")
    for fault, line in (lines | {REFILLS: "= 2", NO_PROXY_FENCE: "= 1"}).items():
        with pytest.raises(RuntimeError) as caught:
            kernel(out, fault).launch(block=128)
        text = str(caught.value)
        assert all(f"line {line_of(with_a_fault, each)}," in text for each in (line, "cute.gemm"))


def from_registers(out, changes_a, fences: cute.Constexpr, more=0):
    op = warpgroup.MmaF16BF16Op(HALF, SINGLE, (64, 8, 16), RMEM, K, K)
    tiled, thread = cute.make_tiled_mma(op), cute.arch.thread_idx().x
    shared = cute.make_shared_tensor(shared_layout(Kind.K_SW32, HALF, (16, 16)), HALF)
    shared[thread], shared[thread + 128] = 1, 1
    cute.arch.fence_proxy()
    cute.arch.sync_threads()
    first, sums = cute.make_fragment((8, 1, 1), HALF), cute.make_fragment((4, 1, 2), SINGLE)
    first.fill(2)
    if fences:
        warpgroup.fence()
    cute.gemm(tiled, sums, first, tiled.get_slice(thread).partition_B(shared), sums)
    warpgroup.commit_group()
    if changes_a:
        first[3] = 5
    warpgroup.wait_group(0)
    for turn in range(more):
        if turn == 1:
            sums[5] = 9
        cute.gemm(tiled, sums, first, tiled.get_slice(thread).partition_B(shared), sums)
        warpgroup.commit_group()
        warpgroup.wait_group(0)
    out[thread] = sums[0] + sums[7] + first[3]


def test_the_checker_finds_a_changed_fragment_and_a_missing_fence():
    kernel, out = cute.kernel(check=True)(from_registers), np.zeros(128, "float32")
    kernel(out, False, True).launch(block=128)
    assert (out == 2 * 32 + 2).all()
    with pytest.raises(RuntimeError, match=r"first\[3\] = 5(.|\n)*cute.gemm"):
        kernel(out, True, True).launch(block=128)
    kernel(out, False, True, 1).launch(block=128)  # only a product has written the sums
    assert (out == 4 * 32 + 2).all()
    with pytest.raises(RuntimeError, match=r"Missing fence(.|\n)*sums\[5\] = 9"):
        kernel(out, False, True, 2).launch(block=128)
    with pytest.raises(RuntimeError, match=r"Missing fence(.|\n)*cute.gemm"):
        kernel(out, False, False).launch(block=128)


def test_a_product_takes_effect_at_its_wait():
    kernel, out = cute.kernel(with_a_fault), np.ones(128, "float32")
    kernel(out, READS_EARLY).launch(block=128)
    assert not out.any()
    with pytest.raises(RuntimeError, match="whole warpgroup"):
        kernel(out, FINE).launch(block=64)


def read_by_wgmma(layout):
    tiled = cute.make_tiled_mma(GROUP_HALVES)
    tiled.make_fragment_A(tiled.get_slice(0).partition_A(cute.make_shared_tensor(layout, HALF)))


def read_by_ldmatrix(layout, tile=None):
    tiled, shared = cute.make_tiled_mma(HALVES), cute.make_shared_tensor(layout, HALF)
    atom = cute.make_copy_atom(warp.LdMatrix8x8x16bOp(False, 4), HALF)
    fragment = tiled.make_fragment_A(tiled.partition_shape_A(tile or layout.shape))
    loaded(atom, cute.make_tiled_copy_A, tiled, shared, fragment)


def multiplied(a, dtype=HALF):
    b, c = cute.make_fragment((4, 1, 1), HALF), cute.make_fragment((4, 1, 1), SINGLE)
    cute.gemm(cute.make_mma_atom(HALVES), c, cute.make_fragment(a, dtype), b, c)


def set_for_the_caller():
    atom = cute.make_mma_atom(GROUP_HALVES)
    (lambda given: given.set(warpgroup.Field.ACCUMULATE, False))(atom)


@pytest.mark.parametrize(
    ("kind", "words", "call"),
    [
        (ValueError, "(16,8,8) or (16,8,16)", lambda: warp.MmaF16BF16Op(HALF, HALF, (16, 8, 4))),
        (TypeError, "float32 for its sums", lambda: warp.MmaF16BF16Op(BRAIN, HALF, (16, 8, 8))),
        (
            ValueError,
            "multiple of 8",
            lambda: warpgroup.MmaF16BF16Op(HALF, HALF, (64, 12, 16), SMEM, K, K),
        ),
        (
            ValueError,
            "B must be K-major",
            lambda: warpgroup.MmaF8Op(E4M3, E4M3, HALF, (64, 8, 32), SMEM, K, MN),
        ),
        (ValueError, "cover 16 along M", lambda: cute.make_tiled_mma(HALVES, (1, 1, 1), (24,))),
        (
            ValueError,
            "does not divide the shape (16,12)",
            lambda: cute.make_tiled_mma(HALVES).partition_shape_C((16, 12)),
        ),
        (
            ValueError,
            "cannot read A as K-major",
            lambda: read_by_wgmma(cute.make_layout((64, 16), (16, 1))),
        ),
        (
            ValueError,
            "cannot read A as K-major",
            lambda: read_by_wgmma(shared_layout(Kind.MN_SW64, HALF, (64, 16))),
        ),
        (ValueError, "side by side", lambda: read_by_ldmatrix(cute.make_layout((16, 16)))),
        (
            ValueError,
            "multiple of 16 bytes",
            lambda: read_by_ldmatrix(cute.make_layout((16, 16), (20, 1))),
        ),
        (
            ValueError,
            "do not match for ldmatrix",
            lambda: read_by_ldmatrix(cute.make_layout((16, 16), (16, 1)), (32, 16)),
        ),
        (ValueError, "8 values in the first", lambda: multiplied((4, 1, 1))),
        (ValueError, "cannot multiply 1 by 2", lambda: multiplied((8, 1, 2))),
        (TypeError, "takes float16 for a", lambda: multiplied((8, 1, 1), BRAIN)),
        (RuntimeError, "all 32 threads", lambda: multiplied((8, 1, 1))),
        (TypeError, "cute.make_mma_atom(tiled_mma.op)", set_for_the_caller),
    ],
)
def test_a_refusal(kind, words, call):
    text = refusal(kind, cute.kernel(lambda x: call())(np.zeros(1)).launch, block=16)
    assert words in text and __file__ in text
