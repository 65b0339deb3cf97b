"""The derivatives of statistics, and of sums and interpolations over samples."""

from __future__ import annotations

import math
from typing import Any

from numbajit.gradients.numpy_calls.rearrangements import sort
from numbajit.gradients.numpy_calls.table import Array, NumPyCall, Pairs, derivative, rewriting

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


@derivative(
    *(f"{owner}.{x}" for owner in ("numpy", "ndarray") for x in ("mean", *_REDUCTIONS.values()))
)
def _trivial(call: NumPyCall, g: Any, a: Array, axis: Any = None, *, keepdims: Any = 0) -> Pairs:
    """Reductions fuse, but for those of no axes or of no elements."""
    if a.size not in (0, g.size):
        raise call.unsupported()
    yield a, g.reshape(a.shape) if a.size else None


@rewriting("ufunc.reduce")
def _reduce(call: NumPyCall, array: Array, axis: Any = 0, *, keepdims: bool = False) -> Any:
    if (name := call.ufunc.__name__.removeprefix("cupy_")) == "logaddexp":
        return _logsumexp(call, array, axis, keepdims=keepdims)
    if name not in _REDUCTIONS:
        raise call.unsupported(name)
    return getattr(array, _REDUCTIONS[name])(axis=axis, keepdims=keepdims)


@rewriting("scipy.special.logsumexp")
def _logsumexp(
    call: NumPyCall, a: Array, axis: Any = None, b: Array = None, keepdims: Any = 0
) -> Any:
    xp = call.xp
    # Being rounded, the shift is a constant, so it need not be added back.
    shift = xp.floor(xp.max(a, axis=axis, keepdims=True))
    terms = xp.exp(a - xp.where(xp.isfinite(shift), shift, 0))
    return xp.log((terms if b is None else b * terms).sum(axis=axis, keepdims=bool(keepdims)))


@rewriting("numpy.nansum", "numpy.nanmean", "numpy.nanvar", "numpy.nanstd")
def _without_nan(
    call: NumPyCall, a: Array, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    def total(x: Any) -> Any:
        return call.xp.where(a == a, x, 0).sum(axis=axis, keepdims=True)

    found = total(a) if call.name == "nansum" else total(a) / total(1)
    if call.name in ("nanvar", "nanstd"):
        found = total((call.xp.where(a == a, a, 0) - found) ** 2) / (total(1) - ddof)
    return (call.xp.sqrt(found) if call.name == "nanstd" else found).reshape(call.result.shape)


@rewriting("numpy.nanmax", "numpy.nanmin")
def _nanmax(call: NumPyCall, a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    filled = call.xp.where(a == a, a, -math.inf if call.name == "nanmax" else math.inf)
    return getattr(filled, call.name.removeprefix("nan"))(axis=axis, keepdims=keepdims)


@rewriting("numpy.nan_to_num")
def _nan_to_num(
    call: NumPyCall, x: Array, *, nan: Any = 0, posinf: Any = None, neginf: Any = None
) -> Any:
    given = call.xp.where(x > 0, 0 if posinf is None else posinf, 0 if neginf is None else neginf)
    return call.xp.where(call.xp.isfinite(x), x, call.xp.where(x == x, given, nan))


@rewriting("numpy.ptp")
def _ptp(call: NumPyCall, a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.max(axis=axis, keepdims=keepdims) - a.min(axis=axis, keepdims=keepdims)


@rewriting("numpy.average")
def _average(
    call: NumPyCall, a: Array, axis: Any = None, weights: Array = None, *, keepdims: bool = False
) -> Any:
    if weights is None:
        return a.mean(axis=axis, keepdims=keepdims)
    if weights.shape != a.shape:
        padded = weights.reshape(weights.shape + (1,) * (a.ndim - weights.ndim))
        weights = call.xp.moveaxis(padded, tuple(range(weights.ndim)), axis)
    shares = weights / weights.sum(axis=axis, keepdims=True)
    return (a * shares).sum(axis=axis, keepdims=keepdims)


@rewriting("numpy.quantile", "numpy.percentile")
def _quantile(call: NumPyCall, a: Array, q: Array, axis: Any = None, *, keepdims: Any = 0) -> Any:
    if isinstance(axis, tuple | list):
        raise call.unsupported("several axes")
    xp = call.xp
    ordered = xp.moveaxis(sort(call, a, axis), 0 if axis is None else axis, 0)
    place = q / (100 if call.name == "percentile" else 1) * (len(ordered) - 1)
    below = xp.floor(place).astype("int64")
    low, high = ordered[below], ordered[xp.minimum(below + 1, len(ordered) - 1)]
    share = (place - below).reshape(q.shape + (1,) * (ordered.ndim - 1))
    return (low + (high - low) * share).reshape(call.result.shape)


@rewriting("numpy.median")
def _median(call: NumPyCall, a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _quantile(call, a, call.array(0.5), axis)


@rewriting("numpy.cov")
def _cov(
    call: NumPyCall, m: Array, y: Array = None, rowvar: Any = True, bias: Any = 0, ddof: Any = None
) -> Any:
    given = (each for each in (m, y) if each is not None)
    rows = [x.reshape(1, -1) if x.ndim < 2 else x if rowvar else x.T for x in given]
    x = call.xp.concatenate(rows)
    x = x - x.mean(axis=1, keepdims=True)
    return (x @ x.T / (x.shape[1] - (int(not bias) if ddof is None else ddof))).squeeze()


@rewriting("numpy.corrcoef")
def _corrcoef(call: NumPyCall, x: Array, y: Array = None, rowvar: bool = True) -> Any:
    if not (covariance := _cov(call, x, y, rowvar)).ndim:
        return covariance / covariance
    spread = call.xp.sqrt(covariance.diagonal())
    return covariance / spread / spread[:, None]


@rewriting("scipy.spatial.distance.cdist")
def _cdist(call: NumPyCall, XA: Array, XB: Array, metric: Any = "euclidean") -> Any:
    steps = XA[:, None] - XB
    if metric == "cityblock":
        return abs(steps).sum(-1)
    if metric not in ("euclidean", "sqeuclidean"):
        raise call.unsupported(f"metric={metric!r}")
    return (
        (steps * steps).sum(-1) if metric == "sqeuclidean" else call.xp.linalg.norm(steps, axis=-1)
    )


@rewriting("numpy.trapezoid", "numpy.trapz", "scipy.integrate.trapezoid")
def _trapezoid(call: NumPyCall, y: Array, x: Array = None, dx: Any = 1.0, axis: int = -1) -> Any:
    if x is not None:
        x = x if x.ndim == 1 else call.xp.moveaxis(x, axis, -1)
        dx = x[..., 1:] - x[..., :-1]
    elif getattr(dx, "ndim", 0):
        raise call.unsupported("an array for dx")
    y = call.xp.moveaxis(y, axis, -1)
    return (dx * (y[..., 1:] + y[..., :-1])).sum(-1) / 2


@rewriting("numpy.gradient")
def _gradient(call: NumPyCall, f: Array, *spacings: Any, axis: Any = None) -> Any:
    if any(call.array(each).ndim for each in spacings):
        raise call.unsupported("coordinates")
    axes = range(f.ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    steps = spacings if len(spacings) > 1 else (spacings or (1,)) * len(axes)

    def along(axis: int, step: Any) -> Any:
        x = call.xp.moveaxis(f, axis, 0)
        parts = x[1:2] - x[:1], (x[2:] - x[:-2]) / 2, x[-1:] - x[-2:-1]
        return call.xp.moveaxis(call.xp.concatenate(parts) / step, 0, axis)

    return tuple(map(along, axes, steps))


@rewriting("numpy.linspace")
def _linspace(call: NumPyCall, start: Array, stop: Array, num: int = 50, endpoint: Any = 1) -> Any:
    shares = call.xp.arange(num).reshape(num, *[1] * max(start.ndim, stop.ndim))
    return start + (stop - start) * (shares / max(num - bool(endpoint), 1))


@rewriting("numpy.interp")
def _interp(call: NumPyCall, x: Array, xp: Array, fp: Array) -> Any:
    library, last = call.xp, len(xp) - 1
    above = library.searchsorted(xp, x, side="right")
    low, high = library.clip(above - 1, 0, last), library.minimum(above, last)
    # Outside the points both ends are the same, and the value is constant.
    width = library.where(low == high, 1, xp[high] - xp[low])
    return fp[low] + (fp[high] - fp[low]) * library.where(low == high, 0, x - xp[low]) / width
