"""The derivatives of calls that only make arrays of their arguments' elements."""

from __future__ import annotations

from typing import Any

from numbajit import pytree
from numbajit.gradients.numpy_calls.table import Array, NumPyCall, Pairs, derivative, rewriting

_OF_THE_FIRST = """
    block broadcast_to column_stack concat concatenate delete diag
    diagflat diagonal dstack expand_dims flip fliplr flipud hstack linalg.diagonal moveaxis ravel
    repeat reshape resize roll rollaxis rot90 squeeze stack swapaxes take take_along_axis tile
    transpose tril triu vstack split array_split hsplit vsplit dsplit matrix_transpose
    fft.fftshift fft.ifftshift lib.stride_tricks.sliding_window_view
"""
_METHODS = "diagonal", "flatten", "ravel", "repeat", "reshape", "take"


def _routed(call: NumPyCall, g: Any, data: Any, rearranged: Any) -> Pairs:
    """Rearranging the elements' numbers tells where each goes. What a call fills in is zero."""
    xp, count, spans = call.xp, 1, list[tuple[Any, slice]]()

    def numbered(leaf: Any) -> Any:
        nonlocal count
        shape, start = getattr(leaf, "shape", ()), count
        count += getattr(leaf, "size", 1)
        spans.append((leaf, slice(start, count)))
        return xp.arange(start, count).reshape(shape)

    sources, total = rearranged(pytree.mapped(numbered, data)), None
    for numbers, each in zip(pytree.leaves(sources), pytree.leaves(g), strict=True):
        if each is not None:
            total = xp.zeros(count, f"f{max(each.itemsize, 4)}") if total is None else total
            xp.add.at(total, numbers.reshape(-1), each.reshape(-1))
    assert total is not None
    return ((leaf, total[span].reshape(leaf.shape)) for leaf, span in spans if call.wants(leaf))


@derivative(
    *(f"numpy.{name}" for name in _OF_THE_FIRST.split()),
    *(f"ndarray.{name}" for name in _METHODS),
    *("operator.getitem", "scipy.linalg.circulant"),
)
def _of_the_first(call: NumPyCall, g: Any, data: Any, /, *args: Any, **kwargs: Any) -> Pairs:
    if {"A", "K"} & {each for each in (*args, *kwargs.values()) if isinstance(each, str)}:
        raise call.unsupported("an order that depends on the layout")
    kwargs.pop("dtype", None)
    return _routed(call, g, data, lambda numbers: call.function(numbers, *args, **kwargs))


@derivative("numpy.meshgrid", "numpy.broadcast_arrays", "scipy.linalg.block_diag")
@derivative("numpy.atleast_1d", "numpy.atleast_2d", "numpy.atleast_3d")
@derivative("scipy.linalg.toeplitz", "scipy.linalg.hankel")
def _of_all(call: NumPyCall, g: Any, *arrays: Any, **kwargs: Any) -> Pairs:
    return _routed(call, g, arrays, lambda numbers: call.function(*numbers, **kwargs))


@derivative("numpy.append")
def _append(call: NumPyCall, g: Any, arr: Any, values: Any, axis: Any = None) -> Pairs:
    return _routed(call, g, (arr, values), lambda numbers: call.function(*numbers, axis))


@derivative("numpy.insert")
def _insert(call: NumPyCall, g: Any, arr: Any, obj: Any, values: Any, axis: Any = None) -> Pairs:
    return _routed(call, g, (arr, values), lambda x: call.function(x[0], obj, x[1], axis))


@derivative("numpy.select")
def _select(call: NumPyCall, g: Any, condlist: Any, choicelist: Any, default: Any = 0) -> Pairs:
    return _routed(call, g, choicelist, lambda numbers: call.function(condlist, numbers))


@derivative("numpy.pad")
def _pad(
    call: NumPyCall, g: Any, array: Any, pad_width: Any, mode: Any = "constant", **options: Any
) -> Pairs:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise call.unsupported(f"mode={mode!r}")
    if options.keys() - {"constant_values"}:
        raise call.unsupported()
    return _routed(call, g, array, lambda numbers: call.function(numbers, pad_width, mode))


@derivative("numpy.array", "numpy.asarray", "numpy.asanyarray", "numpy.copy")
@derivative("numpy.ascontiguousarray", "numpy.asfortranarray", "numpy.float32", "numpy.float64")
@derivative("ndarray.astype", "ndarray.copy", "ndarray.conj", "ndarray.conjugate")
def _array(call: NumPyCall, g: Any, nest: Any, /, *options: Any, **named: Any) -> Pairs:
    """A copy, or an array from nested lists, before whose axes there may be new ones."""

    def parts(item: Any, own: Any) -> Pairs:
        if isinstance(item, list | tuple):
            for position, each in enumerate(item):
                yield from parts(each, own[position])
        else:
            yield item, own

    first, depth = nest, 0
    while isinstance(first, list | tuple):
        first, depth = first[0], depth + 1
    return parts(nest, g.reshape(g.shape[g.ndim - depth - getattr(first, "ndim", 0) :]))


@derivative("numpy.full")
def _full(call: NumPyCall, g: Any, shape: Any, fill_value: Array, dtype: Any = None) -> Pairs:
    yield fill_value, g


@derivative("numpy.full_like")
def _full_like(call: NumPyCall, g: Any, a: Any, fill_value: Array, dtype: Any = None) -> Pairs:
    yield from ((a, None), (fill_value, g))


@derivative("numpy.round", "numpy.around", "ndarray.round", "numpy.fix")
def _round(call: NumPyCall, g: Any, a: Array, decimals: int = 0) -> Pairs:
    yield a, None


@rewriting("numpy.trace", "ndarray.trace")
def _trace(call: NumPyCall, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = call.xp.moveaxis(a, (axis1, axis2), (-2, -1))
    return call.xp.tril(call.xp.triu(a, offset), offset).sum((-2, -1))


@rewriting("numpy.sort")
def sort(call: NumPyCall, a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = (a.reshape(-1), -1) if axis is None else (a, axis)
    return call.xp.take_along_axis(a, call.xp.argsort(a, axis, kind="stable"), axis)
