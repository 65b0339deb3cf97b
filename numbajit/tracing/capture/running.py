"""Runs a function's body on stand-ins for its arguments, and turns its result into a path's end."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

from numbajit import dtypes, pytree
from numbajit.arrays.libraries import library_of
from numbajit.arrays.strided import BROADCAST
from numbajit.errors import Error, Location, error, for_user, is_ours
from numbajit.kernels.fused import FusedKernel, Fusion
from numbajit.tracing.capture.describing import is_array, is_number, varies
from numbajit.tracing.capture.namespaces import Check, Namespaces
from numbajit.tracing.capture.paths import Segment, Slots
from numbajit.tracing.capture.recording import Recording
from numbajit.tracing.capture.stand_ins import TracedArray, TracedNumber, TracedObject
from numbajit.tracing.capture.storage import Memory
from numbajit.tracing.capture.trace import Trace, storages_in
from numbajit.tracing.capture.values import Array, Traced, unwrapped
from numbajit.tracing.ops.dialects import dialect_of

_PLAIN_RESULTS = type(None), bool, str, bytes, range, type, enum.Enum, FunctionType, ModuleType
_STAND_INS = TracedArray, TracedNumber, TracedObject


class Run:
    """`values` has the call's arrays and numbers in its first slots, and what `taken` has made."""

    def __init__(
        self,
        function: FunctionType,
        values: Slots,
        taken: Sequence[tuple[Segment, Any]],
        kernel_for: Callable[[Fusion], FusedKernel],
    ) -> None:
        self.function = function
        self.recording = Recording(function.__name__, values, taken)
        library = library_of(next(value for value in values.values() if is_array(value)))
        assert library is not None
        memory = Memory(self.recording, dialect_of(library), kernel_for)
        self.trace = Trace(self.recording, memory, _STAND_INS)
        self.trace.namespaces = self.namespaces = Namespaces(self.trace)
        self.result_slots: tuple[int, ...] = ()
        # What must still hold for the path to be replayed.
        self.checks: list[Check] = []

    def result(self, args: tuple[Any, ...], kwargs: dict[str, Any], runs_last: bool = True) -> Any:
        """Without `runs_last`, what is pending at the end is only planned."""
        try:
            args, kwargs = self._stand_ins(args, kwargs)
            before = _contents((args, kwargs))
            result = self._call(args, kwargs, runs_last)
            self.checks = self.namespaces.checks() + self.trace.checks()
            self.trace.depth += 1
            if before != _contents((args, kwargs)):
                raise self._complaint(
                    "changes a list or dict among its arguments, which a replay would not do. "
                    "Update the arrays in place, or return new ones."
                )
            del args, kwargs, before
            return self._finish(result, runs_last)
        finally:
            self.trace.is_over = True
            self.namespaces.close()
            self.recording.values.clear()

    def _stand_ins(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace, code = self.trace, self.function.__code__
        names = [*code.co_varnames[: code.co_argcount], *["args"] * len(args)][: len(args)]
        by_name: dict[str, list[Any]] = {}
        for name, value in (*zip(names, args, strict=True), *kwargs.items()):
            by_name.setdefault(name, []).extend(filter(varies, pytree.leaves(value)))
        made: list[Traced] = []
        arrays: dict[int, Array] = {}
        for name, leaves in by_name.items():
            for position, leaf in enumerate(leaves):
                slot = trace.memory.next_slot()
                trace.names[slot] = f"{name}[{position}]" if leaves[1:] else name
                if not is_array(leaf):
                    made.append((TracedNumber if is_number(leaf) else TracedObject)(trace, slot))
                    continue
                if id(leaf) not in arrays:
                    try:
                        arrays[id(leaf)] = trace.given(
                            slot, leaf, f"Argument '{trace.names[slot]}'"
                        )
                    except Error as problem:
                        raise for_user(problem) from None
                made.append(arrays[id(leaf)])
        remaining = iter(made)
        return pytree.mapped(
            lambda x: next(remaining) if varies(x) else self.namespaces.seen(x), (args, kwargs)
        )

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], runs_last: bool) -> Any:
        try:
            return self.namespaces.copy_of(self.function)(*args, **kwargs)
        except Error as problem:
            raise problem from None
        except Exception as problem:
            if not any(kind.__name__ in str(problem) for kind in _STAND_INS):
                if runs_last and not self.recording.is_catching_up:
                    self.trace.memory.flush([], is_last=True)  # the writes so far do happen
                raise
            reason = str(problem).strip().partition("\n")[0]
            raise error(
                TypeError,
                f"This cannot be traced, since it needs a real array or number: {reason}\n"
                "Do it outside the function, or use the library's functions through their module.",
                _users_line(problem),
            ) from None
        finally:
            self.namespaces.pass_on_assignments()

    def _complaint(self, text: str) -> Error:
        code = self.function.__code__
        where = Location(code.co_filename, code.co_firstlineno, code.co_name)
        return error(TypeError, f"{self.function.__name__} {text}", [where])

    def _finish(self, result: Any, runs: bool) -> Any:
        trace = self.trace
        result = pytree.mapped(self._returnable, pytree.mapped(unwrapped, result))
        arrays = {id(leaf): leaf for leaf in pytree.leaves(result) if isinstance(leaf, Array)}
        copies = {
            key: self._copy(array)
            for key, array in arrays.items()
            if self._needs_a_copy(array, list(arrays.values()))
        }
        result = pytree.mapped(lambda leaf: copies.get(id(leaf), leaf), result)
        trace.memory.flush(storages_in(result), is_last=True, runs=runs)
        self.result_slots = tuple(storage.slot for storage in storages_in(result))
        return self.recording.finish(trace.fetcher(result), runs)

    def _returnable(self, leaf: Any) -> Any:
        leaf = self.trace.own(leaf)
        if isinstance(leaf, (Traced, *_PLAIN_RESULTS)) or is_number(leaf) or dtypes.find(leaf):
            return leaf
        if type(leaf).__module__ in ("numpy", "torch") and not is_array(leaf):
            return leaf
        raise self._complaint(
            f"returns a {type(leaf).__name__}. Return its own library's arrays, numbers, or lists, "
            "tuples and dicts of them."
        )

    def _needs_a_copy(self, array: Array, results: list[Array]) -> bool:
        storage = array._storage
        if storage.is_captured:  # it may have been made in the body, and is kept for later calls
            return True
        if not array._views:
            return False
        if not self.trace.dialect.has_views:
            return True
        # A view that alone shows a pending value need not have the rest computed.
        is_alone = sum(other._storage is storage for other in results) == 1
        return not storage.exists and is_alone and all(v.kind != BROADCAST for v in array._views)

    def _copy(self, array: Array) -> Array:
        copy = self.trace.new(self.trace.array_node(array), array._layout.order)
        copy._is_scalar = array._is_scalar
        return copy


def _contents(nest: Any) -> Any:
    if issubclass(type(nest), tuple | list | dict):
        items = nest.items() if isinstance(nest, dict) else enumerate(nest)
        return [(key, _contents(item)) for key, item in items]
    return _Identity(nest)


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _users_line(problem: BaseException) -> list[Location]:
    frames = inspect.getinnerframes(problem.__traceback__, 0) if problem.__traceback__ else []
    own = [f for f in frames if not is_ours(f.filename) and "site-packages" not in f.filename]
    return [Location(frame.filename, frame.lineno, frame.function) for frame in own[-1:]]
