"""Python's bytecode to a typed SSA graph."""
