"""`no_grad`, `inference_mode` and autocast inside and around a traced function, against eager."""

import contextlib

import pytest

import numbajit as jit

torch = pytest.importorskip("torch", reason="needs PyTorch")
F, assert_close = torch.nn.functional, torch.testing.assert_close


def state(place):
    autocasts = torch.is_autocast_enabled(place)
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocasts


def test_modes_are_replayed_across_branches_and_errors(place):
    @torch.no_grad()
    def doubled(x):
        return x * 2 + 1

    @torch.inference_mode()
    def tripled(x):
        return x * 3 + 1

    @jit
    def function(x, rows):
        with torch.autocast(place, torch.bfloat16), torch.no_grad():
            y = x @ x if x.sum() > 0 else x @ -x
            y = y.reshape(-1, int(rows.sum()))
        return y, x @ x, doubled(x), tripled(x)

    before = state(place)
    for sign, rows in [(1, 2), (1, 2), (-1, 2), (1, 3), (-1, 2), (1, 3), (1, 2)]:
        given = torch.rand(4, 4, device=place) * sign, torch.tensor([rows], device=place)
        if rows == 3:
            with pytest.raises(RuntimeError, match="shape"):
                function(*given)
        else:
            got, expected = function(*given), function.py_func(*given)
            assert_close(got, expected)
            assert [x.is_inference() for x in got] == [False, False, False, True]
        assert state(place) == before
    assert not function.explain(*given).is_live


def without_gradient(x, w):
    y = x * w
    with torch.no_grad():
        scale, row = y.abs().sum(), y[0]
    return y / scale + row * y + y.detach().exp() * w


def in_inference_mode(x, w):
    y = x * w
    with torch.inference_mode():
        shift = y.exp()
    return y + shift


def with_gradient(x, w):
    with torch.no_grad():
        y = x * w
        with torch.enable_grad():
            z = y * x + w.sin()
        unrecorded = z * 2
    return z + unrecorded


def enabling(x, w):
    with torch.enable_grad():
        y = (x * w).tanh()
    return y


@pytest.mark.parametrize("function", [without_gradient, in_inference_mode, with_gradient, enabling])
def test_gradients_flow_as_in_eager(place, function):
    traced = jit(function)
    last = torch.no_grad if function in (with_gradient, enabling) else torch.inference_mode
    for around in (torch.no_grad, torch.enable_grad, last):
        for requires_grad in (False, True) * 2:
            x = torch.randn(3, 4, device=place, requires_grad=requires_grad)
            w = torch.randn(4, device=place, requires_grad=requires_grad)
            with around():
                got, expected = traced(x, w), function(x, w)
            assert_close(got, expected)
            assert got.requires_grad == expected.requires_grad
            if expected.requires_grad:
                assert_close(*(torch.autograd.grad(y.sum(), (x, w)) for y in (got, expected)))


def test_our_math_functions_record_gradients(place):
    x = torch.rand(5, device=place, requires_grad=True)
    for _ in range(3):
        assert_close(torch.autograd.grad(jit.exp(x).sum(), x)[0], x.exp())


def test_a_product_under_autocast_gets_its_operand_from_one_kernel(place):
    def function(x, w, is_used_again):
        with torch.autocast(place, torch.bfloat16):
            y = x.softmax(-1)
            return y @ w, F.linear(y, w), y * 2 if is_used_again else x

    x, w = (torch.rand(8, 8, device=place, requires_grad=True) for _ in range(2))
    assert jit(function).explain(x, w, False).kernel_count == 1
    got, expected = jit(function)(x, w, True), function(x, w, True)
    assert_close(got, expected)
    losses = [sum(y.float().square().sum() for y in each) for each in (got, expected)]
    assert_close(*(torch.autograd.grad(loss, (x, w)) for loss in losses), rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("is_inside", [False, True])
def test_autocast_fuses_with_eagers_dtypes(place, is_inside):
    def function(x, w, targets):
        with torch.autocast(place, torch.bfloat16) if is_inside else contextlib.nullcontext():
            y = F.gelu(x @ w) + 1
            parts = y.exp(), 2 / y, y**2, y.sum(-1), y.prod(-1), y.softmax(-1), F.prelu(x, w[0, :1])
            return *parts, F.layer_norm(y, (8,)), F.cross_entropy(y, targets)

    torch.manual_seed(0)
    x, w = (torch.rand(8, 8, device=place, requires_grad=True) for _ in range(2))
    given, traced = (x, w, torch.arange(8, device=place)), jit(function)
    for dtype in (torch.bfloat16, torch.float16)[: 1 + (place == "cuda")]:
        with torch.autocast(place, dtype, enabled=not is_inside):
            got, expected = traced(*given), function(*given)
            explanation = traced.explain(*given)
        assert_close(got, expected, rtol=2e-2, atol=2e-2)
        gradients = [torch.autograd.grad(y[0].sum() + y[-1], (x, w)) for y in (got, expected)]
        assert_close(*gradients, rtol=3e-2, atol=1e-2)
        assert explanation.kernel_count and not explanation.is_live
