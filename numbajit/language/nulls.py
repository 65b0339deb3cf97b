"""The functions that may give a value although one of their arguments is a null of cuDF's."""

from __future__ import annotations

import operator
from typing import Any, cast

from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Tuple, Value
from numbajit.compiler.numba_bridge import cudf_masked
from numbajit.language.scalars import choose
from numbajit.primitives.control import if_then_else


@builtin
def _select(evaluator: Evaluator, condition: Value, if_true: Value, if_false: Value) -> Value:
    def unless_null_condition(masks: Value) -> Value:
        if isinstance(masks, Tuple):
            return masks.with_members([unless_null_condition(mask) for mask in masks.items])
        for flag in cudf_masked.flags_in(condition):
            masks = evaluator.apply(operator.and_, masks, flag)
        return masks

    test = evaluator.truth(cudf_masked.values_of(condition))
    values = choose(
        evaluator, test, cudf_masked.values_of(if_true), cudf_masked.values_of(if_false)
    )
    masks = choose(evaluator, test, cudf_masked.masks_of(if_true), cudf_masked.masks_of(if_false))
    return cudf_masked.with_masks(values, unless_null_condition(masks))


def _if_then_else(condition: Any, if_true: Any, if_false: Any) -> Any:
    return _select(condition, if_true, if_false)


cudf_masked.NULL_RULES[if_then_else.__wrapped__] = cast(Any, _if_then_else)
