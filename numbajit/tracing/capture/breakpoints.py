"""The steps that need real values: reading one, and calling a function that does not fuse."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from types import MethodType
from typing import Any

from numbajit import pytree
from numbajit.cache.origins import package_of
from numbajit.errors import caller, error
from numbajit.request import constant_key
from numbajit.tape import Failure, Slots
from numbajit.tracing import actions
from numbajit.tracing.capture import parts, ragged, results
from numbajit.tracing.capture.autograd import BYPASSED
from numbajit.tracing.capture.called import RecordedCall, written_by
from numbajit.tracing.capture.describing import (
    DESCRIBERS,
    LIBRARIES,
    is_array,
    is_number,
    is_opaque,
    is_random,
)
from numbajit.tracing.capture.storage import Storage
from numbajit.tracing.capture.trace import Trace, ragged_in, slots_in, storages_in
from numbajit.tracing.capture.values import ArrayTracer, Held, NumberTracer, ObjectTracer

# These change none of their arguments, so what is pending on those need not be computed first.
_PURE = {"matmul", "dot", "vdot", "inner", "outer", "einsum", "tensordot", "mm", "bmm", "mv"}
_PURE |= {"linear", "getitem", "take", "take_along_axis", "gather", "argsort", "cumsum", "cumprod"}
_PURE |= {"concatenate", "concat", "cat", "stack", "hasattr", "dropout", "chunk", "split", "unbind"}
# Autocast gives these their operands in 16 bits, on the CPU and on a GPU.
PRODUCTS = {"linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "scaled_dot_product_attention"}
PRODUCTS |= {"conv1d", "conv2d", "conv3d"}
_PURE |= PRODUCTS
# On numbers, these give a number or a bool. The first never fail, and always give one type.
_SAFE_ON_NUMBERS = operator.add, operator.sub, operator.mul, operator.neg, operator.pos, abs
_ON_NUMBERS: set[Any] = {
    *_SAFE_ON_NUMBERS,
    operator.truediv,
    operator.floordiv,
    operator.mod,
    operator.pow,
}
_ON_NUMBERS |= {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}
_ON_NUMBERS |= {float, int, math.sqrt, math.exp, math.log, math.sin, math.cos}
RESHAPING = {"unsqueeze_", "squeeze_", "transpose_", "t_", "swapaxes_", "swapdims_", "as_strided_"}
RESHAPING |= {"resize", "resize_", "resize_as_", "set_"}
_NUMBER_READERS = frozenset({"item", "tolist", "float", "int", "complex"})
# PyTorch's ways to ask for gradients, with the positions of the tensors that they ask about.
_ON_GRADIENTS = {"grad": slice(1, 2), "backward": slice(0)}
_ON_GRADIENTS |= dict.fromkeys(("retain_grad", "register_hook"), slice(1))
_SHARE_OF_A_CALL = 0.1


def effect(trace: Trace, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Call a function on real values in every call, for what it does."""
    if ragged_in((args, kwargs)) or storages_in((args, kwargs)):
        trace.memory.flush()
    fetch_args, fetch_kwargs = trace.fetcher(args), trace.fetcher(kwargs)
    trace.log("breakpoint", function.__name__, (args, kwargs))
    trace.recording.act(lambda values: function(*fetch_args(values), **fetch_kwargs(values)))


def on_numbers(trace: Trace, function: Callable[..., Any], *operands: Any) -> Any:
    """A function that gives a number or a bool, and the same one for the same operands."""
    key = function, *(x._slot if isinstance(x, Held) else constant_key(x) for x in operands)
    if (known := trace.known_numbers.get(key)) is None:
        slot, fetch = trace.memory.next_slot(), trace.fetcher(operands)
        found: Any = float
        if function in _SAFE_ON_NUMBERS:
            trace.recording.act(actions.filling(slot, lambda values: function(*fetch(values))))
        else:
            trace.costs.add_decision()
            found = trace.recording.compute(slot, function, fetch, _type_or_truth)
        if not isinstance(found, type):
            trace.log("breakpoint", function.__name__, operands)
        known = trace.known_numbers[key] = slot, found
    slot, found = known
    return trace.number_class(trace, slot) if isinstance(found, type) else found


def _type_or_truth(result: Any) -> Any:
    return result if (kind := type(result)).__name__ == "bool" else kind


def _prepare(trace: Trace, storages: list[Storage], is_pure: bool, has_objects: bool) -> None:
    """Compute what a call needs, and what reads anything that it may change."""
    if storages or has_objects:
        trace.memory.flush(storages if is_pure and not has_objects else None)
    else:
        trace.memory.release()
    if not is_pure and any(storage.is_given or storage.is_aliased for storage in storages):
        trace.memory.on_outside_write()


def _require_whole_gradients(trace: Trace, name: str, args: Any, kwargs: Any) -> None:
    asked = args[_ON_GRADIENTS[name]], kwargs.get("inputs")
    for x in pytree.leaves(asked):
        if isinstance(x, ArrayTracer):
            trace.memory.autograd.show(x._storage)
            if x._is_bypassed:
                message = f"{name} asks for a tensor's gradient. {BYPASSED}"
                raise error(RuntimeError, message, caller())


def _keeps_arrays(function: Any) -> bool:
    """An object that is called, or whose method is, may hold arrays, as an interpolator does."""
    owner = function.__self__ if isinstance(function, MethodType) else function
    is_an_object = package_of(type(owner)) in LIBRARIES and hasattr(owner, "__dict__")
    is_a_function = hasattr(owner, "__name__")
    return is_an_object and not is_a_function


def _may_reach_arrays(leaf: Any) -> bool:
    value = leaf._value if isinstance(leaf, ObjectTracer) else leaf
    is_data = is_array(value) or is_opaque(value) or _keeps_arrays(value)
    return is_data and not is_random(type(value))


def library_call(
    trace: Trace,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    kind: str = "library call",
) -> Any:
    """Call a function on real values, and return stand-ins for the arrays and numbers it gives.

    The path from here on holds for results of those types and shapes.
    """
    given = args, kwargs = pytree.mapped(trace.own, (args, kwargs))
    is_in_place = name == "dropout" and (kwargs.get("inplace") or any(args[3:]))
    is_pure = name in _PURE and kwargs.get("out") is None and not is_in_place
    parts.share(trace, () if is_pure else storages_in(given))
    storages, leaves = storages_in(given), list(pytree.leaves(given))
    is_plain = not kwargs and all(isinstance(x, NumberTracer) or is_number(x) for x in args)
    if is_plain and isinstance(function, type | type(abs)) and function in _ON_NUMBERS:
        return on_numbers(trace, function, *args)
    if name in RESHAPING and name != "resize":  # np.resize makes a new array
        raise results.reshapes_in_place(name)
    if trace.dialect.state() != trace.state:
        trace.observer.go_live(f"calls {name} under a setting of the library that it has changed")
    held = ragged_in(given)
    is_ragged = ragged.gives_ragged(trace.dialect, name, args, kwargs)
    describers = ragged.RAGGED_DESCRIBERS if is_ragged else DESCRIBERS
    has_objects = _keeps_arrays(function) or any(map(_may_reach_arrays, leaves))
    _prepare(trace, storages, is_pure, has_objects)
    if trace.memory.autograd.is_tracked:
        trace.memory.autograd.spare_saved(
            storages_in(written_by(trace, name, function, given, False))
        )
    if name in _ON_GRADIENTS:
        _require_whole_gradients(trace, name, args, kwargs)
    history, recorded = trace.memory.history, None
    if history:
        recorded = RecordedCall(trace, history, name, function, given, kind == "kernel")
        if recorded.is_active and trace.dialect.has_scalars:
            function = recorded.with_array_results()
    fetch_args, fetch_kwargs = trace.fetcher(args), trace.fetcher(kwargs) if kwargs else None
    # One slot holds the result, until its parts have slots of their own.
    slot = trace.memory.next_slot()

    def outcome(values: Slots) -> Any:
        try:
            keywords = fetch_kwargs(values) if fetch_kwargs else {}
            found: list[Any] = []
            values[slot] = (returned := function(*fetch_args(values), **keywords)), found
            return describers.key(returned, found)
        except Exception as problem:
            return Failure(type(problem), problem)

    def first_outcome(values: Slots) -> Any:
        found = outcome(values)
        if not isinstance(found, Failure):
            results.note_unknown_objects(trace, name, values[slot][0], storages)
        return found

    was_catching_up = trace.recording.is_catching_up
    trace.costs.add_decision()
    # Beside a call that takes long, a replay's own time does not count.
    trace.costs.add_elements(
        sum(x._layout.size for x in leaves if isinstance(x, ArrayTracer)) * _SHARE_OF_A_CALL
    )
    trace.recording.decide(outcome, first_outcome)
    # An attribute, such as a tensor's gradient, is there for others to read too.
    is_fresh = not has_objects and not isinstance(function, operator.attrgetter)
    made = results.stand_ins(trace, name, slot, given, is_fresh, is_ragged)
    for x in leaves if storages_in(made) and name not in _ON_GRADIENTS else ():
        if isinstance(x, ArrayTracer) and not any(x is each for each in pytree.leaves(made)):
            x._is_used = True
    if recorded:
        recorded.finish(made)
    if not was_catching_up and (storages or held or storages_in(made)):
        kind = "breakpoint" if name in _NUMBER_READERS else kind
        trace.log(kind, name, given, slots_in(made))
    return made
