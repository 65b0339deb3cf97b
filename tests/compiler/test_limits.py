"""Long, deep and large programs: they compile, or the error names the limit."""

import numpy as np
import pytest

import numbajit as jit
from numbajit.compiler.numba_bridge.numba_cuda import cuda


def defined(*lines, **names):
    exec("\n".join(lines), names)
    return names["f"]


def nested(depth):
    helpers = (f"def h{n + 1}(v): return h{n}(v) + 1" for n in range(depth - 1))
    return defined("def h0(v): return v", *helpers, f"f = h{depth - 1}")


def test_a_thousand_early_returns(device):
    f = defined("def f(v):", *(f" if v == {n}: return {n * n}" for n in range(1000)), " return -1")
    x, out = device.put([0, 7, 999, 1000]), device.zeros(4, "int64")

    @jit.rawkernel
    def kernel(x, out):
        out[jit.thread_id()] = f(x[jit.thread_id()])

    kernel[1, 4](x, out)
    assert device.get(out).tolist() == [f(v) for v in (0, 7, 999, 1000)]


def test_calls_nest_as_deep_as_the_limit():
    assert jit.elementwise(nested(48))(np.arange(2)).tolist() == [47, 48]


@pytest.mark.parametrize("depth", [49, 300])
def test_deeper_calls_name_the_limit(depth):
    with pytest.raises(jit.Error, match="at most 48 deep") as raised:
        jit.elementwise(nested(depth))(np.arange(2))
    assert "recurse" not in str(raised.value)


@pytest.mark.parametrize("megabytes", [(32, 1), (9, 9)])
def test_tables_past_their_limit_are_refused(megabytes):
    first, second = (np.full(size << 20, n, "uint8") for n, size in enumerate(megabytes))
    with pytest.raises(jit.Error, match=r"(?s)limit is 16777216.*first\[i\]"):
        jit.elementwise(lambda i: first[i] + second[i])(np.arange(2))


def test_a_strided_table_that_is_read_twice(device):
    table = np.arange(24).reshape(4, 6).T[::-2]
    result = jit.elementwise(lambda i: table[i, 1] * table[1, i])(device.put([0, 1, 2]))
    assert np.array_equal(device.get(result), table[:, 1] * table[1, :3])


def test_a_libdevice_function_gives_its_value(device):
    from numba.cuda import libdevice

    def larger(x):
        return 1 if libdevice.fabsf(x) > 2 and libdevice.floorf(x) else 0

    x = np.array([0.5, -3, 4], "float32")
    assert device.get(jit.elementwise(larger)(device.put(x))).tolist() == [0, 1, 1]


def test_a_libdevice_function_that_the_cpu_lacks_is_refused():
    with pytest.raises(jit.Error, match="only on a GPU"):
        jit.elementwise(lambda x: 1 if cuda.libdevice.byte_perm(x, x, x) else 0)(np.ones(2, "i4"))


@pytest.mark.parametrize("body", ["pass", "...", "'Is it?'"])
@pytest.mark.parametrize("use", ["1 if stub(x) else 0", "not stub(x)", "stub(x) or 2"])
def test_an_empty_function_is_no_condition(body, use):
    f = defined(f"def stub(x): {body}", f"def f(x): return {use}")
    with pytest.raises(jit.Error, match=r"stub\(\) has an empty body"):
        jit.elementwise(f)(np.ones(2))


def test_an_empty_function_may_be_called():
    f = defined("def hook(x): pass", "def f(x):", " hook(x)", " return x + (hook(x) is None)")
    assert jit.elementwise(f)(np.ones(2)).tolist() == [2, 2]


def test_a_function_that_says_return_none_is_false():
    def hook(x):
        return None

    assert jit.elementwise(lambda x: x + 1 if hook(x) else x)(np.ones(2)).tolist() == [1, 1]


def test_the_shape_of_a_table_of_any_size_can_be_read():
    image = np.ones((2000, 2000))
    assert jit.elementwise(lambda x: x / image.shape[1])(np.full(1, 4000.0)).tolist() == [2]
