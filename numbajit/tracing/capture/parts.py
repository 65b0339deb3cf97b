"""The real and imaginary parts of complex arrays, and views of an array's bits as another type.

A part is a copy, which fuses, until it or its whole may be written. It then becomes the view that
the library would have given.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Iterable
from typing import Any

from numbajit.tracing.capture.storage import Storage
from numbajit.tracing.capture.values import ArrayTracer


def link(part: ArrayTracer, whole: ArrayTracer, name: str) -> None:
    storage = whole._storage
    # Two parts that may overlap can be joined only through the whole, so they keep it.
    for other in storage.parts:
        if other.part_of and other.part_of[2] == name:
            other.whole = part._storage.whole = storage
    storage.parts.add(part._storage)
    part._storage.part_of = weakref.ref(storage), whole._views, name
    part._storage.stand_ins.append(weakref.ref(part))


def share(trace: Any, storages: Iterable[Storage]) -> None:
    """Make views of the parts among these, and of the parts of these."""
    for storage in list(storages):
        whole = storage.part_of[0]() if storage.part_of else storage
        for part in sorted(whole.parts, key=lambda part: part.slot) if whole else ():
            assert whole is not None
            _as_a_view(trace, whole, part)


def share_results(trace: Any, results: list[Storage]) -> None:
    """A part that is returned must be a view only if its memory is seen in some other way too."""

    def is_seen(part: Storage) -> bool:
        whole = part.part_of and part.part_of[0]()
        return bool(
            whole and (whole.is_given or whole.is_aliased or whole in results or part.whole)
        )

    share(trace, filter(is_seen, results))


def _as_a_view(trace: Any, whole: Storage, part: Storage) -> None:
    assert part.part_of is not None
    memory, (_, views, name) = trace.memory, part.part_of
    memory.flush([whole])
    slot, fetch = memory.next_slot(), trace.fetcher(trace.array_class(trace, whole, views))
    take: Any = operator.attrgetter(name)
    if name == "view":
        take = operator.methodcaller(name, trace.dialect.native(part.dtype))
    trace.recording.act(lambda values: values.__setitem__(slot, take(fetch(values))))
    view = trace.recording.note(
        lambda: trace.view_of(trace.values[slot], "It")._replace(owner=None)
    )
    shared = memory.existing(slot, view, is_given=False)
    memory.alias(shared)
    memory.alias(whole)
    whole.parts.discard(part)
    for stand_in in [each for held in part.stand_ins if (each := held()) is not None]:
        layout = functools.reduce(lambda a, b: a and a.viewed(b), stand_in._views, shared.layout)
        if layout:  # or else the library too would have had to copy
            stand_in._storage, stand_in._layout = shared, layout
    part.part_of = part.whole = None
