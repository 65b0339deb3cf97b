"""Every private call into Numba and numba-cuda."""
