"""The CPU reports each planted fault of an asynchronous kernel with its lines, and never hangs."""

import numpy as np
import pytest
from async_kernels import Fault, launcher_of_one_load, launcher_of_outer_sums, sum_of_tiles

import numbajit as jit
from numbajit import cute


def ones(*shape):
    return np.ones(shape, "int32")


def ring(fault, check):
    cute.kernel(check=check)(sum_of_tiles)(ones(64, 32), ones(256), fault, 128).launch(block=64)


def pipelined(fault, check):
    out = ones(8, 32, 64).transpose(1, 2, 0)
    launcher_of_outer_sums(check)(ones(32, 256), ones(16, 256), out, fault, (2, 2))


def by_hand(fault, check):
    launcher_of_one_load(check)(ones(128), ones(64), fault)


# The kernel, how the report starts, and a part of each of its lines.
ALWAYS_FOUND = {
    Fault.NO_ACQUIRE: (pipelined, "Refilled too early", "producer_acquire"),
    Fault.NO_RELEASE: (pipelined, "Deadlock.* 3 of its 6", "producer_acquire", "consumer_wait"),
    Fault.TOO_MANY_BYTES: (pipelined, "Wrong byte count.* 2064 .* 2048", "acquire", "load_a"),
    Fault.TOO_FEW_BYTES: (pipelined, "Wrong byte count.* 2032 .* 2048", "acquire", "load_a"),
    Fault.OTHER_COUNT: (pipelined, "Mismatched barrier.* 96 .* 64", "arch.barrier("),
    Fault.WRONG_LANE: (pipelined, r"Missing lane: thread \(37,", "copy(store"),
    Fault.NO_INIT: (by_hand, "Uninitialised mbarrier", "mbarrier_expect_tx"),
    Fault.WRONG_COUNT: (by_hand, "Deadlock.* 1 of its 2 arrivals", "mbarrier_wait"),
    Fault.SPINS: (by_hand, "Deadlock", "mbarrier_try_wait"),
    Fault.MISALIGNED: (by_hand, "Misaligned box.* coordinate 1 ", "copy(load"),
}
FOUND_BY_THE_CHECKER = {
    Fault.WAITS_FOR_TOO_FEW: (ring, "Read before the wait.* a copy", "+= ring[", "copy(atom"),
    Fault.NO_COMMIT: (ring, "Read before the wait", "+= ring[", "copy(atom"),
    Fault.CLEARS_LATE: (ring, "Write before the wait", "] = 0", "copy(atom"),
    Fault.NO_BARRIER: (ring, "Read before the wait", "+= ring[", "copy(atom"),
    Fault.NO_BARRIER_BEFORE_REFILL: (ring, "Refilled too early", "starts the copy", "+= ring["),
    Fault.NO_WAIT: (pipelined, "Read before the wait.* a TMA load", "+= ring_a[", "copy(load_a"),
    Fault.EARLY_RELEASE: (pipelined, "Refilled too early", "copy(load_a", "+= ring_a["),
    Fault.NO_TAIL: (pipelined, "Ended too early", "consumer_release"),
    Fault.NO_FENCE: (pipelined, "Missing proxy fence", "copy(store", "= total[i]"),
    Fault.NO_STORE_WAIT: (pipelined, "Refilled too early.* TMA store", "= total[i]", "copy(store"),
    Fault.NO_LAST_STORE_WAIT: (pipelined, "Still in flight", "copy(store"),
    Fault.NO_NAMED_BARRIER: (pipelined, "Data race", "copy(store", "= total[i]"),
    Fault.NO_SYNC_AFTER_INIT: (by_hand, "Uninitialised mbarrier", "try_wait", "mbarrier_init"),
    Fault.WRONG_PHASE: (by_hand, "Read before the wait", "= tile[", "copy(load"),
    Fault.NO_LOAD_WAIT: (by_hand, "Still in flight", "copy(load"),
}


def assert_found(fault, check, run, start, *lines):
    with pytest.raises(RuntimeError, match=f"^{start}") as caught:
        run(int(fault), check)
    shown = str(caught.value).split('  File "')[1:]
    assert len(shown) == len(lines)
    assert all(part in line for part, line in zip(lines, shown, strict=True))


@pytest.mark.parametrize("fault", list(Fault)[1:], ids=lambda fault: fault.name)
def test_the_checker_finds(fault):
    assert_found(fault, True, *(ALWAYS_FOUND | FOUND_BY_THE_CHECKER)[fault])
    (ALWAYS_FOUND | FOUND_BY_THE_CHECKER)[fault][0](int(Fault.NONE), True)


@pytest.mark.parametrize("fault", ALWAYS_FOUND, ids=lambda fault: fault.name)
def test_what_would_hang_or_trap_is_found_without_the_checker(fault):
    assert_found(fault, False, *ALWAYS_FOUND[fault])


def test_a_load_takes_effect_only_when_it_is_waited_for():
    launch, x, out = launcher_of_one_load(False), np.arange(1, 129, dtype="int32"), ones(64)
    launch(x, out, int(Fault.WRONG_PHASE))
    assert not np.isin(out, x).any()
    launch(x, out, int(Fault.NONE))
    assert (out == x[63::-1]).all()


@cute.kernel(check=True)
def last_block_adds(parts, count, out, fences, stray):
    x, y, _ = cute.arch.block_idx()
    parts[x, y] = 1 + x + y
    cute.arch.cluster_arrive()
    cute.arch.cluster_wait()
    if x == 2 and y == 3 and stray:
        parts[1, 1] = 0
    if fences:
        jit.threadfence()
    if jit.atomic_add(count, 0, 1) == cute.size(parts) - 1:
        for i in range(cute.size(parts)):
            out[0] += parts[i]


def test_only_fences_and_atomics_order_different_clusters():
    def total(fences, stray):
        out, count = np.zeros((2, 1), "int32")
        last_block_adds(ones(4, 4), count, out, fences, stray).launch((4, 4), cluster=(2, 2))
        return out[0]

    assert total(True, False) == 64
    with pytest.raises(RuntimeError, match=r"Data race.* reads .* block \(0, 0, 0\) writes"):
        total(False, False)
    with pytest.raises(RuntimeError, match=r"race.*\(2, 3, 0\) writes .* \(1, 1, 0\) writes"):
        total(True, True)
