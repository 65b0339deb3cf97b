"""Functions for kernels whose code for the GPU is PTX or C++."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from numbajit.errors import caller, error, plural
from numbajit.primitives.base import DeviceFunction, in_kernel
from numbajit.primitives.prototypes import Prototype, parse

_DOLLAR = re.compile(r"\$(?:(\d+)|\{(\d+)\}|\$?)")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


class Snippet(NamedTuple):
    # As LLVM takes it: the operands count from 0 whether there is a result or not.
    text: str
    pure: bool


@in_kernel
def call_external_code(
    name: str, prototype: Prototype, code: Any, cpu: Any, arguments: tuple[Any, ...]
) -> Any:
    """Call foreign code: a `Snippet`, or a function in C++ source."""


class ExternalFunction(DeviceFunction):
    """A PTX snippet or a C++ function, which only kernels can call."""

    @classmethod
    def of(
        cls, name: str, prototype: Prototype, code: Any, cpu: Callable[..., Any] | None
    ) -> ExternalFunction:
        if cpu is not None and not callable(cpu):
            message = f"cpu= must be a function or None, got {type(cpu).__name__}."
            raise error(TypeError, message, caller())

        # All that it depends on is in its closure, where the cache and pickle find it.
        def function(*arguments: Any) -> Any:
            return call_external_code(name, prototype, code, cpu, arguments)

        function.__name__ = function.__qualname__ = name
        function.__code__ = function.__code__.replace(co_name=name)
        return cls(function)  # type: ignore[arg-type]

    def __call__(self, *args: Any) -> NoReturn:
        raise error(TypeError, f"Only a kernel can call {self.__name__}.", caller())


def inline_ptx(
    text: str, signature: str, *, cpu: Callable[..., Any] | None = None, pure: bool = False
) -> Callable[..., Any]:
    """Make a function for kernels from PTX, in which `$0` is the result and `$1`... the arguments.

    `signature` reads like "int32(int32, float32)". `cpu` is a Python function that runs instead on
    the CPU. The compiler may drop, merge or move the calls of a `pure` snippet.
    """
    prototype = parse(signature)
    if not (isinstance(text, str) and (code := _COMMENT.sub(" ", text).strip()) and code.isascii()):
        raise error(ValueError, f"Expected PTX instructions in ASCII, got {text!r}.", caller())
    writes = any(each.is_pointer and not each.is_const for each in prototype.parameters)
    if pure and (prototype.result is None or writes):
        message = "A pure snippet does nothing but give a result. Its pointers must be const."
        raise error(ValueError, message, caller())
    name = f"inline_ptx({code.splitlines()[0][:40]!r})"
    return ExternalFunction.of(name, prototype, Snippet(_for_llvm(code, prototype), pure), cpu)


def _for_llvm(code: str, prototype: Prototype) -> str:
    """LLVM aborts the process on an operand that does not exist, so each is checked here."""
    count, first, used = len(prototype.parameters), int(prototype.result is None), set()

    def operand(match: re.Match[str]) -> str:
        if (digits := match[1] or match[2]) is None:
            return "$$"
        if not first <= (number := int(digits)) <= count:
            has = plural(count, "argument") if number else "no result"
            raise error(
                ValueError, f"The PTX uses ${number}, but its signature has {has}.", caller()
            )
        used.add(number)
        return f"${{{number - first}}}"

    if percent := re.search(r"%(\d+)", code):
        raise error(ValueError, f"Write the operand {percent[0]} as ${percent[1]}.", caller())
    numbered = _DOLLAR.sub(operand, code)
    if not first and 0 not in used:
        raise error(ValueError, "The PTX never writes $0, which is its result.", caller())
    # The braces let a kernel hold its registers and labels twice.
    is_closed = _DOLLAR.sub("x", code).endswith((";", "}", ":"))
    return f"{{ {numbered}{'' if is_closed else ';'} }}"
