"""`reduction`: axes, operators, identities and accumulators."""

import operator

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit

CUBE = np.arange(1, 25).reshape(2, 3, 4)


def same(x):
    return x


total = jit.reduction(same)
largest = jit.reduction(op="max")(same)


def first_largest(a, b):
    return a if a[0] > b[0] or (a[0] == b[0] and a[1] < b[1]) else b


@pytest.mark.parametrize("axis", [None, 0, -1, np.int64(1), (0, 2), (-1, 0), [1, 2], (), (2, 0, 1)])
def test_axes_and_keepdims(device, axis):
    numpys = tuple(axis) if isinstance(axis, list) else axis
    for keepdims in (False, True):
        result = total(device.put(CUBE), axis=axis, keepdims=keepdims)
        assert_same(result, CUBE.sum(numpys, keepdims=keepdims))


def test_a_full_reduction_is_a_0d_array(device):
    for x in (device.put(CUBE), device.put(5)):
        assert type(total(x)) is type(x)
        assert_same(total(x), device.get(x).sum())


@pytest.mark.parametrize(
    ("op", "x"),
    [
        ("sum", np.array([True, True, False])),
        ("sum", np.full(9, 200, "uint8")),
        ("sum", np.array([1 + 2j, -3j], "complex64")),
        ("prod", np.array([100, -100, 100], "int8")),
        ("prod", np.array([1.5, -2, 4], "float32")),
        ("min", np.array([2**64 - 1, 2**64 - 2], "uint64")),
        ("min", np.array([True, True])),
        ("max", np.array([-128, -128], "int8")),
        ("max", np.array([-np.inf, -np.inf], "float16")),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_named_ops_have_numpys_types(device, op, x):
    assert_same(jit.reduction(op=op)(same)(device.put(x)), getattr(np, op)(x))


@pytest.mark.parametrize("op", ["min", "max"])
def test_nan_wins_wherever_it_is(scheduled, op):
    x = np.arange(4 * 3001, dtype="float32").reshape(4, 3001)
    x[0, 0] = x[1, 1500] = x[2, -1] = np.nan
    result = jit.reduction(op=op)(same)(scheduled.put(x), axis=1)
    assert_same(result, getattr(np, op)(x, axis=1))


@pytest.mark.parametrize(
    ("op", "ufunc"),
    [(lambda a, b: a ^ b, np.bitwise_xor), (operator.or_, np.bitwise_or), (np.minimum, np.minimum)],
)
def test_a_function_as_op(device, op, ufunc):
    x = np.random.default_rng(0).integers(1, 100, 1001).astype("uint8")
    assert_same(jit.reduction(op=op)(same)(device.put(x)), ufunc.reduce(x))


def test_an_op_may_widen_its_values(device):
    length = jit.reduction(op=lambda a, b: jit.sqrt(a * a + b * b))(same)
    assert_same(length(device.put([3, 4, 12])), 13.0, ulps=2)


def test_a_function_of_two_parameters_is_the_combiner(scheduled):
    @jit.reduction("T x -> T")
    def furthest(a, b):
        return a if abs(a) > abs(b) else b

    assert_same(furthest(scheduled.put([[3, -9, 4], [-1, 0, 2]]), axis=1), [-9, 2])


def test_a_second_parameter_with_a_default_does_not_make_a_combiner(device):
    assert_same(jit.reduction("T x -> T")(lambda x, by=2: x * by)(device.put([1, 2])), 6)


def test_inputs_broadcast_and_may_be_raw_or_numbers(device):
    @jit.reduction("int64 key, T weight, raw T table, T shift -> T")
    def score(key, weight, table, shift):
        return table[key] * weight + shift

    keys, weights, table = np.array([[0], [2]]), np.float32([1, 2, 3]), np.float32([5, 6, 7])
    result = score(*map(device.put, (keys, weights, table)), 0.5, axis=-1)
    assert_same(result, (table[keys] * weights + 0.5).sum(-1))


def test_post_takes_each_final_value_once(scheduled):
    after = jit.reduction(post=lambda sum_: sum_ / 2 + 1)(same)
    x = np.ones((2, 400_001), "int32")
    assert_same(after(scheduled.put(x), axis=1), x.sum(1) / 2 + 1)


def test_an_argmax_counts_along_the_reduced_axes(device):
    @jit.reduction("T x -> int64", op=first_largest, post=lambda best: best[1])
    def argmax(x):
        return x, jit.index()

    x = np.random.default_rng(0).integers(0, 5, (6, 7, 8)).astype("float32")
    assert_same(argmax(device.put(x)), x.argmax())
    assert_same(argmax(device.put(x), axis=1), x.argmax(1))
    assert_same(argmax(device.put(x), axis=(2, 0)), x.transpose(1, 0, 2).reshape(7, -1).argmax(1))


def test_named_ops_treat_each_item_of_a_tuple(device):
    x = np.array([[1, 5, 3], [4, -2, 1]], "int16")
    mean = jit.reduction(post=lambda sums: sums[0] / sums[1])(lambda x: (x, 1))
    assert_same(mean(device.put(x), axis=1), x.mean(1))
    outs = device.zeros(2, "int16"), device.zeros(2, "float32")
    high, low = jit.reduction(op="max")(lambda x: (x, -x))(device.put(x), axis=1, out=outs)
    assert high is outs[0] and low is outs[1]
    assert_same(high, x.max(1))
    assert_same(low, -x.min(1).astype("float32"))


def test_an_integer_sum_stays_exact_when_post_reorders_a_tuple(device):
    @jit.reduction("T x -> float64, int64", post=lambda sums: (sums[1], sums[0]))
    def sums(x):
        return x, 0.5

    halves, exact = sums(device.put([2**60, 1]))
    assert_same(halves, 1.0)
    assert_same(exact, 2**60 + 1)


@pytest.mark.parametrize(
    ("reduce", "x", "expected"),
    [
        (jit.reduction("T x -> T")(same), np.uint8([200, 100]), np.uint8(44)),
        (jit.reduction("T x -> float64")(same), np.float32([2**24, 1]), 2.0**24 + 1),
        (jit.reduction("T x -> float64", op="prod")(same), np.array([2**40] * 2), 2.0**80),
        (jit.reduction("T x -> T")(lambda x: x > 0), np.float32([1, 2, -1]), np.float32(2)),
        (jit.reduction("T x -> int64")(lambda a, b: a + b), np.int32([2**30] * 4), 2**32),
        (jit.reduction("T x -> T", op=operator.or_)(lambda x: x > 1), np.array([1.0, 2.0]), 1.0),
        (total, np.ones(5000, "float16"), np.float16(5000)),
        (jit.reduction(post=lambda s: s / 400)(same), np.full(400, 1e3, "f2"), np.float16(1000)),
    ],
)
def test_accumulation_types(device, reduce, x, expected):
    assert_same(reduce(device.put(x)), expected)


def test_out(device):
    out = device.zeros((), "float64")
    assert total(device.put(np.int32([2, 3])), out=out) is out
    assert_same(out, 5.0)
    typed = jit.reduction("T x -> T")(same)
    assert_same(typed(device.put(np.uint8([200, 100])), out=out), 44.0)
    kept = total(device.put(CUBE), axis=1, keepdims=True, out=device.zeros((2, 1, 4), "int64"))
    assert_same(kept, CUBE.sum(1, keepdims=True))


def test_without_a_signature_a_wider_out_widens_the_sum(device):
    x = np.full(400, 1000, "float16")
    result = total(device.put(x), out=device.zeros((), "float32"))
    assert_same(result, np.sum(x, out=np.zeros((), "float32")))


def test_empty_reductions(device):
    empty = np.zeros((0, 3), "int32")
    x = device.put(empty)
    assert_same(total(x, axis=0), empty.sum(0))
    assert_same(jit.reduction(op="prod")(same)(x, keepdims=True), empty.prod(keepdims=True))
    assert_same(largest(x, axis=1), empty.max(1))
    with pytest.raises(ValueError, match=r"no identity.*Give it identity="):
        largest(x, axis=0)
    with_identity = jit.reduction(identity=-np.inf, op="max")(same)
    assert_same(with_identity(x), np.int32(np.iinfo("int32").min))


@pytest.mark.parametrize("op", [sum, np.max, np.prod])
def test_a_function_of_arrays_is_no_op(op):
    with pytest.raises(TypeError, match=f"Write op='{op.__name__}'"):
        jit.reduction(op=op)(same)


def test_an_identity_is_used_only_for_empty_reductions(device):
    argmax = jit.reduction(identity=(100, -1), op=first_largest, post=lambda best: best[1])(
        lambda x: (x, jit.index())
    )
    assert_same(argmax(device.put([3, 9, 4])), 1)
    assert_same(argmax(device.zeros((2, 0), "int64"), axis=1), [-1, -1])


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_long_float32_sums_are_accurate_and_repeatable(scheduled, axis):
    x = np.random.default_rng(0).random((3, 700_001), "float32") + np.float32(1)
    x = x.T.copy() if axis == 0 else x
    reduce, there = jit.reduction(same), scheduled.put(x)
    results = [scheduled.get(reduce(there, axis=axis)) for _ in range(3)]
    assert_same(results[0], x.sum(axis, dtype="float64").astype("float32"), ulps=16)
    assert len({result.tobytes() for result in results}) == 1


def test_a_float32_sum_does_not_stall_at_2_to_the_24(device):
    library = device.cupy if device.is_gpu else np
    tenths = library.broadcast_to(device.put(np.float32(0.1)), (1 << 27,))
    assert_same(total(tenths), np.float32(0.1) * (1 << 27), ulps=64)


def test_four_ones_a_gibibyte_apart(device):
    spaced = (device.cupy if device.is_gpu else np).zeros(3 * 2**30 + 1, "uint8")[:: 2**30]
    spaced[:] = 1
    assert_same(total(spaced), np.uint64(4))
    assert_same(
        jit.elementwise(lambda x: x + x)(spaced, out=spaced[::-1]).copy(), np.uint8([2] * 4)
    )


def test_more_elements_than_int32_counts(gpu):
    x = gpu.cupy.ones(2**31 + 5, "uint8")
    assert_same(total(x), np.uint64(2147483653))
    x[-2] = 7
    argmax = jit.reduction(op=first_largest, post=lambda best: best[1])(lambda x: (x, jit.index()))
    assert_same(argmax(x), 2**31 + 3)
