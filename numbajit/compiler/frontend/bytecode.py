"""Numba's reading of a code object, with its loops and live variables.

The result depends on the code alone: globals, closures and defaults are looked up later.
"""

from __future__ import annotations

import dis
import functools
import inspect
from collections import Counter
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from numbajit.compiler.frontend.tail_merging import rejoined
from numbajit.compiler.frontend.text import FORMAT_WITH_SPEC, with_plain_formats
from numbajit.compiler.numba_bridge.numba_cuda import analysis, bytecode, compiler, ir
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
# Stands for the value of a global, which is looked up by name when the code runs.
GLOBAL = object()


class Loop(NamedTuple):
    blocks: list[int]
    assigned: frozenset[str]
    # The variable that holds a `for` loop's iterator.
    iterator: str | None


class Body(NamedTuple):
    function_ir: Any
    # The labels of the blocks, each after all that lead to it other than by a back edge.
    order: list[int]
    loops: dict[int, Loop]
    live: dict[int, set[str]]


class _Interpreter(compiler.CUDABytecodeInterpreter):
    """Translates literally. Numba's own renaming and copy propagation break `nonlocal`."""

    def store(self, value: Any, name: str, redefine: bool = False) -> Any:
        scope = self.current_scope
        target = (scope.redefine if redefine else scope.get_or_define)(name, loc=self.loc)
        self.current_block.append(ir.Assign(value=value, target=target, loc=self.loc))
        self.definitions[target.name].append(value)
        return target

    def get(self, name: str) -> Any:
        return self.current_scope.get_or_define(name, loc=self.loc)

    def get_global_value(self, name: str) -> Any:
        return GLOBAL

    def post_process(self, peepholes: Any, func_ir: Any) -> Any:
        return func_ir

    def _remove_unused_temporaries(self) -> None:
        pass

    def _cell_name(self, inst: Any) -> str:
        return str(self.func_id.code._varname_from_oparg(inst.arg))

    def op_LOAD_DEREF(self, inst: Any, res: str) -> None:
        self.store(ir.Expr("load_cell", self.loc, name=self._cell_name(inst)), res)

    def op_STORE_DEREF(self, inst: Any, value: str) -> None:
        name = self._cell_name(inst)
        self.store(ir.Expr("store_cell", self.loc, name=name, value=self.get(value)), "$unused")

    def op_LOAD_CLOSURE(self, inst: Any, res: str) -> None:
        # An inner function finds its cells by name.
        self.store(ir.Const(None, self.loc), res)

    def op_LOAD_FAST(self, inst: Any, res: str, as_load_deref: bool = False) -> None:
        name = self._cell_name(inst)
        if name in self.code_cellvars or name in self.code_freevars:
            self.op_LOAD_CLOSURE(inst, res)  # how Python 3.13 spells it
        else:
            self.store(self.get(name), res)

    def op_DELETE_FAST(self, inst: Any) -> None:
        self.store(ir.Expr.undef(self.loc), self.code_locals[inst.arg])

    def _format(self, fields: list[tuple[str, str | None]], res: str) -> None:
        pairs = [(self.get(value), spec and self.get(spec)) for value, spec in fields]
        self.store(ir.Expr("format", self.loc, fields=pairs), res)

    def op_FORMAT_VALUE(self, inst: Any, value: str, res: str, **_: Any) -> None:
        self._format([(value, None)], res)

    op_FORMAT_SIMPLE = op_FORMAT_VALUE

    def op_BUILD_STRING(self, inst: Any, strings: list[str], tmps: list[str]) -> None:
        self._format([(string, None) for string in strings], tmps[-1])

    def op_IS_OP(self, inst: Any, lhs: str, rhs: str, res: str) -> None:
        if inst.arg == FORMAT_WITH_SPEC:
            self._format([(lhs, rhs)], res)
        else:
            super().op_IS_OP(inst, lhs, rhs, res)

    # Python builds `(*a, b)` and `f(*a, b)` through a temporary list.

    def op_LIST_EXTEND(self, inst: Any, target: str, value: str, **_: str) -> None:
        self.store(ir.Expr("extend", self.loc, list=self.get(target), more=self.get(value)), target)

    def op_LIST_APPEND(self, inst: Any, target: str, value: str, appendvar: str, res: str) -> None:
        self.store(ir.Expr.build_tuple([self.get(value)], self.loc), appendvar)
        self.op_LIST_EXTEND(inst, target, appendvar)

    def op_LIST_TO_TUPLE(self, inst: Any, const_list: str, res: str) -> None:
        self.store(ir.Expr("list_to_tuple", self.loc, list=self.get(const_list)), res)

    # Python passes `f(*a, key=b)` and an inner function's keyword defaults through a dict.

    def op_BUILD_MAP(self, inst: Any, items: list[tuple[str, str]], size: int, res: str) -> None:
        keys = ir.Expr.build_tuple([self.get(key) for key, _ in items], self.loc)
        self.store(keys, f"{res}_keys")
        self.op_BUILD_CONST_KEY_MAP(inst, f"{res}_keys", [value for _, value in items], res)

    def op_BUILD_CONST_KEY_MAP(
        self, inst: Any, keys: str, values: list[str], res: str, **_: Any
    ) -> None:
        items = [*map(self.get, values)]
        self.store(ir.Expr("build_dict", self.loc, keys=self.get(keys), items=items), res)

    def op_MAKE_FUNCTION(
        self, inst: Any, code: str, kwdefaults: str | None, defaults: str | None, res: str, **_: Any
    ) -> None:
        made = ir.Expr(
            "make_function",
            self.loc,
            code=self.get(code),
            defaults=defaults and self.get(defaults),
            keyword_defaults=kwdefaults and self.get(kwdefaults),
        )
        self.store(made, res)


def bare_function(code: CodeType, defaults: tuple[Any, ...] = ()) -> FunctionType:
    """A function with this code, but no globals or closure values."""
    cells = tuple(CellType(None) for _ in code.co_freevars)
    return FunctionType(code, {"__name__": "numbajit"}, argdefs=defaults, closure=cells)


def read(code: CodeType) -> Body:
    return _read(code, code.co_filename)


# Code objects compare equal across files, so the file is part of the key.
@functools.lru_cache(maxsize=1024)
def _read(code: CodeType, filename: str) -> Body:
    if not is_ours(filename):
        _refuse_unsupported(code)
    identity = bytecode.FunctionIdentity.from_function(
        bare_function(with_plain_formats(rejoined(code)))
    )
    try:
        function_ir = _Interpreter(identity).interpret(bytecode.ByteCode(identity))
    except Exception as problem:  # Numba refuses bytecode with errors of many classes
        if is_ours(filename):
            message = f"Kernels cannot call {code.co_name}(). Call it outside the kernel."
            raise error(TypeError, message) from None
        reason = str(problem).strip().partition("\n")[0]
        where = Location(filename, code.co_firstlineno, code.co_name)
        raise error(TypeError, f"Kernels cannot run this Python: {reason}", [where]) from None
    blocks = function_ir.blocks
    _join_split_headers(blocks)
    graph = analysis.compute_cfg_from_blocks(blocks)
    uses = analysis.compute_use_defs(blocks)
    order = list(graph.topo_order())
    loops = {}
    for header, loop in graph.loops().items():
        loops[header] = Loop(
            blocks=[label for label in order if label in loop.body],
            assigned=frozenset().union(*(uses.defmap[label] for label in loop.body)),
            iterator=_iterator_of(blocks[header]),
        )
    # A `for` loop whose body always leaves it has no back edge, but still steps its iterator.
    for label, block in blocks.items():
        if label not in loops and (iterator := _iterator_of(block)):
            loops[label] = Loop([label], frozenset(), iterator)
    live = analysis.compute_live_map(graph, blocks, uses.usemap, uses.defmap)
    return Body(function_ir, order, loops, live)


def _join_split_headers(blocks: dict[int, Any]) -> None:
    """A long `for` loop starts with an EXTENDED_ARG, of which Numba makes a block of its own."""
    entries = Counter(
        target for block in blocks.values() for target in block.terminator.get_targets()
    )
    for label in sorted(blocks, reverse=True):
        end = blocks[label].terminator
        if (
            isinstance(end, ir.Jump)
            and entries[end.target] == 1
            and _iterator_of(blocks[end.target])
            and entries[label] > 1
            and all(isinstance(step.value, ir.Var) for step in blocks[label].body[:-1])
        ):
            blocks[label].body[-1:] = blocks.pop(end.target).body


def _iterator_of(block: Any) -> str | None:
    """The variable that holds the iterator when a `for` loop's header begins."""
    name = None
    for statement in reversed(block.body[:-1]):
        source: Any = getattr(statement, "value", None)
        if getattr(source, "op", None) == "iternext":
            name = source.value.name
        elif name and isinstance(statement, ir.Assign) and statement.target.name == name:
            name = source.name
    return name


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
