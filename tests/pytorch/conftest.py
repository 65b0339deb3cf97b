import os

import pytest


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
