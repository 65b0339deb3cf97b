"""Seeded random shapes, layouts, axes and dtypes, against the floor in 32-byte sectors."""

import concurrent.futures
import functools
import math
import multiprocessing
import os
import statistics

import numpy as np

import numbajit as jit
from benchmarks.measure import OURS, Table, check, copy_rate, geometric_mean, microseconds

CASES = 120
SECTOR = 32
LEAST_BYTES = 256_000_000
DTYPES = ["uint8", "int16", "float16", "int32", "float32", "float32", "float64", "complex64"]

add = jit.elementwise(lambda x, y: x + y)
total = jit.reduction(lambda x: x)
largest = jit.reduction(op="max")(lambda x: x)


def _shape(rng, elements):
    """One to four extents whose logarithms are a random split of the total's."""
    shares = rng.dirichlet(np.ones(rng.integers(1, 5)))
    shape = [max(2, round(elements**share)) for share in shares]
    longest = int(np.argmax(shape))
    shape[longest] = math.ceil(elements / (math.prod(shape) / shape[longest]))
    if rng.random() < 0.5:  # as often as not, people choose round sizes
        shape = [-(-extent // 16) * 16 if extent > 64 else extent for extent in shape]
    return tuple(shape)


class Operand:
    """A view of a base array: perhaps permuted, offset, reversed or with a step."""

    def __init__(self, rng, shape, dtype):
        self.dtype = np.dtype(dtype)
        self.order = rng.permutation(len(shape)) if rng.random() < 0.35 else np.arange(len(shape))
        self.stored = [shape[axis] for axis in self.order]
        self.cuts = [slice(None)] * len(shape)
        if rng.random() < 0.4:
            axis = rng.integers(len(shape))
            start, step = [(1, 1), (3, 1), (None, -1), (None, 2), (None, 3)][rng.integers(5)]
            self.stored[axis] = self.stored[axis] * abs(step) + (start or 0)
            self.cuts[axis] = slice(start, None, step)

    def cut(self, base):
        return base[tuple(self.cuts)].transpose(np.argsort(self.order).tolist())

    def make(self):
        import cupy

        values = cupy.random.random_sample(self.stored, "float32")
        values *= 100 if self.dtype.kind in "iu" else 1e-4
        return self.cut(values.astype(self.dtype, copy=False))

    def touched_bytes(self):
        import cupy

        count, per_sector = math.prod(self.stored), SECTOR // self.dtype.itemsize
        marks = cupy.zeros(count + -count % per_sector, bool)
        self.cut(marks[:count].reshape(self.stored))[...] = True
        words = marks.view(f"uint{min(per_sector, 8) * 8}").reshape(-1, max(per_sector // 8, 1))
        return SECTOR * int(cupy.count_nonzero(functools.reduce(cupy.bitwise_or, words.T)))

    def __str__(self):
        cuts = ",".join(
            f"{c.start or ''}:{f':{c.step}' if c.step not in (None, 1) else ''}" for c in self.cuts
        )
        moved = (
            "".join(map(str, np.argsort(self.order)))
            if list(self.order) != sorted(self.order)
            else ""
        )
        sliced = f"[{cuts}]" if any(cut != slice(None) for cut in self.cuts) else ""
        return f"{self.dtype}({'×'.join(map(str, self.stored))}){sliced}{moved and f'.T{moved}'}"


def case(seed):
    """The operands; the call on arrays; the same in CuPy; and a name."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype(rng.choice(DTYPES))
    elements = LEAST_BYTES * rng.uniform(1, 2) / dtype.itemsize
    if seed % 2:
        shape = _shape(rng, elements)
        axes = tuple(a for a in range(len(shape)) if rng.random() < 0.5) or (
            int(rng.integers(len(shape))),
        )
        name = "sum" if dtype.kind == "c" or rng.random() < 0.6 else "max"
        ours = functools.partial(total if name == "sum" else largest, axis=axes)
        operand = Operand(rng, shape, dtype)
        return [operand], ours, functools.partial(_reduce, name, axes), f"{operand}.{name}{axes}"
    shape = _shape(rng, elements / 2)
    other = (
        tuple(extent if rng.random() < 0.5 else 1 for extent in shape)
        if rng.random() < 0.3
        else shape
    )
    operands = [
        Operand(rng, shape, dtype),
        Operand(rng, other, rng.choice(DTYPES) if rng.random() < 0.2 else dtype),
    ]
    return operands, add, lambda x, y: x + y, f"{operands[0]} + {operands[1]}"


def _reduce(name, axes, array):
    if name == "max" or array.dtype.kind in "iu":
        return getattr(array, name)(axes)
    return array.sum(axes, np.promote_types(array.dtype, "float64")).astype(array.dtype)


def _compile(seed):
    import cupy

    operands, ours, _, _ = case(seed)
    ours(*(operand.cut(cupy.empty(operand.stored, operand.dtype)) for operand in operands))
    cupy.get_default_memory_pool().free_all_blocks()


def _summary(times, kinds):
    """Time over floor, for all cases and for each kind of them."""
    note = (
        "Seeded random shapes, layouts, axes and dtypes. Each case moves at least 256 MB, and its "
        "floor counts the 32-byte sectors that it touches."
    )
    table = Table("Random layouts", note, "multiples of the floor")
    ratios = dict(zip(times.rows, times.ratio(OURS, "floor")))
    for kind, cases in kinds.items():
        if found := [ratios[name] for name in cases]:
            row = f"{kind}: {len(found)} cases"
            table.add(row, "geometric mean", geometric_mean(found))
            table.add(row, "median", statistics.median(found))
            table.add(row, "worst", max(found))
    within = sum(ratio <= 1.1 for ratio in ratios.values())
    table.summary = f"{within} of {len(ratios)} are within 1.1 times the floor."
    return table


def run(options):
    import cupy

    seeds = options.seeds or range(CASES)
    # Fill the disk cache from several processes, as compiling would take most of the run.
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(min(os.cpu_count(), 12), spawn) as pool:
        list(pool.map(_compile, seeds))
    note = (
        "An operand is written as its stored shape, then any slice, then any transposition. "
        "`--seeds` repeats a case by its number."
    )
    times = Table("The worst ten layouts", note, ratios=[(OURS, "floor")])
    kinds = {kind: [] for kind in ("all", "elementwise", "reductions")}
    kinds |= {f"{size}-byte elements": [] for size in (1, 2, 4, 8)}
    for seed in seeds:
        operands, ours, reference, name = case(seed)
        arrays = [operand.make() for operand in operands]
        expected, name = reference(*arrays), f"{seed}: {name}"
        check(ours(*arrays), expected, name, 2e-3 if expected.dtype == "float16" else 1e-5)
        moved = expected.nbytes + sum(operand.touched_bytes() for operand in operands)
        times.add(name, "floor", moved / copy_rate())
        times.add(name, OURS, microseconds(functools.partial(ours, *arrays), seconds=0.008))
        operation = "elementwise" if ours is add else "reductions"
        for kind in "all", operation, f"{operands[0].dtype.itemsize}-byte elements":
            kinds[kind].append(name)
        del arrays, expected
        cupy.get_default_memory_pool().free_all_blocks()
    summary = _summary(times, kinds)
    worst = sorted(times.rows.items(), key=lambda row: row[1]["floor"] / row[1][OURS])
    times.rows = dict(worst[:10])
    return [summary, times]
