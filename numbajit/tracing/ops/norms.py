"""Normalisation layers, vector norms and `logsumexp`, as formulas over a few reductions."""

from __future__ import annotations

import math
import operator
import sys
from functools import partial
from typing import Any

from numbajit import dtypes
from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.ops import operations, shaping, torch_arithmetic, writes
from numbajit.tracing.ops.formulas import (
    Expression,
    Formula,
    flag,
    floats,
    is_on_gpu,
    require,
    require_float32_totals,
    require_real,
)
from numbajit.tracing.ops.numpy_api import Spelling
from numbajit.tracing.ops.reductions import ReducedAxes, library_order


def _parameters(trace: Trace, x: ArrayTracer, shape: Shape, *given: Any, may_be_wide: bool) -> Any:
    """A layer's arrays, of which any may be None. They have `x`'s type, or perhaps all float32."""
    found = [None if each is None else floats(trace, each) for each in given]
    kinds = {(each._shape, each._dtype) for each in found if each is not None}
    allowed = x._dtype, dtypes.float32 if may_be_wide and x._dtype.is_half else x._dtype
    if not any(kinds <= {(shape, dtype)} for dtype in allowed):
        raise Unfusable
    return found


def _affine(scaled: Expression, weight: Expression | None, bias: Expression | None) -> Any:
    scaled = scaled if weight is None else scaled * weight
    return scaled if bias is None else scaled + bias


def _standardized(
    value: Expression, deviations: Expression, scale: Expression, rows: ReducedAxes
) -> Expression:
    product: Expression = deviations * scale
    return product.derived("standardized", value, scale, attribute=rows.axes)


def _by_last_axes(
    trace: Trace, x: ArrayTracer, normalized_shape: Any, eps: Any, *parameters: Any
) -> list[Any]:
    """The axes that are normalised, and then expressions for `x`, `eps` and the parameters."""
    shape = shaping.integers(normalized_shape) if isinstance(normalized_shape, tuple | list) else ()
    if not shape or x._shape[-len(shape) :] != shape:
        raise Unfusable
    rows = ReducedAxes(trace, x._layout, tuple(range(-len(shape), 0)))
    return [rows, *_expressions(trace, x, eps, shape, parameters)]


def _expressions(trace: Trace, x: ArrayTracer, eps: Any, shape: Shape, given: Any) -> list[Any]:
    """For `x`, `eps` and a layer's parameters, which have that shape."""
    require_real(eps)
    arrays = _parameters(trace, x, shape, *given, may_be_wide=False)
    return Formula(trace, x._dtype).expressions(x, eps, *arrays)


def _layer_norm(
    trace: Trace,
    input: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
) -> Any:
    x = floats(trace, input)
    rows, value, small, *affine = _by_last_axes(trace, x, normalized_shape, eps, weight, bias)
    _, deviations, variance = value.moments(rows)
    scale = (variance + small).apply("rsqrt")
    return _affine(_standardized(value, deviations, scale, rows), *affine).array()


def _rms_norm(
    trace: Trace, input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Any:
    x = floats(trace, input)
    if len(x._shape) in (4, 5) and x._layout.strides[-1] != 1:
        raise Unfusable  # PyTorch may take it for channels-last, and keep that layout
    if eps is None:
        eps = sys.float_info.epsilon if x._dtype is dtypes.float64 else 2.0**-23
    rows, value, small, gain = _by_last_axes(trace, x, normalized_shape, eps, weight)
    scale = ((value * value).mean(rows) + small).apply("rsqrt")
    return _affine(value * scale, gain, None).array()


def _group_norm(
    trace: Trace,
    input: Any,
    num_groups: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
) -> ArrayTracer:
    x, groups = floats(trace, input), shaping.integer(num_groups)
    if len(x._shape) < 2 or groups < 1 or x._shape[1] % groups or not shaping.is_contiguous(x):
        raise Unfusable
    split = shaping.reshaped(trace, x, [x._shape[0], groups, x._shape[1] // groups, -1])
    rows = ReducedAxes(trace, split._layout, (2, 3))
    if rows.length == 1:
        raise Unfusable
    value, small, *affine = _expressions(trace, split, eps, x._shape[1:2], (weight, bias))
    mean, _, variance = value.moments(rows)
    # PyTorch's GPU kernels pass the statistics on in the input's type.
    stored = x._dtype if is_on_gpu(trace) else value.formula.wide
    scale = (variance + small.rounded(stored)).apply("rsqrt").rounded(stored)
    affine = [each and each.reshaped(*split._shape[1:3], 1) for each in affine]
    deviations = value - mean.rounded(stored)
    result = _affine(_standardized(value, deviations, scale, rows), *affine).array()
    return shaping.reshaped(trace, result, x._shape)


def _overlaps(trace: Trace, statistic: ArrayTracer, arrays: list[Any]) -> bool:
    """Whether the order of PyTorch's updates could show."""
    storage = statistic._storage
    sharing = sum(each is not None and each._storage is storage for each in arrays)
    is_given_twice = trace.memory.is_shared(storage) and not storage.is_aliased
    return sharing > 1 or is_given_twice or statistic._layout.repeats


def _by_channel(
    trace: Trace,
    x: ArrayTracer,
    rows: ReducedAxes | None,
    arrays: list[Any],
    numbers: tuple[Any, Any],
    order: Shape | None,
) -> Any:
    """Normalise with the statistics of `rows`, and update the running ones; or else use those.

    `arrays` has the running mean and variance, the weight and the bias. `numbers` has the momentum
    and the epsilon.
    """
    arrays = _parameters(trace, x, x._shape[1:2], *arrays, may_be_wide=True)
    running = [each for each in arrays[:2] if each is not None]
    if len(running) == 1 or not (rows or running) or not x._layout.size:
        raise Unfusable
    if rows and (rows.length == 1 or any(_overlaps(trace, each, arrays) for each in running)):
        raise Unfusable
    if rows and all(each is None or each._dtype is x._dtype for each in arrays):
        require_float32_totals(trace, x._dtype)
    require(trace, lambda momentum, eps: eps > 0, *numbers)
    value, momentum, small, *expressions = Formula(trace, x._dtype).expressions(
        x, *numbers, *arrays
    )
    channels = (1, x._shape[1]) + (1,) * (len(x._shape) - 2)
    old_mean, old_variance, *affine = (each and each.reshaped(*channels) for each in expressions)
    if not rows:
        scaled = (value - old_mean) * (old_variance + small).apply("rsqrt")
        return _affine(scaled, *affine).array(order)
    mean, deviations, variance = value.moments(rows)
    scale = (variance + small).apply("rsqrt")
    result = _affine(_standardized(value, deviations, scale, rows), *affine).array(order)
    [unbiasing] = value.formula.expressions(rows.length / (rows.length - 1))
    updated = []
    for array, old, new in zip(
        running, (old_mean, old_variance), (mean, variance * unbiasing), strict=False
    ):
        new = (1 - momentum) * old + momentum * new.detached()
        if new.node.shape != channels:  # each instance has statistics of its own
            batch = ReducedAxes(trace, StridedLayout.dense(new.node.shape), 0)
            new = new.rounded(array._dtype).mean(batch)
        updated.append(new.reshaped(*array._shape).array(dtype=array._dtype))
    for array, new in zip(running, updated, strict=True):
        writes.assign(trace, array, new)
    return result


def _batch_norm(
    trace: Trace,
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Any:
    x = floats(trace, input)
    others = 0, *range(2, len(x._shape))
    # The result has the input's layout for these, and for others one that depends on the device.
    orders = [None, (*others, 1)] if len(x._shape) in (4, 5) else [None]
    own = x._layout._replace(offset=0)
    fitting = [order for order in orders if own == StridedLayout.dense(x._shape, order)]
    if len(x._shape) < 2 or not fitting:
        raise Unfusable
    rows = ReducedAxes(trace, x._layout, others) if flag(training) else None
    arrays = [running_mean, running_var, weight, bias]
    return _by_channel(trace, x, rows, arrays, (momentum, eps), fitting[0])


def _instance_norm(
    trace: Trace,
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: Any = True,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Any:
    x = floats(trace, input)
    if len(x._shape) < 3:
        raise Unfusable
    axes = tuple(range(2, len(x._shape)))
    rows = ReducedAxes(trace, x._layout, axes) if flag(use_input_stats) else None
    arrays = [running_mean, running_var, weight, bias]
    return _by_channel(trace, x, rows, arrays, (momentum, eps), None)


def _reduced(rows: ReducedAxes, x: ArrayTracer, total: Expression, keepdims: Any) -> ArrayTracer:
    rows.order = library_order(rows.trace, x) or tuple(range(len(x._shape)))
    return rows.result(total.node, total.formula.dtype, keepdims)


def _logsumexp(trace: Trace, input: Any, dim: Any, keepdim: Any = False) -> ArrayTracer:
    x = floats(trace, input)
    rows = ReducedAxes(trace, x._layout, shaping.integers(dim))
    [value] = Formula(trace, x._dtype).expressions(x)
    largest = value.total("max", rows)
    weights = (value - largest).rounded().apply("exp").rounded()
    total = weights.total("sum", rows).rounded().apply("log").rounded() + largest
    total = largest.apply("isinf").choose(largest, total).derived("logsumexp", value)
    return _reduced(rows, x, total, flag(keepdim))


def _vector_norm(
    trace: Trace, x: Any, ord: Any = 2, dim: Any = None, keepdim: Any = False, *, dtype: Any = None
) -> ArrayTracer:
    x = floats(trace, x)
    result = x._dtype if dtype is None else trace.dialect.dtype(dtype)
    if result.kind != "f" or not (result is x._dtype or result.itemsize > x._dtype.itemsize):
        raise Unfusable
    rows = ReducedAxes(trace, x._layout, shaping.integers(() if dim is None else dim) or None)
    require_real(ord)
    known = 2, 1, 0, math.inf, -math.inf
    order = next((n for n in known if operations.on_numbers(trace, operator.eq, ord, n)), None)
    value, power = Formula(trace, result).expressions(x, ord)
    if order == 2:
        total = (value * value).total("sum", rows).apply("sqrt").derived("root")
    elif order == 0:
        total = value.apply("not_equal", 0).total("sum", rows)
    elif order:
        total = abs(value).total({1: "sum", math.inf: "max", -math.inf: "min"}[order], rows)
    else:
        total = (abs(value) ** power).total("sum", rows) ** (1 / power)
        total.derived("norm", value, power)
    # PyTorch does not square a lone element, which could overflow.
    if rows.length == 1 and order != 0 and trace.dialect.module_name == "torch":
        total = abs(value)
    return _reduced(rows, x, total, flag(keepdim))


def _linalg_norm(
    trace: Trace,
    input: Any,
    ord: Any = None,
    dim: Any = None,
    keepdim: Any = False,
    *,
    dtype: Any = None,
) -> ArrayTracer:
    """Of a matrix's norms, only Frobenius' is a vector's."""
    x = floats(trace, input)
    count = len(x._shape if dim is None else shaping.integers(dim))
    if type(ord) is str:
        fits, ord = ord == "fro" and count == 2, None
    else:
        fits = count == 1 or (ord is None and (count == 2 or dim is None))
    if not fits:
        raise Unfusable
    return _vector_norm(trace, x, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


def _norm(
    trace: Trace,
    input: Any,
    p: Any = "fro",
    dim: Any = None,
    keepdim: Any = False,
    out: Any = None,
    dtype: Any = None,
) -> ArrayTracer:
    is_frobenius = type(p) is str and p == "fro"
    if out is not None or (is_frobenius and dim is not None and len(shaping.integers(dim)) > 2):
        raise Unfusable
    order = 2 if is_frobenius or p is None else p
    return _vector_norm(trace, input, order, dim, keepdim, dtype=dtype)


def _normalize(
    trace: Trace, input: Any, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12, out: Any = None
) -> ArrayTracer:
    if out is not None:
        raise Unfusable
    length = operations.clipped(trace, _norm(trace, input, p, dim, True), eps, None)
    return torch_arithmetic.computed(trace, "divide", input, length)


def _numpy_norm(
    norm: Any, trace: Trace, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False
) -> Any:
    # NumPy rounds each square of a float16.
    if (
        floats(trace, x)._dtype.is_half
        or type(axis) is list
        or not (axis is None or shaping.integers(axis))
    ):
        raise Unfusable
    return norm(trace, x, ord, axis, keepdims)


FUNCTIONS: Spelling = {"layer_norm": _layer_norm, "rms_norm": _rms_norm, "group_norm": _group_norm}
NN_FUNCTIONS: Spelling = {
    "batch_norm": _batch_norm,
    "instance_norm": _instance_norm,
    "normalize": _normalize,
}
REDUCTIONS: Spelling = {"logsumexp": _logsumexp, "norm": _norm}
LINALG: Spelling = {"vector_norm": _vector_norm, "norm": _linalg_norm}
NUMPY_LINALG: Spelling = {
    "norm": partial(_numpy_norm, _linalg_norm),
    "vector_norm": lambda trace, x, /, *, axis=None, keepdims=False, ord=2: _numpy_norm(
        _vector_norm, trace, x, ord, axis, keepdims
    ),
}
