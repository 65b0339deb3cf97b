"""The 8-bit floats and bit casts under `jit(f)`, against the undecorated function."""

import numpy as np
import pytest

import numbajit as jit

ml_dtypes = pytest.importorskip("ml_dtypes")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EDGES = [0, 1e-3, 2**-10, 1.0625 + 1e-12, 1.125 + 1e-12, 448, 464, 465, 61439, 61440, 1e9, np.inf]
NUMBERS = np.array([*EDGES, np.nan, *np.random.default_rng(0).normal(size=51) * 100])
NUMBERS = np.stack([NUMBERS, -NUMBERS])


class Library:
    def __init__(self, name, is_gpu):
        self.module = module = pytest.importorskip(name)
        self.types = ml_dtypes if name == "numpy" else module
        self.put, self.cast = module.asarray, lambda x, dtype: x.astype(dtype)
        if name == "torch":
            self.put = lambda x: module.tensor(x, device="cuda" if is_gpu else "cpu")
            self.cast = lambda x, dtype: x.to(dtype)
        elif name == "jax.numpy":
            jax = pytest.importorskip("jax")
            self.put = lambda x: jax.device_put(x, jax.devices("gpu" if is_gpu else "cpu")[0])

    def assert_same(self, got, expected):
        assert got.dtype == expected.dtype
        got, expected = (jit.to_host(self.cast(x, self.module.float32)) for x in (got, expected))
        np.testing.assert_array_equal(got, expected)
        np.testing.assert_array_equal(*(np.signbit(x) & ~np.isnan(x) for x in (got, expected)))


@pytest.fixture(params=["numpy", "torch", "jax.numpy"])
def library(request, device):
    if device.is_gpu and request.param == "numpy":
        pytest.skip("NumPy has no GPU")
    return Library(request.param, device.is_gpu)


def test_casts_fuse_and_give_the_librarys_bits(library):
    cast, types, float32 = library.cast, library.types, library.module.float32

    def quantise(x):
        small, wide = cast(x, types.float8_e4m3fn), cast(x, types.float8_e5m2)
        half = cast(cast(x, types.bfloat16), types.float8_e4m3fn)
        return small, wide, half, cast(wide, types.float8_e4m3fn), cast(small, float32) * 2

    traced, x = jit(quantise), library.put(NUMBERS)
    for got, expected in zip(traced(x), quantise(x), strict=True):
        library.assert_same(got, expected)
    assert traced.explain(x).kernel_count == 1


def test_arithmetic_is_the_librarys_own(library):
    x = library.cast(library.put(np.ones(100, "float32")), library.types.float8_e4m3fn)
    for function in (lambda x: x.sum(), lambda x: x * 2.3 + x, lambda x: x[::2].reshape(5, 10)):
        try:
            expected = function(x)
        except RuntimeError as problem:
            with pytest.raises(type(problem)):
                jit(function)(x)
        else:
            library.assert_same(jit(function)(x), expected)


def test_a_python_number_meets_bfloat16_as_in_the_installed_ml_dtypes():
    x, function = np.array([1.3, 7], ml_dtypes.bfloat16), lambda x: (x * 2.3, x == 1.3, 301 - x)
    for got, expected in zip(jit(function)(x), function(x), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_bit_cast_fuses(library):
    module = library.module

    def truncate(x):
        return ((x * 2).view(module.int32) & -65536).view(module.float32) + 1

    traced, x = jit(truncate), library.put(NUMBERS.astype("float32"))
    library.assert_same(traced(x), truncate(x))
    assert traced.explain(x).kernel_count == 1


def test_a_bit_cast_shares_memory_with_its_array():
    def scribble(x):
        bits, doubled = x.view("int32"), x * 2
        before, again = bits + 0, doubled.view("uint32")
        x[0] = 1
        bits[1] = 0
        again.view("float32")[2] = 7
        return before, bits, doubled, again

    traced = jit(scribble)
    for _ in range(3):
        ours, theirs = np.arange(4, dtype="float32"), np.arange(4, dtype="float32")
        results = traced(ours)
        for got, expected in zip((*results, ours), (*scribble(theirs), theirs), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)
        assert np.shares_memory(results[1], ours) and np.shares_memory(*results[2:])


def test_gradients_are_pytorchs():
    torch = pytest.importorskip("torch")

    def fake_quantise(x):
        halves = x.half().view(torch.bfloat16).float().clamp(-1, 1)
        return (x * 2).to(torch.float8_e4m3fn).float().nan_to_num() * 1.3 + halves * x

    x = torch.tensor([1.3, -2.7, 500], requires_grad=True)
    ours, theirs = (torch.autograd.grad(f(x).sum(), x) for f in (jit(fake_quantise), fake_quantise))
    torch.testing.assert_close(ours, theirs)
