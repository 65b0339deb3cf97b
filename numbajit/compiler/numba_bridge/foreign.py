"""Calls into code that Numba types and lowers: intrinsics, and other libraries' extensions."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numbajit.compiler.frontend.values import Array, Opaque, Tuple, Value, constant, describe
from numbajit.compiler.ir.graph import Call
from numbajit.compiler.numba_bridge import boundary
from numbajit.compiler.numba_bridge.environment import typing_context
from numbajit.compiler.numba_bridge.numba_cuda import (
    NUMBA_ERRORS,
    cuda,
    cuda_target,
    extending,
    types,
)
from numbajit.errors import Error, error
from numbajit.primitives.base import bind

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator

# The overload definitions that want to see literal types first.
PREFER_LITERAL: set[Callable[..., Any]] = set()
_ALLOCATORS = (
    "zeros",
    "ones",
    "empty",
    "full",
    "array",
    "asarray",
    "arange",
    "list",
    "dict",
    "set",
)
_COUNTERPARTS = {
    "cuda.shared.array": "shared_memory",
    "cuda.local.array": "local_memory",
    "cuda.atomic.and_": "atomic_and",
    "cuda.atomic.or_": "atomic_or",
    "cuda.atomic.compare_and_swap": "atomic_cas",
}


class Intrinsic(extending._Intrinsic):
    """A Numba intrinsic that our own pipeline calls directly, without Numba's template search."""

    def __init__(self, definition: Callable[..., Any], prefer_literal: bool, pure: bool) -> None:
        super().__init__(definition.__name__, definition, prefer_literal, target="cuda")
        self.pure = pure
        self.parameters = inspect.signature(definition)
        self._register()


@contextlib.contextmanager
def plain_errors(name: str) -> Iterator[None]:
    """Shorten Numba's errors to one of ours."""
    try:
        yield
    except NUMBA_ERRORS as problem:
        lines = [line for line in str(problem).splitlines() if line.strip()]
        reason = next((line for line in lines if "pipeline (step" not in line), "")
        if reason.startswith("No implementation of function"):
            reason = "Numba has no implementation for arguments of these types."
        raise error(TypeError, f"{name}(): {reason.strip()}") from None


def no_match(name: str, arguments: Sequence[Value]) -> Error:
    given = ", ".join(map(describe, arguments))
    return error(TypeError, f"{name}() does not work on arguments of these types: {given}.")


def unsupported(target: Any) -> Error:
    name = getattr(target, "__name__", type(target).__name__)
    advice = "Compute it outside the kernel and pass the result, or write it as a loop."
    is_numbas = getattr(target, "__module__", None) == "numba.cuda.stubs"
    if name.removesuffix("_like") in _ALLOCATORS and not is_numbas:
        advice = (
            "They cannot allocate: use jit.local_memory(shape, dtype), or pass an array as an "
            "argument."
        )
    elif "random" in f"{getattr(target, '__module__', '')} {type(getattr(target, '__self__', 0))}":
        advice = "Use jit.random.uniform(seed, counter), or its normal() or bits()."
    elif is_numbas:
        name = f"cuda.{target.__qualname__}"
        ours = _COUNTERPARTS.get(name, name.removeprefix("cuda.").replace(".", "_"))
        if hasattr(sys.modules["numbajit"], ours):
            advice = f"Use jit.{ours}() instead."
    elif name == "format":
        advice = "Write an f-string."
    return error(TypeError, f"Kernels cannot call {name}(). {advice}")


def call_intrinsic(
    evaluator: Evaluator,
    intrinsic: Intrinsic,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    name, definition = intrinsic._name, intrinsic._defn
    arguments = _positional(name, intrinsic.parameters, [None, *arguments], keywords)[1:]
    for literally in (intrinsic._prefer_literal, not intrinsic._prefer_literal):
        given = [boundary.numba_type(value, literally) for value in arguments]
        with plain_errors(name):
            found = definition(typing_context(), *given)
        if found is not None:
            signature, codegen = found
            return _emit(
                evaluator,
                Call(lambda c, b, values: codegen(c, b, signature, values), intrinsic.pure, name),  # noqa: B023
                signature,
                arguments,
                given,
            )
    raise no_match(name, arguments)


def _positional(
    name: str, signature: inspect.Signature, arguments: Sequence[Any], keywords: Mapping[str, Value]
) -> list[Any]:
    bound = bind(name, signature, arguments, keywords)
    bound.apply_defaults()
    values = [*bound.args, *bound.kwargs.values()]
    return [value if isinstance(value, Value) else constant(value) for value in values]


def function_type_of(target: Any) -> Any:
    try:
        return typing_context().resolve_value_type(target)
    except (ValueError, *NUMBA_ERRORS):
        return None


def call(
    evaluator: Evaluator, target: Any, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    if (function_type := function_type_of(target)) is None:
        raise unsupported(target)
    name = getattr(target, "__name__", "this call")
    evaluator.used_foreign_code = True
    # A device function is compiled once for each literal that it is shown.
    literally = not isinstance(function_type, types.Dispatcher)
    given = tuple(boundary.numba_type(value, literally) for value in arguments)
    named = {key: boundary.numba_type(value, literally) for key, value in keywords.items()}
    with plain_errors(name):
        signature = cuda_target.typing_context.resolve_function_type(function_type, given, named)
    if signature is None:
        raise no_match(name, arguments)
    if signature.pysig is not None:
        arguments = _positional(name, signature.pysig, arguments, keywords)
        given = tuple(boundary.numba_type(value, literally) for value in arguments)

    def codegen(context: Any, builder: Any, values: list[Any]) -> Any:
        with plain_errors(name):
            return context.get_function(function_type, signature)(builder, values)

    return _emit(evaluator, Call(codegen, False, name), signature, arguments, given)


def attribute(evaluator: Evaluator, owner: Value | None, name: str) -> Value | None:
    """An attribute that Numba knows: of a value, or with no owner of the `numba.cuda` module."""
    owner_type = boundary.numba_type(owner) if owner else types.Module(cuda)
    result = typing_context().resolve_getattr(owner_type, name)
    if result is None or isinstance(result, types.Callable):
        return None
    evaluator.used_foreign_code = True

    def codegen(context: Any, builder: Any, values: list[Any]) -> Any:
        held = values[0] if values else context.get_dummy_value()
        return context.get_getattr(owner_type, name)(context, builder, owner_type, held, name)

    owners, given = ([owner], [owner_type]) if owner else ([], [])
    return _emit(evaluator, Call(codegen, False, name), result(*given), owners, given)


def overloaded_member(owner: Value, name: str) -> tuple[Callable[..., Any], bool] | None:
    """The definition that Numba has for an attribute, and whether that is a method.

    Numba's stock methods of arrays and numbers do not count: many allocate, or type wrongly.
    """
    templates = typing_context()._get_attribute_templates(boundary.numba_type(owner))
    for template in reversed(list(templates)):
        if getattr(template, "_attr", None) == name:
            is_stock = (template._overload_func.__module__ or "").partition(".")[0] == "numba"
            if isinstance(owner, Opaque) or not is_stock:
                return template._overload_func, template.is_method
    return None


def is_special_register(module: Any, name: str) -> bool:
    return module is cuda and (
        (types.Module(cuda), name) in cuda_target.target_context.nonconst_module_attrs
    )


def _emit(
    evaluator: Evaluator,
    call: Call,
    signature: Any,
    arguments: Sequence[Value],
    given: Sequence[Any],
) -> Value:
    """Append a call whose `emit` takes and returns Numba's values, not flat ones."""
    builder, result = evaluator.builder, signature.return_type
    operands = []
    for value, type_ in zip(arguments, given, strict=True):
        operands += boundary.flatten(builder, value, type_)
    arrays = [array for value in arguments for array in _arrays_in(value)]
    buffers = frozenset().union(*(array.buffers for array in arrays))
    allocations = frozenset().union(*(array.allocations for array in arrays))
    if not call.pure:
        evaluator.written.update(*(array.buffers for array in arrays if not array.readonly))
        evaluator.lends_arrays |= not all(array.hidden for array in arrays)

    def emit(context: Any, llvm_builder: Any, flat: list[Any]) -> list[Any]:
        remaining = iter(flat)
        values = []
        for type_, wanted in zip(given, signature.args, strict=True):
            value = boundary.pack(context, llvm_builder, type_, remaining)
            is_default = isinstance(wanted, types.Omitted)
            values.append(value if is_default else context.cast(llvm_builder, value, type_, wanted))
        return boundary.unpack(
            context, llvm_builder, result, call.emit(context, llvm_builder, values)
        )

    results = builder.emit("call", operands, boundary.flat_types(result), call._replace(emit=emit))
    value = boundary.rebuild(builder, result, iter(results))
    for view in _arrays_in(value):
        view.buffers, view.allocations = buffers, allocations
    return value


def _arrays_in(value: Value) -> Iterator[Array]:
    if isinstance(value, Array):
        yield value
    elif isinstance(value, Tuple):
        for item in value.items:
            yield from _arrays_in(item)
