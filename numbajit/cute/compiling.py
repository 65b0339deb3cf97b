"""Compiling ahead of a call, and loops that are run while compiling."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

from numbajit.cute.launching import HostFunction
from numbajit.cute.replaying import binder
from numbajit.errors import caller, error
from numbajit.primitives import control


def range_constexpr(*bounds: int) -> range:
    """A range of constant bounds. A loop over it is unrolled, so its index is a constant."""
    return control.range(*bounds[:], unroll=True)  # the slice is for Jedi, as in `jit.range`


def compile(function: Any, /, *args: Any, **kwargs: Any) -> Callable[..., Any]:
    """Compile a host function's kernels for arguments like these, and launch nothing.

    Call the result without the `Constexpr` arguments, which keep their values from here.
    """
    host = function
    if not isinstance(host, HostFunction | MethodType) and callable(host):
        host = host.__call__
    owner: tuple[Any, ...] = ()
    if isinstance(host, MethodType):
        owner, host = (host.__self__,), host.__func__
    if not isinstance(host, HostFunction):
        message = f"cute.compile() takes a @cute.jit function or method, got {function!r}."
        raise error(TypeError, message, caller())
    given = host._ordered((*owner, *args), kwargs)
    host._compile_all(given)
    parameters = list(host._signature.parameters.values())
    fixed = {at: given[at] for at in sorted({*host._fixed, *range(len(owner))})}
    signature = inspect.Signature([p for at, p in enumerate(parameters) if at not in fixed])
    bind = binder(signature)

    def compiled(*args: Any, **kwargs: Any) -> Any:
        try:
            arguments = list(bind(*args, **kwargs))
        except TypeError:
            names = ", ".join(signature.parameters)
            message = f"Once compiled, {host.__name__} takes ({names}), and no Constexpr arguments."
            raise error(TypeError, message, caller()) from None
        for at, value in fixed.items():
            arguments.insert(at, value)
        return host._call_in_order(tuple(arguments))

    return compiled
