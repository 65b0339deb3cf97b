"""`rawkernel`, with the defaults and the conveniences of CuPy's."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

from numbajit.driver.streams import handle_of
from numbajit.errors import caller, error
from numbajit.kernels.raw import F, RawKernel
from numbajit.kernels.threads import DeviceOnly, checked_options
from numbajit.request import ArraySpec, ScalarSpec, Spec, TupleSpec
from numbajit.runtime.programs import codegen


class CupyxKernel(RawKernel):
    """A raw kernel whose launch also takes `shared_mem=` and `stream=`."""

    def _dispatch(
        self, settings: Any, stream: int | None, /, *arguments: Any, **keywords: Any
    ) -> Any:
        """`k[grid, block](...)` also takes `shared_mem=` and `stream=`."""
        if "shared_mem" in keywords and "shared_mem" not in self._names:
            settings = *settings[:2], keywords.pop("shared_mem")
        if "stream" in keywords and "stream" not in self._names:
            stream = handle_of(keywords.pop("stream"))
        return super()._dispatch(settings, stream, *arguments, **keywords)

    @property
    def cached_codes(self) -> dict[tuple[str, ...], str]:
        """For each list of argument types that has run: its PTX, or the CPU's LLVM IR."""
        codes = {}
        for request, backend in self._programs.loaded():
            report = codegen().build(request, backend.arch).report
            codes[_type_names(request.arguments)] = report.ptx or report.llvm
        return codes

    @property
    def cached_code(self) -> str:
        """The first of `cached_codes`."""
        if not (codes := self.cached_codes):
            message = f"{self.__name__} has not run yet. Launch it, or use its compile() method."
            raise error(RuntimeError, message, caller())
        if len(codes) > 1:
            message = f"{self.__name__} has run on several types. cached_codes has them all."
            warnings.warn(message, stacklevel=2)
        return next(iter(codes.values()))


def _type_names(specs: Sequence[Spec]) -> tuple[str, ...]:
    def name(spec: Spec) -> str:
        if isinstance(spec, ArraySpec):
            return f"{spec.dtype}[{', '.join(':' * spec.ndim)}]"
        if isinstance(spec, TupleSpec):
            return f"({', '.join(_type_names(spec.items))})"
        return (
            spec.dtype.name if isinstance(spec, ScalarSpec) else repr(getattr(spec, "value", spec))
        )

    return tuple(map(name, specs))


@overload
def rawkernel(
    device: Callable[..., Any],
    /,
    *,
    mode: str = "cuda",
    fastmath: bool = False,
    check: bool = False,
) -> CupyxKernel: ...
@overload
def rawkernel(  # type: ignore[overload-overlap]
    device: Literal[True], *, mode: str = "cuda", fastmath: bool = False, check: bool = False
) -> Callable[[F], F]: ...
@overload
def rawkernel(
    device: bool = False, *, mode: str = "cuda", fastmath: bool = False, check: bool = False
) -> Callable[[Callable[..., Any]], CupyxKernel]: ...
def rawkernel(
    device: Any = False, *, mode: str = "cuda", fastmath: bool = False, check: bool = False
) -> Any:
    """Like `numbajit.rawkernel`, but Python numbers have 32 bits unless `mode="numpy"`."""
    options = checked_options(False if callable(device) else device, mode, fastmath, check)
    if callable(device):
        return CupyxKernel(device, options)
    return DeviceOnly if device else functools.partial(CupyxKernel, options=options)
