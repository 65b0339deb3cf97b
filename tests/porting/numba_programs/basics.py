"""Writing and launching kernels, device functions, signatures, and Numba's types."""

import cmath
import math

import numpy as np
from numba import float32, float64, int32, njit, uint8, void
from porting.numba_programs.data import blocks, floats, integers


def add_host_arrays(cuda, large):
    @cuda.jit
    def add(a, b, out):
        i = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
        if i < out.size:
            out[i] = a[i] + b[i]

    n = 1 << 22 if large else 1001
    a, b, out = floats(n), floats(n, seed=1), np.zeros(n, np.float32)
    add[blocks(n, 256), 256](a, b, out)
    return [out], lambda: [a + b]


def saxpy_with_a_signature(cuda, large):
    @cuda.jit(void(float32, float32[::1], float32[::1], float64[:]))
    def saxpy(alpha, x, y, seen):
        for i in range(cuda.grid(1), x.shape[0], cuda.gridsize(1)):
            y[i] = alpha * x[i] + y[i]
        if cuda.grid(1) == 0:
            seen[0] = alpha

    n = 1 << 23 if large else 777
    x, y, seen = floats(n), floats(n, seed=1), cuda.device_array(1)
    on_device = cuda.to_device(y)
    saxpy[2048 if large else 3, 128](0.1, cuda.to_device(x), on_device, seen)
    is_narrowed = seen[0] == float(np.float32(0.1))
    return [on_device.copy_to_host(), is_narrowed], lambda: [np.float32(0.1) * x + y, True]


def blur_bytes(cuda, large):
    @cuda.jit
    def blur(image, out):
        x, y = cuda.grid(2)
        if y < out.shape[0] and x < out.shape[1]:
            total = 0
            for row in range(3):
                total += image[y + row, x] + image[y + row, x + 1] + image[y + row, x + 2]
            out[y, x] = total // 9

    rows, columns = (2050, 2050) if large else (21, 37)
    image = integers(256, (rows, columns), np.uint8)
    out = cuda.device_array((rows - 2, columns - 2), np.uint8)
    blur[(blocks(columns, 32), blocks(rows, 8)), (32, 8)](cuda.to_device(image), out)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3))
    return [out.copy_to_host()], lambda: [(windows.sum((2, 3)) // 9).astype(np.uint8)]


def heat_in_three_dimensions(cuda, large):
    @cuda.jit
    def step(old, new, rate):
        k, j, i = cuda.grid(3)
        depth, height, width = old.shape
        if 0 < i < depth - 1 and 0 < j < height - 1 and 0 < k < width - 1:
            around = old[i - 1, j, k] + old[i + 1, j, k] + old[i, j - 1, k] + old[i, j + 1, k]
            around += old[i, j, k - 1] + old[i, j, k + 1]
            new[i, j, k] = old[i, j, k] + rate * (around - 6 * old[i, j, k])

    def expected():
        u, inner = start.copy(), (slice(1, -1),) * 3
        for _ in range(2):
            around = sum(np.roll(u, shift, axis) for axis in range(3) for shift in (1, -1))
            u[inner] += 0.1 * (around - 6 * u)[inner]
        return [u]

    shape = (160, 160, 160) if large else (5, 9, 11)
    start = floats(shape, np.float64)
    old, new = cuda.to_device(start), cuda.to_device(start)
    grid = blocks(shape[2], 32), blocks(shape[1], 4), blocks(shape[0], 2)
    for _ in range(2):
        step[grid, (32, 4, 2)](old, new, 0.1)
        old, new = new, old
    return [old.copy_to_host()], expected


def mandelbrot(cuda, large):
    @cuda.jit(device=True)
    def escape_time(c, limit=40):
        z = 0j
        for count in range(limit):
            z = z * z + c
            if z.real * z.real + z.imag * z.imag > 4:
                return count
        return limit

    @cuda.jit
    def draw(image, left, bottom, pixel):
        x, y = cuda.grid(2)
        if y < image.shape[0] and x < image.shape[1]:
            image[y, x] = escape_time(complex(left + x * pixel, bottom + y * pixel), limit=30)

    def expected():
        y, x = np.indices((side, side))
        c = -2 + x * 3 / side + 1j * (-1.5 + y * 3 / side)
        z, counts = np.zeros_like(c), np.zeros(c.shape, np.uint8)
        for _ in range(30):
            z = np.where(abs(z) > 2, z, z * z + c)
            counts += abs(z) <= 2
        return [counts]

    side = 2048 if large else 32
    image = cuda.device_array((side, side), np.uint8)
    draw[(side // 16, side // 16), (16, 16)](image, -2.0, -1.5, 3 / side)
    return [image.copy_to_host()], expected


@njit
def _normal_share(x):
    return 0.5 + 0.5 * math.erf(x / math.sqrt(2.0))


@njit
def _call_price(spot, strike, years, rate=0.02, volatility=0.3):
    spread = volatility * math.sqrt(years)
    upper = (math.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    discounted = strike * math.exp(-rate * years)
    return spot * _normal_share(upper) - discounted * _normal_share(upper - spread)


def prices_through_njit_helpers(cuda, large):
    @cuda.jit
    def price(spots, years, out):
        i = cuda.grid(1)
        if i < len(out):
            out[i] = _call_price(spots[i], 20.0, years[i])

    n = 1 << 22 if large else 300
    spots, years = floats(n, np.float64) * 20 + 10, floats(n, np.float64, 1) + 0.25
    out = cuda.device_array_like(spots)
    price.forall(n)(cuda.to_device(spots), cuda.to_device(years), out)
    return [out.copy_to_host()], lambda: [np.array([*map(_call_price, spots, [20.0] * n, years)])]


def integers_widen(cuda, large):
    @cuda.jit
    def mix(x, wide, narrow, hashes):
        i = cuda.grid(1)
        if i < x.size:
            wide[i] = x[i] * x[i] - (x[i] << 20) + x[i] ** 2 // -7
            narrow[i] = uint8(i) + 200
            digest = 2166136261
            for shift in range(0, 32, 8):
                digest = ((digest ^ ((x[i] >> shift) & 255)) * 16777619) & 0xFFFFFFFF
            hashes[i] = digest

    def expected():
        whole, digest = x.astype(np.int64), 2166136261
        for shift in range(0, 32, 8):
            digest = ((digest ^ ((whole >> shift) & 255)) * 16777619) & 0xFFFFFFFF
        wide = whole * whole - (whole << 20) + whole**2 // -7
        return [wide, (np.arange(n) + 200).astype(np.uint8), digest.astype(np.int32)]

    n = 1 << 22 if large else 500
    x = integers(1 << 30, n)
    outs = [cuda.device_array(n, dtype) for dtype in (np.int64, np.uint8, np.int32)]
    mix[blocks(n, 128), 128](cuda.to_device(x), *outs)
    return [out.copy_to_host() for out in outs], expected


def floats_widen(cuda, large):
    @cuda.jit
    def measure(x, out):
        i = cuda.grid(1)
        if i < x.size:
            out[0, i] = (x[i] + 1e-9) - x[i] > 0
            out[1, i] = x[i] > 0.1
            out[2, i] = math.floor(x[i] * 1e30) > 1e25
            out[3, i] = max(x[i], 0.25) + min(math.nan, 2.0 * i)
            out[4, i] = (x[i] if i % 2 else 0.1) == 0.1

    def expected():
        wide, i = x.astype(np.float64), np.arange(n)
        rows = wide == wide, wide > 0.1, wide > 1e-5, np.fmax(wide, 0.25) + 2 * i, i % 2 == 0
        return [np.array(rows)]

    n = 1 << 21 if large else 200
    x, out = floats(n), cuda.device_array((5, n))
    x[:3] = 0.1, np.nan, 0
    measure[blocks(n, 128), 128](cuda.to_device(x), out)
    return [out.copy_to_host()], expected


def typed_device_functions(cuda, large):
    @cuda.jit(["int32(int32, int32)", "float32(float32, float32)"], device=True)
    def middle(low, high):
        return (low + high) / 2

    @cuda.jit(int32(float32[:], float32), device=True)
    def first_at_least(table, value):
        low, high = int32(0), int32(len(table))
        while low < high:
            at = middle(low, high)
            if table[at] < value:
                low = int32(at + 1)
            else:
                high = at
        return low

    @cuda.jit("void(float32[:], float32[:], int32[:])")
    def search(table, x, out):
        i = cuda.grid(1)
        if i < x.size:
            out[i] = first_at_least(table, middle(x[i], x[-1 - i]))

    n = 1 << 21 if large else 333
    table, x, out = np.sort(floats(1000)), floats(n, seed=1), cuda.device_array(n, np.int32)
    search[blocks(n, 256), 256](cuda.to_device(table), cuda.to_device(x), out)
    return [out.copy_to_host()], lambda: [np.searchsorted(table, (x + x[::-1]) / 2).astype("i4")]


def fourier_sums(cuda, large):
    @cuda.jit
    def transform(signal, out):
        k = cuda.grid(1)
        if k < out.size:
            total = 0j
            for t, sample in enumerate(signal):
                total += sample * cmath.exp(-2j * math.pi * (k * t % out.size) / out.size)
            out[k] = total

    n = 2048 if large else 50
    signal, out = floats(n, np.float64), cuda.device_array(n, np.complex128)
    transform[blocks(n, 32), 32](cuda.to_device(signal), out)
    return [out.copy_to_host()], lambda: [np.fft.fft(signal)]
