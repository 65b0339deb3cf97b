"""What stand-ins belong to: one run of a body, which is traced or matched against a record."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from numbajit import pytree
from numbajit.arrays.strided import INDEX, ViewOp
from numbajit.errors import caller, error
from numbajit.tape import Slots
from numbajit.tracing.capture.values import ArrayTracer, Held, Traced
from numbajit.tracing.costs import Costs
from numbajit.tracing.dialects import Dialect

# It takes a `Trace`, the fixed part of its arguments, a tuple of the rest, and a dict of keywords.
Operation = Callable[..., Any]
# About how many µs a library takes for an operation on few elements.
_OPERATION_TIMES, _GPU_OPERATION_TIME = {"numpy": 0.3, "torch": 3.0}, 8.0


class Escaped(RuntimeError, AttributeError):
    """The second base lets tools that probe an object's attributes pass over a dead stand-in."""


class Session:
    # Whether its operations are matched against a record, so that nothing needs a guard.
    is_live = False
    is_over = False
    # How many of our own operations are under way.
    depth = 0
    # How many calls of `grad` or `vjp` are under way, and of a `custom_vjp`'s own functions.
    open_gradients = open_customs = custom_count = 0
    observer: Any

    def __init__(self, name: str, dialect: Dialect, values: Slots) -> None:
        self.name, self.dialect, self.values = name, dialect, values
        self.costs = Costs(_OPERATION_TIMES.get(dialect.module_name, _GPU_OPERATION_TIME))
        # The stand-ins for data from outside, by its ids: those that last for the call, and others.
        self._held: dict[int, Traced] = {}
        self._passing: weakref.WeakValueDictionary[int, Traced] | None = None
        # What the backward of each call of a `custom_vjp` needs, by the count of such calls.
        self.customs: dict[int, Any] = {}

    def perform(self, operation: Operation, fixed: Any, args: Any, kwargs: Any) -> Any:
        """Every operation on stand-ins comes through here. A `Hole` that it gives is filled."""
        raise NotImplementedError

    def read(self, title: str, function: Callable[[Any], Any], value: Traced) -> Any:
        """`function` of a stand-in's real value, which it must not keep."""
        raise NotImplementedError

    def require_constant(self, value: Traced, action: str) -> None:
        """Raise if a gradient would be lost as a value leaves the graph."""
        if self.open_gradients and isinstance(value, ArrayTracer):
            self.perform(_require_constant, (action,), (value,), {})

    def value_of(self, title: str, number: Traced) -> Any:
        return self.read(title, lambda value: value, number)

    def _admit(self, value: Any) -> tuple[Traced, bool]:
        """A new stand-in for data from outside, and whether it must last for the call."""
        raise NotImplementedError

    @property
    def anchor(self) -> Any:
        """The first array among the arguments."""
        raise NotImplementedError

    @property
    def is_running(self) -> bool:
        return False

    def is_futile(self) -> bool:
        """Whether the library alone should do the rest of the work."""
        raise NotImplementedError

    def plainly(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Once tracing has been given up: call a function on the real values of stand-ins."""
        self.require_current()
        args, kwargs = pytree.mapped(self.real, (args, kwargs))
        return function(*args, **kwargs)

    def real(self, value: Any) -> Any:
        """Once tracing has been given up, nothing is pending, and a real value stays valid."""
        if not isinstance(value, Traced):
            return value
        if value._real is None:
            vars(value)["_real"] = self.exposed((value,))[0]
        return value._real

    def seen(self, value: Any) -> Any:
        """The stand-in for a library's array, or other data, from outside."""
        found = self._held.get(id(value))
        if found is None and self._passing is not None:
            found = self._passing.get(id(value))
        if found is None:
            found, is_held = self._admit(value)
            self._remember(value, found, is_held)
        return found

    def _remember(self, value: Any, stand_in: Traced, is_held: bool) -> None:
        vars(stand_in)["_real"] = value
        if is_held:
            self._held[id(value)] = stand_in
            return
        if self._passing is None:
            self._passing = weakref.WeakValueDictionary()
        self._passing[id(value)] = stand_in

    def forget(self, stand_in: Traced) -> None:
        """An exposed array is about to get other memory or another shape. Its views do not."""
        self.perform(_kept_as_a_view, (), (stand_in,), {})
        for known in (self._held, self._passing or {}):
            known.pop(id(stand_in._real), None)

    def renew(self, stand_in: Traced, value: Any) -> None:
        """Have a forgotten stand-in stand for its array as that is now."""
        new, is_held = self._admit(value)
        if type(new) is type(stand_in):
            old = dict(vars(stand_in))
            for each, state in ((stand_in, dict(vars(new))), (new, old)):
                vars(each).clear()
                vars(each).update(state)
            self._remember(value, stand_in, is_held)
            return
        message = f"{self.name} has changed an array into one that no kernel can take."
        raise error(TypeError, f"{message} Make a new array, with .view().", caller())

    def exposed(self, stand_ins: tuple[Traced, ...]) -> list[Any]:
        """Real values for code that may keep and change them, with nothing left pending."""
        found = list(self.perform(_exposed, (), stand_ins, {}))
        for position, stand_in in enumerate(stand_ins):
            if stand_in._real is None:
                if isinstance(stand_in, ArrayTracer) and not stand_in._is_scalar:
                    self._remember(found[position], stand_in, is_held=False)
            elif not stand_in._is_argument and id(stand_in._real) not in self._held:
                found[position] = stand_in._real  # a view would otherwise be made anew
        return found

    def finished(self, stand_ins: tuple[Traced, ...]) -> tuple[Any, ...]:
        """Real values at the end of the run."""
        return self.perform(_ending, (), stand_ins, {})

    def resume(self, has_new_data: bool) -> None:
        """After code that could not be followed. New data may be a view of anything."""
        if has_new_data:
            self.perform(_distrusting, (), (), {})

    def example_of(self, stand_in: Traced) -> Any:
        """A real value of the type that the plain function would have."""
        if isinstance(stand_in, Held):
            return stand_in._value
        assert isinstance(stand_in, ArrayTracer)
        if stand_in._real is not None:
            return stand_in._real
        if stand_in._is_scalar:
            return stand_in._dtype.to_numpy().type(0)
        return self.dialect.example(stand_in._dtype, len(stand_in._shape), self.anchor)

    def require_current(self) -> None:
        if self.is_over or self.is_running:
            raise error(
                Escaped,
                f"This value is a stand-in from a call of {self.name}, and means nothing outside "
                "that function's body, as in a generator that it returns. Return a list instead.",
                caller(),
            )

    def require_own(self, stand_in: Traced) -> None:
        if stand_in._trace is not self:
            stand_in._trace.require_current()
            message = "This value belongs to another call that is being traced. Pass it in."
            raise error(RuntimeError, message, caller())

    def close(self) -> None:
        self.is_over = True
        self._held.clear()
        self.customs.clear()
        self.values.clear()


def _exposed(trace: Any, stand_ins: Any, _: Any) -> Any:
    return trace.flushed(stand_ins, is_exposed=True)


def _require_constant(trace: Any, action: str, stand_ins: Any, _: Any) -> None:
    if history := trace.memory.history:
        history.require_constant(map(trace.array_node, stand_ins), action)


def _ending(trace: Any, stand_ins: Any, _: Any) -> Any:
    return trace.ending(stand_ins)


def _kept_as_a_view(trace: Any, stand_ins: Any, _: Any) -> None:
    trace.memory.flush()
    if stand_ins[0]._views:  # it is another object than its storage's array, which stays as it is
        return
    storage = stand_ins[0]._storage
    slot, whole = storage.slot, ViewOp(INDEX, tuple(map(range, storage.layout.shape)))
    viewer = trace.dialect.viewer(whole)
    trace.recording.act(lambda values: values.__setitem__(slot, viewer(values[slot])))


def _distrusting(trace: Any, *_: Any) -> None:
    trace.memory.is_exposed = True
