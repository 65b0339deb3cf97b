"""Which calls on the 8-bit floats fuse: those that convert them or move them.

The libraries disagree on arithmetic with them, and PyTorch refuses most, so each does its own.
"""

from __future__ import annotations

from typing import Any

from numbajit import dtypes, pytree
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer

_FUSING = """
    astype to type_as float double half bfloat16 array asarray asanyarray copy copy_ clone view
    contiguous detach getitem setitem take index_select embedding cat concat concatenate stack
    reshape ravel flatten transpose t T mT permute permute_dims swapaxes moveaxis movedim squeeze
    unsqueeze expand_dims expand broadcast_to split chunk unbind empty_like zeros_like
    len shape ndim dim size numel is_contiguous is_floating_point
"""
_NAMES = frozenset(_FUSING.split())


def is_arithmetic(trace: Trace, name: str, args: Any, kwargs: Any) -> bool:
    """Whether a call computes with 8-bit floats, or is asked for them as its result."""
    if name in _NAMES:
        return False
    given = map(trace.own, pytree.leaves((args, kwargs)))
    types = (x._dtype if isinstance(x, ArrayTracer) else _named(x) for x in given)
    return any(isinstance(dtype, dtypes.Float8Type) for dtype in types)


def _named(value: Any) -> dtypes.DType | None:
    is_scalar = type(value).__module__ == "ml_dtypes"
    could_name = isinstance(value, str | type) or "type" in type(value).__name__.lower()
    return dtypes.find(type(value) if is_scalar else value) if is_scalar or could_name else None
