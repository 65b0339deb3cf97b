"""Sends a library's function to the spelling that fuses it, or else to the library."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from numbajit import pytree
from numbajit.tracing.capture import breakpoints
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import unwrapped
from numbajit.tracing.ops import numpy_api, torch_api
from numbajit.tracing.ops.dialects import Unfusable
from numbajit.tracing.ops.numpy_api import attempt

# A name means what its spelling says only for the function that one of these modules gives it.
_SPELLINGS = {
    **dict.fromkeys(("numpy", "cupy", "jax.numpy"), numpy_api.FUNCTIONS),
    **dict.fromkeys(("torch", "torch.nn.functional", "torch.special"), torch_api.FUNCTIONS),
    **dict.fromkeys(("scipy.special", "cupyx.scipy.special"), numpy_api.SCIPY),
    **dict.fromkeys(("jax.scipy.special", "jax.lax"), numpy_api.SPECIAL),
    "jax.nn": numpy_api.JAX_NN,
}


def name_of(function: Any) -> str:
    name = str(getattr(function, "__name__", type(function).__name__))
    return name.removeprefix("cupy_").removeprefix("cupyx_scipy_special_").removeprefix("special_")


def call(
    trace: Trace,
    name: str,
    fusing: Callable[..., Any] | None,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    with trace:
        args, kwargs = pytree.mapped(unwrapped, (args, kwargs))
        if fusing and not trace.dialect.overrides_types():
            with contextlib.suppress(Unfusable):
                return attempt(fusing, trace, args, kwargs)
        return breakpoints.library_call(trace, name, function, args, kwargs)


def call_function(
    trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    name = name_of(function)
    fusing = None
    for module, spelling in _SPELLINGS.items():
        if name in spelling and getattr(sys.modules.get(module), name, None) is function:
            fusing = spelling[name]
    if getattr(getattr(sys.modules.get("torch"), "Tensor", None), name, None) is function:
        fusing = torch_api.METHODS.get(name)
        args = trace.own(args[0]), *args[1:]
    return call(trace, name, fusing, function, args, kwargs)
