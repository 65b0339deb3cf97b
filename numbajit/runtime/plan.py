"""What a call does, for given shapes and types but any pointers and numbers.

A call's run-time values (pointers and numbers) are numbered; such a number is a *slot*.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from numbajit import dtypes
from numbajit.arrays.strided import StridedLayout
from numbajit.arrays.view import contiguous_strides, offset_range
from numbajit.artifact import Artifact
from numbajit.backends.contract import Backend, Dimensions, Geometry, LoadedKernel
from numbajit.cache.guards import Guard
from numbajit.driver.tensor_maps import TensorMap
from numbajit.dtypes import DType
from numbajit.request import (
    MOST_VECTOR_ELEMENTS,
    SMALL,
    ArraySpec,
    ScalarSpec,
    Spec,
    Static,
    TensorMapSpec,
    TupleSpec,
    WantsExtents,
)

T = TypeVar("T")

ALIGNMENT = 16


class Buffer(NamedTuple):
    """An array, less its pointer."""

    slot: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    # The slot's pointer, modulo ALIGNMENT.
    remainder: int = 0
    readonly: bool = False
    # How many elements after the slot's pointer the array starts.
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> StridedLayout:
        return StridedLayout.of(self.shape, self.strides, self.offset)

    def laid_out(self, layout: StridedLayout) -> Buffer:
        return self._replace(**layout._asdict())

    def broadcast(self, shape: tuple[int, ...]) -> Buffer:
        return self.laid_out(self.layout.broadcast(shape))

    @property
    def byte_range(self) -> tuple[int, int]:
        """The first byte and the one past the last, counted from the slot's pointer."""
        return StridedLayout(self.shape, self.strides, self.offset).byte_range(self.dtype.itemsize)

    def spec(self, buffer: int) -> ArraySpec:
        # The stride of an axis of length 1 never matters, and libraries disagree about it.
        axes = zip(self.shape, self.strides, contiguous_strides(self.shape), strict=True)
        usual = [extent == 1 or stride == contiguous for extent, stride, contiguous in axes]
        order = "C" if all(usual) or not self.size else "rows" if usual[-1] else "any"
        low, high = offset_range(self.shape, self.strides)
        small = all(abs(number) < SMALL for number in (high - low, *self.shape, *self.strides))
        return ArraySpec(self.dtype, len(self.shape), order, small, self.readonly, buffer)


class Scalar(NamedTuple):
    """A number, less its value. A complex one takes the next slot too."""

    slot: int
    spec: ScalarSpec


class Given(NamedTuple):
    """A number that the plan knows, but that is passed at run time."""

    value: Any
    spec: ScalarSpec


class Address(NamedTuple):
    """Where an array starts, as an integer."""

    array: Buffer


class Mapped(NamedTuple):
    """A tensor map of the array in a slot."""

    slot: int
    layout: TensorMap


class Packed(NamedTuple):
    """A `Record`, with an operand for each field."""

    kind: type
    items: tuple[Any, ...]


class Step(NamedTuple):
    """One launch.

    The arguments are `Buffer`s, `Scalar`s, `Given`s, `Address`es, `Mapped` arrays, `Packed`
    records, tuples, and plain integers, which are passed at run time as `index_type`. Anything
    else, and anything in a `Static`, is compiled in.
    """

    function: Any
    arguments: tuple[Any, ...]
    geometry: Geometry
    index_type: ScalarSpec = ScalarSpec(dtypes.int64)
    disjoint: bool = True
    # Whether the kernel is worth compiling apart for grids that are small.
    small_grid: bool = True
    resident_blocks: int = 0
    cluster: Dimensions = (1, 1, 1)
    exclusive: bool = False


class Result(NamedTuple):
    buffer: Buffer
    # Its axes, from the slowest in memory to the fastest.
    order: tuple[int, ...]


class Batch(NamedTuple):
    """Calls that are launched as one. Each array's slot has its strides from one to the next."""

    shape: tuple[int, ...]
    strides: tuple[tuple[int, tuple[int, ...]], ...]


class Limit(NamedTuple):
    """An integer argument that must fit a type."""

    slot: int
    dtype: DType
    subject: str


@dataclass
class Plan:
    # How many slots the arguments fill. Results and scratch arrays take the following ones.
    given: int
    steps: list[Step] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    scratch: list[Buffer] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    returns_tuple: bool = False
    names_threads: bool = False
    # Whether its steps are all short, and so best launched with no Python between them.
    is_sequence: bool = False
    # The slots whose arrays a step writes through an `Address`.
    written: set[int] = field(default_factory=set)
    # The names that planning read, if it ran the user's code.
    guards: tuple[Guard, ...] = ()

    def _new(self, dtype: DType, shape: tuple[int, ...], order: tuple[int, ...] | None) -> Buffer:
        slot = self.given + len(self.results) + len(self.scratch)
        return Buffer(slot, dtype, shape, contiguous_strides(shape, order))

    def add_result(self, dtype: DType, shape: tuple[int, ...], order: tuple[int, ...]) -> Buffer:
        self.results.append(Result(self._new(dtype, shape, order), order))
        return self.results[-1].buffer

    def add_scratch(
        self, dtype: DType, shape: tuple[int, ...], order: tuple[int, ...] | None = None
    ) -> Buffer:
        self.scratch.append(self._new(dtype, shape, order))
        return self.scratch[-1]


class FromSlot(NamedTuple):
    """A parameter that is a run-time value, plus some bytes if it is a pointer."""

    slot: int
    plus: int = 0
    convert: Callable[[Any], Any] | None = None


class Precompiled(NamedTuple):
    """A step's function, when that is not Python."""

    load: Callable[[Backend], tuple[Artifact, LoadedKernel]]
    parameters: list[FromSlot | int]
    # The slots whose arrays it may write.
    written: set[int]


class Packing:
    """A step's arguments as the compiler sees them, and where each parameter comes from."""

    def __init__(
        self, arguments: tuple[Any, ...], index_type: ScalarSpec, wanted: Sequence[Any] = ()
    ) -> None:
        """`wanted` has the (array, axis) pairs whose extents the compiler has asked for."""
        self._index_type, self._wanted = index_type, wanted
        self.parameters: list[FromSlot | Mapped | int] = []
        # The source of each distinct pointer, by its buffer number.
        self.pointers: list[FromSlot] = []
        self._arrays = 0
        self.specs = tuple(map(self._add, arguments))

    def _add(self, value: Any) -> Spec:
        if isinstance(value, Buffer):
            pointer = FromSlot(value.slot, value.offset * value.dtype.itemsize)
            if pointer not in self.pointers:
                self.pointers.append(pointer)
                self.parameters.append(pointer)
            spec = value.spec(self.pointers.index(pointer))
            self.parameters += value.shape + value.strides[: spec.passed_strides]
            axes = sorted(axis for array, axis in self._wanted if array == self._arrays)
            short = {axis: n for axis, n in enumerate(value.shape) if n <= MOST_VECTOR_ELEMENTS}
            self._arrays += 1
            return spec._replace(extents=tuple((axis, short.get(axis)) for axis in axes))
        if isinstance(value, Scalar):
            self.parameters += [
                FromSlot(value.slot + part) for part in range(len(value.spec.carriers))
            ]
            return value.spec
        if isinstance(value, Address):
            array = value.array
            self.parameters.append(FromSlot(array.slot, array.offset * array.dtype.itemsize))
            return ScalarSpec(dtypes.int64)
        if isinstance(value, Given):
            number, is_complex = value.value, value.spec.dtype.kind == "c"
            self.parameters += (number.real, number.imag) if is_complex else (number,)
            return value.spec
        if isinstance(value, Mapped):
            self.parameters.append(value)
            return TensorMapSpec()
        if isinstance(value, Packed):
            return TupleSpec(tuple(map(self._add, value.items)), value.kind)
        if isinstance(value, tuple):
            return TupleSpec(tuple(map(self._add, value)), type(value))
        if type(value) is int:
            self.parameters.append(value)
            return self._index_type
        return value if isinstance(value, Static) else Static(value)


def with_packing(
    arguments: tuple[Any, ...], index_type: ScalarSpec, attempt: Callable[[Packing], T]
) -> tuple[T, Packing]:
    """Compile or load, again and again until the compiler has all the extents that it asks for."""
    wanted: list[Any] = []
    while True:
        packing = Packing(arguments, index_type, wanted)
        try:
            return attempt(packing), packing
        except WantsExtents as more:
            wanted += more.args[0]


def leaves(operands: Any) -> Iterator[Buffer | Scalar]:
    if isinstance(operands, Buffer | Scalar):
        yield operands
    elif isinstance(operands, tuple):
        for operand in operands:
            yield from leaves(operand)


def buffers_in(operands: Any) -> list[Buffer]:
    return [leaf for leaf in leaves(operands) if isinstance(leaf, Buffer)]
