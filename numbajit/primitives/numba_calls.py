"""Calls under Numba's rules, and Numba's signatures in a form that needs no Numba."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.primitives.base import in_kernel, unchanged
from numbajit.primitives.internal import compile_time

# The ambient name under which the user's code has Numba's types, whatever the kernel's mode.
# It holds the code of the function that was called, if Numba would inline that.
NUMBA_RULES = "numba_rules"


class ValueType(NamedTuple):
    """A parameter of a signature, or an argument."""

    # None for a type that is neither a number nor an array of numbers.
    dtype: DType | None
    # None for a number.
    ndim: int | None = None
    # The types in a tuple.
    items: tuple[ValueType, ...] | None = None

    def __repr__(self) -> str:
        if self.items is not None:
            return f"Tuple({', '.join(map(str, self.items))})"
        axes = "" if self.ndim is None else f"[{', '.join(':' * self.ndim) or '()'}]"
        return f"{self.dtype or 'other'}{axes}"


class FunctionSignature(NamedTuple):
    parameters: tuple[ValueType, ...]
    result: ValueType = ValueType(None)

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.parameters))})"


@in_kernel
def call_as_numba(
    function: Any,
    signatures: tuple[FunctionSignature, ...],
    arguments: tuple[Any, ...],
    is_inlined: bool,
) -> Any:
    """Call a function under Numba's rules, with the casts of the signature that fits best."""


@in_kernel
def call_site() -> int:
    """A constant that tells the user's lines that lead here from any others."""


@in_kernel
def sine_and_cosine(x: Any) -> tuple[Any, Any]:
    """Of a float32 or a float64. A GPU reduces the angle once for both."""


@in_kernel
def lanes_at_hand() -> Any:
    """On the CPU, the mask of the lanes that have come to any call of this. It awaits no others."""


@compile_time
def unsigned_like(dtype: DType) -> DType:
    return dtypes.of_kind("u", dtype.itemsize)


def beside_a_float(dtype: DType) -> DType:
    """Numba does not know that a float32 holds every uint16."""
    return dtypes.float64 if dtype is dtypes.uint16 else dtype


@compile_time
def float_for(*given: DType) -> DType:
    """The type in which Numba runs a function that it has only for floats."""
    return dtypes.result_type([dtypes.float32, *map(beside_a_float, given)])


def value_type(given: Any) -> ValueType:
    """From one of Numba's types, or one of `numbajit.cuda`."""
    if isinstance(given, ValueType):
        return given
    if isinstance(items := getattr(given, "types", None), tuple):
        return ValueType(None, items=tuple(map(value_type, items)))
    if isinstance(ndim := getattr(given, "ndim", None), int):
        return ValueType(_number_type(given.dtype), ndim)
    return ValueType(_number_type(given))


def _number_type(given: Any) -> DType | None:
    return dtype if (dtype := dtypes.find(given)) in dtypes.ALL else None


def function_signature(parameters: Sequence[Any], result: Any) -> FunctionSignature:
    return FunctionSignature(tuple(map(value_type, parameters)), value_type(result))


def njit_parts(value: Any) -> tuple[Any, tuple[FunctionSignature, ...]] | None:
    """The function under `numba.njit` or `numba.vectorize`, and any signatures that limit it."""
    kind = value if isinstance(value, type) else type(value)
    name = kind.__name__ if kind.__module__.startswith("numba.") else None
    if type(value) is FunctionType and value.__name__ == "literal_unroll":
        return (unchanged, ()) if value.__module__.startswith("numba.") else None
    if name == "prange":
        return range, ()
    if name == "DUFunc" and value is not kind:
        loops = (each.signature for each in value._dispatcher.overloads.values() if value._frozen)
        return value._dispatcher.py_func, tuple(
            function_signature(x.args, x.return_type) for x in loops
        )
    if name != "CPUDispatcher" or value is kind or value.locals:  # only Numba knows declared locals
        return None
    fixed = () if value._can_compile else value.nopython_signatures
    return value.py_func, tuple(function_signature(each.args, each.return_type) for each in fixed)


def best_signature(
    signatures: Sequence[FunctionSignature], given: Sequence[ValueType]
) -> FunctionSignature | None:
    """Arrays must match. Numbers are converted, with as few losses and changes as can be."""

    def fits(wanted: ValueType, found: ValueType) -> bool:
        if wanted.items is not None and found.items is not None:
            return len(wanted.items) == len(found.items) and all(
                map(fits, wanted.items, found.items)
            )
        if wanted.dtype is None or found.dtype is None or wanted.ndim is not None:
            return wanted == found or wanted == ValueType(None)
        return found.ndim is None and (found.dtype.kind != "c" or wanted.dtype.kind == "c")

    def cost(signature: FunctionSignature) -> tuple[int, ...]:
        pairs = ((w.dtype, f.dtype) for w, f in zip(signature.parameters, given, strict=True))
        changes = [(wanted, found) for wanted, found in pairs if wanted and found != wanted]
        return (
            sum(dtypes.promote(wanted, found) != wanted for wanted, found in changes if found),
            sum(wanted.kind != found.kind for wanted, found in changes if found),
            len(changes),
        )

    candidates = (
        each
        for each in signatures
        if len(each.parameters) == len(given) and all(map(fits, each.parameters, given))
    )
    return min(candidates, key=cost, default=None)


def mismatch(name: str, signatures: Sequence[FunctionSignature], given: Sequence[ValueType]) -> str:
    return (
        f"{name} takes {' or '.join(map(str, signatures))}, got {FunctionSignature(tuple(given))}. "
        "Convert the arguments, or add a signature for them."
    )
