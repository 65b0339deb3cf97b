"""A `custom_vjp` as a node of PyTorch's autograd."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from numbajit.errors import caller, error
from numbajit.gradients import trees


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def _is_float(value: Any) -> bool:
    return _is_tensor(value) and (value.is_floating_point() or value.is_complex())


@contextlib.contextmanager
def _unchanged(tensors: Any, subject: str) -> Iterator[None]:
    """A kernel that writes to a tensor raises its version, as PyTorch's own operations do."""
    versions = [(x, x._version) for x in tensors if not x.is_inference()]
    yield
    if any(x._version != version for x, version in versions):
        message = f"{subject} writes to one of its arguments. Change a copy."
        raise error(RuntimeError, message, caller())


class _Call:
    """The structure of one call. It holds no tensor that takes part in the graph."""

    def __init__(self, function: Any, args: tuple[Any, ...], arguments: Any) -> None:
        self.name, (self.forward, self.backward) = function.__name__, function._rules
        self.fixed = {n: args[n] for n in function._fixed}
        self.arguments = arguments
        self.result: Any = None
        self.residuals: Any = None


class Custom(torch.autograd.Function):
    """A residual that is neither an argument nor a result is one more result, so that a second
    derivative cannot take it for a constant."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Any) -> tuple[Any, ...]:
        detached = [tensor.detach() for tensor in tensors]
        free = iter(trees.unflattened(call.arguments, detached))
        count = len(call.arguments) + len(call.fixed)
        # Recording shows whether it reads other tensors that require a gradient.
        with torch.enable_grad(), _unchanged(tensors, f"The forward of {call.name}"):
            pair = call.forward(
                *(call.fixed[n] if n in call.fixed else next(free) for n in range(count))
            )
        trees.require_pair(pair, call.name)
        call.result, results = trees.flattened(pair[0], _is_float)
        call.residuals, kept = trees.flattened(pair[1], _is_tensor)
        if any(result.requires_grad for result in results):
            message = f"{call.name} reads a tensor that requires a gradient, but is no argument"
            raise error(TypeError, f"{message} that takes one. Pass it as one.", caller())
        originals = {id(own): tensor for own, tensor in zip(detached, tensors, strict=True)}
        known = {*originals, *map(id, results)}
        extra = [x.detach() if id(x) not in known else x for x in kept]
        ctx.save_for_backward(*(originals.get(id(x), x) for x in extra))
        ctx.set_materialize_grads(False)
        ctx.call, ctx.kinds = call, [(x.shape, x.dtype, x.device) for x in results]
        call.arguments = trees.blanked(call.arguments)
        return *results, *(x for x in extra if id(x) not in known and _is_float(x))

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        call, count = ctx.call, len(ctx.kinds)
        if any(cotangent is not None for cotangent in cotangents[count:]):
            raise error(
                RuntimeError,
                f"{call.name} has no second derivative, as its forward computes a residual that is "
                "not its result. Keep only arguments and results, and compute the rest again.",
            )
        given = [
            torch.zeros(shape, dtype=dtype, device=device) if cotangent is None else cotangent
            for cotangent, (shape, dtype, device) in zip(cotangents, ctx.kinds, strict=False)
        ]
        saved = ctx.saved_tensors
        with _unchanged(given, f"The backward of {call.name}"):
            returned = call.backward(
                *call.fixed.values(),
                trees.unflattened(call.residuals, saved),
                trees.unflattened(trees.blanked(call.result), given),
            )
        subject = f"The result of the backward of {call.name}"
        return None, *trees.matched(call.arguments, returned, subject)


def applied(function: Any, args: tuple[Any, ...]) -> Any:
    free = tuple(each for n, each in enumerate(args) if n not in function._fixed)
    arguments, tensors = trees.flattened(free, _is_float)
    call = _Call(function, args, arguments)
    made = Custom.apply(call, *tensors)
    return trees.unflattened(call.result, made)
