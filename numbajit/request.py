"""What a kernel is compiled for."""

from __future__ import annotations

import datetime
import math
import struct
from collections.abc import Iterator
from dataclasses import fields
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.config import Options
from numbajit.dtypes import DType
from numbajit.errors import Error, error
from numbajit.primitives.prototypes import Prototype

# A "small" integer lies in [0, SMALL), so the sum of two still fits 32 bits.
SMALL = 1 << 30
# A "small" grid has at most this many blocks along x, which keeps thread indices small.
SMALL_GRID = 1 << 20
MOST_THREADS_PER_BLOCK = 1024
MOST_BLOCKS_PER_CLUSTER = 8
MOST_STATIC_SHARED_BYTES = 48 << 10
MOST_LOCAL_BYTES = 512 << 10
# Up to this many threads in a block, each can have every register that a thread may.
THREADS_WITH_ALL_REGISTERS = 256
# Each of a warpgroup's four warps takes its registers from another quarter of the multiprocessor.
WARPGROUP = 128
_REGISTERS_PER_BLOCK = 1 << 16
# The most elements in a result of arithmetic on slices that is held in registers.
MOST_VECTOR_ELEMENTS = 64


class WantsExtents(Exception):
    """Ends a compile that needs extents as constants. It holds (array, axis) pairs, in which the
    arrays count in the order of `leaves`."""


class ArraySpec(NamedTuple):
    """An array argument. `order` is "C", "rows" (the last stride is one element) or "any"."""

    dtype: DType
    ndim: int
    order: str
    small: bool
    readonly: bool
    # Arrays with the same number share one pointer parameter.
    buffer: int
    # Each axis whose extent the compiler has asked for, with that extent, or None if it is long.
    extents: tuple[tuple[int, int | None], ...] = ()

    @property
    def passed_strides(self) -> int:
        """How many leading strides are parameters; the rest follow from the shape."""
        return {"C": 0, "rows": self.ndim - 1, "any": self.ndim}[self.order]

    @property
    def index_type(self) -> DType:
        return dtypes.int32 if self.small else dtypes.int64


class ScalarSpec(NamedTuple):
    """A number that is passed at run time."""

    dtype: DType
    weak: bool = False
    small: bool = False
    # A power of two that divides it.
    multiple: int = 1

    @property
    def carriers(self) -> tuple[DType, ...]:
        """The types of the parameters that carry it."""
        if self.small:
            return (dtypes.int32,)
        if self.dtype.kind in "fc":
            wide = self.weak or self.dtype.real is dtypes.float64
            part = dtypes.float64 if wide else dtypes.float32
            return (part, part) if self.dtype.kind == "c" else (part,)
        if self.dtype.kind in "mMV":
            return (dtypes.int64,) * -(-self.dtype.itemsize // 8)
        return (self.dtype,)


class TensorMapSpec(NamedTuple):
    """A tensor map, which is passed by value. The function gets its address, as an int64."""

    words: int = 16


class TupleSpec(NamedTuple):
    items: tuple[Spec, ...]
    kind: type = tuple


class Static:
    """A value that is fixed at compile time. It is equal only to one of the same type and bits."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.key = constant_key(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


Spec = ArraySpec | ScalarSpec | TensorMapSpec | TupleSpec | Static


def constant_key(value: Any) -> Any:
    """A hashable stand-in that tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(constant_key, value)
    if isinstance(value, float | complex):
        return type(value), struct.pack("dd", value.real, value.imag)
    if hasattr(value, "tobytes") and getattr(value, "shape", None) == ():
        return type(value), getattr(value, "dtype", None), value.tobytes()
    if isinstance(value, (datetime.date, datetime.timedelta)):  # equal in another zone or unit
        return type(value), repr(value), getattr(value, "unit", None)
    if getattr(getattr(type(value), "__dataclass_params__", None), "eq", False):
        hashed = (field for field in fields(value) if field.compare and field.hash is not False)
        return type(value), value, *(constant_key(getattr(value, field.name)) for field in hashed)
    return type(value), value


def leaves(specs: tuple[Spec, ...]) -> Iterator[ArraySpec | ScalarSpec | TensorMapSpec | Static]:
    for spec in specs:
        if isinstance(spec, TupleSpec):
            yield from leaves(spec.items)
        else:
            yield spec


class LaunchFacts(NamedTuple):
    """What the compiler may assume about every launch of a specialisation."""

    small_grid: bool = False
    one_dimensional: bool = False
    # No array that the kernel writes overlaps one that it only reads.
    disjoint: bool = False
    # The most threads in a block, whose registers must all fit a multiprocessor.
    most_threads: int = MOST_THREADS_PER_BLOCK
    # How many blocks a multiprocessor should hold, or 0 for the GPU compiler to choose.
    resident_blocks: int = 0
    # The blocks of a cluster along x, y and z. The grid is a whole number of clusters.
    cluster: tuple[int, int, int] = (1, 1, 1)
    # No written array overlaps any other, and no thread reads what another has written.
    exclusive: bool = False

    @property
    def cluster_blocks(self) -> int:
        return math.prod(self.cluster)

    @property
    def most_registers(self) -> int:
        """How many registers each thread can have. They are dealt out in eights."""
        return _REGISTERS_PER_BLOCK // self.most_threads // 8 * 8


class Request(NamedTuple):
    """One specialisation of a Python function.

    Its parameters follow its arguments in order. An array gives its pointer (unless an earlier
    one has the same buffer), its extents and its passed strides in elements; a number gives its
    carriers. The last parameter points to the fault record.
    """

    function: Any
    arguments: tuple[Spec, ...]
    options: Options
    facts: LaunchFacts
    name: str


def parameter_types(specs: tuple[Spec, ...]) -> list[DType | TensorMapSpec | None]:
    """The types of a kernel's parameters, with None for a pointer."""
    types: list[DType | TensorMapSpec | None] = []
    buffers = set()
    for spec in leaves(specs):
        if isinstance(spec, ArraySpec):
            types += [] if spec.buffer in buffers else [None]
            types += [spec.index_type] * (spec.ndim + spec.passed_strides)
            buffers.add(spec.buffer)
        elif isinstance(spec, ScalarSpec):
            types += spec.carriers
        elif isinstance(spec, TensorMapSpec):
            types.append(spec)
    return [*types, None]


def struct_code(dtype: DType) -> str:
    codes = {"b": "?", "i": "bhiq", "u": "BHIQ", "f": "??fd"}
    return codes[dtype.kind][dtype.itemsize.bit_length() - 1]


def parameter_format(specs: tuple[Spec, ...]) -> list[str]:
    """The `struct` codes of a kernel's parameters."""
    return [
        f"0q{8 * each.words}s"  # "0q" aligns what follows
        if isinstance(each, TensorMapSpec)
        else struct_code(each or dtypes.uint64)
        for each in parameter_types(specs)
    ]


class ExportRequest(NamedTuple):
    """A function to compile as an `extern "C"` one."""

    function: Any
    prototype: Prototype
    # The parameter that each of the prototype's is passed to, and the values of others.
    names: tuple[str, ...]
    constants: dict[str, Any]
    options: Options
    name: str
    is_kernel: bool


def too_much_local_memory(kernel: str, size: int, where: str, limit: int) -> Error:
    message = f"The local arrays of {kernel} take {size} bytes in all, and the limit on {where}"
    return error(ValueError, f"{message} is {limit}. Pass a scratch array as an argument.")
