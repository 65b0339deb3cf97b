"""`cuda.jit`: a raw kernel with Numba's signatures, options and ways to launch."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn, overload

from numbajit.backends.contract import Geometry
from numbajit.config import Options
from numbajit.cuda import types
from numbajit.cuda.calling import NUMBA_OPTIONS, Signatures, under_numbas_rules
from numbajit.cuda.inspection import Inspectable, Specialization
from numbajit.cuda.streams import CUDAStream, handle_of
from numbajit.errors import Error, caller, error
from numbajit.kernels.threads import DeviceOnly
from numbajit.primitives.numba_calls import njit_parts
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Plan, Step

_FORALL_BLOCK = 256
# These tune Numba's compiler, and change no result.
_IGNORED = frozenset(
    {"cache", "forceinline", "launch_bounds", "lineinfo", "lto", "max_registers", "opt"}
    | {"shared_memory_carveout", "nopython", "nogil"}
)
_LEFT_OUT = {
    "link": "Call CUDA C++ through jit.Module(source).device_function(name).",
    "extensions": "Pass a tuple, or a numbajit.extending.Record.",
}


class CUDADispatcher(Inspectable):
    """Launch it as `k[grid, block, stream, shared_mem](*args)`. Kernels can call it too."""

    def __init__(
        self,
        function: FunctionType,
        options: Options,
        signatures: Signatures,
        checks: bool,
        is_inlined: bool = False,
    ) -> None:
        super().__init__(function, options)
        self._declared, self._is_checked_on_cpu = signatures, checks
        self._is_inlined = is_inlined
        self._entry = under_numbas_rules(function, signatures, is_inlined)
        self._specialized_kernels: dict[Specialization, CUDADispatcher] = {}

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return self._options, self._declared, self._is_checked_on_cpu, self._is_inlined

    def in_kernel(self) -> FunctionType:
        return self._entry

    def _plan(self, situation: Situation) -> Plan:
        function = self._entry if self._declared else self.py_func
        return self._plan_threads(situation, Step(function, situation.operands, situation.settings))

    def __getitem__(self, launch: tuple[Any, ...]) -> Callable[..., None]:
        """`k[grid, block]`, with a stream and the bytes of dynamic shared memory if need be."""
        if type(launch) is not tuple or not 2 <= len(launch) <= 4:
            raise self._usage()
        if len(launch) > 2:
            stream = launch[2].handle if type(launch[2]) is CUDAStream else handle_of(launch[2])
            launch = launch[:2] if launch[3:] == (0,) else launch[:2] + launch[3:]
            if stream or len(launch) > 2:
                return functools.partial(self._call, launch, stream)
        try:
            return self._launchers[launch]
        except (KeyError, TypeError):
            return functools.partial(self._call, launch, None)

    def _validated(self, settings: Any) -> Geometry:
        if not all((launch := super()._validated(settings)).grid):
            message = f"The grid {settings[0]} has no blocks. Round up, as in (n + tpb - 1) // tpb."
            raise error(ValueError, message)
        return launch

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise self._usage()

    def _usage(self) -> Error:
        message = (
            "Kernel launch configuration was not specified, or is malformed. Launch it as "
            f"{self.__name__}[grid, block](*args), or with [grid, block, stream, shared_mem]."
        )
        return error(ValueError, message, caller())

    def configure(
        self, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0
    ) -> Callable[..., None]:
        """The same as `k[griddim, blockdim, stream, sharedmem]`."""
        return self[griddim, blockdim, stream, sharedmem]

    def forall(
        self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0
    ) -> Callable[..., None]:
        """A launch of at least `ntasks` threads, in whole blocks of `tpb`."""
        if (count := operator.index(ntasks)) < 0:
            raise error(ValueError, f"forall() needs a count from 0 up, got {count}.", caller())
        block = tpb or _FORALL_BLOCK
        return self[-(-count // block), block, stream, sharedmem] if count else lambda *args: None

    def specialize(self, *args: Any) -> CUDADispatcher:
        """The kernel for these arguments' types, whose methods then need no signature."""
        if (chosen := self._note_example(args)) not in self._specialized_kernels:
            made = CUDADispatcher(self.py_func, *self._decorator_arguments())
            made._chosen = made._note_example(args)
            self._specialized_kernels[chosen] = made
        return self._specialized_kernels[chosen]


class CUDADeviceFunction(DeviceOnly):
    """A function that only kernels call. It has Numba's types in any kernel."""

    def __init__(
        self, function: FunctionType, signatures: Signatures, is_inlined: bool = False
    ) -> None:
        super().__init__(function)
        self._declared, self._is_inlined = signatures, is_inlined
        self._entry = under_numbas_rules(function, signatures, is_inlined)

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return self._declared, self._is_inlined

    def in_kernel(self) -> FunctionType:
        return self._entry


def plain_function(given: Any) -> Any:
    """The Python function, if it is already decorated."""
    if isinstance(given, CUDADispatcher | CUDADeviceFunction):
        return given.py_func
    return parts[0] if (parts := njit_parts(given)) else given


def check_options(decorator: str, options: dict[str, Any], known: frozenset[str]) -> None:
    for name, value in options.items():
        if name in _LEFT_OUT and value:
            message = f"numbajit.cuda leaves out {name}=. {_LEFT_OUT[name]}"
            raise error(NotImplementedError, message, caller())
        if name not in known and name not in _LEFT_OUT:
            raise error(TypeError, f"cuda.{decorator} has no option {name}=.", caller())


@overload
def jit(func_or_sig: FunctionType, device: bool = False, **options: Any) -> Any: ...
@overload
def jit(
    func_or_sig: Any = None, device: bool = False, **options: Any
) -> Callable[[Callable[..., Any]], Any]: ...
def jit(func_or_sig: Any = None, device: bool = False, **options: Any) -> Any:
    """Make a kernel, or with `device=True` a function for kernels to call.

    It may be given a signature or a list of them, to which numbers are converted and which arrays
    must match. With `debug=True` exceptions reach the caller, and otherwise they only end their
    thread. `check=True` finds bad indices on a GPU, and `check=False` turns the CPU's checker off.
    """
    check = options.pop("check", options.pop("boundscheck", None) or None)
    chosen = NUMBA_OPTIONS._replace(
        fastmath=bool(options.pop("fastmath", False)),
        check=bool(check),
        errors="python" if options.pop("debug", False) else "exit",
    )
    is_inlined = options.pop("inline", None) in (True, "always")
    check_options("jit", options, _IGNORED)
    is_bare = callable(func_or_sig) and not types.is_signature(func_or_sig)
    signatures = () if is_bare else types.parse_all(func_or_sig)
    if not device and any(each.result.dtype for each in signatures):
        message = "A kernel must have a void return type. For a device function, add device=True."
        raise error(TypeError, message, caller())

    def decorate(function: Any) -> Any:
        if device:
            return CUDADeviceFunction(plain_function(function), signatures, is_inlined)
        return CUDADispatcher(
            plain_function(function), chosen, signatures, check is not False, is_inlined
        )

    return decorate(func_or_sig) if is_bare else decorate
