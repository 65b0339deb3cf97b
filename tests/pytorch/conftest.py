import os

import pytest

from numbajit.tracing import live


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    """PyTorch's name for each device."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture
def compiled(place):
    """`torch.compile`, for one graph. On the CPU, Inductor is slow and needs a C++ compiler."""
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    usual = "aot_eager" if place == "cpu" else "inductor"
    backend = os.environ.get("NUMBAJIT_TEST_TORCH_BACKEND", usual)
    torch.manual_seed(0)
    torch.compiler.reset()
    return lambda function, **options: torch.compile(
        function, **{"backend": backend, "fullgraph": True} | options
    )


@pytest.fixture(autouse=True)
def matches_small_arrays(monkeypatch):
    """A live function would run undecorated on tensors as small as the tests' are."""
    monkeypatch.setattr(live, "WORTHWHILE_ELEMENTS", {True: 0, False: 0})
