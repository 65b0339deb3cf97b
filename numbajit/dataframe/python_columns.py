"""Columns as mode="python" gives them: each library's blank, and its class of number."""

from __future__ import annotations

import datetime
import enum
import itertools
import sys
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.view import HOST
from numbajit.dataframe import columns, schema
from numbajit.dataframe.columns import Column, seen
from numbajit.dataframe.data import column_of_arrow, converted
from numbajit.dataframe.language import unions
from numbajit.dataframe.language.readers import ChunkReader, Lists, Parts, Values
from numbajit.dataframe.schema import ColumnType

_TIMES = datetime.date, datetime.timedelta


def blank_of(dtype: Any) -> str:
    """The name of the blank in a pandas column."""
    dtype = getattr(getattr(dtype, "categories", None), "dtype", dtype)
    if name := unions.name_of_blank(getattr(dtype, "na_value", False)):
        return name
    return unions.PANDAS_NAT if dtype.kind in "mM" else unions.NAN


def _joined(family: str, parts: list[Column], length: int) -> Column:
    kind = ColumnType(family, dtypes.bool_, parts=tuple(part.kind for part in parts))
    readers = Parts(tuple(part.chunks[0][1] for part in parts if length))
    return Column(kind, parts[0].device, [(length, ChunkReader(readers))] if length else [])


def of_levels(levels: list[Column], length: int) -> Column:
    return _joined(schema.TUPLES, levels, length)


def _of_lists(objects: Any, is_chosen: Any, subject: str) -> Column:
    chosen = slice(None) if is_chosen is None else is_chosen
    offsets, lists = np.zeros(len(objects) + 1, "int64"), objects[chosen]
    offsets[1:][chosen] = np.fromiter(map(len, lists), "int64", len(lists))
    count = np.cumsum(offsets, out=offsets)[-1]
    items = of_objects(np.fromiter(itertools.chain.from_iterable(lists), object, count), subject)
    reader = Lists(
        Values(columns.start_of(offsets)), items.chunks[0][1] if count else ChunkReader(None)
    )
    validity = None if is_chosen is None else Values(columns.start_of(is_chosen))
    kind = ColumnType(
        schema.LISTS, dtypes.int64, nullable=is_chosen is not None, parts=(items.kind,)
    )
    return Column(kind, HOST, [(len(objects), ChunkReader(reader, validity))])


def _of_class(objects: Any, kind: type, is_chosen: Any, subject: str) -> Column:
    """The objects of one class, with nulls in the places of the others."""
    if kind is list:
        return _of_lists(objects, is_chosen, subject)
    is_known = issubclass(kind, (str, int, float, np.bool_, np.number, *_TIMES))
    if not is_known or issubclass(kind, enum.Enum):
        raise columns.unsupported(subject, f"object, with values of the class {kind.__name__}")
    chosen = objects if is_chosen is None else np.where(is_chosen, objects, None)
    column = column_of_arrow(converted(chosen, subject, from_pandas=False), subject, True)
    if issubclass(kind, np.generic) and column.kind.family == schema.NUMBER:
        column = column._replace(kind=column.kind._replace(seen_as=(column.kind.dtype, False)))
    if column.kind.family in (schema.MOMENT, schema.SPAN):
        seen_as = schema.TIMES_SEEN_AS.get(kind.__module__)
        column = column._replace(kind=column.kind._replace(seen_as=seen_as))
    return column


def _nans(objects: Any, is_float: Any) -> dict[str, Any]:
    """The rows that have `np.nan` itself, and those that have another NaN, if there are any."""
    is_nan, is_numpys = np.zeros((2, len(objects)), bool)
    is_nan[is_float] = np.isnan(objects[is_float].astype(float))
    is_numpys[is_nan] = [each is np.nan for each in objects[is_nan]]
    found = {unions.NAN: is_numpys, unions.OTHER_NAN: is_nan & ~is_numpys}
    return {name: rows for name, rows in found.items() if rows.any()}


def of_objects(objects: Any, subject: str) -> Column:
    """A NumPy array of objects, whose values keep their classes."""
    pandas = sys.modules["pandas"]
    if not len(objects):
        return Column(ColumnType(schema.UNTYPED, dtypes.float64, blank=unions.NONE), HOST, [])
    codes, classes = pandas.factorize(np.fromiter(map(type, objects), object, len(objects)))
    values, blanks = dict[type, Column](), dict[str, Any]()
    for code, kind in enumerate(classes):
        is_this = codes == code
        if issubclass(kind, float):
            for nan, rows in _nans(objects, is_this).items():
                blanks[nan], is_this = blanks.get(nan, False) | rows, is_this & ~rows
        elif blank := unions.name_of_blank(objects[is_this.argmax()]):
            blanks[blank] = is_this
            continue
        if is_this.any():
            values[kind] = _of_class(objects, kind, None if is_this.all() else is_this, subject)
    if len(values) == 1 and len(blanks) <= 1:
        return seen(values.popitem()[1], next(iter(blanks), unions.NONE))
    parts = sorted(
        (seen(column, unions.NONE) for column in values.values()), key=lambda x: str(x.kind)
    )
    for name, flags in sorted(blanks.items()):
        column = columns.of_array(flags, subject)
        parts.append(column._replace(kind=column.kind._replace(blank=name)))
    return _joined(schema.MIXED, parts, len(objects))
