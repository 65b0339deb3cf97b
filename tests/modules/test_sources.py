"""Files, headers and options, and what the cache makes of them."""

import codecs
import pickle

import numpy as np
import pytest
from language.harness import refusal
from oracle import run_python

import numbajit as jit
from numbajit.toolkit import nvrtc

pytestmark = pytest.mark.usefixtures("compiler")

MAIN = """// Größe, in µm
#include "parts/first.h"
extern "C" __global__ void one(int* x) { *x = FIRST; }
extern "C" __global__ void two(int* x) { *x = \\
  SECOND; }
"""
ENCODINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "latin-1": lambda text: text.encode("latin-1"),
}


def project(folder, encode=str.encode, second=2222):
    (folder / "parts").mkdir(parents=True, exist_ok=True)
    first = '#pragma once // é\n#include "../second.h"\n#define FIRST 1111'
    texts = {"main.cu": MAIN, "parts/first.h": first, "second.h": f"#define SECOND {second}\n"}
    for name, text in texts.items():
        (folder / name).write_bytes(encode(text))
    return folder / "main.cu"


def ptx_of(module):
    return module.compile(arch="sm_90").ptx


def test_kernels_of_one_file_run(gpu, tmp_path):
    module, out = jit.Module.from_file(project(tmp_path)), gpu.zeros(2, "int32")
    module.kernel("one")[1, 1](out)
    module.kernel("two")[1, 1](out[1:])
    assert gpu.get(out).tolist() == [1111, 2222]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_files_read_the_same_however_they_were_saved(tmp_path, encoding):
    expected = ptx_of(jit.Module.from_file(project(tmp_path / "plain")))
    assert "1111" in expected and "2222" in expected
    path = project(tmp_path / 'an "odd" földer', ENCODINGS[encoding])
    assert ptx_of(jit.Module.from_file(path)) == expected
    (tmp_path / "k.ptx").write_bytes(ENCODINGS[encoding]("// µ\n" + expected))
    assert jit.Module.from_file(tmp_path / "k.ptx").compile("sm_90").cubin.startswith(b"\x7fELF")


def test_every_way_to_give_a_header(tmp_path):
    project(tmp_path)
    headers = {"parts/first.h": '#include "more.h"', "parts/more.h": "#define FIRST 1111"}
    bare = MAIN.replace('#include "parts/first.h"', "")
    for module in (
        jit.Module(MAIN, include_dirs=[tmp_path]),
        jit.Module(MAIN, options=["-I", str(tmp_path)]),
        jit.Module(MAIN, options=f"--include-path={tmp_path} -std=c++20"),
        jit.Module(MAIN, ["-D", "SECOND=2222"], headers=headers),
        jit.Module(bare, ["-include", "parts/first.h"], tmp_path),
        jit.Module(f'#include "{tmp_path}/parts/first.h"\n{bare}'),
    ):
        assert "1111" in (ptx := ptx_of(module)) and "2222" in ptx


def test_the_working_folder_is_not_searched(tmp_path, monkeypatch):
    monkeypatch.chdir(project(tmp_path).parent)
    assert "parts/first.h" in refusal(RuntimeError, ptx_of, jit.Module(MAIN))


def test_the_cache_sees_headers_and_a_module_keeps_what_it_read(tmp_path, monkeypatch):
    earlier = jit.Module.from_file(project(tmp_path))
    assert "3333" in ptx_of(jit.Module.from_file(project(tmp_path, second=3333)))
    assert "2222" in ptx_of(pickle.loads(pickle.dumps(earlier)))
    monkeypatch.setattr(nvrtc, "_compile", None)
    assert "3333" in ptx_of(jit.Module.from_file(tmp_path / "main.cu"))


def test_a_header_that_a_macro_names_is_never_stale(tmp_path):
    source = '#define NAME "second.h"\n#include NAME\n__global__ void k(int* x) { *x = SECOND; }'
    for second in (4444, 5555):
        project(tmp_path, second=second)
        assert str(second) in ptx_of(jit.Module(source, include_dirs=[tmp_path]))


def test_a_cached_module_imports_no_compiler_and_starts_no_driver(tmp_path):
    script = f"""
    import sys, numbajit as jit
    module = jit.Module.from_file({str(project(tmp_path))!r})
    module.kernel("one"), module.compile("sm_90")
    print([name for name in ("cuda.bindings.nvrtc", "numba") if name in sys.modules],
          jit.driver.api.driver.cache_info().misses)
    """
    printed = [run_python(script, tmp_path) for _ in range(2)]
    assert printed == ["['cuda.bindings.nvrtc'] 0", "[] 0"]


def test_an_error_names_the_file_and_the_line(tmp_path):
    module = jit.Module.from_file(path := project(tmp_path, second="1\n#error on purpose"))
    assert f"{tmp_path}/second.h(2): catastrophic error" in refusal(
        RuntimeError, module.kernel, "one"
    )
    path.write_bytes(b"\r\n\r\n__global__ void k() { missing(); }")
    text = refusal(RuntimeError, ptx_of, jit.Module.from_file(path))
    assert f'{path}(3): error: identifier "missing"' in text and "numbajit-" not in text


def test_an_architecture_among_the_options_refines_the_gpus():
    module = jit.Module("__global__ void k() {}", ["-arch=sm_90a"])
    assert "sm_90a" in module.compile().ptx and "sm_90a" in ptx_of(module)
    assert ".target sm_80" in module.compile("sm_80").ptx


def test_bad_input(tmp_path):
    for kind, words, call in [
        (ValueError, "Use Module.from_file", lambda: jit.Module("kernels.cu")),
        (TypeError, "use Module.from_file", lambda: jit.Module(tmp_path)),
        (FileNotFoundError, "Cannot read", lambda: jit.Module.from_file(tmp_path / "no.cu")),
        (FileNotFoundError, "does not exist", lambda: jit.Module("", [], [tmp_path / "no"])),
        (ValueError, "zero byte", lambda: jit.Module("int a;\0int b;")),
        (ValueError, "a name to #include", lambda: jit.Module("", headers={"../a.h": ""})),
        (TypeError, "use include_dirs", lambda: jit.Module("", headers=["a.h"])),
        (TypeError, "list of strings", lambda: jit.Module("", options=[3])),
        (RuntimeError, "--wrong", lambda: ptx_of(jit.Module("", ["--wrong"]))),
        (ValueError, "like 'sm_90'", lambda: jit.Module("").compile("cpu")),
        (ValueError, "leave out -dlto", lambda: jit.Module("", ["-dlto"])),
        (ValueError, "not PTX", lambda: jit.Module.from_ptx(MAIN)),
        (TypeError, "must be a str", lambda: jit.Module.from_ptx(np.ones(2))),
    ]:
        assert words in refusal(kind, call)


def test_links_detours_and_comments_lead_to_the_right_header(tmp_path):
    project(tmp_path / "real", second=3333)
    path = project(tmp_path / "near")
    (path.parent / "linked").symlink_to(tmp_path / "real" / "parts")
    (path.parent / "empty").mkdir()
    for line, number in (
        ('"linked/first.h"', "3333"),
        ('"empty/../parts/first.h"', "2222"),
        ('/* why */ "parts/first.h"', "2222"),
    ):
        path.write_text(MAIN.replace('"parts/first.h"', line))
        assert number in ptx_of(jit.Module.from_file(path))
