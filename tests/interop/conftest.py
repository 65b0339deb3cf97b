import pytest


@pytest.fixture
def jax(device):
    """JAX, with its arrays on the device."""
    jax = pytest.importorskip("jax")
    if device.is_gpu and jax.default_backend() != "gpu":
        pytest.skip("needs JAX's CUDA plugin")
    with jax.default_device(jax.devices("gpu" if device.is_gpu else "cpu")[0]):
        yield jax
