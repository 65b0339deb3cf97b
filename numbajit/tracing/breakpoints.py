"""The steps that need real values: reading one, and calling a function that does not fuse."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable
from types import FunctionType, ModuleType
from typing import Any

from numbajit import dtypes
from numbajit.artifact import constant_key
from numbajit.errors import Error, caller, error
from numbajit.tracing import nests
from numbajit.tracing.describing import DESCRIBERS, is_array, is_number, overlap_test
from numbajit.tracing.paths import Failure, Slots
from numbajit.tracing.recording import Event
from numbajit.tracing.trace import Trace, slots_in, storages_in
from numbajit.tracing.values import Array, Number, Traced

# These change none of their arguments, so what is pending on those need not be computed first.
_PURE = {"matmul", "dot", "vdot", "inner", "outer", "einsum", "tensordot", "mm", "bmm", "mv"}
_PURE |= {"linear", "getitem", "take", "take_along_axis", "gather", "argsort", "cumsum", "cumprod"}
_PURE |= {"concatenate", "concat", "cat", "stack"}
# On numbers of given types, these give a number of one type.
_TYPE_STABLE = frozenset(
    {operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod}
    | {operator.neg, operator.pos, abs, float, math.sqrt, math.exp, math.log, math.sin, math.cos}
)
_NUMBER_READERS = frozenset({"item", "tolist", "float", "int", "complex"})
_BY_IDENTITY: Any = object.__hash__
_NOT_YET: Any = object()


def _log(trace: Trace, kind: str, title: str, reads: Any, writes: tuple[int, ...] = ()) -> None:
    if not trace.recording.is_catching_up:
        trace.recording.events.append(Event(kind, title, slots_in(reads), writes, caller()))


def guarded(trace: Trace, title: str, read: Callable[[Any], Any], value: Traced) -> Any:
    """`read(value)` as a plain Python value. The path from here on holds only for that value."""
    trace.require_current()
    if isinstance(value, Array):
        trace.memory.flush()
    fetch, slot = trace.fetcher(value), trace.memory.next_slot()

    def outcome(values: Slots) -> Any:
        try:
            values[slot] = found = read(fetch(values))
        except Exception as problem:
            return Failure(problem)
        return found if type(found) is bool else constant_key(found)

    _log(trace, "breakpoint", title, value)
    trace.recording.decide(outcome)
    return trace.recording.values[slot]


def effect(trace: Trace, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Call a function on real values in every call, for what it does."""
    if storages_in((args, kwargs)):
        trace.memory.flush()
    fetch_args, fetch_kwargs = trace.fetcher(args), trace.fetcher(kwargs)
    _log(trace, "breakpoint", function.__name__, (args, kwargs))
    trace.recording.act(lambda values: function(*fetch_args(values), **fetch_kwargs(values)))


def on_numbers(trace: Trace, function: Callable[..., Any], *operands: Any) -> Number:
    """A function whose result has one type, for operands of these types."""
    slot, fetch = trace.memory.next_slot(), trace.fetcher(operands)
    trace.recording.act(lambda values: values.__setitem__(slot, function(*fetch(values))))
    return trace.number_class(trace, slot)


def library_call(
    trace: Trace,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    result: Any = _NOT_YET,
    kind: str = "library call",
) -> Any:
    """Call a function on real values, and return stand-ins for the arrays and numbers it gives.

    The path from here on holds for results of those types and shapes. `result` is this first
    call's, if it has been made.
    """
    given = args, kwargs = nests.mapped(trace.own, (args, kwargs))
    storages = storages_in(given)
    is_plain = not kwargs and all(isinstance(x, Number) or is_number(x) for x in args)
    if is_plain and isinstance(function, type | type(abs)) and function in _TYPE_STABLE:
        return on_numbers(trace, function, *args)
    if storages:
        is_pure = name in _PURE and kwargs.get("out") is None
        trace.memory.flush(storages if is_pure else None)
        if not is_pure and any(storage.is_given or storage.is_aliased for storage in storages):
            trace.memory.on_outside_write()
    fetch_args, fetch_kwargs = trace.fetcher(args), trace.fetcher(kwargs) if kwargs else None
    # One slot holds the result, until its parts have slots of their own.
    slot = trace.memory.next_slot()

    def described(values: Slots, returned: Any) -> Any:
        found: list[Any] = []
        outcome = DESCRIBERS.key(returned, found)
        values[slot] = returned, found
        return outcome

    def outcome(values: Slots) -> Any:
        try:
            keywords = fetch_kwargs(values) if fetch_kwargs else {}
            return described(values, function(*fetch_args(values), **keywords))
        except Exception as problem:
            return Failure(problem)

    def first_outcome(values: Slots) -> Any:
        found = outcome(values) if result is _NOT_YET else described(values, result)
        if not isinstance(found, Failure):
            _refuse_unknown_objects(name, values[slot][0])
        return found

    was_catching_up = trace.recording.is_catching_up
    trace.recording.decide(outcome, first_outcome)
    results = _stand_ins(trace, name, slot, given)
    if not was_catching_up and (storages or storages_in(results)):
        kind = "breakpoint" if name in _NUMBER_READERS else kind
        _log(trace, kind, name, given, slots_in(results))
    return results


def _refuse_unknown_objects(name: str, returned: Any) -> None:
    """An object that is not compared by value might show the data without a guard on it."""
    for leaf in nests.leaves(returned):
        kind = type(leaf)
        by_value = isinstance(leaf, Hashable) and kind.__hash__ is not _BY_IDENTITY
        is_named = leaf is None or isinstance(leaf, type | FunctionType | ModuleType)
        if not (by_value or is_named or is_array(leaf) or dtypes.find(leaf)):
            raise error(
                TypeError,
                f"{name} gives a {kind.__name__}, which jit cannot follow. It follows arrays, "
                "numbers, and lists, tuples and dicts of them. Call it outside the function.",
                caller(),
            )


def _stand_ins(trace: Trace, name: str, slot: int, given: Any) -> Any:
    operands = [leaf for leaf in nests.leaves(given) if isinstance(leaf, Array)]
    values = trace.recording.values

    def examine(leaf: Any) -> Any:
        if not is_array(leaf):
            return _Part(None, False, (), None) if is_number(leaf) else leaf
        try:
            view = trace.view_of(leaf, f"The result of {name}")
        except Error as problem:
            problem.locations = caller()
            raise
        others = [values[operand._storage.slot] for operand in operands]
        others += [x for x in values[slot][1] if x is not leaf and is_array(x)]
        library, shared = trace.dialect.library, []
        for position, other in enumerate(others if trace.dialect.is_mutable else ()):
            views = {0: view, 1: trace.view_of(other, "It")}
            if overlap_test(library, views)({0: leaf, 1: other}):
                shared.append(position)
        whole = (n for n, x in enumerate(operands) if others[n] is leaf and not x._views)
        is_weak = getattr(leaf, "weak_type", False)
        return _Part(view._replace(owner=None), is_weak, tuple(shared), next(whole, None))

    def stand_in(part: Any) -> Any:
        if not isinstance(part, _Part):
            return part
        slots.append(own := trace.memory.next_slot())
        if part.view is None:
            return trace.number_class(trace, own)
        if part.operand is not None:
            slots[-1] = slot
            return operands[part.operand]
        storage = trace.memory.existing(own, part.view, is_given=False)
        for position in part.shares_with:
            trace.memory.alias(storage)
            if position < len(operands):
                trace.memory.alias(operands[position]._storage)
        return trace.array_class(trace, storage, is_weak=part.is_weak)

    slots: list[int] = []
    parts = trace.recording.note(lambda: nests.mapped(examine, values[slot][0]))
    results = nests.mapped(stand_in, parts)

    def spread(values: Slots) -> None:
        values.update(zip(slots, values[slot][1]))  # noqa: B905  (the keyword would take longer)
        del values[slot]

    trace.recording.act(spread)
    return results


class _Part:
    """What a later trace must know of an array or a number in a result."""

    def __init__(
        self, view: Any, is_weak: bool, shares_with: tuple[int, ...], operand: int | None
    ) -> None:
        self.view, self.is_weak = view, is_weak
        # The positions of the arrays whose memory it overlaps, and of the operand that it is.
        self.shares_with, self.operand = shares_with, operand
