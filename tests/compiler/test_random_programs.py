"""Random programs give Python's results: inlining, unrolling and narrowing change nothing."""

import random

import numpy as np
import pytest
from compiler.programs import ARGUMENTS, LENGTH, Wrapping, Writer
from language.harness import define, quietly
from oracle import EFFORT

import numbajit as jit

TABLE = np.array([5, -3, 2**31 - 1, 0, -(2**31), 6, 1], "int32")


def compare(device, seed, depth):
    source, rng = Writer(seed).program(depth), random.Random(seed)
    in_python = define(source, number=Wrapping)
    kernel = jit.rawkernel(define(source, number=lambda x: int(jit.cast(x, jit.int64))))
    # A small Python integer has known bounds, so each mix of sizes is a kernel of its own.
    small = [value for value in ARGUMENTS if 0 <= value < 2**30] + list(range(LENGTH))
    large = [value for value in ARGUMENTS if value not in small]
    pools = [rng.choice([small, small, large]) for _ in range(3)]
    table = device.put(TABLE)
    for _ in range(20):
        arguments = [rng.choice(pool) for pool in pools]
        out, expected = device.zeros(12, "int64"), np.zeros(12, "int64")
        kernel[1, 1](out, table, *arguments)
        quietly(in_python, expected, TABLE, *map(Wrapping, arguments))
        assert device.get(out).tolist() == expected.tolist(), f"{arguments}\n{source}"


@pytest.mark.parametrize("seed", range(8 * EFFORT))
def test_index_arithmetic(device, seed):
    compare(device, seed, depth=1)


@pytest.mark.parametrize("seed", range(4 * EFFORT))
def test_branches_loops_and_closures(device, seed):
    compare(device, seed, depth=2)
