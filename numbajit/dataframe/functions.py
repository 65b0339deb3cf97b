"""`udf`, and its engine for pandas. What needs NumPy is loaded at the first call."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import FunctionType
from typing import Any

from numbajit.arrays.libraries import is_dasks
from numbajit.arrays.view import HOST
from numbajit.artifact import Compiled
from numbajit.dataframe.kernel import UdfKernel
from numbajit.driver import devices
from numbajit.errors import caller, error, user_facing
from numbajit.primitives.base import DeviceFunction


class Udf(UdfKernel):
    """`f(column, ...)` or `f(frame, ...)`, with any further scalars. Other udfs can call it."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the function on each row of some columns or a frame, and give a column."""
        return self._apply(args, kwargs)

    def by_group(self, frame: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function on each group of rows, and give its results in the order of the keys.

        `keys` is a column's name, or a list of them.
        """
        keys = list(keys) if isinstance(keys, list | tuple) else [keys]
        if (
            not keys
            or not all(isinstance(key, str | int) for key in keys)
            or len({*keys}) < len(keys)
        ):
            message = f"keys must be a column's name or a list of distinct ones, got {keys!r}."
            raise error(TypeError, message, caller())
        return self._apply((frame, *args), kwargs, keys=keys)

    @user_facing
    def compile(self, /, *example_args: Any, arch: str | None = None, **keywords: Any) -> Compiled:
        """Compile for data like this. With `arch`, such as "sm_90", no GPU is needed."""
        from numbajit.dataframe import calls, execution

        settings, arguments = execution.first_launch(
            calls.UdfCall(self, example_args, keywords), arch
        )
        return self._compile(settings, arguments, {}, arch)

    @user_facing
    def _apply(self, args: tuple[Any, ...], kwargs: dict[str, Any], **options: Any) -> Any:
        from numbajit.dataframe import calls, execution

        if any(map(is_dasks, (*args, *kwargs.values()))):
            return importlib.import_module("numbajit.interop.dask.udf").lazily(
                self, args, kwargs, options
            )
        return execution.run(calls.UdfCall(self, args, kwargs, **options))


@functools.lru_cache(maxsize=256)
def _udf_of(function: Any) -> Udf:
    if isinstance(function, Udf):
        return function
    if isinstance(function, DeviceFunction | FunctionType):
        plain = function.in_kernel() if isinstance(function, DeviceFunction) else function
        return Udf(plain)  # type: ignore[arg-type]
    from numbajit.dataframe.language.dialect import DIALECT

    meant = DIALECT.function(function)
    return Udf(lambda *values: meant(*values))  # type: ignore[arg-type]


class _Engine:
    """What pandas calls for `engine=jit.udf`."""

    @staticmethod
    def map(data: Any, func: Any, args: Any, kwargs: Any, decorator: Any, skip_na: bool) -> Any:
        if data.ndim != 1:
            raise error(TypeError, "engine=jit.udf maps a Series. Map each column.", caller())
        return udf(func)._apply((data, *args), kwargs, skips_missing=skip_na)

    @staticmethod
    def apply(data: Any, func: Any, args: Any, kwargs: Any, decorator: Any, axis: Any) -> Any:
        if axis not in (1, "columns") or not hasattr(data, "columns"):
            message = "engine=jit.udf runs a function of each row. Pass axis=1, and not raw=True."
            raise error(ValueError, message, caller())
        return udf(func)(data, *args, **kwargs)


class _Decorator:
    """Compile a function of single values, or of a row, for the columns of a dataframe.

    It takes pandas, pyarrow, Polars, cuDF and Dask data, and Arrow device arrays, and returns a
    column of the same kind. It is also an engine for pandas: `df.apply(f, axis=1, engine=jit.udf)`.
    """

    __pandas_udf__ = _Engine

    def __call__(self, function: Callable[..., Any], /) -> Udf:
        if not callable(function):
            message = f"udf takes a function, got {type(function).__name__}."
            raise error(TypeError, message, caller())
        return _udf_of(function)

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
        return "numbajit.udf"

    def __reduce__(self) -> str:
        return "udf"


udf = _Decorator()
"""Compile a function of single values, or of a row, for the columns of a dataframe."""
