"""Signatures such as 'T x, raw T table -> T', and the casts that they ask for."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.errors import Error, caller, error, plural
from numbajit.primitives.casts import cast
from numbajit.primitives.internal import assign_as, compile_time, dtype_of, is_weak, tuple_map
from numbajit.schedules.indexing import as_tuple


class SignatureEntry(NamedTuple):
    # A dtype, or a placeholder's letter.
    type: DType | str
    name: str
    raw: bool


class TypeSignature(NamedTuple):
    inputs: tuple[SignatureEntry, ...]
    outputs: tuple[SignatureEntry, ...]


def parse(text: Any) -> TypeSignature:
    def malformed(reason: str) -> Error:
        message = f"Malformed signature {text!r}: {reason}. One reads 'T x, float32 y -> T'."
        return error(ValueError if isinstance(text, str) else TypeError, message, caller())

    def parameter(part: str, number: int) -> SignatureEntry:
        words = part.split()
        raw = words[:1] == ["raw"]
        if not 1 <= len(words := words[raw:]) <= 2 or not all(
            word.isidentifier() for word in words
        ):
            raise malformed(f"expected a type and a name, got {part.strip()!r}")
        type_ = words[0] if len(words[0]) == 1 else dtypes.find(words[0])
        if type_ is None:
            raise malformed(f"{words[0]!r} is neither a dtype's name nor a one-letter placeholder")
        return SignatureEntry(type_, words[1] if len(words) == 2 else f"#{number + 1}", raw)

    if not isinstance(text, str) or text.count("->") != 1:
        raise malformed("it needs one '->' between the inputs and the outputs")
    inputs, outputs = (
        tuple(parameter(part, n) for n, part in enumerate(side.split(",") if side.strip() else ()))
        for side in text.split("->")
    )
    if not outputs:
        raise malformed("it has no output")
    if any(output.raw for output in outputs):
        raise malformed("only inputs can be raw")
    if len({each.name for each in inputs}) < len(inputs):
        raise malformed("two inputs have the same name")
    return TypeSignature(inputs, outputs)


@compile_time
def input_types(
    signature: TypeSignature, given: Sequence[tuple[DType, bool] | None]
) -> tuple[DType | None, ...]:
    """What each input is cast to, from its dtype and weakness. None stands for no number."""
    types: list[DType | None] = []
    for parameter, found in zip(signature.inputs, given, strict=True):
        type_ = parameter.type
        if found is None:
            types.append(None)
            continue
        if isinstance(type_, str):
            sharing = [
                g for p, g in zip(signature.inputs, given, strict=True) if g and p.type == type_
            ]
            type_ = dtypes.result_type(
                [d for d, weak in sharing if not weak], [d for d, weak in sharing if weak]
            )
        elif dtypes.loses_kind(found[0], type_):
            raise error(
                TypeError,
                f"Input '{parameter.name}' is {found[0]}, which would lose part of each value as "
                f"{type_}. Convert it first, or change the signature.",
            )
        types.append(type_)
    return tuple(types)


@compile_time
def output_types(
    signature: TypeSignature, inputs: Sequence[DType | None], returned: Sequence[DType], name: str
) -> tuple[DType, ...]:
    """The outputs' types. A placeholder that no input has takes the type that is returned."""
    if len(returned) != len(signature.outputs):
        raise error(
            TypeError,
            f"{name} returns {plural(len(returned), 'value')}, but its signature has "
            f"{plural(len(signature.outputs), 'output')}.",
        )
    bound = {
        parameter.type: dtype
        for parameter, dtype in zip(signature.inputs, inputs, strict=True)
        if dtype
    }
    types = []
    for output, found in zip(signature.outputs, returned, strict=True):
        sharing = [
            dtype
            for other, dtype in zip(signature.outputs, returned, strict=True)
            if other.type == output.type
        ]
        type_ = (
            output.type
            if isinstance(output.type, DType)
            else bound.get(output.type) or dtypes.result_type(sharing)
        )
        if dtypes.loses_kind(found, type_):
            where = (
                f"{output.type} is {type_} here"
                if isinstance(output.type, str)
                else f"the output is {type_}"
            )
            raise error(
                TypeError,
                f"{name} returns {found}, but {where}, which would drop part of each value. Pass "
                f"{found} inputs, name that type in the signature, or convert with jit.cast.",
            )
        types.append(type_)
    return tuple(types)


def typed(
    function: FunctionType, signature: TypeSignature, fixed: frozenset[int], casts_outputs: bool
) -> Any:
    """`function` with the signature's casts around it, in the kernel language."""
    name, skipped = function.__name__, tuple(sorted(fixed))

    def with_casts(*values: Any) -> Any:
        _check_count(name, len(signature.inputs), len(values))
        given: tuple[Any, ...] = ()
        for position, parameter in enumerate(signature.inputs):
            value = values[position]
            given += (
                None
                if position in skipped
                else (dtype_of(value), not parameter.raw and is_weak(value)),
            )
        types, inputs = input_types(signature, given), ()
        for parameter, value, dtype in zip(signature.inputs, values, types):
            if dtype is not None and not parameter.raw:
                value = assign_as(value, dtype)
            elif dtype is not None and dtype != dtype_of(value):
                value = cast(value, dtype)
            inputs += (value,)  # type: ignore[assignment]
        result = function(*inputs)
        return _as_outputs(signature, types, result, name) if casts_outputs else result

    return with_casts


@compile_time
def _check_count(name: str, expected: int, given: int) -> None:
    if given != expected:
        raise error(TypeError, f"{name} takes {plural(expected, 'input')}, got {given}.")


def _as_outputs(signature: TypeSignature, inputs: Any, result: Any, name: str) -> Any:
    if result is None:
        return None  # the caller explains this
    values = as_tuple(result)
    types = output_types(signature, inputs, tuple_map(dtype_of, values), name)
    outputs = tuple_map(assign_as, values, types)
    return outputs if len(outputs) > 1 else outputs[0]
