"""The statements that only a dialect's code has.

A list, a set or a dict is a record, so a method cannot change it. It returns `Changed`, and the
variable that it was called on gets the new record. That is sound if nothing else holds the old one.
"""

from __future__ import annotations

import dataclasses
import importlib
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from numbajit.compiler.frontend import exceptions, unions
from numbajit.compiler.frontend.values import (
    NONE,
    UNKNOWN,
    Cell,
    Composite,
    Constant,
    Function,
    Tuple,
    Value,
    describe,
    is_record,
    known,
)
from numbajit.compiler.numba_bridge.interpreter import Statement
from numbajit.errors import error
from numbajit.primitives.records import UNCHANGING, Changed

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator
    from numbajit.compiler.frontend.statements import Frame


class Loops:
    """What a call's loops go over. A loop has a copy, and so would not see its source change."""

    def __init__(self) -> None:
        # For a result of `zip`, `enumerate`, `items` or `values`: its sources, and whether each
        # of its items starts with the key of that item.
        self._views: dict[Value, tuple[list[Value], bool]] = {}
        self._sources: dict[Cell, tuple[list[Value], bool]] = {}
        # The current item of each loop.
        self.items: dict[Cell, Value] = {}

    def note_view(self, view: Value, operands: Sequence[Value], has_keys: bool) -> None:
        sources = [x for each in operands for x in self._views.get(each, ([each], False))[0]]
        self._views[view] = sources, has_keys

    def start(self, cell: Cell, iterable: Value) -> None:
        gives_keys = hasattr(getattr(iterable, "kind", None), "_loops_over_keys")
        self._sources[cell] = self._views.get(iterable, ([] if gives_keys else [iterable], False))

    def sources(self, running: Collection[Cell], key: Value | None) -> Iterator[Value]:
        """Those of the running loops, but for a loop whose current item is at `key`."""
        for cell, (sources, has_keys) in self._sources.items():
            own = getattr(self.items.get(cell), "items", ())[:1] if has_keys else ()
            if cell in running and not (key and own and _is_same_key(own[0], key)):
                yield from filter(is_record, sources)


def _is_same_key(first: Value, second: Value) -> bool:
    if isinstance(first, Constant) and isinstance(second, Constant):
        return bool(first.value == second.value)
    return first is second


def construct(frame: Frame, name: str, *arguments: Value) -> Value:
    assert frame.evaluator.dialect
    return frame.evaluator.apply(frame.evaluator.dialect.construct(name), *arguments)


def _operands(frame: Frame, statement: Statement) -> list[Value]:
    return [*map(frame.read, statement.reads)]


def _call(frame: Frame, callee: Value, operands: Sequence[Value], names: Sequence[str]) -> Value:
    count = len(operands) - len(names)
    keywords = dict(zip(names, operands[count:], strict=True))

    def call(callees: Sequence[Value]) -> Value:
        return frame.evaluator.call(callees[0], operands[:count], keywords)

    result = unions.split(frame.evaluator, [callee], call)
    if isinstance(callee, Constant) and (callee.value is zip or callee.value is enumerate):
        frame.loops.note_view(result, operands, callee.value is enumerate and len(operands) == 1)
    return result


def _call_with_names(frame: Frame, statement: Statement) -> Value:
    callee, *operands = _operands(frame, statement)
    return _call(frame, callee, operands, statement.keywords)


def _keywords(frame: Frame, mapping: Value) -> dict[str, Value]:
    names, values = frame.items(construct(frame, "keywords", mapping))
    return dict(zip(known(names), frame.items(values), strict=True))


def _call_unpacked(frame: Frame, statement: Statement) -> Value:
    callee, positional, *mapping = _operands(frame, statement)
    keywords = _keywords(frame, *mapping) if mapping else {}
    return _call(frame, callee, [*frame.items(positional), *keywords.values()], [*keywords])


def _set_function(frame: Frame, statement: Statement) -> Value:
    value, function = _operands(frame, statement)
    assert isinstance(function, Function)
    if statement.flag == 1:
        return dataclasses.replace(function, defaults=frame.items(value))
    if statement.flag == 2:
        return dataclasses.replace(function, keyword_defaults=_keywords(frame, value))
    return function


def _identities(value: Value) -> list[tuple[type, Any]]:
    """The class and identity of each changeable record in a value."""
    if not isinstance(value, Composite):
        return []
    found = [each for member in value.members for each in _identities(member)]
    if is_record(value) and "_identity" in (fields := value.kind._fields):  # type: ignore[attr-defined]
        found.append((value.kind, known(value.items[fields.index("_identity")])))
    return [(kind, identity) for kind, identity in found if identity != UNCHANGING]


def _holder(frame: Frame, receiver: tuple[str, bool] | None) -> tuple[Any, Any]:
    """Where a variable's value is kept, and under which key."""
    if receiver is None:
        return {}, None
    if receiver[1]:
        return frame.evaluator.cells, frame.cells.get(receiver[0])
    return frame.locals, receiver[0]


def _require_one_holder(
    frame: Frame,
    owner: Value,
    receiver: tuple[str, bool] | None,
    index: Value | None = None,
    counts_views: bool = True,
) -> None:
    """`index` is that of the item that is set, if that is the change.

    A view of a record has that record's identity, and may be of another class.
    """
    home, key = _holder(frame, receiver)
    frames, cells = (
        [each for each in frame.evaluator.frames if each.is_users],
        frame.evaluator.cells,
    )
    shared = {cell for each in frames for cell in each.cells.values() if isinstance(cell, Cell)}
    holders: list[Any] = [(cells, cell) for cell in shared if cell in cells] + [
        (each.locals, name)
        for each in frames
        for name in each.locals
        if not name.startswith("$") and name not in each.cells
    ]
    others = [holder[name] for holder, name in holders if holder is not home or name != key]
    others += (source for each in frames for source in each.loops.sources(cells, index))
    is_shared = any(
        (other is kind and UNKNOWN in (its, identity))
        or (its == identity and (other is kind or (counts_views and its not in (0, UNKNOWN))))
        for value in others
        for other, its in _identities(value)
        for kind, identity in _identities(owner)[-1:]
    )
    if key not in home or is_shared:
        raise error(
            TypeError,
            f"A udf can change {describe(owner)} only through the one variable that holds it, "
            "and not in a loop over it, but for the loop's own item. Build a new one, or change "
            "a copy().",
        )


def _change(frame: Frame, statement: Statement) -> Value:
    evaluator: Evaluator = frame.evaluator
    owner, *operands = map(frame.read, statement.operands)
    home, key = _holder(frame, statement.receiver)
    if _identities(owner) and key in home:  # computing the arguments may have changed it
        owner = home[key]

    def call(owners: Sequence[Value]) -> Value:
        if statement.method == "__setitem__":
            return evaluator.apply(operator.setitem, owners[0], *operands)
        kind = getattr(owners[0], "kind", None)
        if statement.method == "_set_attribute" and not hasattr(kind, statement.method):
            raise error(TypeError, "A udf cannot set an attribute, other than a row's column.")
        method = evaluator.apply(getattr, owners[0], Constant(statement.method))
        return _call(frame, method, operands, statement.keywords)

    result = unions.split(evaluator, [owner], call)
    if statement.method in ("items", "values"):
        frame.loops.note_view(result, [owner], statement.method == "items")
    is_a_helper = statement.method.startswith("_") and statement.result != "$unused"
    if is_a_helper or not (isinstance(result, Tuple) and result.kind is Changed):
        return result
    if not statement.is_new:
        index = operands[0] if statement.method == "__setitem__" else None
        _require_one_holder(
            frame, owner, statement.receiver, index, known(result.items[2]) is not False
        )
    home, key = _holder(frame, statement.receiver)
    home[key] = result.items[0]
    return result.items[1]


def _in_place(frame: Frame, statement: Statement) -> Value:
    left, right = _operands(frame, statement)
    if is_record(left) and "_identity" in left.kind._fields:  # type: ignore[attr-defined]
        _require_one_holder(frame, left, statement.receiver)
    return frame.evaluator.apply(statement.function, left, right)


def _import(frame: Frame, statement: Statement) -> Value:
    level, names = map(known, _operands(frame, statement))
    try:
        package = frame.function.namespace.get("__package__")
        module = importlib.import_module("." * level + statement.name, package)
    except ImportError as problem:
        raise error(ImportError, f"{problem}.") from None
    return Constant(module if names else importlib.import_module(statement.name.split(".")[0]))


def _yield(frame: Frame, statement: Statement) -> Value:
    """Give a value to the generator's consumer, whose exceptions are not the generator's."""
    thrown, frame.thrown = frame.thrown, None
    try:
        return frame.evaluator.call(frame.consumer or NONE, _operands(frame, statement))
    finally:
        frame.thrown = thrown


EVALUATE: dict[str, Callable[[Frame, Statement], Value | None]] = {
    "apply": lambda frame, e: frame.evaluator.apply(e.function, *_operands(frame, e)),
    "construct": lambda frame, e: construct(
        frame, e.name, *_operands(frame, e), *map(Constant, e.constants)
    ),
    "matches": lambda frame, e: exceptions.matches(frame, *_operands(frame, e)),
    "call_with_names": _call_with_names,
    "call_unpacked": _call_unpacked,
    "set_function": _set_function,
    "change": _change,
    "inplace": _in_place,
    "import": _import,
    "yield": _yield,
}
