"""Puts the compiler's errors in the names that a program for Numba uses."""

from __future__ import annotations

import re

from numbajit.errors import Error

_DYNAMIC = "For a size given at the launch, use cuda.shared.array(0, dtype) and k[g, b, 0, bytes]."
_RESPELT = (
    (
        r"(shape of shared_memory\(\) must be known.*?)Use a literal.*",
        rf"\1Use a global. {_DYNAMIC}",
    ),
    (r"shared_memory\(None, ", "cuda.shared.array(0, "),
    (r"jit\.(shared|local)_memory\b|\b(shared|local)_memory(?=\()", r"cuda.\1\2.array"),
    (r"(?:jit\.)?\batomic_(and|or)\(", r"cuda.atomic.\1_("),
    (r"(?:jit\.)?\batomic_(\w+)\(", r"cuda.atomic.\1("),
    (r"Use jit\.random\..*", "Use cuda.random's xoroshiro128p functions."),
    (r"@jit\.elementwise", "@cuda.vectorize"),
    (r"@jit\.rawkernel", "@cuda.jit"),
    (r", or annotate the parameter[\w ]* jit\.Constexpr", ""),
    (r"jit\.to_device", "cuda.to_device"),
)
_FINDINGS = "Data race:", "Uninitialised memory:", "Divergent barrier:"
_UNCHECKED = (
    "\nThe checker runs wherever there is no GPU. If the kernel is right as it is, give cuda.jit "
    "check=False, or set NUMBAJIT_CHECK=0."
)


def respell(problem: Error) -> None:
    if not (problem.args and isinstance(message := problem.args[0], str)):
        return
    for pattern, replacement in _RESPELT:
        message = re.sub(pattern, replacement, message)
    if message.startswith(_FINDINGS) and not message.endswith(_UNCHECKED):
        message += _UNCHECKED
    problem.args = message, *problem.args[1:]
