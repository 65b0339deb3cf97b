"""Whatever is wrong with the cache's folder, kernels give the right result."""

import errno
import hashlib
import os
import signal
import stat
import warnings
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_same, run_python

import numbajit as jit
from numbajit import config
from numbajit.cache import store


def _key(number):
    return hashlib.sha256(bytes([number])).hexdigest()


def _files():
    return sorted(Path(store.folder()).iterdir())


@pytest.fixture
def check_new_kernel(device, restart):
    def check(n=2):
        restart()
        assert_same(jit.elementwise(lambda x: x * n)(device.put(np.arange(5))), np.arange(5) * n)

    return check


def _flip(contents, position):
    changed = bytearray(contents)
    changed[position] ^= 1
    return changed


_DAMAGE = {
    "emptied": lambda contents: b"",
    "cut in the checksum": lambda contents: contents[:10],
    "cut at the end": lambda contents: contents[:-1],
    "extended": lambda contents: contents + b"\0",
    "a bit of the header": lambda contents: _flip(contents, 36),
    "a bit of the code": lambda contents: _flip(contents, len(contents) // 2),
    "zeroed": lambda contents: bytes(len(contents)),
}


@pytest.mark.parametrize("damage", _DAMAGE)
def test_a_damaged_entry_is_a_miss_and_is_replaced(damage, check_new_kernel, builds):
    check_new_kernel()
    for path in _files():
        path.write_bytes(_DAMAGE[damage](path.read_bytes()))
    for _ in range(2):
        check_new_kernel()
        assert len(builds) == 2


def test_an_entry_under_another_name_is_a_miss(empty_cache):
    store.write(_key(1), {"n": 1}, b"one\n")
    [path] = _files()
    assert store.read(_key(1)) == ({"n": 1}, b"one\n")
    path.rename(path.with_stem(_key(2)))
    assert store.read(_key(2)) is None


def _warnings_of_three_kernels(check_new_kernel):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in (2, 3, 2):
            check_new_kernel(n)
    return [str(warning.message) for warning in caught]


def test_an_unwritable_folder_gives_one_warning(check_new_kernel, empty_cache):
    empty_cache.write_text("a file")
    [message] = _warnings_of_three_kernels(check_new_kernel)
    assert str(empty_cache) in message
    assert "NUMBAJIT_CACHE_DIR" in message
    assert empty_cache.read_text() == "a file"


def test_a_full_disk_gives_one_warning_and_keeps_nothing(check_new_kernel, monkeypatch):
    def fill_up(path, mode, **options):
        file = open(path, mode, **options)
        if "r" in mode:
            return file
        with file:
            file.write(b"part")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(store, "open", fill_up, raising=False)
    [message] = _warnings_of_three_kernels(check_new_kernel)
    assert "No space left" in message
    assert _files() == []


def test_a_process_killed_while_writing_misleads_nobody(empty_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBAJIT_CACHE_MB", "1")
    store.write(_key(1), "old", b"")
    script = f"""
        import resource, signal
        from numbajit.cache import store
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # so that writing past the limit kills
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        store.write({_key(1)!r}, "new", bytes(5000))
    """
    process = run_python(script, tmp_path, wait=False)
    process.communicate(timeout=300)
    assert process.returncode == -signal.SIGXFSZ
    [remains] = [path for path in _files() if path.stat().st_size == 1000]
    assert (store.read(_key(1)), store.usage()[0]) == (("old", b""), 1)
    store.write(_key(2), "", bytes(100_000))  # large enough to have the folder counted
    assert remains.exists(), "its writer might still be alive"
    os.utime(remains, (0, 0))
    store.write(_key(2), "", bytes(100_000))
    assert not remains.exists()


def test_the_cap_evicts_what_was_used_longest_ago(empty_cache, monkeypatch):
    monkeypatch.setenv("NUMBAJIT_CACHE_MB", "1")
    for number in range(60):
        store.write(_key(number), number, bytes(50_000))
        os.utime(Path(store.folder(), _key(number) + ".entry"), (number, number))
        assert store.read(_key(0))
        assert store.usage()[1] <= 1 << 20
    kept = [number for number in range(1, 60) if store.read(_key(number))]
    assert kept == list(range(kept[0], 60))
    assert len(kept) >= 15
    store.write(_key(99), "larger than the cap", bytes(2 << 20))
    assert store.usage()[1] <= 1 << 20


def test_a_write_seldom_lists_the_folder(empty_cache, monkeypatch):
    listings, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(path) or scandir(path))
    for number in range(100):
        store.write(_key(number), number, bytes(10_000))
    assert len(listings) == 1


def test_a_cap_of_zero_turns_the_cache_off(check_new_kernel, monkeypatch, builds):
    check_new_kernel()
    before = _files()
    monkeypatch.setenv("NUMBAJIT_CACHE_MB", "0")
    check_new_kernel()
    check_new_kernel(3)
    assert (len(builds), _files()) == (3, before)


def test_the_folder_is_private(empty_cache):
    empty_cache.mkdir()
    empty_cache.chmod(0o755)
    os.mkdir(store.folder())
    os.chmod(store.folder(), 0o777)
    store.write(_key(1), 1, b"")
    paths = empty_cache, store.folder(), *_files()
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in paths] == [0o755, 0o700, 0o600]


def test_an_entry_that_others_could_write_is_not_run(empty_cache):
    store.write(_key(1), 1, b"")
    _files()[0].chmod(0o666)
    assert store.read(_key(1)) is None


def test_another_users_folder_is_neither_read_nor_written(empty_cache, monkeypatch):
    store.write(_key(1), 1, b"")
    monkeypatch.setattr(os, "getuid", lambda: empty_cache.stat().st_uid + 1)
    assert store.read(_key(1)) is None
    with pytest.warns(RuntimeWarning, match="another user"):
        store.write(_key(2), 2, b"")
    assert len(_files()) == 1


def test_clearing_touches_only_our_files(empty_cache):
    store.write(_key(1), 1, b"")
    ours = Path(store.folder())
    (ours / f"{_key(2)}.0123abcd.unfinished").touch()
    others = {empty_cache / f"{_key(3)}.entry", ours / "diary.entry", ours / "novel.unfinished"}
    for path in others:
        path.touch()
    store.clear()
    assert {path for path in empty_cache.rglob("*") if path.is_file()} == others
    assert store.usage() == (0, 0)


def test_clearing_during_a_write_is_no_fault(empty_cache, monkeypatch, recwarn):
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: store.clear() or replace(*paths))
    store.write(_key(1), 1, b"")
    assert (_files(), recwarn.list) == ([], [])


def test_where_the_folder_is(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for chosen, standard, expected in [
        ("~/mine", "", "mine"),
        ("", str(tmp_path / "xdg"), "xdg/numbajit"),
        ("", "relative", ".cache/numbajit"),
    ]:
        monkeypatch.setenv("NUMBAJIT_CACHE_DIR", chosen)
        monkeypatch.setenv("XDG_CACHE_HOME", standard)
        assert config.cache_folder() == str(tmp_path / expected)
