"""Classes of the user's, whose methods and operators kernels run."""

import math

import numpy as np
import pytest
from oracle import assert_same, run_python

import numbajit as jit
from numbajit.extending import Record


class Dual(Record):
    value: float
    slope: float = 0.0
    ORDER = 1

    def __add__(self, other):
        other = other if isinstance(other, Dual) else Dual(other)
        return Dual(self.value + other.value, self.slope + other.slope)

    def __mul__(self, other):
        if not isinstance(other, Dual):
            return NotImplemented
        return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)

    def __rmul__(self, factor):
        return Dual(factor * self.value, factor * self.slope)

    def __neg__(self):
        return -1 * self

    def __lt__(self, other):
        return self.value < other

    def __call__(self, step):
        return self.value + self.slope * step

    def __getitem__(self, order):
        return self.slope if order == self.ORDER else self.value

    def sine(self):
        return Dual(slope=self.slope * math.cos(self.value), value=math.sin(self.value))

    @property
    def is_flat(self):
        return self.slope == 0

    @staticmethod
    def variable(value):
        return Dual(value, 1.0)


SHIFT = Dual(0.5)


def slope_of(x, rounds):
    y = Dual.variable(x)
    for _ in range(rounds):
        y = (3 * y * y + SHIFT).sine() if 0 > y else -y + 0.25
    return y[1] + y(2.0) + y.is_flat + (y == Dual(y.value, y.slope)) + (y != 3) + bool(y)


def test_a_record_computes_as_it_does_in_python(device):
    x = np.linspace(-1, 1, 9)
    expected = [slope_of(float(each), 3) for each in x]
    assert_same(jit.elementwise(slope_of)(device.put(x), 3), np.array(expected), ulps=64)


class Rows(Record):
    data: object
    width: int

    def __len__(self):
        return len(self.data) // self.width

    def __setitem__(self, row, value):
        self.data[row * self.width] = value


def test_a_record_is_an_argument_with_run_time_fields(device, builds):
    @jit.rawkernel
    def mark(rows):
        if jit.thread_id() < len(rows):
            rows[jit.thread_id()] = 1

    for width in (2, 3):
        mark[1, 32](Rows(out := device.zeros(6, "int8"), width))
        assert_same(out, (np.arange(6) % width == 0).astype("int8"))
    assert len(builds) == 1


def test_an_edited_method_is_not_served_from_the_cache(tmp_path):
    script = """
        import numpy as np, numbajit as jit
        from numbajit.extending import Record

        class Base(Record):
            def __neg__(self): return self.x + %d

        class Box(Base):
            x: int

        print(jit.elementwise(lambda x: -Box(x))(np.ones(1, int))[0])
    """
    assert [run_python(script % step, tmp_path) for step in (1, 2)] == ["2", "3"]


def test_a_replaced_method_is_noticed(monkeypatch):
    negated = jit.elementwise(lambda x: (-Dual(x)).value)
    assert negated(np.ones(1))[0] == -1
    monkeypatch.setattr(Dual, "__neg__", lambda self: 5 * self)
    assert negated(np.ones(1))[0] == 5


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: Dual(x) * 2, "Cannot apply * to a Dual and int"),
        (lambda x: Dual(x).valeu, "Did you mean 'value'"),
        (lambda x: Dual().value, "missing a required argument: 'value'"),
        (lambda x: Rows(x, 1)(), "no __call__"),
        (lambda x: math.sqrt(Dual(x)), "got a Dual"),
        (lambda x: (Dual(x) if x else x).value, "is a Dual on one path and float64 on another"),
    ],
)
def test_misuse_is_explained(function, words):
    with pytest.raises(jit.Error) as caught:
        jit.elementwise(function)(np.ones(2))
    assert words in str(caught.value)


def test_a_constructor_of_its_own_is_refused():
    with pytest.raises(TypeError, match="cannot have a constructor"):

        class Checked(Record):
            def __post_init__(self):
                pass
