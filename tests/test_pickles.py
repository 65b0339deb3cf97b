"""Kernels that released versions pickled still load and run. `pickles/make.py` made them."""

import importlib
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit

X = np.arange(32, dtype="float32")
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
FILES = sorted(Path(__file__).with_name("pickles").glob(f"*-{PYTHON}.pickle"))

RETURNING = {
    "elementwise": X * X + X / 2,
    "signature": X.astype("float64") + 1,
    "closure": X + np.tile(np.int8([10, 20]), 16),
    "overload": X / 2 + 2,
    "members": X * 3.5,
    "intrinsic": np.bitwise_count(X.astype("int32")).astype("int32"),
    "record": X * 6,
    "inline_ptx": -X,
    "device_function": X * 2,
    "reduction": np.sqrt((X * 4).max()),
    "op": X.mean(dtype="float64"),
    "binary": X.max(),
    "traced": X - X.sum(),
}
# How each is launched, and what it writes.
WRITING = {
    "raw": (lambda k, *arrays: k[1, 32](*arrays), X[::-1] ** 2 * 2),
    "sized": (lambda k, *arrays: k(*arrays), X + 1),
    "gridded": (lambda k, *arrays: k(*arrays), X[np.arange(32) ^ 1]),
    "cupyx": (lambda k, *arrays: k[1, 32](*arrays, shared_mem=0), -X),
    "cute_kernel": (lambda k, *arrays: k(*arrays).launch(block=32), X.reshape(4, 8).T.ravel()),
    "cute_jit": (lambda k, *arrays: k(*arrays), X),
}


@pytest.fixture(params=FILES, ids=lambda path: path.stem)
def load(request):
    pickles = pickle.loads(request.param.read_bytes())
    return lambda name: pickle.loads(pickles[name])


@pytest.mark.parametrize("name", RETURNING)
def test_a_kernel_that_returns(device, load, name):
    assert_same(load(name)(device.put(X)), np.asarray(RETURNING[name]))


@pytest.mark.parametrize("name", WRITING)
def test_a_kernel_that_writes(device, load, name):
    launch, expected = WRITING[name]
    launch(load(name), device.put(X), out := device.zeros(32, "float32"))
    assert_same(out, expected)


def test_options_survive(device, load):
    with pytest.raises(IndexError):
        load("raw")[1, 32](device.put(X[:5]), device.zeros(32, "float32"))


def test_a_udf(load):
    assert load("udf")(X).tolist() == [*(X[:31] + 1), None]


def test_a_modules_kernel_compiles(compiler, load):
    assert ".entry doubled" in load("module").compile(X, X, 32, arch="sm_90").ptx


def test_a_modules_kernel_runs(gpu, load):
    load("module")[1, 32](gpu.put(X), out := gpu.zeros(32, "float32"), 32)
    assert_same(out, X * 2)


def test_every_public_name_that_a_kernel_may_hold(load):
    names = load("names")
    assert names["numbajit", "sqrt"] is jit.sqrt
    for (module, name), value in names.items():
        if (module, name) == ("numbajit.cute.arch", "barrier"):  # it has gained keywords since
            name = "sync_threads"
        assert value is getattr(importlib.import_module(module), name), (module, name)
