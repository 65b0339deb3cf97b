"""Evaluates the straight-line statements of one call."""

from __future__ import annotations

import builtins
import difflib
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numbajit.artifact import Site
from numbajit.compiler.frontend import (
    bytecode,
    constructs,
    exceptions,
    iteration,
    text,
    unions,
    updates,
)
from numbajit.compiler.frontend.pruning import Pruning
from numbajit.compiler.frontend.values import (
    NONE,
    Array,
    Cell,
    Constant,
    Environment,
    Function,
    Partial,
    Tuple,
    UnrolledRange,
    Unusable,
    Value,
    constant,
    describe,
    is_array_like,
    is_number,
    is_record,
    is_tuple,
    known,
)
from numbajit.compiler.ir.graph import Block
from numbajit.compiler.numba_bridge.interpreter import GLOBAL, Statement
from numbajit.errors import Error, error, is_ours

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator


class Frame:
    def __init__(
        self,
        evaluator: Evaluator,
        function: Function,
        arguments: Sequence[Value],
        consumer: Value | None,
    ) -> None:
        code = function.code
        self.evaluator: Evaluator = evaluator
        self.function = function
        self.is_users = not is_ours(code.co_filename)
        self.is_in_macro = False
        self.line = code.co_firstlineno
        # Parts of a dialect are written in it, and their modules say so.
        self.follows_dialect = bool(evaluator.dialect) and (
            self.is_users or "FOLLOWS_DIALECT" in function.namespace
        )
        self.body = bytecode.read_all(code) if self.follows_dialect else bytecode.read(code).flow
        self.consumer = consumer
        # Inside a `try`: the open blocks that have raised, each with its variables.
        self.thrown: list[tuple[Block, Environment]] | None = None
        # Whatever this call's handlers may get.
        self.caught: list[Site] = []
        self.locals: dict[str, Value] = {}
        # The current item of the `for` loop whose header is running.
        self.item: Value = NONE
        # For the iterators over a `range(..., unroll=)`.
        self.unroll_counts: dict[Cell, int] = {}
        self.loops = constructs.Loops()
        # Only for the code that has Numba's types.
        self.pruning: Pruning | None = None
        self._arguments = dict(zip(code.co_varnames, arguments, strict=False))
        self.cells = dict(function.cells)
        for name in code.co_cellvars:
            self.cells[name] = cell = Cell(name)
            if name in self._arguments:
                evaluator.cells[cell] = self._arguments[name]
        if self.is_users:
            evaluator.builder.note_values(code, None, self._arguments)

    def execute(self, statements: Sequence[Statement]) -> None:
        variables = self.locals
        for statement in statements:
            self.line = statement.line or self.line
            if name := statement.result:
                if (value := _EVALUATE[statement.op](self, statement)) is None:
                    variables.pop(name, None)
                else:
                    if self.pruning:
                        value = self.pruning.noted(self, statement, value)
                    variables[name] = value
                    if self.is_users and statement.op not in ("arg", "declare"):
                        self._note(name, value)
            elif statement.op == "setitem":
                target, index = map(self.read, (statement.target, statement.index))
                updates.set_item(self.evaluator, target, index, self._literal(statement.value))
            elif statement.op == "setattr":
                owner, value = self.read(statement.target), self._literal(statement.value)
                self.evaluator.apply(setattr, owner, Constant(statement.attr), value)
            else:
                message = "Kernels cannot set attributes or delete items. Store into an array."
                raise error(TypeError, message)

    def execute_raise(self, statement: Statement) -> None:
        self.line = statement.line or self.line
        raised = self.read(statement.exception) if statement.exception else NONE
        if isinstance(raised, Tuple) and raised.kind is exceptions.Raised:
            exceptions.throw_again(self, raised)
            return
        kind, arguments = (
            (raised.function, raised.arguments) if isinstance(raised, Partial) else (raised, ())
        )
        if not (isinstance(kind, Constant) and is_exception_class(kind.value)):
            raise error(TypeError, "A kernel can raise only an exception class or a call of one.")
        self.evaluator.raise_(kind.value, *arguments)

    def read(self, name: str) -> Value:
        return _usable(name, self.locals.get(name))

    def _literal(self, name: str) -> Value:
        """Where an array or a shape is expected, a list that is written out serves as a tuple."""
        value = self.locals.get(name)
        is_list = isinstance(value, Unusable) and value.advice == bytecode.LIST_ADVICE
        return Tuple(value.items) if is_list else self.read(name)  # type: ignore[union-attr]

    def _note(self, name: str, value: Value) -> None:
        # Numba's temporaries start with $, and it tells a variable's versions apart by a suffix.
        if self.is_users and (name := name.partition(".")[0]).isidentifier():
            self.evaluator.builder.note_values(self.function.code, self.line, {name: value})

    def _returned(self, expression: Statement) -> Value:
        value = self.read(expression.value)
        if self.is_users and known(value) is not None:
            self._note("return", value)
        return value

    def _copy(self, variable: Statement) -> Value | None:
        # Numba passes the stack between blocks in temporaries, which may be unset and never read.
        name = variable.name
        if name.startswith("$"):
            return self.locals.get(name)
        if self._is_dynamic():
            self.locals[name] = unions.assigned(self.evaluator, name, self.read(name))
        return self._named(name, self.read(name))

    def _is_dynamic(self) -> bool:
        dialect = self.evaluator.dialect
        return self.is_users and dialect is not None and dialect.is_dynamic

    def _declare(self, statement: Statement) -> Value | None:
        return Constant(unions.Unassigned) if self._is_dynamic() else None

    def _named(self, name: str, value: Value) -> Value:
        """Let the checker's reports call an array what this line calls it."""
        if not (self.evaluator.options.check and self.evaluator.in_user_code):
            return value
        is_staged = getattr(getattr(value, "kind", None), "_is_staged", False)
        if type(value) is Tuple and not is_staged and Array in map(type, value.items):
            items = enumerate(value.items)
            return value.with_members([self._named(f"{name}[{at}]", item) for at, item in items])
        if is_record(value):
            inner = f"the memory of {name.removeprefix('the memory of ')}"
            named = tuple(self._named(inner, item) for item in value.items)
            return value if named == value.items else value.with_members(named)
        return value.replace(name=name) if isinstance(value, Array) else value

    def _argument(self, argument: Statement) -> Value:
        return self._arguments[argument.name]

    def _global(self, source: Statement) -> Value:
        if source.value is not GLOBAL:
            return constant(source.value)
        namespaces = self.function.namespace, vars(builtins)
        for namespace in namespaces:
            if source.name in namespace:
                return constant(namespace[source.name])
        names = [*self.function.code.co_varnames, *namespaces[0], *namespaces[1]]
        message = f"The name '{source.name}' is not defined.{suggest(source.name, names)}"
        raise error(NameError, message)

    def _load_cell(self, expression: Statement) -> Value:
        cell = self.cells.get(expression.name)
        held = self.evaluator.cells.get(cell) if isinstance(cell, Cell) else cell
        return self._named(expression.name, _usable(expression.name, held))

    def _store_cell(self, expression: Statement) -> None:
        cell = self.cells.get(expression.name)
        if not isinstance(cell, Cell):
            raise error(
                TypeError,
                f"'{expression.name}' belongs to a function outside the kernel, so it is constant. "
                "Write the value to an array argument.",
            )
        self.evaluator.cells[cell] = value = self.read(expression.value)
        self._note(expression.name, value)

    def _make_function(self, expression: Statement) -> Value:
        code, given = known(self.read(expression.code)), expression.defaults
        defaults = self.items(self.read(given)) if given else ()
        cells = {name: self.cells[name] for name in code.co_freevars if name in self.cells}
        named = self._dict_items(expression.keyword_defaults)
        return Function(code, self.function.namespace, cells, defaults, named)

    def _call(self, expression: Statement) -> Value:
        callee = getattr(self.locals.get(expression.func), "value", None)
        module = str(getattr(callee, "__module__", None))
        takes_lists = module in ("numpy", "numpy.linalg") or module.startswith("numbajit.cute.")
        read = self._literal if takes_lists else self.read
        arguments = [*map(read, expression.args)]
        if expression.vararg is not None:
            arguments += self.items(self.read(expression.vararg))
        keywords = {name: read(value) for name, value in expression.kws}
        keywords |= self._dict_items(expression.varkwarg)
        return self.evaluator.call(self.read(expression.func), arguments, keywords)

    def items(self, value: Value) -> tuple[Value, ...]:
        if not is_tuple(value):
            value = self.evaluator.apply(tuple, value)
        assert isinstance(value, Tuple)
        return value.items

    def _unpack(self, expression: Statement) -> Value:
        value = self.read(expression.value)
        if is_array_like(value):
            value = self.evaluator.apply(updates.UNPACK, value, Constant(expression.count))
        items = value if is_tuple(value) or is_number(value) else self.evaluator.apply(tuple, value)
        if is_number(items) or len(self.items(items)) != expression.count:
            message = f"Cannot unpack {describe(items)} into {expression.count} variables."
            raise error(ValueError, message)
        return items

    def _iterate(self, expression: Statement) -> Value:
        if isinstance(iterable := self.read(expression.value), iteration.Iterator):
            return iterable
        given = iterable
        if self.follows_dialect and not isinstance(iterable, UnrolledRange):
            iterable = constructs.construct(self, "iterable", iterable)
        self.evaluator.cells[cell := Cell("iterator")] = iteration.start(self.evaluator, iterable)
        self.loops.start(cell, given)
        if isinstance(iterable, UnrolledRange):
            self.unroll_counts[cell] = iterable.count
        return iteration.Iterator(cell)

    def _next(self, expression: Statement) -> Value:
        if self.follows_dialect:
            self.loops.items[self.locals[expression.value].cell] = self.item  # type: ignore[attr-defined]
        return NONE

    def _list_items(self, expression: Statement) -> tuple[Value, ...]:
        building = self.locals[expression.list]
        assert isinstance(building, Unusable)
        return building.items

    def _build_dict(self, expression: Statement) -> Value:
        items = self.read(expression.keys), *map(self.read, expression.items)
        return Unusable(bytecode.DICT_ADVICE, items)

    def _dict_items(self, variable: str | None) -> dict[str, Value]:
        if variable is None:
            return {}
        built = self.locals[variable]
        assert isinstance(built, Unusable)
        return dict(zip(known(built.items[0]), built.items[1:], strict=True))

    def _format(self, expression: Statement) -> Value:
        specs = (self.read(spec) if spec else Constant("") for _, spec in expression.fields)
        values = (self.read(value) for value, _ in expression.fields)
        return text.formatted(self.evaluator, list(zip(values, specs, strict=True)))

    def _apply(self, function: Any, *variables: str) -> Value:
        return self.evaluator.apply(function, *map(self.read, variables))


def _usable(name: str, value: Value | None) -> Value:
    if value is None:
        raise error(
            UnboundLocalError,
            f"'{name}' may be unassigned here. Give it a value on every path before this line.",
        )
    if isinstance(value, Unusable):
        raise unusable(value, "This value" if name.startswith("$") else f"'{name}'")
    return value


def unusable(value: Unusable, subject: str) -> Error:
    return error(TypeError, value.advice.replace("{}", subject, 1))


def is_exception_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def suggest(name: str, choices: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, choices, n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def _list(items: Sequence[Value]) -> Value:
    return Unusable(bytecode.LIST_ADVICE, tuple(items))


_EVALUATE: dict[str, Callable[[Frame, Statement], Value | None]] = {
    "var": Frame._copy,
    "arg": Frame._argument,
    "declare": Frame._declare,
    "const": lambda frame, source: constant(source.value),
    "global": Frame._global,
    "load_cell": Frame._load_cell,
    "store_cell": Frame._store_cell,
    "make_function": Frame._make_function,
    "call": Frame._call,
    "exhaust_iter": Frame._unpack,
    "getiter": Frame._iterate,
    "iternext": Frame._next,
    "pair_first": lambda frame, e: frame.item,
    "pair_second": lambda frame, e: NONE,
    "undef": lambda frame, e: None,
    "null": lambda frame, e: None,
    "cast": Frame._returned,
    "unary": lambda frame, e: frame._apply(e.fn, e.value),
    "binop": lambda frame, e: frame._apply(e.fn, e.lhs, e.rhs),
    "inplace_binop": lambda frame, e: updates.in_place(
        frame.evaluator, e.immutable_fn, frame.read(e.lhs), frame.read(e.rhs)
    ),
    "getitem": lambda frame, e: frame._apply(operator.getitem, e.value, e.index),
    "static_getitem": lambda frame, e: frame.items(frame.read(e.value))[e.index],
    "getattr": lambda frame, e: frame.evaluator.apply(
        getattr, frame.read(e.value), Constant(e.attr)
    ),
    "build_tuple": lambda frame, e: Tuple(tuple(map(frame.read, e.items))),
    "build_set": lambda frame, e: Tuple(tuple(map(frame.read, e.items))),  # `x in {1, 2}`
    "build_list": lambda frame, e: _list([*map(frame._literal, e.items)]),
    "build_dict": Frame._build_dict,
    "format": Frame._format,
    "extend": lambda frame, e: _list(frame._list_items(e) + frame.items(frame.read(e.more))),
    "list_to_tuple": lambda frame, e: Tuple(frame._list_items(e)),
    **constructs.EVALUATE,
}
