"""NumPy's functions that are written in the language of tiles. Each has NumPy's name for it."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbajit.primitives.internal import reject


def _along(a: Any, axis: int, index: Any) -> Any:
    if not -a.ndim <= axis < a.ndim:
        reject(ValueError, "The axis is out of bounds for this tile.")
    return a[(*(slice(None),) * (axis % a.ndim), index)]


def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    if axis is None:
        return (a if a.ndim == 1 else a.ravel())[indices]
    part = _along(a, axis, indices)
    return part.copy() if a.ndim > 1 else part


def _grid(a: Any, indices: Any, axis: int, at: int) -> tuple[Any, ...]:
    if at == a.ndim:
        return ()
    own = indices if at == axis else np.arange(a.shape[at])[(..., *(None,) * (a.ndim - 1 - at))]
    return own, *_grid(a, indices, axis, at + 1)


def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    if indices.ndim != arr.ndim or not -arr.ndim <= axis < arr.ndim:
        reject(ValueError, "take_along_axis() takes tiles with the same axes, and one of those.")
    return arr[_grid(arr, indices, axis % arr.ndim, 0)]


def repeat(a: Any, repeats: int, axis: int | None = None) -> Any:
    if repeats < 0:
        raise ValueError("The number of repeats is negative.")
    length = a.size if axis is None else a.shape[axis]
    return take(a, np.arange(length * repeats) // repeats, axis)


def roll(a: Any, shift: int, axis: int | None = None) -> Any:
    if axis is None and a.ndim != 1:
        reject(TypeError, "On a tile of several axes, roll() needs an axis.")
    length = a.shape[axis or 0]
    return take(a, (np.arange(length) - shift) % length, axis)


def flip(m: Any, axis: int | None = None) -> Any:
    backwards = slice(None, None, -1)
    return m[(backwards,) * m.ndim] if axis is None else _along(m, axis, backwards)


def _between(a: Any, axis: int, start: int, ends: tuple[int, ...]) -> tuple[Any, ...]:
    if len(ends) == 0:
        return (_along(a, axis, slice(start, None)),)
    return _along(a, axis, slice(start, ends[0])), *_between(a, axis, ends[0], ends[1:])


def _multiples(length: int, count: int) -> tuple[int, ...]:
    return () if count == 0 else (*_multiples(length, count - 1), count * length)


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> tuple[Any, ...]:
    if not isinstance(indices_or_sections, int):
        return _between(ary, axis, 0, indices_or_sections)
    if ary.shape[axis] % indices_or_sections:
        raise ValueError("split() does not divide this axis equally.")
    length = ary.shape[axis] // indices_or_sections
    return _between(ary, axis, 0, _multiples(length, indices_or_sections - 1))


def diff(a: Any, *, axis: int = -1) -> Any:
    later, earlier = _along(a, axis, slice(1, None)), _along(a, axis, slice(None, -1))
    return later != earlier if a.dtype == np.bool_ else later - earlier


def tril(m: Any, k: int = 0) -> Any:
    is_kept = np.arange(m.shape[-1]) <= np.arange(m.shape[-2])[:, None] + k
    return np.where(is_kept, m, np.zeros_like(m))


def triu(m: Any, k: int = 0) -> Any:
    return tril(m.mT, -k).mT


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return (a != 0).sum(axis, keepdims=keepdims)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    sizes = abs(x if x.dtype.kind in "fcV" else x.astype(np.float64))
    if ord is not None and not (isinstance(axis, int) or x.ndim == 1):
        reject(TypeError, "On tiles, norm() takes an ord only along one axis.")
    if ord is None or ord == 2:
        return np.sqrt((sizes * sizes).sum(axis, keepdims=keepdims))
    if ord == 1:
        return sizes.sum(axis, keepdims=keepdims)
    if ord != np.inf:
        reject(TypeError, "On tiles, norm() takes a constant ord of 1, 2 or np.inf.")
    return sizes.max(axis, keepdims=keepdims)


_NUMPYS = take, take_along_axis, repeat, roll, flip, split, diff, tril, triu, count_nonzero
COMPOSITES: dict[Any, Any] = {getattr(np, each.__name__): each for each in _NUMPYS}
COMPOSITES[np.linalg.norm] = norm
