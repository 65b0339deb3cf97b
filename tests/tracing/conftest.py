"""Each array library, on each device."""

import importlib
from types import SimpleNamespace

import numpy as np
import pytest

from numbajit.tracing import costs, live


@pytest.fixture(autouse=True)
def matches_small_arrays(monkeypatch):
    """A live function would run undecorated on arrays as small as the tests' are."""
    monkeypatch.setattr(live, "WORTHWHILE_ELEMENTS", {True: 0, False: 0})


@pytest.fixture
def patient(monkeypatch):
    """A loop is traced to its end, however little that gains."""
    monkeypatch.setattr(costs, "_SMALL_TRACE", 1e9)


@pytest.fixture(params=["numpy", "gpu-schedule-on-cpu", "cupy-gpu"])
def xp(request):
    """NumPy or CuPy."""
    if request.param == "cupy-gpu":
        return request.getfixturevalue("gpu").cupy
    request.getfixturevalue("host")(has_warps=request.param != "numpy")
    return np


@pytest.fixture(params=["cpu", "gpu"])
def torch_on(request):
    """PyTorch, and a function that makes one of its tensors from a NumPy array."""
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    place = "cuda" if request.param == "gpu" else "cpu"
    return SimpleNamespace(torch=torch, put=lambda array: torch.tensor(array, device=place))


@pytest.fixture(params=["cpu", "gpu"])
def jax_on(request):
    jax = pytest.importorskip("jax", reason="needs JAX")
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    place = jax.devices(request.param)[0]
    numpy = importlib.import_module("jax.numpy")
    return SimpleNamespace(jax=jax, numpy=numpy, put=lambda array: jax.device_put(array, place))
