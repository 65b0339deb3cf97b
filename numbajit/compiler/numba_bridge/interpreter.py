"""Numba's bytecode interpreter, which turns the stack machine's code into blocks of statements."""

from __future__ import annotations

from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

from numbajit.compiler.numba_bridge.numba_cuda import (
    bytecode,
    compiler,
    controlflow,
    ir,
    replaced,
)

# Stands for the value of a global, which is looked up by name when the code runs.
GLOBAL = object()
# The argument of an IS_OP that stands for formatting a value with a specification.
FORMAT_WITH_SPEC = 2


class Statement(SimpleNamespace):
    """The fields of one of Numba's statements or expressions, with each variable as its name."""

    # The kind of expression that is assigned, or else of statement.
    op: str
    line: int
    # The variable that it assigns, if any. Temporaries start with $.
    result: str | None
    reads: list[str]
    # The labels of the blocks that it jumps to.
    successors: list[int]


class _Interpreter(compiler.CUDABytecodeInterpreter):
    """Translates literally. Numba's own renaming and copy propagation break `nonlocal`."""

    def interpret(self, code: Any) -> Any:
        """Numba's own also finds post-dominators, in quadratic time, which only renaming needs."""
        with replaced(controlflow.CFGraph, "backbone", lambda graph: set()):
            return super().interpret(code)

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


def translate(code: CodeType) -> tuple[dict[int, list[Statement]], Any]:
    """The blocks by their labels, and Numba's own form of them, which its lowering asks for."""
    identity = bytecode.FunctionIdentity.from_function(bare_function(code))
    function_ir = _Interpreter(identity).interpret(bytecode.ByteCode(identity))
    blocks = {label: [*map(_statement, block.body)] for label, block in function_ir.blocks.items()}
    return blocks, function_ir


def _statement(node: Any) -> Statement:
    reads = []

    def plain(field: Any) -> Any:
        if isinstance(field, ir.Var):
            reads.append(field.name)
            return field.name
        return [*map(plain, field)] if isinstance(field, list | tuple) else field

    line, result = node.loc.line, None
    if isinstance(node, ir.Assign):
        result, node = node.target.name, node.value
    op = node.op if isinstance(node, ir.Expr) else type(node).__name__.lower()
    fields = node._kws if isinstance(node, ir.Expr) else vars(node)
    if isinstance(node, ir.Var):
        fields = {"name": plain(node)}
    elif not isinstance(node, ir.Const | ir.Global):
        fields = {name: plain(field) for name, field in fields.items()}
    successors = node.get_targets() if isinstance(node, ir.Terminator) else []
    return Statement(**fields, op=op, line=line, result=result, reads=reads, successors=successors)
