"""Loads object files, and runs their blocks on every core."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding

from numbajit import config, host
from numbajit.artifact import FAULT_WORDS, STUCK_IN_GRID, STUCK_IN_WARP, Artifact
from numbajit.backends.contract import Geometry, Launch
from numbajit.backends.printing import PRINTER
from numbajit.backends.workers import WORKERS
from numbajit.errors import caller, error

# Waking other threads costs about this long, so shorter launches stay on the caller's.
_WORTH_SHARING_SECONDS = 100e-6
_MOST_BATCHES_PER_THREAD = 64
_UNTIL_DONE, _ONE_BATCH = 0, 1
_DEADLOCKS = {
    STUCK_IN_WARP: "some lanes wait in syncwarp(), a shuffle or a vote for lanes that wait "
    "elsewhere. Every lane in a mask must make the call with that mask.",
    STUCK_IN_GRID: "some blocks wait for the grid, and others have ended. Every thread of the grid "
    "must call sync() equally often.",
}
# What an H100 holds at once: multiprocessors, and on each blocks, warps and shared memory.
_MULTIPROCESSORS, _MOST_BLOCKS, _MOST_WARPS, _MOST_SHARED_BYTES = 132, 32, 64, 228 << 10
_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64)


@functools.cache
def _record_type(slices: int) -> Any:
    class LaunchRecord(ctypes.Structure):
        """`%Launch` in `codegen/cpu/launch.ll`."""

        _fields_ = (
            ("arrivals", ctypes.c_int64),
            ("blocks", ctypes.c_int64),
            ("batch", ctypes.c_int64),
            ("deadlocked", ctypes.c_int64),
            ("sizes", ctypes.c_int32 * 7),
            ("slices", ctypes.c_int32),
            ("all_taken", ctypes.c_int64),
            ("fault", ctypes.c_int64 * FAULT_WORDS),
            ("printer", ctypes.c_void_p),
            ("taken", ctypes.c_int64 * 8 * slices),
        )

    return LaunchRecord


class CpuBackend:
    arch = "cpu"
    has_warps = False
    # An H100's, so that what runs here also fits there.
    most_shared_bytes = 227 << 10

    def __init__(self) -> None:
        self.identity: tuple[str, ...] = host.description()
        self._jit = host.new_linker()
        self._library_numbers = itertools.count()
        self._scratch: dict[int, Any] = {}

    def load(self, artifact: Artifact, codes: Sequence[str], name: str) -> CpuProgram:
        library = (
            binding.JITLibraryBuilder()
            .add_object_img(artifact.code)
            .add_current_process()
            .export_symbol(host.ENTRY_SYMBOL)
            .link(self._jit, f"kernel{next(self._library_numbers)}")
        )
        return CpuProgram(library, artifact, "".join(codes), name)

    def allocate(self, size: int, stream: int) -> int:
        import numpy as np

        memory = np.empty(size + 64, np.uint8)
        pointer = memory.ctypes.data + -memory.ctypes.data % 64
        self._scratch[pointer] = memory
        return int(pointer)

    def free(self, pointer: int, stream: int) -> None:
        del self._scratch[pointer]


class CpuProgram:
    def __init__(self, library: Any, artifact: Artifact, parameter_format: str, name: str) -> None:
        self.library = library  # the code lives as long as this does
        self.address = library[host.ENTRY_SYMBOL]
        self.entry = _ENTRY(self.address)
        self.pack = struct.Struct(parameter_format).pack
        self.name = name
        self.serial = artifact.serial
        self.shared_bytes = artifact.shared_bytes

    def resident_blocks(self, geometry: Geometry) -> int:
        warps = -(-math.prod(geometry.block) // 32)
        # Each block takes a further KiB for itself.
        by_memory = _MOST_SHARED_BYTES // (self.shared_bytes + geometry.shared_bytes + 1024)
        return _MULTIPROCESSORS * min(_MOST_BLOCKS, _MOST_WARPS // warps, by_memory)

    def bind(self, geometry: Geometry, on_fault: Callable[[Sequence[int]], None]) -> Launch:
        blocks = math.prod(geometry.grid)
        threads = 1 if self.serial else min(config.cpu_threads(), blocks)
        batch = max(1, blocks // (threads * _MOST_BATCHES_PER_THREAD))
        sizes = *geometry.grid, *geometry.block, geometry.shared_bytes
        record_type = _record_type(threads)
        template = record_type(0, blocks, batch, 0, sizes, threads, printer=PRINTER)
        last_seconds = 0.0

        def launch(stream: int, *parameters: Any) -> None:
            nonlocal last_seconds
            record = record_type.from_buffer_copy(template)
            address = ctypes.addressof(record)
            packed = self.pack(*parameters, address + record_type.fault.offset)
            if threads == 1:
                self.entry(packed, address, _UNTIL_DONE)
            else:
                last_seconds = self._run(packed, record, last_seconds >= _WORTH_SHARING_SECONDS)
            if record.fault[0]:
                on_fault(list(record.fault))
            if record.deadlocked:
                reason = _DEADLOCKS[record.deadlocked]
                raise error(RuntimeError, f"{self.name} is deadlocked: {reason}", caller())

        return Launch.calling(launch)

    def _run(self, packed: bytes, record: Any, is_long: bool) -> float:
        """Run the grid, on every core if it is long, and return the seconds that it took."""
        start, address = time.perf_counter(), ctypes.addressof(record)
        if not is_long:
            self.entry(packed, address, _ONE_BATCH)
            expected = (time.perf_counter() - start) * record.blocks / record.batch
            is_long = expected >= _WORTH_SHARING_SECONDS
        if not is_long:
            self.entry(packed, address, _UNTIL_DONE)
        while not record.all_taken:
            if not WORKERS.finish(self.address, packed, address):
                self.entry(packed, address, _ONE_BATCH)
        return time.perf_counter() - start
