"""numbajit's own functions and kernels, when a traced function calls them."""

from __future__ import annotations

import functools
from typing import Any

from numbajit import dtypes
from numbajit.arrays.strided import StridedLayout
from numbajit.errors import Error, for_user
from numbajit.kernels.elementwise import Elementwise
from numbajit.kernels.mapped import MappedKernel
from numbajit.kernels.mapped_call import Call, result_types
from numbajit.kernels.reduction import Reduction
from numbajit.primitives.casts import ScalarType
from numbajit.request import Static
from numbajit.runtime.kernel import Kernel
from numbajit.runtime.operands import Operands
from numbajit.runtime.plan import Buffer
from numbajit.schedules import accumulating
from numbajit.schedules.accumulating import Reducer
from numbajit.schedules.indexing import FIXED, Body, as_tuple, evaluate
from numbajit.tracing.capture import breakpoints
from numbajit.tracing.capture.trace import Trace, storages_in
from numbajit.tracing.capture.values import Array, Number
from numbajit.tracing.graph import Combiner, Node
from numbajit.tracing.maps import CALL, Map, Meaning
from numbajit.tracing.ops import operations
from numbajit.tracing.ops.dialects import Unfusable
from numbajit.tracing.ops.reductions import ReducedAxes

_UFUNC_NAMES = {"pow": "power", "abs": "absolute", "min": "minimum", "max": "maximum"}
_UFUNC_NAMES |= {"if_then_else": "where"}


def call(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function` is a primitive or a scalar type, or a kernel with its settings and stream."""
    if isinstance(function, Kernel):
        return _launch(trace, function, *args)
    name = function.name if isinstance(function, ScalarType) else function.__name__
    if name in ("for_loop", "while_loop", "range", "unroll", "const_expr"):
        return function.__wrapped__(*args, **kwargs)
    try:
        if kwargs or not storages_in(args):
            raise Unfusable
        if name == "cast" or isinstance(function, ScalarType):
            dtype = dtypes.resolve(args[-1] if name == "cast" else function)
            return operations.converted(trace, args[0], dtype, args[0]._layout.order)
        return operations.mapped(trace, _UFUNC_NAMES.get(name, name), *args)
    except Unfusable:
        return breakpoints.library_call(trace, name, function, args, kwargs)


def _launch(trace: Trace, kernel: Kernel, settings: Any, stream: Any, arguments: Any) -> Any:
    try:
        if isinstance(kernel, MappedKernel) and stream is None and not settings[0]:
            return _fused(trace, kernel, settings, arguments)
    except Unfusable:
        pass
    except Error as problem:
        raise for_user(problem) from None

    def launch(settings: Any, *values: Any) -> Any:
        if stream is None:
            return kernel._call(settings, None, *values)
        return kernel._call_in_full(settings, stream, values)

    given = settings, *arguments
    return breakpoints.library_call(trace, kernel.__name__, launch, given, {}, kind="kernel")


def _element(fixed: tuple[Any, ...], body: Body, part: int, *values: Any) -> Any:
    """One of a function's results. `fixed` has its compile-time arguments in tuples, or None."""
    inputs: tuple[Any, ...] = ()
    for argument in fixed:
        inputs, values = (
            (inputs + argument, values) if argument else ((*inputs, values[0]), values[1:])
        )
    return as_tuple(evaluate(body, inputs + values))[part]


def _finished(reducer: Reducer, part: int, *totals: Any) -> Any:
    return accumulating.finish(reducer, totals)[part]


def _combined(reducer: Reducer, first: Any, second: Any) -> Any:
    return accumulating.combine(reducer, first, second)


@functools.lru_cache(maxsize=256)
def _bound(function: Any, *leading: Static) -> Any:
    """Equal for equal arguments, so that equal kernels are found to be."""
    return functools.partial(function, *(argument.value for argument in leading))


def _typed_call(kernel: MappedKernel, settings: Any, arguments: tuple[Any, ...]) -> Call:
    """The kernel's own planning, which needs only the arguments' types and shapes."""
    samples = [
        0 if isinstance(x, Array) else x._value if isinstance(x, Number) else x for x in arguments
    ]
    subjects = kernel._subjects(settings, len(arguments))
    described = [
        Buffer(0, x._dtype, x._shape, x._layout.strides) if isinstance(x, Array) else found
        for x, found in zip(
            arguments, Operands(samples, subjects, kernel._fixed).described, strict=True
        )
    ]
    situation = kernel._imagined(settings, described, len(arguments))
    return Call(kernel, situation, kernel._mapper, raw_is_writable=False)


def _fused(trace: Trace, kernel: MappedKernel, settings: Any, arguments: Any) -> Any:
    arguments = kernel._bind(settings, tuple(map(trace.own, arguments)), {})
    is_raw = kernel._signature and any(each.raw for each in kernel._signature.inputs)
    is_sized = isinstance(kernel, Elementwise) and settings[1] is not None
    if (
        is_raw
        or is_sized
        or any(isinstance(x, Array) for n, x in enumerate(arguments) if n in kernel._fixed)
    ):
        raise Unfusable
    arguments = tuple(
        breakpoints.guarded(trace, "Constexpr", lambda number: number, x)
        if isinstance(x, Number) and position in kernel._fixed
        else x
        for position, x in enumerate(arguments)
    )
    call = _typed_call(kernel, settings, arguments)
    fixed = tuple(
        (value.value,) if kind == FIXED and isinstance(value, Static) else None
        for value, kind in call.inputs
    )
    operands = operations.operands_of(
        trace, [x for x, f in zip(arguments, fixed, strict=True) if not f]
    )
    if call.plan.limits:
        raise Unfusable
    shape = operations.common_shape(operands)
    layout = StridedLayout.dense(shape, operations.order_of(operands, shape))
    rows = ReducedAxes(trace, layout, settings[1]) if isinstance(kernel, Reduction) else None
    keepdims = bool(rows and settings[2])
    nodes = operations.nodes_of(trace, operands, shape)
    if call.body.uses_index:
        flat = Node("index", (), None, shape, dtypes.int64, StridedLayout.dense(shape))
        nodes.append(rows.positions() if rows else flat)
    types, is_tuple = result_types(call.inference, kernel.__name__)
    items = []
    for part, dtype in enumerate(types):
        function = _bound(_element, *map(Static, (fixed, call.body, part)))
        cost = call.inference.operations
        operation = Map(CALL, (None,) * len(nodes), Meaning(kernel.__name__, function, cost))
        items.append(trace.node("map", nodes, operation, shape, dtype))
    if rows and isinstance(kernel, Reduction):
        reducer, is_tuple = kernel._combining.reducer(call)
        results = _reduced(rows, kernel.__name__, reducer, items, keepdims)
    else:
        results = [trace.new(item, layout.order) for item in items]
    for result in results:
        result._is_scalar = False
    return tuple(results) if is_tuple else results[0]


def _reduced(
    rows: ReducedAxes, name: str, reducer: Reducer, items: list[Node], keepdims: bool
) -> Any:
    trace, types = rows.trace, reducer.types
    if reducer.neutral is None:
        flag = operations.cast_node(trace, trace.number_node(True), dtypes.bool_, rows.shape)
        neutral, types = (False, *[0] * len(types)), (dtypes.bool_, *types)
        combiner = Combiner(name, _bound(_combined, Static(reducer)), types, neutral)
        totals = [rows.combined(combiner, [flag, *items], part) for part in range(len(types))]
    else:
        reducer = reducer._replace(neutral=reducer.neutral.value)
        parts = zip(items, types, reducer.neutral, strict=True)
        totals = [
            rows.combined(Combiner(name, reducer.op, (dtype,), (neutral,)), [item])
            for item, dtype, neutral in parts
        ]
    results = []
    for part, dtype in enumerate(reducer.outputs or ()):
        function = _bound(_finished, Static(reducer), Static(part))
        operation = Map(CALL, (None,) * len(totals), Meaning(f"finish {name}", function))
        node = trace.node("map", totals, operation, rows.kept, dtype)
        results.append(rows.result(node, dtype, keepdims))
    return results
