"""Pickles a kernel of each kind, for `tests/test_pickles.py` to load in later versions.

Run it under each supported Python, with the released version and NVRTC installed, because a
pickled function loads only in its own Python version.
"""

import importlib
import math
import pickle
import sys
from pathlib import Path

import numpy as np

import numbajit as jit
from numbajit import cute
from numbajit.cupyx import jit as cupyx_jit
from numbajit.extending import (
    Record,
    inline_ptx,
    intrinsic,
    overload,
    overload_attribute,
    overload_method,
    types,
)

MODULES = "", ".cute", ".cute.arch", ".cute.nvgpu", ".extending", ".random"
MODULES += ".cupyx.jit", ".cupyx.jit.cg", ".cupyx.jit.cub"
SOURCE = """
__device__ float twice(float x) { return x + x; }
extern "C" __global__ void doubled(const float* x, float* out, int n) {
    if (threadIdx.x < n) out[threadIdx.x] = twice(x[threadIdx.x]);
}
"""


@jit.rawkernel(device=True)
def square(x):
    return x * x


@jit.rawkernel(mode="cuda", fastmath=True, check=True)
def raw(x, out, scale: jit.Constexpr[int] = 2):
    shared, i = jit.shared_memory(32, jit.float32), jit.threadIdx.x
    shared[i] = square(x[i])
    jit.syncthreads()
    jit.atomic_add(out, i, shared[31 - i] * scale)


@jit.kernel(size=lambda x, out: len(out), check=True)
def sized(x, out):
    out[jit.thread_id()] = x[jit.thread_id()] + 1


@jit.kernel(grid=1, block=32, shared_mem=128)
def gridded(x, out):
    out[jit.thread_id()] = jit.shfl_xor_sync(0xFFFFFFFF, x[jit.thread_id()], 1)


@cupyx_jit.rawkernel()
def cupyx(x, out):
    block = cupyx_jit.cg.this_thread_block()
    out[block.thread_rank()] = -x[block.thread_rank()]


def closed_over(narrow, wide, function, table):
    return jit.elementwise(lambda x: jit.cast(function(narrow(x)), wide) + table[int(x) % 2])


def midpoint(a, b):
    """Halfway between two numbers."""


@overload(midpoint, prefer_literal=True)
def _(a, b):
    return (lambda a, b: a / 2 + b / 2) if isinstance(b, types.IntegerLiteral) else None


@overload_method(types.Float, "pickled_times")
def _(x, n):
    return lambda x, n: x * n


@overload_attribute(types.float32, "pickled_half")
def _(x):
    return lambda x: x / 2


@intrinsic(pure=True)
def set_bits(typing_context, x):
    return x(x), lambda context, builder, signature, values: builder.ctpop(values[0])


class Dual(Record):
    value: float
    slope: float = 0.0

    def __repr__(self):
        return f"{self.value} + {self.slope}ε"

    def __mul__(self, other):
        return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)


THREE = Dual(3.0)
negated = inline_ptx("neg.f32 $0, $1;", "float32(float32)", cpu=lambda x: -x, pure=True)
halved = jit.elementwise(lambda x: x / 2)
total = jit.reduction(lambda x: x)

TRANSPOSED = cute.make_layout((4, 8), stride=(8, 1))
SWIZZLED = cute.make_composed_layout(cute.make_swizzle(2, 0, 2), 0, cute.make_layout(32))
TILED = cute.make_tiled_copy_tv(
    cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), jit.float32),
    cute.make_layout(8),
    cute.make_layout(4),
)


@cute.kernel(check=True)
def cute_kernel(x: cute.Tensor, out):
    i, shared = cute.arch.thread_idx().x, cute.make_shared_tensor(SWIZZLED, jit.float32)
    shared[i] = x[i]
    cute.arch.sync_threads()
    out[i] = shared[TRANSPOSED(i)]


@cute.kernel
def copy_tile(x, out, tiled):
    share = tiled.get_slice(cute.arch.thread_idx().x)
    cute.copy(tiled, share.partition_S(x), share.partition_D(out))


@cute.jit
def cute_jit(x: cute.Tensor, out):
    copy_tile(x, out, TILED).launch(block=8)


def public_names():
    modules = (importlib.import_module(f"numbajit{name}") for name in MODULES)
    names = {
        (m.__name__, name): getattr(m, name) for m in modules for name in getattr(m, "__all__", ())
    }
    names |= {
        ("numbajit", n): getattr(jit, n) for n in ("abs", "bool", "max", "min", "pow", "range")
    }
    return {key: value for key, value in names.items() if callable(value) or value is jit.NA}


def kernels():
    module = jit.Module(SOURCE)
    twice = module.device_function("twice", "float32(float32)", cpu=lambda x: x + x)
    return {
        **{name: globals()[name] for name in ("raw", "sized", "gridded", "cupyx")},
        **{name: globals()[name] for name in ("cute_kernel", "cute_jit")},
        "elementwise": jit.elementwise(lambda x: square(x) + halved(x)),
        "signature": jit.elementwise("T x -> float64")(lambda x: x + 1),
        "closure": closed_over(jit.int8, np.dtype("float32"), jit.abs, np.array([10, 20], "int8")),
        "overload": jit.elementwise(lambda x: midpoint(x, 4)),
        "members": jit.elementwise(lambda x: x.pickled_times(3) + x.pickled_half),
        "intrinsic": jit.elementwise(lambda x: set_bits(jit.int32(x))),
        "record": jit.elementwise(lambda x: (Dual(x, 1.0) * Dual(x, 1.0) * THREE).slope),
        "inline_ptx": jit.elementwise(lambda x: negated(x)),
        "device_function": jit.elementwise(lambda x: twice(x)),
        "reduction": jit.reduction(op="max", post=math.sqrt)(lambda x: x * 4),
        "op": jit.reduction(
            identity=(0, 0), op=lambda a, b: (a[0] + b[0], a[1] + b[1]), post=lambda t: t[0] / t[1]
        )(lambda x: (x, 1)),
        "binary": jit.reduction("T x -> T", identity=0)(lambda a, b: jit.max(a, b)),
        "traced": jit(lambda x: halved(x) * 2 - total(x)),
        "udf": jit.udf(lambda x: jit.NA if x > 30 else x + 1),
        "module": module.kernel("doubled"),
    }


if __name__ == "__main__":
    pickles = {name: pickle.dumps(kernel) for name, kernel in kernels().items()}
    pickles["names"] = pickle.dumps(public_names())
    name = f"{jit.__version__}-python{sys.version_info.major}.{sys.version_info.minor}.pickle"
    Path(__file__).with_name(name).write_bytes(pickle.dumps(pickles))
