"""A transformer's training step under `jit` and our back end, against eager and torch.compile."""

from typing import NamedTuple

import numbajit as jit
from benchmarks.measure import OURS, Table, best_of_turns, installed

EAGER, COMPILE, BACKEND = "eager", "torch.compile", 'backend="numbajit"'
DEVICE = "cuda"

torch = installed("torch")


class Size(NamedTuple):
    layers: int
    width: int
    vocabulary: int
    batch: int
    length: int


CASES = {
    "6 layers of 512, 32×512 tokens": Size(6, 512, 16384, 32, 512),
    "2 layers of 128, 8×64 tokens": Size(2, 128, 1024, 8, 64),
}


def transformer(size):
    nn, F = torch.nn, torch.nn.functional

    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
            self.heads, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x):
            batch, length, _ = x.shape
            heads = self.heads(self.first_norm(x)).chunk(3, -1)
            q, k, v = (each.view(batch, length, -1, 64).transpose(1, 2) for each in heads)
            seen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.mix(seen.transpose(1, 2).reshape(x.shape))
            return x + self.down(F.gelu(self.up(self.second_norm(x))))

    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(size.vocabulary, size.width)
            self.places = nn.Parameter(torch.zeros(size.length, size.width))
            self.blocks = nn.Sequential(*(Block(size.width) for _ in range(size.layers)))
            self.norm = nn.LayerNorm(size.width)
            nn.init.normal_(self.words.weight, std=0.02)

        def forward(self, tokens, targets):
            x = self.norm(self.blocks(self.words(tokens) + self.places))
            return F.cross_entropy(F.linear(x, self.words.weight).flatten(0, 1), targets.flatten())

    return Transformer().to(DEVICE)


WRAPPERS = {
    EAGER: lambda model: model,
    COMPILE: lambda model: torch.compile(model, dynamic=False),
    OURS: jit,
    BACKEND: lambda model: torch.compile(model, dynamic=False, backend="numbajit"),
}


def trainer(size, contender):
    """A function that takes one step, and returns the loss."""
    torch.manual_seed(0)
    model = WRAPPERS[contender](transformer(size))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
    tokens, targets = torch.randint(size.vocabulary, (2, size.batch, size.length), device=DEVICE)

    def step():
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = model(tokens, targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def peak_bytes(step):
    """What a step needs beyond the parameters and the optimizer's state."""
    torch.cuda.reset_peak_memory_stats()
    step()
    return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


def run(options):
    if not torch:
        return []
    peers = [COMPILE] if options.peers and installed("triton") else []
    ratios = [(ours, theirs) for ours in (OURS, BACKEND) for theirs in (EAGER, *peers)]
    note = "Forward, backward and a fused AdamW, under bfloat16 autocast."
    times = Table("Training a transformer", note, ratios=ratios)
    note = "The peak beyond the parameters and the optimizer's state."
    memory = Table("Memory of a training step", note, "MiB", ratios=ratios[:1])
    for name, size in CASES.items():
        torch.compiler.reset()
        steps = {each: trainer(size, each) for each in (EAGER, *peers, OURS, BACKEND)}
        losses = {each: torch.stack([step() for _ in range(5)]) for each, step in steps.items()}
        for contender, step in steps.items():
            torch.testing.assert_close(losses[contender], losses[EAGER], rtol=2e-3, atol=0)
            memory.add(name, contender, peak_bytes(step) / 2**20)
        for contender, time in best_of_turns(steps, turns=4, seconds=0.05, rounds=3).items():
            times.add(name, contender, time)
    return [times, memory]
