"""The GPU's clock, on a model of a GPU whose work is queued in one of two streams."""

import contextlib
import types

import pytest

from numbajit.profiling import clocks

_LAUNCH, _KERNEL = 2**-17, 2**-9


class Model:
    """It is the device, the stopwatch on its stream 0, and the host's clock."""

    def __init__(self):
        self.now, self.idle_at, self.launches = 0.0, [0.0, 0.0], 0

    def launch(self, stream):
        self.launches += 1
        self.now += _LAUNCH
        self.idle_at[stream] = max(self.idle_at[stream], self.now) + _KERNEL

    def start(self):
        self.started = max(self.now, self.idle_at[0])

    def stop(self):
        self.now = max(self.now, self.idle_at[0])
        return self.now - self.started

    def wait(self):
        self.now = max(self.now, *self.idle_at)


@pytest.fixture
def model(monkeypatch):
    model = Model()
    monkeypatch.setattr(clocks, "time", types.SimpleNamespace(perf_counter=lambda: model.now))
    monkeypatch.setattr(clocks.events, "stopwatch", lambda *_: contextlib.nullcontext(model))
    return model


def test_events_time_the_kernel_without_its_launch(model):
    assert set(clocks.on_gpu(lambda: model.launch(0), model, 0)) == {_KERNEL}


def test_work_in_another_stream_is_soon_left_to_the_hosts_clock(model):
    assert clocks.on_gpu(lambda: model.launch(1), model, 0) is None
    assert model.launches < 200
    times = clocks.on_host(lambda: model.launch(1), [model])
    assert times == pytest.approx([_KERNEL] * len(times), rel=0.01)
