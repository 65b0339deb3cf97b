"""A row function with branches and nulls, beside pandas and Polars, and on a GPU the floor."""

import functools
import itertools
import tracemalloc

import numpy as np
import pandas
import pyarrow

import numbajit as jit
from benchmarks import udf_text
from benchmarks.measure import OURS, Table, best_of_turns, copy_rate, installed, microseconds
from numbajit.driver import devices

ROWS, PANDAS_ROWS, GPU_ROWS = 10**7, 10**5, 1 << 27
PANDAS, POLARS = "DataFrame.apply", "Polars expression"


def charge(row):
    if row["price"] is pandas.NA or row["units"] is pandas.NA:
        return pandas.NA
    if row["units"] > 50:
        return row["price"] * row["units"] * 0.9
    if row["price"] < 20:
        return row["price"] * row["units"] + 5
    return row["price"] * row["units"]


@functools.cache
def _draws(rows):
    """Prices, units, and two bitmaps in which a tenth is null. All the GPU's cases share them."""
    rng = np.random.default_rng(0)
    price, units = rng.random(rows, "float32") * 100, rng.integers(0, 100, rows, "int8")
    valid = (rng.integers(0, 10, rows, "int8") != 0 for _ in range(2))
    return price, units, *(pyarrow.array(each).buffers()[1] for each in valid)


def _column(values, validity):
    kind = pyarrow.from_numpy_dtype(values.dtype)
    return pyarrow.Array.from_buffers(kind, len(values), [validity, pyarrow.py_buffer(values)])


def orders(rows, price_type="float64", units_type="int64"):
    price, units, *validity = _draws(rows)
    numbers = price.astype(price_type, copy=False), units.astype(units_type)
    return pyarrow.table([*map(_column, numbers, validity)], ["price", "units"])


def _verify(result, table):
    """On the last rows, since a mistake in an offset would show there."""
    tail = table.slice(len(table) - PANDAS_ROWS)
    price, units = (column.to_numpy().astype("float64") for column in tail.columns)
    plain = price * units
    expected = np.where(units > 50, plain * 0.9, np.where(price < 20, plain + 5, plain))
    found = result.slice(len(table) - PANDAS_ROWS).to_numpy(zero_copy_only=False)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def _on_cpu():
    ours, table = jit.udf(charge), orders(ROWS)
    frame = table.to_pandas(types_mapper=pandas.ArrowDtype)
    note = f"Float64 and int64 columns of {ROWS:,} rows; `apply` gets {PANDAS_ROWS:,}, in NumPy."
    times = Table(
        "A row function on the CPU", note, "ns a row", ratios=[(PANDAS, OURS), (OURS, POLARS)]
    )
    _verify(ours(table), table)
    few = table[:PANDAS_ROWS].to_pandas()  # `apply` is ten times slower on Arrow's columns
    apply = functools.partial(few.apply, charge, axis=1)
    in_pandas = microseconds(apply, wait=id, seconds=0, rounds=1) * 1e3 / PANDAS_ROWS
    calls = {"pandas data": functools.partial(ours, frame)}
    if polars := installed("polars"):
        same, (price, units) = polars.from_arrow(table), map(polars.col, ("price", "units"))
        plain = price * units
        logic = polars.when(units > 50).then(plain * 0.9).when(price < 20).then(plain + 5)
        calls["Polars data"] = functools.partial(ours, same)
        calls[POLARS] = functools.partial(same.select, logic.otherwise(plain))
        _verify(calls[POLARS]().to_series().to_arrow(), table)
    found = {name: time * 1e3 / ROWS for name, time in best_of_turns(calls, wait=id).items()}
    in_polars = found.pop(POLARS, None)
    for case, time in found.items():
        for contender, value in ((OURS, time), (PANDAS, in_pandas), (POLARS, in_polars)):
            times.add(case, contender, value)
    small = microseconds(functools.partial(ours, frame[:100]), wait=id)
    extra = _extra_memory(ours, frame) / table.nbytes
    times.summary = f"Memory beyond the result is {extra:.2%} of the input."
    times.summary += f" A call on 100 rows takes {small:.0f} µs."
    return times


def _extra_memory(function, frame):
    earlier = pyarrow.default_memory_pool()
    pyarrow.set_memory_pool(pool := pyarrow.proxy_memory_pool(earlier))
    tracemalloc.start()
    size = function(frame).nbytes
    peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    tracemalloc.stop()
    pyarrow.set_memory_pool(earlier)
    return peak - size


def _on_gpu():
    note = f"The same function, on Arrow device arrays of {GPU_ROWS:,} rows."
    times, ours = (
        Table("A row function on the GPU", note, ratios=[(OURS, "floor")]),
        jit.udf(charge),
    )
    for types in (("float64", "int64"), ("float32", "int16")):
        table = orders(GPU_ROWS, *types)
        call = functools.partial(ours, jit.udf.to_device(table))
        _verify(result := call().to_host(), table)
        times.add(" and ".join(types), "floor", (table.nbytes + result.nbytes) / copy_rate())
        times.add(" and ".join(types), OURS, best_of_turns({OURS: call})[OURS])
    return times


def _warm_calls():
    times, ours = Table("A warm call of a udf", "`x * 2 + 1` on 100 rows."), jit.udf(_linear)
    column = pyarrow.array([1.5, None] * 50)
    cases = {"Arrow array": column, "Arrow chunked array": pyarrow.chunked_array([column])}
    cases |= {"NumPy array": np.ones(100), "pandas Series": pandas.Series(np.ones(100))}
    for case, data in cases.items():
        times.add(case, OURS, microseconds(functools.partial(ours, data), wait=id))
    if devices.count():
        on_gpu = functools.partial(ours, jit.udf.to_device(column))
        times.add("Arrow device array", OURS, microseconds(on_gpu))
    return times


def _linear(x):
    return x * 2 + 1


def _is_large(x):
    return x > 50


def _light_on_gpu():
    note = f"Arrow device arrays of {GPU_ROWS:,} rows, with no nulls or with a tenth."
    times = Table("Light functions of narrow columns", note, ratios=[(OURS, "floor")])
    (_, values, nulls, _), last = _draws(GPU_ROWS), slice(-PANDAS_ROWS, None)
    for dtype, validity in itertools.product(("int8", "float32"), (None, nulls)):
        column = _column(numbers := values.astype(dtype, copy=False), validity)
        on_gpu, mask = jit.udf.to_device(column), np.asarray(column[last].is_null())
        for text, function in (("x * 2 + 1", _linear), ("x > 50", _is_large)):
            call = functools.partial(jit.udf(function), on_gpu)
            result = call().to_host()
            assert result[last].equals(pyarrow.array(function(numbers[last]), mask=mask))
            case = f"`{text}`, {dtype}{'' if validity is None else ' with nulls'}"
            times.add(case, "floor", (column.nbytes + result.nbytes) / copy_rate())
            times.add(case, OURS, best_of_turns({OURS: call})[OURS])
    return times


def run(options):
    has_gpu = devices.count() and installed("cupy")
    on_gpu = [_on_gpu(), _light_on_gpu(), udf_text.groups_on_gpu()] if has_gpu else []
    _draws.cache_clear()
    return [_on_cpu(), _warm_calls(), udf_text.text_on_cpu(), *on_gpu]
