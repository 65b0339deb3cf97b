"""The barrier and the shared memory of a cluster of blocks."""

from __future__ import annotations

from typing import cast

from numbajit import dtypes
from numbajit.compiler.frontend.calls import macro
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Array, Constant, Opaque, Value
from numbajit.compiler.ir.operations import PointerType
from numbajit.language.scalars import operation
from numbajit.primitives import clusters as stubs
from numbajit.primitives.memory import shared_memory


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
    name = "cluster_arrive" if publishes.value else "cluster_arrive_relaxed"
    return operation(evaluator, Constant(name))


macro(stubs.cluster_wait)(lambda evaluator: operation(evaluator, Constant("cluster_wait")))
