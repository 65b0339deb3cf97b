"""LLVM IR -> PTX through NVVM, and PTX -> cubin through nvJitLink.

A cubin, unlike PTX, loads on a driver that is older than the compiler.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from cuda.bindings import nvjitlink, nvvm

from numbajit.artifact import Compiled, Request
from numbajit.compiler.kernel import Lowered
from numbajit.compiler.numba_cuda import libdevice
from numbajit.config import Options
from numbajit.errors import Error, error

INSTALL_ADVICE = (
    "Install numbajit with the extra that matches your driver, as in pip install '.[cu13]' or "
    "'.[cu12]'. 'python -m numbajit info' shows what was found."
)
_ARCH = re.compile(r"sm_(\d{1,2})(\d)[af]?")
_REGISTERS_PER_BLOCK = 1 << 16
_REGISTERS, _STACK = r"(\d+) registers", r"(\d+) (?:bytes )?stack"


def compute_capability(arch: str) -> tuple[int, int]:
    if not (isinstance(arch, str) and (match := _ARCH.fullmatch(arch))):
        raise error(ValueError, f"arch must be like 'sm_90', or 'cpu', got {arch!r}.")
    return int(match[1]), int(match[2])


def versions() -> dict[str, str | None]:
    """The version of each part of NVIDIA's compiler, or None for one that is missing."""
    probes: dict[str, Callable[[], Any]] = {
        "NVVM": lambda: "IR {}.{}".format(*nvvm.ir_version()),
        "nvJitLink": lambda: "{}.{}".format(*nvjitlink.version()),
        "libdevice": lambda: libdevice() and "found",
    }
    found: dict[str, str | None] = {}
    for name, probe in probes.items():
        try:
            found[name] = probe()
        except Exception:  # each layer of the bindings has its own "not found" class
            found[name] = None
    return found


def generate(lowered: Lowered, request: Request, arch: str) -> tuple[bytes, Compiled]:
    if missing := [name for name, version in versions().items() if version is None]:
        message = f"Compiling for a GPU needs NVIDIA's {' and '.join(missing)}. {INSTALL_ADVICE}"
        raise error(RuntimeError, message)
    texts = lowered.texts
    ptx = _to_ptx(texts, request, arch)
    cubin, log = _to_cubin(ptx, request, arch)
    # ptxas takes a cap as leave to use that many registers, which can halve the resident blocks.
    # So it gets one only when the block would not launch otherwise.
    most_registers = _REGISTERS_PER_BLOCK // request.facts.most_threads
    if _reported(log, _REGISTERS) > most_registers:
        cubin, log = _to_cubin(ptx, request, arch, f"-maxrregcount={most_registers}")
    registers, stack = _reported(log, _REGISTERS), _reported(log, _STACK)
    return cubin, Compiled("\n".join(texts), ptx, cubin, registers, lowered.shared_bytes, stack)


def _reported(log: str, pattern: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)


def _nvvm_options(options: Options, arch: str) -> list[str]:
    precise = int(not options.fastmath)
    return [
        f"-arch={arch.replace('sm_', 'compute_')}",
        "-opt=3",
        f"-fma={int(options.fuse_multiply_add)}",
        f"-ftz={1 - precise}",
        f"-prec-div={precise}",
        f"-prec-sqrt={precise}",
    ]


def _read(handle: int, size_of: Callable[[int], int], fill: Callable[[int, Any], None]) -> bytes:
    buffer = bytearray(size_of(handle))
    fill(handle, buffer)
    return bytes(buffer)


def _text(raw: bytes) -> str:
    return raw.rstrip(b"\0").decode(errors="replace")


def _failure(tool: str, request: Request, arch: str, log: str) -> Error:
    advice = ""
    if "Unsupported .version" in log:
        advice = (
            "\nNVVM is newer than nvJitLink. Install numbajit's extra and your array library in "
            "one pip command, so that both come from one CUDA release."
        )
    summary = "\n".join(log.strip().splitlines()[:4])
    return error(
        RuntimeError, f"{tool} could not compile {request.name} for {arch}: {summary}{advice}"
    )


def _to_ptx(texts: list[str], request: Request, arch: str) -> str:
    program = nvvm.create_program()
    try:
        for text in texts:
            encoded = text.encode()
            nvvm.add_module_to_program(program, encoded, len(encoded), request.name)
        if any("__nv_" in text for text in texts):
            nvvm.lazy_add_module_to_program(program, libdevice(), len(libdevice()), "libdevice")
        options = _nvvm_options(request.options, arch)
        nvvm.compile_program(program, len(options), options)
        return _text(_read(program, nvvm.get_compiled_result_size, nvvm.get_compiled_result))
    except nvvm.nvvmError as problem:
        log = _text(_read(program, nvvm.get_program_log_size, nvvm.get_program_log))
        raise _failure("NVVM", request, arch, log or str(problem)) from None
    finally:
        nvvm.destroy_program(program)


def _to_cubin(ptx: str, request: Request, arch: str, *more_options: str) -> tuple[bytes, str]:
    # Our own cache sits above this, and a hit in nvJitLink's would report no resources.
    options = [f"-arch={arch}", "-verbose", "-no-cache", *more_options]
    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError as problem:
        raise _failure("nvJitLink", request, arch, str(problem)) from None
    try:
        encoded = ptx.encode()
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, encoded, len(encoded), "kernel.ptx")
        nvjitlink.complete(linker)
        log = _text(_read(linker, nvjitlink.get_info_log_size, nvjitlink.get_info_log))
        return _read(linker, nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin), log
    except nvjitlink.nvJitLinkError as problem:
        log = _text(_read(linker, nvjitlink.get_error_log_size, nvjitlink.get_error_log))
        raise _failure("nvJitLink", request, arch, log or str(problem)) from None
    finally:
        nvjitlink.destroy(linker)
