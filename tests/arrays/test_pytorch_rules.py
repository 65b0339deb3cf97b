"""Kernels bypass PyTorch's dispatcher, and must neither hide a write from it nor lose a record."""

import contextlib

import numpy as np
import pytest

import numbajit as jit
from numbajit import cute
from numbajit.arrays import pytorch
from numbajit.tracing.function import TracedFunction

torch = pytest.importorskip("torch")
forward_ad = torch.autograd.forward_ad


@jit.rawkernel
def raw_copy(x, out):
    out[jit.thread_id()] = x[jit.thread_id()]


@jit.kernel
def sized_copy(x, out):
    out[jit.thread_id()] = x[jit.thread_id()]


@jit.rawkernel
def scatter(x, out):
    jit.atomic_add(out, 0, x[jit.thread_id()])


@jit.rawkernel
def in_a_tuple(pair):
    pair[1][jit.thread_id()] = pair[0][jit.thread_id()]


@jit.elementwise
def double(x):
    return x + x


@jit.reduction
def total(x):
    return x


@cute.kernel
def cute_copy(x, out):
    out[cute.arch.thread_idx().x] = x[cute.arch.thread_idx().x]


@cute.jit
def cute_host(x, out, count):
    if count > 2:
        cute_copy(x, out).launch(block=4)


@jit.jit
def fused(x, out):
    out += x * 2 + 1


_IN_C = "__global__ void copy(const float* x, float* out) { out[threadIdx.x] = x[threadIdx.x]; }"
# Each reads its first tensor and writes its second.
WRITERS = {
    "rawkernel": lambda x, out: raw_copy[1, 4](x, out),
    "rawkernel, called": lambda x, out: raw_copy(1, 4, (x, out)),
    "kernel": sized_copy,
    "atomic": lambda x, out: scatter[1, 4](x, out),
    "tuple": lambda x, out: in_a_tuple[1, 4]((x, out)),
    "elementwise": lambda x, out: double(x, out=out),
    "reduction": lambda x, out: total(x[:, None], axis=1, out=out),
    "cute.kernel": lambda x, out: cute_copy(x, out).launch(block=4),
    "cute.jit": lambda x, out: cute_host(x, out, 3),
    "cute tensors": lambda x, out: cute_host(cute.from_dlpack(x), cute.from_dlpack(out), 3),
    "jit": fused,
    "C++": None,
}


@pytest.fixture
def ones(device):
    """Makes tensors that stay alive, as a GPU launch trusts an address that it has tested."""
    made = []

    def make(size=4):
        made.append(torch.ones(size, device="cuda" if device.is_gpu else "cpu"))
        return made[-1]

    return make


@pytest.fixture(params=WRITERS)
def write(request, device, ones):
    """A warm call that reads one tensor and writes another."""
    call = WRITERS[request.param]
    if call is None:
        request.getfixturevalue("gpu")
        if not device.is_gpu:
            pytest.skip("C++ runs only on a GPU")
        kernel = jit.Module(_IN_C).kernel("copy")
        call = lambda x, out: kernel[1, 4](x, out)
    return call


@pytest.fixture(params=["raw", "elementwise", "elementwise without a matcher", "jit"])
def warm(request, ones, monkeypatch):
    """A function of one tensor, which has run on ordinary ones."""
    if "matcher" in request.param:
        monkeypatch.setattr(pytorch, "_matcher_works", lambda: False)
    out, twice = ones(), jit.elementwise(double.py_func)
    calls = {"raw": lambda x: (raw_copy[1, 4](x, out), out)[1], "jit": jit.jit(lambda x: x * 2 + 1)}
    call = calls.get(request.param, twice)
    for _ in range(3):
        call(ones())
    return call


def test_autograd_sees_every_write_and_no_other(write, ones):
    for _ in range(4):  # the later calls are warm
        weights, x, out = ones().requires_grad_(), ones(), ones()
        read, written = (weights * x).sum(), (weights * out).sum()
        write(x, out)
        read.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            written.backward()


def test_a_write_is_seen_through_an_overlap_beside_other_arrays_and_before_an_error(device, ones):
    @jit.rawkernel
    def fails(out):
        out[0] = 2
        raise ValueError("afterwards")

    x, other = ones(), device.put(np.ones(4, "float32"))
    for call in [
        lambda: raw_copy[1, 4](x, x),
        lambda: raw_copy[1, 4](other, x),
        lambda: fails[1, 1](x),
    ] * 3:
        before = x._version
        with contextlib.suppress(ValueError):
            call()
        assert x._version > before


def test_parameters_and_inference_tensors_can_be_written(ones):
    parameter = torch.nn.Parameter(ones())
    for count in range(1, 4):
        with torch.no_grad():
            raw_copy[1, 4](ones() * count, parameter)
        assert (parameter._version, parameter.tolist()) == (count, [count] * 4)
    with pytest.raises(ValueError, match="requires grad"):
        raw_copy[1, 4](ones(), parameter)
    with torch.inference_mode():
        assert double(ones(), out=ones()).tolist() == [2] * 4


def _shrunk(tensor, size):
    tensor.untyped_storage().resize_(size)
    return tensor


def _fake(x):
    with torch._subclasses.FakeTensorMode():
        return torch.ones(4, device=x.device)


def _wrapper(x):
    from torch.testing._internal.two_tensor import TwoTensor

    return TwoTensor(x, x.clone())


WITHOUT_MEMORY = {
    "fake": lambda x: _fake(x[:4]),
    "wrapper": lambda x: _wrapper(x[:4]),
    "meta": lambda x: x[:4].to("meta"),
    "functional": lambda x: torch._to_functional_tensor(x[:4].clone()),
    "zero": lambda x: torch._efficientzerotensor(4, device=x.device),
    "freed": lambda x: _shrunk(x[:4], 0),
    "freed, with an offset": lambda x: _shrunk(x[4:], 0),
    "too small": lambda x: _shrunk(x[:4], 12),
    "too small for its offset": lambda x: _shrunk(x[4:], 28),
}


@pytest.mark.parametrize("kind", WITHOUT_MEMORY)
def test_a_tensor_without_its_memory_is_refused(warm, ones, kind):
    with pytest.raises(jit.Error, match=r"storage holds|dense tensor|only PyTorch"):
        warm(WITHOUT_MEMORY[kind](ones(8)))


def test_every_kind_of_kernel_refuses_a_freed_tensor_before_writing(write, ones):
    out = ones()
    for _ in range(3):
        write(ones(), out)
    before = out.tolist()
    with pytest.raises(jit.Error, match="storage holds 0"):
        write(ones() * 5, _shrunk(ones(), 0))
    assert out.tolist() == before


def test_a_tangent_is_never_dropped(warm, ones):
    expected = warm(ones()).tolist()
    with forward_ad.dual_level():
        for _ in range(2):
            assert warm(ones()).tolist() == expected
            with pytest.raises(jit.Error, match="tangent"):
                warm(forward_ad.make_dual(ones(), ones()))


def _recorders():
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils._python_dispatch import TorchDispatchMode

    class Passing(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            return function(*args, **(kwargs or {}))

    def in_mode(f, x):
        with Passing():
            return f(x)

    def exported(f, x):
        module = type("Model", (torch.nn.Module,), {"forward": lambda self, x: f(x)})
        return torch.export.export(module(), (x,), strict=False)

    return {
        "make_fx": lambda f, x: make_fx(f)(x),
        "make_fx before dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
        "mode": in_mode,
        "trace": lambda f, x: torch.jit.trace(f, x, check_trace=False),
        "export": exported,
        "vmap": lambda f, x: torch.vmap(f)(x.expand(2, 4)),
        "functionalize": lambda f, x: torch.func.functionalize(f)(x),
        "grad": lambda f, x: torch.func.grad(lambda x: f(x).sum())(x),
        "jvp": lambda f, x: torch.func.jvp(f, (x,), (x,)),
    }


RECORDERS = _recorders()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("recorder", RECORDERS)
def test_a_recording_never_misses_a_kernel(warm, ones, recorder):
    if isinstance(warm, TracedFunction) and recorder in ("vmap", "functionalize", "grad", "jvp"):
        found, expected = (RECORDERS[recorder](f, ones()) for f in (warm, warm.py_func))
        torch.testing.assert_close(found, expected)
        return
    with pytest.raises(jit.Error, match=r"custom_op"):
        RECORDERS[recorder](lambda x: warm(x), ones())


@torch.library.custom_op("numbajit_tests::double", mutates_args=())
def double_op(x: torch.Tensor) -> torch.Tensor:
    return double(x)


double_op.register_fake(torch.empty_like)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("recorder", [name for name in RECORDERS if name not in ("grad", "jvp")])
def test_a_custom_op_is_recorded(ones, recorder):
    made = RECORDERS[recorder](lambda x: double_op(x), ones() * 3)
    made = made.module() if recorder == "export" else made
    result = made if isinstance(made, torch.Tensor) else made(ones() * 3)
    assert result.unique().tolist() == [6]


def test_an_autograd_function_may_use_kernels_for_both_its_value_and_its_tangent(ones):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: double(x))
        jvp = staticmethod(lambda context, tangent: double(tangent))

    with forward_ad.dual_level():
        result = forward_ad.unpack_dual(Double.apply(forward_ad.make_dual(ones(), ones() * 3)))
    assert (result.primal.tolist(), result.tangent.tolist()) == ([2] * 4, [6] * 4)


def test_the_quick_test_of_tensors_is_in_use():
    assert pytorch._matcher_works()


def test_modes_that_record_no_program_take_kernels(ones):
    from torch.utils import checkpoint, flop_counter

    class Doubling(torch.autograd.Function):
        forward = staticmethod(lambda context, x: double(x))
        backward = staticmethod(lambda context, gradient: double(gradient.contiguous()))

    x, constant = ones().requires_grad_(), ones()
    selective = lambda: checkpoint.create_selective_checkpoint_contexts([torch.ops.aten.mm.default])
    squared = lambda x: Doubling.apply(x) ** 2
    checkpoint.checkpoint(squared, x, use_reentrant=False, context_fn=selective).sum().backward()
    assert x.grad.tolist() == [8] * 4
    with flop_counter.FlopCounterMode(display=False):
        assert double(constant).tolist() == [2] * 4
    for _ in range(2):
        assert torch.vmap(lambda row: row * double(constant))(ones()[None]).tolist() == [[2] * 4]
