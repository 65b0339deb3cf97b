"""Primitives for the package's own kernels and for the parts of the language written in itself.

They are not public. An array here is usually 0-d, and stands for its address.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from numbajit.dtypes import DType
from numbajit.primitives.base import in_kernel

F = TypeVar("F", bound=Callable[..., Any])

# The compiler runs these in Python, on constant arguments.
COMPILE_TIME_FUNCTIONS: set[Callable[..., Any]] = set()


def compile_time(function: F) -> F:
    COMPILE_TIME_FUNCTIONS.add(function)
    return function


class Template:
    """The compiler indexes one of these in Python. An index that is not a constant becomes None."""

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError


@in_kernel
def dtype_of(value: Any) -> DType:
    """The element type of a number or array."""


@in_kernel
def is_weak(value: Any) -> bool:
    """Whether a number behaves like a Python number."""


@in_kernel
def with_weakness(value: Any, weak: bool) -> Any:
    """The same number, made weak or strong."""


@in_kernel
def promoted(*values: Any) -> tuple[Any, ...]:
    """Numbers, or tuples of one structure, converted to their common types."""


@in_kernel
def assign_as(value: Any, dtype: DType) -> Any:
    """Convert as a store into an array does: a literal that does not fit is an error."""


@in_kernel
def reinterpret(value: Any, dtype: Any) -> Any:
    """The same bits as another type of the same size."""


@in_kernel
def reject(kind: type[Exception], *message: Any) -> Any:
    """Stop compiling with an error. The message is the constants' text, joined."""


@in_kernel
def give_up(kind: type[Exception], *message: Any) -> Any:
    """Raise at run time, past any `except`. It is for our limits, where Python would not raise."""


@in_kernel
def advance(array: Any, offset: Any) -> Any:
    """The 0-d array that lies `offset` elements after the start of `array`."""


@in_kernel
def misalignment(array: Any, count: int) -> Any:
    """How many elements `array` starts after a multiple of `count` elements."""


@in_kernel
def load_vector(array: Any, count: int) -> tuple[Any, ...]:
    """Read `count` adjacent elements in one access, aligned to their total size."""


@in_kernel
def store_vector(array: Any, values: tuple[Any, ...]) -> None:
    """Write adjacent elements in one access, aligned to their total size."""


@in_kernel
def load_at(array: Any, offset: Any, count: int) -> tuple[Any, ...]:
    """`load_vector` at an offset from the start of a contiguous array, which checks can see."""


@in_kernel
def store_at(array: Any, offset: Any, values: tuple[Any, ...]) -> None:
    """`store_vector` at an offset from the start of a contiguous array, which checks can see."""


@in_kernel
def local_zeros(count: int, dtype: Any) -> Any:
    """Like `local_memory`, but filled with zeros, so that the checker need not watch it."""


@in_kernel
def reserve_shared(count: int, dtype: Any, alignment: int = 16) -> Any:
    """Like `shared_memory`, but past the limit for fixed shapes the launch supplies the rest."""


@in_kernel
def aligns_shared(is_needed: bool) -> bool:
    """Whether shared tensors are aligned for TMA and `wgmma`, as they are once that is needed."""


@in_kernel
def formatted(value: Any, spec: str) -> Any:
    """One field of an f-string."""


@in_kernel
def address_of(array: Any) -> int:
    """Where an array starts."""


@in_kernel
def array_at(address: int, dtype: DType, shape: tuple[int, ...]) -> Any:
    """The contiguous, read-only array at an address. The checker does not watch it."""


@in_kernel
def at_address(address: int, dtype: DType) -> Any:
    """The 0-d array at an address. The checker does not watch it."""


@in_kernel
def shared_address(array: Any) -> Any:
    """Where a shared array starts in the block's shared memory, as the uint32 that PTX takes."""


@in_kernel
def shared_at(address: Any, dtype: DType) -> Any:
    """On the CPU, the 0-d array at a `shared_address`. The checker does not watch it."""


@in_kernel
def require_arch(arch: str, instruction: str) -> None:
    """Stop compiling for a GPU before "sm_80", say, or for any but that of "sm_90a"."""


@in_kernel
def is_on_cpu() -> bool:
    """Whether the kernel is compiled for the CPU."""


@in_kernel
def conclude(finding: Any) -> Any:
    """End an inference, whose result is then this constant of numbers, strings and tuples."""


@in_kernel
def accumulate(element: Any, value: Any) -> None:
    """`atomic_add` of a value of its own type to an element in global memory, with no result."""


@in_kernel
def fail_assertion() -> None:
    """End a GPU's kernel, and its context, with CUDA's device-side assert for a bad index."""


@in_kernel
def is_checked() -> bool:
    """Whether the kernel is compiled with checks."""


@in_kernel
def multiply_add(x: Any, y: Any, z: Any) -> Any:
    """`x * y + z` of floats, rounded once."""


@in_kernel
def exp2_ftz(x: Any) -> Any:
    """`2 ** x` of a float32 or float64, but perhaps 0 in place of a subnormal result."""


@in_kernel
def multiply_high(x: Any, y: Any) -> Any:
    """The upper half of the unsigned product of two 32-bit or two 64-bit integers."""


@in_kernel
def shuffle_xor(value: Any, lane_mask: Any) -> Any:
    """The `value` of lane `lane_id() ^ lane_mask`. The whole warp must call this."""


@in_kernel
def tuple_map(function: Any, *tuples: Any) -> tuple[Any, ...]:
    """`tuple(map(function, *tuples))`, since kernels have no comprehensions."""


@in_kernel
def run_instructions(instructions: Any, numbers: Any, given: Any, wanted: Any) -> tuple[Any, ...]:
    """Compute the `wanted` values of a program. `given` has the values that `numbers` names."""


@in_kernel
def run_generator(function: Any, arguments: Any, once: Any, consumer: Any) -> None:
    """Run a generator's body, and call `consumer` with each item until that returns True."""


@in_kernel
def sync_grid() -> None:
    """Wait for every thread of the grid, and see what they have written."""


@in_kernel
def load_fresh(array: Any) -> Any:
    """Read a 0-d array of uint64 that other blocks write, past any cache that may be stale."""


@in_kernel
def fault_record() -> int:
    """The address of a uint64 that is set once a thread has raised. It may be 0 if none can."""


@in_kernel
def call_with(name: str, value: Any, function: Any, arguments: tuple[Any, ...]) -> Any:
    """Call `function`, during which `ambient(name)` is `value`."""


@in_kernel
def ambient(name: str) -> Any:
    """The value given by the innermost `call_with`, or None."""
