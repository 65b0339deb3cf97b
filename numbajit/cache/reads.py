"""What a function's bytecode reads from outside itself."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple


class Reads(NamedTuple):
    # Each (name, attribute, attribute...) that starts from a global, or from a closure cell.
    globals: tuple[tuple[str, ...], ...]
    cells: tuple[tuple[str, ...], ...]
    # The modules that it imports. A relative name starts with its dots.
    imports: frozenset[str]
    # Every name that it may look up on any object, by a dot or through `getattr`.
    attributes: frozenset[str]
    # The names whose absence may matter, as it can pass them to `hasattr` or `getattr`.
    probed: frozenset[str]
    # The attributes, globals and cells that it assigns or deletes.
    assigned: frozenset[str]


_ATTRIBUTE_READS = "LOAD_ATTR", "LOAD_METHOD"
_WRITES = {f"{verb}_{what}" for verb in ("STORE", "DELETE") for what in ("ATTR", "GLOBAL", "DEREF")}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=4096)
def reads_of(code: CodeType) -> Reads:
    """What `code` and its inner functions read."""
    chains: dict[str, list[list[str]]] = {"LOAD_GLOBAL": [], "LOAD_DEREF": []}
    attributes: set[str] = set()
    imports, probed, assigned = set(), set[str](), set[str]()
    for part in _nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        attributes.update(texts := [text for text in part.co_consts if isinstance(text, str)])
        if {"hasattr", "getattr"}.intersection(part.co_names):
            probed.update(filter(str.isidentifier, texts))
        if "setattr" in part.co_names:
            assigned.update(texts)
        chain: list[str] = []
        for position, step in enumerate(steps):
            operation, name = step.opname, step.argval
            if operation in _ATTRIBUTE_READS:
                attributes.add(name)
                chain.append(name)
                continue
            chain = [name]
            if operation == "LOAD_GLOBAL" or (operation in chains and name in code.co_freevars):
                chains[operation].append(chain)
            elif operation in _WRITES:
                assigned.add(name)
            elif operation in ("IMPORT_FROM", "LOAD_SUPER_ATTR"):
                attributes.add(name)
            elif operation == "IMPORT_NAME":
                imports.add("." * steps[position - 2].argval + name)
    from_globals, from_cells = (tuple(dict.fromkeys(map(tuple, each))) for each in chains.values())
    names = imports, attributes, probed, assigned
    return Reads(from_globals, from_cells, *map(frozenset, names))
