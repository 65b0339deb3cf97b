"""LLVM IR for the graph's conversions, divisions, shifts and memory accesses.

Each gives the same result on both back ends, including where LLVM would leave it undefined.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from numbajit import dtypes
from numbajit.compiler.ir import float8
from numbajit.compiler.ir.operations import PointerType
from numbajit.dtypes import DType, Float8Type
from numbajit.errors import error

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()
BYTES = I8.as_pointer()
WIDEST_ACCESS = 16
SHARED_SPACE = 3
# The first compute capability that rounds to bfloat16, and whose min and max can keep a NaN.
AMPERE = 8, 0
_DYNAMIC_SYMBOL = "numbajit_dynamic_shared"
_REGISTERS = {ir.IntType(1): "b", I16: "h", I32: "r", I64: "l", FLOAT: "f", DOUBLE: "d", BYTES: "l"}
# Tables become text for LLVM and NVVM, at a great cost in time and memory.
_MOST_TABLE_BYTES = 16 << 20


def llvm_type(type_: DType | PointerType) -> ir.Type:
    """How a value is held in a register. Every pointer is generic, and NVVM infers its space."""
    if isinstance(type_, PointerType):
        return BYTES
    if type_.kind == "f" and not type_.is_narrow_float:
        return FLOAT if type_.itemsize == 4 else DOUBLE
    return ir.IntType(1 if type_.kind == "b" else type_.bits)


def call_external(
    builder: Any, name: str, result: ir.Type, arguments: Sequence[Any], *attributes: str
) -> Any:
    """Call a function that each back end resolves: an NVVM intrinsic, or one from libdevice."""
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = ir.Function(builder.module, signature, name)
        for attribute in attributes:
            function.attributes.add(attribute)
    return builder.call(function, arguments)


def call_ptx(
    builder: Any, name: str, text: str, result: ir.Type, arguments: Sequence[Any], pure: bool = True
) -> Any:
    """Run a PTX snippet, through a weak function that the CPU back end replaces by `name`."""
    if name not in builder.module.globals:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = ir.Function(builder.module, signature, name)
        function.linkage = "linkonce_odr"
        function.attributes.add("alwaysinline")
        body = ir.IRBuilder(function.append_basic_block())
        made = body.asm(signature, text, constraint_of(signature, pure), function.args, not pure)
        body.ret_void() if result == ir.VoidType() else body.ret(made)
    return call_external(builder, name, result, arguments)


def constraint_of(signature: ir.FunctionType, pure: bool) -> str:
    """The kinds of register that inline PTX holds its results and its arguments in."""
    result = signature.return_type
    results = getattr(result, "elements", [] if result == ir.VoidType() else [result])
    outputs = [f"={_REGISTERS[type_]}" for type_ in results]
    inputs = [_REGISTERS[type_] for type_ in signature.args]
    return ",".join([*outputs, *inputs, *([] if pure else ["~{memory}"])])


def special_register(builder: Any, name: str) -> Any:
    return call_external(builder, f"llvm.nvvm.read.ptx.sreg.{name}", I32, [])


def constant_bytes(builder: Any, contents: bytes) -> Any:
    # Bytes remember their own hash, so a table that is used many times is digested once.
    names = vars(builder.module).setdefault("table_names", {})
    if (name := names.get(contents)) is None:
        if (size := sum(map(len, (contents, *names)))) > _MOST_TABLE_BYTES:
            raise error(
                ValueError,
                f"The arrays that this kernel reads from outside take {size} bytes, and the limit "
                f"is {_MOST_TABLE_BYTES}. Pass large arrays as arguments.",
            )
        name = names[contents] = f"numbajit_table_{hashlib.sha256(contents).hexdigest()[:32]}"
    if (table := builder.module.globals.get(name)) is None:
        type_ = ir.ArrayType(I8, len(contents) or 1)
        table = ir.GlobalVariable(builder.module, type_, name)
        table.initializer = type_(bytearray(contents or b"\0"))
        table.linkage, table.global_constant, table.align = "internal", True, WIDEST_ACCESS
    return builder.bitcast(table, BYTES)


def allocate(
    builder: Any, space: PointerType, dtype: DType, count: int | None, alignment: int
) -> Any:
    """A pointer to new memory, or for a count of None to the dynamic shared memory."""
    if space is PointerType.LOCAL:
        # Numba's alloca_once would zero it in one store, on which LLVM spends quadratic time.
        with builder.goto_entry_block():
            slot = builder.alloca(ir.ArrayType(_element_type(dtype), count))
        slot.align = WIDEST_ACCESS
        return builder.bitcast(slot, BYTES)
    module = builder.module
    name = _DYNAMIC_SYMBOL if count is None else module.get_unique_name("numbajit_shared")
    if (variable := module.globals.get(name)) is None:
        type_ = ir.ArrayType(I8, 0 if count is None else count * dtype.itemsize or 1)
        variable = ir.GlobalVariable(module, type_, name, SHARED_SPACE)
        if count is not None:
            variable.linkage, variable.initializer = "internal", type_(ir.Undefined)
    variable.align = max(variable.align or WIDEST_ACCESS, alignment)
    return builder.addrspacecast(variable, BYTES)


def dynamic_shared_size(builder: Any) -> Any:
    text = "mov.u32 $0, %dynamic_smem_size;"
    return call_ptx(builder, "numbajit_dynamic_shared_size", text, I32, [])


def resize(builder: Any, value: Any, type_: ir.IntType, signed: bool) -> Any:
    if value.type.width >= type_.width:
        return builder.trunc(value, type_)
    return builder.sext(value, type_) if signed else builder.zext(value, type_)


def convert(builder: Any, value: Any, source: DType, target: DType) -> Any:
    if source is target:
        return value
    if isinstance(source, Float8Type):
        return _from_float8(builder, value, source, target)
    if isinstance(target, Float8Type):
        return _to_float8(builder, value, source, target)
    if source.is_half:
        return convert(builder, _from_half(builder, value, source), dtypes.float32, target)
    if target.is_half:
        return _to_half(builder, value, source, target)
    type_, signed = llvm_type(target), source.kind == "i"
    if target.kind == "b":
        compare = builder.fcmp_unordered if source.kind == "f" else builder.icmp_unsigned
        return compare("!=", value, value.type(0))
    if source.kind != "f":
        if target.kind != "f":
            return resize(builder, value, type_, signed)
        return builder.sitofp(value, type_) if signed else builder.uitofp(value, type_)
    if target.kind == "f":
        return builder.fpext(value, type_) if type_ == DOUBLE else builder.fptrunc(value, type_)
    return _float_to_integer(builder, value, target)


def _float_to_integer(builder: Any, value: Any, target: DType) -> Any:
    """Truncate, saturating at 32 bits or more; a narrower type keeps the low bits. NaN gives 0."""
    prefix = "__nv_float2" if value.type == FLOAT else "__nv_double2"
    wide = I64 if target.itemsize == 8 or target is dtypes.uint32 else I32
    if (value.type, wide) == (FLOAT, I32) and builder.capability >= AMPERE:
        # Of the conversions, only this one gives 0 for NaN by itself.
        word = call_ptx(builder, "numbajit_float_to_int", "cvt.rzi.s32.f32 $0, $1;", I32, [value])
        return builder.trunc(word, llvm_type(target))
    result = call_external(builder, prefix + ("ll_rz" if wide == I64 else "int_rz"), wide, [value])
    if target is dtypes.uint64:
        unsigned = call_external(builder, prefix + "ull_rz", I64, [value])
        result = builder.select(builder.fcmp_ordered("<", value, value.type(0)), result, unsigned)
    result = builder.trunc(result, llvm_type(target))
    return builder.select(builder.fcmp_unordered("uno", value, value), result.type(0), result)


def _from_half(builder: Any, value: Any, source: DType) -> Any:
    if source is dtypes.bfloat16:
        return builder.bitcast(builder.shl(builder.zext(value, I32), I32(16)), FLOAT)
    return call_ptx(builder, "numbajit_half_to_float", "cvt.f32.f16 $0, $1;", FLOAT, [value])


def _to_half(builder: Any, value: Any, source: DType, target: DType) -> Any:
    if target is dtypes.float16 and source is dtypes.float64:  # rounded once, as NumPy does
        return call_ptx(builder, "numbajit_double_to_half", "cvt.rn.f16.f64 $0, $1;", I16, [value])
    single = convert(builder, value, source, dtypes.float32)
    if target is dtypes.float16:
        return call_ptx(builder, "numbajit_float_to_half", "cvt.rn.f16.f32 $0, $1;", I16, [single])
    if builder.capability >= AMPERE:
        made = builder.trunc(builder.lshr(_to_bfloats(builder, FLOAT(0), single), I32(16)), I16)
        made.rounded_from = single  # so that a store can round neighbours at once
        return made
    bits = builder.bitcast(single, I32)
    odd = builder.and_(builder.lshr(bits, I32(16)), I32(1))
    rounded = builder.lshr(builder.add(builder.add(bits, I32(0x7FFF)), odd), I32(16))
    is_nan = builder.fcmp_unordered("uno", single, single)
    return builder.trunc(builder.select(is_nan, I32(0x7FC0), rounded), I16)


def _to_bfloats(builder: Any, low: Any, high: Any) -> Any:
    """The instruction for a pair has four times the throughput of the one for a single value."""
    return call_ptx(builder, "numbajit_bfloats", "cvt.rn.bf16x2.f32 $0, $2, $1;", I32, [low, high])


def _from_float8(builder: Any, value: Any, source: Float8Type, target: DType) -> Any:
    half, factor = float8.as_float16(builder, value, source)
    single = _from_half(builder, half, dtypes.float16)
    single = builder.fmul(single, FLOAT(factor)) if factor != 1 else single
    # A GPU's conversions drop a NaN's sign, so the NaN is made in the last type that can hold it.
    held = target if target.is_half else dtypes.float32
    bits = ir.IntType(held.bits)
    quiet = {dtypes.float16: 0x7E00, dtypes.bfloat16: 0x7FC0}.get(held, 0x7FC00000)
    sign = builder.and_(builder.sext(value, bits), bits(-1 << held.bits - 1))
    nan = builder.bitcast(builder.or_(sign, bits(quiet)), llvm_type(held))
    number = convert(builder, single, dtypes.float32, held)
    number = builder.select(float8.is_nan(builder, value, source), nan, number)
    return convert(builder, number, held, target)


def _to_float8(builder: Any, value: Any, source: DType, target: Float8Type) -> Any:
    if source is dtypes.float64:
        single = float8.rounded_to_odd(builder, value)
    else:
        single = convert(builder, value, source, dtypes.float32)
    if source is dtypes.float16:  # as a GPU has dropped a NaN's sign
        sign = builder.and_(builder.sext(value, I32), I32(-1 << 31))
        single = builder.bitcast(builder.or_(builder.bitcast(single, I32), sign), FLOAT)
    if builder.capability < float8.ADA:
        return float8.rounded_in_software(builder, single, target)
    made = float8.rounded_in_hardware(builder, call_ptx, [single], target)
    made.rounded_from, made.rounded_to = single, target
    return made


def divide(builder: Any, name: str, x: Any, y: Any, signed: bool) -> Any:
    """Floor division or its remainder. A zero divisor gives 0, and the least value // -1 wraps."""
    zero, one = x.type(0), x.type(1)
    is_zero = builder.icmp_unsigned("==", y, zero)
    if not signed:
        safe = builder.select(is_zero, one, y)
        if name == "mod":
            return builder.urem(x, safe)
        return builder.select(is_zero, zero, builder.udiv(x, safe))
    traps = builder.or_(is_zero, builder.icmp_signed("==", y, x.type(-1)))
    safe = builder.select(traps, one, y)
    remainder = builder.srem(x, safe)
    rounds_down = builder.and_(
        builder.icmp_signed("!=", remainder, zero),
        builder.icmp_signed("<", builder.xor(remainder, y), zero),
    )
    if name == "mod":
        return builder.select(rounds_down, builder.add(remainder, y), remainder)
    quotient = builder.sub(builder.sdiv(x, safe), builder.zext(rounds_down, x.type))
    return builder.select(traps, builder.mul(x, y), quotient)


def shift(builder: Any, name: str, x: Any, count: Any, signed: bool) -> Any:
    """A shift by a negative count, or by the width or more, moves every bit out."""
    last = x.type(x.type.width - 1)
    within = builder.icmp_unsigned("<=", count, last)
    count = builder.select(within, count, last)
    if name == "shr" and signed:
        return builder.ashr(x, count)
    shifted = builder.shl(x, count) if name == "shl" else builder.lshr(x, count)
    return builder.select(within, shifted, x.type(0))


def stored_type(dtype: DType) -> ir.Type:
    return I8 if dtype.kind == "b" else llvm_type(dtype)


def _element_type(dtype: DType) -> ir.Type:
    if dtype.kind == "V":
        return ir.ArrayType(I8, dtype.itemsize)
    return ir.ArrayType(stored_type(dtype.real), 2) if dtype.kind == "c" else stored_type(dtype)


def advance(builder: Any, pointer: Any, offset: Any, dtype: DType) -> Any:
    typed = builder.bitcast(pointer, _element_type(dtype).as_pointer())
    return builder.bitcast(builder.gep(typed, [builder.sext(offset, I64)], inbounds=True), BYTES)


def _words(dtype: DType, count: int) -> tuple[ir.Type, int, int]:
    """How one access holds `count` elements: a word type, how many words, and elements in each.

    NVVM splits vectors of narrow types, so those travel in 32-bit words.
    """
    if dtype.itemsize >= 4 or count == 1:
        return stored_type(dtype), count, 1
    per_word = min(count, 4 // dtype.itemsize)
    return ir.IntType(per_word * dtype.bits), count // per_word, per_word


def _accesses(builder: Any, pointer: Any, dtype: DType, count: int, aligned: bool) -> Any:
    """Split a run of elements into accesses: (typed pointer, elements, alignment) for each."""
    each = min(count, WIDEST_ACCESS // dtype.itemsize) if aligned else 1
    word, words, _ = _words(dtype, each)
    typed = builder.bitcast(
        pointer, (ir.VectorType(word, words) if words > 1 else word).as_pointer()
    )
    for number in range(count // each):
        address = builder.gep(typed, [I64(number)], inbounds=True) if number else typed
        yield address, each, each * dtype.itemsize


def load(builder: Any, pointer: Any, dtype: DType, count: int, aligned: bool) -> list[Any]:
    values = []
    for address, each, alignment in _accesses(builder, pointer, dtype, count, aligned):
        _, words, per_word = _words(dtype, each)
        loaded = builder.load(address, align=alignment)
        for number in range(words):
            word = builder.extract_element(loaded, I32(number)) if words > 1 else loaded
            values += [word] if per_word == 1 else unpack(builder, word, dtype, per_word)
    return [builder.icmp_unsigned("!=", v, I8(0)) for v in values] if dtype.kind == "b" else values


def unpack(builder: Any, word: Any, dtype: DType, count: int) -> list[Any]:
    shifted = (builder.lshr(word, word.type(number * dtype.bits)) for number in range(count))
    return [builder.trunc(part, stored_type(dtype)) for part in shifted]


def pack(builder: Any, parts: Sequence[Any], word_type: ir.Type) -> Any:
    if len(parts) > 1 and all(hasattr(part, "rounded_from") for part in parts):
        singles = [part.rounded_from for part in parts]
        if parts[0].type == I16:
            return _to_bfloats(builder, *singles)
        if len(targets := {part.rounded_to for part in parts}) == 1:
            return float8.rounded_in_hardware(builder, call_ptx, singles, *targets)
    word = parts[0]
    for position, part in enumerate(parts[1:], start=1):
        shifted = builder.shl(builder.zext(part, word_type), word_type(position * part.type.width))
        word = builder.or_(builder.zext(word, word_type), shifted)
    return word


def store(builder: Any, pointer: Any, dtype: DType, values: Sequence[Any], aligned: bool) -> None:
    remaining = iter([builder.zext(value, I8) for value in values] if dtype.kind == "b" else values)
    for address, each, alignment in _accesses(builder, pointer, dtype, len(values), aligned):
        word_type, words, per_word = _words(dtype, each)
        packed = address.type.pointee(ir.Undefined)
        for number in range(words):
            word = pack(builder, [next(remaining) for _ in range(per_word)], word_type)
            packed = builder.insert_element(packed, word, I32(number)) if words > 1 else word
        builder.store(packed, address, align=alignment)
