"""Methods and attributes that users declare."""

import pickle

import numpy as np
import pytest
from language.harness import line_of, numba_ptx, refusal, run
from oracle import assert_same, run_python

import numbajit as jit
from numbajit.compiler.numba_bridge.numba_cuda import NUMBA_ERRORS, extending
from numbajit.extending import overload_attribute, overload_method, types
from numbajit.primitives.overloads import USERS_MEMBERS


@pytest.fixture(autouse=True)
def declarations():
    @overload_method(types.Array, "inner", target="cuda")
    def _(a, b, scale=1):
        def inner(a, b, scale=1):
            total = 0
            for x, y in zip(a, b):
                total += x * y
            return total * scale

        return inner if a.ndim == 1 else None

    overload_attribute(types.Float, "squared")(lambda x: lambda x: x * x)
    overload_attribute(types.int8, "squared")(lambda x: lambda x: jit.int16(x) ** 2)
    overload_attribute(types.UniTuple, "last")(lambda items: lambda items: items[-1])
    yield
    USERS_MEMBERS.clear()


def test_they_are_chosen_by_the_owners_type(device):
    def kernel(out, x, small):
        out[0], out[1] = x[0].inner(x[1]), x[:, 0].inner(x[:, 1], scale=2)
        out[2], out[3], out[4] = x[1, 1].squared, small[0].squared, x.shape.last

    x = np.arange(6.0).reshape(2, 3)
    assert run(device, kernel, x, np.array([100], "int8"), size=5) == [14, 24, 16, 10_000, 3]


def test_they_work_in_every_kind_of_kernel(device):
    x = np.arange(5, dtype="float32")
    squared = jit.elementwise(lambda x: x.squared)
    weighted = jit.reduction("T x, raw T w -> T", post=lambda t: t.squared)(
        lambda x, w: x * w.inner(w)
    )

    @jit.kernel
    def in_place(x):
        x[jit.thread_id()] = x[jit.thread_id()].squared

    assert_same(squared(device.put(x)), x * x)
    assert_same(weighted(device.put(x), device.put(x)), np.array((x * x.dot(x)).sum() ** 2))
    assert_same(jit(lambda x: squared(x) + 1)(device.put(x)), x * x + 1)
    in_place(out := device.put(x))
    assert_same(out, x * x)


def test_a_new_declaration_takes_over(device):
    x = device.put(np.array([1.0, 2.0, 3.0]))
    squared = jit.elementwise(lambda x: x.squared)
    traced = jit(lambda x: squared(x) + 1)
    totals = jit.elementwise("T x, raw T w -> T")(lambda x, w: w.sum() + w.mean())
    before = squared(x), traced(x), totals(x, x)
    overload_attribute(types.Float, "squared")(lambda x: lambda x: -x)
    overload_method(types.Array, "sum")(lambda a: lambda a: 100)
    after = squared(x), traced(x), totals(x, x)
    assert [device.get(each)[2] for each in before + after] == [9, 10, 8, -3, -2, 102]


def test_an_edit_is_seen_by_the_disk_cache(tmp_path):
    script = """
    import numpy as np, numbajit as jit
    from numbajit.extending import overload_method, types

    overload_method(types.Float, "inner")(lambda x: lambda x: x * {factor})
    overload_method(types.Float, "outer")(lambda x: lambda x: x.inner() + 1)
    print(jit.elementwise(lambda x: x.outer())(np.ones(1))[0])
    """
    assert [run_python(script.format(factor=n), tmp_path) for n in (2, 3)] == ["3.0", "4.0"]


def test_a_pickled_kernel_carries_them():
    payload = pickle.dumps(jit.elementwise(lambda x: x.squared))
    USERS_MEMBERS.clear()
    assert pickle.loads(payload)(np.array([3.0])) == 9
    overload_attribute(types.Float, "squared")(lambda x: lambda x: -x)
    assert pickle.loads(payload)(np.array([3.0])) == -3


def test_mistakes(device):
    def of_a_matrix(out, x):
        x.inner(x)

    def misspelled(out, x):
        x.innerr(x)

    def too_few(out, x):
        x.inner()

    x = np.ones((2, 2))
    text = refusal(TypeError, run, device, of_a_matrix, x)
    assert "inner() does not work on" in text and f"line {line_of(of_a_matrix, 'x.inner')}" in text
    assert "'inner'?" in refusal(AttributeError, run, device, misspelled, x)
    assert "missing a required argument: 'b'" in refusal(TypeError, run, device, too_few, x)
    assert "cannot be replaced" in refusal(ValueError, overload_attribute, types.Array, "size")
    assert "such as types.Array" in refusal(TypeError, overload_method, np.ndarray, "total")
    overload_method(types.Array, "innerr")(lambda a, b: 5)
    assert "must return a Python function" in refusal(TypeError, run, device, misspelled, x)


def test_plain_numba_sees_them_only_through_our_device_functions(compiler):
    helper = jit.rawkernel(device=True)(lambda x: x[0].squared + x.mean())

    def direct(x):
        x[0] = x[0].squared

    def through(x):
        x[0] = helper(x)

    assert "mul" in numba_ptx(through, types.float32[::1])
    with pytest.raises(NUMBA_ERRORS, match="Unknown attribute 'squared'"):
        numba_ptx(direct, types.float32[::1])


def test_those_declared_with_numbas_own_api_work_too(device):
    @extending.overload_method(types.Array, "numbas_pick", target="cuda")
    def _pick(array, i):
        return lambda array, i: array[i] + 1

    @extending.overload_attribute(types.Array, "numbas_first", target="cuda")
    def _first(array):
        return lambda array: array[0]

    def kernel(out, x):
        out[0], out[1] = x.numbas_pick(2), x[1:].numbas_first

    assert run(device, kernel, np.array([5, 6, 7]), size=2) == [8, 6]
