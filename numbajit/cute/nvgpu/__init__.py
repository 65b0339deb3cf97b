"""The operations that atoms are made from."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NoReturn

from numbajit.cute.copying import CopyUniversalOp
from numbajit.cute.nvgpu import cpasync
from numbajit.errors import error

__all__ = ["CopyUniversalOp", "cpasync"]


if not TYPE_CHECKING:

    def __getattr__(name):
        is_submodule = name in ("tcgen05", "warp", "warpgroup")
        refuse(__name__, name, is_submodule or name.endswith("Op"))


def refuse(module: str, name: str, is_cutes: bool) -> NoReturn:
    if not (is_cutes or re.search(r"(^|_)(mma|tma)(_|$)|Mma|MMA|Tma|TMA", name)):
        raise AttributeError(f"module '{module}' has no attribute '{name}'")
    raise error(
        NotImplementedError,
        f"{module}.{name} is not available: there are no tensor-core, TMA or asynchronous atoms. "
        "Copy with cute.nvgpu.CopyUniversalOp(), and multiply with arithmetic on fragments.",
    )
