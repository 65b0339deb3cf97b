"""Times launches on the caller's own arrays, undoes what they write, and compares their results."""

from __future__ import annotations

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from numbajit import dtypes
from numbajit.arrays import view_of
from numbajit.arrays.transfer import to_host
from numbajit.arrays.view import HOST, Borrowed, View
from numbajit.driver import devices, events
from numbajit.kernels.elementwise import elementwise
from numbajit.kernels.raw import rawkernel
from numbajit.kernels.reduction import reduction
from numbajit.primitives.casts import complex128, float64
from numbajit.primitives.records import leaves_of
from numbajit.primitives.sync import clock64

_SECONDS_A_CONFIG, _FEWEST_RUNS, _MOST_RUNS = 0.03, 3, 25
# By a float's size: how far two orders of summation may differ, relative to the largest value.
_TOLERANCES = {1: 0.25, 2: 2**-5, 4: 1e-3, 8: 1e-8}
# About 100 µs, in which the host queues the launch that is timed.
_HEAD_START_CYCLES = 200_000


class Disagreement(Exception):
    pass


@elementwise
def _copy(x: Any) -> Any:
    return x


@reduction(op="max")
def _differs(x: Any, y: Any) -> Any:
    return x != y


@reduction(op="max")
def _error_and_size(x: Any, y: Any) -> Any:
    is_same = x == y or (x != x and y != y)
    error, size = float64(abs(complex128(x) - complex128(y))), float64(abs(complex128(y)))
    return 0.0 if is_same else error if error == error else math.inf, size if size < math.inf else 0


@rawkernel
def _pause(cycles: int) -> None:
    start = clock64()
    while clock64() - start < cycles:
        pass


def views_in(values: Any) -> list[View]:
    leaves = leaves_of(values)
    leaves = [x.detach() if getattr(x, "requires_grad", None) is True else x for x in leaves]
    found = (view_of(leaf, "An argument", any_dtype=True) for leaf in leaves)
    return [each[1] for each in found if each]


def _words(view: View) -> Borrowed:
    """An array's bits, whatever its dtype, with each broadcast axis cut to one element."""
    size = view.dtype.itemsize
    word = dtypes.of_kind("u", width := math.gcd(size, view.dtype.alignment, 8))
    axes = zip(view.shape, view.strides, strict=True)
    shape = *(extent if stride else 1 for extent, stride in axes), size // width
    strides = *(stride * size // width for stride in view.strides), 1
    return Borrowed(view._replace(dtype=word, shape=shape, strides=strides, stream=None))


def _as_compared(view: View) -> Borrowed:
    return Borrowed(view._replace(stream=None)) if view.dtype.kind in "fc" else _words(view)


class Trials:
    """While it is open, it holds a copy of every array that a kernel could write."""

    def __init__(self, views: list[View], device: int, stream: int) -> None:
        self._views = [view for view in views if not view.readonly and all(view.shape)]
        self._gpu, self._stream = None if device == HOST else devices.get(device), stream
        self._written: set[int] = set()
        # From the first combination: the arguments that it changed, by number, and its results.
        self._expected: tuple[dict[int, Any], list[Any]] | None = None

    def __enter__(self) -> Self:
        self._wait()
        self._saved = [_copy(_words(view)) for view in self._views]
        return self

    def __exit__(self, *exception: object) -> None:
        self.has_written()
        self._restore()
        self._wait()

    def _wait(self) -> None:
        """Our own kernels use the default stream, and the trials use the caller's."""
        if self._gpu:
            self._gpu.wait()

    def _changed(self) -> set[int]:
        self._wait()
        pairs = enumerate(zip(self._views, self._saved, strict=True))
        return {n for n, (view, saved) in pairs if to_host(_differs(_words(view), saved))}

    def has_written(self) -> bool:
        """Whether an argument is not as the caller gave it."""
        self._written |= (changed := self._changed())
        return bool(changed)

    def _restore(self) -> None:
        self._wait()
        for number in self._written:
            _copy(self._saved[number], out=_words(self._views[number]))
        self._wait()

    def time(self, launch: Callable[[], Any]) -> float:
        """The seconds that a launch takes. Each run starts from the caller's contents."""
        self._wait()
        self._check(views_in(results := launch()))
        del results
        times: list[float] = []
        with self._stopwatch() as measure:
            while len(times) < (_MOST_RUNS if sum(times) < _SECONDS_A_CONFIG else _FEWEST_RUNS):
                self._restore()
                times.append(measure(launch))
        self._restore()
        return statistics.median(times)

    @contextlib.contextmanager
    def _stopwatch(self) -> Iterator[Callable[[Callable[[], Any]], float]]:
        def on_host(launch: Callable[[], Any]) -> float:
            start = time.perf_counter()
            launch()
            return time.perf_counter() - start

        def on_gpu(launch: Callable[[], Any]) -> float:
            assert self._gpu is not None
            with self._gpu.current():
                _pause[1, 1, self._stream](_HEAD_START_CYCLES)
            watch.start()
            launch()
            return watch.stop()

        if self._gpu is None:
            yield on_host
        else:
            with events.stopwatch(self._gpu, self._stream) as watch:
                yield on_gpu

    def _check(self, results: list[View]) -> None:
        self.has_written()
        if self._expected is None:
            changed = {n: _copy(_as_compared(self._views[n])) for n in self._written}
            self._expected = changed, [_copy(_as_compared(view)) for view in results]
            return
        changed, returned = self._expected
        for number in self._written & changed.keys():
            _compare(self._views[number], changed[number])
        if [_as_compared(view).view.shape for view in results] != [x.shape for x in returned]:
            raise Disagreement("their shapes differ")
        for view, expected in zip(results, returned, strict=True):
            _compare(view, expected)
        # An array that the first combination left as it was may have held its result already.
        for number in self._written - changed.keys():
            found = _copy(_as_compared(view := self._views[number]))
            _copy(self._saved[number], out=_words(view))
            _compare(view, found)


def _compare(view: View, expected: Any) -> None:
    if not all(view.shape):
        return
    subject = f"an array of {view.dtype} with the shape {view.shape}"
    if view.dtype.kind not in "fc":
        if to_host(_differs(_words(view), expected)):
            raise Disagreement(f"{subject} differs")
        return
    error, size = (float(to_host(x)) for x in _error_and_size(_as_compared(view), expected))
    if error > size * _TOLERANCES[view.dtype.real.itemsize]:
        raise Disagreement(
            f"{subject} differs by {error:.3g}, where its largest value is {size:.3g}"
        )
