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
_DTYPES["number"] += ["int64[pyarrow]", "double[pyarrow]"]
# For each kind of expression: its forms, in which a letter in braces stands for another.
_FORMS = {
    "n": "{n} + {n};{n} - {n};{n} * {n};{n} / {n};{n} // {n};{n} % {n};-{n};abs({n});int({n});"
    "round({n});round({n} / 4, 1);max({n}, {n});min({n}, {n});len({s});int({s});{t}.day;{b} + {b};"
    "{n} if {b} else {n};{n} or {n};sum(x * {n} for x in (1, 2) if {b});({t} - {t}).days",
    "s": "{s} + {s};{s}.upper();{s}[:1];{s}.strip();str({n});{s} if {b} else {s};str({s})",
    "b": "{n} < {n};{n} == {n};{s} == {s};{s} < {s};{t} >= {t};not {b};{b} and {b};{b} or {b};"
    "pd.isna({a});{a} is None;isinstance({a}, (str, float));{s} in ['a', 'Ab'];{s} in {s}",
    "t": "{t} + pd.Timedelta(days=3);{t} if {b} else {t}",
    "a": "{n};{s};{b};{t};{a} if {b} else {a};{n} if {b} else None;{s} if {b} else np.nan",
}
_LEAVES = {
    "n": ["row.number0", "row.number1", "row.number0", "row.number1", "2", "0", "-1.5"],
    "s": ["row.text0", "row.text1", "row.text0", "'a'"],
    "b": ["row.number0 > 0", "pd.notna(row.text0)", "pd.notna(row.number1)"],
    "t": ["row.time0", "row.time1"],
    "a": ["row.number0", "row.text1", "row.time0"],
}


def _column(rng, kind, count):
    dtype = rng.choice(_DTYPES[kind])
    makers = {
        "number": lambda: rng.randrange(2) if "bool" in dtype else rng.randrange(-4, 9),
        "text": lambda: rng.choice(_WORDS),
        "time": lambda: pd.Timestamp("2024-02-27") + pd.Timedelta(hours=rng.randrange(200)),
    }
    has_blanks = dtype not in ("int8", "int64", "bool")
    values = [None if has_blanks and rng.random() < 0.25 else makers[kind]() for _ in range(count)]
    column = pd.Series(values, dtype=object).astype(dtype)
    return column / 2 if "loat" in dtype or "double" in dtype else column


class _Expressions:
    def __init__(self, rng, depth):
        self.rng, self.depth = rng, depth

    def __getitem__(self, kind):
        if not self.depth:
            return f"({self.rng.choice(_LEAVES[kind])})"
        inner = _Expressions(self.rng, self.rng.randrange(self.depth))
        return f"({self.rng.choice(_FORMS[kind].split(';')).format_map(inner)})"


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
