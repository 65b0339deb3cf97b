"""Text with run-time numbers in it, for `print` and for exceptions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
    is_tuple,
)
from numbajit.errors import error


class FormattedString:
    """The kind of a `Tuple` that holds an f-string: a value and its specification, and so on."""


FormattedString.__name__ = "formatted string"  # as errors call it


class Field(NamedTuple):
    """A real number that is formatted at run time."""

    number: Number
    spec: str


def formatted(fields: Sequence[tuple[Value, Value]]) -> Value:
    """An f-string of values and their specifications. It is a constant if they all are."""
    text = Tuple(tuple(item for field in fields for item in field), FormattedString)
    found = list(pieces(text))
    texts = [piece for piece in found if isinstance(piece, str)]
    return Constant("".join(texts)) if len(texts) == len(found) else text


def pieces(value: Value, spec: str = "") -> Iterator[str | Field]:
    """What `format(value, spec)` is made of."""
    if isinstance(value, Constant):
        yield _format(value.value, spec)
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
    elif isinstance(value, Tuple) and (is_tuple(value) or is_record(value)) and not spec:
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


def joined(values: Sequence[Value], separator: str) -> Iterator[str | Field]:
    for position, value in enumerate(values):
        yield separator * (position > 0)
        yield from pieces(value)
