"""What the kernels share whose function is run by each thread, and their decorators' options."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any, NoReturn

from numbajit import dtypes
from numbajit.config import Options, kernel_options
from numbajit.errors import caller, error, user_facing
from numbajit.kernels import parameters
from numbajit.primitives.base import DeviceFunction, bind
from numbajit.request import ScalarSpec
from numbajit.runtime.kernel import Kernel, Situation
from numbajit.runtime.operands import constexpr_positions
from numbajit.runtime.plan import Buffer, Limit, Plan, Step, leaves

# For `compile`, which has no launch to go by.
TYPICAL_LAUNCH = (2, 2, 2), (4, 4, 4)


class ThreadKernel(Kernel):
    def __init__(self, function: FunctionType, options: Options) -> None:
        super().__init__(function, options)
        parameters.check_kinds(function)
        self._signature = inspect.signature(function, follow_wrapped=False)
        code = function.__code__
        self._names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._fixed = constexpr_positions(function)

    def _bind(
        self, settings: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, ...]:
        if not keywords and len(arguments) == len(self._names):
            return arguments
        bound = bind(self.__name__, self._signature, arguments, keywords)
        bound.apply_defaults()
        return *bound.args, *bound.kwargs.values()

    def _subjects(self, settings: Any, count: int) -> Sequence[str]:
        extra = (f"Argument {number + 1}" for number in range(len(self._names), count))
        return [*(f"Argument '{name}'" for name in self._names), *extra]

    def _plan_threads(self, situation: Situation, step: Step) -> Plan:
        plan = Plan(
            situation.slots, [step._replace(disjoint=not situation.overlaps)], names_threads=True
        )
        if self._options.mode != "cuda":
            return plan
        for subject, operand in zip(
            self._subjects(None, len(situation.operands)), situation.operands, strict=True
        ):
            for leaf in leaves(operand):
                if not isinstance(leaf, Buffer):
                    if leaf.spec == ScalarSpec(dtypes.int64, weak=True):
                        plan.limits.append(Limit(leaf.slot, dtypes.int32, subject))
                elif not dtypes.int32.holds(leaf.size):
                    message = (
                        f"{subject} has {leaf.size} elements, too many for the int32 indices of"
                    )
                    raise error(OverflowError, f"{message} mode='cuda'. Use mode='numpy'.")
        return plan


class DeviceOnly(DeviceFunction):
    """A function that only kernels call. It takes its options from the kernel that calls it."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        message = (
            f"{self.__name__} is a device function, so only a kernel can call it. "
            "To launch it, leave out device=True."
        )
        raise error(TypeError, message, caller())

    def __getitem__(self, launch: Any) -> Any:
        return self()

    def compile(self, /, *example_args: Any, **keywords: Any) -> NoReturn:
        message = f"{self.__name__} is a device function. Compile a kernel that calls it."
        raise error(TypeError, message, caller())


@user_facing
def checked_options(device: Any, mode: str, fastmath: bool, check: bool) -> Options:
    if not isinstance(device, int):
        message = f"device must be True or False, got {device!r}. Kernels need no signature."
        raise error(TypeError, message, caller())
    return kernel_options(mode, fastmath, check)
