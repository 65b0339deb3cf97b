"""`rawkernel`: the function is what each thread runs, and each launch gives its own size."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar, overload

from numbajit.artifact import Compiled
from numbajit.kernels.grids import GridKernel
from numbajit.kernels.sized import SizedKernel  # noqa: F401  (pickles from 0.2 look for it here)
from numbajit.kernels.threads import TYPICAL_LAUNCH, DeviceOnly, ThreadKernel, checked_options
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Plan, Step

F = TypeVar("F", bound=Callable[..., Any])


class RawKernel(ThreadKernel, GridKernel):
    """Launch it as `k[grid, block](*args)`, `k[grid, block, stream, shared_mem](*args)` or
    `k(grid, block, args)`. Other kernels can call it like a function."""

    def compile(self, /, *example_args: Any, arch: str | None = None, **keywords: Any) -> Compiled:
        """Compile for arguments like these. With `arch`, such as "sm_90", no GPU is needed."""
        return self._compile(TYPICAL_LAUNCH, example_args, keywords, arch)

    def _plan(self, situation: Situation) -> Plan:
        return self._plan_threads(
            situation, Step(self.py_func, situation.operands, situation.settings)
        )

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return (self._options,)


@overload
def rawkernel(
    device: Callable[..., Any],
    /,
    *,
    mode: str = "numpy",
    fastmath: bool = False,
    check: bool = False,
) -> RawKernel: ...
@overload
def rawkernel(  # type: ignore[overload-overlap]
    device: Literal[True], *, mode: str = "numpy", fastmath: bool = False, check: bool = False
) -> Callable[[F], F]: ...
@overload
def rawkernel(
    device: bool = False, *, mode: str = "numpy", fastmath: bool = False, check: bool = False
) -> Callable[[Callable[..., Any]], RawKernel]: ...
def rawkernel(
    device: Any = False, *, mode: str = "numpy", fastmath: bool = False, check: bool = False
) -> Any:
    """Make a kernel from the function that each thread runs. Launch it as `k[grid, block](*args)`.

    `device=True` makes a function for other kernels to call instead. `mode="cuda"` gives Python
    numbers 32 bits and does not wrap negative indices, and `mode="numba"` gives Numba's types.
    `fastmath` trades accuracy for speed, and `check` finds bad indices and, on the CPU, races.
    """
    options = checked_options(False if callable(device) else device, mode, fastmath, check)
    if callable(device):
        return RawKernel(device, options)
    return DeviceOnly if device else functools.partial(RawKernel, options=options)
