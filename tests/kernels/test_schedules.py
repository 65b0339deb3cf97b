"""What the schedules promise beyond right answers, and the layouts that each is made for."""

import numpy as np
import pytest
from oracle import assert_same, small_integers

import numbajit as jit
from numbajit.backends.cpu import CpuBackend
from numbajit.schedules import reduction_plan

LENGTHS = [2, 3, 31, 64, 1000, 4097, 65_536, 300_001, 1_000_000]


def test_a_new_length_compiles_no_elementwise_kernel(scheduled, builds, empty_cache):
    double = jit.elementwise(lambda x: x * 2)
    for length in LENGTHS:
        x = np.arange(length, dtype="float32")
        assert_same(double(scheduled.put(x)), x * 2)
    assert len(builds) == 1


def test_a_whole_array_reduces_with_three_kernels_at_most(scheduled, builds, empty_cache):
    total = jit.reduction(lambda x: x)
    for length in [*LENGTHS, 1_234_567, 3_000_000]:
        x = np.arange(length, dtype="int32")
        assert_same(total(scheduled.put(x)), x.sum())
    assert len(builds) <= 3


def test_reductions_of_one_kind_share_their_second_pass(scheduled, builds, empty_cache):
    x = np.arange(3_000_000, dtype="int32")
    assert_same(jit.reduction(lambda x: x)(scheduled.put(x)), x.sum())
    assert len(builds) == 2
    assert_same(jit.reduction(lambda x: x % 7)(scheduled.put(x)), (x % 7).sum())
    assert len(builds) == 3


def test_a_new_size_compiles_no_raw_kernel(device, builds, empty_cache):
    @jit.rawkernel
    def count(out, n):
        if (i := jit.thread_id()) < n:
            out[i] = i

    for length in LENGTHS:
        count[length // 128 + 1, 128](out := device.zeros(length, "int32"), length)
        assert_same(out, np.arange(length, dtype="int32"))
    assert len(builds) == 1


@pytest.mark.parametrize("has_warps", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1 << 28,), 0),
        ((1 << 26, 3), 0),
        ((3, 1 << 26), 1),
        ((1 << 14, 1 << 14), 0),
        ((300, 1 << 20), 0),
        ((640, 640, 640), 1),
        ((2000, 5000), 0),
    ],
)
def test_scratch_is_a_hundredth_of_the_input_or_a_megabyte(monkeypatch, has_warps, shape, axis):
    plans, steps = [], reduction_plan.steps

    class Planned(Exception):
        pass

    def only_plan(nest, plan, has_warps):
        steps(nest, plan, has_warps)
        plans.append(plan)
        raise Planned

    monkeypatch.setattr(reduction_plan, "steps", only_plan)
    monkeypatch.setattr(CpuBackend, "has_warps", has_warps)
    x = np.empty(shape, "uint8")  # its sums take eight times its size
    with pytest.raises(Planned):
        jit.reduction(lambda x: x)(x, axis=axis)
    scratch = sum(buffer.size * buffer.dtype.itemsize for buffer in plans[0].scratch)
    assert scratch <= max(x.nbytes // 100, 1_000_000)


def test_elementwise_allocates_scratch_only_for_an_overlap(monkeypatch):
    sizes, allocate = [], CpuBackend.allocate
    monkeypatch.setattr(CpuBackend, "allocate", lambda *a: sizes.append(a[1]) or allocate(*a))
    add, x = jit.elementwise(lambda x, y: x + y), np.ones((64, 64))
    add(x, x.T)
    add(x, x, out=x)
    assert sizes == []
    add(x, x.T, out=x)
    assert sizes == [x.nbytes]
    assert_same(x, np.full((64, 64), 4.0))


THIN = {
    "short rows": ((3001, 15), "float32", np.s_[:], 1),
    "short rows in packs": ((3001, 16), "uint8", np.s_[:], 1),
    "short rows, many times": ((70, 150, 11), "int16", np.s_[:], (0, 2)),
    "tall columns": ((60_001, 3), "uint8", np.s_[:], 0),
    "columns in packs": ((1001, 1296), "uint8", np.s_[:], 0),
    "kept and reduced in turn": ((2001, 12, 5, 4), "uint8", np.s_[..., 1:], (0, 2)),
    "reversed between": ((2, 9001, 2, 6), "int32", np.s_[:, :, ::-1], (0, 1)),
    "a few rows in packs": ((6, 4096), "int16", np.s_[:], 0),
    "two rows": ((2, 70_001), "int16", np.s_[:], 0),
    "rows with a step": ((5, 90_001), "int16", np.s_[:, ::2], 1),
}


@pytest.mark.parametrize("case", THIN)
def test_thin_layouts(scheduled, case):
    shape, dtype, cut, axis = THIN[case]
    base = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    there = scheduled.view(base, lambda array: array[cut])
    assert_same(jit.reduction(lambda x: x)(there, axis=axis), base[cut].sum(axis))


@pytest.mark.parametrize(
    ("dtype", "op"), [("int8", "min"), ("uint16", "max"), ("bool", "max"), ("int16", "prod")]
)
def test_small_integers_keep_their_extremes(scheduled, dtype, op):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 1 << 16, (300, 520)).astype(dtype) | np.array(op == "prod", dtype)
    for axis in (0, 1):
        result = jit.reduction(op=op)(lambda x: x)(scheduled.put(x), axis=axis)
        assert_same(result, getattr(x, op)(axis))


@pytest.mark.parametrize("shape", [(2, 3001), (3001, 2), (160, 53), (9, 700)])
def test_tiles_of_every_shape(scheduled, shape):
    rng = np.random.default_rng(0)
    x, y = small_integers(rng, shape, "int16"), small_integers(rng, shape[::-1], "int16")
    result = jit.elementwise(lambda x, y: x - y)(scheduled.put(x), scheduled.put(y).T)
    assert_same(result, x - y.T)


# A dtype, a shape, the order of each input's axes in memory, and whether to pass a C-order out=.
TURNED = {
    "bytes in packs both ways": ("uint8", (132, 200), (0, 1), (1, 0), False),
    "packs only down": ("int16", (130, 99), (1, 0), (0, 1), False),
    "sides that take in a third axis": ("int16", (70, 6, 50), (0, 1, 2), (2, 1, 0), False),
    "a batch of tiles": ("float32", (3, 128, 64), (0, 2, 1), (0, 1, 2), False),
    "no input in C order": ("uint8", (16, 90, 76), (2, 1, 0), (0, 2, 1), False),
    "two crosswise inputs": ("int16", (90, 76), (1, 0), (1, 0), True),
    "three different orders": ("float32", (16, 90, 76), (2, 1, 0), (0, 2, 1), True),
    "interleaved planes": ("int16", (9, 700, 2), (2, 0, 1), (0, 1, 2), False),
}


@pytest.mark.parametrize("case", TURNED)
def test_inputs_in_different_orders(scheduled, case):
    dtype, shape, *orders, has_out = TURNED[case]
    rng, here, there = np.random.default_rng(0), [], []
    for order in orders:
        base = rng.integers(0, 100, [shape[axis] for axis in order]).astype(dtype)
        here.append(base.transpose(axes := np.argsort(order).tolist()))
        there.append(scheduled.put(base).transpose(axes))
    out = scheduled.zeros(shape, dtype) if has_out else None
    assert_same(jit.elementwise(lambda x, y: x - y)(*there, out=out), here[0] - here[1])
