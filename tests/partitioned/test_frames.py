"""`elementwise` and `reduction` on Dask Series and DataFrames."""

import numpy as np
import pytest

import numbajit as jit

dd = pytest.importorskip("dask.dataframe", reason="needs Dask, pandas and pyarrow")
pd = pytest.importorskip("pandas")

TABLE = pd.DataFrame(
    {"n": [2**60 + 1, 5, -3, 8, 0, 1, 7], "x": np.arange(7.0) % 4, "m": np.arange(7)},
    index=pd.Index(range(10, 80, 10), name="id"),
)
SMALL = TABLE[["x", "m"]]


@jit.elementwise
def add(x, y):
    return x + y


@jit.reduction
def total(x):
    return x


@pytest.fixture
def frame():
    return dd.from_pandas(TABLE, npartitions=3)


def assert_lazy(result, expected):
    is_frame = isinstance(expected, pd.DataFrame)
    assert isinstance(result, dd.DataFrame if is_frame else dd.Series)
    check = pd.testing.assert_frame_equal if is_frame else pd.testing.assert_series_equal
    check(result._meta, expected.iloc[:0], check_index_type=False)
    check(result.compute(), expected, check_exact=True, check_index_type=False)


def test_series_keep_their_index_and_name(frame):
    assert_lazy(add(frame.n, 1), TABLE.n + 1)
    assert_lazy(add(frame.x, frame.m), TABLE.x + TABLE.m)
    assert_lazy(add(frame.x, frame.m.repartition(npartitions=2)), TABLE.x + TABLE.m)
    assert_lazy(add(frame.n[frame.m > 4], 1), TABLE.n[TABLE.m > 4] + 1)
    assert add(frame.x, frame.x.max()).divisions == frame.divisions


def test_a_result_can_be_assigned_whatever_the_index(frame):
    repeated = frame.reset_index(drop=True)
    result = repeated.assign(z=add(repeated.x, repeated.m)).compute()
    assert result.z.tolist() == (TABLE.x + TABLE.m).tolist()


def test_each_column_keeps_its_own_type(frame):
    assert_lazy(add(frame, 1), TABLE + 1)
    assert_lazy(add(frame, frame), TABLE + TABLE)
    assert_lazy(add(frame, np.arange(3)), TABLE + np.arange(3))
    quotient, remainder = jit.elementwise(lambda x: (x // 2, x % 2 == 1))(frame)
    assert_lazy(quotient, TABLE // 2)
    assert_lazy(remainder, TABLE % 2 == 1)


def test_lazy_scalars_arrays_and_raw_series(frame):
    assert_lazy(add(frame.x, frame.x.max()), TABLE.x + 3)
    assert_lazy(add(frame.x, total(frame.m)), TABLE.x + 21)
    assert_lazy(add(frame.x, np.arange(7)), TABLE.x + np.arange(7))
    assert_lazy(add(frame.x, frame.m.values), TABLE.x + np.arange(7))
    backwards = jit.elementwise("int64 at, raw T table -> T")(lambda at, table: table[6 - at])
    assert_lazy(backwards(frame.m, frame.x), TABLE.m * 0 + TABLE.x.to_numpy()[::-1])


def test_index_counts_through_all_partitions(frame):
    place = jit.elementwise(lambda x: jit.index())
    assert_lazy(place(frame.n), TABLE.m.rename("n"))
    expected = pd.DataFrame(np.arange(14).reshape(7, 2), TABLE.index, ["n", "m"])
    assert_lazy(place(frame[["n", "m"]]), expected)
    with pytest.raises(TypeError, match="needs columns of one type"):
        place(frame)


def test_rebinding_a_variable_changes_only_later_calls(frame):
    step = 1
    stepped = jit.elementwise(lambda x, y: x + y + step)
    first = stepped(frame.m, 0)
    assert first._name == stepped(frame.m, 0)._name != stepped(frame.m, 1)._name
    step = 2
    assert_lazy(stepped(frame.m, 0) - first, TABLE.m * 0 + 1)


def test_reductions(frame):
    small = frame[["x", "m"]]
    assert total(frame.n).compute() == TABLE.n.sum()
    assert total(small).compute() == SMALL.sum(axis=None)
    assert_lazy(total(small, axis=0), SMALL.sum(axis=0))
    assert_lazy(total(small, axis=1), SMALL.sum(axis=1))
    assert total(small, axis=0, keepdims=True).compute().tolist() == [SMALL.sum().tolist()]


def test_refusals(frame):
    unknown = frame.clear_divisions()
    for kind, text, call in [
        (TypeError, "column 's' of dtype str", lambda: add(frame.assign(s="a"), 1)),
        (TypeError, "column 'n' of dtype Int64", lambda: total(frame.n.astype("Int64"))),
        (TypeError, "a row or for a column", lambda: add(frame, frame.x)),
        (ValueError, "same columns", lambda: add(frame[["n", "m"]], frame[["m", "n"]])),
        (ValueError, "more columns or axes", lambda: add(frame.x, np.ones((2, 1)))),
        (ValueError, "same index", lambda: add(unknown.x, unknown.m.repartition(npartitions=1))),
        (ValueError, "same index", lambda: add(frame.x, frame.m[frame.m > 0]).compute()),
    ]:
        with pytest.raises(kind, match=text) as caught:
            call()
        assert caught.value.locations[-1].filename == __file__
