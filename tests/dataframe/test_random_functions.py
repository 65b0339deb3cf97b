"""Seeded random functions of random frames, with blanks in every kind of column, against pandas."""

import random

import numpy as np
import pytest

from tests.dataframe.test_python_mode import assert_as_pandas, pd
from tests.oracle import EFFORT

_WORDS = ["", "a", "Ab", " 12", "-3", "é b", "2.5"]
_DTYPES = {
    "number": ["int8", "int64", "float32", "float64", "bool", "Int64", "Float64", "boolean"],
    "text": ["str", "string", "category", "object", "string[pyarrow]"],
    "time": ["datetime64[s]", "datetime64[us]", "timestamp[us][pyarrow]"],
}
_DTYPES["time"] += ["object"]
_DTYPES["span"] = ["timedelta64[us]", "duration[us][pyarrow]"]
_DTYPES["number"] += ["int64[pyarrow]", "double[pyarrow]"]
# For each kind of expression: its forms, in which a letter in braces stands for another.
_FORMS = {
    "n": "{n} + {n};{n} - {n};{n} * {n};{n} / {n};{n} // {n};{n} % {n};-{n};abs({n});int({n});"
    "round({n});round({n} / 4, 1);max({n}, {n});min({n}, {n});len({s});int({s});{t}.day;{b} + {b};"
    "{n} if {b} else {n};{n} or {n};sum(x * {n} for x in (1, 2) if {b});({t} - {t}).days",
    "s": "{s} + {s};{s}.upper();{s}[:1];{s}.strip();str({n});{s} if {b} else {s};str({s})",
    "b": "{n} < {n};{n} == {n};{s} == {s};{s} < {s};{t} >= {t};not {b};{b} and {b};{b} or {b};"
    "pd.isna({a});{a} is None;isinstance({a}, (str, float));{s} in ['a', 'Ab'];{s} in {s}",
    "t": "{t} + pd.Timedelta(days=3);{t} - row.span0;{t} if {b} else {t}",
    "a": "{n};{s};{b};{t};{a} if {b} else {a};{n} if {b} else None;{s} if {b} else np.nan",
}
_LEAVES = {
    "n": ["row.number0", "row.number1", "row.number0", "row.number1", "2", "0", "-1.5"],
    "s": ["row.text0", "row.text1", "row.text0", "'a'"],
    "b": ["row.number0 > 0", "pd.notna(row.text0)", "pd.notna(row.number1)"],
    "t": ["row.time0", "row.time1"],
    "a": ["row.number0", "row.text1", "row.time0", "row.span1"],
}


def _column(rng, kind, count):
    dtype = rng.choice(_DTYPES[kind])
    makers = {
        "number": lambda: rng.randrange(2) if "bool" in dtype else rng.randrange(-4, 9),
        "text": lambda: rng.choice(_WORDS),
        "time": lambda: pd.Timestamp("2024-02-27") + pd.Timedelta(hours=rng.randrange(200)),
        "span": lambda: pd.Timedelta(hours=rng.randrange(-50, 50)),
    }
    has_blanks = dtype not in ("int8", "int64", "bool")
    values = [None if has_blanks and rng.random() < 0.25 else makers[kind]() for _ in range(count)]
    column = pd.Series(values, dtype=object).astype(dtype)
    return column / 2 if "loat" in dtype or "double" in dtype else column


class _Expressions:
    def __init__(self, rng, depth, forms=_FORMS, leaves=_LEAVES):
        self.rng, self.depth, self.forms, self.leaves = rng, depth, forms, leaves

    def __getitem__(self, kind):
        if not self.depth:
            return f"({self.rng.choice(self.leaves[kind])})"
        inner = _Expressions(self.rng, self.rng.randrange(self.depth), self.forms, self.leaves)
        return f"({self.rng.choice(self.forms[kind].split(';')).format_map(inner)})"


@pytest.mark.parametrize("seed", range(14 * EFFORT))
def test_a_random_function_gives_what_apply_does(seed):
    rng = random.Random(seed)
    frame = pd.DataFrame({f"{kind}{n}": _column(rng, kind, 24) for kind in _DTYPES for n in (0, 1)})
    body = _Expressions(rng, 3)[rng.choice("nnsba")]
    caught = rng.choice(["Exception", "Exception", "(TypeError, ValueError, AttributeError)"])
    source = f"def f(row):\n try:\n  return {body}\n except {caught}:\n  return "
    source += _Expressions(rng, 0)[rng.choice("nsa")]
    print(source, frame.dtypes, sep="\n")
    exec(source, namespace := {"pd": pd, "np": np})
    assert_as_pandas(frame, namespace["f"])


# The same for a whole row of numbers, where "r" is a Series and "m" a mask.
_ROW_FORMS = {
    "r": "{r} + {r};{r} * {x};{r} / 2;{r}.abs();{r}.fillna({x});{r}.where({m});{r}.mask({m}, {r});"
    "{r}.where({m}, {x});{r}.clip(0, 2.5);{r}.cumsum();{r}.round();{r}.astype(float);{r} * WEIGHTS;"
    "{r}.map(lambda v: v if v > 1 else {c})",
    "m": "{r} > {x};{r}.isna();{r}.isin([2, np.nan]);~{m};{m} & {m};{r}.between(0, 3)",
    "x": "{r}.sum();{r}.max();{r}.mean();{m}.sum();{r}.iloc[1];{r}[{m}].sum();{r}.dot({r});"
    "{r}.dropna().head(-1).sum();{r}.dropna().iloc[1:].count();{r}.median();{r}.values.argmax()",
    "c": "0;0.5;None",
}
_ROW_LEAVES = {"r": ["row"], "m": ["row > 1"], "x": ["row.a", "2", "0.5"], "c": ["0", "None"]}


@pytest.mark.parametrize("seed", range(4 * EFFORT))
def test_a_random_function_of_a_whole_row(seed):
    rng = random.Random(seed)
    choices = rng.choice([range(-2, 6), [-1.5, 0.0, 2.0, 3.25, 4.0, np.nan]])
    frame = pd.DataFrame({name: rng.choices(choices, k=16) for name in "abc"})
    print(body := _Expressions(rng, 2, _ROW_FORMS, _ROW_LEAVES)[rng.choice("rx")], frame.dtypes)
    assert_as_pandas(frame, eval(f"lambda row: {body}", {"np": np, "WEIGHTS": np.arange(3)}))
