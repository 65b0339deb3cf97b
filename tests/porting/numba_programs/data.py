"""Seeded inputs, and the size of a grid."""

import numpy as np


def floats(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).random(shape, dtype)


def integers(stop, shape, dtype=np.int32, seed=0):
    return np.random.default_rng(seed).integers(0, stop, shape, dtype)


def blocks(count, size):
    return -(-count // size)
