"""Makes every loop of optimised LLVM IR call the supervisor now and then, so that Ctrl-C works.

Before optimising, the extra exit would keep loops from being vectorised. Afterwards it costs a
register that counts down, and a branch that is all but never taken.
"""

from __future__ import annotations

import re

_TURNS_BETWEEN_POLLS, _TURNS_FOR_A_BLOCK = 1 << 13, 64
_FUNCTION = re.compile(r"^(define .*\{\n)((?:.*\n)*?)(?=\}$)", re.M)
_NAME = r'("[^"]*"|[-\w.$]+)'
_BLOCK_START = re.compile(rf"^(?={_NAME.replace('(', '(?:')}:)", re.MULTILINE)
_HEAD = re.compile(r"\A(?:\S.*\n)?(?: +\S+ = phi .*\n)*")
# The loops over a block's threads, and those for what vectorising or unrolling leaves over.
_SHORT_LOOP = re.compile(r"\A(next_|vec\.epilog\.vector\.body)|%(epil|prol)\.iter\d* = phi")
_SPEND = f"""
define internal void @numbajit.spend(ptr %budget, i32 %turns) alwaysinline {{
entry:
  %before = load i32, ptr %budget
  %after = sub i32 %before, %turns
  store i32 %after, ptr %budget
  %is_spent = icmp slt i32 %after, 0
  br i1 %is_spent, label %poll, label %done, !prof !{{!"branch_weights", i32 1, i32 100000}}
poll:
  call void @numbajit.poll() cold
  store i32 {_TURNS_BETWEEN_POLLS}, ptr %budget
  br label %done
done:
  ret void
}}
"""


def with_polls(text: str) -> str:
    """A module's text with polls. It needs inlining, and its counters promoted to registers."""
    declaration = "" if "@numbajit.poll(" in text else "declare void @numbajit.poll()\n"
    polling = _FUNCTION.sub(lambda function: function[1] + _polling(function[2]), text)
    return polling + declaration + _SPEND


def _polling(body: str) -> str:
    blocks = list(filter(None, _BLOCK_START.split(body)))
    costs = ((number, _cost(blocks[number])) for number in _loop_headers(blocks))
    lines = {n: f"  call void @numbajit.spend(ptr %.budget, i32 {c})\n" for n, c in costs if c}
    lines[0] = f"  %.budget = alloca i32\n  store i32 {_TURNS_BETWEEN_POLLS}, ptr %.budget\n"
    for number, line in lines.items():
        blocks[number] = _HEAD.sub(rf"\g<0>{line}", blocks[number], count=1)
    return "".join(blocks)


def _cost(header: str) -> int:
    """What a loop's turn counts for. In `launch.ll`, a block's turn pays for its threads'."""
    if _SHORT_LOOP.search(header):
        return 0
    return _TURNS_FOR_A_BLOCK if header.startswith("run") else 1


def _loop_headers(blocks: list[str]) -> set[int]:
    """The blocks that a depth-first search comes back to. Every cycle has one."""
    numbers = {name[1]: n for n, block in enumerate(blocks) if (name := re.match(_NAME, block))}
    targets = [iter(re.findall(f"label %{_NAME}", block)) for block in blocks]
    headers, is_on_path, path = set(), {0: True}, [0]
    while path:
        if (name := next(targets[path[-1]], None)) is None:
            is_on_path[path.pop()] = False
        elif (target := numbers[name]) not in is_on_path:
            is_on_path[target] = True
            path.append(target)
        elif is_on_path[target]:
            headers.add(target)
    return headers
