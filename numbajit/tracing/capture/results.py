"""Stand-ins for what a library's function has returned."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from numbajit import dtypes, pytree
from numbajit.arrays.strided import StridedLayout
from numbajit.arrays.view import View
from numbajit.errors import Error, caller, error
from numbajit.tape import Slots
from numbajit.tracing.capture import ragged
from numbajit.tracing.capture.describing import is_array, is_number, is_opaque, overlap_test
from numbajit.tracing.capture.storage import Storage
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer

_BY_IDENTITY: Any = object.__hash__


@dataclass
class _Part:
    """What a later trace must know of something in a result that varies between calls."""

    # An array's, if it is like the arguments.
    view: View | None = None
    is_number: bool = False
    is_weak: bool = False
    # The positions of the arrays whose memory it overlaps, and of the operand that it is.
    shares_with: tuple[int, ...] = ()
    operand: int | None = None
    # Whether its memory is a file's or some other object's.
    is_borrowed: bool = False


def is_constant(leaf: Any) -> bool:
    """Whether a guard on it covers all that it could show of the data."""
    by_value = isinstance(leaf, Hashable) and type(leaf).__hash__ is not _BY_IDENTITY
    is_named = leaf is None or isinstance(leaf, type | ModuleType)
    return by_value or is_named or bool(dtypes.find(leaf))


def note_unknown_objects(trace: Trace, name: str, returned: Any, operands: list[Storage]) -> None:
    """The body gets such an object as it is, and through it may reach the operands."""
    for leaf in pytree.leaves(returned):
        if not (is_array(leaf) or is_opaque(leaf) or is_constant(leaf)):
            trace.obstacle = f"gets a {type(leaf).__name__} from {name}, which cannot be followed"
            trace.observer.go_live(trace.obstacle)
            trace.memory.expose(operands)


def _examined(
    trace: Trace, name: str, leaf: Any, operands: list[ArrayTracer], found: list[Any]
) -> Any:
    if is_number(leaf):
        return _Part(is_number=True)
    if not is_array(leaf):
        return _Part() if is_opaque(leaf) else leaf
    if not trace.is_like_arguments(leaf):
        return _Part()
    view = trace.view_of(leaf, "It")
    others = [trace.recording.values[operand._storage.slot] for operand in operands]
    others += [x for x in found if x is not leaf and trace.is_like_arguments(x)]
    shared = []
    for position, other in enumerate(others if trace.dialect.is_mutable else ()):
        views = {0: view, 1: trace.view_of(other, "It")}
        if overlap_test(trace.dialect.library, views)({0: leaf, 1: other}):
            shared.append(position)
    same = next((n for n, x in enumerate(operands) if others[n] is leaf and not x._views), None)
    if same is not None and operands[same]._layout != StridedLayout.of(view.shape, view.strides):
        raise reshapes_in_place(name)
    is_weak = getattr(leaf, "weak_type", False)
    return _Part(
        view._replace(owner=None), False, is_weak, tuple(shared), same, trace.dialect.borrows(leaf)
    )


def reshapes_in_place(name: str) -> Error:
    message = (
        f"{name} changes an array's shape in place, which jit cannot follow. Make a new array."
    )
    return error(TypeError, message, caller())


def stand_ins(
    trace: Trace, name: str, slot: int, given: Any, is_fresh: bool, is_ragged: bool
) -> Any:
    """`slot` holds the result, and a list of its parts that vary.

    `is_fresh` says that nothing outside the trace can see the memory of a new array in it.
    """
    operands = [leaf for leaf in pytree.leaves(given) if isinstance(leaf, ArrayTracer)]
    memory, slots = trace.memory, []

    def examine() -> Any:
        returned, found = trace.recording.values[slot]
        if type(returned) is getattr(sys.modules.get("torch"), "Size", None):
            returned = tuple.__new__(ragged.Lengths, returned)
        return pytree.mapped(lambda leaf: _examined(trace, name, leaf, operands, found), returned)

    def stand_in(part: Any) -> Any:
        if not isinstance(part, _Part):
            return part
        slots.append(own := memory.next_slot())
        if part.is_number:
            return trace.number_class(trace, own)
        if is_ragged and part.view and part.view.shape and part.operand is None:
            for operand in () if ragged.copies(name, given[0]) else operands:
                memory.alias(operand._storage)
            example = trace.dialect.example(part.view.dtype, len(part.view.shape), trace.anchor)
            return trace.ragged_class(trace, own, example, memory.holding(own))
        if part.view is None:
            for operand in operands:  # it may be a view of any of them
                memory.alias(operand._storage)
            return trace.opaque_class(trace, own)
        if part.operand is not None:
            slots[-1] = slot
            return operands[part.operand]
        storage = memory.existing(own, part.view, is_given=False)
        if part.shares_with or part.is_borrowed or not is_fresh:
            memory.alias(storage)
        for position in part.shares_with:
            if position < len(operands):
                memory.alias(operands[position]._storage)
        return trace.array_class(trace, storage, is_weak=part.is_weak)

    results = pytree.mapped(stand_in, trace.recording.note(examine))

    def spread(values: Slots) -> None:
        values.update(zip(slots, values[slot][1]))  # noqa: B905  (the keyword would take longer)
        del values[slot]

    trace.recording.act(spread)
    return results
