"""What the body of a traced function holds in place of arrays and numbers."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from numbajit.arrays.strided import BROADCAST, StridedLayout, ViewOp
from numbajit.dtypes import DType
from numbajit.primitives.base import StandIn
from numbajit.tracing.capture.storage import Storage
from numbajit.tracing.dialects import Kind

if TYPE_CHECKING:
    from numbajit.tracing.capture.session import Session


class Traced(StandIn):
    """Its own attributes are private, so that they hide none of the library's."""

    _trace: Session
    # The array or object that code outside the trace has for it, if there is one.
    _real: Any = None
    # Whether that is an argument of a call that may be replayed with another.
    _is_argument = False


class Held(Traced):
    """A value in a slot, which may differ in the next call."""

    def __init__(self, trace: Session, slot: int) -> None:
        self._trace, self._slot = trace, slot

    @property
    def _value(self) -> Any:
        self._trace.require_current()
        return self._trace.values[self._slot]


class NumberTracer(Held):
    pass


class ObjectTracer(Held):
    """Another object of a library, such as a random generator. Each use is a library call."""


class RaggedTracer(ObjectTracer):
    """An array whose lengths depend on the data, and are no part of the path."""

    _is_scalar = False

    def __init__(self, trace: Session, slot: int, example: Any, source: Any) -> None:
        """`source` is its `MaskedSelection`, or else the storage that keeps its slot filled."""
        super().__init__(trace, slot)
        self._example, self._source = example, source

    @property
    def _pending(self) -> Any:
        """Its `MaskedSelection`, until that is made."""
        return None if getattr(self._source, "is_made", True) else self._source

    @property
    def _value(self) -> Any:
        self._trace.require_current()
        # The array may be pending, or while the body catches up, freed already.
        return self._trace.values.get(self._slot, self._example)

    def _made(self) -> Storage:
        if self._pending:
            self._pending.make()
        return getattr(self._source, "storage", self._source)


class ArrayTracer(Traced):
    # Whether an operation has read it.
    _is_used = False

    def __init__(
        self,
        trace: Session,
        storage: Storage,
        views: tuple[ViewOp, ...] = (),
        layout: StridedLayout | None = None,
        is_weak: bool = False,
        is_scalar: bool = False,
    ) -> None:
        self._trace, self._storage, self._views = trace, storage, views
        self._layout = layout or storage.layout
        self._is_weak = is_weak
        # NumPy's scalars have no views, and cannot change.
        self._is_scalar = is_scalar
        if storage.part_of:
            storage.stand_ins.append(weakref.ref(self))

    @property
    def _dtype(self) -> DType:
        return self._storage.dtype

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def _is_bypassed(self) -> bool:
        """Whether PyTorch's autograd is unaware of a use. Each use of a view makes its own."""
        return self._is_used if self._views else self._storage.is_bypassed

    @property
    def _is_readonly_view(self) -> bool:
        """NumPy's `broadcast_to` gives one, even if it repeats nothing."""
        has_flags = self._trace.dialect.has_scalars
        return has_flags and any(view.kind == BROADCAST for view in self._views)

    @property
    def _kind(self) -> Kind:
        return Kind(self._dtype, bool(self._shape), self._is_weak)
