"""Text with run-time numbers in it, for `print` and for exceptions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from numbajit.compiler.frontend.staging import to_python
from numbajit.compiler.frontend.values import (
    Constant,
    Number,
    Tuple,
    Value,
    constant,
    describe,
    indexing_advice,
    is_record,
    is_time,
    is_tuple,
)
from numbajit.compiler.frontend.variants import is_variant
from numbajit.errors import error

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator

_ELIDED = Constant("...")


class FormattedString:
    """The kind of a `Tuple` that holds an f-string: a value and its specification, and so on."""


FormattedString.__name__ = "formatted string"  # as errors call it


class Field(NamedTuple):
    """A real number that is formatted at run time."""

    number: Number
    spec: str


def formatted(evaluator: Evaluator, fields: Sequence[tuple[Value, Value]]) -> Value:
    """An f-string of values and their specifications. It is a constant if they all are."""
    text = Tuple(tuple(item for field in fields for item in field), FormattedString)
    if evaluator.dialect and evaluator.in_user_code:  # which has strings of its own
        parts = [evaluator.apply(format, *field) for field in fields]
        made = evaluator.apply("".join, Tuple(tuple(parts))) if len(parts) > 1 else parts[0]
        if not isinstance(made, Constant) and all(made is not value for value, _ in fields):
            evaluator.f_strings[made] = text
        return made
    found = list(pieces(text))
    texts = [piece for piece in found if isinstance(piece, str)]
    return Constant("".join(texts)) if len(texts) == len(found) else text


def pieces(value: Value, spec: str = "") -> Iterator[str | Field]:
    """What `format(value, spec)` is made of."""
    if isinstance(value, Constant):
        yield _format(value.value, spec)
    elif is_time(value):
        raise error(TypeError, f"Kernels cannot show {describe(value)}. Use .astype(np.int64).")
    elif isinstance(value, Number):
        _format({"b": True, "f": 0.0, "c": 0j}.get(value.dtype.kind, 0), spec)
        yield from _complex(value, spec) if value.dtype.kind == "c" else [Field(value, spec)]
    elif isinstance(value, Tuple) and value.kind is FormattedString and not spec:
        for item, its_spec in zip(value.items[::2], value.items[1::2], strict=True):
            if not isinstance(its_spec, Constant):
                raise error(TypeError, "A format specification must be known at compile time.")
            yield from pieces(item, its_spec.value)
    elif isinstance(value, Tuple) and hasattr(value.kind, "_printed") and not spec:
        for part in to_python(value)._printed():
            yield from pieces(constant(part))
    elif (
        isinstance(value, Tuple)
        and (is_tuple(value) or is_record(value))
        and not spec
        and not is_variant(value)
    ):
        yield from _tuple(value)
    else:
        advice = indexing_advice(value) or " They can show numbers, tuples and constants."
        raise error(TypeError, f"Kernels cannot turn {describe(value)} into text.{advice}")


def _format(value: object, spec: str) -> str:
    try:
        return format(value, spec)
    except (TypeError, ValueError) as problem:
        raise error(type(problem), f"{problem}.".replace("..", ".")) from None


def _complex(value: Number, spec: str) -> list[str | Field]:
    real, imag = (Number(value.dtype.real, (part,)) for part in value.parts)
    if spec:
        return [Field(real, spec), Field(imag, "+" + spec.lstrip("+ ")), "j"]
    digits = ".7g" if value.dtype.itemsize == 8 else ".15g"
    return ["(", Field(real, digits), Field(imag, "+" + digits), "j)"]


def _tuple(value: Tuple) -> Iterator[str | Field]:
    names = getattr(value.kind, "_fields", None)
    yield f"{value.kind.__name__}(" if names else "("
    for position, item in enumerate(value.items):
        yield ", " * (position > 0) + (f"{names[position]}=" if names else "")
        yield from [repr(item.value)] if isinstance(item, Constant) else pieces(item)
    yield ",)" if len(value.items) == 1 and not names else ")"


def _as_written(evaluator: Evaluator, value: Value, elides: bool) -> Value:
    """A dialect's f-string as its fields, since only numbers can leave a kernel in a message."""
    if text := evaluator.f_strings.get(value):
        items = [_as_written(evaluator, item, elides) for item in text.items]
        for at in range(0, len(items), 2):
            items[at + 1] = Constant("") if items[at] is _ELIDED else items[at + 1]
        return text.with_members(items)
    return _ELIDED if elides and evaluator.dialect and is_record(value) else value


def joined(
    evaluator: Evaluator, values: Sequence[Value], separator: str, elides: bool = False
) -> Iterator[str | Field]:
    for position, value in enumerate(values):
        yield separator * (position > 0)
        yield from pieces(_as_written(evaluator, value, elides))
