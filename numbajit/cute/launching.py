"""`@cute.kernel` and `@cute.jit`. Both record their launches once, and replay them."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn, overload

from numbajit.artifact import Compiled
from numbajit.cache.fingerprint import guards_of
from numbajit.cache.guards import Guard
from numbajit.config import Options
from numbajit.cute import instances
from numbajit.cute.recording import RECORDING, Recording
from numbajit.cute.replaying import RecordedKernel, holds_array
from numbajit.driver.streams import handle_of
from numbajit.errors import Error, caller, error, for_user, user_facing
from numbajit.kernels import geometry
from numbajit.kernels.threads import TYPICAL_LAUNCH, checked_options


class CuteKernel(RecordedKernel):
    """Call it with its arguments, and then `.launch(grid=, block=)` what that gives."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Launch:
        """Bind the arguments. Nothing runs until `.launch(...)`."""
        return Launch(self, self._ordered(args, kwargs))

    def __getitem__(self, launch: Any) -> NoReturn:
        message = f"Launch a @cute.kernel as {self.__name__}(...).launch(grid=..., block=...)."
        raise error(TypeError, message, caller())

    def compile(self, /, *example_args: Any, arch: str | None = None, **keywords: Any) -> Compiled:
        """Compile for arguments like these. With `arch`, such as "sm_90", no GPU is needed."""
        arguments = self._ordered(example_args, keywords)
        return self._compile_first((*TYPICAL_LAUNCH, None, None), arguments, arch)

    def in_kernel(self) -> None:
        return None

    def _body(self, recording: Recording, sizes: Any, arguments: list[Any]) -> None:
        self._add_to(recording, arguments, sizes, recording.stream)

    def _add_to(self, recording: Recording, arguments: list[Any], sizes: Any, stream: Any) -> None:
        if self._has_instance(arguments):
            arguments = [instances.for_kernel(self.py_func, *arguments), *arguments[1:]]
        recording.launch(self, arguments, sizes, stream)

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return (self._options,)


class Launch:
    """A kernel with its arguments."""

    def __init__(self, kernel: CuteKernel, arguments: tuple[Any, ...]) -> None:
        self._kernel, self._arguments, self._is_launched = kernel, arguments, False

    def launch(
        self,
        grid: Any = 1,
        block: Any = 1,
        smem: Any = None,
        stream: Any = None,
        *,
        cluster: Any = None,
    ) -> None:
        """Run the kernel. `grid`, `block` and `cluster` are counts or (x, y, z).

        `smem` is the bytes of dynamic shared memory. By default that is what the kernel's shared
        tensors need, and `stream` is the arrays' own.
        """
        self._is_launched = True
        kernel, arguments = self._kernel, self._arguments
        try:
            if recording := RECORDING.get():
                kernel._add_to(
                    recording, kernel._as_annotated(arguments), (grid, block, smem, cluster), stream
                )
                return
            if smem is not None and type(smem) is not int:
                smem = geometry.integers("smem", smem)
            if cluster is not None:
                cluster = geometry.integers("cluster", cluster)
            sizes = (
                geometry.integers("grid", grid),
                geometry.integers("block", block),
                smem,
                cluster,
            )
        except Error as problem:
            raise for_user(problem) from None
        settings, _, left = kernel._split(sizes, arguments, kernel._sort(arguments)[0], [])
        kernel._entered(settings, left, kernel._call, handle_of(stream))

    def __del__(self) -> None:
        if not self._is_launched:
            message = f"{self._kernel.__name__}(...) did nothing. Add .launch(grid=, block=) to it."
            warnings.warn(message, RuntimeWarning, stacklevel=2)


class HostFunction(RecordedKernel):
    """Call it like the function. Kernels can call it too."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function, Options())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_in_order(self._ordered(args, kwargs))

    def _call_in_order(self, arguments: tuple[Any, ...]) -> Any:
        with_forms, streams, has_arrays = self._sort(arguments)
        if RECORDING.get() or not (has_arrays or holds_array(arguments)):
            return self._run(self._as_annotated(arguments))
        if not (with_forms or streams or self._is_method):
            return self._call(None, None, *arguments)
        settings, stream, left = self._split(None, arguments, with_forms, streams)
        return self._entered(settings, left, self._call, stream)

    @user_facing
    def _compile_all(self, arguments: tuple[Any, ...]) -> None:
        """Record a call and compile its kernels, but launch nothing."""

        def prepare(settings: Any, *left: Any) -> None:
            operands = self._operands(None, left)
            if (device := operands.device()) is not None:
                libraries = tuple(library for _, library, _ in operands.arrays)
                self._new_runner(settings, operands.described, device, libraries, operands.values)

        settings, _, left = self._split(None, arguments, *self._sort(arguments)[:2])
        self._entered(settings, left, prepare)

    def compile(self, /, *example_args: Any, arch: str | None = None, **keywords: Any) -> Compiled:
        """Compile the first kernel that it launches. With `arch`, no GPU is needed."""
        return self._compile_first(None, self._ordered(example_args, keywords), arch)

    def _guards(self, operands: tuple[Any, ...]) -> tuple[Guard, ...]:
        # The body may call a function among its arguments, or read an object's attributes.
        return guards_of((self.py_func, operands))

    def _run(self, arguments: list[Any]) -> Any:
        code = self.py_func.__code__
        split = len(arguments) - code.co_kwonlyargcount
        keywords = dict(zip(self._names[code.co_argcount :], arguments[split:], strict=True))
        return self.py_func(*arguments[:split], **keywords)

    def _body(self, recording: Recording, sizes: Any, arguments: list[Any]) -> None:
        if self._has_instance(arguments) and arguments[0] is not None:
            instances.CURRENT.get().require_described(self.py_func, arguments)
        if (result := self._run(arguments)) is not None:
            raise error(
                TypeError,
                f"{self.__name__} returns {result!r}, but later calls only replay its launches. "
                "Write results to a tensor.",
            )


@overload
def kernel(function: Callable[..., Any], /) -> CuteKernel: ...
@overload
def kernel(
    *, fastmath: bool = False, check: bool = False
) -> Callable[[Callable[..., Any]], CuteKernel]: ...
def kernel(function: Any = None, /, *, fastmath: bool = False, check: bool = False) -> Any:
    """Make a kernel over tensors. Launch it as `k(*args).launch(grid=, block=)`.

    `fastmath` and `check` are as for `rawkernel`.
    """
    options = checked_options(False, "numpy", fastmath, check)
    if function is None:
        return functools.partial(CuteKernel, options=options)
    return CuteKernel(function, options)


@overload
def jit(function: Callable[..., Any], /) -> HostFunction: ...
@overload
def jit() -> Callable[[Callable[..., Any]], HostFunction]: ...
def jit(function: Any = None, /) -> Any:
    """Make a host function, which gets arrays as tensors and launches kernels on them.

    Its body runs once for each combination of layouts, types and `Constexpr` values. Later calls
    replay its launches with their own arrays, numbers and stream.
    """
    return HostFunction if function is None else HostFunction(function)
