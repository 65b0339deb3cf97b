"""Runs each turn of a tiled function as loops that LLVM vectorises."""
