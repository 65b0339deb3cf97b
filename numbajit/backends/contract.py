"""What the runtime needs from a back end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from numbajit.artifact import Artifact
from numbajit.driver.tensor_maps import TensorMap

Dimensions = tuple[int, int, int]
# An H100's, for where there is no GPU to ask.
USUAL_MULTIPROCESSORS = 132


class LaunchCode(NamedTuple):
    """Python statements that launch a kernel. They are pasted into the warm path, to save a call.

    In them `stream` is a stream handle, `{parameters}` stands for the kernel's parameters but for
    the last, and any other name in braces for that item of `values`.
    """

    lines: Sequence[str]
    values: dict[str, Any]

    @classmethod
    def calling(cls, function: Callable[..., None]) -> LaunchCode:
        return cls(["{function}(stream, {parameters})"], {"function": function})


class Geometry(NamedTuple):
    grid: Dimensions
    block: Dimensions
    shared_bytes: int = 0


class LoadedKernel(Protocol):
    """A loaded artifact."""

    codes: Sequence[str]

    def bind(self, geometry: Geometry, on_fault: Callable[[Sequence[int]], None]) -> LaunchCode:
        """Prepare launches. One that a thread fails in passes its fault record to `on_fault`."""

    def resident_blocks(self, geometry: Geometry) -> int:
        """How many blocks of this size can run at once."""


class Queued(NamedTuple):
    """A launch in a sequence, of a kernel that neither fails nor waits for its grid."""

    program: Any
    geometry: Geometry
    # Where each of its parameters starts in the sequence's image, in bytes.
    places: Sequence[int]


class Backend(Protocol):
    # What `codegen.build` compiles for.
    arch: str
    # Whatever else the machine code depends on, for the cache's key.
    identity: tuple[str, ...]
    # Whether work should go to many threads in lockstep, rather than to a few long loops.
    has_warps: bool
    most_shared_bytes: int
    # How many blocks can form a cluster, in which they wait for one another and share memory.
    most_cluster_blocks: int
    # A grid whose blocks stay until the work is done has the same number on each of these.
    multiprocessors: int

    def load(self, artifact: Artifact, codes: Sequence[str], name: str) -> LoadedKernel:
        """Load an artifact. `codes` has each parameter's `struct` format, of one type of value."""

    def sequence(self, launches: Sequence[Queued], words: int) -> Callable[[int, Any], None]:
        """A function of a stream and an image, which is a NumPy array of this many int64."""

    def tensor_map(self, layout: TensorMap) -> Callable[[int], bytes]:
        """A function from an array's pointer to the parameter that describes it for TMA."""

    def allocate(self, size: int, stream: int) -> int:
        """Scratch memory, aligned to 16 bytes or more, for the launches that follow on a stream."""

    def free(self, pointer: int, stream: int) -> None: ...
