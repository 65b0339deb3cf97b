"""Seeded random tiled programs, on odd extents, odd sizes and any strides."""

import numpy as np
import pytest
from oracle import EFFORT

import numbajit as jit

_SIZES = 1, 2, 3, 5, 8, 16, 20, 32, 33, 64, 100, 128
_DTYPES = "int8", "int16", "int32", "int64", "float32", "float64"


class RandomProgram:
    """Each expression has the shape of [i, j], and small whole values, so that sums are exact."""

    def __init__(self, rng):
        self.rng, self.names = rng, []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def expression(self, depth):
        if not depth:
            return self.pick("a[i, j]", "b[j, i].T", "c[i, j]", "a[ids[i], j]", *self.names * 2)
        x, y, axis = self.expression(depth - 1), self.expression(depth - 1), self.pick(0, 1)
        fold = self.pick("sum", "max", "min", "argmax", "argmin")
        return self.pick(
            f"({x} {self.pick('+', '-')} {y})",
            f"np.where({x} > {y}, {y}, row[j])",
            f"np.maximum({x}, column[i, None])",
            f"({x} + {y}.{fold}(axis={axis}, keepdims=True) % 5)",
            f"({x} - {y}.{fold}() % 3)",
            f"({x}.cumsum(axis={axis}) % 7)",
            f"({x}.T + {y}.T.{fold}(axis=0) % 3).T",
            f"({x} * (np.arange(j.start, j.stop) % 3))",
            f"({x}[::-1] + np.roll({y}, 2, {axis}) + {y}[:, -1:])",
            f"np.stack([np.int16({x}), np.int16({y})], {axis}).reshape(len(a[i]), -1)[:, ::2]",
            f"{x}.astype(np.{self.pick(*_DTYPES[1:])})",
        )

    def source(self):
        sizes = self.pick(*_SIZES), self.pick(*_SIZES)
        lines = []
        for name in "uv":
            lines.append(f"{name} = {self.expression(self.pick(1, 2))}.astype(np.float64)")
            self.names.append(name)
        lines += [
            f"for k in jit.tiles({self.pick('i.stop', 'len(a)', '3')}, {self.pick(*_SIZES[2:])}):",
            f"    u, v = {self.pick('v', 'u')} + a[k, j].sum(axis=0), \\",
            f"        {self.expression(1)} % np.float64(9)",
            f"out[i, j] {self.pick('=', '+=')} {self.expression(1)} + u",
        ]
        head = f"def f(a, b, c, row, column, ids, out):\n  for i, j in jit.tiles(a.shape, {sizes}):"
        return "\n    ".join([head, *lines])

    def array(self, shape, dtype):
        """A base, and the function that cuts the array from it."""
        steps = [self.pick(1, 1, 1, 2, -1) for _ in shape]
        margins, is_flipped = [self.pick(0, 0, 1, 8) for _ in shape], self.pick(False, False, True)
        whole = [n * abs(step) + m for n, step, m in zip(shape, steps, margins, strict=True)]
        base = self.rng.integers(-3, 4, whole[::-1] if is_flipped else whole).astype(dtype)
        cuts = tuple(slice(m, None) for m in margins), tuple(slice(None, None, s) for s in steps)
        return base, lambda x: (x.T if is_flipped else x)[cuts[0]][cuts[1]]


@pytest.mark.parametrize("seed", range(6 * EFFORT))
def test_a_random_program_equals_its_py_func(scheduled, seed):
    program = RandomProgram(rng := np.random.default_rng(seed))
    exec(source := program.source(), names := {"np": np, "jit": jit})
    m, n = (program.pick(rng.integers(3, 140), 16 * rng.integers(1, 9)) for _ in range(2))
    shapes = (m, n), (n, m), (m, n), (n,), (m,)
    arrays = [program.array(shape, program.pick(*_DTYPES)) for shape in shapes]
    arrays += (rng.integers(-m, m, m), lambda x: x), program.array((m, n), "float64")
    expected = [cut(base.copy()) for base, cut in arrays]
    given = [scheduled.view(base, cut) for base, cut in arrays]
    names["f"](*expected)
    jit.tiled(names["f"], check=seed % 2 == 1)(*given)
    np.testing.assert_array_equal(jit.to_host(given[-1]), expected[-1], source)
