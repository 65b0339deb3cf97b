"""Defines libdevice's functions by LLVM's intrinsics and the C math library."""

from __future__ import annotations

from collections.abc import Iterable

from numbajit.compiler.ir.operations import MATH

# These are instructions, which LLVM can vectorise.
_INTRINSICS = ("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign", "fma")
# LLVM would turn some calls of fmod into an instruction that assumes there is no NaN, and
# pow(8, x) into exp2(3 * x), which rounds the exponent.
_NEVER_REWRITTEN = ("fmod", "fmodf", "pow", "powf")
# The integer parameters that come before the double.
_BESSEL = {"j0": 0, "j1": 0, "jn": 1, "y0": 0, "y1": 0, "yn": 1}
_FLOATS = {"f": ("float", "f32"), "": ("double", "f64")}
_CONVERSIONS = {"int": ("fptosi", 32), "ll": ("fptosi", 64), "ull": ("fptoui", 64)}
# When the result of copysign becomes a float16, LLVM narrows the sign's source straight to that
# type. From a double, that calls a routine that is not linked. So the sign goes through an integer.
_AS_FLOAT = "%odd = or i32 %word, 1  %sign = sitofp i32 %odd to float"
_OPAQUE_SIGNS = {
    "llvm.copysign.f32": (
        f"%word = bitcast float %x1 to i32  {_AS_FLOAT}",
        "float %x0, float %sign",
    ),
    "llvm.copysign.f64": (
        "%bits = bitcast double %x1 to i64  %high = lshr i64 %bits, 32  "
        f"%word = trunc i64 %high to i32  {_AS_FLOAT}  %wide = fpext float %sign to double",
        "double %x0, double %wide",
    ),
}


def in_libm(name: str) -> bool:
    return name in MATH or name in _BESSEL or name.removesuffix("f") in (*MATH, "ldexp")


def _forwards() -> dict[str, tuple[str, list[str], str]]:
    """For each of libdevice's names: its result, its parameters, and what it calls."""
    table = {
        f"__nv_{name}": ("double", [*["i32"] * orders, "double"], name)
        for name, orders in _BESSEL.items()
    }
    for suffix, (type_, short) in _FLOATS.items():
        for name in MATH:
            callee = f"llvm.{name}.{short}" if name in _INTRINSICS else name + suffix
            entry = type_, [type_] * MATH[name], callee
            table[f"__nv_{name}{suffix}"] = table[f"__nv_fast_{name}{suffix}"] = entry
        table[f"__nv_ldexp{suffix}"] = type_, [type_, "i32"], f"ldexp{suffix}"
    return table


def _conversion(name: str, real: str, operation: str, bits: int) -> str:
    """It saturates, and gives 0 for NaN. LLVM's own intrinsic for that takes a lane at a time."""
    low, high = (-1 << bits - 1, 1 << bits - 1) if operation == "fptosi" else (0, 1 << bits)
    whole = f"i{bits}"
    return f"""define {whole} @{name}({real} %x) {{
  %is_low = fcmp ole {real} %x, {low}.0
  %is_high = fcmp oge {real} %x, {high}.0
  %is_nan = fcmp uno {real} %x, %x
  %within = {operation} {real} %x to {whole}
  %raised = select i1 %is_low, {whole} {low}, {whole} %within
  %bounded = select i1 %is_high, {whole} {high - 1}, {whole} %raised
  %result = select i1 %is_nan, {whole} 0, {whole} %bounded
  ret {whole} %result
}}"""


_FORWARDS = _forwards()
_TO_INTEGERS = {
    f"__nv_{real}2{name}_rz": (real, *rest)
    for real, _ in _FLOATS.values()
    for name, rest in _CONVERSIONS.items()
}


def definitions(names: Iterable[str]) -> str:
    """A module that defines those of `names` that have a counterpart here."""
    lines = {n: _conversion(n, *_TO_INTEGERS[n]) for n in sorted(_TO_INTEGERS.keys() & names)}
    for name in sorted(_FORWARDS.keys() & names):
        result, types, callee = _FORWARDS[name]
        parameters = ", ".join(f"{type_} %x{number}" for number, type_ in enumerate(types))
        attributes = "nounwind memory(none)" + " nobuiltin" * (callee in _NEVER_REWRITTEN)
        lines[callee] = f"declare {result} @{callee}({', '.join(types)}) {attributes}"
        setup, arguments = _OPAQUE_SIGNS.get(callee, ("", parameters))
        lines[name] = (
            f"define {result} @{name}({parameters}) "
            f"{{ {setup} %result = call {result} @{callee}({arguments})  ret {result} %result }}"
        )
    return "\n".join(lines.values())
