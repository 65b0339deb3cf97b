"""`try` in a dialect. Every call is inlined, so a `raise` is a jump to the innermost handler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numbajit import dtypes
from numbajit.artifact import FAULT_VALUES, Site
from numbajit.compiler.frontend.values import Constant, Environment, Number, Tuple, Value, known
from numbajit.compiler.ir.graph import Jump, Literal, Operand, Raise
from numbajit.errors import ROW_MARK, error

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator
    from numbajit.compiler.frontend.statements import Frame

# Where a handler finds the exception, before it is given its place on the stack.
THROWN = "$thrown"


class NeverReturns(Exception):
    """The code being compiled raises or loops on every path, so what follows it is dead."""


class Raised:
    """The kind of a `Tuple` that holds an exception: its number in `Frame.caught`, and values."""


Raised.__name__ = "caught exception"  # as errors call it


def throw(evaluator: Evaluator, site: Site, values: Sequence[Operand], can_be_caught: bool) -> None:
    """End the current path with an exception."""
    builder = evaluator.builder
    catcher = next((each for each in reversed(evaluator.frames) if each.thrown is not None), None)
    # Our own MemoryErrors ask for another launch.
    if catcher is None or not can_be_caught or issubclass(site.kind, MemoryError):
        if evaluator.dialect and (row := evaluator.ambient.get("index")):
            message = f"{ROW_MARK}{{}}{ROW_MARK}{site.message}"
            site = site._replace(message=message, values=("int64", *site.values))
            values = [builder.convert(row, dtypes.int64).operand, *values]
        if len(values) > FAULT_VALUES:
            most = FAULT_VALUES - bool(evaluator.dialect)
            message = f"An exception in a kernel can carry at most {most} run-time numbers."
            raise error(TypeError, message)
        builder.block.terminator = Raise(site, list(values))
        return
    if site not in catcher.caught:
        catcher.caught.append(site)
    padded = [*values, *[Literal(dtypes.int64, 0)] * FAULT_VALUES][:FAULT_VALUES]
    items = Constant(catcher.caught.index(site)), *(Number(dtypes.int64, (x,)) for x in padded)
    environment: Environment = {**catcher.locals, THROWN: Tuple(items, Raised)}  # type: ignore[dict-item]
    environment.update(evaluator.cells)  # type: ignore[arg-type]
    # A block of its own goes when a trial pass is dropped, which shows that the edge is gone too.
    builder.block.terminator = Jump(block := builder.new_block())
    assert catcher.thrown is not None
    catcher.thrown.append((block, environment))


def _is_one_of(frame: Frame, raised: Tuple, numbers: Sequence[int]) -> Operand:
    builder = frame.evaluator.builder
    number, found = builder.number(raised.items[0]).operand, Literal(dtypes.bool_, False)
    for each in numbers:
        found = builder.compute(
            "or", found, builder.compute("eq", number, Literal(number.type, each))
        )  # type: ignore[assignment]
    return found


def matches(frame: Frame, raised: Value, classes: Value) -> Value:
    assert isinstance(raised, Tuple)
    try:
        numbers = [
            n for n, site in enumerate(frame.caught) if issubclass(site.kind, known(classes))
        ]
    except TypeError:
        raise error(TypeError, "'except' takes a class of exception, or a tuple of them.") from None
    if len(numbers) == len(frame.caught):
        return Constant(True)
    return frame.evaluator.builder.python_number(_is_one_of(frame, raised, numbers))


def throw_again(frame: Frame, raised: Tuple) -> None:
    builder, sites = frame.evaluator.builder, list(enumerate(frame.caught))
    if type(number := known(raised.items[0])) is int:
        sites = [sites[number]]
    for number, site in sites:
        others = builder.block
        if number != sites[-1][0]:
            builder.block, others = builder.branch(_is_one_of(frame, raised, [number]))
        values = [builder.number(value).operand for value in raised.items[1:]]
        throw(frame.evaluator, site, values[: len(site.values)], can_be_caught=True)
        builder.block = others
