"""Show what was found on this machine, and how to get what is missing."""

from __future__ import annotations

import platform
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata

import numbajit
from numbajit import config
from numbajit.commands import cache, machine
from numbajit.driver import devices
from numbajit.errors import PACKAGE_FOLDER, Error
from numbajit.toolkit import nvrtc

# A label and its text. A row with no label is a sentence of advice.
Row = tuple[str, str]

_REQUIRED = (
    "numpy",
    "numba",
    "numba-cuda",
    "llvmlite",
    "cuda-bindings",
    "cuda-core",
    "cloudpickle",
)
# The pattern of each one's distribution names, and how to get it.
_ARRAY_LIBRARIES = {
    "CuPy": (r"cupy(-cuda\w+)?", "pip install cupy-cuda13x, or cupy-cuda12x"),
    "PyTorch": ("torch", "pip install torch"),
    "JAX": ("jax", "pip install jax"),
    "ml_dtypes": ("ml-dtypes", "pip install ml_dtypes, for bfloat16 and float8 in NumPy"),
}


def run() -> int:
    sections: dict[str, Callable[[], Iterable[Row]]] = {
        "Python": _python,
        "Packages": _packages,
        "CPU": _cpu,
        "GPUs": _gpus,
        "NVIDIA's compiler": _compiler,
        "Array libraries (optional)": _array_libraries,
        "Cache": cache.rows,
    }
    for title, rows in sections.items():
        print(title)
        try:
            for row in rows():
                _show(*row)
        except Exception as problem:  # a broken installation is what this report is for
            reason = problem.args[0] if isinstance(problem, Error) else repr(problem)
            _show("", f"This could not be checked: {reason}")
    return 0


def _show(label: str, text: str) -> None:
    print(f"  {label:<15}{text}" if label else textwrap.indent(textwrap.fill(text, 96), "  "))


def _installed() -> dict[str, str]:
    """Versions by distribution name. Importing the packages instead would take seconds."""
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        if name := distribution.name:
            found.setdefault(name.lower().replace("_", "-"), distribution.version)
    return found


def _python() -> Iterator[Row]:
    yield "version", f"{platform.python_version()} ({sys.executable})"
    yield "system", platform.platform()


def _packages() -> Iterator[Row]:
    yield "numbajit", f"{numbajit.__version__} ({PACKAGE_FOLDER})"
    installed = _installed()
    for name in _REQUIRED:
        yield name, installed.get(name, "missing")
    if not installed.keys() >= set(_REQUIRED):
        yield "", "To get the missing ones, run pip install . in numbajit's source folder."


def _cpu() -> Iterator[Row]:
    from numbajit import host

    _, model, _, llvm = host.description()
    yield "model", f"{model} (LLVM {llvm})"
    yield "threads", f"{config.cpu_threads()} (NUMBAJIT_NUM_THREADS sets it)"


def _gpus() -> Iterator[Row]:
    if reason := machine.why_no_gpu():
        yield (
            "",
            f"{reason} A GPU needs NVIDIA's driver for CUDA 12 or 13, which pip cannot install.",
        )
        return
    yield "driver", "CUDA {}.{}".format(*machine.driver_version())
    for ordinal in range(devices.count()):
        device = devices.get(ordinal)
        yield f"GPU {ordinal}", f"{device.name} ({device.arch})"


def _compiler() -> Iterator[Row]:
    versions = machine.compiler_versions() | {"NVRTC": nvrtc.version()}
    for name, version in versions.items():
        yield name, version or "missing"
    if not all(versions.values()):
        yield "", f"Only kernels for a GPU need it. {machine.how_to_get_the_compiler()}"


def _array_libraries() -> Iterator[Row]:
    installed = _installed()
    for label, (pattern, advice) in _ARRAY_LIBRARIES.items():
        versions = [version for name, version in installed.items() if re.fullmatch(pattern, name)]
        yield label, ", ".join(versions) or f"not installed ({advice})"
