"""Many of a trace's small kernels as one, whose temporary arrays share a pool of scratch memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.arrays.strided import StridedLayout
from numbajit.arrays.view import Library, contiguous_strides
from numbajit.dtypes import DType
from numbajit.kernels.fused import FusedKernel, FusedSource, Fusion, TracedKernel
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Buffer, Plan, Scalar, leaves
from numbajit.schedules.gpu import many_arrays
from numbajit.schedules.program import ELEMENTWISE


class Link(NamedTuple):
    """A kernel's part in a sequence. Values are numbered: first the arguments, then new arrays."""

    # None for a link that only allocates.
    kernel: FusedKernel | None
    arguments: tuple[int, ...]
    new: tuple[tuple[int, DType, StridedLayout], ...]


class SequenceKernel(TracedKernel):
    """A call returns the arrays that `results` numbers, in the order in which they are made."""

    def __init__(
        self, function: FunctionType, links: Sequence[Link], results: Sequence[int]
    ) -> None:
        super().__init__(function)
        self._links, self._results = links, frozenset(results)

    def _plan(self, situation: Situation) -> Plan:
        return _Joiner(situation, self._results).joined(self._links)

    def launch_apart(self, arguments: Sequence[Any], library: Library, device: int) -> Any:
        """The same as a call, with each link launched by itself."""
        values = dict(enumerate(arguments))
        for kernel, given, new in self._links:
            made = (
                kernel._call(None, None, *map(values.get, given))
                if kernel
                else [library.allocator(t, x.shape, x.order, device)() for _, t, x in new]
            )
            values.update(zip((number for number, _, _ in new), made or (), strict=True))
        return tuple(value for number, value in values.items() if number in self._results)


class _Joiner:
    def __init__(self, situation: Situation, results: frozenset[int]) -> None:
        self._situation, self._results = situation, results
        self._plan = Plan(situation.slots, returns_tuple=True, is_sequence=True)
        self._values = dict(enumerate(situation.operands))
        # Scratch memory, by its slot, and the slots that nothing is using.
        self._blocks: dict[int, int] = {}
        self._spare: list[int] = []
        self._plans: dict[Any, Plan] = {}

    def joined(self, links: Sequence[Link]) -> Plan:
        last_uses = {
            number: position
            for position, link in enumerate(links)
            for number in (*link.arguments, *(number for number, _, _ in link.new))
        }
        position = 0
        while position < len(links):
            group = self._add_side_by_side(links, position) or [self._add(links[position])]
            position += len(group)
            for link in group:
                for number in (*link.arguments, *(number for number, _, _ in link.new)):
                    if last_uses[number] < position and (value := self._values.pop(number, None)):
                        self._spare += [value.slot] * (value.slot in self._blocks)
        return self._plan

    def _scratch(self, size: int) -> int:
        fitting = (slot for slot in self._spare if self._blocks[slot] >= size)
        if (slot := min(fitting, key=self._blocks.__getitem__, default=None)) is not None:
            self._spare.remove(slot)
            return slot
        self._blocks[slot := self._plan.add_scratch(dtypes.uint8, (size,)).slot] = size
        return slot

    def _allocate(self, link: Link) -> list[Buffer]:
        for number, dtype, layout in link.new:
            shape, order = layout.shape, layout.order
            if number in self._results:
                self._values[number] = self._plan.add_result(dtype, shape, order)
            else:
                slot = self._scratch(layout.size * dtype.itemsize)
                self._values[number] = Buffer(slot, dtype, shape, contiguous_strides(shape, order))
        return [self._values[number] for number, _, _ in link.new]

    def _add(self, link: Link) -> Link:
        new = self._allocate(link)
        if link.kernel is None:
            return link
        # The kernel is planned on slots of its own, so that equal turns of a loop share a plan.
        given = [self._values[number] for number in link.arguments]
        slots = list(dict.fromkeys(_slots_of(given)))
        places = {slot: place for place, slot in enumerate(slots)}
        operands, known = _moved(tuple(given), places), self._situation.overlaps
        overlaps = {
            (places[first], places[second]): known[pair]
            for first, second in (itertools.combinations(slots, 2) if known else ())
            if (pair := (min(first, second), max(first, second))) in known
        }
        if (own := self._plans.get(key := (link.kernel, operands, *overlaps.items()))) is None:
            facts = self._situation._replace(operands=operands, slots=len(slots), overlaps=overlaps)
            own = self._plans[key] = link.kernel._plan(facts)
        moves = dict(enumerate(slots))
        moves |= {r.buffer.slot: buffer.slot for r, buffer in zip(own.results, new, strict=True)}
        scratch = {
            each.slot: self._scratch(each.size * each.dtype.itemsize) for each in own.scratch
        }
        moves |= scratch
        self._plan.steps += (s._replace(arguments=_moved(s.arguments, moves)) for s in own.steps)
        self._plan.limits += (limit._replace(slot=moves[limit.slot]) for limit in own.limits)
        self._plan.guards += own.guards
        self._spare += scratch.values()
        return link

    def _add_side_by_side(self, links: Sequence[Link], start: int) -> Sequence[Link]:
        """Add the links from `start` on that do the same work on separate arrays, as one launch."""
        if not self._situation.has_warps or self._situation.overlaps:
            return []
        count, first, read, written = 0, None, set[int](), set[int]()
        for link in itertools.islice(links, start, None):
            if link.kernel is None or not self._values.keys() >= {*link.arguments}:
                break
            unplaced = [Buffer(-1, dtype, (), ()) for _, dtype, _ in link.new]
            fusion = link.kernel._fusion
            operands = self._elementwise_operands(link, fusion, unplaced)
            work = operands and many_arrays.work_of(fusion.program, *operands)
            outputs = (output.argument for output in fusion.outputs)
            targets = {link.arguments[argument] for argument in outputs if argument is not None}
            clashes = written.intersection(link.arguments) or targets & read
            # Temporary arrays that are made one after another share memory, and here could not.
            is_kept = all(number in self._results for number, _, _ in link.new)
            if work is None or work != (first := first or work) or clashes or not is_kept:
                break
            count, read, written = count + 1, read | {*link.arguments}, written | targets
        if count < many_arrays.FEWEST:
            return []
        jobs = []
        for link in links[start : start + count]:
            assert link.kernel is not None
            operands = self._elementwise_operands(link, link.kernel._fusion, self._allocate(link))
            assert operands is not None
            jobs.append([x for x in itertools.chain(*operands) if isinstance(x, Buffer)])
        assert first is not None
        many_arrays.add_steps(self._plan, first, jobs)
        return links[start : start + count]

    def _elementwise_operands(
        self, link: Link, fusion: Fusion, new: Sequence[Buffer]
    ) -> tuple[list[Any], list[Buffer]] | None:
        """A kernel's sources and targets, if it does no more than map elements of arrays."""
        if not _is_plain_map(fusion, [self._values[number] for number in link.arguments]):
            return None
        given, made = [self._values[number] for number in link.arguments], iter(new)
        pairs = ((given[source.argument or 0], source.layout) for source in fusion.sources)
        sources = [value.laid_out(layout) if layout else value for value, layout in pairs]
        targets = [
            (next(made) if argument is None else given[argument]).laid_out(layout)
            for argument, layout, *_ in fusion.outputs
        ]
        is_shifted = (a.slot == b.slot and a.layout != b.layout for a in sources for b in targets)
        return None if any(is_shifted) else (sources, targets)


def _is_plain_map(fusion: Fusion, given: Sequence[Any]) -> bool:
    if fusion.program.schedule != ELEMENTWISE or fusion != Fusion(*fusion[:6]):
        return False
    if any(output.beside is not None for output in fusion.outputs):
        return False
    return all(
        source.argument is not None
        and source == FusedSource(source.argument, source.layout)
        and isinstance(given[source.argument], Buffer if source.layout else Scalar)
        for source in fusion.sources
    )


def _slots_of(operands: Sequence[Any]) -> Iterator[int]:
    for leaf in leaves(tuple(operands)):
        count = len(leaf.spec.carriers) if isinstance(leaf, Scalar) else 1
        yield from range(leaf.slot, leaf.slot + count)


def _moved(value: Any, slots: dict[int, int]) -> Any:
    """Operands, or a step's arguments, with other slots."""
    if isinstance(value, Buffer | Scalar):
        return value._replace(slot=slots[value.slot])
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_moved(item, slots) for item in value])
    return value
