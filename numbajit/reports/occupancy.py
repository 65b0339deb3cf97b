"""How many of a kernel's threads a multiprocessor can hold at once.

The limits are those in the CUDA toolkit's `cuda/__device/arch_traits.h`, and the sizes in which
resources are handed out are those in its `cuda_occupancy.h`.
"""

from __future__ import annotations

from typing import NamedTuple

from numbajit.reports.details import Usage

_WARP = 32
# A warp takes its registers from one quarter of the multiprocessor's, in units of 256.
_QUARTERS, _REGISTERS_PER_QUARTER, _REGISTER_UNIT = 4, 1 << 14, 256


class _Limits(NamedTuple):
    warps: int
    blocks: int
    shared_kibibytes: int
    shared_unit: int = 128
    # The shared memory that the system takes for each block.
    reserved_bytes: int = 1024


_LIMITS = {
    "sm_70": _Limits(64, 32, 96, shared_unit=256, reserved_bytes=0),
    "sm_75": _Limits(32, 16, 64, shared_unit=256, reserved_bytes=0),
    "sm_80": _Limits(64, 32, 164),
    "sm_87": _Limits(48, 16, 164),
    "sm_110": _Limits(48, 24, 228),
    **dict.fromkeys(("sm_86", "sm_88"), _Limits(48, 16, 100)),
    **dict.fromkeys(("sm_89", "sm_120", "sm_121"), _Limits(48, 24, 100)),
    **dict.fromkeys(("sm_90", "sm_100", "sm_103"), _Limits(64, 32, 228)),
}


class Occupancy(NamedTuple):
    blocks: int
    # Of the warps that a multiprocessor has room for.
    share: float
    # What keeps another block out, or nothing if the multiprocessor is full.
    limit: str


def occupancy(arch: str, usage: Usage, threads: int) -> Occupancy | None:
    """How full blocks of this size keep a multiprocessor. None for an unknown architecture."""
    if (limits := _LIMITS.get(arch.rstrip("af"))) is None:
        return None
    warps = -(-threads // _WARP)
    registers_per_warp = _rounded_up(max(usage.registers, 1) * _WARP, _REGISTER_UNIT)
    shared_bytes = _rounded_up(usage.shared_bytes + limits.reserved_bytes, limits.shared_unit)
    blocks_allowed_by = {
        "block size": min(limits.warps // warps, limits.blocks),
        "registers": _REGISTERS_PER_QUARTER // registers_per_warp * _QUARTERS // warps,
        "shared memory": (limits.shared_kibibytes << 10) // max(shared_bytes, 1),
    }
    limit, blocks = min(blocks_allowed_by.items(), key=lambda pair: pair[1])
    share = blocks * warps / limits.warps
    return Occupancy(blocks, share, limit if share < 1 else "")


def most_shared_bytes(arch: str) -> int:
    """What one block can have. An unknown architecture gets the least of any recent one."""
    limits = _LIMITS.get(arch.rstrip("af"), _LIMITS["sm_120"])
    return (limits.shared_kibibytes << 10) - limits.reserved_bytes


def _rounded_up(size: int, unit: int) -> int:
    return size + -size % unit
