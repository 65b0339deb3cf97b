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
        (lambda g: g.v * 2, "n", TypeError, "it returns a Series"),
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
