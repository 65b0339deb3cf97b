"""A compiled kernel, and how it reports a fault."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from numbajit.errors import Location
from numbajit.reports.details import Details, KernelDetails, Usage
from numbajit.reports.display import Displayable

# The fault record is int64s. A failing thread writes its site's number + 1, block x y z, thread
# x y z, and the site's values. The last word counts the blocks that come to a grid's barrier.
FIRST_FAULT_VALUE, FAULT_VALUES = 7, 9
GRID_COUNTER = FIRST_FAULT_VALUE + FAULT_VALUES
FAULT_WORDS = GRID_COUNTER + 1
# A kernel that calls one of these functions needs a launch of its own kind.
GRID_BARRIER, PRINT = "numbajit_grid_barrier", "vprintf"
# Why the CPU could not finish a launch.
STUCK_IN_WARP, STUCK_IN_GRID = 1, 2


class Site(NamedTuple):
    """A place that raises or warns. The message has a `{}` field for each run-time value."""

    kind: type[BaseException]
    message: str
    locations: tuple[Location, ...]
    # The name of each value's dtype. A float travels as the bits of a float64.
    values: tuple[str, ...] = ()


class Artifact(NamedTuple):
    """A compiled kernel: machine code, and what the launcher must know about it."""

    code: bytes
    symbol: str
    written: tuple[int, ...]
    faults: tuple[Site, ...]
    warnings: tuple[Site, ...]
    shared_bytes: int
    uses_dynamic_shared: bool
    # Whether its blocks wait for one another, and so must all be running at once.
    cooperative: bool = False
    # Whether the CPU must run its blocks in order, on one core.
    serial: bool = False
    # The dynamic shared memory that it needs, where that is known.
    reserved_bytes: int = 0


class Inference(NamedTuple):
    """What a function returns: dtype names, nested in lists as its tuples are.

    If it calls `conclude`, the result is what that was given, and the ambient names that were read.
    """

    result: Any
    operations: int
    uses_index: bool
    may_raise: bool


class _CompiledFields(NamedTuple):
    llvm: str
    ptx: str
    cubin: bytes
    registers: int
    shared_bytes: int
    local_bytes: int

    def __repr__(self) -> str:
        return (
            f"<compiled kernel: {self.registers} registers, {self.shared_bytes} bytes of shared "
            f"and {self.local_bytes} bytes of local memory>"
        )


class Compiled(Displayable, _CompiledFields):
    """The result of `compile`. Print it, or let a notebook show it.

    For the CPU, `ptx` and `cubin` are empty and `registers` is 0.
    """

    # Not a field, so that it still unpacks into six.
    _details: Details | None = None

    @classmethod
    def _of(cls, llvm: str, ptx: str, cubin: bytes, details: Details) -> Compiled:
        [kernel] = details.kernels
        compiled = cls(llvm, ptx, cubin, *kernel.usage[:3])
        compiled._details = details
        return compiled

    def _to_show(self) -> tuple[Details, str, str, bytes]:
        if (details := self._details) is None:  # it was made from its fields, as by `_replace`
            target = re.search(r"\.target\s+(\w+)", self.ptx)
            usage = Usage(self.registers, self.shared_bytes, self.local_bytes, None)
            kernel = KernelDetails("A kernel", usage)
            details = Details(kernel.name, target[1] if target else "cpu", (kernel,))
        return details, self.llvm, self.ptx, self.cubin
