"""Occupancy from an architecture's limits."""

import numpy as np
import pytest

import numbajit as jit
from numbajit.driver import devices
from numbajit.driver.api import call
from numbajit.reports.details import Usage
from numbajit.reports.occupancy import occupancy


@pytest.mark.parametrize(
    ("arch", "registers", "shared_bytes", "threads", "expected"),
    [
        ("sm_90", 32, 0, 256, (8, 1, "")),
        ("sm_90a", 33, 0, 256, (6, 0.75, "registers")),
        ("sm_90", 16, 0, 32, (32, 0.5, "block size")),
        ("sm_90", 65, 0, 1024, (0, 0, "registers")),
        # Four would fit, but for the kibibyte that the system takes for each.
        ("sm_80", 16, 41 << 10, 128, (3, 0.1875, "shared memory")),
        ("sm_86", 16, 0, 1024, (1, 2 / 3, "block size")),
        ("sm_75", 64, 16 << 10, 250, (4, 1, "")),
        ("sm_999", 32, 0, 256, None),
    ],
)
def test_the_scarcest_resource_decides(arch, registers, shared_bytes, threads, expected):
    assert occupancy(arch, Usage(registers, shared_bytes, 0), threads) == expected


@pytest.mark.parametrize(("floats", "kept"), [(1, 1), (1, 40), (1500, 1), (11000, 20)])
def test_it_agrees_with_the_driver(gpu, floats, kept):
    @jit.rawkernel
    def staged(x):
        tile, i, values = jit.shared_memory(floats, x.dtype), jit.thread_id(), ()
        for k in jit.range(kept, unroll=kept):
            values += (x[k * i],)
        tile[i] = x[i]
        jit.syncthreads()
        for k in jit.range(kept, unroll=kept):
            x[k + i] = values[k] + tile[k % floats]

    device = devices.get(devices.current_ordinal())
    compiled = staged.compile(np.zeros(4, "float32"), arch=device.arch)
    usage = Usage(compiled.registers, compiled.shared_bytes, compiled.local_bytes)
    with device.current():
        module = call("cuModuleLoadData", compiled.cubin)
        function = call("cuModuleGetFunction", module, b"staged_kernel")
        for threads in (32, 100, 256, 1024):
            blocks = call("cuOccupancyMaxActiveBlocksPerMultiprocessor", function, threads, 0)
            assert occupancy(device.arch, usage, threads).blocks == blocks
        call("cuModuleUnload", module)
