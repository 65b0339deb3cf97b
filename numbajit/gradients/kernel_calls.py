"""A call of an `elementwise`, a `reduction` or a `scan` on tensors that require a gradient."""

from __future__ import annotations

from typing import Any

from numbajit.errors import error
from numbajit.gradients.transforms import Transformed
from numbajit.kernels.mapped import MappedKernel
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.ops import own_kernels


def call(kernel: MappedKernel, settings: Any, stream: int | None, arguments: Any) -> Any:
    """It is traced, and so becomes a node of PyTorch's autograd."""
    if settings[0] or stream is not None:
        raise _refusal(kernel, "with out= or stream=")
    known = vars(kernel).setdefault("_recorded_calls", {})
    if (traced := known.get(settings := kernel._validated(settings))) is None:
        traced = known[settings] = Transformed(kernel.__name__, _body, kernel, settings)
    return traced(*arguments)


def _refusal(kernel: MappedKernel, how: str) -> Exception:
    return error(
        ValueError,
        f"An argument of {kernel.__name__} requires grad, but the call has no derivative {how}. "
        "Give it a jit.custom_vjp, make it under torch.no_grad(), or pass tensor.detach().",
    )


def _body(observer: Any, kernel: MappedKernel, settings: Any, arguments: Any, _: Any) -> Any:
    return observer.trace.perform(_fused, (kernel, settings), arguments, {})


def _fused(trace: Any, kernel: MappedKernel, settings: Any, arguments: Any, _: Any) -> Any:
    trace.is_needed = True
    try:
        return own_kernels.fused(trace, kernel, settings, arguments)
    except Unfusable:
        raise _refusal(kernel, "if it may raise, or has raw, complex or empty arrays") from None
