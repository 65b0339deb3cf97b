"""Matrix instructions as PTX. `matrix_emulation` has them for the CPU."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, cast

from numbajit import dtypes
from numbajit.compiler.frontend import updates
from numbajit.compiler.frontend.calls import macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import NONE, Array, Constant, Number, Tuple, Value, known
from numbajit.compiler.ir.graph import Operand
from numbajit.dtypes import DType
from numbajit.errors import error
from numbajit.language import matrix_emulation as emulation
from numbajit.language.cpu_instructions import COMMIT, FENCE_PRODUCTS, PRODUCTS, perform
from numbajit.language.sync import require_whole_blocks
from numbajit.primitives import matrices as stubs
from numbajit.primitives.external import Snippet
from numbajit.primitives.internal import advance, shared_address
from numbajit.primitives.matrices import REGISTER_BYTES, MatrixProduct, SharedMatrix

_PTX_TYPES = {
    dtypes.float16: "f16",
    dtypes.bfloat16: "bf16",
    dtypes.float32: "f32",
    dtypes.float8_e4m3fn: "e4m3",
    dtypes.float8_e5m2: "e5m2",
    dtypes.int8: "s8",
    dtypes.uint8: "u8",
    dtypes.int32: "s32",
}


def _begin(evaluator: Evaluator, instruction: str, arch: str) -> bool:
    """Refuse an instruction where it cannot run, and return whether the CPU emulates it."""
    evaluator.require_arch(arch, instruction)
    evaluator.apply(require_whole_blocks, Constant(instruction), Constant("warp"))
    return evaluator.arch == "cpu"


def _register_type(dtype: DType) -> DType:
    return dtype if dtype.itemsize == REGISTER_BYTES else dtypes.uint32


def _registers(evaluator: Evaluator, values: Value) -> list[Operand]:
    """Elements as the 32-bit registers that hold them."""
    parts = [evaluator.builder.number(item).operand for item in cast(Tuple, values).items]
    if (each := REGISTER_BYTES // parts[0].type.itemsize) == 1:
        return parts
    runs = (parts[first : first + each] for first in range(0, len(parts), each))
    return [evaluator.builder.emit("pack", run, [dtypes.uint32])[0] for run in runs]


def _elements(evaluator: Evaluator, registers: Sequence[Operand], dtype: DType) -> Tuple:
    if (each := REGISTER_BYTES // dtype.itemsize) > 1:
        runs = (evaluator.builder.emit("unpack", [word], [dtype] * each) for word in registers)
        registers = [part for run in runs for part in run]
    return Tuple(tuple(Number(dtype, (part,)) for part in registers))


def _instruction(
    evaluator: Evaluator,
    text: str,
    results: Sequence[DType] = (),
    operands: Sequence[Any] = (),
    is_tied: bool = False,
) -> Sequence[Operand]:
    """Each `{}` in the text takes the results, and then an operand or a list of them.

    With `is_tied`, the first list is where the results start out, and has no `{}`.
    """
    numbers = itertools.count()

    def spelled(group: Any) -> str:
        if not isinstance(group, list):
            return f"${{{next(numbers)}}}"
        return "{" + ", ".join(map(spelled, group)) + "}"

    fields = [spelled(group) for group in ([list(results)] if results else []) + list(operands)]
    if is_tied:
        del fields[1]
    flat = [each for group in operands for each in (group if isinstance(group, list) else [group])]
    snippet = Snippet(text.format(*fields), pure=False, tied=len(results) * is_tied)
    return evaluator.builder.emit("ptx", flat, results, snippet)


def _operand_types(product: MatrixProduct) -> str:
    names = ("tf32" if each is dtypes.float32 else _PTX_TYPES[each] for each in product[3:5])
    return ".".join(names)


@macro(stubs.warp_product)
def _warp_product(evaluator: Evaluator, product: Value, a: Value, b: Value, c: Value) -> Value:
    m, n, k, _, _, dtype = known(product)
    if _begin(evaluator, "mma.sync", "sm_80"):
        return evaluator.apply(emulation.warp_product, product, a, b, c)
    operands = [_registers(evaluator, each) for each in (a, b, c)]
    if known(product).a is dtypes.float32:
        as_bits = functools.partial(evaluator.builder.emit, "reinterpret", types=[dtypes.uint32])
        operands[:2] = ([as_bits([each])[0] for each in group] for group in operands[:2])
    types = f"{_PTX_TYPES[dtype]}.{_operand_types(known(product))}.{_PTX_TYPES[dtype]}"
    text = f"mma.sync.aligned.m{m}n{n}k{k}.row.col.{types} {{}}, {{}}, {{}}, {{}};"
    results = _instruction(evaluator, text, [each.type for each in operands[2]], operands)
    return _elements(evaluator, results, dtype)


@macro(stubs.watched_operand)
def _watched_operand(evaluator: Evaluator, memory: Array, position: Value, count: Value) -> Value:
    if not evaluator.watches:
        return NONE
    return evaluator.apply(emulation.watched_operand, memory, position, count)


@macro(stubs.warpgroup_product)
def _warpgroup_product(
    evaluator: Evaluator, product: Value, d: Tuple, a: Tuple, b: Tuple, c: Tuple, accumulates: Value
) -> Value:
    m, n, k, _, operand_type, dtype = known(product)
    if evaluator.options.check and not evaluator.has_fence:
        message = "Missing fence: no warpgroup.fence() comes before this product, which needs one."
        raise error(RuntimeError, message)
    if _begin(evaluator, "wgmma", "sm_90a"):
        return evaluator.apply(emulation.warpgroup_product, product, d, a, b, c, accumulates)
    source, target = (
        cast(Array, evaluator.apply(advance, *x.items)).pointer.operand for x in (c, d)
    )
    words = [_register_type(dtype)] * (n // 2 * dtype.itemsize // REGISTER_BYTES)
    old: list[Any] = evaluator.builder.emit("load", [source], words, False)
    operands = [
        evaluator.builder.number(evaluator.apply(emulation.descriptor, each)).operand
        if each.kind is SharedMatrix
        else _registers(evaluator, each)
        for each in (a, b)
    ]
    # Each operand's scale, and for 16-bit elements whether each in shared memory is transposed.
    options = [] if operand_type.is_integer else ["1", "1"]
    for each in (a, b) if operand_type.itemsize == 2 else ():
        options += [str(int(not known(each.items[5])))] if each.kind is SharedMatrix else []
    name = f"wgmma.mma_async.sync.aligned.m{m}n{n}k{k}.{_PTX_TYPES[dtype]}"
    text = f"{name}.{_operand_types(known(product))} {', '.join(['{}'] * 4 + options)};"
    given = old, *operands, evaluator.truth(accumulates)
    new = _instruction(evaluator, text, words, given, is_tied=True)
    evaluator.builder.emit("store", [target, *new], [], False)
    return NONE


@macro(stubs.fence)
def _fence(evaluator: Evaluator) -> Value:
    evaluator.has_fence = True
    if not _begin(evaluator, "wgmma", "sm_90a"):
        _instruction(evaluator, "wgmma.fence.sync.aligned;")
    elif evaluator.watches:
        perform(evaluator, FENCE_PRODUCTS, 0)
    return NONE


@macro(stubs.commit_group)
def _commit_group(evaluator: Evaluator) -> Value:
    if _begin(evaluator, "wgmma", "sm_90a"):
        perform(evaluator, COMMIT, 0, PRODUCTS)
    else:
        _instruction(evaluator, "wgmma.commit_group.sync.aligned;")
    return NONE


@macro(stubs.wait_group)
def _wait_group(evaluator: Evaluator, group: Value) -> Value:
    if type(count := require_known(group, "The count of wait_group()")) is not int or count < 0:
        raise error(ValueError, f"wait_group() takes a count from 0 up, got {count!r}.")
    if _begin(evaluator, "wgmma", "sm_90a"):
        emulation.wait_for_products(evaluator, count)
    else:
        _instruction(evaluator, f"wgmma.wait_group.sync.aligned {count};")
    return NONE


def _row_address(evaluator: Evaluator, memory: Array, position: Value) -> Operand:
    row = evaluator.apply(advance, memory, position)
    return evaluator.builder.number(evaluator.apply(shared_address, row)).operand


def _shape(count: int, transposes: Value) -> str:
    return f"sync.aligned.m8n8.x{count}{'.trans' * known(transposes)}.shared.b16"


@macro(stubs.load_matrices)
def _load_matrices(
    evaluator: Evaluator, memory: Array, position: Value, count: Constant, transposes: Value
) -> Value:
    if _begin(evaluator, "ldmatrix", "sm_75"):
        return evaluator.apply(emulation.load_matrices, memory, position, count, transposes)
    text = f"ldmatrix.{_shape(count.value, transposes)} {{}}, [{{}}];"
    address = _row_address(evaluator, memory, position)
    registers = _instruction(
        evaluator, text, [_register_type(memory.stored)] * count.value, [address]
    )
    return _elements(evaluator, registers, memory.stored)


@macro(stubs.store_matrices)
def _store_matrices(
    evaluator: Evaluator, memory: Array, position: Value, values: Tuple, transposes: Value
) -> Value:
    if _begin(evaluator, "stmatrix", "sm_90"):
        return evaluator.apply(emulation.store_matrices, memory, position, values, transposes)
    evaluator.note_write(memory)
    operands = _row_address(evaluator, memory, position), _registers(evaluator, values)
    text = f"stmatrix.{_shape(len(operands[1]), transposes)} [{{}}], {{}};"
    _instruction(evaluator, text, (), operands)
    return NONE


def _trade_registers(increases: bool, evaluator: Evaluator, reg_count: Value) -> Value:
    count = require_known(reg_count, "A count of registers")
    if type(count) is not int or count not in range(24, 257, 8):
        message = f"A count of registers must be a multiple of 8 from 24 to 256, got {count!r}."
        raise error(ValueError, message)
    if not _begin(evaluator, "setmaxnreg", "sm_90a"):
        _instruction(
            evaluator, f"setmaxnreg.{'inc' if increases else 'dec'}.sync.aligned.u32 {count};"
        )
    return NONE


macro(stubs.setmaxregister_increase)(functools.partial(_trade_registers, True))
macro(stubs.setmaxregister_decrease)(functools.partial(_trade_registers, False))


@macro(stubs.rebind)
def _rebind(evaluator: Evaluator, old: Value, new: Value, refusal: Constant) -> Value:
    updates.rebind(evaluator, old, new, refusal.value)
    return NONE
