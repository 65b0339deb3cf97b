"""The derivatives of products: of matrices, of tensors, and of polynomials."""

from __future__ import annotations

import functools
import operator
import string
from collections.abc import Sequence
from typing import Any

from numbajit.gradients.numpy_calls.table import Array, NumPyCall, Pairs, derivative, rewriting

Labels = Sequence[Any]


def transposed(x: Any) -> Any:
    """Each matrix's transpose. NumPy 1 has no `mT`."""
    return x.swapaxes(-1, -2)


@derivative("operator.matmul", "numpy.matmul", "numpy.linalg.matmul")
def _matmul(call: NumPyCall, g: Any, a: Array, b: Array) -> Pairs:
    if b.ndim == 1:
        yield a, g[..., None] * b
        if call.wants(b):
            yield b, g * a if a.ndim == 1 else g.reshape(-1) @ a.reshape(g.size, b.size)
    elif a.ndim == 1:
        yield b, a[:, None] * g[..., None, :]
        if call.wants(a):
            yield a, (b @ g[..., None])[..., 0]
    else:
        if call.wants(a):
            yield a, g @ transposed(b)
        if call.wants(b) and b.ndim == 2 and b.size:  # one product, not one for each of a batch
            yield b, a.reshape(-1, b.shape[0]).T @ g.reshape(-1, b.shape[1])
        elif call.wants(b):
            yield b, transposed(a) @ g


@derivative("numpy.dot", "ndarray.dot")
def _dot(call: NumPyCall, g: Any, a: Array, b: Array) -> Pairs:
    if a.ndim and b.ndim in (1, 2):
        return _matmul(call, g, a, b)
    return _tensordot(call, g, a, b, (-1, -2) if a.ndim and b.ndim else 0)


@derivative("numpy.inner")
def _inner(call: NumPyCall, g: Any, a: Array, b: Array) -> Pairs:
    return _tensordot(call, g, a, b, (-1, -1) if a.ndim and b.ndim else 0)


@derivative("numpy.tensordot", "numpy.linalg.tensordot")
def _tensordot(call: NumPyCall, g: Any, a: Array, b: Array, axes: Any = 2) -> Pairs:
    if not isinstance(axes, list | tuple):
        axes = range(-axes, 0), range(axes)
    first, second = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    ours, theirs = (each if isinstance(each, Sequence) else [each] for each in axes)
    for own, other in zip(ours, theirs, strict=True):
        second[other] = first[own]
    free = [label for label in first + second if (label in first) != (label in second)]
    return _contracted(call, [(a, first), (b, second)], (g, free))


@derivative("numpy.einsum")
def _einsum(call: NumPyCall, g: Any, *args: Any, optimize: Any = False) -> Pairs:
    inputs: Sequence[Labels]
    output: Labels | None
    if isinstance(args[0], str):
        given, arrow, last = args[0].replace(" ", "").replace("...", ".").partition("->")
        operands, inputs, output = args[1:], given.split(","), last if arrow else None
    else:
        operands, inputs, output = args[:-1:2], args[1::2], args[-1] if len(args) % 2 else None
    if not all(hasattr(x, "ndim") or isinstance(x, int | float) for x in operands):
        raise call.unsupported("a list for an array")
    if output is None:
        named = [label for labels in inputs for label in labels if label not in (".", ...)]
        output = [..., *sorted(label for label in named if named.count(label) == 1)]
    pairs = zip(map(call.array, operands), inputs, strict=True)
    return _contracted(
        call, [(x, _expanded(x, each)) for x, each in pairs], (g, _expanded(g, output))
    )


def _expanded(x: Any, labels: Labels) -> Labels:
    """The axes of an ellipsis are labelled by their distance from its end, as they broadcast."""
    unnamed = range(len(labels) - 1 - x.ndim, 0)
    return [each for label in labels for each in (unnamed if label in (".", ...) else [label])]


def _contracted(
    call: NumPyCall, inputs: list[tuple[Any, Labels]], output: tuple[Any, Labels]
) -> Pairs:
    """An operand's cotangent is the same sum of products, with the result's in its place."""
    known = dict.fromkeys(label for _, labels in inputs for label in labels)
    letters = dict(zip(known, string.ascii_letters, strict=False))

    def spelled(labels: Labels) -> str:
        return "".join(map(letters.__getitem__, labels))

    for place, (x, own) in enumerate(inputs):
        if not call.wants(x):
            continue
        arrays, others = zip(*inputs[:place], *inputs[place + 1 :], output, strict=True)
        kept = [label for label in dict.fromkeys(own) if any(label in each for each in others)]
        subscripts = f"{','.join(map(spelled, others))}->{spelled(kept)}"
        found = call.array(call.xp.einsum(subscripts, *arrays, optimize=True))
        firsts = [own.index(label) for label in own]
        is_kept = (label in kept and firsts[axis] == axis for axis, label in enumerate(own))
        found = found[tuple(slice(None) if each else None for each in is_kept)]
        for axis, first in enumerate(firsts):
            if axis != first:  # a repeated label reads a diagonal
                is_diagonal = positions(call, x, axis) == positions(call, x, first)
                found = call.xp.where(is_diagonal, found, 0)
        yield x, found


def positions(call: NumPyCall, x: Any, axis: int) -> Any:
    """Each element's position along an axis, in a shape that broadcasts to the array's."""
    return call.xp.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


@rewriting("numpy.outer", "numpy.linalg.outer")
def _outer(call: NumPyCall, a: Array, b: Array) -> Any:
    return a.reshape(-1, 1) * b.reshape(-1)


@rewriting("ufunc.outer")
def _ufunc_outer(call: NumPyCall, a: Array, b: Array, /) -> Any:
    return call.ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


@rewriting("numpy.vdot")
def _vdot(call: NumPyCall, a: Array, b: Array, /) -> Any:
    return (a.reshape(-1) * b.reshape(-1)).sum()


@rewriting("numpy.vecdot", "numpy.linalg.vecdot")
def _vecdot(call: NumPyCall, a: Array, b: Array, /, *, axis: int = -1) -> Any:
    return (call.xp.moveaxis(a, axis, -1) * call.xp.moveaxis(b, axis, -1)).sum(-1)


@rewriting("numpy.kron")
def _kron(call: NumPyCall, a: Array, b: Array) -> Any:
    ndim = max(a.ndim, b.ndim)
    first, second = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    a = a.reshape([each for extent in first for each in (extent, 1)])
    b = b.reshape([each for extent in second for each in (1, extent)])
    return (a * b).reshape(call.result.shape)


@rewriting("numpy.cross", "numpy.linalg.cross")
def _cross(call: NumPyCall, a: Array, b: Array, *, axis: int = -1) -> Any:
    xp = call.xp
    a, b = xp.moveaxis(a, axis, -1), xp.moveaxis(b, axis, -1)
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise call.unsupported("vectors whose length is not 3")
    found = xp.roll(a, -1, -1) * xp.roll(b, 1, -1) - xp.roll(a, 1, -1) * xp.roll(b, -1, -1)
    return xp.moveaxis(found, -1, axis)


@rewriting("numpy.linalg.multi_dot")
def _multi_dot(call: NumPyCall, arrays: Any) -> Any:
    return functools.reduce(operator.matmul, arrays)


@rewriting("numpy.linalg.matrix_power")
def _matrix_power(call: NumPyCall, a: Array, n: int) -> Any:
    if n in (0, 1):
        return a * n
    if n < 0:
        return _matrix_power(call, call.xp.linalg.inv(a), -n)
    return _matrix_power(call, a @ a, n // 2) @ a if n % 2 else _matrix_power(call, a @ a, n // 2)


@derivative("numpy.convolve")
def _convolve(call: NumPyCall, g: Any, a: Array, v: Array, mode: str = "full") -> Pairs:
    # Each mode keeps the middle of the full result.
    missing = a.size + v.size - 1 - g.size
    full = call.xp.pad(g, (missing // 2, missing - missing // 2))
    for x, other in (a, v), (v, a):
        if call.wants(x):
            yield x, call.xp.convolve(full, other.reshape(-1)[::-1], "valid")


@rewriting("numpy.correlate")
def _correlate(call: NumPyCall, a: Array, v: Array, mode: str = "valid") -> Any:
    if a.size < v.size:
        return call.xp.convolve(v, a[::-1], mode)[::-1]
    return call.xp.convolve(a, v[::-1], mode)


@rewriting("numpy.polyval")
def _polyval(call: NumPyCall, p: Array, x: Array) -> Any:
    return functools.reduce(lambda total, each: total * x + each, p, call.xp.zeros_like(x))


@rewriting("numpy.polynomial.polynomial.polyval")
def _polyval_rising(call: NumPyCall, x: Array, c: Array) -> Any:
    if c.ndim != 1:
        raise call.unsupported("several polynomials")
    return _polyval(call, c[::-1], x)
