"""mode="python": `np.where` of single values gives an array with no axes, which pandas keeps."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.dataframe.language import containers, dicts, nulls, samples, series, unions
from numbajit.dataframe.language.series_dtypes import ZeroDim, unboxed
from numbajit.dataframe.language.strings import String, refusal
from numbajit.errors import error
from numbajit.primitives.records import emit, staged


@staged
def _on_values(target: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return emit(containers.call, target, (*map(unboxed, arguments),), dicts.to_dict(**keywords))


@staged
def _chosen(condition: Any, if_true: Any, if_false: Any) -> Any:
    """NumPy converts both choices to one dtype."""
    choices = if_true, if_false
    try:
        dtype = np.where(True, *samples.sample_of(choices)).dtype
    except TypeError:
        return emit(_raise_mixed)
    except samples.NoSample:
        raise refusal("In a udf, np.where() chooses between single values, or rows.") from None
    if dtype.kind == "U" and any(map(nulls.is_number, choices)):
        raise refusal("np.where() would make a string of this number. Write 'a if c else b'.")
    if found := dtypes.find(dtype):
        choices = emit(found, if_true), emit(found, if_false)
    return emit(unions.either, condition, *choices)


def _raise_mixed() -> None:
    raise TypeError("The choices of np.where() have no common dtype.")


def _width(choice: Any) -> Any:
    if isinstance(choice, ZeroDim):
        return choice._width
    if isinstance(choice, str | String):
        return emit(len, choice)
    return 0 if nulls.is_number(choice) else -1


def _common_width(first: int, second: int) -> int:
    return -1 if min(first, second) < 0 else max(first, second)


@staged
def _where(*arguments: Any) -> Any:
    if len(arguments) != 3:
        raise error(TypeError, "In a udf, np.where() takes a condition and two choices.")
    is_whole = (isinstance(x, series.Series) or hasattr(type(x), "_series") for x in arguments)
    given, arguments = arguments, tuple(map(unboxed, arguments))
    whole = next((x for x, is_it in zip(arguments, is_whole, strict=True) if is_it), None)
    if whole is not None:
        return series.to_array(whole._elementwise(_chosen, *arguments))
    if any(hasattr(type(each), "_elementwise") for each in arguments):
        return nulls.choose(*arguments)
    value, width = _chosen(*arguments), emit(_common_width, *map(_width, given[1:]))
    return unions.for_each(value, lambda item: ZeroDim(item, width))


def chosen(target: Any, arguments: tuple[Any, ...]) -> Any:
    """From a staged function: what stands for a call, or None. Any operation takes the value."""
    if target is np.where:
        return _where
    if any(isinstance(each, ZeroDim) for each in arguments):
        is_own = target is getattr and hasattr(ZeroDim, arguments[1])
        is_stored = target is operator.setitem and not isinstance(arguments[1], ZeroDim)
        is_stored |= target in (min, max)
        owner = getattr(target, "__self__", None)  # as of "{}".format
        is_operation = samples.is_a_librarys(target) or isinstance(owner, str)
        if target in (isinstance, type, repr):
            raise refusal("np.where() gives an array here. Take its item() first.")
        if is_operation and not (is_own or is_stored):
            return functools.partial(_on_values, target)
    return None
