"""All that Dynamo traces of numbajit. Each function here stands in for one of our methods."""

from __future__ import annotations

import enum
import functools
import inspect
import math
import sys
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch._dynamo.comptime import comptime
from torch.utils import _pytree as torch_pytree

from numbajit import dtypes
from numbajit.interop.torch import expressions
from numbajit.interop.torch.launch_op import call_kernel
from numbajit.kernels.grids import GridKernel
from numbajit.kernels.module import Module
from numbajit.primitives.base import DeviceFunction, Primitive
from numbajit.primitives.casts import ScalarType
from numbajit.primitives.records import Record

_LITERALS = type(None), bool, str
# By the names of our own. The first takes tensors, and the second Python's numbers.
_FUNCTIONS: dict[str, Any] = {
    **{
        name: (getattr(torch, name), getattr(math, name))
        for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "isnan", "isinf")
    },
    "rsqrt": (torch.rsqrt, lambda x: 1 / math.sqrt(x)),
    "pow": (torch.pow, pow),
    "abs": (torch.abs, abs),
    "min": (lambda x, y: _extreme(torch.minimum, x, y), min),
    "max": (lambda x, y: _extreme(torch.maximum, x, y), max),
    "if_then_else": (
        lambda test, x, y: torch.where(test != 0, x, y),
        lambda t, x, y: x if t else y,
    ),
}


@torch.compiler.assume_constant_result
def _name_of(value: Any) -> str:
    return expressions.name_of(value)


@torch.compiler.assume_constant_result
def _name_in_graphs(self: Any) -> str:
    """As a method, since Dynamo before 2.13 gives a constant function no other object."""
    return expressions.name_of(self)


class PendingValue:
    """What `k[grid, block]` and its like give. `suffix` has a `{}` for the arguments' text."""

    def __init__(self, owner: Any, suffix: str, args: Any = (), kwargs: Any = None) -> None:
        self.owner, self.suffix, self.args, self.kwargs = owner, suffix, args, kwargs or {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return launch(self, *args, **kwargs)

    def __getitem__(self, launch: Any) -> PendingValue:
        return subscript(self, launch)

    def launch(self, /, *args: Any, **kwargs: Any) -> Any:
        return launch(PendingValue(self, ".launch"), *args, **kwargs)

    def mark_layout_dynamic(self) -> PendingValue:
        return PendingValue(self, ".mark_layout_dynamic()")


def _numpy_scalar(tensor: torch.Tensor) -> Any:
    value = 0 if tensor.is_meta else tensor.item()  # a dry run's tensors have no data
    return np.dtype(str(tensor.dtype).removeprefix("torch.")).type(value)


def _expression(value: Any, leaves: list[Any]) -> str:
    if isinstance(value, _LITERALS):
        return repr(value)
    if isinstance(value, (torch.Tensor, int, float, complex)) and not isinstance(value, enum.Enum):
        return _leaf(value, leaves)
    if isinstance(value, PendingValue):
        owner = _expression(value.owner, leaves)
        return owner + value.suffix.replace("{}", _arguments(value.args, value.kwargs, leaves))
    # A graph break may have left a pending value to Python.
    if not torch.compiler.is_dynamo_compiling() and not isinstance(value, tuple):
        return _leaf(value, leaves)
    if isinstance(value, np.ndarray) and not value.ndim:  # to Dynamo, a NumPy scalar is one
        return f"{_name_of(_numpy_scalar)}({_expression(torch.as_tensor(value), leaves)})"
    if isinstance(value, (DeviceFunction, Module, Primitive, ScalarType)):
        id(value)  # Dynamo then guards on the object's identity
        return value._name_in_graphs()  # type: ignore[union-attr]
    if isinstance(value, (tuple, Record)) and hasattr(value, "_fields"):
        fields = _arguments([getattr(value, name) for name in value._fields], {}, leaves)
        return f"{_name_of(type(value))}._make(({fields}))"
    if isinstance(value, (tuple, list)):
        items = _arguments(value, {}, leaves)
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    is_known = callable(value) or isinstance(value, (enum.Enum, torch.dtype, np.dtype))
    if is_known and not (isinstance(value, FunctionType) and _holds_values(value)):
        return _name_of(value)
    torch._dynamo.graph_break(f"In a graph, a kernel cannot take a {type(value).__name__}.")
    return _leaf(value, leaves)


def _holds_values(function: FunctionType) -> bool:
    """Dynamo tells functions apart by their code alone, and so not those that hold other values."""
    code = function.__code__
    try:
        _ = function.__kwdefaults__
    except AttributeError:  # the compiled code defines it, and so guards on its defaults
        comptime(_require_constant)
        return bool(code.co_freevars)
    return bool(code.co_freevars or code.co_kwonlyargcount or function.__defaults__)


def _require_constant(context: Any) -> None:
    """Dynamo runs this as it traces. It has made a symbol of each number that has changed."""
    if not context.get_local("function").is_python_constant():
        context.graph_break("In a graph, a kernel cannot take a function whose defaults change.")


def _leaf(value: Any, leaves: list[Any]) -> str:
    leaves.append(value)
    return f"a{len(leaves) - 1}"


def _arguments(args: Any, kwargs: dict[str, Any], leaves: list[Any]) -> str:
    parts = [f"{_expression(value, leaves)}, " for value in args]
    parts += [f"{name}={_expression(value, leaves)}, " for name, value in kwargs.items()]
    return "".join(parts)


def launch(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    leaves: list[Any] = []
    kwargs = {name: x for name, x in kwargs.items() if name != "out" or x is not None}
    expression = _expression(PendingValue(self, "({})", args, kwargs), leaves)
    if not any(isinstance(leaf, torch.Tensor) for leaf in leaves):
        torch._dynamo.graph_break("A kernel in torch.compile needs a tensor among its arguments.")
    return call_kernel(expression, *leaves)


def subscript(self: Any, launch: Any) -> PendingValue:
    return PendingValue(self, "[({})]", launch if isinstance(launch, tuple) else (launch,))


def launch_kept(self: Any, settings: Any, stream: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a `k[grid, block]` from outside the compiled function."""
    if stream is not None or not isinstance(self, GridKernel):
        torch._dynamo.graph_break("In a graph, a kernel cannot take a stream.")
    sizes = (*settings[:2], None, *settings[2:]) if settings[2:] else settings
    return launch(subscript(self, sizes), *args, **kwargs)


def bind(self: Any, /, *args: Any, **kwargs: Any) -> PendingValue:
    """For a function whose result is only good for a launch."""
    return PendingValue(self, "({})", args, kwargs)


def call_autotuned(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    return (bind if type(self.kernel).__name__ == "CuteKernel" else launch)(self, *args, **kwargs)


def forall(self: Any, /, *args: Any, **kwargs: Any) -> PendingValue:
    return PendingValue(self, ".forall({})", args, kwargs)


def module_kernel(self: Any, name: str) -> PendingValue:
    return PendingValue(self, ".kernel({})", (name,))


def _cute_tensor(array: Any) -> Any:
    return sys.modules["numbajit.cute"].from_dlpack(array)


def from_dlpack(array: Any) -> PendingValue:
    return PendingValue(_cute_tensor, "({})", (array,))


def call_undecorated(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The compiler around a `jit` function does the tracing and the fusing."""
    return self.py_func(*args, **kwargs)


def bind_undecorated(self: Any, instance: Any, owner: Any = None) -> Any:
    return self if instance is None else functools.partial(self.py_func, instance)


class _CustomGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Any, outline: Any, *leaves: Any) -> Any:
        detached = [x.detach() if isinstance(x, torch.Tensor) else x for x in leaves]
        args = torch_pytree.tree_unflatten(detached, outline)
        with torch.enable_grad():  # which shows whether it reads other tensors that require one
            result, residuals = function._rules[0](*args)
        fixed = [args[position] for position in function._fixed]
        kept, ctx.kept_outline = torch_pytree.tree_flatten((*fixed, residuals))
        ctx.save_for_backward(*[x for x in kept if isinstance(x, torch.Tensor)])
        ctx.others = [() if isinstance(x, torch.Tensor) else (x,) for x in kept]
        ctx.function, ctx.is_tuple = function, isinstance(result, tuple)
        ctx.counts = [len(torch_pytree.tree_leaves(each)) for each in args]
        ctx.are_tensors = [isinstance(leaf, torch.Tensor) for leaf in leaves]
        parts = result if isinstance(result, tuple) else (result,)
        if not all(isinstance(part, torch.Tensor) and not part.requires_grad for part in parts):
            torch._dynamo.graph_break(
                "In a graph, a custom_vjp must return a tensor or a tuple of them, and take as an "
                "argument every tensor that requires a gradient."
            )
        return result

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        tensors = list(ctx.saved_tensors)
        kept = [other[0] if other else tensors.pop(0) for other in ctx.others]
        leading = torch_pytree.tree_unflatten(kept, ctx.kept_outline)
        cotangent = cotangents if ctx.is_tuple else cotangents[0]
        returned = list(ctx.function._rules[1](*leading, cotangent))
        gradients: list[Any] = []
        for position, count in enumerate(ctx.counts):
            gradient = None if position in ctx.function._fixed else returned.pop(0)
            gradients += [None] * count if gradient is None else torch_pytree.tree_leaves(gradient)
        pairs = zip(gradients, ctx.are_tensors, strict=True)
        return None, None, *[gradient if is_tensor else None for gradient, is_tensor in pairs]


def call_custom(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    leaves = torch_pytree.tree_leaves((args, kwargs))
    is_tracked = any(isinstance(leaf, torch.Tensor) and leaf.requires_grad for leaf in leaves)
    if not (is_tracked and torch.is_grad_enabled()):
        return self.py_func(*args, **kwargs)
    if self._rules is None:
        torch._dynamo.graph_break("A custom_vjp needs its defvjp(forward, backward).")
    (bound := inspect.signature(self.py_func).bind(*args, **kwargs)).apply_defaults()
    leaves, outline = torch_pytree.tree_flatten(bound.args)
    # Dynamo refuses a tensor that is given twice.
    leaves = [x.view_as(x) if isinstance(x, torch.Tensor) else x for x in leaves]
    return _CustomGradient.apply(self, outline, *leaves)


def _extreme(function: Any, x: Any, y: Any) -> torch.Tensor:
    both = x * y  # only its dtype and device are used
    return function(*(torch.as_tensor(z, dtype=both.dtype, device=both.device) for z in (x, y)))


def _cast(value: Any, dtype: Any) -> Any:
    return convert(dtype, value)


def call_primitive(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = self.__name__
    if name == "cast":
        return _cast(*args, **kwargs)
    if name not in _FUNCTIONS:
        torch._dynamo.graph_break(f"torch.compile cannot trace jit.{name}.")
    has_tensors = any(isinstance(value, torch.Tensor) for value in args)
    return _FUNCTIONS[name][0 if has_tensors else 1](*args, **kwargs)


@torch.compiler.assume_constant_result
def _dtype_name(dtype: Any) -> str:
    return dtypes.resolve(dtype).name


def convert(self: Any, value: Any = 0) -> Any:
    name = self.name if isinstance(self, ScalarType) else _dtype_name(self)
    if isinstance(value, torch.Tensor):
        return value.to(getattr(torch, name))
    return getattr(np, name)(value)
