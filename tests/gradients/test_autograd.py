"""Traced functions and kernels on tensors that require a gradient act as eager code does."""

import copy

import numpy as np
import pytest

import numbajit as jit

torch = pytest.importorskip("torch", reason="needs PyTorch")
F = torch.nn.functional
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint


@pytest.fixture
def leaf(torch_on):
    generator = np.random.default_rng(0)
    return lambda *shape: torch_on.put(generator.normal(size=shape)).requires_grad_()


def assert_like_eager(traced, inputs, *args):
    def outcome(function):
        result = function(*args)
        return result, torch.autograd.grad(result.sin().sum(), inputs, allow_unused=True)

    for _ in range(2):
        torch.testing.assert_close(outcome(traced), outcome(traced.py_func))


def saved_bytes(function, *args):
    sizes = {}

    def pack(tensor):
        sizes[tensor.data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        function(*args)
    return sum(sizes.values())


def test_one_node_that_saves_no_more_than_eager(leaf, torch_on):
    x, y, w, classes = leaf(8, 64), leaf(8, 64), leaf(64), torch_on.put(np.arange(8))
    for function in (
        lambda x, y, w: F.layer_norm(x, (64,), w, w),
        lambda x, y, w: F.silu(x) * y,
        lambda x, y, w: (x + y + w).softmax(0),
        lambda x, y, w: F.gelu(x + y),
        lambda x, y, w: F.cross_entropy(x, classes),
    ):
        result = (traced := jit(function))(x, y, w)
        assert {type(each).__name__ for each, _ in result.grad_fn.next_functions} == {
            "AccumulateGrad"
        }
        assert saved_bytes(traced, x, y, w) <= saved_bytes(function, x, y, w) + 8 * 8 * 2


def test_a_modules_parameters_with_and_without_no_grad(leaf):
    layers = torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.ReLU(inplace=True)
    x, calls = leaf(5, 4).detach(), []
    model = torch.nn.Sequential(*layers).to(x)
    twin = copy.deepcopy(model)
    traced = jit(lambda x: (calls.append(0), model(x))[1])
    for _ in range(3):
        for each in (traced, twin):
            each(x).square().sum().backward()
            with torch.no_grad():
                assert not each(x).requires_grad
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (model, twin)))
    assert len(calls) == 2
    model[1].weight.requires_grad_(False).grad = None
    traced(x).sum().backward()
    assert model[1].weight.grad is None


def test_results_and_inputs_without_a_gradient(leaf):
    x, y = leaf(4), leaf(4)
    traced = jit(lambda x, y: (x * 2, y.exp(), x > 0, x.detach() * 3, (x * 2).requires_grad))
    *results, flag = traced(x, y)
    assert [each.requires_grad for each in results] + [flag] == [True, True, False, False, True]
    (results[0] + jit(lambda y: copy.deepcopy(y) * copy.copy(y))(y)).sum().backward()
    assert y.grad is None


def test_a_saved_tensor_that_changes_is_noticed(leaf):
    x = leaf(4) * 1
    result = jit(lambda x: x * x)(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_writes_and_complex_numbers(leaf):
    def f(x, w):
        h, out = x * 1, torch.zeros_like(x)
        out[1:] = (h * w)[1:]
        out += abs(h * 1j + w)
        return out[out > 0].sum() + out

    x, w = leaf(4), leaf(4)
    assert_like_eager(jit(f), [x, w], x, w)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        jit(lambda x: x.mul_(2))(x)
    given = x * 1
    jit(lambda x, w: x.mul_(w.detach()))(given, w)
    torch.testing.assert_close(torch.autograd.grad(given.sum(), x)[0], w.detach())


def test_a_whole_training_step(leaf):
    def step(w, x):
        (loss := (w * x).tanh().square().sum()).backward()
        with torch.no_grad():
            w -= 0.1 * w.grad
        w.grad = None
        return loss.detach()

    w, x, traced = leaf(6), leaf(6).detach(), jit(step)
    twin = w.detach().clone().requires_grad_()
    for _ in range(4):
        torch.testing.assert_close((traced(w, x), w), (step(twin, x), twin))


def _both(x):
    return (h := x.sin()), (h * h).sum()


def _before_a_product(x):
    return (h := x.sin()), h.exp() @ x


def _picking(x):
    return (h := x.log_softmax(0)), F.nll_loss(h, x.argmax()).exp()


@pytest.mark.parametrize("function", [_both, _before_a_product, _picking])
def test_a_result_that_was_used_has_its_whole_gradient(leaf, function):
    def outcomes(f, x):
        h, total = f(x)
        found = [torch.autograd.grad(total + h.sum(), (h, x), retain_graph=True)]
        if function is _both:
            [slope] = torch.autograd.grad(total, h, create_graph=True)
            found += [torch.autograd.grad(slope.sum(), (h, x), retain_graph=True)]
        total.backward(retain_graph=True)
        h.retain_grad()
        h.register_hook(lambda g: g * 3)
        total.backward()
        return found, h.grad, x.grad

    x, traced = leaf(4), jit(lambda x: (calls.append(0), function(x))[1])
    calls = []  # which keeps it traced, however small
    for _ in range(2):
        twins = (x.detach().requires_grad_() for _ in range(2))
        torch.testing.assert_close(*map(outcomes, (traced, function), twins))


def test_the_body_asks_for_gradients_on_the_way(leaf):
    def f(x, scale):
        h, total = _both((copy := x.clone()) * scale)
        slopes = torch.autograd.grad(total, (h, copy), create_graph=True)
        (flat := h.view(2, 2)).register_hook(lambda g: g * 3)
        return slopes[0] * slopes[1] + flat.exp().sum()

    assert_like_eager(jit(f), inputs := [leaf(4), leaf(1).sum()], *inputs)


def test_the_gradient_of_a_view_that_was_used_is_refused(leaf):
    def f(x):
        return (part := x[1:]), part @ part

    part, total = jit(f)(x := leaf(4))
    [found] = torch.autograd.grad(total + part.sum(), x, retain_graph=True)
    torch.testing.assert_close(found[1:], 2 * x[1:] + 1)
    for asking in (
        part.retain_grad,
        lambda: torch.autograd.grad(total + part.sum(), (part, x)),
        lambda: jit(lambda x: torch.autograd.grad(*f(x)[::-1]))(x),
    ):
        with pytest.raises(RuntimeError, match="only a part of its gradient"):
            asking()


def test_transforms_and_batches_of_cotangents(leaf):
    def with_tangent(f):
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(x.detach(), x.detach())
            return torch.autograd.forward_ad.unpack_dual(f(dual)).tangent

    calls, x = [], leaf(4)
    traced = jit(lambda x: (calls.append(0), x * x.sum())[1])
    traced(x.detach())
    for transform in (
        lambda f: torch.autograd.functional.jacobian(f, x, vectorize=True),
        lambda f: torch.func.jacrev(f)(x),
        lambda f: torch.vmap(f)(x.detach().expand(2, 4)),
        with_tangent,
    ):
        torch.testing.assert_close(transform(traced), transform(traced.py_func))


def test_grad_of_a_module_as_a_function_of_its_parameters(leaf):
    def loss(parameters, x):
        return torch.func.functional_call(model, parameters, x).square().sum()

    x, traced = leaf(3, 4).detach(), jit.grad(loss)
    model = torch.nn.Linear(4, 2).to(x)
    weight = model.weight
    for _ in range(4):
        given = {"weight": leaf(2, 4).detach()}
        torch.testing.assert_close(traced(given, x), torch.func.grad(loss)(given, x))
    assert model.weight is weight


def test_a_checkpoint_around_a_small_function(leaf):
    x, y, traced = leaf(4), leaf(4), jit(lambda x, y: (x + y).sin())
    checkpoint(traced, x, y, use_reentrant=False).sum().backward()
    torch.testing.assert_close(x.grad, (x + y).cos())


def test_the_third_derivative_of_a_product_of_zeros(torch_on):
    scales = torch_on.put(np.array([1.0, 2.0, 3.0]))
    assert jit.grad(jit.grad(jit.grad(lambda t: (t * scales).prod())))(scales[0] * 0) == 36


def test_a_custom_vjp_may_not_write_to_its_argument(leaf):
    @jit.rawkernel
    def square(x):
        x[jit.grid(1)] **= 2

    @jit.custom_vjp
    def f(x):
        square[1, 4](x)
        return x

    f.defvjp(lambda x: (f(x), x), lambda x, g: (2 * x * g,))
    with pytest.raises(TypeError, match="square writes to an array that the gradient needs"):
        jit.grad(lambda x: f(x).sum())(leaf(4).detach())
    with pytest.raises(RuntimeError, match="forward of f writes to one of its arguments"):
        f(leaf(4) * 1)


def test_a_write_to_what_only_the_fused_backward_needs(leaf):
    def f(x, w):
        h = x - 1
        y = (h + w).sin() @ w
        h[1:] = h[:-1] + 1
        return h * y * (torch.arange(4, device=x.device) * 2).argsort()

    x, w = leaf(4), leaf(4)
    assert_like_eager(jit(f), [x, w], x, w)


def test_kernels_record_a_node(leaf):
    product, squares = jit.elementwise(lambda x, y, n: x * y * n), jit.reduction()(lambda x: x * x)
    x, y = leaf(3, 4), leaf(4)
    for n in (2.0, 3.0):
        found = squares(product(x, y, n), axis=0)
        expected = (x * y * n).square().sum(0)
        torch.testing.assert_close(
            *(torch.autograd.grad(z.sum(), (x, y)) for z in (found, expected))
        )
    with pytest.raises(ValueError, match="no derivative with out="):
        product(x, y, 1.0, out=x.detach().clone())
