"""The two functions on the path of a warm launch, as generated Python.

A loop over the arguments would cost as much as the launch itself, so each is written out. The
text depends only on a call's structure; every value in it is a name.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbajit.arrays.libraries import library_of
from numbajit.arrays.view import Library
from numbajit.artifact import SMALL, constant_key
from numbajit.backends.contract import Backend, Launch
from numbajit.cache.fingerprint import MISSING, Guard
from numbajit.errors import caller, error
from numbajit.runtime.operands import is_always_static
from numbajit.runtime.plan import ALIGNMENT, Buffer, FromSlot, Limit, Plan

# What a runner returns, having done nothing, once a name that its kernels read is rebound.
STALE: Any = object()
# Takes a stream handle (None for the arrays' current one) and the run-time values.
Runner = Callable[..., Any]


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


class _Source:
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
        holder, value = self.name(guard.holder), self.name(guard.value)
        if not isinstance(guard.holder, dict):
            return f"{holder}.{guard.name} is {value}"
        key = self.name(guard.name)
        return f"{key} not in {holder}" if guard.value is MISSING else f"{holder}[{key}] is {value}"


def runner(
    prepared: Prepared,
    backend: Backend,
    library: Library,
    device: int,
    watches: Sequence[Watch] = (),
    on_overlap: Runner | None = None,
) -> Runner:
    """Check that the plan still stands, allocate, and launch."""
    plan, reader = prepared.plan, library.reader()
    source = _Source(
        STALE=STALE, device=device, backend=backend, **(reader.names if reader else {})
    )
    lines, given = source.lines, [f"v{slot}" for slot in range(plan.given)]
    # A cell that is still empty cannot have been read.
    guards = [g for g in prepared.guards if isinstance(g.holder, dict) or g.value is not MISSING]
    if guards:
        lines += ["try:", f"    if not ({' and '.join(map(source.holds, guards))}): return STALE"]
        lines += ["except (KeyError, ValueError): return STALE"]
    if watches:
        tests = (
            f"{source.name(w.low)} < v{w.second} - v{w.first} < {source.name(w.high)}"
            for w in watches
        )
        lines.append(
            f"if {' or '.join(tests)}: return {source.name(on_overlap)}(stream, {', '.join(given)})"
        )
    for limit in plan.limits:
        low, high = map(source.name, limit.dtype.limits)
        refuse = source.name(functools.partial(_does_not_fit, limit))
        lines.append(f"if not {low} <= v{limit.slot} <= {high}: raise {refuse}(v{limit.slot})")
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
    launches = [
        f"{source.name(launch)}(stream, {', '.join(_expression(source, p) for p in parameters)})"
        for launch, parameters in prepared.launches
    ]
    lines += _with_scratch(source, plan.scratch, launches) if plan.scratch else launches
    results = [f"r{buffer.slot}" for buffer, _ in plan.results]
    lines.append(
        f"return {', '.join(results) or None}{',' * (plan.returns_tuple and bool(results))}"
    )
    return source.define("run", ["stream", *given])


def _expression(source: _Source, parameter: FromSlot | int) -> str:
    if not isinstance(parameter, FromSlot):
        return source.name(parameter)
    return f"v{parameter.slot}" + (f" + {source.name(parameter.plus)}" if parameter.plus else "")


def _with_scratch(source: _Source, buffers: Sequence[Buffer], launches: list[str]) -> list[str]:
    lines, total = [], 0
    for buffer in buffers:
        lines.append(f"v{buffer.slot} = scratch + {source.name(total)}")
        total += buffer.size * buffer.dtype.itemsize
        total += -total % ALIGNMENT
    allocate = f"scratch = backend.allocate({source.name(total)}, stream)"
    guarded = [f"    {line}" for line in lines + launches]
    return [allocate, "try:", *guarded, "finally: backend.free(scratch, stream)"]


def _does_not_fit(limit: Limit, value: int) -> Exception:
    return error(
        OverflowError, f"{limit.subject} is {value}, which does not fit {limit.dtype}.", caller()
    )


class Shortcut(NamedTuple):
    """The warm path for one list of argument types."""

    # Takes the settings, a stream handle or None, and the arguments.
    call: Callable[..., Any]
    # Takes the settings and the arguments, and gives their key in `runners`.
    key: Callable[..., Any]
    runners: dict[Any, Runner]


def shortcut(
    arguments: Sequence[Any],
    fixed: frozenset[int],
    other_types: Callable[..., Any],
    miss: Callable[..., Any],
) -> Shortcut | None:
    """None unless the arguments are numbers, constants, and one quickly read library's arrays."""
    runners: dict[Any, Runner] = {}
    source = _Source(
        STALE=STALE, runners=runners, other_types=other_types, miss=miss, constant_key=constant_key
    )
    reads, keys, values, pointers, libraries = [], ["settings"], [], [], set()
    for position, value in enumerate(arguments):
        name = f"a{position}"
        if position in fixed or is_always_static(value):
            keys.append(
                name
                if type(value) in (int, bool, str) or value is None
                else f"constant_key({name})"
            )
        elif type(value) is int:
            keys.append(f"0 <= {name} < {SMALL} or 2 * ({name} >> 63)")
            values.append(name)
        elif isinstance(value, float | bool) or (
            type(value).__module__ == "numpy" and _is_real_scalar(value)
        ):
            values.append(name)
        elif (library := library_of(value)) and (reader := library.reader()):
            libraries.add(library)
            reads.append(f"p{position} = {reader.pointer.format(name)}")
            keys.append(reader.key.format(name))
            values.append(f"p{position}")
            pointers.append(f"p{position}")
            source.names.update(reader.names)
        else:
            return None
    if len(libraries) != 1:
        return None
    remainders = ", ".join(f"{pointer} % {ALIGNMENT}" for pointer in pointers)
    keys.append(f"({' | '.join(pointers)}) & {ALIGNMENT - 1} and ({remainders})")
    names, key = [f"a{position}" for position in range(len(arguments))], ", ".join(keys)
    source.lines = [*reads, f"return {key}"]
    key_function = source.define("key", ["settings", *names])
    differs = " or ".join(
        f"type({n}) is not {source.name(type(v))}" for n, v in zip(names, arguments, strict=True)
    )
    source.lines = [
        f"if keywords or len(arguments) != {len(names)}:",
        "    return other_types(settings, stream, *arguments, **keywords)",
        f"{', '.join(names)}, = arguments",
        f"if {differs}: return other_types(settings, stream, *arguments)",
        "try:",
        *(f"    {line}" for line in [*reads, f"run = runners[{key}]"]),
        "except Exception: pass",  # a new key, or bad input, which the miss will explain
        "else:",
        f"    result = run(stream, {', '.join(values)})",
        "    if result is not STALE: return result",
        "return miss(settings, stream, arguments)",
    ]
    call = source.define("call", ["settings", "stream", "/", "*arguments", "**keywords"])
    return Shortcut(call, key_function, runners)


def _is_real_scalar(value: Any) -> bool:
    return (
        type(value).__name__ != "ndarray"
        and getattr(value, "dtype", None) is not None
        and value.dtype.kind in "biuf"
    )
