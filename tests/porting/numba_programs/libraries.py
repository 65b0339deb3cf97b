"""Random numbers, reductions, ufuncs, libdevice, half precision and records."""

import importlib
import math

import numpy as np
from numba import float32, float64, int64
from porting.numba_programs.data import blocks, floats, integers


def _numbas_generator():
    """Numba's generator also runs on the host, where it is the oracle."""
    return importlib.import_module("numba.cuda.random")


def random_numbers(cuda, large):
    random = importlib.import_module(f"{cuda.__name__}.random")
    uniform, normal = random.xoroshiro128p_uniform_float32, random.xoroshiro128p_normal_float64

    @cuda.jit
    def sample(states, hits, walks):
        i = cuda.grid(1)
        inside, position = 0, 0.0
        for _ in range(20):
            inside += uniform(states, i) ** 2 + uniform(states, i) ** 2 <= 1.0
            position += normal(states, i)
        hits[i], walks[i] = inside, position

    def expected():
        oracle = _numbas_generator()
        states, hits, walks = (
            np.empty(n, oracle.xoroshiro128p_dtype),
            np.zeros(n, "i4"),
            np.zeros(n),
        )
        oracle.init_xoroshiro128p_states_cpu(states, 2024, 3)
        for i, _ in np.ndindex(n, 20):
            x, y = (np.float32(oracle.xoroshiro128p_uniform_float32(states, i)) for _ in "xy")
            hits[i] += x * x + y * y <= 1
            walks[i] += oracle.xoroshiro128p_normal_float64(states, i)
        return [hits, walks.astype(np.float32), states["s0"]]

    n = 1 << 16 if large else 96
    states = random.create_xoroshiro128p_states(n, seed=2024, subsequence_start=3)
    hits, walks = cuda.device_array(n, np.int32), cuda.device_array(n, np.float32)
    sample[n // 32, 32](states, hits, walks)
    return [hits.copy_to_host(), walks.copy_to_host(), states.copy_to_host()["s0"]], expected


def reductions(cuda, large):
    @cuda.reduce
    def total(a, b):
        return a + b

    n = 1 << 23 if large else 1234
    x, counts, out = floats(n, np.float64), integers(100, n), cuda.device_array(1, np.int32)
    summed = total(cuda.to_device(x), init=5)
    largest = cuda.reduce(lambda a, b: max(a, b))
    largest(cuda.to_device(counts), size=20, res=out, init=-1)
    return [summed, out[0]], lambda: [x.sum() + 5, counts[:20].max()]


def ufuncs(cuda, large):
    @cuda.jit(device=True)
    def bell(x):
        return math.exp(-x * x / 2)

    @cuda.vectorize(["float32(float32, float32)", float64(float64, float64)], target="cuda")
    def density(x, mean):
        return bell(x - mean) / math.sqrt(2 * math.pi)

    @cuda.vectorize([int64(int64, int64)], target="cuda")
    def add(a, b):
        return a + b

    def expected():
        cases = (x, np.float32(0.5)), (column, row)
        bells = [np.exp(-((a - b) ** 2) / 2) / math.sqrt(2 * math.pi) for a, b in cases]
        return [*bells, counts.sum()]

    x, counts = floats(1 << 23 if large else 500), integers(100, 77, np.int64)
    column, row = floats((5, 1), np.float64), floats((1, 7), np.float64, 1)
    out = cuda.device_array_like(x)
    density(cuda.to_device(x), 0.5, out=out)
    return [out.copy_to_host(), density(column, row), add.reduce(cuda.to_device(counts))], expected


def generalized_ufuncs(cuda, large):
    @cuda.guvectorize([(float32[:, :], float32[:], float32[:])], "(m,n),(n)->(m)", target="cuda")
    def apply(matrix, vector, out):
        for i in range(matrix.shape[0]):
            out[i] = 0
            for j in range(matrix.shape[1]):
                out[i] += matrix[i, j] * vector[j]

    @cuda.guvectorize("void(f4[:], f4, f4[:], i4[:])", "(n),()->(),()", target="cuda")
    def above(row, limit, total, count):
        total[0], count[0] = 0, 0
        for value in row:
            if value > limit:
                total[0] += value
                count[0] += 1

    def expected():
        kept = vectors > 0.5
        return [matrices @ vector, (vectors * kept).sum(-1), kept.sum(-1, np.int32)]

    n = 1 << 19 if large else 45
    matrices, vector, vectors = floats((n, 3, 4)), floats(4), floats((2, n, 6))
    applied = apply(cuda.to_device(matrices), cuda.to_device(vector))
    return [applied.copy_to_host(), *above(vectors, np.float32(0.5))], expected


def libdevice_functions(cuda, large):
    libdevice = importlib.import_module(f"{cuda.__name__}.libdevice")

    @cuda.jit
    def evaluate(x, out):
        i = cuda.grid(1)
        if i < x.size:
            sine, cosine = libdevice.sincosf(x[i])
            out[0, i] = sine - cosine
            out[1, i] = libdevice.rsqrtf(x[i] + 1)
            out[2, i] = libdevice.exp10(x[i])

    x = floats(1 << 22 if large else 100)
    out = cuda.device_array((3, x.size), np.float32)
    evaluate[blocks(x.size, 128), 128](cuda.to_device(x), out)
    return [out.copy_to_host()], lambda: [np.array([np.sin(x) - np.cos(x), (x + 1) ** -0.5, 10**x])]


def half_precision(cuda, large):
    importlib.import_module(f"{cuda.__name__}.fp16")

    @cuda.jit
    def combine(x, y, out):
        i = cuda.grid(1)
        if i < x.size:
            out[i] = cuda.fp16.hmax(cuda.fp16.hfma(x[i], y[i], x[i]), y[i])

    def expected():
        return [np.maximum((x.astype(np.float64) * y + x).astype(np.float16), y)]

    x, y = (floats(1 << 23 if large else 200, seed=seed).astype(np.float16) for seed in (0, 1))
    out = cuda.device_array_like(x)
    combine[blocks(x.size, 256), 256](cuda.to_device(x), cuda.to_device(y), out)
    return [out.copy_to_host()], expected


def particles_as_records(cuda, large):
    @cuda.jit
    def move(particles, step):
        i = cuda.grid(1)
        if i < particles.size:
            particle = particles[i]
            particle.x += step * particle.speed
            if particle["x"] > 1:
                particle.bounces += 1

    def expected():
        moved = (start["x"] + 0.25 * start["speed"].astype(np.float64)).astype(np.float32)
        return [moved, (moved > 1).astype(np.int32)]

    n = 1 << 22 if large else 120
    start = np.zeros(n, [("x", "f4"), ("speed", "f4"), ("bounces", "i4")])
    start["x"], start["speed"] = floats((2, n))
    particles = cuda.to_device(start)
    move[blocks(n, 128), 128](particles, 0.25)
    found = particles.copy_to_host()
    return [found["x"], found["bounces"]], expected
