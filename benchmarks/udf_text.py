"""A udf's look-ups and text beside pandas and Polars, and its groups beside the GPU's floor."""

import functools

import numpy as np
import pandas
import pyarrow

import numbajit as jit
from benchmarks.measure import OURS, Table, best_of_turns, copy_rate, installed, microseconds

ROWS, GPU_ROWS = 10**6, 1 << 27
PANDAS, POLARS = "Series.apply", "Polars expression"


def _cases(polars):
    """Each case's column, its function, and its expression of a Polars column."""
    rng = np.random.default_rng(0)
    words = [f"{word}{n}" for n, word in enumerate(rng.choice(["north", "southwest", "x"], 1000))]
    rates = {word: float(n) for n, word in enumerate(words)}
    names = {word: word.upper() for word in words}
    keys = pandas.Series(rng.choice(words, ROWS))
    mails = keys + pandas.Series(rng.choice(["@example.org", "@mail.com", "@uni.edu"], ROWS))
    return {
        "Dict of floats": (keys, lambda s: rates[s], lambda c: c.replace_strict(rates)),
        "Dict of strings": (keys, lambda s: names[s], lambda c: c.replace_strict(names)),
        "f-string of an int": (
            pandas.Series(rng.integers(0, 10**4, ROWS)),
            lambda n: f"id-{n}",
            lambda c: polars.format("id-{}", c),
        ),
        "f-string of a float": (
            pandas.Series(rng.random(ROWS) * 1000),
            lambda x: f"{x:.2f} kg",
            lambda c: polars.format("{} kg", c.round(2)),
        ),
        "Split": (mails, lambda s: s.split("@")[1], lambda c: c.str.split("@").list.get(1)),
    }


def text_on_cpu():
    polars, ratios = installed("polars"), [(PANDAS, OURS), (OURS, POLARS)]
    note = f"`Series.map(f, engine=jit.udf)` on {ROWS:,} rows. A dict has 1,000 string keys."
    times = Table("Look-ups and text on the CPU", note, "ns a row", ratios=ratios)
    for case, (series, function, expression) in _cases(polars).items():
        calls = {OURS: functools.partial(series.map, function, engine=jit.udf)}
        apply = functools.partial(series.apply, function)
        assert calls[OURS]().equals(apply())
        if polars:
            frame = polars.DataFrame({"c": polars.from_pandas(series)})
            calls[POLARS] = functools.partial(frame.select, expression(polars.col("c")))
        found = {POLARS: None} | best_of_turns(calls, wait=id)
        found[PANDAS] = microseconds(apply, wait=id, seconds=0, rounds=1)
        for contender in (OURS, PANDAS, POLARS):
            times.add(case, contender, found[contender] and found[contender] * 1e3 / ROWS)
    return times


def groups_on_gpu():
    note = f"`by_group` on {GPU_ROWS:,} rows of random int64 keys and float64 values."
    times, rng = (
        Table("Groups on the GPU", note, ratios=[(OURS, "floor")]),
        np.random.default_rng(0),
    )
    values = rng.random(GPU_ROWS)
    functions = {"Sum": (lambda g: g.v.sum(), np.sum), "Maximum": (lambda g: g.v.max(), np.max)}
    for groups in (10, 10**6):
        table = pyarrow.table({"k": (keys := rng.integers(0, groups, GPU_ROWS)), "v": values})
        on_gpu, in_the_last = jit.udf.to_device(table), values[keys == groups - 1]
        for name, (function, oracle) in functions.items():
            call = functools.partial(jit.udf(function).by_group, on_gpu, "k")
            key, found = (column[-1].as_py() for column in call().to_host().columns)
            np.testing.assert_allclose((key, found), (groups - 1, oracle(in_the_last)), rtol=1e-9)
            times.add(case := f"{name}, {groups:,} groups", "floor", table.nbytes / copy_rate())
            times.add(case, OURS, best_of_turns({OURS: call})[OURS])
    return times
