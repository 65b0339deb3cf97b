"""The pass that frees each array after its last use, or lets that kernel write over it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from numbajit.tracing.passes.fusion import FusedLaunch, slot_of


def with_early_release(
    launches: list[FusedLaunch], dying: Collection[int], is_reusable: Callable[[int], bool]
) -> Iterator[tuple[FusedLaunch | None, list[int]]]:
    """None and then each launch, with the temporaries and `dying` slots to free after it."""
    temporaries = {
        slot_of(store) for each in launches for store in each.stores if store.attribute.is_temporary
    }
    last_uses = dict.fromkeys(dying, -1)
    for position, launch in enumerate(launches):
        for slot in map(slot_of, launch.arguments):
            if slot in temporaries or slot in last_uses:
                last_uses[slot] = position
    ends: list[list[int]] = [[] for _ in range(len(launches) + 1)]
    for slot, position in last_uses.items():
        ends[position + 1].append(slot)
    for before, slots in zip((None, *launches), ends, strict=True):
        yield before and _reusing(before, list(filter(is_reusable, slots))), slots


def _reusing(launch: FusedLaunch, spare: list[int]) -> FusedLaunch:
    """Write each new array over an argument that the kernel reads element for element."""
    fusion = launch.fusion
    outputs = list(fusion.outputs)
    for number, argument in enumerate(launch.arguments):
        if slot_of(argument) not in spare or argument.kind == "scalar":
            continue
        reads = {source.layout for source in fusion.sources if source.argument == number}
        for position, (output, store) in enumerate(zip(outputs, launch.stores, strict=True)):
            is_alike = (store.layout, store.dtype) == (argument.layout, argument.dtype)
            is_free = all(other.argument != number for other in outputs)
            # A table, which is read anywhere, is a source without a layout.
            is_new = output.argument is None and store.attribute.is_whole
            if is_new and is_alike and is_free and reads == {output.layout}:
                outputs[position] = output._replace(argument=number)
    return launch._replace(fusion=fusion._replace(outputs=tuple(outputs)))
