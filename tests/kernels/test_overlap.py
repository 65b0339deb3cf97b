"""An output that overlaps an input gets NumPy's result: as if every read came before any write."""

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit

# From one square array: the two inputs, and the output.
CUTS = {
    "itself": lambda a: (a, a, a),
    "shifted forwards": lambda a: (a.ravel()[:-1], a.ravel()[1:], a.ravel()[1:]),
    "shifted backwards": lambda a: (a.ravel()[1:], a.ravel()[:-1], a.ravel()[:-1]),
    "reversed": lambda a: (a[::-1, ::-1], a, a),
    "transposed": lambda a: (a, a.T, a),
    "its own first row": lambda a: (a, a[0], a),
}


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_after_a_call_without_overlap(scheduled, cut):
    add = jit.elementwise(lambda x, y: x + y)
    base = np.arange(300 * 300, dtype="int32").reshape(300, 300)
    expected = base.copy()
    np.add(*cut(expected)[:2], out=cut(expected)[2])
    for overlaps in (False, True, True, False):
        source = scheduled.put(base)
        target = source if overlaps else scheduled.put(base)
        add(*cut(source)[:2], out=cut(target)[2])
        assert_same(target, expected)


@pytest.mark.parametrize("side", [2, 1024])
def test_a_matrix_plus_its_transpose_on_the_first_call(device, side):
    base = np.arange(1, side * side + 1, dtype="int32").reshape(side, side)
    x = device.put(base)
    jit.elementwise(lambda x, y: x + y)(x, x.T, out=x)
    assert_same(x, base + base.T)


def test_a_reversed_view(device):
    x = device.put([1, 2, 3, 4])
    double = jit.elementwise(lambda x: x * 2)
    assert_same(double(x[::-1]), [8, 6, 4, 2])
    assert_same(double(x[::-1], out=x), [8, 6, 4, 2])


def test_a_view_of_another_type(device):
    memory = device.put(np.arange(5000, dtype="int32"))
    same = jit.elementwise(lambda x: x)
    assert_same(same(memory, out=memory.view("float32")), np.arange(5000, dtype="float32"))
    widened = same(memory.view("float32")[:2500], out=memory.view("float64"))
    assert_same(widened, np.arange(2500.0))


def test_a_raw_input(device):
    shift = jit.elementwise("raw T x -> T")(lambda x: x[jit.index() - 1])
    x = device.put(np.arange(5000))
    assert_same(shift(x, out=x), np.roll(np.arange(5000), 1))


def test_two_outputs_that_swap_their_inputs(device):
    swap = jit.elementwise(lambda x, y: (y, x))
    x, y = device.put(np.arange(5000)), device.put(-np.arange(5000))
    swap(x, y, out=(x, y))
    assert_same(x, -np.arange(5000))
    assert_same(y, np.arange(5000))


def test_interleaved_outputs_share_no_element(device):
    pairs = device.put(np.arange(100).reshape(50, 2))
    jit.elementwise(lambda x, y: (y, x))(*pairs.T, out=tuple(pairs.T))
    assert_same(pairs, np.arange(100).reshape(50, 2)[:, ::-1])


@pytest.mark.parametrize("shift", [0, 1])
def test_two_outputs_that_share_memory_are_refused(device, shift):
    both = jit.elementwise(lambda x: (x, -x))
    x, out = device.put(np.arange(8)), device.zeros(9, "int64")
    both(x, out=(device.zeros(9, "int64")[:8], device.zeros(9, "int64")[shift : shift + 8]))
    with pytest.raises(ValueError, match="Two arrays in out= share memory"):
        both(x, out=(out[:8], out[shift : shift + 8]))
    assert_same(out, np.zeros(9, "int64"))


@pytest.mark.parametrize("strides", [(0, 8), (8, 8), (16, 8)])
def test_an_output_that_overlaps_itself_is_refused(device, strides):
    library = device.cupy if device.is_gpu else np
    memory = device.zeros(9, "int64")
    out = library.lib.stride_tricks.as_strided(memory, (3, 3), strides)
    with pytest.raises(ValueError, match=r"elements share memory\. Pass a copy"):
        jit.elementwise(lambda x: x)(device.put(np.ones((3, 3), "int64")), out=out)
    assert_same(memory, np.zeros(9, "int64"))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_reduction_into_a_row_of_its_input(device, axis):
    base = np.arange(300 * 300).reshape(300, 300)
    total, x = jit.reduction(lambda x: x), device.put(base)
    total(x, axis=axis, out=device.put(base)[-1])
    total(x, axis=axis, out=x[-1])
    assert_same(x, np.vstack([base[:-1], base.sum(axis)]))
