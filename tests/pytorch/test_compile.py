"""Kernels inside `torch.compile`, against plain PyTorch."""

import ctypes
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import numbajit as jit
from numbajit import cuda, cute

torch = pytest.importorskip("torch", reason="needs PyTorch")
assert_close = torch.testing.assert_close


@jit.rawkernel
def axpy(a, x, y):
    i = jit.grid(1)
    if i < x.size:
        y[i] += a * x[i]


@jit.kernel(size=lambda x, out, finish: x.numel())
def apply(x, out, finish):
    if (i := jit.grid(1)) < x.size:
        out[i] = finish(x[i])


@cuda.jit
def count_up(x, step):
    if (i := cuda.grid(1)) < x.size:
        x[i] += i * step


@cute.kernel
def negate(x, out):
    i = cute.arch.thread_idx().x
    out[i] = -x[i]


@cute.jit
def negated(x, out):
    negate(x, out).launch(block=cute.size(x))


@jit.elementwise
def affine(x, a, y):
    return a * x + y


@jit.elementwise("raw T table, int64 place -> T, int64")
def look_up(table, place):
    return table[place], place + jit.index()


squares = jit.reduction()(lambda x: x * x)
running = jit.scan()(lambda x: x)


def halve(x):
    return x / 2


def test_kernels_write_their_arguments(compiled, place):
    def run(x, y, a):
        size = x.shape[0]
        y.mul_(2)
        axpy[(size + 31) // 32, 32](a, x, y)
        before = y + 1
        axpy((1,), (size,), (a, y, y))
        halves, first, second, third = (torch.empty_like(x) for _ in range(4))
        apply(x=y, out=halves, finish=halve)
        count_up[1, size](halves, np.float32(2))
        count_up.forall(size - 1)(halves[1:], jit.float32(1))
        negated(halves, first)
        negate(first, second).launch(grid=1, block=size)
        negated(cute.from_dlpack(second).mark_layout_dynamic(), third)
        return before, third

    function = compiled(run, dynamic=True)
    for number, (size, a) in enumerate([(40, 0.5), (50, 1.5), (70, -2.25)]):
        x, y = torch.randn(2, size, device=place).unbind()
        x, y, expected = x.clone(), y.clone(), y * 2 + a * x
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            before, last = function(x, y, a)
        steps = torch.arange(size, device=place)
        assert_close(before, expected + 1)
        assert_close(y, expected * (1 + a))
        assert_close(last, -(y / 2 + 2 * steps + (steps - 1).clamp(min=0)))


def test_results_have_dynamic_shapes(compiled, place):
    def run(x, y, out):
        z = affine(x.T, 2, y)
        same = affine(z, x.shape[0], 1.0, out=out)
        same += 1
        picked, places = look_up(y, torch.arange(2, device=x.device))
        return z, squares(z, axis=0), squares(z), running(z), running(z, axis=None), picked, places

    function = compiled(run, dynamic=True)
    for number, (rows, columns) in enumerate([(3, 5), (7, 4)]):
        x, y = torch.randn(rows, columns, device=place), torch.randn(rows, device=place)
        out, z = x.new_zeros(columns, rows), 2 * x.T + y
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            got = function(x, y, out)
        sums = (z * z).sum(0), (z * z).sum(), z.cumsum(-1), z.flatten().cumsum(0)
        assert_close(got, (z, *sums, y[:2], torch.tensor([0, 2], device=place)))
        assert_close(out, z * rows + 2)
        assert got[0].stride() == z.stride()


class Pair(NamedTuple):
    source: object
    target: object


@jit.kernel(size=4)
def copy_scaled(pair, kind: jit.Constexpr, factor: jit.Constexpr):
    if (i := jit.grid(1)) < 4:
        pair.target[i] = kind(pair.source[i]) * factor


def test_each_kernel_and_constant_gets_its_own_graph(compiled, place):
    def run(kernel, x, factor):
        out = torch.empty_like(x)
        copy_scaled(Pair(kernel(x), out), jit.int32, factor)
        return out

    function, x = compiled(run), torch.arange(4.0, device=place) + 0.25
    assert function(running, x, 2).tolist() == [0, 2, 6, 14]
    assert function(jit.scan(op="max")(lambda x: x), x, 2).tolist() == [0, 2, 4, 6]
    assert function(running, x, 3).tolist() == [0, 3, 9, 21]


def test_what_a_kernel_reads_is_never_stale(compiled, place):
    factor = 2
    scale = jit.elementwise(lambda x, finish: finish(x) * factor)
    function = compiled(lambda x, finish: scale(x, finish), fullgraph=False)
    x, finishes = (
        torch.ones(1, dtype=torch.int32, device=place),
        [lambda v, k=k: v + k for k in (1, 2)],
    )
    assert [function(x, finish).item() for finish in finishes] == [4, 6]
    assert function(x, abs).item() == 2
    factor = 3
    assert function(x, abs).item() == 3
    factor = 0.5
    with pytest.raises(TypeError, match="another dtype"):
        function(x, abs)


def test_launchers_from_outside(compiled, place):
    kernel, x = jit.rawkernel(axpy.py_func), torch.ones(4, device=place)
    first = kernel[1, 4]
    first(1.0, x, x.clone())
    launchers = [first, kernel[1, 4], kernel[2, 1], kernel[1, 3, None, 16], kernel[1, 1]]
    function = compiled(lambda launcher, y: launcher(1.0, x, y))
    for launcher, count in zip(launchers, (4, 4, 2, 3, 1), strict=True):
        function(launcher, y := torch.zeros_like(x))
        assert y.sum() == count


def test_a_function_whose_default_changes(compiled, place):
    scale = jit.elementwise(lambda x, finish: finish(x))
    function = compiled(lambda x, n: scale(x, lambda v, n=n: v * n), fullgraph=False)
    assert [function(torch.ones(1, device=place), n).item() for n in (2, 3, 2)] == [2, 3, 2]


def test_traced_functions_and_math(compiled, place):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = jit(torch.nn.Linear(4, 4, device=place))

        @jit
        def finish(self, x, scale):
            wide = jit.cast(jit.float64(jit.rsqrt(x * x)), dtype=jit.float64)
            return jit.max(jit.exp(x), 1.0) * jit.sqrt(scale) + wide

        def forward(self, x):
            return jit_halve(self.finish(self.inner(x), 4.0))

    model, x, jit_halve = Model(), torch.randn(3, 4, device=place), jit(halve)
    y = model.inner.py_func(x)
    expected = (y.exp().clamp(min=1) * 2 + (1 / y.abs()).double()) / 2
    got = compiled(model)(x)
    assert_close(got, expected, rtol=1e-5, atol=1e-5)
    gradients = [torch.autograd.grad(each.sum(), model.inner.weight) for each in (got, expected)]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)
    assert_close(compiled(jit_halve)(x), x / 2)
    assert_close(compiled(squares)(x), (x * x).sum())


def test_a_kernel_in_an_autograd_function(compiled, place):
    def tripled(x):
        out = torch.zeros_like(x)
        axpy[1, 32](3.0, x, out)
        return out

    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return tripled(x)

        @staticmethod
        def backward(ctx, upstream):
            return tripled(upstream)

    x = torch.randn(5, device=place, requires_grad=True)
    compiled(lambda x: Triple.apply(x).sum())(x).backward()
    assert x.grad.tolist() == [3] * 5
    with pytest.raises(Exception, match="grad"):
        compiled(lambda x: tripled(x))(x)


@jit.elementwise
def gated(gate, value, slope):
    return value / (1 + jit.exp(-slope * gate)), gate > 0


@jit.custom_vjp
def scaled(x, pair, a=2.0):
    out = pair[0] * pair[1]
    axpy[1, 64](a, x, out)
    return out


scaled.defvjp(
    lambda x, pair, a: (scaled.py_func(x, pair, a), (pair, a)),
    lambda kept, g: (affine(g, kept[1], 0), (g * kept[0][1], g * kept[0][0]), None),
)


def test_gradients(compiled, place):
    def run(x, w, slope):
        y, is_open = gated(x, w, slope)
        return scaled(squares(running(y) * is_open, axis=0), (w, w)).sum()

    def plain(x, w, slope):
        y = (w * torch.sigmoid(slope * x)).cumsum(-1) * (x > 0)
        return (2 * (y * y).sum(0) + w * w).sum()

    function = compiled(run, dynamic=True)
    for number, (shape, slope) in enumerate([((3, 5), 0.5), ((4, 9), 1.5)]):
        given = [torch.randn(n, device=place, requires_grad=True) for n in (shape, shape[1])]
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            got, expected = function(*given, slope), plain(*given, slope)
        assert_close(got, expected)
        gradients = [torch.autograd.grad(each, given) for each in (got, expected)]
        assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_a_kernel_that_only_reads_still_runs(compiled, place, capfd):
    @jit.kernel(size=1, block=1)
    def report(x):
        print("first", x[0])

    compiled(lambda x: (report(x + 1), x * 2)[1])(torch.ones(2, dtype=torch.int32, device=place))
    torch.get_device_module(place).synchronize()
    ctypes.CDLL(None).fflush(None)
    assert "first 2" in capfd.readouterr().out


def test_autotuned_kernels(compiled, place):
    @jit.autotune(each=[1, 2])
    @jit.rawkernel
    def add(x, y, finish, each: jit.Constexpr):
        for i in range(jit.grid(1) * each, min(x.size, (jit.grid(1) + 1) * each)):
            y[i] += finish(x[i])

    def run(x, y):
        add[lambda named: -(-len(named["x"]) // (32 * named["each"])), 32](x, y, halve)

    function = compiled(run)
    for size in (100, 120):
        x, y = torch.randn(size, device=place), torch.ones(size, device=place)
        function(x, y)
        assert_close(y, x / 2 + 1)


def test_a_cpp_kernel(gpu):
    module = jit.Module("""extern "C" __global__ void add(const float* x, float* y, float a) {
        y[threadIdx.x] += a * x[threadIdx.x];
    }""")
    add = module.kernel("add")

    @torch.compile(fullgraph=True)
    def run(x):
        y = x + 1
        add[1, 8](x, y, 2.0)
        module.kernel("add")[1, 8](x, y, np.float32(3))
        return y

    x = torch.randn(8, device="cuda")
    assert_close(run(x), 6 * x + 1)


_WITH_BREAKS = """
import sys, warnings
import numpy as np
import {}
import {}
import torch, numbajit as jit
from torch._dynamo import convert_frame

traced, compile_frame = [], convert_frame._compile
def watched(code, *args, **kwargs):
    traced.append(code.co_filename)
    return compile_frame(code, *args, **kwargs)
convert_frame._compile = watched

@jit.rawkernel
def fill(x, value):
    x[jit.grid(1)] = value

@jit
def shrink(x):
    while x.max() > 1:
        x = x / 2
    return x

@torch.compile(backend="eager")
def run(x, host):
    fill[1, 4](x, float(x.sum()))
    for _ in range(2):
        fill[1, 4](host, 3)
        x = shrink(x) + 1
    return x + shrink.explain(x).is_live

warnings.simplefilter("error")
for _ in range(2):
    host = np.zeros(4)
    assert run(torch.ones(4), host).tolist() == [2] * 4 and host.tolist() == [3] * 4
assert all(name == "<string>" or name.endswith("shims.py") for name in traced), traced
"""


@pytest.mark.parametrize("order", [("numbajit", "torch"), ("torch._dynamo", "numbajit")])
def test_graph_breaks_keep_dynamo_out(order):
    subprocess.run([sys.executable, "-c", _WITH_BREAKS.format(*order)], check=True)
