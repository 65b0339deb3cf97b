"""Timing work in a stream by the GPU's own clock."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from numbajit.driver.api import call, driver
from numbajit.driver.devices import Device


class Stopwatch:
    """The device is current only inside each method, so the work in between sees no change."""

    def __init__(self, device: Device, stream: int, start: object, end: object) -> None:
        self._device, self._stream, self._start, self._end = device, stream, start, end

    def start(self) -> None:
        with self._device.current():
            call("cuEventRecord", self._start, self._stream)

    def stop(self) -> float:
        """Wait for what is in the stream, and return the seconds that it took from `start`."""
        with self._device.current():
            call("cuEventRecord", self._end, self._stream)
            call("cuEventSynchronize", self._end)
            return float(call("cuEventElapsedTime", self._start, self._end)) / 1000


@contextlib.contextmanager
def stopwatch(device: Device, stream: int) -> Iterator[Stopwatch]:
    events = []
    try:
        with device.current():
            for _ in range(2):
                events.append(call("cuEventCreate", 0))
        yield Stopwatch(device, stream, *events)
    finally:
        for event in events:
            driver().cuEventDestroy(event)
