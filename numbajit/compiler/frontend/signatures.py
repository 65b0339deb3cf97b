"""All that the evaluation of code can tell about a value: its types and its constant parts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from numbajit.compiler.frontend.values import (
    Array,
    Cell,
    Constant,
    Function,
    Number,
    Opaque,
    Partial,
    Tuple,
    TypedRange,
    UnrolledRange,
    Value,
    operand_key,
    operands_of,
)
from numbajit.compiler.ir.graph import Variable
from numbajit.request import constant_key

_ARRAY_FACTS = [name for name in Array.__slots__ if name not in ("pointer", "shape", "strides")]


class ValueSignature(NamedTuple):
    # Equal for values that differ only in their `variables`.
    key: int
    variables: tuple[Variable | Cell, ...]
    # Whether the value is made of numbers, arrays and constants alone.
    is_data: bool
    # Whether it leads to no cell, through which code could read or change more than the value.
    is_closed: bool

    @property
    def exact_key(self) -> tuple[int, ...]:
        """The key, and which of the variables repeat."""
        numbers = {variable: number for number, variable in enumerate(self.variables)}
        return self.key, *map(numbers.__getitem__, self.variables)


class Signatures:
    """The signatures of one compilation. Values never change, so each is looked at once."""

    def __init__(self) -> None:
        self._keys: dict[Any, int] = {}
        # This also keeps alive the objects whose `id` is in a key.
        self._known: dict[Value | Cell, ValueSignature] = {}

    def of(self, value: Value | Cell) -> ValueSignature:
        if (found := self._known.get(value)) is None:
            found = self._known[value] = self._find(value)
        return found

    def joined(
        self, form: Any, members: Iterable[Value | Cell], is_data: bool = True
    ) -> ValueSignature:
        keys, variables, is_closed = [form], list[Variable | Cell](), True
        for member in map(self.of, members):
            keys.append(member.key)
            variables += member.variables
            is_data, is_closed = is_data and member.is_data, is_closed and member.is_closed
        return ValueSignature(self._key(*keys), tuple(variables), is_data, is_closed)

    def _key(self, *parts: Any) -> int:
        return self._keys.setdefault(parts, len(self._keys))

    def _find(self, value: Value | Cell) -> ValueSignature:
        if type(value) is Constant:
            is_simple = type(held := value.value) in (bool, int, float, complex, str)
            key = self._key(Constant, constant_key(held) if is_simple else id(held))
            return ValueSignature(key, (), True, True)
        if type(value) is Tuple:
            return self.joined(value.kind, value.items)
        if isinstance(value, Number | Opaque):
            parts = operands_of(value)
            kind = (value.dtype, value.weak) if isinstance(value, Number) else None
            key = self._key(kind, *map(_type_key, parts))
            return ValueSignature(key, tuple(p for p in parts if type(p) is Variable), True, True)
        if type(value) is Array:
            return self.joined(tuple(getattr(value, name) for name in _ARRAY_FACTS), value.members)
        if type(value) is Partial:
            return self.joined(Partial, (value.function, *value.arguments), is_data=False)
        if type(value) is Function:
            named = value.keyword_defaults or {}
            form = id(value.code), id(value.namespace), value.unroll, (*value.cells,), (*named,)
            members = *value.cells.values(), *value.defaults, *named.values()
            return self.joined(form, members, is_data=False)
        if isinstance(value, TypedRange):
            return self.joined((range, value.dtype), value.items, is_data=False)
        if isinstance(value, UnrolledRange):
            return self.joined((range, value.count), value.items, is_data=False)
        cells = (value,) if isinstance(value, Cell) else ()
        return ValueSignature(self._key(type(value)), cells, False, False)


def _type_key(operand: Any) -> Any:
    if type(operand) is Variable:
        return operand.type, operand.bounds, operand.multiple
    return operand_key(operand)
