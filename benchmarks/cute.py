"""CuTe-style kernels against the floor, and the cost of a replayed call."""

import functools

from benchmarks.launch import N, raw_add
from benchmarks.measure import OURS, Table, best_of_turns, check, copy_rate
from numbajit import cute

ADD_THREADS = cute.make_ordered_layout((4, 32), order=(1, 0))
TURN_THREADS = cute.make_ordered_layout((16, 16), order=(1, 0))
PATCH = cute.make_ordered_layout((4, 4), order=(1, 0))
TILE = cute.make_ordered_layout((64, 64), order=(1, 0))
STAGING = cute.composition(cute.make_swizzle(3, 2, 6), TILE)


def share_of(tensor, threads):
    atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), tensor.element_type)
    return cute.make_tiled_copy_tv(atom, threads, PATCH).get_slice(cute.arch.thread_idx().x)


def part_of(share, tensor, at):
    """A thread's elements of one tile, and which of them exist."""
    places = cute.local_tile(cute.make_identity_tensor(tensor.shape), share.tiler_mn, at)
    inside = cute.elem_less(share.partition_S(places), tensor.shape)
    return share.partition_S(cute.local_tile(tensor, share.tiler_mn, at)), inside


@cute.kernel
def add_tiles(x, y, out):
    share, (column, row, _) = share_of(x, ADD_THREADS), cute.arch.block_idx()
    target, inside = part_of(share, out, (row, column))
    first, second = cute.make_fragment_like(target), cute.make_fragment_like(target)
    cute.copy(share, part_of(share, x, (row, column))[0], first, pred=inside)
    cute.copy(share, part_of(share, y, (row, column))[0], second, pred=inside)
    first.store(first.load() + second.load())
    cute.copy(share, first, target, pred=inside)


@cute.jit
def add(x, y, out, stream=None):
    tiler, _ = cute.make_layout_tv(ADD_THREADS, PATCH)
    grid = cute.ceil_div(out.shape, tiler)[::-1]
    add_tiles(x, y, out).launch(grid, cute.size(ADD_THREADS), stream=stream)


@cute.kernel
def turn_tiles(x, out):
    share, (row, column, _) = share_of(x, TURN_THREADS), cute.arch.block_idx()
    staging = cute.make_shared_tensor(STAGING, x.element_type)
    source, inside = part_of(share, x, (row, column))
    cute.copy(share, source, share.partition_D(staging), pred=inside)
    cute.arch.sync_threads()
    target, inside = part_of(share, out, (column, row))
    cute.copy(share, share.partition_S(cute.composition(staging, TILE)), target, pred=inside)


@cute.jit
def transpose(x, out):
    turn_tiles(x, out).launch(cute.ceil_div(x.shape, TILE.shape), cute.size(TURN_THREADS))


def _kernels(cupy):
    note = "Float32, with run-time extents and predicates at the edges."
    table = Table("CuTe-style kernels", note, ratios=[(OURS, "floor")])
    for name, function, count, reference, shapes in (
        ("thread-value add", add, 2, cupy.add, [(8192, 16384), (8191, 16388)]),
        ("swizzled transpose", transpose, 1, cupy.transpose, [(8192, 8192), (8188, 8196)]),
    ):
        for shape in shapes:
            inputs = [cupy.random.random_sample(shape, "float32") for _ in range(count)]
            expected = reference(*inputs)
            out, case = cupy.zeros(expected.shape, "float32"), f"{name}, {shape[0]}×{shape[1]}"
            call = functools.partial(function, *inputs, out)
            call()
            check(out, expected, case, tolerance=0)
            table.add(case, "floor", (count + 1) * out.nbytes / copy_rate())
            table.add(case, OURS, best_of_turns({OURS: call})[OURS])
    return table


def _calls(cupy):
    x, y, out = (cupy.random.random_sample((8, N // 8), "float32") for _ in range(3))
    flat = [array.ravel() for array in (x, y, out)]
    tensors = [cute.from_dlpack(array) for array in (x, y, out)]
    stream = cupy.cuda.get_current_stream()
    cases = {
        "arrays": lambda: add(x, y, out),
        "tensors from `from_dlpack`": lambda: add(*tensors),
        "arrays and `stream=`": lambda: add(x, y, out, stream=stream),
        "tensors and `stream=`": lambda: add(*tensors, stream=stream),
    }
    note = "The add above on 1024 elements, beside a raw kernel's launch."
    table = Table("One replayed `cute.jit` call", note, ratios=[("cute.jit", "raw launch")])
    for case, call in cases.items():
        out.fill(0)
        call()
        check(out, x + y, case)
        calls = {"cute.jit": call, "raw launch": lambda: raw_add[4, 256](*flat)}
        for name, time in best_of_turns(calls, turns=5).items():
            table.add(case, name, time)
    return table


def run(options):
    import cupy

    return [_kernels(cupy), _calls(cupy)]
