"""Which of a library's calls give *ragged* arrays, whose lengths depend on the data.

A path does not depend on those lengths, so nothing is traced anew when they change. Such an array
is in no graph: but for a pending selection's, its operations are the library's own.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

from numbajit import pytree
from numbajit.pytree import Describers
from numbajit.tracing.capture.describing import DESCRIBERS, is_array
from numbajit.tracing.capture.values import ArrayTracer, RaggedTracer
from numbajit.tracing.dialects import Dialect
from numbajit.tracing.maps import MEANINGS

_SELECTING = {"nonzero", "flatnonzero", "argwhere", "compress", "extract", "masked_select"}
_SELECTING |= {"unique", "unique_values", "unique_counts", "unique_consecutive"}
_SELECTING |= {"intersect1d", "setdiff1d", "setxor1d", "union1d"}
# Along the first axis, which is the one that a mask mostly selects from, these leave no length.
_REDUCING = {"sum", "prod", "mean", "min", "max", "amin", "amax", "std", "var", "median", "any"}
_REDUCING |= {"all", "argmin", "argmax", "average", "nansum", "nanmean", "count_nonzero"}
_SUMMARISING = {"histogram", "histc", "bincount", "cov", "corrcoef", "polyfit"}
# The name of the call that makes a ragged array an ordinary one, of the length that it now has.
PINNING = "fix the length"


class Lengths(tuple[Any, ...]):
    """A `torch.Size` that holds stand-ins. Made again with integers, it is the real thing."""

    __slots__ = ()

    def __new__(cls, items: Any) -> Any:
        is_known = all(type(item) is int for item in items)
        return sys.modules["torch"].Size(items) if is_known else super().__new__(cls, items)

    def numel(self) -> Any:
        return math.prod(self)


def gives_ragged(dialect: Dialect, name: str, args: Any, kwargs: Any) -> bool:
    if not (dialect.has_views and dialect.is_mutable) or name in (*_SUMMARISING, PINNING):
        return False
    if any(isinstance(leaf, RaggedTracer) for leaf in pytree.leaves((args, kwargs))):
        axis = kwargs.get("axis", kwargs.get("dim", (*args, None, None)[1]))
        return not (name in _REDUCING and type(axis) is int and axis == 0)
    if name == "getitem":
        indices = pytree.leaves(args[1:])
        return any(isinstance(x, ArrayTracer) and x._dtype.kind == "b" for x in indices)
    return name in _SELECTING or (name == "where" and len(args) + len(kwargs) == 1)


def copies(name: str, args: Any) -> bool:
    """Whether a call's ragged result is sure to be no view of an ordinary array."""
    if name == "getitem":
        indices = pytree.leaves(args[1:])
        return any(isinstance(x, RaggedTracer) or getattr(x, "_shape", ()) for x in indices)
    return name in _SELECTING or name in MEANINGS


def _describer_for(value: Any) -> Callable[[Any], Any] | None:
    if not is_array(value):
        return DESCRIBERS._describer_for(value)
    in_full = DESCRIBERS._describer_for(value)
    assert in_full is not None
    return lambda array: (type(array), array.dtype, array.ndim) if array.ndim else in_full(array)


RAGGED_DESCRIBERS = Describers(_describer_for)
