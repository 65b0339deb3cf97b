"""mode="python": refuses whatever would show a class that a kernel does not keep.

A member of an `IntEnum` or a `StrEnum` is its bare value there, and NumPy's time is pandas', in
seconds if its own unit is coarser.
"""

from __future__ import annotations

import enum
import operator
from types import UnionType
from typing import Any

from numbajit.dataframe.language import modes, nulls, unions
from numbajit.dataframe.language.strings import String, is_constant, refusal
from numbajit.dataframe.language.times import Date, Timedelta, Timestamp, is_numpys_time, is_plain
from numbajit.primitives.internal import give_up
from numbajit.primitives.records import emit, staged

_QUOTIENTS = operator.truediv, operator.floordiv


def _enums_of(value: Any) -> list[Any]:
    """The enums of which a value may be a member. A class stands for any value of it."""
    reached = [kind for kind in emit(modes.enums).value if issubclass(kind, enum.ReprEnum)]
    if isinstance(value, str | float):  # as a constant, such a member is still itself
        return [type(value)] * isinstance(value, enum.Enum)
    if type(value) is int:
        kinds = (kind for kind in reached if issubclass(kind, int))
        return [kind for kind in kinds if issubclass(kind, enum.Flag) or value in [*kind]]
    if nulls.is_number(value) and unions.number_type(value)[1]:
        value = {"i": int, "f": float}.get(unions.number_type(value)[0].kind)
    base = str if isinstance(value, String) else value
    return [kind for kind in reached if isinstance(base, type) and issubclass(kind, base)]


def _refuse_numpys(action: str) -> None:
    advice = "Convert it with pd.Timedelta() or pd.Timestamp() first."
    raise refusal(f"A udf cannot {action} NumPy's timedelta64 or datetime64. {advice}")


def _about_members(enums: list[Any], action: str) -> str:
    return (
        f"A udf keeps only the value of a member of {enums[0].__name__}, so it cannot {action} "
        "what may be one. Use plain numbers or strings."
    )


def require_class(value: Any, action: str) -> None:
    """From a staged function, before an action whose outcome depends on a value's class."""
    if emit(modes.library) and is_numpys_time(value):
        _refuse_numpys(action)
    if emit(modes.library) and (enums := _enums_of(value)):
        raise refusal(_about_members(enums, action))


@staged
def _of_member(owner: Any, name: str) -> Any:
    enums = _enums_of(owner)
    members = [each for kind in enums for each in kind if is_constant(owner) and each == owner]
    if len(found := {getattr(each, name) for each in members}) == 1:
        return found.pop()
    return emit(give_up, NotImplementedError, _about_members(enums, f"read the .{name} of"))


def chosen(target: Any, arguments: tuple[Any, ...]) -> Any:
    """From a staged function: what stands for a call, or None."""
    if any(map(is_numpys_time, arguments)):
        _check_numpys(target, arguments)
    elif target in (type, hasattr) or (target is isinstance and _names_an_enum(arguments[-1])):
        require_class(arguments[0], "ask for the class of")
    elif target is getattr and len(arguments) == 2 and arguments[1] in ("name", "value"):
        return _of_member if _enums_of(arguments[0]) else None
    return None


def _names_an_enum(classes: Any) -> bool:
    listed = classes.__args__ if isinstance(classes, UnionType) else classes
    if isinstance(listed, tuple):
        return any(map(_names_an_enum, listed))
    return isinstance(listed, enum.EnumType)


def _check_numpys(target: Any, arguments: tuple[Any, ...]) -> None:
    if target is getattr:
        _refuse_numpys("use the attributes of")
    kinds = {unions.number_type(each)[0].kind for each in arguments if nulls.is_number(each)}
    if (target is operator.mul and "f" in kinds) or (target in _QUOTIENTS and kinds):
        _refuse_numpys("take a fraction of")
    for each in arguments if target in (operator.add, operator.sub) else ():
        has_clock = isinstance(each, Timestamp | Timedelta) and not is_numpys_time(each)
        if isinstance(each, Date) or (has_clock and emit(is_plain, each)):
            _refuse_numpys("combine Python's own time with")
