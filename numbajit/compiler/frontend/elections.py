"""Respells `with cute.arch.elect_one():`, the only `with` that kernels have, as an `if`."""

from __future__ import annotations

import dis
from types import CodeType

_UNIT = 2  # the bytes in an instruction
_IF_FALSE = dis.opmap.get("POP_JUMP_IF_FALSE") or dis.opmap["POP_JUMP_FORWARD_IF_FALSE"]
# From Python 3.13 on, a cache entry follows a conditional or backward jump.
_CACHE = (0, 0) if "CALL_KW" in dis.opmap else ()
_PREPARING = "PRECALL", "PUSH_NULL", "EXTENDED_ARG"
_LEAVING = [("LOAD_CONST", None)] * 3 + [("CALL", 2)]


def as_conditions(code: CodeType) -> CodeType:
    """The same code without handlers, if each of those belongs to such a `with`.

    The condition takes the place of `__exit__` on the stack. It is tested where the handler was, as
    only that has room, and as it ends in the one way past the body that is always there.
    """
    if "elect_one" not in code.co_names:
        return code
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PREPARING]
    names, offsets = [step.opname for step in steps], [step.offset for step in steps]
    entries = [
        at - 1
        for at in range(3, len(steps))
        if names[at - 2 : at + 1] == ["CALL", "BEFORE_WITH", "POP_TOP"]
        and (steps[at - 3].argval, steps[at - 2].arg) == ("elect_one", 0)
    ]
    if not 0 < len(entries) == names.count("PUSH_EXC_INFO"):
        return code
    rewritten = bytearray(code.co_code)

    def write(start: int, stop: int, *instructions: int) -> None:
        padding = [dis.opmap["NOP"], 0] * ((stop - start - len(instructions)) // _UNIT)
        rewritten[start:stop] = [*instructions, *padding]

    def jump(name: str, distance: int) -> tuple[int, ...]:
        high, low = divmod(distance // _UNIT, 256)
        return dis.opmap["EXTENDED_ARG"], high, dis.opmap[name], low

    ranges = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    for at in entries:
        body = offsets[at] + 2 * _UNIT
        handler = next(each.target for each in ranges if each.start < body <= each.end)
        test = next(step for step in steps if step.offset > handler and "IF_TRUE" in step.opname)
        last_pop = offsets[offsets.index(test.argval) + 3]
        back = handler + 2 * _UNIT + len(_CACHE)
        branch = dis.opmap["COPY"], 1, _IF_FALSE, (last_pop - back) // _UNIT
        write(offsets[at], body, *jump("JUMP_FORWARD", handler - body))
        write(handler, back, *branch, *_CACHE)
        distance = back + 2 * _UNIT + len(_CACHE) - body
        write(back, last_pop, *jump("JUMP_BACKWARD", distance), *_CACHE)
    # Each way out of a body calls `__exit__(None, None, None)`, and pops the result.
    for at in range(len(steps) - 4):
        if [(step.opname, step.argval) for step in steps[at : at + 4]] == _LEAVING:
            write(offsets[at], offsets[at + 4])
    return code.replace(co_code=bytes(rewritten), co_exceptiontable=b"")
