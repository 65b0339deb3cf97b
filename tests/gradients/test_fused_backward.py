"""The backward of a layer is one pass over memory, and gives PyTorch's gradients."""

import numpy as np
import pytest

import numbajit as jit

torch = pytest.importorskip("torch", reason="needs PyTorch")
F = torch.nn.functional


def written_layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt() * gain + bias


LAYERS = {
    "written layer norm": written_layer_norm,
    "layer norm": lambda x, gain, bias: F.layer_norm(x, x.shape[-1:], gain, bias),
    "RMS norm": lambda x, gain, bias: F.rms_norm(x, x.shape[-1:], gain, 1e-6) + bias,
    "scaled GELU": lambda x, gain, bias: F.gelu(x * gain + bias, approximate="tanh"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layers_backward_is_one_pass(name):
    generator, shape = torch.Generator().manual_seed(0), (3, 100, 264)
    x, dy, gain, bias = (
        torch.randn(each, generator=generator, dtype=torch.float64)
        for each in (shape, shape, shape[-1:], shape[-1:])
    )
    backward = jit(lambda dy, *arguments: jit.vjp(LAYERS[name], *arguments)[1](dy))
    tracked = [each.clone().requires_grad_() for each in (x, gain, bias)]
    expected = torch.autograd.grad(LAYERS[name](*tracked), tracked, dy)
    torch.testing.assert_close(tuple(backward(dy, x, gain, bias)), expected)
    assert backward.explain(dy, x, gain, bias).kernel_count == 1


def test_a_shared_divisor_may_be_too_small_for_a_reciprocal():
    a = np.float32([[0, 1e-42, -3e-42], [1, 2, 3]])
    b = np.float32([[1e-40], [-4]])
    g = np.float32([[0, 1e-20, 2e-20], [1, 2, 3]])
    by_a, by_b = jit.vjp(lambda a, b: a / b, a, b)[1](g)
    np.testing.assert_allclose(by_a, g / b, 1e-6)
    np.testing.assert_allclose(by_b, (-g * (a / b / b)).sum(1, keepdims=True), 1e-6)


@pytest.mark.parametrize("axis", [0, -1])
def test_the_halves_of_a_gate_get_their_gradients_side_by_side(axis):
    def gated(x):
        gate, up = x.chunk(2, axis)
        return F.silu(gate) * up

    x = torch.randn(6, 80, generator=torch.Generator().manual_seed(0), requires_grad=True)
    dy = gated(x).detach().cos()
    backward = jit(lambda x, dy: jit.vjp(gated, x)[1](dy))
    torch.testing.assert_close(backward(x.detach(), dy), torch.autograd.grad(gated(x), x, dy))
    [step] = backward.explain(x.detach(), dy).steps
    assert str(tuple(dy.shape)) in step.title
