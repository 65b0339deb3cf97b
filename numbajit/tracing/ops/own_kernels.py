"""numbajit's own functions and kernels, when a traced function calls them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from numbajit import dtypes, pytree
from numbajit.arrays.strided import Shape, StridedLayout, memory_order
from numbajit.artifact import Inference
from numbajit.cache.guards import Guard, all_hold
from numbajit.dtypes import DType
from numbajit.errors import Error, for_user
from numbajit.kernels.elementwise import Elementwise
from numbajit.kernels.mapped import MappedKernel
from numbajit.kernels.mapped_call import MappedCall, result_types
from numbajit.kernels.reduction import CombiningKernel, Reduction
from numbajit.kernels.scan import Scan
from numbajit.primitives.casts import ScalarType
from numbajit.request import Static
from numbajit.runtime.kernel import Kernel
from numbajit.runtime.operands import Operands
from numbajit.runtime.plan import Buffer, Scalar
from numbajit.tracing.capture import breakpoints
from numbajit.tracing.capture.called import must_stay
from numbajit.tracing.capture.history import no_gradient
from numbajit.tracing.capture.trace import Trace, storages_in
from numbajit.tracing.capture.values import ArrayTracer, NumberTracer, RaggedTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.graph import Node
from numbajit.tracing.maps import CALL, Map, Meaning
from numbajit.tracing.ops import gathers, operations, selecting
from numbajit.tracing.ops.reductions import ReducedAxes
from numbajit.tracing.ops.scans import ScannedAxes

_UFUNC_NAMES = {"pow": "power", "abs": "absolute", "min": "minimum", "max": "maximum"}
_UFUNC_NAMES |= {"if_then_else": "where"}


def call(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Trace a call of a primitive or a scalar type, or of a kernel with its settings and stream."""
    if isinstance(function, Kernel):
        return _launch(trace, function, *args)
    name = function.name if isinstance(function, ScalarType) else function.__name__
    if name in ("for_loop", "while_loop", "range", "unroll", "const_expr"):
        return function.__wrapped__(*args, **kwargs)
    # Outside a trace, these take only NumPy's arrays.
    trace.is_needed |= not trace.dialect.has_scalars
    # And only what is in the graph has a gradient.
    must_fuse = not trace.dialect.has_scalars or trace.memory.history is not None
    args = tuple(selecting.pinned(trace, x) for x in args) if must_fuse else args
    try:
        if kwargs or not storages_in(args):
            raise Unfusable
        if name == "cast" or isinstance(function, ScalarType):
            dtype = dtypes.resolve(args[-1] if name == "cast" else function)
            return operations.converted(trace, args[0], dtype, args[0]._layout.order)
        if name == "rsqrt" and must_fuse:
            return operations.special(trace, name, *args)
        # PyTorch's own `maximum` takes no number, so it could not tell the result's type.
        on_floats = all(x._dtype.kind == "f" for x in args if isinstance(x, ArrayTracer))
        typed_as = operator.add if name in ("min", "max") and on_floats else None
        return operations.mapped(trace, _UFUNC_NAMES.get(name, name), *args, function=typed_as)
    except Unfusable:
        return breakpoints.library_call(trace, name, function, args, kwargs)


def _launch(trace: Trace, kernel: Kernel, settings: Any, stream: Any, arguments: Any) -> Any:
    is_mapped, history = isinstance(kernel, MappedKernel), trace.memory.history
    if is_mapped and (history or trace.memory.autograd.is_tracking()):
        arguments = tuple(selecting.pinned(trace, trace.own(x)) for x in arguments)
    try:
        if isinstance(kernel, MappedKernel) and stream is None and not settings[0]:
            return fused(trace, kernel, settings, arguments)
    except Unfusable:
        pass
    except Error as problem:
        raise for_user(problem) from None
    if is_mapped and history:
        history.require_constant(
            [trace.array_node(x) for x in arguments if isinstance(x, ArrayTracer)],
            f"calls {kernel.__name__} with a raw or an empty array, out=, size= or stream=, which "
            "leaves it no derivative. Give that call a jit.custom_vjp.",
        )

    unchecked = [n for n, x in enumerate(pytree.leaves(arguments)) if history and must_stay(x)]

    def launch(settings: Any, *values: Any) -> Any:
        if unchecked:
            leaves, written = list(pytree.leaves(values)), kernel._written(settings, values)
            if any(leaves[n] is array for n in unchecked for array in written):
                reason = "writes to an array that the gradient needs as it is. Give it a copy."
                raise no_gradient(f"{kernel.__name__} {reason}")
            unchecked.clear()
        if stream is None:
            return kernel._call(settings, None, *values)
        return kernel._call_in_full(settings, stream, values)

    given = settings, *arguments
    return breakpoints.library_call(trace, kernel.__name__, launch, given, {}, kind="kernel")


def _typed_call(
    trace: Trace, kernel: MappedKernel, settings: Any, arguments: tuple[Any, ...]
) -> tuple[MappedCall, bool]:
    """The kernel's own planning, from the arguments' types and shapes, and whether it may raise."""
    samples = [
        0 if isinstance(x, ArrayTracer) else x._value if isinstance(x, NumberTracer) else x
        for x in arguments
    ]
    subjects = kernel._subjects(settings, len(arguments))
    described = [
        Buffer(0, x._dtype, x._shape, x._layout.strides) if isinstance(x, ArrayTracer) else found
        for x, found in zip(
            arguments, Operands(samples, subjects, kernel._fixed).described, strict=True
        )
    ]
    guards: list[Guard] = []
    inferences: list[Inference] = []

    def infer(function: Any, given: tuple[Any, ...]) -> Inference:
        inferences.append(kernel._infer(guards, function, given))
        return inferences[-1]

    situation = kernel._imagined(settings, described, len(arguments))
    call = kernel._mapped_call(situation._replace(infer=infer))
    if isinstance(kernel, CombiningKernel):
        kernel._types(call)
    # What the function reads may decide its result's type. Earlier traces' guards fail first.
    while not trace.recording.decide(lambda values: all_hold(guards)):
        if not (trace.recording.is_catching_up or all_hold(guards)):
            raise Unfusable
    return call, any(inference.may_raise for inference in inferences)


def fused(trace: Trace, kernel: MappedKernel, settings: Any, arguments: Any) -> Any:
    arguments = kernel._bind(settings, tuple(map(trace.own, arguments)), {})
    if any(isinstance(x, RaggedTracer) for x in arguments):
        raise Unfusable
    is_raw = kernel._signature and any(each.raw for each in kernel._signature.inputs)
    is_sized = isinstance(kernel, Elementwise) and settings[1] is not None
    if (
        is_raw
        or is_sized
        or any(isinstance(x, ArrayTracer) for n, x in enumerate(arguments) if n in kernel._fixed)
    ):
        raise Unfusable
    arguments = tuple(
        trace.value_of("Constexpr", x)
        if isinstance(x, NumberTracer) and position in kernel._fixed
        else x
        for position, x in enumerate(arguments)
    )
    call, may_raise = _typed_call(trace, kernel, settings, arguments)
    # Only what is in the graph has a gradient.
    if may_raise and not (trace.memory.history or trace.memory.autograd.is_tracking()):
        raise Unfusable
    inputs = [value for value, _ in call.inputs]
    varying = [
        x for x, value in zip(arguments, inputs, strict=True) if not isinstance(value, Static)
    ]
    operands = operations.operands_of(trace, varying)
    limited = {limit.slot: limit.dtype for limit in call.planner.plan.limits}
    for x, value in zip(arguments, inputs, strict=True):
        dtype = limited.get(value.slot) if isinstance(value, Scalar) else None
        if dtype and not operations.on_numbers(trace, dtype.holds, x):
            raise Unfusable
    shape = operations.common_shape(operands)
    strides = [each.strides for each in operations.layouts_of(operands, shape)]
    layout = StridedLayout.dense(shape, memory_order(shape, strides))
    rows: Any = ReducedAxes(trace, layout, settings[1]) if isinstance(kernel, Reduction) else None
    if isinstance(kernel, Scan):
        rows = ScannedAxes(trace, layout, settings[1], kernel._is_exclusive, kernel._is_reverse)
    rest = iter(operations.nodes_of(trace, operands, shape))
    nodes = [Node("constant", (), x) if isinstance(x, Static) else next(rest) for x in inputs]
    if call.callee.uses_index:
        flat = Node("index", (), None, shape, dtypes.int64, StridedLayout.dense(shape))
        nodes.append(rows.positions() if rows else flat)
    given, is_tuple = result_types(call.inference, call.name)
    items = call_nodes(
        trace, Meaning(call.name, call.callee, call.inference.operations), nodes, shape, given
    )
    if rows and isinstance(kernel, Reduction):
        types, combining = kernel._types(call), kernel._combining
        totals = [
            rows.combined(combiner, items[taken], part)
            for combiner, taken in combining.combiners(types)
            for part in range(len(combiner.types))
        ]
        post, is_tuple = Meaning(f"finish {call.name}", combining.post(types)), types.returns_tuple
        finished = zip(
            call_nodes(trace, post, totals, rows.kept, types.outputs), types.outputs, strict=True
        )
        results = [rows.result(node, dtype, settings[2]) for node, dtype in finished]
    elif isinstance(kernel, Scan):
        is_tuple = kernel._types(call).returns_tuple
        results = [rows.result(x, layout.order) for x in _scanned(trace, kernel, call, rows, items)]
    else:
        results = [trace.new(item, layout.order) for item in items]
    for result in results:
        result._is_scalar = False
    if may_raise:  # an exception must come at its own line, before the writes that follow it
        trace.memory.flush(storages_in(results))
    return tuple(results) if is_tuple else results[0]


def _scanned(
    trace: Trace, kernel: Scan, call: MappedCall, along: ScannedAxes, items: list[Node]
) -> list[Node]:
    """A scan's outputs, from the results of its function."""
    types, totals = kernel._types(call), list[Node]()
    for combiner, taken in kernel._combiners(types, trace.memory.has_warps):
        totals += (along.combined(combiner, items[taken], n) for n in range(len(combiner.types)))
    totals = [operations.cast_node(trace, *pair) for pair in zip(totals, types.totals, strict=True)]
    if kernel._is_exclusive and combiner.neutral is None:
        first = math.prod(along.shape[axis] for axis in along.axes) - 1 if kernel._is_reverse else 0
        is_first = gathers.computed(trace, "equal", along.positions(), first)
        identity = kernel._combining.value_of_nothing(call.name, types)
        totals = [
            trace.node(
                "map",
                [is_first, Node("constant", (), Static(value)), total],
                Map("where", (None, total.dtype, total.dtype)),
                along.shape,
                total.dtype,
            )
            for value, total in zip(identity, totals, strict=True)
        ]
    post = Meaning(f"finish {call.name}", kernel._combining.post(types))
    return call_nodes(trace, post, totals, along.shape, types.outputs)


def call_nodes(
    trace: Trace, meaning: Meaning, operands: list[Node], shape: Shape, types: Sequence[DType]
) -> list[Node]:
    """A node for each result of a user's function."""
    casts = (None,) * len(operands)
    return [
        trace.node("map", operands, Map(CALL, casts, meaning._replace(part=part)), shape, dtype)
        for part, dtype in enumerate(types)
    ]
