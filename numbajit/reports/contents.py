"""What a report on compiled code says, whether it is then set as text or as HTML."""

from __future__ import annotations

from typing import NamedTuple

from numbajit.errors import Location
from numbajit.reports import disassembly
from numbajit.reports.details import Details, KernelDetails
from numbajit.reports.markup import Rows
from numbajit.reports.occupancy import occupancy

_BLOCK_SIZES = 32, 64, 128, 256, 512, 1024


class Summary(NamedTuple):
    """One kernel's figures and advice."""

    name: str
    # Each is a value and what it measures.
    figures: list[tuple[str, str]]
    occupancies: Rows
    # What is likely to cost speed.
    notes: list[str]


class Code(NamedTuple):
    language: str
    text: str
    # Why there is no text.
    excuse: str = ""


class Contents(NamedTuple):
    details: Details
    codes: list[Code]

    @property
    def heading(self) -> str:
        name, arch = self.details.name, self.details.arch
        return f"{name}, compiled for {'the CPU' if arch == 'cpu' else arch}"

    @property
    def summaries(self) -> list[Summary]:
        return [_summary(kernel, self.details.arch) for kernel in self.details.kernels]

    @property
    def slow_lines(self) -> set[tuple[str, int]]:
        kernels = self.details.kernels
        return {(at.filename, at.line) for kernel in kernels for at in kernel.widening_lines}


def gather(details: Details, llvm: str, ptx: str, cubin: bytes) -> Contents:
    if details.arch == "cpu":
        return Contents(details, [Code("LLVM IR", llvm)])
    try:
        sass = Code("SASS", disassembly.sass(cubin))
    except disassembly.Unavailable as reason:
        sass = Code("SASS", "", f"SASS is not shown: {reason}")
    log = [Code("Compiler's log", details.log)] if details.log.strip() else []
    return Contents(details, [*log, Code("PTX", ptx), sass])


def _summary(kernel: KernelDetails, arch: str) -> Summary:
    usage = kernel.usage
    dynamic = " + dynamic" * kernel.uses_dynamic_shared
    shared = f"{usage.shared_bytes:,} B{dynamic}", "shared memory a block"
    if arch == "cpu":
        return Summary(kernel.name, [shared], [], _notes(kernel))
    local = "local memory a thread"
    if usage.local_bytes and usage.spilled_bytes is not None:
        local += ", with spills" if usage.spilled_bytes else ", in arrays: no spills"
    figures = [
        (str(usage.registers), "registers a thread"),
        shared,
        (f"{usage.local_bytes:,} B", local),
    ]
    if (usual := occupancy(arch, usage, kernel.threads)) is None:
        figures.append(("unknown", f"occupancy, without the limits of {arch}"))
        return Summary(kernel.name, figures, [], _notes(kernel))
    share = f"{'up to ' * kernel.uses_dynamic_shared}{usual.share:.0%}"
    limit = f", limited by {usual.limit}" if usual.limit else ""
    figures.append((share, f"occupancy in blocks of {kernel.threads}{limit}"))
    return Summary(kernel.name, figures, _occupancies(kernel, arch), _notes(kernel))


def _occupancies(kernel: KernelDetails, arch: str) -> Rows:
    rows = [("threads a block", "blocks at once", "occupancy", "limited by")]
    for threads in _BLOCK_SIZES:
        found = occupancy(arch, kernel.usage, threads)
        if found and found.blocks and (threads <= kernel.threads or not kernel.is_bounded):
            rows.append((str(threads), str(found.blocks), f"{found.share:.0%}", found.limit))
    return rows


def _notes(kernel: KernelDetails) -> list[str]:
    notes = []
    if kernel.widens:
        lines = kernel.widening_lines
        where = f", at {_listed(lines)}" if lines else ""
        fix = (
            "Convert the operands with jit.float32(...): a Python float that is computed at run "
            "time is a float64, and so is int / int."
            if lines
            else "Write 0.1f for 0.1, and float for double."
        )
        notes.append(
            f"float64 arithmetic in a kernel whose data is narrower{where}. GPUs do it 2 to 64 "
            f"times slower than float32. {fix}"
        )
    if spilled := kernel.usage.spilled_bytes:
        notes.append(
            f"Register spills: the code stores {spilled:,} bytes to local memory because its "
            f"values do not fit {kernel.usage.registers} registers. Unroll less, keep fewer "
            "values at once, or use smaller blocks."
        )
    return notes


def _listed(locations: tuple[Location, ...]) -> str:
    numbers: dict[str, list[str]] = {}
    for location in locations:
        numbers.setdefault(location.function, []).append(str(location.line))
    return " and ".join(
        f"line{'s' * (len(lines) > 1)} {', '.join(lines)} of {function}"
        for function, lines in numbers.items()
    )
