"""The custom op, `numbajit::launch`, that stands for any kernel in PyTorch's graphs.

It returns nothing: the graph allocates a call's results, and the op gets them as `out=`. So a graph
from PyTorch's caches depends on nothing of a kernel but what the op's arguments say.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.multiprocessing.reductions import StorageWeakRef

from numbajit import pytree
from numbajit.cache.guards import all_hold
from numbajit.errors import error
from numbajit.interop.torch.dry_run import CallEffects, dry_run
from numbajit.interop.torch.expressions import function_of, pullback_of, with_outs

# By the op's first argument: what makes the leaves of its other three, checks them, and launches.
_CALLS: dict[str, tuple[Any, Any, Any]] = {}


def _versions(tensors: list[torch.Tensor]) -> list[int]:
    return [tensor._version for tensor in tensors if not tensor.is_inference()]


def _launch(call: str, read: list[Any], written: list[Any], integers: list[int]) -> None:
    fetch, check, function = _CALLS[call]
    before, leaves = _versions(read), fetch(read, written, integers)
    with torch.no_grad():
        if check:
            check(*leaves)
        function(*leaves)
    if _versions(read) != before:
        raise error(
            RuntimeError,
            f"{call.partition('(')[0]} wrote to a tensor that it only read when torch.compile "
            "traced it. Make it write the same arguments in every call.",
        )


# `torch.library.custom_op` would add to the time of each call.
_LIBRARY: Any = torch.library.Library("numbajit", "FRAGMENT")
for _name, _written in (("launch", "Tensor(a!)[]"), ("launch_for_effect", "Tensor[]")):
    _schema = f"{_name}(str call, Tensor[] read, {_written} written, SymInt[] integers) -> ()"
    _LIBRARY.define(_schema, tags=[torch.Tag.needs_exact_strides])
    _LIBRARY.impl(_name, _launch, "CompositeExplicitAutograd")
    torch.library.register_fake(f"numbajit::{_name}", lambda *arguments: None, lib=_LIBRARY)
# A kernel that writes nothing may still print or raise, so it is no dead code.
torch.fx.has_side_effect(torch.ops.numbajit.launch_for_effect.default)


def _add_launch(
    expression: str, leaves: Sequence[Any], written: set[int], check: Any = None
) -> None:
    def storage(tensor: torch.Tensor) -> StorageWeakRef:
        return StorageWeakRef(tensor.untyped_storage())

    # PyTorch may have a copy written, which a view of the same memory must then follow.
    changing = {storage(leaves[number]) for number in written}
    lists: dict[str, list[Any]] = {"read": [], "written": [], "integers": []}

    def place(kind: str, value: Any) -> str:
        lists[kind].append(value)
        return f"{kind}[{len(lists[kind]) - 1}]"

    def argument(leaf: Any) -> str:
        if isinstance(leaf, torch.Tensor):
            return place("written" if storage(leaf) in changing else "read", leaf)
        if isinstance(leaf, torch.SymFloat):  # outside a tensor, each value would be compiled for
            return (
                place("read", torch.ones((), dtype=torch.float64, device="cpu") * leaf) + ".item()"
            )
        if isinstance(leaf, torch.SymInt):
            return place("integers", leaf)
        return f"float('{leaf}')" if isinstance(leaf, float) else repr(leaf)

    arguments = ", ".join(map(argument, leaves))
    call = f"{expression} with {arguments} to {[tensor.dtype for tensor in lists['written']]}"
    fetch = eval(f"lambda {', '.join(lists)}: ({arguments},)", {})
    _CALLS[call] = fetch, check, function_of(expression, len(leaves))
    op = torch.ops.numbajit.launch if written else torch.ops.numbajit.launch_for_effect
    with torch.no_grad():
        op(call, *lists.values())


def _require_same_dtypes(expression: str, count: int, effects: CallEffects) -> Callable[..., None]:
    """Dynamo does not see what a kernel reads, and `out=` would hide a change of its dtype."""
    guards, dtypes = effects.guards, [each.dtype for each in effects.new]

    def check(*leaves: Any) -> None:
        if not all_hold(guards):
            now = dry_run(function_of(expression, count), leaves[:count])
            if [each.dtype for each in now.new] != dtypes:
                message = f"{expression.partition('(')[0]} now gives another dtype than when it was"
                raise error(TypeError, f"{message} compiled. Call torch.compiler.reset().")
            guards[:] = now.guards

    return check


def _results_of(expression: str, leaves: Sequence[Any], effects: CallEffects) -> Any:
    outs = [
        torch.empty_permuted(x.shape, x.order, dtype=x.dtype, device=x.device) for x in effects.new
    ]
    count = len(leaves)
    written = effects.written | {*range(count, count + len(outs))}
    check = _require_same_dtypes(expression, count, effects)
    _add_launch(with_outs(expression, count, len(outs)), [*leaves, *outs], written, check)
    return tuple(outs)


class _DifferentiableLaunch(torch.autograd.Function):
    """Its backward is one more launch, which computes again what it needs of the forward."""

    @staticmethod
    def forward(ctx: Any, call: tuple[str, CallEffects, str], *leaves: Any) -> Any:
        expression, effects, ctx.pullback = call
        ctx.new = effects.new
        ctx.save_for_backward(*filter(torch.is_tensor, leaves))
        ctx.numbers = [None if torch.is_tensor(leaf) else leaf for leaf in leaves]
        return _results_of(expression, leaves, effects)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
        tensors = iter(ctx.saved_tensors)
        leaves = [next(tensors) if number is None else number for number in ctx.numbers]
        pairs = zip(leaves, ctx.needs_input_grad[1:], strict=True)
        gradients = [torch.empty_like(leaf) if is_wanted else None for leaf, is_wanted in pairs]
        leaves += itertools.compress(cotangents, (x.dtype.is_floating_point for x in ctx.new))
        outs = [gradient for gradient in gradients if gradient is not None]
        _add_launch(ctx.pullback, leaves + outs, {*range(len(leaves), len(leaves + outs))})
        return None, *gradients


def call_kernel(expression: str, *leaves: Any) -> Any:
    """Dynamo's graph has this call. AOTAutograd traces through it, and so finds the op."""
    function = function_of(expression, len(leaves))
    if not any(map(is_fake, leaves)):
        return function(*leaves)
    if torch.compiler.is_exporting():
        message = "An exported program cannot hold a kernel. Wrap it in a torch.library.custom_op."
        raise error(RuntimeError, message)
    effects = dry_run(function, leaves)
    written, returned, new = effects.written, effects.returned, effects.new
    wanted = [n for n, leaf in enumerate(leaves) if getattr(leaf, "requires_grad", False)]
    is_recorded = bool(wanted) and torch.is_grad_enabled()
    if is_recorded and (written or not new):
        raise error(
            ValueError,
            "A tensor requires grad, but a kernel that writes to its arguments records no "
            "gradients. Give it a jit.custom_vjp, or call it under torch.no_grad().",
        )
    if not new:
        _add_launch(expression, leaves, written)
        return returned
    if is_recorded:
        floats = pytree.mapped(lambda x: x.dtype.is_floating_point, returned)
        pullback = pullback_of(expression, len(leaves), tuple(wanted), floats)
        results = _DifferentiableLaunch.apply((expression, effects, pullback), *leaves)
    else:
        results = _results_of(expression, leaves, effects)
    return results if isinstance(returned, tuple) else results[0]
