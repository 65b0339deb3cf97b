"""A cubin as SASS, the GPU's own instructions, through one of NVIDIA's disassemblers."""

from __future__ import annotations

import functools
import importlib
import os
import re
import shutil
import subprocess
import tempfile

_OPTIONS = {"nvdisasm": "--print-code", "cuobjdump": "--dump-sass"}
_MOST_SECONDS = 60
# Assembler directives, banners, and each instruction's encoding.
_CLUTTER = re.compile(r"^\s*(\.(?!L_)|//|/\* 0x).*|\s*/\* 0x\w+ \*/")


class Unavailable(Exception):
    """The argument says why."""


def sass(cubin: bytes) -> str:
    reason = "it needs a disassembler: pip install nvidia-cuda-nvdisasm"
    # One that is older than the compiler may refuse the cubin, so each gets a try.
    for path, option in _disassemblers():
        try:
            return _disassembled(path, option, cubin)
        except (OSError, subprocess.SubprocessError) as problem:
            said = (getattr(problem, "stderr", None) or str(problem)).strip().partition("\n")[0]
            reason = f"{path} failed: {said}"
    raise Unavailable(reason)


def _disassemblers() -> list[tuple[str, str]]:
    in_wheels = importlib.import_module("cuda.pathfinder").find_nvidia_binary_utility
    found = {find(name): _OPTIONS[name] for name in _OPTIONS for find in (in_wheels, shutil.which)}
    return [(path, option) for path, option in found.items() if path]


# A notebook asks for both the text and the HTML.
@functools.lru_cache(maxsize=8)
def _disassembled(path: str, option: str, cubin: bytes) -> str:
    with tempfile.TemporaryDirectory(prefix="numbajit-") as scratch:
        with open(name := os.path.join(scratch, "kernel.cubin"), "wb") as file:
            file.write(cubin)
        output = subprocess.run(
            [path, option, name], capture_output=True, text=True, check=True, timeout=_MOST_SECONDS
        ).stdout
    lines = (_CLUTTER.sub("", line) for line in output.splitlines())
    routines = re.split(r"\n(?=[\w$]+:\n)", "\n".join(line for line in lines if line.strip()))
    # NVIDIA's own routines, such as those for division, would come before the kernel.
    return "\n\n".join(sorted(routines, key=lambda routine: routine.startswith("__cuda_")))
