"""The result of compiling a `Module`, and what it tells of its kernels."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numbajit.errors import Error
from numbajit.reports.details import Details, KernelDetails, Line, Listing
from numbajit.reports.display import Displayable
from numbajit.toolkit import linker, ptx
from numbajit.toolkit.reflection import CType
from numbajit.toolkit.sources import UNNAMED, Source

_TITLE = "A module"


class _Fields(NamedTuple):
    ptx: str
    cubin: bytes
    # The compiler's warnings.
    log: str

    def __repr__(self) -> str:
        return f"<compiled module: {', '.join(map(ptx.readable, ptx.entries(self.ptx)))}>"


class CompiledModule(Displayable, _Fields):
    """Print it, or let a notebook show it."""

    # Not fields, so that it still unpacks into three.
    _cpp: Source | None = None
    _arch: str | None = None

    @classmethod
    def _of(
        cls, text: str, cubin: bytes, log: str, source: Source | str, arch: str
    ) -> CompiledModule:
        compiled = cls(text, cubin, log)
        compiled._cpp, compiled._arch = None if isinstance(source, str) else source, arch
        return compiled

    def _to_show(self) -> tuple[Details, str, str, bytes]:
        names = {symbol: ptx.readable(symbol) for symbol in ptx.entries(self.ptx)}
        # Overloads, and the instances of a template, differ only in their symbols.
        all_names = list(names.values())
        for symbol, name in names.items():
            names[symbol] += f" ({symbol})" * (all_names.count(name) > 1)
        try:
            details = self._details(names)
        except (Error, linker.LinkFailure):  # the code is worth showing without nvJitLink's figures
            details = self._details({})
        return details, "", self.ptx, self.cubin

    def _details(self, names: Mapping[str, str], parameters: Sequence[CType] = ()) -> Details:
        """The details of the kernels with these symbols. `parameters` are one's, if known."""
        arch = self._arch or re.findall(r"(?m)^\s*\.target\s+(\w+)", self.ptx)[0]
        source, entries = self._cpp, ptx.entries(self.ptx)
        log = linker.link(self.ptx, arch, *_register_limits(source))[1] if names else ""
        pointed_at = [each.dtype.real for each in parameters if each.is_pointer and each.dtype]
        floats = [dtype for dtype in pointed_at if dtype.kind == "f"]
        is_narrow = bool(floats) and all(dtype.itemsize <= 4 for dtype in floats)
        kernels = tuple(
            KernelDetails(
                name,
                linker.resources(log, symbol),
                uses_dynamic_shared=entries[symbol].uses_dynamic_shared,
                widens=is_narrow and entries[symbol].computes_in_float64,
            )
            for symbol, name in names.items()
        )
        return Details(_TITLE, arch, kernels, (_listing(source),) if source else (), self.log)


def _register_limits(source: Source | None) -> list[str]:
    """The figures come from assembling the PTX again, which must keep NVRTC's limit."""
    options = " ".join(source.options) if source else ""
    return [f"-maxrregcount={most}" for most in re.findall(r"-maxrregcount[= ](\d+)", options)]


def _listing(source: Source) -> Listing:
    texts = enumerate(source.text.rstrip().expandtabs(4).split("\n"), start=1)
    lines = [Line(number, text.rstrip()) for number, text in texts]
    first = next((position for position, line in enumerate(lines) if line.text), 0)
    return Listing("CUDA C++", "" if source.name == UNNAMED else source.name, tuple(lines[first:]))
