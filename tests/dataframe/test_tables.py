"""Tables from outside a function, against plain Python and pandas."""

import bisect
import collections
import datetime

import numpy as np
import pytest

import numbajit as jit

pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")


def agrees(arrow, function, *columns):
    found = arrow(jit.udf(function, mode="python"), *map(pa.array, columns)).to_pylist()
    return found == list(map(function, *columns))


def test_random_keys_hit_and_miss(arrow):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice([*"abé"], size)) for size in rng.integers(0, 20, 6000)]
    numbers = (rng.integers(-(1 << 62), 1 << 62, 6000) >> rng.integers(0, 63, 6000)).tolist()
    by_word = {word: at for at, word in enumerate(words[::2])} | {None: -2}
    by_number, pairs = dict(zip(numbers[::3], words)), set(zip(words[::5], numbers[::5]))

    def found(s, n):
        return by_word.get(s, -1), by_number.get(n), by_number.get(float(n), ""), (s, n) in pairs

    columns = [*words, None], [*numbers, 0]
    rows = arrow(jit.udf(found, mode="python"), *map(pa.array, columns)).to_pylist()
    assert [tuple(row.values()) for row in rows] == list(map(found, *columns))


def test_nested_tables(arrow):
    rates = {"a": {1: [0.5, 1.5]}, "b": {1: [], 2: [3.0]}, "": {}}
    bands = [(0, "low", {"a"}), (2, "high", {"b", "c"})]

    def label(s, n):
        for least, name, members in bands[::-1]:
            if n >= least and s in members:
                return name + str(len(rates.get(s, {}).get(n, ())))
        return "none"

    assert agrees(arrow, label, ["a", "b", "b", "c", ""], [1, 1, 2, 5, 1])


def test_a_changed_or_larger_table_compiles_nothing(arrow, builds):
    codes, weights = {"a": 1}, np.array([1.0, 2.0])
    score = jit.udf(lambda s, extra: weights[codes.get(s, 0)] + extra[0] + len(codes))
    column = pa.array(["a", "b"])
    assert arrow(score, column, [0]).to_pylist() == [3, 2]
    builds.clear()
    codes["b"], weights[1] = 1, 5
    assert arrow(score, column, [10, 20]).to_pylist() == [17, 17]
    codes, weights = {str(n): 0 for n in range(99_999)} | {"b": 70_000}, np.arange(10.0**5)
    assert arrow(score, column, [0]).to_pylist() == [100_000, 170_000]
    assert builds == []


def test_a_small_arrays_shape_and_dtype_are_constants(arrow):
    weights = np.array([1, 2, 3], "float32")

    def last(n):
        scaled = jit.local_memory(weights.shape, weights.dtype)
        for at in range(len(weights)):
            scaled[at] = weights[at] * n
        return scaled[-1]

    assert arrow(last, pa.array([0, 2])).to_pylist() == [0, 6]


def test_a_table_may_change_its_type():
    table = {1: 1}
    get = jit.udf(lambda n: table[n])
    for value in (1, 1.0, True, "one", datetime.date(2001, 1, 1)):
        table[1] = value
        assert repr(get(pa.array([1]))[0].as_py()) == repr(value)


def test_a_table_may_swap_one_nan_for_another():
    table, column = {}, pd.Series(["a", None])
    get = lambda s: table.get(s, 0)
    for nan in (np.nan, float("nan"), np.nan):
        table.clear()
        table.update({"a": 1, nan: 2})
        assert column.map(get, engine=jit.udf).tolist() == column.map(get).tolist()


def test_a_statistic_is_computed_once_in_each_call():
    class Counting(pd.Series):
        def mean(self):
            calls.append(1)
            return super().mean()

    outer, calls = Counting([1.0, 3.0]), []
    centred = jit.udf(lambda x: x - outer.mean() if x else outer.mean())
    assert centred(np.arange(3.0)).tolist() == [2, -1, 0]
    outer.iloc[0] = 5
    assert centred(np.arange(3.0)).tolist() == [4, -3, -2] and len(calls) == 2


FRAME = pd.DataFrame({"s": ["CA", "NY", None, "TX"], "i": [0, 1, 2, 1], "f": [0, 1, np.nan, 2.5]})
OTHER = pd.DataFrame({"k": [0, 0, 1, 5], "v": [1.0, 2, 3, 4]}, index=["CA", "NY", "TX", "WA"])
MIXED, STATES = {0: 1.5, 1: 2, 2.5: "three"}, {np.nan: "blank", "CA": "west"}
COUNTS, NAMES = collections.Counter("aab"), collections.defaultdict(lambda: "?", CA="c")
WEIGHTS, EDGES, GRID = {"i": 2, "f": 0.5}, [0.5, 1, 2], np.arange(9).reshape(3, 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda row: MIXED.get(row.f, STATES.get(row.s)),
        lambda row: COUNTS["abc"[row.i]] + len(NAMES[row.s]) + GRID[row.i, -1] + GRID[1][row.i],
        lambda row: (row.f - FRAME.f.mean()) / np.std(FRAME["i"]) + (row.i in OTHER.k.values),
        lambda row: OTHER.loc[row.s, "v"] + OTHER.loc[row.s].k if row.s in OTHER.index else 0,
        lambda row: OTHER.v.get(row.s, -1) + OTHER.k.iloc[row.i],
        lambda row: OTHER[OTHER.k == row.i].v.sum() + (OTHER.k == row.f).sum(),
        lambda row: OTHER.loc[(OTHER.k <= row.i) & (OTHER.v > 1), "v"].iloc[-1],
        lambda row: (OTHER.v - row.i).abs().idxmin() + str(len(OTHER[OTHER.v > row.f])),
        lambda row: FRAME.f.iloc[: row.name + 1].std() + (FRAME.s != row.s).sum(),
        lambda row: f"{row.s}.".translate(str.maketrans("A", "é", ".")) + "-".join(WEIGHTS),
        lambda row: sum(row[name] * weight for name, weight in WEIGHTS.items()),
        lambda row: bisect.bisect(EDGES, row.i) + np.digitize(row.f, EDGES) + EDGES.count(row.f),
    ],
)
def test_functions_agree_with_pandas(function):
    found = FRAME.apply(function, axis=1, engine=jit.udf)
    assert len(NAMES) == 1
    pd.testing.assert_series_equal(found, FRAME.apply(function, axis=1))
    for key in {*NAMES} - {"CA"}:
        del NAMES[key]


def test_a_series_among_the_engines_arguments_is_a_table():
    look_up = lambda row, table: table.get(row.s, 0.0)
    found = FRAME.apply(look_up, axis=1, args=(OTHER.v,), engine=jit.udf)
    assert found.tolist() == [1, 2, 0, 3]


def test_nulls_under_the_typed_rules(arrow):
    table, column = {"a": 1, "b": None}, pa.array(["a", "b", None])
    assert arrow(lambda s: table[s], column).to_pylist() == [1, None, None]
    assert arrow(lambda s: table.get(s, 0), column).to_pylist() == [1, None, 0]
    assert arrow(lambda s: s in table, column).to_pylist() == [True, True, None]


def test_dask_reads_a_table_as_it_was_at_the_call():
    dd = pytest.importorskip("dask.dataframe")
    table = {0: 1.5, 1: 2.5}
    add = jit.udf(lambda row: table.get(row.i, 0.0) + OTHER.v.max())
    lazy = add(dd.from_pandas(FRAME, npartitions=2))
    table[0] = 9.0
    assert lazy.compute(scheduler="sync").tolist() == [5.5, 6.5, 4, 6.5]


FUNCTIONS, TWICE = {0: abs}, pd.Series([1, 2], [0, 0])


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda row: STATES[row.s], KeyError, "Row 1: 'NY'"),
        (lambda row: EDGES[row.i + 1], IndexError, "Row 2"),
        (lambda row: GRID[row.i + 1, 0], IndexError, "Row 2"),
        (lambda row: OTHER.v[OTHER.k == row.i].iloc[0], IndexError, "Row 2"),
        (lambda row: EDGES.append(row.i), NotImplementedError, "only reads"),
        (lambda row: FUNCTIONS[row.i](1), NotImplementedError, "has a function"),
        (lambda row: TWICE[row.i], NotImplementedError, "a label twice"),
        (lambda row: OTHER.v.nlargest(row.i).sum(), NotImplementedError, "varies by row"),
    ],
)
def test_errors_name_the_cause(function, kind, words):
    with pytest.raises(kind, match=words):
        FRAME.apply(function, axis=1, engine=jit.udf)
