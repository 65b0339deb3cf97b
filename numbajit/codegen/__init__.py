"""LLVM IR -> machine code. Importing this imports Numba and loads the language."""

from __future__ import annotations

from types import CodeType, FunctionType
from typing import NamedTuple

import numbajit.language  # noqa: F401
from numbajit.artifact import GRID_BARRIER, PRINT, Artifact, Compiled, Site
from numbajit.checker_events import OBSERVE
from numbajit.compiler import exports
from numbajit.compiler.kernel import Lowered, Provenance, infer, lower
from numbajit.errors import Location, is_ours
from numbajit.language.cpu_instructions import PERFORM
from numbajit.reports.details import Details, KernelDetails, Usage
from numbajit.request import ExportRequest, Request, Static
from numbajit.toolkit import compute_capability

__all__ = ["Build", "build", "export", "infer"]


class Build(NamedTuple):
    artifact: Artifact
    report: Compiled
    provenance: Provenance


def build(request: Request, arch: str) -> Build:
    """Compile for "cpu" or for a GPU such as "sm_90". Neither needs a device."""
    if arch == "cpu":
        from numbajit.codegen import cpu

        lowered = lower(request)
        code, llvm = cpu.generate(lowered, request)
        ptx, cubin, usage = "", b"", Usage(0, lowered.shared_bytes, 0)
    else:
        from numbajit.codegen import cuda

        lowered = lower(request, arch)
        ptx, cubin, usage, losses = cuda.generate(lowered, request, lowered.target)
        losses = [] if request.options.check else losses  # the checks are their cause
        source = _users_code(request)
        where = (Location(source.co_filename, source.co_firstlineno, source.co_name),)
        slow = (Site(RuntimeWarning, f"NVIDIA's assembler warns: {loss}", where) for loss in losses)
        lowered = lowered._replace(warnings=(*lowered.warnings, *slow))
        code, llvm = cubin, "\n".join(lowered.texts)
    facts = lowered.written, lowered.faults, lowered.warnings
    shared = lowered.shared_bytes, lowered.uses_dynamic_shared
    cooperative = GRID_BARRIER in lowered.functions
    serial = not lowered.functions.isdisjoint((GRID_BARRIER, PRINT, OBSERVE))
    serial |= request.options.check and PERFORM in lowered.functions
    artifact = Artifact(
        code, lowered.symbol, *facts, *shared, cooperative, serial, lowered.reserved_bytes
    )
    usage = usage._replace(shared_bytes=usage.shared_bytes + lowered.reserved_bytes)
    report = Compiled._of(llvm, ptx, cubin, _details(lowered, request, arch, usage))
    return Build(artifact, report, lowered.provenance)


def _users_code(request: Request) -> CodeType:
    """That of the kernel, or of the function that one of our kernels is given to run."""
    given = (each.value for each in request.arguments if isinstance(each, Static))
    codes = [f.__code__ for f in (request.function, *given) if isinstance(f, FunctionType)]
    return next((code for code in codes if not is_ours(code.co_filename)), codes[0])


def _details(lowered: Lowered, request: Request, arch: str, usage: Usage) -> Details:
    widening = lowered.annotations.widening_lines(request.arguments, lowered.written)
    kernel = KernelDetails(
        request.name,
        usage,
        threads=request.facts.most_threads,
        is_bounded=bool(request.facts.resident_blocks),
        uses_dynamic_shared=lowered.uses_dynamic_shared and not lowered.reserved_bytes,
        widens=bool(widening),
        widening_lines=widening,
    )
    return Details(request.name, arch, (kernel,), lowered.annotations.listings())


def export(request: ExportRequest, arch: str, output: str) -> str | bytes:
    from numbajit.codegen import cuda

    compute_capability(arch)
    lowered = exports.lower(request, arch)
    return cuda.export(lowered, request, lowered.target, output)
