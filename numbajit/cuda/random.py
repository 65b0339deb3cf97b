"""xoroshiro128+, with a state for each thread. A seed gives the same numbers as in Numba."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, TypeAlias

import numpy as np

from numbajit.cuda.devicearray import DeviceNDArray
from numbajit.cuda.memory import device_array
from numbajit.errors import caller, error

__all__ = [
    "create_xoroshiro128p_states",
    "init_xoroshiro128p_states",
    "xoroshiro128p_dtype",
    "xoroshiro128p_next",
    "xoroshiro128p_normal_float32",
    "xoroshiro128p_normal_float64",
    "xoroshiro128p_uniform_float32",
    "xoroshiro128p_uniform_float64",
]

xoroshiro128p_dtype = np.dtype([("s0", np.uint64), ("s1", np.uint64)], align=True)
"""The state of one generator."""

_WORD = (1 << 64) - 1
# A linear map of states over GF(2), as the images of the 128 states that have one bit set.
_Map: TypeAlias = Any


def _advanced(low: Any, high: Any) -> tuple[Any, Any]:
    mixed = low ^ high
    return (low << 55 | low >> 9) ^ mixed ^ mixed << 14, mixed << 36 | mixed >> 28


def _applied(images: _Map, states: _Map) -> _Map:
    """Map rows of two words, through a table for each of their 16 bytes."""
    tables = np.zeros((16, 256, 2), np.uint64)
    for bit in range(8):
        tables[:, 1 << bit : 2 << bit] = tables[:, : 1 << bit] ^ images[bit::8, None]
    digits = np.ascontiguousarray(states.astype("<u8").view(np.uint8).T)
    return functools.reduce(
        operator.ixor, (t.take(d, 0) for t, d in zip(tables, digits, strict=True))
    )


@functools.cache
def _jump(doublings: int) -> _Map:
    """The map that skips `2 ** doublings` subsequences, each of 2 ** 64 numbers."""
    if doublings == -64:
        units = np.array([divmod(1 << bit, 1 << 64)[::-1] for bit in range(128)], np.uint64)
        return np.stack(_advanced(*units.T), axis=1)
    return _applied(half := _jump(doublings - 1), half)


def _seed_word(seed: int) -> int:
    """One step of SplitMix64."""
    word = operator.index(seed) + 0x9E3779B97F4A7C15 & _WORD
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        word = (word ^ word >> shift) * factor & _WORD
    return word ^ word >> 31


def init_xoroshiro128p_states(
    states: DeviceNDArray, seed: int, subsequence_start: int = 0, stream: Any = 0
) -> None:
    """Seed a device array of states. Each is 2 ** 64 numbers further along than the one before."""
    if states.dtype != xoroshiro128p_dtype or states.ndim != 1:
        raise error(TypeError, "The states must be a 1-D array of xoroshiro128p_dtype.", caller())
    if (start := operator.index(subsequence_start)) < 0:
        raise error(ValueError, f"subsequence_start must be from 0 up, got {start}.", caller())
    words, count = np.full((1, 2), _seed_word(int(seed)), np.uint64), len(states)
    for bit in filter(lambda bit: start >> bit & 1, range(start.bit_length())):
        words = _applied(_jump(bit), words)
    for bit in range(max(count - 1, 0).bit_length()):
        words = np.concatenate([words, _applied(_jump(bit), words[: count - len(words)])])
    states.copy_to_device(words[:count].view(xoroshiro128p_dtype).reshape(count), stream)


def create_xoroshiro128p_states(
    n: int, seed: int, subsequence_start: int = 0, stream: Any = 0
) -> DeviceNDArray:
    """A device array of `n` seeded states."""
    states = device_array(n, xoroshiro128p_dtype, stream=stream)
    init_xoroshiro128p_states(states, seed, subsequence_start, stream)
    return states


def xoroshiro128p_next(states: Any, index: Any) -> Any:
    """The next uint64 of `states[index]`, which it advances."""
    state = states[int(index)]
    low, high = state["s0"], state["s1"]
    state["s0"], state["s1"] = _advanced(low, high)
    return np.add(low, high)


def xoroshiro128p_uniform_float64(states: Any, index: Any) -> Any:
    """A float64 from 0 up to 1, without 1."""
    return np.float64(xoroshiro128p_next(states, index) >> 11) * 2.0**-53


def xoroshiro128p_uniform_float32(states: Any, index: Any) -> Any:
    """A float32 from 0 to 1. Rounding makes it 1 about once in 2 ** 25 times."""
    return np.float32(xoroshiro128p_uniform_float64(states, index))


def _normal(kind: Any, states: Any, index: Any) -> Any:
    # Box and Muller's transform. As in Numba, both widths start from float32 numbers.
    radial = xoroshiro128p_uniform_float32(states, index)
    angular = xoroshiro128p_uniform_float32(states, index)
    return np.sqrt(kind(-2) * np.log(radial)) * np.cos(kind(2 * math.pi) * angular)


def xoroshiro128p_normal_float32(states: Any, index: Any) -> Any:
    """A float32 from the standard normal distribution. It advances the state twice."""
    return _normal(np.float32, states, index)


def xoroshiro128p_normal_float64(states: Any, index: Any) -> Any:
    """A float64 from the standard normal distribution. It advances the state twice."""
    return _normal(np.float64, states, index)
