"""The one `Kernel` that every front door ends in."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from numbajit import backends, config
from numbajit.arrays.libraries import FOREIGN
from numbajit.arrays.view import HOST, Library
from numbajit.artifact import Compiled, Inference
from numbajit.backends.contract import Backend
from numbajit.cache.guards import Guard
from numbajit.config import Options
from numbajit.driver import devices
from numbajit.errors import Error, error, for_user
from numbajit.memo import remember
from numbajit.primitives.base import DeviceFunction, stand_in_among
from numbajit.request import LaunchFacts, Request
from numbajit.runtime import generated, launches
from numbajit.runtime.generated import Prepared, Runner, Stale, Watch
from numbajit.runtime.operands import Operands
from numbajit.runtime.ordering import ordered
from numbajit.runtime.plan import Batch, Packing, Plan, Precompiled, Step, buffers_in, with_packing
from numbajit.runtime.programs import Programs, codegen
from numbajit.runtime.shortcuts import Shortcut, shortcut_for

_MOST_PLANS = 2048
_MOST_SHORTCUTS = 64
_MOST_RECOMPILES = 8


class Situation(NamedTuple):
    """What a front door plans from."""

    settings: Any
    operands: tuple[Any, ...]
    slots: int
    has_warps: bool
    # Whether results may have their axes in any order in memory.
    keeps_layout: bool
    # For two slots whose arrays overlap, one of them written: whether their pointers are equal.
    overlaps: Mapping[tuple[int, int], bool]
    # Finds what a function returns for arguments like a step's.
    infer: Callable[[Any, tuple[Any, ...]], Inference]
    most_cluster_blocks: int = 1
    multiprocessors: int = 1
    batch: Batch | None = None
    arch: str = "cpu"


class Kernel(DeviceFunction):
    """A subclass says how arguments are bound and what to launch. The rest is shared.

    A call carries hashable *settings* (a grid, an axis) beside its arguments.
    """

    def __init__(self, function: FunctionType, options: Options) -> None:
        super().__init__(function)
        self._options = options
        # The positions of the arguments that are fixed at compile time.
        self._fixed: frozenset[int] = frozenset()
        self._programs = Programs()
        self._runners: dict[Any, tuple[Runner, bool]] = {}
        self._shortcuts: dict[tuple[type, ...], Shortcut | None] = {}
        # The fastest way in, for the argument types that were seen last.
        self._call: Callable[..., Any] = self._dispatch
        self._launchers: dict[Any, Callable[..., Any]] = {}

    def _bind(
        self, settings: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, ...]:
        """The arguments in their final order, with defaults filled in."""
        return arguments

    def _subjects(self, settings: Any, count: int) -> Sequence[str]:
        """How an error names each argument."""
        raise NotImplementedError

    def _validated(self, settings: Any) -> Any:
        """The settings in one spelling, hashable."""
        return settings

    def _plan(self, situation: Situation) -> Plan:
        raise NotImplementedError

    def _deserves_a_launcher(self, settings: Any) -> bool:
        """Whether the front door looks these settings up in `_launchers`."""
        return False

    def _reported_step(self, plan: Plan) -> Step:
        """The launch that `compile` shows."""
        return plan.steps[0]

    def _dispatch(
        self, settings: Any, stream: int | None, /, *arguments: Any, **keywords: Any
    ) -> Any:
        try:
            arguments = self._bind(settings, arguments, keywords)
        except Error as problem:
            raise for_user(problem) from None
        if shortcut := self._shortcuts.get(tuple(map(type, arguments))):
            self._call, self._launchers = shortcut.call, shortcut.launchers
            return shortcut.call(settings, stream, *arguments)
        return self._call_in_full(settings, stream, arguments)

    def _call_in_full(self, settings: Any, stream: int | None, arguments: tuple[Any, ...]) -> Any:
        if (stand_in := stand_in_among(arguments)) is not None:
            return stand_in._intercept(self, (settings, stream, arguments), {})
        try:
            return self._launch(settings, stream, self._bind(settings, arguments, {}))
        except Error as problem:
            raise for_user(problem) from None

    def _launch(self, settings: Any, named_stream: int | None, arguments: tuple[Any, ...]) -> Any:
        operands = self._operands(settings, arguments)
        device = _device_of(operands)
        libraries = tuple(library for _, library, _ in operands.arrays)
        if libraries and libraries[0].is_staged:
            return libraries[0].stage(self, self._validated(settings), operands)
        key = self._validated(settings), operands.described, device, libraries
        for _ in range(_MOST_RECOMPILES):
            if (found := self._runners.get(key)) is None:
                run, prepared = self._new_runner(*key, operands.values)
                found = run, bool(prepared.plan.results)
                remember(self._runners, key, found, _MOST_PLANS)
            run, allocates = found
            allocating = (*libraries, FOREIGN)[0] if allocates else None
            with ordered(operands.arrays, device, named_stream, allocating) as (stream, held):
                try:
                    held.append(result := run(stream, operands.given, *operands.values))
                    break
                except Stale:
                    self._runners.pop(key, None)
        else:
            raise error(
                RuntimeError,
                f"A global that {self.__name__} reads is rebound each time it compiles.",
            )
        # With a stream named, only the libraries that follow streams have a warm path.
        if named_stream is None or device == HOST or any(x.follows_streams for x in libraries):
            self._remember_shortcut(settings, arguments, run)
        if allocating is None:
            return result
        if isinstance(result, tuple):
            return tuple(allocating.finish(each, operands.given) for each in result)
        return allocating.finish(result, operands.given)

    def _written(self, settings: Any, arguments: tuple[Any, ...]) -> list[Any]:
        """The arrays to which a call with these arguments may write. It launches nothing."""
        operands = self._operands(settings, self._bind(settings, arguments, {}))
        libraries = tuple(library for _, library, _ in operands.arrays)
        described = self._validated(settings), operands.described, _device_of(operands), libraries
        _, prepared = self._new_runner(*described, operands.values)
        pairs = zip(buffers_in(operands.described), operands.given, strict=True)
        return [array for buffer, array in pairs if buffer.slot in prepared.written]

    def _remember_shortcut(self, settings: Any, arguments: tuple[Any, ...], run: Runner) -> None:
        types = tuple(map(type, arguments))
        if types not in self._shortcuts:
            made = shortcut_for(arguments, self._fixed, self._dispatch, self._call_in_full)
            remember(self._shortcuts, types, made, _MOST_SHORTCUTS)
        if shortcut := self._shortcuts.get(types):
            try:
                shortcut.remember(settings, arguments, run, self._deserves_a_launcher(settings))
            except TypeError:  # settings spelled with a list
                return
            self._call, self._launchers = shortcut.call, shortcut.launchers

    def _new_runner(
        self,
        settings: Any,
        operands: tuple[Any, ...],
        device: int,
        libraries: tuple[Library, ...],
        values: Sequence[Any],
    ) -> tuple[Runner, Prepared]:
        """A runner that assumes no overlap, and hands over to another when it finds some."""
        backend, slots = backends.for_device(device), len(values)
        arrays = list(zip(buffers_in(operands), libraries, strict=True))
        keeps_layout = bool(libraries) and libraries[0].keeps_layout

        def prepare(overlaps: Mapping[tuple[int, int], bool]) -> Prepared:
            return self._prepare(settings, operands, slots, keeps_layout, overlaps, backend)

        prepared = prepare({})
        # C++ is compiled once, whatever overlaps.
        is_watched = not any(isinstance(step.function, Precompiled) for step in prepared.plan.steps)
        pairs = itertools.combinations((b for b, _ in arrays if b.size and is_watched), 2)
        watches = [Watch.of(a, b) for a, b in pairs if {a.slot, b.slot} & prepared.written]
        overlapping: dict[tuple[Any, ...], Runner] = {}

        def on_overlap(stream: int | None, given: Sequence[Any], *values: Any) -> Any:
            found = tuple(
                ((first, second), not distance)
                for first, second, low, high in watches
                if low < (distance := values[second] - values[first]) < high
            )
            if found not in overlapping:
                try:
                    overlapping[found] = generated.runner(
                        prepare(dict(found)), backend, arrays, device
                    )
                except Error as problem:
                    raise for_user(problem) from None
            return overlapping[found](stream, given, *values)

        run = generated.runner(prepared, backend, arrays, device, watches, on_overlap)
        return run, prepared

    def _prepare(
        self,
        settings: Any,
        operands: tuple[Any, ...],
        slots: int,
        keeps_layout: bool,
        overlaps: Mapping[tuple[int, int], bool],
        backend: Backend,
        batch: Batch | None = None,
    ) -> Prepared:
        """Plan a call, and load its kernels."""
        guards: list[Guard] = []
        infer = functools.partial(self._infer, guards)
        facts = slots, backend.has_warps, keeps_layout, overlaps, infer
        machine = backend.most_cluster_blocks, backend.multiprocessors
        situation = Situation(settings, tuple(operands), *facts, *machine, batch, backend.arch)
        plan = self._plan(situation)
        return launches.prepare(self.__name__, plan, self._request, self._programs, backend, guards)

    def _request(self, function: Any, packing: Packing, facts: LaunchFacts) -> Request:
        options = self._options._replace(check=self._options.check or config.check_everywhere())
        return Request(function, packing.specs, options, facts, self.__name__)

    def _infer(self, guards: list[Guard], function: Any, arguments: tuple[Any, ...]) -> Inference:
        inferred, _ = with_packing(
            arguments,
            Step._field_defaults["index_type"],
            lambda packing: self._programs.infer(self._request(function, packing, LaunchFacts())),
        )
        guards += inferred.guards
        return inferred.inference

    def _imagined(self, settings: Any, described: Sequence[Any], slots: int) -> Situation:
        """The situation of a call that is planned but not launched."""
        infer = functools.partial(self._infer, [])
        return Situation(settings, tuple(described), slots, False, False, {}, infer)

    def _compile(
        self, settings: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], arch: str | None
    ) -> Compiled:
        """The first kernel that a call with these arguments would launch."""
        try:
            operands = self._operands(settings, self._bind(settings, arguments, keywords))
            if arch is None:
                device = operands.device()
                device = _default_device() if device in (None, HOST) else device
                arch = backends.for_device(device).arch
            settings, slots = self._validated(settings), len(operands.values)
            situation = self._imagined(settings, operands.described, slots)
            situation = situation._replace(has_warps=arch != "cpu", keeps_layout=True, arch=arch)
            plan = self._plan(situation)
            if not plan.steps:
                raise error(
                    ValueError, "Empty arrays need no kernel. Give examples with some elements."
                )
            build = functools.partial(codegen().build, arch=arch)
            return launches.specialise(self._reported_step(plan), self._request, build)[0].report
        except Error as problem:
            raise for_user(problem) from None

    def _operands(self, settings: Any, arguments: tuple[Any, ...]) -> Operands:
        return Operands(arguments, self._subjects(settings, len(arguments)), self._fixed)


def _default_device() -> int:
    return devices.current_ordinal() if devices.count() else HOST


def _device_of(operands: Operands) -> int:
    device = operands.device()
    return _default_device() if device is None else device
