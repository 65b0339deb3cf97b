"""Show the disk cache, or clear it."""

from __future__ import annotations

import sys

from numbajit import config
from numbajit.cache import store


def run(clear: bool = False) -> int:
    if clear:
        before, _ = store.usage()
        store.clear()
        left, _ = store.usage()
        print(f"Removed {max(before - left, 0)} of {before} entries.")
        if left:
            print(f"numbajit: check that {store.folder()} can be written.", file=sys.stderr)
            return 1
    for label, text in rows():
        print(f"{label:<9}{text}")
    return 0


def rows() -> list[tuple[str, str]]:
    entries, size = store.usage()
    limit = config.cache_limit_bytes()
    cap = _megabytes(limit) if limit else "0, so the cache is off"
    return [
        ("folder", f"{store.folder()} (NUMBAJIT_CACHE_DIR moves it)"),
        ("entries", str(entries)),
        ("size", _megabytes(size)),
        ("cap", f"{cap} (NUMBAJIT_CACHE_MB sets it)"),
    ]


def _megabytes(size: int) -> str:
    return f"{round(size / (1 << 20), 2):.10g} MB"
