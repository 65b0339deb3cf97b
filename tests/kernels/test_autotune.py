"""`jit.autotune`."""

import pickle

import numpy as np
import pytest

import numbajit as jit
from numbajit import cute


def make_increment(**choices):
    @jit.autotune(**choices or {"block": [32, 4096, 64]})
    @jit.kernel(size=lambda x, block, by: x.size, block=lambda x, block, by: block)
    def increment(x, block: jit.Constexpr, by):
        if (i := jit.grid(1)) < x.size:
            x[i] += by

    return increment


def test_an_update_in_place_happens_once(device, capsys):
    whole, increment = device.put(np.arange(600.0)), make_increment()
    increment(whole[::2], 0.5)
    assert np.array_equal(jit.to_host(whole), np.arange(600.0) + 0.5 * (np.arange(600) % 2 == 0))
    assert increment.best_config["block"] in (32, 64)
    progress = capsys.readouterr().err
    assert "increment 1/3: block=32 takes" in progress
    assert "increment 2/3: block=4096 is skipped" in progress

    for again in increment, make_increment(), pickle.loads(pickle.dumps(increment)):
        again(x := device.put(np.zeros(620))[::2], by=2.0)
        assert (jit.to_host(x) == 2).all()
        assert again.best_config == increment.best_config
    assert not capsys.readouterr().err
    increment(device.put(np.zeros(5000))[::2], 1.0)
    assert "picks" in capsys.readouterr().err


def test_every_run_starts_from_the_callers_contents(device):
    @jit.autotune(step=[1, 2])
    @jit.rawkernel(check=True)
    def append(count, out, *, step: jit.Constexpr):
        for _ in range(step):
            out[jit.atomic_add(count, 0, 1)] = 7

    count, out = device.put(np.zeros(1, "int32")), device.put(np.zeros(9, "int8"))
    append[1, lambda named: 8 // named["step"]](count, out)
    assert jit.to_host(out).tolist() == [7] * 8 + [0]
    append(1, lambda named: 8 // named["step"], (device.put(np.ones(1, "int32")), out))
    assert jit.to_host(out).tolist() == [7] * 9


def test_the_faster_one_wins(device):
    @jit.autotune(turns=[20_000, 60, 40_000])
    @jit.elementwise
    def root(x, turns: jit.Constexpr):
        guess = x
        for _ in range(turns):
            guess = (guess + x / guess) / 2
        return guess

    x = np.array([2.0, np.nan, np.inf, 9.0] * 16)
    np.testing.assert_allclose(jit.to_host(root(device.put(x)))[::4], 2**0.5)
    assert root.best_config == {"turns": 60}
    assert root.compile(x, arch="cpu")
    traced = jit(lambda x: root(x + 7) * 2)
    for _ in range(2):
        np.testing.assert_allclose(jit.to_host(traced(device.put(x[::4]))), 6)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_combinations_that_disagree_change_nothing(device, dtype):
    @jit.autotune(stop=[100, 99])
    @jit.kernel(size=100)
    def fill(x, stop: jit.Constexpr):
        x[jit.grid(1)] = 3 if jit.grid(1) < stop else 2

    x = device.put(np.ones(100, dtype))
    with pytest.raises(ValueError, match="other results with stop=99 than with stop=100"):
        fill(x)
    assert (jit.to_host(x) == 1).all()


def test_an_output_may_hold_the_first_combinations_result(device):
    def make(*offsets):
        @jit.autotune(offset=offsets)
        @jit.kernel(size=4)
        def fill(x, offset: jit.Constexpr):
            x[jit.grid(1)] = 1 + offset

        return fill

    make(0.0, 1e-6)(x := device.put(np.ones(4, "float32")))
    np.testing.assert_allclose(jit.to_host(x), 1, rtol=2e-6)
    with pytest.raises(ValueError, match="differs by 1"):
        make(0.0, 1.0)(x := device.put(np.ones(4, "float32")))
    assert (jit.to_host(x) == 1).all()


def test_a_failing_thread_is_not_taken_for_a_failing_launch(device):
    @jit.autotune(stop=[4, 5])
    @jit.kernel(size=1, check=True)
    def fill(x, stop: jit.Constexpr):
        for i in range(stop):
            x[i] = 3

    with pytest.raises(IndexError, match="stop=5"):
        fill(x := device.put(np.ones(4)))
    assert (jit.to_host(x) == 1).all()


def test_cute(device):
    @cute.kernel
    def double(x: cute.Tensor, block: cute.Constexpr):
        i = cute.arch.block_idx()[0] * block + cute.arch.thread_idx()[0]
        x[i] = 2 * x[i]

    @jit.autotune(block=[32, 64])
    @cute.jit
    def host(x: cute.Tensor, block: cute.Constexpr):
        double(x, block).launch(grid=cute.size(x) // block, block=block)

    host(cute.from_dlpack(x := device.put(np.ones(128, "float32"))))
    tuned = jit.autotune(block=[32, 64])(double)
    tuned(x).launch(grid=lambda named: 128 // named["block"], block=lambda named: named["block"])
    assert (jit.to_host(x) == 4).all()


def test_capture_needs_a_known_winner(gpu):
    cupy = pytest.importorskip("cupy")
    increment, x = make_increment(block=[96, 160]), cupy.zeros(1000)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="while a stream is captured"):
            increment(x, 1.0)
        stream.end_capture()
        increment(x, 1.0)
        stream.begin_capture()
        increment(x[:999], 1.0)
        stream.end_capture().launch()
        assert x.sum() == 1999


def test_misuse():
    with pytest.raises(TypeError, match="no Constexpr parameter named by"):
        make_increment(by=[1, 2])
    with pytest.raises(TypeError, match="list of values for block"):
        make_increment(block=32)
    with pytest.raises(ValueError, match="1 to 1024 combinations"):
        jit.autotune(a=range(40), b=range(40))
    with pytest.raises(TypeError, match="needs a kernel"):
        jit.autotune(a=[1])(lambda a: a)
    with pytest.raises(TypeError, match=r"call increment\.kernel"):
        make_increment()(np.zeros(3), by=1, block=32)
    with pytest.raises(ValueError, match="4096"):
        make_increment(block=[4096])(np.zeros(3), 1)
