"""The `math` module on values that are being differentiated, which must stay in the graph."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.maps import SPECIAL_FUNCTIONS, TRANSCENDENTAL_UFUNCS
from numbajit.tracing.ops import operations


def _applied(name: str, trace: Trace, *values: Any) -> ArrayTracer:
    operands, history = operations.operands_of(trace, values), trace.memory.history
    nodes = operations.nodes_of(trace, operands, ())
    count = 2 if name in ("arctan2", "hypot", "fmod", "power", "copysign") else 1
    is_plain = len(nodes) == count and not any(node.shape for node in nodes)
    if not (is_plain and history and any(map(history.is_active, nodes))):
        raise Unfusable
    apply: Any = operations.special if name in SPECIAL_FUNCTIONS else operations.mapped
    return apply(trace, name, *operands)


_NAMES = {name.replace("arc", "a"): name for name in (*TRANSCENDENTAL_UFUNCS, *SPECIAL_FUNCTIONS)}
_NAMES |= {"pow": "power", "fabs": "absolute", "copysign": "copysign"}
SPELLINGS = {
    getattr(math, own): partial(_applied, name)
    for own, name in _NAMES.items()
    if hasattr(math, own)
}
