"""Finds a call's rule by the identity of its function, and binds the rule's parameters.

A rule has the parameters of its function, or those of them that it supports. One that is annotated
`Array` gets a stand-in even for a list or a number.
"""

from __future__ import annotations

import importlib
import inspect
import numbers
import sys
from collections.abc import Callable, Iterator
from inspect import BoundArguments
from typing import Any, TypeVar

from numbajit import pytree
from numbajit.errors import Error
from numbajit.gradients import levels
from numbajit.gradients.library import LIBRARY_RULES, LibraryCall
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer, NumberTracer
from numbajit.tracing.ops import dispatch, numpy_api

Array = Any
# Arguments, each with its cotangent.
Pairs = Iterator[tuple[Any, Any]]
Rule = Callable[..., Pairs]
F = TypeVar("F", bound=Callable[..., Any])

# By the function's full name. A method's has its class's name in place of a module's.
_RULES: dict[str, Rule] = {}
_IN_CUPY = {"numpy": "cupy", "scipy": "cupyx.scipy"}


class Traceable:
    """A library's module or function, whose calls go through the trace as a body's would."""

    def __init__(self, trace: Trace, target: Any) -> None:
        self._trace, self._target = trace, target

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        return found if isinstance(found, str) else Traceable(self._trace, found)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return dispatch.call_function(self._trace, self._target, args, kwargs)


class NumPyCall:
    """What a rule has beside its arguments. `xp` is NumPy or CuPy."""

    def __init__(self, call: LibraryCall) -> None:
        self._call, self.name, self.result = call, call.name, call.result
        # The ufunc, if the function is one's method.
        self.ufunc = Traceable(call.trace, getattr(call.function, "__self__", None))
        self.xp = Traceable(call.trace, call.xp)
        self.function = Traceable(call.trace, call.function)

    def scipy(self, name: str) -> Traceable:
        package = "scipy" if self._call.module == "numpy" else _IN_CUPY["scipy"]
        return Traceable(self._call.trace, importlib.import_module(f"{package}.{name}"))

    def wants(self, argument: Any) -> bool:
        return self._call.wants(argument)

    def unsupported(self, what: str = "these arguments") -> Error:
        return self._call.refusal(f"{self.name} has no derivative with {what}.")

    def array(self, value: Any) -> Any:
        return value if value is None or isinstance(value, ArrayTracer) else self.xp.asarray(value)

    def through(self, g: Any, equivalent: Callable[..., Any], args: Any, kwargs: Any) -> Pairs:
        """The cotangents that another way to compute the result gives to the arguments."""
        trace, given = self._call.trace, (args, kwargs)
        wanted = list(filter(self.wants, pytree.leaves(given)))
        variables = iter(levels.opened(trace, len(wanted), wanted, {}))
        args, kwargs = pytree.mapped(lambda x: next(variables) if self.wants(x) else x, given)
        try:
            found = pytree.leaves(equivalent(*args, **kwargs))
            pairs = [x for x in zip(found, pytree.leaves(g), strict=True) if x[1] is not None]
            if any(result.shape != cotangent.shape for result, cotangent in pairs):
                raise self.unsupported()
            total = sum((result * cotangent).sum() for result, cotangent in pairs)
        except Exception:
            levels.abandoned(trace, 1, 0, (), {})
            raise
        return zip(wanted, levels.differentiated(trace, (total,), {})[1], strict=True)


def derivative(*names: str) -> Callable[[F], F]:
    """Register a rule, which takes the call and the result's cotangent before the arguments."""

    def register(rule: F) -> F:
        def bound_rule(call: NumPyCall, g: Any, args: Any, kwargs: Any) -> Pairs:
            bound, arrays = _bound(call, rule, (call, g, *args), kwargs)
            lists = (x for x in map(bound.arguments.get, arrays) if isinstance(x, list | tuple))
            if any(map(call.wants, pytree.leaves(list(lists)))):
                return call.through(g, again, (call, *args), kwargs)
            return rule(*_converted(call, bound, arrays).args, **bound.kwargs)

        def again(call: NumPyCall, /, *args: Any, **kwargs: Any) -> Any:
            bound = _converted(call, *_bound(call, rule, (call, None, *args), kwargs))
            return call.function(*bound.args[2:], **bound.kwargs)

        _RULES.update(dict.fromkeys(names, bound_rule))
        return rule

    return register


def rewriting(*names: str) -> Callable[[F], F]:
    """Register a function that gives the same result, up to a constant, by operations that have
    derivatives. It takes the call before the arguments."""

    def register(function: F) -> F:
        def equivalent(call: NumPyCall, /, *args: Any, **kwargs: Any) -> Any:
            bound = _converted(call, *_bound(call, function, (call, *args), kwargs))
            return function(*bound.args, **bound.kwargs)

        def bound_rule(call: NumPyCall, g: Any, args: Any, kwargs: Any) -> Pairs:
            return call.through(g, equivalent, (call, *args), kwargs)

        _RULES.update(dict.fromkeys(names, bound_rule))
        return function

    return register


def _bound(call: NumPyCall, rule: Any, args: Any, kwargs: Any) -> tuple[BoundArguments, list[str]]:
    """A rule's arguments, and the names of those that it wants as arrays."""
    own = inspect.signature(rule)
    try:
        bound = own.bind(*args, **kwargs)
    except TypeError:
        raise call.unsupported() from None
    return bound, [name for name in bound.arguments if own.parameters[name].annotation == "Array"]


def _converted(call: NumPyCall, bound: BoundArguments, arrays: list[str]) -> BoundArguments:
    bound.arguments.update({name: call.array(bound.arguments[name]) for name in arrays})
    return bound


def _rule_of(call: LibraryCall) -> Rule | None:
    if hasattr(call.function, "is_method"):
        return _RULES.get(f"ndarray.{call.name}")
    owner = type(getattr(call.function, "__self__", None)).__name__
    if of_method := _RULES.get(f"{owner}.{call.name}"):
        return of_method
    for full_name, rule in _RULES.items():
        module, _, name = full_name.rpartition(".")
        package = module.partition(".")[0]
        for each in (module, module.replace(package, _IN_CUPY.get(package, package))):
            if vars(sys.modules.get(each, object)).get(name) is call.function:
                return rule
    return None


def _cotangents(call: LibraryCall, g: Any) -> Pairs:
    def known(value: Any) -> Any:
        is_integer = isinstance(value, NumberTracer) and isinstance(value._value, numbers.Integral)
        return call.trace.value_of(call.name, value) if is_integer else value

    def holds_wanted(value: Any) -> bool:
        return isinstance(value, list | tuple) and any(map(call.wants, pytree.leaves(value)))

    def on_arrays(*args: Any, **kwargs: Any) -> Any:
        pairs = zip(args, lists, strict=True)
        return own.function(*(own.array(x) if is_list else x for x, is_list in pairs), **kwargs)

    own, (args, kwargs) = NumPyCall(call), pytree.mapped(known, (call.args, call.kwargs))
    if rule := _rule_of(call):
        return rule(own, g, args, kwargs)
    if call.name not in numpy_api.FUNCTIONS or vars(call.xp).get(call.name) is not call.function:
        raise call.refusal(f"{call.name} has no derivative.")
    if not any(lists := list(map(holds_wanted, args))):  # as in np.mean([a, b])
        raise own.unsupported()
    return own.through(g, on_arrays, args, kwargs)


LIBRARY_RULES.update(numpy=_cotangents, cupy=_cotangents)
