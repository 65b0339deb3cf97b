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
_CONVERSIONS = {"int": ("fptosi", "i32"), "ll": ("fptosi", "i64"), "ull": ("fptoui", "i64")}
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
        for name, (operation, result) in _CONVERSIONS.items():
            table[f"__nv_{type_}2{name}_rz"] = (
                result,
                [type_],
                f"llvm.{operation}.sat.{result}.{short}",
            )
    return table


_FORWARDS = _forwards()


def definitions(names: Iterable[str]) -> str:
    """A module that defines those of `names` that have a counterpart here."""
    lines = {}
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
