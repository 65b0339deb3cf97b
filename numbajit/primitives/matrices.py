"""Matrix instructions, which a warp or a warpgroup runs together.

Each takes and gives a thread's own elements in the order of its registers, which the PTX manual
calls a fragment. `cute.nvgpu` has that order as layouts.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.dtypes import DType
from numbajit.primitives.base import in_kernel

# A core matrix has eight rows of 16 bytes. `ldmatrix` moves those, and `wgmma` reads them.
CORE_ROWS, CORE_BYTES = 8, 16
# The deepest instructions take this many bytes along K. A warp has 16 rows, and a warpgroup 64.
DEPTH_BYTES, WARP_ROWS, WARPGROUP_ROWS = 32, 16, 64
MOST_COLUMNS, REGISTER_BYTES = 256, 4


class MatrixProduct(NamedTuple):
    """An instruction's (m, k) @ (k, n), and its element types. float32 operands mean TF32."""

    m: int
    n: int
    k: int
    a: DType
    b: DType
    c: DType


class SharedMatrix(NamedTuple):
    """An operand of `wgmma`, as its descriptor tells it. A row is an m or an n."""

    # A shared array, and the position of the first element in it, before the swizzle.
    memory: Any
    position: Any
    # The bytes that are swizzled together: 16 for no swizzle, 32, 64 or 128.
    width: int
    leading_bytes: int
    stride_bytes: int
    is_k_major: bool
    # A constant that is added to the position. It costs the descriptor one addition.
    shift: int = 0


def operand_offset(
    row: int, k: int, itemsize: int, width: int, leading: int, stride: int, is_k_major: bool
) -> int:
    """How many bytes from its start `wgmma` looks for an element, before the swizzle."""
    along, across = (k, row) if is_k_major else (row, k)
    if not is_k_major and width == CORE_BYTES:
        leading, stride = stride, leading
    along *= itemsize
    within = across % CORE_ROWS * width + along % width
    return along // width * leading + across // CORE_ROWS * stride + within


@in_kernel
def warp_product(product: MatrixProduct, a: Any, b: Any, c: Any) -> tuple[Any, ...]:
    """`mma.sync`: the thread's elements of `a @ b + c`, from tuples of its elements of each."""


@in_kernel
def watched_operand(memory: Any, position: int, count: int) -> tuple[Any, ...] | None:
    """Under the checker, a fragment of A, which is then in use until the next product's wait."""


@in_kernel
def warpgroup_product(
    product: MatrixProduct, d: Any, a: Any, b: SharedMatrix, c: Any, accumulates: Any
) -> None:
    """Start a `wgmma`. `d` and `c` are each a local array and a position in it.

    `a` is a `SharedMatrix`, or a tuple of the thread's elements.
    """


@in_kernel
def fence() -> None:
    """Order a thread's earlier accesses to its fragments before the next `gemm` of a warpgroup."""


@in_kernel
def commit_group() -> None:
    """Make a group of the products that the warpgroup has started since the last one."""


@in_kernel
def wait_group(group: int) -> None:
    """Wait until at most `group` of the warpgroup's latest groups of products are unfinished."""


@in_kernel
def load_matrices(memory: Any, position: Any, count: int, transposes: bool) -> tuple[Any, ...]:
    """`ldmatrix` of `count` core matrices. Lane `i` gives the position of the `i`th of all rows."""


@in_kernel
def store_matrices(memory: Any, position: Any, values: tuple[Any, ...], transposes: bool) -> None:
    """`stmatrix`, the inverse of `load_matrices`."""


@in_kernel
def setmaxregister_increase(reg_count: int) -> None:
    """Wait until each thread of this warpgroup can have `reg_count` registers, on sm_90."""


@in_kernel
def setmaxregister_decrease(reg_count: int) -> None:
    """Give up all but `reg_count` of each thread's registers to other warpgroups, on sm_90."""


@in_kernel
def rebind(old: Any, new: Any, refusal: str) -> None:
    """Give `new` to the user's variable that holds `old`. Any other holder is an error."""
