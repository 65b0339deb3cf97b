"""Thread, warp and block indices."""

from __future__ import annotations

from typing import Any

from numbajit.compiler.frontend.calls import builtin, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import NONE, Constant, Tuple, Value
from numbajit.errors import error
from numbajit.language.definitions import implements
from numbajit.primitives import indexing as stubs
from numbajit.primitives.indexing import (
    Dim3,
    blockDim,
    blockIdx,
    gridDim,
    linear,
    thread_in_block,
    threadIdx,
    threads_in_block,
)
from numbajit.primitives.internal import ambient, reject
from numbajit.request import MOST_THREADS_PER_BLOCK, SMALL_GRID

DIMENSIONS = {threadIdx: "tid", blockIdx: "ctaid", blockDim: "ntid", gridDim: "nctaid"}
WARP = stubs.warpsize


@builtin
def require_own_threads(evaluator: Evaluator, what: Constant) -> Value:
    """A schedule gives each thread any number of elements, which their function must not see."""
    if "index" in evaluator.ambient and "sees_threads" not in evaluator.ambient:
        raise error(
            TypeError,
            f"@jit.elementwise and @jit.reduction choose their own threads, so {what.value} have "
            "no meaning here. Use jit.index() for the element's position, or @jit.rawkernel.",
        )
    return NONE


@builtin
def _register(evaluator: Evaluator, family: Constant, axis: Constant) -> Value:
    """One of the launch's indices or sizes, with the bounds that the launch guarantees."""
    require_own_threads(evaluator, Constant("thread indices"))
    facts, is_size = evaluator.facts, int(family.value.startswith("n"))
    if axis.value != "x" and facts.one_dimensional:
        return Constant(is_size)
    if family.value.endswith("tid"):
        most = MOST_THREADS_PER_BLOCK
    elif axis.value == "x":
        most = SMALL_GRID if facts.small_grid else (1 << 31) - 1
    else:
        most = (1 << 16) - 1
    [value] = evaluator.builder.apply("register", attribute=f"{family.value}.{axis.value}")
    # A grid has at least one cluster, so a loop that steps by the count of them cannot raise.
    least = facts.cluster["xyz".index(axis.value)] if family.value == "nctaid" else is_size
    value.bounds = least, most - 1 + is_size
    return evaluator.builder.integer(value)


def _define_dimensions(stub: Any, family: str) -> None:
    @implements(stub)
    def read() -> Dim3:
        return Dim3(_register(family, "x"), _register(family, "y"), _register(family, "z"))


for _stub, _family in DIMENSIONS.items():
    _define_dimensions(_stub, _family)


@implements(stubs.thread_id)
def _thread_id() -> Any:
    # A launch of an exact size numbers only the threads that run the body.
    if (given := ambient("thread_id")) is not None:
        return given
    return linear(blockIdx(), gridDim()) * threads_in_block() + thread_in_block()


@implements(stubs.warp_id)
def _warp_id() -> Any:
    return thread_in_block() // WARP


@implements(stubs.lane_id)
def _lane_id() -> Any:
    return thread_in_block() % WARP


@builtin
def _first_axes(evaluator: Evaluator, name: Constant, ndim: Value, *axes: Value) -> Value:
    count = require_known(ndim, f"The argument of {name.value}()")
    if type(count) is not int or not 1 <= count <= 3:
        raise error(ValueError, f"{name.value}() takes 1, 2 or 3 dimensions, got {count!r}.")
    return Tuple(axes[:count]) if count > 1 else axes[0]


@implements(stubs.grid, prefer_literal=True)
def _grid(ndim: int) -> Any:
    block, size, thread = blockIdx(), blockDim(), threadIdx()
    x, y = block.x * size.x + thread.x, block.y * size.y + thread.y
    return _first_axes("grid", ndim, x, y, block.z * size.z + thread.z)


@implements(stubs.gridsize, prefer_literal=True)
def _gridsize(ndim: int) -> Any:
    blocks, size = gridDim(), blockDim()
    return _first_axes("gridsize", ndim, blocks.x * size.x, blocks.y * size.y, blocks.z * size.z)


@implements(stubs.index)
def _index() -> Any:
    if ambient("index") is None:
        reject(
            TypeError,
            "index() works only in a function that @jit.elementwise or @jit.reduction maps "
            "over arrays. In a raw kernel, use thread_id().",
        )
    return ambient("index")
