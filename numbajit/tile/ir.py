"""The operations on whole tiles. In a graph each is a "tile", whose attribute is a `TileStep`.

A tile has a fixed *size* along each axis, and at run time a *length* up to that. What lies past a
length is *padding*: its value is arbitrary, and no memory or reduction may see it. A size of 1
broadcasts. Integers are int64.

    kind     operands                           results               detail
    count    extents                            the number of turns   the loop's sizes
    turn     a position, extents                each axis's start,    the loop's sizes
                                                stop and length
    load     starts, lengths, index tiles       a tile                an `Access`
    store    the same, and a tile                                     an `Access`
    add      the same, as an atomic addition                          an `Access`
    take     as a load's, and the tile to read  a tile                an `Access`
    put      the same, and a tile to write      the first, changed    an `Access`
    map      lengths, tiles and numbers         tiles                 a `TileMap`
    iota                                        0, 1, 2...
    view     a tile                             it, with other axes   each one's source, or None
    reduce   a tile, its lengths                with the axes kept    a `TileFold`
    scan     a tile                             its running totals    a `TileFold`
    dot      a, b, total, lengths (m, n, k)     total + a @ b         the precision
    item     a tile of no axes                  its number
    doomed                                                            the error of a sure failure

A map's tiles have its rank. A `dot`'s `a` and `b` have one dtype, and `total` that of the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from numbajit.compiler.frontend.values import Number, Tuple, Value, is_number
from numbajit.compiler.ir.graph import Operand, Operation
from numbajit.dtypes import DType

Sizes = tuple[int, ...]
# A turn stays even if nothing uses its slices, since it tells what kind of loop that is.
_EFFECTS = "store", "add", "doomed", "turn"
IN_TILE = -1


class TileType(NamedTuple):
    dtype: DType
    sizes: Sizes

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.sizes))}]"


class TileStep(NamedTuple):
    kind: str
    detail: Any
    # The evaluator's frames at that line, which errors and the checker's reports name.
    frames: list[Any]

    @property
    def pure(self) -> bool:
        return self.kind not in _EFFECTS

    def __str__(self) -> str:
        return f"{self.kind} {self.detail}"


class AccessTerm(NamedTuple):
    """What is added to the start along one of an array's axes."""

    # The tile's axis whose coordinate counts, if any, or with `is_gathered` the next index tile.
    axis: int | None
    step: int = 1
    is_gathered: bool = False


class Access(NamedTuple):
    # Its number, or `IN_TILE`.
    array: int
    sizes: Sizes
    terms: tuple[AccessTerm, ...]

    def split(self, operands: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        """The starts, the lengths and the index tiles, which are in range and not negative."""
        starts, lengths = len(self.terms), len(self.terms) + len(self.sizes)
        indices = lengths + sum(term.is_gathered for term in self.terms)
        return operands[:starts], operands[starts:lengths], operands[lengths:indices]


@dataclass(slots=True, eq=False)
class MapOperand(Value):
    """Stands for operands of a map: one tile, or the parts of a number."""

    first: int
    like: Number | None = None


class TileMap(NamedTuple):
    function: Any
    arguments: Tuple
    keywords: tuple[str, ...]
    # Whether it may fail or loop, and so must not run on padding.
    is_guarded: bool

    def call(self, evaluator: Any, operands: Sequence[Any]) -> list[Value]:
        """Its results, for operands in which a number stands for each tile."""

        def filled(value: Value) -> Value:
            if isinstance(value, Tuple):
                return value.with_members([*map(filled, value.items)])
            if not isinstance(value, MapOperand):
                return value
            if (like := value.like) is None:
                return operands[value.first]
            parts = operands[value.first : value.first + len(like.parts)]
            return Number(like.dtype, tuple(parts), like.weak)

        given = [*map(filled, self.arguments.items)]
        count = len(given) - len(self.keywords)
        keywords = dict(zip(self.keywords, given[count:], strict=True))
        result = evaluator.call(self.function, given[:count], keywords)
        return [result] if is_number(result) or type(result) is not Tuple else list(result.items)

    def __str__(self) -> str:
        return str(getattr(getattr(self.function, "value", None), "__name__", "map"))


class TileFold(NamedTuple):
    # "sum", "prod", "min" or "max". The tile already has the type in which it runs.
    name: str
    axes: Sizes


def is_tile(operand: Operand) -> bool:
    return isinstance(operand.type, TileType)


def moved_tile(access: Operation) -> TileType:
    """The type of what a load gives, or of what a store or an addition takes."""
    return cast(TileType, (access.results or access.operands)[-1].type)


def kind_of(step: Operation | None) -> str | None:
    return step.attribute.kind if step is not None and step.name == "tile" else None
