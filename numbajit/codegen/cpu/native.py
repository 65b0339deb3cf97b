"""What the CPU's own routines, which are written in the kernel language, need beyond it.

Such a routine takes int64s, of which some are addresses, and returns nothing.
"""

from __future__ import annotations

import re
from typing import Any

from llvmlite import ir

from numbajit import dtypes
from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Array, Constant, Opaque, Value, known
from numbajit.compiler.ir.graph import Call, Operand
from numbajit.compiler.ir.instructions import BYTES, I32, I64, call_external
from numbajit.compiler.ir.operations import PointerType
from numbajit.compiler.kernel import Lowered, lower
from numbajit.config import Options
from numbajit.request import LaunchFacts, Request, ScalarSpec

# `%Block` in `device.ll`, counted in int64s. Ten int32s come first.
SHARED, TABLE, FRAMES, ROUNDS, CHECKER, ANSWER, NEXT, CLUSTER, BLOCK_WORDS = range(5, 14)
# Those int32s: three each for the grid, the block and the block's index.
GRID_SIZE, BLOCK_SIZE, DYNAMIC_BYTES, BLOCK_INDEX = 0, 3, 6, 7
# The columns of a thread's row, and the values of its STATE. `waiting_thread.ll` uses the same.
STATE, MASK, OFFERED, DELIVERED, BALLOT, BARRIER_SITE, HANDLE, COLUMNS = range(8)
FINISHED, READY, AT_BARRIER, AT_WARP, AT_GRID, AT_PHASE = range(6)

ROUTINE = re.compile(r"numbajit_\w+_kernel")
_C_TYPES = {"p": BYTES, "l": I64, "i": I32, "v": ir.VoidType()}


def _integers(evaluator: Evaluator, *values: Value) -> list[Operand]:
    return [evaluator.builder.convert(value, dtypes.int64).operand for value in values]


@builtin
def array_at(evaluator: Evaluator, address: Value, dtype: Constant, *shape: Value) -> Array:
    """A contiguous array of one or two axes."""
    [pointer] = evaluator.builder.emit(
        "from_address", _integers(evaluator, address), [PointerType.GENERIC]
    )
    return Array(dtypes.resolve(dtype.value), Opaque(pointer), shape, (*shape[1:], Constant(1)))


def words_at(address: int, *shape: int) -> Any:
    return array_at(address, dtypes.int64, *shape)


def block_sizes(block: int) -> Any:
    return array_at(block, dtypes.int32, 2 * SHARED)


def thread_count(block: int) -> int:
    sizes = block_sizes(block)
    return int(sizes[BLOCK_SIZE]) * int(sizes[BLOCK_SIZE + 1]) * int(sizes[BLOCK_SIZE + 2])


def block_number(block: int) -> int:
    sizes, number = block_sizes(block), 0
    for axis in (2, 1, 0):
        number = number * int(sizes[GRID_SIZE + axis]) + int(sizes[BLOCK_INDEX + axis])
    return number


def note_thread(record: Any, block: int, thread: int) -> None:
    """Write a thread's place into a fault record."""
    sizes = block_sizes(block)
    for axis in range(3):
        record[1 + axis] = sizes[BLOCK_INDEX + axis]
        thread, record[4 + axis] = divmod(thread, int(sizes[BLOCK_SIZE + axis]))


def rows_of(block: int) -> Any:
    return words_at(words_at(block, BLOCK_WORDS)[TABLE], thread_count(block), COLUMNS)


@builtin
def call_c(evaluator: Evaluator, name: Constant, signature: Constant, *arguments: Value) -> Value:
    """Call C. `signature` has a letter of `_C_TYPES` for its result and each argument."""
    result, *parameters = (_C_TYPES[letter] for letter in known(signature))

    def emit(context: Any, builder: Any, values: list[Any]) -> list[Any]:
        converted = [
            builder.inttoptr(value, BYTES) if type_ == BYTES else builder.trunc(value, type_)
            for value, type_ in zip(values, parameters, strict=True)
        ]
        returned = call_external(builder, name.value, result, converted)
        if result == BYTES:
            return [builder.ptrtoint(returned, I64)]
        return [returned if result == I64 else I64(0)]

    builder, call = evaluator.builder, Call(emit, False, name.value)
    [address] = builder.emit("call", _integers(evaluator, *arguments), [dtypes.int64], call)
    return builder.integer(address)


def zeroed_words(count: int) -> int:
    """The address of new words, which last for the launch. It ends here if there is no memory."""
    return call_c("numbajit.allocate", "pli", 8 * count, 1)


def lowered(routine: Any) -> Lowered:
    """A routine as the LLVM function `void numbajit_name_kernel(i64..., ptr null)`."""
    parameters = (ScalarSpec(dtypes.int64, weak=True),) * routine.__code__.co_argcount
    return lower(
        Request(routine, parameters, Options(), LaunchFacts(), f"numbajit_{routine.__name__}")
    )
