"""Arrow's C data interface, through which arrays on the host and on GPUs are read in place."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from numbajit.arrays import dlpack
from numbajit.arrays.view import HOST
from numbajit.driver import api, devices, streams
from numbajit.errors import error

_DICTIONARY_IS_ORDERED = 1
STRUCT = "+s"


class _Schema(ctypes.Structure):
    pass


class _Array(ctypes.Structure):
    pass


def _ending(kind: type) -> list[tuple[str, Any]]:
    children: Any = ("children", ctypes.POINTER(ctypes.POINTER(kind)))
    private = ("release", ctypes.c_void_p), ("private_data", ctypes.c_void_p)
    return [children, ("dictionary", ctypes.POINTER(kind)), *private]


_Schema._fields_ = [
    *((name, ctypes.c_char_p) for name in ("format", "name")),
    ("metadata", ctypes.c_void_p),
    *((name, ctypes.c_int64) for name in ("flags", "n_children")),
    *_ending(_Schema),
]
_Array._fields_ = [
    *((n, ctypes.c_int64) for n in ("length", "null_count", "offset", "n_buffers", "n_children")),
    ("buffers", ctypes.POINTER(ctypes.c_uint64)),
    *_ending(_Array),
]


class _DeviceArray(ctypes.Structure):
    _fields_ = (
        ("array", _Array),
        ("device_id", ctypes.c_int64),
        ("device_type", ctypes.c_int32),
        ("sync_event", ctypes.POINTER(ctypes.c_uint64)),
    )


class ArrowArray(NamedTuple):
    """An array. Its first buffer is the validity bitmap, whose address may be 0."""

    format: str
    length: int
    buffers: tuple[int, ...]
    device: int
    # What keeps the buffers alive.
    owner: Any
    offset: int = 0
    # -1 if unknown.
    null_count: int = -1
    name: str = ""
    children: tuple[ArrowArray, ...] = ()
    dictionary: ArrowArray | None = None
    is_ordered: bool = False


def _extension_name(metadata: int | None) -> str | None:
    def take(size: int) -> bytes:
        nonlocal metadata
        metadata = (start := metadata or 0) + size
        return ctypes.string_at(start, size)

    def number() -> int:
        return ctypes.c_int32.from_buffer_copy(take(4)).value

    pairs = {take(number()): take(number()) for _ in range(number() if metadata else 0)}
    return name.decode() if (name := pairs.get(b"ARROW:extension:name")) else None


def _node(schema: _Schema, array: _Array, device: int, owner: Any) -> ArrowArray:
    children = tuple(
        _node(schema.children[at].contents, array.children[at].contents, device, owner)
        for at in range(schema.n_children)
    )
    dictionary = None
    if schema.dictionary:
        dictionary = _node(schema.dictionary.contents, array.dictionary.contents, device, owner)
    # An extension's storage means something else, so it gets a format that nothing reads.
    extension = _extension_name(schema.metadata)
    return ArrowArray(
        f" {extension}" if extension else schema.format.decode(),
        array.length,
        tuple(array.buffers[: array.n_buffers]) if array.n_buffers else (),
        *(device, owner, array.offset, array.null_count, (schema.name or b"").decode()),
        children,
        dictionary,
        bool(schema.flags & _DICTIONARY_IS_ORDERED),
    )


def _device_array(capsule: Any) -> _DeviceArray:
    return _DeviceArray.from_address(dlpack.capsule_pointer(capsule, b"arrow_device_array"))


def read(producer: Any) -> ArrowArray:
    """The capsules stay unconsumed, as the owner, so dropping them releases the array."""
    capsules = producer.__arrow_c_device_array__()
    schema = _Schema.from_address(dlpack.capsule_pointer(capsules[0], b"arrow_schema"))
    exported = _device_array(capsules[1])
    if exported.device_type not in (dlpack.CPU, dlpack.PINNED, dlpack.CUDA, dlpack.MANAGED):
        message = f"An array is on Arrow device type {exported.device_type}, not a CPU or CUDA GPU."
        raise error(TypeError, message)
    device = HOST if exported.device_type in (dlpack.CPU, dlpack.PINNED) else exported.device_id
    if exported.sync_event and exported.device_type != dlpack.CPU:
        with devices.get(max(device, 0)).current():
            if device == HOST:
                api.call("cuEventSynchronize", exported.sync_event[0])
            else:
                api.call("cuStreamWaitEvent", streams.LEGACY, exported.sync_event[0], 0)
    return _node(schema, exported.array, device, capsules)


def export(node: ArrowArray, empty: Any) -> tuple[Any, Any]:
    """Capsules for a GPU's array whose contents are ready.

    `empty` is a pyarrow array of its type that holds its owner. pyarrow exports that, and we
    relabel it, which leaves the release callbacks, called from any thread, to pyarrow's C++.
    """

    def relabel(array: _Array, part: ArrowArray) -> None:
        array.length, array.offset, array.null_count = part.length, part.offset, part.null_count
        for at, address in enumerate(part.buffers):
            array.buffers[at] = address
        for at, child in enumerate(part.children):
            relabel(array.children[at].contents, child)
        if part.dictionary:
            relabel(array.dictionary.contents, part.dictionary)

    capsules = empty.__arrow_c_device_array__()
    exported = _device_array(capsules[1])
    relabel(exported.array, node)
    exported.device_type, exported.device_id = dlpack.CUDA, node.device
    return capsules
