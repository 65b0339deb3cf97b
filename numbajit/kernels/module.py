"""`Module`: CUDA C++ or PTX, whose kernels launch like our own."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from numbajit.errors import error, user_facing
from numbajit.kernels.source import SourceKernel
from numbajit.primitives import prototypes
from numbajit.primitives.external import ExternalFunction
from numbajit.runtime.compiling import turn
from numbajit.toolkit import sources
from numbajit.toolkit.compiled import CompiledModule
from numbajit.toolkit.units import TranslationUnit

F = TypeVar("F", bound=Callable[..., Any])
Path = str | os.PathLike[str]


def _public(method: F) -> F:
    """One thread at a time runs it, and its errors name the caller's line."""

    @functools.wraps(method)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        with turn(compiles=False):
            return method(*args, **kwargs)

    return user_facing(cast(F, guarded))


class Module:
    """CUDA C++, compiled by NVRTC. The source and its headers are read once, here.

    `options` are NVRTC's. `#include` looks in `headers`, which maps names to texts, then in
    `include_dirs`, then in the CUDA toolkit.
    """

    @_public
    def __init__(
        self,
        source: str,
        options: Sequence[str] = (),
        include_dirs: Sequence[Path] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        text = sources.plain(source, "the source")
        if re.fullmatch(r"[\w./~\\:-]+\.(cu|cuh|cpp|ptx)", text):
            raise error(ValueError, f"Module takes source text. Use Module.from_file({text!r}).")
        self._start(sources.gather(sources.UNNAMED, text, options, include_dirs, headers or {}))

    @classmethod
    @_public
    def from_file(
        cls,
        path: Path,
        options: Sequence[str] = (),
        include_dirs: Sequence[Path] = (),
        headers: Mapping[str, str] | None = None,
    ) -> Module:
        """Read C++, or PTX if the name ends in .ptx. Its folder is searched for headers too."""
        if not isinstance(path, str | os.PathLike):
            raise error(TypeError, f"Expected a file's path, got {type(path).__name__}.")
        folder, file = os.path.split(os.path.expanduser(path))
        text = sources.read(name := os.path.join(os.path.realpath(folder), file))
        if not name.lower().endswith(".ptx"):
            return _module_of(sources.gather(name, text, options, include_dirs, headers or {}))
        if options or include_dirs or headers:
            raise error(ValueError, "PTX takes no options, include_dirs or headers.")
        return cls.from_ptx(text)

    @classmethod
    @_public
    def from_ptx(cls, text: str | bytes) -> Module:
        """A module of PTX. That does not say what a pointer points to, so any dtype passes."""
        plain = sources.plain(text, "the PTX")
        if not re.search(r"(?m)^\s*\.version\s", plain):
            message = "This is not PTX: it has no .version line. For a path, use from_file."
            raise error(ValueError, message)
        # The assembler refuses other characters even in comments.
        return _module_of(plain.encode("ascii", errors="replace").decode())

    def _start(self, source: sources.Source | str) -> None:
        self._unit = TranslationUnit(source)
        self._kernels: dict[str, SourceKernel] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _module_of, (self._unit.source, dict(self._unit.found))

    def __repr__(self) -> str:
        return f"<numbajit Module of {getattr(self._unit.source, 'name', 'PTX')}>"

    @_public
    def compile(self, arch: str | None = None) -> CompiledModule:
        """The result has `.ptx`, `.cubin` and `.log`. With `arch`, like "sm_90", no GPU is needed.

        Of a template, it holds the instances that `kernel` has been asked for. Print it, or let a
        notebook show it, to see what each kernel uses.
        """
        return self._unit.build(arch).compiled

    @_public
    def kernel(self, name: str) -> SourceKernel:
        """A kernel by its name in C++, such as "add", "maths::add" or "scale<float>"."""
        if _checked(name) not in self._kernels:
            self._kernels[name] = SourceKernel(self, self._unit, name)
        return self._kernels[name]

    @_public
    def device_function(
        self, name: str, signature: str, *, cpu: Callable[..., Any] | None = None
    ) -> Callable[..., Any]:
        """A `__device__` function, for Python kernels to call. It is inlined when they link.

        `signature` reads like "float32(int32, const float32*)". `cpu` is a Python function that
        runs instead on the CPU.
        """
        if isinstance(self._unit.source, str):
            message = "A function in PTX cannot be inlined. Use its C++, or inline_ptx."
            raise error(TypeError, message)
        prototype = prototypes.parse(signature)
        return ExternalFunction.of(_checked(name), prototype, self._unit.source, cpu)


def _checked(name: str) -> str:
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise error(TypeError, f"Expected a function's name, such as 'scale<float>', got {name!r}.")
    return name


def _module_of(source: sources.Source | str, found: dict[str, Any] | None = None) -> Module:
    module = object.__new__(Module)
    module._start(source)
    module._unit.found.update(found or {})
    return module
