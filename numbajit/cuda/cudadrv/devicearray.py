"""The classes of device arrays."""

from numbajit.cuda.devicearray import DeviceNDArray, is_cuda_ndarray
from numbajit.cuda.host_arrays import ManagedNDArray, MappedNDArray

__all__ = ["DeviceNDArray", "ManagedNDArray", "MappedNDArray", "is_cuda_ndarray"]
