"""`jit.dot` in each of the GPU's ways. The operands are small integers, so the sums are exact."""

import functools

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_like_py_func

import numbajit as jit
from numbajit.driver import devices
from numbajit.tile import kernel
from numbajit.toolkit import compute_capability

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
assert_exact = functools.partial(assert_like_py_func, tolerance=0)


@pytest.fixture(params=["gpu-schedule-on-cpu", "gpu"])
def like(request, host, monkeypatch):
    """A device that takes the instructions of an architecture."""

    def device(arch):
        monkeypatch.setattr(kernel, "_arch_of", lambda _: arch)
        if request.param != "gpu":
            return host(True)
        found, own = request.getfixturevalue("gpu"), devices.get(0).arch
        if arch != own and (arch == "sm_90" or compute_capability(arch) > compute_capability(own)):
            pytest.skip(f"needs {arch}")
        return found

    return device


def integers(*shape, dtype="float16"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def matmul(a, b, out):
    for i, j in jit.tiles(out.shape):
        total = np.zeros_like(out[i, j], dtype=np.float32)
        for k in jit.tiles(a.shape[1]):
            total = jit.dot(a[i, k], b[k, j], total)
        out[i, j] = total


def sized(sizes, dtype, precision=None):
    def product(a, b, out):
        for i, j in jit.tiles(out.shape, sizes[:2]):
            total = np.zeros_like(out[i, j], dtype=dtype)
            for k in jit.tiles(a.shape[1], sizes[2]):
                total = jit.dot(a[i, k], b[k, j], total, precision=precision)
            out[i, j] = total

    return product


def attention(q, k, v, out, causal: jit.Constexpr):
    for h, i in jit.tiles(q.shape[:2], (None, 64)):
        query = q[h, i]
        total = np.zeros((i.stop - i.start, v.shape[2]), np.float32)
        top = np.full((i.stop - i.start, 1), -np.inf, np.float32)
        weight = np.zeros_like(top)
        for j in jit.tiles(i.stop if causal else k.shape[1], 32):
            scores = jit.dot(query, k[h, j].T) / 16
            if causal and j.stop > i.start:
                is_seen = np.arange(i.start, i.stop)[:, None] >= np.arange(j.start, j.stop)
                scores = np.where(is_seen, scores, -np.inf)
            new_top = np.maximum(top, scores.max(axis=1, keepdims=True))
            p, fade, top = np.exp(scores - new_top), np.exp(top - new_top), new_top
            weight = weight * fade + p.sum(axis=1, keepdims=True)
            total = jit.dot(p.astype(v.dtype), v[h, j], total * fade)
        out[h, i] = total / weight


# "T" marks an operand whose first axis is the contiguous one.
@pytest.mark.parametrize(
    ("arch", "dtype", "sizes", "shape", "orders", "listed"),
    [
        ("sm_90", BF16, (128, 64, 16), (130, 72, 168), "NN", "wgmma, A by TMA"),
        ("sm_90", "float16", (40, 48, 24), (56, 50, 56), "TT", "wgmma, A by TMA"),
        ("sm_90", "float16", (64, 32, 16), (65, 34, 35), "NN", "wgmma, A by plain loads"),
        ("sm_90", "float32", (64, 16, 16), (70, 20, 36), "NT", "wgmma"),
        ("sm_90", "int8", (64, 16, 32), (70, 20, 48), "NT", "wgmma"),
        ("sm_90", E4M3, (64, 16, 32), (70, 20, 48), "NT", "wgmma"),
        ("sm_90", "int8", (20, 32, 32), (21, 48, 48), "NN", "mma.sync, A by TMA"),
        ("sm_80", BF16, (32, 64, 16), (40, 72, 168), "TN", "mma.sync, A by cp.async"),
        ("sm_80", "float32", (16, 7, 12), (17, 9, 30), "NT", "mma.sync"),
        ("sm_90", "float64", (32, 24, 8), (34, 26, 20), "NN", "FMAs, A by TMA"),
        ("sm_80", "complex64", (3, 5, 7), (4, 6, 9), "TT", "FMAs"),
        ("sm_75", "float16", (16, 16, 16), (17, 18, 19), "NN", "FMAs, A stored"),
    ],
)
def test_matmul(like, compiler, arch, dtype, sizes, shape, orders, listed):
    (m, n, k), total = shape, jit.dot(*np.zeros((2, 1, 1), dtype)).dtype.type
    function = sized(sizes, total, "tf32" if dtype == "float32" else None)
    a = integers(*(m, k)[:: 1 if orders[0] == "N" else -1], dtype=dtype)
    b = integers(*(k, n)[:: 1 if orders[1] == "N" else -1], dtype=dtype)
    out = np.zeros((m, n), dtype if a.itemsize == 2 else total)

    if dtype is E4M3:  # CuPy can only view these
        a, b = a.view("uint8"), b.view("uint8")

    def views(a, b, out):
        a, b = a.view(dtype), b.view(dtype)
        return a if orders[0] == "N" else a.T, b if orders[1] == "N" else b.T, out

    assert_exact(like(arch), function, a, b, out, views=views)
    assert listed in str(jit.tiled(function).compile(*views(a, b, out), arch=arch))


def test_blocks_take_many_turns(like):
    """A ring goes on from turn to turn. Pairs of blocks share `b`, and the last band is short."""
    a, b = integers(34 * 128 - 5, 24), integers(24, 32)
    function = sized((128, 8, 16), np.float32)
    assert_exact(like("sm_90"), function, a, b, np.zeros((len(a), 32), "float32"))


def test_picked_sizes(scheduled):
    a, b = integers(9, 24, dtype=BF16), integers(48, 40, dtype=BF16)
    out, views = np.zeros((9, 40), "float32"), lambda a, b, out: (a, b[::2], out)
    assert_exact(scheduled, matmul, a, b, out, views=views)


@pytest.mark.parametrize(("arch", "causal"), [("sm_90", True), ("sm_80", False)])
def test_attention(like, arch, causal):
    q, k, v = integers(3, 2, 75, 40 if causal else 8)
    assert_like_py_func(like(arch), attention, q, k, v, 0 * q, causal, tolerance=3e-3)


def test_two_sums_and_an_epilogue(like):
    """The depth comes from the data, and what follows it must not count, even if it is NaN."""

    def gated(x, up, gate, depths, bias, out):
        for e, i in jit.tiles(out.shape[:2], (None, 64)):
            first = np.zeros_like(out[e, i], dtype=np.float32)
            second = first + bias
            for k in jit.tiles(depths[e], 16):
                first = jit.dot(x[e, i, k], up[e, k], first)
                second += jit.dot(x[e, i, k], gate[e, k])
            out[e, i] += np.maximum(first, 0) - second

    x, (up, gate), depths = integers(3, 40, 64), integers(2, 3, 64, 32), np.array([37, 0, 64])
    x[0, :, 37:], up[0, 37:] = np.nan, np.inf
    arguments = x, up, gate, depths, integers(32), integers(3, 40, 32)
    assert_exact(like("sm_90"), gated, *arguments)


def test_computed_and_gathered_operands(like):
    def project(table, rows, weights, out, gram):
        for i in jit.tiles(len(rows), 48):
            x = table[rows[i]] - 1
            for j in jit.tiles(weights.shape[1], 24):
                out[i, j] = jit.dot(x, weights[:, j].astype(np.float16))
                if j.start == 0:
                    jit.atomic_add(gram, ..., jit.dot(weights[:, :16].T, weights[:, :16]))

    rows, weights = np.arange(50) * 7 % 11, integers(20, 32, dtype="int8")
    outputs = np.zeros((50, 32), "float32"), np.zeros((16, 16), "int32")
    assert_exact(like("sm_90"), project, integers(11, 20), rows, weights, *outputs)


def test_a_branch_on_a_product(like):
    def until_large(a, b, out):
        for i in jit.tiles(len(a), 64):
            total = np.zeros_like(out[i])
            for k in jit.tiles(a.shape[1], 16):
                total = jit.dot(a[i, k], b[k], total)
                if total.max() > 60:
                    break
            out[i] = total

    a, b = integers(70, 160), integers(160, 16)
    assert_exact(like("sm_90"), until_large, a, b, np.zeros((70, 16), "float32"))


@pytest.mark.parametrize(
    ("arch", "instruction"), [("sm_80", "mma.sync"), ("sm_90", "wgmma"), ("sm_120", "mma.sync")]
)
@pytest.mark.filterwarnings("error")
def test_a_large_matmul_keeps_its_sums_in_registers(compiler, arch, instruction):
    x = np.empty((4096, 4096), BF16)
    compiled = jit.tiled(matmul).compile(x, x, np.empty_like(x), arch=arch)
    assert instruction in compiled.ptx
    assert ("cp.async.bulk.tensor" in compiled.ptx) == (arch != "sm_80")
    assert ("wait_group.sync.aligned 1" in compiled.ptx) == (arch == "sm_90")
    assert compiled.local_bytes <= 8 * (arch == "sm_120")  # which its assembler takes for TMA
    assert compiled.shared_bytes > 64 << 10


@pytest.mark.parametrize(
    ("sizes", "message"),
    [((256, 256, 64), "too large for a block"), ((64, 64, 1024), "KiB of shared memory")],
)
def test_too_large(compiler, sizes, message):
    x = np.empty((4096, 4096), "float16")
    with pytest.raises(ValueError, match=message) as caught:
        jit.tiled(sized(sizes, np.float32)).compile(x, x, np.empty_like(x), arch="sm_90")
    assert "jit.dot(a[i, k]" in str(caught.value)
