"""The `Kernel` under a `udf`: its parameters, what its probes found, and its launch."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from numbajit.config import Options
from numbajit.kernels import parameters
from numbajit.primitives.base import bind
from numbajit.runtime.kernel import Kernel, Situation
from numbajit.runtime.operands import constexpr_positions
from numbajit.runtime.plan import Plan, Step


class UdfKernel(Kernel):
    def __init__(self, function: FunctionType, mode: str = "typed") -> None:
        super().__init__(function, Options())
        self.mode, self._is_python = mode, mode == "python"
        self._signature = inspect.signature(function, follow_wrapped=False)
        names = list(self._signature.parameters)
        self._constants = {names[at] for at in constexpr_positions(function)}
        # By the kinds of arguments: the columns that were read, and whether strings name them.
        self._reads: dict[Any, tuple[tuple[Any, ...], bool]] = {}
        # By job: what a probe found, and the guards under which that holds.
        self._findings: dict[Any, tuple[Any, list[Any]]] = {}

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return (self.mode,)

    def _launch_rows(self, settings: Any, arguments: tuple[Any, ...]) -> None:
        self._call_in_full(settings, None, arguments)

    def _described(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Iterator[tuple[Any, str, str | None, bool]]:
        """Each argument's value, how errors name it, its keyword, and whether it is Constexpr."""
        names = parameters.positional_names(self.py_func)
        if kwargs or len(args) != len(names) or len(names) < len(self._signature.parameters):
            bind(self.__name__, self._signature, args, kwargs)
        for at, value in enumerate(args):
            name = names[at] if at < len(names) else None
            subject = f"Argument {name or at + 1!r}"
            yield value, subject, None, name in self._constants
        for name, value in kwargs.items():
            yield value, f"Argument '{name}'", name, name in self._constants

    def _subjects(self, settings: Any, count: int) -> list[str]:
        return ["An argument"] * count

    def _plan(self, situation: Situation) -> Plan:
        (schedule, *statics), geometry = situation.settings
        return Plan(situation.slots, [Step(schedule, (*statics, *situation.operands), geometry)])
