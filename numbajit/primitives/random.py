"""Random numbers without state: each is a function of a seed and a counter (Philox4x32-10).

The seed is an integer of up to 64 bits. The counter is one too, or a tuple of two, such as
`(jit.thread_id(), step)`. Outside a kernel, either may be an array.
"""

import importlib
from typing import Any

from numbajit.primitives.base import anywhere
from numbajit.primitives.casts import float32, uint32


def _on_arrays(*arguments: Any) -> Any:
    return importlib.import_module("numbajit.interop.primitive_calls").drawn(*arguments)


@anywhere
def bits(seed: int, counter: Any, dtype: Any = uint32) -> Any:
    """An integer of `dtype` whose bits are all random."""
    return _on_arrays(bits, seed, counter, dtype)


@anywhere
def uniform(seed: int, counter: Any, dtype: Any = float32) -> Any:
    """A float of `dtype`, from 0 up to but not including 1."""
    return _on_arrays(uniform, seed, counter, dtype)


@anywhere
def normal(seed: int, counter: Any, dtype: Any = float32) -> Any:
    """A float of `dtype`, normally distributed with mean 0 and variance 1."""
    return _on_arrays(normal, seed, counter, dtype)
