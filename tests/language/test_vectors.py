"""Arithmetic on slices, and NumPy's functions of arrays, give what the plain function gives."""

import numpy as np
import pytest
from language.harness import assert_like_numpy, define, refusal

import numbajit as jit


def numbers(*shape, dtype="float64"):
    """Small whole numbers, on which no rounding differs."""
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(dtype)


def bump(vector):
    vector += 1


def body(source, parameters="p, q, n"):
    lines = "".join(f"\n    {line}" for line in source.strip().splitlines())
    return define(f"def kernel({parameters}):{lines}", TABLE=np.array([2.0, -1, 4]), bump=bump)


SMALL = {
    "unpacking": """
x, y, z = p[n]
q[n] = z, x, y
q[0, :2] = [y, 1]
(a, b, c), _ = p[:2]
q[1] = np.array([a, b, c]) * 2
q[2:4] = tuple(p[3])
""",
    "filling": "q[:] = 0\nq[1:, 1] = n\np[n].fill(7)\np[..., -1] = q[1, 1]\nq[0] += 1",
    "arithmetic": """
d = p[n] - q[0]
d *= 2
d[n - 1] = 5
d[1:] = 3, -d[0]
q[1] += d * TABLE + abs(-d) / 4 - (1, 2, 3)
q[2] = np.where(d > 0, d, np.maximum(p[0], 1)) ** 2
q[3] = d[::-1] + d.sum() + len(d)
""",
    "loops": """
total, v = np.zeros(3), p[0].copy()
for row in q[:n]:
    total += row
    v = v + total if row[0] > 0 else v - 1
    for k in range(n):
        total[k] += 1
p[0], p[1] = total, v
p[2] = sum(q[:3], np.ones(3)) + max(v) + np.full(3, 2)
""",
    "products": """
q[0] = np.cross(p[0], p[n])
q[1] = np.dot(p[0], p[1]), p[2] @ TABLE, p[3].dot(p[3] - 1)
m = p[:3]
q[2] = m @ p[n] + np.dot(p[n], m)
p[:3] = (m @ m.T + 1).T
q[3, 0] = round(np.linalg.norm(q[0] - p[4]) ** 2)
q[3, 1] = np.vdot(p[0] * 1j + 1, p[1]).imag + np.vdot(p[0], (1, 2, 3))
q[:2] += np.outer(p[4, :2], p[n])
""",
    "overlap": """
p[1:] = p[:-1]
p[n] = p[n, ::-1]
q[:3] = q[:3].T
q[1:-1, 0] = q[:-2, 0] + q[2:, 0]
q[:] += q[0]
p[0], p[1] = p[1], p[0]
""",
    "reductions": """
d = p - q
q[0] = d.argmin(), np.argmax(d[n]), p[:, 1].argmax()
q[1] = d.min(), np.sum(p * p), (d > 0).any() + np.prod(np.asarray(d[0]))
q[2] = d.reshape(3, -1)[1, :3] + p.T.flatten()[:3] + d[n].astype(np.int8)
""",
    "a window": "q[0] = p.ravel()[n : n + 3] * 2\nx, y = p.ravel()[n : n + 2]\nq[1, 0] = x - y",
}


@pytest.mark.parametrize("case", SMALL)
def test_small_vectors(device, case):
    assert_like_numpy(device, body(SMALL[case]), numbers(5, 3), numbers(3, 5, 3)[0], 2, check=True)


LONG = {
    "rows": """
q[0] = p[0] * 2 + np.abs(p[n]) - p[1, :1]
q[1] += p[2]
q[2:] = p[2:] * p[0] + p[2:, :1]
d = p[0] - p[1]
q[0, :3] = np.dot(d, d), (d * d).sum(), np.argmax(d) + d[-1]
""",
    "overlap": """
p[0, n:] = p[0, :-n]
p[1, :-n] += p[1, n:]
q[1:] = q[:-1]
q[0, ::2] = q[0, 1::2]
r = p[2, ::-1]
r[1:] = r[:-1] * 2
""",
}


@pytest.mark.parametrize("case", LONG)
def test_long_slices(device, case):
    assert_like_numpy(device, body(LONG[case]), numbers(4, 100), numbers(2, 4, 100)[0], 2)


def test_types_are_numpys(device):
    def mixed(out, f, i):
        results = f * 0.5, i + 1, i / 2, f + i, f * (1, 2, 3), i > 0, np.cross(f, f)
        for position, result in enumerate((*results, np.dot(i, i), np.array((1, 2.5)))):
            out[position] = result.dtype.itemsize

    assert_like_numpy(device, mixed, np.zeros(9), numbers(3, dtype="f4"), numbers(3, dtype="i2"))


def test_small_vectors_stay_in_registers_and_cannot_raise(compiler):
    @jit.rawkernel
    def forces(p, f):
        i, total = jit.thread_id(), np.zeros(3, p.dtype)
        for other in p:
            d = other - p[i]
            total += d * jit.rsqrt(np.dot(d, d) + 1e-6) ** 3
        f[i] = np.cross(total, f[i])

    compiled = forces.compile(*np.zeros((2, 500, 3), "float32"), arch="sm_90")
    assert compiled.local_bytes == 0 and "atom" not in compiled.ptx and ".f64" not in compiled.ptx


def test_only_the_extents_that_are_needed_become_constants(device, builds, empty_cache):
    def double(p):
        p[jit.thread_id()] *= 2

    kernel = jit.rawkernel(double)
    for shape in ((5, 3), (7, 3), (7, 4), (2, 100), (3, 101)):
        kernel[1, shape[0]](p := device.put(numbers(*shape)))
        np.testing.assert_array_equal(device.get(p), numbers(*shape) * 2)
    asked = [(), ((1, 3),), ((1, 4),), ((1, None),)]
    assert [request.arguments[0].extents for request in builds] == asked
    jit.rawkernel(double)[1, 5](device.put(numbers(5, 3)))
    assert len(builds) == len(asked)


@pytest.mark.parametrize("mode", ["numpy", "cuda"])
def test_reshaping_and_parts_are_views(device, mode):
    def views(p, z, n):
        p.reshape(-1)[7], p.ravel()[n] = 50, 60
        p.reshape((n, -1))[1, 2] = p[1].reshape(2, 2, -1)[1, 0, 1]
        np.reshape(p[0, 0, ::2], (1, 2))[0, 1] = p.imag[0, 0, 0] + p.real[0, 1, 0]
        z.real[1], z.imag[::2] = z.imag[3], 5
        z[2:].real = (z[:2] * z[:2].conj()).real
        shared = z[:4].reshape(2, 2).T
        shared[0, 1] += 1j

    assert_like_numpy(device, views, numbers(2, 3, 4), numbers(4) * (1 + 2j), 3, mode=mode)


def test_ravel_of_a_whole_array_cannot_raise(compiler):
    @jit.rawkernel
    def flat(p):
        p.ravel()[jit.thread_id()] = p.reshape(p.shape[0], -1)[0, 0]

    assert "atom" not in flat.compile(np.zeros((3, 4, 5)), arch="sm_90").ptx


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_searching(device, dtype):
    def search(out, table, values, keys):
        for i, key in enumerate(keys):
            out[0, i], out[1, i] = (
                np.searchsorted(table, key),
                table.searchsorted(key, side="right"),
            )
            out[2, i] = np.interp(key, table[:-1], values)
            out[3, i] = np.interp(key, (-2, 0.5, 3), (1, 7, 4), left=-1, right=50)
            out[4, i] = keys[i:].argmax() + 100 * keys[i:].argmin()
        out[5, :3] = np.searchsorted(table, keys[:3])

    table, values = np.sort(numbers(12)).astype(dtype), numbers(11)
    keys, values[4] = np.r_[np.arange(-11, 11, 0.75), np.nan, 3, np.nan, np.inf, -np.inf], np.inf
    table[-1] = np.nan if dtype != "int16" else 99
    assert_like_numpy(device, search, np.zeros((6, len(keys))), table, values, keys, rtol=1e-14)


@pytest.mark.parametrize(
    ("source", "kind", "words"),
    [
        ("x, y = p[0]", ValueError, "unpack 3 items into 2"),
        ("x, y = q[0]", ValueError, "unpack 100 items into 2"),
        ("p[0] = 1, 2", ValueError, "(3,) and (2,)"),
        ("q[0] = q[1, n:]", ValueError, "100 and 98"),
        ("p[0, 0] = p[0] * 2", TypeError, "index the array"),
        ("p[0, 0] = np.dot(q[0], q[1, n:])", ValueError, "100 and 98"),
        ("q[0] = q[0, ::-1]", ValueError, "overlap"),
        ("d = q[0] + 1\nq[0] = 0\nq[1] = d", ValueError, "source changes"),
        ("q[0], q[1] = q[1] + 0, q[0] + 0", ValueError, "source changes"),
        ("d = p[0] + 1\ne = d\nd += 1\np[0] = e", TypeError, "both hold"),
        ("d = p[0] + 1\ne = d[:2]\nd[0] = 1\np[0, :2] = e", TypeError, "both hold"),
        ("d = p[0] + 1\ne = d if n else -d\ne *= 2\np[0] = d", TypeError, "both hold"),
        ("d = p[:2] + 1\ne = d.ravel()\nd += 1\np[0] = e[:3]", TypeError, "both hold"),
        ("d = p[:2] + 1\ne = d.T.real\nd += 1\np[0, :2] = e[0]", TypeError, "both hold"),
        ("d = p[0] + 1\nbump(d)\np[0] = (lambda: d)()", TypeError, "both hold"),
        ("d = p[0] + 1\nd.fill(0)", TypeError, "x[:] = value"),
        ("d = p[0]\nif n: d = d + 1\np[1] = d", TypeError, ".copy()"),
        ("d = p[0].astype(int)\nd += 0.5", TypeError, "Cannot cast"),
        ("if p[0] > 0: pass", ValueError, ".any()"),
        ("p.T.ravel()[0] = 1", ValueError, "without a copy"),
        ("p.reshape(n, -1)[0] = 1", ValueError, "Cannot reshape"),
        ("p.imag[0, 0] = 1", ValueError, "Cannot write"),
        ("p[0, 0] = np.zeros(n)[0]", ValueError, "local_memory"),
    ],
)
def test_refusals(device, source, kind, words):
    launch = jit.rawkernel(body(source))[1, 1]
    assert words in refusal(
        kind, launch, device.zeros((5, 3), "f8"), device.zeros((2, 100), "f8"), 2
    )
