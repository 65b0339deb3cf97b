"""The array libraries' operations, as nodes of the traced graph."""
