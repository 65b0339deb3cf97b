"""Numbers and nulls, against pandas' own `apply`."""

import datetime
import itertools
import math
import re

import numpy as np
import pytest
from oracle import EFFORT, run_python

import numbajit as jit

pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")


def scattered(rng, values, share):
    """With nulls, at an odd offset, and in chunks of which some are empty."""
    margin = int(rng.integers(0, 11))
    padded = np.concatenate([np.zeros(margin, values.dtype), values])
    array = pa.array(padded, mask=rng.random(len(padded)) < share)[margin:]
    cuts = [0, *sorted(rng.integers(0, len(values) + 1, rng.integers(0, 3))), len(values)]
    return pa.chunked_array([array[start:stop] for start, stop in itertools.pairwise(cuts)])


def by_pandas(function, table):
    frame = table.to_pandas(types_mapper=pd.ArrowDtype).astype(object)
    values = frame.apply(function, axis=1) if len(frame) else []
    return [None if pd.isna(value) else value for value in values]


def fare(row):
    if row.distance is pd.NA or row["riders"] is pd.NA:
        return pd.NA if row.member is pd.NA else 0
    if row.distance > 20:
        return None
    total = 2
    for _ in range(row.riders):
        total += math.sqrt(row.distance)
    return total - row.tip if row.riders % 2 else abs(row.tip) // 3


def verdict(row):
    return (row.member & (row.tip > 0)) | ((row.riders == 2) ^ (row.distance < 9)) & True


@pytest.mark.parametrize("function", [fare, verdict])
def test_random_frames_agree_with_pandas(arrow_scheduled, function):
    rng = np.random.default_rng(0)
    for rows in [0, 64, 1100, *rng.integers(40, 3000, 4 * EFFORT)]:
        columns = {
            "distance": rng.random(rows) * 25,
            "riders": rng.integers(0, 5, rows).astype("int16"),
            "tip": rng.integers(-9, 9, rows),
            "member": rng.random(rows) < 0.5,
        }
        table = pa.table({name: scattered(rng, values, 0.3) for name, values in columns.items()})
        table = table.slice(min(rows, 3))
        if function is fare:  # not in chunks that differ, each of which would compile
            table = table.combine_chunks() if rows != 1100 else table
        found, expected = arrow_scheduled(function, table).to_pylist(), by_pandas(function, table)
        assert found == expected


def test_an_unused_column_does_not_matter(arrow):
    table = pa.table({"a": [1, 2], "b": [None, 5]})
    assert arrow(lambda row: row.a * 2, table).to_pylist() == [2, 4]
    odd = pd.DataFrame({"a": [1, 2], "lists": [[1], []], "mixed": [1, "x"], 3: [1j, 2j]})
    assert jit.udf(lambda row: row.a * 2)(odd).tolist() == [2, 4]


def test_operators_treat_nulls_as_pandas_does(arrow):
    def apply(choice, x, y, p, q):
        results = x**y, x + pd.NA, pd.NA**y, -x, p & q, p | q, p ^ q, ~p, p & False, pd.NA | q
        results += x is None, y is not pd.NA, pd.isna(x), pd.notna(y), divmod(x, 3)[1], x != y
        for number, result in enumerate(results):
            if number == choice:
                return result * 1

    numbers, flags = [None, 0, 1, 2], [None, False, True]
    cases = [
        (c, x, y, p, q)
        for c in range(16)
        for x in numbers
        for y in numbers
        for p in flags
        for q in flags
    ]
    as_pandas = lambda case: [
        pd.NA if v is None else np.bool_(v) if type(v) is bool else v for v in case
    ]
    expected = [apply(*as_pandas(case)) for case in cases]
    expected = [int(x is None) if c == 10 else e for e, (c, x, *_) in zip(expected, cases)]
    found = arrow(apply, *map(pa.array, zip(*cases))).to_pylist()
    assert found == [None if value is pd.NA else value for value in expected]


@jit.elementwise("float32 x -> float32")
def halved(x):
    if x <= 0:
        raise ValueError("It ran on what lies under a null.")
    return x / 2


TABLE = np.array([10, 20, 30])


def test_the_language_propagates_nulls(arrow):
    def mixed(x, k, scale=1, *, shift):
        near = jit.max(halved(x), np.floor(x)) + round(x) + min(x, 3) + float(k) + x.astype("int8")
        return jit.if_then_else(k > 0, near * scale, shift) + (0 if k is jit.NA else TABLE[k])

    x, k = pa.array([4.0, None, None, 1.0]), pa.array([1, 2, 0, None])
    assert arrow(mixed, x, k, 2, shift=0.5).to_pylist() == [52, None, 10.5, None]
    assert arrow(mixed, x, k, shift=None).to_pylist() == [36, None, None, None]
    assert arrow(lambda x: x * 0.1, x.cast("float32")).type == pa.float32()
    assert arrow(lambda x: jit.index() + x, pa.nulls(2)).to_pylist() == [None, None]


def test_a_null_in_a_condition_names_its_row(arrow):
    def sign(x):
        return 1 if x > 0 else -1

    with pytest.raises(TypeError, match="Row 70 has a null where a condition") as caught:
        arrow(sign, pa.chunked_array([[1] * 65, [1] * 5 + [None]]))
    assert caught.value.locations[-1].line == sign.__code__.co_firstlineno + 1
    lookup = jit.udf(lambda k: TABLE[k])
    for label in ("b", pd.NA, pd.Timestamp(1)):
        with pytest.raises(TypeError, match=re.escape(f"Row 0 ({label!r}) has a null where a val")):
            lookup(pd.Series([None], [label], "Int8"))
    with pytest.raises(IndexError, match="Index 3 is out of range for a size of 3"):
        lookup(pd.Series([-3, 3], dtype="Int8"))


def test_a_function_that_tests_for_nulls_cannot_raise(compiler):
    def guarded(x, y):
        if x is jit.NA or y is None:
            return jit.NA
        return x if math.sqrt(x + y) > 2 else y

    column = pa.array([1.0, None])
    compiled = jit.udf(guarded).compile(column, column, arch="sm_90")
    assert "atom" not in compiled.ptx and "# x: float64 | NA, y:" in str(compiled)


def test_a_string_argument_may_name_a_column(arrow):
    table, pick = pa.table({"a": [1], "b": [2]}), lambda row, name: row[name]
    assert [arrow(pick, table, name)[0].as_py() for name in "aba"] == [1, 2, 1]


NAME = "a"


def test_rebinding_a_global_reads_another_column(monkeypatch):
    named = jit.udf(lambda row: row[NAME])
    assert named(pd.DataFrame({"a": [1], "b": [2.5]})).tolist() == [1]
    monkeypatch.setitem(globals(), "NAME", "b")
    assert named(pd.DataFrame({"b": [2.5]})).tolist() == [2.5]


def test_an_earlier_call_leaves_no_trace():
    frame = pd.DataFrame({"a": pd.array([1], "int64[pyarrow]"), "b": 2})
    either = jit.udf(lambda row, which: row.b if which[0] is None else row.a)
    assert [either(frame, (each,)).dtype for each in (1, None)] == [frame.a.dtype, "int64"]
    given = jit.udf(lambda x, k: k)
    assert [given(frame.b, k)[0] for k in (1 << 63, -1)] == [1 << 63, -1]


def test_isinstance_answers_as_for_pandas_values():
    def classes(row):
        bits = 0
        for value in (row.s, row.n, row.x, row.t):
            for kind in (str, int | bytes, float, (pd.Timestamp, datetime.date)):
                bits = 2 * bits + isinstance(value, kind)
        return bits

    frame = pd.DataFrame({"s": ["a", None], "n": pd.array([None, 1]), "x": 0.5})
    frame["t"] = pd.Timestamp("2020-01-01")
    assert jit.udf(classes)(frame).tolist() == frame.apply(classes, axis=1).tolist()


def test_a_column_of_only_nulls_needs_no_type():
    cleaned = jit.udf(lambda s: "-" if s.strip()[:2] is None else s.year)
    assert cleaned(pd.Series([None, None], dtype=object)).tolist() == ["-", "-"]
    assert jit.udf(lambda x: 1 if x > 0 else 2)(pd.Series([], dtype=object)).empty


def test_a_cached_call_imports_no_compiler(tmp_path):
    script = """
        import sys, numbajit as jit

        @jit.udf
        def late(row):
            return pd.NA if pd.isna(row.t) else row.t > START + pd.Timedelta(days=row.n)

        assert "numpy" not in sys.modules
        import pandas as pd
        frame = pd.DataFrame({"t": pd.to_datetime(["2020-01-05", None]), "n": 2})
        for day in %s:
            START = pd.Timestamp(2020, 1, day)
            print(*late(frame), "numba" in sys.modules, end=";")
    """
    outputs = [run_python(script % days, tmp_path) for days in ([1], [1, 4])]
    assert outputs == ["True <NA> True;", "True <NA> False;False <NA> True;"]


FRAME = pd.DataFrame(
    {"price": [1], "tags": [[1]], "name": ["x"], "when": pd.period_range("2020", periods=1)}
)


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda r: r.prise, KeyError, "has 'price', 'tags', 'name', 'when'. Did you mean 'price'"),
        (lambda r: r.max(), TypeError, "The column 'tags' has the type"),
        (lambda r: r["tags"], TypeError, "The column 'tags' has the type list<item: int64>"),
        (lambda r: r.when, TypeError, "The column 'when' has the type"),
        (lambda r: r[r.price], TypeError, "must be a constant"),
        (lambda r: {r.price}, TypeError, "it returns a Set"),
        (lambda r: r.price * 1j, TypeError, "it returns complex128"),
        (lambda r: r.name if r.price else 1, TypeError, "on another. Give it the same kind"),
        (lambda r: r.name + 1, TypeError, "Cannot apply + to a String and int"),
        (lambda r: r.name.encode(), AttributeError, "no attribute 'encode'"),
    ],
)
def test_errors_name_what_is_wrong(function, kind, words):
    with pytest.raises(kind) as caught:
        jit.udf(function)(FRAME)
    assert isinstance(caught.value, jit.Error) and words in str(caught.value)
    assert caught.value.locations[-1].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ((pa.array([1]), pa.array([1, 2])), ValueError, "'y' has 2 rows, but argument 'x' has 1"),
        ((pd.Series([1]), pd.Series([1], [5])), ValueError, "another index"),
        ((pa.array([1]), b"1"), TypeError, "'y' has the type bytes"),
        ((pa.array([b"x"]), 1), TypeError, "'x' has the type binary"),
        ((pd.Series([1, "x"]), 1), TypeError, "object with mixed"),
        ((pd.Series([datetime.date.min, datetime.datetime.max]), 1), TypeError, "with mixed"),
        ((pd.Series([pd.Timestamp(0, tz="UTC"), pd.Timestamp(0)]), 1), TypeError, "with mixed"),
        ((np.ones(2), np.array(1)), ValueError, "one axis"),
        ((1, 2), TypeError, "needs a column"),
        ((pa.array([1]),), TypeError, "missing a required argument: 'y'"),
    ],
)
def test_bad_arguments_are_refused(arguments, kind, words):
    with pytest.raises(kind) as caught:
        jit.udf(lambda x, y: x + y)(*arguments)
    assert isinstance(caught.value, jit.Error) and words in str(caught.value)
