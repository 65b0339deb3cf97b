"""Compiles a Python function to LLVM IR. Only `numba_bridge` makes private calls into Numba."""
