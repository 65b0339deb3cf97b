"""Compile options, and everything that is read from the environment."""

from __future__ import annotations

import os
from typing import NamedTuple

from numbajit.errors import error

_DEFAULT_CACHE_MEGABYTES = 1024


class Options(NamedTuple):
    """How a kernel's Python is compiled."""

    mode: str = "numpy"
    fastmath: bool = False
    check: bool = False
    # Lets the GPU round a * b + c once, as CUDA C does. NumPy rounds twice.
    fuse_multiply_add: bool = False
    # Numba's two ways: with "exit" an exception only ends its thread, unless checks are on. With
    # "python" it reaches the caller, and so does a division by zero.
    errors: str = "raise"
    # On the CPU, prefers math functions that vectorise to the C library's.
    vector_math: bool = False

    def arithmetic_flags(self, for_nvrtc: bool = False) -> list[str]:
        """For NVVM and nvJitLink, or for NVRTC, which spells them differently."""
        flags = {"fmad" if for_nvrtc else "fma": self.fuse_multiply_add, "ftz": self.fastmath}
        flags |= {"prec-div": not self.fastmath, "prec-sqrt": not self.fastmath}
        values = ("false", "true") if for_nvrtc else "01"
        return [f"-{name}={values[is_on]}" for name, is_on in flags.items()]


def kernel_options(mode: str, fastmath: bool, check: bool) -> Options:
    """The options of `rawkernel` and `kernel`, validated."""
    if mode not in ("numpy", "cuda", "numba"):
        raise error(ValueError, f"mode must be 'numpy', 'cuda' or 'numba', got {mode!r}.")
    return Options(mode, bool(fastmath), bool(check), fuse_multiply_add=True)


def check_everywhere() -> bool:
    return os.environ.get("NUMBAJIT_CHECK", "0") not in ("", "0")


def check_without_gpu() -> bool:
    """Whether `numbajit.cuda` runs its kernels under the checker, when they run on the CPU."""
    return os.environ.get("NUMBAJIT_CHECK") != "0"


def cache_folder() -> str:
    if chosen := os.environ.get("NUMBAJIT_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    base = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "numbajit")


def cache_limit_bytes() -> int:
    return _whole_number("NUMBAJIT_CACHE_MB", _DEFAULT_CACHE_MEGABYTES, least=0) << 20


def cpu_threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _whole_number("NUMBAJIT_NUM_THREADS", usable or 1, least=1)


def toolkit_folders() -> list[str]:
    """Where a CUDA toolkit that pip did not install may be."""
    named = (os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"))
    return [*filter(None, named), "/usr/local/cuda"]


def _whole_number(variable: str, default: int, least: int) -> int:
    text = os.environ.get(variable, "").strip()
    if not text:
        return default
    if not text.isdecimal() or int(text) < least:
        raise error(ValueError, f"{variable} must be a whole number from {least} up, got {text!r}.")
    return int(text)
