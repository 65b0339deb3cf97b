"""Calls that a traced body makes through a proxy, perhaps with no stand-in among the arguments."""

from __future__ import annotations

from typing import Any

from numbajit import pytree
from numbajit.arrays.strided import memory_order
from numbajit.cache.origins import package_of
from numbajit.tracing.capture import breakpoints
from numbajit.tracing.capture.describing import is_array, is_random
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import Array, Held, Traced
from numbajit.tracing.ops import dispatch, operations

_FILLS = {"zeros": 0, "ones": 1, "empty": None}
_ON_TYPES = {
    "get_array_module",
    "result_type",
    "iscomplexobj",
    "isrealobj",
    "isscalar",
    "is_tensor",
}


def maps_over_trees(function: Any) -> bool:
    """These take any objects as leaves, so they can run on stand-ins."""
    return "tree" in str(getattr(function, "__module__", ""))


def reads_only_types(function: Any) -> bool:
    return function is isinstance or function is type or dispatch.name_of(function) in _ON_TYPES


def on_examples(trace: Trace, function: Any, args: Any, kwargs: Any) -> Any:
    def example(value: Any) -> Any:
        if isinstance(value, Held):
            return value._value
        if not isinstance(value, Array):
            return value
        if value._is_scalar:
            return value._dtype.to_numpy().type(0)
        library, shape = trace.dialect.library, (1,) * len(value._shape)
        device = next(iter(trace.memory.given_views.values())).device
        return library.finish(library.allocator(value._dtype, shape, range(len(shape)), device)())

    return function(*map(example, args), **kwargs)


def call(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    leaves = list(pytree.leaves((args, kwargs)))
    with trace:
        has_stand_ins = any(isinstance(trace.own(leaf), Traced) for leaf in leaves)
        if function is print and has_stand_ins:
            return breakpoints.effect(trace, print, *pytree.mapped(trace.own, (args, kwargs)))
        if has_stand_ins or is_random(function):
            return dispatch.call_function(trace, function, args, kwargs)
        if package_of(function) in ("builtins", "math", "cmath"):
            return function(*args, **kwargs)
        return _create(trace, dispatch.name_of(function), function, args, kwargs)


def _create(trace: Trace, name: str, function: Any, args: Any, kwargs: Any) -> Any:
    """A new array is made anew in each call, since the body may change or return it."""
    results = []

    def examine() -> Any:
        try:
            results.append(result := function(*args, **kwargs))
        except Exception:
            trace.recording.is_sound = False
            raise
        arrays = [leaf for leaf in pytree.leaves(result) if is_array(leaf)]
        if not arrays or not all(map(trace.is_like_arguments, arrays)):
            return None
        return trace.view_of(arrays[0], "It")._replace(owner=None)

    if (view := trace.recording.note(examine)) is None:
        return results[0] if results else function(*args, **kwargs)
    if name in _FILLS:
        order = memory_order(view.shape, [view.strides])
        return operations.filled(trace, view.shape, view.dtype, _FILLS[name], order)
    return breakpoints.library_call(trace, name, function, args, kwargs, *results)
