"""The checker finds planted faults on the right lines, and passes kernels that are right."""

import textwrap

import numpy as np
import pytest
from language.harness import define, refusal

import numbajit as jit
from numbajit.cupyx.jit import cg

PROLOGUE = """\
def kernel(x, m, counts):
    t, b, i = jit.threadIdx().x, jit.blockIdx().x, jit.thread_id()
    s = jit.shared_memory(64, jit.float32)
"""


def launch(body, device=None, check=True):
    """Two blocks of 64 threads, on 128 floats, a 4x4 matrix and three zeros."""
    source = PROLOGUE + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    arrays = np.arange(1, 129, dtype="float32"), np.zeros((4, 4)), np.zeros(3, "int32")
    kernel = jit.rawkernel(check=check)(define(source, cg=cg))
    kernel[2, 64, None, 256](*map(device.put if device else np.array, arrays))


def assert_found(kind, body, words, device=None):
    """The report has these words, and names the lines marked `# 1` and `# 2` in that order."""
    text = refusal(kind, launch, body, device)
    for phrase in words.split(" | "):
        assert phrase in text
    lines = textwrap.dedent(body).strip("\n").splitlines()
    marked = [n for mark in "12" for n, line in enumerate(lines, 4) if line.endswith(f"# {mark}")]
    named = [
        int(line.split("line ")[1].split(",")[0]) for line in text.splitlines() if "File" in line
    ]
    assert named == marked, text


def who(thread, block=0):
    return f"thread ({thread}, 0, 0) of block ({block}, 0, 0)"


BAD_INDICES = {
    "past the end": ("x[i + 1] = 0 # 1", f"128 is out of bounds | length 128 in x | {who(63, 1)}"),
    "before the start": ("x[i] = x[-129 + i] # 1", f"Index -129 | {who(0)}"),
    "one axis only": ("m[0, 4 + (i != 3) * -4] = 0 # 1", f"axis 1 of length 4 in m | {who(3)}"),
    "shared": ("s[t + (i == 63)] = 0 # 1", "Index 64 | length 64 in s"),
    "local": ("v = jit.local_memory(2, int)\nv[2 * (i == 5)] = 0 # 1", "length 2 in v"),
    "dynamic": ("d = jit.shared_memory(None, float)\nd[32 * (i == 0) + t % 32] = 0 # 1", "32 in d"),
    "a slice": ("x[2:6][4 * (i == 0)] # 1", "length 4 in a view of x"),
    "atomic": ("jit.atomic_add(counts, 3 * (i == 9), 1) # 1", "length 3 in counts"),
    "wild": ("x[(i == 1) << 60] = 0 # 1", f"Index {1 << 60}"),
}


@pytest.mark.parametrize("name", BAD_INDICES)
def test_a_bad_index_on_both_back_ends(device, name):
    assert_found(IndexError, *BAD_INDICES[name], device)


FAULTS = {
    "a read of what a later thread writes": (
        "s[t] = x[i] # 2\nx[i] = s[63 - t] # 1",
        f"Data race: {who(0)} reads s[63], which {who(63)} writes | syncthreads()",
    ),
    "a read of what an earlier thread writes": (
        "s[t] = x[i] # 2\nx[i] = s[max(t - 1, 0)] # 1",
        f"{who(1)} reads s[0], which {who(0)} writes",
    ),
    "a loop without its second barrier": (
        """
        for k in range(counts[0] + 2):
            s[t] = 1 # 1
            jit.syncthreads()
            x[i] += s[(t + 1) % 64] # 2
        """,
        f"{who(1)} writes s[1], which {who(0)} reads",
    ),
    "two writes": ("if t < 2: s[5] = t # 1", f"{who(1)} writes s[5], which {who(0)} writes"),
    "a sum without atomics": (
        "m[1, 2] += x[i] # 1",
        f"{who(1)} reads m[1, 2], which {who(0)} writes",
    ),
    "a stencil in place": (
        "v = x[min(i + 1, 127)] # 2\nx[i] = v # 1",
        f"{who(1)} writes x[1], which {who(0)} reads",
    ),
    "a block's barrier between blocks": (
        "x[i] = 0 # 2\njit.syncthreads()\nif b: m[0, 0] = x[7] # 1",
        f"{who(0, 1)} reads x[7], which {who(7)} writes | Blocks run in any order",
    ),
    "a warp's barrier between warps": (
        "s[t] = 1 # 2\njit.syncwarp()\nx[i] = s[t % 32] # 1",
        f"{who(32)} reads s[0], which {who(0)} writes",
    ),
    "a mask that leaves the writer out": (
        "s[t] = 1 # 2\njit.syncwarp(0xFFFF << (t & 16))\nx[i] = s[t & 32] # 1",
        f"{who(16)} reads s[0], which {who(0)} writes",
    ),
    "a shuffle as a barrier": (
        "s[t] = 1 # 2\njit.shfl_sync(-1, t, 0)\nx[i] = s[t ^ 1] # 1",
        f"{who(0)} reads s[1], which {who(1)} writes",
    ),
    "a fence as a barrier": (
        "s[t] = 1 # 2\njit.threadfence()\nx[i] = s[0] # 1",
        f"{who(1)} reads s[0], which {who(0)} writes",
    ),
    "atomics on a cell that is being cleared": (
        "if t == 0: s[0] = 0 # 2\njit.atomic_add(s, 0, 1) # 1",
        f"{who(1)} atomically updates s[0], which {who(0)} writes",
    ),
    "a total that is read too soon": (
        "jit.atomic_add(counts, 1, 1) # 2\nif t == 63: x[b] = counts[1] # 1",
        f"{who(63)} reads counts[1] | atomically updates",
    ),
    "a lock without fences": (
        """
        if t == 0:
            while jit.atomic_cas(counts, 0, 0, 1): pass
            m[0, 0] += 1 # 1
            jit.atomic_exch(counts, 0, 0)
        """,
        f"{who(0, 1)} reads m[0, 0], which {who(0)} writes",
    ),
    "two views of one element": (
        "if i == 0: m[1, 2] = 1 # 2\nif i == 9: m.T[2][1] = 2 # 1",
        f"{who(9)} writes [1] of a view of m, which {who(0)} writes",
    ),
    "two types in dynamic shared memory": (
        """
        wide, narrow = jit.shared_memory(None, jit.int64), jit.shared_memory(None, jit.int8)
        if t == 0: wide[1] = -1 # 2
        if t == 1: narrow[13] = 0 # 1
        """,
        f"{who(1)} writes narrow[13], which {who(0)} writes",
    ),
    "one helper called from two lines": (
        """
        def put(at): x[at] = i
        if i == 0: put(3) # 2
        if i == 1: put(3) # 1
        """,
        f"{who(1)} writes x[3]",
    ),
    "a flag that all clear and the last sets": (
        "s[0] = 0 # 2\nif t == 63: s[0] = 1 # 1",
        f"{who(63)} writes s[0], which {who(62)} writes",
    ),
    "a store among atomics": (
        "jit.atomic_add(counts, 0, 1)\nif i < 9: jit.atomic_add(counts, 1, 1) # 2\n"
        "if i == 9: counts[1] = 0 # 1",
        f"{who(9)} writes counts[1] | atomically updates",
    ),
    "lanes in different calls": (
        "if t & 4:\n    jit.ballot_sync(-1, 1) # 2\nelse:\n    jit.shfl_sync(-1, t, 0) # 1",
        f"{who(0)} waits in shfl_sync(), but {who(4)} is at another",
    ),
    "a warp's reduction under a guard": (
        "if t < 50: x[i] = jit.warp_reduce(x[i]) # 1",
        "must call warp_reduce(), but only the lanes 0x3ffff do | neutral value",
    ),
    "an unfilled part of a tile": (
        "if t < 60: s[t] = 1\njit.syncthreads()\nx[i] = s[t] # 1",
        f"Uninitialised memory: {who(60)} reads s[60], which nothing has written | fill them",
    ),
    "what another block left": (
        "if b == 0: s[t] = 1\nx[i] = s[t] # 1",
        f"{who(0, 1)} reads s[0], which nothing",
    ),
    "a histogram that is not cleared": (
        "jit.atomic_add(s, 3, 1) # 1",
        "atomically updates s[3], which nothing",
    ),
    "a local accumulator": (
        "v = jit.local_memory((2, 2), int)\nif i < 5: v[1, 0] = 0\nv[1, 0] += 1 # 1",
        f"{who(5)} reads v[1, 0], which nothing",
    ),
    "a barrier in a condition": (
        "if t < 40:\n    jit.syncthreads() # 1",
        f"Divergent barrier: {who(0)} waits at a barrier, but {who(40)} has ended",
    ),
    "a barrier in each branch": (
        "if t < 40:\n    jit.syncthreads() # 1\nelse:\n    jit.syncthreads() # 2",
        f"{who(0)} waits at a barrier, but {who(40)} is at another",
    ),
    "a barrier in a loop of uneven length": (
        "for k in range(t, 100, 64):\n    x[i] = jit.block_reduce(k) # 1",
        f"but {who(36)} has ended",
    ),
    "a missing barrier of the grid": (
        """
        cg.this_grid().sync()
        x[i] = 0 # 2
        if i == 64: m[0, 0] = x[0] # 1
        """,
        f"{who(0, 1)} reads x[0], which {who(0)} writes",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault(name):
    assert_found(RuntimeError, *FAULTS[name])


RIGHT = {
    "a tree in shared memory": """
        s[t], step = x[i], 32
        while step:
            jit.syncthreads()
            if t < step: s[t] += s[t + step]
            step //= 2
        if t == 0: m[b, 0] = s[0]
    """,
    "warp barriers pass on what they have seen": """
        s[t] = 1
        jit.syncwarp(3 << (t & 30))
        jit.syncwarp(5 << (t & 29))
        x[i] = s[t ^ 3]
    """,
    "everyone sets one flag": "counts[0] = 1\ns[0] = b\nx[i] = s[0]",
    "a look before an atomic": """
        if x[i] > m[0, 0]: jit.atomic_max(m, (0, 0), x[i])
        old = counts[0]
        while (seen := jit.atomic_cas(counts, 0, old, old + 1)) != old: old = seen
    """,
    "a lock with fences": """
        while jit.atomic_cas(counts, 0, 0, 1): pass
        jit.threadfence()
        m[0, 0] += 1
        jit.threadfence()
        jit.atomic_exch(counts, 0, 0)
    """,
    "the last block adds up": """
        x[i] *= 2
        jit.threadfence()
        jit.syncthreads()
        if t == 0: s[0] = jit.atomic_add(counts, 0, 1)
        jit.syncthreads()
        if s[0] == 1:
            jit.atomic_add(m, (0, 0), x[t] + x[t + 64])
            counts[0] = 0
    """,
    "the last ticket resets the counter": "if jit.atomic_add(counts, 0, 1) == 127: counts[0] = 0",
    "a barrier of the grid": """
        s[t] = x[127 - i]
        cg.this_grid().sync()
        x[i] = s[63 - t]
    """,
    "an exchange fills a cell": "jit.atomic_exch(s, 0, t)\njit.syncthreads()\nx[i] = s[0]",
    "bytes that make up a word": """
        wide, narrow = jit.shared_memory(None, jit.int64), jit.shared_memory(None, jit.int8)
        narrow[t] = t
        jit.syncthreads()
        x[i] = wide[t // 8]
    """,
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_passes(name):
    assert launch(RIGHT[name]) is None


def test_arguments_that_overlap_race():
    @jit.rawkernel(check=True)
    def copy(source, target):
        target[i] = source[i := jit.thread_id()]

    x = np.arange(9.0)
    copy[1, 8](x, x)
    assert "reads source[1], which thread (0, 0, 0)" in refusal(RuntimeError, copy[1, 8], x, x[1:])


def test_threads_and_blocks_are_named_in_three_dimensions():
    @jit.rawkernel(check=True)
    def collide(x):
        if jit.grid(3) in ((3, 4, 5), (0, 1, 7)):
            x[()] = jit.grid(1)

    text = refusal(RuntimeError, collide[(2, 2, 2), (2, 3, 4)], np.zeros(()))
    assert "thread (1, 1, 1) of block (1, 1, 1) writes x[()]" in text
    assert "which thread (0, 1, 3) of block (0, 0, 1) writes" in text


def test_the_environment_turns_it_on_and_a_cached_report_is_the_same(monkeypatch, empty_cache):
    from numbajit.runtime import programs

    body = FAULTS["a stencil in place"][0]
    monkeypatch.setenv("NUMBAJIT_CHECK", "1")
    first = refusal(RuntimeError, launch, body, check=False)
    programs._Process.loaded.clear()
    monkeypatch.setattr("numbajit.codegen.build", None)
    assert refusal(RuntimeError, launch, body, check=False) == first


def test_it_leaves_no_trace_when_off(monkeypatch):
    monkeypatch.delenv("NUMBAJIT_CHECK", raising=False)
    source = PROLOGUE + textwrap.indent(textwrap.dedent(RIGHT["a tree in shared memory"]), "    ")
    arrays = np.zeros(128, "float32"), np.zeros((4, 4)), np.zeros(3, "int32")
    off, on = (
        jit.rawkernel(check=check)(define(source)).compile(*arrays, arch="cpu").llvm
        for check in (False, True)
    )
    assert all(word in on and word not in off for word in ("observe", "cmpxchg"))
