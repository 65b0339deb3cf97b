"""Generated Python for the path of a warm launch.

A loop over the arguments would cost as much as the launch itself, so each is written out. The
text depends only on a call's structure; every value in it is a name.
"""

from __future__ import annotations

import functools
import keyword
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, NamedTuple

from numbajit.arrays.libraries import FOREIGN
from numbajit.arrays.view import HOST, Library
from numbajit.backends.contract import Backend, Launch
from numbajit.cache.guards import MISSING, Guard, attribute_of, item_of
from numbajit.errors import caller, error
from numbajit.runtime.ordering import stream_on_host
from numbajit.runtime.plan import ALIGNMENT, Buffer, FromSlot, Limit, Plan

# Takes a stream handle (None for the arrays' current one), the arrays, and the run-time values.
Runner = Callable[..., Any]


class Stale(Exception):
    """What a runner raises, having done nothing, once the call needs a closer look: a name that
    its kernels read is rebound, or an array has lost its memory."""


class Watch(NamedTuple):
    """Two arrays overlap if the second's pointer less the first's is strictly between these."""

    first: int
    second: int
    low: int
    high: int

    @classmethod
    def of(cls, first: Buffer, second: Buffer) -> Watch:
        (first_start, first_end), (second_start, second_end) = first.byte_range, second.byte_range
        return cls(first.slot, second.slot, first_start - second_end, first_end - second_start)


class Prepared(NamedTuple):
    """A plan with its kernels loaded."""

    plan: Plan
    launches: list[tuple[Launch, list[FromSlot | int]]]
    guards: list[Guard]
    # The slots whose arrays are written.
    written: set[int]


@functools.lru_cache(maxsize=1024)
def _compiled(text: str) -> Any:
    return compile(text, "<numbajit launcher>", "exec")


class Source:
    def __init__(self, **names: Any) -> None:
        self.names = names
        self.lines: list[str] = []

    def name(self, value: Any) -> str:
        self.names[name := f"c{len(self.names)}"] = value
        return name

    def define(self, name: str, parameters: Sequence[str]) -> Any:
        text = "\n    ".join([f"def {name}({', '.join(parameters)}):", *self.lines])
        exec(_compiled(text), self.names)
        return self.names[name]

    def holds(self, guard: Guard) -> str:
        """An expression for `guard.holds()`, which may raise where that is false."""
        holder, value = self.name(guard.holder), self.name(guard.value)
        if guard.read is item_of:
            key = self.name(guard.name)
            is_absent = guard.value is MISSING
            return f"{key} not in {holder}" if is_absent else f"{holder}[{key}] is {value}"
        is_name = guard.name.isidentifier() and not keyword.iskeyword(guard.name)
        if guard.read is attribute_of and is_name and guard.value is not MISSING:
            if not guard.is_computed:
                return f"{holder}.{guard.name} is {value}"
            if type(guard.value) is MethodType:
                return f"{holder}.{guard.name} == {value}"
        return f"{self.name(guard.holds)}()"


def runner(
    prepared: Prepared,
    backend: Backend,
    arrays: Sequence[tuple[Buffer, Library]],
    device: int,
    watches: Sequence[Watch] = (),
    on_overlap: Runner | None = None,
) -> Runner:
    """Check that the plan still stands, allocate, and launch."""
    plan, library = prepared.plan, arrays[0][1] if arrays else FOREIGN
    reader = library.reader()
    source = Source(Stale=Stale, device=device, backend=backend, **(reader.names if reader else {}))
    lines, given = source.lines, [f"v{slot}" for slot in range(plan.given)]
    if guards := prepared.guards:
        lines += ["try:", f"    if not ({' and '.join(map(source.holds, guards))}): raise Stale"]
        lines += ["except Exception: raise Stale"]
    for number, (buffer, owner) in enumerate(arrays):
        if reader and reader.lacks_memory and owner is library and buffer.size:
            test = reader.lacks_memory.format(
                f"arrays[{number}]",
                pointer=f"v{buffer.slot}",
                itemsize=buffer.dtype.itemsize,
                end=source.name(buffer.byte_range[1]),
            )
            lines.append(f"if {test}: raise Stale")
    if device == HOST:
        lines.append(f"if stream: raise {source.name(stream_on_host)}()")
    if watches:
        tests = (
            f"{source.name(w.low)} < v{w.second} - v{w.first} < {source.name(w.high)}"
            for w in watches
        )
        lines.append(
            f"if {' or '.join(tests)}: "
            f"return {source.name(on_overlap)}(stream, arrays, {', '.join(given)})"
        )
    for limit in plan.limits:
        low, high = map(source.name, limit.dtype.limits)
        refuse = source.name(functools.partial(_does_not_fit, limit))
        lines.append(f"if not {low} <= v{limit.slot} <= {high}: raise {refuse}(v{limit.slot})")
    # Before the launch, as a kernel that raises may have written too.
    for owner in dict.fromkeys(owner for _, owner in arrays):
        written = [
            f"arrays[{number}]"
            for number, (buffer, its_owner) in enumerate(arrays)
            if its_owner is owner and buffer.slot in prepared.written
        ]
        if written and (notify := owner.write_notifier()):
            lines.append(f"{source.name(notify)}([{', '.join(written)}])")
    if reader:
        lines.append(f"if stream is None: stream = {reader.stream}")
    for buffer, order in plan.results:
        allocate = source.name(library.allocator(buffer.dtype, buffer.shape, order, device))
        pointer = reader.pointer if reader else source.name(library.pointer) + "({0})"
        lines += [
            f"r{buffer.slot} = {allocate}()",
            f"v{buffer.slot} = {pointer.format(f'r{buffer.slot}')}",
        ]
    if plan.results and not library.follows_streams and backend.has_warps:
        lines.append(f"{source.name(library.after_allocating)}(stream)")
    launches = [line for step in prepared.launches for line in _launch_lines(source, *step)]
    lines += _with_scratch(source, plan.scratch, launches) if plan.scratch else launches
    results = [f"r{buffer.slot}" for buffer, _ in plan.results]
    lines.append(
        f"return {', '.join(results) or None}{',' * (plan.returns_tuple and bool(results))}"
    )
    run = source.define("run", ["stream", "arrays", *given])
    run.source = source
    return run


def source_of(run: Any) -> Source:
    return run.source


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _launch_lines(
    source: Source, launch: Launch, parameters: Sequence[FromSlot | int]
) -> list[str]:
    names = {name: source.name(value) for name, value in launch.values.items()}
    names["parameters"] = ", ".join(_expression(source, parameter) for parameter in parameters)
    return [line.format_map(names) for line in launch.lines]


def _expression(source: Source, parameter: FromSlot | int) -> str:
    if not isinstance(parameter, FromSlot):
        return source.name(parameter)
    if parameter.convert:
        return f"{source.name(parameter.convert)}(v{parameter.slot})"
    return f"v{parameter.slot}" + (f" + {source.name(parameter.plus)}" if parameter.plus else "")


def _with_scratch(source: Source, buffers: Sequence[Buffer], launches: list[str]) -> list[str]:
    lines, total = [], 0
    for buffer in buffers:
        lines.append(f"v{buffer.slot} = scratch + {source.name(total)}")
        total += buffer.size * buffer.dtype.itemsize
        total += -total % ALIGNMENT
    allocate = f"scratch = backend.allocate({source.name(total)}, stream)"
    return [allocate, "try:", *indented(lines + launches), "finally: backend.free(scratch, stream)"]


def _does_not_fit(limit: Limit, value: int) -> Exception:
    return error(
        OverflowError, f"{limit.subject} is {value}, which does not fit {limit.dtype}.", caller()
    )
