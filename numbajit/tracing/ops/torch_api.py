"""The functions and methods of PyTorch that fuse. Each takes the trace, then its arguments."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from numbajit import dtypes
from numbajit.arrays.strided import TRANSPOSE
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Detach, Unfusable
from numbajit.tracing.maps import SPECIAL_FUNCTIONS
from numbajit.tracing.one_pass import LONGEST_PLAIN_ROW
from numbajit.tracing.ops import (
    activations,
    losses,
    norms,
    numpy_api,
    operations,
    reductions,
    scans,
    shaping,
    torch_arithmetic,
    torch_indexing,
    writes,
)
from numbajit.tracing.ops.formulas import leave_to_cpu_library, require_float32_totals
from numbajit.tracing.ops.numpy_api import Spelling, on_array
from numbajit.tracing.ops.operations import COMMON_UFUNCS, mapped
from numbajit.tracing.ops.reductions import reduced
from numbajit.tracing.ops.writes import into

_UFUNCS = {name: name for name in COMMON_UFUNCS - {"equal", "power", "invert", "rint", "conjugate"}}
_UFUNCS |= {"mul": "multiply", "div": "divide", "true_divide": "divide", "pow": "power"}
_UFUNCS |= {"neg": "negative", "abs": "absolute", "bitwise_not": "invert", "atan2": "arctan2"}
_UFUNCS |= {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_UFUNCS |= {"eq": "equal", "ne": "not_equal", "round": "rint", "conj": "conjugate"}
_UFUNCS |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_SHORT_ROWS = range(8, 32)
_ALIASES = {"axis": "dim", "keepdims": "keepdim"}
_CASTS = {"float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16"}
_CASTS |= {"long": "int64", "int": "int32", "short": "int16", "byte": "uint8", "bool": "bool"}


def _axes(dim: Any) -> Any:
    return None if isinstance(dim, tuple | list) and not dim else dim


def _with_aliases(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a reduction, so that it also takes NumPy's keywords, as PyTorch's own do."""

    def either(trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        named = {_ALIASES.get(keyword, keyword): value for keyword, value in kwargs.items()}
        if len(named) < len(kwargs):
            raise Unfusable
        return numpy_api.attempt(function, trace, args, named)

    return either


def _reduction(
    name: str, trace: Trace, input: Any, dim: Any = None, keepdim: Any = False, *, dtype: Any = None
) -> ArrayTracer:
    if name == "prod":
        own = getattr(trace.own(input), "_dtype", None)
        require_float32_totals(trace, dtypes.find(dtype) or own)
    return reduced(trace, name, input, _axes(dim), keepdim, dtype)


def _spread(
    name: str,
    trace: Trace,
    input: Any,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: Any = False,
    *,
    correction: Any = None,
) -> ArrayTracer:
    lost = int(unbiased) if correction is None else correction
    return reduced(trace, name, input, _axes(dim), keepdim, correction=lost)


def _extreme(name: str, trace: Trace, input: Any, dim: Any = None, keepdim: Any = False) -> Any:
    if isinstance(dim := trace.own(dim), ArrayTracer):
        return mapped(trace, f"{name}imum", input, dim)
    if dim is None:
        return reduced(trace, name, input)
    axis = shaping.integer(dim)
    [x] = operations.operands_of(trace, [input])
    source = trace.array_node(x)
    both = [reduced(trace, each, input, axis, keepdim) for each in (name, f"arg{name}")]
    value, position = (each._storage.value for each in both)
    value.derived("chosen", source, position, attribute=axis)
    return getattr(sys.modules["torch"].return_types, name)(both)


def _to(trace: Trace, x: ArrayTracer, dtype: Any) -> ArrayTracer:
    found = dtypes.find(dtype._dtype if isinstance(dtype, ArrayTracer) else dtype)
    if found is None or not isinstance(
        dtype, ArrayTracer | dtypes.DType | sys.modules["torch"].dtype
    ):
        raise Unfusable
    return x if found is x._dtype else _copy(trace, x, found)


def _copy(trace: Trace, x: ArrayTracer, dtype: dtypes.DType | None = None) -> ArrayTracer:
    return operations.converted(trace, x, dtype or x._dtype, trace.dialect.copy_order(x._layout))


def detached(trace: Trace, x: ArrayTracer) -> ArrayTracer:
    return shaping.viewed(trace, x, Detach(TRANSPOSE, tuple(range(len(x._shape)))))


def _view(trace: Trace, x: ArrayTracer, *shape: Any) -> ArrayTracer:
    if len(shape) == 1 and isinstance(shape[0], sys.modules["torch"].dtype):
        return operations.bit_cast(trace, x, shape[0])
    return shaping.reshaped(trace, x, shaping.integers(*shape), True)


def _flatten(trace: Trace, x: ArrayTracer, start_dim: Any = 0, end_dim: Any = -1) -> ArrayTracer:
    [first], [last] = (shaping.axes_of(axis, len(x._shape)) for axis in (start_dim, end_dim))
    if first > last:
        raise Unfusable
    if first == last:
        return x
    return shaping.reshaped(trace, x, [*x._shape[:first], -1, *x._shape[last + 1 :]])


def _expand(trace: Trace, x: ArrayTracer, *sizes: Any) -> ArrayTracer:
    shape = shaping.integers(*sizes)
    own = (-1,) * (len(shape) - len(x._shape)) + x._shape
    return shaping.broadcast(
        trace, x, tuple(o if n == -1 else n for n, o in zip(shape, own, strict=False))
    )


def _softmax(
    is_logarithm: bool, trace: Trace, input: Any, dim: Any, dtype: Any = None
) -> ArrayTracer:
    if not isinstance(x := trace.own(input), ArrayTracer):
        raise Unfusable
    rows = reductions.ReducedAxes(trace, x._layout, shaping.integer(dim))
    # A short row fills few vectors, and a long one's exponentials are computed twice.
    is_short = rows.length in _SHORT_ROWS and rows.axes == (len(x._shape) - 1,)
    if is_short or (rows.length > LONGEST_PLAIN_ROW and not is_logarithm):
        leave_to_cpu_library(trace, x)
    if dtype is not None:
        x = _copy(trace, x, trace.dialect.dtype(dtype))
    if is_logarithm:
        require_float32_totals(trace, x._dtype)
    return reductions.softmax(trace, x, shaping.integer(dim), is_logarithm)


def _nn_softmax(
    name: str, trace: Trace, input: Any, dim: Any, _stacklevel: Any = 3, dtype: Any = None
) -> ArrayTracer:
    x = _ufunc("negative", trace, input) if name == "softmin" else input
    return _softmax(name == "log_softmax", trace, x, dim, dtype)


def _special(name: str, trace: Trace, input: Any) -> ArrayTracer:
    return operations.special(trace, name, input)


def _ufunc(name: str, trace: Trace, *operands: Any) -> ArrayTracer:
    return torch_arithmetic.computed(trace, name, *operands)


def _where(trace: Trace, condition: Any, input: Any, other: Any) -> ArrayTracer:
    operands = operations.operands_of(trace, [condition, input, other])
    dtype = operations.result_of(trace, "where", operands).dtype
    for number in operands[1:]:
        if not isinstance(number, ArrayTracer):
            operations.require_in_range(trace, number, dtype)
    return mapped(trace, "where", *operands)


def _with_out(function: Callable[..., Any]) -> Callable[..., Any]:
    def either(trace: Trace, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        writes.require_apart(trace, out, (*args, *kwargs.values()))
        return into(trace, out, lambda: numpy_api.attempt(function, trace, args, kwargs))

    return either


def _in_place(
    function: Callable[..., Any], trace: Trace, x: ArrayTracer, /, *args: Any, **kwargs: Any
) -> Any:
    return function(trace, x, *args, out=x, **kwargs)


def _set(store: Callable[..., None], trace: Trace, x: ArrayTracer, value: Any, /) -> ArrayTracer:
    store(trace, x, value)
    return x


_WITHOUT_OUT: Spelling = {
    **{name: partial(_ufunc, ufunc) for name, ufunc in _UFUNCS.items()},
    **{name: partial(_special, name) for name in (*SPECIAL_FUNCTIONS, "expit")},
    "add": partial(torch_arithmetic.scaled_sum, "add"),
    **dict.fromkeys(("sub", "subtract"), partial(torch_arithmetic.scaled_sum, "subtract")),
    **{name: partial(torch_arithmetic.product_sum, name) for name in ("addcmul", "addcdiv")},
    "lerp": torch_arithmetic.lerp,
    **dict.fromkeys(
        ("clamp", "clip"),
        lambda trace, input, min=None, max=None: operations.clipped(trace, input, min, max),
    ),
    "clamp_min": lambda trace, input, min: operations.clipped(trace, input, min, None),
    "clamp_max": lambda trace, input, max: operations.clipped(trace, input, None, max),
    **activations.ELEMENTWISE,
    "masked_fill": on_array(writes.with_mask_filled),
}
_ELEMENTWISE = {name: _with_out(function) for name, function in _WITHOUT_OUT.items()}
_ELEMENTWISE |= {f"{name}_": partial(_in_place, each) for name, each in _ELEMENTWISE.items()}
_ON_ARRAYS: Spelling = {
    "reshape": lambda trace, x, *shape: shaping.reshaped(trace, x, shaping.integers(*shape)),
    "flatten": _flatten,
    "permute": lambda trace, x, *dims: shaping.transposed(trace, x, shaping.integers(*dims)),
    "transpose": lambda trace, x, dim0, dim1: shaping.swapped(trace, x, dim0, dim1),
    "swapaxes": shaping.swapped,
    "movedim": shaping.moved,
    "moveaxis": shaping.moved,
    "unsqueeze": lambda trace, x, dim: shaping.expanded(trace, x, shaping.integer(dim)),
    "squeeze": lambda trace, x, dim=None: shaping.squeezed(trace, x, dim, is_strict=False),
    "broadcast_to": _expand,
    "flip": lambda trace, x, *dims: shaping.flipped(trace, x, shaping.integers(*dims)),
    "clone": lambda trace, x: _copy(trace, x),
    "numel": lambda trace, x: x._layout.size,
    "is_floating_point": lambda trace, x: x._dtype.kind == "f",
}
_REDUCTIONS: Spelling = {
    **{
        name: partial(_reduction, name.removeprefix("a") if name in ("amin", "amax") else name)
        for name in ("sum", "prod", "mean", "amin", "amax", "any", "all", "argmin", "argmax")
    },
    **{name: partial(_spread, name) for name in ("var", "std")},
    **{name: partial(_extreme, name) for name in ("min", "max")},
    "logsumexp": norms.REDUCTIONS["logsumexp"],
}
_SHARED: Spelling = {
    **_ELEMENTWISE,
    **{name: on_array(function) for name, function in _ON_ARRAYS.items()},
    **{name: _with_aliases(function) for name, function in _REDUCTIONS.items()},
    "norm": norms.REDUCTIONS["norm"],
    "softmax": partial(_softmax, False),
    "log_softmax": partial(_softmax, True),
}
FUNCTIONS: Spelling = {
    **_SHARED,
    **{
        name: numpy_api.FUNCTIONS[name]
        for name in ("zeros_like", "ones_like", "empty_like", "full_like")
    },
    "where": _where,
    **activations.FUNCTIONS,
    **norms.FUNCTIONS,
}
NN_FUNCTIONS: Spelling = {
    **FUNCTIONS,
    **activations.NN_FUNCTIONS,
    **norms.NN_FUNCTIONS,
    **losses.NN_FUNCTIONS,
    **{name: partial(_nn_softmax, name) for name in ("softmax", "softmin", "log_softmax")},
}
LINALG: Spelling = {name: _with_aliases(function) for name, function in norms.LINALG.items()}
METHODS: Spelling = {
    **scans.TORCH_METHODS,
    **torch_indexing.METHODS,
    **_SHARED,
    **{name: partial(_to, dtype=dtypes.BY_NAME[dtype]) for name, dtype in _CASTS.items()},
    **dict.fromkeys(("to", "type_as"), _to),
    "copy_": partial(_set, writes.assign),
    "fill_": partial(_set, numpy_api.fill),
    "zero_": lambda trace, x: _set(writes.assign, trace, x, 0),
    "where": lambda trace, x, condition, other: _where(trace, condition, x, other),
    "view": _view,
    "expand": _expand,
    "contiguous": shaping.contiguous,
    "is_contiguous": lambda trace, x: shaping.is_contiguous(x),
    "detach": detached,
    "dim": lambda trace, x: len(x._shape),
    "size": lambda trace, x, dim=None: x.shape if dim is None else x.shape[dim],
    "t": lambda trace, x: shaping.transposed(trace, x, (1, 0)),
}
