"""What a traced body gets in place of modules, library functions, objects and containers.

Each hands what is read through it to `Namespaces.seen`, and so leads on to further proxies.
"""

from __future__ import annotations

import builtins
import dis
import functools
import inspect
import sys
from collections.abc import ItemsView, Iterator, ValuesView
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from numbajit import pytree
from numbajit.tracing.capture.values import Proxy, unwrapped

if TYPE_CHECKING:
    from numbajit.tracing.capture.namespaces import Namespaces

_BUILTINS = frozenset({"float", "int", "complex", "print", "isinstance", "type"})
# Python looks these up on the proxy's class, and they must stay its own.
_NOT_FORWARDED = {"__new__", "__init__", "__del__", "__class__", "__getattribute__", "__getattr__"}
_NOT_FORWARDED |= {"__setattr__", "__delattr__", "__init_subclass__", "__class_getitem__"}
_NOT_FORWARDED |= {"__subclasshook__", "__get__", "__set__", "__set_name__"}


def _parts(proxy: Proxy) -> tuple[Namespaces, Any]:
    return object.__getattribute__(proxy, "_namespaces"), unwrapped(proxy)


class Module(Proxy):
    def __getattr__(self, name: str) -> Any:
        return self._namespaces.seen(getattr(self._real, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real, name, self._namespaces.assigned(getattr(self._real, name, None), value))

    def __eq__(self, other: object) -> bool:
        return bool(self._real == unwrapped(other))

    def __hash__(self) -> int:
        return hash(self._real)


class Function(Module):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._namespaces.call(self._real, args, kwargs)


class _Object(Proxy):
    """Its methods and properties run on the proxy, and what they read is guarded."""

    def __getattribute__(self, name: str) -> Any:
        namespaces, real = _parts(self)
        member = inspect.getattr_static(real, name, None)
        if isinstance(member, property) and isinstance(member.fget, FunctionType):
            return namespaces.seen(member.fget)(self)
        value = getattr(real, name)
        if not callable(value) or getattr(value, "__self__", None) is not real:
            namespaces.note_read(real, name, value)
            return namespaces.seen(value)
        if isinstance(value, MethodType):
            return MethodType(namespaces.seen(value.__func__), self)
        return functools.partial(_call_builtin_method, namespaces, value)

    def __setattr__(self, name: str, value: Any) -> None:
        namespaces, real = _parts(self)
        setattr(real, name, namespaces.assigned(getattr(real, name, None), value))

    def __delattr__(self, name: str) -> None:
        delattr(unwrapped(self), name)


def _call_builtin_method(namespaces: Namespaces, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if method.__name__ == "__setitem__":
        container, (key, value) = method.__self__, args
        old = container.get(key) if isinstance(container, dict) else container[key]
        return method(key, namespaces.assigned(old, value))
    result = method(*map(unwrapped, args), **kwargs)
    if isinstance(result, Iterator):
        return map(namespaces.seen, result)
    if isinstance(result, ItemsView | ValuesView):
        return list(map(namespaces.seen, result))
    if method.__name__ in ("copy", "__add__", "__or__"):
        return pytree.mapped(namespaces.seen, result)
    return namespaces.seen(result)


@functools.lru_cache(maxsize=256)
def _class_for(kind: Any) -> type:
    def forwarding(name: str) -> Any:
        return lambda self, /, *args, **kwargs: getattr(self, name)(*args, **kwargs)

    names = {name for base in kind.__mro__[:-1] for name in vars(base)} - _NOT_FORWARDED
    special = (name for name in names if name.startswith("__") and callable(getattr(kind, name)))
    methods = {name: forwarding(name) for name in special}
    methods.setdefault("__hash__", lambda self: hash(unwrapped(self)))
    methods.setdefault("__eq__", lambda self, other: unwrapped(self) is unwrapped(other))
    return type(kind.__name__, (_Object,), methods)


def of_object(namespaces: Namespaces, real: Any) -> Any:
    kind: Any = type(real)
    return _class_for(kind)(namespaces, real)


def _super(namespaces: Namespaces, *given: Any) -> Any:
    frame = sys._getframe(1)
    kind, owner = given or (
        frame.f_locals["__class__"],
        frame.f_locals[frame.f_code.co_varnames[0]],
    )
    found = super(kind, owner)
    return _Super(namespaces, found) if issubclass(type(owner), Proxy) else found


class _Super(Proxy):
    def __getattribute__(self, name: str) -> Any:
        namespaces, real = _parts(self)
        return namespaces.seen(getattr(real, name))


class Globals(dict[str, Any]):
    """It holds only what the body assigns."""

    def __init__(self, namespaces: Namespaces, real: dict[str, Any]) -> None:
        super().__init__({key: real[key] for key in ("__name__", "__builtins__") if key in real})
        self.namespaces, self.real = namespaces, real

    def __missing__(self, name: str) -> Any:
        if name in self.real:
            return self.namespaces.seen(self.real[name])
        if name == "super":
            return functools.partial(_super, self.namespaces)
        frame = sys._getframe(1)
        opcode, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
        # In `dtype=float` it must stay the class. The lowest bit says that it is to be called.
        if name in _BUILTINS and opcode == dis.opmap["LOAD_GLOBAL"] and argument & 1:
            return Function(self.namespaces, getattr(builtins, name))
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return dict.__contains__(self, name) or name in self.real

    def get(self, name: str, default: Any = None) -> Any:
        return dict.get(self, name, self.real.get(name, default))
