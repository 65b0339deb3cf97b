"""Splits an argument into its *form*, which selects a recording, and what varies between calls."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numbajit.cute.instances import CURRENT
from numbajit.cute.pointers import HostMemory, Pointer
from numbajit.cute.recording import Recording
from numbajit.cute.shapes import Printable
from numbajit.cute.tensors import Tensor, tensor_over
from numbajit.errors import error
from numbajit.memo import remember
from numbajit.primitives.records import Record, fields_of
from numbajit.request import constant_key
from numbajit.runtime.plan import Buffer, Scalar

_MOST_FORMS = 4096
_FORMS: dict[Any, Form] = {}
_STATIC_KINDS = Printable, str, enum.Enum


class Form:
    """A value without its array. Equal ones are one object, so that a warm call hashes quickly."""

    def __init__(self, value: Any) -> None:
        self.value = value


class StateForm(Form):
    """The state of a method's `self`."""


def form_of_state(key: Any) -> Form:
    if (form := _FORMS.get(key)) is None:
        remember(_FORMS, key, form := StateForm(key), _MOST_FORMS)
    return form


def has_form(kind: type) -> bool:
    return issubclass(kind, (tuple, list, Record, *_STATIC_KINDS))


def is_container(value: Any) -> bool:
    """A tuple, a list or a record of the user's, which may hold arrays, tensors and layouts."""
    return not isinstance(value, Printable) and isinstance(value, tuple | list | Record)


def items_of(value: Any) -> Sequence[Any]:
    if not is_container(value):
        return ()
    return fields_of(value) if isinstance(value, Record) else value


def _key(value: Any) -> Any:
    if isinstance(value, Record | tuple):
        return type(value), *map(_key, fields_of(value) if isinstance(value, Record) else value)
    return value.buffer if isinstance(value, HostMemory) else constant_key(value)


def _form_of(value: Any) -> Form:
    if (form := _FORMS.get(key := _key(value))) is None:
        remember(_FORMS, key, form := Form(value), _MOST_FORMS)
    return form


def _pointer_in(value: Any) -> Pointer | None:
    pointer = value.iterator if isinstance(value, Tensor) else value
    return pointer if isinstance(pointer, Pointer) else None


def _with_memory(value: Tensor | Pointer, memory: HostMemory) -> Any:
    if isinstance(value, Tensor):
        return Tensor(_with_memory(value.iterator, memory), value._layout)
    return replace(value, memory=memory)


def split(value: Any) -> tuple[Any, Any]:
    """A form, or a tuple of them, or None; and an argument that any kernel could take."""
    if isinstance(value, Printable):
        if (parts := value.__dict__.get("_parts")) is None:
            array, bare = None, value
            if pointer := _pointer_in(value):
                array = pointer.memory.array
                bare = _with_memory(value, HostMemory(pointer.memory.buffer))  # type: ignore[arg-type]
            parts = value.__dict__["_parts"] = _form_of(bare), array
        return parts
    if isinstance(value, tuple):
        if all(type(item) is int for item in value):
            return _form_of(value), None
        kind = type(value) if hasattr(value, "_fields") else tuple
        return _together(kind, [*map(split, value)])
    if isinstance(value, (int, *_STATIC_KINDS)) or value is None:
        return _form_of(value), None
    if isinstance(value, list):
        return _together(list, [*map(split, value)])
    if isinstance(value, Record):  # as for any other kernel, its numbers are passed at run time
        parts = [split(x) if has_form(type(x)) else (None, x) for x in fields_of(value)]
        return _together(type(value), parts)
    return None, value


def _together(kind: type, parts: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    forms, arguments = zip(*parts, strict=True) if parts else ((), ())
    is_static = all(argument is None for argument in arguments) and None not in forms
    return (kind, *forms), None if is_static else arguments


def rejoined(form: Any, operand: Any, recording: Recording, subject: str) -> Any:
    """What a host function gets for a form and the operand that describes its argument."""
    if isinstance(form, tuple):
        kind, *forms = form
        parts = operand if type(operand) is tuple else [None] * len(forms)
        items = [rejoined(*pair, recording, subject) for pair in zip(forms, parts, strict=True)]
        if issubclass(kind, tuple):
            return tuple.__new__(kind, items)
        return items if kind is list else kind._make(items)
    if type(form) is StateForm:
        return CURRENT.get().instance
    if form is not None:
        if (pointer := _pointer_in(form.value)) is None:
            return form.value
        before = pointer.memory.buffer
        if not isinstance(operand, Buffer) or operand[1:5] != before[1:5]:
            message = f"{subject} is a tensor whose array has changed its shape or place since."
            raise error(ValueError, f"{message} Call cute.from_dlpack again.")
        return _with_memory(form.value, HostMemory(operand, recording=recording))
    if isinstance(operand, Buffer):
        return tensor_over(HostMemory(operand, recording=recording)).mark_layout_dynamic()
    if isinstance(operand, Scalar):
        return recording.numbers.number(operand)
    return operand.value
