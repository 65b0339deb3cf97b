"""Operations under `torch.autocast`. PyTorch itself tells, on fake tensors, what it would cast."""

from __future__ import annotations

import importlib
import sys
import warnings
from typing import Any

from numbajit import dtypes, pytree
from numbajit.dtypes import DType
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer, NumberTracer, ObjectTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.ops import operations

_UNCHANGED, _IN_FLOAT32, _OTHERWISE = range(3)


def cast_arguments(trace: Trace, function: Any, *given: Any) -> Any:
    """`(args, kwargs)` with which a function does, without autocast, what it now does with it."""
    if trace.dialect.module_name != "torch":
        return given
    policy = trace.recording.note(lambda: _policy(trace, function, given))
    if policy == _OTHERWISE:
        raise Unfusable

    def widened(value: Any) -> Any:
        if not (isinstance(x := trace.own(value), ArrayTracer) and x._dtype.is_half):
            return value
        return operations.converted(trace, x, dtypes.float32, trace.dialect.copy_order(x._layout))

    return pytree.mapped(widened, given) if policy == _IN_FLOAT32 else given


def narrowed(trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """A product's operands. The kernel that computes one rounds it, which saves a pass."""

    def autocast_dtype() -> DType | None:
        torch, device = sys.modules["torch"], trace.anchor.device.type
        is_cast = torch.is_autocast_enabled(device) and kwargs.get("out") is None
        return dtypes.resolve(torch.get_autocast_dtype(device)) if is_cast else None

    def operand(x: Any) -> Any:
        if not isinstance(x, ArrayTracer) or x._dtype is not dtypes.float32 or x._views:
            return x
        if (storage := x._storage).exists or storage.partial:
            return x
        value, copy = storage.narrowed or (None, x)
        if value is not storage.value or copy._dtype is not dtype:
            copy = operations.converted(trace, x, dtype, trace.dialect.copy_order(x._layout))
            storage.narrowed = storage.value, copy
        return copy

    dtype: Any = trace.recording.note(autocast_dtype)
    return tuple(map(operand, args)) if dtype else args


def _policy(trace: Trace, function: Any, given: Any) -> int:
    torch, device = sys.modules["torch"], trace.anchor.device
    if not torch.is_autocast_enabled(device.type):
        return _UNCHANGED
    fakes = importlib.import_module("torch._subclasses.fake_tensor")

    def result_dtypes(is_autocast: bool, widens: bool) -> Any:
        def fake(value: Any) -> Any:
            if isinstance(value, NumberTracer):
                return value._value
            if isinstance(value, ArrayTracer):
                shape, strides, dtype = (
                    value._shape,
                    value._layout.strides,
                    trace.dialect.native(value._dtype),
                )
            elif isinstance(value, torch.Tensor):
                shape, strides, dtype = value.shape, value.stride(), value.dtype
            else:
                return value
            dtype = torch.float32 if widens and dtype in (torch.half, torch.bfloat16) else dtype
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)

        try:
            with (
                warnings.catch_warnings(action="ignore"),
                fakes.FakeTensorMode(allow_fallback_kernels=False),
                torch.autocast(device.type, enabled=is_autocast),
            ):
                args, kwargs = pytree.mapped(fake, given)
                return [getattr(x, "dtype", None) for x in pytree.leaves(function(*args, **kwargs))]
        except Exception:  # each function has errors of its own
            return None

    if any(isinstance(x, ObjectTracer) for x in pytree.leaves(given)):
        return _OTHERWISE
    if (expected := result_dtypes(True, False)) is None:
        return _OTHERWISE
    if expected == result_dtypes(False, False):
        return _UNCHANGED
    return _IN_FLOAT32 if expected == result_dtypes(False, True) else _OTHERWISE
