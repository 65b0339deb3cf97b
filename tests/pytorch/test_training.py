"""Models that train under `jit` and under our back end of `torch.compile`, against eager."""

import copy
import functools

import pytest

import numbajit as jit

torch = pytest.importorskip("torch", reason="needs PyTorch")
nn, F, assert_close = torch.nn, torch.nn.functional, torch.testing.assert_close
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint

WRAPPERS = {"jit": jit, "backend": functools.partial(torch.compile, backend="numbajit")}


class Block(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.heads, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width), nn.Dropout(dropout)
        )
        self.dropout = dropout

    def forward(self, x):
        heads = self.heads(self.first_norm(x)).chunk(3, -1)
        q, k, v = (each.view(*x.shape[:2], 2, -1).transpose(1, 2) for each in heads)
        seen = F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout, is_causal=True)
        x = x + self.mix(seen.transpose(1, 2).reshape(x.shape))
        return x + self.feed(self.second_norm(x))


class Transformer(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.words, self.places = nn.Embedding(24, 16), nn.Embedding(6, 16)
        self.blocks = nn.ModuleList(Block(16, dropout) for _ in range(2))
        self.norm, self.head = nn.LayerNorm(16), nn.Linear(16, 24, bias=False)
        self.words.weight = self.head.weight

    def forward(self, tokens, targets):
        x = self.words(tokens) + self.places(torch.arange(tokens.shape[1], device=tokens.device))
        for block in self.blocks:
            x = block(x)
        return F.cross_entropy(self.head(self.norm(x)).view(-1, 24), targets.view(-1))


def losses_of(model, place, autocasts):
    """Each step accumulates the gradients of two batches."""
    torch.manual_seed(1)
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.2, momentum=0.9), []
    for _ in range(4):
        optimizer.zero_grad()
        for tokens in torch.randint(24, (2, 4, 6), device=place):
            with torch.autocast(place, torch.bfloat16, enabled=autocasts):
                loss = model(tokens, (tokens + 1) % 24)
            loss.backward()
            losses.append(loss.detach())
        optimizer.step()
    return torch.stack(losses)


@pytest.mark.parametrize(
    ("wrapper", "autocasts"), [("jit", False), ("backend", False), ("jit", True)]
)
def test_a_transformer_trains_with_eagers_losses(place, wrapper, autocasts):
    torch.manual_seed(0)
    torch.compiler.reset()
    plain = Transformer(dropout=0.1).to(place)
    model = WRAPPERS[wrapper](copy.deepcopy(plain))
    got, expected = losses_of(model, place, autocasts), losses_of(plain, place, autocasts)
    assert_close(got, expected, rtol=2e-2 if autocasts else 1e-4, atol=0)
    if wrapper == "jit":
        tokens = torch.zeros(4, 6, dtype=torch.long, device=place)
        with torch.autocast(place, torch.bfloat16, enabled=autocasts):
            explanation = model.explain(tokens, tokens)
        assert explanation.kernel_count and not explanation.is_live


def test_many_parts_have_one_backward(place):
    def function(x):
        first, second, third = (x @ x).chunk(3, 1)
        return first, third, first * second

    x = torch.rand(6, 6, device=place, requires_grad=True)
    got, expected = jit(function)(x), function(x)
    assert got[0].grad_fn is got[1].grad_fn
    assert_close(*(torch.autograd.grad(sum(each).sum(), x) for each in (got, expected)))


def test_a_step_that_cannot_gain_runs_undecorated(place, monkeypatch):
    monkeypatch.undo()  # the other tests replay arrays of any size
    traced, x = jit(lambda x: F.gelu(x)), torch.rand(8, device=place, requires_grad=True)
    names = [type(traced(x).grad_fn).__name__ for _ in range(2)]
    assert names == ["FusedBackward", type(F.gelu(x).grad_fn).__name__]


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, upstream):
        return upstream.clamp(-0.1, 0.1)


def hooked(layer, x):
    y = x.tanh() * 2
    y.register_hook(lambda upstream: upstream * 3)
    return layer(y + 1) * y


def with_a_gradient_inside(layer, x):
    (slope,) = torch.autograd.grad(layer(x * x).tanh().sum(), x, create_graph=True)
    return slope * x


CALLS = {
    "library": lambda layer, x: torch.cummax(layer(x * 2).sort(-1)[0] + x, 1).values.tanh(),
    "function": lambda layer, x: Clipped.apply(layer(x) + 1) * x,
    "checkpoint": lambda layer, x: checkpoint(layer, x * 2, use_reentrant=False) * x,
    "reentrant": lambda layer, x: checkpoint(layer, x * 2, use_reentrant=True) * x,
    "hook": hooked,
    "inner gradient": with_a_gradient_inside,
}


@pytest.mark.parametrize("name", CALLS)
def test_pytorchs_autograd_runs_between_the_kernels(place, name):
    torch.manual_seed(0)
    layer = nn.Sequential(nn.Conv1d(3, 3, 3, padding=1), nn.Tanh(), nn.Dropout(0.2))
    layer.to(place, torch.float64)[0].weight.register_hook(lambda upstream: upstream + 1)
    x = torch.randn(2, 3, 5, dtype=torch.float64, device=place, requires_grad=True)

    def outcome(function):
        torch.manual_seed(1)
        x.grad = None
        layer.zero_grad()
        (y := function(layer, x)).square().sum().backward()
        return y, x.grad, [each.grad for each in layer.parameters()]

    traced, expected = jit(CALLS[name]), outcome(CALLS[name])
    for _ in range(4):
        assert_close(outcome(traced), expected)


@pytest.mark.parametrize("option", ["padding_idx", "scale_grad_by_freq", "sparse"])
def test_the_first_parameter_that_is_read_has_its_options(place, option):
    layer = nn.Embedding(4, 3, device=place, **{option: 1 if option == "padding_idx" else True})
    tokens = torch.tensor([1, 2, 2], device=place)
    results = jit(layer)(tokens), layer(tokens)
    assert_close(*(torch.autograd.grad(each.sum(), layer.weight) for each in results))


def test_a_parameters_view_from_no_grad_passes_no_gradient(place):
    weight, x = nn.Parameter(torch.rand(2, 3, device=place)), torch.rand(3, device=place)

    def function(x):
        with torch.no_grad():
            row = weight[0]
        return (row * x + weight).sum()

    assert_close(*(torch.autograd.grad(each(x), weight) for each in (jit(function), function)))


def test_a_captured_checkpoint_draws_the_same_numbers_again(place):
    torch.compiler.reset()
    function = WRAPPERS["backend"](lambda x: checkpoint(F.dropout, x, use_reentrant=False))
    x = torch.ones(64, device=place, requires_grad=True)
    for _ in range(3):
        assert_close(*torch.autograd.grad((y := function(x)).sum(), x), y)


@pytest.mark.parametrize("is_live", [False, True])
def test_a_checkpoint_gets_the_same_from_both_its_calls(place, monkeypatch, is_live):
    monkeypatch.undo()  # small tensors and new shapes may now send a call to the plain function
    kept = {}

    def block(x):
        if is_live:
            kept["input"] = x
        return x.tanh() * x

    traced = jit(block)
    for size in range(101, 133, 2):
        x = torch.randn(size, device=place, requires_grad=True)
        results = checkpoint(traced, x, use_reentrant=False), block(x)
        assert_close(*(torch.autograd.grad(each.sum(), x) for each in results))


def test_many_tensors_are_told_apart(place):
    total = jit(lambda *parts: parts[0] * parts[-1])
    first = [torch.ones(3, device=place) for _ in range(20)]
    parameter = nn.Parameter(torch.rand(3, device=place))
    for last in (parameter, parameter, parameter.detach(), parameter[:1], 2.0, first[0], parameter):
        got, expected = total(*first, last), first[0] * last
        assert torch.equal(got, expected) and got.requires_grad == expected.requires_grad


def test_grad_follows_pytorchs_own_calls(place):
    def loss(x, weight):
        return torch.linalg.matrix_exp(F.conv1d(x, weight).sort(-1).values).sum()

    torch.manual_seed(0)
    x, weight = (torch.randn(n, dtype=torch.float64, device=place) for n in [(2, 3, 5), (3, 3, 3)])
    traced = jit.grad(loss, (0, 1))
    for scale in (0.2, 0.1):
        given = x, weight * scale
        assert_close(traced(*given), torch.func.grad(loss, (0, 1))(*given))

    def curvature(grad):
        return grad(lambda x: (grad(loss)(x, weight) ** 2).sum())(x)

    assert_close(curvature(jit.grad), curvature(torch.func.grad))
    with pytest.raises(jit.Error, match="dropout draws random numbers"):
        jit.grad(lambda x: F.dropout(x, 0.5).sum())(x)
