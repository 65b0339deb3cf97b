"""Matrix instructions for the CPU, in the kernel language. Lanes exchange elements by shuffles.

Four neighbouring lanes form a *quad*. Quad `q` of a warp holds rows `q` and `q + 8` of A and of C,
and column `q` of B. Each of its lanes has every fourth word along k, and every fourth pair along n.
"""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.checker_events import AsyncRead, AsyncWrite, BarrierUse
from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator, WatchesFragments
from numbajit.compiler.frontend.values import NONE, Array, Constant, Opaque, Value, known
from numbajit.compiler.ir.graph import Operand
from numbajit.compiler.ir.operations import PointerType
from numbajit.language import cpu_instructions
from numbajit.language.cpu_instructions import perform, site_of, suspend
from numbajit.language.indexing import WARP
from numbajit.language.internal import run_at
from numbajit.language.scalars import operation
from numbajit.language.sync import lanes_of
from numbajit.language.warp import from_lane
from numbajit.primitives import control
from numbajit.primitives.casts import cast, float32, float64, int64, uint32, uint64
from numbajit.primitives.indexing import blockDim, lane_id, thread_in_block
from numbajit.primitives.internal import (
    address_of,
    advance,
    dtype_of,
    is_checked,
    load_at,
    load_vector,
    local_zeros,
    reinterpret,
    shared_address,
    shared_at,
    store_at,
    store_vector,
)
from numbajit.primitives.matrices import (
    CORE_BYTES,
    CORE_ROWS,
    REGISTER_BYTES,
    MatrixProduct,
    SharedMatrix,
    operand_offset,
)
from numbajit.primitives.warp import ALL_LANES
from numbajit.request import WARPGROUP

_QUAD = 4
# The bits of a float32 that TF32 keeps.
_TF32_BITS = 0xFFFFE000
# A descriptor has an address and two offsets, in units of 16 bytes, and a code for the swizzle.
_FIELD, _LEADING_SHIFT, _STRIDE_SHIFT, _SWIZZLE_SHIFT = 0x3FFF, 16, 32, 62
_WIDTHS_BY_CODE = 16, 128, 64, 32


def descriptor(matrix: SharedMatrix) -> Any:
    """The 64 bits by which `wgmma` finds an operand. The GPU's kernels use this too."""
    width, address = matrix.width, shared_address(advance(matrix.memory, matrix.position))
    code = (width == 128) + 2 * (width == 64) + 3 * (width == 32)
    low = address // CORE_BYTES & _FIELD | matrix.leading_bytes // CORE_BYTES << _LEADING_SHIFT
    low += matrix.shift * dtype_of(matrix.memory).itemsize // CORE_BYTES
    return uint64(low) | matrix.stride_bytes // CORE_BYTES << _STRIDE_SHIFT | code << _SWIZZLE_SHIFT


def _address_in(bits: Any, row: int, k: int, itemsize: int, is_k_major: bool) -> int:
    """Where a descriptor says that an element is."""
    fields = int(reinterpret(bits, int64))
    width = _WIDTHS_BY_CODE[fields >> _SWIZZLE_SHIFT & 3]
    leading = (fields >> _LEADING_SHIFT & _FIELD) * CORE_BYTES
    stride = (fields >> _STRIDE_SHIFT & _FIELD) * CORE_BYTES
    address: int = (fields & _FIELD) * CORE_BYTES
    address += operand_offset(row, k, itemsize, width, leading, stride, is_k_major)
    return address ^ (address >> 3 & width - CORE_BYTES)


def _gather_warp(instruction: str) -> None:
    if operation("ballot", lanes_of(instruction, ALL_LANES), True) != ALL_LANES:
        raise RuntimeError(instruction, "needs all 32 threads of a warp, but some are missing.")


def _widened(element: Any) -> Any:
    dtype = dtype_of(element)
    if dtype is dtypes.float32:
        return float64(reinterpret(reinterpret(element, uint32) & _TF32_BITS, float32))
    return float64(element) if dtype.kind == "f" else int64(element)


def _in_memory(values: tuple[Any, ...]) -> Any:
    array = local_zeros(len(values), dtype_of(values[0]))
    store_vector(array, values)
    return array


@builtin
def _viewed(evaluator: Evaluator, array: Array, dtype: Constant) -> Array:
    """Like `view`, which would tell the checker that it has lost sight of some user's array."""
    count = known(array.shape[0]) * array.stored.itemsize // dtype.value.itemsize
    return array.replace(stored=dtype.value, shape=(Constant(count),))


def _gathered(values: tuple[Any, ...], first_lane: int, lanes: int) -> Any:
    """The fragments of some lanes, end to end."""
    dtype = dtype_of(values[0])
    words = len(values) * dtype.itemsize // REGISTER_BYTES
    mine, theirs = _viewed(_in_memory(values), dtypes.uint32), local_zeros(lanes * words, uint32)
    for at in control.range(lanes * words, unroll=False):
        theirs[at] = from_lane(ALL_LANES, mine[at % words], first_lane + at // words)
    return _viewed(theirs, dtype)


def _from_quad(fragments: Any, row: int, k: int, rows: int) -> Any:
    """An element of the `rows` rows that a quad's fragments hold."""
    each = REGISTER_BYTES // dtype_of(fragments).itemsize
    word, lane = divmod(k // each, _QUAD)
    return _widened(
        fragments[lane * (len(fragments) // _QUAD) + (word * rows + row) * each + k % each]
    )


def _accumulate(product: MatrixProduct, sums: Any, a_at: Any, b_at: Any, adds: Any) -> None:
    """`a_at` takes one of the thread's two rows, and `b_at` one of its columns, and a k."""
    rows = local_zeros(2 * product.k, float64 if product.c.kind == "f" else int64)
    for at in control.range(2 * product.k, unroll=False):
        rows[at] = a_at(at // product.k, at % product.k)
    for column in control.range(product.n // _QUAD, unroll=False):
        upper = lower = cast(0, dtype_of(rows))
        for k in control.range(product.k, unroll=False):
            factor = b_at(column, k)
            upper += rows[k] * factor
            lower += rows[product.k + k] * factor
        at = column // 2 * 4 + column % 2
        sums[at] = upper + sums[at] if adds else upper
        sums[at + 2] = lower + sums[at + 2] if adds else lower


def warp_product(product: MatrixProduct, a: Any, b: Any, c: Any) -> tuple[Any, ...]:
    _gather_warp("mma.sync")
    rows = _gathered(a, lane_id() // _QUAD * _QUAD, _QUAD)
    columns = _gathered(b, lane_id() % _QUAD * 2 * _QUAD, 2 * _QUAD)
    sums, half = _in_memory(c), _QUAD * len(b)

    def b_at(column: int, k: int) -> Any:
        return _from_quad(columns[column * half : (column + 1) * half], 0, k, 1)

    _accumulate(product, sums, lambda row, k: _from_quad(rows, row, k, 2), b_at, True)
    return load_vector(sums, len(c))


@builtin
def _note_reads(evaluator: Evaluator, memory: Array, position: Value, count: Value) -> Value:
    """Tell the checker that the product reads these shared elements until it is waited for."""
    if evaluator.watches:
        site = site_of(evaluator, AsyncRead, f"starts a product from {memory.name or 'an array'}")
        address, size = _address_of_run(evaluator, memory, position, count)
        perform(evaluator, cpu_instructions.PRODUCT_READS, site, address, size)
    return NONE


@builtin
def _newest_values(evaluator: Evaluator, memory: Array, position: Value, count: Value) -> Value:
    """An array with the newest values of these accumulators, which the wait copies back."""
    evaluator.note_write(memory)
    address, size = _address_of_run(evaluator, memory, position, count)
    assert size <= cpu_instructions.MOST_RESULT_BYTES
    site = site_of(evaluator, AsyncWrite, f"starts a product into {memory.name or 'an array'}")
    watched_size = 0 if memory.hidden else memory.stored.itemsize
    held = perform(evaluator, cpu_instructions.PRODUCT_RESULT, site, address, size, watched_size)
    [pointer] = evaluator.builder.emit("from_address", [held], [PointerType.GENERIC])
    return Array(memory.stored, Opaque(pointer), (count,), (Constant(1),), small=True, hidden=True)


def _address_of_run(
    evaluator: Evaluator, memory: Array, position: Value, count: Value
) -> tuple[Operand, int]:
    """The address of adjacent elements, and their bytes."""
    first, _ = run_at(evaluator, memory, position, known(count))
    [address] = evaluator.builder.apply("to_address", first.pointer.operand)
    return address, known(count) * memory.stored.itemsize


def wait_for_products(evaluator: Evaluator, pending: int) -> None:
    """The warpgroup meets, and ends all but its latest `pending` groups."""
    perform(evaluator, cpu_instructions.DRAIN, 0, cpu_instructions.PRODUCTS, pending)
    site = site_of(evaluator, BarrierUse, "waits for its warpgroup's products")
    perform(evaluator, cpu_instructions.MEET, site, cpu_instructions.WARPGROUP_BARRIER, WARPGROUP)
    suspend(evaluator)


def _reader(matrix: SharedMatrix, rows: int, depth: int) -> Any:
    """A function from a row and a k to that element of an operand."""
    memory, bits, is_k_major = matrix.memory, descriptor(matrix), matrix.is_k_major
    dtype = dtype_of(memory)
    run = CORE_BYTES // dtype.itemsize
    if is_checked():
        for at in control.range(rows * depth // run, unroll=False):
            across, along = divmod(at * run, depth if is_k_major else rows)
            row, k = (across, along) if is_k_major else (along, across)
            address = _address_in(bits, row, k, dtype.itemsize, is_k_major)
            _note_reads(memory, (address - int(shared_address(memory))) // dtype.itemsize, run)

    def element(row: int, k: int) -> Any:
        return _widened(shared_at(_address_in(bits, row, k, dtype.itemsize, is_k_major), dtype)[()])

    return element


@builtin
def _watch_accumulators(evaluator: Evaluator, memory: Array) -> Value:
    """The checker leaves fragments alone, but must see a touch of one before its product's wait."""
    numbers = {allocation.number for allocation in memory.allocations}
    if evaluator.watches and not numbers <= evaluator.watched_fragments and memory.hidden:
        raise WatchesFragments(numbers)
    return NONE


def watched_operand(memory: Any, position: Any, count: int) -> tuple[Any, ...]:
    """Like accumulators, the registers of A must not be touched before the wait."""
    _watch_accumulators(memory)
    return load_vector(_newest_values(memory, position, count), count)


def warpgroup_product(
    product: MatrixProduct, d: Any, a: Any, b: SharedMatrix, c: Any, accumulates: Any
) -> None:
    thread = thread_in_block()
    if thread | WARPGROUP - 1 >= blockDim().x * blockDim().y * blockDim().z:
        raise RuntimeError(
            "wgmma needs a whole warpgroup of 128 threads, but the block ends early."
        )
    quad, b_at = lane_id() // _QUAD, _reader(b, product.n, product.k)
    if isinstance(a, SharedMatrix):
        a_element = _reader(a, product.m, product.k)
        first_row = thread % WARPGROUP // WARP * 2 * CORE_ROWS + quad

        def a_at(row: int, k: int) -> Any:
            return a_element(first_row + row * CORE_ROWS, k)
    else:
        _gather_warp("wgmma")
        rows = _gathered(a, quad * _QUAD, _QUAD)

        def a_at(row: int, k: int) -> Any:
            return _from_quad(rows, row, k, 2)

    def in_own_column(column: int, k: int) -> Any:
        return b_at(column // 2 * 2 * _QUAD + lane_id() % _QUAD * 2 + column % 2, k)

    _watch_accumulators(d[0])
    sums = _newest_values(d[0], d[1], product.n // 2)
    if address_of(advance(*c)) != address_of(advance(*d)):
        for at in control.range(product.n // 2, unroll=False):
            sums[at] = load_at(c[0], c[1] + at, 1)[0]
    _accumulate(product, sums, a_at, in_own_column, accumulates)


def _position_of(value: int, position: Any, itemsize: int, transposes: bool) -> Any:
    """Where one of the values that a lane loads or stores lies, given its own row's position."""
    each = REGISTER_BYTES // itemsize
    row, column = lane_id() // _QUAD, lane_id() % _QUAD * each + value % each
    row, column = (column, row) if transposes else (row, column)
    return (
        from_lane(ALL_LANES, cast(position, dtypes.int32), value // each * CORE_ROWS + row) + column
    )


def load_matrices(memory: Any, position: Any, count: int, transposes: bool) -> tuple[Any, ...]:
    _gather_warp("ldmatrix")
    dtype = dtype_of(memory)
    values = local_zeros(count * REGISTER_BYTES // dtype.itemsize, dtype)
    for at in control.range(len(values), unroll=False):
        values[at] = load_at(memory, _position_of(at, position, dtype.itemsize, transposes), 1)[0]
    return load_vector(values, len(values))


def store_matrices(memory: Any, position: Any, values: tuple[Any, ...], transposes: bool) -> None:
    _gather_warp("stmatrix")
    array = _in_memory(values)
    for at in control.range(len(values), unroll=False):
        place = _position_of(at, position, dtype_of(memory).itemsize, transposes)
        store_at(memory, place, (array[at],))
