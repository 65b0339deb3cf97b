"""PyTorch's tensors.

Reading and allocating them through the public API takes longer than a launch. So the warm path
borrows two helpers from the code that `torch.compile` generates, and does without if they are gone.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from numbajit.arrays.view import HOST, Library, Reader, View, contiguous_strides, element_type
from numbajit.driver import devices, streams
from numbajit.dtypes import DType
from numbajit.errors import error


def _borrowed(name: str) -> Any:
    compiler = getattr(sys.modules["torch"]._C, "_dynamo", None)
    return getattr(getattr(compiler, "guards", None), name, None)


def _matcher(*tensors: Any) -> Callable[..., bool]:
    """A test, in one call, of other tensors' dtypes, shapes, strides, devices and flags."""
    if any(tensor.requires_grad for tensor in tensors):  # the test ignores `no_grad`
        return lambda *tensors: False
    guards = _borrowed("TensorGuards")(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guards.check


@functools.cache
def _matcher_works() -> bool:
    """Nothing promises that a private class keeps its meaning, so try it on each difference."""
    torch = sys.modules["torch"]
    try:
        with torch.inference_mode(False), torch.enable_grad():
            model = torch.zeros(2, 2, dtype=torch.complex64, device="cpu")
            others = [model[:1], model.T, model.to(torch.complex128), model.to("meta")]
            others += [model.conj(), torch._neg_view(model), model.clone().requires_grad_()]
            matches = _matcher(model)
            return matches(model.clone()) and not any(map(matches, others))
    except Exception:
        return False


class PyTorch(Library):
    name = "PyTorch"
    follows_streams = keeps_layout = True

    def view(self, array: Any) -> View:
        torch = sys.modules["torch"]
        if array.requires_grad and torch.is_grad_enabled():
            raise error(
                ValueError,
                "requires grad, and kernels record no gradients. Call under torch.no_grad(), or "
                "pass tensor.detach().",
            )
        if (
            array.layout is not torch.strided
            or array.is_nested
            or array.device.type not in ("cpu", "cuda")
        ):
            raise error(TypeError, "must be a dense tensor on the CPU or a CUDA device.")
        if array.is_conj() or array.is_neg():
            raise error(ValueError, "is a lazy view. Pass tensor.resolve_conj().resolve_neg().")
        device = array.get_device()
        stream = None if device == HOST else torch._C._cuda_getCurrentRawStream(device)
        shape, dtype = tuple(array.shape), element_type(array.dtype)
        return View(array.data_ptr(), dtype, shape, array.stride(), device, False, stream)

    def reader(self) -> Reader:
        torch = sys.modules["torch"]
        key = (
            *("{0}.dtype", "{0}.shape", "{0}.stride()", "{0}.device"),
            "{0}.is_neg() or {0}.is_conj() or ({0}.requires_grad and records_gradients())",
        )
        names = {
            "records_gradients": torch.is_grad_enabled,
            # The public torch.cuda.current_stream() alone takes as long as a launch.
            "current_stream": getattr(torch._C, "_cuda_getCurrentRawStream", None),
        }
        stream = "current_stream(device) if device >= 0 else 0"
        matcher = _matcher if _matcher_works() else None
        return Reader("{0}.data_ptr()", key, stream, names, "{0}.numel()", matcher)

    def allocator(
        self, dtype: DType, shape: tuple[int, ...], order: Sequence[int], device: int
    ) -> Callable[[], Any]:
        torch = sys.modules["torch"]
        strides, native = contiguous_strides(shape, order), getattr(torch, dtype.name)
        # It allocates on the current device.
        if device != HOST and devices.count() == 1 and (empty := _borrowed("_empty_strided_cuda")):
            return functools.partial(empty, shape, strides, native)
        where = torch.device("cpu") if device == HOST else torch.device("cuda", device)
        # Asking an existing tensor is faster than having dtype= and device= parsed.
        with torch.inference_mode(False):
            model = torch.empty(0, dtype=native, device=where)
        return functools.partial(model.new_empty_strided, shape, strides)

    def allocating_on(self, device: int, stream: int) -> Any:
        cuda = sys.modules["torch"].cuda
        if streams.are_same(stream, streams.DEFAULT):
            return cuda.stream(cuda.default_stream(device))
        return cuda.stream(cuda.ExternalStream(stream, device))
