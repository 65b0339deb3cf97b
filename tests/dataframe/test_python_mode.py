"""`engine=jit.udf` and mode="python", against what the library itself gives."""

import collections
import datetime
import enum
import io
import math
import operator
import pickle
import random
import re
import statistics
import warnings

import numpy as np
import pytest

import numbajit as jit

pd = pytest.importorskip("pandas", minversion="3", reason="needs pandas 3")
pa = pytest.importorskip("pyarrow", reason="needs pyarrow")

CSV = """name,state,age,qty,price,code,joined,email
Ann Lee,CA,34,3,5.35,12,2025-03-29,ann@x.org
,NY,,0,12.5,x7,,
bob ray jr,,19,-7,,,2024-02-29,bob@y.com
Zoë,a,51,4,-0.5,007,2023-12-31,zoe
"""
FRAME = pd.read_csv(io.StringIO(CSV), parse_dates=["joined"]).set_axis(list("wxyz"))
REGIONS, CHOSEN = {"CA": "west", "NY": "east"}, {"NY", "a"}
NUMBERS = FRAME[["age", "qty", "price"]]


def assert_as_pandas(data, function, **options):
    """The same values and dtypes, or the same class of error."""
    method = data.map if data.ndim == 1 else lambda f, **more: data.apply(f, axis=1, **more)
    before = data.copy()
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = method(function, **options)
    except Exception as problem:
        with pytest.raises(type(problem), match=r"^'?Row \d"):
            method(function, engine=jit.udf, **options)
        return
    assert_same(method(function, engine=jit.udf, **options), expected)
    assert data.equals(before)


def assert_same(found, expected):
    compare = (
        pd.testing.assert_series_equal if expected.ndim == 1 else pd.testing.assert_frame_equal
    )
    compare(found, expected, rtol=1e-12, atol=0)
    if expected.ndim == 1 and expected.dtype == object:
        assert [*map(type, found)] == [*map(type, expected)]


def safe_ratio(row):
    try:
        return row.price / row.qty
    except ZeroDivisionError:
        return None


def nested_handlers(row):
    steps = 0
    try:
        try:
            steps += 1
            steps += 24 // row.qty
            steps += int(row.code)
        except (KeyError, ZeroDivisionError):
            steps += 100
            raise
        else:
            steps += 1000
        finally:
            steps *= 2
    except ValueError:
        return -steps
    except Exception:
        return str(steps)
    return steps


def retrying(row):
    total = 0
    for column in ("code", "age", "name"):
        try:
            total += int(row[column])
        except ValueError:
            continue
        finally:
            total += 1
    return total


def flags(row):
    found = []
    if row.age > 30:
        found.append("old")
    if row.qty > 2:
        found += ["many"]
    if pd.isna(row.price):
        found.append("unpriced")
    return ", ".join(found) if found else None


def with_a_total(row):
    row["total"] = row.qty * row.price
    row.qty = 1
    return row


def as_a_dict(row):
    found = {}
    found["double"] = row.qty * 2
    found["state"] = row.state
    return pd.Series(found)


def digits(n):
    while n:
        yield n % 10
        n //= 10


def starred(row):
    import math as imported

    first, *rest = str(row["name"]).split()
    return first, len(rest), imported.floor(row.qty / 2)


def shadowing(row):
    x = row.code
    try:
        return sum([int(x) for x in x])
    except (ValueError, TypeError):
        return x


OF_ROWS = [
    lambda row: row.state != "a",
    lambda row: row.joined.weekday() >= 5,
    lambda row: (row.age > 30) + (row.qty > 2) + (row.price > 10),
    lambda row: row.name,
    lambda row: int(row.age),
    lambda row: 24 // row.qty,
    lambda row: round(row.price * 0.5, 2),
    lambda row: 1 if row.state == "CA" else 0,
    lambda row: row.age if row.age > 30 else "young",
    lambda row: row.qty if row.qty > 0 else None,
    lambda row: f"{max(0, row.price)}",
    lambda row: row.qty**-1 if row.qty else 2**row.qty,
    lambda row: row.joined + pd.Timedelta(days=1) if row.qty else np.nan,
    lambda row: row["name"].upper(),
    lambda row: row["name"].upper() if isinstance(row["name"], str) else row["name"],
    lambda row: row.state is np.nan or type(row.state) is int,
    lambda row: row.state in ["CA", np.nan],
    lambda row: math.sqrt(row.price),
    lambda row: row.get("qty", 0) + row.get("absent", 5) + ("age" in row),
    lambda row: row.absent if row.qty > 3 else 0,
    lambda row: row[["age", "qty", "price"]].max(),
    lambda row: row[["age", "price"]].sum() + row[["age", "price"]].mean(),
    lambda row: row.isna().sum(),
    lambda row: row.max(),
    lambda row: (row.qty, row.state, [row.age, None]),
    lambda row: {"a": row.qty, "b": row.joined},
    lambda row: pd.Series({"a": row.qty, "b": row.price}),
    lambda row: pd.Series([row.state, row.qty > 0, row.qty], index=["s", "b", "q"]),
    lambda row: pd.Series([row.qty, None if row.qty else "x"]),
    lambda row: any(w in str(row.email) for w in ["x.", "y."]),
    lambda row: sum(c.isdigit() for c in str(row.code)),
    lambda row: [w.title() for w in str(row["name"]).split() if len(w) > 2],
    lambda row: " ".join(sorted(str(row["name"]).split(), key=len, reverse=True)),
    lambda row: next((k for k, v in {"a": 0, "b": 3}.items() if row.qty > v), None),
    lambda row: {"CA": 1.5, "NY": 2}.get(row.state, "other"),
    lambda row: max((row[c] for c in ("age", "qty")), key=abs),
    lambda row: len(set(str(row.email))) + len({row.qty, 3}),
    lambda row: list(map(abs, digits(abs(row.qty) * 1234))),
    lambda row: row["age" if row.qty > 0 else "price"],
    lambda row: REGIONS.get(row.state, "other"),
    lambda row: row.state in CHOSEN,
    lambda row: row.email.split("@")[1] if "@" in str(row.email) else None,
    lambda row: int(row.code),
    lambda row: row.joined.strftime("%Y-%m") if pd.notna(row.joined) else "never",
    lambda row: pd.Series(str(row["name"]).split()),
    lambda row: pd.Series(list(digits(abs(row.qty) * 7))),
    safe_ratio,
    nested_handlers,
    retrying,
    flags,
    with_a_total,
    as_a_dict,
    starred,
    shadowing,
]
OF_NUMBERS = [
    lambda row: row.qty,
    lambda row: 24 // row.qty + round(row.price * 0.5, 2),
    lambda row: (row.age > 30) + (row.qty > 2),
    lambda row: row.max() - row.min(),
    lambda row: row.std() + row.median() + row.count(),
    lambda row: row.idxmax(),
    lambda row: (row > 3).sum() + row[row > 3].mean(),
    lambda row: row / row.sum(),
    lambda row: row.iloc[-1] + np.nanmean([row.iloc[0], row.iloc[1]]),
    lambda row: ",".join(row.dropna().index),
    lambda row: [name for name, value in row.items() if value > 3],
    lambda row: row.nlargest(2).sum() + row.quantile(0.25) + row.drop("age").cumsum().iloc[-1],
    lambda row: (row.sort_values().index[0], row.last_valid_index(), len(row.unique())),
    lambda row: row.clip(0, 20).round(1).where(row.between(-1, 40)).apply(abs),
    lambda row: np.average(row, weights=[1, 2, 3]) + np.ptp(row) + np.count_nonzero(row > 3),
    lambda row: (np.nan_to_num(row.age), np.isclose(row.price, 5.35), row.qty.is_integer()),
    lambda row: statistics.mean([int(row.qty), 1]) + pow(int(row.qty), 5, 7),
    lambda row: (
        sorted(row.dropna()),
        round(max(row), ndigits=1),
        [type(v) is float for _, v in row.items()],
    ),
    lambda row: sum(1 / value for value in row),
    operator.itemgetter("qty"),
    pd.Series.max,
    sum,
    max,
    np.mean,
    with_a_total,
]


def _name(function):
    line = getattr(getattr(function, "__code__", None), "co_firstlineno", "")
    return f"{getattr(function, '__name__', '')}{line}"


@pytest.mark.parametrize("function", OF_ROWS, ids=_name)
def test_a_row_of_a_csv_file(function):
    assert_as_pandas(FRAME, function)


@pytest.mark.parametrize("function", OF_NUMBERS, ids=_name)
def test_a_row_of_numbers_has_numpys_scalars(function):
    assert_as_pandas(NUMBERS, function)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a[0] * a[-1],
        np.sum,
        lambda a: a.max(),
        lambda a: 1 if a[0] > 30 else 2.5,
        lambda a: a * 2,
    ],
    ids=_name,
)
def test_a_raw_row_is_an_array(function):
    assert_as_pandas(NUMBERS, function, raw=True)


SERIES = {
    "int8": pd.Series([3, -100, 0], dtype="int8"),
    "uint8": pd.Series([200, 3], dtype="uint8"),
    "float32": pd.Series([0.1, None, 2], dtype="float32"),
    "Int8": pd.Series([3, None, 100], dtype="Int8"),
    "Float64": pd.Series([3, None, 0.5], dtype="Float64"),
    "arrow": pd.Series([3, None, 0], dtype="int64[pyarrow]"),
    "boolean": pd.Series([True, None, False], dtype="boolean"),
    "string": pd.Series(["a", None, ""], dtype="string"),
    "category": pd.Series(["a", None, "b", "a"], dtype="category"),
    "objects": pd.Series(["a", None, 2, 0.5, np.nan, True], dtype=object),
    "durations": pd.Series(pd.to_timedelta(["1D", None])),
}


@pytest.mark.parametrize("name", SERIES)
def test_each_kind_of_series_has_its_own_blank_and_dtype(name):
    assert_as_pandas(SERIES[name], lambda x: x * 60)
    assert_as_pandas(SERIES[name], lambda x: "yes" if x else None, na_action="ignore")
    assert_as_pandas(SERIES[name][:0], lambda x: x * 60)


@pytest.mark.parametrize(
    "function", [str, abs, int, round, np.sqrt, math.floor, pd.isna], ids=_name
)
def test_builtins_are_taken_directly(function):
    assert_as_pandas(FRAME.price, function)


def test_an_outer_array_and_a_statistic_are_read_in_every_call():
    rates, frame = np.array([0.5, 2.0]), FRAME.copy()
    function = lambda q: rates[q % 2] + (q - frame.qty.mean())
    for _ in range(3):
        assert_as_pandas(FRAME.qty, function)
        rates[0] += 1
        frame.loc["w", "qty"] += 8


@pytest.mark.parametrize(
    "function",
    [
        len,
        lambda x: [w.upper() for w in x[::-1] if w != "a"] if isinstance(x, list) else x,
        lambda x: "b" in x and ",".join(x) if type(x) is list else None,
    ],
    ids=_name,
)
def test_a_column_of_lists(function):
    assert_as_pandas(pd.Series([["a", "b", "c"], [], np.nan, ["é"]]), function)


def test_lists_of_mixed_numbers_and_of_nothing():
    assert_as_pandas(pd.Series([[1, 2.5], [], [3]]), lambda x: str(sum(x)))
    assert_as_pandas(pd.Series([[], []]), lambda x: x[0] if x else len(x))


def test_large_integers_compare_exactly_and_masked_rows_keep_their_blank():
    large = pd.Series([2**53 + 1, -(2**63), 2**63 - 1, 5])
    assert_as_pandas(large, lambda x: (x == float(x), x > 2.0**53, float(x) <= x))
    masked = pd.DataFrame({"a": [1, None, 3], "b": [2, None, None]}, dtype="Int64")
    assert_as_pandas(masked, lambda row: row.max() + row.mean())


Pair = collections.namedtuple("Pair", "first second")
INTEGERS = pd.DataFrame({"a": [1, 4, -3], "b": [2, 0, 7], "c": [6, 3, 5]})


def assert_same_objects(data, function):
    """Also the classes inside each result."""
    method = data.map if data.ndim == 1 else lambda f, **more: data.apply(f, axis=1, **more)
    assert [*map(repr, method(function, engine=jit.udf))] == [*map(repr, method(function))]


def _with_new_items(row):
    row["half"] = row.a / 2
    row["b"] = np.where(row.b > 0, 1, 0)
    for label, value in row.items():
        row[label] = value * 3
    return row


def _with_a_fraction(row):
    row["a"] = row.a / 2
    return row


def test_a_row_of_integers_widens_as_a_series_does():
    assert_as_pandas(INTEGERS, _with_new_items)
    assert_as_pandas(INTEGERS, _with_a_fraction)
    assert_same_objects(
        INTEGERS,
        lambda row: (
            row.where(row > 0).tolist(),
            pd.Series([row.a, None]).tolist(),
            np.array([row.a, row.b > 0]).tolist(),
            row[row.index[1:]].sum() + row["a":"c":2].sum() + row.argmax(),
        ),
    )


def test_a_returned_row_keeps_its_dtype_and_the_name_of_its_labels():
    masked = INTEGERS.astype("Int64").mask(INTEGERS == 4).rename_axis(columns="kind")
    assert_as_pandas(masked, lambda row: row * 2)
    assert_as_pandas(FRAME[["name", "state"]].astype("string"), lambda row: row)


def test_a_row_of_one_dtype_has_that_dtypes_rules():
    assert_as_pandas(INTEGERS, lambda row: row // row.b + row % row.b)
    assert_as_pandas(INTEGERS > 2, lambda row: ",".join(row.index[row]))
    masked = INTEGERS.astype("Int64").mask(INTEGERS == 4)
    assert_same_objects(masked, lambda row: (row[row > 2].sum(), row.where(row > 2).iloc[1]))
    assert_same_objects(
        FRAME[["name", "state"]],
        lambda row: (row.dropna().tolist(), row.where(row != "CA", None).iloc[1]),
    )


def test_blank_times_of_two_units_meet():
    times = pd.DataFrame({"fine": FRAME.joined, "coarse": FRAME.joined.dt.as_unit("s"), "n": 0})
    assert_as_pandas(times, lambda row: (row.fine if row.n else row.coarse).day)


def test_a_result_keeps_its_class():
    start = datetime.datetime(2024, 2, 28)
    assert_same_objects(
        FRAME.qty, lambda n: Pair(start + datetime.timedelta(n), n) if n != 3 else (n, n)
    )
    spans = pd.Series([datetime.timedelta(1), pd.Timedelta(days=1), "x"], dtype=object)
    assert_same_objects(spans, lambda span: (span, str(span)))


def test_where_gives_an_array_with_no_axes():
    assert_same_objects(INTEGERS, lambda row: np.where(row.a > 0, np.where(row.b, row.b, 9), 0.5))
    assert_as_pandas(INTEGERS.b, lambda n: np.select([n > 2, n > 0], [n, 1], 0.5))


def _caught(n):
    found = []
    for attempt in (lambda: np.int8(n * 40), lambda: np.int64(n * math.nan), lambda: n.real.size):
        try:
            found.append(str(attempt()))
        except OverflowError:
            found.append("large")
        except (ValueError, AttributeError):
            found.append("invalid")
    return found, len({"ab", str(n)}.intersection("ab3")), statistics.mean([0.1, 0.2, n])


def test_conversions_sets_and_means_are_pythons():
    assert_same_objects(FRAME.qty, _caught)


def test_a_quotient_of_large_integers_is_rounded_once():
    rng = np.random.default_rng(0)
    pairs = rng.integers(-(2**63), 2**63, (500, 2)) >> rng.integers(0, 63, (500, 2)) | [0, 1]
    found = jit.udf(operator.truediv, mode="python")(*map(pd.Series, pairs.T))
    assert found.tolist() == [x / y for x, y in pairs.tolist()]


def _without_else(age):
    if age > 30:
        group = "old"
    elif age <= 30:
        group = 0
    return group


def test_a_variable_is_unassigned_only_in_the_rows_that_skip_it():
    assert_as_pandas(FRAME.age, _without_else)
    assert_as_pandas(FRAME.age.fillna(0), _without_else)


def test_rows_of_another_frame_are_selected_by_a_key_that_may_be_blank():
    assert_as_pandas(FRAME, lambda r: len(FRAME[(FRAME.state == r.state) & (FRAME.qty <= r.qty)]))


def test_a_defaultdict_is_refused_where_its_growth_would_show():
    counts = collections.defaultdict(int, {3: 1})
    assert_as_pandas(FRAME.qty, lambda n: counts[n] if n in counts else -1)
    with pytest.raises(KeyError, match=r"Row 1 .* would add a key"):
        FRAME.qty.map(lambda n: counts[n] + len(counts), engine=jit.udf)


BLANKS, DEFAULTS = [np.nan, 0.0], {np.nan: -1.0, 34.0: 1.0}
AGES, AGE_ARRAY = list(FRAME.age), FRAME.age.unique()


def _finds_nan(x):
    return (
        x in [np.nan, None, ""],
        x is np.nan,
        x in {np.nan, "CA"},
        (x, 1) == (np.nan, 1),
        x in BLANKS,
        DEFAULTS.get(x),
        x in AGE_ARRAY,
        (np.nan if x == 34 else x) in (np.nan,),
    )


def test_only_the_object_np_nan_is_found_by_identity():
    assert_same_objects(
        pd.Series(["CA", 1.5, np.nan, float("nan"), None], dtype=object), _finds_nan
    )
    assert_same_objects(
        FRAME, lambda r: (*_finds_nan(r.age), r.state in BLANKS, r.age in AGES, r.age in [r.price])
    )


Level = enum.IntEnum("Level", "LOW HIGH")
DAY, START = np.timedelta64(1, "D"), datetime.datetime(2024, 2, 28)


def test_enums_and_times_of_other_classes_keep_their_own_rules():
    assert_as_pandas(FRAME.qty, lambda n: Level.HIGH if n > Level.LOW.value else Level.LOW)
    assert_as_pandas(FRAME.assign(n=1), lambda r: r.joined + r.n * DAY if r.qty else START)
    assert_same_objects(
        FRAME.qty,
        lambda n: (
            START - pd.Timedelta(n),
            pd.Timedelta(n) + START,
            START if n else pd.Timestamp(START),
        ),
    )


def test_a_made_series_and_a_0_d_array_have_the_librarys_dtype():
    assert_same_objects(
        FRAME,
        lambda r: (
            pd.Series([r.state, None]).iloc[1],
            pd.Series([r.joined, None]).iloc[1],
            np.where(r.qty > 3, "a", np.where(r.qty, "bcd", "")),
            np.where(r.qty, 1, None),
        ),
    )

    def pair(row):
        return pd.Series([row.state, row.code if row.qty else None])

    for frame in (FRAME, FRAME.dropna(subset="state"), FRAME[1:3]):
        assert_as_pandas(frame, pair)


def test_arguments_and_keywords():
    def scaled(row, factor, blank, **named):
        return row.qty * factor + named["shift"] if row.qty else blank

    assert_as_pandas(FRAME, scaled, args=(2, pd.NaT), shift=0.5)


def test_columns_and_an_index_with_two_levels():
    frame = NUMBERS.set_axis(pd.MultiIndex.from_tuples([("a", "x"), ("a", "y"), ("b", "")]), axis=1)
    frame.index = pd.MultiIndex.from_arrays([list("ppqq"), [1, 2, 3, 4]])
    assert_as_pandas(frame, lambda row: row["a", "x"] + row["a"]["y"] + row.a.max() + row["b", ""])
    assert_as_pandas(frame, lambda row: row.name[0] * row.name[1])


@pytest.mark.parametrize(
    "function",
    [
        lambda r: (r.qty, r.price),
        lambda r: [r.qty, r.state],
        lambda r: {"s": r.state, "t": r.joined},
    ],
    ids=_name,
)
def test_results_expand_to_columns(function):
    expected = FRAME.apply(function, axis=1, result_type="expand")
    assert_same(jit.udf(function, mode="python")(FRAME, result_type="expand"), expected)


def test_an_error_names_the_first_row_in_pythons_words():
    numbers = pd.Series(["1"] * 50_000 + ["x1", "x2"] * 25_000, index=np.arange(100_000) + 7)
    with pytest.raises(ValueError, match=r"Row 50000 \(50007\): invalid literal .* 'x1'") as caught:
        numbers.map(lambda s: int(s), engine=jit.udf)
    assert caught.value.locations[-1].filename == __file__


def _past_64_bits(n):
    try:
        return n * 2**62
    except Exception:
        return 0


def _growing(n):
    found = ()
    while len(found) < n:
        found += (1,)
    return len(found)


def _looped(n):
    found = [1]
    for value in found:
        if value < n:
            found.append(value + 1)
    return len(found)


def _changed_ahead(n):
    found = [n, 0, 0]
    for position, value in enumerate(found):
        found[min(position + 1, 2)] = value
    return found


Size = enum.Enum("Size", {"SMALL": "s", "LARGE": "l"}, type=str)


def _viewed(n):
    series = pd.Series([n, 1])
    view = series.values
    series[0] = 7
    return view[0]


def _aliased(n):
    first = second = []
    first.append(n)
    return len(second)


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (_past_64_bits, OverflowError, "Row 0 ('w'): An integer does not fit 64 bits"),
        (lambda n: n**0.5, ValueError, "Row 2 ('y'): A negative number to a fractional power"),
        (_aliased, TypeError, "only through the one variable that holds it"),
        (lambda n: random.choice("ab"), TypeError, "cannot draw random numbers"),
        (_viewed, TypeError, "only through the one variable that holds it"),
        (lambda n: (Level.LOW, n), NotImplementedError, "only the value of a member of Level"),
        (lambda n: str(n * DAY), NotImplementedError, "cannot write NumPy's timedelta64"),
        (lambda n: n * DAY / 2, NotImplementedError, "a fraction of NumPy's timedelta64"),
        (_looped, TypeError, "and not in a loop over it"),
        (_changed_ahead, TypeError, "and not in a loop over it"),
        (lambda n: str(Size.SMALL if n else Size.LARGE), NotImplementedError, "Use its .value"),
        (lambda n: [x := n * math.nan].count(x), ValueError, "matches NaN with NaN by identity"),
        (lambda n: (s := pd.Series([n, 1])) + s[s > 0], ValueError, "only if their labels match"),
        (lambda n: pd.cut([n], [0, 5]), NotImplementedError, "cannot call pandas' cut()"),
        (lambda n: [Pair(n, n)], TypeError, "a named tuple inside another value"),
        (_growing, TypeError, "as a tuple that grows in a loop has"),
        (lambda n: list({n, 1}), TypeError, "cannot loop over a set"),
        (lambda n: re.search("1", str(n)), NotImplementedError, "regular expressions"),
    ],
)
def test_what_cannot_be_matched_is_refused(function, kind, words):
    with pytest.raises(kind, match=re.escape(words)):
        FRAME.qty.map(function, engine=jit.udf)


def _everyday(row):
    try:
        share = 60 // row["q"]
    except (ZeroDivisionError, TypeError):
        share = None
    words = [word for word in (row["s"] or "").split() if word != "b"]
    return {"share": share, "words": "-".join(words), "half": max(0, (row["q"] or 0) / 2)}


def test_arrow_data_gets_python_objects(arrow_scheduled):
    table = pa.table(
        {"q": pa.array([3, 0, None, -7] * 70, "int8"), "s": ["a b c", None, "", "b"] * 70}
    )
    found = arrow_scheduled(jit.udf(_everyday, mode="python"), table)
    assert found.to_pylist() == [_everyday(row) for row in table.to_pylist()]
    with pytest.raises(TypeError, match="Row 2"):
        arrow_scheduled(jit.udf(lambda q: q * 60, mode="python"), table["q"])


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "float64"])
@pytest.mark.parametrize("start", [0, 2, 3])
def test_packs_of_rows_keep_their_nulls(arrow_scheduled, dtype, start):
    rng = np.random.default_rng(start)
    values, is_null = rng.integers(0, 9, 9000).astype(dtype), rng.random(9000) < 0.3
    column = pa.array(values, mask=is_null)[start:]
    found = arrow_scheduled(lambda x: (x + x, x > 4), column).to_pylist()
    pairs = (None if x is None else (x + x, x > 4) for x in column.to_pylist())
    assert [tuple(each.values()) for each in found] == [pair or (None, None) for pair in pairs]


def _halved(q):
    return q if q > 0 else q / 2 if q else None


def test_polars_has_its_own_map_elements():
    pl = pytest.importorskip("polars", reason="needs Polars")
    noon = pl.Series([datetime.datetime(2025, 3, 29, 12), None]).dt.replace_time_zone("Europe/Oslo")
    for series, function in [
        (pl.Series("q", [3, None], pl.Int8), lambda q: q * 60),
        (pl.DataFrame({"a": [1, None], "b": ["x", "y"]}).to_struct("s"), lambda r: r["a"] is None),
        (noon.dt.cast_time_unit("ms"), lambda t: Pair(t, 1)),
        (noon, lambda t: (t + datetime.timedelta(days=1)).hour),
        *((pl.Series("q", [q, None]), _halved) for q in (3, -3, 0)),
    ]:
        found, expected = jit.udf(function, mode="python")(series), series.map_elements(function)
        assert (found.to_list(), found.dtype) == (expected.to_list(), expected.dtype)
        assert found.name == expected.name
    with pytest.raises(TypeError, match="Polars does not mix"):
        jit.udf(_halved, mode="python")(pl.Series([3, -3]))
    with pytest.raises(ValueError, match="has null rows"):
        jit.udf(lambda r: r["a"] is None, mode="python")(pl.Series([{"a": 1}, None]))


def test_dask_gives_what_pandas_does():
    dd = pytest.importorskip("dask.dataframe", reason="needs Dask")
    lazy = dd.from_pandas(NUMBERS, npartitions=2)
    for function in (lambda r: 24 // r.qty, lambda r: pd.Series({"a": r.max(), "b": r.name})):
        found = jit.udf(function, mode="python")(lazy).compute(scheduler="sync")
        with warnings.catch_warnings(action="ignore"):
            expected = lazy.compute().apply(function, axis=1)
        assert_same(found, expected)


def test_the_mode_is_checked_and_pickled():
    function = pickle.loads(pickle.dumps(jit.udf(mode="python")(lambda q: q * 60)))
    assert function(SERIES["int8"]).tolist() == [180, -6000, 0]
    typed = SERIES["int8"].map(function, engine=jit.udf(mode="typed"))
    assert typed.dtype == "int8"
    with pytest.raises(TypeError, match="Groups have only the typed rules"):
        function.by_group(FRAME, "state")
    with pytest.raises(ValueError, match="mode must be"):
        jit.udf(abs, mode="pandas")
