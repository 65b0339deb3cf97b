"""The operations that atoms are made from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numbajit.cute.copying import CopyUniversalOp
from numbajit.cute.mma_ops import MmaUniversalOp
from numbajit.cute.nvgpu import cpasync, warp, warpgroup
from numbajit.cute.nvgpu.warpgroup import OperandMajorMode
from numbajit.errors import error

__all__ = ["CopyUniversalOp", "MmaUniversalOp", "OperandMajorMode", "cpasync", "warp", "warpgroup"]


if not TYPE_CHECKING:

    def __getattr__(name):
        if name != "tcgen05":
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        message = "Blackwell's tcgen05 is not available. cute.nvgpu.warp runs on those GPUs too."
        raise error(NotImplementedError, message)
