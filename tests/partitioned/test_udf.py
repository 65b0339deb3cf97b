"""`udf` on Dask's frames and arrays."""

import numpy as np
import pytest

import numbajit as jit

pd = pytest.importorskip("pandas")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

FRAME = pd.DataFrame(
    {
        "k": [1, 2, 1, 3, 2, 1],
        "v": np.arange(6.0),
        "t": pd.to_datetime(["2020-01-01"] * 5 + [None]),
    }
)


def test_results_are_lazy_and_of_one_type_in_every_partition():
    lazy, year = dd.from_pandas(FRAME, npartitions=3), jit.udf(lambda row: row.t.year + row.k)
    result = year(lazy)
    assert isinstance(result, dd.Series) and result.partitions[0].compute().dtype == result.dtype
    pd.testing.assert_series_equal(result.compute(), year(FRAME))
    product, halves = jit.udf(lambda a, b, c: a * b + c), dd.from_pandas(FRAME, npartitions=2)
    for c in (1, 0.5):
        expected = FRAME.k * FRAME.v + c
        pd.testing.assert_series_equal(product(lazy.k, c=c, b=halves.v).compute(), expected)
    with pytest.raises(ValueError, match="2 and 3 partitions"):
        product(lazy.k, halves.v.clear_divisions(), 1)
    with pytest.raises(TypeError, match="by Dask's dtypes it would give"):
        jit.udf(lambda c: c)(lazy.k.astype("category")).compute()
    with pytest.raises(KeyError, match="no column 'w'"):
        jit.udf(lambda row: row.w)(lazy)
    with pytest.raises(TypeError, match="must all be Dask"):
        product(lazy.k, FRAME.v, 1)


def test_groups_span_partitions_and_keep_their_order():
    spread = lambda g: g.v.iloc[-1] - g.v.mean()
    found = jit.udf(spread).by_group(dd.from_pandas(FRAME, npartitions=3), "k")
    pd.testing.assert_series_equal(found.compute().sort_index(), FRAME.groupby("k").apply(spread))


@pytest.mark.parametrize("partitions", [1, 5])
def test_a_value_for_each_row_of_a_group_comes_in_the_rows_order(partitions):
    rng = np.random.default_rng(0)
    labels = pd.Index(rng.integers(0, 9, 40), name="value")
    frame = pd.DataFrame({"k": rng.integers(0, 3, 40), "v": rng.random(40)}, labels)
    lazy = dd.from_pandas(frame.reset_index(), npartitions=partitions)
    lazy = lazy.map_partitions(pd.DataFrame.set_index, "value", clear_divisions=True)
    found = jit.udf(lambda g: g.v - g.v.mean()).by_group(lazy, "k")
    expected = frame.v - frame.groupby("k").v.transform("mean")
    pd.testing.assert_series_equal(found.compute(), expected.rename(None))


def test_a_table_keeps_its_nan_in_a_task():
    table, column = {np.nan: 2, "a": 1}, pd.Series(["a", None, "b"])
    get = lambda s: table.get(s, 0)
    lazy = dd.from_pandas(column, npartitions=2).astype(column.dtype)
    assert jit.udf(get, mode="python")(lazy).compute().tolist() == column.map(get).tolist()


def test_arrays():
    x = np.arange(10)
    ratio = jit.udf(lambda a, b: a / b if b else None)
    found = ratio(da.from_array(x, 3), da.from_array(x % 3, 4)).compute()
    assert found.tolist() == [a / (a % 3) if a % 3 else None for a in range(10)]
