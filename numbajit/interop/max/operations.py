"""The operations that MAX may take: those whose results the tests have found to be NumPy's."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from numbajit.arrays.strided import BROADCAST, INDEX, TRANSPOSE
from numbajit.schedules.combiner import named_combiner
from numbajit.tape import Slots
from numbajit.tracing.graph import Node

_BOOL, _INTEGERS, _FLOATS = ("bool",), ("int32", "int64"), ("float32", "float64")
_NUMBERS = _INTEGERS + _FLOATS
TYPES = _BOOL + _NUMBERS
_COMPARISONS = "less", "less_equal", "equal", "greater", "greater_equal", "not_equal"
# For each map, the types in which it may compute.
MAPS = {
    **dict.fromkeys(("add", "subtract", "multiply", "square", "negative", "absolute"), _NUMBERS),
    **dict.fromkeys(("maximum", "minimum", *_COMPARISONS), _NUMBERS),
    **dict.fromkeys(("divide", "reciprocal", "sqrt", "sin", "cos", "log1p"), _FLOATS),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "isnan", "isinf", "isfinite"), _FLOATS),
    **dict.fromkeys(("exp", "log"), ("float32",)),
    **dict.fromkeys(("floor_divide", "remainder"), _INTEGERS),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor", "logical_not"), _BOOL),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor", "invert"), _BOOL),
    "where": TYPES,
    "cast": TYPES,
}
REDUCTIONS = {"sum": _NUMBERS, "prod": _INTEGERS, "max": TYPES, "min": TYPES}
# MAX adds in order, so a longer sum would lose digits. One of float32 runs in float64.
LONGEST_FLOAT64_SUM = 4096
MOST_AXES = 4


class Spelling(NamedTuple):
    name: str
    operands: tuple[Node, ...]
    # What each operand is converted to.
    types: tuple[str, ...]


def spelling_of(node: Node, values: Slots) -> Spelling:
    """A map with NumPy's promotion made explicit. Its name must be in `MAPS`, or be a square's."""
    name, operands, casts = _name_of(node), node.operands, node.attribute.casts
    if name == "cast":
        return Spelling(name, operands, (str(casts[0] or operands[0].dtype),))
    if name == "where":
        return Spelling(name, operands, ("bool", str(node.dtype), str(node.dtype)))
    operands = operands[:1] if name == "square" else operands
    given = [
        np.dtype(str(cast)) if cast else _type_of(x, values)
        for x, cast in zip(operands, casts, strict=False)
    ]
    if name.startswith("logical"):
        return Spelling(name, operands, _BOOL * len(operands))
    *types, _ = map(str, getattr(np, name).resolve_dtypes((*given, None)))
    # NumPy compares with a Python integer exactly, even if that does not fit the array's type.
    if name in _COMPARISONS and types[0] == "int32" and any(each is int for each in given):
        types = ["int64"] * 2
    return Spelling(name, operands, tuple(types))


def _name_of(node: Node) -> str:
    name, last = node.attribute.name, node.operands[-1]
    is_square = name == "power" and last.kind == "constant" and last.attribute.value == 2
    return "square" if is_square and node.operands[0].dtype is node.dtype else name


def _type_of(node: Node, values: Slots) -> Any:
    """A dtype, or the class of a Python number, which promotes weakly."""
    if node.dtype:
        return np.dtype(str(node.dtype))
    number = values[node.attribute] if node.kind == "scalar" else node.attribute.value
    return type(number) if type(number) in (int, float, complex) else np.asarray(number).dtype


def obstacle_of(node: Node, values: Slots) -> str | None:
    """What keeps MAX from computing a node, if anything does."""
    if node.kind not in ("map", "reduce", "view"):
        return f"a {node.kind}"
    for each in (node, *node.operands):
        if each.dtype and str(each.dtype) not in TYPES:
            return str(each.dtype)
        if 0 in each.shape or len(each.shape) - each.shape.count(1) > MOST_AXES:
            return "an empty array" if 0 in each.shape else f"more than {MOST_AXES} axes"
    if node.kind == "view":
        return None if _moves_no_element(node) else "a slice or a reshape of MAX's result"
    if node.kind == "reduce":
        return _in_reduction(node) or _in_cast(str(node.operands[0].dtype), str(node.dtype))
    if _name_of(node) not in MAPS:
        return "a gather" if node.attribute.name == "from_end" else str(node.attribute)
    if other := next((str(x) for x in node.attribute.casts if x and str(x) not in TYPES), None):
        return other
    name, operands, types = spelling_of(node, values)
    if types[-1] not in MAPS[name] or not {*types} <= {*TYPES}:
        return f"{types[-1]} {name}"
    casts = [(str(x.dtype), to) for x, to in zip(operands, types, strict=True) if x.dtype]
    casts.append((types[-1], str(node.dtype)))
    return next(filter(None, (_in_cast(*pair) for pair in casts)), None)


def _in_cast(source: str, target: str) -> str | None:
    return "a cast of floats to integers" if source in _FLOATS and target in _INTEGERS else None


def _in_reduction(node: Node) -> str | None:
    (combiner, axes, _), dtype = node.attribute, node.dtype
    assert dtype is not None
    is_listed = str(dtype) in REDUCTIONS.get(combiner.name, ())
    if not is_listed or combiner != named_combiner(combiner.name, dtype):
        return f"{dtype} {combiner.name}"
    length = math.prod(node.operands[0].shape[axis] for axis in axes)
    if (combiner.name, str(dtype)) == ("sum", "float64") and length > LONGEST_FLOAT64_SUM:
        return f"a float64 sum of more than {LONGEST_FLOAT64_SUM} elements"
    return "a reduction of one element" if length == 1 else None


def _moves_no_element(view: Node) -> bool:
    """Whether a view only repeats, orders axes, or adds and drops those of length 1."""
    kind, items = view.attribute
    old, new = ([n for n in each.shape if n != 1] for each in (view.operands[0], view))
    is_reversed = kind == INDEX and any(type(x) is range and x.step < 0 for x in items)
    return kind in (BROADCAST, TRANSPOSE) or (old == new and not is_reversed)
