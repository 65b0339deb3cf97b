"""CUDA's short vectors, such as `float32x4`, as tuples with the fields x, y, z and w."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.primitives.casts import cast
from numbajit.primitives.internal import reject, tuple_map


class Vector1(NamedTuple):
    x: Any


class Vector2(NamedTuple):
    x: Any
    y: Any


class Vector3(NamedTuple):
    x: Any
    y: Any
    z: Any


class Vector4(NamedTuple):
    x: Any
    y: Any
    z: Any
    w: Any


# C's name for each element type, where a long has 64 bits.
_INTEGERS = {"char": "int8", "short": "int16", "int": "int32", "long": "int64", "longlong": "int64"}
_C_NAMES = {sign + name: sign + dtype for name, dtype in _INTEGERS.items() for sign in ("", "u")}
_C_NAMES |= {"float": "float32", "double": "float64"}


def _constructor(dtype: DType, kind: Any, count: int) -> Callable[..., Any]:
    def vector(*parts: Any) -> Any:
        """A vector from numbers and shorter vectors."""
        numbers: tuple[Any, ...] = ()
        for part in parts:
            numbers += tuple(part) if isinstance(part, tuple) else (part,)
        if len(numbers) != count:
            reject(TypeError, dtype, "x", count, "() takes ", count, " numbers in all.")
        return kind(*tuple_map(lambda number: cast(number, dtype), numbers))

    return vector


CONSTRUCTORS = {
    name: _constructor(dtypes.BY_NAME[element], kind, count)
    for count, kind in enumerate((Vector1, Vector2, Vector3, Vector4), start=1)
    for alias, element in _C_NAMES.items()
    for name in (f"{element}x{count}", f"{alias}{count}")
}
