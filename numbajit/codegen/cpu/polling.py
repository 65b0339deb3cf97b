"""Makes every loop of optimised LLVM IR call the supervisor now and then, so that Ctrl-C works.

Before optimising, the extra exit would keep loops from being vectorised. Afterwards it costs a
register that counts down, and a branch that is all but never taken.
"""

from __future__ import annotations

import re

_TURNS_BETWEEN_POLLS = 1 << 13
# A function that is called counts for itself, and may return just before it would poll.
_TURNS_FOR_A_CALL = 16
_FUNCTION = re.compile(r"^(define .*\{\n)((?:.*\n)*?)(?=\}$)", re.MULTILINE)
_NAME = r'("[^"]*"|[-\w.$]+)'
_BLOCK_START = re.compile(rf"^(?={_NAME.replace('(', '(?:')}:)", re.MULTILINE)
_HEAD = re.compile(r"\A(?:\S.*\n)?(?: +\S+ = phi .*\n)*")
_OWN_CALL = re.compile(
    r"^(?=  (?:tail )?call (?:fastcc )?void (?!@llvm\.|@numbajit\.))", re.MULTILINE
)
_SPEND = f"""
declare void @numbajit.poll()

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
    """The result needs inlining, and its counters promoted to registers."""
    return _FUNCTION.sub(lambda function: function[1] + _polling(function[2]), text) + _SPEND


def _spending(turns: int) -> str:
    return f"  call void @numbajit.spend(ptr %numbajit.budget, i32 {turns})\n"


def _polling(body: str) -> str:
    blocks = list(filter(None, _BLOCK_START.split(body)))
    start = "  %numbajit.budget = alloca i32\n"
    start += f"  store i32 {_TURNS_BETWEEN_POLLS}, ptr %numbajit.budget\n"
    for number, line in {0: start, **dict.fromkeys(_loop_headers(blocks), _spending(1))}.items():
        blocks[number] = _HEAD.sub(rf"\g<0>{line}", blocks[number], count=1)
    return _OWN_CALL.sub(_spending(_TURNS_FOR_A_CALL), "".join(blocks))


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
