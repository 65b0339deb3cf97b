"""The containers that a `udf` reads afresh in each call, so that no digest holds their contents."""

from __future__ import annotations

import collections
import sys
from types import MappingProxyType
from typing import Any

MAPPING, SET, LIST, ARRAY, SERIES, FRAME = "mapping", "set", "list", "array", "series", "frame"
# A frozenset of up to this many items is compiled in.
_FEW = 16
_FAMILIES: dict[type, str] = {
    **dict.fromkeys((dict, MappingProxyType, collections.OrderedDict), MAPPING),
    **dict.fromkeys((collections.defaultdict, collections.Counter), MAPPING),
    **dict.fromkeys((set, type({}.keys())), SET),
    **dict.fromkeys((list, type({}.values()), type({}.items())), LIST),
}


def family_of(value: Any) -> str | None:
    """What sort of table a value is, if it is one."""
    kind, numpy, pandas = type(value), sys.modules.get("numpy"), sys.modules.get("pandas")
    if kind in _FAMILIES or kind is frozenset:
        return _FAMILIES.get(kind, SET if len(value) > _FEW else None)
    if numpy and kind is numpy.ndarray and value.ndim:
        return LIST if value.dtype.kind in "OUTMm" else ARRAY
    if pandas and isinstance(value, pandas.Series | pandas.DataFrame):
        return SERIES if value.ndim == 1 else FRAME
    if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return LIST
    # The names of months and days, which follow the locale.
    return LIST if kind.__module__ == "calendar" and "localized" in kind.__name__ else None
