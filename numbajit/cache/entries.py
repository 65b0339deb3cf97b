"""Artifacts as cache entries."""

from __future__ import annotations

from typing import Any

from numbajit.artifact import Artifact, Site
from numbajit.errors import Location
from numbajit.primitives.base import find_by_name


def encode(artifact: Artifact, places: str) -> tuple[Any, bytes] | None:
    """An artifact's entry, or None if it raises a class that cannot be found by name."""
    sites = artifact.faults + artifact.warnings
    if any(
        find_by_name(site.kind.__module__, site.kind.__qualname__) is not site.kind
        for site in sites
    ):
        return None
    header: dict[str, Any] = artifact._asdict()
    header |= {"code": None, "places": places if sites else None}
    for field in ("faults", "warnings"):
        header[field] = [
            (kind.__module__, kind.__qualname__, *rest) for kind, *rest in header[field]
        ]
    return header, artifact.code


def decode(header: Any, code: bytes, places: str) -> Artifact | None:
    """An entry's artifact, or None if its lines have moved or a class that it raises is gone."""
    if header.pop("places") not in (None, places):
        return None
    for field in ("faults", "warnings"):
        header[field] = tuple(
            Site(
                find_by_name(module, name), text, tuple(Location(*p) for p in lines), tuple(values)
            )
            for module, name, text, lines, values in header[field]
        )
        if not all(isinstance(site.kind, type) for site in header[field]):
            return None
    return Artifact(**header | {"code": code, "written": tuple(header["written"])})
