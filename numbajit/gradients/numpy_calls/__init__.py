"""The derivatives of NumPy's and SciPy's calls that do not fuse, and of their twins in CuPy."""

from numbajit.gradients.numpy_calls import (  # noqa: F401  (they fill the table)
    linear_algebra,
    products,
    rearrangements,
    special_functions,
    statistics,
)
