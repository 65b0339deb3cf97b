"""Runs a sequence of launches as a CUDA graph, and updates the nodes whose parameters change."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbajit.backends.contract import Queued
from numbajit.driver import api, streams
from numbajit.driver.devices import Device


class LaunchGraph:
    def __init__(self, device: Device, launches: Sequence[Queued], words: int) -> None:
        self._device, self._launches = device, launches
        # The driver copies a node's parameters from this image, through a table of addresses.
        self._image, self._source = np.zeros(words, np.int64), None
        self._tables = [np.array(each.places) + self._image.ctypes.data for each in launches]
        self._first_words = np.array([each.places[0] // 8 for each in launches])
        self._parameters = list(map(_node_parameters, launches, self._tables))
        self._nodes: list[Any] = []
        self._executable: Any = None
        self._lock = threading.Lock()

    def __call__(self, stream: int, image: Any) -> None:
        with self._lock, self._device.current():
            if streams.is_capturing(stream):
                self._capture(stream, image)
                return
            if image is not self._source:
                self._update(image)
            api.call("cuGraphLaunch", self._executable, stream)

    def _update(self, image: Any) -> None:
        changed = np.logical_or.reduceat(image != self._image, self._first_words)
        self._image[:] = image
        if self._executable is None:
            self._instantiate()
        else:
            update = api.driver().cuGraphExecKernelNodeSetParams
            for number in np.flatnonzero(changed).tolist():
                node, parameters = self._nodes[number], self._parameters[number]
                if status := update(self._executable, node, parameters)[0]:
                    raise api.failure(status, "Updating a graph of launches")
        self._source = image

    def _instantiate(self) -> None:
        with streams.OutsideCaptures():
            graph, self._nodes = self._graph()
            self._executable = api.call("cuGraphInstantiate", graph, 0)
        weakref.finalize(self, _destroy, graph, self._executable).atexit = False

    def _graph(self) -> tuple[Any, list[Any]]:
        graph, nodes = api.call("cuGraphCreate", 0), list[Any]()
        for parameters in self._parameters:
            before = nodes[-1:]
            nodes.append(api.call("cuGraphAddKernelNode", graph, before, len(before), parameters))
        return graph, nodes

    def _capture(self, stream: int, image: Any) -> None:
        """A graph cannot be launched into the user's own, so its kernels are."""
        streams.keep_for_graph(stream, self._launches)
        for program, (grid, block, shared_bytes), places in self._launches:
            table = np.array(places) + image.ctypes.data
            sizes = *grid, *block, shared_bytes
            api.call("cuLaunchKernel", program.function, *sizes, stream, table.ctypes.data, 0)


def _node_parameters(launch: Queued, table: Any) -> Any:
    made = api.driver().CUDA_KERNEL_NODE_PARAMS()
    made.func, made.kernelParams = launch.program.function, table.ctypes.data
    made.gridDimX, made.gridDimY, made.gridDimZ = launch.geometry.grid
    made.blockDimX, made.blockDimY, made.blockDimZ = launch.geometry.block
    made.sharedMemBytes = launch.geometry.shared_bytes
    return made


def _destroy(graph: Any, executable: Any) -> None:
    with streams.OutsideCaptures():
        api.driver().cuGraphExecDestroy(executable)
        api.driver().cuGraphDestroy(graph)
