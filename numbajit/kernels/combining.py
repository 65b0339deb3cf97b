"""A reduction's `op`, `identity` and `post`, and the types in which they work."""

from __future__ import annotations

import contextlib
import math
import operator
from typing import Any, NamedTuple, cast

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.errors import Error, caller, error, plural
from numbajit.kernels import parameters
from numbajit.kernels import signature as signatures
from numbajit.kernels.mapped_call import MappedCall, result_types, stand_in
from numbajit.primitives.base import unchanged
from numbajit.primitives.collectives import NAMED_OPS, function_of
from numbajit.primitives.internal import call_with, reject
from numbajit.request import Static
from numbajit.runtime.plan import Buffer
from numbajit.schedules.combiner import Combiner, named_combiner
from numbajit.schedules.indexing import as_tuple
from numbajit.schedules.program import Callee


class ReductionTypes(NamedTuple):
    # The types of the values that are combined, and whether `op` and `post` take them as a tuple.
    totals: tuple[DType, ...]
    is_tuple: bool
    outputs: tuple[DType, ...]
    returns_tuple: bool
    # If not, `post` is left out, so that the outputs can be combined with others.
    is_final: bool = True

    def partial(self) -> ReductionTypes:
        return self._replace(outputs=self.totals, returns_tuple=True, is_final=False)


def _array_reduction(op: Any) -> str | None:
    """The named op that was meant by a function such as `sum` or `np.max`."""
    package = (getattr(op, "__module__", None) or "").partition(".")[0]
    is_one = op is sum or op is math.prod or package in ("numpy", "cupy")
    return name if is_one and (name := getattr(op, "__name__", None)) in NAMED_OPS else None


def _neutral(op: str, dtype: DType) -> Any:
    return cast(tuple[Any], named_combiner(op, dtype).neutral)[0]


def _widened(own: DType, asked: DType, across_kinds: bool = True) -> DType:
    alike = own.kind == asked.kind or (own.is_integer and asked.is_integer)
    return asked if dtypes.promote(own, asked) is asked and (alike or across_kinds) else own


def _call(role: str, function: Any, *values: Any) -> Any:
    result = call_with("index", None, lambda: function(*values), ())
    if result is None:
        reject(TypeError, role, " returns None. It must return a number or a tuple of numbers.")
    return result


class Combining:
    """A reduction's checked arguments, from which each call gets its types and combiners."""

    def __init__(self, op: Any, identity: Any, post: Any) -> None:
        function_of(op, caller())
        if name := _array_reduction(op):
            message = f"{name}() reduces an array, but op combines two values. Write op='{name}'."
            raise error(TypeError, message, caller())
        if callable(op) and not parameters.accepts(op, 2):
            raise error(TypeError, "op must be a function of two values.", caller())
        if post is not None and not (callable(post) and parameters.accepts(post, 1)):
            message = "post must be a function of one reduced value. A tuple is passed whole."
            raise error(TypeError, message, caller())
        self._op, self._post = op, post
        self._named = str(op) if isinstance(op, str) else None
        self._adds = self._named in ("sum", "prod")
        self._identity = None if identity is None else _python_numbers(identity)
        if self._adds:
            self._check_neutral([dtypes.int64] * len(self._identity or ()))

    @property
    def has_identity(self) -> bool:
        return self._identity is not None or self._adds

    def types(self, call: MappedCall) -> ReductionTypes:
        types, is_tuple = result_types(call.inference, call.name)
        if self._identity and len(self._identity) not in (1, len(types)):
            raise error(
                ValueError,
                f"The identity has {len(self._identity)} items, but {call.name} returns "
                f"{plural(len(types), 'value')}. Give one item for each.",
            )
        if self._adds:
            types = list(map(dtypes.summed_as, types))
        elif self._named:
            self._check_neutral(types)
            if len(types) > 1 and call.callee.uses_index:
                raise error(
                    TypeError,
                    f"op='{self._named}' treats each item of a tuple on its own, so it would not "
                    f"keep a value with its index(). For an arg{self._named}, give an op that "
                    "returns one of its two tuples.",
                )
        else:
            types = self._closed_under_op(call, types, is_tuple)
        outputs, returns_tuple = self._outputs(call, types, is_tuple)
        types = self._accumulated_as(call, types, is_tuple, outputs)
        return ReductionTypes(tuple(types), is_tuple, outputs, returns_tuple)

    def combiners(self, types: ReductionTypes) -> list[tuple[Combiner, slice]]:
        """Each combiner, and which of the function's results it takes."""
        if not self._named:
            return [(Combiner("op", self._op, types.totals, None, types.is_tuple), slice(None))]
        totals = enumerate(types.totals)
        return [(named_combiner(self._named, dtype), slice(n, n + 1)) for n, dtype in totals]

    def post(self, types: ReductionTypes) -> Callee:
        return Callee((types.is_final and self._post) or unchanged, takes_tuple=types.is_tuple)

    def value_of_nothing(self, name: str, types: ReductionTypes) -> tuple[Any, ...]:
        if not self.has_identity:
            raise error(
                ValueError,
                f"{name} has no identity, so it cannot reduce an axis of length 0. "
                "Give it identity=.",
            )
        if self._named:
            return tuple(_neutral(self._named, dtype) for dtype in types.totals)
        values = self._identity_for(len(types.totals))
        for value, dtype in zip(values, types.totals, strict=True):
            if not _holds(dtype, value):
                raise error(
                    ValueError,
                    f"{name} reduces values of {dtype}, which cannot hold identity={value}. "
                    "Give an identity of that type.",
                )
        return values

    def _closed_under_op(self, call: MappedCall, types: list[DType], is_tuple: bool) -> list[DType]:
        """The narrowest types from `types` up that hold what `op` makes of them."""
        while True:
            combined, as_tuple_too = _returned(call, "op", self._op, is_tuple, types, types)
            if (len(combined), as_tuple_too) != (len(types), is_tuple):
                raise error(TypeError, "op must return a value like each of the two that it takes.")
            if (wider := list(map(dtypes.promote, types, combined))) == types:
                return types
            types = wider

    def _outputs(
        self, call: MappedCall, types: list[DType], is_tuple: bool
    ) -> tuple[tuple[DType, ...], bool]:
        if self._post:
            types, is_tuple = _returned(call, "post", self._post, is_tuple, types)
        if call.signature:
            outputs = signatures.output_types(call.signature, call.input_types, types, call.name)
            return outputs, len(outputs) > 1
        asked = [out.dtype for out in call.outs if isinstance(out, Buffer)]
        if self._adds and not self._post and len(asked) == len(types):
            types = list(map(_widened, types, asked))  # as in np.sum(x, out=wider)
        return tuple(types), is_tuple

    def _accumulated_as(
        self, call: MappedCall, types: list[DType], is_tuple: bool, outputs: tuple[DType, ...]
    ) -> list[DType]:
        """Accumulate in the output types where those are wider, so that what fits them is right."""
        wider = types
        if len(outputs) == len(types) and (call.signature or not self._post):
            # `post` may need an integer to stay one, and may put a tuple's items in another order.
            across_kinds = not self._post or (self._adds and not is_tuple)
            wider = [_widened(*pair, across_kinds) for pair in zip(types, outputs, strict=True)]
        if self._adds:
            return list(map(dtypes.sum_accumulator, types, wider))
        if not self._named and wider != types:
            with contextlib.suppress(Error):  # a bitwise op takes no floats, and cannot overflow
                return self._closed_under_op(call, wider, is_tuple)
        return types

    def _identity_for(self, count: int) -> tuple[Any, ...]:
        identity = self._identity or ()
        return identity * count if len(identity) == 1 else identity

    def _check_neutral(self, types: list[DType]) -> None:
        assert self._named
        beyond = {"min": operator.gt, "max": operator.lt}.get(self._named)
        for value, dtype in zip(self._identity_for(len(types)), types, strict=False):
            neutral = _neutral(self._named, dtype)
            if value != neutral and not (beyond and not value.imag and beyond(value.real, neutral)):
                raise error(
                    ValueError,
                    f"identity={value} is not neutral for op='{self._named}', so it would change "
                    f"the result. Use {neutral}, or leave it out.",
                    caller(),
                )


def _returned(
    call: MappedCall, role: str, function: Any, is_tuple: bool, *types: list[DType]
) -> tuple[list[DType], bool]:
    values = (tuple(map(stand_in, each)) if is_tuple else stand_in(each[0]) for each in types)
    return result_types(call.situation.infer(_call, (role, Static(function), *values)), role)


def _holds(dtype: DType, value: Any) -> bool:
    if isinstance(value, complex):
        return dtype.kind == "c"
    return dtype.kind in "fc" or (dtype.holds(value) and value == int(value))


def _python_numbers(identity: Any) -> tuple[Any, ...]:
    numbers = tuple(
        item.item() if getattr(item, "shape", None) == () else item for item in as_tuple(identity)
    )
    if not numbers or not all(type(number) in dtypes.OF_PYTHON for number in numbers):
        is_op = callable(identity) or (isinstance(identity, str) and identity in NAMED_OPS)
        message = f"identity must be a number or a tuple of numbers, got {identity!r}."
        raise error(TypeError, message + " Pass that as op=." * is_op, caller())
    return numbers
