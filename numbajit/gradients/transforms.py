"""`grad`, `value_and_grad`, `vjp` and `custom_vjp`. Only a trace loads the rest of this package."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

from numbajit import pytree
from numbajit.arrays.libraries import is_jax_tracer
from numbajit.arrays.pytorch import is_transforming
from numbajit.errors import caller, error
from numbajit.memo import remember
from numbajit.primitives.base import StandIn
from numbajit.primitives.derivatives import HasOwnDerivative
from numbajit.tape import GIVEN
from numbajit.tracing.capture.describing import defers_to_subclass, is_array
from numbajit.tracing.function import TracedFunction

_MOST_FUNCTIONS = 64


def _bodies() -> Any:
    return importlib.import_module("numbajit.gradients.bodies")


def _name_of(function: Any) -> str:
    function = function.func if isinstance(function, functools.partial) else function
    return str(getattr(function, "__name__", type(function).__name__))


def _jax_of(nest: Any) -> Any:
    """JAX, if some of its arrays are given. Its own transforms then serve, and know our kernels."""
    jax = sys.modules.get("jax")
    return jax if jax and any(isinstance(x, jax.Array) for x in pytree.leaves(nest)) else None


class Transformed(TracedFunction[..., Any]):
    """Its body works only on a trace. It is a function, or the name of one in `bodies.py`."""

    def __init__(self, name: str, body: Any, function: Any, *options: Any) -> None:
        def untraced(*args: Any, **kwargs: Any) -> Any:
            return self._on_numbers(args, kwargs)

        def traced(observer: Any, /, *args: Any, **kwargs: Any) -> Any:
            found = getattr(_bodies(), body) if isinstance(body, str) else body
            return found(observer, function, *options, args, kwargs)

        untraced.__name__ = untraced.__qualname__ = name
        vars(untraced)["_when_traced"] = traced
        uses_max = getattr(function, "_uses_max", False) is True
        super().__init__(untraced, uses_max)  # type: ignore[arg-type]
        vars(untraced)["_wraps"] = function
        self._recipe = name, body, function, *options
        if body == "gradient":  # `explain` then knows the arguments' names
            vars(untraced)["__wrapped__"] = function

    def _trace(self, key: Any, tree: Any, detour: Any, values: Any) -> Any:
        (args, kwargs), (_, body, function, *options) = values[GIVEN], self._recipe
        if body == "gradient" and (jax := _jax_of((args, kwargs))):
            argnums, has_aux, has_value = options
            transform = jax.value_and_grad if has_value else jax.grad
            return transform(function, argnums, has_aux)(*args, **kwargs)
        return super()._trace(key, tree, detour, values)

    def _on_numbers(self, args: Any, kwargs: Any) -> Any:
        """A trace needs an array, so floats alone are made into NumPy's."""
        leaves = list(pytree.leaves((args, kwargs)))
        if defers_to_subclass(arrays := list(filter(is_array, leaves))):
            kinds = ", ".join(dict.fromkeys(type(array).__name__ for array in arrays))
            message = f"{self.__name__} takes only plain, dense arrays of numbers, not {kinds}."
            if is_transforming():
                message = (
                    f"{self.__name__} cannot run under torch.func or forward mode, which cannot "
                    "see kernels. Use jit.grad or torch.autograd, or a torch.library.custom_op."
                )
            raise error(TypeError, message, caller())
        if arrays:
            return self(*args, **kwargs)
        return self._anchored(importlib.import_module("numpy").empty(0, bool), *args, **kwargs)

    @functools.cached_property
    def _anchored(self) -> Transformed:
        return Transformed(self.__name__, "anchored", self)

    def in_kernel(self) -> None:
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return Transformed, self._recipe


def _gradient(function: Any, argnums: Any, has_aux: bool, has_value: bool) -> Transformed:
    numbers = argnums if isinstance(argnums, tuple | list) else [argnums]
    if not callable(function):
        raise error(TypeError, f"Expected a function, got {type(function).__name__}.", caller())
    if not all(type(number) is int for number in numbers):
        raise error(TypeError, "argnums must be an integer or a tuple of integers.", caller())
    argnums = argnums if type(argnums) is int else tuple(argnums)
    name = f"{'value_and_' * has_value}grad_{_name_of(function)}"
    return Transformed(name, "gradient", function, argnums, bool(has_aux), has_value)


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> TracedFunction[..., Any]:
    """A traced function that gives the gradient of `f`, whose result must be one float.

    It is taken for the arguments at `argnums`: floats, arrays of floats, or lists, tuples and dicts
    of them. With `has_aux`, `f` returns a pair, and so does this: the gradient and `f`'s second.
    """
    return _gradient(f, argnums, has_aux, has_value=False)


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> TracedFunction[..., Any]:
    """Like `grad`, but the function gives a pair: what `f` returns, and the gradient."""
    return _gradient(f, argnums, has_aux, has_value=True)


# By function: its traced forward, and its traced backward.
_SPLIT: dict[Any, tuple[Transformed, Transformed]] = {}


def vjp(f: Callable[..., Any], /, *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*args)`, and a function from a cotangent of that to a tuple of the arguments' cotangents.

    With `has_aux`, `f` returns a pair, whose second item comes third.
    """
    primals = args  # Jedi would drop a *args that is passed on from the signature
    if jax := _jax_of(args):
        return tuple(jax.vjp(f, *primals, has_aux=has_aux))
    key = (id(f.__self__), f.__func__) if inspect.ismethod(f) else id(f), has_aux
    if (pair := _SPLIT.get(key)) is None:
        name = _name_of(f)
        pair = Transformed(name, "forward", f, has_aux), Transformed(f"vjp_{name}", "backward", f)
        remember(_SPLIT, key, pair, _MOST_FUNCTIONS)
    result, state, *aux = pair[0](*primals)
    return result, functools.partial(pair[1], state), *aux


def _vjp_in_trace(observer: Any, f: Any, /, *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    result, state, *aux = _bodies().forward(observer, f, has_aux, args, {})
    pullback = functools.partial(Transformed(f"vjp_{_name_of(f)}", "backward", None), state)
    observer.fresh.update((id(pullback), id(pullback.keywords)))
    return result, pullback, *aux


vars(vjp)["_when_traced"] = _vjp_in_trace


class CustomFunction(HasOwnDerivative):
    """Called like the function that `custom_vjp` was given, which is its `py_func`."""

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__name__, self.py_func = _name_of(function), function
        self._fixed = tuple(sorted({*nondiff_argnums}))
        self._rules = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """`forward(*args)` gives the result and residuals. `backward(residuals, cotangent)` gives a
        tuple with a cotangent, or None, for each argument. Those at `nondiff_argnums` get none, and
        are passed to `backward` first.
        """
        self._rules = forward, backward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves = list(pytree.leaves((args, kwargs)))
        for leaf in leaves:
            if isinstance(leaf, StandIn):
                return leaf._intercept(self, args, kwargs)
        torch = sys.modules.get("torch")
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)] if torch else []
        if torch and torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            autograd = importlib.import_module("numbajit.gradients.custom_nodes")
            return autograd.applied(self, self._positional(args, kwargs))
        if any(map(is_jax_tracer, leaves)):
            given, own = self._positional(args, kwargs), sys.modules["jax"].custom_vjp
            (function := own(self.py_func, self._fixed)).defvjp(*self._rules or ())
            return function(*given)
        return self.py_func(*args, **kwargs)

    def _when_traced(self, observer: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _bodies().custom(observer, self, args, kwargs)

    def _positional(self, args: Any, kwargs: Any) -> tuple[Any, ...]:
        """The arguments as `forward` takes them."""
        if self._rules is None:
            message = f"{self.__name__} has no derivative yet. Call its defvjp(forward, backward)."
            raise error(TypeError, message, caller())
        (bound := inspect.signature(self.py_func).bind(*args, **kwargs)).apply_defaults()
        if bound.kwargs:
            message = f"{self.__name__} is a custom_vjp, which takes no keyword-only arguments."
            raise error(TypeError, message, caller())
        return bound.args

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined]


def custom_vjp(f: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> CustomFunction:
    """`f`, with a derivative that `.defvjp(forward, backward)` gives it, to launch any kernel."""
    is_sequence = isinstance(nondiff_argnums, Sequence)
    if not (is_sequence and all(type(n) is int and n >= 0 for n in nondiff_argnums)):
        message = "nondiff_argnums must be a tuple of positions, counted from 0."
        raise error(TypeError, message, caller())
    return CustomFunction(f, nondiff_argnums)
