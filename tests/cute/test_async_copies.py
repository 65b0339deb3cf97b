"""`cp.async`, TMA, mbarriers and clusters give NumPy's results, with the checker on."""

import itertools
import math

import numpy as np
import pytest
from async_kernels import Fault, launcher_of_one_load, launcher_of_outer_sums, sum_of_tiles
from oracle import assert_same

import numbajit as jit
from numbajit import cute
from numbajit.cute import arch, pipeline
from numbajit.cute.nvgpu import cpasync
from numbajit.driver import devices

checked = cute.kernel(check=True)
LOAD, STORE = cpasync.CopyBulkTensorTileG2SOp(), cpasync.CopyBulkTensorTileS2GOp()
RIGHT = int(Fault.NONE)
one_load, outer_sums = launcher_of_one_load(True), launcher_of_outer_sums(True)


@pytest.fixture
def hopper(device):
    if device.is_gpu and not devices.get(0).has_clusters:
        pytest.skip("needs a GPU with TMA and clusters")
    return device


def numbers(shape, dtype="int32", seed=0):
    return np.random.default_rng(seed).integers(1, 120, shape).astype(dtype)


@pytest.mark.parametrize("bits", [128])
def test_cp_async_fills_a_ring_and_stops_at_the_edges(device, bits):
    x, out = numbers((61, 32)), device.zeros(256, "int32")
    checked(sum_of_tiles)(device.view(x, lambda a: a[:, :30]), out, RIGHT, bits).launch(block=64)
    assert_same(out, np.pad(x[:, :30], ((0, 3), (0, 2))).reshape(8, 8, 32).sum(0, "i").T.ravel())


def there_and_back(load, source, store, target, image, tile, layout, place):
    """Loads a tile, writes out the bytes of shared memory as they lie, and stores the tile."""
    thread = arch.thread_idx().x
    shared = cute.make_shared_tensor(layout, image.element_type)
    full = cute.make_shared_tensor(1, jit.int64).iterator
    if thread == 0:
        arch.mbarrier_init(full, 1)
        arch.mbarrier_init_fence()
    arch.barrier()
    whole, alone = cute.group_modes(shared, 0), cute.make_layout(1)
    if thread < 32:
        if arch.elect_one():
            arch.mbarrier_arrive_and_expect_tx(full, cute.size_in_bytes(image.element_type, layout))
        part = cute.group_modes(cute.local_tile(source, tile, place), 0)
        to, start = cpasync.tma_partition(load, 0, alone, whole, part)
        cute.copy(load, start, to, tma_bar_ptr=full)
    arch.mbarrier_wait(full, 0)
    for i in range(thread, cute.size(tile), 64):
        image[i] = shared.iterator.memory[i]
    if thread == 32:
        part = cute.group_modes(cute.local_tile(target, tile, place), 0)
        cute.copy(store, *cpasync.tma_partition(store, 0, alone, whole, part))
        arch.cp_async_bulk_commit_group()
        arch.cp_async_bulk_wait_group(0)
        arch.fence_proxy("async.global")


@checked
def each_there_and_back(cases):
    for case in cases:
        there_and_back(*case)


# The dtype, the array's shape, the tile, its modes from the fastest, and the swizzle's bits.
BOXES = {
    "rows": [
        ("float16", (21, 100), (16, 64), (1, 0), 3),
        ("float32", (21, 30), (16, 16), (1, 0), 2),
        ("uint8", (21, 50), (16, 32), (1, 0), 1),
        ("float64", (21, 7), (3, 6), (1, 0), 0),
    ],
    "other ranks and orders": [
        ("int32", (900,), (512,), (0,), 0),
        ("int16", (100, 19), (64, 16), (0, 1), 3),
        ("int32", (3, 5, 14), (2, 4, 8), (2, 0, 1), 1),
        ("int32", (3, 2, 3, 1, 7), (2, 1, 2, 1, 4), (4, 3, 2, 1, 0), 0),
    ],
    # These need dynamic shared memory, behind the barriers, and more than one box.
    "large": [
        ("float32", (700, 40), (512, 32), (1, 0), 3),
        ("int8", (9, 200), (8, 128), (1, 0), 3),
    ],
}


def last_tile(shape, tile):
    return tuple((extent - 1) // side for extent, side in zip(shape, tile, strict=True))


@cute.jit
def move_last_tiles(arrays, name: cute.Constexpr):
    cases = []
    for (x, y, image), (dtype, shape, tile, fastest, bits) in zip(arrays, BOXES[name], strict=True):
        layout = cute.make_ordered_layout(tile, tuple(map(fastest.index, range(len(tile)))))
        swizzle = cute.make_swizzle(bits, int(math.log2(16 // np.dtype(dtype).itemsize)), 3)
        layout = cute.make_composed_layout(swizzle, 0, layout) if bits else layout
        load, store = (
            cpasync.make_tiled_tma_atom(*given, layout, tile) for given in ((LOAD, x), (STORE, y))
        )
        cases.append((*load, *store, image, tile, layout, last_tile(shape, tile)))
    each_there_and_back(tuple(cases)).launch(block=64)


def swizzled(tile, bits):
    """The PTX manual's patterns: a 16-byte chunk's number is XORed with that of its 128 bytes."""
    chunks = np.frombuffer(tile.tobytes(), "V16")
    at = np.arange(len(chunks))
    return np.frombuffer(chunks[at ^ (at // 8 % (1 << bits))].tobytes(), tile.dtype)


@pytest.mark.parametrize("name", BOXES)
def test_tma_lays_out_shared_memory_and_keeps_to_the_edges(hopper, name):
    arrays, wanted = [], []
    for dtype, shape, tile, fastest, bits in BOXES[name]:
        slowest = fastest[::-1]
        inside = tuple(slice(shape[axis]) for axis in slowest)
        # Each array lies in a larger one, of which a store must leave the rest.
        base = numbers([-(-shape[axis] // 16) * 16 for axis in slowest], dtype)
        stored = np.full_like(base, 127)
        x, y = hopper.put(base), hopper.put(stored)
        # The stored array's rows are whole 16 bytes, and so end with some of the loaded zeros.
        row = shape[fastest[0]] + -shape[fastest[0]] % (16 // base.itemsize)
        views = x[inside], y[(*inside[:-1], slice(row))]
        views = (each.transpose(*np.argsort(slowest).tolist()) for each in views)
        arrays.append((*views, hopper.zeros(math.prod(tile), dtype)))
        place = last_tile(shape, tile)
        part = tuple(slice(place[axis] * tile[axis], shape[axis]) for axis in slowest)
        loaded = np.zeros([tile[axis] for axis in slowest], dtype)
        stored[(*part[:-1], slice(part[-1].start, row))] = 0
        stored[part] = loaded[tuple(map(slice, base[part].shape))] = base[part]
        wanted += [(arrays[-1][2], swizzled(loaded, bits)), (y, stored)]
    move_last_tiles(arrays, name)
    for found, expected in wanted:
        assert_same(found, expected)


@pytest.mark.parametrize("cluster", [(1, 1), (2, 2)])
def test_a_pipeline_with_multicasts(hopper, cluster):
    for seed, steps in enumerate((8, 1)):  # a second shape takes new maps, and the same kernel
        a, b = numbers((32, 32 * steps), seed=seed), numbers((16, 32 * steps), seed=seed + 2)
        out = hopper.zeros((steps, 32, 64), "int32")
        outer_sums(hopper.put(a), hopper.put(b), out.transpose(1, 2, 0), RIGHT, cluster)
        terms = a.reshape(4, 8, 1, steps, 32) - b.reshape(2, 8, steps, 32).transpose(1, 0, 2, 3)
        assert_same(out, terms.cumsum(3, "i").transpose(3, 0, 1, 2, 4).reshape(steps, 32, 64))


def test_each_call_maps_its_own_pointer_and_extent(hopper, builds):
    x, out = hopper.put(np.arange(400, dtype="int32")), hopper.zeros(64, "int32")
    for start, length in [(0, 64), (4, 64), (0, 64), (100, 64), (8, 50), (12, 300)]:
        one_load(x[start : start + length], out, RIGHT)
        loaded = np.where(np.arange(64) < length, start + np.arange(64), 0)
        assert_same(out, loaded[::-1].astype("int32"))
    assert len(builds) <= 1
    with pytest.raises(ValueError, match="starts 4 bytes past a multiple of 16"):
        one_load(x[1:65], out, RIGHT)


def test_a_graph_keeps_its_tensor_maps(gpu):
    if not devices.get(0).has_clusters:
        pytest.skip("needs a GPU with TMA")
    launch, x = launcher_of_one_load(False), gpu.put(numbers((3, 64)))
    out, stream = gpu.zeros((3, 64), "int32"), gpu.cupy.cuda.Stream(non_blocking=True)
    launch(x[0], out[0], RIGHT)
    with stream:
        stream.begin_capture()
        for row in (1, 2):
            launch(x[row], out[row], RIGHT)
        graph = stream.end_capture()
    x[1:] += 1
    gpu.cupy.cuda.Device().synchronize()
    graph.launch(stream)
    stream.synchronize()
    assert_same(out, gpu.get(x)[:, ::-1])


@checked
def hand_over(x, out):
    """One warp squares each row into a ring. The others sum it, and meet at named barriers."""
    thread, group = arch.thread_idx().x, pipeline.CooperativeGroup
    ring, sums = (
        cute.make_shared_tensor((32, 2), jit.int32),
        cute.make_shared_tensor(48, jit.int32),
    )
    pipe = pipeline.PipelineAsync.create(
        num_stages=2,
        producer_group=group(pipeline.Agent.Thread, 32),
        consumer_group=group(pipeline.Agent.Thread, 48),
        barrier_storage=cute.make_shared_tensor(4, jit.int64).iterator,
    )
    done = pipeline.NamedBarrier(3, 96)  # the last warp is half empty, and counts in full
    if thread < 32:
        state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Producer, 2)
        while state.count < x.shape[0]:
            pipe.producer_acquire(state, pipe.producer_try_acquire(state))
            ring[thread, state.index] = x[state.count, thread] ** 2
            pipe.producer_commit(state)
            state.advance()
        done.arrive_and_wait()
        out[thread] = sums[47 - thread]
    else:
        state, total = pipeline.make_pipeline_state(pipeline.PipelineUserType.Consumer, 2), 0
        for _ in range(x.shape[0]):
            pipe.consumer_wait(state)
            total += ring[thread % 32, state.index]
            pipe.consumer_release(state)
            state.advance()
        sums[thread - 32] = total
        done.arrive()


def test_threads_fill_a_pipeline(device):
    x, out = numbers((7, 32)), device.zeros(32, "int32")
    hand_over(device.put(x), out).launch(block=80)
    assert_same(out, np.tile((x**2).sum(0, "i"), 2)[47:15:-1])


@checked
def places(out, passed):
    x, y, z = arch.block_idx()
    rank, place = arch.block_idx_in_cluster(), arch.block_in_cluster_idx()
    for i, value in enumerate((rank, *place, *arch.cluster_idx(), *arch.cluster_dim())):
        out[x, y, z, i] = value
    arch.cluster_arrive()
    arch.cluster_wait()
    passed[x, y, z] = out[x ^ 1, y, z ^ 1, 0]


def test_the_places_in_a_cluster(hopper):
    out, passed = hopper.zeros((4, 3, 2, 10), "int32"), hopper.zeros((4, 3, 2), "int32")
    places(out, passed).launch(grid=(4, 3, 2), cluster=(2, 1, 2))
    wanted = [
        (x % 2 + 2 * z, x % 2, 0, z, x // 2, y, 0, 2, 3, 1)
        for x, y, z in itertools.product(range(4), range(3), range(2))
    ]
    assert_same(out, np.array(wanted, "int32").reshape(out.shape))
    assert_same(passed, hopper.get(out)[..., 0] ^ 3)
    with pytest.raises(ValueError, match="not a whole number of clusters"):
        places(out, passed).launch(grid=(4, 3, 2), cluster=(2, 2))
    with pytest.raises(ValueError, match="12 blocks, and the limit is 8"):
        places(out, passed).launch(grid=(4, 3, 2), cluster=(4, 3))


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_89", "sm_100", "sm_120"])
def test_each_atom_compiles_where_it_exists(compiler, target):
    x, out = numbers((32, 32)), np.zeros((1, 32, 64), "int32").transpose(1, 2, 0)
    for first, instruction, function, arguments in [
        (80, "cp.async.cg", cute.kernel(sum_of_tiles), (x, x[0], 0, 128)),
        (80, "mbarrier.init", hand_over, (x, x[0])),
        (90, "multicast", launcher_of_outer_sums(False), (x, x, out, 0, (2, 2))),
    ]:
        if int(target[3:]) >= first:
            assert instruction in function.compile(*arguments, arch=target).ptx
            continue
        with pytest.raises(TypeError, match=rf"exists on sm_.0 and later, .* for {target}.\n.*py"):
            function.compile(*arguments, arch=target)


ROWS = cute.make_layout((8, 32), (32, 1))


def with_swizzle(*numbers):
    return cute.make_composed_layout(cute.make_swizzle(*numbers), 0, ROWS)


@pytest.mark.parametrize(
    ("x", "layout", "message"),
    [
        (numbers((9, 33)), ROWS, "a stride of 132 bytes is not a positive multiple of 16"),
        (numbers((9, 32))[::-1], ROWS, "a stride of -128 bytes"),
        (numbers((9, 36))[:, 2:], ROWS, "starts 8 bytes past"),
        (numbers((32, 32)).T, ROWS, "runs along its axis 1, which does not have the stride 1"),
        (numbers((0, 32)), ROWS, "each extent must be from 1"),
        (numbers((2,) * 6), ROWS, "1 to 5 axes, and this has 6"),
        (numbers((9, 32)), cute.make_layout((8, 32), (36, 1)), "without gaps"),
        (numbers((9, 32)), cute.make_layout((8, 2), (2, 1)), "rows have 8 bytes"),
        (numbers((9, 32)), cute.make_layout((2, 260), (260, 1)), "rows have 520 bytes"),
        (numbers((9, 32)), cute.make_layout((2, 264), (264, 1)), "at a multiple of 128 bytes"),
        (numbers((9, 32)), with_swizzle(3, 3, 3), "no swizzle S<3,3,3>.* S<3,2,3>"),
        (numbers((9, 32)), with_swizzle(2, 2, 3), "the 64 bytes that its swizzle spans"),
    ],
)
def test_what_tma_cannot_move_is_refused_on_the_host(x, layout, message):
    @cute.jit
    def launch(x):
        cpasync.make_tiled_tma_atom(LOAD, x, layout, layout.shape)

    with pytest.raises(ValueError, match=message + r"(.|\n)*make_tiled_tma_atom\(LOAD"):
        launch(x)


def test_a_store_that_would_write_past_the_rows_is_refused():
    launch = cute.jit(lambda x: cpasync.make_tiled_tma_atom(STORE, x, ROWS, (8, 32)))
    with pytest.raises(ValueError, match="would write past rows of 120 bytes"):
        launch(numbers((9, 32))[:, :30])


def shared(layout):
    return cute.make_shared_tensor(layout, jit.int32)


def barrier():
    return cute.make_shared_tensor(1, jit.int64).iterator


def async_copy(source, target):
    cute.copy(cute.make_copy_atom(cpasync.CopyG2SOp(), jit.int32, 128), source, target)


def load_into(target, atom, tile):
    grouped = cute.group_modes(target, 0), cute.group_modes(tile, 0)
    to, source = cpasync.tma_partition(atom, 0, cute.make_layout(1), *grouped)
    cute.copy(atom, source, to, tma_bar_ptr=barrier())


MISUSES = {
    "needs tma_bar_ptr": lambda x, atom, tile: cute.copy(atom, tile, shared(ROWS)),
    "Take both tensors from tma_partition": lambda x, atom, tile: cute.copy(
        atom, tile, shared(ROWS), tma_bar_ptr=barrier()
    ),
    "that came with its atom": lambda x, atom, tile: cute.copy(
        atom, x, shared(ROWS), tma_bar_ptr=barrier()
    ),
    "not whole boxes": lambda x, atom, tile: load_into(shared((8, 32)), atom, tile),
    "with the swizzle None": lambda x, atom, tile: load_into(
        shared(with_swizzle(3, 2, 3)), atom, tile
    ),
    "start at a multiple of 128 bytes": lambda x, atom, tile: load_into(
        cute.make_tensor(shared(300).iterator + 4, ROWS), atom, tile
    ),
    "runs of 16 adjacent": lambda x, *_: async_copy(cute.make_tensor(x.iterator + 1, 4), shared(4)),
    "from global to shared": lambda *_: async_copy(shared(4), shared(4)),
    "pointer to an int64 in shared": lambda x, *_: arch.mbarrier_arrive(x.iterator),
    "count must be from 1": lambda *_: arch.mbarrier_init(barrier(), 0),
    "a rank must be from 0 to 0": lambda *_: arch.mbarrier_arrive(barrier(), 1),
    "barrier_id must be from 0 to 15": lambda *_: arch.barrier(barrier_id=16),
    "a multiple of 32, got 48": lambda *_: arch.barrier(barrier_id=1, number_of_threads=48),
    "kind must be among": lambda *_: arch.fence_proxy("alias"),
    "number of groups": lambda *_: arch.cp_async_wait_group(arch.thread_idx().x),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuses_are_refused_when_compiling(message):
    @cute.kernel
    def kernel(x, atom, places, misuse: cute.Constexpr):
        misuse(x, atom, cute.local_tile(places, (8, 32), (0, 0)))

    @cute.jit
    def launch(x):
        kernel(x, *cpasync.make_tiled_tma_atom(LOAD, x, ROWS, (8, 32)), MISUSES[message]).launch()

    with pytest.raises((TypeError, ValueError), match=message + r"(.|\n)*test_async_copies.py"):
        launch(numbers((8, 32)))
