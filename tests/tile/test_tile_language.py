"""Tiled functions against themselves, undecorated."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_like_py_func

import numbajit as jit

RNG = np.random.default_rng(0)
TABLE = np.arange(50, dtype="float32") ** 2


def floats(*shape, dtype="float32"):
    return RNG.standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("columns", [1000, 37])
def test_rows(scheduled, columns):
    def normalise(x, weight, out, peaks):
        for i in jit.tiles(len(x)):
            row = x[i].astype(np.float32)
            e = np.exp(row - row.max(axis=1, keepdims=True))
            out[i] = e / e.sum(1)[:, None] * weight + row.std(axis=1, ddof=1, keepdims=True)
            peaks[i] = row.argmax(axis=1) + (row > 3).any(1)

    x = floats(11, columns, dtype=ml_dtypes.bfloat16)
    x[3, 5] = np.nan
    assert_like_py_func(
        scheduled, normalise, x, floats(columns), floats(11, columns), np.zeros(11, int)
    )


def test_transposes_and_scans(scheduled):
    def turn(x, out, running):
        for b, i, j in jit.tiles(x.shape, (None, 48, 64)):
            out[b, j, i] = x[b, i, j].T
            running[b, i, j] = x[b, i, j].cumsum(axis=0) + np.cumsum(x[b, i, j], 1)

    x = RNG.integers(-9, 9, (2, 100, 72), "int16")
    assert_like_py_func(scheduled, turn, x, np.zeros((2, 72, 100), "int16"), np.zeros(x.shape, int))


def test_inner_loops_carry_tiles(scheduled):
    def causal(x, lengths, out, scale: jit.Constexpr):
        for i in jit.tiles(len(x), 5):
            best, total = np.full(i.stop - i.start, -np.inf, x.dtype), np.zeros_like(out[i])
            for k in jit.tiles(i.stop, 7):
                is_earlier = np.arange(k.start, k.stop) <= np.arange(i.start, i.stop)[:, None]
                total += np.where(is_earlier, x[i, k], 0).sum(axis=1)
                best, total = np.maximum(best, x[i, k].max(axis=1)), total + best.clip(0, 1)
            for k in jit.tiles(lengths[i.start], 4):
                if x[i, k].sum() > 0:
                    best, total = total, best
            out[i] = best * scale + total

    assert_like_py_func(scheduled, causal, floats(23, 23), RNG.integers(0, 23, 23), floats(23), 3)


def test_slices_are_numpys(scheduled):
    def stencil(x, out, rest):
        for i in jit.tiles(len(out), 10):
            half = x.shape[1] // 2
            out[i, :half] = x[i.start + 2 : i.stop + 2, ::2] - x[1:][i, half:]
            out[i, half:] = x[i, ::-1][:, :half] * TABLE[i, None] + x[-1, -half:]
            rest[i.start // 10] = x[i.start : i.start + 20].sum()

    assert_like_py_func(scheduled, stencil, floats(27, 12), floats(25, 12), floats(3))


def test_a_view_is_read_when_it_is_used(scheduled):
    def update(x, out):
        for i in jit.tiles(len(x), 3):
            view, copy = x[i], x[i].copy()
            x[i] = x[i][:, ::-1]
            view *= 2
            copy[copy < 0] = 0
            out[i] = view + copy

    assert_like_py_func(scheduled, update, floats(7, 200), floats(7, 200))


def test_arguments_that_overlap(scheduled):
    def reverse(x, out):
        for i in jit.tiles(len(x), None):
            out[i] = x[i, ::-1]

    given = scheduled.put(x := floats(3, 300))
    jit.tiled(reverse, check=True)(given, given)
    assert np.array_equal(jit.to_host(given), x[:, ::-1])


def test_gathers_scatters_and_atomics(scheduled):
    def look_up(table, ids, order, out, counts, sums):
        for i in jit.tiles(len(ids), 10):
            out[order[i]] = (
                table[ids[i], 1]
                + table[ids[i], :, np.arange(3)[:, None]].sum(0).max(1, keepdims=True)[:, 0, None]
            )
            jit.atomic_add(counts, ids[i], 1)
            jit.atomic_add(sums, slice(None), table[0, :, ids[i] % 5].sum(axis=0))

    ids, order = RNG.integers(-9, 9, 25), RNG.permutation(25).astype("int32")
    given = floats(9, 4, 5), ids, order, floats(25, 5), np.zeros(9, "int32"), floats(4)
    assert_like_py_func(scheduled, look_up, *given)


def test_functions_of_elements_never_see_padding(scheduled):
    @jit.elementwise("int64 n -> int32")
    def collatz(n):
        steps = 0
        while n != 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        return steps

    def noisy(x, z, out, seed):
        for i in jit.tiles(len(x), 48):
            noise = jit.random.uniform(seed, (np.arange(i.start, i.stop), 3))
            whole, part = divmod(x[i], 7)
            out[i] = collatz(x[i]) + jit.rsqrt(noise + 1) + whole * part + (z[i] * z[i].mean()).imag

    x = RNG.integers(1, 99, 100).astype("uint8")
    assert_like_py_func(scheduled, noisy, x, floats(100) + 1j * floats(100), np.zeros(100), 5)


def test_vector_products(scheduled):
    def multiply(a, x, out):
        for i in jit.tiles(len(a), 6):
            out[i] = a[i] @ x + x @ a[i].T + np.outer(a[i, 0], x).sum(1) + np.dot(x, x)

    assert_like_py_func(scheduled, multiply, floats(20, 33), floats(33), floats(20), tolerance=1e-4)


def test_parts_of_computed_tiles(scheduled):
    def rotate(x, targets, out, losses):
        for i in jit.tiles(len(x), 4):
            a, b = np.split(x[i].astype(np.float32), 2, axis=-1)
            t = np.concatenate([a - b, b[::-1] * a[:, -1, None]], axis=1)
            losses[i] = np.take_along_axis(t, targets[i, None], 1).squeeze(1) + t[0, targets[0]]
            t[np.arange(len(t)), targets[i]] -= 1
            t[:, 1:] = t[:, :-1]
            t[t[:, 0] > 1] = 3
            t[-1, ::3] *= 2
            out[i] = t

    given = floats(9, 24, dtype="float16"), RNG.integers(-24, 24, 9), floats(9, 24), floats(9)
    assert_like_py_func(scheduled, rotate, *given)


def test_reshapes_and_numpys_helpers(scheduled):
    def regroup(x, out, rows):
        for i in jit.tiles(len(x), 4):
            groups = x[i].reshape(-1, 2, 3) * np.array([1.0, 2.0, 3.0])
            t = (groups / np.linalg.norm(groups, axis=-1, keepdims=True)).reshape(x[i].shape)
            out[i] = np.triu(np.roll(t, 2, 1), 1) + np.flip(t) + np.count_nonzero(np.diff(t > 0))
            rows[2 * i.start : 2 * i.stop] = np.stack([t, -t], 1).reshape(-1, 6) + t.repeat(2, 0)

    assert_like_py_func(scheduled, regroup, floats(9, 6), floats(9, 6), floats(18, 6))


def test_totals_that_start_as_numbers(scheduled):
    def online(x, out):
        for i in jit.tiles(len(x), 4):
            peak, total = -np.inf, 0
            for j in jit.tiles(x.shape[1], 16):
                new = np.maximum(peak, x[i, j].max(1))
                total = total * np.exp(peak - new) + np.exp(x[i, j] - new[:, None]).sum(1)
                peak = new
            out[i] = total

    for columns in 40, 0:
        assert_like_py_func(scheduled, online, floats(7, columns), floats(7))


def test_lengths_from_the_data_and_halos(scheduled):
    def ragged(x, ends, sums, out):
        for i in jit.tiles(len(out), 4):
            t = x[i.start : i.stop + 2, 0] ** 2
            out[i] = t[:-2] - 2 * t[1:-1] + t[2:]
            n = ends[i.start // 4]
            np.add.at(sums, i.start, x[0, :n].sum() + x[1, n : min(n + 4, 17)].sum())

    given = floats(19, 20), np.array([0, -3, 25, 15, -29]), floats(17), floats(17)
    assert_like_py_func(scheduled, ragged, *given)


def test_what_only_some_turns_do_is_no_error(device):
    def first(x, small, out):
        for i, j in jit.tiles(x.shape, (4, 8)):
            if j.start == 0:
                out[i] += small[i, j].sum(1)

    assert_like_py_func(device, first, floats(9, 20), floats(9, 8), floats(9))


def test_new_shapes_share_a_kernel(device, builds):
    @jit.tiled
    def double(x):
        for i in jit.tiles(len(x), 32):
            x[i] *= 2

    for kernel, size in (
        (double, 33),
        (double, 1001),
        (pickle.loads(pickle.dumps(double)), 77),
        (double, 0),
    ):
        kernel(x := device.put(np.ones(size)))
        assert (jit.to_host(x) == 2).all()
        assert not size or len({*builds}) <= 2


def test_offsets_past_32_bits():
    @jit.tiled
    def mark(x):
        for i in jit.tiles(len(x), 2):
            x[i] = np.arange(i.start, i.stop) + 1

    whole = np.zeros((1 << 32) + 1, "uint8")  # the system maps only the pages that are touched
    mark(whole[:: 1 << 30])
    assert whole[:: 1 << 30].tolist() == [1, 2, 3, 4, 5]


def test_the_checker_finds_turns_that_overlap(host):
    def smear(x, out):
        for i in jit.tiles(len(x), 4):
            out[i.start : i.stop + 1] = x[i].sum()

    for has_warps in False, True:
        host(has_warps)
        with pytest.raises(jit.Error, match=r"(?s)out\[4\].*x\[i\]\.sum"):
            jit.tiled(smear, check=True)(np.arange(8.0), np.zeros(9))


def test_compile_shows_the_layouts(compiler):
    @jit.tiled
    def flip(x, out):
        for i, j in jit.tiles(x.shape, (64, 64)):
            tile = x[i, j] * 2
            out[j, i] = tile.T

    compiled = flip.compile(floats(128, 128), floats(128, 128), arch="sm_90")
    assert "tile: float32[64, 64] (2×16 lanes, 8×1 warps, 4×4 each" in str(compiled)
    assert compiled.shared_bytes == 64 * 64 * 4
    assert compiled.ptx.count("ld.global.nc.v4") == compiled.ptx.count("st.global.v4") == 4


REFUSALS = [
    ("out[i, j] = np.sort(x[i, j])", TypeError, "Tiles have no sort"),
    ("out[i, j] = x[i, j].flat", AttributeError, "no 'flat'"),
    ("out[i, j] = x.reshape(8, 32)[i, j]", TypeError, "whole array before the call"),
    ("out[i, j] = x[i, j].reshape(3, -1)", ValueError, "Cannot reshape 32 elements into 30"),
    ("v = out[i, j].ravel(); v[:] = 1", TypeError, "cannot write through"),
    ("v = out[i, j].view(np.int64); out[i, j] = 1; out[i, j] = v", TypeError, "written since"),
    ("out[i, 0] += x[i, j].sum(1)", TypeError, "several write these same elements"),
    ("out[0, j] += 1", TypeError, "several write these same elements"),
    ("out[i, j] = x[0, n:3].max()", ValueError, "An empty axis has no max"),
    ("out[i, j] = x[i, j].sum(where=True)", TypeError, "unexpected keyword argument 'where'"),
    ("out[i, j] = x[j, i]", ValueError, "size 4 meets one of size 8"),
    ("out[i, j] = small[i, j]", ValueError, "reach 16, but this axis has the length 9"),
    ("out[i, j] = small[12, 0]", IndexError, "Index 12 is out of bounds"),
    ("out[i, j] = (x[i, j] + 1)[4]", IndexError, "Index 4 is out of bounds"),
    ("out[i, j] = 1 if x[i, j] > 0 else 2", TypeError, "a condition takes one number"),
    ("out[i, j] = max(x[i, j], 0)", TypeError, "max() takes one number"),
    ("out[i, j] = x[x[i, 0] > 0].sum()", IndexError, "For a mask"),
    ("out[i, j] = np.zeros(n).sum()", TypeError, "needs a size"),
    ("out[i, j] = np.ones((4096, 4096)).cumsum(0).sum()", ValueError, "too large"),
    ("out[i, j] = jit.threadIdx.x", TypeError, "no threads"),
    ("a = b = x[i, j] + 1; a += 1; out[i, j] = b", TypeError, "both hold it"),
    ("out[i, j] = carried = carried + 1", TypeError, "passes from one to the next"),
    ("out[i, j] = 1; break", TypeError, "none can break"),
    ("out[i, j] = 1\n    out[0, 0] = 2", TypeError, "only inside the outermost loop"),
    ("out[i, j] = 1\n    for i in jit.tiles(3): out[i] = 1", TypeError, "one outermost loop"),
]


@pytest.mark.parametrize("has_warps", [False, True])
def test_refusals_name_the_line_and_write_nothing(host, has_warps):
    host(has_warps)
    head = (
        "def f(x, small, out, n):\n    carried = 0\n    for i, j in jit.tiles(x.shape, (4, 8)):\n"
    )
    for body, kind, words in REFUSALS:
        exec(compile(f"{head}        {body}", "user.py", "exec"), names := {"np": np, "jit": jit})
        out = np.zeros((16, 16))
        with pytest.raises(kind) as raised:
            jit.tiled(names["f"])(np.ones((16, 16)), np.ones((9, 9)), out, 3)
        assert words in str(raised.value)
        assert '"user.py", line' in str(raised.value)
        assert not out.any()


def test_slices_that_differ_at_the_edge(scheduled):
    def add(x, out):
        for i in jit.tiles(len(out), 4):
            for k in jit.tiles(len(x), 4):
                out[i] += x[k]

    with pytest.raises(ValueError, match="one has length 4 and the other 2"):
        jit.tiled(add)(scheduled.put(np.ones(6)), scheduled.put(np.ones(4)))


def test_tiles_outside_a_tiled_function():
    assert list(jit.tiles((3, 2), (2, None)))[-1] == (slice(2, 3), 1)
    with pytest.raises(ValueError, match="positive integer, got 0"):
        jit.tiles(3, 0)
    with pytest.raises(TypeError, match=r"@jit\.tiled"):
        jit.rawkernel(lambda x: jit.tiles(3))[1, 1](np.ones(1))


def test_an_old_ml_dtypes_is_not_silently_different(monkeypatch):
    def scale(x, out):
        for i in jit.tiles(len(x)):
            out[i] = x[i].astype(np.float32) * 0.5 + x[i] * 2
            out[i] += x[i] * 0.1

    monkeypatch.setattr(ml_dtypes, "__version__", "0.5.4")
    x, out = np.full(4, 3, ml_dtypes.bfloat16), np.zeros(4, "float32")
    with pytest.warns(RuntimeWarning, match="stays bfloat16") as caught:
        jit.tiled(scale)(x, out)
    assert [each.lineno for each in caught] == [scale.__code__.co_firstlineno + 3]
    assert (out == 7.5 + 0.30078125).all()
