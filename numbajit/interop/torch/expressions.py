"""A call of a kernel as text, which is a value that `torch.compile` can keep in its graphs.

In `add_0[(a0, a1, )](a2, a3, )`, the names `a0`, `a1`... are the call's tensors and numbers, its
*leaves*. Any other name is of an object that `name_of` has been given.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

# The tracer follows the code of a module that is not ours.
_NAMESPACE: dict[str, Any] = {"__name__": "compiled_call"}
_NAMES: dict[int, str] = {}


def name_of(value: Any) -> str:
    """A name for an object, which is then kept for as long as the process runs."""
    if id(value) not in _NAMES:
        own = getattr(value, "__name__", type(value).__name__)
        name = f"{re.sub(r'[^A-Za-z_]', '_', own)}_{len(_NAMES)}"
        _NAMESPACE[name], _NAMES[id(value)] = value, name
    return _NAMES[id(value)]


@functools.cache
def function_of(expression: str, count: int) -> Callable[..., Any]:
    """An expression as a function of its leaves."""
    parameters = ", ".join(f"a{number}" for number in range(count))
    made: dict[str, Any] = {}
    text = f"def kernel_call({parameters}): return {expression}"
    exec(compile(text, "<numbajit call>", "exec"), _NAMESPACE, made)
    return made["kernel_call"]


def with_outs(expression: str, count: int, outs: int) -> str:
    """The same call, which now writes its results to further leaves."""
    names = "".join(f"a{count + number}, " for number in range(outs))
    return f"{expression.removesuffix(')')}out=({names}))"
