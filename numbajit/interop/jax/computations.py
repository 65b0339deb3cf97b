"""What the JAX primitive computes: a kernel's call, or a derivative of another computation.

Each is a hashable function from arrays to a tuple of arrays, and knows the types of both.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from numbajit.arrays.strided import Shape
from numbajit.dtypes import DType
from numbajit.errors import Location
from numbajit.gradients.transforms import vjp
from numbajit.kernels.mapped import MappedKernel
from numbajit.request import Static
from numbajit.schedules.indexing import as_tuple
from numbajit.tracing.function import jit

Types = tuple[tuple[Shape, DType], ...]
_MOST_TRACED = 256


@dataclass(frozen=True, repr=False)
class KernelCall:
    kernel: MappedKernel
    settings: Any
    # None stands for the next array.
    arguments: tuple[Static | None, ...]
    inputs: Types
    results: Types
    called_from: tuple[Location, ...] = field(compare=False)

    def __repr__(self) -> str:
        return self.kernel.__name__

    def function(self) -> Callable[..., Any]:
        def call(*arrays: Any) -> Any:
            rest = iter(arrays)
            given = [next(rest) if each is None else each.value for each in self.arguments]
            return as_tuple(self.kernel._call_in_full(self.settings, None, tuple(given)))

        return call


@dataclass(frozen=True, repr=False)
class VjpOf:
    """From the inputs and the cotangents of the `active` results, those of the `moving` inputs."""

    of: Computation
    moving: tuple[int, ...]
    active: tuple[int, ...]

    def __repr__(self) -> str:
        return f"vjp({self.of})"

    @property
    def inputs(self) -> Types:
        return self.of.inputs + _picked(self.of.results, self.active)

    @property
    def results(self) -> Types:
        return _picked(self.of.inputs, self.moving)

    def function(self) -> Callable[..., Any]:
        linearized, count = _linearizer(self.of, self.moving, self.active), len(self.of.inputs)
        return lambda *arrays: linearized(arrays[:count])[1](arrays[count:])


@dataclass(frozen=True, repr=False)
class JvpOf:
    """From the inputs and the tangents of the `moving` ones, those of the `active` results."""

    of: Computation
    moving: tuple[int, ...]

    def __repr__(self) -> str:
        return f"jvp({self.of})"

    @property
    def active(self) -> tuple[int, ...]:
        return tuple(n for n, (_, dtype) in enumerate(self.of.results) if dtype.kind in "fc")

    @property
    def inputs(self) -> Types:
        return self.of.inputs + _picked(self.of.inputs, self.moving)

    @property
    def results(self) -> Types:
        return _picked(self.of.results, self.active)

    def function(self) -> Callable[..., Any]:
        linearized, count = _linearizer(self.of, self.moving, self.active), len(self.of.inputs)

        def pushed(*arrays: Any) -> Any:
            # A pullback is linear, so its own pullback, at any point, is its transpose.
            results, pullback = linearized(arrays[:count])
            return vjp(pullback, results)[1](arrays[count:])[0]

        return pushed


Computation = KernelCall | VjpOf | JvpOf


@functools.lru_cache(_MOST_TRACED)
def traced(computation: Computation) -> Callable[..., Any]:
    """The function that launches a computation's kernels."""
    function = computation.function()
    function.__name__ = function.__qualname__ = repr(computation)
    return function if isinstance(computation, KernelCall) else jit(_followed(function))


def called_from(computation: Computation) -> tuple[Location, ...]:
    while not isinstance(computation, KernelCall):
        computation = computation.of
    return computation.called_from


def _followed(function: Callable[..., Any]) -> Callable[..., Any]:
    """A trace gives its stand-ins only to those of our own functions that ask for them."""
    vars(function)["_when_traced"] = lambda observer, *arrays: function(*arrays)
    return function


def _picked(items: Sequence[Any], positions: Sequence[int]) -> tuple[Any, ...]:
    return tuple([items[position] for position in positions])


def _linearizer(
    computation: Computation, moving: Sequence[int], active: Sequence[int]
) -> Callable[..., Any]:
    function = computation.function()

    def linearized(arrays: Sequence[Any]) -> Any:
        def restricted(*moved: Any) -> Any:
            given = list(arrays)
            for position, array in zip(moving, moved, strict=True):
                given[position] = array
            return _picked(function(*given), active)

        return vjp(_followed(restricted), *_picked(arrays, moving))

    return linearized
