"""What is known about compiled code, as plain values that pickle."""

from __future__ import annotations

from typing import NamedTuple

from numbajit.errors import Location


class Line(NamedTuple):
    number: int
    # Empty if the function has no source text.
    text: str
    # For each variable that the line assigns, such as "total: float32".
    types: tuple[str, ...] = ()


class Listing(NamedTuple):
    """One of the user's functions, with those inside it, or a file of C++."""

    name: str
    filename: str
    lines: tuple[Line, ...]


class Usage(NamedTuple):
    """What one kernel takes of a multiprocessor."""

    registers: int
    shared_bytes: int
    local_bytes: int
    # The bytes that its instructions store to local memory for want of registers, if known.
    spilled_bytes: int | None = 0


class KernelDetails(NamedTuple):
    name: str
    usage: Usage
    # The size of block that it was compiled for, and whether a larger one cannot launch.
    threads: int = 256
    is_bounded: bool = False
    uses_dynamic_shared: bool = False
    # Whether it computes in float64 though its data is narrower, and where, if that is known.
    widens: bool = False
    widening_lines: tuple[Location, ...] = ()


class Details(NamedTuple):
    name: str
    # "cpu", or a GPU's.
    arch: str
    kernels: tuple[KernelDetails, ...]
    listings: tuple[Listing, ...] = ()
    log: str = ""
