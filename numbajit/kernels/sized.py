"""`kernel`: the function is what each thread runs, and the decorator knows the launch's size."""

from __future__ import annotations

import dis
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, Literal, NoReturn, SupportsIndex, TypeAlias, TypeVar, cast, overload

from numbajit import dtypes
from numbajit.artifact import Compiled
from numbajit.backends.contract import Dimensions, Geometry
from numbajit.config import Options
from numbajit.driver.streams import handle_of
from numbajit.errors import Error, caller, error, for_user, user_facing
from numbajit.kernels import geometry, parameters
from numbajit.kernels.threads import DeviceOnly, ThreadKernel, checked_options
from numbajit.primitives import indexing
from numbajit.primitives.internal import call_with
from numbajit.request import SMALL, ScalarSpec
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Plan, Step, buffers_in
from numbajit.schedules.loop_nest import ceiling, power_of_two_from

F = TypeVar("F", bound=Callable[..., Any])
_Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Setting: TypeAlias = _Sizes | Callable[..., _Sizes]

_DEFAULT_BLOCK = 256
_SETTINGS = "grid", "block", "shared_mem", "size"


def _exactly(function: Any, size: Dimensions, arguments: tuple[Any, ...]) -> Any:
    x, y, z = indexing.grid(3)
    if x >= size[0] or y >= size[1] or z >= size[2]:
        return None
    reason = "without block=, only 'size' threads run. Give @jit.kernel a block."
    numbered = "thread_id", x + size[0] * (y + size[1] * z), function, arguments
    return call_with("partial_blocks", reason, call_with, numbered)


def _block_for(size: Dimensions) -> Dimensions:
    """`_DEFAULT_BLOCK` threads, laid along x first, with few of them past the edges."""
    if size[1:] == (1, 1):
        return _DEFAULT_BLOCK, 1, 1
    # A grid is short along y and z, so a long extent there needs that many threads in each block.
    least_y, least_z = (
        min(power_of_two_from(ceiling(extent, most)), 64)
        for extent, most in zip(size[1:], geometry.LARGEST["grid"][1:], strict=True)
    )
    x = min(power_of_two_from(size[0]), max(_DEFAULT_BLOCK // (least_y * least_z), 1))
    y = min(power_of_two_from(size[1]), _DEFAULT_BLOCK // (x * least_z))
    return x, y, min(_DEFAULT_BLOCK // (x * y), 64)


class SizedKernel(ThreadKernel):
    """Called like a function. It takes `stream=` too, unless it has a parameter of that name."""

    def __init__(self, function: FunctionType, options: Options, launch: tuple[Any, ...]) -> None:
        super().__init__(function, options)
        # The grid, block, shared_mem and size; each may be a function of the arguments.
        self._launch_settings = launch
        self._is_computed = any(map(callable, launch))
        count = function.__code__.co_argcount
        self._keyword_only = self._names[count:]
        is_variadic = parameters.positional_counts(function)[1] is None
        for name, setting in zip(_SETTINGS, launch, strict=True):
            is_checkable = callable(setting) and not is_variadic
            if is_checkable and not parameters.accepts(setting, count, self._keyword_only):
                message = (
                    f"The function for {name}= gets the arguments of {self.__name__}, so it must "
                    f"take ({', '.join(self._names)})."
                )
                raise error(TypeError, message, caller())

    def __getitem__(self, launch: Any) -> NoReturn:
        name = self.__name__
        message = (
            f"{name} has its grid and block from @jit.kernel. Call it as {name}(...), or "
            "decorate it with @jit.rawkernel."
        )
        raise error(TypeError, message, caller())

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Launch it on these arguments."""
        stream = None
        if kwargs and "stream" not in self._names:
            stream = handle_of(kwargs.pop("stream", None))
        settings = self._settings_for(args, kwargs) if self._is_computed else self._launch_settings
        self._call(settings, stream, *args, **kwargs)

    def compile(self, /, *example_args: Any, arch: str | None = None, **keywords: Any) -> Compiled:
        """Compile for arguments like these. With `arch`, such as "sm_90", no GPU is needed."""
        return self._compile(
            self._settings_for(example_args, keywords), example_args, keywords, arch
        )

    def _settings_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if kwargs or self._keyword_only or len(args) != len(self._names):
            try:
                arguments = self._bind(None, args, kwargs)
            except Error as problem:
                raise for_user(problem) from None
            split = len(arguments) - len(self._keyword_only)
            args = arguments[:split]
            kwargs = dict(zip(self._keyword_only, arguments[split:], strict=True))
        grid, block, shared_mem, size = self._launch_settings
        return (
            grid(*args, **kwargs) if callable(grid) else grid,
            block(*args, **kwargs) if callable(block) else block,
            shared_mem(*args, **kwargs) if callable(shared_mem) else shared_mem,
            size(*args, **kwargs) if callable(size) else size,
        )

    def _validated(self, settings: Any) -> tuple[Any, ...]:
        # A function that returns None has not left its setting out.
        return tuple(
            None if given is None else geometry.integers(name, found)
            for name, given, found in zip(_SETTINGS, self._launch_settings, settings, strict=True)
        )

    def _plan(self, situation: Situation) -> Plan:
        (grid, block, shared_mem, size), operands = situation.settings, situation.operands
        step = Step(self.py_func, operands, Geometry((0, 0, 0), (0, 0, 0)))
        if grid is None:
            size = geometry.dimensions(
                "size", self._common_length(operands) if size is None else size, 0
            )
            if self._options.mode == "cuda" and not dtypes.int32.holds(math.prod(size)):
                raise error(
                    OverflowError,
                    f"{math.prod(size)} threads are too many for the int32 indices of "
                    "mode='cuda'. Use mode='numpy'.",
                )
            if block is None:
                block = _block_for(size)
                index_type = ScalarSpec(dtypes.int64, weak=True, small=max(size) < SMALL)
                arguments = self.py_func, size, tuple(operands)
                step = Step(_exactly, arguments, step.geometry, index_type)
            threads = geometry.dimensions("block", block, 1)
            grid = tuple(map(ceiling, size, threads))
        launch = geometry.checked(grid, _DEFAULT_BLOCK if block is None else block, shared_mem)
        return self._plan_threads(situation, step._replace(geometry=launch))

    def _common_length(self, operands: tuple[Any, ...]) -> int:
        shapes = list(dict.fromkeys(buffer.shape for buffer in buffers_in(operands)))
        if len(shapes) != 1 or len(shapes[0]) != 1:
            found = (
                f"has arrays of shapes {', '.join(map(str, shapes))}" if shapes else "has no arrays"
            )
            raise error(
                ValueError,
                f"This call of {self.__name__} {found}, so the number of threads is unclear. "
                "Give @jit.kernel a size= or a grid=, such as size=lambda x, out: out.size.",
            )
        return shapes[0][0]

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return self._options, self._launch_settings


def _also_bare(decorator: F) -> F:
    """Allow `@decorator` for `@decorator()`, though the first parameter may be a function too."""

    @functools.wraps(decorator)
    def either(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs or not isinstance(first := args[0], FunctionType):
            return decorator(*args, **kwargs)
        if not _computes_a_grid(first):
            return decorator()(first)

        def decorate(*given: Any, **named: Any) -> Any:
            if len(given) != 1 or named or not isinstance(given[0], FunctionType):
                message = (
                    f"{first.__name__} returns a value, so @jit.kernel took it for a function that "
                    "gives the grid. Write results to an array argument, or use @jit.elementwise."
                )
                raise error(TypeError, message, caller())
            return decorator(first)(*given)

        return decorate

    return cast(F, either)


def _computes_a_grid(function: FunctionType) -> bool:
    """A kernel returns nothing, so a function that only ever returns values is no kernel."""
    returns_none = [
        step.argval is None
        if step.opname == "RETURN_CONST"
        else (before.opname, before.argval) == ("LOAD_CONST", None)
        for before, step in itertools.pairwise(dis.get_instructions(function))
        if step.opname in ("RETURN_VALUE", "RETURN_CONST")
    ]
    return bool(returns_none) and not any(returns_none)


@user_facing
def _frozen(name: str, setting: Any) -> Any:
    """A setting of `kernel`, checked, in the hashable spelling that a warm call needs."""
    if setting is None or callable(setting):
        return setting
    sizes = geometry.integers(name, setting)
    return sizes[0] if len(sizes) == 1 else sizes


@overload
def kernel(function: Callable[..., None], /) -> SizedKernel: ...


@overload
def kernel(
    *, device: Literal[True], mode: str = "numpy", fastmath: bool = False, check: bool = False
) -> Callable[[F], F]: ...


@overload
def kernel(
    grid: _Setting | None = None,
    block: _Setting | None = None,
    shared_mem: _Setting = 0,
    *,
    size: _Setting | None = None,
    device: Literal[False] = False,
    mode: str = "numpy",
    fastmath: bool = False,
    check: bool = False,
) -> Callable[[Callable[..., Any]], SizedKernel]: ...


@_also_bare
def kernel(
    grid: Any = None,
    block: Any = None,
    shared_mem: Any = 0,
    *,
    size: Any = None,
    device: bool = False,
    mode: str = "numpy",
    fastmath: bool = False,
    check: bool = False,
) -> Any:
    """Make a kernel that knows its own launch size, and so is called like a function.

    Give `grid` (`block` defaults to 256), or `size`, a count or an (x, y, z) shape of threads.
    Either may be a function of the kernel's arguments. `size` defaults to the common length of
    1-D arrays. Without `block`, exactly `size` threads run; with it, whole blocks cover `size`.
    """
    options = checked_options(device, mode, fastmath, check)
    if grid is not None and size is not None:
        raise error(ValueError, "Give @jit.kernel either grid= or size=, not both.", caller())
    launch = tuple(map(_frozen, _SETTINGS, (grid, block, shared_mem, size)))
    return DeviceOnly if device else functools.partial(SizedKernel, options=options, launch=launch)
