"""Pickles by value the kernels that another process could not import."""

from __future__ import annotations

import importlib
import io
import pickle
import sys
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from numbajit.primitives.base import DeviceFunction, is_importable
from numbajit.primitives.overloads import (
    USERS_MEMBERS,
    Member,
    declare,
    is_intrinsic,
    users_overloads,
)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        # Copies of these would arrive without their overloads, and so run their Python bodies.
        self.overloaded: list[FunctionType] = []
        # The names in the code that is copied, some of which may be the user's own methods.
        self.names: list[str] = []
        self._nan = getattr(sys.modules.get("numpy"), "nan", object())

    def persistent_id(self, value: Any) -> str | None:
        """A table finds `np.nan` by its identity, which a copy of the float would lose."""
        return "nan" if value is self._nan else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self.names += [name for name in value.co_names if name in USERS_MEMBERS]
            # cloudpickle may drop the file's name, which errors need.
            return _code, (value.co_filename, *self.dispatch_table[CodeType](value))
        if isinstance(value, DeviceFunction) and not is_importable(value):
            # Made blank and then filled in, because its function may refer back to it.
            arguments = value.py_func, *value._decorator_arguments()
            return object.__new__, (type(value),), arguments, None, None, _initialise
        if is_intrinsic(value):
            return _intrinsic, (value.__wrapped__, value._prefer_literal, value.pure)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and users_overloads(value):
            self.overloaded.append(value)
        return reduced


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return getattr(importlib.import_module("numpy"), name)


def dumps(function: Any) -> bytes:
    """Pickle a device function, or any value that holds some."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(function)
    # These share the first pickle's memo, and may add to the lists.
    while pickler.overloaded or pickler.names:
        if pickler.overloaded:
            pickler.dump((target := pickler.overloaded.pop(0), users_overloads(target)))
        else:
            pickler.dump((None, USERS_MEMBERS[pickler.names.pop(0)]))
    return file.getvalue()


def loads(payload: bytes) -> Any:
    file = io.BytesIO(payload)
    unpickler = _Unpickler(file)
    function = unpickler.load()
    while file.tell() < len(payload):
        target, overloads = unpickler.load()
        if target is None:
            _declare_unless_known(overloads)
            continue
        for definition, prefer_literal in overloads:
            _extending().overload(target, prefer_literal=prefer_literal)(definition)
    return function


def _declare_unless_known(members: tuple[Member, ...]) -> None:
    """Declare the new members. A copy of a known one would hide what was declared since."""
    known = [(m.owner, m.definition.__code__) for m in USERS_MEMBERS.get(members[0].name, ())]
    for member in members:
        if (member.owner, member.definition.__code__) not in known:
            declare(member)


def _code(filename: str, make: Any, arguments: tuple[Any, ...]) -> CodeType:
    return make(*arguments).replace(co_filename=filename)


def _extending() -> Any:
    return importlib.import_module("numbajit.extending")


def _initialise(blank: Any, arguments: tuple[Any, ...]) -> None:
    blank.__init__(*arguments)


def _intrinsic(definition: FunctionType, prefer_literal: bool, pure: bool) -> Any:
    return _extending().intrinsic(definition, prefer_literal=prefer_literal, pure=pure)
