"""Decides which calls in a tiled function are operations on tiles."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend import records
from numbajit.compiler.frontend.calls import name_of
from numbajit.compiler.frontend.statements import suggest
from numbajit.compiler.frontend.updates import IN_PLACE, UNPACK
from numbajit.compiler.frontend.values import (
    NONE,
    UNKNOWN,
    Constant,
    Partial,
    Tuple,
    Value,
    is_number,
    is_tuple,
    known,
)
from numbajit.compiler.ir.graph import Operand
from numbajit.errors import Error, error
from numbajit.primitives import atomics, random, tiles
from numbajit.primitives.base import DeviceFunction, Primitive
from numbajit.tile.frontend import indexing, library, loops, operations, shaping, subscripts, values
from numbajit.tile.frontend.composites import COMPOSITES
from numbajit.tile.frontend.context import TileContext
from numbajit.tile.frontend.values import (
    TileRange,
    dtype_of_tile,
    holds_tiles,
    is_tile_like,
    is_window,
    lengths_of,
)

Keywords = Mapping[str, Value]

_OF_THREADS = {
    f"numbajit.primitives.{name}"
    for name in ("atomics", "collectives", "indexing", "memory", "sync", "warp")
}
_RANDOM = random.bits, random.uniform, random.normal
# As in NumPy, these take no arrays.
_ON_NUMBERS = bool, int, float, complex, min, max, round, operator.not_
_AS_FUNCTIONS = {
    x: getattr(np, x) for x in ("clip", "round", "conj", "conjugate", "take", "repeat")
}
# These take their tiles in tuples.
_OF_TUPLES = *_RANDOM, *shaping.JOINS
_ELEMENTWISE = np.real, np.imag, np.angle


def _bit_cast(x: Any, dtype: Any) -> Any:
    return x.view(dtype)


def _get_attribute(context: TileContext, owner: Value, attribute: Value) -> Value:
    lengths, name = lengths_of(owner), known(attribute)
    if name in library.METHODS:
        return Partial(Constant(TileMethod(name)), (owner,))
    if name in _AS_FUNCTIONS:
        return Partial(Constant(_AS_FUNCTIONS[name]), (owner,))
    match name:
        case "shape":
            return Tuple(lengths)
        case "ndim":
            return Constant(len(lengths))
        case "dtype":
            return Constant(dtype_of_tile(owner))
        case "itemsize":
            return Constant(dtype_of_tile(owner).itemsize)
        case "size":
            return context.product(lengths)
        case "T":
            return library.transpose(context, owner)
        case "mT":
            return library.swapaxes(context, owner, Constant(-1), Constant(-2))
        case "real" | "imag":
            part = operations.mapped(context, getattr(np, name), [owner])[0].packed()
            return subscripts.as_view_of(context, owner, part)
        case "view":
            return Partial(Constant(TileMethod(name)), (owner,))
    names = [*library.METHODS, *_AS_FUNCTIONS, "shape", "dtype", "size"]
    raise error(AttributeError, f"Tiles have no '{name}'.{suggest(name, names)}")


class TileMethod:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, context: TileContext, *arguments: Value, **keywords: Value) -> Value:
        if self.__name__ == "view":
            bits = operations.mapped(context, _bit_cast, arguments, keywords)[0].packed()
            return subscripts.as_view_of(context, arguments[0], bits)
        return _bound_call(context, self, library.METHODS[self.__name__], arguments, keywords)


def _length(context: TileContext, owner: Value) -> Value:
    if not lengths_of(owner):
        raise error(TypeError, "An array of no axes has no len().")
    return lengths_of(owner)[0]


def _set_item(context: TileContext, owner: Value, index: Value, value: Value) -> Value:
    if not is_window(owner):
        raise error(TypeError, "This tile cannot be changed in place here. Use np.where().")
    subscripts.store(context, "store", owner, index, value)
    return NONE


def _atomic_add(context: TileContext, array: Value, index: Value, value: Value) -> Value:
    if not is_window(array):
        raise error(
            TypeError, "atomic_add() adds to an array argument, and this is a computed tile."
        )
    is_integer = dtype_of_tile(array).is_integer
    if is_integer and operations.tile_of(context, value).dtype.kind in "fc":
        raise error(TypeError, f"atomic_add() would truncate floats into {dtype_of_tile(array)}.")
    subscripts.store(context, "add", array, index, value)
    return NONE


def _in_place(context: TileContext, function: Constant, target: Value, value: Value) -> Value:
    if function.value is operator.matmul:
        raise error(TypeError, "Tiles have no @=. Write x = x @ y.")
    return subscripts.in_place(context, function, target, value)


_ON_FIRST: dict[Any, Any] = {
    getattr: _get_attribute,
    len: _length,
    operator.getitem: subscripts.get_item,
    operator.setitem: _set_item,
    values.assigned: subscripts.assigned,
    atomics.atomic_add: _atomic_add,
    np.add.at: _atomic_add,
    np.shape: lambda context, a: Tuple(lengths_of(a)),
}
_ALWAYS: dict[Any, Any] = {tiles.tiles: loops.tiles, tiles.dot: library.dot, **library.CONSTRUCTORS}


def _bound_call(
    context: TileContext, target: Any, definition: Any, given: Sequence[Value], keywords: Keywords
) -> Value:
    try:
        inspect.signature(definition).bind(context, *given, **keywords)
    except TypeError as problem:
        raise error(TypeError, f"On tiles, {name_of(target)}() {_reason(problem)}.") from None
    return definition(context, *given, **keywords)


def _reason(problem: TypeError) -> str:
    return str(problem).replace("too many", "has too many").replace("missing", "is missing")


def _lacking(target: Any) -> Error:
    if target in _ON_NUMBERS or getattr(target, "__module__", None) in ("math", "cmath"):
        advice = "Use NumPy's function, np.where() or a reduction."
        what = "a condition" if target in (bool, operator.not_) else f"{name_of(target)}()"
        return error(TypeError, f"A tile is an array, and {what} takes one number. {advice}")
    if target is UNPACK or target is tuple:
        return error(TypeError, "A tile cannot be unpacked. Index the array for each part.")
    return error(TypeError, f"Tiles have no {name_of(target)}().")


def _is_along_tiles(index: Value) -> bool:
    items = index.items if is_tuple(index) else (index,)
    return any(is_tile_like(x) or (indexing.is_slice(x) and known(x) is UNKNOWN) for x in items)


def _warn_of_widening(context: TileContext, target: Any, arguments: Sequence[Value]) -> None:
    """With an old ml_dtypes, `py_func` has more precision than the kernel."""
    types = [context.builder.type_of(x) for x in arguments if is_number(x)]
    types += [(dtype_of_tile(x), False) for x in arguments if is_tile_like(x)]
    narrow = [dtype for dtype, _ in types if dtype in dtypes.ML_DTYPES]
    has_float = any(is_weak and dtype.kind == "f" for dtype, is_weak in types)
    if narrow and has_float and (target is IN_PLACE or records.is_elementwise(target)):
        context.evaluator.warn(
            f"Beside a Python float, {narrow[0]} stays {narrow[0]} here, as in ml_dtypes 0.7. The "
            "installed ml_dtypes widens it, so py_func differs. Write .astype(np.float32) first, "
            "or upgrade ml_dtypes."
        )


class TileInterceptor:
    """The evaluator offers it each call, before the language's own meaning."""

    def __init__(self, context: TileContext) -> None:
        self.context = context

    def peeling_test(self) -> Callable[[Operand], Operand] | None:
        """What decides whether a loop here has a first pass. The grid's cannot go apart."""
        return self.context.decided if self.context.is_in_grid else None

    def __call__(self, target: Any, arguments: Sequence[Value], keywords: Keywords) -> Value | None:
        context, first = self.context, arguments[0] if arguments else NONE
        if context.setting.has_old_ml_dtypes and context.evaluator.frames[-1].is_users:
            _warn_of_widening(context, target, [*arguments, *keywords.values()])
        if isinstance(target, TileMethod):
            return target(context, *arguments, **keywords)
        if target in _ALWAYS:
            return _bound_call(context, target, _ALWAYS[target], arguments, keywords)
        if type(first) is Tuple and first.kind is TileRange and target in (len, operator.getitem):
            return loops.count(context, first) if target is len else loops.turn(context, *arguments)
        if (
            target is operator.getitem
            and indexing.is_table(first)
            and _is_along_tiles(arguments[1])
        ):
            first = indexing.whole_window(context, first).packed()  # type: ignore[arg-type]
        if is_tile_like(first) and target in _ON_FIRST:
            return _bound_call(
                context, target, _ON_FIRST[target], [first, *arguments[1:]], keywords
            )
        if target is IN_PLACE and is_tile_like(arguments[1]):
            return _in_place(context, *arguments)  # type: ignore[arg-type]
        if target is print or (isinstance(target, Primitive) and target.__module__ in _OF_THREADS):
            advice = "Run its .py_func for that." if target is print else "It has no threads."
            raise error(TypeError, f"A tiled function cannot call {name_of(target)}(). {advice}")
        given = *arguments, *keywords.values()
        if not any(map(holds_tiles if target in _OF_TUPLES else is_tile_like, given)):
            return None
        if target in COMPOSITES:
            return context.evaluator.call(Constant(COMPOSITES[target]), arguments, keywords)
        if target in library.FUNCTIONS:
            return _bound_call(context, target, library.FUNCTIONS[target], arguments, keywords)
        return self._elementwise(target, arguments, keywords)

    def _elementwise(self, target: Any, arguments: Sequence[Value], keywords: Keywords) -> Any:
        is_scalar = target in _ON_NUMBERS or getattr(target, "__module__", "") in ("math", "cmath")
        if not is_scalar and (
            records.is_elementwise(target) or target in (*_RANDOM, *_ELEMENTWISE)
        ):
            if "out" in keywords or len(arguments) > getattr(target, "nin", len(arguments)):
                raise error(
                    TypeError, f"On tiles, {name_of(target)}() takes no out. Assign its result."
                )
            results = operations.mapped(self.context, target, arguments, keywords)
            found = tuple(operations.finished(self.context, result) for result in results)
            return found[0] if len(found) == 1 else Tuple(found)
        is_numpys = str(getattr(target, "__module__", "")).startswith("numpy")
        is_plain = isinstance(target, FunctionType | DeviceFunction | functools.partial | type)
        if is_scalar or is_numpys or target is tuple or not (is_plain or target in _ON_ANYTHING):
            raise _lacking(target)
        return None


_ON_ANYTHING = operator.is_, operator.is_not
