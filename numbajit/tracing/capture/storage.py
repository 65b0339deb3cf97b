"""The memory that a traced array shares with its views, and what is pending in it."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from numbajit.arrays.strided import StridedLayout, ViewOp
from numbajit.dtypes import DType
from numbajit.tracing.graph import Node

if TYPE_CHECKING:
    from numbajit.tracing.capture.autograd import Waypoints


@dataclass(eq=False)
class Storage:
    """What an array and its views share."""

    slot: int
    dtype: DType
    layout: StridedLayout
    # Its contents, but for `partial`.
    value: Node
    # Whether its slot holds an array, and whether that array has yet to be given `value`.
    exists: bool
    is_stale: bool = False
    # A write to a part of it that has yet to happen.
    partial: tuple[StridedLayout, Node] | None = None
    partial_views: tuple[ViewOp, ...] = ()
    # Whether its memory is seen from outside the trace, or through some other storage.
    is_given: bool = False
    is_aliased: bool = False
    # Why it cannot be written, if it cannot.
    readonly: str | None = None
    # Whether nothing has been written to it yet, so that it needs only to be allocated.
    is_empty: bool = False
    # Whether a kernel has used its value on the way to another, unknown to PyTorch's autograd.
    is_bypassed: bool = False
    # If it was stored by the flush that used it, so that a junction can make that use known.
    waypoints: Waypoints | None = None
    # A pending value, and a stand-in for the copy of it that autocast has given to the library.
    narrowed: tuple[Node, Any] | None = None

    # The live copies of its real or imaginary part, which the library would give as views.
    parts: weakref.WeakSet[Storage] = field(default_factory=weakref.WeakSet)
    # For such a copy: the complex array's storage, its views, and the attribute's name.
    part_of: tuple[weakref.ref[Storage], tuple[ViewOp, ...], str] | None = None
    # For such a copy too: that storage, if it must be kept, and its own stand-ins.
    whole: Storage | None = None
    stand_ins: list[weakref.ref[Any]] = field(default_factory=list)

    def settle(self) -> None:
        self.value = Node("array", (), self.slot, self.layout.shape, self.dtype, self.layout)
        self.exists, self.is_stale, self.partial, self.is_empty = True, False, None, False
        self.narrowed = None
