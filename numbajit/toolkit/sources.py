"""CUDA C++ text together with the headers that it includes, read once and in any encoding."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from numbajit.errors import error

UNNAMED = "<source>"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_INCLUDED = r'(?:#\s*include(?:_next)?|__has_include\s*\()\s*["<]([^">\n]+)'
_INCLUDED_BY_MACRO = r'(?m)^[ \t]*#[ \t]*include(?:_next)?\b[ \t]*[^ \t"<]'
_NEEDS_LINKING = r"-dc|--device-c|-dlto|--dlink-time-opt|(-rdc|--relocatable-device-code)=true"
# The spellings of each option whose value is needed here.
_FOLDER, _FIRST, _ARCH = "--include-path", "--pre-include", "--gpu-architecture"
_SPELLINGS = {"-I": _FOLDER, "-include": _FIRST, "-arch": _ARCH}
_SPELLINGS |= {name: name for name in _SPELLINGS.values()}


class Source(NamedTuple):
    # An absolute path, or `UNNAMED`.
    name: str
    text: str
    options: tuple[str, ...]
    # The architecture that the options name, if they do.
    arch: str | None
    folders: tuple[str, ...]
    # The name and text of each header that was given, and the path and text of each that was found.
    headers: tuple[tuple[str, str], ...]
    files: tuple[tuple[str, str], ...]
    # None, unless a macro, a link or an absolute path names a header, so that the compiler must
    # read the disk. Then it is an object that no cache key can describe.
    unseen: Any


def plain(text: str | bytes, name: str) -> str:
    """Source text without a byte-order mark, and with one kind of line end."""
    if isinstance(text, bytes):
        text = _decoded(text)
    if not isinstance(text, str):
        hint = " For a file, use Module.from_file." if isinstance(text, os.PathLike) else ""
        raise error(
            TypeError, f"The text of {name} must be a str, got {type(text).__name__}.{hint}"
        )
    text = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff").rstrip("\0\x1a"))
    if "\0" in text:  # the compiler would stop reading there
        raise error(ValueError, f"{name} is not text: it has a zero byte in it.")
    return text.encode(errors="replace").decode()


def _decoded(raw: bytes) -> str:
    encoding = next((name for mark, name in _MARKS.items() if raw.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in raw[:2]:
        encoding = "utf-16-le" if raw[0] else "utf-16-be"
    try:
        return raw.removeprefix(codecs.BOM_UTF8).decode(encoding)
    except UnicodeDecodeError:
        return raw.removeprefix(codecs.BOM_UTF8).decode("latin-1")


def read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return plain(file.read(), path)
    except OSError as problem:
        kind = FileNotFoundError if isinstance(problem, FileNotFoundError) else OSError
        raise error(kind, f"Cannot read {path}: {problem.strerror}.") from None


def gather(name: str, text: str, options: Any, include_dirs: Any, headers: Any) -> Source:
    if not isinstance(headers, Mapping):
        message = f"headers must map names to their texts, got {type(headers).__name__}."
        raise error(TypeError, f"{message} For files, use include_dirs=.")
    given = tuple((_header_name(key), plain(value, key)) for key, value in headers.items())
    others, values = _sorted_out(_strings("options", options))
    folders = tuple(map(_folder, (*_strings("include_dirs", include_dirs), *values[_FOLDER])))
    own_folder = () if name == UNNAMED else (os.path.dirname(name),)
    first = "".join(f'#include "{header}"\n' for header in values[_FIRST])
    texts = [first, text, *(text for _, text in given)]
    files = _included(texts, (*own_folder, *folders))
    others += [f"{_FIRST}={header}" for header in values[_FIRST]]
    arch = values[_ARCH][-1].replace("compute_", "sm_") if values[_ARCH] else None
    found, unseen = ((), object()) if files is None else (tuple(sorted(files.items())), None)
    return Source(name, text, tuple(others), arch, folders, given, found, unseen)


def _strings(what: str, given: Any) -> list[str]:
    is_one = isinstance(given, str | os.PathLike) or not isinstance(given, Iterable)
    if what == "options" and isinstance(given, str):
        import shlex

        return shlex.split(given)
    items = [given] if is_one else list(given)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise error(TypeError, f"{what} must be a list of strings, got {given!r}.")
    return list(map(os.fspath, items))


def _sorted_out(options: list[str]) -> tuple[list[str], dict[str, list[str]]]:
    """The options that pass straight through, and the values of the rest."""
    others, remaining = [], iter(options)
    values: dict[str, list[str]] = {name: [] for name in _SPELLINGS.values()}
    for option in remaining:
        if re.fullmatch(_NEEDS_LINKING, option):
            raise error(ValueError, f"A Module is compiled whole, so leave out {option}.")
        if option in ("-D", "-U"):
            others.append(option + next(remaining, ""))
        elif match := re.fullmatch(f"({'|'.join(_SPELLINGS)})[= ]?(.*)", option.strip()):
            values[_SPELLINGS[match[1]]].append(match[2].strip() or next(remaining, ""))
        else:
            others.append(option)
    return others, values


def _folder(path: str) -> str:
    if not os.path.isdir(full := os.path.realpath(os.path.expanduser(path))):
        raise error(FileNotFoundError, f"The include folder {full} does not exist.")
    return full


def _header_name(name: Any) -> str:
    path = os.path.normpath(name) if isinstance(name, str) else os.curdir
    if os.path.isabs(path) or path.split(os.sep)[0] in (os.curdir, os.pardir):
        message = f"A key of headers must be a name to #include, like 'maths/a.h', got {name!r}."
        raise error(ValueError, message)
    return path


def _included(texts: list[str], folders: tuple[str, ...]) -> dict[str, str] | None:
    """Every file that the texts might include, whatever their conditions. None if unknowable."""
    files: dict[str, str] = {}
    waiting = [(text, folders) for text in texts]
    while waiting:
        text, places = waiting.pop()
        names = re.findall(_INCLUDED, text)
        if re.search(_INCLUDED_BY_MACRO, text) or any(map(os.path.isabs, names)):
            return None
        for name, path in ((n, os.path.join(place, n)) for n in names for place in places):
            if not os.path.isfile(path):
                continue
            # A copy would have neither the link, nor a folder that the path only passes through.
            is_detour = re.search(r"[^./]/\.\./", name)
            if is_detour or (key := os.path.normpath(path)) != os.path.realpath(path):
                return None
            if key not in files:
                files[key] = read(path)
                waiting.append((files[key], (os.path.dirname(key), *folders)))
    return files
