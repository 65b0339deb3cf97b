"""`jit.benchmark`. Where a time matters, the clock is one that the test moves."""

import functools
import pickle
import re
import types

import numpy as np
import pytest

import numbajit as jit
from numbajit.driver import devices
from numbajit.profiling import clocks
from numbajit.profiling.timing import Timing

X = np.ones((30, 40), "float32")


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(clocks, "_BATCH_SECONDS", 1e-4)
    monkeypatch.setattr(clocks, "_TOTAL_SECONDS", 1e-3)


def add_one(x):
    x[jit.thread_id()] += 1


def test_a_kernel_is_timed_where_its_arrays_are(device):
    @jit.elementwise
    def scaled(x, factor):
        return x * factor

    timing = jit.benchmark(scaled, device.put(X), 2)
    assert (timing.name, timing.bytes) == ("scaled", 2 * X.nbytes)
    assert timing.clock == ("device" if device.is_gpu else "host")
    assert timing.device == (devices.get(0).name if device.is_gpu else "CPU")
    assert len(timing.times) >= 5
    assert min(timing.times) <= timing.median <= max(timing.times)
    assert timing.copy_share == pytest.approx(timing.bytes / timing.median / timing.copy_rate)
    assert pickle.loads(pickle.dumps(timing)) == timing


def test_a_launch_has_its_kernels_name_cold_and_warm(device):
    kernel, x = jit.rawkernel(add_one), device.zeros(64, "int32")
    names = [jit.benchmark(kernel[grid, 32], x).name for grid in (2, 2, 1)]
    assert names == ["add_one"] * 3
    assert device.get(x)[0] > device.get(x)[-1] > 10


def test_the_first_calls_are_not_counted(monkeypatch):
    jit.benchmark(int)  # the copy rate needs the real clock
    now, costs = [0.0], iter([100, 3])

    def work():
        now[0] += next(costs, 2**-16)

    monkeypatch.setattr(clocks, "time", types.SimpleNamespace(perf_counter=lambda: now[0]))
    timing = jit.benchmark(work)
    assert set(timing.times) == {2**-16}
    assert (timing.median, timing.spread, timing.bytes) == (2**-16, 0, 0)


@pytest.mark.parametrize(
    ("function", "args", "kwargs", "arrays"),
    [
        (np.add, (X, X), {}, 2),
        (np.add, (X, 1), {"out": X.copy()}, 2),
        (np.transpose, (X,), {}, 1),
        (np.ravel, (X,), {}, 1),
        (np.copy, (X[::2],), {}, 1),
        (np.copy, (X[:0],), {}, 0),
        (np.copy, (np.broadcast_to(X, (3, 30, 40)),), {}, 4),
        (np.concatenate, ([X, X.copy()],), {}, 4),
        (lambda function, name: {name: (function + 1, 7)}, (), {"function": X, "name": "a"}, 2),
        (functools.partial(np.add, X), (X.copy(),), {}, 3),
        (np.copy, (X.view("S4"),), {}, 2),
    ],
)
def test_each_distinct_array_counts_once(function, args, kwargs, arrays):
    assert jit.benchmark(function, *args, **kwargs).bytes == arrays * X.nbytes


def test_tensors_that_need_gradients():
    torch = pytest.importorskip("torch")
    assert jit.benchmark(torch.exp, torch.ones(100, requires_grad=True)).bytes == 800


def test_jax_is_waited_for():
    jnp = pytest.importorskip("jax.numpy")
    results = []

    def work(x):
        assert all(result.is_ready() for result in results[1:])
        results.append(x @ x)
        return results[-1]

    timing = jit.benchmark(work, jnp.ones((200, 200), "float32"))
    assert (timing.bytes, timing.clock) == (2 * 200 * 200 * 4, "host")


def timing_of(name, times, device="CPU"):
    return Timing(name, times, 4_000_000, 8e9, device, "host")


def test_the_figures():
    timing = timing_of("f", (0.005, 0.001, 0.002, 0.1, 0.003, 0.004))
    assert (timing.median, timing.spread) == pytest.approx((0.0035, 0.0025))
    doubled = timing.replace(name="g", bytes=np.int64(7_000_000))
    assert (doubled.name, doubled.times) == ("g", timing.times)
    assert (doubled.bandwidth, doubled.copy_share) == pytest.approx((2e9, 0.25))
    assert re.search(r"\ng +3.50 ms +71% +2.00 GB/s +25%\n", str(doubled))
    assert "3.50 ms" in doubled._repr_html_()
    assert str(timing.replace(bytes=0)).split() == ["median", "spread", "f", "3.50", "ms", "71%"]


def test_a_comparison_has_a_row_and_a_bar_for_each():
    slow, fast = timing_of("<slow>", (0.004,) * 5), timing_of("fast", (0.0009999,) * 5, "H100")
    comparison = slow.compare(fast)
    _, first, second, caption = str(comparison).splitlines()
    assert re.fullmatch(r"<slow> +CPU +4.00 ms .* 1.00× +#{24}", first)
    assert re.fullmatch(r"fast +H100 +1.00 ms .* 50% +4.00× +#{6}", second)
    assert "8.00 GB/s on the CPU and 8.00 GB/s on the H100" in caption
    page = comparison._repr_html_()
    assert re.findall(r'<rect width="([\d.]+)"', page) == ["240.0", "60.0"]
    assert "<slow>" not in page
    assert "&lt;slow&gt;" in page


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda timing: jit.benchmark(X + 1), TypeError, r"got ndarray. Write benchmark\(f, x\)"),
        (lambda timing: timing.compare([timing]), TypeError, "got list. Pass them one by one"),
        (lambda timing: timing.replace(bytes=1.5), TypeError, "bytes must be an integer"),
        (lambda timing: timing.replace(bytes=-1), ValueError, "must not be negative"),
        (lambda timing: timing.replace(name=3), TypeError, "name must be a string"),
    ],
)
def test_mistakes(mistake, kind, message):
    with pytest.raises(kind, match=message) as caught:
        mistake(timing_of("f", (1.0,)))
    assert isinstance(caught.value, jit.Error)
    assert caught.value.locations[0].filename == __file__


def test_our_own_arrays_need_no_other_library(gpu):
    timing = jit.benchmark(jit.elementwise(lambda x: x + 1), jit.to_device(X))
    assert (timing.clock, timing.bytes) == ("device", 2 * X.nbytes)


def spin(x):
    start = jit.clock64()
    while jit.clock64() - start < 5_000_000:
        x[0] = 1


def test_events_follow_the_current_stream_and_notice_another(gpu):
    kernel, x = jit.rawkernel(spin), gpu.zeros(1, "int32")
    stream = gpu.cupy.cuda.Stream(non_blocking=True)
    with stream:
        assert jit.benchmark(kernel[1, 1], x).clock == "device"
    assert jit.benchmark(kernel[1, 1, stream], x).clock == "host"
    assert stream.done


def test_a_launch_on_hidden_arrays_is_waited_for(gpu):
    kernel, x = jit.rawkernel(spin), gpu.zeros(1, "int32")
    timing = jit.benchmark(lambda: kernel[1, 1](x))
    assert (timing.clock, timing.device) == ("host", devices.get(0).name)
    assert gpu.cupy.cuda.get_current_stream().done
