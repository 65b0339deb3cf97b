"""Matrix instructions as PTX."""

from __future__ import annotations

import functools

from numbajit.compiler.frontend.calls import macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import NONE, Value
from numbajit.errors import error
from numbajit.primitives import matrices as stubs
from numbajit.primitives.external import Snippet


def _trade_registers(increases: bool, evaluator: Evaluator, reg_count: Value) -> Value:
    count = require_known(reg_count, "A count of registers")
    if type(count) is not int or count not in range(24, 257, 8):
        message = f"A count of registers must be a multiple of 8 from 24 to 256, got {count!r}."
        raise error(ValueError, message)
    evaluator.require_arch("sm_90a", "setmaxnreg")
    evaluator.register_counts[increases].add(count)
    if evaluator.arch != "cpu":
        text = f"setmaxnreg.{'inc' if increases else 'dec'}.sync.aligned.u32 {count};"
        evaluator.builder.emit("ptx", [], [], Snippet(text, pure=False))
    return NONE


macro(stubs.setmaxregister_increase)(functools.partial(_trade_registers, True))
macro(stubs.setmaxregister_decrease)(functools.partial(_trade_registers, False))
