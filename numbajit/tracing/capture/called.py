"""Puts a library's call into the history: as a node whose operands are the call's arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbajit import pytree
from numbajit.errors import caller
from numbajit.tracing.capture.history import History, Marker
from numbajit.tracing.capture.results import is_constant
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer, Held, NumberTracer, Traced
from numbajit.tracing.graph import Derivation, Node

# These write to their first argument. The second ones do so only as methods.
_WRITERS = {"setitem", "copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal", "at"}
_WRITING_METHODS = {"sort", "partition", "fill", "setfield", "byteswap", "scatter_add"}
_ADVICE = "Keep it an array, or give the code that needs this a jit.custom_vjp."


class Place:
    """In a template, it stands for one of a list of values."""

    def __init__(self, number: int, is_scalar: bool) -> None:
        self.number, self.is_scalar = number, is_scalar


class Called(NamedTuple):
    """The attribute of a call's node. `given` and `returned` are templates."""

    name: str
    function: Callable[..., Any]
    given: Any
    returned: Any
    results: tuple[Node, ...]
    # Why no rule could serve it, if none could.
    obstacle: str | None


def _template(nest: Any, leaves: list[Any]) -> Any:
    def placed(leaf: Any) -> Any:
        if not isinstance(leaf, Traced):
            return leaf
        if not isinstance(leaf, ArrayTracer | NumberTracer):
            return None
        leaves.append(leaf)
        return Place(len(leaves) - 1, getattr(leaf, "_is_scalar", False))

    return pytree.mapped(placed, nest)


def filled(template: Any, value_at: Callable[[Place], Any]) -> Any:
    """A template with its values. What a graph cannot hold, such as a generator, is None."""
    return pytree.mapped(lambda x: value_at(x) if isinstance(x, Place) else x, template)


def written_by(trace: Trace, name: str, function: Any, given: Any, is_launch: bool) -> list[Any]:
    """The arguments that a call may change."""
    (args, kwargs), is_torch = given, trace.dialect.module_name == "torch"
    is_kernel = is_launch or type(function).__name__ in ("RawKernel", "ElementwiseKernel")
    if is_kernel or name == "shuffle" or any(key.startswith("overwrite") for key in kwargs):
        return list(pytree.leaves(given))
    writes_first = name in _WRITERS or name.endswith(" in place") or kwargs.get("inplace") is True
    if is_torch:
        writes_first |= name.endswith("_") and not name.endswith("__")
    else:
        writes_first |= name in _WRITING_METHODS and hasattr(function, "is_method")
    return [*pytree.leaves(args[:writes_first]), *pytree.leaves(kwargs.get("out"))]


def must_stay(x: Any) -> bool:
    """No kernel may write to a variable, a custom_vjp's argument or a kept value."""
    if not isinstance(x, ArrayTracer):
        return False
    return bool(x._storage.readonly) or any(type(view) is Marker for view in x._views)


class RecordedCall:
    """Made just before the call, once its operands have been computed."""

    def __init__(
        self, trace: Trace, history: History, name: str, function: Any, given: Any, is_launch: bool
    ) -> None:
        self._trace, self._history, self._name, self._function = trace, history, name, function
        self._leaves: list[Any] = []
        self._given = _template(given, self._leaves)
        held = (x for x in pytree.leaves(given) if isinstance(x, Held))
        self._objects = [type(x._value).__name__ for x in held if not isinstance(x, NumberTracer)]
        nodes = [
            trace.array_node(x) if isinstance(x, ArrayTracer) else trace.number_node(x)
            for x in self._leaves
        ]
        self._node = Node("call", tuple(nodes), None)
        self.is_active = not history.is_paused and any(map(history.is_active, nodes))
        written = written_by(trace, name, function, given, is_launch)
        self._written = [x for x in written if isinstance(x, ArrayTracer)]
        storages = [x._storage for x in self._written]
        if is_launch:  # the launch itself checks those
            storages = [x._storage for x in self._written if not must_stay(x)]
        elif any(map(history.is_locked, storages)):
            history.refuse(
                f"{name} changes an array that is being differentiated. Copy that first."
            )
        if not is_launch and any(map(trace.memory.is_shared, storages)):
            history.before_shared_write(self.is_active)
        self._changed = list(dict.fromkeys(storages))
        if self.is_active and not self._written:
            history.keep(nodes)
        if not (is_launch and trace.open_customs):
            trace.memory.frozen.preserve(self._changed)

    def with_array_results(self) -> Callable[..., Any]:
        """The function, giving arrays for NumPy's scalars, which would be no part of the graph."""
        function = self._function

        def as_array(leaf: Any) -> Any:
            return np.asarray(leaf) if isinstance(leaf, np.inexact) else leaf

        return lambda *args, **kwargs: pytree.mapped(as_array, function(*args, **kwargs))

    def finish(self, made: Any) -> None:
        history, name, results = self._history, self._name, list[Any]()
        returned = _template(made, results)
        new = [x for x in results if isinstance(x, ArrayTracer) and x._dtype.kind in "fc"]
        outs = [x for x in self._leaves[1:] if any(_may_be(x, result) for result in new)]
        new = [x for x in new if not any(x is leaf for leaf in self._leaves)]
        changed = dict.fromkeys([*self._changed, *(x._storage for x in outs)])
        if not self.is_active:
            if any(map(history.holds_active, self._changed)):
                history.refuse(f"{name} changes an array that it depends on. Change a copy.")
            return
        self._require_arrays(made)
        obstacle = None
        if changed or self._written:
            obstacle = "writes to its arguments"
        elif self._objects:
            obstacle = f"gets an object of the class {self._objects[0]}"
        if outs and not self._written:
            history.refuse(f"{name} may write to one of its arguments. Let it return a new array.")
        for result in new:
            result._is_scalar = self._trace.dialect.has_scalars and not result._shape
        nodes = tuple(
            x._storage.value if isinstance(x, ArrayTracer) else self._trace.number_node(x)
            for x in results
        )
        self._node.attribute = Called(name, self._function, self._given, returned, nodes, obstacle)
        history.lines[self._node] = caller()
        for storage in changed:
            old = storage.value
            storage.settle()
            storage.value.derivation = Derivation("result", (self._node, old), -1)
        for number, result in enumerate(results):
            if any(result is each for each in new):
                nodes[number].derivation = Derivation("result", (self._node,), number)
        history.keep(() if obstacle else nodes)

    def _require_arrays(self, made: Any) -> None:
        def loses_gradient(leaf: Any) -> bool:
            if not isinstance(leaf, Held):
                return not (isinstance(leaf, Traced) or is_constant(leaf))
            if isinstance(leaf, NumberTracer):
                return isinstance(leaf._value, float | complex)
            example = vars(leaf).get("_example")
            return example is None or self._trace.view_of(example, "It").dtype.kind in "fc"

        if any(map(loses_gradient, pytree.leaves(made))):
            self._history.refuse(
                f"{self._name} turns a value that depends on the arguments into a Python number or "
                f"another object. {_ADVICE}"
            )


def _may_be(operand: Any, result: ArrayTracer) -> bool:
    """Whether a result may be an argument that the call has filled."""
    if not isinstance(operand, ArrayTracer):
        return False
    are_aliased = operand._storage.is_aliased and result._storage.is_aliased
    return operand is result or (are_aliased and operand._shape == result._shape)
