"""The derivatives of the functions of elements that the libraries compute themselves."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numbajit.gradients.numpy_calls.table import Array, NumPyCall, Pairs, derivative, rewriting

_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)
# From NumPy, `scipy.special`, the argument and the result.
_SLOPES: dict[str, Callable[[Any, Any, Any, Any], Any]] = {
    "gammaln": lambda xp, special, x, y: special.digamma(x),
    "loggamma": lambda xp, special, x, y: special.digamma(x),
    "gamma": lambda xp, special, x, y: y * special.digamma(x),
    "digamma": lambda xp, special, x, y: special.polygamma(xp.asarray(1), x),
    "logit": lambda xp, special, x, y: 1 / (x * (1 - x)),
    "log_expit": lambda xp, special, x, y: special.expit(-x),
    "softplus": lambda xp, special, x, y: special.expit(x),
    "log1p": lambda xp, special, x, y: 1 / (1 + x),
    "expm1": lambda xp, special, x, y: xp.exp(x),
    "entr": lambda xp, special, x, y: -1 - xp.log(x),
    "erfcx": lambda xp, special, x, y: 2 * x * y - 2 / _ROOT_PI,
    "erfinv": lambda xp, special, x, y: _ROOT_PI / 2 * xp.exp(y * y),
    "erfcinv": lambda xp, special, x, y: -_ROOT_PI / 2 * xp.exp(y * y),
    "ndtr": lambda xp, special, x, y: xp.exp(-x * x / 2) / _ROOT_TAU,
    "ndtri": lambda xp, special, x, y: _ROOT_TAU * xp.exp(y * y / 2),
    "log_ndtr": lambda xp, special, x, y: xp.exp(-x * x / 2 - y) / _ROOT_TAU,
    "i0": lambda xp, special, x, y: special.i1(x),
    "i1": lambda xp, special, x, y: special.i0(x) - _over(xp, y, x, 0.5),
    "j0": lambda xp, special, x, y: -special.j1(x),
    "j1": lambda xp, special, x, y: special.j0(x) - _over(xp, y, x, 0.5),
}


def _over(xp: Any, y: Any, x: Any, limit: float) -> Any:
    """`y / x`, with its limit where both are zero."""
    return xp.where(x == 0, limit, y / xp.where(x == 0, 1, x))


def _register(name: str, slope: Callable[[Any, Any, Any, Any], Any]) -> None:
    @derivative(f"scipy.special.{name}")
    def rule(call: NumPyCall, g: Any, x: Array, /) -> Pairs:
        yield x, g * slope(call.xp, call.scipy("special"), x, call.result)


for _name, _slope in _SLOPES.items():
    _register(_name, _slope)


@derivative("scipy.special.polygamma")
def _polygamma(call: NumPyCall, g: Any, n: Array, x: Array) -> Pairs:
    yield x, g * call.function(n + 1, x)


@rewriting("scipy.special.betaln")
def _betaln(call: NumPyCall, a: Array, b: Array, /) -> Any:
    gammaln = call.scipy("special").gammaln
    return gammaln(a) + gammaln(b) - gammaln(a + b)


@derivative("scipy.special.xlogy", "scipy.special.xlog1py")
def _xlogy(call: NumPyCall, g: Any, x: Array, y: Array, /) -> Pairs:
    xp, is_plain = call.xp, call.name.endswith("xlogy")
    argument = y if is_plain else 1 + y
    is_flat = (x == 0) & (argument <= 0)
    yield x, g * xp.where(is_flat, 0, (xp.log if is_plain else xp.log1p)(xp.where(is_flat, 1, y)))
    yield y, g * x / xp.where(is_flat, 1, argument)


@rewriting(*(f"norm_gen.{name}" for name in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf")))
def _normal(call: NumPyCall, x: Array, loc: Array = 0, scale: Array = 1) -> Any:
    """The methods of `scipy.stats.norm`."""
    z, special = (x - loc) / scale, call.scipy("special")
    if call.name.endswith("pdf"):
        logarithm = -z * z / 2 - call.xp.log(scale * _ROOT_TAU)
        return logarithm if call.name == "logpdf" else call.xp.exp(logarithm)
    integral = special.log_ndtr if call.name.startswith("log") else special.ndtr
    return integral(z if call.name.endswith("cdf") else -z)


@rewriting("numpy.sinc")
def _sinc(call: NumPyCall, x: Array) -> Any:
    """Near zero, the quotient's derivatives would cancel to nothing, so its series serves."""
    angle, is_small = math.pi * x, abs(x) < 0.05
    square, far = angle * angle, call.xp.where(is_small, 1, angle)
    series: Any = 1
    for n in range(12, 0, -2):
        series = 1 - square * series / (n * (n + 1))
    return call.xp.where(is_small, series, call.xp.sin(far) / far)
