"""Random array programs, with views, updates and branches, equal the undecorated function.

The values are small whole numbers, so that no result depends on the order of a sum.
"""

import itertools
import random

import numpy as np
import pytest
from language.harness import define
from oracle import EFFORT
from tracing.comparing import assert_alike, compare

import numbajit as jit
from numbajit import pytree

DTYPES = ["float32", "float64", "int32", "int64", "int16"]
VIEWS = [
    *("{x}.T", "{x}[::-1]", "{x}[1:]", "{x}[..., ::2]", "{x}[None]", "{x}[-1, ...]", "{x}[:-1]"),
    *("{x}.reshape(-1)", "{x}.reshape(2, -1)", "{x}.swapaxes(0, -1)", "{x}[..., 1:2]"),
]
VALUES = [
    *("{x} + {y}", "{x} - {y}", "{x} * {y} % 7", "xp.maximum({x}, {y})", "{x} * n % 5", "-{x}"),
    *("xp.where({x} > {y}, {x}, {k})", "abs({x}) // 2", "{x}.clip(-2, 3)", "{x}.copy()"),
    *("{x}.astype('{dtype}')", "({x} < {y}) * {k}", "xp.zeros_like({x}) + {k}"),
    *("{x}.sum({axis}, keepdims=True) % 9", "{x} - {x}.max({axis}, keepdims=True)"),
    *("{x}.min({axis})[None]", "{x}.argmax({axis}, keepdims=True)", "{x} + {y}.sum() % 4"),
    *("xp.sort({x}, {axis})", "{x}[[0, -1]]", "{x} + int({y}.max())", "{x}.cumsum({axis}) % 6"),
]
# An index that is in range whatever the data, and that may count from the end.
ROW, COLUMN = "{y}.astype('int64') % len({x}) - 1", "{y}.astype('int32') % {x}.shape[-1]"
GATHERS = [
    *(
        "xp.concatenate([{x}, {y}], {axis})",
        "xp.concatenate([{x} * 2, {x}[::-1], {x} - 1], {axis})",
    ),
    *("xp.stack([{x}, {y}], {axis})", "xp.split({x}, 2, {axis})[1]", "xp.hstack([{x}, {y}])"),
    *("xp.roll({x}, {k}, {axis})", "xp.roll({x}, 4, {axis}) - {x}", "xp.roll({x}, n)"),
    *("xp.pad({x}, (4, 0), constant_values={k})", "xp.pad({x}, (1, 2), '{mode}')"),
    *("xp.diff({x}, axis={axis})", "xp.tile({x}, (2, 1))", "xp.tile({x}, 2)", "xp.tril({x}, {k})"),
    *("xp.repeat({x}, 2, {axis})", "xp.triu({x})", "{x} + xp.arange({x}.shape[-1])"),
    *(f"{{x}}[{ROW}]", f"{{x}}[..., {COLUMN}]", f"xp.take_along_axis({{x}}, {COLUMN}, -1)"),
    *("{x}[{y} > 0]", "{x}[{x} % 2 == 0] * 2", "xp.nonzero({x})[-1]", "xp.cumsum({x} * 2) % 7"),
    *("{x}[xp.arange(len({x}))[::-1]]", f"xp.bincount(({COLUMN}).ravel())"),
]
SCATTERS = [
    *(f"{{x}}[{ROW}] = {{k}}", f"{{x}}[..., {COLUMN}] += 1"),
    # CuPy adds only to wide types.
    f"if {{x}}.itemsize > 2: xp.add.at({{x}}, {ROW}, 1)",
    *("{x}[xp.arange(len({x}))[::-1]] = {y}", "{x}[...] = xp.roll({x}, 1, {axis})"),
    f"if {{x}}.itemsize > 2: xp.add.at({{x}}, (..., {COLUMN}), {{y}}.astype({{x}}.dtype))",
]
PAD_MODES = ["edge", "wrap", "reflect", "symmetric"]
MOST_ELEMENTS = 20_000
UPDATES = [
    *("{x} += {y}", "{x} -= {k}", "{x}[...] = {y}", "{x}[1:] = {x}[:-1] + 1", "{x}[0] = n"),
    *("{x}[{x} > 2] = {k}", "xp.minimum({x}, {y}, out={x})", "{x} %= 5", "{x}[[0]] = {k}"),
]
CONDITIONS = ["{x}.sum() % 2 == 0", "n > 1", "({x} > {y}).any()", "{x}.max().item() > {k}"]
NAMES = "abcde"


def _arguments(seed, data_seed):
    layout, data = random.Random(seed), np.random.default_rng([seed, data_seed])
    rows, columns = layout.choice([(4, 6), (6, 6), (2, 130), (70, 4), (8, 16)])
    shapes = [(rows, columns), (rows, columns), layout.choice([(columns,), (rows, 1)])]
    arrays = [data.integers(-4, 5, shape).astype(layout.choice(DTYPES)) for shape in shapes]
    return [*(np.asarray(x, order=layout.choice("CCF")) for x in arrays), int(data.integers(4))]


def _program(seed, length, values=VALUES, updates=UPDATES):
    """Each line is kept only if NumPy takes it on every path."""
    rng, lines = random.Random(seed), ["d, e = a + 1, b * 2"]

    def filled(templates):
        x, y = rng.choice(NAMES), rng.choice(NAMES)
        numbers = {"k": rng.randint(-2, 3), "axis": rng.choice([0, -1])}
        numbers["mode"] = PAD_MODES[numbers["k"]]
        return rng.choice(templates).format(x=x, y=y, dtype=rng.choice(DTYPES), **numbers)

    def statement():
        if rng.random() < 0.3:
            return filled(updates)
        return f"{rng.choice(NAMES)} = {filled(VIEWS if rng.random() < 0.3 else values)}"

    def source(lines):
        body = "\n".join([*lines, "return [a, {'c': c}], (d, e)"]).replace("\n", "\n    ")
        return f"def kernel(a, b, c, n):\n    {body}"

    while len(lines) < length:
        line = statement()
        if rng.random() < 0.2:
            line = f"if {filled(CONDITIONS)}:\n    {line}\nelse:\n    {statement()}"
        checking = source(
            [*lines, line, f"assert max(map(xp.size, (a, b, c, d, e))) < {MOST_ELEMENTS}"]
        )
        try:
            for data_seed in range(3):
                define(checking, xp=np)(*_arguments(seed, data_seed))
        except (
            ValueError,
            TypeError,
            IndexError,
            ZeroDivisionError,
            AssertionError,
            RuntimeWarning,
        ):
            continue
        lines.append(line)
    return source(lines)


def _program_with_gathers(seed):
    return _program(seed, 8, VALUES + 2 * GATHERS, UPDATES + 2 * SCATTERS)


@pytest.mark.parametrize("seed", range(6 * EFFORT))
def test_a_random_program(xp, seed):
    _compare(xp, _program(seed, length=10), seed)


@pytest.mark.parametrize("seed", range(3 * EFFORT))
def test_a_random_program_with_gathers(xp, seed):
    _compare(xp, _program_with_gathers(seed), seed)


def _compare(xp, source, seed):
    print(source)  # shown if it fails
    traced = jit(define(source, xp=xp))
    for data_seed in (0, 1, 2, 0, 1):
        arguments = _arguments(seed, data_seed)
        if xp is np:
            compare(traced, np.asarray, *arguments, calls=1, tolerance=0)
            continue
        # CuPy leaves overlapping updates undefined, so NumPy is the oracle there too.
        on_gpu = [xp.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
        found = traced(*on_gpu), on_gpu[:3]
        expected = define(source, xp=np)(*arguments), arguments[:3]
        assert_alike(pytree.mapped(jit.to_host, found), pytree.mapped(np.asarray, expected), 0)


@pytest.mark.parametrize("seed", range(3 * EFFORT))
def test_a_random_program_as_a_live_function(host, seed):
    host(has_warps=False)
    source = _program_with_gathers(seed) if seed % 2 else _program(seed, length=10)
    program, calls = define(source, xp=np), itertools.count()
    traced = jit(lambda *arguments: (next(calls), program(*arguments))[1])
    for data_seed in (0, 1, 0, 0, 1, 2, 1, 2):
        compare(traced, np.asarray, *_arguments(seed, data_seed), calls=1, tolerance=0)
