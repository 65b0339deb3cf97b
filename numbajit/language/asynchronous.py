"""Asynchronous copies and their barriers: PTX for a GPU, and a call of `codegen/cpu/` for a CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from llvmlite import ir

from numbajit import dtypes
from numbajit.checker_events import MOST_SITES, AsyncRead, AsyncWrite, BarrierUse
from numbajit.compiler.frontend.calls import macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    NONE,
    Array,
    Constant,
    Number,
    Tuple,
    Value,
    describe,
    is_integer,
    known,
)
from numbajit.compiler.ir.graph import Call, Literal, Operand
from numbajit.compiler.ir.instructions import I64
from numbajit.compiler.ir.operations import PointerType
from numbajit.errors import error
from numbajit.language.checks import note_wait
from numbajit.language.cpu_instructions import (
    AWAIT_PHASE,
    COMMIT,
    COPIES,
    COPY,
    DRAIN,
    ELECT,
    FENCE_PROXY,
    INITIALISE,
    LOAD_BOX,
    MEET,
    NAMED_BARRIERS,
    SIGNAL,
    STORE_BOX,
    STORES,
    WRITES,
    perform,
    site_of,
    suspend,
)
from numbajit.language.internal import run_at
from numbajit.primitives import asynchronous as stubs
from numbajit.primitives.external import Snippet
from numbajit.primitives.indexing import lane_id

_MOST_COUNT = (1 << 20) - 1
_FAMILIES = "cp.", "mbarrier.", "fence.", "prefetch.", "bar."


def _ptx(
    evaluator: Evaluator, arch: str, text: str, operands: Sequence[Operand] = (), *results: Any
) -> Sequence[Operand]:
    name = next(word for word in text.split() if word.startswith(_FAMILIES))
    evaluator.require_arch(arch, name.partition(".shared")[0].rstrip(";"))
    return evaluator.builder.emit("ptx", operands, results, Snippet(f"{{ {text} }}", False))


def _word(evaluator: Evaluator, value: Value, what: str, low: int, high: int) -> Operand:
    """An integer operand. The CPU always checks its range, and a GPU does so under checks."""
    if not is_integer(value):
        raise error(TypeError, f"{what} must be an integer, got {describe(value)}.")
    builder, message = evaluator.builder, f"{what} must be from {low} to {high}, got"
    if isinstance(given := known(value), int) and not low <= given <= high:
        raise error(ValueError, f"{message} {given}.")
    number = builder.convert(value, dtypes.int64).operand
    if evaluator.arch == "cpu" or evaluator.options.check:
        for pair in ((Literal(dtypes.int64, low), number), (number, Literal(dtypes.int64, high))):
            evaluator.require(builder.compute("le", *pair), ValueError, message, value)
    return builder.convert_operand(number, dtypes.int32)


def _pending(value: Value) -> int:
    if type(count := require_known(value, "The number of groups")) is not int or count < 0:
        raise error(ValueError, f"The number of groups must be an integer from 0 up, got {count}.")
    return count


def _memory(place: Value) -> Array:
    return cast(Array, cast(Tuple, place).items[0])


def _name(array: Array) -> str:
    return array.name or "an array"


def _address(evaluator: Evaluator, place: Value, count: int, is_shared: bool = True) -> Operand:
    first, _ = run_at(evaluator, _memory(place), cast(Tuple, place).items[1], count)
    pointer = first.pointer.operand
    if pointer.type is not (PointerType.SHARED if is_shared else PointerType.GLOBAL):
        space = "shared" if is_shared else "global"
        raise error(
            TypeError, f"This needs {space} memory, and {_name(first)} may be another kind."
        )
    is_window = is_shared and evaluator.arch != "cpu"
    return evaluator.builder.apply("to_shared_address" if is_window else "to_address", pointer)[0]


def _watched_size(evaluator: Evaluator, array: Array) -> Operand:
    """The size of a global array's element, or 0 if no access to it can race."""

    def emit(context: Any, builder: ir.IRBuilder, values: list[Any]) -> list[Any]:
        # Only now is it known which arguments the kernel writes.
        is_input = evaluator.facts.disjoint and not array.buffers & evaluator.written
        return [I64(0 if is_input else array.stored.itemsize)]

    return evaluator.builder.emit("call", [], [dtypes.int64], Call(emit, True, "watched_size"))[0]


def _copy_sites(evaluator: Evaluator, what: str, target: Array, source: Array) -> int:
    written = site_of(evaluator, AsyncWrite, f"starts {what} into {_name(target)}")
    read = site_of(evaluator, AsyncRead, f"starts {what} from {_name(source)}")
    return written + read * MOST_SITES


@macro(stubs.elect_lane)
def _elect_lane(evaluator: Evaluator) -> Value:
    if evaluator.arch == "cpu":
        site = site_of(evaluator, BarrierUse, "calls what a warp's first lane does for it")
        perform(evaluator, ELECT, site)
    return evaluator.apply(lambda: lane_id() == 0)


@macro(stubs.copy_async)
def _copy_async(
    evaluator: Evaluator, target: Value, source: Value, count: Value, keeps_in_l1: Value
) -> Value:
    evaluator.note_write(_memory(target))
    size = known(count) * _memory(target).stored.itemsize
    places = [_address(evaluator, each, known(count), each is target) for each in (target, source)]
    if evaluator.arch == "cpu":
        sites = _copy_sites(evaluator, "a copy", _memory(target), _memory(source))
        perform(evaluator, COPY, sites, *places, size, _watched_size(evaluator, _memory(source)))
        return NONE
    text = f"cp.async.{'ca' if known(keeps_in_l1) else 'cg'}.shared.global [$0], [at], {size};"
    _ptx(evaluator, "sm_80", f".reg .u64 at; cvta.to.global.u64 at, $1; {text}", places)
    return NONE


def _corner(evaluator: Evaluator, corner: Tuple) -> list[Operand]:
    limits = dtypes.int32.limits
    return [_word(evaluator, each, "A coordinate for TMA", *limits) for each in corner.items]


def _listed(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + axis}" for axis in range(count)) + "}"


@macro(stubs.load_box)
def _load_box(
    evaluator: Evaluator,
    target: Value,
    count: Value,
    array: Array,
    tensor_map: Number,
    corner: Tuple,
    barrier: Value,
    blocks: Value,
) -> Value:
    evaluator.note_write(_memory(target))
    first = _address(evaluator, target, known(count)), tensor_map.operand
    mbarrier, place, mask = _address(evaluator, barrier, 1), _corner(evaluator, corner), []
    if known(blocks) is not None:
        most = (1 << evaluator.facts.cluster_blocks) - 1
        word = _word(evaluator, blocks, "In this cluster, a multicast's mask", 1, most)
        mask = [evaluator.builder.convert_operand(word, dtypes.uint16)]
    if evaluator.arch == "cpu":
        sites = _copy_sites(evaluator, "a TMA load", _memory(target), array)
        size = _watched_size(evaluator, array)
        perform(evaluator, LOAD_BOX, sites, *first, size, mbarrier, mask[0] if mask else 0, *place)
        return NONE
    text = (
        f"cp.async.bulk.tensor.{len(place)}d.shared::cluster.global.tile"
        f".mbarrier::complete_tx::bytes{'.multicast::cluster' * len(mask)} "
        f"[$0], [$1, {_listed(3, len(place))}], [$2]{f', ${3 + len(place)}' * len(mask)};"
    )
    # ptxas warns that a multicast is slow on a plain sm_90 target.
    arch = "sm_90a" if mask and evaluator.arch == "sm_90" else "sm_90"
    _ptx(evaluator, arch, text, [*first, mbarrier, *place, *mask])
    return NONE


@macro(stubs.store_box)
def _store_box(
    evaluator: Evaluator,
    source: Value,
    count: Value,
    array: Array,
    tensor_map: Number,
    corner: Tuple,
) -> Value:
    evaluator.note_write(array)
    first = _address(evaluator, source, known(count)), tensor_map.operand
    place = _corner(evaluator, corner)
    if evaluator.arch == "cpu":
        sites = _copy_sites(evaluator, "a TMA store", array, _memory(source))
        perform(evaluator, STORE_BOX, sites, *first, array.stored.itemsize, 0, 0, *place)
        return NONE
    name = f"cp.async.bulk.tensor.{len(place)}d.global.shared::cta.tile.bulk_group"
    _ptx(evaluator, "sm_90", f"{name} [$1, {_listed(2, len(place))}], [$0];", [*first, *place])
    return NONE


def _simple(evaluator: Evaluator, arch: str, text: str, *on_cpu: int) -> Value:
    """An instruction with no operands. `on_cpu` is its number and its integers, if it has any."""
    if evaluator.arch != "cpu":
        _ptx(evaluator, arch, text)
    elif on_cpu:
        perform(evaluator, on_cpu[0], 0, *on_cpu[1:])
    return NONE


macro(stubs.commit_copies)(lambda e: _simple(e, "sm_80", "cp.async.commit_group;", COMMIT, COPIES))
macro(stubs.commit_stores)(
    lambda e: _simple(e, "sm_90", "cp.async.bulk.commit_group;", COMMIT, STORES)
)


@macro(stubs.fence_proxy)
def _fence_proxy(evaluator: Evaluator, space: Constant) -> Value:
    on_cpu = () if space.value == ".global" else (FENCE_PROXY,)  # only shared memory is checked
    return _simple(evaluator, "sm_90", f"fence.proxy.async{space.value};", *on_cpu)


@macro(stubs.wait_copies)
def _wait_copies(evaluator: Evaluator, pending: Value) -> Value:
    count = _pending(pending)
    return _simple(evaluator, "sm_80", f"cp.async.wait_group {count};", DRAIN, COPIES, count)


@macro(stubs.await_copies_at)
def _await_copies_at(evaluator: Evaluator, barrier: Value) -> Value:
    if evaluator.arch == "cpu":
        evaluator.apply(stubs.commit_copies)
        return _wait_copies(evaluator, Constant(0))
    text = "cp.async.mbarrier.arrive.shared.b64 [$0];"
    _ptx(evaluator, "sm_80", text, [_address(evaluator, barrier, 1)])
    return NONE


@macro(stubs.wait_stores)
def _wait_stores(evaluator: Evaluator, pending: Value, only_reads: Value) -> Value:
    count, reads = _pending(pending), bool(require_known(only_reads, "read="))
    text = f"cp.async.bulk.wait_group{'.read' * reads} {count};"
    return _simple(evaluator, "sm_90", text, DRAIN, STORES if reads else WRITES, count)


@macro(stubs.prefetch_tensor_map)
def _prefetch_tensor_map(evaluator: Evaluator, tensor_map: Number) -> Value:
    if evaluator.arch != "cpu":
        _ptx(evaluator, "sm_90", "prefetch.tensormap [$0];", [tensor_map.operand])
    return NONE


def _is_before_hopper(evaluator: Evaluator) -> bool:
    return (evaluator.arch or "").startswith(("sm_7", "sm_8"))


@macro(stubs.mbarrier_init)
def _mbarrier_init(evaluator: Evaluator, barrier: Value, count: Value) -> Value:
    operands = [
        _address(evaluator, barrier, 1),
        _word(evaluator, count, "An mbarrier's count", 1, _MOST_COUNT),
    ]
    if evaluator.arch == "cpu":
        site = site_of(evaluator, BarrierUse, "initialises an mbarrier")
        perform(evaluator, INITIALISE, site, *operands)
    else:
        _ptx(evaluator, "sm_80", "mbarrier.init.shared.b64 [$0], $1;", operands)
    return NONE


@macro(stubs.mbarrier_init_fence)
def _mbarrier_init_fence(evaluator: Evaluator) -> Value:
    if _is_before_hopper(evaluator):  # which have neither clusters nor TMA to tell
        return NONE
    return _simple(evaluator, "sm_90", "fence.mbarrier_init.release.cluster;")


@macro(stubs.mbarrier_signal)
def _mbarrier_signal(
    evaluator: Evaluator, barrier: Value, arrives: Value, size: Value, block: Value
) -> Value:
    address, has_size, is_remote = (
        _address(evaluator, barrier, 1),
        *(known(each) is not None for each in (size, block)),
    )
    last = evaluator.facts.cluster_blocks - 1
    count = _word(evaluator, size if has_size else Constant(0), "The bytes", 0, _MOST_COUNT)
    rank = _word(evaluator, block if is_remote else Constant(0), "In this cluster, a rank", 0, last)
    if evaluator.arch == "cpu":
        action = "arrives at an mbarrier" if known(arrives) else "expects bytes at an mbarrier"
        operands = address, int(known(arrives)), count, rank if is_remote else -1
        perform(evaluator, SIGNAL, site_of(evaluator, BarrierUse, action), *operands)
        return NONE
    name = f"mbarrier{'.arrive' * known(arrives)}{'.expect_tx' * has_size}"
    text = f".b64 {'_, ' * known(arrives)}[{'at' if is_remote else '$0'}]{', $1' * has_size};"
    if is_remote:
        text = f".reg .u32 at; mapa.shared::cluster.u32 at, $0, $2; {name}.shared::cluster{text}"
    else:
        text = f"{name}.shared{text}"
    _ptx(evaluator, "sm_90" if has_size or is_remote else "sm_80", text, [address, count, rank])
    return NONE


@macro(stubs.mbarrier_wait)
def _mbarrier_wait(
    evaluator: Evaluator, barrier: Value, parity: Value, may_give_up: Value
) -> Value:
    builder = evaluator.builder
    operands = [_address(evaluator, barrier, 1), _word(evaluator, parity, "A phase", 0, 1)]
    verb = "test_wait" if _is_before_hopper(evaluator) else "try_wait"
    test = f"mbarrier.{verb}.parity.shared.b64 done,"
    if evaluator.arch == "cpu":
        site = site_of(evaluator, BarrierUse, "waits at an mbarrier")
        perform(evaluator, AWAIT_PHASE, site, *operands, int(known(may_give_up)))
        done = suspend(evaluator)
    elif known(may_give_up):
        text = f".reg .pred done; {test} [$1], $2; selp.u32 $0, 1, 0, done;"
        [done] = _ptx(evaluator, "sm_80", text, operands, dtypes.int32)
    else:
        text = f".reg .pred done; again: {test} [$0], $1; @!done bra again;"
        _ptx(evaluator, "sm_80", text, operands)
    if not known(may_give_up):
        return NONE
    return Number(dtypes.bool_, (builder.convert_operand(done, dtypes.bool_),))


@macro(stubs.named_barrier)
def _named_barrier(evaluator: Evaluator, number: Value, threads: Value, waits: Value) -> Value:
    operands = [
        _word(evaluator, number, "barrier_id", 0, NAMED_BARRIERS - 1),
        _word(evaluator, threads, "A barrier's number of threads", 32, 1024),
    ]
    if evaluator.arch != "cpu":
        _ptx(evaluator, "sm_75", f"bar.{'sync' if known(waits) else 'arrive'} $0, $1;", operands)
        return NONE
    note_wait(evaluator, Constant("barrier"))
    suspend(evaluator, "numbajit_converge")
    site = site_of(evaluator, BarrierUse, f"{'waits' if known(waits) else 'arrives'} at a barrier")
    perform(evaluator, MEET, site, *operands)
    if known(waits):
        suspend(evaluator)
    return NONE
