"""The functions and methods of NumPy, CuPy and `jax.numpy` that fuse.

Each takes the trace and then the library's arguments. A call that does not fit goes to the library.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.maps import OPERATORS
from numbajit.tracing.ops import (
    numpy_indexing,
    operations,
    reductions,
    scans,
    shaping,
    torch_arithmetic,
    writes,
)
from numbajit.tracing.ops.reductions import reduced
from numbajit.tracing.ops.writes import into

Spelling = dict[str, Any]


def attempt(function: Callable[..., Any], trace: Trace, args: Any, kwargs: Any) -> Any:
    """Call a spelling, if it takes such arguments."""
    try:
        _signature(function).bind(trace, *args, **kwargs)
    except TypeError:
        raise Unfusable from None
    return function(trace, *args, **kwargs)


_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


def on_array(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a spelling, so that it fuses only if its first argument is an array."""

    def checked(trace: Trace, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(x := trace.own(x), ArrayTracer):
            raise Unfusable
        return function(trace, x, *args, **kwargs)

    checked.__wrapped__ = function  # type: ignore[attr-defined]
    return checked


def operated(trace: Trace, name: str, *operands: Any, is_operator: bool = True) -> ArrayTracer:
    """An operator, by its ufunc's name. A NumPy scalar's operators come here as ufuncs."""
    if trace.dialect.module_name == "torch":
        return torch_arithmetic.operated(trace, name, *operands)
    function = OPERATORS.get(name) if is_operator else None
    return operations.mapped(trace, name, *operands, function=function)


def _ufunc(name: str, count: int, trace: Trace, *args: Any, out: Any = None) -> Any:
    if len(args) not in (count, count + (out is None)):
        raise Unfusable
    out = (*args, out)[count]
    return into(trace, out, lambda: operated(trace, name, *args[:count], is_operator=False))


def _adding(
    name: str,
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: Any = False,
) -> Any:
    if out is not None:  # NumPy would accumulate in its type
        raise Unfusable
    return reduced(trace, name, a, axis, keepdims, dtype)


def _picking(
    name: str, trace: Trace, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    if name.startswith("arg") and isinstance(axis, tuple):
        raise Unfusable
    return into(trace, out, lambda: reduced(trace, name, a, axis, keepdims))


def _spread(
    name: str,
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> Any:
    if out is not None:
        raise Unfusable
    return reduced(trace, name, a, axis, keepdims, dtype, ddof)


def _clip(
    trace: Trace, a: Any, min: Any = None, max: Any = None, out: Any = None, **old: Any
) -> Any:
    if old.keys() - {"a_min", "a_max"}:
        raise Unfusable
    limits = old.get("a_min", min), old.get("a_max", max)
    return into(trace, out, lambda: operations.clipped(trace, a, *limits))


def _where(trace: Trace, condition: Any, x: Any, y: Any, /) -> ArrayTracer:
    result = operations.mapped(trace, "where", condition, x, y)
    result._is_scalar = False
    return result


def _order(x: ArrayTracer, letter: Any) -> tuple[int, ...] | None:
    if letter not in ("C", "K", None):
        raise Unfusable
    return None if letter == "C" else x._layout.order


def _astype(
    trace: Trace, x: ArrayTracer, dtype: Any, order: Any = "K", *, copy: Any = True
) -> ArrayTracer:
    dtype = trace.dialect.dtype(dtype)
    if dtype is x._dtype and not copy and order == "K" and not x._is_weak:
        return x
    result = operations.converted(trace, x, dtype, _order(x, order))
    result._is_weak = False
    return result


def _as_array(copies: bool, trace: Trace, x: ArrayTracer, dtype: Any = None) -> ArrayTracer:
    if x._is_weak and dtype is None:
        return x
    result = _astype(
        trace, x, x._dtype.name if dtype is None else dtype, copy=copies or x._is_scalar
    )
    result._is_scalar = False
    return result


def _copy(default: str, trace: Trace, x: ArrayTracer, order: Any = None) -> ArrayTracer:
    made = operations.converted(trace, x, x._dtype, _order(x, order or default))
    made._is_scalar &= default == "C"  # the method keeps a scalar, and the function does not
    return made


def like(value: Any, trace: Trace, x: ArrayTracer, dtype: Any = None) -> ArrayTracer:
    found = x._dtype if dtype is None else trace.dialect.dtype(dtype)
    made = operations.filled(trace, x._shape, found, value, trace.dialect.copy_order(x._layout))
    made._is_weak = x._is_weak and dtype is None
    return made


def full_like(trace: Trace, x: ArrayTracer, fill_value: Any, dtype: Any = None) -> ArrayTracer:
    if fill_value is None:
        raise Unfusable
    return like(fill_value, trace, x, dtype)


def fill(trace: Trace, x: ArrayTracer, value: Any, /) -> None:
    """Unlike an assignment, it takes only one value."""
    if isinstance(value := trace.own(value), ArrayTracer) and value._shape:
        raise Unfusable
    writes.assign(trace, x, value)


def _reshape(trace: Trace, x: ArrayTracer, *sizes: Any, shape: Any = None) -> ArrayTracer:
    return shaping.reshaped(
        trace, x, shaping.integers(*sizes if shape is None else (*sizes, shape))
    )


def _transpose(trace: Trace, x: ArrayTracer, *given: Any, axes: Any = None) -> ArrayTracer:
    is_default = not given or given[0] is None
    return shaping.transposed(trace, x, axes if is_default else shaping.integers(*given))


def _round(trace: Trace, x: ArrayTracer) -> ArrayTracer:
    if x._dtype.kind != "f":
        raise Unfusable
    return operations.mapped(trace, "rint", x)


def _softmax(is_logarithm: bool, default: int | None) -> Callable[..., Any]:
    return lambda trace, x, axis=default: reductions.softmax(trace, x, axis, is_logarithm)


_UFUNCS = {
    name: ufunc
    for name, ufunc in vars(np).items()
    if isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and not ufunc.signature and name != "isnat"
}
_REDUCTIONS: Spelling = {
    **{name: partial(_adding, name) for name in ("sum", "prod", "mean")},
    **{name: partial(_picking, name) for name in ("min", "max", "any", "all", "argmin", "argmax")},
    **{name: partial(_spread, name) for name in ("var", "std")},
}
_SHARED: Spelling = {
    "astype": _astype,
    "reshape": _reshape,
    "ravel": lambda trace, x: shaping.reshaped(trace, shaping.contiguous(trace, x), [-1]),
    "transpose": _transpose,
    "swapaxes": lambda trace, x, axis1, axis2: shaping.swapped(trace, x, axis1, axis2),
    "squeeze": lambda trace, x, axis=None: shaping.squeezed(trace, x, axis),
    "round": _round,
}
_ON_ARRAYS: Spelling = {
    **_SHARED,
    "around": _round,
    "permute_dims": _transpose,
    "copy": partial(_copy, "K"),
    "array": partial(_as_array, True),
    **dict.fromkeys(("asarray", "asanyarray"), partial(_as_array, False)),
    "moveaxis": shaping.moved,
    "expand_dims": shaping.expanded,
    "flip": shaping.flipped,
    "broadcast_to": lambda trace, x, shape: shaping.broadcast(trace, x, shaping.integers(shape)),
    "zeros_like": partial(like, 0),
    "ones_like": partial(like, 1),
    "empty_like": partial(like, None),
    "full_like": full_like,
    "real": lambda trace, x: operations.part(trace, "real", x),
    "imag": lambda trace, x: operations.part(trace, "imag", x),
    "shape": lambda trace, x: x._shape,
    "ndim": lambda trace, x: len(x._shape),
    "size": lambda trace, x: x._layout.size,
}
FUNCTIONS: Spelling = {
    **{name: partial(_ufunc, ufunc.__name__, ufunc.nin) for name, ufunc in _UFUNCS.items()},
    **{name: on_array(function) for name, function in _ON_ARRAYS.items()},
    **_REDUCTIONS,
    "amin": _REDUCTIONS["min"],
    "amax": _REDUCTIONS["max"],
    "clip": _clip,
    "where": _where,
}
METHODS: Spelling = {
    **numpy_indexing.METHODS,
    **scans.NUMPY_METHODS,
    **_REDUCTIONS,
    **_SHARED,
    "clip": _clip,
    "copy": partial(_copy, "C"),
    "view": lambda trace, x, dtype: operations.bit_cast(trace, x, dtype),
    "flatten": lambda trace, x: shaping.reshaped(trace, _copy("C", trace, x), [-1]),
    "fill": fill,
}
SPECIAL: Spelling = {
    name: partial(lambda name, trace, x, /: operations.special(trace, name, x), name)
    for name in ("erf", "erfc", "expit", "sigmoid", "rsqrt")
}
SCIPY: Spelling = {**SPECIAL, "softmax": _softmax(False, None), "log_softmax": _softmax(True, None)}
JAX_NN: Spelling = {**SPECIAL, "softmax": _softmax(False, -1), "log_softmax": _softmax(True, -1)}
