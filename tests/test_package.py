"""The package's public face, and what an installation must contain."""

import builtins
import fnmatch
import tomllib
from pathlib import Path

import pytest

import numbajit

_SHADOWING = {"abs", "bool", "max", "min", "pow", "range"}


def test_all_lists_the_public_names_but_shadows_no_builtin():
    submodules = {path.stem for path in Path(numbajit.__file__).parent.iterdir()}
    public = {name for name in vars(numbajit) if not name.startswith("_")}
    listed = set(numbajit.__all__)
    assert public - submodules - listed == _SHADOWING
    assert not listed & set(vars(builtins))
    assert all(hasattr(numbajit, name) for name in listed)


def test_jit_carries_the_packages_names():
    from numbajit import jit

    assert all(getattr(jit, name) is getattr(numbajit, name) for name in numbajit.__all__)


def test_a_barrier_survives_name_mangling():
    class Inside:
        barriers = numbajit.__syncthreads, numbajit.__syncwarp

    assert Inside.barriers == (numbajit.__syncthreads, numbajit.__syncwarp)
    with pytest.raises(AttributeError, match="no attribute 'syncthread'"):
        _ = numbajit.syncthread


def test_every_file_is_packaged():
    root = Path(__file__).parent.parent
    settings = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]
    patterns = ["*.py", "*.pyc", ".*", *settings["package-data"]["*"]]
    files = [path for path in (root / "numbajit").rglob("*") if path.is_file()]
    assert [p for p in files if not any(fnmatch.fnmatch(p.name, each) for each in patterns)] == []
