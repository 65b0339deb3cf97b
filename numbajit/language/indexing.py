"""Thread, warp and block indices."""

from __future__ import annotations

from typing import Any

from numbajit.artifact import MOST_THREADS_PER_BLOCK, SMALL_GRID
from numbajit.compiler import instructions
from numbajit.compiler.calls import builtin
from numbajit.compiler.evaluator import Evaluator
from numbajit.compiler.graph import Variable
from numbajit.compiler.values import NONE, Constant, Number, Value
from numbajit.errors import error
from numbajit.extending import intrinsic, overload, types
from numbajit.primitives import indexing as stubs
from numbajit.primitives.indexing import Dim3, blockDim, blockIdx, gridDim, threadIdx
from numbajit.primitives.internal import ambient, reject

DIMENSIONS = {threadIdx: "tid", blockIdx: "ctaid", blockDim: "ntid", gridDim: "nctaid"}
WARP = 32


@intrinsic(pure=True)
def _read_register(typing_context: Any, name: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return instructions.special_register(builder, name.literal_value)

    return types.int32(name), codegen


@builtin
def require_own_threads(evaluator: Evaluator, what: Constant) -> Value:
    """A schedule gives each thread any number of elements, which their function must not see."""
    if "index" in evaluator.ambient:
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
    value = evaluator.apply(_read_register, Constant(f"{family.value}.{axis.value}"))
    assert isinstance(value, Number) and isinstance(value.operand, Variable)
    value.operand.bounds = is_size, most - 1 + is_size
    return evaluator.builder.integer(value.operand)


def _define_dimensions(stub: Any, family: str) -> None:
    def read() -> Dim3:
        return Dim3(_register(family, "x"), _register(family, "y"), _register(family, "z"))

    overload(stub)(lambda: read)


for _stub, _family in DIMENSIONS.items():
    _define_dimensions(_stub, _family)


def _linear(index: Dim3, size: Dim3) -> int:
    return index.x + size.x * (index.y + size.y * index.z)


@overload(stubs.thread_id)
def _thread_id() -> Any:
    def thread_id() -> Any:
        # A launch of an exact size numbers only the threads that run the body.
        if (given := ambient("thread_id")) is not None:
            return given
        block = blockDim()
        first = _linear(blockIdx(), gridDim()) * (block.x * block.y * block.z)
        return first + _linear(threadIdx(), block)

    return thread_id


@overload(stubs.warp_id)
def _warp_id() -> Any:
    return lambda: _linear(threadIdx(), blockDim()) // WARP


@overload(stubs.lane_id)
def _lane_id() -> Any:
    return lambda: _linear(threadIdx(), blockDim()) % WARP


@overload(stubs.index)
def _index() -> Any:
    def index() -> Any:
        if ambient("index") is None:
            reject(
                TypeError,
                "index() works only in a function that @jit.elementwise or @jit.reduction maps "
                "over arrays. In a raw kernel, use thread_id().",
            )
        return ambient("index")

    return index
