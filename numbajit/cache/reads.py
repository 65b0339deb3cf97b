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
    # The packages that it imports, with "" for its own.
    imports: frozenset[str]
    # Every name that it may look up on any object, by a dot or through `getattr`.
    attributes: frozenset[str]
    assigned_attributes: frozenset[str]
    assigned_cells: frozenset[str]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=4096)
def reads_of(code: CodeType) -> Reads:
    """Inner functions' reads are included."""
    chains: dict[str, list[list[str]]] = {"LOAD_GLOBAL": [], "LOAD_DEREF": []}
    attributes: set[str] = set()
    imports, assigned, assigned_cells = set(), set(), set()
    for part in _nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        attributes.update(text for text in part.co_consts if isinstance(text, str))
        chain: list[str] = []
        for position, step in enumerate(steps):
            operation, name = step.opname, step.argval
            if operation in ("LOAD_ATTR", "LOAD_METHOD"):
                attributes.add(name)
                chain.append(name)
                continue
            chain = [name]
            if operation == "LOAD_GLOBAL" or (operation in chains and name in code.co_freevars):
                chains[operation].append(chain)
            elif operation == "STORE_ATTR":
                assigned.add(name)
            elif operation in ("STORE_DEREF", "DELETE_DEREF"):
                assigned_cells.add(name)
            elif operation == "IMPORT_NAME":
                is_relative = steps[position - 2].argval
                imports.add("" if is_relative else name.partition(".")[0])
    from_globals, from_cells = (tuple(dict.fromkeys(map(tuple, each))) for each in chains.values())
    return Reads(
        from_globals, from_cells, *map(frozenset, (imports, attributes, assigned, assigned_cells))
    )
