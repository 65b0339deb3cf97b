"""Puts a result's columns together as pandas' own `apply` and `map` would have.

pandas infers a dtype from the classes that turn up. So it is asked what it infers for one sample of
each, and the column is then made in that dtype without a Python object for each row.
"""

from __future__ import annotations

import datetime
import functools
import itertools
import sys
from typing import Any

import numpy as np

from numbajit.dataframe import schema
from numbajit.dataframe.language import outputs, unions
from numbajit.dataframe.language.outputs import BLANK, DICT, FIXED_LIST, LIST, SERIES, TUPLE, VALUE
from numbajit.dataframe.results import Computed
from numbajit.dataframe.schema import ColumnType
from numbajit.errors import error

# An alternative's form, and the rows that have it, or None for all.
Case = tuple[Any, Any]
_SEQUENCES = TUPLE, outputs.NAMED_TUPLE, FIXED_LIST, DICT, LIST, outputs.ARRAY


def _pandas() -> Any:
    return sys.modules["pandas"]


def _is_number(result: Computed, form: Any) -> bool:
    return bool(form[0] == VALUE and result.columns[form[1]].kind.family == schema.NUMBER)


def _nan_as_blank(result: Computed, form: Any, rows: Any) -> Case:
    """Beside strings or times, floats that are all NaN are blanks."""
    is_float = _is_number(result, form) and result.columns[form[1]].kind.dtype.kind == "f"
    if is_float and result.length and np.isnan(result.columns[form[1]].numbers()[rows]).all():
        return (BLANK, unions.NAN, None), rows
    return form, rows


def _cases(result: Computed, form: Any) -> list[Case]:
    """The alternatives that some row has. A result with no rows has them all."""
    if form[0] != outputs.UNION:
        return [(form, None)]
    cases, rest = [], np.ones(result.length, bool)
    for each in form[1:-1]:
        is_value = each[0] in (VALUE, LIST)
        rows = ~result.columns[each[1]].nulls() if is_value else result.columns[each[2]].numbers()
        cases.append((each, rows))
        rest &= ~rows
    cases = [case for case in (*cases, (form[-1], rest)) if case[1].any() or not result.length]
    if any(each[0] == VALUE and not _is_number(result, each) for each, _ in cases):
        cases = [_nan_as_blank(result, *case) for case in cases]
    return cases if len(cases) > 1 else [(cases[0][0], None)]


def _boxed(values: Any, length: int) -> Any:
    return np.fromiter(values, object, length)


def _without_axes(value: Any, width: int) -> Any:
    return np.array(value, object if width < 0 else f"U{width}" if width else None)


def objects(result: Computed, form: Any, rows: Any = None) -> Any:
    """Each row's result as the function's own object. Only `rows`, if given, have this form."""
    length, tag = result.length, form[0]
    if tag == outputs.UNION:
        first, *others = _cases(result, form)
        found = objects(result, *first)
        for each, its in others:
            np.copyto(found, objects(result, each, its), where=its)
        return found
    if tag == BLANK:
        (found := np.empty(length, object)).fill(unions.blank_named(form[1]))
        return found
    if tag == LIST:
        lists = result.columns[form[1]].to_lists(form[2]).to_pylist()
        return _boxed(map(_pandas().Series, lists) if form[3:] else lists, length)
    if tag == VALUE:
        column = result.columns[form[1]]
        if column.kind.family == schema.NUMBER:
            numbers = column.numbers()
            found = numbers.astype(object) if form[2] else _boxed(numbers, length)
        elif form[2] and column.kind.family in (schema.MOMENT, schema.SPAN):
            found = _boxed(column.to_arrow().to_pylist(), length)
        else:
            found = column.to_arrow().to_pandas().to_numpy(object, copy=True)
        if result.has_nulls and column.kind.nullable:
            found[column.nulls()] = _pandas().NA
        return found
    items = (
        zip(*(objects(result, each) for each in form[3:]), strict=True)
        if form[3:]
        else [()] * length
    )
    if tag == outputs.NAMED_TUPLE and length:
        sample = result.plain_result(0 if rows is None else int(rows.argmax()))
        return _boxed(map(sample._make, items), length)
    if tag == outputs.ZERO_DIM:
        return _boxed(itertools.starmap(_without_axes, items), length)
    if tag == DICT:
        return _boxed(map(dict, map(zip, itertools.repeat(form[1]), items)), length)
    if tag == SERIES:
        index = _index_of(form[1])
        return _boxed((_pandas().Series(list(row), index) for row in items), length)
    return _boxed(
        items if tag == TUPLE else map(list if tag == FIXED_LIST else np.array, items), length
    )


def _index_of(labels: tuple[Any, ...]) -> Any:
    is_range = labels == tuple(range(len(labels)))
    return _pandas().RangeIndex(len(labels)) if is_range else _pandas().Index(list(labels))


def _sample(kind: ColumnType, is_pythons: bool) -> Any:
    if kind.family == schema.NUMBER:
        number = kind.dtype.to_numpy().type(1)
        return number.item() if is_pythons else number
    if kind.family == schema.MOMENT:
        return _pandas().Timestamp(0, tz=kind.zone).as_unit(kind.unit)
    if kind.family == schema.SPAN:
        return _pandas().Timedelta(0).as_unit(kind.unit)
    return "a" if kind.family == schema.TEXT else datetime.date(2001, 2, 3)


def mapped(like: Any, values: Any) -> Any:
    """What pandas' `map` makes of these results, on a Series of the dtype `like`."""
    pandas, pending = _pandas(), iter(values)
    if like is None:
        given = pandas.Series(np.zeros(len(values), object))
    else:
        given = pandas.Series(pandas.array([None] * len(values), dtype=like))
    return given.map(lambda _: next(pending)).array


@functools.lru_cache(maxsize=256)
def _inferred(like: Any, classes: tuple[Any, ...]) -> Any:
    samples = [unions.blank_named(x) if isinstance(x, str) else _sample(*x) for x in classes]
    return _dtype_of(mapped(like, samples))


def _dtype_of(array: Any) -> Any:
    is_wrapper = type(array) is _pandas().arrays.NumpyExtensionArray
    return array.dtype.numpy_dtype if is_wrapper else array.dtype


def _numbers(result: Computed, values: list[Case], dtype: Any) -> Any:
    found = result.columns[values[0][0][1]].numbers().astype(dtype, copy=False)
    for form, rows in values[1:]:
        np.copyto(found, result.columns[form[1]].numbers(), "unsafe", rows)
    return found


def _extension_of(result: Computed, values: list[Case], blanks: Any, like: Any, dtype: Any) -> Any:
    """pandas keeps a narrow dtype only where the values allow it, so it is shown the worst."""
    kind = dtype.numpy_dtype.kind
    numbers = _numbers(result, values, {"b": bool, "f": "float64"}.get(kind, "int64"))
    if kind != "b" and dtype.numpy_dtype != numbers.dtype and len(numbers):
        with np.errstate(all="ignore"):
            worst = np.nan_to_num(abs(numbers - numbers.astype(dtype.numpy_dtype))).argmax()
        dtype = mapped(like, [numbers[worst].item(), numbers.dtype.type(1).item()]).dtype
    array = _pandas().array(numbers.astype(dtype.numpy_dtype, copy=False), dtype=dtype, copy=False)
    if blanks is not None:
        array[blanks] = None
    return array


def column(result: Computed, form: Any, like: Any = None, cases: Any = None) -> Any:
    """One column. `like` is the extension dtype of the Series that is mapped, if it has one."""
    cases = cases or _cases(result, form)
    if any(each[0] not in (VALUE, BLANK) for each, _ in cases):
        return objects(result, form) if like is None else mapped(like, objects(result, form))
    values = [case for case in cases if case[0][0] == VALUE]
    kinds = [result.columns[each[1]].kind._replace(nullable=False) for each, _ in values]
    classes = [(kind, each[2]) for kind, (each, _) in zip(kinds, values, strict=True)]
    dtype = _inferred(like, (*classes, *(each[1] for each, _ in cases if each[0] == BLANK)))
    masks = [rows for each, rows in cases if each[0] == BLANK]
    blanks = functools.reduce(np.logical_or, masks) if masks else None
    if dtype == object:  # noqa: E721  (a dtype)
        return objects(result, form)
    if kinds and all(kind.family == schema.NUMBER for kind in kinds):
        if not isinstance(dtype, np.dtype):
            return _extension_of(result, values, blanks, like, dtype)
        numbers = _numbers(result, values, dtype)
        if blanks is not None:
            np.copyto(numbers, np.nan, where=blanks)
        return numbers
    if len(values) > 1 and dtype.kind in "mM" and like is None:
        parts = (result.columns[each[1]].to_arrow().to_pandas().astype(dtype) for each, _ in values)
        return functools.reduce(_pandas().Series.fillna, parts).array
    if len(values) != 1:
        array = mapped(like, objects(result, form))
        return array if result.length else array.astype(dtype)
    arrow = result.columns[values[0][0][1]].to_arrow()
    if hasattr(dtype, "__from_arrow__") and dtype.kind not in "mM":
        return dtype.__from_arrow__(arrow)
    return arrow.to_pandas().array.astype(dtype, copy=False)


def of_categories(series: Any, function: Any, skips_blanks: bool) -> Any:
    """`map` of a categorical, which calls a function on the categories and on one NaN."""
    categories = series.cat.categories.to_series()
    results = list(function(categories))
    if not skips_blanks and series.hasnans:
        results += list(function(_pandas().Series([np.nan], ["NaN"], object)))
    pending = iter(results)
    return series.map(lambda _: next(pending), "ignore" if skips_blanks else None)


def as_the_first(result: Computed, series: Any) -> Any:
    """With `raw=True`, pandas converts every number to the type of the first."""
    cases = _cases(result, result.form)
    if (
        len(cases) == 1
        or not result.length
        or not all(_is_number(result, each) or each[1] == unions.NAN for each, _ in cases)
    ):
        return series
    first = next(each for each, rows in cases if rows[0])
    dtype = result.columns[first[1]].kind.dtype.name if first[0] == VALUE else "float64"
    with np.errstate(all="ignore"):
        return _pandas().Series(series.to_numpy().astype(dtype), series.index, copy=False)


def _class_letter(result: Computed, form: Any) -> str:
    """For the inference of a Series: an integer, a float, a blank, a string or something else."""
    if form[0] == BLANK:
        return {unions.NONE: "n", unions.NAN: "f"}.get(form[1], "?")
    kind = result.columns[form[1]].kind if form[0] == VALUE else None
    if kind is None or kind.family not in (schema.NUMBER, schema.TEXT):
        return "?"
    return (
        "s"
        if kind.family == schema.TEXT
        else kind.dtype.kind
        if kind.dtype.itemsize == 8
        else "?"
        if kind.dtype.kind != "b"
        else "b"
    )


def _of_strings(result: Computed, forms: Any, cases: Any, letters: Any) -> list[Any]:
    """Columns of strings and blanks. A row of blanks alone is no Series of `str`.

    After one, pandas has objects, and infers dtypes only if that gives some column of floats.
    """
    has_string = np.zeros(result.length, bool)
    for form, rows in itertools.chain.from_iterable(cases):
        has_string |= form[0] == VALUE and (True if rows is None else rows)
    if not (has_string.all() or any("f" in each and "s" not in each for each in letters)):
        return [objects(result, form) for form in forms]
    arrays = [column(result, form, None, its) for form, its in zip(forms, cases, strict=True)]
    return [_pandas().array(x, "str", copy=False) for x in arrays] if has_string.all() else arrays


def frame(result: Computed, form: Any) -> Any:
    """The columns that each row's Series or tuple expands to, or None if that takes pandas itself.

    pandas first makes a Series of each row, in which numbers meet in one dtype.
    """
    cases = [_cases(result, each) for each in form[3:]]
    letters = [{_class_letter(result, each) for each, _ in its} for its in cases]
    found = set().union(*letters)
    # A row with a string or a bool beside a number is of objects, which keep their classes.
    has_objects = any(each <= {"s", "b"} for each in letters) and any(
        each <= {"i", "f"} for each in letters
    )
    has_numbers = any(_is_number(result, each) for its in cases for each, _ in its)
    if "s" in found <= {"s", "n", "f"} and not has_numbers and result.length:
        return _of_strings(result, form[3:], cases, letters)
    if found <= {"i", "f", "n"} and any("n" not in each for each in letters):
        dtype = "int64" if found == {"i"} else "float64"
        return [
            np.asarray(column(result, each, None, its), dtype)
            for each, its in zip(form[3:], cases, strict=True)
        ]
    is_steady = all(len(each) == 1 and each != {"n"} for each in letters) and "?" not in found
    has_times = all(len(each) == 1 for each in letters) and all(
        its[0][0][0] == VALUE
        and result.columns[its[0][0][1]].kind.dtype.itemsize in (1, 8)
        and (result.columns[its[0][0][1]].kind.family != schema.NUMBER or each != {"?"})
        for each, its in zip(letters, cases, strict=True)
    )
    if not (
        has_objects
        or is_steady
        or has_times
        or (len(found) == 1 and "?" not in found)
        or not result.length
    ):
        return None
    return [column(result, each, None, its) for each, its in zip(form[3:], cases, strict=True)]


def applied(result: Computed, index: Any, name: Any, like: Any, expands: bool | None) -> Any:
    """A Series, or a frame. `expands` is None for `map`, which never makes one."""
    pandas = _pandas()
    cases = _cases(result, result.form)
    tags = {SERIES if each[0] == LIST and each[3:] else each[0] for each, _ in cases}
    expanded = {SERIES, *(_SEQUENCES if expands else ())}
    if expands is None or not tags & expanded:
        array = column(result, result.form, like, cases)
        return pandas.Series(
            array, index, array.dtype if array.dtype == object else None, name, copy=False
        )
    form = cases[0][0]
    if len(cases) == 1 and form[0] == LIST and form[2:] == ("string", SERIES):
        rows = objects(result, form[:3])
        width = max(map(len, rows), default=0)  # pandas warns of rows of different lengths
        return pandas.DataFrame([row + [None] * (width - len(row)) for row in rows], index)
    if len(cases) == 1 or not result.length:
        form = next((each for each, _ in cases if each[0] in expanded), (LIST,))
        if form[0] != LIST and (arrays := frame(result, form)) is not None:
            return framed(arrays, form, index)
    pending, rows = iter(objects(result, result.form)), pandas.DataFrame({0: 0}, index)
    return rows.apply(lambda _: next(pending), axis=1, result_type="expand" if expands else None)


def like_the_row(result: Computed, found: Any) -> Any:
    """A Series that comes from the row keeps the row's extension dtype, and its labels' names."""
    sample = result.plain_result(0)
    if not isinstance(sample, _pandas().Series):
        return found
    if sample.index.equals(found.columns):
        found.columns = sample.index
    if isinstance(sample.dtype, np.dtype) or sample.dtype == "str":
        return found
    items = result.form[3:] if result.form[0] == SERIES else ()
    are_floats = [
        {
            result.columns[x[1]].kind.dtype.kind == "f"
            for x, _ in _cases(result, item)
            if x[0] == VALUE
        }
        for item in items
    ]
    is_steady = {True} in are_floats or not any(True in each for each in are_floats)
    if not (items and is_steady):
        message = f"A udf cannot return a row of {sample.dtype} whose dtype varies."
        raise error(TypeError, f"{message} Return a pd.Series of a dict of its values.")
    return found.astype(sample.dtype)


def framed(arrays: list[Any], form: Any, index: Any) -> Any:
    pandas = _pandas()
    series = (
        pandas.Series(x, dtype=object if x.dtype == object else None, copy=False) for x in arrays
    )
    made = pandas.DataFrame(dict(enumerate(series)), pandas.RangeIndex(len(index)), copy=False)
    made.index, made.columns = index, _index_of(form[1] or tuple(range(len(arrays))))
    return made
