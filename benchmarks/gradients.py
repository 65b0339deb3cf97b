"""A forward and a backward of PyTorch code, against the floor, eager and torch.compile."""

import functools
import gc

import numbajit as jit
from benchmarks import models
from benchmarks.measure import OURS, Table, best_of_turns, copy_rate, installed
from benchmarks.models import COMPILE, EAGER, ROWS, VOCABULARY, F, bfloat16, indices, torch


def written_layer_norm(x, gain, bias):
    wide = x.float()
    centred = wide - wide.mean(-1, keepdim=True)
    unit = centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5)
    return (unit * gain + bias).to(x.dtype)


def layer_norm(x, gain, bias):
    return F.layer_norm(x, x.shape[-1:], gain, bias)


def written_swiglu(gate, up):
    return gate * torch.sigmoid(gate) * up


def written_cross_entropy(x, target):
    wide = x.float()
    return (wide.logsumexp(-1) - wide.gather(-1, target[:, None])[:, 0]).mean()


def biased_gelu(x, bias):
    return F.gelu(x + bias, approximate="tanh")


def _rows(rows, length, parameters):
    return [bfloat16(rows, length), *[bfloat16(length)] * parameters]


_LOGITS = [bfloat16(*VOCABULARY), indices(*VOCABULARY)]
# Each function, and for each argument a function that makes it.
CASES = {
    "RMS norm, written out": (models.written_rms_norm, _rows(*ROWS, 1)),
    "F.rms_norm": (models.rms_norm, _rows(*ROWS, 1)),
    "layer norm, written out": (written_layer_norm, _rows(*ROWS, 2)),
    "F.layer_norm": (layer_norm, _rows(*ROWS, 2)),
    "SwiGLU, written out": (written_swiglu, [bfloat16(*ROWS)] * 2),
    "SwiGLU with F.silu": (models.swiglu, [bfloat16(*ROWS)] * 2),
    "cross-entropy, written out, 2048×128256": (written_cross_entropy, _LOGITS),
    "F.cross_entropy, 2048×128256": (models.cross_entropy, _LOGITS),
    "F.layer_norm, 131072×768": (layer_norm, _rows(131072, 768, 2)),
    "bias and GELU": (biased_gelu, _rows(*ROWS, 1)),
    "softmax": (models.softmax, [bfloat16(*ROWS)]),
}


def _both_ways(function, arguments, cotangent):
    result = function(*arguments)
    return result, *torch.autograd.grad(
        result, [x for x in arguments if x.requires_grad], cotangent
    )


def _saved_bytes(function, arguments):
    """What only the backward keeps alive, once the arguments and the result are dropped."""
    gc.collect()
    before = torch.cuda.memory_allocated()
    _total = function(*(x.clone() for x in arguments)).sum()
    return torch.cuda.memory_allocated() - before


def prepare(name, peers=True):
    """Compile and check a case. Return the bytes that must move, and each contender's call and
    the bytes that it saves."""
    function, makers = CASES[name]
    arguments = [x.requires_grad_(x.is_floating_point()) for x in (make() for make in makers)]
    cotangent = torch.randn_like(function(*arguments))
    functions = {EAGER: function, OURS: jit(function)}
    if peers and installed("triton"):
        torch.compiler.reset()
        functions[COMPILE] = torch.compile(function, dynamic=False)
    calls = {
        contender: functools.partial(_both_ways, each, arguments, cotangent)
        for contender, each in functions.items()
    }
    expected = calls[EAGER]()
    for contender, call in calls.items():
        for actual, wanted in zip(call(), expected, strict=True):
            models.check(actual, wanted, f"{name}, {contender}")
    saved = {contender: _saved_bytes(each, arguments) for contender, each in functions.items()}
    # The backward reads the cotangent, and the arguments again or a result of their size.
    return sum(x.nbytes for x in (*arguments, *arguments, cotangent, *expected)), calls, saved


def run(options):
    if not torch:
        return []
    note = "bfloat16 and 32768×4096, unless stated. Allocating the results is included."
    ratios = [(OURS, "floor"), *[(OURS, COMPILE)] * options.peers, (OURS, EAGER)]
    table = Table("Forward and backward", note, ratios=ratios)
    memory = Table("Saved for the backward", "The arguments count, if they are kept.", "MB")
    for name in CASES:
        if options.cases and not any(word.lower() in name.lower() for word in options.cases):
            continue
        moved, calls, saved = prepare(name, options.peers)
        table.add(name, "floor", moved / copy_rate())
        times = best_of_turns(calls, turns=2, seconds=0.01)
        for contender in filter(times.__contains__, (EAGER, COMPILE, OURS)):
            table.add(name, contender, times[contender])
            memory.add(name, contender, saved[contender] / 1e6)
        del calls
        torch.cuda.empty_cache()
    return [table, memory]
