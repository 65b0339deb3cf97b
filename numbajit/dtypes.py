"""The element types and NumPy 2's promotion rules, without importing NumPy."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import math
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from numbajit.errors import error


class DType:
    """An element type. There is one instance of each, so they compare by identity."""

    __slots__ = ("is_integer", "itemsize", "kind", "name")

    def __init__(self, name: str, kind: str, itemsize: int) -> None:
        self.name = name
        self.kind = kind
        self.itemsize = itemsize
        self.is_integer = kind in "iu"

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve, (self.name,)

    @property
    def bits(self) -> int:
        return 8 * self.itemsize

    @property
    def is_half(self) -> bool:
        return self.kind == "f" and self.itemsize == 2

    @property
    def is_narrow_float(self) -> bool:
        """Whether it is a float of 8 or 16 bits, with which one computes in float32."""
        return self.kind == "f" and self.itemsize < 4

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or bool type."""
        if self.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.kind == "b" else (1 << self.bits) - 1

    @property
    def extremes(self) -> tuple[float, float]:
        """Values that no other of this type is less than, and greater than."""
        return self.limits if self.kind in "biu" else (-math.inf, math.inf)

    @property
    def real(self) -> DType:
        """The type of each part of a complex type."""
        return of_kind("f", self.itemsize // 2) if self.kind == "c" else self

    @property
    def alignment(self) -> int:
        """The bytes that an element's address must be a multiple of."""
        return self.real.itemsize

    def holds(self, number: int) -> bool:
        least, greatest = self.limits
        return least <= number <= greatest

    def wrap(self, number: int) -> int:
        """The value of this integer type that has the low bits of `number`."""
        least = self.limits[0]
        return (number - least) % (1 << self.bits) + least

    def to_numpy(self) -> Any:
        if self in ML_DTYPES:
            try:
                importlib.import_module("ml_dtypes")  # teaches NumPy the name
            except ImportError:
                message = f"NumPy and CuPy need ml_dtypes for {self}: pip install ml_dtypes."
                raise error(TypeError, message) from None
        return importlib.import_module("numpy").dtype(self.name)


class Float8Type(DType):
    """An 8-bit float. Past its greatest number comes the infinity or, if it has none, the NaN."""

    __slots__ = ("bias", "has_infinity", "mantissa_bits", "nan_bits", "overflow_bits")

    def __init__(self, name: str, mantissa_bits: int, overflow_bits: int, nan_bits: int) -> None:
        super().__init__(name, "f", 1)
        self.mantissa_bits = mantissa_bits
        self.bias = (1 << 6 - mantissa_bits) - 1
        self.overflow_bits = overflow_bits
        self.nan_bits = nan_bits
        self.has_infinity = overflow_bits != nan_bits

    @property
    def extremes(self) -> tuple[float, float]:
        greatest = self.value_of(self.overflow_bits - (not self.has_infinity))
        return -greatest, greatest

    def value_of(self, bits: int) -> float:
        exponent, fraction = divmod(bits & 0x7F, 1 << self.mantissa_bits)
        significand = fraction / (1 << self.mantissa_bits) + bool(exponent)
        magnitude = math.ldexp(significand, max(exponent, 1) - self.bias)
        if bits & 0x7F >= self.overflow_bits:
            magnitude = math.inf if self.has_infinity and not fraction else math.nan
        return math.copysign(magnitude, -(bits & 0x80) or 1)

    def bits_of(self, number: float) -> int:
        """The nearest value's bits. A tie goes to the even one."""
        sign = 0x80 * (math.copysign(1, number := float(number)) < 0)
        if not math.isfinite(number):
            return sign | (self.nan_bits if math.isnan(number) else self.overflow_bits)
        exponent = math.frexp(max(abs(number), 2.0 ** (1 - self.bias)))[1] - 1
        steps = round(math.ldexp(abs(number), self.mantissa_bits - exponent))
        code = (exponent + self.bias - 1 << self.mantissa_bits) + steps
        return sign | min(code, self.overflow_bits)


class _NumPyType(DType):
    """A type that is no number, and that NumPy's own dtype describes."""

    __slots__ = ("_described",)

    def __init__(self, described: Any) -> None:
        super().__init__(str(described), described.kind, described.itemsize)
        self._described = described

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_element, (self._described,)

    def to_numpy(self) -> Any:
        return self._described


class TimeType(_NumPyType):
    """datetime64 ("M") or timedelta64 ("m"): an int64 of ticks, each `count` of the `unit`."""

    __slots__ = ("count", "unit")

    def __init__(self, described: Any) -> None:
        super().__init__(described)
        self.unit, self.count = importlib.import_module("numpy").datetime_data(described)

    @property
    def real(self) -> DType:
        return int64

    @property
    def extremes(self) -> tuple[float, float]:
        return -int64.limits[1], int64.limits[1]  # the least int64 is NaT


class StructField(NamedTuple):
    dtype: DType
    offset: int
    shape: tuple[int, ...]
    # The name of a type that kernels lack. Such a field is an array of bytes, only to be copied.
    refused: str = ""


class StructType(_NumPyType):
    """A structured dtype. Its fields need not be aligned."""

    __slots__ = ("fields",)

    def __init__(self, described: Any) -> None:
        super().__init__(described)
        self.fields: dict[str, StructField] = {}
        for name in described.names:
            own, offset = described.fields[name][:2]
            if dtype := find_element(own.base):
                self.fields[name] = StructField(dtype, offset, own.shape)
            else:
                self.fields[name] = StructField(uint8, offset, (own.itemsize,), str(own.base))

    @property
    def alignment(self) -> int:
        fields = self.fields.values()
        return max(math.gcd(each.dtype.alignment, each.offset, self.itemsize) for each in fields)


class _ByName(dict[str, DType]):
    """The numbers' types. Indexing also finds a time's, as a function's result may name one."""

    def __missing__(self, name: str) -> DType:
        if found := name.startswith(_TIME_NAMES) and find_element(name):
            return found
        raise KeyError(name)


bool_ = DType("bool", "b", 1)
int8, int16, int32, int64 = (DType(f"int{8 * size}", "i", size) for size in (1, 2, 4, 8))
uint8, uint16, uint32, uint64 = (DType(f"uint{8 * size}", "u", size) for size in (1, 2, 4, 8))
float16, float32, float64 = (DType(f"float{8 * size}", "f", size) for size in (2, 4, 8))
complex64, complex128 = (DType(f"complex{8 * size}", "c", size) for size in (8, 16))
bfloat16 = DType("bfloat16", "f", 2)
float8_e4m3fn = Float8Type("float8_e4m3fn", 3, overflow_bits=0x7F, nan_bits=0x7F)
float8_e5m2 = Float8Type("float8_e5m2", 2, overflow_bits=0x7C, nan_bits=0x7E)

_INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
# The floats that NumPy itself lacks.
ML_DTYPES = (float8_e4m3fn, float8_e5m2, bfloat16)
ALL = (bool_, *_INTEGERS, *ML_DTYPES, float16, float32, float64, complex64, complex128)
BY_NAME = _ByName({dtype.name: dtype for dtype in ALL})
# What a Python number is when nothing narrower meets it.
OF_PYTHON = {bool: bool_, int: int64, float: float64, complex: complex128}
SUPPORTED = (
    "bool, 8- to 64-bit integers, float8_e4m3fn, float8_e5m2, float16, bfloat16, float32, float64 "
    "or complex"
)

_BY_KIND = {(dtype.kind, dtype.itemsize): dtype for dtype in ALL}
_CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3, "m": 4, "M": 5, "V": 6}
_TIME_NAMES = "datetime64", "timedelta64", "M8", "m8", "<M8", "<m8"


def of_kind(kind: str, itemsize: int) -> DType:
    return _BY_KIND[kind, itemsize]


def find(description: Any) -> DType | None:
    """The type meant by a name, a Python type, or a dtype of NumPy, CuPy, PyTorch, JAX or Numba."""
    if isinstance(description, DType):
        return description
    if isinstance(description, str):
        return BY_NAME.get(description)
    if isinstance(description, type):
        if description.__module__.partition(".")[0] in ("numpy", "ml_dtypes", "jax"):
            try:
                return find(importlib.import_module("numpy").dtype(description))
            except TypeError:  # an abstract type, such as np.floating
                return None
        return OF_PYTHON.get(description)
    if type(description).__module__ == "torch" and type(description).__name__ == "dtype":
        return BY_NAME.get(str(description).removeprefix("torch."))
    # A dict that offers its keys as attributes may raise KeyError here.
    name = None if isinstance(description, dict) else getattr(description, "name", None)
    if isinstance(name, str) and getattr(description, "isnative", True):
        return BY_NAME.get(name)
    return None


def resolve(description: Any) -> DType:
    if dtype := find(description):
        return dtype
    raise error(TypeError, f"{description!r} is not a supported dtype. Use {SUPPORTED}.")


@functools.cache
def _described_by(described: Any) -> DType | None:
    if described.kind in "mM":
        return TimeType(described) if described.isnative else None
    is_plain = described.names and described.itemsize and not described.hasobject
    return StructType(described) if is_plain else None


def find_element(description: Any) -> DType | None:
    """Like `find`, but also for the times and the structured types that an array can hold."""
    if found := find(description):
        return found
    if type(description).__module__.startswith("numba."):
        description = getattr(description, "dtype", None) or getattr(description, "name", None)
    if isinstance(description, str) and description.startswith(_TIME_NAMES):
        try:
            description = importlib.import_module("numpy").dtype(description)
        except TypeError:
            return None
    if not isinstance(description, getattr(sys.modules.get("numpy"), "dtype", ())):
        return None
    if getattr(
        description, "names", None
    ):  # a copy, as names can be reassigned; and without `np.record`
        numpy = sys.modules["numpy"]
        description = numpy.dtype((numpy.void, copy.deepcopy(description)))
    return _described_by(description)


def resolve_element(description: Any) -> DType:
    return find_element(description) or resolve(description)


def _promote_time(low: DType, high: DType) -> DType:
    if low.kind == high.kind != "V":
        with contextlib.suppress(TypeError, OverflowError):
            promote_types = importlib.import_module("numpy").promote_types
            return resolve_element(promote_types(low.to_numpy(), high.to_numpy()))
    elif high.kind == "m" and low.kind in "biu":
        return high
    raise error(TypeError, f"{high} and {low} have no common type. Convert one with .astype().")


def promote(first: DType, second: DType) -> DType:
    """`np.promote_types`, with bfloat16 as a float16, and 8-bit floats as in `ml_dtypes`."""
    if first is second:
        return first
    low, high = sorted((first, second), key=lambda dtype: (_CATEGORY[dtype.kind], dtype.itemsize))
    if high.kind in "mMV":
        return _promote_time(low, high)
    if low is bool_:
        return high
    if high.is_integer:
        if low.kind == high.kind or (high.kind == "i" and high.itemsize > low.itemsize):
            return high
        unsigned = low if low.kind == "u" else high
        return float64 if unsigned is uint64 else of_kind("i", 2 * unsigned.itemsize)
    if low.is_narrow_float and high.is_narrow_float:
        return high if high is bfloat16 and low.itemsize == 1 else float32
    if low.itemsize == 1:
        return high
    needed = inexact(low).real.itemsize
    if needed <= high.real.itemsize:
        return high
    return of_kind(high.kind, needed * (2 if high.kind == "c" else 1))


def promote_weak(strong: DType, weak: DType) -> DType:
    """The type of an operation between an array's element and a Python number."""
    if strong.kind in "mMV":
        return _promote_time(weak, strong)
    if _CATEGORY[weak.kind] <= _CATEGORY[strong.kind]:
        return strong
    return promote(strong, complex64) if strong.kind == "f" else weak


def result_type(strong: Iterable[DType], weak: Iterable[DType] = ()) -> DType:
    """`np.result_type` of some dtypes and some Python numbers."""
    # Promotion is not associative: like NumPy, start from the highest category.
    strong = sorted(strong, key=lambda dtype: -_CATEGORY[dtype.kind])
    if not strong:
        return max(weak, key=lambda dtype: _CATEGORY[dtype.kind])
    return functools.reduce(promote_weak, weak, functools.reduce(promote, strong))


def inexact(dtype: DType) -> DType:
    """The type in which NumPy takes the square root of a `dtype`."""
    if dtype.kind in "mMV":
        raise error(TypeError, f"Expected a number, got {dtype}.")
    return dtype if dtype.kind in "fc" else of_kind("f", min(2 * dtype.itemsize, 8))


def summed_as(dtype: DType) -> DType:
    """The type of `np.sum`'s result."""
    return {"b": int64, "i": int64, "u": uint64}.get(dtype.kind, dtype)


def sum_accumulator(element: DType, result: DType | None = None) -> DType:
    """The type in which a sum or product runs. Its result has `np.sum`'s type, unless given."""
    result = result or summed_as(element)
    return float32 if result.is_narrow_float else result


def can_cast_same_kind(source: DType, target: DType) -> bool:
    if {source.kind, target.kind} & {*"mMV"}:
        can_cast = importlib.import_module("numpy").can_cast
        return bool(can_cast(source.to_numpy(), target.to_numpy(), "same_kind"))
    return "buifc".index(source.kind) <= "buifc".index(target.kind)


def loses_kind(source: DType, target: DType) -> bool:
    """Whether a cast would drop a fraction or an imaginary part."""
    return source.kind in "fc" and _CATEGORY[target.kind] < _CATEGORY[source.kind]
