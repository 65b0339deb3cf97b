"""Forward mode over kernels, against PyTorch's autograd in float64."""

import math
import random
from typing import NamedTuple

import numpy as np
import pytest
from oracle import EFFORT

import numbajit as jit
from numbajit.extending import inline_ptx, intrinsic, types
from numbajit.primitives.derivatives import jacobian
from numbajit.primitives.internal import reinterpret, tuple_map
from numbajit.primitives.records import Record

torch = pytest.importorskip("torch")
special = pytest.importorskip("scipy.special")


def or_zero(partial):
    return 0.0 if partial is None else partial


def partials(function):
    """The derivatives of all of a function's results by `x`, and then those by `y`."""

    def both(x, y):
        by_x, by_y = jacobian(function, (x, y), (0, 1))
        return tuple_map(or_zero, by_x + by_y)

    return both


def computed(device, function, x, y, order=1):
    for _ in range(order):
        function = partials(function)
    return np.array([*map(device.get, jit.elementwise(function)(device.put(x), device.put(y)))])


def by_autograd(oracle, x, y, order=1):
    """In the order of `computed`. The oracle is given whole tensors."""
    inputs = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (x, y)]

    def derivative(result, by):
        if not result.requires_grad:
            return torch.zeros_like(by)
        return torch.autograd.grad(result.sum(), by, create_graph=True, materialize_grads=True)[0]

    results = oracle(*inputs)
    results = results if isinstance(results, tuple) else [results]
    for _ in range(order):
        results = [derivative(result, by) for by in inputs for result in results]
    return np.array([result.numpy(force=True) for result in results])


def each_of(functions):
    return lambda x, y: tuple_map(lambda function: function(x, y), functions)


def check_table(device, table, x, y, orders=(1, 2), rtol=1e-9):
    ours, theirs = zip(*table.values(), strict=True)
    for order in orders:
        got = computed(device, each_of(ours), x, y, order)
        expected = by_autograd(lambda x, y: tuple(f(x, y) for f in theirs), x, y, order)
        for number, (found, wanted) in enumerate(zip(got, expected, strict=True)):
            name = f"{[*table][number % len(table)]}, order {order}, column {number // len(table)}"
            np.testing.assert_allclose(found, wanted, rtol=rtol, atol=1e-11, err_msg=name)


def of_x(ours, theirs, shift=0.0, scale=1.0):
    return lambda x, y: ours(x * scale + shift), lambda x, y: theirs(x * scale + shift)


def of_both(ours, theirs):
    return lambda x, y: ours(x * 3 - 1, y), lambda x, y: theirs(x * 3 - 1, y)


_SAME = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan"
_SAME += " arcsinh arctanh floor ceil trunc sign square reciprocal negative rad2deg"
_PAIRS = "add subtract multiply divide hypot arctan2 fmod remainder copysign maximum minimum fmax"
_PAIRS += " fmin logaddexp logaddexp2"
ELEMENTARY = {
    **{name: of_x(getattr(np, name), getattr(torch, name)) for name in _SAME.split()},
    **{name: of_both(getattr(np, name), getattr(torch, name)) for name in _PAIRS.split()},
    "arccosh": of_x(np.arccosh, torch.arccosh, 1.0),
    "abs": of_x(abs, abs, -0.5),
    "cbrt": of_x(np.cbrt, lambda x: x ** (1 / 3)),
    "rsqrt": of_x(jit.rsqrt, torch.rsqrt),
    "pow": (lambda x, y: x**y + x**3 + x**-1 + 2.0**y,) * 2,
    "fma": (lambda x, y: jit.fma(x, y, x), lambda x, y: x * y + x),
    "ldexp": of_x(lambda x: math.ldexp(x, 3), lambda x: x * 8),
    "modf": of_x(lambda x: math.modf(x)[0], torch.frac, scale=5.0),
    "frexp": of_x(lambda x: math.frexp(x)[0], lambda x: torch.frexp(x)[0]),
    "floor_divide": (lambda x, y: x // y * x, lambda x, y: (x // y).detach() * x),
    "nextafter": (lambda x, y: np.nextafter(x, y), lambda x, y: x),
    "complex product": (lambda x, y: abs((x + 1j * y) ** 2 / (y + 2j)),) * 2,
}
SPECIAL = {
    "erf": of_x(math.erf, torch.erf),
    "erfc": of_x(math.erfc, torch.erfc),
    "erfinv": of_x(special.erfinv, torch.erfinv),
    "erfcinv": of_x(special.erfcinv, lambda x: torch.erfinv(1 - x)),
    "erfcx": of_x(special.erfcx, torch.special.erfcx, scale=5.0),
    "ndtr": of_x(special.ndtr, torch.special.ndtr),
    "ndtri": of_x(special.ndtri, torch.special.ndtri),
    "expit": of_x(special.expit, torch.sigmoid, -0.5),
    "logit": of_x(special.logit, torch.logit),
    "exp10": of_x(special.exp10, lambda x: 10**x),
    "i0": of_x(special.i0, torch.i0, scale=9.0),
    "i1": of_x(special.i1, torch.special.i1, scale=9.0),
    "lgamma": of_x(math.lgamma, torch.lgamma, -5.0, 30.0),
    "gamma": of_x(math.gamma, lambda x: torch.lgamma(x).exp(), scale=4.0),
}


def points(count=13):
    return np.random.default_rng(0).uniform(0.05, 0.95, (2, count))


def test_elementary_functions(device):
    check_table(device, ELEMENTARY, *points(), orders=(1, 2) if EFFORT > 1 else (1,))


def test_special_functions(device):
    # PyTorch's trigamma has only eight digits.
    check_table(device, SPECIAL, *points(), orders=(1, 2) if EFFORT > 1 else (1,), rtol=1e-7)


def test_bessel_functions_and_libdevice(device):
    from numbajit.cuda import libdevice

    def function(x, y):
        bessel = special.j0(x), special.j1(x), special.jv(-3, x), special.y0(x), special.y1(x)
        return *bessel, special.yn(2, x), libdevice.sinpi(x), libdevice.dmul_rd(x, x)

    x = points()[0] * 9
    expected = [special.jvp(n, x) for n in (0, 1, -3)] + [special.yvp(n, x) for n in (0, 1, 2)]
    expected += [np.pi * np.cos(np.pi * x), 2 * x]
    np.testing.assert_allclose(computed(device, function, x, x)[:8], expected, rtol=1e-9)


def test_kinks_and_ties_follow_pytorch(device):
    x, y = np.array([[0.0, 0.0, 1.0, 2.0, -1.0, 2.0, 0.5], [0.0, 2.0, 1.0, 1.0, 1.0, 2.0, 0.0]])
    table = {
        "abs": of_x(abs, abs),
        "jit.max": (lambda x, y: jit.max(x, y), torch.maximum),
        "minimum": (lambda x, y: np.minimum(x, y), torch.minimum),
        "fmax": (lambda x, y: np.fmax(x, y), torch.fmax),
        "clip": of_x(lambda x: np.clip(x, 0.0, 1.0), lambda x: x.clamp(0.0, 1.0)),
        "expit": of_x(special.expit, torch.sigmoid),
        "logaddexp": (lambda x, y: np.logaddexp(x, y), torch.logaddexp),
        "remainder": (lambda x, y: x % (y + 1),) * 2,
        "modf": of_x(lambda x: math.modf(x)[0], torch.frac),
    }
    check_table(device, table, x, y)
    table = {
        "pow": (lambda x, y: abs(x) ** y,) * 2,
        "arctan2": (lambda x, y: np.arctan2(x, y), torch.arctan2),
        "i1": of_x(special.i1, torch.special.i1),
    }
    check_table(device, table, x, y, orders=(1,))


def test_a_path_that_ignores_the_input_gives_zero_and_not_nan(device):
    def function(x, y):
        kept = x if x > 0 else 0.0
        squared = x * x if y > 0 else 1.0
        roots = math.sqrt(kept), math.sqrt(jit.max(x, 0.0)), math.sqrt(y) + x
        return *roots, math.exp(squared)

    x, y = np.array([-1.0, 4.0]), np.array([0.0, 0.0])
    np.testing.assert_array_equal(computed(device, function, x, y)[:3], [[0, 0.25]] * 2 + [[1, 1]])
    # This tangent is 0 only by chance, and has a derivative.
    assert computed(device, function, y, y + 1, order=2)[3].tolist() == [2, 2]


class Pair(NamedTuple):
    low: float
    high: float


class Spring(Record):
    position: float
    speed: float

    def stepped(self, force):
        return Spring(self.position + 0.1 * self.speed, self.speed - force * self.position)


def statements(x, y, m, memory):
    pair = Pair(x, y) if x < y else Pair(y, x * x)
    spring, steps = Spring(pair.low, pair.high), 0
    while steps < 3 + int(x * 20):
        spring, steps = spring.stepped(m.sin(y)), steps + 1
        if spring.speed < -1:
            break
    table = memory()
    for k in range(20):
        table[k] = x**2 * k if k % 3 else 1.0
    table[steps % 20] *= y
    total = 0.0
    for k in range(steps % 20 + 1):
        total += table[k] * spring.position
    return total, spring.speed


def one_by_one(function):
    def oracle(x, y):
        results = zip(*map(function, x, y), strict=True)
        return tuple(torch.stack([torch.as_tensor(v, dtype=x.dtype) for v in r]) for r in results)

    return oracle


@pytest.mark.parametrize("order", [1, 2])
def test_branches_loops_records_and_local_arrays(device, order):
    def function(x, y):
        return statements(x, y, math, lambda: jit.local_memory(20, jit.float64))

    oracle = one_by_one(lambda x, y: statements(x, y, torch, lambda: [0.0] * 20))
    expected = by_autograd(oracle, *points(), order)
    np.testing.assert_allclose(computed(device, function, *points(), order), expected, rtol=1e-9)


def test_16_bit_floats_have_float32_derivatives(device):
    def function(x, y):
        return abs(x - y) * np.exp(x) + jit.max(x, y)

    x, y = points().astype(np.float16)
    got = computed(device, function, x, y)
    expected = by_autograd(lambda x, y: abs(x - y) * x.exp() + torch.maximum(x, y), x, y)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, expected, atol=4e-3)


_FORMS = ["{} + {}", "{} - {}", "{} * {}", "{} / (1.5 + m.cos({}))", "m.sin({})", "m.tanh({})"]
_FORMS += ["m.atan({})", "m.sqrt(1 + ({}) ** 2)", "abs({})", "max({}, {})", "m.erf({})"]
_FORMS += ["{} if {} < {} else {}", "m.atan2({}, 2 + m.sin({}))", "({}) % 0.7"]


def random_source(rng):
    """A function of `x`, `y` and a module, which takes floats or PyTorch's scalars."""

    def expression(depth):
        if not depth:
            return rng.choice(["x", "y", "a", "b", "one"])
        form = rng.choice(_FORMS)
        parts = [expression(rng.randrange(depth)) for _ in range(form.count("{}"))]
        return f"({form.format(*parts)})"

    def block(depth):
        lines = []
        for _ in range(rng.randint(1, 3)):
            kind = rng.choice(["=", "=", "swap", "if", "for", "leave"][: 6 if depth else 3])
            if kind == "=":
                lines.append(f"{rng.choice('ab')} = m.tanh({expression(2)})")
            elif kind == "swap":
                lines.append("a, b = b, a")
            elif kind == "leave":
                lines += [f"if {expression(1)} > 0.8:", f"    return {expression(1)}, one"]
            else:
                head = (
                    f"if {expression(1)} < 0.4:" if kind == "if" else "for _ in range(int(y * 5)):"
                )
                lines += [head, *(f"    {line}" for line in block(depth - 1))]
        return lines

    body = ["a, b = one * 0.3, x * y", *block(2), *block(2), f"return a + {expression(2)}, b"]
    return "def f(x, y, one, m):\n" + "".join(f"    {line}\n" for line in body)


@pytest.mark.parametrize("seed", range(3 * EFFORT))
def test_random_kernels(device, seed):
    exec(source := random_source(random.Random(seed)), scope := {})
    f, order, one = scope["f"], 1 + seed % 2, torch.ones((), dtype=torch.float64)
    got = computed(device, lambda x, y: f(x, y, 1.0, math), *points(), order)
    expected = by_autograd(one_by_one(lambda x, y: f(x, y, one, torch)), *points(), order)
    np.testing.assert_allclose(got, expected, rtol=1e-8, atol=1e-10, err_msg=source)


@intrinsic
def doubled(typing_context, x):
    return types.float64(x), lambda context, builder, signature, given: builder.fadd(*given * 2)


halved = inline_ptx("mul.f64 $0, $1, 0.5;", "float64(float64)", cpu=lambda x: x / 2)


def by_bits(x):
    return reinterpret(reinterpret(x, jit.int64) + (1 << 52), jit.float64)


@pytest.mark.parametrize(
    ("opaque", "subject"),
    [
        (doubled, "The call of doubled"),
        (halved, "The call of inline_ptx.*mul.f64"),
        (by_bits, "Reading a float's bits"),
        (lambda x: np.exp(x * 1j).real, r"exp\(\) on a complex number"),
    ],
)
def test_what_has_no_derivative_is_named(device, opaque, subject):
    def function(x, y):
        return opaque(x) * y

    with pytest.raises(TypeError, match=rf"(?s){subject}.* no derivative.*return opaque\(x\) \* y"):
        computed(device, function, *points())


def test_opaque_code_that_no_derivative_passes_through_is_allowed(device):
    def function(x, y):
        return x * doubled(np.floor(y * 4)) if halved(x) < by_bits(y) else x

    x, y = points()
    expected = np.where(x / 2 < 2 * y, 2 * np.floor(y * 4), 1), 0 * y
    np.testing.assert_array_equal(computed(device, function, x, y), expected)
