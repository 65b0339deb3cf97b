"""LLVM IR -> machine code. Importing this imports Numba and loads the language."""

from __future__ import annotations

from typing import NamedTuple

import numbajit.language  # noqa: F401
from numbajit.artifact import GRID_BARRIER, PRINT, Artifact, Compiled, ExportRequest, Request
from numbajit.compiler import exports
from numbajit.compiler.kernel import Provenance, infer, lower
from numbajit.findings import OBSERVE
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
        code, report = cpu.generate(lowered, request)
    else:
        from numbajit.codegen import cuda

        lowered = lower(request, arch)
        code, report = cuda.generate(lowered, request, arch)
    facts = lowered.written, lowered.faults, lowered.warnings
    shared = lowered.shared_bytes, lowered.uses_dynamic_shared
    cooperative = GRID_BARRIER in lowered.functions
    serial = not lowered.functions.isdisjoint((GRID_BARRIER, PRINT, OBSERVE))
    artifact = Artifact(code, lowered.symbol, *facts, *shared, cooperative, serial)
    return Build(artifact, report, lowered.provenance)


def export(request: ExportRequest, arch: str, output: str) -> str | bytes:
    from numbajit.codegen import cuda

    compute_capability(arch)
    return cuda.export(exports.lower(request, arch), request, arch, output)
