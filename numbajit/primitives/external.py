"""Functions for kernels whose code for the GPU is PTX or C++."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from numbajit.errors import caller, error, plural
from numbajit.primitives.base import DeviceFunction, in_kernel
from numbajit.primitives.prototypes import Parameter, Prototype, parse

_DOLLAR = re.compile(r"\$(?:(\d+)|\{(\d+)\}|\$?)")
_ARCH = re.compile(r"sm_\d{2,3}a?")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


class Snippet(NamedTuple):
    # As LLVM takes it: the operands count from 0 whether there is a result or not.
    text: str
    pure: bool
    # This many of the first results start out as the first arguments, in the same registers.
    tied: int = 0
    # The architectures that have it, as `require_arch` takes them.
    arch: str | None = None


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
    text: str,
    signature: str,
    *,
    cpu: Callable[..., Any] | None = None,
    pure: bool = False,
    tied: int = 0,
    arch: str | None = None,
) -> Callable[..., Any]:
    """Make a function for kernels from PTX, in which `$0` is the result and `$1`... the arguments.

    `signature` reads like "int32(int32, float32)". `cpu` is a Python function that runs instead on
    the CPU. The compiler may drop, merge or move the calls of a `pure` snippet.

    Several results, as in "(int32, int32)(int64)", are numbered before the arguments. The first
    `tied` of them start out as the first arguments. `arch` is the oldest GPU that has the
    instruction, such as "sm_80", or the only one, such as "sm_90a".
    """
    prototype = parse(signature, has_several_results=True)
    pairs = zip(prototype.results, prototype.parameters, strict=False)
    matches = [each == Parameter(result) for result, each in pairs]
    if type(tied) is not int or not 0 <= tied <= len(matches) or not all(matches[:tied]):
        message = f"tied={tied!r} must count first results that have the first arguments' types."
        raise error(ValueError, message, caller())
    if arch is not None and not (isinstance(arch, str) and _ARCH.fullmatch(arch)):
        raise error(ValueError, f"arch must name a GPU, like 'sm_90', got {arch!r}.", caller())
    if not (isinstance(text, str) and (code := _COMMENT.sub(" ", text).strip()) and code.isascii()):
        raise error(ValueError, f"Expected PTX instructions in ASCII, got {text!r}.", caller())
    writes = any(each.is_pointer and not each.is_const for each in prototype.parameters)
    if pure and (prototype.result is None or writes):
        message = "A pure snippet does nothing but give a result. Its pointers must be const."
        raise error(ValueError, message, caller())
    name = f"inline_ptx({code.splitlines()[0][:40]!r})"
    snippet = Snippet(_for_llvm(code, prototype, tied), pure, tied, arch)
    return ExternalFunction.of(name, prototype, snippet, cpu)


def _for_llvm(code: str, prototype: Prototype, tied: int) -> str:
    """LLVM aborts the process on an operand that does not exist, so each is checked here."""
    count, results = len(prototype.parameters), len(prototype.results)
    first, used = int(not results), set()

    def operand(match: re.Match[str]) -> str:
        if (digits := match[1] or match[2]) is None:
            return "$$"
        if not first <= (number := int(digits)) < first + results + count:
            has = plural(count, "argument") if number else "no result"
            raise error(
                ValueError, f"The PTX uses ${number}, but its signature has {has}.", caller()
            )
        used.add(number)
        return f"${{{number - first}}}"

    if percent := re.search(r"%(\d+)", code):
        raise error(ValueError, f"Write the operand {percent[0]} as ${percent[1]}.", caller())
    numbered = _DOLLAR.sub(operand, code)
    if unwritten := set(range(tied, results)) - used:
        raise error(ValueError, f"The PTX never writes ${min(unwritten)}, a result.", caller())
    # The braces let a kernel hold its registers and labels twice.
    is_closed = _DOLLAR.sub("x", code).endswith((";", "}", ":"))
    return f"{{ {numbered}{'' if is_closed else ';'} }}"
