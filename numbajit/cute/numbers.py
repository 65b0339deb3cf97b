"""A host function's run-time numbers, and what it does with them while it is recorded."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from numbajit.errors import caller, error
from numbajit.primitives.base import StandIn, const_expr, unchanged
from numbajit.primitives.records import with_operators
from numbajit.pytree import Hole, filler
from numbajit.request import SMALL, constant_key
from numbajit.runtime.kernel import Kernel
from numbajit.runtime.operands import scalar_spec
from numbajit.runtime.plan import Scalar
from numbajit.tape import Segment, Tape


class HostNumbers:
    """A call's numbers, and the computations on them, which each later call repeats."""

    def __init__(self, name: str, values: Sequence[Any]) -> None:
        self.is_open = True
        self._slots = dict(enumerate(values))
        self._tape = Tape(name, self._slots, ())
        self._given = self._count = len(values)
        # The slots of the results that kernels take. Launches number those after the call's own.
        self._passed: list[int] = []

    def number(self, scalar: Scalar) -> RunTimeNumber:
        if scalar.spec.dtype.kind != "c":
            return RunTimeNumber(self, scalar.slot, scalar)
        kind = complex if scalar.spec.weak else scalar.spec.dtype.to_numpy().type
        parts = (RunTimeNumber(self, scalar.slot + part) for part in range(2))
        return RunTimeNumber(self, self.compute(lambda *z: kind(complex(*z)), *parts)._slot, scalar)

    def compute(
        self, function: Callable[..., Any], *operands: Any, outcome: Callable[[Any], Any] = type
    ) -> RunTimeNumber:
        numbers = [x for x in operands if type(x) is RunTimeNumber]
        if not self.is_open or any(number._numbers is not self for number in numbers):
            raise error(
                TypeError,
                "A run-time argument of a @cute.jit function is used outside its call, as by a "
                "closure. Pass it to the kernel as an argument, or annotate it cute.Constexpr.",
            )
        holes = [
            Hole(operator.itemgetter(x._slot)) if type(x) is RunTimeNumber else x for x in operands
        ]
        slot, self._count = self._count, self._count + 1
        self._tape.compute(slot, function, filler(tuple(holes)), outcome)
        return RunTimeNumber(self, slot)

    def observe(self, function: Callable[[Any], Any], number: RunTimeNumber) -> Any:
        """`function(number)`, for which alone the recording then holds."""
        return self.value_of(self.compute(function, number, outcome=constant_key))

    def operand(self, number: RunTimeNumber, subject: str) -> Scalar:
        if number._scalar and number._numbers is self:
            return number._scalar
        self.observe(_passing_type, number)
        if (spec := scalar_spec(self.value_of(number), subject)) is None:
            raise error(TypeError, f"{subject} is {self.value_of(number)!r}, and not a number.")
        scalar = Scalar(self._given + len(self._passed), spec)
        parts = (number.real, number.imag) if spec.dtype.kind == "c" else (number,)
        self._passed += [part._slot for part in parts]
        return scalar

    def value_of(self, number: RunTimeNumber) -> Any:
        return self._slots[number._slot]

    @property
    def values(self) -> list[Any]:
        """What launches take: the call's own values, and then the results for kernels."""
        return [self._slots[slot] for slot in (*range(self._given), *self._passed)]

    def path(self) -> Segment | None:
        """The path whose replay gives the results for kernels. None if nothing was computed."""
        passed = self._passed
        self._tape.finish(lambda values: [values[slot] for slot in passed], runs=False)
        return self._tape.segments[0] if self._count > self._given else None


def _passing_type(value: Any) -> Any:
    """A key that is equal for two numbers only if a kernel takes them in the same way."""
    return (0 <= value < SMALL or 2 * (value >> 63)) if type(value) is int else type(value)


@with_operators
class RunTimeNumber(StandIn):
    """Arithmetic on it is repeated at each call. What needs its value makes that a condition."""

    def __init__(self, numbers: HostNumbers, slot: int, scalar: Scalar | None = None) -> None:
        self._numbers, self._slot, self._scalar = numbers, slot, scalar

    def _operate(self, function: Any, *operands: Any) -> Any:
        if not all(type(x) is RunTimeNumber or scalar_spec(x, "A number") for x in operands):
            return NotImplemented
        return self._numbers.compute(function, *operands)

    def _intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function is const_expr:
            raise not_constant("The argument of const_expr()")
        if isinstance(function, Kernel):
            message = f"A @cute.jit function launches only @cute.kernel functions, not {function}."
            raise error(TypeError, message, caller())
        if function.__module__.endswith(".control") and function.__name__ != "if_then_else":
            return function.__wrapped__(*args, **kwargs)
        return self._numbers.compute(functools.partial(function, **kwargs), *args)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        return NotImplemented if method != "__call__" or keywords else self._operate(ufunc, *inputs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # So that `isinstance(scale, float)` is as true as it is without recording.
        return type(self._numbers.value_of(self)) if self._numbers.is_open else RunTimeNumber

    def __getattr__(self, name: str) -> Any:
        if name in ("real", "imag"):
            return self._numbers.compute(operator.attrgetter(name), self)
        if name.startswith("_") or not hasattr(self._numbers.value_of(self), name):
            raise AttributeError(f"A number has no attribute '{name}'")
        return getattr(self._numbers.observe(unchanged, self), name)

    def __bool__(self) -> bool:
        return self._numbers.observe(bool, self)

    def __index__(self) -> int:
        return self._numbers.observe(operator.index, self)

    def __int__(self) -> int:
        return self._numbers.observe(int, self)

    def __float__(self) -> float:
        return self._numbers.observe(float, self)

    def __complex__(self) -> complex:
        return self._numbers.observe(complex, self)

    def __round__(self, digits: int | None = None) -> Any:
        return self._numbers.compute(round, self, digits)

    def __ceil__(self) -> Any:
        return self._numbers.compute(math.ceil, self)

    def __floor__(self) -> Any:
        return self._numbers.compute(math.floor, self)

    def __trunc__(self) -> Any:
        return self._numbers.compute(math.trunc, self)

    def __format__(self, style: str) -> str:
        return format(self._numbers.observe(unchanged, self), style)

    def __str__(self) -> str:
        return self._numbers.observe(str, self) if self._numbers.is_open else repr(self)

    def __hash__(self) -> int:
        return hash(self._numbers.observe(unchanged, self))

    def __repr__(self) -> str:
        return "?"


def not_constant(subject: str) -> Exception:
    return error(
        TypeError,
        f"{subject} must be known at compile time, but it comes from a run-time argument. "
        "Annotate that parameter cute.Constexpr.",
        caller(),
    )
