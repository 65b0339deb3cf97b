"""Where compiled kernels run. Both back ends keep one contract."""

from __future__ import annotations

import functools

from numbajit.arrays.view import HOST
from numbajit.backends.contract import Backend


@functools.cache
def for_device(device: int) -> Backend:
    if device == HOST:
        from numbajit.backends.cpu import CpuBackend

        return CpuBackend()
    from numbajit.backends.cuda import CudaBackend

    return CudaBackend(device)
