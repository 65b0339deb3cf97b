"""Lays each tile over the threads of a block."""
