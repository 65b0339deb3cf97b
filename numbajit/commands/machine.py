"""What this machine has of NVIDIA's, and how to get the rest."""

from __future__ import annotations

from numbajit.driver import api, devices
from numbajit.errors import Error
from numbajit.toolkit import needs_cuda_12


def why_no_gpu() -> str | None:
    """The reason that no GPU can be used, or None if one can."""
    try:
        api.driver()
    except Error as problem:
        return str(problem.args[0])
    except ImportError as problem:
        return f"No GPU can be used: cuda-bindings does not import ({problem})."
    return None if devices.count() else "No GPU can be used: the CUDA driver finds none."


def driver_version() -> tuple[int, int]:
    """The newest CUDA release that the driver supports."""
    major, rest = divmod(api.call("cuDriverGetVersion"), 1000)
    return major, rest // 10


def compiler_versions() -> dict[str, str | None]:
    """Each part of NVIDIA's compiler, with None for one that is missing. This imports Numba."""
    from numbajit.codegen import cuda

    return cuda.versions()


def how_to_get_the_compiler() -> str:
    extras = ["cu13", "cu12"]
    if not why_no_gpu():
        has_old_gpu = any(needs_cuda_12(devices.get(n).arch) for n in range(devices.count()))
        extras = ["cu12" if has_old_gpu or driver_version()[0] <= 12 else "cu13"]
    commands = " or ".join(f'pip install ".[{extra}]"' for extra in extras)
    return f"To get NVIDIA's compiler, run {commands} in numbajit's source folder."
