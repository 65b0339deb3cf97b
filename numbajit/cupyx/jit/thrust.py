"""Thrust is left out, and using it says so."""

from typing import NoReturn

from numbajit.errors import error


def __getattr__(name: str) -> NoReturn:
    if name.startswith("_"):  # Python's own tools probe modules for such names
        raise AttributeError(name)
    raise error(
        NotImplementedError,
        f"numbajit leaves Thrust out, so there is no thrust.{name}. Write a loop over a slice, "
        "or use jit.block_reduce or jit.block_scan.",
    )
