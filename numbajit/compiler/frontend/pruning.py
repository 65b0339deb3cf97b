"""Which constant branches Numba drops before it infers types. It types both sides of the rest."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING

from numbajit.compiler.frontend.values import Cell, Value, known
from numbajit.compiler.numba_bridge.interpreter import Statement
from numbajit.primitives.numba_calls import NUMBA_RULES

if TYPE_CHECKING:
    from numbajit.compiler.frontend.statements import Frame


class Pruning:
    """Follows the values of one call that Numba knows without their types."""

    def __init__(self, frame: Frame, arguments: Iterable[Value]) -> None:
        self._arguments = set(arguments)
        self.constants: set[Value] = set()
        # The results of one operator on constants, which Numba folds only in a branch.
        self._conditions: set[Value] = set()
        code, evaluator = frame.function.code, frame.evaluator
        callers = [each for each in evaluator.frames[:-1] if each.pruning]
        inlined = getattr(evaluator.ambient.get(NUMBA_RULES), "value", None)
        is_inner = any(code in each.function.code.co_consts for each in callers)
        if (is_inner or inlined is code) and callers and (outer := callers[-1].pruning):
            self.constants = {*outer.constants, *frame.function.defaults}
            self._conditions = {*outer._conditions}

    def drops_a_side(self, condition: Value) -> bool:
        return condition in self.constants or condition in self._conditions

    def noted(self, frame: Frame, statement: Statement, value: Value) -> Value:
        """A statement's result. Calls share their results, so one that is noted is a copy."""
        read = [frame.locals[name] for name in statement.reads if name in frame.locals]
        is_of_arguments = self._arguments.issuperset(read[statement.op == "call" :])
        if statement.op == "load_cell":
            is_constant = not isinstance(frame.cells.get(statement.name), Cell)
        elif statement.op == "getattr":
            is_constant = statement.attr == "ndim" and is_of_arguments
        elif statement.op == "call":
            callee = known(frame.locals[statement.func])
            if callee is bool and all(map(self.drops_a_side, read[1:])):
                self._conditions.add(value := copy.copy(value))
            is_constant = callee is isinstance or callee is hasattr
            if callee is len and is_of_arguments:
                is_constant = getattr(read[-1], "kind", None) is tuple
        else:
            is_constant = statement.op in ("const", "global")
        if statement.op == "binop" and all(x in self.constants or known(x) is None for x in read):
            self._conditions.add(value := copy.copy(value))
        if is_constant:
            self.constants.add(value := value if not read else copy.copy(value))
        return value
