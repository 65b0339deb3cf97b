"""Identifies everything between a function and its machine code, without importing any of it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Iterator

from numbajit import config
from numbajit.errors import PACKAGE_FOLDER

_DISTRIBUTIONS = (
    *("numba", "llvmlite", "numpy-", "cuda_bindings-"),
    *("nvidia_nvvm", "nvidia_nvjitlink", "nvidia_cuda_nvcc"),
)


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _own_files(folder: str) -> Iterator[tuple[str, int, int]]:
    # Sizes and times rather than a version number, so that an edited checkout misses too.
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".ll")):
                status = entry.stat()
                yield entry.name, status.st_size, status.st_mtime_ns
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _own_files(entry.path)


@functools.cache
def identity() -> str:
    # Reading the names of the metadata folders takes a millisecond; importlib.metadata takes 50.
    installed = [
        name
        for folder in sys.path
        for name in _names(folder or ".")
        if name.startswith(_DISTRIBUTIONS)
        and name.endswith((".dist-info", ".egg-info"))
        and not name.startswith("numbajit")
    ]
    toolkits = [
        (os.path.realpath(folder), libraries)
        for folder in config.toolkit_folders()
        if (libraries := _names(os.path.join(folder, "nvvm", "lib64")))
    ]
    parts = sys.version, sys.flags.optimize, sorted(_own_files(PACKAGE_FOLDER)), installed, toolkits
    return hashlib.sha256(repr(parts).encode()).hexdigest()
