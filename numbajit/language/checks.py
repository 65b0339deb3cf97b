"""Tells the CPU's checker what a kernel does. Without the checker, nothing here emits code."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from numbajit import checker_events
from numbajit.artifact import FAULT_VALUES, Site
from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import NONE, Array, Opaque, Value, known
from numbajit.compiler.ir import instructions
from numbajit.compiler.ir.graph import Call, Literal, Operand, Raise
from numbajit.compiler.ir.instructions import DOUBLE, FLOAT, I32, I64
from numbajit.dtypes import DType, StructType, int64

# Takes an IR builder and the operands. It gives the event's integers, or None for no event.
Details = Callable[[Any, list[Any]], Sequence[Any] | None]


def _observe(
    evaluator: Evaluator, event: int, operands: Sequence[Operand], details: Details
) -> Operand:
    def emit(context: Any, builder: Any, values: list[Any]) -> list[Any]:
        if (given := details(builder, values)) is None:
            return [I64(0)]
        numbers = [I64(n) if isinstance(n, int) else n for n in (event, *given, 0, 0, 0, 0)[:5]]
        return [instructions.call_external(builder, checker_events.OBSERVE, I64, numbers)]

    return evaluator.builder.emit("call", operands, [int64], Call(emit, False, "observe"))[0]


def _site_number(evaluator: Evaluator, message: str, indices: int = 0) -> int:
    site = Site(checker_events.Finding, message, evaluator.locations(), ("int64",) * (1 + indices))
    return evaluator.watched_sites.setdefault(site, len(evaluator.watched_sites))


def _raise_if_found(evaluator: Evaluator, site: int, finding: Operand, *index: Operand) -> None:
    builder = evaluator.builder
    is_clear, found = builder.branch(builder.compute("eq", finding, Literal(int64, 0)))
    found.terminator = Raise(list(evaluator.watched_sites)[site], [finding, *index])
    builder.block = is_clear


def _is_watched(evaluator: Evaluator, array: Array) -> bool:
    """Of what our own schedules touch, only shared memory is worth the checker's time."""
    is_shared = any(allocation.is_shared for allocation in array.allocations)
    return evaluator.watches and not array.hidden and (is_shared or bool(evaluator.locations()))


def watch(
    evaluator: Evaluator,
    kind: int,
    element: Array,
    index: Sequence[Operand],
    stored: Sequence[Operand] = (),
    flags: int = 0,
) -> None:
    """Report an access that is about to happen. `stored` has the parts of a written number."""
    if not _is_watched(evaluator, element):
        return
    index, dtype = index[: FAULT_VALUES - 1], element.stored
    if dtype.kind == "c":  # `.real` and `.imag` view each part alone
        for part in range(2):
            offset = element.pointer.operand, Literal(int64, part)
            pointer = Opaque(*evaluator.builder.apply("advance", *offset, attribute=dtype.real))
            half = element.replace(stored=dtype.real, pointer=pointer)
            watch(evaluator, kind, half, index, stored[part : part + 1], flags)
        return
    place = f"[{', '.join(['{}'] * len(index)) or '()'}]"
    name = element.name or "an array"
    subject = name + place if element.name and " " not in name else f"{place} of {name}"
    site = _site_number(evaluator, f"{checker_events.VERBS[kind]} {subject}", len(index))
    access = checker_events.packed(0, kind, min(site, checker_events.MOST_SITES - 1), 0)

    def details(builder: Any, values: list[Any]) -> Sequence[Any] | None:
        # Only now is it known which arguments the kernel writes.
        is_input = element.buffers and not element.buffers & evaluator.written
        if is_input and evaluator.facts.disjoint and not element.allocations:
            return None
        pointer, *parts = values
        all_flags = I64(flags | checker_events.PARTLY_HIDDEN * evaluator.lends_arrays)
        if parts:
            olds = instructions.load(builder, pointer, dtype.real, len(parts), aligned=False)
            unchanged = builder.zext(_same_bits(builder, olds, parts), I64)
            all_flags = builder.or_(
                all_flags, builder.mul(unchanged, I64(checker_events.UNCHANGED))
            )
        return builder.ptrtoint(pointer, I64), dtype.itemsize, access, all_flags

    finding = _observe(
        evaluator, checker_events.ACCESS, [element.pointer.operand, *stored], details
    )
    _raise_if_found(evaluator, site, finding, *index)


def _same_bits(builder: Any, olds: Sequence[Any], news: Sequence[Any]) -> Any:
    same = ir.IntType(1)(1)
    for old, new in zip(olds, news, strict=True):
        bits = {FLOAT: I32, DOUBLE: I64}.get(old.type, old.type)
        pair = builder.bitcast(old, bits), builder.bitcast(new, bits)
        same = builder.and_(same, builder.icmp_unsigned("==", *pair))
    return same


def watch_local_allocation(evaluator: Evaluator, array: Array) -> None:
    if _is_watched(evaluator, array):
        total = math.prod(map(known, array.shape)) * array.stored.itemsize

        def details(size: int, builder: Any, values: list[Any]) -> Sequence[Any]:
            return builder.ptrtoint(values[0], I64), size, -(-total // size)

        for size in sorted(_access_sizes(array.stored)):
            event = checker_events.ALLOCATE, [array.pointer.operand]
            _observe(evaluator, *event, functools.partial(details, size))


def _access_sizes(dtype: DType) -> set[int]:
    if isinstance(dtype, StructType):
        return {size for field in dtype.fields.values() for size in _access_sizes(field.dtype)}
    return {dtype.real.itemsize}


@builtin
def note_wait(evaluator: Evaluator, name: Value) -> Value:
    """Say where the thread is, in case its warp deadlocks there."""
    if evaluator.watches:
        site = _site_number(evaluator, f"waits in {known(name)}()")
        _observe(evaluator, checker_events.ARRIVE, [], lambda *_: [site])
    return NONE


@builtin
def watched_barrier(evaluator: Evaluator) -> Value:
    if not evaluator.watches:
        evaluator.builder.apply("block_barrier")
        return NONE
    site = _site_number(evaluator, "waits at a barrier")
    _observe(evaluator, checker_events.ARRIVE, [], lambda *_: [site])
    evaluator.builder.apply("block_barrier")
    # Programs for Numba return early from threads past the data, which no GPU's barrier awaits.
    may_have_ended = int(evaluator.options.mode == "numba")
    found = _observe(evaluator, checker_events.COUNT_ARRIVALS, [], lambda *_: [may_have_ended])
    _raise_if_found(evaluator, site, found)
    return NONE
