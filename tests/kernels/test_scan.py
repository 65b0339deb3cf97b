"""`scan`: axes, operators, layouts, and the look-back between a GPU's tiles."""

import pickle

import numpy as np
import pytest
from oracle import assert_same, random_layout, random_shape, small_integers

import numbajit as jit
from numbajit.schedules import scan_plan

CUBE = np.arange(1, 25).reshape(2, 3, 4)
UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def same(x):
    return x


def compose(first, then):
    """Of two maps `a * x + b`. It does not commute, and is exact in integers that wrap."""
    return first[0] * then[0], first[1] * then[0] + then[1]


def recurrence(a, b, axis):
    a, b = np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0).copy()
    with np.errstate(over="ignore"):
        for step in range(1, len(b)):
            b[step] += a[step] * b[step - 1]
    return np.moveaxis(b, 0, axis)


@pytest.fixture
def small_tiles(monkeypatch):
    """Tiles of few elements, so that short arrays need several levels of look-back."""
    monkeypatch.setattr(scan_plan, "_HELD_BYTES", 8)


running = jit.scan(same)


@pytest.mark.parametrize("axis", [None, 0, -1, np.int64(1)])
def test_axes(device, axis):
    assert_same(running(device.put(CUBE), axis=axis), CUBE.cumsum(axis))


def test_the_last_axis_is_the_default(device):
    assert_same(running(device.put(CUBE)), CUBE.cumsum(-1))


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (1,), (1, 1)])
def test_few_elements(device, shape):
    x = np.ones(shape)
    assert_same(jit.scan(op="max")(same)(device.put(x)), x)


@pytest.mark.parametrize(
    ("op", "x"),
    [
        ("sum", np.array([True, True, False])),
        ("sum", np.full(9, 200, "uint8")),
        ("sum", np.array([1 + 2j, -3j], "complex64")),
        ("prod", np.array([100, -100, 100], "int8")),
        ("prod", np.array([1 + 2j, -3j, 2], "complex128")),
        ("min", np.array([2**64 - 1, 2**64 - 2], "uint64")),
        ("min", np.array([True, False, True])),
        ("max", np.array([-np.inf, 1, np.nan, 2], "float16")),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_named_ops_have_numpys_types(device, op, x):
    assert_same(jit.scan(op=op)(same)(device.put(x)), UFUNCS[op].accumulate(x))


def test_a_sum_keeps_negative_zeros(scheduled):
    found = scheduled.get(jit.scan(same)(scheduled.put(np.array([-0.0, -0.0, 0.0]))))
    assert np.signbit(found).tolist() == [True, True, False]


def test_a_long_float32_sum_does_not_stall(device):
    x = np.concatenate([[2.0**24], np.ones(100_000)]).astype("float32")
    np.testing.assert_allclose(device.get(running(device.put(x))), x.cumsum(dtype=float), 1e-5)


def test_signatures_tuples_and_post(device):
    x = np.array([100, 100, -128, 7], "int8")
    wide = jit.scan("int8 x -> int32")(lambda a, b: a + b)
    assert_same(wide(device.put(x)), x.cumsum(dtype="int32"))
    mean = jit.scan(post=lambda total: total[0] / total[1])(lambda x: (x, 1))
    assert_same(mean(device.put(x)), x.cumsum() / np.arange(1, 5))
    best = jit.scan(op=lambda a, b: b if b[0] > a[0] else a)(lambda x: (x, jit.index()))
    values, places = best(device.put(np.array([[1.0, 3, 3, 5], [4, 2, 9, 0]])))
    assert_same(values, [[1.0, 3, 3, 5], [4, 4, 9, 9]])
    assert_same(places, [[0, 1, 1, 3], [0, 0, 2, 2]])


@pytest.mark.parametrize(("exclusive", "reverse"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize(("shape", "axis"), [((1100,), 0), ((70, 9), 0)], ids=["row", "columns"])
def test_exclusive_and_reverse(scheduled, small_tiles, shape, axis, exclusive, reverse):
    a, b = np.random.default_rng(0).integers(-99, 99, (2, *shape), dtype="int32") | 1
    options = {"exclusive": exclusive, "reverse": reverse}
    solve = jit.scan(identity=(1, 0), op=compose, post=lambda t: t[1], **options)(
        lambda a, b: (a, b)
    )
    flip = slice(None, None, -1 if reverse else 1)
    expected = recurrence(a[flip], b[flip], axis)
    if exclusive:
        expected = np.concatenate([expected[:1] * 0, expected[:-1]])
    assert_same(solve(scheduled.put(a), scheduled.put(b), axis=axis), expected[flip])


def test_an_exclusive_scan_starts_with_the_identity(device):
    x = device.put(np.array([3.0, 1, 4]))
    before = device.get(jit.scan(exclusive=True)(same)(x))
    assert before.tolist() == [0, 3, 4] and not np.signbit(before[0])
    assert_same(jit.scan(identity=-np.inf, op="max", exclusive=True)(same)(x), [-np.inf, 3, 3])


def test_index_counts_forwards_in_a_reverse_scan(device):
    following = jit.scan(op="min", reverse=True)(lambda x: jit.index() if x else 99)
    assert_same(following(device.put(np.array([0, 1, 0, 0, 1, 0]))), [1, 1, 4, 4, 4, 99])


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((17_003,), 0), ((3, 1030), 1), ((1100, 33), 0), ((2, 1100, 3), 1), ((50, 40), 1)],
    ids=str,
)
def test_an_op_that_does_not_commute(scheduled, small_tiles, shape, axis):
    a, b = np.random.default_rng(1).integers(-99, 99, (2, *shape)) | 1
    solve = jit.scan(op=compose)(lambda a, b: (a, b))
    factors, values = solve(scheduled.put(a), scheduled.put(b), axis=axis)
    assert_same(factors, a.cumprod(axis))
    assert_same(values, recurrence(a, b, axis))


def test_every_kind_of_number_passes_between_tiles(scheduled, small_tiles):
    x = np.random.default_rng(2).integers(-100, 100, 1500)
    kinds = "bool", "int8", "float16", "float32", "complex64", "complex128"
    arrays = [(x * (1 + 1j) if "complex" in kind else x).astype(kind) for kind in kinds]
    first = jit.scan(op=lambda a, b: a)(lambda *items: items)
    for found, array in zip(first(*map(scheduled.put, arrays)), arrays, strict=True):
        assert_same(found, np.full_like(array, array[0]))


@pytest.mark.parametrize("seed", range(6))
def test_random_layouts(scheduled, seed):
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, 20_000)
    axis = None if seed == 5 else int(rng.integers(len(shape)))
    stored, cut = random_layout(rng, shape)
    base = small_integers(rng, stored, "float32")
    scan = jit.scan(reverse=seed % 2)(lambda x, y: x * y)
    expected = np.flip(np.flip(cut(base) * 2, axis).cumsum(axis), axis) if seed % 2 else None
    expected = (cut(base) * 2).cumsum(axis) if expected is None else expected
    assert_same(scan(scheduled.view(base, cut), 2, axis=axis), expected)


def test_out_may_overlap_the_input(scheduled, small_tiles):
    scan, x = jit.scan(same), np.arange(1200.0)
    data = scheduled.put(x)
    assert scan(data, out=data) is data
    assert_same(data, x.cumsum())
    data = scheduled.put(x)
    scan(data[:-2], out=data[2:])
    assert_same(data[2:], x[:-2].cumsum())


def test_a_costly_function(device):
    x = np.linspace(-3, 3, 1400).reshape(2, 700)
    scan = jit.scan(post=lambda t: np.log(t))(lambda x: np.exp(np.sin(x) * x + 1) / (x * x + 2))
    expected = np.log((np.exp(np.sin(x) * x + 1) / (x * x + 2)).cumsum(1))
    np.testing.assert_allclose(device.get(scan(device.put(x))), expected, 1e-12, 1e-12)


@pytest.mark.parametrize("shape", [(2000,), (100, 32)], ids=["row", "columns"])
def test_under_the_checker(scheduled, small_tiles, monkeypatch, shape):
    monkeypatch.setenv("NUMBAJIT_CHECK", "1")
    x = np.ones(shape, "float32")
    assert_same(jit.scan(same)(scheduled.put(x), axis=0), x.cumsum(0))


@pytest.mark.parametrize("shape", [(2000,), (100, 32)], ids=["row", "columns"])
def test_no_tile_waits_for_one_that_has_raised(scheduled, small_tiles, shape):
    @jit.scan
    def positive(x):
        if x < 0:
            raise ValueError("negative")
        return x

    x = np.ones(shape, "float32")
    x[: len(x) // 3] = -1
    with pytest.raises(ValueError, match="negative"):
        positive(scheduled.put(x), axis=0)


def test_it_pickles(device):
    scan = pickle.loads(pickle.dumps(jit.scan(exclusive=True, reverse=True)(lambda x: x * 2)))
    assert_same(scan(device.put(np.arange(4))), [12, 10, 6, 0])


def test_compile_shows_the_scan(compiler):
    assert "shfl" in running.compile(np.empty(100_000, "float32"), arch="sm_90").ptx


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: running(CUBE, axis=3), IndexError, "Use -3 to 2"),
        (lambda: running(CUBE, axis=(0, 1)), TypeError, "one axis"),
        (lambda: running(CUBE, axis=1.5), TypeError, "axis"),
        (lambda: running(3), TypeError, "needs an array to scan"),
        (lambda: running(CUBE, out=np.empty(24, int)), ValueError, "shape"),
        (lambda: jit.scan(op=compose, exclusive=True)(same), ValueError, "Give it identity="),
        (lambda: jit.scan(reverse="yes")(same), TypeError, "True or False"),
    ],
)
def test_mistakes(call, kind, text):
    with pytest.raises(kind, match=text):
        call()


@pytest.mark.parametrize(
    ("shape", "axis"), [((40_000_003,), 0), ((3, 1 << 22), 1), ((200_000, 70), 0)], ids=str
)
def test_long_scans_are_right_and_repeat(gpu, shape, axis):
    x = gpu.cupy.random.default_rng(3).random(shape, dtype="float32")
    first = running(x, axis=axis)
    assert gpu.cupy.allclose(first, x.cumsum(axis, dtype="float64"), rtol=1e-5)
    assert all((running(x, axis=axis) == first).all() for _ in range(20))


def test_in_a_captured_graph(gpu):
    cupy = gpu.cupy
    x, out = cupy.ones(1_000_000, "int64"), cupy.empty(1_000_000, "int64")
    running(x, out=out)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        running(x, out=out)
        graph = stream.end_capture()
        for value in (2, 3, 4):
            x.fill(value)
            graph.launch()
            assert (out == x.cumsum()).all()
