"""The host's cost of one warm call on small arrays, and whether calls leak memory."""

import gc
import resource

import numbajit as jit
from benchmarks.measure import OURS, Table, best_of_turns, check, installed, wait_for_gpu

N = 1024
ON_TORCH = "numbajit on PyTorch tensors"
_ADD_IN_C = """extern "C" __global__ void add(const float* x, const float* y, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = x[i] + y[i];
}"""


@jit.rawkernel
def raw_add(x, y, out):
    i = jit.thread_id()
    out[i] = x[i] + y[i]


@jit.elementwise("T x, T y -> T")
def add(x, y):
    return x + y


@jit.reduction("T x -> T")
def total(x):
    return x


def _ours(x, y, out):
    from_source = jit.Module(_ADD_IN_C).kernel("add")
    return {
        "raw launch": lambda: raw_add[4, 256](x, y, out),
        "C++ kernel": lambda: from_source[4, 256](x, y, out),
        "elementwise": lambda: add(x, y),
        "reduction": lambda: total(x),
    }


def _growth(calls):
    """Megabytes of host and of device memory that a million launches add."""
    import cupy

    def used():
        wait_for_gpu()
        gc.collect()
        with open("/proc/self/statm") as pages:
            resident = int(pages.read().split()[1]) * resource.getpagesize()
        free, capacity = cupy.cuda.runtime.memGetInfo()
        return resident, capacity - free

    before = used()
    for call in calls:
        for _ in range(1_000_000 // len(calls)):
            call()
    return [(after - start) / 1e6 for after, start in zip(used(), before)]


def run(options):
    import cupy

    x, y, out = (cupy.random.random_sample(N, "float32") for _ in range(3))
    in_c = cupy.RawKernel(_ADD_IN_C, "add")
    in_cupy = cupy.ElementwiseKernel("T x, T y", "T r", "r = x + y")
    contenders = {
        OURS: _ours(x, y, out),
        "CuPy": {
            "raw launch": lambda: in_c((4,), (256,), (x, y, out)),
            "C++ kernel": lambda: in_c((4,), (256,), (x, y, out)),
            "elementwise": lambda: in_cupy(x, y),
            "reduction": lambda: cupy.sum(x),
        },
    }
    if torch := installed("torch"):
        contenders[ON_TORCH] = _ours(*(torch.from_dlpack(array) for array in (x, y, out)))
    note = "Three CuPy arrays of 1024 float32. CuPy is `RawKernel`, `ElementwiseKernel` and `sum`."
    table = Table("One warm call", note, ratios=[(OURS, "CuPy")])
    for case in contenders[OURS]:
        expected = x.sum() if case == "reduction" else x + y
        calls = {name: cases[case] for name, cases in contenders.items()}
        for name, call in calls.items():
            out.fill(0)
            result = call()
            check(out if result is None else result, expected, f"{case}, {name}")
        for name, time in best_of_turns(calls, turns=5).items():
            table.add(case, name, time)
    large = cupy.ones(1 << 18, "float32")  # needs scratch memory
    total(large)
    host, device = _growth([*contenders[OURS].values(), lambda: total(large)])
    table.summary = (
        f"A million calls changed host memory by {host:+.1f} MB "
        f"and device memory by {device:+.1f} MB."
    )
    return table
