"""What the result of `compile` shows, as text and as HTML."""

import html
import importlib.util
import pickle
import re

import numpy as np
import pytest

import numbajit as jit
from numbajit.reports import disassembly

X = np.zeros(1000, "float32")
WIDENING = "float64 arithmetic"


@pytest.fixture(autouse=True)
def disassemblers(monkeypatch):
    """There are none, since one takes half a second. Gives those that are installed."""
    find = disassembly._disassemblers
    monkeypatch.setattr(disassembly, "_disassemblers", list)
    return find


def row(compiled, source):
    """The line of the printed report that shows this source."""
    [found] = [line for line in str(compiled).splitlines() if source in line]
    return found


def prose(compiled):
    return " ".join(str(compiled).split())


def doubled(value):
    twice = value + value
    return twice


@jit.rawkernel
def typed(x, out):
    tile = jit.shared_memory((4, 33), x.dtype)
    i, pair = jit.thread_id(), (x[0], 2)
    total = 0.0

    def add(k):
        nonlocal total
        total += doubled(x[k])

    for k in range(len(x)):
        before = total
        add(k)
        tile[0, doubled(i)] = before
    jit.syncthreads()
    if i < len(out):  # </td><script>alert("&")</script>
        out[i] = tile[0, pair[1]]


@pytest.fixture(scope="module")
def on_cpu():
    return typed.compile(X, X.astype("float16"), arch="cpu")


@pytest.mark.parametrize(
    ("source", "types"),
    [
        ("def typed(", "x: float32[:], out: float16[:]"),
        ("tile = jit.", "tile: shared float32[4, 33]"),
        ("i, pair =", "i: int, pair: (float32, int)"),
        ("total = 0.0", "total: float"),
        ("total += ", "total: float32"),
        # The loop's first pass, in which this is still a Python float, is only a trial.
        ("before = total", "before: float32"),
        ("twice = value", "twice: float32 | int"),
        ("return twice", "return: float32 | int"),
    ],
)
def test_each_line_shows_the_types_that_it_assigns(on_cpu, source, types):
    assert row(on_cpu, source).endswith(f"  # {types}")
    page = html.unescape(re.sub(r"<[^>]*>", "", on_cpu._repr_html_().replace("</tr>", "\n")))
    assert any(source in line and line.endswith(types) for line in page.splitlines())


def test_source_is_escaped(on_cpu):
    page = on_cpu._repr_html_()
    assert "<script>" not in page
    assert html.escape('</td><script>alert("&")</script>') in page


def test_the_cpu_shows_its_llvm_ir_and_nothing_of_a_gpus(on_cpu):
    text = str(on_cpu)
    assert on_cpu.llvm.strip() in text
    assert "528 B shared memory" in text
    assert not re.search("registers a thread|occupancy|SASS|PTX", text)


def test_it_is_still_a_tuple_of_six_that_pickles(on_cpu):
    llvm, ptx, cubin, registers, shared_bytes, local_bytes = on_cpu
    assert (llvm, shared_bytes) == (on_cpu.llvm, 528)
    assert on_cpu == type(on_cpu)(llvm, ptx, cubin, registers, shared_bytes, local_bytes)
    copy = pickle.loads(pickle.dumps(on_cpu))
    assert (copy, str(copy)) == (on_cpu, str(on_cpu))
    assert "7 B shared memory" in str(on_cpu._replace(shared_bytes=7))


def test_ipython_gets_the_text_and_the_html(on_cpu):
    formatters = pytest.importorskip("IPython.core.formatters")
    shown, _ = formatters.DisplayFormatter().format(on_cpu)
    assert (shown["text/plain"], shown["text/html"]) == (str(on_cpu), on_cpu._repr_html_())


def test_without_source_text_the_lines_have_numbers():
    names = {}
    exec("def scale(x):\n    i = 0\n    x[i] = float(x[i]) * 0.1\n", names)
    text = str(jit.kernel(names["scale"]).compile(X, arch="cpu"))
    assert re.search(r"\n +1 +# x: float32\[:\]\n +2 +# i: int\n! +3\n", text)


def test_a_report_keeps_the_source_that_was_compiled(tmp_path):
    def compiled_from(text):
        (path := tmp_path / "edited.py").write_text(text)
        exec(compile(text, str(path), "exec"), names := {})
        return jit.rawkernel(names["fill"]).compile(X, arch="cpu")

    first, second = (compiled_from(f"def fill(x): x[0] = {n}") for n in (11, 22))
    assert "x[0] = 11" in str(first)
    assert "x[0] = 22" in str(second)


def test_a_gpus_report_has_its_figures_and_its_ptx(compiler):
    @jit.reduction(post=doubled)
    def total(x):
        square = x * x
        return square

    compiled = total.compile(X, arch="sm_90")
    text, page = str(compiled), compiled._repr_html_()
    assert row(compiled, "square = ").endswith("# square: float32")
    assert row(compiled, "twice = ").endswith("# twice: float32")
    assert f"{compiled.registers} registers a thread" in text
    assert re.search(r"\d+% occupancy in blocks of \d+", text)
    assert compiled.ptx.strip() in text
    assert html.escape(compiled.ptx.strip()) in page
    assert "pip install nvidia-cuda-nvdisasm" in text
    assert not re.search(f"{WIDENING}|spills", text)


def test_sass_comes_from_the_first_disassembler_that_works(compiler, disassemblers, monkeypatch):
    if not (installed := disassemblers()):
        pytest.skip("needs nvdisasm or cuobjdump")
    compiled = jit.elementwise(fraction).compile(X, X, arch="sm_90")
    broken = [(importlib.util.__file__, "--print-code")]
    monkeypatch.setattr(disassembly, "_disassemblers", lambda: broken)
    assert f"SASS is not shown: {broken[0][0]} failed" in str(compiled)
    monkeypatch.setattr(disassembly, "_disassemblers", lambda: broken + installed)
    assert re.search(r"(?s)SASS:\n[^:]*fraction_kernel.*MUFU\.RCP", str(compiled))
    assert "MUFU.RCP" in compiled._repr_html_()


def fraction(i, count):
    return i / count


@jit.rawkernel
def ramp(x, indices, scale):
    i = jit.thread_id()
    _unused = i / 3
    x[indices[i]] *= 0.1 * x[0] * scale
    x[i] += fraction(i, len(x))


def test_float64_is_pointed_out_at_the_line_that_needs_it():
    compiled = ramp.compile(X, np.zeros(4, "int64"), 0.5, arch="cpu")
    line = fraction.__code__.co_firstlineno + 1
    assert f"is narrower, at line {line} of fraction." in prose(compiled)
    assert row(compiled, "return i / count").startswith("!")
    assert compiled._repr_html_().count('<tr class="slow">') == 1


def test_float64_is_not_pointed_out_when_an_array_holds_it():
    assert WIDENING not in str(ramp.compile(np.zeros(4), np.zeros(4, "int32"), 0.5, arch="cpu"))


def test_a_result_that_became_float64_is_pointed_out():
    assert WIDENING in str(jit.elementwise(lambda x: x * np.float64(2)).compile(X, arch="cpu"))


def test_spills_are_told_from_a_local_array(compiler):
    @jit.kernel(grid=1, block=1024)
    def crowded(x):
        values = ()
        for k in jit.range(80, unroll=80):
            values += (x[k, jit.thread_id()],)
        jit.syncthreads()
        for k in jit.range(80, unroll=80):
            x[k, jit.thread_id()] = values[79 - k]

    @jit.rawkernel
    def indexed(x):
        own = jit.local_memory(300, x.dtype)
        for i in range(len(x)):
            own[x[i]] = i
        x[0] = own[x[1]]

    spilling = crowded.compile(np.zeros((80, 1024), "float32"), arch="sm_90")
    assert "Register spills" in str(spilling)
    assert "Register spills" in spilling._repr_html_()
    assert row(spilling, "values +=").endswith("| (80 × float32)")
    deliberate = str(indexed.compile(np.zeros(4, "int32"), arch="sm_90"))
    assert "1,200 B local memory a thread, in arrays: no spills" in deliberate
    assert "Register spills" not in deliberate


def test_a_module_and_its_kernels(compiler):
    module = jit.Module("""
        extern "C" __global__ void widens(float* x) { int unused; x[0] *= 0.1; }
        __global__ void staged(float* x) {
          __shared__ float tile[100];
          tile[threadIdx.x] = sinf(x[0]);
          __syncthreads();
          if (x[1] < 2) x[0] = tile[7];
        }
    """)
    whole = module.compile("sm_80")
    ptx, _, log = whole
    assert re.search(r"staged uses\n.*\n  400 B shared memory", str(whole))
    assert "widens uses" in str(whole)
    assert log.strip() in str(whole)
    assert "if (x[1] &lt; 2)" in whole._repr_html_()
    assert str(pickle.loads(pickle.dumps(whole))) == str(whole)
    assert "staged uses" in str(jit.Module.from_ptx(ptx).compile("sm_90"))
    assert WIDENING in str(module.kernel("widens").compile(arch="sm_80"))
    assert WIDENING not in str(module.kernel("staged").compile(arch="sm_80"))
