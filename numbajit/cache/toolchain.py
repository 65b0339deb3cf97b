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
    *("numba", "llvmlite", "numpy-", "ml_dtypes-", "cuda_bindings-", "tzdata-"),
    *("nvidia_nvvm", "nvidia_nvjitlink", "nvidia_cuda_", "nvidia_cccl"),
)
# A dataframe function has its time zones compiled in.
_TIME_ZONES = "/usr/share/zoneinfo"


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _stamps(folder: str, endings: tuple[str, ...]) -> Iterator[tuple[str, int, int]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                if entry.name != "__pycache__":
                    yield from _stamps(entry.path, endings)
            elif entry.name.endswith(endings):
                with contextlib.suppress(OSError):  # a broken link, such as an editor's lock
                    yield entry.name, entry.stat().st_size, entry.stat().st_mtime_ns


# Sizes and times, so that an edited checkout misses too. They are read on import, so that a process
# that outlives an upgrade does not file its old code under the new version's keys.
_OWN_FILES = sorted(_stamps(PACKAGE_FOLDER, (".py", ".ll", ".cuh")))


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
        if (libraries := sorted(_stamps(os.path.join(folder, "nvvm", "lib64"), ("",))))
    ]
    version = sys.modules["numbajit"].__version__
    zones = os.path.exists(_TIME_ZONES) and os.stat(_TIME_ZONES).st_mtime_ns
    parts = sys.version, sys.flags.optimize, version, _OWN_FILES, installed, toolkits, zones
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def key(*parts: object) -> str:
    """The name of the entry for plain values, under this toolchain."""
    return hashlib.sha256(ascii((parts, identity())).encode()).hexdigest()
