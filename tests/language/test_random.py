"""Philox, and the distributions."""

import numpy as np
import pytest
from language.harness import BFLOAT16
from oracle import assert_same

import numbajit as jit
from numbajit.language.random import philox

# The known answers of philox4x32_10, published with D. E. Shaw Research's Random123:
# four words of counter, two of key, and four of result.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]
COUNT = 200_000


def test_the_published_vectors(device):
    @jit.rawkernel
    def answer(given, words, public):
        low, high, key = given[i := jit.thread_id(), 0], given[i, 1], given[i, 2]
        for column, word in enumerate(philox(key, low, high)):
            words[i, column] = word
        public[i, 0] = jit.random.bits(key, (low, high))
        public[i, 1] = jit.random.bits(int(jit.int64(key)), (low, high), jit.uint64)

    table = np.array([[int(word, 16) for word in row.split()] for row in KNOWN_ANSWERS], "uint32")
    words, public = device.zeros((3, 4), "uint32"), device.zeros((3, 2), "uint64")
    answer[1, 3](device.put(table.view("uint64")), words, public)
    assert_same(words, table[:, 6:])
    assert_same(public, np.stack([table[:, 6], table.view("uint64")[:, 3]], axis=1))


@jit.kernel(size=COUNT)
def draw(seed, words, uniforms, normals):
    i = jit.thread_id()
    for column, word in enumerate(philox(seed, i, 0)):
        words[i, column] = word
    uniforms[i] = jit.random.uniform(seed, i, uniforms.dtype)
    normals[i] = jit.random.normal(seed, i, dtype=normals.dtype)


def drawn(device, dtype):
    arrays = device.zeros((COUNT, 4), "uint32"), *(device.zeros(COUNT, dtype) for _ in range(2))
    draw(2026, *arrays)
    return [device.get(array) for array in arrays]


@pytest.mark.parametrize(
    ("dtype", "digits"), [("float64", 53), ("float32", 24), ("float16", 11), (BFLOAT16, 8)]
)
def test_the_distributions(device, dtype, digits):
    words, uniforms, normals = drawn(device, dtype)
    wide = "float64" if digits == 53 else "float32"
    first, second = (words.view("uint64") if digits == 53 else words).T[:2]
    bits = 8 * first.itemsize
    assert_same(uniforms, ((first >> bits - digits) * 2.0**-digits).astype(dtype))

    area = (first | 1).astype(wide).astype("longdouble") * 2.0**-bits
    angle = (second | 1).view(f"int{bits}").astype(wide).astype("longdouble") * 2.0 ** (1 - bits)
    expected = np.sqrt(-2 * np.log(area)) * np.sin(angle * np.arcsin(np.longdouble(1)))
    normals = normals.astype("float64")
    np.testing.assert_allclose(normals, expected.astype("float64"), 8 * 2.0**-digits, 1e-7)
    moments = [np.mean(normals**power) for power in (1, 2, 3, 4)]
    np.testing.assert_allclose(moments, [0, 1, 0, 3], atol=0.06)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_both_back_ends_give_the_same_bits(gpu, dtype):
    on_cpu = np.zeros((COUNT, 4), "uint32"), np.zeros(COUNT, dtype), np.zeros(COUNT, dtype)
    draw(2026, *on_cpu)
    for on_gpu, expected in zip(drawn(gpu, dtype), on_cpu):
        assert_same(on_gpu, expected)


def test_an_elementwise_function_draws_by_its_index(device):
    @jit.elementwise
    def noise(x, seed):
        counter = jit.index()
        return jit.random.uniform(seed, counter), jit.random.normal(seed, (counter, 0))

    _, uniforms, normals = drawn(device, "float32")
    results = noise(device.zeros((400, 500), bool), 2026)
    assert_same(results[0], uniforms.reshape(400, 500))
    assert_same(results[1], normals.reshape(400, 500))
