"""The actions that a trace records, and the joining of many small launches into sequences.

An action is a closure, which is the quickest to call. Its `effect` says what it does.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from numbajit.arrays.strided import StridedLayout
from numbajit.dtypes import DType
from numbajit.kernels.fused import FusedKernel, TracedKernel
from numbajit.kernels.sequence import Link, SequenceKernel
from numbajit.runtime.sequences import SHORTEST
from numbajit.tape import Action, Slots

# Launches in a sequence.
_LONGEST = 256
# On the host and on a GPU: past this many operations on elements, a launch takes long enough to
# hide its own cost, and on the host to be worth several threads.
_MOST_WORK = {True: 1 << 19, False: 1 << 25}
# Reading and writing an element counts as this many operations.
_ACCESS_COST = 4
# No graph numbers its temporaries this far down.
_FIRST_WAITING_SLOT = -1 << 40
NewArray = tuple[int, DType, StridedLayout]


class _Effect(NamedTuple):
    """In this order: a kernel reads slots and fills new ones; some take others' arrays; some go."""

    kernel: FusedKernel | None = None
    arguments: Sequence[int] = ()
    new: Sequence[NewArray] = ()
    moves: Sequence[tuple[int, int]] = ()
    freed: Sequence[int] = ()
    # Whether it only fills a slot from others that hold numbers, and so may run early.
    is_early: bool = False

    def is_small(self, is_on_host: bool) -> bool:
        sizes = [layout.size * _ACCESS_COST for _, _, layout in self.new]
        if self.kernel:
            fusion = self.kernel._fusion
            sizes.append(math.prod(fusion.shape) * (fusion.operations + _ACCESS_COST))
        return max(sizes, default=0) <= _MOST_WORK[is_on_host]


def _with(action: Action, effect: _Effect) -> Action:
    vars(action)["effect"] = effect
    return action


def _effect_of(action: Action) -> Any:
    return getattr(action, "effect", None)


def launching(
    kernel: FusedKernel,
    slots: Sequence[int],
    made: Sequence[NewArray],
    reused: Sequence[tuple[int, int]],
) -> Action:
    """`reused` pairs the slot of each result that is written over an argument with that one's."""
    action = _calling(kernel, slots, [slot for slot, _, _ in made], reused)
    return _with(action, _Effect(kernel, slots, made, reused))


def _calling(
    kernel: TracedKernel, slots: Sequence[int], new: list[int], reused: Sequence[tuple[int, int]]
) -> Action:
    only, launcher = slots[0], kernel.launcher
    arguments: Any = operator.itemgetter(*slots) if slots[1:] else lambda values: (values[only],)

    def run(values: Slots) -> None:
        if results := launcher()(*arguments(values)):
            values.update(zip(new, results))  # noqa: B905  (the keyword would take longer)
        for slot, old in reused:
            values[slot] = values[old]

    def run_for_one(values: Slots) -> None:
        [values[result]] = launcher()(*arguments(values))

    result = new[0] if new else 0
    return run_for_one if len(new) == 1 and not reused else run


def allocating(made: NewArray, allocate: Callable[[], Any], anchor: int) -> Action:
    slot = made[0]
    effect = _Effect(arguments=[anchor], new=[made])
    return _with(lambda values: values.__setitem__(slot, allocate()), effect)


def freeing(slots: Sequence[int]) -> Action:
    def free(values: Slots) -> None:
        for slot in slots:
            values.pop(slot, None)

    return _with(free, _Effect(freed=slots))


def moving(moves: Sequence[tuple[int, int]], freed: Sequence[int]) -> Action:
    """Each pair's first slot gets what its second has, all at once."""

    def move(values: Slots) -> None:
        values.update([(slot, values[old]) for slot, old in moves])
        for slot in freed:
            values.pop(slot, None)

    return _with(move, _Effect(moves=moves, freed=freed))


def filling(slot: int, compute: Action) -> Action:
    """`compute` must read no array, and give the same whenever it runs in a call."""
    return _with(lambda values: values.__setitem__(slot, compute(values)), _Effect(is_early=True))


def repeating(turn: Sequence[Action], count: int, is_on_host: bool) -> Action:
    together = max(1, min(count, _LONGEST // max(1, launch_count(turn))))
    parts = [
        (joined([*turn] * turns, is_on_host), times)
        for turns, times in ((together, count // together), (count % together, 1))
    ]

    def repeat(values: Slots) -> None:
        for actions, times in parts:
            for _ in range(times):
                for action in actions:
                    action(values)

    return repeat


def launch_count(actions: Sequence[Action]) -> int:
    return sum(bool(effect and effect.kernel) for effect in map(_effect_of, actions))


def joined(actions: Sequence[Action], is_on_host: bool) -> list[Action]:
    """The same work, with each long run of small launches as one."""

    def may_join(action: Action) -> bool:
        effect = _effect_of(action)
        return bool(effect and effect.is_small(is_on_host))

    found: list[Action] = []
    for is_small, group in itertools.groupby(actions, may_join):
        for run in _cut(list(group)) if is_small else [list(group)]:
            found += _sequence(run) if is_small and launch_count(run) >= SHORTEST else run
    return found


def _cut(actions: list[Action]) -> Iterator[list[Action]]:
    starts = [number for number, action in enumerate(actions) if _effect_of(action).kernel]
    for start, end in itertools.pairwise([0, *starts[_LONGEST::_LONGEST], len(actions)]):
        yield actions[start:end]


def _sequence(actions: list[Action]) -> list[Action]:
    effects = list(map(_effect_of, actions))
    # What each slot holds by now: the first contents of some slot, or else a new array's number.
    held: dict[int, Any] = {}
    links, numbers = list[Any](), itertools.count()
    for kernel, arguments, new, moves, freed, _ in effects:
        given = [held.get(slot, (slot,)) for slot in arguments]
        held |= {slot: next(numbers) for slot, _, _ in new}
        if kernel or new:
            links.append((kernel, given, [(held[slot], *kind) for slot, *kind in new]))
        held |= {slot: held.get(old, (old,)) for slot, old in moves}
        held |= dict.fromkeys(freed)
    inputs = list(dict.fromkeys(x for _, given, _ in links for x in given if type(x) is tuple))
    places: dict[Any, int] = {value: place for place, value in enumerate(inputs)}
    places |= {number: len(inputs) + number for number in range(next(numbers))}
    kept = {value: slot for slot, value in held.items() if type(value) is int}
    made = [(number, kept[number]) for _, _, new in links for number, *_ in new if number in kept]
    first = next(kernel for kernel, _, _ in links if kernel)
    sequence = SequenceKernel(
        first.py_func,
        [
            Link(
                kernel,
                tuple(map(places.__getitem__, given)),
                tuple((places[number], dtype, layout) for number, dtype, layout in new),
            )
            for kernel, given, new in links
        ],
        [places[number] for number, _ in made],
    )
    # Results wait in slots of their own until the arguments have moved out of their way.
    waiting = {number: _FIRST_WAITING_SLOT - number for number, _ in made}
    is_direct = not any(type(value) is tuple for value in held.values())
    is_direct &= len(kept) == sum(type(value) is int for value in held.values())
    sources = {number: slot if is_direct else waiting[number] for number, slot in made}
    moves = [
        (slot, value[0] if type(value) is tuple else sources[value])
        for slot, value in held.items()
        if value is not None and not is_direct
    ]
    freed = [slot for slot, value in held.items() if value is None]
    early = dict.fromkeys(action for action in actions if _effect_of(action).is_early)
    launch = _calling(sequence, [slot for (slot,) in inputs], [*sources.values()], ())
    ending = moving(moves, freed + [*waiting.values()] * (not is_direct))
    return [*early, launch, ending]
