"""Many launches in one call of a back end, with no Python between them.

Their parameters lie one after another in an *image*. A call puts its pointers and numbers into a
copy of that, as a linker applies relocations.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbajit.backends.contract import Backend, Geometry, LaunchCode, LoadedKernel, Queued
from numbajit.runtime.plan import ALIGNMENT, FromSlot

# Fewer launches than these are quicker one by one.
SHORTEST = 6


class LoadedStep(NamedTuple):
    program: LoadedKernel
    geometry: Geometry
    parameters: Sequence[FromSlot | int]


def sequence(
    backend: Backend, launches: Sequence[LoadedStep]
) -> tuple[LaunchCode, list[FromSlot | int]]:
    """The code that launches them all, and its parameters."""
    import numpy as np

    fixed, queued = bytearray(), []
    # The word of each run-time value. By width: each field's place, its value's word, its addend.
    words: dict[tuple[FromSlot, str], int] = {}
    fields: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for program, geometry, parameters in launches:
        fixed += bytes(-len(fixed) % ALIGNMENT)
        places = []
        # The last parameter is the fault record, which no kernel of a sequence reads.
        for code, parameter in zip(program.codes, (*parameters, 0), strict=True):
            width = struct.calcsize(code)
            fixed += bytes(-len(fixed) % width)
            places.append(len(fixed))
            if isinstance(parameter, FromSlot):
                word = words.setdefault((parameter._replace(plus=0), code), len(words))
                fields[width].append((len(fixed) // width, word, parameter.plus))
            fixed += struct.pack(code, 0 if isinstance(parameter, FromSlot) else parameter)
        queued.append(Queued(program, geometry, places))
    template = np.frombuffer(fixed + bytes(-len(fixed) % ALIGNMENT), np.int64)
    pack = struct.Struct("".join(f"{c}{8 - struct.calcsize(c)}x" for _, c in words)).pack
    relocations = [(np.dtype(f"i{width}"), *np.array(own).T) for width, own in fields.items()]
    run, last = backend.sequence(queued, len(template)), (b"?", template)

    def launch(stream: int, *values: Any) -> None:
        nonlocal last
        packed, image = last
        if packed != (packed := pack(*values)):
            image, given = template.copy(), np.frombuffer(packed, np.int64)
            for kind, places, sources, addends in relocations:
                image.view(kind)[places] = given[sources] + addends
            last = packed, image
        run(stream, image)

    return LaunchCode.calling(launch), [parameter for parameter, _ in words]
