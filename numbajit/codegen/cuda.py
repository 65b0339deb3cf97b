"""LLVM IR -> PTX through NVVM, and then a cubin. With C++ to link, LTO-IR comes between."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from cuda.bindings import nvjitlink, nvvm

from numbajit.codegen.clamps import with_safe_clamps
from numbajit.compiler.ir.instructions import WIDEST_ACCESS
from numbajit.compiler.kernel import Lowered
from numbajit.compiler.numba_bridge.environment import libdevice
from numbajit.errors import error
from numbajit.reports.details import Usage
from numbajit.request import MOST_LOCAL_BYTES, ExportRequest, Request, too_much_local_memory
from numbajit.toolkit import (
    INSTALL_ADVICE,
    compute_capability,
    device_functions,
    linker,
    refuse_old_gpu,
)
from numbajit.toolkit.linker import as_text, fetched

_FIRST_WITH_MODERN_IR = 10, 0
_MIXED_RELEASES = (
    "NVVM is newer than nvJitLink. Install numbajit's extra and your array library in one pip "
    "command, so that both come from one CUDA release."
)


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


def generate(lowered: Lowered, request: Request, arch: str) -> tuple[str, bytes, Usage, list[str]]:
    """The PTX, the cubin, what the kernel uses, and the assembler's reasons why it may be slow."""
    ptx = with_safe_clamps(plain := _to_ptx(lowered, request, arch))
    inputs: str | list[bytes] = ptx
    options: tuple[str, ...] = ()
    # nvJitLink takes PTX for only a part of a program. ptxas then ignores setmaxnreg, and runs
    # wgmma one at a time in any kernel that calls one of its own routines, as for a division.
    # Its release 13.0 also aligns dynamic shared memory to only 16 bytes after static arrays.
    dynamic = re.search(r"\.extern \.shared \.align (\d+)", ptx)
    is_misaligned = dynamic and int(dynamic[1]) > WIDEST_ACCESS and lowered.shared_bytes
    if "setmaxnreg" in ptx or "wgmma" in ptx or is_misaligned:
        inputs, options = _whole_program(lowered, request, arch)
        if ptx != plain and nvjitlink.version() < (13, 5):
            message = (
                f"{request.name} tests whether max(min(a, b), 0) equals a or b, which this CUDA "
                "compiles wrongly. Compare a with b instead, or install nvJitLink 13.5."
            )
            raise error(RuntimeError, message)
    cubin, log = _link(inputs, request, arch, *options)
    # ptxas takes a cap as leave to use that many registers, which can halve the resident blocks.
    # So it gets one only when the block would not launch otherwise.
    most_registers = request.facts.most_registers
    if linker.resources(log, lowered.symbol).registers > most_registers:
        cubin, log = _link(inputs, request, arch, *options, f"-maxrregcount={most_registers}")
    usage = linker.resources(log, lowered.symbol)
    if usage.local_bytes > MOST_LOCAL_BYTES:
        raise too_much_local_memory(request.name, usage.local_bytes, "a GPU", MOST_LOCAL_BYTES)
    losses = re.findall(
        r"Potential Performance Loss: (.*?)(?: in (?:the )?function .*)?$", log, re.M
    )
    return ptx, cubin, usage._replace(shared_bytes=lowered.shared_bytes), losses


def export(lowered: Lowered, request: ExportRequest, arch: str, output: str) -> str | bytes:
    if lowered.linked and (output == "ltoir" or not request.is_kernel):
        message = (
            f"{request.name} calls C++, so it exports only inside a kernel, as PTX or a cubin."
        )
        raise error(TypeError, message)
    if output == "ltoir":
        return _nvvm(lowered, request, arch, "-gen-lto")
    ptx = with_safe_clamps(_to_ptx(lowered, request, arch))
    # Assembling it also shows that the PTX is sound.
    cubin, _ = _link(ptx, request, arch)
    return cubin if output == "cubin" else ptx


def _to_ptx(lowered: Lowered, request: Request | ExportRequest, arch: str) -> str:
    if not lowered.linked:
        return as_text(_nvvm(lowered, request, arch))
    parts, options = _whole_program(lowered, request, arch)
    return as_text(_link(parts, request, arch, "-ptx", *options)[0])


def _whole_program(
    lowered: Lowered, request: Request | ExportRequest, arch: str
) -> tuple[list[bytes], tuple[str, ...]]:
    """The LTO-IR of the kernel and of the C++ that it calls, and the options that link them."""
    parts = [_nvvm(lowered, request, arch, "-gen-lto")]
    if lowered.linked:
        parts += device_functions.compiled(lowered.linked, arch, request.options)
    return parts, (f"-kernels-used={lowered.symbol}", *request.options.arithmetic_flags())


def _nvvm(lowered: Lowered, request: Request | ExportRequest, arch: str, *more: str) -> bytes:
    if missing := [name for name, version in versions().items() if version is None]:
        message = f"Compiling for a GPU needs NVIDIA's {' and '.join(missing)}. {INSTALL_ADVICE}"
        raise error(RuntimeError, message)
    program, texts = nvvm.create_program(), lowered.texts
    if compute_capability(arch) < _FIRST_WITH_MODERN_IR:  # LLVM 7's `byval` names no type
        texts = [re.sub(r"\bbyval\([^()]*\)", "byval", text) for text in texts]
    try:
        for text in texts:
            encoded = text.encode()
            nvvm.add_module_to_program(program, encoded, len(encoded), request.name)
        if any("__nv_" in text for text in texts):
            nvvm.lazy_add_module_to_program(program, libdevice(), len(libdevice()), "libdevice")
        options = [f"-arch={arch.replace('sm_', 'compute_')}", "-opt=3", *more]
        options += request.options.arithmetic_flags()
        nvvm.compile_program(program, len(options), options)
        return fetched(program, nvvm.get_compiled_result_size, nvvm.get_compiled_result)
    except nvvm.nvvmError as problem:
        log = as_text(fetched(program, nvvm.get_program_log_size, nvvm.get_program_log))
        refuse_old_gpu(arch, log)
        summary = "\n".join((log or str(problem)).strip().splitlines()[:4])
        message = f"NVVM could not compile {request.name} for {arch}: {summary}"
        raise error(RuntimeError, message) from None
    finally:
        nvvm.destroy_program(program)


def _link(
    inputs: str | list[bytes], request: Request | ExportRequest, arch: str, *options: str
) -> tuple[bytes, str]:
    try:
        return linker.link(inputs, arch, *options)
    except linker.LinkFailure as failure:
        raise failure.for_user(request.name, arch, _MIXED_RELEASES * failure.is_too_new) from None
