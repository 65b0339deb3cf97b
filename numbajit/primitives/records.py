"""Classes whose methods and operators kernels run, and functions that the compiler runs."""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, ClassVar, Protocol, Self, TypeVar, cast, dataclass_transform

from numbajit.errors import Error, error, for_user

F = TypeVar("F", bound=Callable[..., Any])

# The ambient name of a function that is offered each call, and gives its result or None.
INTERCEPTOR = "interceptor"
STAGED_FUNCTIONS: set[Callable[..., Any]] = set()
PROPAGATING_FUNCTIONS: set[Callable[..., Any]] = set()
_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and or xor matmul"
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
# Each binary operator's special method, and that of its right operand.
BINARY: dict[Any, tuple[str, str]] = {
    getattr(operator, f"__{name}__"): (f"__{name}__", f"__{_MIRRORED.get(name, 'r' + name)}__")
    for name in (*_ARITHMETIC.split(), *_MIRRORED)
}
UNARY = {getattr(operator, name): f"__{name}__" for name in ("neg", "pos", "invert", "abs")}
# The functions that a special method of their first argument stands for.
OF_FIRST: dict[Any, str] = {
    **UNARY,
    **{f: f"__{f.__name__}__" for f in (abs, bool, complex, float, int, len, round)},
    **{f: f"__{f.__name__}__" for f in (operator.getitem, operator.setitem, operator.contains)},
}
SPECIAL_METHODS = {*OF_FIRST.values(), *(name for pair in BINARY.values() for name in pair)}


def with_operators(kind: Any) -> Any:
    """Give a class all of Python's operators, as calls of its `_operate(function, *operands)`."""

    def forward(function: Any) -> Any:
        return lambda self, *other: self._operate(function, self, *other)

    def backward(function: Any) -> Any:
        return lambda self, other: self._operate(function, other, self)

    for function, (name, reflected) in BINARY.items():
        setattr(kind, name, forward(function))
        if name.strip("_") not in _MIRRORED:
            setattr(kind, reflected, backward(function))
    for function, name in UNARY.items():
        setattr(kind, name, forward(function))
    kind.__divmod__ = lambda self, other: (self // other, self % other)
    kind.__rdivmod__ = lambda self, other: (other // self, other % self)
    return kind


class Symbol:
    """A run-time value, as a staged function sees it. Its operators add to the kernel."""

    # For an integer, a power of two that is known to divide it; for an array, its address.
    multiple: int
    is_number: bool
    is_integer: bool
    is_array: bool


class Stage(Protocol):
    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Add a call to the kernel that is being compiled."""


class LanguageDialect(Protocol):
    """Widens the language for a call, as `call_with("dialect", ...)`."""

    # Whether a value may be a `OneOf`, and a call that cannot be compiled may raise at run time.
    is_dynamic: bool

    def function(self, target: Any) -> Any:
        """What the user's code calls in place of `target`."""

    def chosen(self, target: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
        """As a staged function: the same, for these arguments and pairs of keyword and value."""

    def recovered(
        self, target: Any, problem: Error, is_split: bool, arguments: tuple[Any, ...], keywords: Any
    ) -> Any:
        """As a staged function: what to call since compiling has failed, or None."""

    def takes_unions(self, target: Any, is_users_call: bool) -> bool:
        """Whether a `OneOf` is passed whole, rather than each alternative in a branch."""

    def construct(self, name: str) -> Any:
        """The function behind a piece of syntax, such as a list in brackets."""

    def adopted(self, constant: Any) -> Any:
        """A record that stands for a constant, or else the constant."""

    def literal(self, text: str) -> Any:
        """A record that gives a constant string its `%`, `*`, items and loops."""

    def widened(self, value: Any, like: Any) -> Any:
        """As a staged function: `value` in a form that can meet `like`, or NotImplemented."""


def propagating(function: F) -> F:
    """Let a record's `_elementwise` take this function over, as it does the math functions."""
    PROPAGATING_FUNCTIONS.add(function)
    return function


STAGE: contextvars.ContextVar[Stage | None] = contextvars.ContextVar("stage", default=None)


def staged(function: F) -> F:
    """Have the compiler run `function` as ordinary Python, instead of compiling it.

    It gets a `Symbol` for each value that is not known until the kernel runs.
    """

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Error as problem:
            if STAGE.get() is not None:  # the compiler knows the line
                raise
            raise for_user(problem) from None

    STAGED_FUNCTIONS.add(run)
    return cast(F, run)


class Deferred:
    """Lets compiled code call back into a staged function's closure."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def emit(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """From a staged function, call a function of the kernel language."""
    if (stage := STAGE.get()) is None:
        raise error(RuntimeError, "This works only inside a kernel.")
    return stage.call(function, *arguments, **keywords)


def _either(condition: bool, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    return if_true() if condition else if_false()


def branch(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """From a staged function, run one of two closures, by a condition that may be a `Symbol`."""
    if condition is True:
        return if_true()
    return emit(_either, condition, Deferred(if_true), Deferred(if_false))


@dataclass_transform(frozen_default=True)
class Record:
    """The base of a class of immutable values that kernels can make, pass and compute with.

    Annotations declare its fields, as in a dataclass. Kernels compile its methods, properties and
    special methods, such as `__add__`, `__getitem__` and `__call__`.
    """

    _fields: ClassVar[tuple[str, ...]] = ()
    _compares_fields: ClassVar[bool] = True
    # Whether its constructor and its methods are staged.
    _is_staged: ClassVar[bool] = False
    # Why it cannot be passed to a kernel field by field, if it cannot.
    _refusal: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        own = dict(vars(cls))
        if {"__init__", "__post_init__", "__new__"} & own.keys() and not cls._is_staged:
            message = f"{cls.__name__} is a Record, so it cannot have a constructor of its own."
            raise for_user(error(TypeError, f"{message} Write a function that makes one."))
        cls._compares_fields &= "__eq__" not in own
        dataclasses.dataclass(
            cls, frozen=True, repr=cls.__repr__ is object.__repr__, eq=cls._compares_fields
        )
        constructor = vars(cls)["__init__"]
        constructor.__code__ = constructor.__code__.replace(co_filename="<numbajit record>")
        cls._fields = tuple(field.name for field in dataclasses.fields(cls))  # type: ignore[arg-type]
        for name, member in own.items() if cls._is_staged else ():
            if isinstance(member, FunctionType):
                setattr(cls, name, staged(member))
            elif isinstance(member, property) and member.fget:
                setattr(cls, name, property(staged(member.fget)))

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Self:
        made = object.__new__(cls)
        vars(made).update(zip(cls._fields, values, strict=True))
        return made


class OneOf(Record):
    """A value of one of several types. Exactly one of the flags is true."""

    _flags: tuple[Any, ...]
    _values: tuple[Any, ...]

    def _type_text(self, spell: Any) -> str:
        return " | ".join(map(spell, self._values))


# The `_identity` of a record that no change to another can affect.
UNCHANGING = -1


class Changed(Record):
    """What a method gives in a dialect, in place of changing its owner."""

    _holds_values = True
    _owner: Any
    _result: Any = None
    # Whether a view of the owner would see the change.
    _is_in_place: bool = True


def fields_of(record: Record) -> tuple[Any, ...]:
    return tuple([getattr(record, name) for name in record._fields])


def leaves_of(value: Any) -> list[Any]:
    """What an argument holds, down through tuples, lists and records."""
    if not issubclass(type(value), tuple | list | Record):
        return [value]
    items = fields_of(value) if isinstance(value, Record) else value
    return [leaf for item in items for leaf in leaves_of(item)]
