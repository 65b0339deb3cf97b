"""Live functions: the body runs in every call, and its operations are matched against a record.

The record is a tree of segments like a replay's, in which the body's next operation is an outcome.
A match runs the recorded actions, and builds no graph. After the first mismatch, a trace catches up
on the operations so far, which their keys describe in full, and records the rest.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from numbajit import pytree
from numbajit.arrays.libraries import library_of
from numbajit.arrays.pytorch import is_transforming, packs_saved_tensors
from numbajit.arrays.view import HOST
from numbajit.errors import Error, for_user
from numbajit.kernels.fused import FusedKernel, Fusion
from numbajit.memo import remember
from numbajit.primitives.base import stand_in_among
from numbajit.request import constant_key
from numbajit.tape import GIVEN, Segment, Tape
from numbajit.tracing import actions
from numbajit.tracing.capture.describing import DESCRIBERS, defers_to_subclass, is_array, is_number
from numbajit.tracing.capture.memory import Memory
from numbajit.tracing.capture.session import Operation, Session
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer, NumberTracer, Traced
from numbajit.tracing.dialects import Dialect, dialect_of
from numbajit.tracing.observation.categories import DATA, TRACED, category_of
from numbajit.tracing.observation.escapes import settled
from numbajit.tracing.observation.observer import ACTIVE, Cause, parts_of
from numbajit.tracing.observation.running import observer_for
from numbajit.tracing.ops.stand_ins import STAND_INS, TracedArray, TracedObject

# With fewer elements for each operation, on the host and on a GPU, the library alone is quicker.
WORTHWHILE_ELEMENTS = {True: 1 << 16, False: 5 << 20}
# After this many operations that are not worthwhile, loops run undecorated.
_MOST_SMALL_OPERATIONS = 1000
_MOST_SEGMENTS, _MOST_SHAPES = 1 << 16, 1024
# The record may miss this often, and once more for every so many calls.
_FREE_MISSES, _CALLS_FOR_A_MISS = 24, 16


class _Handle(Traced):
    """A stand-in with no graph behind it. When it is dropped decides what a flush computes."""

    _number: int
    _trace: _LiveRun

    def __del__(self) -> None:
        self._trace.dropped.append(self._number)


class _ArrayHandle(_Handle, TracedArray):
    pass


class _ObjectHandle(_Handle, TracedObject):
    pass


class _Matched(NamedTuple):
    # It takes the run and the operation's stand-ins, and gives the operation's result.
    build: Callable[[Any], Any]
    # Whether the path up to here is worth more than the library's own calls.
    is_worthwhile: bool


class LiveFunction:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        cause: Cause,
        kernel_for: Callable[[Fusion], FusedKernel],
        uses_max: bool,
    ) -> None:
        self.function, self.name, self.cause, self.kernel_for = function, name, cause, kernel_for
        self.uses_max = uses_max
        self.root = Segment(following={})
        self.is_undecorated = False
        self._dialects: dict[type, Dialect] = {}
        # The arguments' shapes for which the undecorated function is quicker.
        self._small: dict[Any, None] = {}
        self._calls = self._misses = self._segments = 0

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        dialects = self._dialects
        known = () if is_transforming() else [x for x in args if type(x) in dialects]
        arrays = known or self._arrays(args, kwargs)
        if not arrays or self.is_undecorated:
            return self._plainly(args, kwargs)
        key = (type(arrays[0]), *[x.shape for x in arrays]) if hasattr(arrays[0], "shape") else ()
        if key in self._small:
            return self.function(*args, **kwargs)
        run = _LiveRun(self, dialects[type(arrays[0])], arrays[0])
        observer = observer_for(run)
        token = ACTIVE.set(observer)
        try:
            run.start()
            try:
                result = observer.call(self.function, *args, **kwargs)
            except BaseException as problem:
                if not run.is_broken:
                    settled(observer, problem, is_last=True)
                raise
            result = settled(observer, result, is_last=True)
            self._calls += 1
            if run.recorder is not None:
                self._keep(run)
            if observer.futile or not (run.at.result.is_worthwhile or packs_saved_tensors()):
                remember(self._small, key, None, _MOST_SHAPES)
            return result
        finally:
            ACTIVE.reset(token)
            run.close()
            observer.trace = None

    def _plainly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (stand_in := stand_in_among(args)) is not None:  # this is part of the caller's trace
            return stand_in._intercept(self.function, args, kwargs)
        return self.function(*args, **kwargs)

    def _arrays(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        leaves = list(pytree.leaves((args, kwargs)))
        if TRACED in map(category_of, leaves):  # the caller is being traced
            return []
        if defers_to_subclass(found := list(filter(is_array, leaves))):
            return []
        for array in found[:1]:
            library = library_of(array)
            assert library is not None
            self._dialects.setdefault(type(array), dialect_of(library))
        return found[:1]

    def _keep(self, run: _LiveRun) -> None:
        assert run.recorder is not None
        trace = run.recorder.trace
        self._misses += 1
        self._segments += len(trace.recording.segments)
        if self._segments > _MOST_SEGMENTS:
            self.root, self._segments = Segment(following={}), 0
        elif trace.recording.is_sound:
            for segment in trace.recording.segments:
                segment.actions = actions.joined(segment.actions, trace.costs.is_on_host)
            last, outcome = run.taken[-1]
            assert last.following is not None
            last.following.setdefault(outcome, trace.recording.segments[0])
        keeps_missing = self._misses > _FREE_MISSES + self._calls // _CALLS_FOR_A_MISS
        self.is_undecorated = (keeps_missing or bool(trace.obstacle)) and not trace.stays_traced
        if self.is_undecorated:
            reason = trace.obstacle or "keeps doing operations on new shapes or constants"
            message = f"{self.name} {reason}, so from now on it runs undecorated."
            warnings.warn(message, RuntimeWarning, stacklevel=4)


class _LiveRun(Session):
    is_live = True
    is_broken = False
    recorder: _Recorder | None = None

    def __init__(self, function: LiveFunction, dialect: Dialect, anchor: Any) -> None:
        super().__init__(function.name, dialect, {})
        self._function, self._anchor = function, anchor
        self.at = function.root
        self.taken: list[tuple[Segment, Any]] = []
        # The numbers of the stand-ins that were dropped since the last operation.
        self.dropped: list[int] = []
        self._settings = dialect.state()

    @property
    def anchor(self) -> Any:
        return self._anchor

    def start(self) -> None:
        try:
            self.seen(self._anchor)
        except Error as problem:
            raise for_user(problem) from None

    def resume(self, has_new_data: bool) -> None:
        self._settings = self.dialect.state()
        super().resume(has_new_data)

    def is_futile(self) -> bool:
        is_long = self.costs.operations > _MOST_SMALL_OPERATIONS
        return is_long and not (self.at.result.is_worthwhile or packs_saved_tensors())

    def read(self, title: str, function: Callable[[Any], Any], value: Traced) -> Any:
        return function(*self.perform(_flushed, (), (value,), {}))

    def _admit(self, value: Any) -> tuple[Traced, bool]:
        try:
            description = DESCRIBERS[type(value)](value)  # type: ignore[misc]
        except KeyError:
            description = DESCRIBERS.key(value, [])
        except Error:  # no kernel can take it
            description = type(value)
        made = self._step((_admitted, (description,), (), ()), [value], ())
        return made, type(made) is not _ArrayHandle or made._storage.is_given

    def perform(self, operation: Operation, fixed: Any, args: Any, kwargs: Any) -> Any:
        inputs: list[Any] = []
        operands = list(args)
        parts = [
            x._number
            if type(x) is _ArrayHandle and x._trace is self
            else self._part(x, inputs, operands, True)
            for x in args
        ]
        named = kwargs and [(k, self._part(x, inputs, operands, True)) for k, x in kwargs.items()]
        return self._step((operation, fixed, tuple(parts), tuple(named)), inputs, operands)

    def _part(self, value: Any, inputs: list[Any], operands: list[Any], is_operand: bool) -> Any:
        """What a key says of an argument. A number that may vary goes into `inputs` instead.

        That is a stand-in's number, an input's type, or a tuple for a constant or a container.
        """
        kind = type(value)
        if kind is int or kind is float:
            # An integer in a tuple or a slice is a shape, an axis or an index.
            if id(value) in self.observer.literals or (kind is int and not is_operand):
                return None, kind, value, value or str(value)
            inputs.append(value)
            return kind
        if value is None or kind is bool or kind is str:
            return None, kind, value
        if (category := category_of(value)) in (TRACED, DATA):
            handle = value if category == TRACED else self.seen(value)
            self.require_own(handle)
            operands.append(handle)
            return handle._number
        if kind is slice:
            value = parts_of(value)
        elif isinstance(value, dict):
            value = value.items()
        elif is_number(value):
            inputs.append(value)
            return kind
        elif not pytree.is_node(value):
            return None, kind, value, constant_key(value)
        return kind, *[self._part(item, inputs, operands, False) for item in value]

    def _step(self, call: tuple[Any, ...], inputs: list[Any], operands: Any) -> Any:
        if self.is_over or self.is_broken:
            self.is_over = True
            self.require_current()
        if self.observer.on_return is not None:  # unseen code has raised
            self._settings = self.dialect.state()
        values, outcome = self.values, (call, self._settings, *self.dropped)
        self.dropped.clear()
        self.costs.operations += 1
        values[GIVEN] = inputs
        if self.recorder is None:
            key, taken, segment = outcome, self.taken, self.at
            self.is_broken = True
            while True:
                taken.append((segment, outcome))
                if (segment := segment.following.get(outcome)) is None:  # type: ignore[union-attr, assignment]
                    break
                for action in segment.actions:
                    action(values)
                if segment.end is None:
                    self.at, self.is_broken = segment, False
                    return segment.result.build((self, operands))
                outcome = segment.end(values)
            self.recorder, outcome = _Recorder(self, self._function), key
        try:
            self.at = self.recorder.record(outcome)
        finally:
            self.is_broken = self.recorder.trace.recording.is_broken
        return self.at.result.build((self, operands))

    def close(self) -> None:
        super().close()
        if self.recorder is not None:
            self.recorder.trace.close()
        self.recorder = self._anchor = None


def _flushed(trace: Trace, stand_ins: Any, _: Any) -> Any:
    return trace.flushed(stand_ins, is_exposed=False)


def _admitted(trace: Trace, description: Any, *_: Any) -> Any:
    return trace.admitted(_input(trace, 0))


def _input(trace: Trace, position: int) -> int:
    slot = trace.memory.next_slot()
    trace.recording.act(lambda values: values.__setitem__(slot, values[GIVEN][position]))
    return slot


class _Recorder:
    """Does a live run's operations on a trace, from their keys."""

    def __init__(self, run: _LiveRun, function: LiveFunction) -> None:
        recording = Tape(run.name, run.values, run.taken)
        self.trace = Trace(
            recording, Memory(recording, run.dialect, function.kernel_for), STAND_INS
        )
        self.trace.observer, self.trace.memory.uses_max = run.observer, function.uses_max
        self._stand_ins: dict[int, Traced] = {}
        self._count = self._operations = self._elements = self._inputs = 0
        for key in [outcome for segment, outcome in run.taken if segment.end is None][:-1]:
            self.record(key)

    def record(self, key: tuple[Any, ...]) -> Segment:
        """The segment in which the operation ends."""
        (operation, fixed, parts, named), _, *dropped = key
        trace, self._inputs, used = self.trace, 0, dict[int, int]()
        trace.recording.branch(key)
        for number in dropped:
            del self._stand_ins[number]
        args = tuple(self._rebuilt(part, used) for part in parts)
        kwargs = {name: self._rebuilt(part, used) for name, part in named}
        decisions = trace.costs.decisions
        result = operation(trace, *fixed, args, kwargs)
        self._operations += 1
        sizes = (
            x._layout.size for x in pytree.leaves((args, result)) if isinstance(x, ArrayTracer)
        )
        is_on_host = next(iter(trace.memory.given_views.values())).device == HOST
        # A library's call gains nothing, but on a GPU it hides the time that matching takes.
        if not is_on_host or trace.costs.decisions == decisions:
            self._elements += max(sizes, default=0)

        build = pytree.filler(pytree.mapped(lambda x: self._hole(x, used), result))
        is_large = self._elements >= self._operations * WORTHWHILE_ELEMENTS[is_on_host]
        segment = trace.recording.segments[-1]
        if not trace.recording.is_catching_up:
            segment.result, segment.following = _Matched(build, is_large or trace.is_needed), {}
        return segment

    def _rebuilt(self, part: Any, used: dict[int, int]) -> Any:
        if type(part) is int:
            used[id(self._stand_ins[part])] = part
            return self._stand_ins[part]
        if type(part) is not tuple:
            self._inputs += 1
            return self.trace.number_class(self.trace, _input(self.trace, self._inputs - 1))
        kind, *rest = part
        if kind is None:
            return rest[1]
        items = [self._rebuilt(item, used) for item in rest]
        if hasattr(kind, "_make"):
            return tuple.__new__(kind, items)
        return slice(*items) if kind is slice else kind(items)

    def _hole(self, value: Any, used: dict[int, int]) -> Any:
        """What gives the body its part of a result, from the run and the operation's stand-ins."""
        if isinstance(value, pytree.Hole | NumberTracer):
            fetch = value.fetch if isinstance(value, pytree.Hole) else self.trace.fetcher(value)
            return pytree.Hole(lambda given: fetch(given[0].values))
        if not isinstance(value, Traced):
            return value
        if id(value) in used:
            return pytree.Hole(_operand(used[id(value)]))
        self._count += 1
        self._stand_ins[self._count] = value
        state = {**vars(value), "_number": self._count, "_trace": None}
        if isinstance(value, ArrayTracer):
            flags = {name: getattr(value._storage, name) for name in ("is_given", "is_aliased")}
            state["_storage"] = SimpleNamespace(dtype=value._dtype, **flags)
        return pytree.Hole(
            _maker(_ArrayHandle if isinstance(value, ArrayTracer) else _ObjectHandle, state)
        )


def _operand(number: int) -> Callable[[Any], Any]:
    return lambda given: next(x for x in given[1] if isinstance(x, _Handle) and x._number == number)


def _maker(kind: type, state: dict[str, Any]) -> Callable[[Any], Any]:
    def make(given: Any) -> Any:
        handle: Any = object.__new__(kind)
        handle.__dict__.update(state, _trace=given[0])
        return handle

    return make
