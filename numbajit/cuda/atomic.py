"""Atomic updates of one element, which return what they found. The value is converted as a store
converts it."""

from __future__ import annotations

from typing import Any

from numbajit.cuda.cache_hints import load_volatile
from numbajit.primitives import atomics
from numbajit.primitives.casts import cast, int64
from numbajit.primitives.internal import dtype_of, reinterpret
from numbajit.primitives.numba_calls import unsigned_like

__all__ = ["add", "and_", "cas", "compare_and_swap", "dec", "exch", "inc", "max", "min", "nanmax"]
__all__ += ["nanmin", "or_", "sub", "xor"]


def _index(idx: Any) -> Any:
    """Numba truncates a float, such as the result of its own `math.floor`."""
    return idx if isinstance(idx, tuple) or dtype_of(idx).kind in "iu" else int64(idx)


def _update(operation: Any, ary: Any, idx: Any, val: Any) -> Any:
    return operation(ary, _index(idx), cast(val, ary.dtype))


def add(ary: Any, idx: Any, val: Any) -> Any:
    """Do `ary[idx] += val`."""
    return _update(atomics.atomic_add, ary, idx, val)


def sub(ary: Any, idx: Any, val: Any) -> Any:
    """Do `ary[idx] -= val`."""
    return _update(atomics.atomic_sub, ary, idx, val)


def and_(ary: Any, idx: Any, val: Any) -> Any:
    """Do `ary[idx] &= val`."""
    return _update(atomics.atomic_and, ary, idx, val)


def or_(ary: Any, idx: Any, val: Any) -> Any:
    """Do `ary[idx] |= val`."""
    return _update(atomics.atomic_or, ary, idx, val)


def xor(ary: Any, idx: Any, val: Any) -> Any:
    """Do `ary[idx] ^= val`."""
    return _update(atomics.atomic_xor, ary, idx, val)


def inc(ary: Any, idx: Any, val: Any) -> Any:
    """Count `ary[idx]` up, or to 0 once it has reached `val`."""
    return _update(atomics.atomic_inc, ary, idx, val)


def dec(ary: Any, idx: Any, val: Any) -> Any:
    """Count `ary[idx]` down, or to `val` if it is 0 or over that."""
    return _update(atomics.atomic_dec, ary, idx, val)


def exch(ary: Any, idx: Any, val: Any) -> Any:
    """Store `val` in `ary[idx]`."""
    return _update(atomics.atomic_exch, ary, idx, val)


def cas(ary: Any, idx: Any, old: Any, val: Any) -> Any:
    """Store `val` in `ary[idx]` if that is `old`."""
    return atomics.atomic_cas(ary, _index(idx), cast(old, ary.dtype), cast(val, ary.dtype))


def compare_and_swap(ary: Any, old: Any, val: Any) -> Any:
    """Store `val` in `ary[0]` if that is `old`."""
    return cas(ary, 0, old, val)


def _extreme(of_integers: Any, wins: Any, ary: Any, idx: Any, val: Any) -> Any:
    if ary.dtype.kind != "f":
        return _update(of_integers, ary, idx, val)
    index, value = _index(idx), cast(val, ary.dtype)
    bits = unsigned_like(ary.dtype)
    # Most values lose, and then need no atomic at all.
    old = load_volatile(ary, index)
    while wins(value, old):
        seen = atomics.atomic_cas(ary, index, old, value)
        if reinterpret(seen, bits) == reinterpret(old, bits):
            break
        old = seen
    return old


def max(ary: Any, idx: Any, val: Any) -> Any:
    """Raise `ary[idx]` to `val`. If either is NaN, nothing changes."""
    return _extreme(atomics.atomic_max, lambda new, old: new > old, ary, idx, val)


def min(ary: Any, idx: Any, val: Any) -> Any:
    """Lower `ary[idx]` to `val`. If either is NaN, nothing changes."""
    return _extreme(atomics.atomic_min, lambda new, old: new < old, ary, idx, val)


def nanmax(ary: Any, idx: Any, val: Any) -> Any:
    """Raise `ary[idx]` to `val`. NaN counts as missing, on either side."""
    return _extreme(
        atomics.atomic_max, lambda new, old: new == new and not new <= old, ary, idx, val
    )


def nanmin(ary: Any, idx: Any, val: Any) -> Any:
    """Lower `ary[idx]` to `val`. NaN counts as missing, on either side."""
    return _extreme(
        atomics.atomic_min, lambda new, old: new == new and not new >= old, ary, idx, val
    )
