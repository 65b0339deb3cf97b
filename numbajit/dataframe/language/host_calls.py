"""What an expression may call on the host: pure functions of the libraries, and a few of ours."""

from __future__ import annotations

import operator
import re
from typing import Any

import numpy as np

from numbajit.cache import tables as families
from numbajit.dataframe.language.strings import refusal

_BUILTINS = {len, min, max, sum, sorted, list, set, frozenset, tuple, dict, any, all, abs, round}
_BUILTINS |= {bool, isinstance}
ITERATORS = {zip, enumerate, reversed}
_PURE_MODULES = {"_operator", "math", "statistics", "numpy"}
_HAS_EFFECTS = re.compile(
    r"pop.*|insert|.*update|sort|fill|put.*|place|copyto|resize|partition|set(flags|field|default|item)"
    r"|append|extend|remove|clear|add|discard|reverse|move_to_end|subtract|sample|plot|hist|info"
    r"|dump|tofile|save.*|byteswap|shuffle|to_(?!list|dict|numpy|frame|series).*|inplace|out"
)


def is_pure(function: Any) -> bool:
    """Whether a call of it has no effect, unless `refuse_effects` finds one."""
    return _module_of(function) in _PURE_MODULES or function in _BUILTINS or function in ITERATORS


def _module_of(function: Any) -> str | None:
    return "numpy" if type(function).__name__ == "ufunc" else getattr(function, "__module__", None)


def refuse_effects_of(function: Any, keywords: Any) -> None:
    is_operator = _module_of(function) == "_operator" and function is not operator.setitem
    refuse_effects("" if is_operator else function.__name__, keywords)


def refuse_effects(name: str, keywords: Any = ()) -> None:
    if found := next(filter(_HAS_EFFECTS.fullmatch, (name, *keywords)), None):
        raise refusal(f"A udf only reads what is outside it, so it cannot use '{found}' there.")


def item_of(mapping: Any, key: Any) -> Any:
    """`mapping[key]`, which leaves a defaultdict as it was."""
    would_grow = key not in mapping and hasattr(mapping, "default_factory")
    return (mapping.copy() if would_grow else mapping)[key]


def have_one_index(first: Any, second: Any) -> bool:
    return bool(first.index.equals(second.index))


def lines_up(table: Any, labels: Any, count: int) -> bool:
    """Whether a table has one item for each of a row's values, in their order."""
    is_labelled = labels is not None and families.family_of(table) == families.SERIES
    return np.shape(table) == (count,) and (not is_labelled or tuple(table.index) == labels)


def cells_of(frame: Any) -> Any:
    """A frame's values by their row's label and their column's."""
    return {(row, name): frame.at[row, name] for row in frame.index for name in frame.columns}


def in_order(series: Any) -> Any:
    """A Series' values, as `iloc` gives them."""
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"
    return series.to_numpy() if is_plain else [*series.array]


def as_in_a_row(frame: Any, label: Any) -> Any:
    """A column in the dtype that pandas gives a whole row."""
    return frame[label].astype(frame.iloc[0].dtype) if len(frame) else frame[label]
