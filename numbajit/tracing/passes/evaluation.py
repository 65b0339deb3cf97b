"""Takes a graph through the passes, and turns it into actions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from numbajit.kernels.fused import FusedKernel, Fusion
from numbajit.tape import Action, Event
from numbajit.tracing import actions
from numbajit.tracing.graph import ArrayGraph
from numbajit.tracing.passes.fusion import FusedLaunch, fused, slot_of
from numbajit.tracing.passes.release import with_early_release
from numbajit.tracing.passes.simplify import simplified


def actions_of(
    graph: ArrayGraph,
    dying: Collection[int],
    is_reusable: Callable[[int], bool],
    kernel_for: Callable[[Fusion], FusedKernel],
    anchor: int,
    has_warps: bool,
) -> Iterator[tuple[Action, Event | None]]:
    """The actions that compute a graph. A kernel that reads no array runs where `anchor`'s is."""
    launches = fused(simplified(graph), has_warps)
    for launch, freed in with_early_release(launches, dying, is_reusable):
        if launch:
            yield _launching(launch, kernel_for(launch.fusion), anchor), _event(launch)
        if freed:
            yield actions.freeing(freed), None


def _event(launch: FusedLaunch) -> Event:
    program, _, shape, axes, sources, *_ = launch.fusion
    numbers = dict.fromkeys(source.argument for source in sources if source.argument is not None)
    schedule = "scatter" if launch.fusion.scatter else program.schedule
    title = f"{schedule} over {shape}" + f" along axes {axes}" * bool(axes)
    reads = tuple(slot_of(launch.arguments[number]) for number in numbers)
    writes = tuple(dict.fromkeys(map(slot_of, launch.stores)))
    return Event("kernel", title, reads, writes, nodes=launch.nodes)


def _launching(launch: FusedLaunch, kernel: FusedKernel, anchor: int) -> Action:
    slots = list(map(slot_of, launch.arguments))
    if all(argument.kind == "scalar" for argument in launch.arguments):
        slots.append(anchor)
    pairs = list(zip(map(slot_of, launch.stores), launch.fusion.outputs, strict=True))
    new = [(slot, each.dtype, each.stored) for slot, each in pairs if each.allocates]
    reused = [
        (slot, slots[output.argument])
        for slot, output in pairs
        if output.argument is not None and slots[output.argument] != slot
    ]
    return actions.launching(kernel, slots, new, reused)
