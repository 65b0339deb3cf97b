"""Calls of the array libraries, and of numbajit itself."""

from __future__ import annotations

import functools
import re
import sys
from types import FunctionType
from typing import Any

from numbajit import pytree
from numbajit.cache.guards import Guard
from numbajit.primitives.base import Primitive
from numbajit.primitives.casts import ScalarType
from numbajit.runtime.generated import LAUNCHER_FILE
from numbajit.runtime.kernel import Kernel
from numbajit.tracing.capture.breakpoints import RESHAPING
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.observation import attributes
from numbajit.tracing.observation.categories import (
    ATOM,
    DATA,
    NAMED,
    TRACED,
    category_of,
    is_atom_class,
)
from numbajit.tracing.observation.containers import natively_made
from numbajit.tracing.observation.escapes import call_reshaping, call_unseen
from numbajit.tracing.observation.observer import Observer, outside_form, parts_of
from numbajit.tracing.ops import dispatch
from numbajit.tracing.ops.stand_ins import BoundMethod

_ON_TYPES = {"get_array_module", "result_type", "iscomplexobj", "isrealobj", "isscalar"}
_ON_TYPES |= {"is_tensor", "_has_torch_function_unary", "_has_torch_function_variadic"}
# Given no array, these depend on their arguments alone.
_PURE = {"prod", "sum", "min", "max", "round", "clip", "isclose", "ndim", "shape", "size", "Size"}
_PURE |= {"issubdtype", "isdtype", "promote_types", "can_cast", "broadcast_shapes", "errstate"}
_PURE |= {"_log_api_usage_once", "_assert", "normalize_axis_index", "normalize_axis_tuple"}
_TREE_MODULE = re.compile(r"(jax|torch)\..*tree")
_QUERIES = "is_", "get_", "_is_", "_get_"
# These change settings that the calls after them depend on.
_SETTERS = "set_", "seterr", "_set_", "update", "use"


def call_library(observer: Observer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    name, trace = dispatch.name_of(function), observer.trace
    if name in _ON_TYPES:
        return function(*(attributes.example_of(observer, x) for x in args), **kwargs)
    if _TREE_MODULE.match(str(getattr(function, "__module__", ""))):
        return _over_trees(observer, function, args, kwargs)
    if "out" in kwargs and (empty := _to_be_resized(observer, kwargs["out"])):
        return call_reshaping(observer, function, args, kwargs, empty, "out=")
    is_setting = name.startswith(_SETTERS) or _is_context(type(getattr(function, "__self__", None)))
    if (
        is_setting
        or type(function).__hash__ is None  # an object with state, such as a polynomial
        or _changes_a_list(name, (*args, *kwargs.values()))
        or not observer.is_plain((args, *kwargs.values()))
    ):
        return call_unseen(observer, function, args, kwargs)
    if not _has_data((args, kwargs)):
        if name.startswith(_QUERIES) and not kwargs and category_of(function(*args)) == ATOM:
            return _queried(observer, function, args)
        if _is_pure(function, name) and not _has_data(made := function(*args, **kwargs)):
            observer.fresh.add(id(made))
            return made
        if isinstance(function, type) and (_is_context(function) or _has(function, "__call__")):
            return call_unseen(observer, function, args, kwargs)
    return _as_made(observer, dispatch.call_function(trace, function, args, kwargs))


def _to_be_resized(observer: Observer, out: Any) -> list[ArrayTracer]:
    """PyTorch gives an `out=` without elements the result's shape."""
    is_torch = observer.trace.dialect.module_name == "torch"
    given = map(observer.seen, pytree.leaves(out) if is_torch else ())
    return [x for x in given if isinstance(x, ArrayTracer) and 0 in x._shape]


def _changes_a_list(name: str, given: tuple[Any, ...]) -> bool:
    """A replayed call gets copies of its lists, so one that changes them cannot be replayed."""
    changes = name == "shuffle" or name.endswith(("_object", "_object_list"))
    return changes and any(type(value) in (list, dict) for value in given)


def _is_context(kind: type) -> bool:
    return _has(kind, "__enter__")


def _has(kind: type, name: str) -> bool:
    return any(name in vars(base) for base in kind.__mro__)


def _has_data(nest: Any) -> bool:
    return any(category_of(leaf) in (TRACED, DATA) for leaf in pytree.leaves(nest))


def _is_pure(function: Any, name: str) -> bool:
    if isinstance(function, type) and is_atom_class(function):
        return name != "datetime64"  # which reads the clock
    modules = map(sys.modules.get, ("numpy", "scipy.special"))
    is_ufunc = type(function).__name__ == "ufunc"
    if is_ufunc and any(getattr(module, name, None) is function for module in modules):
        return True
    return name in _PURE and category_of(getattr(function, "__self__", None)) in (ATOM, NAMED)


def _queried(observer: Observer, function: Any, args: tuple[Any, ...]) -> Any:
    value = function(*args)
    observer.guard(Guard(function, args, value, _answer, is_computed=True))
    return value


def _answer(function: Any, args: tuple[Any, ...]) -> Any:
    return function(*args)


def _over_trees(observer: Observer, function: Any, args: Any, kwargs: Any) -> Any:
    """The functions on pytrees take any objects as leaves, so they can run on stand-ins."""
    if not all(callable(x) or observer.is_plain(x) for x in (*args, *kwargs.values())):
        return call_unseen(observer, function, args, kwargs)
    result = function(*(_followed(observer, x) for x in args), **kwargs)
    is_traced = any(category_of(leaf) == TRACED for leaf in pytree.leaves(result))
    return _as_made(observer, result) if is_traced else result


def _followed(observer: Observer, value: Any) -> Any:
    return functools.partial(observer.call, value) if callable(value) else value


def call_method(observer: Observer, method: BoundMethod, /, *args: Any, **kwargs: Any) -> Any:
    """A call of a stand-in's method."""
    given = *args, *kwargs.values()
    owner = method.leading[0]
    # What uses a view must from now on use the very tensor that has the hook.
    is_hooked = method.name in ("register_hook", "retain_grad")
    if isinstance(owner, ArrayTracer) and (
        method.name in RESHAPING or (is_hooked and owner._views)
    ):
        given, means = (*method.leading, *args), f".{method.name}"
        return call_reshaping(observer, method.real, given, kwargs, given[:1], means)
    if given and (_changes_a_list(method.name, given) or not observer.is_plain(given)):
        reason = f"gives .{method.name}() something that cannot be seen through"
        return call_unseen(observer, method.real, (*method.leading, *args), kwargs, reason)
    return _as_made(observer, method(*args, **kwargs))


def call_operator(observer: Observer, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call of a stand-in's special method by its name, as in `x.__iadd__(y)`."""
    if not observer.is_plain((*args, *kwargs.values())):
        observer.go_live(f"gives {method.__name__}() something that cannot be seen through")
    return method(*map(observer.seen, args), **kwargs)


def _as_made(observer: Observer, result: Any) -> Any:
    """The lists and dicts in a result that an operation has built are the body's own."""
    if type(result) in (list, dict, tuple):
        observer.fresh.add(id(result))
        for part in parts_of(result):
            _as_made(observer, part)
    return outside_form(result)


def call_own(observer: Observer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Kernels and primitives find the trace through the stand-ins among their arguments."""
    if when_traced := getattr(function, "_when_traced", None):
        return when_traced(observer, *args, **kwargs)
    if isinstance(function, Primitive) and function.__name__ in ("for_loop", "while_loop"):
        return function.__wrapped__(*(_followed(observer, x) for x in args), **kwargs)
    given, is_launch = (*args, *kwargs.values()), _is_launch(function)
    if not _has_data(given):
        if not is_launch and getattr(function, "__name__", "") != "benchmark":
            return natively_made(observer, function, *args, **kwargs)
        return call_unseen(observer, function, args, kwargs)
    # A kernel guards what its compile-time functions read.
    is_plain = all(type(x) is FunctionType or observer.is_plain(x) for x in given)
    if is_plain and (is_launch or isinstance(function, Primitive | ScalarType)):
        args, kwargs = pytree.mapped(observer.seen, (args, kwargs))
        return function(*args, **kwargs)
    return call_unseen(observer, function, args, kwargs)


def _is_launch(function: Any) -> bool:
    if type(function) is FunctionType:
        return function.__code__.co_filename == LAUNCHER_FILE
    is_dispatch = getattr(function, "__func__", None) is Kernel._dispatch
    return is_dispatch or isinstance(function, Kernel)
