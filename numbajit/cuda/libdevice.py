"""libdevice's functions, with the types that Numba gives them. They run on the CPU too.

A type is `d` or `f` for float64 or float32, and `l`, `i` or `h` for int64, int32 or int16. As in
Numba, an unsigned value travels as the signed one with its bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numbajit.errors import caller, error
from numbajit.primitives.casts import float32, float64, int32
from numbajit.primitives.libdevice import call_libdevice
from numbajit.primitives.numba_calls import sine_and_cosine

_Function = Callable[..., Any]


def _function(name: str, parameters: str, result: str) -> _Function:
    def function(*values: Any) -> Any:
        return call_libdevice(name, parameters, result, values)

    function.__name__ = function.__qualname__ = name
    return function


def _precisions(name: str, parameters: str, result: str) -> list[_Function]:
    """The function of float64s, and that of float32s."""
    narrow = (types.replace("d", "f") for types in (parameters, result))
    return [_function(name, parameters, result), _function(f"{name}f", *narrow)]


def _roundings(name: str, parameters: str, result: str) -> list[_Function]:
    """Rounding down, to the nearest, up, and towards zero."""
    return [_function(f"{name}_r{mode}", parameters, result) for mode in "dnuz"]


def _pair(first: _Function, second: _Function) -> _Function:
    return lambda x: (first(x), second(x))


def _sincos(dtype: Any) -> _Function:
    return lambda x: sine_and_cosine(dtype(x))


def _frexp(dtype: Any) -> _Function:
    return lambda x: (math.frexp(dtype(x))[0], int32(math.frexp(dtype(x))[1]))


def _modf(dtype: Any) -> _Function:
    return lambda x: math.modf(dtype(x))


acos, acosf = _precisions("acos", "d", "d")
acosh, acoshf = _precisions("acosh", "d", "d")
asin, asinf = _precisions("asin", "d", "d")
asinh, asinhf = _precisions("asinh", "d", "d")
atan, atanf = _precisions("atan", "d", "d")
atan2, atan2f = _precisions("atan2", "dd", "d")
atanh, atanhf = _precisions("atanh", "d", "d")
cbrt, cbrtf = _precisions("cbrt", "d", "d")
ceil, ceilf = _precisions("ceil", "d", "d")
copysign, copysignf = _precisions("copysign", "dd", "d")
cos, cosf = _precisions("cos", "d", "d")
cosh, coshf = _precisions("cosh", "d", "d")
cospi, cospif = _precisions("cospi", "d", "d")
cyl_bessel_i0, cyl_bessel_i0f = _precisions("cyl_bessel_i0", "d", "d")
cyl_bessel_i1, cyl_bessel_i1f = _precisions("cyl_bessel_i1", "d", "d")
erf, erff = _precisions("erf", "d", "d")
erfc, erfcf = _precisions("erfc", "d", "d")
erfcinv, erfcinvf = _precisions("erfcinv", "d", "d")
erfcx, erfcxf = _precisions("erfcx", "d", "d")
erfinv, erfinvf = _precisions("erfinv", "d", "d")
exp, expf = _precisions("exp", "d", "d")
exp10, exp10f = _precisions("exp10", "d", "d")
exp2, exp2f = _precisions("exp2", "d", "d")
expm1, expm1f = _precisions("expm1", "d", "d")
fabs, fabsf = _precisions("fabs", "d", "d")
fdim, fdimf = _precisions("fdim", "dd", "d")
floor, floorf = _precisions("floor", "d", "d")
fma, fmaf = _precisions("fma", "ddd", "d")
fmax, fmaxf = _precisions("fmax", "dd", "d")
fmin, fminf = _precisions("fmin", "dd", "d")
fmod, fmodf = _precisions("fmod", "dd", "d")
hypot, hypotf = _precisions("hypot", "dd", "d")
ilogb, ilogbf = _precisions("ilogb", "d", "i")
j0, j0f = _precisions("j0", "d", "d")
j1, j1f = _precisions("j1", "d", "d")
jn, jnf = _precisions("jn", "id", "d")
ldexp, ldexpf = _precisions("ldexp", "di", "d")
lgamma, lgammaf = _precisions("lgamma", "d", "d")
llrint, llrintf = _precisions("llrint", "d", "l")
llround, llroundf = _precisions("llround", "d", "l")
log, logf = _precisions("log", "d", "d")
log10, log10f = _precisions("log10", "d", "d")
log1p, log1pf = _precisions("log1p", "d", "d")
log2, log2f = _precisions("log2", "d", "d")
logb, logbf = _precisions("logb", "d", "d")
nearbyint, nearbyintf = _precisions("nearbyint", "d", "d")
nextafter, nextafterf = _precisions("nextafter", "dd", "d")
normcdf, normcdff = _precisions("normcdf", "d", "d")
normcdfinv, normcdfinvf = _precisions("normcdfinv", "d", "d")
pow, powf = _precisions("pow", "dd", "d")
powi, powif = _precisions("powi", "di", "d")
rcbrt, rcbrtf = _precisions("rcbrt", "d", "d")
remainder, remainderf = _precisions("remainder", "dd", "d")
rint, rintf = _precisions("rint", "d", "d")
round, roundf = _precisions("round", "d", "d")
rsqrt, rsqrtf = _precisions("rsqrt", "d", "d")
scalbn, scalbnf = _precisions("scalbn", "di", "d")
sin, sinf = _precisions("sin", "d", "d")
sinh, sinhf = _precisions("sinh", "d", "d")
sinpi, sinpif = _precisions("sinpi", "d", "d")
sqrt, sqrtf = _precisions("sqrt", "d", "d")
tan, tanf = _precisions("tan", "d", "d")
tanh, tanhf = _precisions("tanh", "d", "d")
tgamma, tgammaf = _precisions("tgamma", "d", "d")
trunc, truncf = _precisions("trunc", "d", "d")
y0, y0f = _precisions("y0", "d", "d")
y1, y1f = _precisions("y1", "d", "d")
yn, ynf = _precisions("yn", "id", "d")

dadd_rd, dadd_rn, dadd_ru, dadd_rz = _roundings("dadd", "dd", "d")
ddiv_rd, ddiv_rn, ddiv_ru, ddiv_rz = _roundings("ddiv", "dd", "d")
dmul_rd, dmul_rn, dmul_ru, dmul_rz = _roundings("dmul", "dd", "d")
double2float_rd, double2float_rn, double2float_ru, double2float_rz = _roundings(
    "double2float", "d", "f"
)
double2int_rd, double2int_rn, double2int_ru, double2int_rz = _roundings("double2int", "d", "i")
double2ll_rd, double2ll_rn, double2ll_ru, double2ll_rz = _roundings("double2ll", "d", "l")
double2uint_rd, double2uint_rn, double2uint_ru, double2uint_rz = _roundings("double2uint", "d", "i")
double2ull_rd, double2ull_rn, double2ull_ru, double2ull_rz = _roundings("double2ull", "d", "l")
drcp_rd, drcp_rn, drcp_ru, drcp_rz = _roundings("drcp", "d", "d")
dsqrt_rd, dsqrt_rn, dsqrt_ru, dsqrt_rz = _roundings("dsqrt", "d", "d")
fadd_rd, fadd_rn, fadd_ru, fadd_rz = _roundings("fadd", "ff", "f")
fdiv_rd, fdiv_rn, fdiv_ru, fdiv_rz = _roundings("fdiv", "ff", "f")
float2int_rd, float2int_rn, float2int_ru, float2int_rz = _roundings("float2int", "f", "i")
float2ll_rd, float2ll_rn, float2ll_ru, float2ll_rz = _roundings("float2ll", "f", "l")
float2uint_rd, float2uint_rn, float2uint_ru, float2uint_rz = _roundings("float2uint", "f", "i")
float2ull_rd, float2ull_rn, float2ull_ru, float2ull_rz = _roundings("float2ull", "f", "l")
fmul_rd, fmul_rn, fmul_ru, fmul_rz = _roundings("fmul", "ff", "f")
frcp_rd, frcp_rn, frcp_ru, frcp_rz = _roundings("frcp", "f", "f")
fsqrt_rd, fsqrt_rn, fsqrt_ru, fsqrt_rz = _roundings("fsqrt", "f", "f")
fsub_rd, fsub_rn, fsub_ru, fsub_rz = _roundings("fsub", "ff", "f")
int2float_rd, int2float_rn, int2float_ru, int2float_rz = _roundings("int2float", "i", "f")
ll2double_rd, ll2double_rn, ll2double_ru, ll2double_rz = _roundings("ll2double", "l", "d")
ll2float_rd, ll2float_rn, ll2float_ru, ll2float_rz = _roundings("ll2float", "l", "f")
uint2float_rd, uint2float_rn, uint2float_ru, uint2float_rz = _roundings("uint2float", "i", "f")
ull2double_rd, ull2double_rn, ull2double_ru, ull2double_rz = _roundings("ull2double", "l", "d")
ull2float_rd, ull2float_rn, ull2float_ru, ull2float_rz = _roundings("ull2float", "l", "f")

abs = _function("abs", "i", "i")
brev = _function("brev", "i", "i")
brevll = _function("brevll", "l", "l")
byte_perm = _function("byte_perm", "iii", "i")
clz = _function("clz", "i", "i")
clzll = _function("clzll", "l", "i")
double2hiint = _function("double2hiint", "d", "i")
double2loint = _function("double2loint", "d", "i")
double_as_longlong = _function("double_as_longlong", "d", "l")
fast_cosf = _function("fast_cosf", "f", "f")
fast_exp10f = _function("fast_exp10f", "f", "f")
fast_expf = _function("fast_expf", "f", "f")
fast_fdividef = _function("fast_fdividef", "ff", "f")
fast_log10f = _function("fast_log10f", "f", "f")
fast_log2f = _function("fast_log2f", "f", "f")
fast_logf = _function("fast_logf", "f", "f")
fast_powf = _function("fast_powf", "ff", "f")
fast_sinf = _function("fast_sinf", "f", "f")
fast_tanf = _function("fast_tanf", "f", "f")
ffs = _function("ffs", "i", "i")
ffsll = _function("ffsll", "l", "i")
finitef = _function("finitef", "f", "i")
float2half_rn = _function("float2half_rn", "f", "h")
float_as_int = _function("float_as_int", "f", "i")
fma_rn = _function("fma_rn", "ddd", "d")
fmaf_rn = _function("fmaf_rn", "fff", "f")
frsqrt_rn = _function("frsqrt_rn", "f", "f")
hadd = _function("hadd", "ii", "i")
half2float = _function("half2float", "h", "f")
hiloint2double = _function("hiloint2double", "ii", "d")
int2double_rn = _function("int2double_rn", "i", "d")
int_as_float = _function("int_as_float", "i", "f")
isfinited = _function("isfinited", "d", "i")
isinfd = _function("isinfd", "d", "i")
isinff = _function("isinff", "f", "i")
isnand = _function("isnand", "d", "i")
isnanf = _function("isnanf", "f", "i")
llabs = _function("llabs", "l", "l")
llmax = _function("llmax", "ll", "l")
llmin = _function("llmin", "ll", "l")
longlong_as_double = _function("longlong_as_double", "l", "d")
max = _function("max", "ii", "i")
min = _function("min", "ii", "i")
mul24 = _function("mul24", "ii", "i")
mul64hi = _function("mul64hi", "ll", "l")
mulhi = _function("mulhi", "ii", "i")
popc = _function("popc", "i", "i")
popcll = _function("popcll", "l", "i")
rhadd = _function("rhadd", "ii", "i")
sad = _function("sad", "iii", "i")
saturatef = _function("saturatef", "f", "f")
signbitd = _function("signbitd", "d", "i")
signbitf = _function("signbitf", "f", "i")
uhadd = _function("uhadd", "ii", "i")
uint2double_rn = _function("uint2double_rn", "i", "d")
ullmax = _function("ullmax", "ll", "l")
ullmin = _function("ullmin", "ll", "l")
umax = _function("umax", "ii", "i")
umin = _function("umin", "ii", "i")
umul24 = _function("umul24", "ii", "i")
umul64hi = _function("umul64hi", "ll", "l")
umulhi = _function("umulhi", "ii", "i")
urhadd = _function("urhadd", "ii", "i")
usad = _function("usad", "iii", "i")

# What C returns through a pointer comes last in a tuple.
sincos, sincosf, fast_sincosf = _sincos(float64), _sincos(float32), _pair(fast_sinf, fast_cosf)
sincospi, sincospif = _pair(sinpi, cospi), _pair(sinpif, cospif)
frexp, frexpf = _frexp(float64), _frexp(float32)
modf, modff = _modf(float64), _modf(float32)

_LEFT_OUT = {
    **dict.fromkeys(("remquo", "remquof"), "Use remainder()."),
    **{f"fma{f}_r{mode}": f"Use fma{f}_rn()." for f in ("", "f") for mode in "duz"},
}


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    message = f"numbajit.cuda.libdevice has no '{name}', and neither has Numba's."
    if name in _LEFT_OUT:
        message = f"numbajit.cuda.libdevice leaves out {name}(). {_LEFT_OUT[name]}"
    raise error(AttributeError, message, caller())
