"""What a Python variable holds while its function is compiled."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from types import CodeType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from numbajit import dtypes
from numbajit.compiler.ir.graph import Literal, Operand
from numbajit.dtypes import DType
from numbajit.errors import error
from numbajit.primitives.records import Record, Symbol, fields_of
from numbajit.request import constant_key


class Value:
    __slots__ = ()


@dataclass(slots=True, eq=False)
class Constant(Value):
    """A Python object that is known at compile time. Python numbers are weak."""

    value: Any


@dataclass(slots=True, eq=False)
class StubResult(Constant):
    """The None from a function with an empty body, which may stand for code that is elsewhere."""

    function: str


@dataclass(slots=True, eq=False)
class Number(Value):
    """A scalar: one operand, or two for a complex number."""

    dtype: DType
    parts: tuple[Operand, ...]
    weak: bool = False

    @property
    def operand(self) -> Operand:
        return self.parts[0]


@dataclass(slots=True, eq=False)
class Opaque(Value):
    """A run-time value of some Numba type that is no number: a pointer, or another library's."""

    operand: Operand


@dataclass(slots=True, eq=False)
class Unusable(Value):
    """What a variable holds when reading it would be a mistake. `{}` stands for its name."""

    advice: str
    # The contents of a list or dict, through which Python builds some tuples and calls.
    items: tuple[Value, ...] = ()


class Composite(Value):
    """A value made of others. Where paths meet, it merges with one of the same `form`."""

    __slots__ = ()

    @property
    def form(self) -> Any:
        raise NotImplementedError

    @property
    def members(self) -> Sequence[Value]:
        raise NotImplementedError

    def with_members(self, members: Sequence[Value]) -> Composite:
        raise NotImplementedError


@dataclass(slots=True, eq=False)
class Tuple(Composite):
    """A tuple, a named tuple, a `Record`, or a slice or range as its (start, stop, step)."""

    items: tuple[Value, ...]
    kind: type = tuple

    @property
    def form(self) -> Any:
        return self.kind, len(self.items)

    @property
    def members(self) -> Sequence[Value]:
        return self.items

    def with_members(self, members: Sequence[Value]) -> Tuple:
        return Tuple(tuple(members), self.kind)


@dataclass(slots=True, eq=False)
class UnrolledRange(Tuple):
    count: int = 1


@dataclass(slots=True, eq=False)
class TypedRange(Tuple):
    """A range whose items are not Python's integers."""

    dtype: DType = dtypes.int64


class Allocation(NamedTuple):
    # Counts a kernel's allocations in the order in which they are compiled.
    number: int
    is_shared: bool
    # Its bytes. None for all of the launch's dynamic shared memory.
    size: int | None
    # Whether it is a part of dynamic shared memory that the compiler has set aside.
    is_reserved: bool = False


def reserved_bytes(allocations: Sequence[Allocation]) -> int:
    return sum(made.size or 0 for made in allocations if made.is_reserved)


@dataclass(slots=True, eq=False)
class Array(Composite):
    """A strided view. Strides count elements."""

    stored: DType
    pointer: Opaque
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    # The buffers among the kernel's arguments that this may view.
    buffers: frozenset[int] = frozenset()
    # Every offset in it fits 32 bits.
    small: bool = False
    # Why it cannot be written, if it cannot.
    readonly: str | None = None
    # The conversions that `cast` put between memory and the reader.
    casts: tuple[DType, ...] = ()
    # The calls of `shared_memory` and `local_memory` whose result this may view.
    allocations: frozenset[Allocation] = frozenset()
    # With checks on: what the user's code calls it.
    name: str | None = None
    # Whether the checker has already been told of what is done to it.
    hidden: bool = False
    # For a field that is not laid out in whole, aligned elements: the bytes that strides count.
    grain: int = 0

    @property
    def unit(self) -> int:
        """The bytes in a stride of 1."""
        return self.grain or self.stored.itemsize

    @property
    def dtype(self) -> DType:
        return self.casts[-1] if self.casts else self.stored

    @property
    def form(self) -> Any:
        return Array, self.stored, self.casts, len(self.shape), self.grain

    @property
    def members(self) -> Sequence[Value]:
        return self.pointer, *self.shape, *self.strides

    def with_members(self, members: Sequence[Value]) -> Array:
        pointer, *rest = members
        assert isinstance(pointer, Opaque)
        ndim = len(self.shape)
        return self.replace(pointer=pointer, shape=tuple(rest[:ndim]), strides=tuple(rest[ndim:]))

    def replace(self, **changes: Any) -> Array:
        return dataclasses.replace(self, **changes)


class Cell:
    """A variable that inner functions share, or an iterator's position.

    Its value is in the environment, under the cell itself as the key.
    """

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


@dataclass(slots=True, eq=False)
class Function(Value):
    """Python code with all that it needs to run. A captured host value stands for its cell."""

    code: CodeType
    namespace: dict[str, Any]
    cells: Mapping[str, Cell | Value]
    defaults: tuple[Value, ...] = ()
    keyword_defaults: Mapping[str, Value] | None = None
    unroll: int | None = None


@dataclass(slots=True, eq=False)
class Partial(Value):
    """A callable with its first arguments given."""

    function: Value
    arguments: tuple[Value, ...]


Environment = dict[str | Cell, Value]
NONE = Constant(None)
UNKNOWN: Any = object()
# The operators and protocols that kernels give every tuple, or refuse to all of them.
_SPECIAL_METHODS = {
    f"__{name}__"
    for name in ("add", "mul", "radd", "rmul", "iadd", "imul", "eq", "ne", "lt", "le", "gt", "ge")
} | {"__getitem__", "__len__", "__iter__", "__reversed__", "__contains__", "__bool__"}


@functools.lru_cache(maxsize=256)
def tuple_kind(kind: type) -> type:
    """The `Tuple.kind` for a record, or a subclass of tuple that behaves as a plain tuple does."""
    if issubclass(kind, Record):
        return kind
    for base in kind.__mro__[: kind.__mro__.index(tuple)]:
        if special := sorted(_SPECIAL_METHODS & vars(base).keys()):
            raise error(
                TypeError,
                f"Kernels do not run the methods of a tuple, and {base.__name__} defines "
                f"{special[0]}. Use a NamedTuple without it, and write a function instead.",
            )
    return kind if hasattr(kind, "_fields") else tuple


def constant(value: Any) -> Value:
    """The compile-time value of a Python object."""
    if type(value) in dtypes.OF_PYTHON:
        return Constant(value)
    if isinstance(value, tuple):
        return Tuple(tuple(map(constant, value)), tuple_kind(type(value)))
    if isinstance(value, Record):
        return Tuple(tuple(map(constant, fields_of(value))), type(value))
    if isinstance(value, Symbol):
        return vars(value)["value"]
    if isinstance(value, range | slice):
        return Tuple(tuple(map(constant, (value.start, value.stop, value.step))), type(value))
    if isinstance(value, np.generic) and (dtype := dtypes.find(value.dtype)):
        return literal(dtype, value.item())
    if isinstance(value, np.datetime64 | np.timedelta64):
        return literal(dtypes.resolve_element(value.dtype), int(value.view("i8")))
    if isinstance(value, int):  # an IntEnum member
        return Constant(int(value))
    if isinstance(value, MethodType):
        return Partial(constant(value.__func__), (constant(value.__self__),))
    return Constant(value)


def literal(dtype: DType, value: Any, weak: bool = False) -> Number:
    if dtype.kind == "c":
        parts = Literal(dtype.real, value.real), Literal(dtype.real, value.imag)
        return Number(dtype, parts, weak)
    return Number(dtype, (Literal(dtype.real, value),), weak)


def known(value: Value) -> Any:
    """The Python object that a value is, or UNKNOWN if it depends on the run."""
    if isinstance(value, Constant):
        return value.value
    if isinstance(value, Number):
        numbers = [part.value for part in value.parts if isinstance(part, Literal)]
        if numbers and is_time(value):
            return np.int64(numbers[0]).view(value.dtype.to_numpy())
        if len(numbers) == len(value.parts):
            return complex(*numbers) if len(numbers) == 2 else numbers[0]
    if isinstance(value, Tuple) and issubclass(value.kind, tuple | range | slice | Record):
        items = [known(item) for item in value.items]
        if all(item is not UNKNOWN for item in items):
            if issubclass(value.kind, Record):
                return value.kind._make(items)
            return tuple(items) if value.kind is tuple else value.kind(*items)
    return UNKNOWN


def operands_of(value: Value) -> tuple[Operand, ...]:
    assert isinstance(value, Number | Opaque)
    return value.parts if isinstance(value, Number) else (value.operand,)


def operand_key(operand: Operand) -> Any:
    """An operand's key, equal only for one variable or for literals with the same bits."""
    return (operand.type, constant_key(operand.value)) if isinstance(operand, Literal) else operand


def is_number(value: Value) -> bool:
    return isinstance(value, Number) or is_python_number(value)


def is_python_number(value: Value) -> bool:
    return isinstance(value, Constant) and type(value.value) in dtypes.OF_PYTHON


def is_integer(value: Value, or_bool: bool = False) -> bool:
    kinds = "biu" if or_bool else "iu"
    if isinstance(value, Constant) and is_python_number(value):
        return dtypes.OF_PYTHON[type(value.value)].kind in kinds
    return isinstance(value, Number) and value.dtype.kind in kinds


def is_time(value: Value) -> bool:
    return isinstance(value, Number) and value.dtype.kind in "mM"


def is_array_like(value: Value) -> bool:
    """Whether it is an array, a constant table, or a result of arithmetic on those."""
    if isinstance(value, Constant):
        return type(value.value) is np.ndarray
    return isinstance(value, Array) or (type(value) is Tuple and hasattr(value.kind, "_is_array"))


def is_tuple(value: Value) -> TypeGuard[Tuple]:
    return isinstance(value, Tuple) and issubclass(value.kind, tuple)


def is_record(value: Value) -> TypeGuard[Tuple]:
    return type(value) is Tuple and issubclass(value.kind, Record)


def indexing_advice(*values: Value) -> str:
    """How to read one number, if there is an array among values that should be numbers."""
    for value in values:
        array = value if isinstance(value, Array) else known(value)
        if isinstance(value, Tuple) and is_array_like(value):
            return " Kernels work on one element at a time: index the array, as in x[i]."
        if isinstance(array, Array) and array.stored.kind == "V" and not array.shape:
            return " Take a field, as in x['name']."
        if isinstance(array, Array | np.ndarray):
            indices = ", ".join(ascii_lowercase[8:][: len(array.shape)]) or "()"
            return f" Kernels work on one element at a time: index the array, as in x[{indices}]."
    return ""


def describe(value: Value) -> str:
    """A value's type in the user's words."""
    if isinstance(value, Number):
        python = {"b": "bool", "i": "int", "f": "float", "c": "complex"}
        return python[value.dtype.kind] if value.weak else value.dtype.name
    if isinstance(value, Array) and value.stored.kind == "V":
        return f"a {len(value.shape)}-d structured array" if value.shape else "a structured element"
    if isinstance(value, Tuple) and is_array_like(value):
        return "a computed array"
    if isinstance(value, Array):
        return f"a {len(value.shape)}-d {value.dtype} array"
    if isinstance(value, Tuple):
        is_plain = value.kind is tuple
        return f"a tuple of {len(value.items)}" if is_plain else f"a {value.kind.__name__}"
    if isinstance(value, Opaque):
        return str(value.operand.type)
    if isinstance(value, Constant):
        held = value.value
        if not isinstance(held, str) and (dtype := dtypes.find(held)):
            return f"the dtype {dtype}"
        if isinstance(held, ModuleType | type) or held is None:
            return str(getattr(held, "__name__", held))
        if type(held) is np.ndarray:
            return f"a {held.ndim}-d {held.dtype} array"
        if callable(held) and hasattr(held, "__name__"):
            return f"the function {held.__name__}"
        return type(held).__name__
    return "a function" if isinstance(value, Function | Partial) else "an iterator"
