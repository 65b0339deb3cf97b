"""What the transforms do as part of a traced body, where they can call the user's functions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from numbajit import dtypes, pytree
from numbajit.cache.guards import attribute_of
from numbajit.errors import caller, error
from numbajit.gradients import levels, numpy_calls, trees  # noqa: F401  (it fills a table)
from numbajit.tracing.capture import breakpoints
from numbajit.tracing.capture.describing import is_number
from numbajit.tracing.capture.history import no_gradient
from numbajit.tracing.capture.values import ArrayTracer, NumberTracer
from numbajit.tracing.observation.observer import Observer
from numbajit.tracing.ops import operations


def _read(observer: Observer, tree: Any) -> Any:
    """A tree as the body's own, with stand-ins for its arrays."""

    def watch(part: Any) -> None:
        if pytree.is_node(part):
            if not isinstance(part, tuple):
                observer.read_contents(part)
            for item in part.values() if isinstance(part, dict) else part:
                watch(item)

    watch(tree)
    return _fresh(observer, pytree.mapped(observer.seen, tree))


def _fresh(observer: Observer, tree: Any) -> Any:
    if pytree.is_node(tree):
        observer.fresh.add(id(tree))
        for item in tree.values() if isinstance(tree, dict) else tree:
            _fresh(observer, item)
    return tree


def _kind(value: Any) -> str | None:
    """The kind of a number or of an array's elements, or None for anything else."""
    if isinstance(value, ArrayTracer):
        return value._dtype.kind
    is_numeric = isinstance(value, NumberTracer) or is_number(value)
    return dtypes.resolve(type(operations.sample_of(value))).kind if is_numeric else None


def _is_float(value: Any) -> bool:
    return _kind(value) == "f"


def _is_array(value: Any) -> bool:
    return isinstance(value, ArrayTracer)


def _is_float_array(value: Any) -> bool:
    return _is_array(value) and _is_float(value)


def _described(value: Any) -> str:
    if _is_array(value):
        return f"an array of {value._dtype} with shape {value._shape}"
    return f"a {type(operations.sample_of(value)).__name__}".replace("a int", "an int")


@contextlib.contextmanager
def _unwinding(session: Any, count: int, walks: int) -> Iterator[None]:
    """The body may catch an exception, and must then find no level or walk left open."""
    try:
        yield
    except Exception:
        with contextlib.suppress(Exception):  # the trace itself may have failed
            session.perform(levels.abandoned, (count, walks), (), {})
        raise


def _run(observer: Observer, f: Any, chosen: Sequence[int], args: Any, kwargs: Any) -> Any:
    """Open a level at some arguments, and call `f`. It gives their outline, and the result."""
    session, args = observer.trace, list(args)
    outline, leaves = trees.flattened(
        _read(observer, tuple(args[n] for n in chosen)), lambda leaf: leaf is not None
    )
    for leaf in leaves:
        if not _is_float(leaf):
            raise no_gradient(
                f"it is asked for {_described(leaf)}. Pass floats, or arrays of floats of one "
                "library, which may be in lists, tuples and dicts. Choose others with argnums."
            )
    beside = filter(_is_array, map(observer.seen, pytree.leaves((args, kwargs))))
    widths = {x._dtype: x for x in beside}.values() if not all(map(_is_array, leaves)) else ()
    variables = session.perform(levels.opened, (len(leaves),), (*leaves, *widths), {})
    for n, tree in zip(
        chosen, _fresh(observer, trees.unflattened(outline, variables)), strict=True
    ):
        args[n] = tree
    session.open_gradients += 1
    try:
        with _unwinding(session, 1, 0):
            return outline, observer.call(f, *args, **kwargs)
    finally:
        session.open_gradients -= 1


def _without_aux(result: Any, has_aux: bool) -> tuple[Any, tuple[Any, ...]]:
    if not has_aux:
        return result, ()
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise no_gradient(f"has_aux=True needs a pair as the result, not {_described(result)}.")
    return result[0], (result[1],)


def _walked(observer: Observer, customs: Any, operation: Any, fixed: Any, given: Any) -> Any:
    """Walk to the end. `customs` has what the backward of each custom_vjp needs, by its number."""
    session = observer.trace
    with _unwinding(session, 0, 1):
        number, found = session.perform(operation, fixed, given, {})
        while number is not None:
            name, backward, leading, residuals, results, arguments = customs[number]
            cotangent = _fresh(observer, trees.unflattened(results, found))
            session.open_customs += 1
            try:
                returned = observer.call(backward, *leading, _fresh(observer, residuals), cotangent)
            finally:
                session.open_customs -= 1
            subject = f"The result of the backward of {name}"
            given = tuple(trees.matched(arguments, _read(observer, returned), subject))
            del cotangent, returned, found
            number, found = session.perform(levels.advanced, (), _usable(given, subject), {})
    return found


def _usable(cotangents: tuple[Any, ...], subject: str) -> tuple[Any, ...]:
    for each in cotangents:
        if each is not None and not _is_float(each):
            raise error(TypeError, f"{subject} has {_described(each)} for floats.", caller())
    return cotangents


def _customs_since(session: Any, start: int) -> dict[int, Any]:
    """An outer level may need them too, so they stay until the last is closed."""
    found = {n: each for n, each in session.customs.items() if n >= start}
    if not session.open_gradients:
        session.customs.clear()
    return found


def anchored(observer: Observer, f: Any, args: Any, kwargs: Any) -> Any:
    return observer.call(f, *args[1:], **kwargs)


def gradient(
    observer: Observer, f: Any, argnums: Any, has_aux: bool, has_value: bool, args: Any, kwargs: Any
) -> Any:
    numbers = argnums if type(argnums) is tuple else (argnums,)
    chosen = [n % len(args) for n in numbers if -len(args) <= n < len(args)]
    if len({*chosen}) < len(numbers):
        raise no_gradient(f"argnums={argnums} does not fit {len(args)} positional arguments.")
    session, start = observer.trace, observer.trace.custom_count
    outline, result = _run(observer, f, chosen, args, kwargs)
    with _unwinding(session, 1, 0):
        value, aux = _without_aux(result, has_aux)
        value = observer.seen(value)
        if not _is_float(value) or (_is_array(value) and value._shape):
            raise no_gradient(
                f"the result is {_described(value)}, and must be one float. Sum it, or use jit.vjp."
            )
    found = _walked(observer, _customs_since(session, start), levels.differentiated, (), (value,))
    gradients = _fresh(observer, trees.unflattened(outline, found))
    gradients = gradients if type(argnums) is tuple else gradients[0]
    if has_value:
        return (value, *aux) if has_aux else value, gradients
    return (gradients, *aux) if has_aux else gradients


def forward(observer: Observer, f: Any, has_aux: bool, args: Any, kwargs: Any) -> tuple[Any, ...]:
    """The result, all that `backward` needs as one tree, and any second result."""
    session, start = observer.trace, observer.trace.custom_count
    outline, result = _run(observer, f, range(len(args)), args, kwargs)
    with _unwinding(session, 1, 0):
        value, aux = _without_aux(result, has_aux)
        value = _read(observer, value)
        for leaf in pytree.leaves(value):
            if _kind(leaf) == "c" or (_kind(leaf) is None and type(leaf) not in (bool, type(None))):
                raise no_gradient(f"the result has {_described(leaf)}. Return arrays of floats.")
    results, leaves = trees.flattened(value, _is_float)
    customs = _customs_since(session, start)
    arrays = list(filter(_is_array, pytree.leaves(customs)))
    pullback, saved, arrays = session.perform(levels.split, (len(leaves),), (*leaves, *arrays), {})
    lasting = iter(arrays)
    customs = pytree.mapped(lambda x: next(lasting) if _is_array(x) else x, customs)
    state = pullback, saved, customs, trees.blanked(results), outline
    return value, _fresh(observer, state), *aux


def backward(observer: Observer, _: Any, args: Any, kwargs: Any) -> Any:
    if len(args) != 2 or kwargs:
        message = "The function from jit.vjp takes one argument: a cotangent like the result."
        raise error(TypeError, message, caller())
    (pullback, saved, customs, results, outline), cotangent = args
    seeds = tuple(trees.matched(results, _read(observer, cotangent), "The cotangent"))
    given = *saved, *_usable(seeds, "The cotangent")
    found = _walked(observer, customs, levels.resumed, (pullback,), given)
    return _fresh(observer, trees.unflattened(outline, found))


def custom(observer: Observer, function: Any, args: Any, kwargs: Any) -> Any:
    session = observer.trace
    if session.open_gradients:
        observer.read(function, "_rules", attribute_of)
        every = _read(observer, (args, kwargs))
        arrays = tuple(filter(_is_float_array, pytree.leaves(every)))
        if session.perform(levels.are_active, (), arrays, {}):
            return _recorded(observer, function, function._positional(*every))
    if session.dialect.records_gradients():
        every = _read(observer, (args, kwargs))
        if session.perform(_are_tracked, (), tuple(filter(_is_array, pytree.leaves(every))), {}):
            return _fresh(observer, session.perform(_as_a_node, (function,), *every))
    return observer.call(function.py_func, *args, **kwargs)


def _are_tracked(trace: Any, arrays: Any, _: Any) -> bool:
    return trace.memory.autograd.tracks(*operations.nodes_of(trace, arrays, ()))


def _as_a_node(trace: Any, function: Any, args: Any, kwargs: Any) -> Any:
    return breakpoints.library_call(trace, function.__name__, function, args, kwargs)


def _recorded(observer: Observer, function: Any, args: tuple[Any, ...]) -> Any:
    """Run a custom_vjp's forward, to which the innermost level's values are constants."""
    session, name, (forward, backward) = observer.trace, function.__name__, function._rules
    free = [n for n in range(len(args)) if n not in function._fixed]
    arguments, arrays = trees.flattened(tuple(args[n] for n in free), _is_float_array)
    constants = session.perform(levels.entered_custom, (), tuple(arrays), {})
    given = dict(zip(free, _fresh(observer, trees.unflattened(arguments, constants)), strict=True))
    session.open_customs += 1
    try:
        with _unwinding(session, 0, 1):
            pair = observer.call(forward, *(given.get(n, each) for n, each in enumerate(args)))
            trees.require_pair(pair, name)
    finally:
        session.open_customs -= 1
    result, kept = _read(observer, pair)
    (results, made), (residuals, arrays) = (
        trees.flattened(result, _is_float),
        trees.flattened(kept, _is_array),
    )
    number, session.custom_count = session.custom_count, session.custom_count + 1
    found = session.perform(levels.left_custom, (number, len(made)), (*made, *arrays), {})
    session.customs[number] = (
        *(name, backward, tuple(args[n] for n in function._fixed)),
        *(trees.unflattened(residuals, found[len(made) :]), trees.blanked(results)),
        trees.blanked(arguments),
    )
    return _fresh(observer, trees.unflattened(results, found))
