"""`vectorize`: an elementwise kernel with Numba's signatures, and its copies of NumPy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.cuda import types
from numbajit.cuda.calling import NUMBA_OPTIONS, Signatures, under_numbas_rules
from numbajit.cuda.devicearray import DeviceNDArray, on_device
from numbajit.cuda.dispatcher import check_options, plain_function
from numbajit.cuda.frozen_globals import FrozenPrograms
from numbajit.cuda.host_arrays import in_place
from numbajit.cuda.memory import to_device
from numbajit.cuda.reduction import reduction_by
from numbajit.cuda.streams import handle_of, wait_for
from numbajit.dtypes import DType
from numbajit.errors import caller, error, user_facing
from numbajit.kernels.elementwise import Elementwise
from numbajit.primitives.numba_calls import FunctionSignature, ValueType, mismatch
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Buffer, Scalar

_IGNORED = frozenset({"cache", "identity", "nopython"})
_NUMBERS = int, float, complex, np.generic
_ON_THE_WARM_PATH = frozenset({DeviceNDArray, *dtypes.OF_PYTHON, *np.sctypeDict.values()})


def loop_for(
    name: str, signatures: Signatures, given: Sequence[tuple[DType, bool]]
) -> FunctionSignature:
    """The signature for inputs of these dtypes, of which some are numbers and not arrays.

    The arrays' own dtypes come first, and then the first that holds them, as in NumPy.
    """

    def cost(signature: FunctionSignature) -> tuple[bool, ...] | None:
        changes = [
            (found, wanted.dtype, is_number)
            for (found, is_number), wanted in zip(given, signature.parameters, strict=False)
            if wanted.dtype not in (found, None)
        ]
        for found, wanted, is_number in changes:
            assert wanted
            if dtypes.promote(found, wanted) != wanted and not is_number:
                return None
        return (
            not all(is_number for *_, is_number in changes),
            any(dtypes.loses_kind(found, wanted) for found, wanted, _ in changes if wanted),
            bool(changes),
        )

    costs = {each: found for each in signatures if (found := cost(each)) is not None}
    if not costs:
        shown = [ValueType(dtype) for dtype, _ in given]
        raise error(TypeError, f"No matching version: {mismatch(name, signatures, shown)}")
    return min(costs, key=costs.__getitem__)


def as_device_input(value: Any) -> DeviceNDArray | None:
    """A view of an array that is on the device already, or None."""
    return in_place(value) if isinstance(value, np.ndarray) else on_device(value)


class CUDAUFunc(Elementwise):
    """A function of arrays. Its result is on the device if any argument is."""

    def __init__(self, function: FunctionType, signatures: Signatures, fastmath: bool) -> None:
        super().__init__(function)
        self._options = NUMBA_OPTIONS._replace(fastmath=fastmath)
        self._declared, self._mapper = signatures, under_numbas_rules(function, signatures)
        self._loops = {each: under_numbas_rules(function, (each,)) for each in signatures}
        if signatures:
            self._programs = FrozenPrograms()

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return self._declared, self._options.fastmath

    def _mapper_for(self, situation: Situation) -> FunctionType:
        inputs = situation.operands[: len(situation.operands) - situation.settings[0]]
        if not self._declared or not all(isinstance(each, Buffer | Scalar) for each in inputs):
            return self._mapper
        given = [
            (x.dtype, False) if isinstance(x, Buffer) else (x.spec.dtype, True) for x in inputs
        ]
        return self._loops[loop_for(self.__name__, self._declared, given)]

    def __call__(self, /, *inputs: Any, out: Any = None, stream: Any = 0) -> Any:  # type: ignore[override]
        """Apply it to each element, with NumPy's broadcasting."""
        kinds = set(map(type, inputs))
        if DeviceNDArray in kinds and kinds <= _ON_THE_WARM_PATH and not stream:
            if out is None:
                return self._call((0, None), None, *inputs)
            if type(out) is DeviceNDArray:
                self._call((1, None), None, *inputs, out)
                return out
        return self._call_with_copies(inputs, out, handle_of(stream))

    @user_facing
    def _call_with_copies(self, inputs: tuple[Any, ...], out: Any, stream: int) -> Any:
        if out is None and len(inputs) == len(self._names) + 1:
            inputs, out = inputs[:-1], inputs[-1]
        found = [None if isinstance(x, _NUMBERS) else as_device_input(x) for x in inputs]
        staged = [
            x if isinstance(x, _NUMBERS) else to_device(x, stream) if view is None else view
            for x, view in zip(inputs, found, strict=True)
        ]
        if out is not None and (target := as_device_input(out)) is not None:
            self._call((1, None), stream, *staged, target)
            return target
        if staged and not any(isinstance(each, DeviceNDArray) for each in staged):
            staged[0] = self._as_array(staged, stream)
        result = self._call((0, None), stream, *staged)
        if out is None and any(view is not None for view in found):
            return result
        if out is not None:
            if not isinstance(out, np.ndarray):
                raise error(TypeError, f"out= must be an array, got {type(out).__name__}.")
            result.copy_to_host(out, stream)
        host = result.copy_to_host(None, stream) if out is None else out
        wait_for(stream)
        return host

    def _as_array(self, numbers: list[Any], stream: int) -> DeviceNDArray:
        """The first of some numbers, since for numbers alone Numba returns an array of one."""
        first = np.array(numbers[:1])
        if self._declared:
            given = [(dtypes.resolve(np.asarray(each).dtype), True) for each in numbers]
            wanted = loop_for(self.__name__, self._declared, given).parameters[0].dtype
            first = first.astype(wanted.to_numpy() if wanted else first.dtype)
        return to_device(first, stream)

    @functools.cached_property
    def _reduction(self) -> Callable[..., Any]:
        return reduction_by(self._mapper)

    def reduce(self, arg: Any, stream: Any = 0) -> Any:
        """Combine the elements of a 1-D array, in no fixed order."""
        if len(self._names) != 2 or getattr(arg, "ndim", None) != 1 or not len(arg):
            message = "reduce() needs a function of two inputs, and a 1-D array that is not empty."
            raise error(TypeError, message, caller())
        values, handle = to_device(arg, stream), handle_of(stream)
        return self._reduction(values, keepdims=True, stream=handle or None).getitem(0, handle)


def check_target(decorator: str, options: dict[str, Any]) -> None:
    if (target := options.pop("target", "cuda")) != "cuda":
        message = f"cuda.{decorator} has only target='cuda', got {target!r}. Use Numba's own."
        raise error(ValueError, message, caller())
    check_options(decorator, options, _IGNORED)


def vectorize(ftylist_or_function: Any = None, **options: Any) -> Any:
    """Make a function of arrays from one of numbers, for a signature or a list of them."""
    fastmath = bool(options.pop("fastmath", False))
    check_target("vectorize", options)
    given = ftylist_or_function
    if callable(given) and not types.is_signature(given):
        return CUDAUFunc(plain_function(given), (), fastmath)
    signatures = types.parse_all(given or None)
    return lambda function: CUDAUFunc(plain_function(function), signatures, fastmath)
