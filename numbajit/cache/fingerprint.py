"""Digests a function and all that it reaches, and notes which names must not be rebound."""

from __future__ import annotations

import builtins
import enum
import functools
import hashlib
import struct
import sys
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.cache.guards import MISSING, Guard, attribute_of, current_value
from numbajit.cache.origins import CALENDARS, STABLE, is_calendar_value, is_installed, package_of
from numbajit.cache.reads import reads_of
from numbajit.errors import is_ours
from numbajit.primitives.base import OVERLOADS, DeviceFunction, Primitive, StandIn, find_by_name
from numbajit.primitives.control import UNROLL_ATTRIBUTE
from numbajit.primitives.overloads import (
    ARRAY_METHODS,
    USERS_MEMBERS,
    is_intrinsic,
    users_overloads,
)
from numbajit.primitives.records import SPECIAL_METHODS, Record, fields_of
from numbajit.request import Static

# An overload's typing function is ordinary Python, and through these it could read anything.
_UNPREDICTABLE = frozenset({"open", "input", "eval", "exec", "globals", "__import__"})
# A walk that is this long, and only for the guards, has strayed into some large library.
_MANY_OBJECTS = 300
_PLAIN = (type(None), type(...), bool, int, str, bytes, range)


class Fingerprint(NamedTuple):
    # None if some value cannot be described, so that nothing may be cached.
    digest: str | None
    # Where the code is. It matters only to kernels that report lines.
    places: str
    guards: tuple[Guard, ...]


def fingerprint(value: Any, is_opaque: Callable[[FunctionType], bool]) -> Fingerprint:
    """`is_opaque` says which functions mean something other than their code."""
    return _finished(_Walk(is_opaque), value)


def guards_of(value: Any) -> tuple[Guard, ...]:
    walk = _Walk(lambda function: False)
    walk.complete = False
    return _finished(walk, value).guards


def _finished(walk: _Walk, value: Any) -> Fingerprint:
    walk.add(value)
    walk.add_extended_primitives()
    walk.add_members()
    while walk.add_declared_members():
        walk.add_members()
    digest = walk.contents.hexdigest() if walk.complete else None
    # What the code itself assigns, as an overload that counts its calls does, would never hold.
    guards = (
        g for g in walk.guards.values() if type(g.holder) is dict or g.name not in walk.assigned
    )
    return Fingerprint(digest, walk.places.hexdigest(), tuple(guards))


def _member_names(holder: Any) -> set[str]:
    """Its own attributes, and those of the user's classes that it derives from."""
    classes = holder.__mro__ if isinstance(holder, type) else type(holder).__mro__
    owners = [holder, *(c for c in classes if package_of(c) not in sys.stdlib_module_names)]
    names = {name for owner in owners for name in getattr(owner, "__dict__", ())}
    is_named_tuple = isinstance(holder, type) and issubclass(holder, tuple)
    if getattr(holder, "_compares_fields", False) is True:  # a record's generated method
        names.discard("__eq__")
    return names.difference(getattr(holder, "_fields", ())) if is_named_tuple else names


class _Walk:
    def __init__(self, is_opaque: Callable[[FunctionType], bool]) -> None:
        self.is_opaque = is_opaque
        self.contents = hashlib.sha256()
        self.places = hashlib.sha256()
        self.complete = True
        self.guards: dict[tuple[int, Any], Guard] = {}
        # The number of each object by its id. Keeping the object keeps that id from being reused.
        self.seen: dict[int, tuple[int, Any]] = {}
        # Objects that the code handles whole, each with the members that are not yet added.
        self.holders: list[tuple[Any, set[str]]] = []
        self.attributes = {"__call__", "__getattr__", "__getitem__"}
        self.assigned: set[str] = set()
        self.declared: set[str] = set()

    def write(self, *words: Any) -> None:
        self.contents.update(repr(words).encode(errors="backslashreplace"))

    def watch(self, holder: Any, name: Any) -> Any:
        guard = Guard(holder, name, current_value(holder, name))
        return self.guards.setdefault((id(holder), name), guard).value

    def add(self, value: Any) -> None:
        kind = type(value)
        if value is MISSING:
            self.write("missing")
        elif kind in _PLAIN or kind is dtypes.DType:
            self.write(kind.__name__, value)
        elif kind in (float, complex):
            self.write(kind.__name__, struct.pack("dd", value.real, value.imag))
        elif isinstance(value, tuple):
            self.write("tuple", len(value), getattr(value, "_fields", None))
            if hasattr(value, "_fields") and package_of(kind) != "numbajit":
                self.add(kind)
            for item in value:
                self.add(item)
        elif kind is slice:
            self.add(("slice", value.start, value.stop, value.step))
        elif kind is frozenset and all(type(item) in (*_PLAIN, float) for item in value):
            self.write("set", sorted(map(repr, value)))
        elif kind is Static:
            self.write("static")
            self.add(value.value)
        elif kind is CodeType:
            self.add_code(value)
        elif isinstance(value, StandIn):  # even its hash would be traced
            self.complete = False
        elif id(value) in self.seen:
            self.write("again", self.seen[id(value)][0])
        else:
            self.seen[id(value)] = len(self.seen), value
            self.add_overloads(value)
            self.add_object(value)

    def add_object(self, value: Any) -> None:
        kind, numpy = type(value), sys.modules.get("numpy")
        if not self.complete and len(self.seen) > _MANY_OBJECTS and is_installed(value):
            return
        if isinstance(value, ModuleType | FunctionType | type) and package_of(value) in CALENDARS:
            self.write("named", package_of(value), value.__name__)
        elif is_calendar_value(value):
            self.write("named", repr(value), getattr(value, "unit", None))
        elif kind is FunctionType:
            self.add_function(value)
        elif isinstance(value, DeviceFunction):
            self.add(("device function", value.in_kernel(), value.py_func))
        elif isinstance(value, Primitive):
            self.write("primitive", value.__module__, value.__name__)
        elif kind is functools.partial:
            self.add(("partial", value.func, value.args, tuple(value.keywords.items())))
        elif kind is MethodType:
            self.add(("method", value.__func__, value.__self__))
        elif kind in (list, dict):
            self.add((kind.__name__, *(value.items() if kind is dict else value)))
        elif numpy and (kind is numpy.ndarray or isinstance(value, numpy.generic)):
            self.complete &= not value.dtype.hasobject
            self.write(kind.__name__, str(value.dtype), value.shape)
            self.contents.update(value.tobytes() if self.complete else b"")
        elif isinstance(value, enum.Enum):
            self.add(("member", kind, value.name, value.value))
            self.hold(value)
        elif isinstance(value, Record):
            self.add(("record", kind, *fields_of(value)))
        elif isinstance(value, int) and package_of(kind) == "numbajit":
            self.add(int(value))
        elif is_intrinsic(value):
            self.add(("intrinsic", value.__wrapped__, value.pure, value._prefer_literal))
        elif isinstance(value, type):
            self.add_class(value)
        elif isinstance(value, ModuleType | BuiltinFunctionType) and package_of(value) in STABLE:
            self.write("named", package_of(value), value.__name__)
        elif package_of(kind) in STABLE and (kind.__name__ == "ufunc" or dtypes.find(value)):
            self.write("named", repr(value))
        else:
            self.complete = False
            if package_of(value if isinstance(value, ModuleType) else kind) not in STABLE:
                self.hold(value)  # for the guards

    def add_class(self, kind: type) -> None:
        self.write("class", kind.__module__, kind.__qualname__)
        if package_of(kind) in STABLE:
            return
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            self.add((kind._fields, kind.__new__.__defaults__))
        elif issubclass(kind, Record):
            self.add(kind._fields)
            self.attributes |= {*kind._fields, *SPECIAL_METHODS}
        elif issubclass(kind, enum.Enum):
            self.add(tuple(kind.__members__.items()))
        elif issubclass(kind, BaseException):  # an entry names the classes that it raises
            self.complete &= find_by_name(kind.__module__, kind.__qualname__) is kind
        else:
            self.complete = False
        self.hold(kind)

    def add_code(self, code: CodeType) -> None:
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        self.write("code", code.co_name, code.co_code, code.co_exceptiontable, names, counts)
        self.places.update(
            repr((code.co_filename, code.co_firstlineno, code.co_linetable)).encode()
        )
        self.add(code.co_consts)

    def add_function(self, function: FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self.add((function.__defaults__, tuple((function.__kwdefaults__ or {}).items())))
        if is_ours(code.co_filename) or package_of(function) in STABLE - {"builtins"}:
            self.write("named", package_of(function), function.__module__, code.co_qualname)
            if code.co_name.startswith("<") or code.co_filename.startswith("<"):
                self.add_code(code)  # the name of a lambda, or of generated code, says too little
            self.add(
                (code.co_firstlineno, *(attribute_of(c, "cell_contents") for c in cells.values()))
            )
            return
        self.complete &= not self.is_opaque(function)
        self.add(self.watch(function, "__code__"))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self.watch(function, name)
        self.add(getattr(function, UNROLL_ATTRIBUTE, None))
        self.hold(function)
        reads = reads_of(code)
        self.complete &= reads.imports <= STABLE
        self.attributes |= reads.attributes
        self.assigned |= reads.assigned_attributes
        for name, *attributes in reads.cells:
            self.add_read(self.watch(cells[name], "cell_contents"), attributes)
        for name, *attributes in reads.globals:
            if (value := self.watch(function.__globals__, name)) is MISSING:
                self.complete &= name not in _UNPREDICTABLE
                value = getattr(builtins, name, MISSING)
            self.add_read(value, attributes)

    def add_overloads(self, target: Any) -> None:
        if definitions := users_overloads(target):
            self.add(("overloads", definitions))
        # Every launch tests each guard, so there is none where a first overload changes nothing.
        is_plain = isinstance(target, FunctionType) and package_of(target) != "numbajit"
        is_ufunc = type(target).__name__ == "ufunc"
        if definitions or is_plain or is_ufunc or isinstance(target, Primitive | DeviceFunction):
            self.watch(OVERLOADS, target)

    def add_extended_primitives(self) -> None:
        """Our own code calls primitives too, and is not searched for them."""
        for target in tuple(OVERLOADS):
            if isinstance(target, Primitive) and users_overloads(target):
                self.add(target)

    def add_declared_members(self) -> bool:
        """The user's methods and attributes with names that some code reads. Were any new?"""
        names = (self.attributes & {*USERS_MEMBERS, *ARRAY_METHODS}) - self.declared
        self.declared |= names
        for name in sorted(names):
            if (members := self.watch(USERS_MEMBERS, name)) is not MISSING:
                self.add(tuple(member._replace(owner=repr(member.owner)) for member in members))
        return bool(names)

    def add_read(self, value: Any, attributes: Sequence[str]) -> None:
        """Follow `value.a.b` through modules, and through the user's classes and objects."""
        for position, name in enumerate(attributes):
            if isinstance(value, ModuleType):
                if package_of(value) in STABLE | CALENDARS:
                    self.add_library_read(value, attributes[position:])
                    return
                self.watch(vars(value), name)
                value = attribute_of(value, name)
                continue
            is_whole = value is MISSING or isinstance(value, tuple | dict | enum.Enum)
            if is_whole or package_of(type(value)) in STABLE - {"builtins"}:
                break
            found = attribute_of(value, name)
            if found is not attribute_of(value, name):
                break  # a method, or a computed value: no guard on it could hold
            value = self.watch(value, name)
        self.add(value)

    def add_library_read(self, value: Any, attributes: Sequence[str]) -> None:
        """A library's member is known by name, unless the user has overloaded or replaced it."""
        self.add(value)
        for name in attributes:
            if isinstance(value, ModuleType):
                value = attribute_of(value, name)
        is_users = isinstance(value, FunctionType) and package_of(value) not in STABLE | CALENDARS
        if is_users or type(value) in (int, float):
            self.add(value)
        else:
            self.add_overloads(value)

    def hold(self, value: Any) -> None:
        if names := _member_names(value):
            self.holders.append((value, names))

    def add_members(self) -> None:
        """An object that is passed around may have any attribute read that some code names."""
        while wanted := [
            (holder, names, name)
            for holder, names in self.holders
            for name in sorted(names & self.attributes)
        ]:
            for holder, names, name in wanted:
                names.remove(name)
                self.add_member(holder, name)

    def add_member(self, holder: Any, name: str) -> None:
        self.write("member", name)
        kind = holder if isinstance(holder, type) else type(holder)
        if isinstance(computed := attribute_of(kind, name), property):
            self.add(computed.fget)
        elif isinstance(holder, ModuleType):
            self.add(self.watch(vars(holder), name))
        else:
            found = attribute_of(holder, name)
            if found is attribute_of(holder, name) and not isinstance(holder, dict):
                self.watch(holder, name)
            self.add(found)
