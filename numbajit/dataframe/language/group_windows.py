"""The methods of a group's column that look at other rows, or need memory for each."""

from __future__ import annotations

import math
import operator
from typing import Any

from numbajit import dtypes
from numbajit.dataframe.language import nulls, tables, terms
from numbajit.dataframe.language.group_reductions import or_missing, sum_types
from numbajit.dataframe.language.group_series import GroupColumn
from numbajit.dataframe.language.strings import extends, whole
from numbajit.dataframe.language.terms import (
    PlacedTerm,
    Term,
    at,
    plain,
    value_at,
)
from numbajit.primitives.atomics import atomic_cas, atomic_min
from numbajit.primitives.casts import cast, int32, int64, uint64
from numbajit.primitives.collectives import block_scan
from numbajit.primitives.internal import (
    ambient,
    at_address,
    compile_time,
    dtype_of,
    reject,
)
from numbajit.primitives.records import staged
from numbajit.primitives.sync import syncthreads


def _shifted(row: int, place: int, series: GroupColumn, periods: int, fill: Any) -> Any:
    rows = series._rows
    exists = rows.first <= place - periods < rows.last
    value = value_at(rows, series._term, place - periods if exists else place)
    return or_missing(value, exists) if fill is None else value if exists else fill


def _stored(row: int, place: int, term: Term, address: int, types: Any) -> Any:
    value = cast(at_address(address + 8 * place, types[0])[()], types[1])
    source = at(term, row, place)
    if isinstance(source, nulls.Nullable):
        return nulls.nullable(value, nulls.is_present(source))
    return or_missing(value, nulls.is_present(source)) if types[1].kind == "f" else value


@staged
def _hash(value: Any) -> Any:
    return tables.hash_of(value)


def _slot_of(series: GroupColumn, table: int, value: Any, read: Any) -> tuple[int, int]:
    """The slot that has a value or else is empty, and what it held: a position plus one, or 0."""
    rows = series._rows
    size = 2 * (rows.last - rows.first)
    slot = int((uint64(tables.mixed(0, _hash(plain(value)))) >> 32) * uint64(size) >> 32)
    # A thread that has raised leaves its share of the table uncleared, so trust nothing in it.
    for _ in range(size):
        if not 0 < (held := int(read(at_address(table + 4 * slot, dtypes.int32)))) <= size // 2:
            break
        if plain(value_at(rows, series._term, rows.first + held - 1)) == plain(value):
            return table + 4 * slot, held
        slot = slot + 1 if slot + 1 < size else 0
    return table + 4 * slot, 0


def _is_repeated(row: int, place: int, series: GroupColumn, table: int, first_blank: int) -> bool:
    if nulls.is_missing(value := at(series._term, row, place)):
        return place != first_blank
    return (
        _slot_of(series, table, value, lambda slot: slot[()])[1] != place - series._rows.first + 1
    )


def _place_if_present(row: int, place: int, term: Term, nowhere: int) -> Any:
    return int64(place if nulls.is_present(at(term, row, place)) else nowhere)


def _at_latest(row: int, place: int, series: GroupColumn, latest: Term) -> Any:
    found, rows = int(at(latest, row, place)), series._rows
    return value_at(rows, series._term, found if rows.first <= found < rows.last else place)


def _value_or(value: Any, default: Any) -> Any:
    return default if nulls.is_missing(value) else cast(plain(value), dtype_of(default))


@compile_time
def _limits(dtype: dtypes.DType) -> tuple[Any, Any]:
    return (-math.inf, math.inf) if dtype.kind == "f" else dtype.limits


def _wait_for_the_team() -> None:
    if ambient("team"):
        terms.with_the_team(syncthreads)


@extends
class _AlongTheRows(GroupColumn):
    def _hashed(self) -> tuple[int, int]:
        """A hash table of the values' first places, with two slots a row; and how many it holds."""
        rows = self._rows
        table = terms.scratch(rows) + 8 * rows.first

        def clear(state: int, row: int, place: int) -> int:
            at_address(table + 8 * (place - rows.first), dtypes.int64)[()] = 0
            return state

        def claim(count: int, row: int, place: int) -> int:
            if nulls.is_missing(value := at(self._term, row, place)):
                return count
            own = int32(place - rows.first + 1)

            def claimed(slot: Any) -> Any:
                is_taken = not ambient("team") and slot[()] != 0  # which spares the atomic
                return slot[()] if is_taken else atomic_cas(slot, (), 0, own)

            slot, held = _slot_of(self, table, value, claimed)
            if held > own:
                atomic_min(at_address(slot, dtypes.int32), (), own)
            return count + (held == 0)

        _wait_for_the_team()
        terms.shared_out(rows.where(None), clear, 0)
        _wait_for_the_team()
        return table, terms.joined(terms.shared_out(rows, claim, 0), operator.add)

    def nunique(self, dropna: bool = True) -> int:
        count = self._hashed()[1]
        return count if dropna else count + self.isna().any()

    def duplicated(self) -> GroupColumn:
        table, blanks = self._hashed()[0], self.isna()
        first_blank = terms.best_place(self._rows, blanks._term, operator.gt)
        _wait_for_the_team()
        term = Term(dtypes.bool_, (PlacedTerm(_is_repeated, (self, table, first_blank)),))
        return GroupColumn(term, self._rows, self._group)

    def drop_duplicates(self) -> GroupColumn:
        return self[~self.duplicated()]  # type: ignore[operator]

    def shift(self, periods: int = 1, *, fill_value: Any = None) -> GroupColumn:
        if self._rows.mask is not None:
            reject(NotImplementedError, "In a udf, a filtered column cannot be shifted.")
        ambient(terms.NEEDS_ORDER)
        return GroupColumn(
            PlacedTerm(_shifted, (self, whole(periods), fill_value)), self._rows, self._group
        )

    def diff(self, periods: int = 1) -> Any:
        return self - self.shift(periods)  # type: ignore[operator]

    def pct_change(self, periods: int = 1) -> Any:
        return self / self.shift(periods) - 1  # type: ignore[operator]

    def _running(
        self, combine: Any, start: Any, types: Any, backwards: bool = False
    ) -> GroupColumn:
        rows, address, so_far = self._rows, terms.scratch(self._rows), cast(start, types[0])
        lane, width = ambient("team") or (0, 1)
        _wait_for_the_team()
        for first in range(rows.first, rows.last, width):
            place, own = first + lane, cast(start, types[0])
            is_inside = place < rows.last
            place = rows.first + rows.last - 1 - place if backwards else place
            if is_inside and terms.holds(rows.mask, row := terms.row_at(rows, place), place):
                own = _value_or(at(self._term, row, place), own)
            through = combine(
                so_far, terms.with_the_team(block_scan, own, combine) if ambient("team") else own
            )
            so_far = combine(so_far, terms.joined(own, combine))
            if is_inside:
                at_address(address + 8 * place, types[0])[()] = through
        _wait_for_the_team()
        return GroupColumn(PlacedTerm(_stored, (self._term, address, types)), rows, self._group)

    def cumsum(self) -> GroupColumn:
        return self._running(operator.add, 0, sum_types(self._number_type("cumsum")))

    def cumprod(self) -> GroupColumn:
        return self._running(operator.mul, 1, sum_types(self._number_type("cumprod")))

    def cummax(self) -> GroupColumn:
        dtype = self._number_type("cummax")
        return self._running(max, _limits(dtype)[0], (sum_types(dtype)[0], dtype))

    def cummin(self) -> GroupColumn:
        dtype = self._number_type("cummin")
        return self._running(min, _limits(dtype)[1], (sum_types(dtype)[0], dtype))

    def _filled(self, nearer: Any, nowhere: int, backwards: bool) -> GroupColumn:
        term = PlacedTerm(_place_if_present, (self._term, nowhere))
        places = GroupColumn(term, self._rows, self._group)
        latest = places._running(nearer, nowhere, (dtypes.int64, dtypes.int64), backwards)
        return GroupColumn(PlacedTerm(_at_latest, (self, latest._term)), self._rows, self._group)

    def ffill(self) -> GroupColumn:
        return self._filled(max, -1, False)

    def bfill(self) -> GroupColumn:
        return self._filled(min, self._rows.last, True)
