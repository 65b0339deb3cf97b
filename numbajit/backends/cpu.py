"""Loads object files, and runs their blocks on every core."""

from __future__ import annotations

import ctypes
import functools
import itertools
import marshal
import math
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding

from numbajit import config, host
from numbajit.artifact import FAULT_WORDS, STUCK_IN_GRID, STUCK_IN_WARP, Artifact
from numbajit.backends.contract import USUAL_MULTIPROCESSORS, Geometry, LaunchCode, Queued
from numbajit.backends.supervisor import ONE_BATCH, UNTIL_DONE, Supervisor
from numbajit.driver.tensor_maps import MOST_AXES, TensorMap
from numbajit.errors import caller, error
from numbajit.request import MOST_BLOCKS_PER_CLUSTER

# Waking other threads costs about this long, so shorter launches stay on the caller's.
_WORTH_SHARING_SECONDS = 100e-6
_MOST_BATCHES_PER_THREAD = 64
# A linker keeps 8 KiB for each library that it has ever had, until it and they are all dropped.
_LIBRARIES_PER_LINKER = 64
# Less than this is taken to be there, without asking the system.
_LITTLE_MEMORY = 64 << 20
_DEADLOCKS = {
    STUCK_IN_WARP: "some lanes wait in syncwarp(), a shuffle or a vote for lanes that wait "
    "elsewhere. Every lane in a mask must make the call with that mask.",
    STUCK_IN_GRID: "some blocks wait for the grid, and others have ended. Every thread of the grid "
    "must call sync() equally often.",
}
# What a multiprocessor of an H100 holds at once.
_MOST_BLOCKS, _MOST_WARPS, _MOST_SHARED_BYTES = 32, 64, 228 << 10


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
            ("fault_site", ctypes.c_int64),
            ("fault_details", ctypes.c_int64 * (FAULT_WORDS - 1)),
            ("taken", ctypes.c_int64 * 8 * slices),
        )

    return LaunchRecord


class CpuBackend:
    arch = "cpu"
    has_warps = False
    # An H100's, so that what runs here also fits there.
    most_shared_bytes = 227 << 10
    most_cluster_blocks = MOST_BLOCKS_PER_CLUSTER
    multiprocessors = USUAL_MULTIPROCESSORS

    def __init__(self) -> None:
        self.identity: tuple[str, ...] = host.description()
        self._jit = host.new_linker()
        self._supervisor = Supervisor(self._jit)
        self._library_numbers = itertools.count(1)
        self._scratch: dict[int, Any] = {}

    def load(self, artifact: Artifact, codes: Sequence[str], name: str) -> CpuProgram:
        builder = binding.JITLibraryBuilder().add_current_process()
        for image in marshal.loads(artifact.code):
            builder.add_object_img(image)
        self._supervisor.offer_to(builder)
        builder.export_symbol(host.ENTRY_SYMBOL).export_symbol(host.FRAME_SYMBOL)
        if not (number := next(self._library_numbers)) % _LIBRARIES_PER_LINKER:
            self._jit = host.new_linker()
        library = builder.link(self._jit, f"kernel{number}")
        return CpuProgram(self._supervisor, library, artifact, codes, name)

    def sequence(self, launches: Sequence[Queued], words: int) -> Callable[[int, Any], None]:
        record_type, records, rows = _record_type(1), {}, list[int]()
        for program, (grid, block, shared_bytes), places in launches:
            blocks, sizes = math.prod(grid), (*grid, *block, shared_bytes)
            if sizes not in records:
                records[sizes] = record_type(0, blocks, blocks, 0, sizes, 1)
            entry = program.library[host.ENTRY_SYMBOL]
            rows += entry, places[0], ctypes.addressof(records[sizes])
        table: Any = (ctypes.c_int64 * (len(rows) + 2))(
            ctypes.sizeof(record_type), len(launches), *rows
        )
        table.held = records, launches
        launch, entry = self._supervisor.launch, self._supervisor.sequence_entry

        def run(stream: int, image: Any) -> None:
            if launch(entry, image.ctypes, table, UNTIL_DONE, None):
                raise error(MemoryError, "A kernel ran out of memory for its threads.", caller())

        return run

    def tensor_map(self, layout: TensorMap) -> Callable[[int], bytes]:
        """The words are those that `codegen/cpu/transfers.py` reads."""
        ones = (1,) * (MOST_AXES - len(layout.box))
        sizes = *layout.extents, *ones, layout.itemsize, *layout.strides, *ones, *layout.box, *ones
        rest = struct.pack("10q6i16x", *sizes, layout.swizzle)
        return lambda pointer: struct.pack("Q", pointer + layout.offset) + rest

    def allocate(self, size: int, stream: int) -> int:
        import numpy as np

        memory = np.empty(size + 64, np.uint8)
        pointer = memory.ctypes.data + -memory.ctypes.data % 64
        self._scratch[pointer] = memory
        return int(pointer)

    def free(self, pointer: int, stream: int) -> None:
        del self._scratch[pointer]


class CpuProgram:
    def __init__(
        self,
        supervisor: Supervisor,
        library: Any,
        artifact: Artifact,
        codes: Sequence[str],
        name: str,
    ) -> None:
        self.supervisor = supervisor
        self.library = library  # the code lives as long as this does
        self.entry = ctypes.c_void_p.from_param(library[host.ENTRY_SYMBOL])
        self.frame_bytes = ctypes.c_int64.from_address(library[host.FRAME_SYMBOL]).value
        self.codes, self.pack = codes, struct.Struct("".join(codes)).pack
        self.is_cooperative = artifact.cooperative
        self.name = name
        self.serial = artifact.serial
        self.shared_bytes = artifact.shared_bytes

    def resident_blocks(self, geometry: Geometry) -> int:
        warps = -(-math.prod(geometry.block) // 32)
        # Each block takes a further KiB for itself.
        by_memory = _MOST_SHARED_BYTES // (self.shared_bytes + geometry.shared_bytes + 1024)
        return USUAL_MULTIPROCESSORS * min(_MOST_BLOCKS, _MOST_WARPS // warps, by_memory)

    def bind(self, geometry: Geometry, on_fault: Callable[[Sequence[int]], None]) -> LaunchCode:
        blocks = math.prod(geometry.grid)
        threads = 1 if self.serial else min(config.cpu_threads(), blocks)
        self._require_memory(
            (blocks if self.is_cooperative else threads) * math.prod(geometry.block)
        )
        batch = max(1, blocks // (threads * _MOST_BATCHES_PER_THREAD))
        sizes = *geometry.grid, *geometry.block, geometry.shared_bytes
        record_type = _record_type(threads)
        template = record_type(0, blocks, batch, 0, sizes, threads)
        new_record, fault_offset = record_type.from_buffer_copy, record_type.fault_site.offset
        entry, pack, run = self.entry, self.pack, self.supervisor.launch
        last_seconds = 0.0

        def launch(stream: int, *parameters: Any) -> None:
            nonlocal last_seconds
            record = new_record(template)
            packed = pack(*parameters, ctypes.addressof(record) + fault_offset)
            if threads == 1:
                lacks_memory = run(entry, packed, ctypes.byref(record), UNTIL_DONE, None)
            else:
                start = time.perf_counter()
                lacks_memory = self._run(packed, record, start, last_seconds)
                last_seconds = time.perf_counter() - start
            if lacks_memory:
                message = f"{self.name} ran out of memory, for its threads or for the checker."
                raise error(MemoryError, f"{message} Use smaller arrays or blocks.", caller())
            if record.fault_site:
                on_fault([record.fault_site, *record.fault_details])
            if record.deadlocked:
                reason = _DEADLOCKS[record.deadlocked]
                raise error(RuntimeError, f"{self.name} is deadlocked: {reason}", caller())

        return LaunchCode.calling(launch)

    def _require_memory(self, threads: int) -> None:
        """The system would grant more than it has, and kill the process once that is used."""
        needed = threads * self.frame_bytes
        if needed > _LITTLE_MEMORY and needed > (free := host.free_bytes()):
            raise error(
                MemoryError,
                f"{self.name} has {threads} threads that wait at once, with {self.frame_bytes} "
                f"bytes each. That is {needed >> 20} MiB, and the limit is the {free >> 20} MiB "
                "that are free. Use smaller local arrays, or fewer threads.",
            )

    def _run(self, packed: bytes, record: Any, start: float, last_seconds: float) -> int:
        """Run the grid, on every core if it is long, and return whether memory ran out."""
        run, entry, reference = self.supervisor.launch, self.entry, ctypes.byref(record)
        lacks_memory = 0
        if last_seconds < _WORTH_SHARING_SECONDS:
            lacks_memory = run(entry, packed, reference, ONE_BATCH, None)
            expected = (time.perf_counter() - start) * record.blocks / record.batch
            if expected < _WORTH_SHARING_SECONDS:
                return lacks_memory or run(entry, packed, reference, UNTIL_DONE, None)
        while not (lacks_memory or record.all_taken):
            lacks_memory = self.supervisor.share(entry, packed, reference)
        return lacks_memory
