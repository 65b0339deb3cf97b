"""Kernels and host functions as methods, and `cute.compile`."""

import dataclasses

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit
from numbajit import cute

X = np.arange(24, dtype="float32")
checked = cute.kernel(check=True)


@dataclasses.dataclass
class Shift:
    by: float

    def __call__(self, value):
        return value + self.by


class Affine:
    threads = 8

    def __init__(self, scales, shift=0.0):
        self.scales, self.finish, self.mode = scales, Shift(shift), "scaled"
        self.calls, self.unused = 0, np.zeros(3)

    @property
    def scale(self):
        return self.scales[0] * self.scales[1]

    @staticmethod
    def index():
        return cute.arch.block_idx().x * cute.arch.block_dim().x + cute.arch.thread_idx().x

    @cute.jit
    def apply(self, value):
        return self.finish(value * self.scale if self.mode == "scaled" else value)

    @cute.kernel(check=True)
    def kernel(self, x, out):
        staged = cute.make_rmem_tensor(self.layout, self.dtype)
        if (i := self.index()) < self.count:
            staged[1] = self.apply(x[i]) * self.gain
            out[i] = staged[1]

    def set_up(self, x, gain):
        self.dtype, self.layout = x.element_type, cute.make_layout(2)
        self.count, self.gain = cute.size(x), gain

    @cute.jit
    def __call__(self, x, out, gain=1.0, twice: cute.Constexpr = False, stream=None):
        self.set_up(x, gain * 2 if twice else gain)
        grid = cute.ceil_div(self.count, self.threads)
        self.kernel(x, out).launch(grid=grid, block=self.threads, stream=stream)


def run(device, function, *more, x=X):
    function(device.put(x), out := device.zeros(x.shape, x.dtype), *more)
    return out


def test_attributes_are_constants_that_are_never_stale(device, monkeypatch):
    affine = Affine([2, 3])
    for _ in range(3):
        assert_same(run(device, affine), X * 6)
    affine.scales[1] = 5
    assert_same(run(device, affine), X * 10)
    affine.finish.by = 0.5
    assert_same(run(device, affine), X * 10 + 0.5)
    monkeypatch.setattr(Affine, "scale", property(lambda self: 7))
    assert_same(run(device, affine), X * 7 + 0.5)


def test_equal_objects_sizes_and_numbers_share_a_kernel(device, builds):
    assert_same(run(device, Affine((1, 11))), X * 11)
    builds.clear()
    for count, gain in (24, 2.0), (19, 3.0), (24, 4.0), (19, 5.0):
        affine = Affine((1, 11))
        affine.calls = count
        assert_same(run(device, affine, gain, x=X[:count]), X[:count] * 11 * np.float32(gain))
        assert (affine.count, affine.dtype) == (count, jit.float32)
    assert not builds


def test_a_replay_assigns_what_the_body_did(device):
    runs = []

    class Alternate:
        def __init__(self):
            self.sign = 1

        @cute.kernel
        def kernel(self, out):
            out[0] = self.sign

        @cute.jit
        def step(self, out):
            runs.append(self.sign)
            self.sign, self.latest, self.made = -self.sign, out, lambda: 0
            self.kernel(out).launch()

    alternate, out = Alternate(), device.zeros(1, "int32")
    for expected in (-1, 1) * 3:
        alternate.step(out)
        assert device.get(out)[0] == alternate.sign == expected
    assert runs == [1, -1]
    alternate.sign = 9
    alternate.kernel(out).launch()
    assert device.get(out)[0] == 9


def test_compile_launches_nothing_and_keeps_the_constants(device, builds):
    out = device.zeros(24, "float32")
    compiled = cute.compile(Affine((1, 13)), device.put(X), out, 1.0, True)
    assert not device.get(out).any()
    builds.clear()
    assert_same(run(device, compiled, 3.0), X * 78)
    assert not builds
    with pytest.raises(TypeError, match=r"takes \(x, out, gain, stream\), and no Constexpr"):
        compiled(out, out, twice=False)
    with pytest.raises(TypeError, match=r"takes a @cute\.jit function"):
        cute.compile(print, out)


def test_attributes_that_cannot_be_constants_are_refused():
    class Holder:
        def __init__(self):
            self.weights, self.table = np.ones(3), {"a": 1}

        @cute.kernel
        def read(self, out):
            out[0] = self.table["a"]

        @cute.kernel
        def write(self, out):
            self.table = out[0]

        @cute.kernel
        def misspell(self, out):
            out[0] = self.tabel

        @cute.jit
        def host(self, out):
            self.read(out).launch(block=len(self.weights))

    out = np.zeros(1)
    with pytest.raises(TypeError, match="'weights', which holds an array"):
        Holder().host(out)
    with pytest.raises(TypeError, match="'table', which holds a dict"):
        Holder().read(out).launch()
    with pytest.raises(AttributeError, match="Holder has no attribute 'tabel'"):
        Holder().misspell(out).launch()
    with pytest.raises(jit.Error):
        Holder().write(out).launch()


def test_a_struct_of_shared_arrays_declared_by_the_host_function(device, builds):
    class Transpose:
        @checked
        def kernel(self, x, out, layout):
            storage = cute.SmemAllocator().allocate(self.storage)
            tile = storage.tile.get_tensor(layout.outer, swizzle=layout.inner)
            flags = cute.make_tensor(storage.flags.data_ptr(), 8)
            row = cute.arch.thread_idx().x
            tile[row, None], flags[row] = cute.local_tile(x[row, None], 8, 0).load(), row
            cute.arch.sync_threads()
            cute.local_tile(out[row, None], 8, 0).store(tile[None, row].load() + flags[7 - row])

        @cute.jit
        def __call__(self, x, out):
            layout = cute.composition(cute.make_swizzle(3, 0, 3), cute.make_layout((8, 8)))

            @cute.struct
            class Storage:
                flags: cute.struct.MemRange[cute.Int8, 8]
                tile: cute.struct.Align[cute.struct.MemRange[x.element_type, 64], 1024]

            self.storage = Storage
            self.kernel(x, out, layout).launch(block=8)

    x, transpose = np.arange(64, dtype="float32").reshape(8, 8), Transpose()
    for _ in range(3):
        assert_same(run(device, transpose, x=x), x.T + np.arange(8, dtype="float32")[::-1, None])
    assert len(builds) == 1
