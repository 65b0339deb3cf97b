"""Each library's data goes in without a copy, and the result is of its kind."""

import ctypes
import gc
import pickle
import sys
import tracemalloc
import types

import numpy as np
import pytest

import numbajit as jit
from numbajit.dataframe import arrow_c

pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")


@jit.udf
def doubled(x):
    return x + x


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2, 3], "int8"),
        ([1.5, np.nan, 3], "float32"),
        ([1, None, 3], "UInt16"),
        ([1, 2, 3], "Float64"),
        ([1, None, 3], "int32[pyarrow]"),
        ([True, False, True], "bool"),
        (["é", None, ""], "str"),
        (["é", None, ""], "string"),
        (["é", None, ""], pd.ArrowDtype(pa.string())),
        ([1, None, -5], "timedelta64[ms]"),
    ],
    ids=str,
)
def test_pandas_keeps_its_index_name_and_backing(values, dtype):
    series = pd.Series(values, list("xyz"), dtype, "name")[::-1]
    before = series.copy(deep=True)
    pd.testing.assert_series_equal(doubled(series), series + series)
    pd.testing.assert_series_equal(series, before)


def test_pandas_categoricals_objects_and_zones():
    for series in (
        pd.Series(["b", None, "a"], dtype="category"),
        pd.Series(["b", None, "a"], dtype=object),
    ):
        pd.testing.assert_series_equal(doubled(series), pd.Series(["bb", None, "aa"], dtype="str"))
    assert doubled(pd.Series([7, None], dtype="category")).tolist() == [14, pd.NA]
    times = pd.Series(pd.to_datetime(["2020-03-01", None])).dt.tz_localize("Asia/Tokyo")
    pd.testing.assert_series_equal(jit.udf(lambda t: t)(times), times)
    spans = pd.Series([pd.Timedelta(1), None], dtype=object)
    assert doubled(spans).tolist() == [pd.Timedelta(2), pd.NaT]


def test_it_is_an_engine_for_pandas():
    frame = pd.DataFrame({"a": [1.0, np.nan, -3], "b": [4, 5, 6]}, index=[7, 7, 2])
    row_function = lambda row, shift, scale: row["a"] * scale if row["a"] > 0 else row["b"] + shift
    options = {"axis": 1, "args": (1,), "scale": 2}
    for each in (frame, frame[:0]):
        found = each.apply(row_function, engine=jit.udf, **options)
        assert found.equals(each.apply(row_function, **options))
    pd.testing.assert_series_equal(frame.a.map(np.exp, engine=jit.udf), frame.a.map(np.exp))
    assert frame.a.map(pd.isna, engine=jit.udf).tolist() == [False, True, False]
    assert pd.Series([" a"]).map(str.strip, engine=jit.udf).tolist() == ["a"]
    sign, holes = (lambda x: 1 if x > 0 else -1), pd.Series([2, None, -2], dtype="Int64")
    for series in (holes, frame.a):
        found = series.map(sign, na_action="ignore", engine=jit.udf)
        assert found.equals(series.map(sign, na_action="ignore"))
    with pytest.raises(ValueError, match="axis=1"):
        frame.apply(row_function, engine=jit.udf)


def test_polars():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"s": ["a string that is not inline", None, "é"], "n": [1, 2, None]})
    frame = pl.concat([frame, frame[::-1]], rechunk=False).with_columns(
        c=pl.col("s").cast(pl.Categorical)
    )

    @jit.udf
    def label(row):
        return row.s[: row.n] + row.c[-1]

    assert label(frame[1:]).equals(pl.Series("label", [None] * 4 + ["ae"]), check_names=True)
    assert doubled(frame["n"]).equals(frame["n"] * 2, check_names=True, check_dtypes=True)
    assert frame.select(pl.struct("s", "n", "c").map_batches(label, pl.String)).item(0, 0) == "ae"


def test_pyarrow_and_numpy():
    assert doubled(pa.array([1, None])).equals(pa.array([2, None]))
    assert doubled(pa.chunked_array([], pa.int8())).equals(pa.chunked_array([], pa.int8()))
    total, batch = jit.udf(lambda row: row.a + 1), pa.record_batch({"a": [1, 2]})
    assert total(batch).equals(pa.array([2, 3]))
    assert total(pa.array([{"a": 1}, None, {"a": 5}])[1:]).equals(pa.array([None, 6]))
    assert doubled(np.ma.masked_equal([1, 2], 2)).tolist() == [2, None]
    assert doubled(np.array(["é"])).tolist() == ["éé"]
    off_alignment = pa.py_buffer(b"\0" + np.arange(99).tobytes()).slice(1)
    assert doubled(pa.Array.from_buffers(pa.int64(), 99, [None, off_alignment]))[98].as_py() == 196
    assert pickle.loads(pickle.dumps(total))(batch).to_pylist() == [2, 3]


def test_arrow_buffers_are_not_copied():
    rows = 1 << 20
    column = pa.array(np.arange(rows), mask=np.arange(rows) % 7 == 0)
    table = pa.table({"a": column, "s": column.cast(pa.string())}).slice(5)
    frame, size = table.to_pandas(types_mapper=pd.ArrowDtype), jit.udf(lambda r: r.a + len(r.s))
    size(frame)
    pool, earlier = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        used = size(frame).nbytes
        peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(earlier)
    assert used <= peak < used + table.nbytes // 50


class Exported:
    """Another library's array, which we know only through the protocol."""

    def __init__(self, array, event=None):
        self.array, self.event = array, event

    def __arrow_c_device_array__(self, requested_schema=None, **options):
        capsules = self.array.__arrow_c_device_array__()
        if self.event:
            self.handle = ctypes.c_uint64(self.event.ptr)
            arrow_c._device_array(capsules[1]).sync_event = ctypes.pointer(self.handle)
        return capsules


def test_device_arrays_go_through_the_protocol(arrow):
    table = pa.table({"n": [1, None, 3], "s": pa.array(["é", "b", None]).dictionary_encode()})
    whole = arrow.put(table if arrow.is_gpu else table.to_batches()[0])
    result = jit.udf(lambda row: row.s * row.n)(Exported(whole))
    assert arrow.get(result).to_pylist() == ["é", None, None]
    node = arrow_c.read(result)
    del result
    gc.collect()
    assert (node.format, node.length, node.null_count, node.device) == ("u", 3, 2, arrow.is_gpu - 1)
    if arrow.is_gpu:
        assert whole.to_host().equals(table)
        with pytest.raises(ValueError, match="is on the host, but"):
            jit.udf(lambda a, b: a.n + b)(whole, table["n"])


def test_a_producers_event_is_waited_for(gpu):
    @jit.rawkernel
    def slowly_fill(x):
        start = jit.clock64()
        while jit.clock64() - start < 200_000_000:
            pass
        x[0] = 21

    column, cupy = jit.udf.to_device(pa.array([0])), gpu.cupy
    memory = cupy.cuda.UnownedMemory(column._node.buffers[1], 8, column)
    values = cupy.ndarray(1, "int64", cupy.cuda.MemoryPointer(memory, 0))
    doubled(Exported(column)).to_host()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        slowly_fill[1, 1](values)
        event = stream.record()
    assert doubled(Exported(column, event)).to_host().to_pylist() == [42]
    assert doubled(values).to_host().to_pylist() == [42]


class PylibcudfColumn:
    """As in cuDF 26.10, the export of a slice has no offset, and moves only fixed-width data."""

    def __init__(self, array, put):
        self.array, self.put = array, put

    def offset(self):
        return self.array.offset

    def children(self):
        return []

    def copy(self):
        return PylibcudfColumn(pa.array(self.array.to_pylist(), self.array.type), self.put)

    def __arrow_c_device_array__(self, requested_schema=None, **options):
        kind, buffers = self.array.type, self.array.buffers()
        if kind != pa.string():
            buffers[1] = buffers[1][self.offset() * kind.byte_width :]
        exported = pa.Array.from_buffers(kind, len(self.array), buffers)
        return self.put(exported).__arrow_c_device_array__()


def _pylibcudf():
    PylibcudfColumn.from_arrow = lambda array: array
    return types.SimpleNamespace(Column=PylibcudfColumn, Table=type("Table", (), {}))


@pytest.mark.parametrize("values", [[None, 2, 3, None, 5], ["a", None, "ccc", "dd", None]])
def test_a_sliced_cudf_column_gives_its_own_rows(device, monkeypatch, values):
    monkeypatch.setitem(sys.modules, "pylibcudf", _pylibcudf())
    put = jit.udf.to_device if device.is_gpu else lambda array: array
    result = doubled(PylibcudfColumn(pa.array(values)[2:], put))
    result = result.to_host() if device.is_gpu else result
    assert result.to_pylist() == [value and value + value for value in values[2:]]


def test_cudf_through_a_stand_in(gpu, monkeypatch):
    """The stand-in has the few calls that we make, with the signatures of cuDF 26.10."""

    class Series:
        def __init__(self, column, index, name):
            self.column, self.index, self.name, self.dtype = column, index, name, np.dtype("int64")

        def __len__(self):
            return len(self.index)

        def to_pylibcudf(self):
            return PylibcudfColumn(self.column, jit.udf.to_device), {
                "name": self.name,
                "index": self.index,
            }

        from_pylibcudf = classmethod(lambda cls, col, metadata: cls(col, **metadata))

    monkeypatch.setitem(
        sys.modules, "cudf", types.SimpleNamespace(Series=Series, DataFrame=Exported)
    )
    monkeypatch.setitem(sys.modules, "pylibcudf", _pylibcudf())
    result = doubled(Series(pa.array([None, 0, 1, None])[2:], pd.Index([5, 6]), "n"))
    assert (result.name, list(result.index)) == ("n", [5, 6])
    assert result.column.to_host().to_pylist() == [2, None]
    codes, listed = (Series(pa.array([None, *x])[1:], [5, 6], "n") for x in ([1, None], [3, 4]))
    categorical = Series(None, [5, 6], "n")
    categorical.dtype = types.SimpleNamespace(categories=listed)
    categorical.cat = types.SimpleNamespace(codes=codes)
    assert doubled(categorical).column.to_host().to_pylist() == [8, None]
