"""Random numbers for kernels, each a function of a seed and a counter."""

from numbajit.primitives.random import bits, normal, uniform

__all__ = ["bits", "normal", "uniform"]
