"""The classes that programs name in `except`."""

from numbajit.errors import Error

CudaAPIError = CudaDriverError = Error
"""What a failed call of the driver raises."""


class CudaSupportError(ImportError):
    """Never raised, since kernels run on the CPU where there is no GPU."""
