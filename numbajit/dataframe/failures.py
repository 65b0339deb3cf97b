"""Says which row an error is from. A kernel knows only its position, and shows only numbers."""

from __future__ import annotations

from typing import Any

from numbajit.arrays.view import HOST
from numbajit.dataframe import device_arrays, schema
from numbajit.dataframe.arguments import NO_COLUMN
from numbajit.dataframe.calls import UdfCall
from numbajit.dataframe.grouping import Grouping
from numbajit.dataframe.results import ResultColumn
from numbajit.errors import ROW_MARK, Error


def row_of(problem: Error) -> int | None:
    text = str(problem.args[0])
    return int(text.split(ROW_MARK)[1]) if text.startswith(ROW_MARK) else None


def _on_host(column: ResultColumn) -> Any:
    is_here = column.device == HOST
    return column.to_arrow() if is_here else device_arrays.download(device_arrays.node_of(column))


def _label(labels: Any, position: int) -> Any:
    if labels is None:
        return None
    if isinstance(labels, dict):  # the keys that kernels have written
        labels = schema.pyarrow().table({key: _on_host(x) for key, x in labels.items()})
    if hasattr(labels, "to_pylist"):
        return labels.slice(position, 1).to_pylist()[0]
    one = labels[position : position + 1]
    return (one.to_pandas() if hasattr(one, "to_pandas") else one).tolist()[0]


def _in_pythons_words(problem: Error, call: UdfCall, position: int) -> str | None:
    """What the plain function says of the same row, which may quote its strings."""
    try:
        call.plain_result(position)
    except Exception as own:
        return str(own) if type(own).__name__ == type(problem).__name__ else None
    return None


def explain(problem: Error, call: UdfCall, groups: Grouping | None) -> None:
    if (position := row_of(problem)) is None:
        return
    text = problem.args[0].split(ROW_MARK, 2)[2]
    label = _label(groups.keys if groups else call.chief.index, position)
    place = f"{'Group' if groups else 'Row'} {position}"
    place += "" if repr(label) in ("None", str(position)) else f" ({label!r})"
    if call.library and not text.startswith(NO_COLUMN):
        text = _in_pythons_words(problem, call, position) or text
    problem.args = (
        f"{place} {text}" if text.startswith("has a ") else f"{place}: {text}".rstrip(": "),
    )
