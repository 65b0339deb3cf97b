"""The `self` of a kernel or a host function that is a method.

A host function runs on the object itself. The object's state selects the recording, and what the
body assigns is assigned again by each replay. A kernel gets a snapshot, whose values are constants.
"""

from __future__ import annotations

import contextvars
import copy
import dis
import enum
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterator, Set
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from numbajit.arrays.libraries import library_of
from numbajit.cache.fingerprint import attributes_read
from numbajit.cache.members import users_classes
from numbajit.cache.origins import STABLE, is_installed, package_of
from numbajit.cute.integers import Extent
from numbajit.cute.numbers import RunTimeNumber
from numbajit.cute.pointers import HostMemory
from numbajit.cute.recording import Stream
from numbajit.cute.shapes import Printable
from numbajit.errors import error
from numbajit.memo import remember
from numbajit.primitives.base import DeviceFunction
from numbajit.primitives.casts import ScalarType
from numbajit.primitives.records import STAGE, Record, emit, fields_of, leaves_of
from numbajit.request import Static, constant_key

_SIMPLE = frozenset({int, str, type(None), FunctionType, ScalarType, type})
_ABSENT = object()
# By an object's id: its class, names and values at its latest call, and the form that they had.
_UNCHANGED: dict[int, tuple[tuple[Any, ...], Any]] = {}
_MOST_UNCHANGED = 256
# For some of a state's lists and dicts, by their numbers: the items that have changed.
Changes = list[tuple[int, dict[Any, Any]]]


def _is_array(value: Any) -> bool:
    return isinstance(value, HostMemory) or library_of(value) is not None


@functools.lru_cache(maxsize=1024)
def _is_opened(kind: Any) -> bool:
    """Whether an object of this class is known by its attributes, and not by its identity."""
    if kind is SimpleNamespace:
        return True
    is_users = package_of(kind) not in STABLE and not is_installed(kind)
    is_users |= hasattr(kind, "__dataclass_fields__") and not issubclass(kind, Record)
    return is_users and bool(kind.__dictoffset__) and not issubclass(kind, enum.Enum | type)


class State:
    """An object's attributes at one moment, down through the lists, dicts and objects in them."""

    def __init__(self, instance: Any, form_of: Callable[[Any], Any]) -> None:
        if not hasattr(instance, "__dict__"):
            message = f"{type(instance).__name__} has __slots__, so it cannot have cute methods."
            raise error(TypeError, message)
        self.instance = instance
        # Each list and dict that was met, by its id. An object's is its `__dict__`.
        self._containers: dict[int, Any] = {}
        # The attributes whose values no key can describe.
        self.opaque: list[str] = []
        own = vars(instance)
        found = type(instance), *own, *own.values()
        self.form: Any
        before, self.form = _UNCHANGED.get(id(instance)) or ((), None)
        if len(found) == len(before) and all(map(operator.is_, found, before)):
            self._containers[id(own)] = own
            return
        # Whether no value can change without being replaced.
        self._is_frozen = True
        self.form = form_of((type(instance), self._of_container(own, "")))
        if self._is_frozen and len(self._containers) == 1 and not self.opaque:
            remember(_UNCHANGED, id(instance), (found, self.form), _MOST_UNCHANGED)

    def _of_container(self, container: Any, name: str) -> Any:
        if id(container) in self._containers:
            return list(self._containers).index(id(container))
        self._containers[id(container)] = container
        if isinstance(container, list):
            return tuple([self._key(item, name) for item in container])
        keys = [x if type(x) in _SIMPLE else self._key(x, name or n) for n, x in container.items()]
        return tuple(container), tuple(keys)

    def _key(self, value: Any, name: str) -> Any:
        kind: Any = type(value)
        if kind in _SIMPLE:
            return value
        if kind is tuple and _SIMPLE.issuperset(map(type, value)):
            return kind, *value
        if kind in (bool, float, Extent) or isinstance(value, enum.Enum):
            return constant_key(value)
        if isinstance(value, Printable):  # it is immutable, so its key is found once
            if (found := vars(value).get("_state")) is None:
                before = len(self.opaque)
                found = kind, *[self._key(item, name) for item in fields_of(value)]
                if len(self.opaque) == before:
                    vars(value)["_state"] = found
            return found
        if isinstance(value, tuple | Record):
            items = value if isinstance(value, tuple) else fields_of(value)
            return kind, *[self._key(item, name) for item in items]
        if isinstance(value, list | dict):
            return kind, self._of_container(value, name)
        if kind is MethodType:
            return value.__func__, self._key(value.__self__, name)
        if isinstance(value, set):
            self._is_frozen = False
            return frozenset(value)
        if value is self.instance or (_is_opened(kind) and not _is_array(value)):
            return kind, self._of_container(vars(value), "")
        if kind.__hash__ is None or _is_array(value):
            self.opaque.append(name)
            return kind
        self._is_frozen &= kind.__hash__ is object.__hash__ or package_of(kind) in STABLE
        return constant_key(value)

    def require_described(self, function: FunctionType, arguments: list[Any]) -> None:
        """Refuse a body that may read what could change without changing the key."""
        for name in sorted({*map(str, self.opaque)} & attributes_read((function, arguments))):
            raise error(
                TypeError,
                f"{function.__name__} reads the attribute '{name}', which holds an array or some "
                "other value that could change unseen. Pass it as an argument.",
            )

    def isolate(self) -> Callable[[], Changes]:
        """A function that undoes what has been assigned since, and gives that for `assign`."""
        before = [container.copy() for container in self._containers.values()]

        def undo() -> Changes:
            changes: Changes = []
            for number, now in enumerate(self._containers.values()):
                old, new = _items(before[number]), _items(now)
                changed = {
                    name: value
                    for name in {**old, **new}
                    if (value := new.get(name, _ABSENT)) is not old.get(name, _ABSENT)
                }
                _assign(now, {name: old.get(name, _ABSENT) for name in changed})
                if isinstance(now, dict):
                    changed = {name: x for name, x in changed.items() if not _is_transient(x)}
                changes += [(number, changed)] * bool(changed)
            return changes

        return undo

    def assign(self, changes: Changes) -> None:
        containers = list(self._containers.values())
        for number, changed in changes:
            _assign(containers[number], changed)


def _items(container: Any) -> dict[Any, Any]:
    return dict(enumerate(container) if isinstance(container, list) else container)


def _assign(container: Any, changed: dict[Any, Any]) -> None:
    if isinstance(container, list):
        items = _items(container) | changed
        container[:] = [items[at] for at in sorted(items) if items[at] is not _ABSENT]
        return
    for name, value in changed.items():
        if value is _ABSENT:
            container.pop(name, None)
        else:  # no two objects may share a list
            container[name] = copy.copy(value) if type(value) in (list, dict) else value


def _is_transient(value: Any) -> bool:
    """Whether it stands for an argument of one call, or is a function that was made in one."""
    return any(
        type(leaf) in (RunTimeNumber, HostMemory, Stream)
        or (type(leaf) is FunctionType and "<locals>" in leaf.__qualname__)
        for leaf in leaves_of(value)
    )


CURRENT: contextvars.ContextVar[State] = contextvars.ContextVar("self")


def assigning(launch: Callable[..., Any], changes: Changes) -> Callable[..., Any]:
    def run(*arguments: Any) -> None:
        launch(*arguments)
        CURRENT.get().assign(changes)

    return run


class InstanceSnapshot(Printable):
    """What a kernel has for an object: the attributes that its code names, and their kinds."""

    _class_name: str
    _names: tuple[str, ...]
    _kinds: tuple[str, ...]
    _values: tuple[Any, ...]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_names", ()) or STAGE.get() is None:
            owner = vars(self).get("_class_name")
            raise error(AttributeError, f"In a kernel, {owner} has no attribute '{name}'.")
        kind, value = self._kinds[at := self._names.index(name)], self._values[at]
        if kind == "refused":
            raise error(
                TypeError, f"Kernels cannot read '{name}', {value}. Pass it as an argument."
            )
        if kind == "property":
            return emit(value, self)
        return MethodType(value, self) if kind == "method" else value

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return emit(self.__getattr__("__call__"), *arguments, **keywords)

    def _printed(self) -> Iterator[Any]:
        yield str(getattr(self._class_name, "value", self._class_name))


class _Unfit(Exception):
    """Says what kind of value no kernel can take from an attribute."""


def for_kernel(function: FunctionType, instance: Any, *others: Any) -> InstanceSnapshot:
    """A snapshot with what `function` names, what the methods among those name, and so on."""
    names: Set[str] = set()
    while True:
        made = _snapshot(instance, names, ())
        if (more := attributes_read((function, made, others))) <= names:
            return made
        names = names | more


def _takes_instance(function: Any, instance: Any) -> bool:
    """Whether a class method reads only what the object has too. The cache can describe that."""
    if type(function) is not FunctionType or not (code := function.__code__).co_argcount:
        return False
    first = code.co_varnames[0]
    for step, after in itertools.pairwise(dis.get_instructions(code)):
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opcode in (*dis.haslocal, *dis.hasfree) and first in names:
            if step.opname != "LOAD_FAST" or after.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                return False
            member = inspect.getattr_static(type(instance), after.argval, property())
            is_bound = hasattr(member, "__get__")
            is_bound &= not isinstance(member, classmethod | staticmethod)
            if is_bound or after.argval in vars(instance):
                return False
    return True


def _snapshot(instance: Any, names: Set[str], outer: tuple[Any, ...]) -> InstanceSnapshot:
    owners = instance, *users_classes(type(instance))
    own = vars(instance)
    # The `__call__` of a kernel's own object is the host's way in.
    found = sorted(names & {n for x in owners for n in vars(x) if outer or n != "__call__"})
    members = []
    for name in found:
        kind, value = "value", inspect.getattr_static(instance, name)
        if isinstance(value, functools.cached_property):
            value = property(value.func)
        if name in own and value is own[name]:
            if type(value) is MethodType and value.__self__ is instance:
                kind, value = "method", value.__func__
        elif isinstance(value, classmethod) and _takes_instance(value.__func__, instance):
            kind, value = "method", value.__func__
        elif isinstance(value, property):
            kind, value = "property", value.fget
        elif isinstance(value, FunctionType | DeviceFunction):
            is_bound = type(getattr(instance, name)) is MethodType
            kind = "method" if is_bound else "value"
        else:
            value = getattr(instance, name)
        try:
            members.append((Static(kind), _frozen(value, names, (*outer, instance))))
        except _Unfit as unfit:
            members.append((Static("refused"), Static(str(unfit))))
    kinds, values = zip(*members, strict=True) if members else ((), ())
    return InstanceSnapshot._make(
        (type(instance).__name__, tuple(map(Static, found)), kinds, values)
    )


def _frozen(value: Any, names: Set[str], outer: tuple[Any, ...]) -> Any:
    kind: Any = type(value)
    if kind in (RunTimeNumber, Extent) or isinstance(value, Record):
        return value
    if any(value is each for each in outer):
        raise _Unfit("which refers back to its owner")
    if isinstance(value, tuple | list):
        items = [_frozen(item, names, (*outer, value)) for item in value]
        return tuple.__new__(kind if hasattr(kind, "_fields") else tuple, items)
    if _is_array(value):
        raise _Unfit("which holds an array")
    if _is_opened(kind):
        return _snapshot(value, names, outer)
    if kind.__hash__ is None:
        raise _Unfit(f"which holds a {kind.__name__}")
    return Static(value)
