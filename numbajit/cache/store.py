"""Keeps entries on disk. Whatever goes wrong here is a miss, never an error.

An entry is one file: a SHA-256 of the key and the rest, a line of JSON, then raw bytes.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import stat
import time
import warnings
from typing import Any

from numbajit import config

_ENTRY, _UNFINISHED = ".entry", ".unfinished"
_OUR_NAMES = r"[0-9a-f]{64}\.(entry|[0-9a-f]+\.unfinished)"
_CHECKSUM_BYTES = 32
# An unfinished file that is this old was left by a process that was killed.
_ABANDONED_SECONDS = 3600
# Counting the folder takes long when it is large, so that waits for this share of the cap.
_SLACK = 1 / 16
_warned_about: set[str] = set()
# For a folder and a cap, the bytes that this process may write before it counts again.
_allowance: dict[tuple[str, int], float] = {}


def folder() -> str:
    # A folder of our own, so that we never change the mode or the contents of the user's.
    return os.path.join(config.cache_folder(), "numbajit-kernels")


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def read(key: str) -> tuple[Any, bytes] | None:
    if not config.cache_limit_bytes():
        return None
    try:
        with open(path := os.path.join(folder(), key + _ENTRY), "rb") as file:
            # An entry is code that we will run, so nobody else may have been able to write it.
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, contents = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, contents):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by last use
    header, _, payload = contents.partition(b"\n")
    return json.loads(header), payload


def write(key: str, header: Any, payload: bytes) -> None:
    if not (limit := config.cache_limit_bytes()):
        return
    contents = json.dumps(header).encode() + b"\n" + payload
    try:
        _make_private_folder()
        _write_atomically(os.path.join(folder(), key), _checksum(key, contents) + contents)
    except OSError as problem:
        if folder() not in _warned_about:
            _warned_about.add(folder())
            warnings.warn(
                f"numbajit cannot write its cache in {folder()} ({problem.strerror}), so each "
                "process compiles its kernels anew. Set NUMBAJIT_CACHE_DIR to another folder.",
                RuntimeWarning,
                stacklevel=2,
            )
        return
    left = _allowance.get((folder(), limit), 0) - _CHECKSUM_BYTES - len(contents)
    _allowance[folder(), limit] = left if left >= 0 else min(_evict(limit), limit * _SLACK)


def _write_atomically(stem: str, contents: bytes) -> None:
    # Random, as processes in different containers can share both a folder and an id.
    unfinished = f"{stem}.{os.urandom(8).hex()}{_UNFINISHED}"
    try:
        with open(unfinished, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(contents)
        with contextlib.suppress(FileNotFoundError):  # the cache has just been cleared
            os.replace(unfinished, stem + _ENTRY)
    finally:
        _remove(unfinished)


def _make_private_folder() -> None:
    for path in (config.cache_folder(), folder()):
        os.makedirs(path, 0o700, exist_ok=True)
    status = os.stat(folder())
    if hasattr(os, "getuid") and status.st_uid != os.getuid():
        raise PermissionError(None, "it belongs to another user")
    if status.st_mode & 0o077:
        os.chmod(folder(), stat.S_IMODE(status.st_mode) & 0o700)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _files() -> list[tuple[float, int, str]]:
    """The last use, size and path of each of our files, oldest first."""
    found = []
    with contextlib.suppress(OSError), os.scandir(folder()) as entries:
        for entry in entries:
            if re.fullmatch(_OUR_NAMES, entry.name):
                with contextlib.suppress(OSError):  # another process may just have removed it
                    found.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    return sorted(found)


def _evict(limit: int) -> int:
    """Remove the entries that were used longest ago, if need be. Return the room that is left."""
    entries = []
    for used, size, path in _files():
        if path.endswith(_ENTRY):
            entries.append((size, path))
        elif used < time.time() - _ABANDONED_SECONDS:
            _remove(path)
    room = limit - sum(size for size, _ in entries)
    if room < 0:
        for size, path in entries:
            _remove(path)
            if (room := room + size) >= limit * _SLACK:
                break
    return room


def usage() -> tuple[int, int]:
    """The number of entries, and their bytes."""
    sizes = [size for _, size, path in _files() if path.endswith(_ENTRY)]
    return len(sizes), sum(sizes)


def clear() -> None:
    for _, _, path in _files():
        _remove(path)
