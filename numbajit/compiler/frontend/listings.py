"""Sets the inferred types beside the source of the user's functions."""

from __future__ import annotations

import linecache
import re
import textwrap
from collections.abc import Sequence
from types import CodeType
from typing import NamedTuple

from numbajit.errors import ANONYMOUS_SOURCE
from numbajit.reports.details import Line, Listing


class Assignment(NamedTuple):
    code: CodeType
    # None for a parameter.
    line: int | None
    name: str
    type: str


def annotated(
    functions: Sequence[CodeType], assignments: Sequence[Assignment]
) -> tuple[Listing, ...]:
    """A listing for each function that is not inside another, in the order of the first calls."""
    # Code objects compare equal across files.
    codes = {id(code): code for code in functions}
    inside = {key: _with_inner(code) for key, code in codes.items()}
    inner = {key for outer, keys in inside.items() for key in keys if key != outer}
    return tuple(
        _listing(code, [each for each in assignments if id(each.code) in inside[key]])
        for key, code in codes.items()
        if key not in inner
    )


def _with_inner(code: CodeType) -> set[int]:
    inner = (_with_inner(each) for each in code.co_consts if isinstance(each, CodeType))
    return {id(code)}.union(*inner)


def _listing(code: CodeType, assignments: Sequence[Assignment]) -> Listing:
    first = code.co_firstlineno
    last = max(end or first for _, end, _, _ in code.co_positions())
    source = textwrap.dedent("".join(_lines_of(code.co_filename)[first - 1 : last]))
    texts = dict(enumerate(source.expandtabs(4).removesuffix("\n").split("\n"), start=first))
    # A line that is compiled several times, as a callee's may be, can have several types.
    types: dict[int, dict[str, dict[str, None]]] = {}
    for owner, line, name, type_ in assignments:
        number = line or _heading_line(owner, texts)
        types.setdefault(number, {}).setdefault(name, {})[type_] = None
    lines = (
        _line(number, texts.get(number, "").rstrip(), types.get(number, {}))
        # Without a text, the lines that assign nothing are still there to be pointed at.
        for number in sorted({*texts, *types, *(line for *_, line in code.co_lines() if line)})
    )
    return Listing(code.co_name, code.co_filename, tuple(lines))


def _line(number: int, text: str, types: dict[str, dict[str, None]]) -> Line:
    # Python may assign `a, b` in either order.
    words = re.findall(r"\w+", text)
    names = sorted(types, key=lambda name: words.index(name) if name in words else len(words))
    return Line(number, text, tuple(f"{name}: {' | '.join(types[name])}" for name in names))


def _heading_line(code: CodeType, texts: dict[int, str]) -> int:
    """The line of the `def`, since a function's first line is that of its decorator."""
    first, is_heading = code.co_firstlineno, re.compile(rf"\s*def {re.escape(code.co_name)}\b")
    return next((n for n, text in texts.items() if n >= first and is_heading.match(text)), first)


def _lines_of(filename: str) -> list[str]:
    """The file as it is now. Python's cache is left without it, or later errors would be stale."""
    if filename == ANONYMOUS_SOURCE:
        return []
    linecache.checkcache(filename)
    was_cached = filename in linecache.cache
    lines = linecache.getlines(filename)
    if not was_cached:
        linecache.cache.pop(filename, None)
    return lines
