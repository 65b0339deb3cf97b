"""`export`: a Python kernel or device function as code for other programs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from types import FunctionType
from typing import Any, Literal, overload

from numbajit.config import kernel_options
from numbajit.errors import error, plural, user_facing
from numbajit.kernels.raw import RawKernel
from numbajit.kernels.threads import DeviceOnly
from numbajit.primitives import prototypes
from numbajit.primitives.prototypes import Prototype
from numbajit.request import ExportRequest
from numbajit.runtime.operands import constexpr_positions
from numbajit.runtime.programs import codegen
from numbajit.toolkit import current_arch

_OUTPUTS = "ptx", "ltoir", "cubin"


@overload
def export(
    function: Any,
    signature: str,
    *,
    name: str | None = None,
    arch: str | None = None,
    output: Literal["ptx"] = "ptx",
    constants: Mapping[str, Any] | None = None,
) -> str: ...
@overload
def export(
    function: Any,
    signature: str,
    *,
    name: str | None = None,
    arch: str | None = None,
    output: Literal["ltoir", "cubin"],
    constants: Mapping[str, Any] | None = None,
) -> bytes: ...
@user_facing
def export(
    function: Any,
    signature: str,
    *,
    name: str | None = None,
    arch: str | None = None,
    output: str = "ptx",
    constants: Mapping[str, Any] | None = None,
) -> str | bytes:
    """Compile a raw kernel, or a function that kernels call, as an `extern "C"` one.

    `signature` reads like "void(float32[:], const int32[n], int32)". It has a type for each
    parameter but those in `constants`, which are compiled in. `output` is "ptx", "ltoir" or, for
    a kernel, "cubin". With `arch`, such as "sm_90", no GPU is needed.
    """
    request = _request(function, prototypes.parse(signature, has_shapes=True), name, constants)
    if output not in _OUTPUTS[: 3 if request.is_kernel else 2]:
        message = f"output must be 'ptx', 'ltoir' or, for a kernel, 'cubin', got {output!r}."
        raise error(ValueError, message)
    return codegen().export(request, arch or current_arch(), output)


def _request(
    function: Any, prototype: Prototype, name: str | None, constants: Mapping[str, Any] | None
) -> ExportRequest:
    is_kernel = isinstance(function, RawKernel)
    body = function.py_func if isinstance(function, RawKernel | DeviceOnly) else function
    if not isinstance(body, FunctionType):
        raise error(
            TypeError,
            "export takes a rawkernel, a device function or a plain function, got "
            f"{type(function).__name__}. Export a function that calls it.",
        )
    if is_kernel and prototype.result:
        raise error(ValueError, "A kernel returns nothing, so its signature starts with void.")
    symbol = body.__name__ if name is None else name
    if not (isinstance(symbol, str) and re.fullmatch(r"[A-Za-z]\w*|_\w+", symbol, re.ASCII)):
        raise error(ValueError, f"{symbol!r} is no name in C. Give one with name=.")
    fixed = dict(constants or {})
    names = _parameter_names(body, prototype, fixed)
    options = function._options if is_kernel else kernel_options("numpy", False, False)
    return ExportRequest(body, prototype, names, fixed, options, symbol, is_kernel)


def _parameter_names(
    body: FunctionType, prototype: Prototype, constants: dict[str, Any]
) -> tuple[str, ...]:
    parameters = inspect.signature(body, follow_wrapped=False).parameters
    fixed = constexpr_positions(body)
    names = [name for n, name in enumerate(parameters) if n not in fixed and name not in constants]
    required = [name for name in names if parameters[name].default is inspect.Parameter.empty]
    if not len(required) <= (count := len(prototype.parameters)) <= len(names):
        raise error(
            TypeError,
            f"The signature has {plural(count, 'type')} for {body.__name__}({', '.join(names)}).",
        )
    typed = dict(zip(names, prototype.parameters, strict=False))
    for extent in (extent for parameter in typed.values() for extent in parameter.extents):
        length = typed.get(extent) if isinstance(extent, str) else None
        is_named = length and length.dtype.is_integer and not length.is_pointer
        if not (isinstance(extent, int) or extent == ":" or is_named):
            raise error(
                ValueError,
                f"The length {extent!r} must be ':', a number, or the name of an integer "
                f"parameter of {body.__name__}.",
            )
    return tuple(typed)
