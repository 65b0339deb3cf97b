"""PyTorch code on the CPU, with and without `jit`, on large tensors and on small ones."""

import functools

import numbajit as jit
from benchmarks import gradients, models
from benchmarks.measure import OURS, Table, best_of_turns
from benchmarks.models import EAGER, F, torch


def perceptron(x, first, second):
    return x + F.gelu(gradients.layer_norm(x, None, None) @ first) @ second


# Each function, and its arguments' shapes for a number of rows and their length.
CASES = {
    "F.layer_norm": (gradients.layer_norm, lambda m, n: [(m, n), (n,), (n,)]),
    "F.batch_norm": (models.batch_norm, lambda m, n: [(m, n), (n,), (n,)]),
    "softmax": (models.softmax, lambda m, n: [(m, n)]),
    "RMS norm, written out": (models.written_rms_norm, lambda m, n: [(m, n), (n,)]),
    "SwiGLU": (models.swiglu, lambda m, n: [(m, n)] * 2),
    "RoPE": (models.rope, lambda m, n: [(m, n)] * 3),
    "a residual perceptron": (perceptron, lambda m, n: [(m, n), (n, n), (n, n)]),
}
SHAPES = (4096, 1024), (32, 64)


def run(options):
    if not torch:
        return []
    note = f"float32, {torch.get_num_threads()} threads."
    table = Table("PyTorch on the CPU", note, ratios=[(OURS, EAGER)])
    torch.manual_seed(0)
    for rows, length in SHAPES:
        for name, (function, shapes) in CASES.items():
            arguments = [torch.randn(shape) for shape in shapes(rows, length)]
            functions = {EAGER: function, OURS: jit(function)}
            calls = {each: functools.partial(f, *arguments) for each, f in functions.items()}
            models.check(calls[OURS](), calls[EAGER](), name)
            for contender, time in best_of_turns(calls, wait=id).items():
                table.add(f"{name}, {rows}×{length}", contender, time)
    return [table]
