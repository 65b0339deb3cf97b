"""The barrier and the shared memory of a cluster of blocks."""

from __future__ import annotations

from typing import cast

from numbajit import dtypes
from numbajit.checker_events import BarrierUse
from numbajit.compiler.frontend.calls import macro
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import NONE, Array, Constant, Opaque, Value, constant
from numbajit.compiler.ir.operations import PointerType
from numbajit.language import cpu_instructions
from numbajit.language.scalars import operation
from numbajit.primitives import clusters as stubs
from numbajit.primitives.memory import shared_memory

macro(stubs.cluster_shape)(lambda evaluator: constant(evaluator.facts.cluster))


@macro(stubs.cluster_memory)
def _cluster_memory(evaluator: Evaluator, count: Value, dtype: Value) -> Value:
    return cast(Array, evaluator.apply(shared_memory, count, dtype)).replace(hidden=True)


@macro(stubs.in_cluster_block)
def _in_cluster_block(evaluator: Evaluator, array: Array, rank: Value) -> Value:
    number = evaluator.builder.convert(rank, dtypes.int32).operand
    operands = [array.pointer.operand, number]
    [pointer] = evaluator.builder.emit("to_cluster_block", operands, [PointerType.GENERIC])
    return array.replace(pointer=Opaque(pointer))


@macro(stubs.cluster_arrive)
def _cluster_arrive(evaluator: Evaluator, publishes: Constant) -> Value:
    if evaluator.arch == "cpu":
        cpu_instructions.perform(evaluator, cpu_instructions.ARRIVE_IN_CLUSTER, 0)
        return NONE
    evaluator.require_arch("sm_90", "barrier.cluster")
    name = "cluster_arrive" if publishes.value else "cluster_arrive_relaxed"
    return operation(evaluator, Constant(name))


@macro(stubs.cluster_wait)
def _cluster_wait(evaluator: Evaluator) -> Value:
    if evaluator.arch != "cpu":
        evaluator.require_arch("sm_90", "barrier.cluster")
        return operation(evaluator, Constant("cluster_wait"))
    site = cpu_instructions.site_of(evaluator, BarrierUse, "waits for its cluster")
    cpu_instructions.perform(evaluator, cpu_instructions.AWAIT_CLUSTER, site)
    cpu_instructions.suspend(evaluator)
    return NONE
