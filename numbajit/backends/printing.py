"""CUDA's `vprintf` for the CPU. It writes to `sys.stdout`, so that a notebook shows it at once."""

from __future__ import annotations

import ctypes
import re
import sys

_CONVERSION = re.compile(r"%([-+ #\d.]*)l*([a-zA-Z%])")
_ARGUMENT_TYPES = {
    "d": ctypes.c_int64,
    "s": ctypes.c_char_p,
    **dict.fromkeys("uxXo", ctypes.c_uint64),
    **dict.fromkeys("eEfFgG", ctypes.c_double),
}


def vprintf(template: bytes, address: int) -> None:
    def converted(match: re.Match[str]) -> str:
        nonlocal address
        options, letter = match.groups()
        if letter not in _ARGUMENT_TYPES:
            return letter
        value = _ARGUMENT_TYPES[letter].from_address(address).value  # type: ignore[attr-defined]
        address += 8
        if letter in "uxXo":  # C gives these no sign
            options = options.replace("+", "").replace(" ", "")
        return f"%{options}{letter}" % (value.decode() if letter == "s" else value)

    print(_CONVERSION.sub(converted, template.decode()), end="", file=sys.stdout)
