"""The same elementwise work on many small arrays of any sizes, in one launch on a GPU.

Their addresses go to a table in scratch memory, as the parameters of a kernel that stores them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.backends.contract import Geometry
from numbajit.dtypes import DType
from numbajit.primitives.indexing import blockIdx, gridDim, threadIdx
from numbajit.primitives.internal import advance, at_address, tuple_map
from numbajit.request import Static
from numbajit.runtime.plan import Address, Buffer, Plan, Scalar, Step
from numbajit.schedules.indexing import THREADS, Values, upto
from numbajit.schedules.loop_nest import ceiling
from numbajit.schedules.program import Program, outputs_for

# Fewer arrays than these are no quicker this way.
FEWEST = 8
# A kernel's parameters may take 4 KiB.
_WORDS_IN_A_LAUNCH = 256
_ELEMENTS_PER_THREAD, _MOST_BLOCKS_FOR_AN_ARRAY = 4, 64


class JobArray(NamedTuple):
    """An array that each job has: the word of its address, and a step of 0 for one element."""

    word: int
    dtype: DType
    step: int


class Work(NamedTuple):
    """What all the jobs of a launch share."""

    program: Static
    # A `Scalar`, or a `JobArray` in a `Static`, for each.
    sources: tuple[Any, ...]
    targets: tuple[Any, ...]


def store_words(table: Any, start: int, words: Values) -> None:
    for number, word in enumerate(words):
        table[start + number] = word


def over_jobs(program: Program, sources: Values, targets: Values, table: Any, width: int) -> None:
    """A row of the table has a job's size, and then its addresses."""
    row = blockIdx().y * width
    size = table[row]

    def start(operand: Any) -> Any:
        is_array = isinstance(operand, JobArray)
        return at_address(table[row + operand.word], operand.dtype) if is_array else operand

    def read(source: Any, first: Any, at: int) -> Any:
        return advance(first, at * source.step)[()] if isinstance(source, JobArray) else first

    def load(at: int) -> Values:
        return tuple_map(lambda source, first: read(source, first, at), sources, inputs)

    def compute(base: int) -> None:
        places = tuple_map(lambda number: base + number * THREADS, upto(_ELEMENTS_PER_THREAD))
        # Past the end the first element is read again, as a branch would delay the load.
        loaded = tuple_map(lambda at: load(at if at < size else base), places)
        for at, values in zip(places, loaded):
            if at < size:
                for output, value in zip(outputs, outputs_for(program, values)):
                    advance(output, at)[()] = value

    inputs, outputs = tuple_map(start, sources), tuple_map(start, targets)
    stretch = THREADS * _ELEMENTS_PER_THREAD
    for base in range(blockIdx().x * stretch + threadIdx().x, size, gridDim().x * stretch):
        compute(base)


def add_steps(plan: Plan, work: Work, jobs: Sequence[Sequence[Buffer]]) -> None:
    """Each job has an array for each `JobArray`, and ends with its targets."""
    words: list[Any] = [word for job in jobs for word in (job[-1].size, *map(Address, job))]
    words += [0] * (-len(words) % _WORDS_IN_A_LAUNCH)
    table, alone = plan.add_scratch(dtypes.int64, (len(words),)), Geometry((1, 1, 1), (1, 1, 1))
    for start in range(0, len(words), _WORDS_IN_A_LAUNCH):
        own = tuple(words[start : start + _WORDS_IN_A_LAUNCH])
        plan.steps.append(Step(store_words, (table, start, own), alone))
    blocks = ceiling(max(job[-1].size for job in jobs), THREADS * _ELEMENTS_PER_THREAD)
    geometry = Geometry((min(blocks, _MOST_BLOCKS_FOR_AN_ARRAY), len(jobs), 1), (THREADS, 1, 1))
    plan.steps.append(Step(over_jobs, (*work, table, len(jobs[0]) + 1), geometry, disjoint=False))
    plan.written.update(array.slot for job in jobs for array in job[-len(work.targets) :])


def work_of(program: Program, sources: Sequence[Any], targets: Sequence[Buffer]) -> Work | None:
    """None unless each operand is a number, one element, or dense and laid out as the targets."""
    like, words = targets[0].layout._replace(offset=0), iter(range(1, 1 << 16))
    if not like.size or like != like.dense(like.shape, like.order):
        return None
    described: list[Any] = []
    for operand in (*sources, *targets):
        if isinstance(operand, Scalar):
            described.append(operand)
            continue
        if not isinstance(operand, Buffer):
            return None
        step = int(operand.layout.strides == like.strides)
        if not step and any(operand.layout.strides):
            return None
        described.append(Static(JobArray(next(words), operand.dtype, step)))
    return Work(Static(program), tuple(described[: len(sources)]), tuple(described[len(sources) :]))
