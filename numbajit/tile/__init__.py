"""`tiled`: NumPy code over slices. Only `kernel` and what it imports do without Numba."""
