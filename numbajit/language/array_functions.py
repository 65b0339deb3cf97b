"""NumPy's functions that make, multiply and search small arrays. One thread does all the work."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend.calls import builtin, macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import NONE, Constant, Tuple, Value, is_tuple, known
from numbajit.errors import error
from numbajit.language import vectors
from numbajit.language.scalars import select
from numbajit.language.vectors import TOO_LONG, Vector, elementwise, operand, shape_of, tabulated
from numbajit.primitives.casts import cast, float64, int64
from numbajit.primitives.internal import dtype_of, promoted, reject


def _compiled(*functions: Any) -> Any:
    """Define calls of NumPy's functions by one in the kernel language."""

    def register(definition: Any) -> Any:
        def call(evaluator: Evaluator, *values: Value, **named: Value) -> Value:
            return evaluator.call(Constant(definition), values, named)

        macro(*functions)(call)
        return definition

    return register


@builtin
def _sized(evaluator: Evaluator, value: Value) -> Value:
    """An operand, with constant extents where it can have them."""
    value = operand(evaluator, value)
    vectors.is_small(evaluator, shape_of(evaluator, value))
    return value


@builtin
def _require_equal(evaluator: Evaluator, name: Constant, first: Value, second: Value) -> Value:
    if not vectors.are_same(evaluator, first, second):
        are_equal = evaluator.apply(operator.eq, first, second)
        if known(are_equal) is False:
            message = f"{name.value}() got lengths of {known(first)} and {known(second)}."
            raise error(ValueError, f"{message} They must be equal.")
        parts = f"{name.value}() got lengths of", first, "and", second, "that must be equal."
        evaluator.require(evaluator.truth(are_equal), ValueError, *parts)
    return NONE


@_compiled(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = _sized(a), _sized(b)
    if not shape_of(a) or not shape_of(b):
        return np.multiply(a, b)
    if max(a.ndim, b.ndim) > 2:
        reject(TypeError, "In a kernel, dot() and @ take arrays of one or two axes.")
    _require_equal("dot", a.shape[-1], b.shape[0])
    if a.ndim == 2:
        return tabulated(lambda row: dot(a[row], b), len(a))
    if b.ndim == 2:
        return tabulated(lambda column: dot(a, b[:, column]), b.shape[1])
    dtype = dtype_of(cast(0, a.dtype) * cast(0, b.dtype))
    total = cast(0, dtypes.float32 if dtype.is_narrow_float else dtype)
    for i in range(len(a)):
        total += cast(a[i], dtype_of(total)) * cast(b[i], dtype_of(total))
    return cast(total, dtype)


@_compiled(np.vdot)
def conjugate_dot(a: Any, b: Any) -> Any:
    a, b = _vectors("vdot", a, b)
    return dot(np.conjugate(a) if a.dtype.kind == "c" else a, b)


@_compiled(np.outer)
def outer(a: Any, b: Any) -> Any:
    a, b = _vectors("outer", a, b)
    return tabulated(lambda row: a[row] * b, len(a))


def _vectors(name: str, a: Any, b: Any) -> tuple[Any, Any]:
    a, b = _sized(a), _sized(b)
    if len(shape_of(a)) != 1 or len(shape_of(b)) != 1:
        reject(TypeError, "In a kernel, ", name, "() takes two arrays of one axis.")
    return a, b


@_compiled(np.matmul)
def matrix_product(a: Any, b: Any) -> Any:
    if not shape_of(operand(a)) or not shape_of(operand(b)):
        reject(ValueError, "@ takes two arrays. Use * with a number.")
    return dot(a, b)


@_compiled(np.cross)
def cross(a: Any, b: Any) -> Any:
    a, b = _vectors("cross", a, b)
    for each in (a, b):
        _require_equal("cross", len(each), 3)
    (x, y, z), (u, v, w) = (a[0], a[1], a[2]), (b[0], b[1], b[2])
    return Vector((y * w - z * v, z * u - x * w, x * v - y * u))


@_compiled(np.linalg.norm)
def norm(x: Any) -> Any:
    x = _sized(x)

    def square(element: Any) -> Any:
        z = element if x.dtype.kind in "fc" else float64(element)
        return z.real * z.real + z.imag * z.imag if x.dtype.kind == "c" else z * z

    return np.sqrt(elementwise(square, x).sum())


@builtin
def _element_type(evaluator: Evaluator, dtype: Value) -> Value:
    return Constant(dtypes.resolve_element(require_known(dtype, "The dtype")))


@_compiled(np.array)
def array(object: Any, dtype: Any = None) -> Any:
    made = vectors.copied(object)
    return made if dtype is None else elementwise(lambda x: cast(x, dtype), made)


@_compiled(np.asarray)
def asarray(a: Any, dtype: Any = None) -> Any:
    made = operand(a)
    return made if dtype is None or made.dtype == dtype else array(made, dtype)


@builtin
def _filled(evaluator: Evaluator, shape: Value, value: Value) -> Value:
    extents = shape if is_tuple(shape) else Tuple((shape,))
    if not vectors.is_small(evaluator, extents) or min(known(extents), default=1) < 1:
        raise error(ValueError, f"{TOO_LONG} Use jit.local_memory(), or pass a scratch array.")
    for extent in known(extents)[::-1]:
        rows = [vectors.copied(evaluator, value) for _ in range(extent)]
        value = vectors.vector_of(evaluator, rows)
    return value


@_compiled(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _filled(shape, fill_value if dtype is None else cast(fill_value, _element_type(dtype)))


@_compiled(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = float64) -> Any:
    return full(shape, 0, dtype)


@_compiled(np.ones)
def ones(shape: Any, dtype: Any = float64) -> Any:
    return full(shape, 1, dtype)


@_compiled(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None) -> Any:
    return full(a.shape, 0, a.dtype if dtype is None else dtype)


def _sorts_before(x: Any, y: Any) -> Any:
    return (x < y) | ((y != y) & (x == x))  # NaN and NaT come last


def _count_before(table: Any, is_before: Any) -> int:
    low, high = 0, len(table)
    while low < high:
        middle = low + (high - low >> 1)
        low, high = select(is_before(table[middle]), (middle + 1, high), (low, middle))
    return low


def _table(name: str, given: Any) -> Any:
    table = operand(given)
    if len(shape_of(table)) != 1:
        reject(ValueError, name, "() searches an array of one axis.")
    return table


@_compiled(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if side not in ("left", "right"):
        reject(ValueError, "side must be 'left' or 'right', got '", side, "'.")
    table = _table("searchsorted", a)

    def position(value: Any) -> Any:
        # NumPy makes an array of a Python number here, so a float keeps all its digits.
        key = float64(value) if dtype_of(value).kind == "f" else value
        if side == "left":
            return int64(_count_before(table, lambda item: _sorts_before(item, key)))
        return int64(_count_before(table, lambda item: not _sorts_before(key, item)))

    return vectors.copied(elementwise(position, v)) if shape_of(operand(v)) else position(v)


@_compiled(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    places, values = _table("interp", xp), _table("interp", fp)
    _require_equal("interp", len(places), len(values))
    last = len(places) - 1
    if last < 0:
        raise ValueError("interp() needs at least one point.")

    def value(position: int) -> Any:
        return promoted(values[position], float64(0))[0]

    def at(given: Any) -> Any:
        x = float64(given)
        below = _count_before(places, lambda place: float64(place) <= x) - 1
        if x != x and last:
            return cast(x, dtype_of(value(0)))
        if x < places[0]:
            return value(0) if left is None else cast(left, dtype_of(value(0)))
        if x > places[last]:
            return value(last) if right is None else cast(right, dtype_of(value(0)))
        below = max(below, 0)
        if below == last or x == places[below]:
            return value(below)
        start, end = float64(places[below]), float64(places[below + 1])
        first, second = value(below), value(below + 1)
        slope = (second - first) / (end - start)
        result = slope * (x - start) + first
        if result != result:  # an infinity at one end may leave the other usable
            result = slope * (x - end) + second
        return first if result != result and first == second else result

    return vectors.copied(elementwise(at, x)) if shape_of(operand(x)) else at(x)


def _as_method(name: str) -> Any:
    def call(evaluator: Evaluator, a: Value, /, *others: Value, **named: Value) -> Value:
        method = evaluator.apply(getattr, operand(evaluator, a), Constant(name))
        return evaluator.call(method, others, named)

    return call


for _name in ("sum", "mean", "min", "max", "any", "all", "argmin", "argmax", "reshape", "ravel"):
    macro(getattr(np, _name))(_as_method(_name))
macro(np.prod)(_as_method("prod"))
macro(np.copy)(_as_method("copy"))
