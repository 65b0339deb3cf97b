"""`udf`, and its engine for pandas. What needs NumPy is loaded at the first call."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, overload

from numbajit.arrays.libraries import is_dasks
from numbajit.arrays.view import HOST
from numbajit.artifact import Compiled
from numbajit.dataframe.kernel import UdfKernel
from numbajit.driver import devices
from numbajit.errors import caller, error, user_facing
from numbajit.primitives.base import DeviceFunction

_MODES = "typed", "python"
# Each keyword of pandas' `apply`: the option that it sets, and its values, of which the first does.
_CHOICES = {"result_type": ("expands", ("expand", None)), "raw": ("is_raw", (True, False))}
_OF_APPLY = frozenset(_CHOICES)


class Udf(UdfKernel):
    """`f(column, ...)` or `f(frame, ...)`, with any further scalars. Other udfs can call it."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the function on each row of some columns or a frame, and give a column.

        `result_type="expand"` and `raw=True` are those of pandas' `apply`, unless the function has
        a parameter of that name.
        """
        options = {}
        for keyword in (
            _OF_APPLY & kwargs.keys() - self._signature.parameters.keys() if kwargs else ()
        ):
            if (value := kwargs.pop(keyword)) not in (allowed := _CHOICES[keyword][1]):
                message = f"{keyword} must be one of {allowed}, got {value!r}."
                raise error(ValueError, message, caller())
            options[_CHOICES[keyword][0]] = value == allowed[0]
        return self._apply(args, kwargs, **options)

    def by_group(self, frame: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function on each group of rows, and give its results in the order of the keys.

        `keys` is a column's name, or a list of them. If the function returns a column of the
        group, the result has a value for each row of the frame, as with pandas' `transform`.
        """
        return self._on_groups((frame, *args), kwargs, keys, False)

    def transform(self, frame: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Like `by_group`, but one value for a group is given to each of its rows."""
        return self._on_groups((frame, *args), kwargs, keys, True)

    def _on_groups(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], keys: Any, broadcasts: bool
    ) -> Any:
        if self._is_python:
            message = "Groups have only the typed rules, so mode='python' cannot be kept for them."
            raise error(TypeError, f"{message} Write jit.udf(f), with no mode.", caller())
        keys = list(keys) if isinstance(keys, list | tuple) else [keys]
        if (
            not keys
            or not all(isinstance(key, str | int) for key in keys)
            or len({*keys}) < len(keys)
        ):
            others = [type(key).__name__ for key in keys if not isinstance(key, str | int)]
            given = f"a {others[0]}. Assign it to the frame first" if others else repr(keys)
            message = f"keys must be a column's name or a list of distinct ones, got {given}."
            raise error(TypeError, message, caller())
        return self._apply(args, kwargs, keys=keys, broadcasts=broadcasts)

    @user_facing
    def compile(self, /, *example_args: Any, arch: str | None = None, **keywords: Any) -> Compiled:
        """Compile for data like this. With `arch`, such as "sm_90", no GPU is needed."""
        from numbajit.dataframe import calls, execution, results

        settings, arguments = execution.first_launch(
            calls.UdfCall(self, example_args, keywords, results.CallOptions()), arch
        )
        return self._compile(settings, arguments, {}, arch)

    @user_facing
    def _apply(self, args: tuple[Any, ...], kwargs: dict[str, Any], **options: Any) -> Any:
        key = None if kwargs or "keys" in options else (*map(type, args), *options.items())
        if (warm := self._warm.get(key)) and (result := warm(args)) is not None:
            return result
        from numbajit.dataframe import answers, calls, execution, group_execution, results

        if self._is_python and calls.maps_categories(args, options):

            def on_values(values: Any) -> Any:
                given = options | {"expands": None, "gives_objects": True}
                return self._apply((values, *args[1:]), kwargs, **given)

            return answers.of_categories(args[0], on_values, options.get("skips_missing", False))
        if any(map(is_dasks, (*args, *kwargs.values()))):
            return importlib.import_module("numbajit.interop.dask.udf").lazily(
                self, args, kwargs, options
            )
        call = calls.UdfCall(self, args, kwargs, results.CallOptions(**options))
        return group_execution.run(call) if call.keys else execution.run(call, False, key)


# The function below calls what the user gave, as the user's own code would.
FOLLOWS_DIALECT = True


def _calling(function: Any) -> Any:
    def udf(*values: Any, **keywords: Any) -> Any:
        return function(*values, **keywords)

    return udf


@functools.lru_cache(maxsize=256)
def _udf_of(function: Any, mode: str | None) -> Udf:
    if isinstance(function, Udf) and mode in (None, function.mode):
        return function
    plain: Any = function.in_kernel() if isinstance(function, DeviceFunction) else function
    is_users = isinstance(plain, FunctionType) and plain.__module__ not in ("numpy", "pandas")
    return Udf(plain if is_users else _calling(function), mode or "typed")


class _Engine:
    """What pandas calls for `engine=jit.udf`."""

    @staticmethod
    def map(data: Any, func: Any, args: Any, kwargs: Any, decorator: Any, skip_na: bool) -> Any:
        if data.ndim != 1:
            raise error(TypeError, "engine=jit.udf maps a Series. Map each column.", caller())
        function = udf(func, mode=decorator._mode or "python")
        return function._apply(
            (data, *args), kwargs, skips_missing=skip_na, expands=None, has_one_source=True
        )

    @staticmethod
    def apply(data: Any, func: Any, args: Any, kwargs: Any, decorator: Any, axis: Any) -> Any:
        if axis not in (1, "columns"):
            message = "engine=jit.udf runs a function of each row. Pass axis=1."
            raise error(ValueError, message, caller())
        function = udf(func, mode=decorator._mode or "python")
        if hasattr(data, "columns"):
            return function._apply((data, *args), kwargs, has_one_source=True)
        frame = sys.modules["pandas"].DataFrame(data, dtype=data.dtype, copy=False)
        found = function._apply((frame, *args), kwargs, is_raw=True, has_one_source=True)
        return found.to_numpy() if found.ndim == 2 else found.array


class _Decorator:
    """Compile a function of single values, or of a row, for the columns of a dataframe.

    It takes pandas, pyarrow, Polars, cuDF and Dask data, and Arrow device arrays, and returns a
    column of the same kind. By default columns keep their dtypes, and nulls propagate. With
    `mode="python"`, the result is that of the library's own `apply`, `map` or `map_elements`.

    It is also an engine for pandas, in that mode: `df.apply(f, axis=1, engine=jit.udf)`.
    """

    __pandas_udf__ = _Engine

    def __init__(self, mode: str | None = None) -> None:
        self._mode = mode

    @overload
    def __call__(self, function: Callable[..., Any], /, *, mode: str | None = None) -> Udf: ...
    @overload
    def __call__(self, /, *, mode: str) -> _Decorator: ...
    def __call__(self, /, *function: Any, mode: str | None = None) -> Any:
        if mode not in (None, *_MODES):
            raise error(ValueError, f"mode must be 'typed' or 'python', got {mode!r}.", caller())
        if not function and mode:
            return _Decorator(mode)
        if len(function) != 1 or not callable(function[0]):
            given = ", ".join(type(each).__name__ for each in function) or "nothing"
            raise error(TypeError, f"udf takes a function, got {given}.", caller())
        is_hashable = isinstance(getattr(function[0], "__self__", function[0]), Hashable)
        return (_udf_of if is_hashable else _udf_of.__wrapped__)(function[0], mode or self._mode)

    @staticmethod
    @user_facing
    def to_device(data: Any) -> Any:
        """Copy a column or a frame to the current GPU, as an Arrow device array."""
        from numbajit.dataframe import device_arrays, libraries

        if (found := libraries.data_of(data)) is None:
            raise error(TypeError, f"Expected a column or a frame, got {type(data).__name__}.")
        if found.device != HOST:
            return data
        node = device_arrays.upload(found.whole(), devices.current_ordinal())
        return device_arrays.ArrowDeviceArray(node)

    def __repr__(self) -> str:
        return f"numbajit.udf(mode={self._mode!r})" if self._mode else "numbajit.udf"

    def __reduce__(self) -> Any:
        return (_Decorator, (self._mode,)) if self._mode else "udf"


udf = _Decorator()
"""Compile a function of single values, or of a row, for the columns of a dataframe."""
