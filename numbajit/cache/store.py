"""Keeps entries on disk. Whatever goes wrong here is a miss, never an error.

An entry is one file: a SHA-256 of the key and the rest, a line of JSON, then raw bytes.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import threading
import time
import warnings
from typing import Any

from numbajit import config

_ENTRY, _UNFINISHED = ".entry", ".unfinished"
_CHECKSUM_BYTES = 32
# An unfinished file that is this old was left by a process that was killed.
_ABANDONED_SECONDS = 3600
_warned_about: set[str] = set()


def folder() -> str:
    # A folder of our own, so that we never change the mode or the contents of the user's.
    return os.path.join(config.cache_folder(), "kernels")


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def read(key: str) -> tuple[Any, bytes] | None:
    path = os.path.join(folder(), key + _ENTRY)
    try:
        with open(path, "rb") as file:
            # An entry is code that we will run, so nobody else may have been able to write it.
            if not config.cache_limit_bytes() or not _is_private(os.fstat(file.fileno())):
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
    path = os.path.join(folder(), key)
    unfinished = f"{path}.{os.getpid()}.{threading.get_ident()}{_UNFINISHED}"
    try:
        _make_private_folder()
        with open(unfinished, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_checksum(key, contents) + contents)
        os.replace(unfinished, path + _ENTRY)
        _evict(limit)
    except OSError as problem:
        _remove(unfinished)
        if folder() not in _warned_about:
            _warned_about.add(folder())
            warnings.warn(
                f"numbajit cannot write its cache in {folder()} ({problem.strerror}), so each "
                "process compiles its kernels anew. Set NUMBAJIT_CACHE_DIR to another folder.",
                RuntimeWarning,
                stacklevel=2,
            )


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
            if entry.name.endswith((_ENTRY, _UNFINISHED)):
                with contextlib.suppress(OSError):  # another process may just have removed it
                    found.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    return sorted(found)


def _evict(limit: int) -> None:
    files = _files()
    total = sum(size for _, size, _ in files)
    for used, size, path in files:
        if used < time.time() - _ABANDONED_SECONDS if path.endswith(_UNFINISHED) else total > limit:
            _remove(path)
            total -= size


def usage() -> tuple[int, int]:
    """The number of entries, and their bytes."""
    sizes = [size for _, size, path in _files() if path.endswith(_ENTRY)]
    return len(sizes), sum(sizes)


def clear() -> None:
    for _, _, path in _files():
        _remove(path)
