"""The `cmath` module. Like `math`, it keeps the precision of an argument that is not weak."""

from __future__ import annotations

import cmath
import functools
import math
from typing import Any

from numbajit.compiler.frontend.calls import macro
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Constant, Value, describe, is_number
from numbajit.errors import error
from numbajit.language import complex_math
from numbajit.language.math import elementary, is_finite, is_infinite, is_nan
from numbajit.language.math_module import are_close, log_to_base, python_floats
from numbajit.language.scalars import make_complex, select
from numbajit.primitives.casts import cast
from numbajit.primitives.internal import dtype_of, is_weak, with_weakness


def _as_complex(x: Any) -> Any:
    if is_weak(x) or dtype_of(x).kind in "biu":
        return complex(x)
    return make_complex(x.real, x.imag)


def _argument(evaluator: Evaluator, name: str, z: Value) -> Value:
    if not is_number(z):
        raise error(TypeError, f"cmath.{name}() takes a number, got {describe(z)}.")
    return evaluator.apply(_as_complex, z)


def _of_one(name: str, function: Any, evaluator: Evaluator, z: Value) -> Value:
    return evaluator.apply(function, _argument(evaluator, name, z))


for _name, _function in {
    **{name: functools.partial(elementary, name) for name in complex_math.FUNCTIONS},
    "isnan": lambda z: bool(is_nan(z)),
    "isinf": lambda z: bool(is_infinite(z)),
    "isfinite": lambda z: bool(is_finite(z)),
    "phase": lambda z: math.atan2(z.imag, z.real),
    "polar": lambda z: (abs(z), cmath.phase(z)),
}.items():
    if hasattr(cmath, _name) and _name != "log":
        macro(getattr(cmath, _name))(functools.partial(_of_one, _name, _function))
macro(cmath.isclose)(functools.partial(are_close, complex))


@macro(cmath.log)
def _log(evaluator: Evaluator, z: Value, base: Value | None = None) -> Value:
    if base is None:
        return evaluator.apply(elementary, Constant("log"), _argument(evaluator, "log", z))
    return log_to_base(evaluator, *(_argument(evaluator, "log", value) for value in (z, base)))


def _from_polar(size: Any, angle: Any) -> Any:
    weak = is_weak(size) and is_weak(angle)
    part = dtype_of(make_complex(size, angle).real)
    size, angle = cast(size, part), cast(angle, part)
    imag = select(angle == 0, angle * math.copysign(1, size), size * math.sin(angle))
    return with_weakness(make_complex(size * math.cos(angle), imag), weak)


@macro(cmath.rect)
def _rect(evaluator: Evaluator, r: Value, phi: Value) -> Value:
    return evaluator.apply(_from_polar, *python_floats(evaluator, "cmath.rect", (r, phi)))
