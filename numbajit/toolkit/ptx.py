"""Reads what a launch must know from PTX text."""

from __future__ import annotations

import re
from typing import NamedTuple

from numbajit import dtypes
from numbajit.toolkit.reflection import CType

_COMMENT = r'(?s)"[^"\n]*"|//[^\n]*|/\*.*?\*/'
_FUNCTION = r"\.func\s+(?:\([^)]*\)\s*)?([\w$]+)[^;{]*([;{])"
_ENTRY = r"\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?"
_PARAMETER = r"\.([bsuf])(8|16|32|64)\b.*?([\w$%]+)\s*(?:\[\s*(\d+)\s*\])?\s*$"
_VARIABLE = r"(?m)^(?:\.\w+\s+)*?\.global\s[^;=]*?([\w$]+)\s*(?:\[|=|;)"
# `sinf` and its kin multiply by this one constant in float64, and only for huge angles.
_FLOAT64_ARITHMETIC = r"\b(add|sub|mul|fma|div|sqrt|rcp)[.\w]*\.f64\b(?![^;]*0d3BF921FB54442D19)"
# String literals, and the tables and tag objects of NVIDIA's own headers.
_NOT_THE_USERS = r"^\$|^__|4cuda|6thrust|3cub"


class Entry(NamedTuple):
    parameters: tuple[CType, ...]
    uses_dynamic_shared: bool
    # Whether it waits for its whole grid, through cooperative groups.
    cooperative: bool
    computes_in_float64: bool = False


def entries(ptx: str) -> dict[str, Entry]:
    """The kernels, by symbol."""
    ptx, found = re.sub(_COMMENT, "", ptx), {}
    dynamic = re.findall(r"\.extern\s+\.shared\s[^;]*?([\w$]+)\s*\[\s*\]", ptx)
    parts = re.split(r"(?=\.entry\s|\.func\s)", ptx)
    functions: dict[str, str] = {}
    for part in parts:
        if (head := re.match(_FUNCTION, part)) and head[2] == "{":
            functions[head[1]] = part[: part.rfind("}")]
    for part in parts:
        if head := re.match(_ENTRY, part):
            body = _with_callees(part[head.end() : part.rfind("}")], functions)
            declarations = filter(str.strip, (head[2] or "").split(","))
            found[head[1]] = Entry(
                tuple(_parameter(each, body) for each in declarations),
                any(_uses(body, name) for name in dynamic),
                "%envreg" in body and bool(re.search(r"\batom\.", body)),
                bool(re.search(_FLOAT64_ARITHMETIC, body)),
            )
    return found


def _with_callees(body: str, functions: dict[str, str]) -> str:
    bodies, seen = [body], set[str]()
    for each in bodies:
        called = (set(re.findall(r"[\w$]+", each)) & functions.keys()) - seen
        seen |= called
        bodies += [functions[name] for name in called]
    return "\n".join(bodies)


def _uses(text: str, name: str) -> int:
    return len(re.findall(rf"(?<![\w$]){re.escape(name)}(?![\w$])", text))


def _parameter(declaration: str, body: str) -> CType:
    match = re.search(_PARAMETER, declaration, re.DOTALL)
    if match is None:  # a texture, or such
        return CType(None, 8)
    kind, size, name, count = match[1], int(match[2]) // 8, match[3], match[4]
    may_be_an_address = size == 8 and kind != "f" and not count
    if may_be_an_address:
        loaded = re.search(rf"ld\.param\.\w+\s+(%\w+),\s*\[{re.escape(name)}\]", body)
        register = loaded and re.escape(loaded[1])
        converted = loaded and re.search(rf"cvta\.to\.global\.u64\s+%\w+,\s*{register}\s*;", body)
        if converted or ".ptr" in declaration:
            return CType(None, 0, is_pointer=True)
    is_pointer = None if may_be_an_address else False
    if count or kind == "b":
        return CType(None, size * int(count or 1), is_pointer=is_pointer)
    dtype = dtypes.of_kind("f" if kind == "f" else "i", size)
    return CType(dtype, size, size, is_pointer, has_any_sign=kind != "f")


def variables(ptx: str) -> list[str]:
    """The `__device__` variables that some code uses."""
    names = re.findall(_VARIABLE, ptx)
    return [readable(n) for n in names if not re.search(_NOT_THE_USERS, n) and _uses(ptx, n) > 1]


def readable(symbol: str) -> str:
    """A mangled name as it is written in C++, without its parameters or template arguments."""
    if not (match := re.match(r"_Z(N?)L?(?=\d)", symbol)):
        return symbol
    parts, rest = list[str](), symbol[match.end() :]
    while (length := re.match(r"L?(\d+)", rest)) and (match[1] or not parts):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(part for part in parts if not part.startswith(("_GLOBAL__N", "_INTERNAL")))
