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
from numbajit.arrays.strided import ranges_overlap
from numbajit.arrays.view import HOST, Library, Reader
from numbajit.backends.contract import Backend, LaunchCode
from numbajit.cache.guards import MISSING, Guard, attribute_of, item_of, length_of, own_attribute_of
from numbajit.driver.streams import LEGACY
from numbajit.errors import caller, error
from numbajit.memo import remember
from numbajit.runtime.ordering import stream_on_host
from numbajit.runtime.plan import ALIGNMENT, Buffer, FromSlot, Limit, Plan

# Takes a stream handle (None for the arrays' current one), the arrays, and the run-time values.
Runner = Callable[..., Any]
Arrays = Sequence[tuple[Buffer, Library]]
_MOST_PASSED = 512
# Past this, sorting the arrays by address is quicker than testing pairs for overlap.
_MOST_PAIRS_FOR_AN_ARRAY = 16
LAUNCHER_FILE = "<numbajit launcher>"


class Stale(Exception):
    """What a runner raises, having done nothing, once the call needs a closer look: a name that
    its kernels read is rebound, or an array has lost its memory or its alignment."""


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
    launches: list[tuple[LaunchCode, Sequence[FromSlot | int]]]
    guards: list[Guard]
    # The slots whose arrays are written.
    written: set[int]


@functools.lru_cache(maxsize=1024)
def _compiled(text: str) -> Any:
    return compile(text, LAUNCHER_FILE, "exec")


class PythonSource:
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
        if guard.read is item_of or guard.read is own_attribute_of:
            if guard.read is own_attribute_of:  # a class's dict is never replaced
                is_class = isinstance(guard.holder, type)
                holder = self.name(vars(guard.holder)) if is_class else f"{holder}.__dict__"
            key = self.name(guard.name)
            is_absent = guard.value is MISSING
            return f"{key} not in {holder}" if is_absent else f"{holder}[{key}] is {value}"
        if guard.read is length_of:
            return f"len({holder}) == {value}" if guard.value else f"not {holder}"
        is_name = guard.read is attribute_of and guard.name.isidentifier()
        if is_name and not keyword.iskeyword(guard.name) and guard.value is not MISSING:
            if not guard.is_computed:
                return f"{holder}.{guard.name} is {value}"
            if type(guard.value) is MethodType:
                return f"{holder}.{guard.name} == {value}"
        if guard.is_computed:
            return f"{self.name(guard.holds)}()"
        return f"{self.name(guard.read)}({holder}, {self.name(guard.name)}) is {value}"


def runner(
    prepared: Prepared,
    backend: Backend,
    arrays: Arrays,
    device: int,
    watches: Sequence[Watch] = (),
    on_overlap: Runner | None = None,
) -> Runner:
    """Check that the plan still stands, allocate, and launch."""
    plan, library = prepared.plan, arrays[0][1] if arrays else FOREIGN
    reader = library.reader()
    source = PythonSource(
        Stale=Stale, device=device, backend=backend, **(reader.names if reader else {})
    )
    lines, given = source.lines, [f"v{slot}" for slot in range(plan.given)]
    if guards := prepared.guards:
        lines += ["try:", f"    if not ({' and '.join(map(source.holds, guards))}): raise Stale"]
        lines += ["except Exception: raise Stale"]
    if device == HOST:
        lines.append(f"if stream: raise {source.name(stream_on_host)}()")
    tests = _memory_tests(source, arrays, reader)
    remembers_pointers = bool(tests) and device != HOST
    if watches:
        hand_over = f"{source.name(on_overlap)}(stream, arrays, {', '.join(given)})"
        tests.append(f"if {_overlap_test(source, arrays, watches)}: return {hand_over}")
    lines += _for_new_pointers(source, arrays, tests) if remembers_pointers else tests
    for limit in plan.limits:
        low, high = map(source.name, limit.dtype.limits)
        refuse = source.name(functools.partial(_does_not_fit, limit))
        lines.append(f"if not {low} <= v{limit.slot} <= {high}: raise {refuse}(v{limit.slot})")
    # Before the launch, as a kernel that raises may have written too.
    lines += _write_notices(source, arrays, prepared.written)
    if device != HOST:
        lines.append(f"if stream is None: stream = {reader.stream if reader else LEGACY}")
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
    run.source, run.tests_alignment = source, remembers_pointers
    return run


def source_of(run: Any) -> tuple[PythonSource, bool]:
    """A runner's text, and whether that tests its pointers' alignment."""
    return run.source, run.tests_alignment


def _overlap_test(source: PythonSource, arrays: Arrays, watches: Sequence[Watch]) -> str:
    if len(watches) > _MOST_PAIRS_FOR_AN_ARRAY * len(arrays):
        spans = (
            ", ".join(f"v{buffer.slot} + {source.name(end)}" for end in buffer.byte_range)
            for buffer, _ in arrays
            if buffer.size
        )
        return f"{source.name(ranges_overlap)}([({'), ('.join(spans)})])"
    return " or ".join(
        f"{source.name(w.low)} < v{w.second} - v{w.first} < {source.name(w.high)}" for w in watches
    )


def _memory_tests(source: PythonSource, arrays: Arrays, reader: Reader | None) -> list[str]:
    if not (reader and reader.lacks_memory):
        return []
    tests = [
        reader.lacks_memory.format(
            f"arrays[{number}]",
            pointer=f"v{buffer.slot}",
            itemsize=buffer.dtype.itemsize,
            end=source.name(buffer.byte_range[1]),
        )
        for number, (buffer, library) in enumerate(arrays)
        if library is arrays[0][1] and buffer.size
    ]
    return [f"if {test}: raise Stale" for test in tests]


def _for_new_pointers(source: PythonSource, arrays: Arrays, tests: list[str]) -> list[str]:
    """Lines that run `tests`, and test alignment, for pointers that have not passed them before.

    Asking for the storages in every call would add a quarter to a GPU launch. Resizing a storage
    moves it, and a loop's allocations come back to the same addresses.
    """
    pointers, passed = ", ".join(f"v{buffer.slot}" for buffer, _ in arrays), source.name({})
    moved = (f"v{b.slot} % {ALIGNMENT} != {source.name(b.remainder)}" for b, _ in arrays)
    note = f"{source.name(remember)}({passed}, ({pointers}), None, {_MOST_PASSED})"
    tests = [f"if {' or '.join(moved)}: raise Stale", *tests, note]
    return [f"if ({pointers}) not in {passed}:", *indented(tests)]


def _write_notices(source: PythonSource, arrays: Arrays, written: set[int]) -> list[str]:
    by_library: dict[Library, list[str]] = {}
    for number, (buffer, library) in enumerate(arrays):
        if buffer.slot in written:
            by_library.setdefault(library, []).append(f"arrays[{number}]")
    notices = ((library.write_notifier(), names) for library, names in by_library.items())
    return [f"{source.name(notify)}(({', '.join(names)},))" for notify, names in notices if notify]


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _launch_lines(
    source: PythonSource, launch: LaunchCode, parameters: Sequence[FromSlot | int]
) -> list[str]:
    names = {name: source.name(value) for name, value in launch.values.items()}
    names["parameters"] = ", ".join(_expression(source, parameter) for parameter in parameters)
    return [line.format_map(names) for line in launch.lines]


def _expression(source: PythonSource, parameter: FromSlot | int) -> str:
    if not isinstance(parameter, FromSlot):
        return source.name(parameter)
    if parameter.convert:
        return f"{source.name(parameter.convert)}(v{parameter.slot})"
    return f"v{parameter.slot}" + (f" + {source.name(parameter.plus)}" if parameter.plus else "")


def _with_scratch(
    source: PythonSource, buffers: Sequence[Buffer], launches: list[str]
) -> list[str]:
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
