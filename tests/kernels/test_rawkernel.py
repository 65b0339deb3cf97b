"""`rawkernel`: its launch spellings, and the arguments that it takes."""

import collections
import enum

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit


@jit.rawkernel
def affine(x, out, scale=2, *, shift=0):
    i = jit.thread_id()
    if i < x.size:
        out[i] = x[i] * scale + shift


@jit.rawkernel()
def report_launch(out):
    if jit.thread_id() == 0:
        for number, size in enumerate((*jit.gridDim(), *jit.blockDim())):
            out[number] = size


@pytest.mark.parametrize(
    "launch",
    [
        lambda x, out: affine[3, 16](x, out),
        lambda x, out: affine[(3,), (16,)](x, out),
        lambda x, out: affine[[3, 1, 1], [16, 1]](x, out),
        lambda x, out: affine[np.int64(3), np.uint8(16)](x, out),
        lambda x, out: affine[np.array(3), 16](x, out),
        lambda x, out: affine[3, 16, None](x, out),
        lambda x, out: affine[3, 16, None, 64](x, out),
        lambda x, out: affine(3, 16, (x, out)),
        lambda x, out: affine((3,), (16,), [x, out], 64, None),
        lambda x, out: affine(grid=3, block=16, args=(x, out), shared_mem=0, stream=None),
    ],
)
def test_launch_spellings(device, launch):
    x = np.arange(37)
    for _ in ("first", "warm"):
        out = device.zeros(37, "int64")
        assert launch(device.put(x), out) is None
        assert_same(out, 2 * x)


def test_a_named_stream(gpu):
    x, out, stream = gpu.put(np.arange(37)), gpu.zeros(37, "int64"), gpu.cupy.cuda.Stream()
    affine[3, 16, stream](x, out)
    affine(3, 16, (out, out), stream=stream)
    stream.synchronize()
    assert_same(out, 4 * np.arange(37))


def test_grids_and_blocks_are_x_y_z(device):
    out = device.zeros(6, "int64")
    for grid, block in [((2, 3, 4), (8, 8, 16)), ((4, 3, 2), (5, 6, 7)), ((2, 3), (1024,))]:
        report_launch[grid, block](out)
        assert_same(out, [*(*grid, 1)[:3], *(*block, 1, 1)[:3]])


def test_an_empty_grid_launches_nothing(device):
    out = device.zeros(37, "int64")
    affine[0, 16](device.put(np.arange(37)), out)
    assert_same(out, np.zeros(37, "int64"))


def test_a_launcher_can_be_kept(device):
    launch, x = affine[3, 16], device.put(np.arange(37))
    for scale in (2, 3, 5):
        launch(x, x, scale)
    assert_same(x, 30 * np.arange(37))


def test_keywords_and_defaults(device):
    x, out = device.put(np.arange(5)), device.zeros(5, "int64")
    for _ in ("first", "warm"):
        for args, keywords, scale, shift in [
            ((x, out), {}, 2, 0),
            ((x, out, 3), {}, 3, 0),
            ((x, out), {"shift": 3}, 2, 3),
            ((), {"shift": 1, "scale": 7, "out": out, "x": x}, 7, 1),
        ]:
            affine[1, 8](*args, **keywords)
            assert_same(out, np.arange(5) * scale + shift)


def test_parameters_may_have_the_names_of_launch_settings(device):
    @jit.rawkernel
    def store(self, grid, block, stream, settings):
        self[0] = grid * 1000 + block * 100 + stream * 10 + settings

    out = device.zeros(1, "int64")
    store[1, 1](self=out, settings=4, stream=3, block=2, grid=1)
    assert_same(out, [1234])


def test_any_number_of_arguments(device):
    @jit.rawkernel
    def add_up(out, *terms):
        for term in terms:
            out[0] += term[0]

    out, one = device.zeros(1, "int64"), device.put([1])
    add_up[1, 1](out, one)
    add_up[1, 1](out, one, one, one)
    assert_same(out, [4])


def test_dynamic_shared_memory(device):
    @jit.rawkernel
    def reverse(x):
        staged, i = jit.shared_memory(None, np.int64), jit.threadIdx().x
        staged[i] = x[i]
        jit.syncthreads()
        x[i] = staged[staged.size - 1 - i]

    x = device.put(np.arange(40))
    with pytest.raises(jit.Error, match="gives it no bytes"):
        reverse[1, 40](x)
    reverse[1, 40, None, 320](x)
    assert_same(x, np.arange(40)[::-1])
    reverse(1, 10, (x,), shared_mem=80)
    assert_same(x[:10], np.arange(30, 40))


def test_device_functions(device):
    @jit.rawkernel(device=True)
    def clamp(value, low, high=9):
        return min(max(value, low), high), value > high

    @jit.rawkernel
    def mark(flags, i):
        flags[i] = True

    @jit.rawkernel
    def clamp_all(x, flags):
        i = jit.thread_id()
        x[i], was_high = clamp(x[i], low=2)
        if was_high:
            mark(flags, i)

    x, flags = device.put(np.arange(12)), device.zeros(12, "bool")
    clamp_all[1, 12](x, flags)
    assert_same(x, np.arange(12).clip(2, 9))
    assert_same(flags, np.arange(12) > 9)


def test_scalars_of_every_kind(device):
    @jit.rawkernel
    def store(out, *values):
        for number, value in enumerate(values):
            out[number] = value

    level = enum.IntEnum("Level", {"HIGH": 6}).HIGH
    python = True, -7, 2**40, 2**63, 0.1, 1 - 2j, level
    typed = np.True_, np.int8(-3), np.uint64(2**63), np.float16(0.1), np.float32(0.1)
    values = *python, *typed, np.complex64(3j)
    out = device.zeros(len(values), "complex128")
    store[1, 1](out, *values)
    assert_same(out, [complex(value) for value in values])


def test_tuples_hold_arrays_and_numbers(device):
    @jit.rawkernel
    def blend(arrays, weights):
        (x, y), out = arrays
        i = jit.thread_id()
        out[i] = x[i] * weights[0] + y[i] * weights[1]

    x, y, out = np.arange(4.0), np.ones(4), device.zeros(4, "float64")
    for weights in [(2, 0.5), (3, 0.25)]:
        blend[1, 4](((device.put(x), device.put(y)), out), weights)
        assert_same(out, x * weights[0] + y * weights[1])


def test_named_tuples_of_different_classes_are_told_apart(device):
    @jit.rawkernel
    def store_width(out, size):
        out[0] = size.width

    out = device.zeros(1, "int64")
    store_width[1, 1](out, collections.namedtuple("Size", "width height")(1, 2))
    assert_same(out, [1])
    store_width[1, 1](out, collections.namedtuple("Size", "height width")(1, 2))
    assert_same(out, [2])


def test_a_named_tuple_with_a_constructor_of_its_own(device):
    class Span(collections.namedtuple("Span", "start stop")):
        def __new__(cls, start, length):
            return super().__new__(cls, start, start + length)

    @jit.rawkernel
    def store_stop(out, span):
        out[0] = span.stop

    out = device.zeros(1, "int64")
    store_stop[1, 1](out, Span(3, 4))
    assert_same(out, [7])


def test_aliased_arguments_see_each_others_writes(device):
    @jit.rawkernel
    def carry(source, target):
        for i in range(source.size):
            target[i] = source[i] + 1

    line = device.zeros(65, "int64")
    carry[1, 1](device.zeros(64, "int64"), line[1:])
    assert_same(line, [0] + [1] * 64)
    carry[1, 1](line[:-1], line[1:])
    assert_same(line, np.arange(65))
    carry[1, 1](line, line)
    assert_same(line, np.arange(1, 66))


def test_options(device):
    def before_first(x, out):
        out[0] = x[1:][-1]
        out[1] = 0.1

    x, out = device.put([1.0, 2.0, 3.0]), device.zeros(2, "float64")
    jit.rawkernel(fastmath=True)(before_first)[1, 1](x, out)
    assert_same(out, [3.0, 0.1])
    with pytest.raises(IndexError, match="-1"):
        jit.rawkernel(mode="cuda", check=True)(before_first)[1, 1](x, out)


def test_a_kernel_keeps_its_name_and_docstring():
    def documented(x):
        """Does nothing."""

    for decorate in (jit.rawkernel, jit.kernel, jit.elementwise, jit.reduction):
        made = decorate(documented)
        assert (made.__name__, made.__doc__) == ("documented", "Does nothing.")


def _many_live_values(x, out):
    held = jit.local_memory(80, jit.float32)
    for k in tuple(range(80)):
        held[k] = x[k, jit.thread_id()]
    for _ in range(len(x) // 40):
        for k in tuple(range(80)):
            held[k] += held[k - 1]
    for k in tuple(range(80)):
        out[k, jit.thread_id()] = held[k]


def test_a_kernel_that_wants_many_registers_launches_in_the_largest_block(device):
    x = np.random.default_rng(0).random((80, 1024), "float32")
    out, expected = device.zeros(x.shape, "float32"), x.copy()
    jit.rawkernel(_many_live_values)[1, 1024](device.put(x), out)
    for k in [*range(80)] * 2:
        expected[k] += expected[k - 1]
    assert np.array_equal(device.get(out), expected)


@pytest.mark.parametrize("block, fewest, most", [(256, 80, 255), (1024, 1, 64)])
def test_registers_are_capped_only_to_fit_the_block(compiler, block, fewest, most):
    x = np.empty((80, 1024), "float32")
    compiled = jit.kernel(1, block)(_many_live_values).compile(x, x.copy(), arch="sm_90")
    assert fewest <= compiled.registers <= most
