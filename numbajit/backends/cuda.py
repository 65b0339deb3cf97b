"""Loads cubins and launches them."""

from __future__ import annotations

import ctypes
import math
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from numbajit.artifact import FAULT_WORDS, Artifact
from numbajit.backends.contract import Geometry, LaunchCode, Queued
from numbajit.driver import api, devices, memory, streams, tensor_maps
from numbajit.errors import Error, error
from numbajit.request import MOST_BLOCKS_PER_CLUSTER

_MOST_STREAMS = 64
# Asking whether a stream is being captured slows a launch, so after this many on streams that
# could be, a kernel is taken to be in a graph for good.
_MOST_WATCHED_LAUNCHES = 64
# With one GPU this fails only in a thread that has not yet made its context current.
_WITHOUT_A_CONTEXT_SWITCH = (
    "buffer, table = {staging}.areas",
    "{pack}(buffer, 0, {parameters})",
    "if {launch}({configurations}[stream], {function}, table, None):",
    "    {in_context}(stream, {parameters})",
)


class _LoadedModule:
    """A cubin on a GPU. It is unloaded once no kernel, and no graph, can launch it."""

    pinned: ClassVar[set[_LoadedModule]] = set()

    def __init__(self, code: bytes) -> None:
        self.code, self.handle = code, api.call("cuModuleLoadData", code)
        self._watched_launches = 0

    def needs_watching(self, stream: int) -> bool:
        """Note a launch on a stream, and say whether the next one there must be noted too."""
        if streams.are_same(stream, streams.LEGACY):  # which cannot be captured
            return False
        self._watched_launches += 1
        if self._watched_launches > _MOST_WATCHED_LAUNCHES:
            self.pinned.add(self)
            return False
        if api.driver().cuStreamIsCapturing(stream)[1]:
            streams.keep_for_graph(stream, self)
        return True


class CudaBackend:
    has_warps = True
    identity: tuple[str, ...] = ()

    def __init__(self, ordinal: int) -> None:
        self.device = devices.get(ordinal)
        self.arch = self.device.arch
        self.most_shared_bytes = self.device.most_shared_bytes
        self.most_cluster_blocks = MOST_BLOCKS_PER_CLUSTER if self.device.has_clusters else 1
        self.multiprocessors = self.device.multiprocessors
        self._modules: weakref.WeakValueDictionary[int, _LoadedModule] = (
            weakref.WeakValueDictionary()
        )
        self._dropped: list[Any] = []

    def load(self, artifact: Artifact, codes: Sequence[str], name: str) -> CudaProgram:
        return CudaProgram(self, artifact, codes, name)

    def module_of(self, code: bytes) -> _LoadedModule:
        """Kernels that come from the same object share a module, and so its variables."""
        if (module := self._modules.get(id(code))) is None:
            streams.release_for_graphs()
            # Unloading waits for the GPU, as loading does, so it is not left to the collector.
            with streams.OutsideCaptures():
                while self._dropped:
                    api.driver().cuModuleUnload(self._dropped.pop())
            module = self._modules[id(code)] = _LoadedModule(code)
            weakref.finalize(module, self._dropped.append, module.handle).atexit = False
        return module

    def sequence(self, launches: Sequence[Queued], words: int) -> Callable[[int, Any], None]:
        from numbajit.backends.cuda_graphs import LaunchGraph  # it needs NumPy

        return LaunchGraph(self.device, launches, words)

    def tensor_map(self, layout: tensor_maps.TensorMap) -> Callable[[int], bytes]:
        return tensor_maps.encoder(self.device, layout)

    def allocate(self, size: int, stream: int) -> int:
        with self.device.current():
            return memory.allocate(self.device, size, stream)

    def free(self, pointer: int, stream: int) -> None:
        with self.device.current():
            memory.free(self.device, pointer, stream)


class _Staging(threading.local):
    """A thread's buffer for a kernel's parameters, and the table of their addresses."""

    def __init__(self, codes: Sequence[str]) -> None:
        buffer = ctypes.create_string_buffer(struct.calcsize("".join(codes)))
        start = ctypes.addressof(buffer)
        ends = (struct.calcsize("".join(codes[: number + 1])) for number in range(len(codes)))
        addresses = [
            start + end - struct.calcsize(code) for end, code in zip(ends, codes, strict=True)
        ]
        self.table = (ctypes.c_void_p * len(codes))(*addresses)
        self.areas = memoryview(buffer).cast("B"), ctypes.byref(self.table)


class _Attribute(ctypes.Structure):
    """The driver's `CUlaunchAttribute`."""

    _fields_ = (("number", ctypes.c_int), ("value", ctypes.c_int64 * 8))


_COOPERATIVE = _Attribute(2, (1,))


class _Configuration(ctypes.Structure):
    """The driver's `CUlaunchConfig`."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class _Configurations(dict[int, Any]):
    """A launch's sizes as the driver takes them, for each stream. Passing numbers is slower."""

    def __init__(self, module: _LoadedModule, geometry: Geometry, is_cooperative: bool) -> None:
        self.module, self.geometry = module, geometry
        self.attributes = (ctypes.addressof(_COOPERATIVE), 1) if is_cooperative else ()

    def __missing__(self, stream: int) -> Any:
        made = ctypes.byref(_Configuration(*self.geometry, stream, *self.attributes))
        if len(self) >= _MOST_STREAMS:
            self.clear()
        if not self.module.needs_watching(stream):
            self[stream] = made
        return made


class CudaProgram:
    """A kernel of a loaded module."""

    def __init__(
        self, backend: CudaBackend, artifact: Artifact, codes: Sequence[str], name: str
    ) -> None:
        self.device = backend.device
        self.name = name
        self.can_fault = bool(artifact.faults)
        self.is_cooperative = artifact.cooperative
        self.codes = codes
        self.staging = _Staging(codes)
        try:
            with self.device.current():
                self.module, symbol = backend.module_of(artifact.code), artifact.symbol.encode()
                self.function = api.call("cuModuleGetFunction", self.module.handle, symbol)
                attributes = api.driver().CUfunction_attribute
                static = api.call(
                    "cuFuncGetAttribute",
                    attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                    self.function,
                )
                # Without this, static and dynamic shared memory together stop at 48 KiB.
                limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                api.call(
                    "cuFuncSetAttribute", self.function, limit, backend.most_shared_bytes - static
                )
        except Error as problem:
            raise error(RuntimeError, f"Loading the kernel {name}: {problem.args[0]}") from None

    def resident_blocks(self, geometry: Geometry) -> int:
        sizes = math.prod(geometry.block), geometry.shared_bytes
        with self.device.current():
            each = api.call("cuOccupancyMaxActiveBlocksPerMultiprocessor", self.function, *sizes)
        return int(each) * self.device.multiprocessors

    def bind(self, geometry: Geometry, on_fault: Callable[[Sequence[int]], None]) -> LaunchCode:
        staging = self.staging
        configurations = _Configurations(self.module, geometry, self.is_cooperative)
        function = ctypes.c_void_p.from_param(int(self.function))
        launch_kernel = api.bare_launch()
        # The last parameter of other kernels stays 0, by which a scan knows that none can raise.
        needs_record = self.can_fault or self.is_cooperative
        pack = struct.Struct("".join(self.codes if needs_record else self.codes[:-1])).pack_into

        def in_context(stream: int, *parameters: Any) -> None:
            buffer, table = staging.areas
            pack(buffer, 0, *parameters)
            with self.device.current():
                status = launch_kernel(configurations[stream], function, table, None)
            if status:
                raise api.failure(
                    api.driver().CUresult(status), f"Launching the kernel {self.name}"
                )

        def with_record(stream: int, *parameters: Any) -> None:
            record = self._run_with_record(
                lambda address: in_context(stream, *parameters, address), stream
            )
            if record[0]:
                on_fault(record)

        if needs_record or devices.count() > 1:
            return LaunchCode.calling(with_record if needs_record else in_context)
        values = {"staging": staging, "pack": pack, "launch": launch_kernel, "function": function}
        values |= {"configurations": configurations, "in_context": in_context}
        return LaunchCode(_WITHOUT_A_CONTEXT_SWITCH, values)

    def _run_with_record(self, launch: Callable[[int], None], stream: int) -> list[int]:
        record = (ctypes.c_int64 * FAULT_WORDS)()
        with self.device.current():
            if self.can_fault and streams.is_capturing(stream):
                raise error(
                    RuntimeError,
                    f"{self.name} can raise or is checked, so its launch waits and cannot be "
                    "captured in a graph. Remove its raise and assert statements, and check=True.",
                )
            address = memory.allocate(self.device, ctypes.sizeof(record), stream)
            try:
                api.call("cuMemsetD8Async", address, 0, ctypes.sizeof(record), stream)
                launch(address)
                if self.can_fault:
                    if status := api.driver().cuStreamSynchronize(stream)[0]:
                        raise api.failure(status, f"The kernel {self.name}")
                    memory.read(ctypes.addressof(record), address, ctypes.sizeof(record), stream)
            finally:
                memory.free(self.device, address, stream)
        return list(record)
