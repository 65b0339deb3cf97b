"""`elementwise` and `reduction` on Dask arrays."""

import math

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit

dask = pytest.importorskip("dask", reason="needs Dask")
da = pytest.importorskip("dask.array")

A = np.random.default_rng(0).integers(-9, 9, (6, 7))
UNEVEN = (2, 0, 3, 1), (0, 4, 3)


@jit.elementwise
def plus_position(x, y):
    return 1000 * (x + y) + jit.index()


@jit.elementwise("T x, T y -> T, float32")
def both(x, y):
    return x + y, x / 2


@jit.elementwise("T at, raw float64 table -> float64")
def look_up(at, table):
    return table[at]


@jit.reduction
def total(x):
    return x


def first_largest(a, b):
    return a if a[0] > b[0] or (a[0] == b[0] and a[1] < b[1]) else b


@jit.reduction(op=first_largest, post=lambda best: best[1])
def argmax(x):
    return x, jit.index()


def assert_lazy(result, expected):
    """What Dask is told before computing is true of every block."""
    assert isinstance(result, da.Array)
    assert (result.dtype, result.ndim) == (expected.dtype, expected.ndim)
    assert_same(result.compute(), np.asarray(expected))
    if result.ndim and not math.isnan(result.size):
        blocks = da.compute(*result.blocks.ravel())
        assert [b.shape for b in blocks] == [b.shape for b in result.blocks.ravel()]


def positions(x):
    return np.arange(x.size).reshape(x.shape)


def of_unknown_sizes(x, chunks=2):
    """The rows of `x` that start with a positive number, in Dask and in NumPy."""
    lazy, keeps = da.from_array(x, chunks), x.reshape(len(x), -1)[:, 0] > 0
    return lazy[da.from_array(keeps, lazy.chunks[:1])], x[keeps]


@pytest.mark.parametrize(
    "other",
    [
        da.from_array(A, (4, 2)),
        da.from_array(A, UNEVEN),
        da.from_array(A[0], 5),
        da.from_array(A[:, :1], ((5, 1), (0, 1))),
        da.from_array(A, 3).sum(),
        A,
        A[:2, None, :1],
    ],
)
def test_broadcasting_unaligned_chunks_and_index(other):
    added = A + np.asarray(other)
    assert_lazy(plus_position(da.from_array(A, UNEVEN), other), 1000 * added + positions(added))


def test_empty_arrays_that_are_chunked_differently():
    x, y = (da.from_array(A[0, :0], ((0,) * count,)) for count in (2, 3))
    assert_lazy(plus_position(x, y), A[0, :0])


def test_signatures_several_outputs_and_weak_numbers():
    x = A.astype("int8")
    added, halves = both(da.from_array(x, 4), 3)
    assert_lazy(added, x + 3)
    assert_lazy(halves, (x / 2).astype("float32"))
    assert both(da.from_array(x, 4), np.int16(3))[0].dtype == np.int16
    with pytest.raises(OverflowError, match=r"300(.|\n)*test_arrays.py"):
        both(da.from_array(x, 4), 300)[0].compute()


def test_raw_inputs_arrive_whole():
    table, at = np.linspace(0, 1, 9), abs(A) % 4
    assert_lazy(look_up(da.from_array(at, 4), table), table[at])
    assert_lazy(look_up(at, da.from_array(table, 2)), table[at])
    lazy, kept = of_unknown_sizes(table)
    assert_lazy(look_up(da.from_array(at, 4), lazy), kept[at])


def test_size_and_constexpr():
    @jit.elementwise("raw T x, int64 step -> T")
    def every(x, step: jit.Constexpr):
        return x[step * jit.index()]

    with dask.config.set({"array.chunk-size": "24B"}):
        result = every(da.arange(30, chunks=7), 3, size=10)
    assert result.npartitions > 1
    assert_lazy(result, np.arange(0, 30, 3))


def test_index_beyond_32_bits(host):
    host(has_warps=True)  # the GPU's schedules count in 32 bits where they can
    place = jit.elementwise(lambda x: jit.index())
    huge = da.zeros(2**33 + 4, dtype="int8", chunks=((2**33, 4),))
    assert_lazy(place(huge).blocks[1], 2**33 + np.arange(4))


@pytest.mark.parametrize("axis", [None, 0, -1, (1, 0), ()])
@pytest.mark.parametrize("keepdims", [False, True])
def test_axes(axis, keepdims):
    result = total(da.from_array(A, UNEVEN), axis=axis, keepdims=keepdims)
    assert_lazy(result, A.sum(axis=axis, keepdims=keepdims))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_argmax(axis):
    assert_lazy(argmax(da.from_array(A, UNEVEN), axis=axis), A.argmax(axis=axis))


def test_post_is_applied_once_after_several_levels():
    @jit.reduction(post=lambda sums: (sums[0] / sums[1], sums[1] + 1))
    def mean_and_more(x, weight):
        return x * weight, weight

    x = np.arange(40)
    mean, more = mean_and_more(da.from_array(x, 1), x % 3)
    assert_lazy(mean, np.average(x, weights=x % 3))
    assert_lazy(more, (x % 3).sum() + 1)


def test_partial_results_are_not_rounded_to_the_output():
    halves = np.array([2048, 1, 1, 0], "float16")
    assert_lazy(total(da.from_array(halves, 2)), np.float16(2050))
    mean = jit.reduction("T x -> T", post=lambda sum_: sum_ // 4)(lambda x: x)
    assert_lazy(mean(da.full(4, 200, dtype="uint8", chunks=2)), np.uint8(200))


def test_identity_is_only_the_result_of_nothing():
    @jit.reduction("T x -> T", identity=100, post=lambda x: x + 1)
    def added(a, b):
        return a + b

    assert_lazy(added(da.from_array(A[0], (UNEVEN[1],))), A[0].sum() + 1)
    assert_lazy(added(da.from_array(A[0, :0], ((0, 0),))), np.int64(101))
    assert_lazy(added(of_unknown_sizes(-abs(A[0]))[0]), np.int64(101))
    with pytest.raises(ValueError, match="argmax has no identity"):
        argmax(da.from_array(A[:0]))
    with pytest.raises(ValueError, match=r"argmax has no identity(.|\n)*test_arrays.py"):
        argmax(of_unknown_sizes(-abs(A[0]))[0]).compute()


def test_unknown_chunk_sizes():
    lazy, x = of_unknown_sizes(A)
    assert_lazy(plus_position(lazy, lazy), 2000 * x + positions(x))
    assert_lazy(plus_position(lazy, x[:, :1]), 1000 * (x + x[:, :1]) + positions(x))
    assert_lazy(total(lazy, axis=1), x.sum(axis=1))
    assert_lazy(argmax(lazy), x.argmax())


def test_unknown_sizes_that_do_not_match():
    one, two = (of_unknown_sizes(np.array(x))[0] for x in ([1, 0, 1, 1], [1, 1, 1, 0]))
    with pytest.raises(ValueError, match="chunks of 1 and 2 elements in the same place"):
        plus_position(one, two).compute()
    with pytest.raises(ValueError, match="'y' has 4 elements along axis 0, but argument 'x' has 3"):
        plus_position(one, np.arange(4)).compute()
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        plus_position(one, da.arange(3, chunks=2))


def test_nothing_is_computed_by_a_call():
    failing = da.ones(4, chunks=2).map_blocks(lambda _: 1 / 0, meta=np.empty(0, "uint8"))
    assert (total(failing).dtype, total(failing).shape) == (np.uint64, ())


def test_a_chunk_of_another_type_than_declared():
    floats = da.ones(4, chunks=2).map_blocks(lambda x: x / 2, meta=np.empty(0, "int64"))
    with pytest.raises(TypeError, match="chunk of float64, but Dask declares it as int64"):
        total(floats).compute()


def test_a_chunk_that_is_not_aligned():
    shifted = np.frombuffer(b"." + A[0].tobytes(), A.dtype, offset=1)
    lazy = da.from_delayed(dask.delayed(lambda: shifted)(), (7,), A.dtype)
    assert_lazy(total(lazy), A[0].sum())


def test_times_and_structured_elements():
    events = np.zeros(7, [("id", "i4"), ("time", "M8[s]")])
    events["id"], events["time"] = np.arange(7), np.arange(7) * 60
    later = jit.elementwise(lambda event: event.time + event.id)(da.from_array(events, 3))
    np.testing.assert_array_equal(later.compute(), events["time"] + events["id"], strict=True)
    assert jit.reduction(lambda t: t, op="max")(later).compute() == np.datetime64(366, "s")


def test_refusals():
    x = da.from_array(A, 3)

    @jit.elementwise("T x, raw T counts -> T")
    def counting(x, counts):
        counts[0] += 1
        return x

    for kind, text, call in [
        (TypeError, "cannot take out=", lambda: plus_position(x, 1, out=A.copy())),
        (TypeError, "cannot take out=", lambda: total(A, axis=0, out=x[0])),
        (TypeError, "cannot take stream=", lambda: total(x, stream=0)),
        (ValueError, r"'x' \(6, 7\), 'y' \(6,\)", lambda: plus_position(x, A[:, 0])),
        (ValueError, "axis 2 is out of range", lambda: total(x, axis=2)),
        (TypeError, "unsupported dtype", lambda: total(x.astype("U3"))),
        (TypeError, "masked array", lambda: total(da.ma.masked_less(x, 0))),
        (TypeError, "from_delayed", lambda: plus_position(x, dask.delayed(1))),
        (ValueError, "Cannot write", lambda: counting(x, A[0])),
    ]:
        with pytest.raises(kind, match=text) as caught:
            call()
        assert isinstance(caught.value, jit.Error)
        assert caught.value.locations[-1].filename == __file__


def test_cupy_chunks(gpu):
    x = da.from_array(gpu.put(A), UNEVEN, asarray=False)
    for result, expected in [
        (plus_position(x, gpu.put(A[0])), 1000 * (A + A[0]) + positions(A)),
        (argmax(x, axis=0), A.argmax(axis=0)),
        (plus_position(x, total(x)), 1000 * (A + A.sum()) + positions(A)),
    ]:
        assert isinstance(result._meta, gpu.cupy.ndarray)
        assert_same(result.compute(), expected)
