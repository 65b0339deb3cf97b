"""`scan` on Dask's arrays and frames."""

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit

da = pytest.importorskip("dask.array", reason="needs Dask")

A = np.random.default_rng(0).integers(-9, 9, (6, 7))
UNEVEN = (2, 0, 3, 1), (0, 4, 3)
running = jit.scan(lambda x: x)


def digits(first, then):
    """Joins two numbers and their powers of ten, which does not commute."""
    return first[0] * then[1] + then[0], first[1] * then[1]


@pytest.mark.parametrize("axis", [0, -1, None])
def test_axes(axis):
    lazy = running(da.from_array(A, UNEVEN if axis is not None else 4), axis=axis)
    assert (lazy.shape, lazy.dtype) == (A.cumsum(axis).shape, A.dtype)
    assert_same(lazy.compute(), A.cumsum(axis))


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_the_order_is_kept_between_chunks(exclusive, reverse):
    options = {"identity": (0, 1), "exclusive": exclusive, "reverse": reverse}
    number = jit.scan(op=digits, post=lambda t: t[0], **options)(lambda x: (x + jit.index(), 10))
    text = "654321" if reverse else "123456"
    expected = [int(text[: n + 1 - exclusive] or 0) for n in range(6)][:: -1 if reverse else 1]
    assert_same(number(da.ones(6, dtype=int, chunks=UNEVEN[:1])).compute(), expected)


def test_totals_keep_their_type_between_chunks():
    x = np.ones(5000, "float16")
    sums, counts = jit.scan(lambda x: (x, x > 0))(da.from_array(x, 7 * 100 + 1))
    assert_same(sums.compute(), np.arange(1, 5001).astype("float16"))
    assert_same(counts.compute(), np.arange(1, 5001))


def test_chunks_of_unknown_size():
    x = da.from_array(A.ravel(), 5)
    assert_same(running(x[x > 5]).compute(), A[A > 5].cumsum())


def test_series_and_frames():
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(A, index=list("abcdef"), columns=list("tuvwxyz"))
    lazy = dd.from_pandas(frame, npartitions=3)
    options = {"check_index_type": False}
    pd.testing.assert_series_equal(running(lazy.x).compute(), frame.x.cumsum(), **options)
    for axis in (0, 1):
        found = running(lazy, axis=axis).compute()
        pd.testing.assert_frame_equal(found, frame.cumsum(axis=axis), **options)


def test_on_a_cluster(client):
    assert_same(running(da.from_array(A, UNEVEN), axis=0).compute().copy(), A.cumsum(0))
