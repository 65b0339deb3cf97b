"""`python -m numbajit`, on this machine and on ones that lack something."""

import contextlib
import re
from types import SimpleNamespace

import numpy as np
import pytest
from oracle import assert_same, run_python

import numbajit as jit
from numbajit.__main__ import main
from numbajit.commands import demo, info, machine
from numbajit.driver import api, devices

_AS_MAIN = "import runpy, sys; sys.argv[1:] = {!r}; runpy.run_module('numbajit', None, '__main__')"


@pytest.fixture
def gpu_without_compiler(monkeypatch):
    """A CUDA 12.4 driver with one GPU, and no NVVM."""
    device = SimpleNamespace(name="Toy GPU", arch="sm_80", current=contextlib.nullcontext)
    monkeypatch.setattr(
        api, "driver", lambda: SimpleNamespace(cuDriverGetVersion=lambda: (0, 12040))
    )
    monkeypatch.setattr(devices, "count", lambda: 1)
    monkeypatch.setattr(devices, "current_ordinal", lambda: 0)
    monkeypatch.setattr(devices, "get", lambda ordinal: device)
    monkeypatch.setattr(machine, "compiler_versions", lambda: {"NVVM": None, "nvJitLink": "12.4"})


def test_the_demo_runs_where_it_can(tmp_path):
    printed = run_python(_AS_MAIN.format(["demo"]), tmp_path)
    on_gpu = devices.count() and all(machine.compiler_versions().values())
    assert printed.startswith("Running on the GPU" if on_gpu else "Running on the CPU")
    assert printed.count("matches NumPy") == 3


def test_the_demos_kernels_compile_for_a_gpu(compiler):
    x = np.ones((40, 50), "float32")
    for kernel, *examples in [(demo.distance, x, x), (demo.sum_of_squares, x)]:
        assert kernel.compile(*examples, arch="sm_80").cubin
    assert demo.transpose.compile(x, x.T.copy(), arch="sm_80").shared_bytes >= 32 * 33 * 4


def test_the_demo_falls_back_to_the_cpu_without_a_compiler(gpu_without_compiler, capsys):
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("Running on the CPU.\nCompiling for the Toy GPU needs NVVM.")
    assert 'pip install ".[cu12]"' in printed


def test_the_demo_fails_on_a_wrong_result(gpu_without_compiler, monkeypatch, capsys):
    monkeypatch.setattr(demo, "distance", np.add)
    assert main(["demo"]) == 1
    assert capsys.readouterr().out.count("DIFFERS from NumPy") == 1


def test_info_names_what_is_here(empty_cache, capsys):
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    assert re.search(rf"numpy +{re.escape(np.__version__)}\n", printed)
    assert str(empty_cache) in printed
    assert ("GPU 0" if devices.count() else "No GPU can be used") in printed
    assert "could not be checked" not in printed


def test_info_says_how_to_get_what_is_missing(gpu_without_compiler, monkeypatch, capsys):
    monkeypatch.setattr(info, "_installed", lambda: {"numpy": "2.0", "cupy-cuda12x": "13.6"})
    assert main(["info"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    found = ["driver CUDA 12.4", "GPU 0 Toy GPU (sm_80)", "CuPy 13.6"]
    missing = ["numba missing", "NVVM missing", 'pip install ".[cu12]"', "pip install torch"]
    assert [text for text in found + missing if text not in printed] == []


def test_info_survives_a_broken_installation(tmp_path):
    hide = "import sys; sys.modules.update(numpy=None, numba=None, llvmlite=None, cuda=None)\n"
    printed = run_python(hide + _AS_MAIN.format(["info"]), tmp_path, NUMBAJIT_CACHE_MB="lots")
    assert "cuda-bindings does not import" in printed
    assert "NUMBAJIT_CACHE_MB must be a whole number" in printed


def test_cache_shows_and_clears(empty_cache, capsys):
    def shown(*options):
        assert main(["cache", *options]) == 0
        return dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())

    assert (shown()["entries"], shown()["size"]) == ("0", "0 MB")
    assert shown()["folder"].startswith(str(empty_cache))
    assert shown()["cap"].startswith("1024 MB")
    assert not empty_cache.exists()
    assert_same(jit.elementwise(lambda x: x + 1)(np.arange(3)), np.arange(1, 4))
    count = len(list(empty_cache.rglob("*.entry")))
    assert int(shown()["entries"]) == count > 0
    cleared = shown("--clear")
    assert (cleared["Removed"], cleared["entries"]) == (f"{count} of {count} entries.", "0")


def test_a_bad_setting_is_one_line(monkeypatch, capsys):
    monkeypatch.setenv("NUMBAJIT_CACHE_MB", "-1")
    assert main(["cache"]) == 1
    assert re.fullmatch(r"numbajit: NUMBAJIT_CACHE_MB must be .*\n", capsys.readouterr().err)


def test_usage(capsys):
    assert main([]) == 0
    assert "{demo,info,cache}" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        main(["demos"])
