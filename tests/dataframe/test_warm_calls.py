"""A call like an earlier one skips most of the work, and must notice all that has changed."""

import numpy as np
import pytest

import numbajit as jit

pa = pytest.importorskip("pyarrow", reason="needs pyarrow")
pd = pytest.importorskip("pandas", minversion="3", reason="needs pandas 3")


def test_each_call_gets_its_own_columns_and_numbers(arrow):
    function, rng = jit.udf(lambda x, k: x * k), np.random.default_rng(0)
    for _ in range(60):
        dtype, count, start = (
            rng.choice(["int64", "float64"]),
            *rng.choice([[9, 0], [9, 3], [9000, 16]]),
        )
        values, factor = rng.integers(0, 9, count).astype(dtype), int(rng.choice([2, -3, 1 << 40]))
        is_null = rng.random(count) < rng.choice([0, 0.5])
        found = arrow(function, pa.array(values, mask=is_null)[start:], factor)
        assert found.equals(pa.array(values * factor, mask=is_null)[start:])


def test_a_rebound_name_another_layout_and_an_error_are_noticed(arrow):
    def share(row):
        return total // row["a"]

    function, table = jit.udf(share, mode="python"), pa.table({"a": [1, 2], "b": [5, 0]})
    for total in (10, 10, 10, 2.5, 2.5):
        assert arrow(function, table).to_pylist() == [total // 1, total // 2]
    with pytest.raises(ZeroDivisionError, match="Row 1"):
        arrow(function, table.rename_columns(["b", "a"]))
    with pytest.raises(KeyError, match="no column 'a'"):
        arrow(function, table.rename_columns(["b", "c"]))


def test_each_library_gets_its_own_kind_of_result_again():
    pl = pytest.importorskip("polars", reason="needs Polars")
    function, values = jit.udf(lambda x: x > 1), np.arange(4.0)
    columns = [values, values[::-1], pa.chunked_array([values]), pa.chunked_array([values, values])]
    columns += [
        pd.Series(values, [3, 1, 2, 0], name="v"),
        pd.Series(values, dtype="double[pyarrow]"),
    ]
    columns += [pl.Series("p", values), pl.concat([pl.Series("q", values)] * 2, rechunk=False)]
    for _ in range(2):
        for column in columns:
            found = function(column)
            assert type(found) is type(column) and getattr(found, "name", 0) == getattr(
                column, "name", 0
            )
            assert np.array_equal(np.asarray(found), np.asarray(column) > 1)
    assert function(columns[4]).index.tolist() == [3, 1, 2, 0]
    assert function(columns[5]).dtype == "bool[pyarrow]"
