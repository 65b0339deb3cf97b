"""A module's kernels: their names, their arguments, and their state."""

import ctypes
import pickle

import numpy as np
import pytest
from language.harness import BFLOAT16, refusal
from oracle import assert_same

import numbajit as jit

pytestmark = pytest.mark.usefixtures("compiler")

SOURCE = r"""
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda/std/complex>
#define T int

extern "C" __global__ void saxpy(float a, const float* __restrict__ x, float* y, T n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
namespace maths { __global__ void negate(double* x) { x[threadIdx.x] *= -1; } }
template <class E> __global__ void scale(E* x, E factor) { x[threadIdx.x] *= factor; }
static __global__ void hidden(int* x) { *x = 7; }
__global__ void twin(int* x) { *x = 1; }
__global__ void twin(float* x) { *x = 2; }
__device__ int helper() { return 1; }

enum Colour : short { red, green };
struct Box { char tag; double width; };
__global__ void values(double* out, bool flag, char letter, Colour colour, unsigned long long big,
                       __half half, __nv_bfloat16 brain, cuda::std::complex<double> z, float2 pair,
                       float3 triple, Box box, const void* nothing) {
  double all[] = {(double)flag, (double)letter, (double)colour, (double)big, (float)half,
                  (float)brain, z.imag(), pair.y, triple.z, box.width, (double)(nothing == 0)};
  for (int i = 0; i < 11; i++) out[i] = all[i];
}
struct Opaque;
__global__ void pointers(float4*, const __half*, cuda::std::complex<float>*, char*, Opaque*) {}
__global__ void mirror(int* x) {
  extern __shared__ int tile[];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}
__global__ void rotate(int* x) {
  auto grid = cooperative_groups::this_grid();
  int mine = x[grid.thread_rank()];
  grid.sync();
  x[(grid.thread_rank() + 1) % grid.size()] = mine;
}
__global__ void count(int* x) { atomicAdd(x, cooperative_groups::this_grid().thread_rank() >= 0); }
"""
SMALL = """
extern "C"
__global__ void fill(float* x, float v, int n) { int i = threadIdx.x; if (i < n) x[i] = v; }
namespace maths { __global__ void negate(double* x) { x[threadIdx.x] *= -1; } }
template <class E> __global__ void __launch_bounds__(64) scale(E* x) { x->missing(); }
__global__ void twin(int* x) {}
__global__ void twin(float* x) {}
__device__ int helper() { return 1; }
"""
COUNTER = """
__device__ int total;
__global__ void add(int n) { total += n; }
template <class E> __global__ void fetch(E* out) { *out = total; }
"""
BOX = np.array((1, 9.5), np.dtype([("tag", "i1"), ("width", "f8")], align=True))[()]
VALUES = np.True_, 65, 1, 2**63, 0.1, 3, 1 + 2j, 3 + 4j, (5, 6, 7.5), BOX, None


@pytest.fixture(scope="module")
def module():
    return jit.Module(SOURCE)


def test_compiling_needs_no_gpu():
    compiled = jit.Module(SMALL + "__global__ void lazy() { int unused; }").compile(arch="sm_80")
    assert ".target sm_80" in compiled.ptx and ".entry fill" in compiled.ptx
    assert compiled.cubin.startswith(b"\x7fELF")
    assert "<source>(9): warning" in compiled.log and "unused" in compiled.log


def test_kernels_of_one_string_run(gpu, module):
    x = np.linspace(0, 1, 100, dtype="float32")
    y, doubles, one = gpu.put(x), gpu.put(np.arange(4.0)), gpu.zeros(1, "int32")
    saxpy = module.kernel("saxpy")
    for _ in range(3):
        saxpy[2, 64](2, gpu.put(x), y, len(x))
    saxpy((2,), (64,), (np.float64(-6), gpu.put(x), y, np.int8(100)))
    np.testing.assert_allclose(gpu.get(y), x, atol=1e-6)
    module.kernel("maths::negate")[1, 4](doubles)
    module.kernel("scale<double>")[1, 4](doubles, 3)
    assert_same(doubles, np.arange(4.0) * -3)
    module.kernel("hidden")[1, 1](one)
    module.kernel("scale<int>")[1, 1](one, 3)
    assert gpu.get(one) == 21
    module.kernel("_Z4twinPi")[1, 1](one)
    assert gpu.get(one) == 1


def test_values_are_converted(gpu, module):
    class Box(ctypes.Structure):
        _fields_ = ("tag", ctypes.c_int8), ("width", ctypes.c_double)

    for box in (BOX, Box(1, 9.5)):
        module.kernel("values")[1, 1](out := gpu.zeros(11, "float64"), *VALUES[:-2], box, None)
        assert_same(out, [1, 65, 1, 2.0**63, float(np.float16(0.1)), 3, 2, 4, 7.5, 9.5, 1])


def test_any_library_stream_and_trace_serves(gpu, module):
    torch = pytest.importorskip("torch")
    scale, stream = module.kernel("scale<float>"), torch.cuda.Stream()
    for x in (torch.ones(4, device="cuda"), jit.to_device(np.ones(4, "float32"))):
        torch.cuda.synchronize()
        scale[1, 4, stream](x, 2)
        pickle.loads(pickle.dumps(scale))[1, 4, stream](x, 3)
        stream.synchronize()
        assert_same(x, np.full(4, 6, "float32"))

    @jit
    def traced(x):
        y = x + 1
        scale[1, 4](y, 5)
        return y - x

    for value in (1, 2):
        assert_same(traced(gpu.put(np.full(4, value, "f4"))), np.full(4, 4 * value + 5, "f4"))


def test_dynamic_shared_memory_and_grid_barriers(gpu, module):
    x, mirror = gpu.put(np.arange(256, dtype="int32")), module.kernel("mirror")
    assert "Pass shared_mem" in refusal(ValueError, mirror[1, 256], x)
    mirror[1, 256, None, 100_000](x)
    module.kernel("rotate")[8, 32](x)
    assert_same(x, np.roll(np.arange(256, dtype="int32")[::-1], 1))
    module.kernel("count")[100_000, 1](total := gpu.zeros(1, "int32"))
    assert gpu.get(total) == 100_000


def test_kernels_share_their_modules_variables(gpu):
    module, other, out = jit.Module(COUNTER), jit.Module(COUNTER), gpu.zeros(1, "int32")
    fetch = module.kernel("fetch<int>")
    fetch[1, 1](out)
    module.kernel("add")[1, 1](5)
    other.kernel("add")[1, 1](100)
    fetch[1, 1](out)
    assert gpu.get(out) == 5
    late = module.kernel("fetch<float>")[1, 1]
    assert "own copy of the variable total" in refusal(RuntimeError, late, gpu.zeros(1, "float32"))


def test_an_integer_that_does_not_fit_is_refused_on_the_warm_path_too(gpu):
    fill, x = jit.Module(SMALL).kernel("fill"), gpu.zeros(2, "float32")
    for n in (1, 1, -1):
        fill[1, 2](x, 1, n)
    assert "does not fit int32" in refusal(OverflowError, fill[1, 2], x, 2, 2**31)
    assert "must be int32, got a float" in refusal(TypeError, fill[1, 2], x, 2, 2.0)
    assert_same(x, np.array([1, 0], "float32"))


def test_ptx_runs(gpu):
    module = jit.Module.from_ptx(jit.Module(SMALL).compile(arch="sm_75").ptx)
    module.kernel("fill")[1, 4](x := gpu.zeros(4, "float32"), 2, 3)
    module.kernel("maths::negate")[1, 1](y := gpu.put(np.ones(1)))
    assert gpu.get(x).tolist() == [2, 2, 2, 0] and gpu.get(y) == -1


def test_ptx_that_is_too_new_says_so(device):
    module = jit.Module.from_ptx(
        ".version 99.9\n.target sm_75\n.address_size 64\n.entry k() {ret;}"
    )
    assert "too new" in refusal(RuntimeError, module.compile, "sm_90")
    if device.is_gpu:
        assert "too new for this driver" in refusal(RuntimeError, module.kernel("k")[1, 1])


def test_arguments_that_fit_are_accepted(module):
    assert module.kernel("values").compile(np.ones(11), *VALUES, arch="sm_90").registers > 0
    dtypes = "complex64", "float16", "complex64", "uint8", BFLOAT16
    module.kernel("pointers").compile(*(np.ones((2, 4), each) for each in dtypes), arch="sm_90")


def test_arguments_that_do_not_fit_are_refused():
    module = jit.Module(SMALL + "__global__ void wide(float4*, float3, const long*) {}")
    fill, wide = module.kernel("fill").compile, module.kernel("wide").compile
    of_ptx = jit.Module.from_ptx(module.compile("sm_90").ptx).kernel("fill").compile
    x, frozen = np.ones(8, "float32"), np.broadcast_to(np.ones(8, "float32"), 8)
    for call, arguments, kind, words in [
        (fill, (x, 1), TypeError, "takes 3 arguments: a pointer to float32, float32, int32"),
        (fill, (5, 1, 1), TypeError, "Argument 1 of fill must be a pointer to float32, got an int"),
        (fill, (np.ones(8), 1, 1), TypeError, "got an array of float64"),
        (fill, (x, x, 1), TypeError, "Argument 2 of fill must be float32, got an array"),
        (fill, (x, 1j, 1), TypeError, "got a complex number"),
        (fill, (x, 1, 1.5), TypeError, "must be int32, got a float"),
        (fill, (x, None, 1), TypeError, "got None"),
        (fill, (x[::2], 1, 1), ValueError, "strided view"),
        (fill, (x.reshape(2, 4).T, 1, 1), ValueError, "strided view"),
        (fill, (frozen, 1, 1), ValueError, "read-only"),
        (fill, ([1.0], 1, 1), TypeError, "the type list"),
        (wide, (x[1:], (1, 2, 3), None), ValueError, "multiple of 16 bytes"),
        (wide, (x, (1, 2), None), TypeError, "a vector of 3 float32, got 2 values"),
        (wide, (x, (1, 2, 3), np.ones(1, "int32")), TypeError, "a pointer to int64"),
        (of_ptx, (5, 1, 1), TypeError, "must be a pointer, got an int"),
        (of_ptx, (x, 1, 1.5), TypeError, "must be int32"),
    ]:
        assert words in refusal(kind, call, *arguments, arch="sm_90")


def test_host_arrays_need_a_gpu():
    launch = jit.Module(SMALL).kernel("fill")[1, 1]
    assert "C++ or PTX, which needs a GPU" in refusal(TypeError, launch, np.ones(1, "f4"), 1, 1)


def test_names_that_are_no_kernel():
    kernel = jit.Module(SMALL).kernel
    for name in ("fil", "helper", "negate", "scale", "not a name"):
        assert "It has fill, maths::negate, scale<...>, twin." in refusal(LookupError, kernel, name)
    assert "_Z4twinPi, _Z4twinPf" in refusal(LookupError, kernel, "twin")
    with pytest.raises(jit.Error, match=r"<source>\(5\): error: expression must have"):
        kernel("scale<float>")
    assert "Expected a function's name" in refusal(TypeError, kernel, 3)


def test_a_struct_passes_only_for_one_of_its_size():
    kernel = jit.Module("__global__ void k(float4, const float rows[][4]) {}").kernel("k").compile
    one, four = (np.zeros((), [("x", "f4", n)])[()] for n in (1, 4))
    assert kernel(four, np.ones(4, "f4"), arch="sm_90").cubin
    assert "got a struct of 4 bytes" in refusal(TypeError, kernel, one, None, arch="sm_90")
    assert "an array of float64" in refusal(TypeError, kernel, four, np.ones(4), arch="sm_90")


def test_what_a_launch_learns_from_the_code():
    module = jit.Module("""
    #include <cooperative_groups.h>
    __managed__ int total;
    __noinline__ __device__ void wait() { cooperative_groups::this_grid().sync(); }
    __global__ void waits() { wait(); }
    template <class E> __global__ void fetch(E* out) { *out = total; }
    #if __CUDA_ARCH__ >= 800
    __global__ void varies(float*) {}
    #else
    __global__ void varies(int*) {}
    #endif
    """)
    module.kernel("waits"), module.kernel("varies")
    artifact = module._unit.artifact
    assert artifact("waits", "sm_90").cooperative and not artifact("varies", "sm_90").cooperative
    with pytest.raises(jit.Error, match="-arch=sm_75"):
        artifact("varies", "sm_75")
    module.kernel("fetch<int>")
    with pytest.raises(jit.Error, match="own copy of the variable total"):
        artifact("fetch<int>", "sm_90")
