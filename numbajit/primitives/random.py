"""Random numbers without state: each is a function of a seed and a counter (Philox4x32-10).

The seed is an integer of up to 64 bits. The counter is one too, or a tuple of two, such as
`(jit.thread_id(), step)`.
"""

from typing import Any

from numbajit.primitives.base import in_kernel
from numbajit.primitives.casts import float32, uint32


@in_kernel
def bits(seed: int, counter: Any, dtype: Any = uint32) -> Any:
    """An integer of `dtype` whose bits are all random."""


@in_kernel
def uniform(seed: int, counter: Any, dtype: Any = float32) -> Any:
    """A float of `dtype`, from 0 up to but not including 1."""


@in_kernel
def normal(seed: int, counter: Any, dtype: Any = float32) -> Any:
    """A float of `dtype`, normally distributed with mean 0 and variance 1."""
