"""Sends a library's function to the spelling that fuses it, or else to the library."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from numbajit import pytree
from numbajit.arrays.strided import memory_order
from numbajit.tracing.capture import breakpoints
from numbajit.tracing.capture.session import Session
from numbajit.tracing.capture.trace import Trace, storages_in
from numbajit.tracing.capture.values import ArrayTracer, NumberTracer
from numbajit.tracing.dialects import NoGradView, Unfusable
from numbajit.tracing.ops import (
    autocast,
    eight_bits,
    norms,
    numpy_api,
    numpy_indexing,
    operations,
    scans,
    selecting,
    subscripts,
    torch_api,
    torch_indexing,
)
from numbajit.tracing.ops.numpy_api import attempt

# A name means what its spelling says only for the function that one of these modules gives it.
_SPELLINGS = {
    **dict.fromkeys(("numpy", "cupy", "jax.numpy"), numpy_api.FUNCTIONS),
    **dict.fromkeys(("torch", "torch.special"), torch_api.FUNCTIONS),
    "torch.nn.functional": torch_api.NN_FUNCTIONS,
    "torch.linalg": torch_api.LINALG,
    **dict.fromkeys(("numpy.linalg", "cupy.linalg"), norms.NUMPY_LINALG),
    **dict.fromkeys(("scipy.special", "cupyx.scipy.special"), numpy_api.SCIPY),
    **dict.fromkeys(("jax.scipy.special", "jax.lax"), numpy_api.SPECIAL),
    "jax.nn": numpy_api.JAX_NN,
}
_PUBLIC_NAMES = {"_threshold": "threshold", "log_sigmoid": "logsigmoid"}
# For each library's arrays, the modules whose gathers and scatters take them.
_INDEXING = {
    **{module: {module: numpy_indexing.FUNCTIONS} for module in ("numpy", "jax.numpy")},
    "cupy": dict.fromkeys(("cupy", "numpy"), numpy_indexing.FUNCTIONS),
    "torch": {"torch": torch_indexing.FUNCTIONS, "torch.nn.functional": torch_indexing.FUNCTIONAL},
}
_SUBSCRIPTS = {"getitem": subscripts.get_item, "setitem": subscripts.set_item}
_FILLS = {"zeros": 0, "ones": 1, "empty": None}


def name_of(function: Any) -> str:
    name = str(getattr(function, "__name__", type(function).__name__))
    name = name.removeprefix("cupy_").removeprefix("cupyx_scipy_special_")
    return _PUBLIC_NAMES.get(name) or name.removeprefix("special_").removeprefix("linalg_")


def call(
    trace: Session,
    name: str,
    fusing: Callable[..., Any] | None,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """A live function matches calls by `fusing` and `function`, so they must not be made anew."""
    if trace.observer.futile:
        return trace.plainly(function, args, kwargs)
    return trace.perform(_call, (name, fusing, function), args, kwargs)


def _call(trace: Trace, name: str, fusing: Any, function: Any, args: Any, kwargs: Any) -> Any:
    if trace.dialect.has_autograd:  # a spelling may ask first whether any parameter is tracked
        args, kwargs = pytree.mapped(trace.own, (args, kwargs))
    spellings = selecting.spellings_of(trace, name, fusing, function, args, kwargs)
    if spellings and (
        eight_bits.is_arithmetic(trace, name, args, kwargs)
        or _records_no_grad_view(trace, args, kwargs)
    ):
        spellings = []
    # Arithmetic has a gradient only as part of the graph.
    if spellings and (
        trace.memory.history or not trace.recording.note(trace.dialect.forbids_fusion)
    ):
        for spelling in spellings:
            with contextlib.suppress(Unfusable):
                return attempt(
                    spelling, trace, *autocast.cast_arguments(trace, function, args, kwargs)
                )
    if trace.memory.history and (fixed := selecting.with_fixed_lengths(trace, name, args, kwargs)):
        return _call(trace, name, _SUBSCRIPTS.get(name, fusing), function, *fixed)
    if name in breakpoints.PRODUCTS and trace.dialect.module_name == "torch":
        args = autocast.narrowed(trace, args, kwargs)
    return breakpoints.library_call(trace, name, function, args, kwargs)


def _records_no_grad_view(trace: Trace, args: Any, kwargs: Any) -> bool:
    """Only PyTorch can make a result that requires a gradient which then leads nowhere."""
    if trace.memory.history or not trace.dialect.records_gradients():
        return False
    arrays = (x for x in pytree.leaves((args, kwargs)) if isinstance(x, ArrayTracer))
    return any(x._views and type(x._views[-1]) is NoGradView for x in arrays)


def call_function(
    trace: Session, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if trace.observer.futile:
        return trace.plainly(function, args, kwargs)
    return trace.perform(_call_function, (function,), args, kwargs)


def _call_function(trace: Trace, function: Any, args: Any, kwargs: Any) -> Any:
    name = name_of(function)
    fusing = None
    for module, spelling in _SPELLINGS.items():
        is_listed = name in spelling or name in _FILLS
        if is_listed and getattr(sys.modules.get(module), name, None) is function:
            if name in _FILLS and not storages_in((args, kwargs)):
                return _created(trace, name, function, args, kwargs)
            fusing = spelling.get(name)
    fusing = _indexing(trace, name, function) or scans.spelling_of(trace, name, function) or fusing
    if getattr(getattr(sys.modules.get("torch"), "Tensor", None), name, None) is function:
        fusing = torch_api.METHODS.get(name)
        args = trace.own(args[0]), *args[1:]
    return _call(trace, name, fusing, function, args, kwargs)


def _indexing(trace: Trace, name: str, function: Any) -> Any:
    """The spelling of a gather or a scatter. Another library's would convert the arrays."""
    own = trace.dialect.module_name
    owner = getattr(function, "__self__", None) if name == "at" else function
    for module, spelling in _INDEXING[own].items():
        wanted, table = (name_of(owner), numpy_indexing.AT) if name == "at" else (name, spelling)
        if wanted in table and getattr(sys.modules.get(module), wanted, None) is owner:
            makes_own_arrays = module == own and trace.dialect.has_views
            return table[wanted] if name != "arange" or makes_own_arrays else None
    return None


def _created(trace: Trace, name: str, function: Any, args: Any, kwargs: Any) -> Any:
    """The library's own result tells what its arguments mean."""

    def known(value: Any) -> Any:
        return trace.value_of(name, value) if isinstance(value, NumberTracer) else value

    def examine() -> Any:
        with contextlib.suppress(Exception):  # the library call will raise it again
            if trace.is_like_arguments(made := function(*args, **kwargs)):
                return trace.view_of(made, "It")._replace(owner=None)
        return None

    args, kwargs = pytree.mapped(known, (args, kwargs))
    is_special = kwargs.get("requires_grad") or kwargs.get("pin_memory") or "out" in kwargs
    if is_special or (view := trace.recording.note(examine)) is None:
        return breakpoints.library_call(trace, name, function, args, kwargs)
    order = memory_order(view.shape, [view.strides])
    return operations.filled(trace, view.shape, view.dtype, _FILLS[name], order)
