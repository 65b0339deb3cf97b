"""mode="python" keeps each value's own type, so a variable may be one of several. A blank is the
constant that its library has for it: None, NaN, `pd.NA` or `pd.NaT`."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from numbajit.dataframe.language import modes
from numbajit.dataframe.language.nulls import NAType, Nullable, is_number
from numbajit.errors import error
from numbajit.primitives.internal import array_at, dtype_of, is_weak, with_weakness
from numbajit.primitives.records import Deferred, OneOf, Record, Symbol, emit, fields_of
from numbajit.request import Static

F = TypeVar("F", bound=Callable[..., Any])

FOLLOWS_DIALECT = True
_MOST_ALTERNATIVES = 32
NONE, NAN, PANDAS_NA, PANDAS_NAT = "None", "nan", "NA", "NaT"
# The exact name of every NaN but the object `np.nan`.
OTHER_NAN = "other nan"
# The staged functions that are not compiled once for each alternative of an argument.
TAKING_UNIONS: set[Any] = set()


def takes_unions(function: F) -> F:
    TAKING_UNIONS.add(function)
    return function


def blank_named(name: str) -> Any:
    if name in (NONE, OTHER_NAN):
        return None if name == NONE else math.nan
    return getattr(sys.modules["numpy" if name == NAN else "pandas"], name)


def name_of_blank(value: Any) -> str | None:
    """Which blank a value is at compile time, if any."""
    if value is None or isinstance(value, NAType):
        return NONE
    if isinstance(value, float):
        return NAN if math.isnan(value) else None
    return {"NAType": PANDAS_NA, "NaTType": PANDAS_NAT}.get(type(value).__name__)


def exact_name_of_blank(value: Any) -> str | None:
    name = name_of_blank(value)
    return OTHER_NAN if name == NAN and value is not blank_named(NAN) else name


def number_type(value: Any) -> tuple[Any, bool]:
    """A number's dtype, and whether it is Python's own and not NumPy's."""
    return emit(dtype_of, value), emit(is_weak, value)


def kind_of(value: Any) -> str | None:
    """A key that values share if they can meet as they are. A blank's sorts last."""
    if blank := exact_name_of_blank(value):
        return f"~{blank}{'.' * isinstance(value, NAType)}"
    if is_number(value):
        return "{} {}".format(*number_type(value))
    if isinstance(value, tuple):
        return f"{type(value).__name__} {len(value)}"
    if isinstance(value, Record):
        labels = getattr(value, "_labels", ()) if "_labels" in value._fields else ()
        known = [label if isinstance(label, str | int | tuple) else ... for label in labels or ()]
        zone = (clock := vars(value).get("_clock")) and clock.zone
        known += [clock.package] if clock and emit(modes.library) == modes.PANDAS else []
        known += [repr(x.value) for x in fields_of(value) if isinstance(x, Static)]
        return f"{type(value).__name__} {zone} {known}"
    if isinstance(value, str):
        return "String None []"
    return f"constant {id(value)}" if callable(value) else None


def alternatives(value: Any) -> list[tuple[Any, Any]]:
    """Each alternative's flag and value."""
    if isinstance(value, Nullable):
        return [(value._valid, value._value), (value._valid ^ True, None)]
    if isinstance(value, OneOf):
        return list(zip(value._flags, value._values, strict=True))
    return [(True, value)]


def one_of(pairs: list[tuple[Any, Any]]) -> Any:
    pairs = sorted(pairs, key=lambda pair: kind_of(pair[1]) or "")
    flags = tuple(emit(bool, flag) for flag, _ in pairs)
    return OneOf(flags, tuple(value for _, value in pairs)) if len(pairs) > 1 else pairs[0][1]


def _zeroed(like: Any) -> Any:
    """A stand-in for an alternative that a path does not have."""
    if isinstance(like, Symbol) and like.is_number:
        dtype, weak = number_type(like)
        return emit(with_weakness, emit(dtype, 0), weak)
    if isinstance(like, Symbol) and like.is_array:
        return emit(array_at, 0, emit(dtype_of, like), (0,) * emit(getattr, like, "ndim"))
    if isinstance(like, Record):
        return like._make(map(_zeroed, fields_of(like)))
    if isinstance(like, tuple):
        return getattr(like, "_make", tuple)(map(_zeroed, like))
    return like


def widened(value: Any, like: Any) -> Any:
    """`value` with every alternative of `like`. NotImplemented if they need no union, or can't."""
    own, other = ({kind_of(pair[1]): pair for pair in alternatives(x)} for x in (value, like))
    if None in own or None in other or len(own | other) == 1:
        return NotImplemented
    if isinstance(value, OneOf) and other.keys() <= own.keys():
        return value
    if len(own | other) > _MOST_ALTERNATIVES:
        message = (
            f"A value has over {_MOST_ALTERNATIVES} types, as a tuple that grows in a loop has."
        )
        raise error(TypeError, f"{message} Use a list.")
    absent = [(False, _zeroed(item)) for kind, (_, item) in other.items() if kind not in own]
    return one_of([*own.values(), *absent])


def either(condition: Any, if_true: Any, if_false: Any) -> Any:
    """In a kernel: one of two values, which in mode="python" keeps its type."""
    return if_true if condition else if_false


def _call_either(condition: Any, if_true: Any, if_false: Any) -> Any:
    return if_true() if condition else if_false()


def branch(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """From a staged function: run one of two closures, whose results keep their types."""
    return emit(_call_either, condition, Deferred(if_true), Deferred(if_false))


def for_each(value: Any, use: Callable[[Any], Any]) -> Any:
    """From a staged function: `use(value)`, in a branch for each alternative."""
    *others, (_, last) = alternatives(value) if isinstance(value, OneOf) else [(True, value)]
    chain: Callable[[], Any] = functools.partial(use, last)
    for flag, item in reversed(others):
        chain = functools.partial(branch, flag, functools.partial(use, item), chain)
    return chain()
