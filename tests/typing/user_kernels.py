"""Every front door, as the manual uses it. `.ci/run` type-checks this against an installed package.

Each `type: ignore` marks a mistake that must be caught: `--strict` reports one that is not needed.
"""

import math
from collections.abc import Callable
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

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

Floats = NDArray[np.float32]
Counts = NDArray[np.int32]


@jit.rawkernel(device=True)
def bin_of(value: float, bins: int) -> int:
    return min(int(value * bins), bins - 1)


@jit.rawkernel(check=True)
def histogram(x: Floats, counts: Counts, bins: jit.Constexpr[int]) -> None:
    in_block = jit.shared_memory(bins, jit.int32)
    mine = range(jit.threadIdx().x, bins, jit.blockDim.x)
    for b in mine:
        in_block[b] = 0
    jit.syncthreads()
    for i in jit.range(jit.grid(1), len(x), jit.gridsize(1), unroll=2):
        jit.atomic_add(in_block, bin_of(x[i], bins), 1)
    jit.__syncthreads()
    for b in mine:
        jit.atomic_add(counts, b, in_block[b])


@jit.kernel
def noise(out: Floats, seed: int) -> None:
    out[jit.thread_id()] = jit.random.uniform(seed, jit.thread_id(), jit.float32)


@jit.kernel(grid=1, block=lambda x, out: len(x))
def shares(x: Floats, out: Floats) -> None:
    t = jit.threadIdx.x
    out[t] = jit.block_scan(x[t]) / jit.block_reduce(x[t], "sum")


@jit.elementwise
def cube_root(x: float, steps: jit.Constexpr) -> float:
    guess: float = jit.float32(1)

    @jit.unroll(4)
    def improve(_: int) -> None:
        nonlocal guess
        guess = (2 * guess + x / guess**2) / 3

    jit.for_loop(0, jit.const_expr(steps), 1, improve)
    return guess


@jit.elementwise("T x, T y -> T")
def gap(x: Any, y: Any) -> Any:
    return jit.abs(jit.max(x, y) - jit.min(x, y))


@jit.reduction(post=math.sqrt)
def distance(x: float, y: float) -> float:
    return (x - y) ** 2


# No type checker lets a module be called, so under this import the decorator is `jit.jit`.
@jit.jit
def centred(x: Floats, scale: float) -> Floats:
    result: Floats = (x - x.mean()) * scale
    return result


@jit.udf
def fare(row: Any, per_km: float) -> Any:
    return jit.NA if row.km is jit.NA else 4 + row.km * per_km


@cupyx_jit.rawkernel()
def row_sums(x: Floats, out: Floats) -> None:
    BlockReduce = cupyx_jit.cub.BlockReduce[np.float32, 32]
    storage = cupyx_jit.shared_memory(BlockReduce.TempStorage, 1)
    total = BlockReduce(storage[0]).Sum(x[cupyx_jit.blockIdx.x, cupyx_jit.threadIdx.x])
    if cupyx_jit.cg.this_thread_block().thread_rank() == 0:
        out[cupyx_jit.blockIdx.x] = total


@cute.kernel
def scale_tiles(
    xs: cute.Tensor, tiled: cute.TiledCopy, factor: jit.float32, finish: cute.Constexpr
) -> None:
    block, _, _ = cute.arch.block_idx()
    mine = tiled.get_slice(cute.arch.thread_idx().x).partition_S(xs[(None, None), block])
    values = cute.make_fragment_like(mine)
    cute.copy(tiled, mine, values)
    scaled = factor * values.load() + 2 * values.load() - 1
    mine.store(finish(cute.where(values.load() > 0, scaled, -values.load())))


@cute.jit
def scale(x: cute.Tensor, factor: float, finish: cute.Constexpr = lambda v: v) -> None:
    threads = cute.make_ordered_layout((2, 4), order=(1, 0))
    atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), x.element_type)
    tiled = cute.make_tiled_copy_tv(atom, threads, cute.make_layout((1, 4)))
    tiles = cute.zipped_divide(x, tiled.tiler_mn)
    scale_tiles(tiles, tiled, factor, finish).launch(cute.size(tiles, 1), cute.size(threads))


def midpoint(a: float, b: float) -> float:
    raise NotImplementedError


@overload(midpoint)
def _midpoint(a: Any, b: Any) -> Callable[..., Any] | None:
    return (lambda a, b: a / 2 + b / 2) if isinstance(a, types.Float) else None


@overload_method(types.Array, "first")
def _first(array: Any) -> Callable[..., Any]:
    return lambda array: array[0]


@overload_attribute(types.Complex, "power")
def _power(z: Any) -> Callable[..., Any]:
    return lambda z: z.real**2 + z.imag**2


@intrinsic(pure=True)
def set_bits(typing_context: Any, x: Any) -> Any:
    return x(x), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def unchanged(typing_context: Any, x: Any) -> Any:
    return x(x), lambda context, builder, signature, values: values[0]


class Interval(Record):
    low: float
    high: float = 1.0


reverse_bits = inline_ptx("brev.b32 $0, $1;", "uint32(uint32)", pure=True)


@jit.elementwise
def extended(x: float, n: int) -> Any:
    span = Interval(x)
    return midpoint(span.low, span.high) + unchanged(set_bits(n))


def calls(x: Floats, frame: Any) -> None:
    counts, out = np.zeros(16, jit.int32), np.empty_like(x)
    histogram[4, 64](x, counts, bins=16)
    histogram((4,), (64,), (x, counts, 16))
    assert_type(histogram.compile(x, counts, 16, arch="sm_90").ptx, str)
    noise(out, 7)
    shares(x, out)
    gap(cube_root(x, 20), extended(x, 3), out=out)
    distance(x, 0, axis=0, keepdims=True)
    assert_type(centred(x, 2.0), Floats)
    assert_type(centred.explain(x, 2.0).kernel_count, int)
    fare(frame, per_km=2.0)
    fare.by_group(jit.udf.to_device(frame), "city", 2.0)
    row_sums[2, 32](x.reshape(2, 32), out)
    assert_type(row_sums.cached_code, str)
    scale(cute.from_dlpack(x.reshape(2, 32)), 0.5)
    assert_type(jit.benchmark(gap, x, 1).replace(name="gap").median, float)

    module = jit.Module('extern "C" __global__ void clear(float* x) { x[threadIdx.x] = 0; }')
    on_gpu = jit.to_device(x)
    module.kernel("clear")[1, 64](on_gpu)
    assert_type(jit.export(histogram, "void(float32[:], int32[:])", output="cubin"), bytes)
    try:
        jit.to_host(on_gpu).sum()
    except jit.Error as problem:
        print(problem)


def mistakes(x: Floats) -> None:
    jit.sqtr(x)  # type: ignore[attr-defined]
    cupyx_jit.sqtr(x)  # type: ignore[attr-defined]
    cute.make_layuot(4)  # type: ignore[attr-defined]
    cute.nvgpu.CopyOp()  # type: ignore[attr-defined]
    jit.atomic_add(x, 1)  # type: ignore[call-arg]
    print(jit.threadIdx.w)  # type: ignore[attr-defined]
    bin_of(0.5)  # type: ignore[call-arg]
    centred(x, "2")  # type: ignore[arg-type]
    jit.kernel(blocks=4)  # type: ignore[call-overload]
