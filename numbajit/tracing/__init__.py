"""`jit(f)`: traces array code, fuses it into kernels, and replays each path that it has seen."""
