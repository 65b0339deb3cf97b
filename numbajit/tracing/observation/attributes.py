"""The hooks for variables and attributes. They look names up as Python does, and note each step."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, ModuleType, WrapperDescriptorType
from typing import Any, cast

from numbajit.cache.guards import (
    MISSING,
    Guard,
    attribute_guard,
    attribute_of,
    item_of,
    own_attribute_of,
)
from numbajit.tracing.capture.values import ArrayTracer, ObjectTracer
from numbajit.tracing.observation.categories import (
    ATOM,
    CONTAINER,
    DATA,
    NAMED,
    OBJECT,
    TRACED,
    TUPLE,
    category_of,
    is_python_class,
)
from numbajit.tracing.observation.escapes import call_reshaping, call_unseen
from numbajit.tracing.observation.observer import Observer, outside_form
from numbajit.tracing.observation.tripwire import natively
from numbajit.tracing.ops import dispatch
from numbajit.tracing.ops.stand_ins import BoundMethod

# The body's frame is this many below a hook: its site's is between them.
_BODY = 2
_IMMUTABLE_TYPE = 1 << 8
# Read from a class, a member of one of these types is itself.
_SELF_GIVING = FunctionType, property, WrapperDescriptorType


def load_global(observer: Observer, _: None, name: str) -> None:
    if observer.guards is not None:
        frame = sys._getframe(_BODY)
        if observer.read(frame.f_globals, name) is MISSING:
            observer.read(frame.f_builtins, name)


def load_cell(observer: Observer, cell: CellType, name: str) -> None:
    if observer.guards is not None:
        observer.read(cell, "cell_contents", attribute_of)


def store_variable(observer: Observer, operands: tuple[Any, CellType | None], name: str) -> Any:
    """Without a cell, the variable is a global."""
    value, cell = operands
    if cell is None or observer.is_outside(cell):
        _write_variable(observer, cell, name, value := outside_form(value))
    return value


def delete_variable(observer: Observer, cell: CellType | None, name: str) -> None:
    if cell is None or observer.is_outside(cell):
        _write_variable(observer, cell, name, MISSING)


def _write_variable(observer: Observer, cell: CellType | None, name: str, value: Any) -> None:
    if cell is not None:
        observer.write(Guard(cell, "cell_contents", value, attribute_of), _put, repr(name))
    elif observer.trace:
        namespace = sys._getframe(_BODY + 1).f_globals
        observer.write(Guard(namespace, name, value), put_item, repr(name))


def put_item(holder: Any, key: Any, value: Any) -> None:
    if value is not MISSING:
        holder[key] = value
    elif key in holder:
        del holder[key]


def _put(holder: Any, name: str, value: Any) -> None:
    """Store or delete an attribute, past any `__setattr__` of the holder's class."""
    base: Any = type if isinstance(holder, type) else object
    if value is MISSING:
        base.__delattr__(holder, name)
    else:
        base.__setattr__(holder, name, value)


def imported(observer: Observer, module: Any, name: str | None) -> Any:
    if observer.guards is not None:
        observer.read(*(sys.modules, module.__name__) if name is None else (vars(module), name))
    return module


def member(observer: Observer, kind: type, name: str, after: type | None = None) -> Any:
    """What a class or its bases have under a name, or MISSING. `after` is as for `super`."""
    classes, found = kind.__mro__, MISSING
    for last in (searched := classes[classes.index(after) + 1 :] if after else classes):
        if (found := last.__dict__.get(name, MISSING)) is not MISSING:
            break
    if observer.guards is None or kind.__flags__ & _IMMUTABLE_TYPE:
        return found
    if not after and type(found) in _SELF_GIVING and getattr(kind, name) is found:
        observer.read(kind, name, attribute_of)  # one guard covers the whole search
        return found
    observer.read(kind, "__mro__", attribute_of)
    for each in searched[: searched.index(last) + 1] if searched else ():
        if not each.__flags__ & _IMMUTABLE_TYPE:
            observer.read(each, name, own_attribute_of)
    return found


def class_of(observer: Observer, value: Any) -> type:
    kind = type(value)
    if observer.is_watched(value) and is_python_class(kind):
        observer.guard(Guard(value, "__class__", value.__class__, attribute_of))
    return kind


def special(observer: Observer, value: Any, name: str) -> FunctionType | None:
    """A special method of a value's class, if it is written in Python."""
    if category_of(value) not in (OBJECT, CONTAINER, TUPLE):
        return None
    if observer.guards is None:
        found = getattr(type(value), name, None)
    else:
        found = member(observer, class_of(observer, value), name)
    return found if type(found) is FunctionType else None


def example_of(observer: Observer, value: Any) -> Any:
    """For a stand-in, a real value of its type."""
    return observer.trace.example_of(value) if category_of(value) == TRACED else value


def load(observer: Observer, owner: Any, name: str) -> Any:
    category = category_of(owner)
    if category == ATOM or observer.trace is None:
        return getattr(owner, name)
    if category in (TRACED, DATA):
        if observer.futile:
            return getattr(observer.trace.real(owner), name)
        return _of_data(observer, observer.seen(owner), name)
    if category in (OBJECT, CONTAINER, TUPLE):
        try:
            if getter := special(observer, owner, "__getattribute__"):
                return observer.call(getter, owner, name)
            return of_instance(observer, owner, name)
        except AttributeError:
            if (fallback := member(observer, type(owner), "__getattr__")) is MISSING:
                raise
        return observer.call(bound(observer, fallback, owner, type(owner), "__getattr__"), name)
    if isinstance(owner, ModuleType) and name in (namespace := vars(owner)):
        return observer.read(namespace, name)
    found, instance, kind = MISSING, None, owner
    if type(owner) is super:
        kind, instance = owner.__self_class__, owner.__self__  # type: ignore[attr-defined]
        found = member(observer, kind, name, owner.__thisclass__)  # type: ignore[attr-defined]
    elif isinstance(owner, type) and not hasattr(type(owner), name):
        found = member(observer, owner, name)
    if found is not MISSING:
        return bound(observer, found, None if instance is kind else instance, kind, name)
    return _of_compiled(observer, owner, name)


def may_have_own(stand_in: Any, name: str) -> bool:
    """Whether it is for an array from outside, to which the user may have given this attribute."""
    kind = type(stand_in._real)
    return bool(kind.__dictoffset__) and not hasattr(kind, name)


def _of_data(observer: Observer, stand_in: Any, name: str) -> Any:
    if name == "__class__":
        return type(example_of(observer, stand_in))
    if isinstance(stand_in, ObjectTracer):
        own = getattr(real := stand_in._value, "__dict__", {})
        # The body may change what it gets, as it does an optimiser's `param_groups`.
        if name.startswith("_") or category_of(own.get(name)) in (CONTAINER, OBJECT):
            reason = f"reads .{name} of a {type(real).__name__}"
            return call_unseen(observer, getattr, (stand_in, name), {}, reason)
    elif may_have_own(stand_in, name) and observer.trace.dialect.has_views:
        if not dispatch.call(observer.trace, "hasattr", None, hasattr, (stand_in, name), {}):
            raise AttributeError(
                f"'{type(stand_in._real).__name__}' object has no attribute '{name}'"
            )
        return call_unseen(observer, getattr, (stand_in, name), {}, f"reads an array's .{name}")
    elif name.startswith("_") and not (name.endswith("__") and hasattr(type(stand_in), name)):
        getattr(example_of(observer, stand_in), name)
        return call_unseen(observer, getattr, (stand_in, name), {}, f"reads an array's .{name}")
    elif name == "data" and observer.trace.dialect.has_scalars:  # NumPy's is a memoryview
        return call_unseen(observer, getattr, (stand_in, name), {}, "reads an array's .data")
    if type(found := getattr(stand_in, name)) is BoundMethod:
        observer.fresh.add(id(found))
    return found


def _of_compiled(observer: Observer, owner: Any, name: str) -> Any:
    """An attribute that cannot be looked up in steps."""
    if observer.is_watched(owner) and type(owner) is not super:
        _guard_by_reading(observer, owner, name)
    return getattr(owner, name) if category_of(owner) == NAMED else natively(getattr, owner, name)


def _guard_by_reading(observer: Observer, owner: Any, name: str) -> None:
    if (guard := attribute_guard(owner, name)) is not None:
        observer.guard(guard)
    elif getattr(attribute_of(owner, name), "__self__", None) is not owner:
        observer.go_live(f"reads .{name} of a {type(owner).__name__}, which keeps changing")


def of_instance(observer: Observer, owner: Any, name: str) -> Any:
    """`object.__getattribute__`"""
    kind = class_of(observer, owner)
    found = member(observer, kind, name)
    if kind.__dictoffset__ and (found is MISSING or not hasattr(type(found), "__set__")):
        own = observer.read(owner, name, own_attribute_of)
        if own is not MISSING:
            return own
    if found is MISSING:
        message = f"'{kind.__name__}' object has no attribute '{name}'"
        raise AttributeError(message, name=name, obj=owner)
    return bound(observer, found, owner, kind, name)


def _in_slot(owner: Any, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        return MISSING


def bound(observer: Observer, found: Any, instance: Any, kind: type, name: str) -> Any:
    """What a class's member gives when it is read from an instance, or with None from the class."""
    if type(found) is FunctionType:
        return found if instance is None else MethodType(found, instance)
    if type(found) is property and instance is not None and found.fget:
        return observer.call(found.fget, instance)
    if getter := special(observer, found, "__get__"):
        return observer.call(getter, found, instance, kind)
    if not hasattr(type(found), "__get__"):
        return found
    if instance is not None and hasattr(type(found), "__set__"):
        observer.read(instance, name, _in_slot)
    value = natively(type(found).__get__, found, instance, kind)
    if name == "__dict__" and id(instance) in observer.fresh:
        observer.fresh.add(id(value))
    return value


def store(observer: Observer, owner: Any, name: str, value: Any) -> None:
    """With the value MISSING, it deletes."""
    given = () if value is MISSING else (value,)
    if observer.futile:
        call_unseen(observer, setattr if given else delattr, (owner, name, *given), {})
    elif category_of(owner) in (TRACED, DATA) and isinstance(observer.seen(owner), ArrayTracer):
        _store_in_array(observer, owner, name, given)
    elif setter := special(observer, owner, "__setattr__" if given else "__delattr__"):
        observer.call(setter, owner, name, *given)
    else:
        assign(observer, owner, name, value, setattr if given else delattr)


def _store_in_array(observer: Observer, owner: Any, name: str, given: tuple[Any, ...]) -> None:
    put: Any = setattr if given else delattr
    stand_in = observer.seen(owner)
    is_part = name == "real" or (name == "imag" and stand_in._dtype.kind == "c")
    if name == "grad":
        put(stand_in, name, *given)
    elif is_part and given and observer.is_plain(given) and not stand_in._is_scalar:
        getattr(stand_in, name)[...] = observer.seen(given[0])
    elif stand_in._is_scalar:
        put(example_of(observer, stand_in), name, *given)  # which raises
    elif not (name == "data" and given and stand_in._is_same_view(given[0])):
        call_reshaping(observer, put, (stand_in, name, *given), {}, [stand_in], f".{name}")


def delete(observer: Observer, owner: Any, name: str) -> None:
    store(observer, owner, name, MISSING)


def assign(observer: Observer, owner: Any, name: str, value: Any, put: Callable[..., Any]) -> None:
    """`object.__setattr__` or `__delattr__`, for which `put` is the compiled function."""
    given = () if value is MISSING else (outside_form(value),)
    found = member(observer, class_of(observer, owner), name)
    if type(found) is property and (accessor := found.fset if given else found.fdel):
        return observer.call(accessor, owner, *given)
    if accessor := special(observer, found, "__set__" if given else "__delete__"):
        return observer.call(accessor, found, owner, *given)
    read: Callable[[Any, Any], Any] = (
        _in_slot if hasattr(type(found), "__set__") else own_attribute_of
    )
    holder, restore = owner, cast(Any, _put)
    if type(owner) is ModuleType:
        holder, read, restore = vars(owner), item_of, put_item
    elif isinstance(owner, type) and is_python_class(owner):
        read = own_attribute_of
    elif type(owner) is FunctionType:
        read = attribute_of
    elif category_of(owner) not in (OBJECT, CONTAINER):
        reason = f"sets .{name} of a {type(owner).__name__}"
        return call_unseen(observer, put, (owner, name, *given), {}, reason)
    if observer.is_outside(owner) and (type(owner).__dictoffset__ or read is _in_slot):
        observer.write(Guard(holder, name, (*given, MISSING)[0], read), restore, f".{name}")
    return natively(put, owner, name, *given)


def matched(observer: Observer, operands: tuple[Any, Any, Any], count: int) -> tuple[Any, ...]:
    """The operands of a class pattern, in reverse. `count` of its patterns are positional."""
    subject, kind, names = operands
    if category_of(subject) == TRACED:
        if not isinstance(example_of(observer, subject), kind):
            return names, kind, object()
        if count:  # as in `case int(n)`, which binds the subject itself
            return names, kind, observer.trace.value_of("match", subject)
        return names, object, subject
    if category_of(subject) != ATOM and observer.is_watched(subject):
        class_of(observer, subject)
        for name in (*getattr(kind, "__match_args__", ())[:count], *names):
            _guard_by_reading(observer, subject, name)
    return names, kind, subject
