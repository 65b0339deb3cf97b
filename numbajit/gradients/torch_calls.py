"""Under `jit.grad`, PyTorch's own autograd differentiates its calls that do not fuse."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

from numbajit import pytree
from numbajit.gradients.library import LIBRARY_RULES, LibraryCall
from numbajit.tracing.capture import breakpoints


def _random_state(device: Any) -> Any:
    torch = sys.modules["torch"]
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


def _pullback(call: LibraryCall, wanted: list[bool]) -> Callable[..., Any]:
    """A function of real tensors, which makes the call again. It can be differentiated too."""
    torch, function, name = call.xp, call.function, call.name
    given, made = (
        {
            x.dtype
            for x in pytree.leaves(nest)
            if getattr(x, "_dtype", None) and x._dtype.kind == "f"
        }
        for nest in ((call.args, call.kwargs), call.result)
    )
    # Only autocast gives a narrower result than an operand.
    narrow = next((x for x in made if x.itemsize == 2 and given != {x}), None)
    refusal = call.refusal(f"{name} draws random numbers, which only .backward() can follow.")

    def pullback(args: Any, kwargs: Any, cotangent: Any) -> Any:
        leaves = list(filter(torch.is_tensor, pytree.leaves((args, kwargs, cotangent))))
        is_nested = torch.is_grad_enabled() and any(x.requires_grad for x in leaves)
        flags, variables, device = iter(wanted), [], leaves[0].device

        def operand(x: Any) -> Any:
            if not next(flags):  # a norm would update its running statistics a second time
                return x.clone() if torch.is_tensor(x) and name.endswith("_norm") else x
            is_tracked = is_nested and x.requires_grad
            variables.append(x.view_as(x) if is_tracked else x.detach().requires_grad_())
            return variables[-1]

        with torch.enable_grad(), torch.autocast(device.type, narrow, enabled=bool(narrow)):
            args, kwargs = pytree.mapped(operand, (args, kwargs))
            before = _random_state(device)
            results = pytree.leaves(function(*args, **kwargs))
        if not torch.equal(before, _random_state(device)):
            raise refusal
        pairs = zip(results, pytree.leaves(cotangent), strict=True)
        if not (
            tracked := [
                (y, g) for y, g in pairs if g is not None and torch.is_tensor(y) and y.requires_grad
            ]
        ):
            return tuple(map(torch.zeros_like, variables))
        outputs, seeds = zip(*tracked, strict=True)
        return torch.autograd.grad(
            outputs, variables, seeds, create_graph=is_nested, materialize_grads=True
        )

    return pullback


def _by_autograd(call: LibraryCall, cotangent: Any) -> Iterable[tuple[Any, Any]]:
    leaves = list(pytree.leaves((call.args, call.kwargs)))
    pullback = _pullback(call, list(map(call.wants, leaves)))
    given = call.args, call.kwargs, cotangent
    gradients = breakpoints.library_call(call.trace, f"{call.name} backward", pullback, given, {})
    return zip(filter(call.wants, leaves), gradients, strict=True)


LIBRARY_RULES["torch"] = _by_autograd
