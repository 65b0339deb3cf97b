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
from numbajit.artifact import FAULT_WORDS, Artifact
from numbajit.backends.contract import Geometry, Launch
from numbajit.backends.workers import WORKERS
from numbajit.errors import error

# Waking other threads costs about this long, so shorter launches stay on the caller's.
_WORTH_SHARING_SECONDS = 100e-6
_MOST_BATCHES_PER_THREAD = 64
_UNTIL_DONE, _ONE_BATCH = 0, 1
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
        self._jit = binding.create_lljit_compiler(host.new_target_machine())
        self._library_numbers = itertools.count()
        self._scratch: dict[int, Any] = {}

    def load(self, artifact: Artifact, parameter_format: str, name: str) -> CpuProgram:
        library = (
            binding.JITLibraryBuilder()
            .add_object_img(artifact.code)
            .add_current_process()
            .export_symbol(host.ENTRY_SYMBOL)
            .link(self._jit, f"kernel{next(self._library_numbers)}")
        )
        return CpuProgram(library, parameter_format, name)

    def allocate(self, size: int, stream: int) -> int:
        import numpy as np

        memory = np.empty(size + 64, np.uint8)
        pointer = memory.ctypes.data + -memory.ctypes.data % 64
        self._scratch[pointer] = memory
        return int(pointer)

    def free(self, pointer: int, stream: int) -> None:
        del self._scratch[pointer]


class CpuProgram:
    def __init__(self, library: Any, parameter_format: str, name: str) -> None:
        self.library = library  # the code lives as long as this does
        self.address = library[host.ENTRY_SYMBOL]
        self.entry = _ENTRY(self.address)
        self.pack = struct.Struct(parameter_format).pack
        self.name = name

    def bind(self, geometry: Geometry, on_fault: Callable[[Sequence[int]], None]) -> Launch:
        blocks = math.prod(geometry.grid)
        threads = min(config.cpu_threads(), blocks)
        batch = max(1, blocks // (threads * _MOST_BATCHES_PER_THREAD))
        sizes = *geometry.grid, *geometry.block, geometry.shared_bytes
        record_type = _record_type(threads)
        template = record_type(0, blocks, batch, 0, sizes, threads)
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
                raise error(
                    RuntimeError,
                    f"{self.name} is deadlocked: some lanes wait in syncwarp() for lanes that "
                    "wait elsewhere. Every lane in a mask must make the call with that mask.",
                )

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
