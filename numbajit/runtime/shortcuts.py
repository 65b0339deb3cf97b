"""The first step of a warm launch, as generated Python: from the arguments to their runner."""

from __future__ import annotations

import enum
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbajit.arrays.libraries import library_of, reader_of
from numbajit.arrays.view import Reader
from numbajit.memo import remember
from numbajit.request import SMALL, constant_key
from numbajit.runtime.generated import PythonSource, Runner, Stale, indented, source_of
from numbajit.runtime.operands import is_always_static
from numbajit.runtime.plan import ALIGNMENT

_MOST_RUNNERS = 2048
_INTEGER_KEY = f"0 <= {{0}} < {SMALL} or 2 * ({{0}} >> 63)"


class _Absent:
    """The default of every parameter: named parameters are quicker than unpacking `*arguments`."""

    def differs_from(self, argument: Any) -> bool:
        return argument is not self


class _Arguments(NamedTuple):
    """Python expressions for the arguments `a0`, `a1`..., with the pointer of `a0` in `pa0`."""

    reader: Reader
    types: dict[str, type]
    arrays: list[str]
    # The part of the key that the reader does not give. It ends with the pointers' alignment.
    keys: list[str]
    values: list[str]

    @property
    def pointer_reads(self) -> list[str]:
        return [f"p{name} = {self.reader.pointer.format(name)}" for name in self.arrays]

    @property
    def array_keys(self) -> list[str]:
        keys = [part.format(name) for name in self.arrays for part in self.reader.key]
        return [*keys, self.reader.thread_key] if self.reader.thread_key else keys

    @property
    def array_tuple(self) -> str:
        """The runner's `arrays`. Only a library that tests their memory needs the objects."""
        return f"({', '.join(self.arrays)},)" if self.reader.lacks_memory else "()"


class Shortcut:
    """The warm path for one list of argument types.

    `call` and `other_types` take the settings, a stream handle or None, and the arguments. `miss`
    takes the same, with the arguments as a tuple.
    """

    def __init__(
        self, arguments: _Arguments, other_types: Callable[..., Any], miss: Callable[..., Any]
    ) -> None:
        self._arguments = arguments
        # By settings: `call` with those and no stream, quickest on the arguments last planned.
        self.launchers: dict[Any, Callable[..., Any]] = {}
        self._runners: dict[Any, Runner] = {}
        # By rough key: a test of the arrays, and the runner for those that pass it.
        self._likely: dict[Any, tuple[Callable[..., bool], Runner]] = {}
        self._names = {"miss": miss, "constant_key": constant_key, "ABSENT": _Absent()}
        self._names |= {"other_types": other_types, "has_items": _has_items}
        listed = f"({', '.join(arguments.types)},)"
        self._parameters = [
            *(f"{name}=ABSENT" for name in arguments.types),
            "/",
            "*more",
            "**keywords",
        ]
        self._as_given = f"*filter(ABSENT.differs_from, {listed}), *more, **keywords"
        reader, arrays = arguments.reader, ", ".join(arguments.arrays)
        source = PythonSource(**self._names, **reader.names, Stale=Stale)
        source.names.update(runners=self._runners, likely=self._likely, matcher=reader.matcher)
        key = ", ".join(["settings", *arguments.keys, *arguments.array_keys])
        look_up, rough_key, matches = [f"run = runners[{key}]"], "None", "None"
        if reader.rough_key and reader.matcher:
            size = reader.rough_key.format(arguments.arrays[0])
            rough_key, matches = (
                ", ".join(["settings", *arguments.keys, size]),
                f"matcher({arrays})",
            )
            look_up = [
                f"matches, run = likely[{rough_key}]",
                f"if not matches({arrays}): {look_up[0]}",
            ]
        source.lines = [*arguments.pointer_reads, f"return ({key}), ({rough_key}), {matches}"]
        self._describe = source.define("describe", ["settings", *arguments.types])
        others = ["more", "keywords", *_type_tests(source, arguments.types)]
        source.lines = [
            f"if {' or '.join(others)}: return other_types(settings, stream, {self._as_given})",
            "try:",
            *([f"    if {reader.is_in_mode}: raise Stale"] if reader.is_in_mode else []),
            *indented(arguments.pointer_reads + look_up),
            "except Exception: pass",  # a new key, or bad input, which the miss will explain
            "else:",
            f"    try: return run(stream, {arguments.array_tuple}, {', '.join(arguments.values)})",
            "    except Stale: pass",
            f"return miss(settings, stream, {listed})",
        ]
        self.call = source.define("call", ["settings", "stream", *self._parameters])
        # What torch.compile traces in its place, for a launcher that the program has kept.
        self.call._torchdynamo_inline = other_types

    def remember(
        self, settings: Any, arguments: Sequence[Any], run: Runner, with_launcher: bool
    ) -> None:
        key, rough_key, matches = self._describe(settings, *arguments)
        is_new = self._runners.get(key) is not run or settings not in self.launchers
        remember(self._runners, key, run, _MOST_RUNNERS)
        if matches:
            remember(self._likely, rough_key, (matches, run), _MOST_RUNNERS)
        if with_launcher and is_new:
            remember(self.launchers, settings, self._launcher(key, matches, run), _MOST_RUNNERS)

    def _launcher(self, key: tuple[Any, ...], matches: Any, run: Runner) -> Callable[..., Any]:
        """A function that compares its arguments with `key`, and holds `run`'s own lines."""
        settings, *expected = key
        found, (runner, tests_alignment) = self._arguments, source_of(run)
        source = PythonSource(**runner.names, **self._names, settings=settings, look_up=self.call)
        keys = found.keys + found.array_keys
        tests = [_test(source, *pair) for pair in zip(keys, expected, strict=True)]
        typed, first = found.types, []
        if matches:  # which tests the arrays' types too
            del tests[len(found.keys) - tests_alignment :]
            typed = {name: kind for name, kind in typed.items() if name not in found.arrays}
            first.append(f"not {source.name(matches)}({', '.join(found.arrays)})")
        first += filter(None, [found.reader.is_in_mode, *_type_tests(source, typed)])
        source.lines = [
            "stream = None",
            f"if not (more or keywords or {' or '.join(first)}):",
            "    try:",
            *indented(indented(found.pointer_reads)),
            f"        is_expected = {' and '.join(tests) or True}",
            "    except Exception: is_expected = False",
            "    if is_expected:",
            f"        arrays = {found.array_tuple}",
            *(f"        v{slot} = {value}" for slot, value in enumerate(found.values)),
            "        try:",
            *indented(indented(indented(runner.lines))),
            "        except Stale: pass",
            f"    return look_up(settings, None, {', '.join(found.types)})",
            f"return look_up(settings, None, {self._as_given})",
        ]
        launcher = source.define("call", self._parameters)
        dispatch = self.call._torchdynamo_inline
        launcher._torchdynamo_inline = functools.partial(dispatch, settings, None)
        return launcher


def _type_tests(source: PythonSource, types: dict[str, type]) -> list[str]:
    return [f"type({name}) is not {source.name(kind)}" for name, kind in types.items()]


def shortcut_for(
    arguments: Sequence[Any],
    fixed: frozenset[int],
    other_types: Callable[..., Any],
    miss: Callable[..., Any],
) -> Shortcut | None:
    """The warm path for arguments like these: numbers, constants and one library's arrays."""
    types = {f"a{position}": type(value) for position, value in enumerate(arguments)}
    arrays, keys, values, readers = [], [], [], {}
    for position, (name, value) in enumerate(zip(types, arguments, strict=True)):
        if position in fixed or is_always_static(value):
            is_plain = type(value) in (int, bool, str) or value is None
            keys.append(name if is_plain else f"constant_key({name})")
        elif type(value) is int or isinstance(value, enum.IntEnum | enum.IntFlag):
            keys.append(_INTEGER_KEY.format(name))
            values.append(name)
        elif isinstance(value, complex):
            values += f"{name}.real", f"{name}.imag"
        elif type(value) is tuple and set(map(type, value)) <= {int, float}:  # such as a shape
            items = {f"{name}[{at}]": type(item) for at, item in enumerate(value)}
            keys.append(f"has_items({name}, {', '.join(k.__name__ for k in items.values())})")
            keys += [_INTEGER_KEY.format(item) for item, kind in items.items() if kind is int]
            values += items
        elif isinstance(value, float | bool) or _is_real_numpy_scalar(value):
            values.append(name)
        elif getattr(getattr(value, "dtype", None), "kind", 0) in ("m", "M") and not reader_of(
            value
        ):
            if not isinstance(value, sys.modules["numpy"].generic):
                return None
            keys.append(f"{name}.dtype")
            values.append(f"int({name}.view('i8'))")
        elif reader := reader_of(value):
            readers[library_of(value)] = reader
            arrays.append(name)
            values.append(f"p{name}")
        else:
            return None
    if len(readers) != 1:
        return None
    remainders = ", ".join(f"p{name} % {ALIGNMENT}" for name in arrays)
    keys.append(f"(p{' | p'.join(arrays)}) & {ALIGNMENT - 1} and ({remainders})")
    found = _Arguments(readers.popitem()[1], types, arrays, keys, values)
    return Shortcut(found, other_types, miss)


def _has_items(given: tuple[Any, ...], *types: type) -> bool:
    """Raises for a tuple that the warm path was not written for, before its items are read."""
    if tuple(map(type, given)) != types:
        raise TypeError
    return True


def _test(source: PythonSource, part: str, expected: Any) -> str:
    if (array := part.removesuffix(".shape")) != part and len(expected) == 1:
        # Quicker than building the shape.
        return f"{array}.ndim == 1 and len({array}) == {source.name(expected[0])}"
    # `is` is quicker. It may wrongly say no to a dtype, which only costs time.
    by_value = isinstance(expected, tuple | int | str) and not isinstance(expected, bool)
    return f"({part}) {'==' if by_value else 'is'} {source.name(expected)}"


def _is_real_numpy_scalar(value: Any) -> bool:
    is_numpys = isinstance(value, getattr(sys.modules.get("numpy"), "generic", ()))
    return is_numpys and value.dtype.kind in "biuf"
