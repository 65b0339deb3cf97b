"""What `elementwise` and `reduction` share: how they take a signature, inputs and `out=`."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from types import FunctionType
from typing import Any, NoReturn, cast

from numbajit.arrays.libraries import is_dasks, is_jax_tracer
from numbajit.arrays.pytorch import is_recorded
from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.config import Options
from numbajit.driver.streams import handle_of
from numbajit.errors import Error, caller, error, for_user, plural
from numbajit.kernels import outputs, parameters
from numbajit.kernels import signature as signatures
from numbajit.kernels.mapped_call import MappedCall
from numbajit.kernels.signature import TypeSignature
from numbajit.primitives.base import stand_in_among, unchanged
from numbajit.runtime.kernel import Kernel, Situation
from numbajit.runtime.operands import constexpr_positions
from numbajit.schedules.indexing import as_tuple


class MappedKernel(Kernel):
    """A kernel of inputs and then `out` arrays, whose count is the first setting."""

    def __init__(self, function: FunctionType, signature: str | None, maps: bool = True) -> None:
        """Without `maps`, the function has some other use, and each element is left as it is."""
        super().__init__(function, Options())
        parameters.check_kinds(function)
        if function.__code__.co_kwonlyargcount > len(function.__kwdefaults__ or ()):
            message = f"{self.__name__} gets its inputs by position. Remove the * from its def."
            raise error(TypeError, message, caller())
        self._signature_text = signature
        self._signature: TypeSignature | None = (
            None if signature is None else signatures.parse(signature)
        )
        self._mapper = function if maps else cast(FunctionType, unchanged)
        self._names = parameters.positional_names(self._mapper)
        self._counts = parameters.positional_counts(self._mapper)
        if self._signature:
            self._take_inputs_from(self._signature)
        # Any later position may hold an `out` array.
        named = range(min(len(self._names), self._mapper.__code__.co_argcount))
        self._fixed = constexpr_positions(self._mapper).intersection(named)

    def _take_inputs_from(self, signature: TypeSignature) -> None:
        names, (least, most) = tuple(each.name for each in signature.inputs), self._counts
        if not least <= (count := len(names)) <= (count if most is None else most):
            raise error(
                TypeError,
                f"The signature {self._signature_text!r} has {plural(count, 'input')}, but "
                f"{self.__name__} has {plural(len(self._names), 'parameter')}. Give one input "
                "for each.",
                caller(),
            )
        if names != self._names[:count] and set(names) == set(self._names[:count]):
            raise error(
                TypeError,
                f"The signature has the inputs ({', '.join(names)}), but {self.__name__} takes "
                f"({', '.join(self._names)}). Put them in the same order.",
                caller(),
            )
        self._names, self._counts = names, (count, count)

    def __getitem__(self, launch: Any) -> NoReturn:
        name = self.__name__
        message = f"{name} chooses its own grid and block. Call it as {name}(...)."
        raise error(TypeError, message, caller())

    @staticmethod
    def _outs(out: Any) -> tuple[Any, ...]:
        if isinstance(out, list) or (isinstance(out, tuple) and not out):
            raise error(TypeError, outputs.NOT_ARRAYS, caller())
        return () if out is None else as_tuple(out)

    def _run(
        self, settings: tuple[Any, ...], inputs: tuple[Any, ...], out: Any, stream: Any
    ) -> Any:
        if out is None:
            if stream is None:
                return self._call((0, *settings), None, *inputs)
            # The results must be allocated for that stream, which the warm path does not do.
            return self._call_in_full((0, *settings), handle_of(stream), inputs)
        outs = self._outs(out)
        self._call((len(outs), *settings), handle_of(stream), *inputs, *outs)
        return outs if len(outs) > 1 else outs[0]

    def _call_in_full(self, settings: Any, stream: int | None, arguments: tuple[Any, ...]) -> Any:
        if "dask" in sys.modules and any(map(is_dasks, arguments)):
            interop = importlib.import_module("numbajit.interop.dask")
        elif "jax" in sys.modules and any(map(is_jax_tracer, arguments)):
            interop = importlib.import_module("numbajit.interop.jax")
        elif is_recorded(arguments) and stand_in_among(arguments) is None:
            interop = importlib.import_module("numbajit.gradients.kernel_calls")
        else:
            return super()._call_in_full(settings, stream, arguments)
        try:
            return interop.call(self, settings, stream, self._bind(settings, arguments, {}))
        except Error as problem:
            raise for_user(problem) from None

    def _mapped_call(self, situation: Situation, raw_is_writable: bool = False) -> MappedCall:
        settings, count = situation.settings, len(situation.operands)
        subjects = self._subjects(settings, count)[: count - settings[0]]
        kernel = self.__name__, self._mapper_for(situation), self._signature, subjects, self._fixed
        return MappedCall(*kernel, situation, raw_is_writable)

    def _mapper_for(self, situation: Situation) -> FunctionType:
        return self._mapper

    def _positions(self, settings: Any, shape: Shape, axes: Shape) -> StridedLayout:
        """The value of `index()` at each element, when it counts along `axes`."""
        return StridedLayout.counting(shape, axes)

    def _bind(
        self, settings: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, ...]:
        given, (least, most) = len(arguments) - settings[0], self._counts
        if given < least or (most is not None and given > most):
            wanted = plural(least if given < least or most is None else most, "input")
            raise error(
                TypeError,
                f"{self.__name__}({', '.join(self._names)}) takes {wanted}, got {given}."
                f"{self._count_advice(given)}",
            )
        if settings[0] and given < (filled := max(self._fixed, default=-1) + 1):
            # Otherwise an `out` array would stand where a Constexpr is expected.
            defaults = (self._mapper.__defaults__ or ())[given - least : filled - least]
            return *arguments[:given], *defaults, *arguments[given:]
        return arguments

    def _count_advice(self, given: int) -> str:
        """What the caller who gave this wrong number of inputs may have meant."""
        raise NotImplementedError

    def _subjects(self, settings: Any, count: int) -> Sequence[str]:
        inputs = count - settings[0]
        names = [f"Argument '{name}'" for name in self._names] + [
            f"Argument {n + 1}" for n in range(len(self._names), inputs)
        ]
        return names[:inputs] + ["Argument 'out'"] * settings[0]
