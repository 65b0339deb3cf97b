"""Code from one compiler, or for one processor, is not served to another."""

import os
import shutil
import sys

import numpy as np
import pytest
from oracle import assert_same, run_python

import numbajit as jit
from numbajit import backends
from numbajit.arrays.view import HOST
from numbajit.cache import toolchain
from numbajit.driver import devices

_identity_now = toolchain.identity.__wrapped__


@pytest.mark.parametrize(
    "name",
    ["numba", "numba_cuda", "llvmlite", "numpy", "ml_dtypes", "nvidia_nvvm", "nvidia_nvjitlink"],
)
def test_an_upgrade_changes_the_identity(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    (tmp_path / f"{name}-1.0.dist-info").mkdir()
    before = _identity_now()
    (tmp_path / "unrelated-1.0.dist-info").mkdir()
    assert _identity_now() == before
    (tmp_path / f"{name}-1.0.dist-info").rename(tmp_path / f"{name}-1.1.dist-info")
    assert _identity_now() != before


def test_a_toolkit_upgraded_in_place_changes_the_identity(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    library = tmp_path / "nvvm" / "lib64" / "libnvvm.so.4"
    library.parent.mkdir(parents=True)
    library.write_text("old")
    before = _identity_now()
    library.write_text("newer")
    assert _identity_now() != before


def test_the_identity_is_that_of_the_numbajit_that_was_imported(tmp_path):
    shutil.copytree(os.path.dirname(jit.__file__), tmp_path / "numbajit")
    script = """
        from numbajit.cache import toolchain
        {}
        print(toolchain.identity())
    """
    edit = "with open('numbajit/compiler/frontend/flow.py', 'a') as file: file.write('#')"
    before, during, after = (run_python(script.format(line), tmp_path) for line in ("", edit, ""))
    assert before == during != after


@pytest.mark.parametrize("part", ["version", "architecture", "processor"])
def test_the_key_covers_the_target(part, device, restart, builds, monkeypatch):
    def check():
        restart()
        assert_same(jit.elementwise(lambda x: -x)(device.put(np.arange(3))), -np.arange(3))

    check()
    check()
    assert len(builds) == 1
    backend = backends.for_device(devices.current_ordinal() if device.is_gpu else HOST)
    if part == "version":
        monkeypatch.setattr(toolchain, "identity", _identity_now)
        monkeypatch.setattr(jit, "__version__", "99")
    elif part == "processor":
        monkeypatch.setattr(backend, "identity", (*backend.identity, "+new-instructions"))
    else:
        monkeypatch.setattr(backend, "arch", "no such architecture")
        with pytest.raises(jit.Error, match="no such architecture"):
            check()
        return
    check()
    assert len(builds) == 2
