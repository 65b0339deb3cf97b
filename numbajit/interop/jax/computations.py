"""What the JAX primitive computes: a kernel's call, or a derivative of another computation.

Each is a hashable function from arrays to a tuple of arrays, and knows the types of both.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numbajit.arrays.strided import Shape
from numbajit.dtypes import DType
from numbajit.kernels.mapped import MappedKernel
from numbajit.request import Static
from numbajit.schedules.indexing import as_tuple

Types = tuple[tuple[Shape, DType], ...]


@dataclass(frozen=True, repr=False)
class KernelCall:
    kernel: MappedKernel
    settings: Any
    # None stands for the next array.
    arguments: tuple[Static | None, ...]
    inputs: Types
    results: Types

    def __repr__(self) -> str:
        return self.kernel.__name__

    def function(self) -> Callable[..., Any]:
        def call(*arrays: Any) -> Any:
            rest = iter(arrays)
            given = [next(rest) if each is None else each.value for each in self.arguments]
            return as_tuple(self.kernel._call_in_full(self.settings, None, tuple(given)))

        return call


Computation = KernelCall
