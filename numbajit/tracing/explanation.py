"""What `explain` gives: the steps of one call, as text and as a drawing."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from numbajit import pytree
from numbajit.arrays.libraries import FOREIGN, library_of
from numbajit.errors import Location, caller, error, plural
from numbajit.kernels.fused import FusedKernel, Fusion
from numbajit.tracing import graph
from numbajit.tracing.capture.describing import DESCRIBERS, is_array
from numbajit.tracing.dialects import dialect_of
from numbajit.tracing.observation.observer import FUTILE, Cause
from numbajit.tracing.observation.running import Run

_COLOURS = {
    "MAX graph": "#e8dcf5",
    "kernel": "#d5ecd4",
    "library call": "#dbe6f7",
    "breakpoint": "#fbe7c6",
}
_GREY = "#eee"
# The drawing's measures, in pixels.
_LINE, _LETTER, _PADDING, _GAP, _LANE = 16, 7.3, 8, 18, 12
_MOST_DRAWN_OPERATIONS = 12
_TOO_SMALL = "undecorated after the first call: on arrays this small, the library is quicker"


class ExplainedStep(NamedTuple):
    """A kernel, a library call or a breakpoint, with the values that it reads and writes."""

    # "kernel", "MAX graph", "library call", "breakpoint", or "repeat" for a loop's further turns
    kind: str
    title: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    # The line that asks for it, or None for a fused kernel.
    location: Location | None
    # A fused kernel's operations.
    operations: tuple[str, ...]

    def lines(self, most_operations: int | None = None) -> list[str]:
        """The step as text."""
        flow = (("reads", self.reads), ("writes", self.writes))
        shown = self.operations[:most_operations]
        rest = len(self.operations) - len(shown)
        return [
            f"{self.kind}: {self.title}",
            *["  " + "; ".join(f"{verb} {', '.join(names)}" for verb, names in flow if names)]
            * (self.kind != "repeat"),
            *(str(self.location).splitlines() if self.location else ()),
            *(f"    {line}" for line in (*shown, *[f"and {rest} more"] * bool(rest))),
        ]


class Explanation:
    """What one call of a traced function does, in `steps`. Print it, or let a notebook draw it."""

    def __init__(
        self,
        name: str,
        steps: list[ExplainedStep],
        results: tuple[str, ...],
        cause: Cause | None = None,
        counts: Counter[str] | None = None,
        is_too_small: bool = False,
    ) -> None:
        self._is_too_small = is_too_small
        self._counts = counts or Counter(step.kind for step in steps)
        self._name, self._results, self._cause = name, results, cause
        self.steps = steps

    @property
    def is_live(self) -> bool:
        """Whether the body runs in every such call, rather than being replayed."""
        return self._cause is not None

    @property
    def kernel_count(self) -> int:
        """How many kernels the call launches. A reduction in two passes counts once."""
        return self._counts["kernel"]

    def _heading(self) -> list[str]:
        kinds = (kind for kind in _COLOURS if self._counts[kind] or kind != "MAX graph")
        counts = ", ".join(plural(self._counts[kind], kind) for kind in kinds)
        if self._cause is None:
            way = _TOO_SMALL if self._is_too_small else "replayed: later calls skip the body"
            return [f"{self._name}: {counts}", way]
        reason, location = self._cause
        lines = str(location).splitlines() if location else []
        way = "undecorated" if reason == FUTILE else "live"
        return [f"{self._name}: {counts}", f"{way}: it {reason}", *lines]

    def _ending(self) -> str:
        return f"returns {', '.join(self._results) or 'no array'}"

    def __repr__(self) -> str:
        lines = (line for step in self.steps for line in step.lines())
        return "\n".join([*self._heading(), *lines, self._ending()])

    def _repr_svg_(self) -> str:
        """A box for each step, top to bottom, and on the left an arrow for each value passed."""
        boxes = [(s.lines(_MOST_DRAWN_OPERATIONS), _COLOURS.get(s.kind, _GREY)) for s in self.steps]
        boxes = [(self._heading(), _GREY), *boxes, ([self._ending()], _GREY)]
        writers: dict[str, int] = {}
        arrows: dict[tuple[int, int], None] = {}
        flows = [(step.reads, step.writes) for step in self.steps] + [(self._results, ())]
        for position, (reads, writes) in enumerate(flows, start=1):
            arrows |= dict.fromkeys((writers.get(name, 0), position) for name in reads)
            writers |= dict.fromkeys(writes, position)
        left = _LANE * (min(max((end - start for start, end in arrows), default=0), 8) + 2)
        width = _LETTER * max(len(line) for lines, _ in boxes for line in lines) + 2 * _PADDING
        shapes, spans, top = [], [], 1
        for lines, colour in boxes:
            height = _LINE * len(lines) + _PADDING
            shapes.append(
                f'<rect x="{left}" y="{top}" width="{width:.0f}" height="{height}" rx="5" '
                f'fill="{colour}" stroke="#777"/>'
            )
            shapes += (
                f'<text x="{left + _PADDING}" y="{top + _LINE * number}" xml:space="preserve" '
                f'font-weight="{"bold" if number == 1 else "normal"}">{html.escape(line)}</text>'
                for number, line in enumerate(lines, start=1)
            )
            spans.append((top + _PADDING, top + height - _PADDING))
            top += height + _GAP
        for start, end in arrows:
            bend, (_, y), (to, _) = (
                left - _LANE * (min(end - start, 8) + 1),
                spans[start],
                spans[end],
            )
            shapes.append(
                f'<path d="M{left} {y}H{bend}V{to}H{left}m-6 -4l6 4l-6 4" '
                'fill="none" stroke="#888"/>'
            )
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + width + 2:.0f}" '
            f'height="{top - _GAP + 1}" font-family="monospace" font-size="12">'
            f"{''.join(shapes)}</svg>"
        )


class _WouldWrite(BaseException):
    """Not an `Exception`, so that the body does not catch it."""


def explain(
    function: Callable[..., Any],
    name: str,
    cause: Cause | None,
    args: Any,
    kwargs: Any,
    kernel_for: Callable[[Fusion], FusedKernel],
    uses_max: bool,
) -> Explanation:
    """`cause` is why the function has gone live, if it has."""

    def tried(args: Any, kwargs: Any, copy: Any) -> Run:
        found: list[Any] = []
        DESCRIBERS.key((args, kwargs), found)
        run = Run(function, name, dict(enumerate(found)), (), kernel_for)
        run.trace.runs_last, run.observer.undo = False, (undo := list[Callable[[], Any]]())
        run.trace.memory.uses_max, run.trace.memory.is_explaining = uses_max, True
        if copy:
            run.trace.taking = copy
        else:
            run.trace.memory.on_outside_write = stop
        try:
            run.result(args, kwargs)
        finally:
            for step in reversed(undo):
                step()
        return run

    def stop() -> None:
        raise _WouldWrite

    arrays = list(filter(is_array, pytree.leaves((args, kwargs))))
    if not arrays:
        raise error(ValueError, f"{name} gets no array here, so it runs as plain Python.", caller())
    try:
        run = tried(args, kwargs, None)
    except _WouldWrite:
        copy = dialect_of(library_of(arrays[0]) or FOREIGN).copy
        args, kwargs = pytree.mapped(lambda x: copy(x) if is_array(x) else x, (args, kwargs))
        run = tried(args, kwargs, copy)

    names, made = dict(run.trace.names), iter(range(1, 1 << 62))

    def name_of(slot: int) -> str:
        if slot not in names:
            names[slot] = f"t{next(made)}"
        return names[slot]

    steps, counts = [], list[Counter[str]]()
    for event in run.recording.events:
        span, times = event.repeats
        again = sum(counts[len(counts) - span :], Counter[str]())
        counts.append(Counter({event.kind: 1} | {kind: n * times for kind, n in again.items()}))
        # A graph numbers its temporaries from -1, so a name lasts only until the next is written.
        for slot in (node.attribute.slot for node in event.nodes if node.kind == "store"):
            if slot < 0:
                names.pop(slot, None)
        operations = tuple(graph.listing(event.nodes, name_of))
        reads, writes = (tuple(map(name_of, slots)) for slots in (event.reads, event.writes))
        location = event.locations[-1] if event.locations else None
        steps.append(ExplainedStep(event.kind, event.title, reads, writes, location, operations))
    results = tuple(map(name_of, run.trace.result_slots))
    cause = run.futility() or run.observer.cause or cause
    return Explanation(name, steps, results, cause, sum(counts, Counter()), run.is_too_small)
