"""PyTorch's tensors.

Reading and allocating them through the public API takes longer than a launch. So the warm path
borrows two helpers from the code that `torch.compile` generates, and does without if they are gone.
A kernel bypasses PyTorch's dispatcher, so whatever would have to see its work there is refused.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numbajit.arrays.view import (
    HOST,
    Library,
    Reader,
    View,
    contiguous_strides,
    element_type,
    offset_range,
)
from numbajit.driver import devices, streams
from numbajit.dtypes import DType
from numbajit.errors import error

# These modules' dispatch modes cache or count PyTorch's own operations, and record no program.
_HARMLESS_MODES = "torch.utils.checkpoint", "torch.utils.flop_counter"


def _borrowed(name: str) -> Any:
    compiler = getattr(sys.modules["torch"]._C, "_dynamo", None)
    return getattr(getattr(compiler, "guards", None), name, None)


def _matcher(*tensors: Any) -> Callable[..., bool]:
    """A test, in one call, of other tensors' types, dtypes, shapes, strides, devices and flags."""
    guards = _borrowed("TensorGuards")(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    if any(tensor.requires_grad for tensor in tensors):  # the test ignores `no_grad`
        records_gradients = sys.modules["torch"].is_grad_enabled
        mode = records_gradients()
        return lambda *others: records_gradients() is mode and guards.check(*others)
    return guards.check


@functools.cache
def _matcher_works() -> bool:
    """Whether `_matcher` notices each difference. A private class may change its meaning."""
    torch = sys.modules["torch"]
    try:
        with torch.inference_mode(False), torch.enable_grad():
            model = torch.zeros(2, 2, dtype=torch.complex64, device="cpu")
            others = [model[:1], model.T, model.to(torch.complex128), model.to("meta")]
            others += [model.conj(), torch._neg_view(model), model.clone().requires_grad_()]
            others += [torch._efficientzerotensor(2, 2, dtype=model.dtype, device="cpu"), None]
            matches = _matcher(model)
            with torch._C._IncludeDispatchKeyGuard(torch._C.DispatchKey.PreDispatch):
                others.append(model if matches(model) else None)
            return matches(model.clone()) and not any(map(matches, others))
    except Exception:
        return False


def _interceptor() -> str | None:
    """What is recording or transforming this thread's operations, other than a plain mode."""
    torch = sys.modules["torch"]
    if torch._C._is_tracing():
        return "torch.jit.trace"
    if torch._C._are_functorch_transforms_active():
        # vmap alone has no effect on work with tensors that it has not batched.
        transforms = {each.key().name for each in torch._C._functorch.get_interpreter_stack()}
        if transforms != {"Vmap"}:
            return "a torch.func transform"
    is_included = torch._C._dispatch_tls_is_dispatch_key_included
    # The first test is the quicker one.
    if torch._C._is_torch_function_mode_enabled() and is_included(torch._C.DispatchKey.PreDispatch):
        return "torch.export or make_fx"
    return None


def _refuse_hidden_work(tensor: Any) -> None:
    """Raise if PyTorch would have to record a kernel's work on this tensor."""
    torch = sys.modules["torch"]
    advice = "Wrap the call in a torch.library.custom_op, or make it outside."
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        message = f"is a {type(tensor).__name__}, which only PyTorch's own operations can read."
        raise error(TypeError, f"{message} Pass a plain tensor, or use a torch.library.custom_op.")
    if torch._C._functorch.is_batchedtensor(tensor):
        raise error(RuntimeError, f"is batched by vmap, which cannot see kernels. {advice}")
    modes = map(torch._C._get_dispatch_stack_at, range(torch._C._len_torch_dispatch_stack()))
    has_mode = any(type(mode).__module__ not in _HARMLESS_MODES for mode in modes)
    if name := _interceptor() or (has_mode and "make_fx or another TorchDispatchMode"):
        raise error(RuntimeError, f"is used under {name}, which cannot see kernels. {advice}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise error(
            ValueError,
            "requires grad, and this kernel has no derivative. Give the call a jit.custom_vjp, "
            "make it under torch.no_grad(), or pass tensor.detach().",
        )
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        message = "has a forward-mode tangent, which a kernel would drop. Pass tensor.detach()."
        raise error(ValueError, message)


def is_recorded(values: Iterable[Any]) -> bool:
    """Whether PyTorch's autograd would record an operation on some values."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_grad_enabled():
        return False
    return any(isinstance(value, torch.Tensor) and value.requires_grad for value in values)


def is_transforming() -> bool:
    """Whether a transform of `torch.func`, or forward-mode differentiation, is under way."""
    torch = sys.modules.get("torch")
    return torch is not None and (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )


def is_transformed(tensor: Any) -> bool:
    """Whether such a transform must see each operation on a tensor."""
    torch = sys.modules["torch"]
    if torch._C._are_functorch_transforms_active():
        return tensor.requires_grad or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def packs_saved_tensors() -> bool:
    """Whether hooks, such as a checkpoint's, get what PyTorch's autograd saves."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch._C._autograd._top_saved_tensors_default_hooks(True))


def _require_memory(tensor: Any) -> None:
    start, size = tensor.storage_offset() * tensor.element_size(), tensor.element_size()
    needed = start + (offset_range(tensor.shape, tensor.stride())[1] + 1) * size
    # A storage with no memory gives its views their offsets as pointers.
    held = len(tensor.untyped_storage()) if tensor.data_ptr() != start else 0
    if held < needed and tensor.numel():
        message = f"needs {needed} bytes of memory, but its storage holds {held}."
        raise error(ValueError, f"{message} Pass a tensor that has its data.")


class PyTorch(Library):
    name = "PyTorch"
    follows_streams = keeps_layout = True

    def view(self, array: Any) -> View:
        torch = sys.modules["torch"]
        _refuse_hidden_work(array)
        if (
            array.layout is not torch.strided
            or array.is_nested
            or array.device.type not in ("cpu", "cuda")
        ):
            raise error(TypeError, "must be a dense tensor on the CPU or a CUDA device.")
        if array.is_conj() or array.is_neg():
            raise error(ValueError, "is a lazy view. Pass tensor.resolve_conj().resolve_neg().")
        _require_memory(array)
        device = array.get_device()
        stream = None if device == HOST else torch._C._cuda_getCurrentRawStream(device)
        shape, dtype = tuple(array.shape), element_type(array.dtype)
        return View(array.data_ptr(), dtype, shape, array.stride(), device, False, stream)

    def reader(self) -> Reader:
        torch = sys.modules["torch"]
        key = (
            *("{0}.dtype", "{0}.shape", "{0}.stride()", "{0}.device"),
            # A traced body may turn gradients on, so the flag counts under `no_grad` too.
            "{0}.is_neg() or {0}.is_conj() or ({0}.requires_grad and 2 + records_gradients())",
        )
        names = {
            "records_gradients": torch.is_grad_enabled,
            # The public torch.cuda.current_stream() alone takes as long as a launch.
            "current_stream": getattr(torch._C, "_cuda_getCurrentRawStream", None),
            "dispatch_modes": torch._C._len_torch_dispatch_stack,
            "forward_ad": torch.autograd.forward_ad,
            "interceptor": _interceptor,
        }
        can_try = not (_interceptor() or torch._C._len_torch_dispatch_stack())
        return Reader(
            "{0}.data_ptr()",
            key,
            "current_stream(device)",
            names,
            "{0}.numel()",
            _matcher if can_try and _matcher_works() else None,
            thread_key="interceptor()",
            is_in_mode="dispatch_modes() or forward_ad._current_level >= 0",
            lacks_memory="{pointer} == (start := {0}.storage_offset() * {itemsize}) "
            "or len({0}.untyped_storage()) - start < {end}",
        )

    def write_notifier(self) -> Callable[[Sequence[Any]], None]:
        # `torch.autograd.graph.increment_version`, less its Python frame.
        return sys.modules["torch"]._C._increment_version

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
