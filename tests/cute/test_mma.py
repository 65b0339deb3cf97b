"""Matrix atoms against NumPy, on inputs whose sums are exact."""

import ml_dtypes  # noqa: F401
import numpy as np
import pytest
from oracle import assert_same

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


@cute.kernel(check=True)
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


@cute.kernel(check=True)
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
]


@pytest.mark.parametrize("case", BY_WARPS, ids=lambda case: repr(case[0]))
def test_a_product_by_warps(device, case):
    check_product(device, by_warps, *case)


@pytest.mark.parametrize("case", BY_WARPGROUPS, ids=lambda case: repr(case[0]))
def test_a_product_by_warpgroups(hopper, case):
    check_product(hopper, by_warpgroups, *case)
