"""The methods and attributes that were declared, with our API or with Numba's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numbajit.compiler.frontend import calls
from numbajit.compiler.frontend.values import Constant, Partial, Value
from numbajit.compiler.numba_bridge import boundary, foreign
from numbajit.compiler.numba_bridge.boundary import types
from numbajit.primitives.overloads import OWN_MEMBERS, USERS_MEMBERS, Member

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator

_OF_NUMBERS = {"real", "imag", "dtype", "conjugate", "astype"}
# `language/attributes.py` defines these, and the language's own code relies on them.
BUILT_IN = {
    types.Array: {"shape", "ndim", "size", "dtype", "itemsize", "strides", "T"},
    types.Number: _OF_NUMBERS,
    types.Boolean: _OF_NUMBERS,
}


def _declared(owner: Value, name: str) -> list[Member]:
    """The definitions of a value's method or attribute, the newest first."""
    type_ = boundary.numba_type(owner)
    members = *OWN_MEMBERS.get(name, ()), *USERS_MEMBERS.get(name, ())
    return [
        member
        for member in reversed(members)
        if (
            isinstance(type_, member.owner)
            if isinstance(member.owner, type)
            else type_ == member.owner
        )
    ]


def names_on(owner: Value) -> list[str]:
    return [name for name in {**OWN_MEMBERS, **USERS_MEMBERS} if _declared(owner, name)]


def find(evaluator: Evaluator, owner: Value, name: str) -> Value | None:
    """An attribute's value, or a method that is bound to its owner."""
    first: Any
    if members := _declared(owner, name):
        function, first, is_method = _call_declared, name, members[0].is_method
    elif found := foreign.overloaded_member(owner, name):
        function, first, is_method = _call_numbas, *found
    else:
        return None
    bound = Partial(Constant(function), (Constant(first), owner))
    return bound if is_method else evaluator.call(bound, ())


@calls.builtin
def _call_declared(
    evaluator: Evaluator, name: Constant, owner: Value, /, *arguments: Value, **keywords: Value
) -> Value:
    members = _declared(owner, name.value)
    alike = (member for member in members if member.is_method == members[0].is_method)
    definitions: Any = [(member.definition, member.prefer_literal) for member in alike]
    return calls.call_overload(evaluator, name.value, definitions, [owner, *arguments], keywords)


@calls.builtin
def _call_numbas(
    evaluator: Evaluator, definition: Constant, /, *arguments: Value, **keywords: Value
) -> Value:
    # Numba registers the definition of a member as an overload of itself.
    return foreign.call(evaluator, definition.value, arguments, keywords)
