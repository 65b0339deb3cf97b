"""`guvectorize`: a function of whole rows or matrices, broadcast over the other axes."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.strided import RESHAPE, Shape, StridedLayout, ViewOp
from numbajit.cuda import types
from numbajit.cuda.calling import NUMBA_OPTIONS, NumbaKernel, Signatures, under_numbas_rules
from numbajit.cuda.devicearray import DeviceNDArray, on_host
from numbajit.cuda.dispatcher import plain_function
from numbajit.cuda.memory import to_device
from numbajit.cuda.streams import handle_of, wait_for
from numbajit.cuda.ufuncs import as_device_input, check_target, loop_for
from numbajit.errors import caller, error, plural, user_facing
from numbajit.kernels import geometry
from numbajit.primitives.indexing import grid
from numbajit.primitives.internal import tuple_map
from numbajit.request import SMALL, ScalarSpec, Static
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Buffer, Plan, Step

Core = tuple[str, ...]

_BLOCK = 128
_GROUP = r"\((?:\w+(?:,\w+)*,?)?\)"
_LAYOUT = re.compile(rf"{_GROUP}(?:,{_GROUP})*(?:->(?:{_GROUP}(?:,{_GROUP})*)?)?")


def _parse_layout(text: Any) -> tuple[tuple[Core, ...], tuple[Core, ...]]:
    if not (isinstance(text, str) and _LAYOUT.fullmatch(bare := "".join(text.split()))):
        message = f"Malformed layout {text!r}. One reads '(m,n),(n)->(m)'."
        raise error(ValueError, message, caller())
    inputs, outputs = (
        tuple(tuple(re.findall(r"\w+", group)) for group in re.findall(_GROUP, side))
        for side in bare.partition("->")[::2]
    )
    if unknown := {name for core in outputs for name in core}.difference(*inputs):
        message = f"No input of {text!r} has the output's dimension {min(unknown)}."
        raise error(NameError, message, caller())
    return inputs, outputs


def _each_core(function: Any, count: int, shape: Shape, numbers: Any, arrays: Any) -> None:
    """Each thread calls `function` on the core of each array, at one index of `shape`."""
    rest = grid(1)
    if rest >= count:
        return
    index: tuple[int, ...] = ()
    for extent in shape[:0:-1]:
        index, rest = (rest % extent, *index), rest // extent

    def core(array: Any, is_number: bool) -> Any:
        found = array[(rest, *index)]
        return found[0] if is_number else found

    function(*tuple_map(core, arrays, numbers))


def _merged(shape: Shape, arrays: list[Buffer]) -> tuple[Shape, list[Buffer]]:
    """The loop as one axis if every array allows that, which spares each thread a division."""
    count, merged = math.prod(shape), []
    for array in arrays:
        loop = StridedLayout.of(shape, array.strides[: len(shape)])
        if (found := loop.viewed(ViewOp(RESHAPE, (count,)))) is None:
            return shape, arrays
        core = array.shape[len(shape) :], array.strides[len(shape) :]
        merged.append(array._replace(shape=(count, *core[0]), strides=found.strides + core[1]))
    return (count,), merged


class CUDAGUFunc(NumbaKernel):
    """A function of arrays, with a thread for each index outside the core dimensions."""

    def __init__(
        self, function: FunctionType, signatures: Signatures, layout: str, fastmath: bool
    ) -> None:
        super().__init__(function, NUMBA_OPTIONS._replace(fastmath=fastmath, errors="exit"))
        self._declared, self.signature = signatures, layout
        self._inputs, self._outputs = _parse_layout(layout)
        self.nin, self.nout = len(self._inputs), len(self._outputs)
        self._loops = {each: under_numbas_rules(function, (each,)) for each in signatures}
        self._chosen: dict[tuple[Any, ...], tuple[int, list[np.dtype[Any]]]] = {}
        cores = self._inputs + self._outputs
        for signature in signatures:
            ranks = [each.ndim or 0 for each in signature.parameters]
            pairs = zip(ranks, cores, strict=False)
            fits = all(rank == len(core) or (rank, core) == (1, ()) for rank, core in pairs)
            if not fits or len(ranks) != len(cores) or 0 in ranks[self.nin :]:
                message = f"The signature {signature} does not fit the layout {layout!r}."
                raise error(TypeError, f"{message} Every output is an array.", caller())
            if signature.result.dtype:
                message = f"{self.__name__} writes its outputs, so its signature must return void."
                raise error(TypeError, message, caller())
        self._entry = under_numbas_rules(function, signatures)

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return self._declared, self.signature, self._options.fastmath

    def in_kernel(self) -> FunctionType:
        return self._entry

    def _subjects(self, settings: Any, count: int) -> Sequence[str]:
        return [f"Argument {number + 1}" for number in range(count)]

    @user_facing
    def __call__(self, *args: Any, out: Any = None, stream: Any = 0) -> Any:
        """Takes the inputs, and the outputs after them or as `out` if they exist already."""
        args += () if out is None else out if isinstance(out, tuple) else (out,)
        if len(args) not in (self.nin, self.nin + self.nout):
            raise error(
                TypeError,
                f"{self.__name__} takes {plural(self.nin, 'input')}, with or without "
                f"{plural(self.nout, 'output')}. It got {plural(len(args), 'argument')}.",
            )
        handle, given = handle_of(stream), tuple(map(_as_array, args))
        number, wanted = self._signature_for(
            tuple([(x.dtype, not x.shape) for x in given[: self.nin]])
        )
        inputs = [_staged(x, dtype, handle) for x, dtype in zip(given, wanted, strict=False)]
        outs = given[self.nin :]
        targets = [x if type(x) is DeviceNDArray else to_device(x, handle) for x in outs]
        results = self._call(number, handle, *inputs, *targets) or targets
        if np.ndarray in map(type, outs) or (not outs and DeviceNDArray not in map(type, given)):
            hosts = zip(results, outs or [None] * self.nout, strict=True)
            results = [x if x is host else x.copy_to_host(host, handle) for x, host in hosts]
            wait_for(handle)
        return results[0] if self.nout == 1 else tuple(results) or None

    def _signature_for(self, kinds: tuple[Any, ...]) -> tuple[int, list[np.dtype[Any]]]:
        """Its number and its inputs' dtypes, from each input's dtype and whether it is 0-d."""
        if kinds not in self._chosen:
            given = [(dtypes.resolve(dtype), is_number) for dtype, is_number in kinds]
            found = loop_for(self.__name__, self._declared, given)
            wanted = [dtypes.resolve(each.dtype).to_numpy() for each in found[0][: self.nin]]
            self._chosen[kinds] = self._declared.index(found), wanted
        return self._chosen[kinds]

    def _plan(self, situation: Situation) -> Plan:
        signature, given = self._declared[situation.settings], list(situation.operands)
        sizes, loop = self._sizes(given[: self.nin])
        plan = Plan(situation.slots, returns_tuple=True)
        for number, core in enumerate(self._outputs, start=self.nin):
            shape, dtype = loop + tuple(map(sizes.__getitem__, core)), signature[0][number].dtype
            if len(given) == number:
                given.append(plan.add_result(dtype, shape, tuple(range(len(shape)))))
            elif given[number].shape != shape and (shape, given[number].shape) != ((), (1,)):
                message = f"The output has shape {given[number].shape}, and should have {shape}."
                raise error(ValueError, message)
        cores = self._inputs + self._outputs
        # A core without axes gets one of length 1, through which the function can write it.
        arrays = [_with_core(array, core, loop) for array, core in zip(given, cores, strict=True)]
        loop, arrays = _merged(loop, arrays)
        numbers = Static(tuple(each.ndim is None for each in signature.parameters))
        if count := math.prod(loop):
            arguments = self._loops[signature], count, loop, numbers, tuple(arrays)
            launch = geometry.checked(-(-count // _BLOCK), _BLOCK, 0)
            index_type = ScalarSpec(dtypes.int64, weak=True, small=count < SMALL)
            plan.steps.append(
                Step(_each_core, arguments, launch, index_type, not situation.overlaps)
            )
        return plan

    def _sizes(self, inputs: list[Buffer]) -> tuple[dict[str, int], Shape]:
        """The length of each core dimension, and the shape that the other axes broadcast to."""
        sizes: dict[str, int] = {}
        outer = []
        for array, core in zip(inputs, self._inputs, strict=True):
            split = len(array.shape) - len(core)
            pairs = zip(core, array.shape[split:], strict=False)
            if split < 0 or any(sizes.setdefault(name, size) != size for name, size in pairs):
                break
            outer.append(array.shape[:split])
        else:
            try:
                return sizes, np.broadcast_shapes(*outer)
            except ValueError:
                pass
        shapes = ", ".join(str(array.shape) for array in inputs)
        raise error(ValueError, f"The shapes {shapes} do not fit the layout {self.signature!r}.")


def _with_core(array: Buffer, core: Core, loop: Shape) -> Buffer:
    split = len(array.shape) - len(core)
    outer = StridedLayout.of(array.shape[:split], array.strides[:split]).strides
    strides = ((0,) * len(loop) + outer)[len(outer) :] + (array.strides[split:] or (1,))
    return array._replace(shape=loop + (array.shape[split:] or (1,)), strides=strides)


def _as_array(value: Any) -> Any:
    if type(value) is DeviceNDArray:
        return value
    return on_host(value, "An argument") if (found := as_device_input(value)) is None else found


def _staged(array: Any, dtype: np.dtype[Any], stream: int) -> DeviceNDArray:
    if isinstance(array, DeviceNDArray):
        return array if array.dtype == dtype else array._packed(stream, dtype)
    return to_device(array.astype(dtype, copy=False), stream)


def guvectorize(ftylist: Any, signature: str, **options: Any) -> Any:
    """Make a function of arrays from one of their last axes, laid out like '(m,n),(n)->(m)'.

    The function takes its inputs and then its outputs, and writes a single number as `out[0]`.
    """
    fastmath = bool(options.pop("fastmath", False))
    check_target("guvectorize", options)
    if not (signatures := types.parse_all(ftylist)):
        raise error(TypeError, "cuda.guvectorize needs at least one signature.", caller())
    return lambda function: CUDAGUFunc(plain_function(function), signatures, signature, fastmath)
