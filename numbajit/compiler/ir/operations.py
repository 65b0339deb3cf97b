"""The name and the signature of every operation in a graph. A pass is a table by these names.

In a signature, a dtype's name stands for that type. A word of `TYPE_CLASSES` stands for one type of
its class, the same throughout, and `any` for any type. `...` repeats the word before it.
Narrow floats have no arithmetic but the atomic addition. A complex number is two floats.
"""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from numbajit import dtypes


class PointerType(enum.StrEnum):
    """The type of an address, by the address space that it is known to point into."""

    GENERIC = "generic*"
    GLOBAL = "global*"
    SHARED = "shared*"
    LOCAL = "local*"


class OperationType(NamedTuple):
    operands: list[str]
    results: list[str]
    # Whether the operation stays although nothing uses its results. None if its attribute says.
    has_effect: bool | None


_FLOATS = {dtypes.float32, dtypes.float64}
_INTEGERS = {dtype for dtype in dtypes.ALL if dtype.kind in "biu"}
_WORDS = {dtype for dtype in _INTEGERS if dtype.itemsize >= 4}
TYPE_CLASSES: dict[str, set[Any]] = {
    "float": _FLOATS,
    "integer": _INTEGERS,
    "number": _FLOATS | _INTEGERS,
    "scalar": {dtype.real for dtype in dtypes.ALL},
    "word": _WORDS,
    "word_or_float": _WORDS | _FLOATS,
    "addend": _WORDS | _FLOATS | {dtypes.float16, dtypes.bfloat16},
    "unsigned": {dtypes.uint16, dtypes.uint32, dtypes.uint64},
    "pointer": {*PointerType},
    "nonlocal": {*PointerType} - {PointerType.LOCAL},
    "shared": {PointerType.SHARED},
    "generic": {PointerType.GENERIC},
}

_UNARY = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p logb erf erfc tgamma lgamma fabs"
_UNARY += " sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh floor ceil trunc rint"
_BINARY = "hypot fmod remainder copysign atan2 pow nextafter"
# C's math functions, and how many operands each takes.
MATH = {**dict.fromkeys(_UNARY.split(), 1), **dict.fromkeys(_BINARY.split(), 2), "fma": 3}
# In the order in which NVVM numbers their modes.
SHUFFLES = "shuffle_index", "shuffle_up", "shuffle_down", "shuffle_xor"

_PURE = {
    # Integers wrap, unless the attribute is True, which promises no overflow.
    "add sub mul": "number number -> number",
    "neg": "number -> number",
    "div": "float float -> float",
    # Zero divisors and long shifts give NumPy's results.
    "floordiv mod shl shr and or xor min max": "integer integer -> integer",
    "lt le eq ne": "number number -> bool",
    "select if_proven": "bool scalar scalar -> scalar",
    "convert reinterpret": "scalar -> any",
    # Narrow elements as the register that holds them, the first in its lowest bits.
    "pack": "scalar... -> uint32",
    "unpack": "uint32 -> scalar...",
    **{name: f"{'float ' * count}-> float" for name, count in MATH.items()},
    # A result that would be subnormal may be 0.
    "exp2_ftz": "float -> float",
    # NaN wins.
    "minimum maximum": "float float -> float",
    "ldexp": "float int32 -> float",
    # The attribute names one of libdevice's functions, without its prefix.
    "libdevice": "any... -> any",
    # The first operand. The attribute is the rule that gives its derivatives by the others.
    "derived": "scalar any... -> scalar",
    # Zero, for a variable that this path has not assigned. The attribute is its name.
    "unassigned": "-> any",
    "popcount": "word -> word",
    # The operands are read as unsigned.
    "multiply_high": "word word -> word",
    # The attribute names a special register, such as "tid.x".
    "register": "-> int32",
    "dynamic_shared_size": "-> uint32",
    # The attribute is (dtype, count, alignment). A count of None means all dynamic shared memory.
    "allocate": "-> pointer",
    # The attribute holds the bytes.
    "constant": "-> pointer",
    # The attribute is the element type.
    "advance": "pointer integer -> pointer",
    "to_generic": "pointer -> generic",
    "to_address": "pointer -> int64",
    "to_shared_address": "shared -> uint32",
    # The same place in the shared memory of the cluster's block of this rank.
    "to_cluster_block": "shared int32 -> generic",
    "from_address": "int64 -> generic",
    # Adjacent elements. As for a store, the attribute says whether they are aligned as a vector.
    "load": "pointer -> scalar...",
}
_WITH_EFFECTS = {
    "store": "pointer scalar... ->",
    "atomic_add": "nonlocal addend -> addend",
    "atomic_min atomic_max atomic_xchg atomic_and atomic_or atomic_xor": "nonlocal word -> word",
    # An atomic addition in global memory that waits for no answer.
    "accumulate": "nonlocal word_or_float ->",
    # Atomic additions of two 16-bit floats in global memory.
    "add_f16x2 add_bf16x2": "nonlocal uint32 -> uint32",
    "atomic_inc atomic_dec": "nonlocal uint32 -> uint32",
    "atomic_cas": "nonlocal unsigned unsigned -> unsigned",
    # A mask of lanes, the value, a lane or a distance, and PTX's packed limits.
    " ".join(SHUFFLES): "uint32 int32 int32 int32 -> int32",
    "ballot": "uint32 bool -> uint32",
    "warp_barrier": "uint32 ->",
    "block_barrier fence exit_on_fault fail_assertion": "->",
    "cluster_arrive cluster_arrive_relaxed cluster_wait": "->",
    # One thread of each block waits here. The operand is the number of blocks.
    "grid_barrier": "int64 ->",
    "clock": "-> int64",
}
# Code that the compiler cannot see into. The attribute is a `Snippet`, or a `Call`. A step on whole
# tiles is replaced by scalar code before any pass.
_OPAQUE = {"ptx call tile": "any... -> any..."}

SIGNATURES = {
    name: OperationType(operands.split(), results.split(), has_effect)
    for table, has_effect in ((_PURE, False), (_WITH_EFFECTS, True), (_OPAQUE, None))
    for names, text in table.items()
    for operands, results in [text.split("->")]
    for name in names.split()
}
