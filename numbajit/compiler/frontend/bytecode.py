"""Reads a code object as blocks of statements, and refuses Python that kernels cannot run.

The result depends on the code alone: globals, closures and defaults are looked up later.
"""

from __future__ import annotations

import dis
import functools
import inspect
import linecache
import re
from types import CodeType
from typing import Any, NamedTuple

from numbajit.compiler.frontend import elections, stack_machine
from numbajit.compiler.frontend.control_flow import ControlFlow
from numbajit.compiler.frontend.tail_merging import rejoined
from numbajit.compiler.numba_bridge.interpreter import FORMAT_WITH_SPEC, translate
from numbajit.errors import Location, error, is_ours

LIST_ADVICE = (
    "Kernels cannot use lists. Use a tuple, or jit.local_memory(shape, dtype) for values that "
    "change."
)
DICT_ADVICE = "Kernels cannot use dicts, sets or **kwargs. Use a tuple or an array."
_NO_HANDLERS = "Kernels cannot use 'try' or 'with'. Test for the condition with 'if' instead."
_NO_GENERATORS = "Kernels cannot use generators or comprehensions. Write a 'for' loop."
_NO_PATTERNS = "Kernels can 'match' only literals. Unpack the value, and test it with 'if'."
_NO_CAUSES = "Kernels cannot use 'raise ... from'. Leave out the 'from'."
_REWRITTEN_ASSERT = (
    "pytest has rewritten this 'assert' into code that kernels cannot run. Write 'if not ...: "
    "raise AssertionError', or put PYTEST_DONT_REWRITE in the module's docstring."
)
_UNSUPPORTED_OPCODES = {
    **dict.fromkeys(("PUSH_EXC_INFO", "BEFORE_WITH", "LOAD_SPECIAL"), _NO_HANDLERS),
    **dict.fromkeys(("DICT_MERGE", "DICT_UPDATE", "MAP_ADD", "BUILD_SET"), DICT_ADVICE),
    **dict.fromkeys(("MATCH_SEQUENCE", "MATCH_MAPPING", "MATCH_CLASS"), _NO_PATTERNS),
    "DELETE_DEREF": "Kernels cannot 'del' a variable that an inner function uses. Remove it.",
    **dict.fromkeys(("RETURN_GENERATOR", "LOAD_FAST_AND_CLEAR"), _NO_GENERATORS),
    "IMPORT_NAME": "Kernels cannot import. Move the import outside the function.",
    "STORE_GLOBAL": "Kernels cannot assign to a global. Write the value to an array argument.",
    "LOAD_BUILD_CLASS": "Kernels cannot define classes. Use a tuple or a NamedTuple.",
    "UNPACK_EX": "Kernels cannot unpack into '*rest', which is a list. Slice the tuple instead.",
}
_DOING_NOTHING = "RESUME", "NOP", "RETURN_VALUE"
_LONGEST_EMPTY_CODE = 16
# In the argument of a FORMAT_VALUE.
_HAS_SPEC = 4


class Translation(NamedTuple):
    flow: ControlFlow
    # What Numba's lowering asks for.
    numba_ir: Any


def read(code: CodeType) -> Translation:
    return _read(code, code.co_filename)


# Code objects compare equal across files, so the file is part of the key.
@functools.lru_cache(maxsize=1024)
def _read(code: CodeType, filename: str) -> Translation:
    if not is_ours(filename):
        code = elections.as_conditions(code)
        _refuse_unsupported(code)
    try:
        blocks, numba_ir = translate(_with_plain_formats(rejoined(code)))
    except Exception as problem:  # Numba refuses bytecode with errors of many classes
        if is_ours(filename):
            message = f"Kernels cannot call {code.co_name}(). Call it outside the kernel."
            raise error(TypeError, message) from None
        reason = str(problem).strip().partition("\n")[0]
        where = Location(filename, code.co_firstlineno, code.co_name)
        raise error(TypeError, f"Kernels cannot run this Python: {reason}", [where]) from None
    return Translation(ControlFlow(blocks), numba_ir)


def read_all(code: CodeType) -> ControlFlow:
    """Read a dialect's code, which may use more of Python."""
    return _read_all(code, code.co_filename)


@functools.lru_cache(maxsize=1024)
def _read_all(code: CodeType, filename: str) -> ControlFlow:
    return stack_machine.read(code if code.co_exceptiontable else rejoined(code))


def is_empty(code: CodeType) -> bool:
    """Whether a `def` has only a docstring, `pass` or `...`, or else just returns None."""
    if code.co_name == "<lambda>" or len(code.co_code) > _LONGEST_EMPTY_CODE:
        return False
    return all(
        step.opname in _DOING_NOTHING or (step.opcode in dis.hasconst and step.argval is None)
        for step in dis.get_instructions(code)
    )


def _with_plain_formats(code: CodeType) -> CodeType:
    """Numba refuses to read an f-string's options, so respell them as instructions that it takes.

    A conversion, such as `!r`, is dropped: it makes no difference to a number.
    """
    rewritten = bytearray(code.co_code)
    for step in dis.get_instructions(code):
        has_spec = step.opname == "FORMAT_VALUE" and (step.arg or 0) & _HAS_SPEC
        if has_spec or step.opname == "FORMAT_WITH_SPEC":
            rewritten[step.offset : step.offset + 2] = dis.opmap["IS_OP"], FORMAT_WITH_SPEC
        elif step.opname == "FORMAT_VALUE":
            rewritten[step.offset + 1] = 0
        elif step.opname == "CONVERT_VALUE":
            rewritten[step.offset : step.offset + 2] = dis.opmap["NOP"], 0
    return code if rewritten == code.co_code else code.replace(co_code=bytes(rewritten))


def _refuse_unsupported(code: CodeType) -> None:
    line = code.co_firstlineno
    advice = DICT_ADVICE if code.co_flags & inspect.CO_VARKEYWORDS else None
    if code.co_name in ("<listcomp>", "<dictcomp>", "<setcomp>"):
        advice = _NO_GENERATORS
    protected = {entry.start for entry in dis.Bytecode(code).exception_entries}  # type: ignore[attr-defined]
    for instruction in dis.get_instructions(code):
        if advice:
            break
        line = (instruction.positions and instruction.positions.lineno) or line
        advice = _NO_HANDLERS if instruction.offset in protected else _objection_to(instruction)
    if advice:
        raise error(TypeError, advice, [Location(code.co_filename, line, code.co_name)])


def _objection_to(instruction: dis.Instruction) -> str | None:
    match instruction.opname, instruction.argval:
        case "RAISE_VARARGS", 2:
            return _NO_CAUSES
        case "LOAD_GLOBAL", "@pytest_ar" | "@py_builtins":
            return _REWRITTEN_ASSERT
    return _UNSUPPORTED_OPCODES.get(instruction.opname)


def says_return(code: CodeType) -> bool:
    """Whether an empty function spells out its `return None`. Its bytecode is that of `pass`."""
    *_, (_, _, line) = code.co_lines()
    return bool(re.search(r"(^|:)\s*return\b", linecache.getline(code.co_filename, line or 0)))
