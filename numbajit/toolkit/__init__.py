"""NVIDIA's C++ compiler and linker, which need neither a GPU nor Numba."""

from __future__ import annotations

import re

from numbajit.driver import devices
from numbajit.errors import error

INSTALL_ADVICE = (
    "Install numbajit with the extra that matches your driver, as in pip install '.[cu13]' or "
    "'.[cu12]'. 'python -m numbajit info' shows what was found."
)
_ARCH = r"sm_(\d{1,2})(\d)[af]?"


def compute_capability(arch: str) -> tuple[int, int]:
    if not (isinstance(arch, str) and (match := re.fullmatch(_ARCH, arch))):
        raise error(ValueError, f"arch must name a GPU, like 'sm_90', got {arch!r}.")
    return int(match[1]), int(match[2])


def needs_cuda_12(arch: str) -> bool:
    return compute_capability(arch) < (7, 5)


def refuse_old_gpu(arch: str, log: str) -> None:
    """Explain a compiler's log, if it complains of an architecture that CUDA 13 has dropped."""
    if needs_cuda_12(arch) and re.search(r"-arch\b|UNSUPPORTED_ARCH", log):
        raise error(
            RuntimeError,
            f"CUDA 13 no longer compiles for {arch}. In an environment without the cu13 extra, "
            "install numbajit's cu12: pip install '.[cu12]'.",
        ) from None


def current_arch() -> str:
    """The current GPU's architecture, for a caller who names none."""
    if not devices.count():
        raise error(ValueError, "There is no GPU to compile for. Name one: arch='sm_90'.")
    return devices.get(devices.current_ordinal()).arch
