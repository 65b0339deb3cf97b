"""`elementwise`, `reduction` and `scan` in JAX's transformations. Loaded at the first tracer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from numbajit.arrays.libraries import is_jax_tracer, library_of
from numbajit.arrays.view import HOST
from numbajit.errors import caller, error
from numbajit.interop.jax.computations import KernelCall, Types
from numbajit.interop.jax.primitive import apply
from numbajit.interop.jax.staging import Placement, StagedArray
from numbajit.kernels.mapped import MappedKernel
from numbajit.primitives.internal import tuple_map, with_weakness
from numbajit.request import Static
from numbajit.runtime.plan import buffers_in

_NUMBER_OF_KIND = {"i": 0, "u": 0, "f": 0.0, "c": 0j}


def call(kernel: MappedKernel, settings: Any, stream: int | None, arguments: Any) -> Any:
    """The results of a call whose arguments are bound."""
    if settings[0] or stream is not None:
        raise error(
            TypeError,
            f"{kernel.__name__} cannot take {'out' if settings[0] else 'stream'}= in one of JAX's "
            "transformations, where XLA owns the memory and the stream. Leave it out.",
        )
    settings, subjects = kernel._validated(settings), kernel._subjects(settings, len(arguments))
    arrays = {
        position: _as_jax(value, subjects[position], position in kernel._fixed)
        for position, value in enumerate(arguments)
        if is_jax_tracer(value) or (position not in kernel._fixed and library_of(value))
    }
    place = Placement(HOST, 0)
    abstract = [
        StagedArray(arrays[n], place, True) if n in arrays else x for n, x in enumerate(arguments)
    ]
    wanted = None
    if weak := _python_numbers(kernel, arrays):
        examples = (
            _NUMBER_OF_KIND[x.dtype.kind] if n in weak else x for n, x in enumerate(abstract)
        )
        wanted = _planned(kernel, settings, tuple(examples))[1]
        kernel = _weakened(kernel, tuple(n in weak for n in range(len(arguments))))
    inputs, results, is_tuple = _planned(kernel, settings, tuple(abstract))
    constants = tuple(None if n in arrays else Static(x) for n, x in enumerate(arguments))
    computation = KernelCall(kernel, settings, constants, inputs, results, caller())
    found = apply(computation, [*arrays.values()])
    if wanted and wanted != results:  # a signature's placeholder has seen the numbers' own types
        found = [x.astype(dtype.to_numpy()) for x, (_, dtype) in zip(found, wanted, strict=True)]
    return tuple(found) if is_tuple else found[0]


def _as_jax(array: Any, subject: str, is_fixed: bool) -> Any:
    if is_fixed:
        message = f"{subject} is Constexpr, but JAX is tracing it. Put it in static_argnums."
        raise error(TypeError, message)
    if isinstance(array, jax.Array) and not jnp.issubdtype(array.dtype, jax.dtypes.extended):
        return array
    if type(array) is np.ndarray and array.dtype.kind not in "mMOSU" and not array.dtype.names:
        return jnp.asarray(array)
    message = f"{subject} is not an array of numbers from JAX or NumPy, which JAX's tracers need."
    raise error(TypeError, f"{message} Convert it first.")


def _planned(
    kernel: MappedKernel, settings: Any, arguments: tuple[Any, ...]
) -> tuple[Types, Types, bool]:
    """The types of a call's arrays and results, and whether those are a tuple."""
    operands = kernel._operands(settings, arguments)
    plan = kernel._plan(kernel._imagined(settings, operands.described, len(operands.values)))
    inputs = tuple((each.shape, each.dtype) for each in buffers_in(operands.described))
    return inputs, tuple((each.shape, each.dtype) for each, _ in plan.results), plan.returns_tuple


def _python_numbers(kernel: MappedKernel, arrays: dict[int, Any]) -> set[int]:
    """The positions of the tracers that stand for Python's numbers, if there are other arrays."""
    raws = (
        [n for n, each in enumerate(kernel._signature.inputs) if each.raw]
        if kernel._signature
        else []
    )
    weak = {n for n, x in arrays.items() if is_jax_tracer(x) and x.weak_type and not x.shape}
    return weak.difference(raws) if len(weak) < len(arrays) else set()


def _weakened(kernel: MappedKernel, flags: Sequence[bool]) -> MappedKernel:
    """The kernel whose function gets the flagged inputs as Python's numbers."""
    known = vars(kernel).setdefault("_weakened", {})
    if flags not in known:
        function = kernel._mapper

        def with_weak_inputs(*values: Any) -> Any:
            return function(*tuple_map(_weak_if, values, flags))

        known[flags] = type(kernel)(kernel.py_func, *kernel._decorator_arguments())
        known[flags]._mapper = with_weak_inputs
    return known[flags]


def _weak_if(value: Any, is_weak: bool) -> Any:
    return with_weakness(value, True) if is_weak else value
