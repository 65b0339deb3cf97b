"""The graph's named operations, its address spaces, its printer and its verifier."""

import math
import re

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit
from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.values import Number, Tuple
from numbajit.compiler.ir import passes
from numbajit.compiler.ir.graph import (
    Block,
    Branch,
    Graph,
    Jump,
    Literal,
    Operation,
    Return,
    Variable,
)
from numbajit.compiler.ir.operations import PointerType
from numbajit.compiler.ir.verify import verify
from numbajit.dtypes import bool_, float32, int32, uint32
from numbajit.language.scalars import operation
from numbajit.primitives.external import Snippet

X = np.arange(32, dtype="float32")


@pytest.fixture
def operations(monkeypatch, empty_cache):
    """Those of the first graph that a test compiles."""
    found, optimize = [], passes.optimize

    def noting(graph):
        optimize(graph)
        found[:] = found or [step for block in graph.blocks for step in block.operations]

    monkeypatch.setattr(passes, "optimize", noting)
    return found


def test_a_pass_can_match_math_warps_barriers_and_atomics_by_name(device, operations):
    @jit.rawkernel
    def kernel(x, out):
        i = jit.threadIdx.x
        other = jit.shfl_xor_sync(0xFFFFFFFF, math.sqrt(x[i]), 1)
        jit.syncthreads()
        if jit.any_sync(0xFFFFFFFF, i == 3):
            jit.atomic_add(out, i, other)

    kernel[1, 32](device.put(X * X), out := device.zeros(32, "float32"))
    assert_same(out, X[np.arange(32) ^ 1])
    names = {step.name for step in operations}
    assert names >= {"register", "sqrt", "shuffle_xor", "block_barrier", "ballot", "atomic_add"}
    assert "call" not in names


def test_a_pointer_keeps_its_address_space_until_it_meets_another(device, operations):
    @jit.rawkernel
    def kernel(x, out, turns):
        i = jit.threadIdx.x
        front, back = jit.shared_memory(32, jit.float32), jit.shared_memory(32, jit.float32)
        own = jit.local_memory(32, jit.float32)
        own[i], front[i], back[i] = 5, x[i], 0
        either = front
        for turn in range(turns):
            front, back = back, front
            either = own if turn else x
        out[i] = back[i] + own[i] + either[i]

    for turns, expected in enumerate([5 + X, X + 5 + X, np.full(32, 10, "float32")]):
        kernel[1, 32](device.put(X), out := device.zeros(32, "float32"), turns)
        assert_same(out, expected)
    spaces = [step.operands[0].type for step in operations if step.name == "load"]
    assert spaces == [
        PointerType.GLOBAL,
        PointerType.SHARED,
        PointerType.LOCAL,
        PointerType.GENERIC,
    ]


@builtin
def load_matrices(evaluator, address):
    text = "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {$0, $1}, [$2];"
    words = evaluator.builder.emit("ptx", address.parts, [uint32] * 2, Snippet(text, pure=False))
    return Tuple(tuple(Number(uint32, (word,)) for word in words))


def two_matrices(out):
    tile, i = jit.shared_memory(64, jit.uint32), jit.threadIdx.x
    tile[i], tile[i + 32] = i, i + 32
    jit.syncwarp()
    out[i], out[i + 32] = load_matrices(operation("to_shared_address", tile[i % 16 * 4 :]))


def test_ptx_takes_a_shared_address_and_gives_several_results(compiler):
    ptx = jit.rawkernel(two_matrices).compile(np.zeros(64, "uint32"), arch="sm_90").ptx
    assert re.search(r"ldmatrix\S* \{%r\d+, %r\d+\}, \[%r\d+\]", ptx)
    assert "cvta.shared" not in ptx


def test_several_results_arrive_in_order(gpu):
    jit.rawkernel(two_matrices)[1, 32](out := gpu.zeros(64, "uint32"))
    assert_same(out, np.arange(64, dtype="uint32"))


def diamond():
    flag, x, root, merged = Variable(bool_), *(Variable(float32) for _ in range(3))
    last = Block([merged], [], Return([merged]))
    left = Block([], [Operation("sqrt", [x], [root])], Jump(last, [root]))
    right = Block([], [], Jump(last, [Literal(float32, 0.5)]))
    return Graph([Block([flag, x], [], Branch([flag], left, right)), left, right, last])


def test_a_graph_prints():
    verify(diamond())
    assert str(diamond()).splitlines() == [
        "block0(%0: bool, %1: float32):",
        "  branch block1, block2, %0",
        "block1():",
        "  %2: float32 = sqrt(%1)",
        "  jump block3, %2",
        "block2():",
        "  jump block3, float32(0.5)",
        "block3(%3: float32):",
        "  return %3",
    ]


ONE = Literal(int32, 1)
# Each gets the diamond's first operation and its blocks, and gives an attribute to set.
FAULTS = [
    ("does not fit its signature", lambda step, *_: (step, "name", "root")),
    ("does not fit its signature", lambda step, *_: (step, "name", "pow")),
    ("does not fit its signature", lambda step, *_: (step, "operands", [ONE])),
    ("does not fit its signature", lambda step, *_: (step.results[0], "type", int32)),
    ("does not dominate", lambda step, *_: (step, "operands", step.results)),
    ("does not dominate", lambda step, *b: (b[3].terminator, "operands", step.results)),
    ("defined twice", lambda step, *b: (b[2], "operations", [step])),
    ("target's parameters", lambda step, *b: (b[2].terminator, "operands", [ONE])),
    ("not a bool", lambda step, *b: (b[0].terminator, "operands", [ONE])),
    ("another predecessor", lambda step, *b: (b[1], "terminator", Jump(b[2]))),
    ("not in the graph", lambda step, *b: (b[3], "terminator", Jump(Block()))),
]


@pytest.mark.parametrize(("message", "change"), FAULTS)
def test_the_verifier_finds(message, change):
    graph = diamond()
    setattr(*change(graph.blocks[1].operations[0], *graph.blocks))
    with pytest.raises(AssertionError, match=message):
        verify(graph)
