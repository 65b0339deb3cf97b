"""Turns the record that a failing thread leaves into the caller's exception."""

from __future__ import annotations

import importlib
import struct
from collections.abc import Sequence
from typing import Any

from numbajit import checker_events, dtypes
from numbajit.artifact import FIRST_FAULT_VALUE, Site
from numbajit.backends.contract import Dimensions, Geometry
from numbajit.errors import Error, caller, error
from numbajit.runtime import asynchronous_faults


def raise_fault(
    sites: Sequence[Site], geometry: Geometry, names_threads: bool, record: Sequence[int]
) -> None:
    site = sites[record[0] - 1]
    values = list(map(_decoded, site.values, record[FIRST_FAULT_VALUE:]))
    thread = f"thread {tuple(record[4:7])} of block {tuple(record[1:4])}"
    if issubclass(site.kind, checker_events.Finding):
        what = f"{thread} {site.message.format(*values[1:])}"
        finding = checker_events.unpacked(values[0])
        other = sites[finding.site] if finding.site < len(sites) else site
        if message := asynchronous_faults.explained(finding.kind, what, site, other, values[1:]):
            is_alone = finding.kind == checker_events.UNINITIALISED
            lines = _where_they_differ(site, site if is_alone else other)
            raise error(RuntimeError, message, lines or caller())
        raise _explained(finding, what, tuple(record[1:4]), site, sites, geometry)
    text = site.message.format(*values)
    if names_threads:
        text = f"{text} (in {thread})".lstrip()
    raise error(site.kind, text, site.locations or caller())


def _decoded(name: str, word: int) -> Any:
    dtype = dtypes.BY_NAME[name]
    if dtype.kind != "f":
        return bool(word) if dtype.kind == "b" else word % (1 << 64) if dtype.kind == "u" else word
    [number] = struct.unpack("d", struct.pack("q", word))
    # NumPy shows a narrow float in as few digits as tell it from its neighbours.
    narrow = {dtypes.float16: "float16", dtypes.float64: "float64"}.get(dtype, "float32")
    return getattr(importlib.import_module("numpy"), narrow)(number)


def _unravelled(number: int, sizes: Dimensions) -> Dimensions:
    return number % sizes[0], number // sizes[0] % sizes[1], number // (sizes[0] * sizes[1])


def _explained(
    finding: checker_events.Fields,
    what: str,
    block: tuple[int, ...],
    site: Site,
    sites: Sequence[Site],
    geometry: Geometry,
) -> Error:
    other_block = _unravelled(finding.top, geometry.grid)
    other = f"thread {_unravelled(finding.thread, geometry.block)} of block {other_block}"
    other_site = sites[finding.site] if finding.site < len(sites) else site
    lines = site.locations
    if finding.kind in (checker_events.RACE, checker_events.OTHER_BARRIER):
        lines = _where_they_differ(site, other_site)
    match finding.kind:
        case checker_events.RACE:
            verb = next(
                verb for verb in checker_events.VERBS if other_site.message.startswith(verb)
            )
            advice = "Put syncthreads() between them, use atomics, or give each its own element."
            if other_block != block:
                advice = "Blocks run in any order: use atomics, or a second launch."
            message = (
                f"Data race: {what}, which {other} {verb}, with nothing to order them.\n{advice}"
            )
        case checker_events.UNINITIALISED:
            message = (
                f"Uninitialised memory: {what}, which nothing has written.\n"
                "Shared and local arrays do not start as zeros: fill them first."
            )
        case _:
            where = (
                "has ended" if finding.kind == checker_events.MISSED_BARRIER else "is at another"
            )
            message = (
                f"Divergent barrier: {what}, but {other} {where}.\n"
                "Every thread that it names must make the same call: move it out of the condition."
            )
    return error(RuntimeError, message, lines or caller())


def _where_they_differ(first: Site, second: Site) -> tuple[Any, ...]:
    """Each site's innermost line, unless that is one line that two others call."""
    pairs = zip(reversed(first.locations), reversed(second.locations), strict=False)
    return next((pair for pair in pairs if pair[0] != pair[1]), first.locations[-1:])
