"""The numbers and the call by which a CPU's kernel hands an asynchronous instruction to
`codegen/cpu/pending.py`."""

from __future__ import annotations

from numbajit import checker_events, dtypes
from numbajit.artifact import Site
from numbajit.checker_events import MOST_SITES
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.ir.graph import Call, Literal, Operand
from numbajit.compiler.ir.instructions import I64, call_external

# The CPU's function for all these instructions. It takes one of the numbers below, the sites, and
# the integers that stand beside the number.
PERFORM, PERFORM_OPERANDS = "numbajit_perform", 10
(
    ELECT,
    COPY,  # the target, the source, the bytes, and the size of a watched element of the source
    LOAD_BOX,  # shared memory, the map, the size of a watched element, mbarrier, mask, corner...
    STORE_BOX,  # likewise, with no mbarrier and no mask
    PRODUCT_READS,  # the address and the bytes
    PRODUCT_RESULT,  # the address, the bytes, and the size of a watched element
    COMMIT,  # the queue
    DRAIN,  # the queue, and how many groups stay
    FENCE_PROXY,
    FENCE_PRODUCTS,
    INITIALISE,  # the mbarrier and its count
    SIGNAL,  # the mbarrier, the arrivals, the bytes, and the block or -1
    AWAIT_PHASE,  # the mbarrier, the parity, and whether it may give up
    MEET,  # the barrier's number and its threads
    ARRIVE_IN_CLUSTER,
    AWAIT_CLUSTER,
) = range(16)
# A thread's queues. A store moves from the second to the third once it has read its source.
COPIES, STORES, WRITES, PRODUCTS, QUEUES = range(5)
NAMED_BARRIERS, MOST_RESULT_BYTES = 16, 1024
# The number with which MEET means the barrier of the thread's warpgroup.
WARPGROUP_BARRIER = -1


def site_of(evaluator: Evaluator, kind: type[checker_events.Finding], message: str) -> int:
    """The CPU reports some faults without the checker too, so it always knows these sites."""
    if evaluator.arch != "cpu":
        return 0
    site = Site(kind, message, evaluator.locations(), ("int64",) * 4)
    sites = evaluator.watched_sites
    return min(sites.setdefault(site, len(sites)), MOST_SITES - 1)


def perform(evaluator: Evaluator, number: int, sites: int, *operands: Operand | int) -> Operand:
    builder = evaluator.builder
    given = [
        Literal(dtypes.int64, each)
        if isinstance(each, int)
        else builder.convert_operand(each, dtypes.int64)
        for each in (number, sites, *operands, *[0] * (PERFORM_OPERANDS - len(operands)))
    ]
    call = Call(lambda _, ir, values: [call_external(ir, PERFORM, I64, values)], False, PERFORM)
    return builder.emit("call", given, [dtypes.int64], call)[0]


def suspend(evaluator: Evaluator, function: str = "numbajit_suspend") -> Operand:
    """Let the CPU's other threads run, until what `perform` has set up is over."""
    call = Call(lambda _, ir, values: [call_external(ir, function, I64, [])], False, function)
    return evaluator.builder.emit("call", [], [dtypes.int64], call)[0]
