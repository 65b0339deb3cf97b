"""The derivatives of solvers and factorisations.

A function that reads one triangle of a matrix gives the other a gradient of zero.
"""

from __future__ import annotations

import math
from typing import Any

from numbajit.gradients.numpy_calls.products import positions, transposed
from numbajit.gradients.numpy_calls.table import Array, NumPyCall, Pairs, derivative, rewriting


def _is_diagonal(call: NumPyCall, a: Any) -> Any:
    return positions(call, a, -2) == positions(call, a, -1)


def _triangle(call: NumPyCall, a: Any, is_lower: bool, is_strict: bool = False) -> Any:
    return call.xp.tril(a, -is_strict) if is_lower else call.xp.triu(a, +is_strict)


def _folded(call: NumPyCall, g: Any, is_lower: bool) -> Any:
    """The cotangent of one triangle, from that of the symmetric matrix for which it stands."""
    return _triangle(call, g, is_lower) + _triangle(call, transposed(g), is_lower, is_strict=True)


def _of_matrix(call: NumPyCall, b: Any, of_b: Any) -> Any:
    """The cotangent of `a` in `a @ x = b`, from that of `b`."""
    x = call.result
    return -of_b[..., :, None] * x[..., None, :] if b.ndim == 1 else -(of_b @ transposed(x))


@derivative("numpy.linalg.solve", "scipy.linalg.solve")
def _solve(call: NumPyCall, g: Any, a: Array, b: Array) -> Pairs:
    if g.ndim < max(a.ndim, b.ndim) and b.ndim > 1:
        raise call.unsupported("a stack of vectors")
    of_b = call.xp.linalg.solve(transposed(a), g[..., None] if b.ndim == 1 else g)
    yield b, (of_b := of_b[..., 0] if b.ndim == 1 else of_b)
    if call.wants(a):
        yield a, _of_matrix(call, b, of_b)


@derivative("scipy.linalg.solve_triangular")
def _solve_triangular(
    call: NumPyCall,
    g: Any,
    a: Array,
    b: Array,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Pairs:
    is_transposed = trans not in (0, "N")
    options = {"lower": lower, "unit_diagonal": unit_diagonal, "check_finite": False}
    yield b, (of_b := call.function(a, g, trans=int(not is_transposed), **options))
    if call.wants(a):
        full = _of_matrix(call, b, of_b)
        yield a, _triangle(call, transposed(full) if is_transposed else full, lower, unit_diagonal)


@derivative("scipy.linalg.cho_solve")
def _cho_solve(
    call: NumPyCall, g: Any, factor: Any, b: Array, *, check_finite: bool = True
) -> Pairs:
    c, is_lower = factor
    yield b, (of_b := call.function(factor, g, check_finite=False))
    if call.wants(c):
        full, root = _of_matrix(call, b, of_b), _triangle(call, c, is_lower)
        both = full + transposed(full)
        yield c, _triangle(call, both @ root if is_lower else root @ both, is_lower)


@derivative("numpy.linalg.inv", "scipy.linalg.inv")
def _inv(call: NumPyCall, g: Any, a: Array) -> Pairs:
    yield a, -(transposed(call.result) @ g @ transposed(call.result))


@derivative("numpy.linalg.pinv", "scipy.linalg.pinv")
def _pinv(call: NumPyCall, g: Any, a: Array) -> Pairs:
    """It holds where the rank does not change."""
    p, own = call.result, transposed(g)
    found = (own - a @ (p @ own)) @ p @ transposed(p) + transposed(p) @ p @ (own - own @ p @ a)
    yield a, found - transposed(p @ own @ p)


@rewriting("numpy.linalg.lstsq")
def _lstsq(call: NumPyCall, a: Array, b: Array, rcond: Any = None) -> Any:
    _, residuals, rank, _ = call.result
    if rank < min(a.shape):
        raise call.unsupported("a matrix that lacks full rank")
    x = call.xp.linalg.pinv(a) @ b
    if residuals.size:
        residuals = ((a @ x - b) ** 2).sum(0).reshape(-1)
    return x, residuals, rank, call.xp.linalg.svd(a, compute_uv=False)


@derivative("numpy.linalg.det", "scipy.linalg.det")
def _det(call: NumPyCall, g: Any, a: Array) -> Pairs:
    yield a, (g * call.result)[..., None, None] * transposed(call.xp.linalg.inv(a))


@derivative("numpy.linalg.slogdet")
def _slogdet(call: NumPyCall, g: Any, a: Array) -> Pairs:
    yield a, g[1][..., None, None] * transposed(call.xp.linalg.inv(a))


def _of_factored(call: NumPyCall, g: Any, factor: Any, is_lower: bool) -> Any:
    g, factor = (call.xp.tril(x if is_lower else transposed(x)) for x in (g, factor))
    middle, inverse = call.xp.tril(transposed(factor) @ g), call.xp.linalg.inv(factor)
    middle = call.xp.where(_is_diagonal(call, middle), middle / 2, middle)
    return _folded(call, transposed(inverse) @ middle @ inverse, is_lower)


@derivative("numpy.linalg.cholesky")
def _cholesky(call: NumPyCall, g: Any, a: Array, *, upper: bool = False) -> Pairs:
    yield a, _of_factored(call, g, call.result, not upper)


@derivative("scipy.linalg.cholesky", "scipy.linalg.cho_factor")
def _scipy_cholesky(
    call: NumPyCall, g: Any, a: Array, lower: bool = False, *, check_finite: bool = True
) -> Pairs:
    g, factor = (x[0] if isinstance(x, tuple) else x for x in (g, call.result))
    yield a, _of_factored(call, g, factor, lower)


def _inverse_gaps(call: NumPyCall, values: Any) -> Any:
    """Between each pair of values. Where they are equal, so must be their vectors' cotangents."""
    gaps = values[..., None, :] - values[..., :, None]
    return 1 / call.xp.where(_is_diagonal(call, gaps), math.inf, gaps)


def _unless_zero(call: NumPyCall, x: Any, factor: Any) -> Any:
    """A product in which an unused result's zeros stay zero, even where two values are equal."""
    return x * call.xp.where((x == 0) & call.xp.isinf(factor), 0, factor)


@derivative("numpy.linalg.eigh")
def _eigh(call: NumPyCall, g: Any, a: Array, UPLO: str = "L") -> Pairs:
    values, vectors = call.result
    turning = _unless_zero(call, transposed(vectors) @ g[1], _inverse_gaps(call, values))
    full = (vectors * g[0][..., None, :] + vectors @ turning) @ transposed(vectors)
    yield a, _folded(call, full, UPLO.upper() == "L")


@rewriting("numpy.linalg.eigvalsh")
def _eigvalsh(call: NumPyCall, a: Array, UPLO: str = "L") -> Any:
    return call.xp.linalg.eigh(a, UPLO)[0]


@derivative("numpy.linalg.svd", "numpy.linalg.svdvals")
def _svd(
    call: NumPyCall, g: Any, a: Array, full_matrices: bool = True, compute_uv: bool = True
) -> Pairs:
    if not isinstance(g, tuple):
        u, _, vh = call.xp.linalg.svd(a, full_matrices=False)
        yield a, (u * g[..., None, :]) @ vh
        return
    if full_matrices and a.shape[-1] != a.shape[-2]:
        raise call.unsupported("full_matrices=True")
    (u, s, vh), (of_u, of_s, of_vh) = call.result, g
    rows, columns, gaps = s[..., :, None], s[..., None, :], _inverse_gaps(call, s * s)
    left, right = transposed(u) @ of_u, vh @ transposed(of_vh)
    turning = (left - transposed(left)) * columns + rows * (right - transposed(right))
    found = (u * of_s[..., None, :] + u @ _unless_zero(call, turning, gaps)) @ vh
    if a.shape[-2] > a.shape[-1]:
        found = found + _unless_zero(call, of_u - u @ left, 1 / columns) @ vh
    if a.shape[-2] < a.shape[-1]:
        found = found + u @ _unless_zero(call, of_vh - transposed(right) @ vh, 1 / rows)
    yield a, found


@derivative("numpy.linalg.qr")
def _qr(call: NumPyCall, g: Any, a: Array, mode: str = "reduced") -> Pairs:
    if mode != "reduced" or a.shape[-2] < a.shape[-1]:
        raise call.unsupported("another mode, or more columns than rows")
    (q, r), (of_q, of_r) = call.result, g
    m = r @ transposed(of_r) - transposed(of_q) @ q
    mirrored = call.xp.tril(m) + transposed(call.xp.tril(m, -1))
    yield a, transposed(call.xp.linalg.solve(r, transposed(of_q + q @ mirrored)))


@derivative("scipy.linalg.expm")
def _expm(call: NumPyCall, g: Any, a: Array) -> Pairs:
    """The derivative in a direction is a corner of the exponential of a block matrix."""
    xp, own, n = call.xp, transposed(a), a.shape[-1]
    rows = xp.concatenate([own, g], -1), xp.concatenate([xp.zeros_like(g), own], -1)
    yield a, call.function(xp.concatenate(rows, -2))[..., :n, n:]


@rewriting("numpy.linalg.norm", "scipy.linalg.norm")
def _norm(call: NumPyCall, x: Array, ord: Any = None, axis: Any = None, keepdims: Any = 0) -> Any:
    """Those that fuse have their own rule. Here are those of matrices, and of lists."""
    xp, axes = call.xp, tuple(range(x.ndim)) if axis is None else axis
    axes = tuple(axes) if isinstance(axes, tuple | list) else (axes,)
    if ord is None or ord == "fro" or len(axes) == 1:
        power, size = 2 if ord in (None, "fro") else ord, abs(x)
        if power in (math.inf, -math.inf):
            found = (xp.max if power > 0 else xp.min)(size, axes)
        else:  # as in PyTorch, the gradient at the origin is zero
            total = (size**power).sum(axes)
            found = xp.where(total == 0, 1, total) ** (1 / power) if power else total
    elif ord in (2, -2, "nuc"):
        values = xp.linalg.svd(xp.moveaxis(x, axes, (-2, -1)), compute_uv=False)
        found = values.sum(-1) if ord == "nuc" else values[..., 0 if ord == 2 else -1]
    else:
        sums = abs(x).sum(axes[abs(ord) != 1], keepdims=True)
        found = (xp.max if ord > 0 else xp.min)(sums, axes)
    return found.reshape(call.result.shape)
