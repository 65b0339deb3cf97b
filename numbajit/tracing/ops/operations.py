"""Elementwise operations and casts on stand-ins, whichever way they are spelled."""

from __future__ import annotations

import math
import operator
import platform
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.dtypes import DType
from numbajit.errors import caller, error
from numbajit.request import Static
from numbajit.tracing.capture import breakpoints, parts
from numbajit.tracing.capture.describing import is_number
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer, NumberTracer
from numbajit.tracing.dialects import Kind, Unfusable
from numbajit.tracing.graph import CONSTANT, Node
from numbajit.tracing.maps import (
    MEANINGS,
    OPERATORS,
    POWER_OR_ROOT,
    ROOT_AS_POWER,
    TRANSCENDENTAL_UFUNCS,
    Map,
    Meaning,
)
from numbajit.tracing.passes.folding import PLAIN_EXPONENTS

COMPARISONS = "less", "less_equal", "equal", "greater", "greater_equal", "not_equal"
_TESTS = "isnan isinf isfinite signbit logical_and logical_or logical_xor logical_not"
_QUICK = "absolute fabs sign square reciprocal minimum maximum fmin fmax copysign floor ceil trunc"
_QUICK += " rint conjugate"
# The ufuncs that every library computes alike. On NumPy's and CuPy's arrays, all of NumPy's fuse.
COMMON_UFUNCS = frozenset([*OPERATORS, *TRANSCENDENTAL_UFUNCS, *_TESTS.split(), *_QUICK.split()])
_ON_COMPLEX = {"add", "subtract", "multiply", "divide", "negative", "positive", "equal", "square"}
_ON_COMPLEX |= {"not_equal", "absolute", "conjugate", "where", "exp", "log", "sqrt", "sin", "cos"}
_IS_X86 = platform.machine() == "x86_64"
_LARGEST = {dtypes.float16: 65504, dtypes.bfloat16: 3.38e38, dtypes.float32: 3.4028234663852886e38}


def operands_of(trace: Trace, values: Sequence[Any]) -> list[Any]:
    """The values as operands: stand-ins and numbers, among which there must be an array."""
    operands = list(map(trace.own, values))
    for operand in operands:
        if not (
            isinstance(operand, ArrayTracer | NumberTracer | bool | np.bool_) or is_number(operand)
        ):
            raise Unfusable
        if type(number := sample_of(operand)) is int and not dtypes.int64.holds(number):
            raise Unfusable
    if not any(isinstance(operand, ArrayTracer) for operand in operands):
        raise Unfusable
    return operands


def sample_of(operand: Any) -> Any:
    """All of an operand that a result's type may depend on."""
    if isinstance(operand, NumberTracer):
        return type(operand._value)(1)  # its value must decide nothing
    return operand._kind if isinstance(operand, ArrayTracer) else operand


def result_of(trace: Trace, function: Any, operands: Sequence[Any]) -> Kind:
    return trace.dialect.result(function, list(map(sample_of, operands)))


def on_numbers(trace: Trace, function: Callable[..., Any], *numbers: Any) -> Any:
    """`function(*numbers)`, computed in every call if one of them is a run-time number."""
    if any(isinstance(number, NumberTracer) for number in numbers):
        return breakpoints.on_numbers(trace, function, *numbers)
    return function(*numbers)


def broadcast_shapes(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise Unfusable from None


def common_shape(operands: Sequence[Any]) -> Shape:
    return broadcast_shapes(*(x._shape for x in operands if isinstance(x, ArrayTracer)))


def nodes_of(trace: Trace, operands: Sequence[Any], shape: Shape) -> list[Node]:
    # Reading one array may compute others, and so outdate the nodes made from them.
    for operand in operands:
        if isinstance(operand, ArrayTracer):
            trace.memory.read(operand._storage)
    return [
        trace.array_node(x, shape) if isinstance(x, ArrayTracer) else trace.number_node(x)
        for x in operands
    ]


def layouts_of(operands: Sequence[Any], shape: Shape) -> list[StridedLayout]:
    return [x._layout.broadcast(shape) for x in operands if isinstance(x, ArrayTracer)]


def result_order(trace: Trace, operands: Sequence[Any], shape: Shape) -> Shape | None:
    """The order in memory of the axes of a result of one of the library's elementwise functions."""
    return trace.dialect.order(layouts_of(operands, shape))


def map_node(trace: Trace, name: str, nodes: Sequence[Node], dtype: DType) -> Node:
    """A map of nodes that are all cast to `dtype`. The first node must not be a number."""
    return trace.node("map", nodes, Map(name, (dtype,) * len(nodes)), nodes[0].shape, dtype)


def cast_node(trace: Trace, node: Node, dtype: DType, shape: Shape | None = None) -> Node:
    if node.dtype is dtype:
        return node
    if isinstance(node.dtype, dtypes.Float8Type) and dtype.is_integer:
        raise Unfusable  # each library has its own integer for a NaN
    if node.dtype and node.dtype.kind == "f" and _gives_least_if_invalid(trace, dtype):
        node = _least_if_invalid(trace, node, dtype)
    if isinstance(dtype, dtypes.Float8Type):
        node = _before_float8(trace, node, dtype)
    is_wide = node.dtype is not None and node.dtype.itemsize >= 4 and node.dtype.kind != "c"
    # A library that computes a 16-bit float in float32 also converts through that.
    operation = Map(
        "cast", (trace.dialect.computes_in(dtype) if is_wide and dtype.is_half else None,)
    )
    return trace.node("map", [node], operation, node.shape if shape is None else shape, dtype)


def _before_float8(trace: Trace, node: Node, dtype: DType) -> Node:
    """What a kernel's cast takes, to give the library's result."""
    if node.dtype is None:  # 0 or 1
        return node
    ceiling, rounds_twice = trace.dialect.float8_rules(dtype)
    if ceiling or rounds_twice:
        node = cast_node(trace, node, dtypes.float32)
    for name, limit in (("maximum", -ceiling), ("minimum", ceiling)) if ceiling else ():
        node = map_node(trace, name, [node, Node("constant", (), Static(limit))], dtypes.float32)
    return node


def _gives_least_if_invalid(trace: Trace, dtype: DType) -> bool:
    """Whether the library turns a NaN, or a float that is too large, into the least integer."""
    is_native = trace.costs.is_on_host and trace.dialect.is_mutable and trace.dialect.has_views
    return is_native and _IS_X86 and dtype in (dtypes.int32, dtypes.int64)


def _least_if_invalid(trace: Trace, node: Node, dtype: DType) -> Node:
    """A kernel's cast makes a NaN 0, which as an index would hide the library's error."""
    assert node.dtype is not None
    limit = Node("constant", (), Static(-float(dtype.limits[0])))
    return map_node(trace, "below", [node, limit], dtypes.promote(node.dtype, dtypes.float32))


def _fitting(number: int, dtype: DType) -> int:
    if not dtype.holds(number):
        raise error(OverflowError, f"The Python integer {number} does not fit {dtype}.", caller())
    return number


def _checked(trace: Trace, operand: Any, dtype: DType) -> Any:
    """The operand, checked in every call if it is a Python integer that must fit `dtype`."""
    if isinstance(operand, NumberTracer) and type(operand._value) is int and dtype.is_integer:
        return breakpoints.on_numbers(trace, _fitting, operand, dtype)
    return operand


def mapped(
    trace: Trace, name: str, *values: Any, function: Any = None, unrounded: Collection[int] = ()
) -> ArrayTracer:
    """One of NumPy's ufuncs, or `where`, with the result type that the arrays' library gives.

    `function` is how the user spelled it. The operands at the positions `unrounded` are converted
    to the type that the library computes in, and not to the result's.
    """
    if name not in MEANINGS:
        raise Unfusable
    dialect, operands = trace.dialect, operands_of(trace, values)
    samples, shape = list(map(sample_of, operands)), common_shape(operands)
    result = dialect.result(function or name, samples)
    dtype, kinds = result.dtype, {x.dtype.kind for x in samples if isinstance(x, Kind)}
    is_complex = "c" in kinds or any(isinstance(x, complex | np.complexfloating) for x in samples)
    if (is_complex and name not in _ON_COMPLEX) or (name == "reciprocal" and dtype.kind != "f"):
        raise Unfusable
    casts: list[DType | None] = [None] * len(operands)
    if dialect.promotes_as_kernels_do:
        if name != "where":
            operands = [_checked(trace, operand, dtype) for operand in operands]
        if _widens_bfloat16(trace, samples):
            casts = [dtypes.float32] * 2
    elif name not in (*COMMON_UFUNCS, "where", "signed_remainder") or _differs_from_numpy(
        name, dtype
    ):
        raise Unfusable
    elif name in COMPARISONS:
        casts = [dialect.result(operator.add, samples).dtype] * 2
    elif name not in _TESTS.split() and (name, is_complex) != ("absolute", True):
        casts = [dialect.computes_in(dtype) if n in unrounded else dtype for n in range(len(casts))]
    if name == "power" and dtype.is_integer and _may_be_negative(trace, operands[1]):
        raise Unfusable  # NumPy raises at this line, and a kernel would later or never
    if name == "where":
        casts = [None, dtype, dtype]
    nodes = nodes_of(trace, operands, shape)
    if name == "power" and is_number(exponent := operands[1]) and exponent in PLAIN_EXPONENTS:
        nodes[1] = trace.number_node(exponent, is_compiled_in=True)
    operation = Map(name, tuple(casts))
    if name == "power" and (variant := _power_variant(trace, function, dtype, *operands)):
        operation = Map(name, (dtype, dtype), variant)
    node = trace.node("map", nodes, operation, shape, dtype)
    return trace.new(node, result_order(trace, operands, shape), result.is_weak)


def _power_variant(
    trace: Trace, function: Any, dtype: DType, base: Any, exponent: Any
) -> Meaning | None:
    """A kernel takes a root for a constant 0.5, and for no other. A library has its own rule."""
    sample, is_constant = sample_of(exponent), is_number(exponent) and exponent == 0.5
    kind = sample.dtype.kind if isinstance(sample, Kind) else np.asarray(sample).dtype.kind
    if not (kind == dtype.kind == "f" and isinstance(base, ArrayTracer)) or common_shape(
        [exponent]
    ):
        return None
    if not trace.dialect.has_scalars:
        return ROOT_AS_POWER if is_constant and trace.dialect.module_name == "jax.numpy" else None
    # NumPy's depends on its version, the spelling and the types.
    lowest = np.full((2,) * bool(base._shape), -np.inf, dtype.to_numpy())
    half = 0.5 if type(sample) is float else lowest.dtype.type(0.5)
    with np.errstate(invalid="ignore"):
        is_root = np.isnan((function or np.power)(lowest[()] if base._is_scalar else lowest, half))
    if is_constant:
        return None if is_root.all() else ROOT_AS_POWER
    return POWER_OR_ROOT if is_root.all() and not is_number(exponent) else None


def _widens_bfloat16(trace: Trace, samples: list[Any]) -> bool:
    """Whether a bfloat16 meets a Python number in float32, as before version 0.7 of ml_dtypes."""
    types = {x.dtype if isinstance(x, Kind) else type(x) for x in samples}
    is_mixed = len(samples) == 2 and types in ({dtypes.bfloat16, float}, {dtypes.bfloat16, int})
    return is_mixed and trace.dialect.result(operator.add, samples).dtype is dtypes.float32


def _may_be_negative(trace: Trace, exponent: Any) -> bool:
    if not trace.dialect.has_views:  # no library could take over
        return False
    if isinstance(exponent, ArrayTracer):
        return exponent._dtype.kind == "i"
    return bool(on_numbers(trace, operator.lt, exponent, 0))


def _differs_from_numpy(name: str, dtype: DType) -> bool:
    """Whether PyTorch's or JAX's ufunc differs: at zero divisors, negative powers, NaN or bools."""
    if dtype is dtypes.bool_:
        return name in ("absolute", "square", "power", "subtract", "sign", "conjugate")
    return name == "sign" or (
        dtype.is_integer and name in ("floor_divide", "remainder", "fmod", "power")
    )


def special(trace: Trace, name: str, x: Any) -> ArrayTracer:
    [x] = operands_of(trace, [x])
    if x._dtype.kind != "f" or (x._dtype.is_half and trace.dialect.promotes_as_kernels_do):
        raise Unfusable
    wide = dtypes.promote(x._dtype, dtypes.float32)
    node = map_node(trace, "sigmoid" if name == "expit" else name, [trace.array_node(x)], wide)
    return trace.new(
        cast_node(trace, node, x._dtype), result_order(trace, [x], x._shape), x._is_weak
    )


def clipped(trace: Trace, x: Any, low: Any, high: Any, rule: str = "clamp") -> ArrayTracer:
    limits = [(name, y) for name, y in (("maximum", low), ("minimum", high)) if y is not None]
    operands = operands_of(trace, [x, *(limit for _, limit in limits)])
    if not limits or not isinstance(operands[0], ArrayTracer):
        raise Unfusable
    samples, shape = list(map(sample_of, operands)), common_shape(operands)
    rest = iter(samples[1:])
    both = [None if limit is None else next(rest) for limit in (low, high)]
    result = trace.dialect.result("clip", [samples[0], *both])
    # The libraries differ on a limit that the integer type cannot hold.
    is_risky = result.dtype.is_integer and any(
        isinstance(y, NumberTracer) or (type(y) is int and not result.dtype.holds(y))
        for y in operands
    )
    if result.dtype.kind in "bc" or is_risky:
        raise Unfusable
    node, *others = nodes_of(trace, operands, shape)
    for (name, _), other in zip(limits, others, strict=True):
        node = map_node(trace, name, [node, other], result.dtype).derived(rule, attribute=name)
    return trace.new(node, result_order(trace, operands, shape), result.is_weak)


def converted(trace: Trace, x: ArrayTracer, dtype: DType, order: Shape | None) -> ArrayTracer:
    """A copy of `x` as `dtype`, whose axes lie in `order` in memory."""
    loses_a_part = x._dtype.kind == "c" and dtype.kind not in "bc"
    if loses_a_part or not trace.dialect.casts_like_numpy(x._dtype, dtype):
        raise Unfusable
    node = trace.array_node(x)
    if dtype is x._dtype and trace.memory.autograd.tracks(node):
        node = map_node(trace, "cast", [node], dtype)  # a copy has a gradient of its own
    made = trace.new(cast_node(trace, node, dtype), order)
    made._is_scalar, made._is_weak = x._is_scalar, x._is_weak and dtype is x._dtype
    return made


def part(trace: Trace, name: str, x: ArrayTracer) -> ArrayTracer:
    """The real or imaginary part."""
    if x._dtype.kind != "c":
        if name == "imag":
            raise Unfusable
        return x
    if x._is_readonly_view:
        raise Unfusable
    node = trace.node("map", [trace.array_node(x)], Map(name, (None,)), x._shape, x._dtype.real)
    made = trace.new(node, x._layout.order)
    if trace.dialect.is_mutable and trace.dialect.has_views and not x._is_scalar:
        parts.link(made, x, name)
    return made


def bit_cast(trace: Trace, x: ArrayTracer, given: Any) -> ArrayTracer:
    """`x.view(dtype)`, between real types of one size."""
    dtype, is_shared = trace.dialect.dtype(given), trace.dialect.is_mutable and not x._is_scalar
    is_plain = {x._dtype.kind, dtype.kind} <= {*"iuf"} and dtype.itemsize == x._dtype.itemsize
    is_plain &= dtype is not x._dtype
    # A part can become a view only of an array that is no part itself.
    is_tangled = is_shared and (x._storage.part_of or x._layout.repeats or x._is_readonly_view)
    if given is None or not (is_plain and trace.dialect.has_views) or is_tangled:
        raise Unfusable
    operation = Map(f"view as {dtype}", (None,))
    node = trace.node("map", [trace.array_node(x)], operation, x._shape, dtype)
    node.derivation = CONSTANT
    made = trace.new(node, x._layout.order)
    made._is_scalar = x._is_scalar
    if is_shared:
        parts.link(made, x, "view")
    return made


def filled(
    trace: Trace, shape: Shape, dtype: DType, value: Any, order: Shape | None
) -> ArrayTracer:
    """A new array that is filled with `value`, or is left uninitialised if that is None."""
    node = number_as(trace, 0 if value is None else value, dtype, shape)
    made = trace.new(node, order)
    made._is_scalar, made._storage.is_empty = False, value is None and trace.dialect.is_mutable
    return made


def require_in_range(trace: Trace, number: Any, dtype: DType) -> None:
    """Leave a number that overflows a type to the library, which may refuse it or wrap it."""
    is_integer = dtype.is_integer and type(sample_of(number)) is int
    is_tested = trace.dialect.module_name == "torch" and (is_integer or dtype in _LARGEST)
    if (dtype.is_half or is_tested) and on_numbers(trace, _overflows, number, dtype):
        raise Unfusable


def _overflows(number: Any, dtype: DType) -> bool:
    if dtype.is_integer:
        return not dtype.holds(number)
    return bool(_LARGEST[dtype] < float(abs(number)) < math.inf)


def may_not_fit(source: DType, target: DType) -> bool:
    """Whether storing one value may raise, where the cast of a whole array would wrap."""
    return target.is_integer and dtypes.promote(source, target) is not target


def number_as(trace: Trace, number: Any, dtype: DType, shape: Shape) -> Node:
    sample = sample_of(number)
    if not (is_number(sample) or isinstance(sample, bool | np.bool_)):
        raise Unfusable
    loses_kind = dtypes.loses_kind(dtypes.resolve(type(sample)), dtype)
    if loses_kind or (
        type(sample) is int and not (dtype if dtype.is_integer else dtypes.int64).holds(sample)
    ):
        raise Unfusable
    if isinstance(sample, np.integer) and may_not_fit(dtypes.resolve(sample.dtype), dtype):
        raise Unfusable
    require_in_range(trace, number, dtype)
    is_plain = type(number) is int and number in (0, 1)
    node = trace.number_node(_checked(trace, number, dtype), is_compiled_in=is_plain)
    if isinstance(dtype, dtypes.Float8Type) and not is_plain:
        raise Unfusable
    return cast_node(trace, node, dtype, shape)
