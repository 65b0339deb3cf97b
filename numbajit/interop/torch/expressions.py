"""A call of a kernel as text, which is a value that `torch.compile` can keep in its graphs.

In `add_0[(a0, a1, )](a2, a3, )`, the names `a0`, `a1`... are the call's tensors and numbers, its
*leaves*. Any other name is of an object that `name_of` has been given.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

from numbajit.gradients.transforms import vjp
from numbajit.tracing.function import jit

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


def _names(numbers: Iterable[int | None]) -> str:
    return "".join("None, " if number is None else f"a{number}, " for number in numbers)


def _defined(name: str, count: int, *lines: str) -> Callable[..., Any]:
    made: dict[str, Any] = {}
    text = "\n    ".join([f"def {name}({_names(range(count))}):", *lines])
    exec(compile(text, "<numbajit call>", "exec"), _NAMESPACE, made)
    return made[name]


@functools.cache
def function_of(expression: str, count: int) -> Callable[..., Any]:
    """An expression as a function of its leaves."""
    return _defined("kernel_call", count, f"return {expression}")


@functools.cache
def pullback_of(
    expression: str, count: int, wanted: tuple[int, ...], floats: bool | tuple[bool, ...]
) -> str:
    """A call that writes the gradients of the `wanted` leaves. `floats` is like the result.

    After the expression's own leaves it takes a cotangent for each float, and then the gradients.
    """
    numbers = itertools.count(count)
    if isinstance(floats, tuple):
        cotangent = f"({_names([next(numbers) if is_float else None for is_float in floats])})"
    else:
        cotangent = f"a{next(numbers)}"
    copies = [f"a{next(numbers)}.copy_(gradients[{at}])" for at in range(len(wanted))]
    split = f"{name_of(vjp)}(lambda {_names(wanted)}: {expression}, {_names(wanted)})"
    total = next(numbers)
    backward = _defined("backward", total, f"gradients = {split}[1]({cotangent})", *copies)
    return f"{name_of(jit(backward))}({_names(range(total))})"


def with_outs(expression: str, count: int, outs: int) -> str:
    """The same call, which now writes its results to further leaves."""
    return f"{expression.removesuffix(')')}out=({_names(range(count, count + outs))}))"
