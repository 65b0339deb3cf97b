"""How much can be known of a value, by its type, and of some code, by its module."""

from __future__ import annotations

import collections
import enum
import functools
import importlib.machinery
import sys
import types
from typing import Any

from numbajit.cache.origins import is_installed_file, package_of
from numbajit.memo import remember
from numbajit.primitives.base import DeviceFunction
from numbajit.tracing.capture.describing import LIBRARIES, is_array, is_array_class, is_opaque
from numbajit.tracing.capture.values import Traced
from numbajit.tracing.ops.stand_ins import BoundMethod

# An immutable value; a stand-in; a function, class or module; a library's array or other data; a
# tuple or slice; a list, dict, set or deque; an instance of a Python class; one of Python's own
# iterators or views; and anything else, whose state cannot be seen.
ATOM, TRACED, NAMED, DATA, TUPLE, CONTAINER, OBJECT, ITERATOR, OTHER = range(9)
# Code that runs instrumented; an array library's; numbajit's; code that is out of sight but touches
# no array that it is not given; and code that may do anything.
FOLLOWED, LIBRARY, OWN, APART, UNSEEN = range(5)

CONTAINERS = collections.OrderedDict, dict, list, set, collections.deque
_MOST_TYPES = 4096
# Every class that is written in Python is on the heap, can be a base, and is not immutable.
_FLAGS, _PYTHON_CLASS = 1 << 8 | 1 << 9 | 1 << 10, 1 << 9 | 1 << 10
_ATOMS = {bool, int, float, complex, str, bytes, range, frozenset}
_ATOMS |= {types.NoneType, types.EllipsisType, types.NotImplementedType, types.UnionType}
_LIBRARY_ATOMS = {"dtype", "device", "layout", "memory_format", "finfo", "iinfo"}
_NAMED = type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType
_VIEWS = collections.abc.KeysView, collections.abc.ValuesView, collections.abc.ItemsView
_FOLLOWED_MODULES = {"torch.nn.modules", "torch.utils._contextlib", "_collections_abc", "os", "abc"}
_FOLLOWED_MODULES |= {"collections", "contextlib", "dataclasses", "enum", "functools", "typing"}
_FOLLOWED_MODULES |= {"types"}
# `torch.func.functional_call` only swaps a module's parameters around a call of it.
_FOLLOWED_MODULES |= {"torch._functorch.functional_call", "torch.nn.utils.stateless"}
_FOLLOWED_MODULES |= {"torch.nn.utils._named_member_accessor"}
_APART = {"random", "_random", "time", "datetime", "logging", "warnings", "_warnings", "re"}


def is_python_class(kind: type) -> bool:
    return kind.__flags__ & _FLAGS == _PYTHON_CLASS


def is_atom_class(kind: type) -> bool:
    numpy = sys.modules["numpy"]
    if package_of(kind) not in (*LIBRARIES, "ml_dtypes"):
        return kind in _ATOMS
    is_scalar = issubclass(kind, numpy.generic | numpy.dtype) and not issubclass(kind, numpy.void)
    return is_scalar or kind.__name__ in _LIBRARY_ATOMS


def _classified(value: Any) -> int:
    kind = type(value)
    origin = origin_of(str(kind.__module__))
    is_foreign = origin == LIBRARY
    if issubclass(kind, Traced):
        return TRACED
    if kind is BoundMethod:
        return OTHER
    is_own = origin == OWN and not issubclass(kind, tuple | types.ModuleType | BaseException)
    if is_atom_class(kind) or (is_own and not is_array_class(kind)):
        return ATOM
    if issubclass(kind, _NAMED) or (is_foreign and callable(value)):
        return NAMED
    if issubclass(kind, tuple | slice):
        return TUPLE
    if issubclass(kind, CONTAINERS):
        return CONTAINER
    if is_array_class(kind) or (is_foreign and (is_array(value) or is_opaque(value))):
        return DATA
    bases = [base for base in kind.__mro__[:-1] if base is not types.SimpleNamespace]
    if not is_foreign and (issubclass(kind, enum.Enum) or all(map(is_python_class, bases))):
        return OBJECT
    is_pythons = kind.__module__ in ("builtins", "itertools", "collections", "_collections")
    return (
        ITERATOR if is_pythons and issubclass(kind, (collections.abc.Iterator, *_VIEWS)) else OTHER
    )


_CATEGORIES: dict[type, int] = {}


def category_of(value: Any) -> int:
    try:
        return _CATEGORIES[type(value)]
    except KeyError:
        remember(_CATEGORIES, type(value), category := _classified(value), _MOST_TYPES)
        return category


@functools.lru_cache(maxsize=4096)
def origin_of(module: str) -> int:
    """Packages with compiled parts, such as pandas, would only hand stand-ins on to those."""
    package = module.partition(".")[0]
    if any(f"{module}.".startswith(f"{followed}.") for followed in _FOLLOWED_MODULES):
        return FOLLOWED
    if package in (*LIBRARIES, "ml_dtypes", "numbajit"):
        return OWN if package == "numbajit" else LIBRARY
    if package in sys.stdlib_module_names:
        return APART if package in _APART else UNSEEN
    files = [
        str(vars(loaded).get("__file__"))
        for name, loaded in list(sys.modules.items())
        if name.partition(".")[0] == package and isinstance(loaded, types.ModuleType)
    ]
    endings = tuple(importlib.machinery.EXTENSION_SUFFIXES)
    is_compiled = any(is_installed_file(file) and file.endswith(endings) for file in files)
    return UNSEEN if is_compiled else FOLLOWED


def wrapped_by(value: Any) -> tuple[Any, ...]:
    """The objects behind a value that itself never changes, as a list is behind its `pop`.

    The body may have made them, even where the value is not known to be its own.
    """
    if (kind := type(value)) is types.MethodType:
        return value.__func__, value.__self__
    if kind in (types.BuiltinMethodType, types.MethodWrapperType, super):
        return (value.__self__,)
    if kind is frozenset:
        return tuple(value)
    if kind is BoundMethod:
        return value.leading
    if not (issubclass(kind, DeviceFunction) and value._is_traced):
        return ()
    is_function = type(function := value.py_func) is types.FunctionType
    return (vars(function).get("_wraps", function) if is_function else function,)


def base_of(container: Any) -> Any:
    """The builtin class whose methods reach a container's items, whatever a subclass overrides."""
    return next(base for base in CONTAINERS if issubclass(type(container), base))


def items_of(container: Any) -> tuple[Any, ...]:
    """A dict gives its keys and then its values."""
    if (kind := type(container)) is list:
        return tuple(container)
    if issubclass(kind, dict):
        base = kind if kind is dict else base_of(container)
        return *base.keys(container), *base.values(container)
    return tuple(base_of(container).__iter__(container))


def refill(container: Any, items: tuple[Any, ...]) -> None:
    """Give a container what `items_of` is to find in it."""
    (base := base_of(container)).clear(container)
    if issubclass(base, dict):
        for key, value in zip(items, items[len(items) // 2 :], strict=False):
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, items)
