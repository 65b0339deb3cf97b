"""`by_group`, against pandas' `groupby().apply`."""

import numpy as np
import pytest

import numbajit as jit

pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")


def random_frame(rows=150):
    rng = np.random.default_rng(0)
    holes = lambda share: rng.random(rows) < share
    return pd.DataFrame(
        {
            "city": pd.Series(rng.choice(["Zürich", "Århus", "bern", "Bern"], rows)).mask(
                holes(0.1)
            ),
            "size": pd.Series(rng.integers(-5, 5, rows) / 2).mask(holes(0.1)),
            "v": pd.Series(rng.normal(size=rows)).mask(holes(0.3)),
            "n": rng.integers(-5, 100, rows).astype("int8"),
            "m": pd.Series(rng.integers(0, 9, rows), dtype="Int64").mask(holes(0.4)),
        }
    )


def statistic(g, choice):
    v, n = g["v"], g.n
    if choice < 5:
        return (v.max() - v.mean(), v.sum(), v.std(), v.median(), v.min())[choice]
    if choice < 10:
        return (len(g), v.count(), n.sum(), n.var(ddof=0), n.iloc[-1] + (n > 90).any())[choice - 5]
    if choice == 10:
        return ((v - v.mean()) * n).abs().sum() + np.sqrt(abs(v))[n > 40].sum()
    if choice == 11:
        return g[g.m > 3].n.max() + len(g[g.v.notna()])
    if choice == 12:
        return g.m.mean() + g.m.max() + g.m.prod()
    total = 0
    for each in n[n % 2 == 0]:
        total = total // 2 + int(each)
    return total


def as_floats(values):
    return [np.nan if pd.isna(value) else float(value) for value in values]


def test_groups_agree_with_pandas(arrow):
    frame, keys = random_frame(), ["city", "size"]
    table = pa.table({name: pa.array(c, from_pandas=name != "v") for name, c in frame.items()})
    for choice in range(14):
        expected = frame.groupby(keys).apply(statistic, choice)
        found = arrow.by_group(statistic, table, keys, choice)
        assert found.column_names == [*keys, "statistic"]
        assert list(zip(*found.select(keys).to_pydict().values())) == list(expected.index)
        values = as_floats(found["statistic"].to_pylist())
        np.testing.assert_allclose(
            values, as_floats(expected), rtol=1e-12, atol=1e-12, err_msg=choice
        )


@pytest.mark.parametrize("keys", ["city", ["size"], ["m", "city"]])
def test_pandas_gets_a_series_indexed_by_key(keys):
    frame = random_frame()
    frame["city"] = pd.Categorical(frame.city, ["bern", "Århus", "none", "Zürich", "Bern"])
    spread = lambda g: g["v"].max() - g["v"].mean()
    pd.testing.assert_series_equal(
        jit.udf(spread).by_group(frame, keys), frame.groupby(keys).apply(spread)
    )
    assert jit.udf(spread).by_group(frame[:0], keys).empty


def test_conditions_count_as_in_pandas():
    def counts(g):
        missing = (~g.v.isna()).sum() + 100 * (g.city != g.city.max()).sum()
        return missing + 10_000 * (max(g.n) + (2 ** (g.n[g.n >= 0] // 20)).sum())

    frame = random_frame().astype({"n": "int64"}).sort_values("n")
    found = jit.udf(counts).by_group(frame.set_index("m", drop=False), "m")
    pd.testing.assert_series_equal(found, frame.groupby("m").apply(counts))


def test_a_sum_skips_nan(arrow):
    table = pa.table({"k": [0, 0, 0], "v": [2, np.nan, 5]})
    assert arrow.by_group(lambda g: g.v.sum(), table, "k")[1].to_pylist() == [7]


def test_polars_and_other_types_of_result():
    pl = pytest.importorskip("polars")

    @jit.udf
    def last(g):
        return g.name.max().upper() + str(g.k.iloc[0])

    frame = pl.DataFrame({"k": [2, 1, 2, None, 3], "name": ["é", "a", "z", "b", None]})
    expected = {"k": [1, 2, 3], "last": ["A1", "É2", None]}
    assert last.by_group(frame, "k").to_dict(as_series=False) == expected


@pytest.mark.parametrize(
    ("function", "keys", "kind", "words"),
    [
        (lambda g: g.v.sum(), "cty", KeyError, "Did you mean 'city'"),
        (lambda g: g.v.sum(), [], TypeError, "keys must be"),
        (lambda g: float(g.v), "n", TypeError, "where one value is needed"),
        (lambda g: g.sort_values("v"), "n", NotImplementedError, "Sort the frame first"),
        (lambda g: g.v.rank(), "n", AttributeError, "has no 'rank'"),
        (lambda g: g.size, "n", NotImplementedError, "write group['size']"),
        (lambda g: g.v.astype(int), "n", ValueError, "Cannot convert NaN"),
        (lambda g: g.v[0], "n", TypeError, ".iloc"),
        (lambda g: g.v.iloc[0.5], "n", TypeError, "one integer"),
        (lambda g: g.city.mean(), "n", TypeError, "numbers only"),
        (lambda g: 1 if g.v > 0 else 2, "n", TypeError, ".any()"),
        (lambda g: (g.v[g.n > 0] + g.v).sum(), "n", ValueError, "filtered differently"),
        (
            lambda g: 1 if g.m[g.m > 9].max() else 0,
            "city",
            TypeError,
            "Group 0 ('Bern') has a null",
        ),
    ],
)
def test_misuse_is_explained(function, keys, kind, words):
    with pytest.raises(kind) as caught:
        jit.udf(function).by_group(random_frame(), keys)
    assert isinstance(caught.value, jit.Error) and words in str(caught.value)


def further(g, choice):
    v, n = g.v, g.n
    if choice < 3:
        return (g.city.nunique() + v.nunique(dropna=False), n.idxmax(), v.corr(n))[choice]
    if choice == 3:
        return g.loc[n > 20, "v"].sum() + g.loc[n.idxmin(), "n"] + g.iloc[-1]["size"]
    return v.quantile(0.3) + (n % (n // 30)).mean() + n.clip(0, 50).where(v > 0).sum()


def sizes_of_all_sorts(rows=2600):
    """One group is large enough for a block of its own."""
    frame, rng = random_frame(rows), np.random.default_rng(1)
    return frame.assign(k=np.where(rng.random(rows) < 0.5, 7, rng.integers(-150, 150, rows)))


def as_table(frame):
    return pa.table({name: pa.array(c, from_pandas=name != "v") for name, c in frame.items()})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_labels_counts_and_correlations(arrow):
    frame = random_frame().assign(k=np.arange(150) % 11)
    for choice in range(5):
        found = arrow.by_group(further, as_table(frame), "k", choice)
        expected = frame.groupby("k").apply(further, choice)
        assert found["k"].to_pylist() == list(expected.index)
        values = as_floats(found["further"].to_pylist())
        np.testing.assert_allclose(values, as_floats(expected), atol=1e-9, err_msg=choice)


@pytest.mark.parametrize("keys", [["m", "k"], ["city", "size"]])
def test_sums_and_extremes_need_no_order(arrow_scheduled, keys):
    frame = sizes_of_all_sorts()

    def weighted(g):
        extremes = np.nan_to_num(g.v[g.n > 9].max() - (g.v * 2).min()) + g.n.min()
        return (g.v * g.n).sum() / len(g) + g.n[g.v > 0].count() + extremes

    found = arrow_scheduled.by_group(weighted, as_table(frame), keys)
    expected = frame.groupby(keys).apply(weighted)
    assert list(zip(*found.select(keys).to_pydict().values())) == list(expected.index)
    np.testing.assert_allclose(found[2], expected, atol=1e-9)


def by_row(g):
    g["d"] = g.v.bfill().diff() - g.v.mean() + g.v.quantile(0.4)
    return g.d + g.n.cumsum().shift(2) + g.n.idxmax() * g.n.nunique() + g.m.duplicated()


def test_a_column_gives_a_value_for_each_row(arrow_scheduled):
    frame = sizes_of_all_sorts()
    expected = frame.groupby("k", group_keys=False).apply(by_row).sort_index()
    found = arrow_scheduled.by_group(by_row, as_table(frame), "k")
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_small_groups_error_is_reported_beside_a_large_group(arrow_scheduled):
    frame = sizes_of_all_sorts()
    with pytest.raises(IndexError, match="Position 99 is out of range"):
        arrow_scheduled.by_group(lambda g: g.n.iloc[99] + g.v.nunique(), as_table(frame), "k")


def test_a_row_in_no_group_is_null(arrow):
    frame = random_frame()
    earlier = arrow.by_group(lambda g: g.city.shift(), as_table(frame), "m")
    assert pd.Series(earlier, dtype="str").equals(frame.groupby("m").city.shift())


def test_pandas_gets_what_transform_gives():
    frame = random_frame().set_axis([f"r{n}" for n in range(150)])
    found = jit.udf(lambda g: g.v - g.v.mean()).by_group(frame, "city")
    expected = frame.groupby("city").v.transform(lambda v: v - v.mean())
    pd.testing.assert_series_equal(found, expected, check_names=False)
    labels = jit.udf(lambda g: g.v.idxmax()).by_group(frame, "city")
    assert labels.to_dict() == frame.groupby("city").v.idxmax().to_dict()


def test_ordered_categories_and_a_zero_divisor(arrow):
    level = pd.Categorical(["low", "high", None], ["low", "high"], ordered=True)
    table = pa.table({"k": [0, 0, 1], "level": level, "a": [5, 6, 1], "b": [2, 0, 1]})
    assert arrow.by_group(lambda g: g.level.max(), table, "k")[1].to_pylist() == ["high", None]
    assert arrow.by_group(lambda g: (g.level > "low").sum(), table, "k")[1].to_pylist() == [1, 0]
    assert arrow.by_group(lambda g: (g.a % g.b).mean(), table, "k")[1].to_pylist() == [1, 0]


def test_dask_gives_a_value_for_each_row():
    dd = pytest.importorskip("dask.dataframe")
    frame = random_frame()[["n", "v"]].assign(k=np.arange(150) % 7)
    found = jit.udf(lambda g: g.v.cumsum()).by_group(dd.from_pandas(frame, npartitions=3), "k")
    np.testing.assert_allclose(found.compute().sort_index(), frame.groupby("k").v.cumsum())


PEOPLE = pd.DataFrame(
    {
        "k": [1, 2, 1, 1, 2],
        "name": ["ann", "bo", "cy", "cy", "di"],
        "city": ["Bern", None, "Basel", None, "Chur"],
        "v": [1.0, 2.0, np.nan, 4.0, 8.0],
        "n": [3, 1, 2, 5, 4],
        "t": pd.date_range("2020-12-30", periods=5),
    }
)


@pytest.mark.parametrize(
    "function",
    [
        lambda g: ", ".join(g["name"].unique()) + "".join(g["name"]) + f"{g.name} {g.shape[0]}",
        lambda g: (
            (g["name"] != g["name"].shift()).sum() + 10 * ((g.n > 2) != (g.n > 2).shift()).sum()
        ),
        lambda g: (1 in g.n) + 2 * ("Bern" in g.city.values) + 4 * (g.t > "2020-12-31").sum(),
        lambda g: pd.Series(
            {"a": np.std(g.v), "b": np.average(g.v, weights=g.n), "c": g.v.ffill().sum()}
        ),
        lambda g: (
            g.city.str.contains("B").sum() + g.t.dt.day.max() + g.v.values.sum() * np.max(g.n)
        ),
        lambda g: g.loc[g.n.idxmin()],
        lambda g: (
            g.v[g.n.idxmax()] * np.dot(g.n, g.n)
            + g[g.n.gt(1)].tail(2).n.argmax()
            + g.v.iloc[1:2].sum(min_count=1) * len(set(g["name"]))
        ),
    ],
)
def test_idioms_of_pandas(function):
    found, expected = jit.udf(function).by_group(PEOPLE, "k"), PEOPLE.groupby("k").apply(function)
    pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), check_dtype=False)


def test_transform_gives_each_row_its_groups_value(arrow):
    total = jit.udf(lambda g: g.v.sum())
    assert total.transform(PEOPLE, "k").tolist() == PEOPLE.groupby("k").v.transform("sum").tolist()
    both = lambda g: pd.Series({"n": g.n.sum(), "key": g.name})
    found = arrow.by_group(both, pa.table(PEOPLE[["k", "n"]]), "k")
    assert found.to_pydict() == {"k": [1, 2], "n": [10, 5], "key": [1, 2]}


def test_without_an_index_a_label_is_a_position(arrow):
    found = arrow.by_group(lambda g: g.loc[g.n.idxmax()], pa.table(PEOPLE[["k", "name", "n"]]), "k")
    assert found.to_pydict() == {"k": [1, 2], "name": ["cy", "di"], "n": [5, 4]}


def test_assigning_a_column_under_a_condition_is_refused_with_its_cause():
    def scaled(group):
        if len(group) > 1:
            group["v"] = group.v * 2
        return group.v.sum()

    with pytest.raises(TypeError, match="assigned a column, under a condition"):
        jit.udf(scaled).by_group(pd.DataFrame({"k": [1, 1], "v": [1.0, 2.0]}), "k")
