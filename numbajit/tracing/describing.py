"""Which values are arrays or numbers that vary between calls, and what a path depends on."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from numbajit import dtypes
from numbajit.arrays import view_of
from numbajit.arrays.libraries import library_of
from numbajit.arrays.view import Library, View, offset_range
from numbajit.primitives.base import StandIn
from numbajit.runtime.generated import Source
from numbajit.tracing.nests import Describers


def is_number(value: Any) -> bool:
    """Bools do not count, so that `flag is True` keeps its meaning."""
    if type(value) in (int, float, complex):
        return True
    is_numpys = isinstance(value, getattr(sys.modules.get("numpy"), "generic", ()))
    return is_numpys and dtypes.find(value.dtype) not in (None, dtypes.bool_)


def is_array(value: Any) -> bool:
    return not isinstance(value, type | StandIn) and library_of(value) is not None


def _describer_for(value: Any) -> Callable[[Any], Any] | None:
    if is_number(value) or isinstance(value, StandIn):
        return type
    if not is_array(value) or (library := library_of(value)) is None:
        return None
    if reader := library.reader():
        source = Source(**reader.names, kind=type(value))
        source.lines = [f"return kind, {', '.join(part.format('a') for part in reader.key)}"]
        return source.define("describe", ["a"])
    if library.name == "JAX":
        return operator.attrgetter("dtype", "shape", "weak_type", "sharding")
    return lambda array: (type(array), *_view(array)[1:6])


def _view(array: Any) -> View:
    found = view_of(array, "An argument")
    assert found is not None
    return found[1]


DESCRIBERS = Describers(_describer_for)


def overlap_test(library: Library, views: dict[int, View]) -> Callable[[dict[int, Any]], bool]:
    """A function that tells whether any of the arrays in some slots share a range of memory."""
    reader, spans = library.reader(), []
    source = Source(view=_view, overlap=_overlap)
    pointer = reader.pointer if reader else "view({0}).pointer"
    for slot, view in views.items():
        if all(view.shape):
            low, high = offset_range(view.shape, view.strides)
            first, length = (source.name(n * view.dtype.itemsize) for n in (low, high + 1 - low))
            spans.append(f"({pointer.format(f'values[{source.name(slot)}]')} + {first}, {length})")
    source.lines = [f"return overlap(sorted([{', '.join(spans)}]))"]
    return source.define("test", ["values"])


def _overlap(spans: Sequence[tuple[int, int]]) -> bool:
    end = 0
    for start, length in spans:
        if start < end:
            return True
        end = start + length
    return False
