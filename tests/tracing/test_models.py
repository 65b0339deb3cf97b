"""PyTorch's layers, in their module form, fuse and give what they give undecorated."""

import copy

import numpy as np
import pytest
from tracing.comparing import assert_alike, compare, floats

import numbajit as jit

_ACTIVATIONS = """ReLU() ReLU(True) ReLU6() Hardtanh(-2,1) LeakyReLU(0.2,True) PReLU(4) RReLU()
ELU(0.5) SELU() CELU() GELU() GELU('tanh') SiLU(True) Mish() Softplus() Softsign() Tanhshrink()
Sigmoid() Hardshrink(0.01) Softshrink(0.01) Hardsigmoid() Hardswish() LogSigmoid() Threshold(0.1,2)
Tanh() GLU() Softmax(1) Softmin(-1) LogSoftmax(-1) Softmax2d() Dropout() Dropout2d() AlphaDropout()
Identity()"""
_NORMS = """LayerNorm(6) RMSNorm(6) RMSNorm((5,6),1e-3,False) GroupNorm(2,4) BatchNorm2d(4)
BatchNorm2d(4,affine=False,track_running_stats=False) InstanceNorm2d(4)
InstanceNorm2d(4,affine=True,track_running_stats=True)"""


def _layer(torch_on, text):
    layer = eval(text, vars(torch_on.torch.nn)).to(torch_on.put(0).device).requires_grad_(False)
    for seed, each in enumerate(layer.parameters()):
        each.copy_(torch_on.put(floats(*each.shape, seed=seed)))
    return layer


def _assert_fused(explanation, most_kernels):
    assert all(step.kind != "library call" for step in explanation.steps), explanation
    assert explanation.kernel_count <= most_kernels, explanation
    assert not explanation.is_live, explanation


def test_every_activation_module_fuses(torch_on):
    layers = [_layer(torch_on, text).eval() for text in _ACTIVATIONS.split()]
    traced = jit(lambda x: [layer(x * 3) for layer in layers])
    x = torch_on.put(floats(3, 4, 5, 6))
    assert_alike(traced(x), traced.py_func(x))
    _assert_fused(traced.explain(x), len(layers))


@pytest.mark.parametrize("text", _NORMS.split())
def test_a_normalisation_layer_trains_and_then_evaluates(torch_on, text):
    plain = _layer(torch_on, text)
    traced = jit(copy.deepcopy(plain))
    for seed, trains in enumerate([True, True, True, False]):
        x = torch_on.put(2 * floats(3, 4, 5, 6, seed=seed) + 1)
        assert_alike(traced.train(trains)(x), plain.train(trains)(x))
        assert_alike(dict(traced.state_dict()), dict(plain.state_dict()))
        # Counting the batches and averaging over instances take kernels of their own.
        _assert_fused(
            traced.explain(x),
            3 if trains and dict(plain.named_buffers()) else 1,
        )


def test_dropout_that_drops_draws_in_every_call(torch_on):
    traced = jit(lambda x, p: torch_on.torch.nn.functional.dropout(x + 1, p))
    x = torch_on.put(floats(1000) * 0)
    assert traced(x, 0.0).tolist() == [1] * 1000
    first, second = (traced(x, 0.5).tolist() for _ in range(2))
    assert first != second
    assert set(first) == {0, 2}


@pytest.mark.parametrize(("classes", "smoothing"), [(10, 0), (20_001, 0), (20_001, 0.1)])
def test_a_language_models_loss_stores_no_logits(torch_on, classes, smoothing):
    loss = torch_on.torch.nn.CrossEntropyLoss(ignore_index=1, label_smoothing=smoothing)

    @jit
    def traced(x, target):
        capped = 30 * (x[:, :-1].float() / 30 + 1).tanh()
        return loss(capped.contiguous().view(-1, classes), target.view(-1))

    x = torch_on.put(5 * floats(2, 4, classes)).bfloat16()
    target = torch_on.put(np.array([[0, 1, 9], [4, classes - 1, 1]]))
    assert_alike(traced(x, target), traced.py_func(x, target))
    _assert_fused(explanation := traced.explain(x, target), 2)
    assert "lookup x" in str(explanation), explanation


@pytest.mark.parametrize("torch_on", ["cpu"], indirect=True)
@pytest.mark.parametrize("bad", [-1, 3])
def test_a_class_out_of_range_raises_in_any_call(torch_on, bad):
    traced = jit(torch_on.torch.nn.functional.cross_entropy)
    x = torch_on.put(floats(2, 3))
    traced(x, torch_on.put([0, 2]))
    with pytest.raises(IndexError, match=f"Target {bad} is out of bounds"):
        traced(x, torch_on.put([0, bad]))


def test_group_norm_and_its_activation_are_one_kernel(torch_on):
    traced = jit(_layer(torch_on, "Sequential(GroupNorm(2,4),SiLU())"))
    x = torch_on.put(floats(3, 4, 5, 6))
    assert_alike(traced(x), traced.py_func(x))
    _assert_fused(traced.explain(x), 1)


@pytest.mark.parametrize("torch_on", ["cpu"], indirect=True)
def test_running_statistics_that_overlap_are_updated_in_pytorchs_order(torch_on):
    def normalised(x, both):
        return torch_on.torch.nn.functional.batch_norm(x, both, both, both, training=True)

    compare(normalised, torch_on.put, floats(5, 4), floats(4) ** 2)


@pytest.mark.parametrize("torch_on", ["cpu"], indirect=True)
def test_tensors_that_only_pytorch_can_read_get_the_plain_function(torch_on):
    torch, x = torch_on.torch, torch_on.put(floats(3, 3))
    traced = jit(lambda x, weight: (weight.float() @ (x * 2)).relu())
    for weight in (x.to_sparse(), x, x.to(torch.float8_e4m3fn), x.to_sparse() * 2, x):
        assert_alike(traced(x, weight), traced.py_func(x, weight))


@pytest.mark.parametrize("torch_on", ["cpu"], indirect=True)
def test_a_body_may_enable_gradients_and_take_one(torch_on):
    def forces(x):
        with torch_on.torch.enable_grad():
            y = (x * 2).requires_grad_()
            return torch_on.torch.autograd.grad((y * y).sum(), y)[0]

    x = torch_on.put(floats(3))
    with torch_on.torch.no_grad():
        assert_alike(jit(forces)(x), x * 4)


def test_a_cpu_leaves_to_pytorch_what_that_does_sooner(torch_on):
    x = torch_on.put(floats(2, 20_000))
    traced = jit(lambda x: (torch_on.torch.nn.functional.gelu(x), x.softmax(1)))
    kinds = {step.kind for step in traced.explain(x).steps}
    assert kinds == {"kernel" if x.is_cuda else "library call"}
