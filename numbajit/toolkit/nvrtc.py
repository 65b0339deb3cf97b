"""CUDA C++ -> PTX, a cubin or LTO-IR, through NVRTC and the disk cache.

This calls NVRTC's bindings, since `cuda.core.Program` gives PTX only where there is a driver.
"""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numbajit.cache import store, toolchain
from numbajit.errors import Error, error
from numbajit.toolkit import INSTALL_ADVICE, compute_capability, refuse_old_gpu
from numbajit.toolkit.sources import UNNAMED, Source

_MOST_LINES = 16
_DEPTH = 16


class Job(NamedTuple):
    source: Source
    arch: str
    # "cubin" gives PTX too. The others are "ptx" and "ltoir".
    output: str
    # C++ expressions that name kernels. They instantiate templates.
    names: tuple[str, ...] = ()
    # Our own code, to follow the user's.
    appendix: str = ""
    options: tuple[str, ...] = ()


class Output(NamedTuple):
    ptx: str
    log: str
    # One for each of the job's names.
    symbols: Sequence[str]
    # The cubin or the LTO-IR.
    code: bytes


class NvrtcFailure(Exception):
    """The source does not compile. The argument is NVRTC's log."""

    def lines(self) -> list[str]:
        """The log's lines, from the first error on."""
        lines = [line.rstrip() for line in self.args[0].splitlines() if line.strip()]
        is_error = re.compile(r": (catastrophic )?error\b").search
        return lines[next((n for n, line in enumerate(lines) if is_error(line)), 0) :]

    def for_user(self, source: Source) -> Error:
        lines = self.lines()
        shown = lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], lines[-1]]
        name = "the source" if source.name == UNNAMED else source.name
        return error(RuntimeError, "\n".join([f"NVRTC cannot compile {name}:", *shown]))


def version() -> str | None:
    try:
        return "{1}.{2}".format(*_bindings().nvrtcVersion())
    except Exception:  # each layer of the bindings has its own "not found" class
        return None


def _bindings() -> Any:
    return importlib.import_module("cuda.bindings.nvrtc")


def build(job: Job) -> Output:
    """Like `attempt`, but with an error for the user."""
    try:
        return attempt(job)
    except NvrtcFailure as failure:
        raise failure.for_user(job.source) from None


def attempt(job: Job) -> Output:
    compute_capability(job.arch)
    if job.source.unseen:
        return _compile(job)
    key = toolchain.key(job)
    if entry := store.read(key):
        return Output(*entry[0], entry[1])  # type: ignore[call-arg]
    output = _compile(job)
    store.write(key, output[:-1], output.code)
    return output


def _located(name: str, text: str) -> str:
    """A file's text, marked so that messages and `__FILE__` give its path and not a copy's."""
    quoted = re.sub(r'(["\\])', r"\\\1", name)
    return f'#line 1 "{quoted}"\n{text}\n\n'


def _lay_out(source: Source, scratch: str) -> tuple[str, list[str]]:
    """Copy the headers as they were read. Return the main file's path and the folders to search."""
    # Deep down, so that no "../" in an #include leads out to other people's files.
    scratch = os.path.join(scratch, *"_" * _DEPTH)
    given, root = os.path.join(scratch, "given"), os.path.join(scratch, "root")
    copies = [(os.path.join(given, name), name, text) for name, text in source.headers]
    for path, name, text in copies + [(root + name, name, text) for name, text in source.files]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.write(_located(name, text))
    is_a_file = source.name != UNNAMED
    folders = [*[os.path.dirname(source.name)] * is_a_file, *source.folders]
    if not source.unseen:
        folders = [root + folder for folder in folders]
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
    return os.path.join(given, "source.cu"), [given, *folders, *_toolkit_headers()]


def _toolkit_headers() -> Iterator[str]:
    finder = importlib.import_module("cuda.pathfinder")
    return filter(None, map(finder.find_nvidia_header_directory, ("cccl", "cudart")))


def _compile(job: Job) -> Output:
    import tempfile

    if version() is None:
        raise error(RuntimeError, f"Compiling CUDA C++ needs NVIDIA's NVRTC. {INSTALL_ADVICE}")
    source, nvrtc = job.source, _bindings()
    text = _located(source.name, source.text) + _located("<numbajit>", job.appendix)
    arch = job.arch.replace("sm_", "compute_") if job.output == "ptx" else job.arch
    options = [f"-arch={arch}", *job.options, *source.options]
    with tempfile.TemporaryDirectory(prefix="numbajit-") as scratch:
        path, folders = _lay_out(source, scratch)
        options += [*(f"-I{folder}" for folder in folders), *["-dlto"] * (job.output == "ltoir")]
        _, program = nvrtc.nvrtcCreateProgram(text.encode(), os.fsencode(path), 0, [], [])
        try:
            for name in job.names:
                nvrtc.nvrtcAddNameExpression(program, name.encode())
            encoded = list(map(os.fsencode, options))
            [status] = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
            log = _text(program, "ProgramLog").replace(path, source.name)
            if status:
                refuse_old_gpu(job.arch, log)
                raise NvrtcFailure(log or status.name)
            symbols = [
                nvrtc.nvrtcGetLoweredName(program, n.encode())[1].decode() for n in job.names
            ]
            if job.output == "ltoir":
                return Output("", log, symbols, _fetch(program, "LTOIR"))
            cubin = _fetch(program, "CUBIN") if job.output == "cubin" else b""
            return Output(_text(program, "PTX"), log, symbols, cubin)
        finally:
            nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, what: str) -> bytes:
    _, size = getattr(_bindings(), f"nvrtcGet{what}Size")(program)
    if buffer := bytearray(size):
        getattr(_bindings(), f"nvrtcGet{what}")(program, buffer)
    return bytes(buffer)


def _text(program: Any, what: str) -> str:
    return _fetch(program, what).rstrip(b"\0").decode(errors="replace")
