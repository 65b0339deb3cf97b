"""The first step of a warm launch, as generated Python: from the arguments to their runner."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbajit.arrays.libraries import library_of
from numbajit.arrays.view import Reader
from numbajit.artifact import SMALL, constant_key
from numbajit.runtime.generated import STALE, Runner, Source
from numbajit.runtime.operands import is_always_static
from numbajit.runtime.plan import ALIGNMENT
from numbajit.runtime.programs import remember

_MOST_RUNNERS = 2048


class Shortcut(NamedTuple):
    """The warm path for one list of argument types."""

    # Takes the settings, a stream handle or None, and the arguments.
    call: Callable[..., Any]
    # Takes the settings and the arguments, and gives the two keys and the test for `likely`.
    describe: Callable[..., tuple[Any, Any, Any]]
    runners: dict[Any, Runner]
    # By rough key: a test of the arrays, and the runner for those that pass it.
    likely: dict[Any, tuple[Callable[..., bool], Runner]]

    def remember(self, settings: Any, arguments: Sequence[Any], run: Runner) -> None:
        key, rough_key, matches = self.describe(settings, *arguments)
        remember(self.runners, key, run, _MOST_RUNNERS)
        if matches:
            remember(self.likely, rough_key, (matches, run), _MOST_RUNNERS)


class _Arguments(NamedTuple):
    """Python expressions for the arguments `a0`, `a1`..., with the pointer of `a0` in `pa0`."""

    reader: Reader
    arrays: list[str]
    # The part of the key that the reader does not give.
    keys: list[str]
    values: list[str]


def _read(arguments: Sequence[Any], fixed: frozenset[int]) -> _Arguments | None:
    arrays, keys, values, readers = [], ["settings"], [], {}
    for position, value in enumerate(arguments):
        name = f"a{position}"
        if position in fixed or is_always_static(value):
            is_plain = type(value) in (int, bool, str) or value is None
            keys.append(name if is_plain else f"constant_key({name})")
        elif type(value) is int:
            keys.append(f"0 <= {name} < {SMALL} or 2 * ({name} >> 63)")
            values.append(name)
        elif isinstance(value, float | bool) or _is_real_numpy_scalar(value):
            values.append(name)
        elif (library := library_of(value)) and (reader := library.reader()):
            readers[library] = reader
            arrays.append(name)
            values.append(f"p{name}")
        else:
            return None
    if len(readers) != 1:
        return None
    remainders = ", ".join(f"p{name} % {ALIGNMENT}" for name in arrays)
    keys.append(f"(p{' | p'.join(arrays)}) & {ALIGNMENT - 1} and ({remainders})")
    return _Arguments(readers.popitem()[1], arrays, keys, values)


def shortcut_for(
    arguments: Sequence[Any],
    fixed: frozenset[int],
    other_types: Callable[..., Any],
    miss: Callable[..., Any],
) -> Shortcut | None:
    """None unless the arguments are numbers, constants, and one quickly read library's arrays."""
    if (found := _read(arguments, fixed)) is None:
        return None
    reader, arrays, keys, values = found
    source = Source(STALE=STALE, other_types=other_types, miss=miss, constant_key=constant_key)
    source.names.update(reader.names, runners={}, likely={}, matcher=reader.matcher)
    names = [f"a{position}" for position in range(len(arguments))]
    reads = [f"p{name} = {reader.pointer.format(name)}" for name in arrays]
    key = ", ".join([*keys, *map(reader.key.format, arrays)])
    look_up, rough_key, matches = [f"run = runners[{key}]"], "None", "None"
    if reader.rough_key and reader.matcher:
        rough_key = ", ".join([*keys, reader.rough_key.format(arrays[0])])
        matches = f"matcher({', '.join(arrays)})"
        look_up = [
            f"matches, run = likely[{rough_key}]",
            f"if not matches({', '.join(arrays)}): {look_up[0]}",
        ]
    source.lines = [*reads, f"return ({key}), ({rough_key}), {matches}"]
    describe = source.define("describe", ["settings", *names])
    differs = " or ".join(
        f"type({n}) is not {source.name(type(v))}" for n, v in zip(names, arguments, strict=True)
    )
    source.lines = [
        f"if keywords or len(arguments) != {len(names)}:",
        "    return other_types(settings, stream, *arguments, **keywords)",
        f"{', '.join(names)}, = arguments",
        f"if {differs}: return other_types(settings, stream, *arguments)",
        "try:",
        *(f"    {line}" for line in reads + look_up),
        "except Exception: pass",  # a new key, or bad input, which the miss will explain
        "else:",
        f"    result = run(stream, {', '.join(values)})",
        "    if result is not STALE: return result",
        "return miss(settings, stream, arguments)",
    ]
    call = source.define("call", ["settings", "stream", "/", "*arguments", "**keywords"])
    return Shortcut(call, describe, source.names["runners"], source.names["likely"])


def _is_real_numpy_scalar(value: Any) -> bool:
    is_numpys = type(value).__module__ == "numpy" and type(value).__name__ != "ndarray"
    return is_numpys and getattr(value, "dtype", None) is not None and value.dtype.kind in "biuf"
