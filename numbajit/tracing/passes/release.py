"""The pass that frees each array after its last use, or lets that kernel write over it."""

from __future__ import annotations

from collections.abc import Callable, Collection

from numbajit.tracing.graph import ArrayGraph, Node
from numbajit.tracing.passes.fusion import FusedLaunch, slot_of


def with_early_release(
    graph: ArrayGraph, dying: Collection[int], is_reusable: Callable[[int], bool]
) -> ArrayGraph:
    """The kernels, and frees of their temporaries and of the `dying` slots after the last use."""
    launches: list[FusedLaunch] = [node.attribute for node in graph]
    temporaries = {
        slot_of(store) for each in launches for store in each.stores if store.attribute.is_temporary
    }
    last_uses = dict.fromkeys(dying, -1)
    for position, launch in enumerate(launches):
        for slot in map(slot_of, launch.arguments):
            if slot in temporaries or slot in last_uses:
                last_uses[slot] = position
    ends: dict[int, list[int]] = {}
    for slot, position in last_uses.items():
        ends.setdefault(position, []).append(slot)

    nodes = []
    for position in range(-1, len(launches)):
        slots = ends.get(position, [])
        if position >= 0:
            spare = list(filter(is_reusable, slots))
            nodes.append(Node("kernel", (), _reusing(launches[position], spare)))
        if slots:
            nodes.append(Node("free", (), tuple(slots)))
    return ArrayGraph(nodes)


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
            if output.argument is None and is_alike and is_free and reads == {output.layout}:
                outputs[position] = output._replace(argument=number)
    return launch._replace(fusion=fusion._replace(outputs=tuple(outputs)))
