"""C++ functions in Python kernels, and Python functions in other programs."""

import pickle
import re

import numpy as np
import pytest
from language.harness import line_of, numba_ptx, refusal, run
from oracle import assert_same

import numbajit as jit
from numbajit.extending import types
from numbajit.toolkit import linker, nvrtc, sources

pytestmark = pytest.mark.usefixtures("compiler")

SOURCE = """
#include <cuda_fp16.h>
__device__ float ramp(float x, int steps) { return floorf(x * steps) / steps; }
namespace bits { __device__ bool is_odd(signed char x) { return x & 1; } }
template <class T> __device__ T twice(T x) { return x + x; }
__device__ signed char negated(signed char x) { return -x; }
__device__ void swap(long* x, const unsigned char* at) { long t = x[*at]; x[*at] = *x; *x = t; }
__global__ void unrelated(float* x) { *x = ramp(*x, 3); }
"""
MODULE = jit.Module(SOURCE)
ramp = MODULE.device_function(
    "ramp", "float32(float32, int32)", cpu=lambda x, n: np.floor(x * n) / n
)
is_odd = MODULE.device_function("bits::is_odd", "bool(int8)", cpu=lambda x: x & 1)
twice = MODULE.device_function("twice", "float16(float16)", cpu=lambda x: x + x)
negated = MODULE.device_function("negated", "int8(int8)", cpu=lambda x: -x)
erf = jit.Module("").device_function("erf", "float64(float64)", cpu=lambda x: 1.0)


@jit.elementwise
def mixture(x, n):
    return ramp(x, 4), is_odd(n), twice(x), negated(n), erf(x + 100)


def test_cpp_functions_give_their_results(device):
    x, n = np.linspace(-2, 2, 37, dtype="float32"), np.arange(-18, 19, dtype="int8")
    expected = np.floor(x * 4) / 4, n % 2 == 1, x.astype("float16") * 2, -n, np.ones(37)
    for found, wanted in zip(mixture(device.put(x), device.put(n)), expected):
        assert_same(found, wanted)
    total = pickle.loads(pickle.dumps(jit.reduction(lambda x: ramp(x, 4))))
    assert_same(total(device.put(x)), np.array(expected[0].sum()))


def test_a_cpp_function_writes_through_a_pointer(device):
    def swap_on_cpu(x, at):
        x[0], x[at[0]] = x[at[0]], x[0]

    swap = MODULE.device_function("swap", "void(int64*, const uint8*)", cpu=swap_on_cpu)

    def kernel(out, at):
        out[1], out[3] = 5, 6
        swap(out[1:], at)
        out[0] = out[1] * 10

    assert run(device, kernel, np.array([2], "uint8"), size=4) == [60, 6, 0, 5]


def test_they_are_inlined():
    ptx = mixture.compile(np.ones(9, "float32"), np.ones(9, "int8"), arch="sm_90").ptx
    assert "cvt.rmi.f32.f32" in ptx and len(re.findall(r"\.entry", ptx)) == 1
    assert not re.search(r"\bcall\b|\.func", ptx)


def test_an_edit_of_the_source_recompiles(gpu):
    for number in (1, 2):
        module = jit.Module(
            '#include "n.h"', headers={"n.h": f"__device__ int n() {{ return {number}; }}"}
        )
        constant = module.device_function("n", "int32()")
        assert run(gpu, lambda out: out.fill(constant())) == [number]  # noqa: B023


@pytest.mark.parametrize(
    ("name", "signature", "words"),
    [
        (
            "ramp",
            "float32(float32, float32)",
            "parameter 2 of ramp is int32, but its signature says",
        ),
        ("ramp", "int32(float32, int32)", "the result of ramp is float32"),
        ("negated", "int8(int8, int8)", "the number of parameters of negated is 1"),
        ("rampp", "float32(float32, int32)", 'identifier "rampp" is undefined'),
    ],
)
def test_a_signature_must_match(name, signature, words):
    function = MODULE.device_function(name, signature)
    kernel = jit.elementwise(lambda x: function(x, x))
    with pytest.raises(jit.Error, match=words):
        kernel.compile(np.ones(1, "int8"), arch="sm_90")


def test_where_they_cannot_run(host):
    function = MODULE.device_function("negated", "int8(int8)")

    def kernel(out):
        out[0] = function(1)

    text = refusal(TypeError, run, host(has_warps=False), kernel)
    assert "negated runs only on a GPU" in text and f"line {line_of(kernel, 'out[0]')}" in text
    with pytest.raises(Exception, match="Only numbajit's own kernels"):
        numba_ptx(kernel, types.int8[::1])


@jit.rawkernel
def scale_rows(out, x, factor, rows, offset: jit.Constexpr = 0):
    i = jit.thread_id()
    if i < rows:
        out[i] = x[i].sum() * factor + x[i, -1] + offset


SCALE_ROWS = "void(float32[rows], const float32[rows, :], float32, int32)"


def parameters_in(ptx):
    return re.findall(r"\.param \.(\w+) .*_param_\d", ptx)


def test_an_exported_kernel_has_the_documented_parameters():
    ptx = jit.export(scale_rows, SCALE_ROWS, name="scaled", arch="sm_90")
    assert ".visible .entry scaled(" in ptx
    assert parameters_in(ptx) == ["u64", "u64", "u64", "f32", "u32"]


@pytest.mark.parametrize("output", ["ptx", "cubin"])
def test_an_exported_kernel_runs_under_cupy(gpu, tmp_path, output):
    code = jit.export(scale_rows, SCALE_ROWS, output=output, constants={"offset": 100})
    (path := tmp_path / f"k.{output}").write_bytes(code.encode() if output == "ptx" else code)
    kernel = gpu.cupy.RawModule(path=str(path)).get_function("scale_rows")
    x, out = np.arange(15, dtype="float32").reshape(5, 3), gpu.zeros(5, "float32")
    kernel((1,), (32,), (out, gpu.put(x), np.int64(3), np.float32(2), np.int32(5)))
    assert_same(out, x.sum(axis=1) * 2 + x[:, -1] + 100)


def pick(pair, small, flag):
    if small == 0:
        raise ValueError
    pair[1] = pair[0] * small
    return -small if flag else small


CALLER = """
extern "C" __device__ signed char picked(float*, signed char, bool);
extern "C" __global__ void caller(float* x) { x[2] = picked(x, x[2], x[0] > 0); }
"""


def linked_with_cpp(output):
    exported = jit.export(
        pick, "int8(float32[2], int8, bool)", name="picked", arch="sm_90", output=output
    )
    source = sources.gather(sources.UNNAMED, CALLER, [], [], {})._replace(options=("-rdc=true",))
    if output == "ltoir":
        ours = nvrtc.build(nvrtc.Job(source, "sm_90", "ltoir")).code
        return linker.link([ours, exported], "sm_90", "-ptx")[0].rstrip(b"\0").decode()
    ptx = nvrtc.build(nvrtc.Job(source, "sm_90", "ptx")).ptx
    definition = exported[exported.index(".visible .func") :]
    return re.sub(r"\.extern \.func[^;]*;", lambda _: definition, ptx)


@pytest.mark.parametrize("output", ["ptx", "ltoir"])
def test_cpp_calls_an_exported_device_function(device, output):
    module = jit.Module.from_ptx(ptx := linked_with_cpp(output))
    assert module.compile("sm_90").cubin and ("call." in ptx) == (output == "ptx")
    if device.is_gpu:
        module.kernel("caller")[1, 1](x := device.put(np.array([2, 0, -3], "float32")))
        assert device.get(x).tolist() == [2, -6, 3]


def test_bad_exports():
    def export(function, signature, **options):
        return jit.export(function, signature, arch="sm_90", **options)

    three = "int8(float32[2], int8, bool)"
    for kind, words, arguments, options in [
        (TypeError, "has 1 type for pick(pair, small, flag)", (pick, "int8(int8)"), {}),
        (ValueError, "needs a shape", (pick, "int8(float32*, int8, bool)"), {}),
        (ValueError, "The length 'n'", (pick, "int8(float32[n], int8, bool)"), {}),
        (ValueError, "calls it const", (pick, "int8(const float32[2], int8, bool)"), {}),
        (TypeError, "returns int8, but", (pick, "void(float32[2], int8, bool)"), {}),
        (TypeError, "returns float32, but", (lambda x: x, "int8(float32)"), {"name": "f"}),
        (ValueError, "no name in C", (lambda x: x, "int8(int8)"), {}),
        (ValueError, "output must be", (pick, three), {"output": "cubin"}),
        (TypeError, "unexpected keyword", (pick, three), {"constants": {"size": 1}}),
        (ValueError, "starts with void", (scale_rows, "int8(int8)"), {}),
        (TypeError, "Export a function that calls it", (mixture, "int8(int8)"), {}),
    ]:
        assert words in refusal(kind, export, *arguments, **options)


def test_two_modules_in_one_kernel_are_refused():
    other = jit.Module(SOURCE, ["-DOTHER"]).device_function("negated", "int8(int8)")
    kernel = jit.elementwise(lambda x: negated(x) + other(x))
    assert "only one Module" in refusal(TypeError, kernel.compile, np.ones(1, "i1"), arch="sm_90")
