"""Every way to write a sum accumulates in the same type."""

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit
from numbajit import cute


@jit.rawkernel
def _by_method(x, out):
    out[()] = x.sum()


@jit.rawkernel
def _by_warp(x, out):
    if (total := jit.warp_reduce(x[jit.thread_id()])) and jit.thread_id() == 0:
        out[()] = total


@cute.kernel
def _by_values(x, out):
    out[0] = cute.make_tensor(x.iterator, 16).load().reduce()


WAYS = {
    "reduction": lambda x, out: jit.reduction(lambda x: x)(x, out=out),
    "traced": lambda x, out: out.__setitem__(..., jit(lambda x: x.sum())(x)),
    "method": lambda x, out: _by_method[1, 1](x, out),
    "warp": lambda x, out: _by_warp[1, 16](x, out),
    "cute": lambda x, out: _by_values(x, out[None]).launch(),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("first", "expected"), [(np.float16(2048), np.float16(2064)), (np.int8(127), np.int64(142))]
)
def test_a_narrow_sum_loses_nothing_on_the_way(device, way, first, expected):
    x = np.array([first, *[1] * 15], first.dtype)
    assert x.sum() == expected
    WAYS[way](device.put(x), out := device.zeros((), expected.dtype))
    assert_same(out, np.array(expected))
