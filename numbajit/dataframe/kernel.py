"""The `Kernel` under a `udf`: its parameters, what its probes found, and its launch."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from numbers import Integral
from types import FunctionType
from typing import Any, NamedTuple

from numbajit.arrays.device_array import DeviceArray
from numbajit.arrays.view import HOST, Borrowed
from numbajit.config import Options
from numbajit.driver.streams import LEGACY
from numbajit.kernels import parameters
from numbajit.memo import remember
from numbajit.primitives.base import bind
from numbajit.primitives.records import Record
from numbajit.request import SMALL
from numbajit.runtime.generated import Runner, Stale
from numbajit.runtime.kernel import Kernel, Situation
from numbajit.runtime.operands import constexpr_positions
from numbajit.runtime.plan import Plan, Step

_MOST_FORMS = 1024


class Launched(NamedTuple):
    run: Runner
    values: list[Any]


def is_ours_to_free(owner: Any) -> bool:
    """Whether a GPU's memory is freed in the order of the default stream, and so after a launch."""
    parts = owner if type(owner) is list else [owner]
    return all(part is None or type(part) is DeviceArray for part in parts)


def _flatten(value: Any, key: list[Any], values: list[Any]) -> bool:
    """Add what selects a kernel, and the values in the order of `Operands`. False if not plain."""
    key.append(kind := type(value))
    if kind is Borrowed:
        view = value.view
        key += view.dtype, view.device
        values.append(view.pointer)
        if view.device == HOST:
            return not (view.stream or view.shape)
        is_aligned = not view.pointer % view.dtype.itemsize and not view.shape
        return is_aligned and view.stream == LEGACY and is_ours_to_free(view.owner)
    if kind is int:
        key.append(0 <= value < SMALL or 2 * (value >> 63))
    elif isinstance(value, tuple | Record):
        items = value if isinstance(value, tuple) else vars(value).values()
        key.append(len(items))
        return all(_flatten(item, key, values) for item in items)
    elif value is None:
        return True
    elif kind is not bool and kind is not float and not isinstance(value, Integral):
        return False
    values.append(value)
    return True


class UdfKernel(Kernel):
    def __init__(self, function: FunctionType, mode: str = "typed") -> None:
        super().__init__(function, Options())
        self.mode, self._is_python = mode, mode == "python"
        self._signature = inspect.signature(function, follow_wrapped=False)
        names = list(self._signature.parameters)
        self._constants = {names[at] for at in constexpr_positions(function)}
        # By the kinds of arguments: the columns that were read, and whether strings name them.
        self._reads: dict[Any, tuple[tuple[Any, ...], bool, list[Any]]] = {}
        # The runners, by the form of a launch's arguments; and `WarmCalls`, by that of a call's.
        self._by_form: dict[Any, Runner] = {}
        self._warm: dict[Any, Any] = {}
        # By a job's meaning: the tables that it reaches, and the guards under which that holds.
        self._tables: dict[Any, tuple[list[Any], Any]] = {}
        # By a read of a container from outside: its pickle, and what it was packed as.
        self._packed: dict[Any, tuple[bytes, Any]] = {}
        # By job: what a probe found, and the guards under which that holds.
        self._findings: dict[Any, tuple[Any, list[Any]]] = {}

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return (self.mode,)

    def _launch_rows(self, settings: Any, arguments: tuple[Any, ...]) -> Launched | None:
        """Launch, and say how to do so again, if the arrays need no ordering with other streams."""
        key, values = [settings], list[Any]()
        if not _flatten(arguments, key, values):
            self._call_in_full(settings, None, arguments)
            return None
        if known := self._by_form.get(form := tuple(key)):
            with contextlib.suppress(Stale):
                known(None, (), *values)
                return Launched(known, values)
        self._call_in_full(settings, None, arguments)
        return Launched(known, values) if (known := self._by_form.get(form)) else None

    def _remember_shortcut(self, settings: Any, arguments: tuple[Any, ...], run: Runner) -> None:
        if _flatten(arguments, key := [settings], []):
            remember(self._by_form, tuple(key), run, _MOST_FORMS)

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
