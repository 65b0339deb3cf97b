"""Lets plain `numba.cuda` code call our overloads and device functions, under our typing rules."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from numbajit.cache.origins import package_of
from numbajit.compiler.frontend.calls import function_value
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.exceptions import NeverReturns
from numbajit.compiler.frontend.values import Value
from numbajit.compiler.ir.graph import Raise, Return, Variable
from numbajit.compiler.numba_bridge import boundary, cudf_masked, environment, foreign, pipeline
from numbajit.compiler.numba_bridge.numba_cuda import (
    ConfigStack,
    callconv,
    dispatcher,
    errors,
    templates,
    types,
)
from numbajit.config import Options
from numbajit.errors import Error
from numbajit.request import LaunchFacts

_LIBRARIES = "builtins", "math", "cmath", "operator", "_operator", "numpy", "numba"


class _DeviceUnit:
    def __init__(self, function: FunctionType, argument_types: tuple[Any, ...]) -> None:
        self.function = function
        self.argument_types = argument_types
        self.return_type = types.none
        self.evaluator = Evaluator(Options(), LaunchFacts())
        self.graph = self.evaluator.builder.graph

    def evaluate(self) -> None:
        builder, arguments = self.evaluator.builder, []
        for type_ in self.argument_types:
            parameters = [Variable(flat) for flat in boundary.flat_types(type_)]
            self.graph.parameters.extend(parameters)
            arguments.append(boundary.rebuild(builder, type_, iter(parameters)))
        with contextlib.suppress(NeverReturns):
            result = self._call(arguments)
            self.return_type = boundary.numba_type(result)
            operands = boundary.flatten(builder, result, self.return_type)
            builder.block.terminator = Return(operands)

    def _call(self, arguments: list[Value]) -> Value:
        # Numba has already gathered keywords, defaults and `*args` into one value each.
        call = functools.partial(self.evaluator.inline, function_value(self.function))
        flags = [flag for argument in arguments for flag in cudf_masked.flags_in(argument)]
        if not flags or self.function in cudf_masked.NULL_RULES.values():
            return call(arguments)
        # What lies under a null could make the function raise, or loop for ever.
        builder = self.evaluator.builder
        for flag in flags:
            builder.block, on_null = builder.branch(builder.number(flag).operand)
            on_null.terminator = Return([])
        return cudf_masked.with_masks(
            call(list(map(cudf_masked.values_of, arguments))), cudf_masked.VALID
        )

    def arguments(self, context: Any, builder: Any, given: Sequence[Any]) -> list[Any]:
        pairs = zip(self.argument_types, given, strict=True)
        return [flat for pair in pairs for flat in boundary.unpack(context, builder, *pair)]

    def finish(self, context: Any, builder: Any, end: Return | Raise, operands: list[Any]) -> None:
        convention = context.fndesc.call_conv
        if cudf_masked.may_hold_null(self.return_type) and (isinstance(end, Raise) or not operands):
            # cuDF's kernels drop an exception, and would pass off unwritten memory as the result.
            value = context.get_constant_null(self.return_type)
        elif isinstance(end, Raise):
            convention.return_user_exc(builder, end.site.kind, (end.site.message,))
            return
        else:
            value = boundary.pack(context, builder, self.return_type, iter(operands))
        convention.return_value(builder, context.get_return_value(builder, self.return_type, value))


class Dispatcher(dispatcher.CUDADispatcher):
    def __init__(self, function: FunctionType) -> None:
        super().__init__(function, {"device": True})

    def compile_device(self, args: tuple[Any, ...], return_type: Any = None) -> Any:
        if args not in self.overloads:
            capability = ConfigStack().top().compute_capability
            try:
                unit = _DeviceUnit(self.py_func, args)
                result = pipeline.run(unit, callconv.CUDACallConv, capability)
            except Error as problem:
                raise errors.TypingError(str(problem)) from None
            self.overloads[args] = result
            result.target_context.insert_user_function(
                result.entry_point, result.fndesc, [result.library]
            )
        return self.overloads[args]


def register_overload(key: Any, definition: Callable[..., Any], prefer_literal: bool) -> None:
    """What Numba's `overload` does, but the implementation is compiled by our pipeline."""
    if prefer_literal:
        foreign.PREFER_LITERAL.add(definition)
    is_a_librarys = package_of(key) in _LIBRARIES or type(key).__name__ == "ufunc"
    if is_a_librarys and foreign.function_type_of(key) is not None:
        return  # other people's kernels keep Numba's own meaning
    template = templates.make_overload_template(
        key,
        _seeing_through_masks(key, definition),
        {},
        strict=False,
        inline="never",
        prefer_literal=prefer_literal,
        target="cuda",
    )
    template._get_jit_decorator = lambda self: lambda **options: Dispatcher
    templates.infer_global(key, types.Function(template))


def _seeing_through_masks(key: Any, definition: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(definition)
    def choose(*given: Any, **named: Any) -> Any:
        if key in cudf_masked.NULL_RULES and any(
            map(cudf_masked.may_hold_null, (*given, *named.values()))
        ):
            return cudf_masked.NULL_RULES[key]
        bare = {name: cudf_masked.bare_type(type_) for name, type_ in named.items()}
        return definition(*map(cudf_masked.bare_type, given), **bare)

    return choose


def type_of_global(key: Any) -> Any:
    return environment.typing_context().resolve_value_type(key)
