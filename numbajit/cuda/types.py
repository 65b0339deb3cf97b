"""Numba's names for types, as far as signatures and kernels need them, without importing Numba."""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.errors import caller, error
from numbajit.primitives.casts import ScalarType
from numbajit.primitives.numba_calls import FunctionSignature, ValueType, function_signature


class ArrayType(NamedTuple):
    """An array's type, as `float32[:, ::1]` gives it. A kernel takes any layout."""

    dtype: Any
    ndim: int
    layout: str = "A"
    readonly: bool = False

    def __call__(self, *parameters: Any) -> FunctionSignature:
        return function_signature(parameters, self)


class _TupleType(NamedTuple):
    types: tuple[Any, ...]

    def __call__(self, *parameters: Any) -> FunctionSignature:
        return function_signature(parameters, self)


class NumberType(ScalarType):
    """Indexing it gives an array's type. Calling it converts a number, or gives a signature."""

    def __getitem__(self, axes: Any) -> ArrayType:
        return ArrayType(self, len(axes) if isinstance(axes, tuple) else 1)

    def __call__(self, *given: Any) -> Any:
        if len(given) == 1 and not _is_type(given[0]):
            return super().__call__(*given)
        return function_signature(given, self)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "boolean" if self.name == "bool" else self.name


def _is_type(value: Any) -> bool:
    is_numbas = type(value).__module__.startswith("numba.") and hasattr(value, "is_precise")
    return is_numbas or isinstance(value, ArrayType | _TupleType | ScalarType | ValueType)


def void(*parameters: Any) -> FunctionSignature:
    """The signature of a function that returns nothing."""
    return function_signature(parameters, None)


def Tuple(types: Any) -> _TupleType:
    return _TupleType(tuple(types))


def UniTuple(dtype: Any, count: int) -> _TupleType:
    return _TupleType((dtype,) * count)


Array, none = ArrayType, void
boolean = bool_ = b1 = NumberType("bool")
int8 = i1 = char = NumberType("int8")
int16 = i2 = short = NumberType("int16")
int32 = i4 = intc = NumberType("int32")
int64 = i8 = intp = int_ = long_ = longlong = NumberType("int64")
uint8 = u1 = byte = uchar = NumberType("uint8")
uint16 = u2 = ushort = NumberType("uint16")
uint32 = u4 = uintc = NumberType("uint32")
uint64 = u8 = uintp = uint = ulong = ulonglong = NumberType("uint64")
float16 = f2 = NumberType("float16")
bfloat16 = NumberType("bfloat16")
float32 = f4 = NumberType("float32")
float64 = f8 = double = NumberType("float64")
complex64 = c8 = NumberType("complex64")
complex128 = c16 = NumberType("complex128")

NAMES = {name: value for name, value in globals().items() if isinstance(value, NumberType)}
NAMES_IN_TEXT: dict[str, Any] = {each.__name__: each for each in (Tuple, UniTuple, void)}
NAMES_IN_TEXT |= {"Array": Array, "none": void}


def is_signature(given: Any) -> bool:
    return isinstance(given, str | tuple) or hasattr(given, "return_type")


def parse(given: Any) -> FunctionSignature:
    """From a string, a tuple of the parameters' types, or a signature of ours or of Numba's."""
    found = given
    if isinstance(given, str):
        try:
            found = eval(given, {"__builtins__": {}, **NAMES, **NAMES_IN_TEXT})
        except (NameError, SyntaxError, TypeError, AttributeError) as problem:
            message = f"Malformed signature {given!r}: {problem}. One reads 'void(float32[:], i4)'."
            raise error(ValueError, message, caller()) from None
    if isinstance(found, FunctionSignature):
        return found
    if hasattr(found, "return_type"):
        return function_signature(found.args, found.return_type)
    parameters = found if type(found) is tuple else (found,)
    if not all(_is_type(each) or dtypes.find(each) for each in parameters):
        message = f"Expected a signature, such as 'void(float32[:], int32)', got {given!r}."
        raise error(TypeError, message, caller())
    return function_signature(parameters, None)


def parse_all(given: Any) -> tuple[FunctionSignature, ...]:
    """From one signature, a list of them, or None."""
    if given is None:
        return ()
    return tuple(map(parse, given if isinstance(given, list) else [given]))
