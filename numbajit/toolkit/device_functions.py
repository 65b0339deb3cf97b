"""Makes a C++ device function callable from LLVM IR, through a wrapper with plain types."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from numbajit.config import Options
from numbajit.dtypes import DType
from numbajit.errors import error
from numbajit.primitives.prototypes import Parameter, Prototype
from numbajit.toolkit import nvrtc, reflection
from numbajit.toolkit.reflection import CType
from numbajit.toolkit.sources import Source

_NAMES = {"bool": "bool", "int8": "signed char", "int16": "short", "int32": "int"}
_NAMES |= {"uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned"}
_NAMES |= {"int64": "long long", "uint64": "unsigned long long"}
_NAMES |= {"float32": "float", "float64": "double", "complex64": "float2", "complex128": "double2"}
_NAMES |= {"float16": "__half", "bfloat16": "__nv_bfloat16"}
_NAMES |= {"float8_e4m3fn": "__nv_fp8_e4m3", "float8_e5m2": "__nv_fp8_e5m2"}
_HELPERS = """
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
struct __half;
struct __nv_bfloat16;
struct nj_address {
  void* nj_value;
  template <class nj_T> __device__ operator nj_T*() const { return (nj_T*)nj_value; }
};
template <class nj_To, class nj_From> __device__ nj_To nj_bits(nj_From nj_from) {
  nj_To nj_to = nj_To();
  memcpy(&nj_to, &nj_from, sizeof(nj_To) < sizeof(nj_From) ? sizeof(nj_To) : sizeof(nj_From));
  return nj_to;
}
"""


class Wrapper(NamedTuple):
    source: Source
    symbol: str
    text: str


@functools.lru_cache(maxsize=64)
def wrapper(source: Source, name: str, prototype: Prototype, arch: str) -> Wrapper:
    """A function's wrapper, to which whatever is narrower than an `int` travels as one."""
    try:
        [result, *parameters], _ = reflection.types_of(source, name, arch)
    except nvrtc.NvrtcFailure:  # C++ must choose among overloads, or else will say what is wrong
        is_checked = False
    else:
        _compare(name, prototype, result, parameters)
        is_checked = True
    symbol = "nj_" + hashlib.sha256(ascii((source, name, prototype)).encode()).hexdigest()[:24]
    declared, passed = [], []
    for number, parameter in enumerate(prototype.parameters):
        declared.append(
            f"{'void*' if parameter.is_pointer else _carrier(parameter.dtype)} nj_{number}"
        )
        passed.append(_argument(parameter, f"nj_{number}", is_checked))
    call, returned = f"{name}({', '.join(passed)})", prototype.result
    if returned:
        call = f"({_NAMES[returned.name]}){call}"
        call = f"return nj_bits<int>({call})" if returned.is_narrow_float else f"return {call}"
    head = f"{_carrier(returned) if returned else 'void'} {symbol}({', '.join(declared)})"
    return Wrapper(source, symbol, f'extern "C" __device__ {head} {{ {call}; }}\n')


def _carrier(dtype: DType) -> str:
    return "int" if dtype.itemsize < 4 else _NAMES[dtype.name]


def _argument(parameter: Parameter, value: str, is_checked: bool) -> str:
    type_ = _NAMES[parameter.dtype.name]
    if not parameter.is_pointer:
        return (
            f"nj_bits<{type_}>({value})" if parameter.dtype.is_narrow_float else f"({type_}){value}"
        )
    # An int64 may be a long or a long long, and a complex number one of several classes.
    return (
        f"nj_address{{{value}}}"
        if is_checked
        else f"({'const ' * parameter.is_const}{type_}*){value}"
    )


def _compare(name: str, prototype: Prototype, result: CType, parameters: list[CType]) -> None:
    def agrees(said: Parameter, found: CType) -> bool:
        if said.is_pointer != found.is_pointer:
            return False
        if said.is_pointer:
            return found.holds_elements_of(said.dtype) and (found.is_const or not said.is_const)
        return found.lanes == 1 and found.holds_elements_of(said.dtype)

    def refusal(what: str, found: object, said: object) -> Exception:
        return error(TypeError, f"In C++, {what} is {found}, but its signature says {said}.")

    if len(parameters) != len(prototype.parameters):
        what = f"the number of parameters of {name}"
        raise refusal(what, len(parameters), len(prototype.parameters))
    for number, (said, found) in enumerate(zip(prototype.parameters, parameters, strict=True), 1):
        if not agrees(said, found):
            note = " that is not const" if said.is_const and found.is_const is False else ""
            raise refusal(f"parameter {number} of {name}", f"{found}{note}", said)
    if prototype.result and not agrees(Parameter(prototype.result), result):
        raise refusal(f"the result of {name}", result, prototype.result)


def compiled(wrappers: Iterable[Wrapper], arch: str, options: Options) -> list[bytes]:
    """One LTO-IR for each source, since two of one would define its functions twice."""
    texts: dict[Source, str] = {}
    for source, _, text in wrappers:
        texts[source] = texts.get(source, _HELPERS) + text
    if sum(bool(each.text.strip() or each.headers or each.files) for each in texts) > 1:
        # The linker would silently merge inline functions that only share a name.
        message = "A kernel can call the C++ of only one Module. Put the functions in one source."
        raise error(TypeError, message)
    flags = tuple(options.arithmetic_flags(for_nvrtc=True))
    jobs = (nvrtc.Job(source, arch, "ltoir", (), text, flags) for source, text in texts.items())
    return [nvrtc.build(job).code for job in jobs]
