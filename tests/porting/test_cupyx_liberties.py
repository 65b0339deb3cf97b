"""What `cupyx.jit` allows and plain kernels do not: factories, and partly assigned variables."""

import functools

import numpy as np
import pytest
from language.harness import define, line_of, refusal
from oracle import assert_same

from numbajit.cupyx import jit
from numbajit.cupyx.jit import cub

ALL = 0xFFFFFFFF


def scaler(name, dtype=np.float32):
    factor = np.dtype(dtype).type({"double": 2, "triple": 3}[name])

    @jit.rawkernel(device=True)
    def scaled(x):
        return x * factor

    return scaled


def test_a_factory_runs_on_constants(device):
    remembered = functools.cache(scaler)

    @jit.rawkernel()
    def kernel(x):
        triple = remembered("triple", dtype=x.dtype)
        x[jit.grid(1)] = scaler("double")(triple(x[jit.grid(1)]))

    kernel[1, 5](x := device.put(np.arange(5.0)))
    assert_same(x, np.arange(5.0) * 6)


def test_a_factory_needs_constants_and_must_make_a_function(device):
    def lookup(key):
        return {1: 2}[key] + len(open.__name__.split())

    for call in ("scaler(x[0])(1)", "scaler('other')(1)", "lookup(1)"):
        kernel = define(f"def kernel(x): x[0] = {call}", scaler=scaler, lookup=lookup)
        refusal(Exception, jit.rawkernel()(kernel)[1, 1], device.zeros(1, "float32"))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_cub_orders_complex_numbers_as_numpy_does(device, dtype):
    @jit.rawkernel()
    def extremes(z, out):
        row, reducer = jit.blockIdx.x, cub.BlockReduce[z.dtype, 64]()
        value = z[row, jit.threadIdx.x]
        low, high = reducer.Reduce(value, cub.Min()), reducer.Reduce(value, cub.Max())
        if jit.threadIdx.x == 0:
            out[row, 0], out[row, 1] = low, high

    parts = np.random.default_rng(0).integers(-3, 4, (2, 4, 64))
    z = (parts[0] + 1j * parts[1]).astype(dtype)
    z[1, 40], z[2, 7], z[2, 50] = complex(0, np.nan), complex(np.nan, 1), complex(np.nan, 2)
    extremes[4, 64](device.put(z), out := device.zeros((4, 2), dtype))
    with np.errstate(invalid="ignore"):
        assert_same(out, np.stack([z.min(axis=1), z.max(axis=1)], axis=1))


@pytest.mark.parametrize("check", [False, True])
def test_a_value_that_one_lane_assigns_can_be_shuffled(device, check):
    @jit.rawkernel(check=check)
    def broadcast(x, out):
        i = jit.grid(1)
        if jit.laneid() == 0:
            value, pair, row = x[i], (7, x[i] * 1j), x[i:]
        for k in range(jit.laneid()):
            last = k
        out[i] += last if jit.laneid() else -1
        out[i] += jit.shfl_sync(ALL, value * 2, 0) + jit.shfl_sync(ALL, pair, 0)[0]
        if jit.laneid() == 0:
            out[i] += row[1]

    x, out = np.arange(64.0), device.zeros(64, "float64")
    broadcast[2, 32](device.put(x), out)
    lanes = np.arange(32) - 1
    expected = np.repeat(x[::32], 32) * 2 + 7 + np.tile(lanes, 2)
    expected[::32] += x[1::32]
    assert_same(out, expected)


def stores(out, t):
    if t == 0:
        value = 1.5
    out[t] = value + 1  # here


def shuffles_from_the_wrong_lane(out, t):
    if t == 0:
        value = 1.5
    shared = jit.shfl_sync(ALL, value, 1)
    out[t] = shared  # here


def branches(out, t):
    for k in range(t):
        value = k
    if value > 3:  # here
        out[t] = 1


def indexes(out, t):
    if t < 5:
        value = t
    return out[value]  # here


@pytest.mark.parametrize("misuse", [stores, shuffles_from_the_wrong_lane, branches, indexes])
def test_the_checker_reports_a_use_of_the_missing_value(device, misuse):
    @jit.rawkernel(check=True)
    def kernel(out):
        misuse(out, jit.threadIdx.x)

    text = refusal(UnboundLocalError, kernel[1, 32], device.zeros(32, "float32"))
    assert "'value'" in text and f"line {line_of(misuse, '# here')}" in text
