"""Turns a plan's steps into loaded kernels with their launch sizes bound."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numbajit.backends.contract import Backend, LaunchCode
from numbajit.cache.guards import Guard
from numbajit.errors import error
from numbajit.primitives.base import unchanged
from numbajit.request import SMALL_GRID, THREADS_WITH_ALL_REGISTERS, WARPGROUP, LaunchFacts, Request
from numbajit.runtime import sequences
from numbajit.runtime.faults import raise_fault
from numbajit.runtime.generated import Prepared
from numbajit.runtime.plan import (
    FromSlot,
    Mapped,
    Packing,
    Plan,
    Precompiled,
    Step,
    T,
    with_packing,
)
from numbajit.runtime.programs import Programs

MakeRequest = Callable[[Any, Packing, LaunchFacts], Request]
_MOST_TENSOR_MAPS = 256


def specialise(
    step: Step, make_request: MakeRequest, use: Callable[[Request], T] = unchanged
) -> tuple[T, Packing]:
    """What `use` makes of the step's request, by compiling or loading it."""
    grid, block, _ = step.geometry
    facts = LaunchFacts(
        small_grid=step.small_grid and grid[0] <= SMALL_GRID,
        one_dimensional=grid[1:] == block[1:] == (1, 1),
        disjoint=step.disjoint,
        most_threads=max(THREADS_WITH_ALL_REGISTERS, -(-math.prod(block) // WARPGROUP) * WARPGROUP),
        resident_blocks=step.resident_blocks,
        cluster=step.cluster,
        exclusive=step.exclusive,
    )
    return with_packing(
        step.arguments,
        step.index_type,
        lambda packing: use(make_request(step.function, packing, facts)),
    )


def prepare(
    name: str,
    plan: Plan,
    make_request: MakeRequest,
    programs: Programs,
    backend: Backend,
    guards: list[Guard],
) -> Prepared:
    launches, written = [], set(plan.written)
    for step in plan.steps:
        if math.prod(step.cluster) > backend.most_cluster_blocks:
            message = f"Clusters exist on sm_90 and later, and this GPU is an {backend.arch}."
            raise error(TypeError, f"{message} Launch {name} without cluster=.")
        if isinstance(step.function, Precompiled):
            (artifact, program), parameters = step.function.load(backend), step.function.parameters
            written |= step.function.written
        else:
            load = functools.partial(programs.load, backend=backend)
            (artifact, program, more_guards), packing = specialise(step, make_request, load)
            guards += more_guards
            written |= {packing.pointers[buffer].slot for buffer in artifact.written}
            parameters = [_encoded(each, backend) for each in packing.parameters]
        if 0 < step.geometry.shared_bytes < artifact.reserved_bytes:
            message = f"{name} needs {artifact.reserved_bytes} bytes for its shared tensors."
            raise error(ValueError, f"{message} Leave out smem={step.geometry.shared_bytes}.")
        dynamic_bytes = step.geometry.shared_bytes or artifact.reserved_bytes
        step = step._replace(geometry=step.geometry._replace(shared_bytes=dynamic_bytes))
        if artifact.shared_bytes + dynamic_bytes > backend.most_shared_bytes:
            raise error(
                ValueError,
                f"shared_mem={dynamic_bytes} and the {artifact.shared_bytes} bytes "
                f"that {name} declares are over a block's limit of "
                f"{backend.most_shared_bytes}.",
            )
        if blocks := math.prod(step.geometry.grid):
            if artifact.uses_dynamic_shared and not step.geometry.shared_bytes:
                raise error(
                    ValueError,
                    f"{name} uses dynamic shared memory, but the launch gives it no "
                    "bytes. Pass shared_mem, as in k[grid, block, None, shared_mem].",
                )
            if artifact.cooperative and blocks > (most := program.resident_blocks(step.geometry)):
                raise error(
                    ValueError,
                    f"{name} waits for its whole grid, so all {blocks} blocks must run at "
                    f"once, and only {most} of this size can. Launch fewer, and let them loop.",
                )
            # Which thread failed means something only if the user chose the threads.
            on_fault = functools.partial(
                raise_fault, artifact.faults, step.geometry, plan.names_threads
            )
            launch = sequences.LoadedStep(program, step.geometry, parameters)
            is_plain = not (artifact.faults or artifact.cooperative or artifact.serial)
            is_plain &= math.prod(step.cluster) == 1
            is_plain &= not any(code.endswith("s") for code in program.codes)  # a tensor map
            launches.append((plan.is_sequence and is_plain, launch, on_fault))
    distinct = {guard.key: guard for guard in (*guards, *plan.guards)}
    return Prepared(plan, list(_bound(backend, launches)), list(distinct.values()), written)


def _encoded(parameter: FromSlot | Mapped | int, backend: Backend) -> FromSlot | int:
    """A tensor map depends only on its pointer, and a loop's arrays come back to the same ones."""
    if not isinstance(parameter, Mapped):
        return parameter
    encode = functools.lru_cache(_MOST_TENSOR_MAPS)(backend.tensor_map(parameter.layout))
    return FromSlot(parameter.slot, convert=encode)


def _bound(
    backend: Backend, launches: Sequence[tuple[bool, sequences.LoadedStep, Any]]
) -> Iterator[tuple[LaunchCode, Sequence[FromSlot | int]]]:
    """Each launch comes with whether it may be in a sequence, and its handler of faults."""
    for may_join, group in itertools.groupby(launches, operator.itemgetter(0)):
        if len(run := list(group)) >= sequences.SHORTEST and may_join:
            yield sequences.sequence(backend, [launch for _, launch, _ in run])
            continue
        for _, (program, geometry, parameters), on_fault in run:
            yield program.bind(geometry, on_fault), parameters
