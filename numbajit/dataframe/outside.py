"""Evaluates, in each call, the expressions that a function reads from outside itself."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import io
import pickle
import struct
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbajit.cache import tables as families
from numbajit.cache.guards import all_hold
from numbajit.dataframe import packing
from numbajit.dataframe.kernel import UdfKernel
from numbajit.dataframe.language import expressions, tables, unions
from numbajit.dataframe.language.reach import tables_of
from numbajit.dataframe.language.tables import Shape
from numbajit.dataframe.packing import PackedValues, Raising, Unpackable
from numbajit.memo import remember

_MOST_REMEMBERED = 64
# A loop over more strings than this is not unrolled to let them name columns.
_MOST_FIXED = 256
_SMALL_ARRAY = 64
_parsed = functools.lru_cache(maxsize=1024)(ast.literal_eval)
_PICKLED_NAN = pickle.BINFLOAT + struct.pack(">d", np.nan)


class _NanPickler(pickle.Pickler):
    """A slower one, which tells the object `np.nan` from other NaNs, as a dict or a list does."""

    def persistent_id(self, value: Any) -> Any:
        return 0 if value is np.nan else None


def _pickled(value: Any, kind: type[pickle.Pickler]) -> bytes:
    pickler = kind(contents := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True
    pickler.dump(value)
    return contents.getvalue()


class Outside:
    """One call's reads. Each is an expression's text and its use, as `language/outer` has them."""

    def __init__(self, udf: UdfKernel, arguments: Sequence[Any]) -> None:
        self._udf, self._given = udf, {expressions.ARGUMENT: arguments}
        self._values: dict[str, Any] = {}
        self.reads: dict[tuple[str, str], PackedValues] = {}

    @property
    def shapes(self) -> tuple[tuple[str, str, Shape], ...]:
        return tuple((*read, packed.shape) for read, packed in self.reads.items())

    def directory(self, device: int) -> Any:
        entries = [entry for packed in self.reads.values() for entry in packed.entries]
        return packing.directory(entries, device)

    def read(self, meaning: Any, text: str, use: str) -> None:
        found = self._udf._tables.get(meaning)
        if found is None or not all_hold(found[1]):
            remember(self._udf._tables, meaning, found := tables_of(meaning), _MOST_REMEMBERED)
        self._given[expressions.ROOT] = found[0]
        try:
            if use == expressions.WATCHED:
                packed = PackedValues(Shape(tables.CONSTANT))
            elif selection := expressions.selection_in(_parsed(text)):
                packed = self._for_each_key(text, selection, use)
            else:
                packed = self._kept(self._outcome(text), text, use)
        except Unpackable as problem:
            message = f"A table that the function reads from outside has {problem}. It may hold"
            advice = "numbers, strings, times, None, and tuples, lists, sets and dicts of them."
            packed = PackedValues(Shape(tables.REFUSED, f"{message} {advice}"))
        self.reads[text, use] = packed

    def _outcome(self, text: str) -> Any:
        """What Python would raise is raised only if a row gets there."""
        try:
            return self._value(text)
        except Exception as problem:
            kind = next(each for each in type(problem).__mro__ if each.__module__ == "builtins")
            return Raising(kind, str(problem.args[0] if problem.args else ""))

    def _value(self, text: str) -> Any:
        if text not in self._values:
            self._values[text] = self._evaluated(*_parsed(text))
        return self._values[text]

    def _evaluated(self, operation: str, *operands: Any) -> Any:
        if operation in self._given:
            return self._given[operation][operands[0]]
        if operation in (expressions.LITERAL, expressions.BLANK):
            return (
                operands[0] if operation == expressions.LITERAL else unions.blank_named(*operands)
            )
        if operation == expressions.NAME:
            module = importlib.import_module(operands[0])
            return functools.reduce(getattr, operands[1].split("."), module)
        if operation == expressions.ITEMS:
            return tuple(map(self._value, operands))
        callee, arguments, keywords = map(self._value, operands)
        return callee(*arguments, **dict(keywords))

    def _kept(self, value: Any, text: str, use: str) -> PackedValues:
        """Pickling tells that nothing has changed in far less time than packing takes."""
        if use == expressions.VALUE or type(value).__module__ not in ("builtins", "collections"):
            return _packed_as(value, use)
        try:
            if _PICKLED_NAN in (contents := _pickled(value, pickle.Pickler)):
                contents = _pickled(value, _NanPickler)
        except Exception:  # it may hold anything
            return _packed_as(value, use)
        found = self._udf._packed.get(key := (text, use))
        if found is None or found[0] != contents:
            found = contents, _packed_as(value, use)
            remember(self._udf._packed, key, found, _MOST_REMEMBERED)
        return found[1]

    def _for_each_key(self, text: str, selection: str, use: str) -> PackedValues:
        """An expression of `frame[frame.key == x]`, as a dict over every x that has rows."""
        frame, keys = map(self._value, _parsed(selection)[1:])
        if not all(key.index.equals(frame.index) for key in keys):
            raise Unpackable("a condition with another index than the rows that it selects")
        before, pandas = self._values, sys.modules["pandas"]

        def outcome(rows: Any) -> Any:
            self._values = before | {selection: frame.iloc[rows]}
            return self._outcome(text)

        groups = pandas.Series(0, frame.index).groupby([*keys], sort=False).indices
        groups = {key: rows for key, rows in groups.items() if not np.any(pandas.isna(key))}
        try:
            absent = outcome([])
            sample = outcome(next(iter(groups.values()), []))
            if use == expressions.VALUE and (lazy := _as_lazy(sample)):
                return lazy
            values = [*map(outcome, groups.values()), absent]
        finally:
            self._values = before
        if use != expressions.VALUE:
            values = [each if isinstance(each, Raising) else _listed(each, use) for each in values]
        labels = [key if len(keys) > 1 else (key,) for key in groups]
        parts = [*map(packing.column, (labels, values[:-1], values[-1:]))]
        return packing.hashed(tables.MAPPING, tables.SERIES, np.array([0, len(groups)]), parts)


def _as_lazy(value: Any) -> PackedValues | None:
    """A table, or some other object of a library, is packed only once it is known what for."""
    family = families.SET if type(value) is frozenset else families.family_of(value)
    is_scalar = (
        isinstance(value, np.generic) or hasattr(value, "asm8") or unions.name_of_blank(value)
    )
    is_object = type(value).__module__.partition(".")[0] in ("pandas", "numpy") and not is_scalar
    if family is None and (is_object or callable(value)):
        family = expressions.OTHER
    return PackedValues(Shape(expressions.LAZY, family)) if family else None


def _listed(value: Any, use: str) -> Any:
    """What a loop over a table gives, or with `MEMBERS`, what `in` looks among."""
    if use == expressions.MEMBERS and families.family_of(value) == families.SERIES:
        value = value.index
    if isinstance(value, np.ndarray) and use == expressions.MEMBERS:
        # NumPy's `in` compares with ==, to which a NaN is not even itself.
        return [x for x in value.flat if unions.name_of_blank(x) in (None, unions.NONE)]
    return [*value]


def _labelled(labels: Any, values: Any | None) -> PackedValues:
    """The labels of an Index as keys: a set of them, or a mapping to a Series' values."""
    if type(labels).__name__ == "IntervalIndex":
        raise Unpackable("an index of intervals")
    is_plain = isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "biuf"
    keys = packing.numbers(labels.to_numpy()) if is_plain else packing.column(labels.tolist())
    if values is None:
        return packing.hashed(tables.SET, tables.SERIES, np.array([0, len(labels)]), [keys])
    if not labels.is_unique:
        raise Unpackable("an index with a label twice, which gives no single value")
    is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
    is_text = values.dtype.kind == "O" and values.dtype.name != "category"
    listed = () if is_plain else values.tolist() if is_text else [*values.array]
    items = packing.numbers(values.to_numpy()) if is_plain else packing.column(listed)
    return packing.hashed(tables.MAPPING, tables.SERIES, np.array([0, len(labels)]), [keys, items])


def _members_of_array(array: Any) -> PackedValues:
    """Each kind of array has its own idea of which blanks are in it."""
    blanks = map(unions.blank_named, (unions.NONE, unions.NAN, unions.PANDAS_NA, unions.PANDAS_NAT))
    members = [*array[~array.isna()].unique()]
    for blank in blanks:
        with contextlib.suppress(TypeError):
            members += [blank] * (blank in array)
    parts = [packing.column(members)]
    return packing.hashed(tables.SET, tables.SERIES, np.array([0, len(members)]), parts)


def _packed_as(value: Any, use: str) -> PackedValues:
    family = families.family_of(value)
    if use == expressions.EXTENTS and np.prod(value) <= _SMALL_ARRAY:
        return PackedValues(Shape(tables.CONSTANT, value))
    if use in (expressions.VALUE, expressions.EXTENTS) or isinstance(value, Raising):
        return _as_lazy(value) or packing.column([value])
    if use == expressions.FIXED and len(items := [*value]) <= _MOST_FIXED:
        return packing.fixed(items)
    if use == expressions.MEMBERS and (family == families.SERIES or hasattr(value, "is_unique")):
        return _labelled(getattr(value, "index", value).unique(), None)
    if use == expressions.MEMBERS and hasattr(value, "isna"):  # pandas' array
        return _members_of_array(value)
    if use == expressions.MEMBERS:
        with contextlib.suppress(TypeError):  # lists of lists have no hashes
            return packing.column([set(_listed(value, use))])
    if use == expressions.CONTENTS and family == families.SERIES:
        return _labelled(value.index, value)
    if family == families.ARRAY:
        return packing.whole_array(value)
    is_keyed = use == expressions.CONTENTS and family in (families.MAPPING, families.SET)
    return packing.column([value if is_keyed else [*value]])
