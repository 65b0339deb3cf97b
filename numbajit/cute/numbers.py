"""A host function's run-time numbers, and what it does with them while it is recorded."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbajit.errors import caller, error
from numbajit.primitives.base import StandIn, const_expr
from numbajit.primitives.records import with_operators
from numbajit.request import SMALL, constant_key
from numbajit.runtime.kernel import Kernel
from numbajit.runtime.operands import scalar_spec
from numbajit.runtime.plan import Scalar

_ANYTHING = object()


class _Entry(NamedTuple):
    function: Callable[..., Any]
    # Where its arguments are among the results, which begin with the call's own values.
    places: tuple[int, ...]
    # What it must give for the recording to hold.
    expected: Any = _ANYTHING


class Fork(NamedTuple):
    """Where a call leaves a recording, and which way it goes."""

    entry: int
    outcome: Any


class Tape:
    """Computations on run-time numbers, which each later call repeats."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.is_open = True
        self.entries: list[_Entry] = []
        self._results = list(values)
        self._given = len(values)
        # The results that kernels take. They get the slots after the call's own.
        self._passed: list[int] = []

    def number(self, scalar: Scalar) -> RunTimeNumber:
        if scalar.spec.dtype.kind != "c":
            return RunTimeNumber(self, scalar.slot, scalar)
        kind = complex if scalar.spec.weak else scalar.spec.dtype.to_numpy().type
        place = self._add(lambda re, im: kind(complex(re, im)), (scalar.slot, scalar.slot + 1))
        return RunTimeNumber(self, place, scalar)

    def compute(self, function: Callable[..., Any], *operands: Any) -> RunTimeNumber:
        numbers = [x for x in operands if type(x) is RunTimeNumber]
        if not self.is_open or any(number._tape is not self for number in numbers):
            raise error(
                TypeError,
                "A run-time argument of a @cute.jit function is used outside its call, as by a "
                "closure. Pass it to the kernel as an argument, or annotate it cute.Constexpr.",
            )
        if len(numbers) < len(operands):
            fixed = [None if type(x) is RunTimeNumber else (x,) for x in operands]
            function = functools.partial(_with_constants, function, fixed)
        return RunTimeNumber(self, self._add(function, tuple(x._place for x in numbers)))

    def observe(self, function: Callable[[Any], Any], number: RunTimeNumber) -> Any:
        """`function(number)`, for which alone the recording then holds."""
        outcome = self._results[self.compute(function, number)._place]
        self.entries[-1] = self.entries[-1]._replace(expected=constant_key(outcome))
        return outcome

    def operand(self, number: RunTimeNumber, subject: str) -> Scalar:
        if number._scalar and number._tape is self:
            return number._scalar
        self.observe(_passing_type, number)
        if (spec := scalar_spec(self.value_of(number), subject)) is None:
            raise error(TypeError, f"{subject} is {self.value_of(number)!r}, and not a number.")
        scalar = Scalar(self._given + len(self._passed), spec)
        parts = (number.real, number.imag) if spec.dtype.kind == "c" else (number,)
        self._passed += [part._place for part in parts]
        return scalar

    def value_of(self, number: RunTimeNumber) -> Any:
        return self._results[number._place]

    @property
    def values(self) -> list[Any]:
        """Of every slot."""
        return [*self._results[: self._given], *(self._results[at] for at in self._passed)]

    def replay(self, values: Sequence[Any]) -> list[Any] | Fork:
        """The values of the slots after the call's own."""
        results = list(values)
        for function, places, expected in self.entries:
            try:
                result = function(*[results[at] for at in places])
            except Exception as problem:  # the body must run, to catch it or to show its line
                return Fork(len(results), type(problem))
            if expected is not _ANYTHING and (outcome := constant_key(result)) != expected:
                return Fork(len(results), outcome)
            results.append(result)
        return [results[at] for at in self._passed]

    def _add(self, function: Callable[..., Any], places: tuple[int, ...]) -> int:
        try:
            self._results.append(function(*(self._results[at] for at in places)))
        except Exception as problem:  # if the body catches it, the recording depends on it
            self._results.append(kind := type(problem))
            failure = functools.partial(_failure_of, function)
            self.entries.append(_Entry(failure, places, constant_key(kind)))
            raise
        self.entries.append(_Entry(function, places))
        return len(self._results) - 1


def _with_constants(function: Callable[..., Any], fixed: list[Any], *numbers: Any) -> Any:
    remaining = iter(numbers)
    return function(*[next(remaining) if constant is None else constant[0] for constant in fixed])


def _failure_of(function: Callable[..., Any], *arguments: Any) -> type[Exception] | None:
    try:
        function(*arguments)
    except Exception as problem:
        return type(problem)
    return None


def _same(value: Any) -> Any:
    return value


def _passing_type(value: Any) -> Any:
    """Equal for two numbers only if a kernel takes them in the same way."""
    return (0 <= value < SMALL or 2 * (value >> 63)) if type(value) is int else type(value)


@with_operators
class RunTimeNumber(StandIn):
    """Arithmetic on it is repeated at each call. What needs its value makes that a condition."""

    def __init__(self, tape: Tape, place: int, scalar: Scalar | None = None) -> None:
        self._tape, self._place, self._scalar = tape, place, scalar

    def _operate(self, function: Any, *operands: Any) -> Any:
        if not all(type(x) is RunTimeNumber or scalar_spec(x, "A number") for x in operands):
            return NotImplemented
        return self._tape.compute(function, *operands)

    def _intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function is const_expr:
            raise not_constant("The argument of const_expr()")
        if isinstance(function, Kernel):
            message = f"A @cute.jit function launches only @cute.kernel functions, not {function}."
            raise error(TypeError, message, caller())
        if function.__module__.endswith(".control") and function.__name__ != "if_then_else":
            return function.__wrapped__(*args, **kwargs)
        return self._tape.compute(functools.partial(function, **kwargs), *args)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        return NotImplemented if method != "__call__" or keywords else self._operate(ufunc, *inputs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # So that `isinstance(scale, float)` is as true as it is without recording.
        tape = self._tape
        if not tape.is_open:
            return RunTimeNumber
        return type(tape.value_of(self)) if self._scalar else tape.observe(type, self)

    def __getattr__(self, name: str) -> Any:
        if name in ("real", "imag"):
            return self._tape.compute(operator.attrgetter(name), self)
        if name.startswith("_") or not hasattr(self._tape.value_of(self), name):
            raise AttributeError(f"A number has no attribute '{name}'")
        return getattr(self._tape.observe(_same, self), name)

    def __bool__(self) -> bool:
        return self._tape.observe(bool, self)

    def __index__(self) -> int:
        return self._tape.observe(operator.index, self)

    def __int__(self) -> int:
        return self._tape.observe(int, self)

    def __float__(self) -> float:
        return self._tape.observe(float, self)

    def __complex__(self) -> complex:
        return self._tape.observe(complex, self)

    def __round__(self, digits: int | None = None) -> Any:
        return self._tape.compute(round, self, digits)

    def __ceil__(self) -> Any:
        return self._tape.compute(math.ceil, self)

    def __floor__(self) -> Any:
        return self._tape.compute(math.floor, self)

    def __trunc__(self) -> Any:
        return self._tape.compute(math.trunc, self)

    def __format__(self, style: str) -> str:
        return format(self._tape.observe(_same, self), style)

    def __str__(self) -> str:
        return self._tape.observe(str, self) if self._tape.is_open else repr(self)

    def __hash__(self) -> int:
        return hash(self._tape.observe(_same, self))

    def __repr__(self) -> str:
        return "?"


def not_constant(subject: str) -> Exception:
    return error(
        TypeError,
        f"{subject} must be known at compile time, but it comes from a run-time argument. "
        "Annotate that parameter cute.Constexpr.",
        caller(),
    )
