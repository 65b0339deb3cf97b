"""`@cute.jit` runs its body once for each specialisation, and replays the launches."""

import math
import pickle
import types
from typing import NamedTuple

import numpy as np
import pytest
from oracle import assert_same, run_python

import numbajit as jit
from numbajit import cute
from numbajit.extending import Record


@cute.kernel
def scale(x: cute.Tensor, out: cute.Tensor, factor):
    i = cute.arch.block_idx().x
    out[i] = x[i] * factor


@cute.jit
def scaled(x, out, factor=2.0, *, stream=None):
    scale(x, out, factor).launch(grid=cute.size(x), stream=stream)


def test_later_calls_replay_with_their_own_arrays_and_numbers(device):
    runs = []

    @cute.jit
    def twice(x, middle, out, factor: float, offset):
        runs.append(isinstance(factor, float))
        scale(x, middle, factor).launch(cute.size(x))
        scale(middle, out, 1 / jit.sqrt(factor) + np.float32(2) * offset).launch(cute.size(x))

    for factor, size in [(4.0, 5), (16.0, 5), (0.25, 5), (4.0, 7), (1.0, 5)]:
        x, out = np.arange(size) + factor, device.zeros(size, "float64")
        twice(device.put(x), device.zeros(size, "float64"), out, factor, size)
        assert_same(out, x * factor * (factor**-0.5 + 2 * size))
    assert runs == [True, True]


def test_a_branch_or_a_grid_from_a_number_is_a_condition(device, builds):
    runs = []

    @cute.jit
    def some(x, out, count: int, factor):
        runs.append(1)
        scale(x, out, factor if factor > 0 else -factor).launch(grid=(count + 1) // 2)

    x = device.put(np.ones(6))
    for count, factor in [(4, 2.0), (3, 3.0), (4, -5.0), (8, 6.0), (3, -7.0), (7, 8.0), (4, 9.0)]:
        some(x, out := device.zeros(6, "float64"), count, factor)
        assert_same(out, np.where(np.arange(6) < (count + 1) // 2, abs(factor), 0))
    assert len(runs) == 3 and len(builds) <= 1


def test_a_computed_number_may_change_its_type(device):
    @cute.jit
    def powers(x, out, base, exponent):
        scale(x, out, base**exponent).launch(cute.size(x))

    x, out = device.put(np.ones(2)), device.zeros(2, "complex128")
    for base, exponent in [(2, 3), (2, -1), (2, 40), (-2, 3), (1j, 3), (-4.0, 0.5), (4.0, 0.5)]:
        powers(x, out, base, exponent)
        assert_same(out, np.full(2, complex(base**exponent)))


def test_constants_layouts_and_tensors_select_the_recording(device):
    @cute.kernel
    def gather(x, out, layout, bias: cute.Constexpr):
        out[jit.thread_id()] = x[layout(jit.thread_id())] + (0 if bias is None else bias)

    @cute.jit
    def pick(pair, layout: cute.Layout, bias: cute.Constexpr = None, how="all"):
        gather(*pair, layout, bias).launch(block=cute.size(layout) if how == "all" else 1)

    x, out = device.put(np.arange(9)), device.zeros(3, "int64")
    tail = cute.from_dlpack(x)
    tail = cute.make_tensor(tail.iterator + 2, 7)
    for source, step, bias, expected in [
        (x, 2, None, [0, 2, 4]),
        (x, 3, 10, [10, 13, 16]),
        (tail, 2, None, [2, 4, 6]),
        (x, 2, None, [0, 2, 4]),
    ]:
        pick((source, out), cute.make_layout(3, step), bias)
        assert device.get(out).tolist() == expected
    pick((tail, out), cute.make_layout(3, 2), how="one")
    assert device.get(out).tolist() == [2, 2, 4]


FACTOR = 2


def test_rebinding_a_global_records_again(device, monkeypatch):
    @cute.jit
    def by_global(x, out):
        scaled(x, out, FACTOR)

    x, out = device.put(np.ones(3)), device.zeros(3, "float64")
    for factor in (2, 2, 5):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        by_global(x, out)
        assert_same(out, np.full(3, float(factor)))


def test_what_a_constexpr_argument_reads_may_be_rebound():
    settings = types.SimpleNamespace(factor=2.0)
    current = lambda: settings.factor

    @cute.jit
    def by_callback(x, out, factor: cute.Constexpr):
        scaled(x, out, factor())

    for settings.factor in (2.0, 5.0):
        by_callback(np.ones(3), out := np.zeros(3), current)
        assert out[0] == settings.factor


def reciprocal(number):
    try:
        return 1 / number
    except ZeroDivisionError:
        return -1.0


@pytest.mark.parametrize(
    ("compute", "numbers"),
    [
        (reciprocal, [0.0, 2.0, 0.0]),
        (reciprocal, [2.0, 0.0, 4.0]),
        (lambda n: math.trunc(n) + math.ceil(n) + math.floor(n), [1.5, -2.5]),
        (lambda n: len(str(n)) + len(f"{n:.2f}"), [1.5, 10.25]),
        (lambda n: cute.ceil_div(n, 200), [np.uint8(100), np.uint8(250), 401]),
    ],
)
def test_a_replay_computes_what_python_does(compute, numbers):
    replayed = cute.jit(lambda x, out, n: scaled(x, out, compute(n) * 1.0))
    for number in numbers:
        replayed(np.ones(3), out := np.zeros(3), number)
        assert out[0] == compute(number) != 0


def test_lists_and_records_may_hold_arrays_tensors_and_layouts():
    class Job(Record):
        arrays: list
        threads: cute.Layout
        options: tuple

    class Upstream(NamedTuple):  # not a stream, despite its name
        factor: float

    @cute.jit
    def run(job, options):
        scale(*job.arrays, job.options.factor + options.factor).launch(cute.size(job.threads))

    for count, prepare in [(2, np.asarray), (3, np.asarray), (1, cute.from_dlpack)]:
        arrays = [prepare(np.ones(3)), out := np.zeros(3)]
        run(Job(arrays, cute.make_layout(count), Upstream(count / 2)), Upstream(count / 2))
        assert out.tolist() == [count] * count + [0] * (3 - count)


def test_constant_copies_that_differ_only_in_their_tile_do_not_share_a_kernel():
    @cute.kernel
    def height(out, tiled: cute.Constexpr):
        out[0] = tiled.tiler_mn[0]

    atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), jit.int8)
    for tile in [(4, 8), (8, 4)]:
        height(
            out := np.zeros(1), cute.make_tiled_copy(atom, cute.make_layout((8, 4)), tile)
        ).launch()
        assert out[0] == tile[0]


def test_it_works_in_place_after_pickling_and_in_traced_code(device):
    x = device.put(np.arange(4.0))
    pickle.loads(pickle.dumps(scaled))(x, x)

    @jit
    def traced(x):
        y = x + 1
        scaled(y, y, 3.0)
        return y - 1

    for _ in range(2):
        assert_same(traced(x), np.arange(4.0) * 6 + 2)


def test_without_arrays_it_is_a_plain_function():
    @cute.jit
    def tile_count(shape, tile: int = 4):
        return cute.size(cute.zipped_divide(cute.make_layout(shape), (tile, tile)), 1)

    assert tile_count((8, 9)) == 6


def test_each_call_uses_its_own_stream(gpu):
    from cuda.bindings.driver import CUstream

    cupy = gpu.cupy
    x, out = cupy.ones(8), cupy.zeros(8)
    scaled(x, out, stream=CUstream(0))
    for spell in (lambda s: s, lambda s: CUstream(s.ptr), lambda s: s.ptr):
        scaled(x, out, stream=spell(earlier := cupy.cuda.Stream()))
        earlier.synchronize()
        out.fill(0)
        cupy.cuda.Device().synchronize()
        stream = cupy.cuda.Stream(non_blocking=True)
        stream.begin_capture()  # only what goes to this stream is held back
        scaled(x, out, 5.0, stream=spell(stream))
        scale(out, out, 2).launch(8, stream=spell(stream))
        graph = stream.end_capture()
        assert_same(out, np.zeros(8))
        graph.launch(stream)
        stream.synchronize()
        assert_same(out, np.full(8, 10.0))


def test_a_cached_call_imports_no_compiler(tmp_path):
    script = """
        import sys, numpy as np
        from numbajit import cute

        LAYOUT = cute.make_layout(3, stride=%d)

        @cute.kernel
        def fill(out):
            cute.make_tensor(out.iterator, LAYOUT).fill(1)

        fill(out := np.zeros(5, int)).launch()
        print(*out, "numba" in sys.modules)
    """
    outputs = [run_python(script % stride, tmp_path) for stride in (1, 1, 2)]
    assert outputs == ["1 1 1 0 0 True", "1 1 1 0 0 False", "1 0 1 0 1 True"]


OTHER = np.zeros(4)


@cute.kernel
def fixed(out, value: cute.Constexpr):
    out[0] = value(1) if cute.const_expr(not isinstance(value, int)) else value


@cute.kernel
def narrow(out, value: np.int8):
    out[0] = value


def with_late_closures(x, n):
    for step in range(2):
        fixed(x, lambda v: v + step).launch()  # noqa: B023


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (lambda x, n: cute.const_expr(n > 2), TypeError, "comes from a run-time argument"),
        (lambda x, n: fixed(x, n).launch(), TypeError, "Argument 'value' must be known"),
        (lambda x, n: fixed(x, lambda v: v * n).launch(), TypeError, "Pass it to the kernel"),
        (lambda x, n: scale(x, OTHER, n).launch(), TypeError, "was not given"),
        (lambda x, n: scale(x, cute.from_dlpack(OTHER), n).launch(), TypeError, "was not given"),
        (lambda x, n: scale(x, n, n).launch(), TypeError, "'out' is annotated Tensor"),
        (lambda x, n: scale(x, x, "two").launch(), TypeError, "kernels cannot take"),
        (lambda x, n: scale(x, x).launch(), TypeError, "missing a required argument: 'factor'"),
        (lambda x, n: scale(x, x, n).launch(grid=n / 2), TypeError, "grid must be an integer"),
        (lambda x, n: scale(x, x, n).launch(block=(64, 64)), ValueError, "the limit is 1024"),
        (lambda x, n: scale(x, x, n).launch(stream=0), ValueError, "a parameter for it"),
        (lambda x, n: scale[1, 1](x, x, n), TypeError, ".launch(grid="),
        (lambda x, n: narrow(x, n * 100).launch(), OverflowError, "'value' is 300, which does not"),
        (with_late_closures, ValueError, "changes after this launch"),
        (lambda x, n: x[0], TypeError, "Only a kernel"),
        (lambda x, n: cute.size(x), TypeError, "returns 4"),
    ],
)
def test_what_cannot_be_replayed_is_refused(body, kind, words):
    x = np.ones(4)
    with pytest.raises(kind) as caught:
        cute.jit(body)(x, 3)
    assert isinstance(caught.value, jit.Error) and words in str(caught.value)
    assert caught.value.locations[-1].filename == __file__
    assert_same(x, np.ones(4))


def test_a_kernel_that_is_never_launched_warns():
    with pytest.warns(RuntimeWarning, match=r"scale\(...\) did nothing"):
        scale(OTHER, OTHER, 1)


def test_a_tensor_notices_that_its_array_has_changed():
    tensor = cute.from_dlpack(array := np.zeros(4))
    array.resize(2, refcheck=False)
    with pytest.raises(ValueError, match="changed its shape"):
        scaled(tensor, tensor)
