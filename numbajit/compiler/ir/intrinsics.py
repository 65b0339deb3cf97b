"""LLVM IR for the operations that need no ranges: math, warps, barriers, atomics and addresses.

Most are calls of NVVM's intrinsics or of libdevice, which `codegen/cpu/` defines for the CPU.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from numbajit.artifact import GRID_BARRIER, GRID_COUNTER
from numbajit.compiler.ir import float8, instructions
from numbajit.compiler.ir.graph import Operation
from numbajit.compiler.ir.instructions import (
    BYTES,
    FLOAT,
    I8,
    I16,
    I32,
    I64,
    call_external,
    call_ptx,
    llvm_type,
)
from numbajit.compiler.ir.operations import MATH, SHUFFLES, SIGNATURES
from numbajit.errors import error

_HAVE_FAST_VERSIONS = ("sin", "cos", "tan", "exp", "log", "log2", "log10", "pow")
_VOID = ir.VoidType()
# Counts the block in, and spins until all have come. A fault ends the wait, since the thread that
# raised may be one that would have counted. $1 is the fault record, and $2 the number of blocks.
_WAIT_FOR_BLOCKS = f"""{{
.reg .u64 count, goal, fault;
.reg .pred waiting;
membar.gl;
atom.add.u64 count, [$1+{8 * GRID_COUNTER}], 1;
div.u64 goal, count, $2;
mad.lo.u64 goal, goal, $2, $2;
again:
ld.volatile.u64 count, [$1+{8 * GRID_COUNTER}];
ld.volatile.u64 fault, [$1];
setp.lt.u64 waiting, count, goal;
setp.eq.and.u64 waiting, fault, 0, waiting;
@waiting bra again;
membar.gl;
mov.u64 $0, fault;
}}"""


def _math(context: Any, builder: Any, step: Operation, *values: Any) -> Any:
    name, type_ = step.name, values[0].type
    if name == "fma":
        return call_external(builder, f"llvm.fma.{type_.intrinsic_name}", type_, values)
    if type_ == FLOAT:
        name = f"fast_{name}f" if context.fastmath and name in _HAVE_FAST_VERSIONS else f"{name}f"
    return call_external(builder, f"__nv_{name}", type_, values)


def _exp2_ftz(context: Any, builder: Any, step: Operation, x: Any) -> Any:
    if x.type == FLOAT and builder.capability >= instructions.AMPERE:
        return call_ptx(builder, "numbajit_exp2_ftz", "ex2.approx.ftz.f32 $0, $1;", FLOAT, [x])
    return call_external(builder, "__nv_exp2" + "f" * (x.type == FLOAT), x.type, [x])


def _extreme(context: Any, builder: Any, step: Operation, x: Any, y: Any) -> Any:
    if x.type == FLOAT and builder.capability >= instructions.AMPERE:
        text = f"{step.name[:3]}.NaN.f32 $0, $1, $2;"
        made = call_ptx(builder, f"numbajit_{step.name}", text, FLOAT, [x, y])
        pick = min if step.name == "minimum" else max
        made.clamped_to = tuple(map(pick, float8.limits_of(x), float8.limits_of(y)))
        return made
    beats = builder.fcmp_ordered("<" if step.name == "minimum" else ">", y, x)
    return builder.select(builder.or_(beats, builder.fcmp_unordered("uno", y, y)), y, x)


def _multiply_high(context: Any, builder: Any, step: Operation, x: Any, y: Any) -> Any:
    if x.type == I64:
        return call_external(builder, "__nv_umul64hi", I64, [x, y])
    product = builder.mul(builder.zext(x, I64), builder.zext(y, I64))
    return builder.trunc(builder.lshr(product, I64(x.type.width)), x.type)


def _nvvm(name: str, result: ir.Type = _VOID) -> Callable[..., Any]:
    return lambda _, builder, step, *values: call_external(
        builder, f"llvm.nvvm.{name}", result, values
    )


def _shuffle(context: Any, builder: Any, step: Operation, mask: Any, *values: Any) -> Any:
    shuffle = _nvvm("shfl.sync.i32", ir.LiteralStructType([I32, ir.IntType(1)]))
    mode = I32(SHUFFLES.index(step.name))
    return builder.extract_value(shuffle(context, builder, step, mask, mode, *values), 0)


def _atomic(context: Any, builder: Any, step: Operation, pointer: Any, *values: Any) -> Any:
    name, dtype, type_ = step.name.removeprefix("atomic_"), step.results[0].type, values[0].type
    if dtype.is_half:
        suffix = "bf16" if dtype.name == "bfloat16" else "f16"
        text = f"atom.add.noftz.{suffix} $0, [$1], $2;"
        return call_ptx(builder, f"numbajit_add_{suffix}", text, I16, [pointer, *values], False)
    if type_ == I16:
        text = "atom.cas.b16 $0, [$1], $2, $3;"
        return call_ptx(builder, "numbajit_swap_16", text, I16, [pointer, *values], pure=False)
    address = builder.bitcast(pointer, type_.as_pointer())
    if name == "cas":
        return builder.extract_value(builder.cmpxchg(address, *values, "monotonic", "monotonic"), 0)
    if dtype.kind == "f" or name in ("inc", "dec"):
        suffix = f"f{dtype.bits}.p0f{dtype.bits}" if dtype.kind == "f" else "32.p0i32"
        function = f"llvm.nvvm.atomic.load.{name}.{suffix}"
        return call_external(builder, function, type_, [address, *values])
    prefix = "u" if name in ("min", "max") and dtype.kind == "u" else ""
    return builder.atomic_rmw(prefix + name, address, *values, "monotonic")


def _accumulate(context: Any, builder: Any, step: Operation, pointer: Any, value: Any) -> None:
    dtype = step.operands[1].type
    suffix = f"{'f' if dtype.kind == 'f' else 'u'}{dtype.bits}"
    text = f"{{ .reg .u64 at; cvta.to.global.u64 at, $0; red.global.add.{suffix} [at], $1; }}"
    call_ptx(builder, f"numbajit_accumulate_{suffix}", text, _VOID, [pointer, value], pure=False)


def _add_pair(context: Any, builder: Any, step: Operation, *values: Any) -> Any:
    add = f"atom.global.add.noftz.{step.name.removeprefix('add_')} $0, [at], $2;"
    text = f"{{ .reg .u64 at; cvta.to.global.u64 at, $1; {add} }}"
    return call_ptx(builder, f"numbajit_{step.name}", text, I32, values, pure=False)


def _fault_record(builder: Any) -> Any:
    if not hasattr(builder, "unit"):
        raise error(TypeError, "Only numbajit's own kernels can wait for the whole grid.")
    return builder.bitcast(builder.function.args[-1], BYTES)


def _grid_barrier(context: Any, builder: Any, step: Operation, blocks: Any) -> None:
    operands = [_fault_record(builder), blocks]
    call_ptx(builder, GRID_BARRIER, _WAIT_FOR_BLOCKS, I64, operands, pure=False)


def _cluster_barrier(context: Any, builder: Any, step: Operation) -> None:
    text = f"barrier.{step.name.replace('_', '.')};"
    call_ptx(builder, f"numbajit_{step.name}", text, _VOID, [], pure=False)


def _exit_on_fault(context: Any, builder: Any, step: Operation) -> None:
    fault = builder.load(builder.bitcast(_fault_record(builder), I64.as_pointer()))
    with builder.if_then(builder.icmp_unsigned("!=", fault, I64(0))):
        builder.ret_void()


def _fail_assertion(context: Any, builder: Any, step: Operation) -> None:
    texts = b"index out of bounds\0", b"numbajit\0"
    message, place = (instructions.constant_bytes(builder, text) for text in texts)
    call_external(
        builder, "__assertfail", _VOID, [message, place, I32(0), place, I64(1)], "noreturn"
    )


def _shared_address(context: Any, builder: Any, step: Operation, pointer: Any) -> Any:
    shared = builder.addrspacecast(pointer, I8.as_pointer(instructions.SHARED_SPACE))
    return builder.ptrtoint(shared, I32)


def _ptx(context: Any, builder: Any, step: Operation, *values: Any) -> list[Any]:
    """The text numbers the results and then the operands. A byte travels in a 16-bit register."""
    operands = [
        instructions.resize(builder, value, I16, each.type.kind == "i")
        if value.type == I8
        else value
        for value, each in zip(values, step.operands, strict=True)
    ]
    types = [llvm_type(result.type) for result in step.results]
    held = [I16 if type_ == I8 else type_ for type_ in types] or [_VOID]
    result = ir.LiteralStructType(held) if len(held) > 1 else held[0]
    signature = ir.FunctionType(result, [value.type for value in operands])
    text, pure, tied, _ = step.attribute
    constraints = instructions.constraint_of(signature, pure).split(",")
    constraints[len(types) : len(types) + tied] = map(str, range(tied))
    quoted = text.replace("\\", "\\5C").replace('"', "\\22")
    assembly = ir.InlineAsm(signature, quoted, ",".join(constraints), not pure)
    made = builder.call(assembly, operands, attrs=["readnone" if pure else "convergent"])
    return [
        builder.trunc(builder.extract_value(made, number) if len(held) > 1 else made, type_)
        for number, type_ in enumerate(types)
    ]


# Each takes Numba's target context, an IR builder, the operation and its operands' values.
LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys([*MATH, "ldexp"], _math),
    **dict.fromkeys(SHUFFLES, _shuffle),
    **{name: _atomic for name in SIGNATURES if name.startswith("atomic_")},
    **{name: _cluster_barrier for name in SIGNATURES if name.startswith("cluster_")},
    **dict.fromkeys(("minimum", "maximum"), _extreme),
    "exp2_ftz": _exp2_ftz,
    "libdevice": lambda _, builder, step, *values: call_external(
        builder, f"__nv_{step.attribute}", llvm_type(step.results[0].type), values
    ),
    "derived": lambda _, builder, step, value, *inputs: value,
    "unassigned": lambda _, builder, step: llvm_type(step.results[0].type)(None),
    "popcount": lambda _, builder, step, x: builder.ctpop(x),
    "pack": lambda _, builder, step, *parts: instructions.pack(builder, parts, I32),
    "unpack": lambda _, builder, step, word: instructions.unpack(
        builder, word, step.results[0].type, len(step.results)
    ),
    "multiply_high": _multiply_high,
    "register": lambda _, builder, step: instructions.special_register(builder, step.attribute),
    "ballot": _nvvm("vote.ballot.sync", I32),
    "warp_barrier": _nvvm("bar.warp.sync"),
    "block_barrier": _nvvm("barrier0"),
    "fence": _nvvm("membar.gl"),
    "grid_barrier": _grid_barrier,
    "fail_assertion": _fail_assertion,
    "accumulate": _accumulate,
    **dict.fromkeys(("add_f16x2", "add_bf16x2"), _add_pair),
    "exit_on_fault": _exit_on_fault,
    "clock": lambda _, builder, step: call_ptx(
        builder, "numbajit_clock", "mov.u64 $0, %clock64;", I64, [], pure=False
    ),
    "dynamic_shared_size": lambda _, builder, step: instructions.dynamic_shared_size(builder),
    "allocate": lambda _, builder, step: instructions.allocate(
        builder, step.results[0].type, *step.attribute
    ),
    "constant": lambda _, builder, step: instructions.constant_bytes(builder, step.attribute),
    "to_generic": lambda _, builder, step, pointer: pointer,
    "to_address": lambda _, builder, step, pointer: builder.ptrtoint(pointer, I64),
    "to_shared_address": _shared_address,
    "to_cluster_block": lambda _, builder, step, *values: call_ptx(
        builder, "numbajit_to_cluster_block", "mapa.u64 $0, $1, $2;", BYTES, values
    ),
    "from_address": lambda _, builder, step, address: builder.inttoptr(address, BYTES),
    "ptx": _ptx,
}
