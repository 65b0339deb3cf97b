"""Each library's arrays go in without a copy, and results come back as the same kind."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_same, run_python

import numbajit as jit
from numbajit.arrays import pytorch


@jit.elementwise
def double(x):
    return x + x


@jit.reduction
def total(x):
    return x


@jit.kernel
def increment(x):
    x[jit.thread_id()] += 1


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class OnlyInterface:
    def __init__(self, array):
        self.array = array

    @property
    def __cuda_array_interface__(self):
        return self.array.__cuda_array_interface__


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def tensor(torch, device, values, **options):
    return torch.tensor(values, device="cuda" if device.is_gpu else "cpu", **options)


@pytest.mark.parametrize("wrap", [OnlyDLPack, OldDLPack, OnlyInterface])
def test_any_protocol_with_any_strides(device, wrap):
    if wrap is OnlyInterface and not device.is_gpu:
        pytest.skip("the CUDA array interface is for GPUs")
    base = np.arange(60, dtype="float32").reshape(6, 10)
    cut = lambda a: a.T[1::2, 1:]
    assert_same(double(wrap(device.view(base, cut))), 2 * cut(base))
    column = device.view(base, lambda a: a[:, 3])
    increment(wrap(column))
    assert_same(column, base[:, 3] + 1)


def test_a_reversed_view(device):
    assert_same(double(device.view(np.array([1, 2, 3, 4]), lambda a: a[::-1])), [8, 6, 4, 2])


def test_results_are_of_the_input_kind(device):
    x = device.put(np.ones(5))
    assert type(double(x)) is type(total(x)) is type(x)


def test_bfloat16_in_numpy_and_cupy(device):
    x = np.array([1.5, -3, 1e30], ml_dtypes.bfloat16)
    assert_same(double(device.put(x)), x + x)


def test_pytorch(torch, device):
    x = tensor(torch, device, np.arange(12.0).reshape(3, 4)).T
    for _ in range(2):  # the second call takes the warm path
        result = double(x)
        assert (type(result), result.device, result.stride()) == (type(x), x.device, x.stride())
        assert torch.equal(result, x + x)
        assert torch.equal(total(x, axis=0), x.sum(0))
    increment(x[1])
    assert x[1].tolist() == [2, 6, 10]


@pytest.mark.parametrize("has_private_helpers", [True, False])
def test_a_warm_call_tells_tensors_of_one_size_apart(
    torch, device, monkeypatch, has_private_helpers
):
    if not has_private_helpers:
        monkeypatch.setattr(pytorch, "_borrowed", lambda name: None)
        monkeypatch.setattr(pytorch, "_matcher_works", lambda: False)
    subtract = jit.elementwise(lambda x, y: x - y)
    x = tensor(torch, device, np.arange(16.0).reshape(4, 4))
    pairs = [(x, x * 3), (x, x), (x, x.T), (x, x[1]), (x, (x * 3).long()), (x.ravel(), x[3, :1])]
    for first, second in pairs + pairs + pairs[::-1]:
        assert torch.equal(subtract(first, second), first - second)
    assert subtract(x, (x * 3).requires_grad_()).requires_grad


def test_pytorch_bfloat16(torch, device):
    result = double(tensor(torch, device, [1.5, -3], dtype=torch.bfloat16))
    assert (result.dtype, result.tolist()) == (torch.bfloat16, [3, -6])


def test_a_tensor_that_requires_grad(torch, device):
    x = tensor(torch, device, [1.0, 2.0], requires_grad=True)
    with torch.no_grad():
        assert double(x).tolist() == double(x).tolist() == [2, 4]
    assert torch.autograd.grad(double(x).sum(), x)[0].tolist() == [2, 2]


def test_lazy_pytorch_views_are_refused_also_when_warm(torch, device):
    z = tensor(torch, device, [1 + 2j, 3 - 4j])
    assert double(z).tolist() == [2 + 4j, 6 - 8j]
    assert double(z.imag).tolist() == [4, -8]
    for lazy in (z.conj(), z.conj().imag):
        with pytest.raises(jit.Error, match="resolve_conj"):
            double(lazy)


def test_jax(device):
    jax = pytest.importorskip("jax")
    x = jax.device_put(
        np.arange(6, dtype="int32").reshape(2, 3), jax.devices("gpu" if device.is_gpu else "cpu")[0]
    )
    result = double(x)
    assert isinstance(result, jax.Array)
    assert result.devices() == x.devices()
    assert_same(np.asarray(result + 1), 2 * np.asarray(x) + 1)
    assert_same(np.asarray(total(x)), np.int64(15))
    assert double(x.astype("bfloat16")).dtype == "bfloat16"
    with pytest.raises(jit.Error, match="read-only"):
        increment(x[0])
    with pytest.raises(jit.Error, match="read-only"):
        double(x, out=x)


def test_numba(gpu):
    from numba import cuda

    base = np.arange(12.0).reshape(3, 4)
    x = cuda.to_device(base)
    result = double(x[:, 1::2])
    assert cuda.is_cuda_array(result)
    assert_same(result.copy_to_host(), 2 * base[:, 1::2])
    assert_same(total(x).copy_to_host(), base.sum())
    increment(x[1])
    assert_same(x[1], base[1] + 1)


def test_numpy_users_can_reach_the_gpu(gpu):
    base = np.arange(12.0).reshape(3, 4)
    x = jit.to_device(base.T)
    assert (x.shape, x.dtype, jit.to_device(x) is x) == ((4, 3), "float64", True)
    result = double(x)
    assert type(result) is type(x)
    assert_same(result, 2 * base.T)
    assert_same(gpu.cupy.from_dlpack(result), 2 * base.T)
    assert_same(gpu.cupy.asarray(result), 2 * base.T)
    assert_same(double(jit.to_device(np.empty((0, 2)))), np.empty((0, 2)))
    with pytest.raises(jit.Error, match="to_host"):
        np.asarray(x)


def test_warm_calls_tell_our_own_arrays_apart(gpu):
    stream = gpu.cupy.cuda.Stream(non_blocking=True)
    for values in [np.arange(6.0), np.arange(6), np.arange(4), np.ones((2, 2), "int64")] * 3:
        assert_same(double(jit.to_device(values)), 2 * values)
        assert_same(double(double(jit.to_device(values)), stream=stream), 4 * values)
        assert_same(total(jit.to_device(values)), values.sum())


def test_an_exported_array_lives_as_long_as_its_importer(gpu, torch):
    ours = jit.to_device(np.array([1.5, 2], ml_dtypes.bfloat16))
    alive, imported = weakref.ref(ours), torch.from_dlpack(ours)
    del ours
    gc.collect()
    assert alive() is not None
    assert imported.tolist() == [1.5, 2]
    del imported
    gc.collect()
    assert alive() is None


def test_host_and_device_arrays_do_not_mix(gpu):
    add = jit.elementwise(lambda x, y: x + y)
    with pytest.raises(
        jit.Error, match=r"'y' is on the host, but argument 'x' is on GPU.*to_device"
    ):
        add(gpu.zeros(3, "float32"), np.zeros(3, "float32"))


class Elsewhere(OnlyDLPack):
    """Host memory that claims to be on a GPU. It is refused before anything could read it."""

    def __init__(self, array, ordinal):
        self.array, self.ordinal = array, ordinal

    def __dlpack__(self, stream=None, max_version=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return 2, self.ordinal


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        (lambda a: Elsewhere(a, 1), "'y' is on GPU 1, but argument 'x' is on GPU 0"),
        (lambda a: a, "'y' is on the host"),
    ],
)
def test_arrays_in_two_places(second, complaint):
    with pytest.raises(ValueError, match=complaint):
        jit.elementwise(lambda x, y: x + y)(Elsewhere(np.ones(2), 0), second(np.ones(2)))


def test_a_gpu_array_without_a_driver():
    from numbajit.driver import devices

    if devices.count():
        pytest.skip("this machine has a driver")
    for attempt in (lambda: double(Elsewhere(np.ones(2), 0)), lambda: jit.to_device(np.ones(2))):
        with pytest.raises(jit.Error, match=r"No GPU can be used.*NumPy arrays run on the CPU"):
            attempt()


def test_a_repeated_raw_launch_notices_changed_tensors(torch, device):
    @jit.rawkernel
    def copy(x, out):
        out[jit.thread_id()] = x[jit.thread_id()]

    where = "cuda" if device.is_gpu else "cpu"
    values, out = torch.arange(8.0, device=where), torch.zeros(4, device=where)
    for x in (values[:4], values[:4], values[1:5], values[::2], values[:4].int(), values[4:]):
        copy[1, 4](x, out)
        assert out.tolist() == x.tolist()
    with pytest.raises(ValueError, match="requires grad"):
        copy[1, 4](values[4:].clone().requires_grad_(), out)


def test_a_raw_kernel_keeps_a_launcher_for_each_library(torch):
    @jit.rawkernel
    def count(out):
        out[0] += 1

    launchers, arrays = [], (np.zeros(1), torch.zeros(1))
    for array in arrays * 2:
        count[1, 1](array)
        launchers.append(count[1, 1])
    assert [float(array[0]) for array in arrays] == [2, 2]
    assert launchers[:2] == launchers[2:] and launchers[0] is not launchers[1]


def test_every_masked_array_is_refused():
    class Measured(np.ma.MaskedArray):
        pass

    double(np.ones(2))
    for masked in (np.ma.array([1.0, 2], mask=[0, 1]), Measured([1.0, 2], [0, 1]), np.ma.masked):
        with pytest.raises(TypeError, match="mask would be ignored"):
            double(masked)


def test_a_jax_result_is_on_its_arguments_cpu_device(tmp_path):
    pytest.importorskip("jax")
    script = """
        import jax, jax.numpy as jnp, numbajit as jit
        plain = lambda x, y: x * 2 + y
        second = jax.devices("cpu")[1]
        with jax.default_device(second):
            made_there = jnp.ones(3)
        free, committed = jnp.ones(3), jax.device_put(jnp.ones(3), second)
        for ours in (jit.elementwise(plain), jit(plain)):
            for pair in [(free, free), (committed, committed), (free, committed)] * 2:
                result, expected = ours(*pair), plain(*pair)
                assert result.devices() == expected.devices()
                assert result.committed == expected.committed
            assert ours(made_there, made_there).devices() == {second}
    """
    flags = "--xla_force_host_platform_device_count=2"
    run_python(script, tmp_path, XLA_FLAGS=flags, JAX_PLATFORMS="cpu")


@pytest.mark.parametrize("kind", ["managed_array", "mapped_array"])
def test_numbas_managed_memory_goes_where_the_other_arrays_are(gpu, kind):
    from numba import cuda

    add = jit.elementwise(lambda x, y: x + y)
    managed, ones = getattr(cuda, kind)(8, "float64"), np.ones(8)
    managed[:] = expected = np.arange(8.0)
    for _ in range(2):
        assert_same(add(managed, cuda.to_device(ones)).copy_to_host(), expected + 1)
        assert_same(add(gpu.put(ones[2:]), managed[2:]).get(), expected[2:] + 1)
        add(gpu.put(ones), managed, out=managed)
        on_host, expected = add(managed, ones), expected + 1
        assert type(on_host) is np.ndarray
        assert_same(on_host, expected + 1)
    with pytest.raises(ValueError, match="on the host"):
        add(managed.copy(), gpu.put(ones))
