"""How a call of a `cute` function finds its recording, or makes one, and replays it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

from numbajit import pytree
from numbajit.arrays.libraries import library_of
from numbajit.arrays.view import Library
from numbajit.artifact import Compiled
from numbajit.cache.fingerprint import guards_of
from numbajit.cache.guards import Guard, without_own_writes
from numbajit.config import Options
from numbajit.cute import instances, specialization
from numbajit.cute.layouts import Layout
from numbajit.cute.recording import RECORDING, Recording, Stream, as_annotated
from numbajit.cute.tensors import Tensor
from numbajit.driver.streams import handle_of
from numbajit.errors import Error, caller, error, for_user, user_facing
from numbajit.kernels.threads import ThreadKernel
from numbajit.memo import remember
from numbajit.primitives import casts
from numbajit.primitives.base import StandIn
from numbajit.request import LaunchFacts, Request
from numbajit.runtime import plan
from numbajit.runtime.generated import Prepared, PythonSource, Runner
from numbajit.runtime.kernel import Situation
from numbajit.tape import Detour, replay

_MOST_REMEMBERED = 2048
_BY_NAME = {"Tensor": Tensor, "Layout": Layout, "int": int, "float": float}
# The form of an argument that is a stream.
_STREAM = specialization.Form(None)


def _is_stream(value: Any) -> bool:
    kind = type(value)
    is_named_so = kind.__name__.lower().endswith(("stream", "stream_t"))
    return hasattr(kind, "__cuda_stream__") or (is_named_so and not specialization.has_form(kind))


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | StandIn) or library_of(value) is not None


def holds_array(value: Any) -> bool:
    return any(map(holds_array, specialization.items_of(value))) or _is_array(value)


def _annotation(parameter: inspect.Parameter) -> Any:
    found = parameter.annotation
    if isinstance(found, type) and found.__module__ == "numpy":
        found = found.__name__
    if isinstance(found, str):  # under `from __future__ import annotations`
        name = found.rpartition(".")[2]
        found = _BY_NAME.get(name) or getattr(casts, name.lower(), None) if name != "bool" else None
    is_known = isinstance(found, casts.ScalarType) or any(found is k for k in _BY_NAME.values())
    return found if is_known and parameter.kind is not parameter.VAR_POSITIONAL else None


def binder(signature: inspect.Signature) -> Callable[..., tuple[Any, ...]]:
    """A function that puts a call's arguments in order, ten times quicker than `bind`."""
    source, parameters = PythonSource(), signature.parameters.values()
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else Ellipsis)
        for p in parameters
    ]
    names = "".join(f"{'*' * (p.kind is p.VAR_POSITIONAL)}{p.name}, " for p in parameters)
    source.lines = [f"return ({names})"]
    bind = source.define("bind", [str(inspect.Signature(bare))[1:-1]])
    defaults = [p for p in parameters if p.default is not p.empty]
    bind.__defaults__ = tuple(p.default for p in defaults if p.kind is not p.KEYWORD_ONLY)
    bind.__kwdefaults__ = {p.name: p.default for p in defaults if p.kind is p.KEYWORD_ONLY}
    return bind


class RecordedKernel(ThreadKernel):
    """A function whose launches are recorded. Its settings are sizes or None, then the forms."""

    def __init__(self, function: FunctionType, options: Options) -> None:
        super().__init__(function, options)
        self._in_order = binder(self._signature)
        self._annotations = list(map(_annotation, self._signature.parameters.values()))
        # For some types of arguments: the positions of those with forms, and of streams; and
        # whether any is an array.
        self._sorted: dict[tuple[type, ...], tuple[list[int], list[int], bool]] = {}
        self._is_method = self._names[:1] == ("self",)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        function: Any = self
        return MethodType(function, instance) if self._is_method and instance is not None else self

    def _has_instance(self, arguments: Sequence[Any]) -> bool:
        """Whether the first argument is a `self` that no other function could take."""
        return self._is_method and not specialization.has_form(type(arguments[0]))

    def _entered(
        self, settings: Any, left: list[Any], call: Callable[..., Any], *between: Any
    ) -> Any:
        """`call(settings, *between, *left)`, with the state of any `self` among the settings."""
        if not self._has_instance(left) or left[0] is None:
            return call(settings, *between, *left)
        state = instances.State(left[0], specialization.form_of_state)
        outer = instances.CURRENT.set(state)
        try:
            return call((settings[0], state.form, *settings[2:]), *between, None, *left[1:])
        finally:
            instances.CURRENT.reset(outer)

    def _body(self, recording: Recording, sizes: Any, arguments: list[Any]) -> None:
        raise NotImplementedError

    def _ordered(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            return self._in_order(*args, **kwargs)
        except TypeError:
            try:
                return self._bind(None, args, kwargs)
            except Error as problem:
                raise for_user(problem) from None

    def _as_annotated(self, arguments: Sequence[Any]) -> list[Any]:
        annotations = [*self._annotations, *[None] * len(arguments)]
        subjects = self._subjects(None, len(arguments))
        return list(map(as_annotated, arguments, annotations, subjects))

    def _sort(self, arguments: tuple[Any, ...]) -> tuple[list[int], list[int], bool]:
        kinds = tuple(map(type, arguments))
        if (found := self._sorted.get(kinds)) is None:
            names = [*self._names, *[""] * len(kinds)]
            found = (
                [at for at, kind in enumerate(kinds) if specialization.has_form(kind)],
                [
                    at
                    for at, value in enumerate(arguments)
                    if _is_stream(value) or (names[at] == "stream" and kinds[at] is int)
                ],
                any(map(_is_array, arguments)),
            )
            remember(self._sorted, kinds, found, _MOST_REMEMBERED)
        return found

    def _split(
        self, sizes: Any, arguments: tuple[Any, ...], with_forms: list[int], streams: list[int]
    ) -> tuple[tuple[Any, ...], int | None, list[Any]]:
        """The settings, the stream's handle, and the arguments that are left."""
        settings, left, handle = [sizes] + [None] * len(arguments), list(arguments), None
        for at in with_forms:
            if at not in self._fixed or not specialization.is_container(left[at]):
                settings[at + 1], left[at] = specialization.split(left[at])
        for at in streams:
            if handle not in (None, handle := handle_of(left[at])):
                message = f"{self.__name__} got two streams, but a call's launches all go to one."
                raise error(ValueError, f"{message} Make a call for each.", caller())
            settings[at + 1], left[at] = _STREAM, None
        return tuple(settings), handle, left

    def _record(self, settings: Any, operands: Sequence[Any], values: Sequence[Any]) -> Recording:
        recording = Recording(self.__name__, values)
        sizes, *shapes = settings or [None] * (1 + len(operands))
        recording.stream = Stream() if _STREAM in shapes else None
        subjects = self._subjects(None, len(operands))
        outer, undo = RECORDING.set(recording), None
        if shapes and type(shapes[0]) is specialization.StateForm:
            undo = instances.CURRENT.get().isolate()
        try:
            arguments = [
                recording.stream
                if form is _STREAM
                else specialization.rejoined(form, x, recording, subject)
                for form, x, subject in zip(shapes, operands, subjects, strict=True)
            ]
            self._body(recording, sizes, self._as_annotated(arguments))
            recording.require_unchanged()
        finally:
            RECORDING.reset(outer)
            recording.assignments = undo() if undo else []
            recording.numbers.is_open = False
        return recording

    def _plan(self, situation: Situation) -> plan.Plan:
        steps = situation.settings.steps
        steps = [step._replace(disjoint=not situation.overlaps) for step in steps]
        guards = situation.settings.guards
        return plan.Plan(situation.slots, steps, names_threads=True, guards=guards)

    def _guards(self, operands: tuple[Any, ...]) -> tuple[Guard, ...]:
        """The guards on what a recording reads. Compiled kernels bring their own."""
        return guards_of((self.py_func, operands)) if self._is_method else ()

    def _request(self, function: Any, packing: plan.Packing, facts: LaunchFacts) -> Request:
        return ThreadKernel._request(function, function.py_func, packing, facts)

    def _new_runner(
        self,
        settings: Any,
        operands: tuple[Any, ...],
        device: int,
        libraries: tuple[Library, ...],
        values: Sequence[Any],
    ) -> tuple[Runner, Prepared]:
        given = *(getattr(form, "value", form) for form in pytree.leaves(settings)), *operands
        before = self._guards(given)
        recording = self._record(settings, operands, values)
        recording.guards = without_own_writes(self._guards(given), before)
        numbers = recording.numbers
        launch, prepared = super()._new_runner(
            recording, operands, device, libraries, numbers.values
        )
        if recording.assignments:
            launch = instances.assigning(launch, recording.assignments)
        if (path := numbers.path()) is None:
            return launch, prepared
        # By where a call leaves the path, and which way it goes.
        others: dict[tuple[Any, Any], Runner] = {}

        def run(stream: int | None, arrays: Any, *values: Any) -> Any:
            if type(more := replay(path, dict(enumerate(values)))) is not Detour:
                return launch(stream, arrays, *values, *more)
            if (other := others.get(more.taken[-1])) is None:
                try:
                    other, _ = self._new_runner(settings, operands, device, libraries, values)
                except Error as problem:
                    raise for_user(problem) from None
                remember(others, more.taken[-1], other, _MOST_REMEMBERED)
            return other(stream, arrays, *values)

        return run, prepared

    @user_facing
    def _compile_first(self, sizes: Any, arguments: tuple[Any, ...], arch: str | None) -> Compiled:
        with_forms, streams, _ = self._sort(arguments)
        # A kernel's stream is never among its arguments.
        settings, _, left = self._split(sizes, arguments, with_forms, [] if sizes else streams)
        return self._entered(settings, left, self._first_kernel, arch)

    def _first_kernel(self, settings: Any, arch: str | None, *left: Any) -> Compiled:
        operands = self._operands(None, left)
        recording = self._record(settings, operands.described, operands.values)
        if not recording.steps:
            raise error(ValueError, f"{self.__name__} launches no kernel for these arguments.")
        return self._compile(recording, left, {}, arch)
