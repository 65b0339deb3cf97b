"""Python function -> LLVM IR. Every private call into numba-cuda is in this package."""
