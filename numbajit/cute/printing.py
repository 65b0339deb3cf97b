"""`cute.printf`, which is `print` with a format."""

from __future__ import annotations

import re
from typing import Any

from numbajit.errors import error
from numbajit.primitives.internal import formatted
from numbajit.primitives.records import STAGE, emit, staged

# Python's `{}` and `{:spec}`, or C's conversions, whose lengths say nothing that a type does not.
_FIELD = re.compile(r"%%|\{(?::([^{}]*))?\}|%(-?)([+ 0]*\d*(?:\.\d+)?)[hlz]*([diuxXoeEfFgGs])")


def printf(*args: Any) -> None:
    """Print a line in a kernel: values, or a format with `{}` or C's `%d` and then its values."""
    _print(args)


@staged
def _print(args: tuple[Any, ...]) -> None:
    if STAGE.get() is None:
        raise error(TypeError, "printf() works in kernels. On the host, use print().")
    if not args or not isinstance(args[0], str):
        emit(print, *args, sep=", ")
        return
    template, values = args[0].removesuffix("\n"), list(args[1:])
    fields = list(_FIELD.finditer(template))
    if (count := sum(field[0] != "%%" for field in fields)) != len(values):
        raise error(TypeError, f"The format {args[0]!r} takes {count} values, got {len(values)}.")
    parts: list[Any] = []
    done = 0
    for field in fields:
        spec, is_left, options, letter = field.groups("")
        letter = {"i": "d", "u": "d", "s": ""}.get(letter, letter)
        spec += "<" * bool(is_left) + options + letter
        shown = "%" if field[0] == "%%" else emit(formatted, values.pop(0), spec)
        parts += template[done : field.start()], shown
        done = field.end()
    emit(print, *parts, template[done:], sep="")
