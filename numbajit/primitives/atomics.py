"""Atomic updates of one array element. Each returns the value that it found."""

import sys
from typing import Any

from numbajit.primitives.base import anywhere, in_kernel, only_in_kernels


@anywhere
def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """Add `value` to `array[index]`, and return the old element.

    In a tiled function the index may have slices and tiles, and there is no result.
    """
    numpy = sys.modules.get("numpy")
    if not (numpy and isinstance(array, numpy.ndarray)):
        raise only_in_kernels(RuntimeError, "Except on NumPy's arrays, atomic_add()")
    old = numpy.copy(array[index])[()]
    numpy.add.at(array, index, numpy.asarray(value, array.dtype))
    return old


@in_kernel
def atomic_sub(array: Any, index: Any, value: Any) -> Any:
    """Subtract `value` from `array[index]`, and return the old element."""


@in_kernel
def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """Raise `array[index]` to at least `value`, and return the old element. NaN wins."""


@in_kernel
def atomic_min(array: Any, index: Any, value: Any) -> Any:
    """Lower `array[index]` to at most `value`, and return the old element. NaN wins."""


@in_kernel
def atomic_nanmax(array: Any, index: Any, value: Any) -> Any:
    """Like `atomic_max`, but any number wins over NaN, as in `np.fmax`."""


@in_kernel
def atomic_nanmin(array: Any, index: Any, value: Any) -> Any:
    """Like `atomic_min`, but any number wins over NaN, as in `np.fmin`."""


@in_kernel
def atomic_cas(array: Any, index: Any, compare: Any, value: Any) -> Any:
    """Store `value` if `array[index]` has the bits of `compare`, and return the old element."""


@in_kernel
def atomic_exch(array: Any, index: Any, value: Any) -> Any:
    """Store `value` in `array[index]`, and return the old element."""


@in_kernel
def atomic_and(array: Any, index: Any, value: Any) -> Any:
    """Do `array[index] &= value`, and return the old element."""


@in_kernel
def atomic_or(array: Any, index: Any, value: Any) -> Any:
    """Do `array[index] |= value`, and return the old element."""


@in_kernel
def atomic_xor(array: Any, index: Any, value: Any) -> Any:
    """Do `array[index] ^= value`, and return the old element."""


@in_kernel
def atomic_inc(array: Any, index: Any, value: Any) -> Any:
    """Count `array[index]` up, or to 0 once it has reached `value`. Return the old element."""


@in_kernel
def atomic_dec(array: Any, index: Any, value: Any) -> Any:
    """Count `array[index]` down, or to `value` if it is 0 or over that. Return the old element."""
