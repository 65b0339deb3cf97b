"""Copies of code in which each instruction that could touch the outside world calls a hook.

A hook is called by subscripting a constant, `site[operand]`, which every Python spells alike. The
copy keeps its file and lines, so tracebacks, debuggers and coverage see the original.
"""

from __future__ import annotations

import dis
import inspect
import operator
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from numbajit.memo import remember
from numbajit.tracing.observation import attributes, loops, operators, tripwire
from numbajit.tracing.observation.assembly import Detachable, Opcode, rewritten
from numbajit.tracing.observation.loop_analysis import loops_of
from numbajit.tracing.observation.observer import ACTIVE, Observer

_MOST_CODES = 4096
_COPIES: dict[int, tuple[CodeType, CodeType]] = {}
# It stands where Python would push NULL for a call, as no tuple can hold that.
_NULL = object()
_NULL_IS_ON_TOP = sys.version_info >= (3, 13)
_POP, _SWAP, _COPY = Opcode("POP_TOP"), Opcode("SWAP", 2), Opcode("COPY", 1)

_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"}
_ARITHMETIC |= {"**": "pow", "@": "matmul", "<<": "lshift", ">>": "rshift", "&": "and", "|": "or"}
_ARITHMETIC |= {"^": "xor"}
_BY_SYMBOL = {
    symbol: getattr(operator, f"__{name}__")
    for symbol, name in {
        **_ARITHMETIC,
        **{f"{symbol}=": f"i{name}" for symbol, name in _ARITHMETIC.items()},
        "<": "lt",
        "<=": "le",
        "==": "eq",
        "!=": "ne",
        ">": "gt",
        ">=": "ge",
    }.items()
}
# Each with its function, and how many operands it takes.
_OPERATORS: dict[str, tuple[Callable[..., Any], int]] = {
    "BINARY_SUBSCR": (operator.getitem, 2),
    "UNARY_NEGATIVE": (operator.neg, 1),
    "UNARY_INVERT": (operator.invert, 1),
    "UNARY_POSITIVE": (operator.pos, 1),
    "INTRINSIC_UNARY_POSITIVE": (operator.pos, 1),
    "FORMAT_SIMPLE": (format, 1),
    "FORMAT_WITH_SPEC": (format, 2),
}
# Each of these runs as it is, on what a hook makes of its operand.
_FILTERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND"),
        operators.iterable,
    ),
    "SET_UPDATE": operators.iterable,
    **dict.fromkeys(
        ("DICT_UPDATE", "DICT_MERGE", "MATCH_MAPPING", "MATCH_SEQUENCE"), operators.unpacked
    ),
}
_MAKERS = {"BUILD_LIST", "BUILD_SET", "BUILD_MAP", "BUILD_CONST_KEY_MAP", "MAKE_FUNCTION"}
_ACCESSES = "LOAD", "STORE", "DELETE"


class _Site:
    __slots__ = ("_detail", "_hook", "_literals")

    def __init__(self, hook: Callable[..., Any], detail: Any, literals: frozenset[int]) -> None:
        self._hook, self._detail, self._literals = hook, detail, literals

    def __getitem__(self, operand: Any) -> Any:
        observer = ACTIVE.get()
        observer.literals = self._literals
        return self._hook(observer, operand, self._detail)


def instrumented(code: CodeType) -> CodeType:
    """Functions that the code defines are left as they are, until they are called."""
    if (known := _COPIES.get(id(code))) is None:
        rewriter = _Rewriter(code)
        copy = rewritten(code, rewriter.expand, rewriter.constants, rewriter.loop_heads())
        known = code, tripwire.armed(copy)
        remember(_COPIES, id(code), known, _MOST_CODES)
    return known[1]


class _Rewriter:
    def __init__(self, code: CodeType) -> None:
        self._code, self.constants = code, list(code.co_consts)
        self._literals = frozenset(map(id, code.co_consts))
        self._has_started = False
        # What the instructions before a call have said of it.
        self._keywords: tuple[str, ...] = ()
        self._cells: list[int] = []

    def _constant(self, value: Any) -> Opcode:
        self.constants.append(value)
        return Opcode("LOAD_CONST", len(self.constants) - 1)

    def _hook(self, hook: Callable[..., Any], detail: Any = None, count: int = 0) -> list[Opcode]:
        """Replace the top of the stack, or a tuple of the top `count`, by a hook's result."""
        site = self._constant(_Site(hook, detail, self._literals))
        return [Opcode("BUILD_TUPLE", count)] * bool(count) + [site, _SWAP, Opcode("BINARY_SUBSCR")]

    def _made(self, local: int) -> list[Opcode]:
        return [Opcode("LOAD_FAST", local), *self._hook(_made), _POP]

    def loop_heads(self) -> dict[int, Detachable]:
        """Before each turn of a loop, a hook may have the rest of the loop run as it is."""
        heads = {}
        for loop in loops_of(self._code):
            test = [*self._hook(loops.turn, loop), Opcode("UNPACK_SEQUENCE", 2)]
            if not loop.has_iterator:
                test = [self._constant(None), *test, _SWAP, _POP]
            heads[loop.start] = Detachable(loop.end, test)
        return heads

    def expand(self, instruction: dis.Instruction) -> list[Opcode]:
        own = Opcode.of(instruction)
        name = instruction.argrepr if own.name == "CALL_INTRINSIC_1" else own.name
        if name in _OPERATORS:
            return self._hook(operators.operate, *_OPERATORS[name])
        if name in _FILTERS:
            # A generator expression is handed its iterator, and may ask that for one again.
            return [*self._hook(_FILTERS[name]), own, *self._hook(_made) * (name == "GET_ITER")]
        if name in _MAKERS:
            return [own, *self._hook(_made)]
        for part in (self._entry, self._variable, self._attribute, self._operator, self._call):
            if (found := part(instruction, own)) is not None:
                return found
        return [own]

    def _entry(self, instruction: dis.Instruction, own: Opcode) -> list[Opcode] | None:
        """A call makes its own cells and its own dict of keywords."""
        code = self._code
        if own.name == "MAKE_CELL":
            self._cells.append(own.argument)
            return [own, *self._made(own.argument)] if self._has_started else None
        if own.name != "RESUME" or self._has_started:
            return None
        self._has_started = True
        made = [each for cell in self._cells for each in self._made(cell)]
        if code.co_flags & inspect.CO_VARKEYWORDS:
            last = code.co_argcount + code.co_kwonlyargcount
            last += bool(code.co_flags & inspect.CO_VARARGS)
            load = Opcode("LOAD_DEREF" if last in self._cells else "LOAD_FAST", last)
            made += [load, *self._hook(_made), _POP]
        return [own, *made]

    def _variable(self, instruction: dis.Instruction, own: Opcode) -> list[Opcode] | None:
        access, _, place = own.name.partition("_")
        name = instruction.argval
        if access not in _ACCESSES or place not in ("GLOBAL", "DEREF"):
            return None
        holder = Opcode("LOAD_FAST", own.argument) if place == "DEREF" else self._constant(None)
        if access == "STORE":
            return [holder, *self._hook(attributes.store_variable, name, 2), own]
        if access == "DELETE":
            return [holder, *self._hook(attributes.delete_variable, name), _POP, own]
        null = [self._constant(_NULL)] if place == "GLOBAL" and own.argument & 1 else []
        load = own._replace(argument=own.argument - len(null))
        hook = attributes.load_cell if place == "DEREF" else attributes.load_global
        # The hook comes first, so that a name's absence is seen too.
        loaded = [holder, *self._hook(hook, name), _POP, load]
        return loaded + null if _NULL_IS_ON_TOP else null + loaded

    def _attribute(self, instruction: dis.Instruction, own: Opcode) -> list[Opcode] | None:
        name, is_method = instruction.argval, own.name == "LOAD_METHOD"
        match own.name:
            case "LOAD_ATTR" | "LOAD_METHOD":
                is_method |= sys.version_info >= (3, 12) and bool(own.argument & 1)
                found = self._hook(attributes.load, name)
            case "LOAD_SUPER_ATTR":
                is_method = bool(own.argument & 1)
                found = [*self._hook(_super, None, 3), *self._hook(attributes.load, name)]
            case "STORE_ATTR":
                return [*self._hook(_store_attribute, name, 2), _POP]
            case "DELETE_ATTR":
                return [*self._hook(attributes.delete, name), _POP]
            case "IMPORT_NAME":
                return [own, *self._hook(attributes.imported)]
            case "IMPORT_FROM":
                return [*self._hook(attributes.imported, name), own]
            case "MATCH_CLASS":
                matching = self._hook(attributes.matched, own.argument, 3)
                return [*matching, Opcode("UNPACK_SEQUENCE", 3), own]
            case _:
                return None
        return found + [self._constant(_NULL)] * is_method

    def _operator(self, instruction: dis.Instruction, own: Opcode) -> list[Opcode] | None:
        name, argument, target = own
        if name in ("TO_BOOL", "UNARY_NOT") or name.endswith(("_IF_TRUE", "_IF_FALSE")):
            # Where TO_BOOL exists, the others are given a bool.
            is_first = name == "TO_BOOL" or "TO_BOOL" not in dis.opmap
            return [*self._hook(operators.truth), own] if is_first else None
        match name:
            case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP":
                jump = Opcode(f"POP_JUMP_FORWARD_IF_{name.split('_')[2]}", 0, target)
                return [_COPY, *self._hook(operators.truth), jump, _POP]
            case "BINARY_OP":
                return self._hook(operators.operate, _BY_SYMBOL[instruction.argrepr], 2)
            case "COMPARE_OP":
                compared = self._hook(operators.operate, _BY_SYMBOL[instruction.argval], 2)
                is_tested = instruction.argrepr.startswith("bool")
                return compared + self._hook(operators.truth) * is_tested
            case "CONTAINS_OP":
                return self._hook(_contains, bool(argument), 2)
            case "IS_OP":
                return self._hook(operators.identical, bool(argument), 2)
            case "BINARY_SLICE":
                return [
                    Opcode("BUILD_SLICE", 2),
                    *self._hook(operators.operate, operator.getitem, 2),
                ]
            case "STORE_SLICE" | "STORE_SUBSCR":
                key = [Opcode("BUILD_SLICE", 2)] * (name == "STORE_SLICE")
                return [*key, *self._hook(_store_item, None, 3), _POP]
            case "DELETE_SUBSCR":
                return [*self._hook(operators.operate, operator.delitem, 2), _POP]
            case "CONVERT_VALUE":
                return self._hook(operators.operate, (str, repr, ascii)[argument - 1], 1)
            case "FORMAT_VALUE":
                conversion = (None, str, repr, ascii)[argument & 3]
                return self._hook(_formatted, conversion, 1 + bool(argument & 4))
            case "BEFORE_WITH":
                return [*self._hook(operators.entered), Opcode("UNPACK_SEQUENCE", 2)]
        return None

    def _call(self, instruction: dis.Instruction, own: Opcode) -> list[Opcode] | None:
        """The hook only chooses what to call, so that the caller's frame is still the user's."""
        match own.name:
            case "PUSH_NULL":
                return [self._constant(_NULL)]
            case "PRECALL":
                return []
            case "KW_NAMES":
                self._keywords = self._code.co_consts[own.argument]
                return []
            case "CALL":
                chosen = self._hook(_called, self._keywords, own.argument + 2)
                self._keywords = ()
            case "CALL_KW":
                chosen = self._hook(_called, None, own.argument + 3)
            case "CALL_FUNCTION_EX":
                chosen = self._hook(_called_with_stars, None, 3 + (own.argument & 1))
            case _:
                return None
        spread = [Opcode("PUSH_NULL"), _SWAP, Opcode("UNPACK_SEQUENCE", 3)]
        above = [Opcode("SWAP", depth) for depth in (4, 3, 4)] * _NULL_IS_ON_TOP
        return [*chosen, *spread, *above, Opcode("CALL_FUNCTION_EX", 1), *self._hook(_returned)]


def _made(observer: Observer, value: Any, _: None) -> Any:
    observer.fresh.add(id(value))
    return value


def _returned(observer: Observer, result: Any, _: None) -> Any:
    return result if observer.on_return is None else observer.returned(result)


def _super(observer: Observer, operands: tuple[Any, ...], _: None) -> Any:
    return operands[0](*operands[1:])


def _store_attribute(observer: Observer, operands: tuple[Any, Any], name: str) -> None:
    attributes.store(observer, operands[1], name, operands[0])


def _store_item(observer: Observer, operands: tuple[Any, Any, Any], _: None) -> None:
    value, container, key = operands
    operators.operate(observer, (container, key, value), operator.setitem)


def _contains(observer: Observer, operands: tuple[Any, Any], is_negated: bool) -> bool:
    found = operators.operate(observer, operands[::-1], operator.contains)
    return operators.truth(observer, found) != is_negated


def _formatted(observer: Observer, operands: tuple[Any, ...], conversion: Any) -> Any:
    if conversion:
        operands = operators.operate(observer, operands[:1], conversion), *operands[1:]
    return operators.operate(observer, operands, format)


def _called(observer: Observer, stack: tuple[Any, ...], keywords: Any) -> tuple[Any, ...]:
    """Without `keywords`, their names are on top of the stack."""
    function = stack[stack[0] is _NULL]
    args = stack[2:] if stack[0] is _NULL or stack[1] is _NULL else stack[1:]
    if keywords is None:
        args, keywords = args[:-1], args[-1]
    if not keywords:
        return observer.resolve(observer, function, args, {})[::-1]
    split = len(args) - len(keywords)
    kwargs = dict(zip(keywords, args[split:], strict=True))
    return observer.resolve(observer, function, args[:split], kwargs)[::-1]


def _called_with_stars(observer: Observer, stack: tuple[Any, ...], _: None) -> tuple[Any, ...]:
    args, kwargs = tuple(operators.iterable(observer, stack[2])), dict(*stack[3:])
    return observer.resolve(observer, stack[stack[0] is _NULL], args, kwargs)[::-1]
