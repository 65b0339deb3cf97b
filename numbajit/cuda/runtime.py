"""The version of CUDA."""

from __future__ import annotations

from numbajit.driver import api, devices


def get_version() -> tuple[int, int]:
    """The newest CUDA that the driver supports, or (0, 0) where there is no GPU."""
    major, rest = divmod(int(api.call("cuDriverGetVersion")) if devices.count() else 0, 1000)
    return major, rest // 10
