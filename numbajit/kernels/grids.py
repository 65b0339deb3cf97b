"""The spellings of a launch whose caller gives the grid and the block."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numbajit.backends.contract import Geometry
from numbajit.driver.streams import handle_of
from numbajit.errors import Error, caller, error
from numbajit.kernels import geometry
from numbajit.runtime.kernel import Kernel

_SEQUENCES = tuple, list


class GridKernel(Kernel):
    def __getitem__(self, launch: tuple[Any, ...]) -> Callable[..., None]:
        """`k[grid, block]` or `k[grid, block, stream, shared_mem]`: call that to launch."""
        try:
            if launcher := self._launchers.get(launch):
                return launcher
        except TypeError:  # spelled with a list
            pass
        if type(launch) is tuple and len(launch) == 2:
            return functools.partial(self._call, launch, None)
        if type(launch) is not tuple or len(launch) not in (3, 4):
            raise self._usage()
        return functools.partial(self._call, launch[:2] + launch[3:], handle_of(launch[2]))

    def __call__(
        self,
        grid: Any = None,
        block: Any = None,
        args: Any = None,
        shared_mem: Any = 0,
        stream: Any = None,
        *too_many: Any,
        **unknown: Any,
    ) -> Any:
        """Launch it on the tuple `args`. In a kernel, call it with its own arguments instead."""
        if too_many or unknown or not isinstance(args, _SEQUENCES):
            raise self._usage()
        self._call((grid, block, shared_mem), None if stream is None else handle_of(stream), *args)

    def _deserves_a_launcher(self, settings: Any) -> bool:
        return len(settings) == 2  # as `k[grid, block]` spells them

    def _usage(self) -> Error:
        name = self.__name__
        message = (
            f"A raw kernel needs a grid and a block. Launch it as {name}[grid, block](*args), "
            f"{name}[grid, block, stream, shared_mem](*args) or {name}(grid, block, args)."
        )
        return error(TypeError, message, caller())

    def _validated(self, settings: Any) -> Geometry:
        return geometry.checked(*(*settings, 0)[:3])
