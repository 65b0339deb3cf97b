"""What the runtime needs from a back end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from numbajit.artifact import Artifact

Dimensions = tuple[int, int, int]
# Takes a stream handle, and then the kernel's parameters but for the last.
Launch = Callable[..., None]


class Geometry(NamedTuple):
    grid: Dimensions
    block: Dimensions
    shared_bytes: int = 0


class Program(Protocol):
    """A loaded artifact."""

    def bind(self, geometry: Geometry, on_fault: Callable[[Sequence[int]], None]) -> Launch:
        """Prepare launches. One that a thread fails in passes its fault record to `on_fault`."""


class Backend(Protocol):
    # What `codegen.build` compiles for.
    arch: str
    # Whatever else the machine code depends on, for the cache's key.
    identity: tuple[str, ...]
    # Whether work should go to many threads in lockstep, rather than to a few long loops.
    has_warps: bool
    most_shared_bytes: int

    def load(self, artifact: Artifact, parameter_format: str, name: str) -> Program: ...

    def allocate(self, size: int, stream: int) -> int:
        """Scratch memory, aligned to 16 bytes or more, for the launches that follow on a stream."""

    def free(self, pointer: int, stream: int) -> None: ...
