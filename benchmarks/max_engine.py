"""`jit(f, compile_with_MAX=True)` on the CPU, with plain NumPy and with our own kernels."""

import functools
import time

import numpy as np

import numbajit as jit
from benchmarks.measure import OURS, Table, best_of_turns, check

PLAIN, MAX = "NumPy", "MAX"


def dot(x, y):
    return (x * y).sum()


def blend(x, y):
    return np.where(x > y, 2 * x + y, np.sqrt(x * x + y * y))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def run(options):
    try:
        with_max = {f: jit(f, compile_with_MAX=True) for f in (dot, blend, softmax)}
    except ImportError:
        return []
    random = functools.partial(np.random.default_rng(0).standard_normal, dtype="float32")
    cases = {
        "Sum of a product, 1,000": (dot, random(1000), random(1000)),
        "Sum of a product, 4 million": (dot, random(4_000_000), random(4_000_000)),
        "Eight elementwise operations, 4 million": (blend, random(4_000_000), random(4_000_000)),
        "Softmax, 4,000 × 1,000": (softmax, random((4000, 1000))),
    }
    times = Table("MAX on the CPU", "float32.", "ms", ratios=[(MAX, OURS)])
    note = "Each is short if its cache on the disk has the program, or an earlier row has."
    first_calls = Table("The first call with MAX", note, "s")
    for case, (function, *arrays) in cases.items():
        contenders = {PLAIN: function, OURS: jit(function), MAX: with_max[function]}
        if [step.kind for step in contenders[MAX].explain(*arrays).steps] != ["MAX graph"]:
            raise AssertionError(f"{case}: MAX does not take all of it")
        for name in (OURS, MAX):
            start = time.perf_counter()
            result = contenders[name](*arrays)
            first_calls.add(case, name, time.perf_counter() - start)
            check(np.asarray(result), np.asarray(function(*arrays)), case)
        calls = {name: functools.partial(each, *arrays) for name, each in contenders.items()}
        for name, microseconds in best_of_turns(calls, wait=lambda result: None).items():
            times.add(case, name, microseconds / 1e3)
    return [times, first_calls]
