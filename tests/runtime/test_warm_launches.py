"""A repeated `k[grid, block]` expects its last arguments, and must notice every difference."""

import numpy as np
import pytest

import numbajit as jit


def _scaling():
    @jit.rawkernel
    def scale(x, out, factor=2, offset: jit.Constexpr = 0):
        if (i := jit.thread_id()) < len(x):
            out[i] = x[i] * factor + offset

    return scale


CHANGES = {
    "shape": ("float32", lambda a: a[:5], 3, 1),
    "strides": ("float32", lambda a: a[::2], 3, 1),
    "alignment": ("float32", lambda a: a[1:9], 3, 1),
    "dtype": ("int32", lambda a: a[:8], 3, 1),
    "negative integer": ("float32", lambda a: a[:8], -3, 1),
    "wide integer": ("float32", lambda a: a[:8], 1 << 40, 1),
    "float": ("float32", lambda a: a[:8], 0.5, 1),
    "constant": ("float32", lambda a: a[:8], 3, 7),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_launches_is_noticed(device, change):
    launches, usual = _scaling(), ("float32", lambda a: a[:8], 3, 1)
    for dtype, cut, factor, offset in [usual, usual, CHANGES[change], CHANGES[change], usual]:
        base, out = np.arange(16, dtype=dtype), device.zeros(8, "float32")
        launches[1, 32](device.view(base, cut), out, factor, offset)
        expected = np.zeros(8, "float32")
        expected[: len(cut(base))] = cut(base) * factor + offset
        assert np.array_equal(device.get(out), expected)


def test_tuples_and_complex_numbers_between_launches(device):
    @jit.rawkernel
    def store(out, items, z):
        out[0] = sum(items) + z.real - 2 * z.imag

    out = device.zeros(1, "float64")
    for items in [
        (1, 2.5),
        (3, 0.5),
        (-3, 0.5),
        (1 << 40, 0.5),
        (1, 2),
        (1,),
        (1, 2.5, 3),
        (4, 1.5),
    ]:
        for z in (1 + 2j, 5 - 1j):
            store[1, 1](out, items, z)
            assert device.get(out)[0] == sum(items) + z.real - 2 * z.imag


def test_a_kept_launcher_takes_defaults_keywords_and_overlaps(device):
    scale, values = _scaling(), np.arange(8, dtype="float32")
    x, out = device.put(values), device.zeros(8, "float32")
    scale[1, 32](x, out, 3, 0)
    launch = scale[1, 32]
    launch(x, out)
    assert np.array_equal(device.get(out), values * 2)
    launch(x, factor=5, out=out)
    assert np.array_equal(device.get(out), values * 5)
    launch(x, x, 3, 0)
    assert np.array_equal(device.get(x), values * 3)
    for arguments in [(), (x,), (x, out, 3, 0, 0)]:
        with pytest.raises(TypeError, match="argument"):
            launch(*arguments)


def test_a_kept_launcher_sees_a_rebound_name(device):
    value = 1

    @jit.rawkernel
    def fill(out):
        out[0] = value

    out = device.zeros(1, "int32")
    fill[1, 1](out)
    launch = fill[1, 1]
    value = 2
    launch(out)
    assert device.get(out).tolist() == [2]


def test_a_warm_launch_refuses_an_output_that_became_read_only():
    scale, x, out = _scaling(), np.ones(8), np.zeros(8)
    scale[1, 32](x, out, 3, 0)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        scale[1, 32](x, out, 5, 0)
    assert np.array_equal(out, x * 3)
