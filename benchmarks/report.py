"""Writes the tables as Markdown, and plots them."""

import importlib.metadata
import platform
import re
import sys
from pathlib import Path

from benchmarks.measure import OURS, copy_rate
from numbajit import config
from numbajit.driver import devices

_PACKAGES = ("numpy", "numba", "numba-cuda")
_PEERS = ("cupy", "torch", "triton", "jax", "pandas", "polars")


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    parts = [f"{model[1] if model else platform.machine()}, {config.cpu_threads()} cores"]
    if devices.count():
        parts.insert(0, f"{devices.get(0).name}, copying at {copy_rate() / 1e6:.2f} TB/s")
    versions = [f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES]
    versions += [
        f"{name} {sys.modules[name].__version__}" for name in _PEERS if name in sys.modules
    ]
    return f"{'; '.join(parts)}. Python {platform.python_version()}, {', '.join(versions)}."


def _cell(value):
    return "–" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _ratio(value):
    return f"**{value:.0f}**" if value >= 100 else f"**{value:.2f}**"


def _link(table):
    anchor = re.sub(r"[^\w -]", "", table.title.lower()).replace(" ", "-")
    return f"[{table.title}](#{anchor})"


def document(suites, command):
    """The page of results, from each suite's list of tables."""
    contents = [f"| `{name}` | {'; '.join(map(_link, each))} |" for name, each in suites.items()]
    return "\n\n".join(
        [
            "# Benchmark results",
            f"Written by one run of `{command}`, by [this method](internals/benchmarks.md).",
            machine(),
            "\n".join(["| Suite | Tables |", "| --- | --- |", *contents]),
            *(markdown(table) for tables in suites.values() for table in tables),
        ]
    )


def markdown(table):
    contenders = list(dict.fromkeys(name for row in table.rows.values() for name in row))
    quantity = "sizes" if table.unit.endswith("B") else "times"
    headings = [
        f"Case ({quantity} in {table.unit})",
        *contenders,
        *(f"{a} / {b}" for a, b in table.ratios),
    ]
    lines = [f"## {table.title}", "", f"{table.note} {table.summary}".strip(), ""]
    rows = [headings, ["---"] * len(headings)]
    for case, times in table.rows.items():
        ratios = (
            _ratio(times[a] / times[b]) if times.get(a) and times.get(b) else "–"
            for a, b in table.ratios
        )
        rows.append([case, *(_cell(times.get(name)) for name in contenders), *ratios])
    return "\n".join(lines + [f"| {' | '.join(row)} |" for row in rows])


def plot(table, path):
    """Each contender's time as a multiple of the floor."""
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(9, 5.5), layout="constrained")
    contenders = [name for name in next(iter(table.rows.values())) if name != "floor"]
    for name, marker in zip(contenders, "osD^vP"):
        points = [(row[name] / row["floor"], case) for case, row in table.rows.items() if row[name]]
        style = {"color": "black", "zorder": 3} if name == OURS else {"alpha": 0.75}
        axes.scatter(*zip(*points), label=name, marker=marker, **style)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel="time / memory floor (less is better)", title=table.title)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)
