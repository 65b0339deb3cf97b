"""The walk over all that a function reaches, which feeds its digest and gathers its guards."""

from __future__ import annotations

import builtins
import contextlib
import enum
import functools
import hashlib
import importlib.util
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.cache.guards import (
    MISSING,
    Guard,
    attribute_guard,
    attribute_of,
    has_rebindable_attributes,
    item_of,
    own_attribute_of,
)
from numbajit.cache.members import IMPLICIT_METHODS, member_names, users_classes
from numbajit.cache.origins import CALENDARS, STABLE, is_calendar_value, is_installed, package_of
from numbajit.cache.reads import reads_of
from numbajit.cache.tables import family_of
from numbajit.errors import is_ours, too_deep
from numbajit.primitives.base import OVERLOADS, DeviceFunction, Primitive, StandIn, find_by_name
from numbajit.primitives.control import UNROLL_ATTRIBUTE
from numbajit.primitives.derivatives import HasOwnDerivative
from numbajit.primitives.numba_calls import njit_parts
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
# Through these, code depends on an object's class and its bases.
_CLASS_READERS = frozenset({"super", "isinstance", "issubclass", "type"})
_PLAIN = (type(None), type(...), bool, int, str, bytes, range)


class _Holder(NamedTuple):
    """An object that the code handles whole."""

    value: Any
    names: set[str]
    implicit: frozenset[str]
    added: set[str]
    # Whether it is asked for the names that code tests with `hasattr` and `getattr`.
    is_probed: bool


class Walk:
    """It knows the functions of the `unread` packages by their names.

    With `only_compiled`, it follows a decorated function only to the code that kernels run.
    """

    def __init__(
        self,
        *,
        is_opaque: Callable[[FunctionType], bool] = lambda function: False,
        digests: bool = True,
        skips_tables: bool = False,
        only_compiled: bool = False,
        unread: Iterable[str] = (),
    ) -> None:
        self.is_opaque, self.only_compiled = is_opaque, only_compiled
        self.unread = (STABLE - {"builtins"}).union(unread)
        self.contents = hashlib.sha256()
        self.places = hashlib.sha256()
        self.complete = digests
        self.guards: dict[Any, Guard] = {}
        # The number of each object by its id. Keeping the object keeps that id from being reused.
        self.seen: dict[int, tuple[int, Any]] = {}
        self.holders: list[_Holder] = []
        self.attributes = {"__call__", "__getattr__", "__getitem__"}
        self.probed: set[str] = set()
        # Whether the value at hand is a holder's answer to a name that it does not list.
        self.is_improvised = False
        # Whether the user's own code reads `sys.modules`, which leads to the whole process.
        self.reads_modules = False
        self.assigned: set[str] = set()
        self.class_readers: set[str] = set()
        self.declared: set[str] = set()
        # Whether the code reads its tables at run time; and those, as `seen` has other objects.
        self.skips_tables = skips_tables
        self.tables: dict[int, tuple[int, Any]] = {}

    def over(self, value: Any) -> Walk:
        try:
            self.add(value)
            self.add_extended_primitives()
            self.add_members()
            while self.add_declared_members():
                self.add_members()
        except RecursionError:
            raise too_deep() from None
        return self

    def write(self, *words: Any) -> None:
        self.contents.update(repr(words).encode(errors="backslashreplace"))

    def watch(self, holder: Any, name: Any, read: Callable[[Any, Any], Any] = item_of) -> Any:
        return self.keep(Guard(holder, name, read(holder, name), read))

    def keep(self, guard: Guard) -> Any:
        return self.guards.setdefault(guard.key, guard).value

    def add(self, value: Any) -> None:
        kind = type(value)
        if value is MISSING:
            self.write("missing")
        elif kind in _PLAIN or isinstance(value, dtypes.DType):
            self.write(kind.__name__, value)
        elif kind in (float, complex):
            self.write(kind.__name__, struct.pack("dd", value.real, value.imag))
            if self.skips_tables and value is getattr(sys.modules.get("numpy"), "nan", None):
                self.write("np.nan")  # which a `udf` tells from any other NaN
        elif self.skips_tables and (family := family_of(value)):
            number, _ = self.tables.setdefault(id(value), (len(self.tables), value))
            self.write("table", family, number)
        elif isinstance(value, tuple):
            self.skips_tables |= hasattr(kind, "reads_tables_at_run_time")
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
        elif isinstance(value, StandIn) or (value is sys.modules and not self.reads_modules):
            self.complete = False  # even a stand-in's hash would be traced
        elif id(value) in self.seen:
            self.write("again", self.seen[id(value)][0])
        else:
            self.seen[id(value)] = len(self.seen), value
            self.add_overloads(value)
            self.add_object(value)

    def add_whole(self, value: Any) -> None:
        """Add code that runs in the compiler, where it sees what its tables hold."""
        skipped, self.skips_tables = self.skips_tables, False
        self.add(value)
        self.skips_tables = skipped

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
            written = None if self.only_compiled else value.py_func
            self.add(("device function", value.in_kernel(), written))
        elif isinstance(value, HasOwnDerivative):
            self.watch(value, "_rules", attribute_of)
            self.add(value.in_kernel())
        elif parts := njit_parts(value):
            self.add(("njit", *parts))
        elif isinstance(value, Primitive):
            self.write("primitive", value.__module__, value.__name__)
        elif kind is functools.partial:
            self.add(("partial", value.func, value.args, tuple(value.keywords.items())))
        elif kind is MethodType:
            self.add(("method", value.__func__, value.__self__))
        elif self.skips_tables and kind is BuiltinFunctionType and family_of(value.__self__):
            self.add(("method", value.__name__, value.__self__))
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
            self.add_whole(("intrinsic", value.__wrapped__, value.pure, value._prefer_literal))
        elif isinstance(value, type):
            self.add_class(value)
        elif isinstance(value, ModuleType | BuiltinFunctionType) and package_of(value) in STABLE:
            self.write("named", package_of(value), value.__name__)
        elif package_of(kind) in STABLE and (
            kind.__name__ == "ufunc" or dtypes.find_element(value)
        ):
            self.write("named", repr(value))
        else:
            self.complete = False  # what follows is for the guards
            self.add(_contents(value))
            if package_of(value if isinstance(value, ModuleType) else kind) not in STABLE:
                self.hold(value, IMPLICIT_METHODS)

    def add_class(self, kind: type) -> None:
        self.write("class", kind.__module__, kind.__qualname__)
        if package_of(kind) in STABLE:
            return
        implicit = frozenset[str]()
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
            self.complete, implicit = False, IMPLICIT_METHODS
        self.hold(kind, implicit)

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
        if is_ours(code.co_filename) or package_of(function) in self.unread:
            self.write("named", package_of(function), function.__module__, code.co_qualname)
            if code.co_name.startswith("<") or code.co_filename.startswith("<"):
                self.add_code(code)  # the name of a lambda, or of generated code, says too little
            self.add(
                (code.co_firstlineno, *(attribute_of(c, "cell_contents") for c in cells.values()))
            )
            return
        self.complete &= not self.is_opaque(function)
        self.add(self.watch(function, "__code__", attribute_of))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self.watch(function, name, attribute_of)
        self.add(getattr(function, UNROLL_ATTRIBUTE, None))
        self.hold(function)
        reads = reads_of(code)
        self.attributes |= reads.attributes
        self.probed |= reads.probed
        self.assigned |= reads.assigned
        for module in sorted(reads.imports):
            self.add_import(module, function.__globals__.get("__package__"))
        for name, *attributes in reads.cells:
            self.add_read(self.watch(cells[name], "cell_contents", attribute_of), attributes)
        for name, *attributes in reads.globals:
            if (value := self.watch(function.__globals__, name)) is MISSING:
                self.complete &= name not in _UNPREDICTABLE
                self.class_readers |= _CLASS_READERS & {name}
                value = getattr(builtins, name, MISSING)
                if package_of(value) not in ("builtins", "io", "_io"):  # the user put it there
                    self.watch(vars(builtins), name)
            if value is sys and attributes[:1] == ["modules"]:
                self.reads_modules |= not is_installed(function)
            self.add_read(value, attributes)

    def add_import(self, name: str, package: str | None) -> None:
        if name.partition(".")[0] not in STABLE:
            self.complete = False
            with contextlib.suppress(ImportError):
                name = importlib.util.resolve_name(name, package)
            for module in map(sys.modules.get, (name.partition(".")[0], name)):
                if module and not is_installed(module):
                    self.add(module)

    def add_overloads(self, target: Any) -> None:
        if definitions := users_overloads(target):
            self.add_whole(("overloads", definitions))
        # Every launch tests each guard, so there is none where a first overload changes nothing.
        is_plain = isinstance(target, FunctionType) and package_of(target) != "numbajit"
        is_ufunc = type(target).__name__ == "ufunc"
        if definitions or is_plain or is_ufunc or isinstance(target, Primitive | DeviceFunction):
            self.watch(OVERLOADS, target)

    def add_extended_primitives(self) -> None:
        """Add the primitives that the user has overloaded: our own code may call them, unseen."""
        for target in tuple(OVERLOADS):
            if isinstance(target, Primitive) and users_overloads(target):
                self.add(target)

    def add_declared_members(self) -> bool:
        """Add the user's overloaded members whose names some code reads. Say if any were new."""
        names = (self.attributes & {*USERS_MEMBERS, *ARRAY_METHODS}) - self.declared
        self.declared |= names
        for name in sorted(names):
            if (members := self.watch(USERS_MEMBERS, name)) is not MISSING:
                self.add_whole(tuple(each._replace(owner=repr(each.owner)) for each in members))
        return bool(names)

    def add_read(self, value: Any, attributes: Sequence[str]) -> None:
        """Follow `value.a.b` through modules, and through the user's classes and objects."""
        path: list[str] = []
        for position, name in enumerate(attributes):
            if isinstance(value, ModuleType) and package_of(value) in STABLE | CALENDARS:
                self.add_library_read(value, attributes[position:])
                return
            is_member = isinstance(value, enum.EnumType) and name in value.__members__
            if is_member or isinstance(value, enum.Enum) or not has_rebindable_attributes(value):
                break
            # If `value.a` is a new wrapper each time, `value.a.b` may still be guarded.
            path.append(name)
            if guard := attribute_guard(value, ".".join(path)):
                if isinstance(value, Record) and type(guard.value) is MethodType:
                    break  # the guard on the method of its class is enough
                value, path = self.keep(guard), []
        self.add(value)

    def add_library_read(self, value: Any, attributes: Sequence[str]) -> None:
        """Add a library's member: by name, unless the user has overloaded or replaced it."""
        self.add(value)
        for name in attributes:
            if isinstance(value, ModuleType):
                value = attribute_of(value, name)
        is_users = isinstance(value, FunctionType) and package_of(value) not in STABLE | CALENDARS
        if is_users or type(value) in (int, float):
            self.add(value)
        else:
            self.add_overloads(value)

    def hold(self, value: Any, implicit: frozenset[str] = frozenset()) -> None:
        """Note an object that is handled whole. Python may call its `implicit` methods unasked."""
        names = member_names(value)
        # A `__getattr__` may answer every name with a new object like its own, without end.
        is_probed = not (self.is_improvised and hasattr(type(value), "__getattr__"))
        if names or not isinstance(value, FunctionType):
            self.holders.append(_Holder(value, names, implicit, set(), is_probed))

    def add_members(self) -> None:
        """Add each held object's attributes that some code names, since any may be read."""
        while wanted := [(each, name) for each in self.holders for name in self.wanted(each)]:
            for holder, name in wanted:
                holder.added.add(name)
                self.is_improvised = name not in holder.names
                self.add_member(holder.value, name)
        self.is_improvised = False

    def wanted(self, holder: _Holder) -> list[str]:
        names = holder.names & (self.attributes | holder.implicit)
        if holder.implicit:  # only an uncached object, of a class that is not ours, gets more
            names |= self.probed if holder.is_probed else set()
            names |= self.class_readers and {"__class__"}
            names |= {"super"} & self.class_readers
        return sorted(names - holder.added)

    def add_member(self, holder: Any, name: str) -> None:
        self.write("member", name)
        kind = holder if isinstance(holder, type) else type(holder)
        if name == "__class__":
            self.watch(holder, name, attribute_of)
            self.watch(kind, "__mro__", attribute_of)
        elif name == "super":
            self.add(tuple(users_classes(kind)[1:]))
        elif isinstance(attribute_of(kind, name), property) or not (
            guard := attribute_guard(holder, name)
        ):
            self.add_definition(holder, kind, name)
        else:
            self.add(self.keep(guard))

    def add_definition(self, holder: Any, kind: type, name: str) -> None:
        """Follow Python's search for an attribute, and add the descriptor that computes it."""
        if holder is not kind:
            self.watch(holder, "__class__", attribute_of)
        for owner in (holder, *users_classes(kind)):
            if (found := self.watch(owner, name, own_attribute_of)) is not MISSING:
                self.add(found.fget if isinstance(found, property) else found)
                break
        else:
            self.add(attribute_of(holder, name))
        if found is MISSING or not (owner is holder or owner is kind):
            self.watch(kind, "__mro__", attribute_of)


def _contents(value: Any) -> tuple[Any, ...]:
    """What a container or a wrapper of the standard library holds."""
    if isinstance(value, functools.partial | functools.partialmethod):
        return value.func, value.args, value.keywords
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, dict):
        return tuple(dict.values(value))
    return tuple(value) if isinstance(value, list | set | frozenset) else ()
