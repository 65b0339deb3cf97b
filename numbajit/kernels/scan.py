"""`scan`: the function maps each element, `op` keeps a running total, and `post` finishes each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, overload

from numbajit import dtypes
from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.artifact import Compiled
from numbajit.errors import caller, error
from numbajit.kernels import geometry
from numbajit.kernels.combining import ReductionTypes
from numbajit.kernels.mapped_call import MappedCall, result_types
from numbajit.kernels.reduction import DEFAULT_OP, CombiningKernel, reduced_axes, truth
from numbajit.primitives.control import if_then_else
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Plan, Step
from numbajit.schedules.combiner import Combiner
from numbajit.schedules.gpu import look_back
from numbajit.schedules.scan_program import ScanBuilder, for_scanning


class Scan(CombiningKernel):
    """A function that maps the elements of arrays, and keeps their running total along an axis."""

    _verb = "scan"

    def __init__(
        self,
        function: FunctionType,
        signature: str | None = None,
        identity: Any = None,
        op: Any = DEFAULT_OP,
        post: Any = None,
        exclusive: bool = False,
        reverse: bool = False,
    ) -> None:
        super().__init__(function, signature, identity, op, post)
        self._is_exclusive = truth("exclusive", exclusive, caller())
        self._is_reverse = truth("reverse", reverse, caller())
        if exclusive and not self._combining.has_identity:
            message = f"{self.__name__} is exclusive, so its first result is the identity."
            raise error(ValueError, f"{message} Give it identity=.", caller())

    def __call__(self, *inputs: Any, axis: Any = -1, out: Any = None, stream: Any = None) -> Any:
        """Scan the broadcast inputs along `axis`, or with None along all elements in C order."""
        if out is None and stream is None:
            return self._call((0, axis), None, *inputs)
        return self._run((axis,), inputs, out, stream)

    def compile(
        self, *example_args: Any, arch: str | None = None, axis: Any = -1, out: Any = None
    ) -> Compiled:
        """Compile the scan for arguments like these. With `arch`, no GPU is needed."""
        outs = self._outs(out)
        return self._compile((len(outs), axis), example_args + outs, {}, arch)

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return *self._given, self._is_exclusive, self._is_reverse

    def _validated(self, settings: Any) -> tuple[int, int | None]:
        outs, axis = settings
        if isinstance(axis, tuple | list):
            raise error(TypeError, f"A scan runs along one axis, got axis={axis!r}.")
        return outs, None if axis is None else geometry.integers("axis", axis)[0]

    def _reported_step(self, plan: Plan) -> Step:
        return next(step for step in plan.steps if step.function is not look_back.clear)

    def _plan(self, situation: Situation) -> Plan:
        axis, call, builder = situation.settings[1], self._mapped_call(situation), ScanBuilder()
        shape, types = self._shape(call), self._types(call)
        axes = reduced_axes(None if axis is None else (axis,), len(shape))
        if axis is None:
            flat = StridedLayout.dense(shape).size
            targets = [
                target.laid_out(_unflattened(target.layout, shape))
                for target in call.targets(types.outputs, (), (flat,), None)
            ]
        else:
            targets = call.targets(types.outputs, shape, shape, range(len(shape)))
        items = call.mapped(builder, self._positions(situation.settings, shape, axes))
        totals, post = self._totals(call, builder, types, items), self._combining.post(types)
        outputs = [builder.call(post, totals, *output) for output in enumerate(types.outputs)]
        program = builder.build_scan(outputs, self._is_exclusive, self._is_reverse)
        call.planner.add(program, call.inference.operations, axes, [*builder.sources], targets)
        call.planner.plan.returns_tuple = types.returns_tuple
        return call.planner.plan

    def _combiners(
        self, types: ReductionTypes, has_warps: bool
    ) -> Iterator[tuple[Combiner, slice]]:
        for combiner, part in self._combining.combiners(types):
            if combiner.name == "sum" and not has_warps:
                # A CPU adds in order, which in float32 would stall at 2 ** 24 times an element.
                combiner = combiner._replace(types=(_doubled(combiner.types[0]),))
            yield combiner if self._is_exclusive else for_scanning(combiner), part

    def _totals(
        self, call: MappedCall, builder: ScanBuilder, types: ReductionTypes, items: list[int]
    ) -> list[int]:
        """The running totals of the function's results."""
        given, totals = result_types(call.inference, call.name)[0], []
        for combiner, part in self._combiners(types, call.situation.has_warps):
            totals += builder.reduce(combiner, items[part], given[part])
        totals = list(map(builder.assigned, totals, types.totals))
        if self._is_exclusive and combiner.neutral is None:
            identity = map(builder.constant, self._combining.value_of_nothing(call.name, types))
            holds_any = builder.holds_any(combiner)
            return [
                builder.apply(if_then_else, [holds_any, total, builder.assigned(value, dtype)])
                for total, value, dtype in zip(totals, identity, types.totals, strict=True)
            ]
        return totals


def _doubled(dtype: dtypes.DType) -> dtypes.DType:
    return dtypes.promote(dtype, dtypes.float64) if dtype.kind in "fc" else dtype


def _unflattened(flat: StridedLayout, shape: Shape) -> StridedLayout:
    strides = [flat.strides[0] * stride for stride in StridedLayout.dense(shape).strides]
    return StridedLayout.of(shape, strides, flat.offset)


@overload
def scan(
    signature: Callable[..., Any],
    /,
    identity: Any = None,
    *,
    op: Any = "sum",
    post: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
) -> Scan: ...
@overload
def scan(
    signature: str | None = None,
    identity: Any = None,
    *,
    op: Any = "sum",
    post: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
) -> Callable[[Callable[..., Any]], Scan]: ...
def scan(
    signature: Any = None,
    identity: Any = None,
    *,
    op: Any = DEFAULT_OP,
    post: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
) -> Any:
    """Make a scan from a function that maps each element.

    `op` is "sum", "prod", "min", "max", or an associative function of an earlier and a later value.
    `post` takes each running total. An `exclusive` scan leaves each element out of its own total,
    and starts with `identity`. A `reverse` scan starts at the end of the axis.
    """
    options = {"identity": identity, "op": op, "post": post}
    options |= {"exclusive": exclusive, "reverse": reverse}
    if callable(signature):
        return Scan(signature, None, **options)
    return functools.partial(Scan, signature=signature, **options)
