"""Runs kernels written for CuPy's `cupyx.jit`: import `jit` from here instead."""

from numbajit.cupyx import jit

__all__ = ["jit"]
