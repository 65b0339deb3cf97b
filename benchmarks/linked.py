"""A Python kernel that calls a C++ device function, against the same kernel all in C++."""

import functools

import numbajit as jit
from benchmarks.measure import OURS, Table, best_of_turns, check

N, BLOCK, IN_CPP = 1 << 27, 256, "all C++"
SOURCE = """
__device__ float smoothstep(float x) {
  float t = fminf(fmaxf(x, 0.0f), 1.0f);
  return t * t * (3.0f - 2.0f * t);
}

__device__ float hashed(float x) {
  unsigned bits = __float_as_uint(x);
  for (int round = 0; round < 48; round++) bits = (bits ^ bits >> 15) * 0x2c1b3c6du + round;
  return bits * 0x1p-32f;
}

template <float function(float)>
__global__ void apply(const float* __restrict__ x, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = function(x[i]);
}
"""
CASES = {"smoothstep, bound by memory": "smoothstep", "48 rounds of a hash": "hashed"}


def applying(function):
    @jit.rawkernel
    def apply(x, out, n):
        i = jit.thread_id()
        if i < n:
            out[i] = function(x[i])

    return apply


def run(options):
    import cupy

    note = "2²⁷ float32. The first column is a Python kernel that calls the C++ function."
    table = Table("C++ device functions", note, ratios=[(OURS, IN_CPP)])
    module, x = jit.Module(SOURCE), cupy.random.random_sample(N, "float32")
    for case, name in CASES.items():
        kernels = {
            OURS: applying(module.device_function(name, "float32(float32)")),
            IN_CPP: module.kernel(f"apply<{name}>"),
        }
        outs = {contender: cupy.zeros_like(x) for contender in kernels}
        calls = {
            contender: functools.partial(kernel[N // BLOCK, BLOCK], x, outs[contender], N)
            for contender, kernel in kernels.items()
        }
        for call in calls.values():
            call()
        check(outs[OURS], outs[IN_CPP], case)
        for contender, time in best_of_turns(calls).items():
            table.add(case, contender, time)
    return table
