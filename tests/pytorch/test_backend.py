"""`torch.compile(backend="numbajit")`, against eager."""

import pytest

import numbajit as jit

torch = pytest.importorskip("torch", reason="needs PyTorch")
F, assert_close = torch.nn.functional, torch.testing.assert_close


@pytest.fixture
def graphs(monkeypatch):
    """Each traced function that the back end makes, with the arguments of its last call."""
    from numbajit.interop.torch import backend

    calls = {}

    def watched(function):
        traced = jit(function)
        return lambda *args: calls.update({traced: args}) or traced(*args)

    monkeypatch.setattr(backend, "jit", watched)
    torch.compiler.reset()
    torch.manual_seed(0)
    return calls


@jit.elementwise
def cube(x):
    return x * x * x


def test_graphs_fuse_with_dynamic_shapes_and_numbers(graphs, place):
    def function(x, scale):
        with torch.no_grad():
            y = F.softmax(cube(x) * scale + x.shape[0], -1)
        torch._dynamo.graph_break()
        with torch.autocast(place, torch.bfloat16):
            z = y @ y.T
        return z.view(x.shape[0] ** 2).add_(scale).relu()

    compiled = torch.compile(function, backend="numbajit", dynamic=True)
    for rows, scale in [(3, 0.5), (5, 1.5), (5, 2.5)]:
        x = torch.randn(rows, 40, device=place)
        assert_close(compiled(x, scale), function(x, scale))
    first, second = (traced.explain(*args) for traced, args in graphs.items())
    assert first.kernel_count == 1
    assert not (first.is_live or second.is_live)
