"""Arithmetic on float16, by the names of CUDA's intrinsics. The operators work on it too."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numbajit.primitives.casts import float16, float32
from numbajit.primitives.internal import multiply_add, tuple_map


def _on_halves(function: Callable[..., Any]) -> Callable[..., Any]:
    def intrinsic(*values: Any) -> Any:
        return function(*tuple_map(float16, values))

    return intrinsic


hadd = _on_halves(operator.add)
hsub = _on_halves(operator.sub)
hmul = _on_halves(operator.mul)
hdiv = _on_halves(operator.truediv)
hfma = _on_halves(multiply_add)
hneg = _on_halves(operator.neg)
habs = _on_halves(abs)
heq = _on_halves(operator.eq)
hne = _on_halves(operator.ne)
hgt = _on_halves(operator.gt)
hge = _on_halves(operator.ge)
hlt = _on_halves(operator.lt)
hle = _on_halves(operator.le)
hmax = _on_halves(np.fmax)
hmin = _on_halves(np.fmin)
hsin = _on_halves(np.sin)
hcos = _on_halves(np.cos)
htanh = _on_halves(np.tanh)
hlog = _on_halves(np.log)
hlog2 = _on_halves(np.log2)
hlog10 = _on_halves(np.log10)
hexp = _on_halves(np.exp)
hexp2 = _on_halves(np.exp2)
hexp10 = _on_halves(lambda x: float16(10 ** float32(x)))
hsqrt = _on_halves(np.sqrt)
hrsqrt = _on_halves(lambda x: float16(1 / np.sqrt(float32(x))))
hrcp = _on_halves(lambda x: 1 / x)
hfloor = _on_halves(np.floor)
hceil = _on_halves(np.ceil)
hrint = _on_halves(np.rint)
htrunc = _on_halves(np.trunc)
