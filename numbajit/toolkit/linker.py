"""PTX or LTO-IR -> a cubin, through nvJitLink.

A cubin, unlike PTX, loads on a driver that is older than the compiler.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Sequence
from typing import Any

from numbajit.cache import store, toolchain
from numbajit.errors import Error, error
from numbajit.reports.details import Usage
from numbajit.toolkit import INSTALL_ADVICE, refuse_old_gpu

_MOST_LINES = 4


class LinkFailure(Exception):
    """nvJitLink failed. The arguments are its log, and the PTX if that was the input."""

    @property
    def is_too_new(self) -> bool:
        return "Unsupported .version" in self.args[0]

    def for_user(self, name: str, arch: str, advice: str = "") -> Error:
        log, ptx = self.args
        lines = log.strip().splitlines()[:_MOST_LINES]
        if (number := re.search(r", line (\d+);", log)) and not self.is_too_new:
            lines += [f"    {line.strip()}" for line in ptx.split("\n")[int(number[1]) - 1 :][:1]]
        summary = "\n".join([*lines, advice]).rstrip()
        return error(RuntimeError, f"nvJitLink could not compile {name} for {arch}: {summary}")


def bindings() -> Any:
    return importlib.import_module("cuda.bindings.nvjitlink")


def fetched(handle: int, size_of: Callable[[int], int], fill: Callable[[int, Any], None]) -> bytes:
    buffer = bytearray(size_of(handle))
    fill(handle, buffer)
    return bytes(buffer)


def as_text(raw: bytes) -> str:
    return raw.rstrip(b"\0").decode(errors="replace")


def link(inputs: str | Sequence[bytes], arch: str, *more_options: str) -> tuple[bytes, str]:
    """The cubin and the log, from PTX or from LTO-IRs. The option -ptx gives PTX instead."""
    try:
        (nvjitlink := bindings()).version()
    except Exception:  # each layer of the bindings has its own "not found" class
        raise error(RuntimeError, f"This needs NVIDIA's nvJitLink. {INSTALL_ADVICE}") from None
    ptx = inputs if isinstance(inputs, str) else ""
    # Our own cache sits above this, and a hit in nvJitLink's would report no resources.
    options = [f"-arch={arch}", "-verbose", "-no-cache", *more_options, *([] if ptx else ["-lto"])]
    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError as problem:
        refuse_old_gpu(arch, str(problem))
        raise LinkFailure(str(problem), ptx) from None
    try:
        kind = nvjitlink.InputType.PTX if ptx else nvjitlink.InputType.LTOIR
        for code in [inputs.encode()] if isinstance(inputs, str) else inputs:
            nvjitlink.add_data(linker, kind, code, len(code), "kernel.ptx" if ptx else "kernel")
        nvjitlink.complete(linker)
        log = as_text(fetched(linker, nvjitlink.get_info_log_size, nvjitlink.get_info_log))
        if "-ptx" in options:
            return fetched(linker, nvjitlink.get_linked_ptx_size, nvjitlink.get_linked_ptx), log
        return fetched(linker, nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin), log
    except nvjitlink.nvJitLinkError as problem:
        log = as_text(fetched(linker, nvjitlink.get_error_log_size, nvjitlink.get_error_log))
        raise LinkFailure(log or str(problem), ptx) from None
    finally:
        nvjitlink.destroy(linker)


def resources(log: str, symbol: str) -> Usage:
    """What a kernel uses, as a log reports it."""
    sections = log.split("Function properties for ")[1:]
    log = "".join(each for each in sections if each.split()[0].strip("':") == symbol)
    # The second report of shared memory, in lower case, adds what the system reserves.
    patterns = r"(\d+) registers", r"Used .* (\d+) bytes smem", r"(\d+) (?:bytes )?stack"
    spills = r"(\d+) bytes spill stores"
    return Usage(*(max(map(int, re.findall(p, log)), default=0) for p in (*patterns, spills)))


def assembled(ptx: str, arch: str, or_else_ptx: bool) -> bytes:
    """A user's PTX as a cubin. `or_else_ptx` leaves to the driver what nvJitLink cannot take."""
    if entry := store.read(key := toolchain.key("assembled", ptx, arch)):
        return entry[1]
    try:
        cubin, _ = link(ptx, arch)
    except Error:  # there is no nvJitLink for this GPU
        if not or_else_ptx:
            raise
    except LinkFailure as failure:
        if not (or_else_ptx and failure.is_too_new):
            advice = "This PTX is too new: generate it with an older CUDA, or upgrade nvJitLink."
            raise failure.for_user("the PTX", arch, advice * failure.is_too_new) from None
    else:
        store.write(key, None, cubin)
        return cubin
    return ptx.encode() + b"\0"
