"""Reads signatures such as "int32(int32, const float32*)", for code in other languages."""

from __future__ import annotations

import re
from typing import NamedTuple

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.errors import Error, caller, error

_WHOLE = re.compile(r"\s*(\w+|\([\w\s,]+\))\s*\(([^()]*)\)\s*")
_PARAMETER = re.compile(r"\s*(const\s+)?(\w+)\s*(?:(\*)|\[([\w\s:,]+)\])?\s*")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


class Parameter(NamedTuple):
    dtype: DType
    is_pointer: bool = False
    is_const: bool = False
    # Of an array, for each axis: its length, the name of the parameter that has it, or ":".
    extents: tuple[int | str, ...] = ()

    def __str__(self) -> str:
        return f"{'const ' * self.is_const}{self.dtype}{'*' * self.is_pointer}"


class Prototype(NamedTuple):
    result: DType | None
    parameters: tuple[Parameter, ...]
    # The results after the first, which only PTX can have.
    more_results: tuple[DType, ...] = ()

    @property
    def results(self) -> tuple[DType, ...]:
        return (self.result, *self.more_results) if self.result else ()


def parse(text: str, has_shapes: bool = False, has_several_results: bool = False) -> Prototype:
    """Read a signature. An array reads `float32[:]` with `has_shapes`, and else `float32*`."""
    example = f"float32(int32, const float32{'[:]' if has_shapes else '*'})"

    def refusal(reason: str) -> Error:
        return error(ValueError, f'{reason} A signature reads like "{example}".', caller())

    def dtype_of(name: str, is_element: bool) -> DType:
        if (dtype := dtypes.BY_NAME.get(name)) is None:
            raise refusal(f"{name!r} is no type. Use NumPy's names, which give the width.")
        if dtype.kind == "c" and not is_element:
            raise refusal(f"A {dtype} cannot be passed by value. Pass its two parts.")
        return dtype

    def parameter(part: str) -> Parameter:
        if not (match := _PARAMETER.fullmatch(part)):
            raise refusal(f"Cannot read the parameter {part.strip()!r}.")
        const, name, star, axes = match.groups()
        if star and has_shapes:
            raise refusal(f"An array needs a shape, as in {name}[:], {name}[3] or {name}[n].")
        if axes and not has_shapes:
            raise refusal(f"Only an array's address is passed: write {name}*.")
        names = map(str.strip, axes.split(",")) if axes else ()
        extents = tuple(int(each) if each.isdecimal() else each for each in names)
        is_pointer = bool(star or axes)
        return Parameter(
            dtype_of(name, is_pointer), is_pointer, is_pointer and bool(const), extents
        )

    if not (isinstance(text, str) and (whole := _WHOLE.fullmatch(text))):
        raise refusal(f"Cannot read the signature {text!r}.")
    parts = [] if whole[2].strip() in ("", "void") else _COMMA_OUTSIDE_BRACKETS.split(whole[2])
    if whole[1] == "void":
        return Prototype(None, tuple(map(parameter, parts)))
    result, *more = (dtype_of(name.strip(), False) for name in whole[1].strip("()").split(","))
    if more and not has_several_results:
        raise refusal("A C function has one result. Pass arrays for the others.")
    return Prototype(result, tuple(map(parameter, parts)), tuple(more))
