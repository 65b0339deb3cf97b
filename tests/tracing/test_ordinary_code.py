"""Ordinary NumPy and SciPy gives the same under `jit`, however little of it can be traced."""

import copy
import ctypes
import io
import pickle
import warnings

import numpy as np
import pytest

from numbajit import jit

scipy = pytest.importorskip("scipy")
for name in ("fft", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal"):
    pytest.importorskip(f"scipy.{name}")
for name in ("sparse", "sparse.linalg", "spatial", "special", "stats"):
    pytest.importorskip(f"scipy.{name}")

CASES = {}
GRID = np.linspace(0, 1, 12)


def case(function):
    CASES[function.__name__] = function
    return function


@case
def an_array_from_the_class(x, m):
    out = np.ndarray(x.shape, dtype=x.dtype)
    out[:] = x * 2
    return out


@case
def an_array_on_a_buffer(x, m):
    y = x * 2
    np.ndarray((3,), buffer=y, dtype=y.dtype)[0] = 7
    return y + 1, np.frombuffer(y.tobytes()), memoryview(y).nbytes, bytes(y.data)[:8]


@case
def assigning_parts(x, m):
    z = np.empty(x.shape, complex)
    z.real, z.imag = x, -x
    z.imag += 1
    return z * z


@case
def writing_through_parts(x, m):
    z = x * (1 + 2j)
    part = z.real
    part[1:] = 5
    z.imag[::2] *= 3
    before = part * 1
    z *= 2
    np.add(z.imag, 1, out=z.imag)
    return z, before, part + 0


@case
def assigning_the_parts_of_an_argument(x, m):
    x.real = x * 2
    m.view(complex).imag = 3
    return x + m[0, 0]


@case
def assigning_other_attributes(x, m):
    y, z = x * 2, x + 1
    y.flat = 3
    z.flat[::5] = 0
    (m + 1).flat[2] = 1
    y.flags.writeable = False
    return y, z, y.flags.writeable, [*z.flat]


@case
def reshaping_in_place(x, m):
    y = x * 2
    alias = y
    y.shape = 3, 4
    z = x + 1
    z.resize(2, 6, refcheck=False)
    return y + 1, alias.sum(0), z.sum(1), alias is y


@case
def reshaping_an_argument(x, m):
    x.shape = 4, 3
    return x.sum(1)


@case
def vectorize(x, m):
    scale = x.sum()
    return np.vectorize(lambda v: v * scale if v > 0.5 else 0.0)(x + 0.1) * 2


@case
def frompyfunc(x, m):
    return np.frompyfunc(lambda a, b: a + b, 2, 1)(x, x * 2).astype(float) + 1


@case
def apply_along_axis(x, m):
    shift = x[:6] * 2
    return np.apply_along_axis(lambda row: (row - shift).max(), 1, m + 1) + 1


@case
def other_callbacks(x, m):
    steps = np.piecewise(x, [x < 0.5], [lambda v: -v, lambda v: v * m[0, 0]])
    made = np.fromfunction(lambda i, j: m * i + j, m.shape)
    return (
        steps,
        made,
        np.fromiter((v * 2 for v in x), float),
        np.apply_over_axes(np.sum, m * 2, [0]),
    )


@case
def splines(x, m):
    spline = scipy.interpolate.CubicSpline(GRID, x * 2)
    linear = scipy.interpolate.interp1d(GRID, x + 1)
    knots = scipy.interpolate.splrep(GRID, x)
    return spline(x) + spline.derivative()(x) + linear(x) + scipy.interpolate.splev(
        x, knots
    ), spline.c


@case
def sparse_matrices(x, m):
    a = scipy.sparse.diags([x[1:], x + 4, x[1:]], [-1, 0, 1], format="csr")
    b = scipy.sparse.lil_matrix((12, 12))
    b[0, 1] = x[0] * 2
    b.setdiag(x)
    c = (a + b.tocsr()) * 2
    c.data *= x[0]
    c.data[0] = 9
    solved = scipy.sparse.linalg.spsolve(c.tocsc(), x * 3)
    return a @ (x + 1), (x + 1) @ a, solved, c.toarray(), c.nnz, a.T.dot(x), a.shape


@case
def linear_operators(x, m):
    diagonal = x + 1
    operator = scipy.sparse.linalg.LinearOperator((12, 12), lambda v: diagonal * v, dtype=float)
    solution, status = scipy.sparse.linalg.cg(operator, x * 2)
    return solution + 1, status


@case
def root_finders(x, m):
    target = (x * x).sum()
    root = scipy.optimize.brentq(lambda t: t**3 - target, 0, 10)
    many = scipy.optimize.fsolve(lambda v, w: v**2 - w - x, np.ones(12), args=(x + 1,))
    return root * x, many, scipy.optimize.newton(lambda t: t * t - target, 1.0)


@case
def minimisers(x, m):
    found = scipy.optimize.minimize(lambda v: ((v - x[:3]) ** 2).sum(), x[3:6] * 0)
    fitted, _ = scipy.optimize.curve_fit(lambda t, a, b: a * t + b, GRID, x * 2)
    return (found.x * 2).round(5), found.success, fitted.round(6)


@case
def integrators(x, m):
    rates = -(x + 1)
    path = scipy.integrate.solve_ivp(lambda t, y: rates * y, (0, 1), x, t_eval=[0.5, 1])
    area, _ = scipy.integrate.quad(lambda t: np.exp(rates * t).sum(), 0, 1)
    return path.y[:, -1] + area, scipy.integrate.simpson(x * 2, x=GRID)


@case
def factorisations(x, m):
    a = m @ m.T + np.eye(6)
    factors = scipy.linalg.lu_factor(a)
    values, vectors = np.linalg.eigh(a)
    b = x[:6] * 2
    scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), b, overwrite_b=True)
    return scipy.linalg.lu_solve(factors, x[:6]), values, abs(vectors), np.linalg.svd(m).S, b + 1


@case
def signals_and_images(x, m):
    out = np.empty_like(m)
    scipy.ndimage.gaussian_filter(m * 2, 1, output=out)
    labels, count = scipy.ndimage.label(m > 0.6)
    filtered = scipy.signal.lfilter(*scipy.signal.butter(2, 0.3), x + 1)
    spread = scipy.ndimage.generic_filter(m, np.ptp, 3)
    return out + spread, labels, count, filtered, abs(scipy.fft.rfft(x)), np.fft.ifft(x).imag


@case
def statistics_and_trees(x, m):
    normal, tree = scipy.stats.norm(x.mean(), x.std()), scipy.spatial.cKDTree(m * 2)
    fit = scipy.stats.linregress(GRID, x)
    density = scipy.stats.gaussian_kde(x * 2)(x)
    return normal.pdf(x), tree.query(m)[0], fit.slope * x, density, scipy.special.gammaln(x + 1)


@case
def polynomials(x, m):
    old, new = np.poly1d(np.polyfit(GRID, x, 2)), np.polynomial.Polynomial.fit(GRID, x * 2, 2)
    return old(x) + old.deriv()(x) + new(x) + (new * 2)(x), np.polynomial.Chebyshev(x[:3])(x)


@case
def other_kinds_of_arrays(x, m):
    masked = np.ma.masked_where(x > 0.5, x * 2)
    records = np.zeros(12, [("a", float), ("b", int)])
    records["a"], records["b"] = x * 2, x * 10
    objects = np.empty(2, object)
    objects[0], objects[1] = x + 1, m * 2
    text = np.where(x > 0.5, "high", "low")
    return masked.mean(), masked.filled(0), records["a"] + records["b"], objects[0] * 2, text


@case
def index_tricks(x, m):
    rows, columns = np.mgrid[:6, :6]
    joined = np.r_[x * 2, 1, x[:2]], np.c_[x, x + 1]
    return m * rows + columns, *joined, m[np.ix_([0, 2], [1])], x[np.s_[1:3]], [*np.ndindex(2, 2)]


@case
def iterators(x, m):
    y = x * 2
    with np.nditer(y, op_flags=["readwrite"]) as cells:
        for cell in cells:
            cell[...] += 1
    return y * 2, [value for _, value in np.ndenumerate(m[:1] + 1)], np.broadcast(x, 1).shape


@case
def strides_and_views(x, m):
    y = x * 2
    windows = np.lib.stride_tricks.sliding_window_view(y, 3)
    strided = np.lib.stride_tricks.as_strided(y, (3,), (2 * y.strides[0],))
    y += 1
    y.view(np.int64)[0] = 0
    return windows.mean(1), strided + 0, y.base is None, y[1:].base is y, y.flags["C_CONTIGUOUS"]


@case
def methods_that_write(x, m):
    y, a = x * 2, m + 1
    y.sort()
    y.put([0], 5)
    np.fill_diagonal(a, y[:6])
    np.copyto(x, y, where=y > 1)
    np.putmask(m, a > 1.5, 0)
    return y + x, a + m


@case
def storing_and_copying(x, m):
    y, file = x * 2, io.BytesIO()
    np.save(file, y)
    file.seek(0)
    copies = pickle.loads(pickle.dumps(y)), copy.deepcopy([y])[0], np.load(file), np.array([y, x])
    return *copies, np.array2string(y, precision=3), y.tolist()


@case
def pointers(x, m):
    y = x * 2
    y.ctypes.data_as(ctypes.POINTER(ctypes.c_double))[0] = 4
    return y + 1, y.__array_interface__["shape"], np.from_dlpack(y) + 1


@case
def arrays_from_lists_of_values(x, m):
    c, s = np.cos(x[0]), np.sin(x[0])
    turn = np.array([[c, -s], [s, c]])
    return turn @ m[:2], np.asarray([v * 2 for v in x]), sorted(x * 2), max(x), np.block([[m, m]])


@case
def subclasses(x, m):
    class Labelled(np.ndarray):
        label = "length"

    viewed = (x * 2).view(Labelled)
    return np.asarray(viewed + 1), viewed.label, np.rec.fromarrays([x, x * 2], names="a,b").b


@case
def scalars_as_keys(x, m):
    labels, totals = (x[:5] * 2).astype(int), {}
    for label, value in zip(labels, x, strict=False):
        totals[label] = totals.get(label, 0) + value
    names, pair = {0: "low", 1: "high"}, tuple(labels[:2])
    found = names[labels[0]], labels[1] in {0, 1}, {(0, 0): 1, (0, 1): 2}.get(pair)
    return sorted(totals.items()), len(set(labels)), found, (x.sum() > 0) is np.True_


@case
def scalars_as_numbers(x, m):
    count = (x > 0.5).sum()
    return np.floor(x.max()).is_integer(), x[0].hex(), count.bit_count(), pow(int(count), 5, 7)


@case
def scalars_stay_scalars(x, m):
    return np.flip(total := x.sum()), total.reshape(()), np.flip(np.asarray(total))


@case
def a_containers_method_as_a_callback(x, m):
    levels = {0: x[0] * 2, 1: x[1] * 2}
    return np.vectorize(levels.get)((x > 0.5) * 1)


@case
def a_view_and_then_its_base_are_reshaped(x, m):
    head = x[:4]
    head.shape = 2, 2
    x.shape = 3, 4
    return head * 2, x * 2


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic | float):
        is_inexact = np.asarray(expected).dtype.kind in "fc"
        compare = np.testing.assert_allclose if is_inexact else np.testing.assert_array_equal
        compare(actual, expected, strict=True)
    else:
        assert actual == expected


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_plain_functions_answer(name):
    function = CASES[name]
    traced = jit(function)
    for seed in range(4):  # a trace, then replays or live calls
        rng = np.random.default_rng(seed)
        ours = rng.random(12), rng.random((6, 6))
        plain = copy.deepcopy(ours)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*undecorated")
            warnings.filterwarnings("ignore", "Setting the", DeprecationWarning)
            assert_same(traced(*ours), function(*plain))
        assert_same(ours, plain)


def test_a_list_that_is_returned_twice_is_one_list():
    traced = jit(lambda x: ([x * 2],) * 2)
    for x in np.ones((3, 2)):
        first, second = traced(x)
        assert first is second


def test_a_returned_method_has_its_own_object_in_every_call():
    doubled = jit(lambda x: [x * 2].pop)
    counted = jit(lambda x: (x * 2, list(range(3)).pop))
    for x in np.arange(12.0).reshape(4, 3):
        assert_same(doubled(x)(), x * 2)
        assert counted(x)[1]() == 2


@pytest.mark.parametrize(
    "failing",
    [
        "k[0] = (k.sum() * np.inf) * 0",
        "k[:2] = k.sum() * 100",
        "k[0] = np.int64(200)",
        "k.fill(k * 2)",
        "np.broadcast_to(k, (1, 3))[0] = 7",
        "k ** (n - 5)",
        "(2 ** (n - k))[:1]",
    ],
)
def test_an_error_comes_at_its_line(failing):
    scope = {"np": np}
    exec(f"def function(k, n):\n k += 1\n {failing}\n k += 1", scope)
    traced = jit(function := scope["function"])

    def outcome(function, n):
        try:
            with np.errstate(invalid="ignore"):
                function(k := np.arange(3, dtype="int8"), n)
        except (ValueError, OverflowError) as problem:
            return type(problem), k.tolist()
        return None, k.tolist()

    assert outcome(function, 2)[0]
    for n in (9, 9, 2, 2):
        assert outcome(traced, n) == outcome(function, n)
