"""Moves the bytes of a pending operation, as the hardware would. It is in the kernel language."""

from __future__ import annotations

from typing import Any

from numbajit import checker_events, dtypes
from numbajit.checker_events import READ, WRITE
from numbajit.codegen.cpu import cluster_state as records
from numbajit.codegen.cpu.cluster_state import BYTES, CORNER, INSTRUCTION, SOURCE, TARGET
from numbajit.codegen.cpu.native import array_at, call_c, words_at
from numbajit.driver.tensor_maps import CHUNK, MOST_AXES
from numbajit.language.cpu_instructions import LOAD_BOX, PRODUCT_READS, PRODUCT_RESULT, STORE_BOX

# An operation's steps. Only the checker needs the first, and the last, which only a store has.
START, MOVE, SETTLE = range(3)
# The words of the CPU's tensor map. The box and the swizzle are int32s.
_ADDRESS, _EXTENTS, _STRIDES, _BOX = 0, 1, 1 + MOST_AXES, 1 + 2 * MOST_AXES


def _box_of(tensor_map: int) -> Any:
    return array_at(tensor_map + 8 * _BOX, dtypes.int32, MOST_AXES + 1)


def itemsize_of(tensor_map: int) -> int:
    return int(words_at(tensor_map, _BOX)[_STRIDES])


def box_bytes(tensor_map: int) -> int:
    total = itemsize_of(tensor_map)
    for side in _box_of(tensor_map)[:MOST_AXES]:
        total *= int(side)
    return total


def _run(operation: int, step: int, target: int, written: int, source: int, read: int) -> None:
    """Take a step for adjacent bytes. Zeros make up what is written and not read."""
    own = records.operation_words(operation)
    block, thread = own[records.ISSUING_BLOCK], own[records.ISSUING_THREAD]
    if step == MOVE and written:
        call_c("memcpy", "pppl", target, source, read)
        call_c("memset", "ppil", target + read, 0, written - read)
    event = checker_events.START_ACCESS if step == START else checker_events.END_ACCESS
    if read and step != SETTLE and own[INSTRUCTION] != PRODUCT_RESULT:
        records.tell(block, thread, event, operation, READ, source, read)
    if written and not (step == MOVE and own[INSTRUCTION] == STORE_BOX):
        records.tell(block, thread, event, operation, WRITE, target, written)


def _run_box(operation: int, step: int) -> None:
    own = records.operation_words(operation)
    layout, box, shared = words_at(own[SOURCE], _BOX), _box_of(own[SOURCE]), int(own[TARGET])
    itemsize = int(layout[_STRIDES])
    row_bytes, first = int(box[0]) * itemsize, int(own[CORNER]) * itemsize
    flipped = max(int(box[MOST_AXES]) - CHUNK, 0)
    for row in range(own[BYTES] // row_bytes):
        address, length, rest = int(layout[_ADDRESS]), int(layout[_EXTENTS]) * itemsize, int(row)
        for axis in range(1, MOST_AXES):
            rest, place = divmod(rest, int(box[axis]))
            place += int(own[CORNER + axis])
            address += place * int(layout[_STRIDES + axis])
            length = length if 0 <= place < layout[_EXTENTS + axis] else 0
        for along in range(first, first + row_bytes, CHUNK):
            inside = max(0, min(CHUNK, length - along)) if along >= 0 else 0
            swizzled = shared ^ shared >> 3 & flipped
            if own[INSTRUCTION] == LOAD_BOX:
                _run(operation, step, swizzled, CHUNK, address + along, inside)
            else:
                _run(operation, step, address + along, inside, swizzled, inside)
            shared += CHUNK


def transfer(operation: int, step: int) -> None:
    own = records.operation_words(operation)
    if own[INSTRUCTION] in (LOAD_BOX, STORE_BOX):
        _run_box(operation, step)
    else:
        written = 0 if own[INSTRUCTION] == PRODUCT_READS else int(own[BYTES])
        _run(operation, step, int(own[TARGET]), written, int(own[SOURCE]), int(own[BYTES]))


def take_step(operation: int, step: int) -> None:
    call_c("numbajit_transfer_kernel", "vllp", operation, step, 0)
