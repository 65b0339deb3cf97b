"""One module's kernels: finding them by name, and the code that they are loaded from."""

from __future__ import annotations

import contextlib
import re
from typing import NamedTuple

from numbajit.artifact import Artifact, Compiled
from numbajit.driver import devices
from numbajit.errors import Error, error
from numbajit.toolkit import compute_capability, current_arch, linker, nvrtc, ptx, reflection
from numbajit.toolkit.compiled import CompiledModule
from numbajit.toolkit.reflection import CType
from numbajit.toolkit.sources import Source

# Types are looked up for this one, since asking the driver would rule out a later fork.
_USUAL_ARCH = "sm_90"
_TEMPLATE = r"template\s*<[^;{]*?__global__[^;{]*?\b(?!__)(\w+)\s*\("


class _Found(NamedTuple):
    """A kernel, as it was first looked up."""

    symbol: str
    parameters: tuple[CType, ...]
    entry: ptx.Entry
    # False for one that is known only by its symbol.
    is_expression: bool


class _Image(NamedTuple):
    compiled: CompiledModule
    symbols: dict[str, str]


class TranslationUnit:
    """A module's C++ or PTX, and what has been compiled from it."""

    def __init__(self, source: Source | str) -> None:
        self.source = source
        self.found: dict[str, _Found] = {}
        self._loaded: dict[str, _Image] = {}

    def parameters_of(self, name: str) -> tuple[CType, ...]:
        if name not in self.found:
            self.found[name] = self._look_up(name)
        return self.found[name].parameters

    def _look_up(self, name: str) -> _Found:
        if isinstance(source := self.source, str):
            return _by_symbol(name, source, [], "")
        with contextlib.suppress(nvrtc.NvrtcFailure):
            return _reflected(source, name, source.arch or _USUAL_ARCH)
        arch = self._arch(None if source.arch or devices.count() else _USUAL_ARCH)
        text = nvrtc.build(nvrtc.Job(source, arch, "ptx")).ptx  # the source may be at fault
        try:
            return _reflected(source, name, arch)
        except nvrtc.NvrtcFailure as failure:
            if "__nv_name_map" not in (first := failure.lines()[0]):  # a template is at fault
                raise failure.for_user(source) from None
        texts = source.text, *(text for _, text in source.headers + source.files)
        templates = re.findall(_TEMPLATE, "\n".join(texts))
        return _by_symbol(name, text, templates, first.partition("error: ")[2])

    def _arch(self, given: str | None) -> str:
        named = None if isinstance(self.source, str) else self.source.arch
        arch = given if given is not None else named or current_arch()
        # An option such as -arch=sm_90a refines a GPU's own architecture.
        is_refined = compute_capability(named or arch) == compute_capability(arch)
        return named if named and is_refined else arch

    def build(self, arch: str | None, to_load: bool = False) -> _Image:
        arch = self._arch(arch)
        symbols = {name: found.symbol for name, found in self.found.items()}
        if isinstance(self.source, str):
            cubin = linker.assembled(self.source, arch, or_else_ptx=to_load)
            return _Image(CompiledModule._of(self.source, cubin, "", self.source, arch), symbols)
        names = tuple(sorted(name for name, found in self.found.items() if found.is_expression))
        output = nvrtc.build(nvrtc.Job(self.source, arch, "cubin", names))
        symbols.update(zip(names, output.symbols, strict=True))
        compiled = CompiledModule._of(output.ptx, output.code, output.log, self.source, arch)
        return _Image(compiled, symbols)

    def artifact(self, name: str, arch: str) -> Artifact:
        """All kernels come from one image if they can, so that they share its variables."""
        found, image = self.found[name], self._loaded.get(arch)
        if image is None or image.symbols.get(name, found.symbol) not in image.compiled.ptx:
            earlier, image = image, self.build(arch, to_load=True)
            if earlier and (shared := ptx.variables(image.compiled.ptx)):
                raise error(
                    RuntimeError,
                    f"{name} would get its own copy of the variable {shared[0]}, since its module "
                    "is already loaded. Ask for every template instance before the first launch.",
                )
            self._loaded[arch] = image
        symbol = image.symbols.get(name, found.symbol)
        entry = ptx.entries(image.compiled.ptx).get(symbol)
        if entry is None or not self._takes_the_same(name, entry, self._arch(arch)):
            message = f"{name} depends on the GPU's architecture. Give Module '-arch={arch}'."
            raise error(TypeError, message)
        facts = entry.uses_dynamic_shared, entry.cooperative
        return Artifact(image.compiled.cubin, symbol, (), (), (), 0, *facts)

    def _takes_the_same(self, name: str, entry: ptx.Entry, arch: str) -> bool:
        """Whether its parameters on this architecture are those that it was looked up with."""
        found = self.found[name]
        if isinstance(self.source, str) or not found.is_expression:
            return _layout(entry) == _layout(found.entry)
        return _reflected(self.source, name, arch).parameters == found.parameters

    def report(self, name: str, arch: str | None) -> Compiled:
        compiled, symbols = self.build(arch := self._arch(arch))
        try:
            details = compiled._details({symbols[name]: name}, self.found[name].parameters)
        except linker.LinkFailure as failure:
            raise failure.for_user(name, arch) from None
        return Compiled._of("", compiled.ptx, compiled.cubin, details._replace(name=name))


def _layout(entry: ptx.Entry) -> list[tuple[int, bool]]:
    """Each parameter's size, and whether it is a float. Pointers are not always marked."""
    return [
        (8 if each.is_pointer else each.size, bool(each.dtype and each.dtype.kind == "f"))
        for each in entry.parameters
    ]


def _reflected(source: Source, name: str, arch: str) -> _Found:
    [_, *parameters], output = reflection.types_of(source, name, arch, name)
    if (entry := ptx.entries(output.ptx).get(symbol := output.symbols[0])) is None:
        raise error(LookupError, f"The kernel {name} is declared, but has no body.")
    return _Found(symbol, tuple(parameters), entry, True)


def _by_symbol(name: str, text: str, templates: list[str], reason: str) -> _Found:
    entries = ptx.entries(text)
    symbols = [name] if name in entries else [s for s in entries if ptx.readable(s) == name]
    if len(symbols) == 1:
        return _Found(symbols[0], entries[symbols[0]].parameters, entries[symbols[0]], False)
    if symbols:
        message = (
            f"Several kernels are called {name}. Name one by its symbol: {', '.join(symbols)}."
        )
        raise error(LookupError, message)
    raise _unknown(name, [*map(ptx.readable, entries), *(f"{t}<...>" for t in templates)], reason)


def _unknown(name: str, known: list[str], reason: str) -> Error:
    listed = ", ".join(sorted(set(known))) or "no __global__ function"
    said = f"\nNVRTC says: {reason}" if reason and "is undefined" not in reason else ""
    return error(LookupError, f"The module has no kernel {name}. It has {listed}.{said}")
