"""Reads the user's code in a dialect, which has more of Python than Numba's reader takes.

That is handlers, generators, imports, and lists, sets and dicts. The statements are those of
`interpreter.py` and a few more. Place `n` of the stack is the variable `$n`.
"""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from numbajit.compiler.frontend.control_flow import Blocks, ControlFlow, Handler
from numbajit.compiler.numba_bridge.interpreter import GLOBAL, Statement
from numbajit.errors import Location, error

_SYMBOLS = "+ & // << @ * % | ** >> - / ^ < <= == != > >="
_NAMES = "add and_ floordiv lshift matmul mul mod or_ pow rshift sub truediv xor lt le eq ne gt ge"
_OPERATORS = {
    s: getattr(operator, n) for s, n in zip(_SYMBOLS.split(), _NAMES.split(), strict=True)
}
_UNARY = {"NEGATIVE": operator.neg, "POSITIVE": operator.pos, "INVERT": operator.invert}
_UNARY |= {"NOT": operator.not_}
_CONVERSIONS = None, str, repr, ascii
_IGNORED = {"RESUME", "NOP", "PRECALL", "MAKE_CELL", "COPY_FREE_VARS", "EXTENDED_ARG", "TO_BOOL"}
# The instructions that add to a container further down the stack: its method, and their operands.
_ADDING = {"LIST_APPEND": ("append", 1), "LIST_EXTEND": ("extend", 1), "SET_ADD": ("add", 1)}
_ADDING |= dict.fromkeys(("SET_UPDATE", "DICT_UPDATE", "DICT_MERGE"), ("update", 1))
_ADDING |= {"MAP_ADD": ("__setitem__", 2)}
_REFUSED = {
    "BEFORE_WITH": "use 'with'",
    "STORE_GLOBAL": "assign to a global",
    "DELETE_SUBSCR": "delete an item",
    "LOAD_BUILD_CLASS": "define a class",
    "GET_YIELD_FROM_ITER": "use 'yield from'",
    **dict.fromkeys(("MATCH_SEQUENCE", "MATCH_MAPPING", "MATCH_CLASS"), "'match' a structure"),
}
# What a place on the stack holds: a plain value; nothing; the value of a local or of a cell; the
# name of a method; the exception being handled; or the outer meaning of a comprehension's name.
_VALUE, _NULL, _LOCAL, _CELL, _METHOD, _HANDLED, _SHADOWED = range(7)


class _Place(NamedTuple):
    kind: int = _VALUE
    name: str = ""


def read(code: CodeType) -> ControlFlow:
    reader = _Reader(code)
    return ControlFlow(reader.blocks, reader.handlers)


class _Reader:
    def __init__(self, code: CodeType) -> None:
        self.code, self.line = code, code.co_firstlineno
        self.steps = list(dis.get_instructions(code))
        self.numbers = {step.offset: number for number, step in enumerate(self.steps)}
        self.entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        self.blocks: Blocks = {}
        self.handlers: dict[int, Handler] = {}
        self.stack: list[_Place] = []
        self.keyword_names: tuple[str, ...] = ()
        # The stack at the start of each block that is still to be read.
        self.waiting: dict[int, list[_Place]] = {}
        self.block = self.blocks[-1] = []
        count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & 12).bit_count()
        for name in code.co_varnames[:count]:
            self.add("arg", name, name=name)
        for name in code.co_varnames[count:]:
            self.add("declare", name)
        self.jump(0)
        while self.waiting:
            self.read_block(*self.waiting.popitem())

    def read_block(self, label: int, stack: list[_Place]) -> None:
        self.block = self.blocks[label] = []
        self.stack, self.label = stack, label
        if entry := self.handler_of(label):
            self.handlers[label] = Handler(
                self.numbers[entry.target], f"${entry.depth + entry.lasti}"
            )
            self.reach(
                self.handlers[label].label, stack[: entry.depth] + [_Place()] * (1 + entry.lasti)
            )
        for number in range(label, len(self.steps)):
            step = self.steps[number]
            if number > label and (step.is_jump_target or self.handler_of(number) != entry):
                return self.jump(number)
            self.line = (step.positions and step.positions.lineno) or self.line
            if step.opname == "FOR_ITER" and self.block:
                return self.jump(number)
            if self.translate(step, number + 1):
                return None
        return None

    def handler_of(self, number: int) -> Any:
        """The `except` or `finally` that guards a step. Python's own cleanups only raise again."""
        offset = self.steps[number].offset
        entry = next((each for each in self.entries if each.start <= offset < each.end), None)
        if (
            entry is None
            or self.steps[first := self.numbers[entry.target]].opname == "PUSH_EXC_INFO"
        ):
            return entry and entry._replace(start=0, end=0)
        last = next(n for n in range(first, len(self.steps)) if self.steps[n].opname == "RERAISE")
        return self.handler_of(last)

    def add(self, op: str, result: str | None = None, reads: Any = (), **fields: Any) -> None:
        fields.setdefault("successors", [])
        self.block.append(Statement(op=op, line=self.line, result=result, reads=[*reads], **fields))

    def push(self, op: str, reads: Any = (), place: _Place = _Place(), **fields: Any) -> None:  # noqa: B008
        self.add(op, f"${len(self.stack)}", reads, **fields)
        self.stack.append(place)

    def pop(self, count: int = 1) -> list[str]:
        del self.stack[(first := len(self.stack) - count) :]
        return [f"${first + at}" for at in range(count)]

    def apply(self, function: Any, operands: list[str]) -> None:
        self.push("apply", operands, function=function)

    def construct(self, name: str, operands: list[str], *constants: Any) -> None:
        self.push("construct", operands, name=name, constants=constants)

    def reach(self, label: int, stack: list[_Place]) -> int:
        if label not in self.blocks:
            self.waiting.setdefault(label, list(stack))
        return label

    def jump(self, label: int) -> None:
        # Which variable a value came from may differ from path to path.
        stack = self.stack
        if self.steps[label].is_jump_target and stack and stack[-1].kind in (_LOCAL, _CELL):
            stack = [*stack[:-1], _Place()]
        self.add("jump", target=label, successors=[self.reach(label, stack)])

    def branch(self, condition: str, if_true: int, if_false: int) -> bool:
        targets = [if_true, if_false]
        self.add("branch", None, [condition], cond=condition, truebr=if_true, falsebr=if_false)
        self.block[-1].successors = targets
        return True

    def refuse(self, action: str) -> Exception:
        where = Location(self.code.co_filename, self.line, self.code.co_name)
        return error(TypeError, f"A udf cannot {action}.", [where])

    def local(self, name: str) -> str:
        depth = self.stack.count(_Place(_SHADOWED, name))
        return f"{name}.{depth}" if depth else name

    def load(self, name: str) -> None:
        if name in (*self.code.co_cellvars, *self.code.co_freevars):
            self.push("const", value=None)  # an inner function finds its cells by name
        else:
            self.push("var", [name := self.local(name)], _Place(_LOCAL, name), name=name)

    def store(self, name: str) -> None:
        is_restored = self.stack[-1].kind == _SHADOWED
        [value] = self.pop()
        if not is_restored:
            if name in self.code.co_cellvars:
                raise self.refuse(f"use the name '{name}' both in and outside a comprehension")
            self.add("var", self.local(name), [value], name=value)

    def translate(self, step: dis.Instruction, following: int) -> bool:
        """Add a step's statements, and say whether they end the block."""
        name = step.opname
        if name in _IGNORED:
            return False
        if step.opcode in dis.hasjrel:
            return self.translate_jump(name, self.numbers[step.argval], following)
        if name in ("RETURN_VALUE", "RETURN_CONST"):
            if name == "RETURN_CONST":
                self.push("const", value=step.argval)
            self.add("cast", "$returned", value := self.pop(), value=value[0])
            self.add("return", None, ["$returned"], value="$returned")
            return True
        if name in ("RAISE_VARARGS", "RERAISE"):
            raised = self.pop(1 if name == "RERAISE" else step.argval)[:1]
            handled = [f"${at}" for at, place in enumerate(self.stack) if place.kind == _HANDLED]
            raised = raised or handled[-1:]
            self.add("raise", None, raised, exception=raised[0] if raised else None)
            return True
        parts: tuple[Callable[[dis.Instruction], bool], ...]
        parts = (
            self.translate_move,
            self.translate_operator,
            self.translate_build,
            self.translate_call,
        )
        if not any(part(step) for part in parts):
            raise self.refuse(_REFUSED.get(name, f"run this Python, which needs {name}"))
        return False

    def translate_jump(self, name: str, target: int, following: int) -> bool:
        if name == "FOR_ITER":
            iterator, before = f"${len(self.stack) - 1}", self.stack[:-1]
            self.add("iternext", "$unused", [iterator], value=iterator)
            self.push("pair_first")
            # From Python 3.12 on, the loop's end pops the iterator and an item.
            self.reach(target, self.stack if "END_FOR" in dis.opmap else before)
            return self.branch("$unused", self.reach(following, self.stack), target)
        if "_IF_" not in name:
            self.jump(target)
            return True
        if name.endswith("NONE"):
            self.push("const", value=None)
            self.apply(operator.is_not if "NOT" in name else operator.is_, self.pop(2))
        kept = [*self.stack[:-1], _Place()]
        [condition] = self.pop()
        self.reach(target, kept if name.endswith("OR_POP") else self.stack)
        labels = target, self.reach(following, self.stack)
        return self.branch(condition, *(labels[::-1] if "FALSE" in name else labels))

    def translate_move(self, step: dis.Instruction) -> bool:
        name, argument, top = step.opname, step.argval, len(self.stack) - 1
        match name:
            case "POP_TOP" | "POP_EXCEPT" | "END_FOR":
                self.pop(-dis.stack_effect(step.opcode))
            case "PUSH_NULL":
                self.stack.append(_Place(_NULL))
            case "COPY":
                source = top + 1 - argument
                self.push("var", [f"${source}"], self.stack[source], name=f"${source}")
            case "SWAP":
                low = top + 1 - argument
                for into, source in (
                    ("$swapped", f"${low}"),
                    (f"${low}", f"${top}"),
                    (f"${top}", "$swapped"),
                ):
                    self.add("var", into, [source], name=source)
                self.stack[low], self.stack[top] = self.stack[top], self.stack[low]
            case "LOAD_CONST" | "LOAD_ASSERTION_ERROR" | "RETURN_GENERATOR":
                self.push("const", value=AssertionError if "ASSERT" in name else argument)
            case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_CLOSURE":
                self.load(argument)
            case "STORE_FAST":
                self.store(argument)
            case "LOAD_FAST_LOAD_FAST" | "STORE_FAST_LOAD_FAST" | "STORE_FAST_STORE_FAST":
                for verb, variable in zip(name.split("_")[::2], argument, strict=True):
                    (self.load if verb == "LOAD" else self.store)(variable)
            case "LOAD_FAST_AND_CLEAR":
                if argument in self.code.co_cellvars and self.is_assigned(argument):
                    raise self.refuse(
                        f"use the name '{argument}' both in and outside a comprehension"
                    )
                self.stack.append(_Place(_SHADOWED, argument))
            case "DELETE_FAST":
                self.add("undef", self.local(argument))
            case "LOAD_GLOBAL":
                has_null, is_null_first = (step.arg or 0) & 1, "CALL_KW" not in dis.opmap
                self.stack += [_Place(_NULL)] * (has_null and is_null_first)
                self.push("global", name=argument, value=GLOBAL)
                self.stack += [_Place(_NULL)] * (has_null and not is_null_first)
            case "LOAD_DEREF":
                self.push("load_cell", place=_Place(_CELL, argument), name=argument)
            case "STORE_DEREF":
                self.add(
                    "store_cell", "$unused", value := self.pop(), name=argument, value=value[0]
                )
            case "PUSH_EXC_INFO":
                self.stack[top] = _Place(_HANDLED)
                self.push("var", [f"${top}"], name=f"${top}")
            case "IMPORT_NAME":
                self.push("import", self.pop(2), name=argument)
            case "IMPORT_FROM":
                self.push("getattr", [f"${top}"], value=f"${top}", attr=argument)
            case _:
                return False
        return True

    def is_assigned(self, name: str) -> bool:
        """Whether a cell has been given a value outside any comprehension."""
        return any(
            getattr(each, "name", None) == name and each.op in ("arg", "store_cell")
            for label, block in self.blocks.items()
            for each in block
            if label < 0 or not any(other.op == "change" and other.is_new for other in block)
        )

    def translate_operator(self, step: dis.Instruction) -> bool:
        name, top = step.opname, len(self.stack) - 1
        if name == "CALL_INTRINSIC_1":
            name = step.argrepr.removeprefix("INTRINSIC_")
        match name:
            case "BINARY_OP" if step.argrepr.endswith("="):
                receiver = self.receiver(top - 1)
                function = _OPERATORS[step.argrepr[:-1]]
                self.push("inplace", self.pop(2), function=function, receiver=receiver)
            case "BINARY_OP" | "COMPARE_OP":
                self.apply(
                    _OPERATORS[step.argrepr if name == "BINARY_OP" else step.argval], self.pop(2)
                )
            case "IS_OP":
                self.apply(operator.is_not if step.arg else operator.is_, self.pop(2))
            case "CONTAINS_OP":
                self.apply(operator.contains, self.pop(2)[::-1])
                if step.arg:
                    self.apply(operator.not_, self.pop())
            case "BINARY_SLICE" | "BINARY_SUBSCR":
                if name == "BINARY_SLICE":
                    self.apply(slice, self.pop(2))
                self.apply(operator.getitem, self.pop(2))
            case "STORE_SUBSCR":
                receiver, (value, owner, key) = self.receiver(top - 1), self.pop(3)
                self.change(None, receiver, "__setitem__", [owner, key, value])
            case "STORE_ATTR":
                receiver, (value, owner) = self.receiver(top), self.pop(2)
                self.add("const", "$name", value=step.argval)
                self.change(None, receiver, "_set_attribute", [owner, "$name", value])
            case "LIST_TO_TUPLE":
                self.apply(tuple, self.pop())
            case "CHECK_EXC_MATCH":
                self.push("matches", [f"${top - 1}", *self.pop()])
            case "YIELD_VALUE":
                self.push("yield", self.pop())
                # The consumer's answer says whether to stop.
                stop, go_on = (len(self.steps) + step.offset + at for at in (0, 1))
                self.branch(f"${top}", stop, go_on)
                self.block = self.blocks[stop] = []
                self.add("return", None, [f"${top}"], value=f"${top}")
                self.block = self.blocks[go_on] = []
                if self.label in self.handlers:
                    self.handlers[go_on] = self.handlers[self.label]
            case _ if name.removeprefix("UNARY_") in _UNARY:
                self.apply(_UNARY[name.removeprefix("UNARY_")], self.pop())
            case _:
                return False
        return True

    def receiver(self, position: int) -> tuple[str, bool] | None:
        """The variable that a place was loaded from, and whether that is a cell."""
        kind, name = self.stack[position]
        return (name, kind == _CELL) if kind in (_LOCAL, _CELL) else None

    def change(
        self, result: str | None, receiver: Any, method: str, operands: list[str], names: Any = ()
    ) -> None:
        """Call a method, which may give its owner's variable a new value."""
        local = [receiver[0]] if receiver and not receiver[1] else []
        is_new = bool(local) and local[0].startswith("$")
        fields = {"operands": operands, "keywords": names, "method": method, "is_new": is_new}
        self.add("change", result or "$unused", operands + local, receiver=receiver, **fields)

    def translate_build(self, step: dis.Instruction) -> bool:
        name, count, top = step.opname, step.arg or 0, len(self.stack) - 1
        match name:
            case "BUILD_TUPLE":
                self.push("build_tuple", items := self.pop(count), items=items)
            case "BUILD_SLICE":
                self.apply(slice, self.pop(count))
            case "BUILD_LIST" | "BUILD_SET" | "BUILD_MAP" | "BUILD_CONST_KEY_MAP":
                count = {"BUILD_MAP": 2 * count, "BUILD_CONST_KEY_MAP": count + 1}.get(name, count)
                self.push("build_tuple", items := self.pop(count), items=items)
                self.construct(name.removeprefix("BUILD_").lower(), self.pop())
            case _ if name in _ADDING:
                operands = self.pop(_ADDING[name][1])
                owner = f"${len(self.stack) - count}"
                self.change(None, (owner, False), _ADDING[name][0], [owner, *operands])
            case "UNPACK_SEQUENCE" | "UNPACK_EX":
                counts = (count,) if name == "UNPACK_SEQUENCE" else divmod(count, 256)[::-1]
                self.construct("unpack", self.pop(), *counts)
                self.add("var", "$unpacked", value := self.pop(), name=value[0])
                for index in reversed(range(sum(counts) + len(counts) - 1)):
                    self.push("static_getitem", ["$unpacked"], value="$unpacked", index=index)
            case "GET_ITER":
                self.push("getiter", value := self.pop(), value=value[0])
            case "FORMAT_VALUE" | "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC" | "CONVERT_VALUE":
                has_spec = name == "FORMAT_WITH_SPEC" or (name == "FORMAT_VALUE" and count & 4)
                if convert := _CONVERSIONS[count & 3]:
                    value = [f"${top - bool(has_spec)}"]
                    self.add("apply", value[0], value, function=convert)
                if name != "CONVERT_VALUE":
                    operands = self.pop(2 if has_spec else 1)
                    self.push("format", operands, fields=[(*operands, None)[:2]])
            case "BUILD_STRING":
                self.push("format", items := self.pop(count), fields=[(x, None) for x in items])
            case _:
                return False
        return True

    def translate_call(self, step: dis.Instruction) -> bool:
        name, count = step.opname, step.arg or 0
        match name:
            case "LOAD_METHOD" | "LOAD_ATTR":
                if dis.stack_effect(step.opcode, step.arg):  # the call will look the method up
                    self.stack.append(_Place(_METHOD, step.argval))
                else:
                    self.push("getattr", owner := self.pop(), value=owner[0], attr=step.argval)
            case "KW_NAMES":
                self.keyword_names = self.code.co_consts[count]
            case "CALL" | "CALL_KW":
                names, self.keyword_names = self.keyword_names, ()
                if name == "CALL_KW":
                    names = self.block[-1].value
                    self.pop()
                arguments, (kind, method) = self.pop(count), self.stack[-1]
                receiver, callee = self.receiver(len(self.stack) - 2), self.pop_callee()
                if kind == _METHOD:
                    self.change(f"${len(self.stack)}", receiver, method, callee + arguments, names)
                    self.stack.append(_Place())
                else:
                    self.push("call_with_names", callee + arguments, keywords=names)
            case "CALL_FUNCTION_EX":
                arguments = self.pop(1 + (count & 1))
                self.push("call_unpacked", self.pop_callee() + arguments)
            case "MAKE_FUNCTION":
                [code] = self.pop()
                given = {flag: self.pop()[0] for flag in (8, 4, 2, 1) if count & flag}
                self.add(
                    "make_function", code, [code], code=code, defaults=None, keyword_defaults=None
                )
                for flag, value in given.items():
                    self.add("set_function", code, [value, code], flag=flag)
                self.push("var", [code], name=code)
            case "SET_FUNCTION_ATTRIBUTE":
                self.push("set_function", self.pop(2), flag=count)
            case _:
                return False
        return True

    def pop_callee(self) -> list[str]:
        places = self.stack[-2:]
        pairs = zip(self.pop(2), places, strict=True)
        return [name for name, place in pairs if place.kind not in (_NULL, _METHOD)]
