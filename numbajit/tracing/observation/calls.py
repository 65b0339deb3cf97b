"""Decides what each call in a body means: code to follow, an operation, or code out of sight."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from numbajit.cache.guards import MISSING, attribute_of
from numbajit.primitives.base import DeviceFunction
from numbajit.runtime.generated import LAUNCHER_FILE
from numbajit.tracing.capture.describing import is_layer
from numbajit.tracing.observation import attributes, builtin_calls, library_calls, modes
from numbajit.tracing.observation.categories import (
    APART,
    ATOM,
    CONTAINERS,
    DATA,
    FOLLOWED,
    LIBRARY,
    NAMED,
    OWN,
    TRACED,
    UNSEEN,
    category_of,
    is_python_class,
    origin_of,
)
from numbajit.tracing.observation.containers import natively_made
from numbajit.tracing.observation.escapes import call_unseen, described, unseen
from numbajit.tracing.observation.instrumentation import instrumented
from numbajit.tracing.observation.observer import Call, Observer
from numbajit.tracing.observation.operators import iterable
from numbajit.tracing.ops.stand_ins import BoundMethod

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_UNBOUND = types.MethodDescriptorType, types.WrapperDescriptorType
# These look at their caller's frame, so nothing may stand between.
_ON_FRAMES = {super, globals, locals, sys._getframe}
_EVALUATING = {eval, exec}


def resolve(observer: Observer, function: Any, args: Any, kwargs: dict[str, Any]) -> Call:
    """What to call in place of a function, and with what."""
    kind = type(function)
    if observer.trace is None:
        return function, args, kwargs
    if observer.futile:  # a stand-in that is left passes each operation on to its real value
        is_real = all(category_of(x) in (ATOM, DATA, NAMED) for x in (function, *args))
        is_real &= not kwargs and kind is not MethodType
        return (function, args, kwargs) if is_real else unseen(observer, function, args, kwargs)
    if kind is FunctionType:
        module = function.__globals__.get("__name__")
        origin = OWN if function.__code__.co_filename == LAUNCHER_FILE else origin_of(str(module))
        if origin == FOLLOWED or (origin == UNSEEN and args and is_layer(args[0])):
            return _followed(observer, function, args, kwargs)
        if origin == OWN and str(module).startswith(__name__.rpartition(".")[0]):
            return function, args, kwargs
        if origin == OWN and hasattr(function, "_untraced"):
            return resolve(observer, function._untraced, args, kwargs)
    elif kind is BoundMethod:
        return library_calls.call_method, (observer, function, *args), kwargs
    elif kind is MethodType and category_of(function.__self__) == TRACED:
        return library_calls.call_operator, (observer, function, *args), kwargs
    elif inner := _unwrapped(observer, function, args, kwargs):
        return resolve(observer, *inner)
    elif handler := _handler_of(function):
        return handler, (observer, function, *args), kwargs
    elif kind in (BuiltinFunctionType, type) and function in _ON_FRAMES:
        return function, args, kwargs
    elif kind is BuiltinFunctionType and function in _EVALUATING:
        observer.go_live(f"calls {function.__name__}()")
        return function, args, kwargs
    else:
        origin = origin_of(_module_of(function))
    if origin == LIBRARY:
        handler = modes.handler_of(observer, function, args, kwargs) or library_calls.call_library
        return handler, (observer, function, *args), kwargs
    if origin == OWN:
        return library_calls.call_own, (observer, function, *args), kwargs
    if origin == APART and all(category_of(x) in (ATOM, NAMED) for x in (*args, *kwargs.values())):
        observer.go_live(f"calls {described(function)}, which cannot be seen through")
        return function, args, kwargs
    return unseen(observer, function, args, kwargs)


def _followed(observer: Observer, function: FunctionType, args: Any, kwargs: Any) -> Call:
    code, defaults, named = function.__code__, function.__defaults__, function.__kwdefaults__
    if observer.is_watched(function):
        observer.read(function, "__code__", attribute_of)
        if defaults:
            observer.read(function, "__defaults__", attribute_of)
        if named:
            observer.read_contents(observer.read(function, "__kwdefaults__", attribute_of))
    copy = FunctionType(
        instrumented(code), function.__globals__, function.__name__, defaults, function.__closure__
    )
    if named:
        copy.__kwdefaults__ = named
    if code.co_flags & _RESUMABLE:
        return natively_made, (observer, copy, *args), kwargs
    return copy, args, kwargs


def _unwrapped(observer: Observer, function: Any, args: Any, kwargs: Any) -> Call | None:
    """The call that a method, a partial or a callable object comes down to."""
    kind = type(function)
    if kind is functools.partial:
        if observer.is_outside(function):
            observer.read_contents(function.keywords)
        return function.func, (*function.args, *args), function.keywords | kwargs
    if kind in (MethodType, BuiltinFunctionType, types.MethodWrapperType):
        return _unbound(observer, function, args, kwargs)
    if isinstance(function, DeviceFunction) and function._is_traced:
        return function.py_func, args, kwargs
    if kind is staticmethod:
        return function.__func__, args, kwargs
    if is_python_class(kind) and origin_of(str(kind.__module__)) not in (LIBRARY, OWN):
        method = attributes.member(observer, attributes.class_of(observer, function), "__call__")
        if type(method) is FunctionType:
            return method, (function, *args), kwargs
    return None


def _unbound(observer: Observer, method: Any, args: Any, kwargs: Any) -> Call | None:
    owner, name = method.__self__, getattr(method, "__name__", "")
    category = category_of(owner)
    if category == DATA and hasattr(type(owner), name):
        return attributes.load(observer, owner, name), args, kwargs
    if type(method) is MethodType:
        is_librarys = category in (ATOM, NAMED) and observer.is_plain(owner)
        is_librarys &= origin_of(_module_of(method)) in (LIBRARY, OWN)
        return None if is_librarys else (method.__func__, (owner, *args), kwargs)
    if (category == NAMED and type(method) is BuiltinFunctionType) or owner is None:
        return None
    for kind in type(owner).__mro__:
        # Through `super()` it may be any base's method.
        found = vars(kind).get(name)
        if isinstance(found, _UNBOUND) and found.__get__(owner) == method:
            return found, (owner, *args), kwargs
    return None


def _handler_of(function: Any) -> builtin_calls.Handler | None:
    kind = type(function)
    if kind in _UNBOUND:
        is_pythons = origin_of(function.__objclass__.__module__) in (FOLLOWED, UNSEEN)
        return builtin_calls.call_method if is_pythons else None
    if kind is not BuiltinFunctionType and not isinstance(function, type):
        return builtin_calls.BY_TYPE.get(kind)
    if handler := builtin_calls.HANDLERS.get(function):
        return handler
    if kind is BuiltinFunctionType:
        if function.__module__ in ("math", "cmath"):
            return builtin_calls.on_numbers
        return _new if function.__name__ == "__new__" else None
    if not is_python_class(function):
        return builtin_calls.holding if issubclass(function, BaseException) else None
    return _construct if origin_of(str(function.__module__)) == FOLLOWED else None


def _module_of(function: Any) -> str:
    """A library's wrapper, such as `jax.jit`'s, carries the module of what it wraps."""
    own = str(type(function).__module__)
    if origin_of(own) in (LIBRARY, OWN):
        return own
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    kind = owner if isinstance(owner, type) else type(owner)
    return str(getattr(function, "__module__", None) or kind.__module__)


def _new(observer: Observer, function: Any, kind: type, /, *args: Any, **kwargs: Any) -> Any:
    """A compiled `__new__`."""
    base = function.__self__
    if base is tuple:
        return function(kind, *(iterable(observer, items) for items in args))
    if base in (object, types.SimpleNamespace, *CONTAINERS) or issubclass(base, BaseException):
        return natively_made(observer, function, kind, *args, **kwargs)
    return call_unseen(observer, function, (kind, *args), kwargs)


def _construct(observer: Observer, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    new = attributes.member(observer, kind, "__new__")
    if new is not vars(object)["__new__"]:
        made = observer.call(new, kind, *args, **kwargs)
    elif kind.__init__ is object.__init__:
        made = natively_made(observer, kind, *args, **kwargs)
    else:
        made = natively_made(observer, new, kind)
    initialise = attributes.member(observer, type(made), "__init__")
    if isinstance(made, kind) and initialise not in (MISSING, object.__init__):
        observer.call(
            attributes.bound(observer, initialise, made, type(made), "__init__"), *args, **kwargs
        )
    return made
