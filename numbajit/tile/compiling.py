"""The two macros through which the compiler takes a tiled function: a probe, and the kernel."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from numbajit.compiler.frontend.calls import builtin, call_in_order
from numbajit.compiler.frontend.evaluator import Concluded, Evaluator
from numbajit.compiler.frontend.exceptions import NeverReturns
from numbajit.compiler.frontend.values import NONE, Array, Constant, Tuple, Value, known
from numbajit.compiler.ir.graph import Graph, Operand, Operation, Return
from numbajit.errors import Error, Location, error
from numbajit.primitives.records import INTERCEPTOR, Record
from numbajit.tile.cpu.lowering import CpuLowering
from numbajit.tile.frontend import indexing
from numbajit.tile.frontend.calls import TileInterceptor
from numbajit.tile.frontend.context import TileContext
from numbajit.tile.frontend.values import TileValue
from numbajit.tile.gpu.lowering import GpuLowering
from numbajit.tile.gpu.product_lowering import ProductLowering
from numbajit.tile.gpu.rewrites import rewrite
from numbajit.tile.ir import moved_tile
from numbajit.tile.lowering import TileLowering
from numbajit.tile.program import ACCESSES, TileProgram
from numbajit.tile.setting import TileFindings, TileSetting


class ListedTile(Record):
    _text: str

    def _type_text(self, spell: Any) -> str:
        return self._text


def _as_windows(context: TileContext, value: Value, name: str | None) -> Value:
    if isinstance(value, Array):
        if value.dtype.kind in "mMV":
            raise error(
                TypeError, f"Tiles hold numbers, and an argument has the dtype {value.dtype}."
            )
        return indexing.whole_window(context, value.replace(name=name)).packed()
    if type(value) is Tuple:
        return value.with_members([_as_windows(context, item, name) for item in value.items])
    return value


def _evaluated(context: TileContext, function: Any, arguments: Tuple) -> TileProgram:
    evaluator, builder = context.evaluator, context.builder
    names = [*function.__code__.co_varnames, *[None] * len(arguments.items)]
    given = [_as_windows(context, *pair) for pair in zip(arguments.items, names, strict=False)]
    outer = builder.graph, builder.block, evaluator.ambient, evaluator.has_symbols
    graph = builder.graph = Graph()
    builder.block = graph.blocks[0]
    evaluator.ambient = {**evaluator.ambient, INTERCEPTOR: Constant(TileInterceptor(context))}
    # A copy of a call's graph would have the lines of the first call in its steps.
    evaluator.has_symbols = True
    try:
        with contextlib.suppress(NeverReturns):
            if known(call_in_order(evaluator, function, given)) is not None:
                raise error(
                    TypeError, "A tiled function returns nothing. Write to an array argument."
                )
            builder.block.terminator = Return()
        program = TileProgram(context, graph)
        if context.setting.has_warps:
            rewrite(program)
        return program
    except Error as problem:
        code = function.__code__
        problem.locations = problem.locations or (
            Location(code.co_filename, code.co_firstlineno, code.co_name),
        )
        raise
    finally:
        builder.graph, builder.block, evaluator.ambient, evaluator.has_symbols = outer


def _lowering(program: TileProgram) -> Any:
    if not program.context.setting.has_warps:
        return CpuLowering(program)
    return (ProductLowering if any(program.steps("dot")) else GpuLowering)(program)


def _described(program: TileProgram) -> dict[str, Any]:
    """What the rules for sizes go by."""
    context = program.context

    def axes(sizes: Any, lengths: Any) -> list[Any]:
        found = [context.loop_axis(length) for length in lengths]
        return [(axis and axis.question) or size for axis, size in zip(found, sizes, strict=True)]

    def access(step: Operation) -> Any:
        detail = step.attribute.detail
        own = axes(detail.sizes, detail.split(step.operands)[1])
        return own, program.unit_axis(detail), moved_tile(step).dtype.itemsize

    def product(step: Operation) -> Any:
        a, b = (operand.type for operand in step.operands[:2])
        sizes = a.sizes[0], b.sizes[1], a.sizes[1]
        is_apart = step.operands[2] in program.definitions and program.depth(step) > 1
        return axes(sizes, step.operands[3:]), a.dtype.name, is_apart

    assert program.grid.turn is not None
    grid = program.grid.turn.attribute.detail
    return {
        "grid": [(axis.extent, axis.question or axis.size) for axis in grid],
        "accesses": [*map(access, program.steps(*ACCESSES))],
        "products": [*map(product, program.steps("dot"))],
    }


@builtin
def probe(evaluator: Evaluator, function: Constant, setting: Constant, arguments: Tuple) -> Value:
    context = TileContext(evaluator, TileSetting.parse(setting.value))
    found: dict[str, Any] = {}
    try:
        program = _evaluated(context, function.value, arguments)
        found = _described(program)
        if not context.unanswered:
            found |= _lowering(program).findings()
    except Error:
        # It may come of a provisional answer. Sizes alone cannot be picked without the program.
        if all(json.loads(text)[0] == "size" for text in context.unanswered):
            raise
    raise Concluded(json.dumps(TileFindings(list(context.questions), **found)))


@builtin
def run(
    evaluator: Evaluator, function: Constant, setting: Constant, arguments: Tuple, maps: Tuple
) -> Value:
    context = TileContext(evaluator, TileSetting.parse(setting.value))
    first_note = len(evaluator.builder.notes)
    lowering = _lowering(_evaluated(context, function.value, arguments))
    notes = evaluator.builder.notes[first_note:]
    lowering.tensor_maps = maps.items
    lowering.run()
    for place, fact in notes:
        if place in lowering.copies:
            if assigned := getattr(fact, "values", None):
                values = {name: _listed(lowering, x) for name, x in assigned.items()}
                fact = fact._replace(values=values)  # type: ignore[call-arg]
            evaluator.builder.notes.append((lowering.copies[place], fact))
    return NONE


def _listed(lowering: TileLowering, value: Any) -> Any:
    if type(value) is not Tuple or value.kind is not TileValue:
        return value
    handle: Operand = value.items[0].operand  # type: ignore[attr-defined]
    return Tuple((Constant(lowering.described(handle)),), ListedTile)
