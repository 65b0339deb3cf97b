"""Turns a flush's graph into actions: our kernels, one run of MAX, and our kernels again."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from numbajit.arrays.strided import StridedLayout
from numbajit.arrays.view import HOST
from numbajit.errors import Location, caller
from numbajit.interop.max import engine
from numbajit.interop.max.partition import Partition, partitioned
from numbajit.interop.max.program import Feed, ProgramWriter
from numbajit.tape import Action, Event, Slots
from numbajit.tracing.dialects import Dialect
from numbajit.tracing.graph import ArrayGraph, Node, Target, reached
from numbajit.tracing.passes import simplify

if TYPE_CHECKING:
    from numbajit.tracing.capture.memory import Memory

Planned = Iterator[tuple[Action, Event | None]]
# It plans our kernels for a graph, after which some slots are freed.
Planning = Callable[[ArrayGraph, Collection[int]], Planned]
# The values that pass between MAX and our kernels count down from here, below any temporary.
_FIRST_SLOT = -1 << 30
_TOO_FEW = "too few operations"
# The warnings that have been shown.
_SHOWN: dict[Any, Any] = {}


def refusal(memory: Memory) -> str | None:
    """Why MAX gets nothing of a call."""
    library = memory.dialect.library.name
    if any(view.device != HOST or view.stream for view in memory.given_views.values()):
        return "the arrays are on a GPU, where MAX is untested"
    if library not in ("NumPy", "PyTorch"):
        return f"the arrays are {library}'s"
    return "PyTorch's autograd is recording" if memory.autograd.is_tracked else None


def planned(memory: Memory, plan: Planning, graph: ArrayGraph, dying: Collection[int]) -> Planned:
    if reason := refusal(memory):
        return _noted(plan(graph, dying), reason)
    merged = simplify.with_common_parts_merged(simplify.with_constants_folded(graph))
    lean = simplify.without_dead_code(merged)
    partition = partitioned(lean, memory.recording.values)
    if not partition.chosen:
        return _noted(plan(graph, dying), _reason(partition, lean) or _TOO_FEW)
    memory.has_max_graph = True
    return _Split(memory, partition).planned(lean.of_kind("store"), dying, plan)


def _reason(partition: Partition, nodes: Iterable[Node]) -> str:
    return ", ".join(dict.fromkeys(filter(None, map(partition.obstacles.get, nodes))))


def _noted(planned: Planned, reason: str) -> Planned:
    for action, event in planned:
        yield action, event and event._replace(title=f"{event.title}; not in MAX: {reason}")


class _Split:
    def __init__(self, memory: Memory, partition: Partition) -> None:
        self.memory, self.partition = memory, partition
        self._slots = itertools.count(_FIRST_SLOT, -1)
        # The store of each value that passes between MAX and our kernels.
        self.passed: dict[Node, Node] = {}

    def planned(self, stores: list[Node], dying: Collection[int], plan: Planning) -> Planned:
        chosen = self.partition.chosen
        direct = [x for x in stores if x.operands[0] in chosen and x.attribute.is_new]
        later = [store for store in stores if store not in direct]
        # Our kernels read a view for nothing, where MAX would write out all of a broadcast.
        computed = {node for node in chosen if node.kind != "view"}
        wanted = (node for node in reached(later, computed.__contains__) if node in computed)
        outputs = [*direct, *map(self._passing, wanted)]
        writer = ProgramWriter(self.memory.recording.values, self._place_of, self._reader)
        for node in reached((x.operands[0] for x in outputs), lambda node: node not in chosen):
            if node in chosen:
                writer.add(node)

        given = self.passed.keys() - chosen
        before = ArrayGraph(reached(self.passed[node] for node in given))
        yield from _noted(plan(before, ()), _reason(self.partition, before) or _TOO_FEW)

        part, writes = self._reading(outputs, given), tuple(x.attribute.slot for x in outputs)
        event = Event("MAX graph", "on the CPU", tuple(writer.reads), writes, nodes=(*part,))
        kernels = [action for action, _ in plan(part, ())]
        if self.memory.is_explaining:
            yield functools.partial(_run_all, kernels), event
        else:
            yield self._running(writer, outputs, kernels), event

        rest = (x for x in reached(later, self.passed.__contains__) if x not in given)
        reason = _reason(self.partition, rest)
        is_in_place = any(not store.attribute.is_new for store in later)
        freed = [*dying, *(store.attribute.slot for store in self.passed.values())]
        after = plan(self._reading(later, self.passed), freed)
        yield from _noted(after, reason or ("a write in place" if is_in_place else _TOO_FEW))

    def _passing(self, node: Node) -> Node:
        if node not in self.passed:
            layout = StridedLayout.dense(node.shape)
            target = Target(next(self._slots), layout)
            self.passed[node] = Node("store", (node,), target, node.shape, node.dtype, layout)
        return self.passed[node]

    def _place_of(self, node: Node) -> tuple[int, StridedLayout]:
        if node.kind == "array":
            assert node.layout is not None
            return node.attribute, node.layout
        if node.kind == "view":
            slot, whole = self._place_of(node.operands[0])
            if layout := whole.viewed(node.attribute):
                return slot, layout
        target = self._passing(node).attribute
        return target.slot, target.layout

    def _reading(self, stores: list[Node], stored: Collection[Node]) -> ArrayGraph:
        """The graph of some stores, with arrays in place of values that have been passed."""
        new: dict[Node, Node] = {}
        for node in reached(stores, stored.__contains__):
            if node in stored:
                slot, layout, *_ = self.passed[node].attribute
                new[node] = Node("array", (), slot, node.shape, node.dtype, layout)
            else:
                new[node] = node.on(new[operand] for operand in node.operands)
        return ArrayGraph(new.values())

    def _reader(self, slot: int, layout: StridedLayout, dtype: str) -> Feed:
        seen = functools.partial(_seen, self.memory.dialect, layout, np.dtype(dtype))
        # MAX takes no strides, so this copies what is not in C order.
        return lambda values: np.require(seen(values[slot]), None, "CA")

    def _running(self, writer: ProgramWriter, stores: list[Node], kernels: list[Action]) -> Action:
        """`kernels` compute the same, for the calls that MAX declines."""
        computed = list(dict.fromkeys(store.operands[0] for store in stores))
        program, feeds = writer.program(computed), writer.feeds
        dialect, name, results = self.memory.dialect, self.memory.recording.name, []
        for store in stores:
            assert store.dtype is not None
            slot, layout, *_ = store.attribute
            allocate = dialect.library.allocator(store.dtype, layout.shape, layout.order, HOST)
            results.append((computed.index(store.operands[0]), slot, layout, allocate))

        def run(values: Slots) -> None:
            try:
                outputs = engine.run(program, _inputs(feeds, values), name)
            except engine.Declined as reason:
                _warn(f"MAX {reason}, so numbajit's kernels compute this part of {name}.")
                _run_all(kernels, values)
                return
            # MAX's outputs may share memory with its inputs and with each other.
            for number, slot, layout, allocate in results:
                values[slot], output = allocate(), outputs[number].reshape(layout.shape)
                _seen(dialect, layout, output.dtype, values[slot])[...] = output

        return run


def _run_all(actions: list[Action], values: Slots) -> None:
    for action in actions:
        action(values)


def _inputs(feeds: list[Feed], values: Slots) -> list[Any]:
    try:
        return [feed(values) for feed in feeds]
    except OverflowError:
        raise engine.Declined("cannot take so large an integer") from None


def _warn(message: str) -> None:
    [where] = caller() or [Location("<unknown>", 0, "")]
    warnings.warn_explicit(message, RuntimeWarning, where.filename, where.line, registry=_SHOWN)


def _seen(dialect: Dialect, layout: StridedLayout, dtype: Any, array: Any) -> Any:
    """Some of an array's elements, as a NumPy array. Unlike `Tensor.numpy`, it changes no flag."""
    if isinstance(array, np.ndarray | np.generic):
        pointer = (array := np.asarray(array)).ctypes.data
    else:
        found = dialect.view_of(array, "A value")
        assert found is not None
        pointer = found[1].pointer
    interface = {
        "version": 3,
        "data": (pointer + layout.offset * dtype.itemsize, False),
        "shape": layout.shape,
        "strides": tuple(stride * dtype.itemsize for stride in layout.strides),
        "typestr": dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
