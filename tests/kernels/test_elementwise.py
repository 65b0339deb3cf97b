"""`elementwise`: types, shapes and outputs."""

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit


@jit.elementwise("T x, T y -> T")
def add(x, y):
    return x + y


@jit.elementwise("T x, T y -> T quotient, T remainder")
def divide(x, y):
    return x // y, x % y


def there(device, value):
    return device.put(value) if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.array([2**53 + 1, -3]), np.array([0.5, 0.25])),
        (np.array([200, 7], "uint8"), np.array([100, -9], "int8")),
        (np.array([True, False]), np.array([True, False])),
        (np.array([0.1, 3], "float16"), np.array([1000, 3], "int16")),
        (np.array([0.1, 3], "float32"), 0.1),
        (np.array([0.1, 3], "float32"), np.float64(0.1)),
        (np.array([0.1, 3], "float32"), np.array(0.1)),
        (np.array([0.1, 3], "float32"), 1j),
        (np.array([200, 7], "uint8"), 100),
        (np.array([1, 7], "uint64"), 2**63),
        (0.5, np.array([200, 7], "uint8")),
    ],
    ids=lambda value: f"{type(value).__name__}-{np.result_type(value)}",
)
def test_a_placeholder_promotes_as_in_numpy(device, x, y):
    assert_same(add(there(device, x), there(device, y)), x + y)


def test_inputs_are_cast_before_the_body_runs(device):
    square = jit.elementwise("T x, T y -> T")(lambda x, y: x * x + y)
    assert_same(square(device.put(np.uint8([200])), device.put([1])), [40001])


def test_named_dtypes_and_separate_placeholders(device):
    @jit.elementwise("float32 x, T n, bool keep -> float64 scaled, T, U negative")
    def several(x, n, keep):
        return x * keep, n + n, x < 0

    x, n = np.array([0.1, -0.2, 0.3]), np.array([100, 2, 3], "int8")
    scaled, doubled, negative = several(device.put(x), device.put(n), device.put([5, 256, 0]))
    assert_same(scaled, (x.astype("float32") * [True, True, False]).astype("float64"))
    assert_same(doubled, n + n)
    assert_same(negative, x < 0)


def test_without_a_signature_types_are_inferred(device):
    @jit.elementwise()
    def several(x, n, factor=0.5):
        return x * factor, n + n, n / 2, x > n, 1

    x, n = np.array([0.1, 200], "float32"), np.array([200, 3], "uint8")
    expected = x * 0.5, n + n, n / 2, x > n, np.ones(2, "int64")
    for results in (several(*map(device.put, (x, n))), several(*map(device.put, (x, n)), 0.5)):
        assert isinstance(results, tuple)
        for result, wanted in zip(results, expected, strict=True):
            assert_same(result, wanted)


def test_any_number_of_inputs(device):
    pick = jit.elementwise(lambda *columns: columns[0] - columns[-1])
    x = device.put([1, 2])
    assert_same(pick(x, 7, x * 3), [-2, -4])


@pytest.mark.parametrize(
    ("first", "second"),
    [((3, 1), (4,)), ((), (2, 3)), ((), ()), ((1, 1), ()), ((0,), (1,)), ((2, 0, 1), (3,))],
)
def test_broadcasting_with_0d_and_empty_arrays(device, first, second):
    x, y = (np.arange(1, np.prod(s) + 1, dtype="int32").reshape(s) for s in (first, second))
    result = add(device.put(x), device.put(y))
    assert type(result) is type(device.put(x))
    assert_same(result, x + y)


def test_adding_one_to_an_empty_array(device):
    empty = device.zeros(0, "int16")
    assert_same(add(empty, 1), np.zeros(0, "int16"))
    assert add(empty, 1, out=empty) is empty


def test_numbers_alone_give_a_0d_array():
    assert_same(add(2, 0.5), np.array(2.5))
    assert_same(add(np.float32(2), 1, size=3), np.full(3, 3, "float32"))


def test_raw_inputs_are_whole_arrays(scheduled):
    @jit.elementwise("int64 row, raw T table, T shift -> T")
    def look_up(row, table, shift):
        return table[row, -1] + table.shape[0] + shift

    rows, table = np.array([[2, 0], [1, 1]]), np.arange(12, dtype="int16").reshape(3, 4)
    result = look_up(scheduled.put(rows), scheduled.put(table), np.float32(0.5))
    assert_same(result, table[rows, -1] + 3 + np.float32(0.5))


def test_the_body_runs_once_for_each_element(scheduled):
    @jit.elementwise("T key, raw int32 counts -> T")
    def tally(key, counts):
        jit.atomic_add(counts, key, 1)
        return key

    keys = np.random.default_rng(0).integers(0, 7, 5004).astype("uint8")
    counts = scheduled.zeros(7, "int32")
    assert_same(tally(scheduled.view(keys, lambda a: a[1:]), counts), keys[1:])
    assert_same(counts, np.bincount(keys[1:]).astype("int32"))


def test_size_or_out_gives_the_shape(device):
    @jit.elementwise("raw T x -> T")
    def backwards(x):
        return x[-1 - jit.index()]

    x = device.put(np.arange(6))
    assert_same(backwards(x, size=4), [5, 4, 3, 2])
    assert_same(backwards(x, size=[2, 3]), [[5, 4, 3], [2, 1, 0]])
    assert_same(backwards(x, size=0), np.arange(0))
    assert_same(backwards(x, out=device.zeros(2, "int64")), [5, 4])


def test_index_counts_in_c_order_whatever_the_layout(scheduled):
    numbered = jit.elementwise(lambda x: x * 0 + jit.index())
    x = scheduled.view(np.zeros((5, 37), "int64"), lambda a: a[::-1].T)
    assert_same(numbered(x), np.arange(185).reshape(37, 5))


def test_results_follow_the_inputs_memory_order(device):
    x = np.arange(24, dtype="int32").reshape(2, 3, 4)
    turned = device.view(x, lambda a: a.transpose(2, 0, 1))
    assert add(turned, turned).strides == turned.strides
    assert add(turned, device.zeros((4, 2, 3), "int32")).flags.c_contiguous


def test_several_outputs_into_a_tuple(device):
    x = np.array([-9, 7])
    outs = device.zeros(2, "int64"), device.zeros(2, "float32")
    quotient, remainder = divide(device.put(x), 4, out=outs)
    assert quotient is outs[0] and remainder is outs[1]
    assert_same(quotient, x // 4)
    assert_same(remainder, (x % 4).astype("float32"))


def test_out_casts_the_result_and_never_affects_t(device):
    x, wide = device.put(np.uint8([200, 1])), device.zeros(2, "float64")
    assert add(x, x, out=wide) is wide
    assert_same(wide, [144.0, 2.0])
    assert add(x, x, out=(wide,)) is wide
    narrow = add(device.put([0.1, 1e-9]), 1.0, out=device.zeros(2, "float32"))
    assert_same(narrow, np.float32([1.1, 1]))


def test_inputs_broadcast_up_to_out(device):
    out = add(device.put([1, 2]), 1, out=device.zeros((3, 2), "int64"))
    assert_same(out, [[2, 3]] * 3)


def test_constexpr_inputs_with_defaults(device):
    @jit.elementwise
    def power(x, exponent: jit.Constexpr = 2):
        return x ** jit.const_expr(exponent)

    x, out = device.put([2, 3]), device.zeros(2, "int64")
    for _ in ("first", "warm"):
        assert_same(power(x, out=out), [4, 9])
        assert_same(power(x, 3, out=out), [8, 27])
    typed = jit.elementwise("T x -> T")(power.__wrapped__)
    assert_same(typed(x, out=out), [4, 9])


def test_functions_and_none_need_no_annotation(device):
    apply = jit.elementwise(lambda x, f: x if f is None else f(x))
    x = device.put([4.0, 9.0])
    assert_same(apply(x, jit.sqrt), [2.0, 3.0])
    assert_same(apply(x, None), [4.0, 9.0])


def test_a_kernel_calls_it_on_numbers_with_its_casts(device):
    plain = jit.elementwise(lambda x, by=3: x * by)

    @jit.rawkernel
    def use(x, out):
        out[0] = add(x[0], 100)
        out[1] = add(x[0], 0.5)
        out[2], out[3] = divide(x[0], 7)
        out[4] = plain(2, by=x[0] // 100)

    out = device.zeros(5, "float64")
    use[1, 1](device.put(np.uint8([200])), out)
    assert_same(out, [44, 200.5, 28, 4, 4])


def test_one_elementwise_function_calls_another(device):
    twice = jit.elementwise(lambda x: add(x, x) + 1)
    assert_same(twice(device.put([1, 2])), [3, 5])


@pytest.mark.parametrize(
    "use", [jit.thread_id, jit.blockDim, jit.syncwarp, lambda: jit.shared_memory(1, int)]
)
def test_the_function_cannot_see_the_threads(device, use):
    def same(x):
        use()
        return x

    for kernel in (jit.elementwise(same), jit.reduction(post=same)(lambda x: x)):
        with pytest.raises(TypeError, match=r"choose their own threads.*jit\.index\(\)"):
            kernel(device.put([1, 2]))


def test_inputs_go_by_position():
    with pytest.raises(jit.Error, match=r"add got y=, .* by position"):
        add(np.ones(2), y=1)


def test_a_named_stream(gpu):
    x, stream = gpu.put([1, 2]), gpu.cupy.cuda.Stream()
    result = add(x, 1, stream=stream)
    add(result, 1, out=result, stream=stream)
    stream.synchronize()
    assert_same(result, [3, 4])


def test_more_elements_than_int32_counts(gpu):
    x = gpu.cupy.ones(2**31 + 5, "uint8")
    x[-1] = 7
    result = jit.elementwise(lambda x: x + (jit.index() >= 2**31))(x)
    assert_same(result[-7:], np.uint8([1, 1, 2, 2, 2, 2, 8]))
    assert int(result.sum(dtype="int64")) == x.size + 11
