"""`autotune`, and how its kernel is called."""

from __future__ import annotations

import importlib
import inspect
import itertools
import math
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from numbajit.artifact import Compiled
from numbajit.driver.streams import handle_of
from numbajit.errors import caller, error
from numbajit.kernels.grids import GridKernel
from numbajit.memo import remember
from numbajit.primitives.base import DeviceFunction, stand_in_among
from numbajit.primitives.records import Record, fields_of
from numbajit.request import constant_key
from numbajit.runtime.kernel import Kernel

Config = dict[str, Any]
# Launches the kernel on all its arguments.
Launch = Callable[..., Any]

_MOST_KEYS = 2048
_MOST_CONFIGS = 1024


def _shapes(value: Any) -> Any:
    """Equal for two arguments only if they would get the same winner. It is on the warm path."""
    if (kind := type(value)) is tuple or kind is list:
        return tuple(map(_shapes, value))
    if issubclass(kind, tuple | Record):
        return kind, *map(_shapes, fields_of(value) if isinstance(value, Record) else value)
    if (dtype := getattr(value, "dtype", None)) is None:
        return kind
    return kind, dtype, getattr(value, "shape", None), getattr(value, "is_cuda", None)


class Autotuned(DeviceFunction):
    """Called like its `kernel`, without the tuned parameters.

    `best_config` holds their values in the last call. A size of a launch may be a function, which
    gets a dict of all the arguments by name.
    """

    def __init__(
        self, function: types.FunctionType, kernel: Any, choices: dict[str, tuple[Any, ...]]
    ) -> None:
        super().__init__(function)
        self.kernel, self._choices = kernel, choices
        self.best_config: Config | None = None
        self._signature = inspect.signature(function, follow_wrapped=False)
        self._parameters = list(self._signature.parameters.values())
        fixed = {self._parameters[position].name: position for position in sorted(kernel._fixed)}
        if unknown := [name for name in choices if name not in fixed]:
            message = (
                f"{self.__name__} has no Constexpr parameter named {unknown[0]}. Annotate it, as "
                f"in `{unknown[0]}: jit.Constexpr`."
            )
            raise error(TypeError, message, caller())
        self._tuned = [(at, self._parameters[at]) for name, at in fixed.items() if name in choices]
        self._others = {name: at for name, at in fixed.items() if name not in choices}
        combinations = itertools.product(*choices.values())
        self._configs = [dict(zip(choices, values, strict=True)) for values in combinations]
        self._winners: dict[Any, Config] = {}
        # By the key on disk, which is one for many shapes.
        self._buckets: dict[Any, Config] = {}
        self._is_cutes = type(kernel).__module__.startswith("numbajit.cute.")

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return self.kernel, self._choices

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self.kernel, GridKernel):
            return self._call_as_cupy(*args, **kwargs)
        if self._is_cutes and type(self.kernel).__name__ == "CuteKernel":
            return TunedLaunch(self, args, kwargs)
        return self._run(self.kernel, kwargs.get("stream"), args, kwargs)

    def __getitem__(self, sizes: Any) -> Callable[..., None]:
        kernel = self.kernel
        if not isinstance(kernel, GridKernel) or type(sizes) is not tuple:
            return kernel[sizes]

        def launch(*args: Any, **kwargs: Any) -> None:
            kernel[self._computed(sizes, args, kwargs)](*args, **kwargs)

        stream = sizes[2] if len(sizes) > 2 else None
        return lambda *args, **kwargs: self._run(launch, stream, args, kwargs)

    def compile(self, /, *example_args: Any, arch: str | None = None, **keywords: Any) -> Compiled:
        """Compile with `best_config`, or before any call with each parameter's first value."""
        args, keywords = self._filled(self.best_config or self._configs[0], example_args, keywords)
        return self.kernel.compile(*args, arch=arch, **keywords)

    def in_kernel(self) -> None:
        return None

    def _call_as_cupy(
        self,
        grid: Any = None,
        block: Any = None,
        args: Any = None,
        shared_mem: Any = 0,
        stream: Any = None,
        *too_many: Any,
        **unknown: Any,
    ) -> None:
        if too_many or unknown or not isinstance(args, tuple | list):
            raise self.kernel._usage()
        self[grid, block, stream, shared_mem](*args)

    def _computed(self, sizes: Iterable[Any], args: Any, kwargs: Any) -> tuple[Any, ...]:
        if not any(map(callable, sizes := tuple(sizes))):
            return sizes
        named = {p.name: p.default for p in self._parameters if p.default is not p.empty}
        named.update(zip(self._signature.parameters, args, strict=False), **kwargs)
        return tuple(size(named) if callable(size) else size for size in sizes)

    def _filled(self, config: Config, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
        """The arguments with the tuned ones, by position where they can be, as that is quicker."""
        args, kwargs = list(args), dict(kwargs)
        for position, parameter in self._tuned:
            if parameter.name in kwargs:
                message = (
                    f"autotune chooses {parameter.name}. To give it yourself, call "
                    f"{self.__name__}.kernel."
                )
                raise error(TypeError, message, caller())
            for skipped in self._parameters[len(args) : position]:
                if skipped.default is skipped.empty or skipped.name in kwargs:
                    break
                args.append(skipped.default)
            if position <= len(args) and parameter.kind is not parameter.KEYWORD_ONLY:
                args.insert(position, config[parameter.name])
            else:
                kwargs[parameter.name] = config[parameter.name]
        return args, kwargs

    def _constants(self, args: Any, kwargs: Any) -> tuple[Any, ...]:
        """The values of the `Constexpr` parameters that the caller gives."""
        args, kwargs = self._filled(self._configs[0], args, kwargs)
        others = self._others.items()
        return tuple(args[at] if at < len(args) else kwargs.get(name) for name, at in others)

    def _without_layouts(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arrays in place of cute's tensors."""
        if sys.modules["numbajit.cute.recording"].RECORDING.get():
            message = f"A @cute.jit function cannot time {self.__name__}. Autotune that function."
            raise error(TypeError, message, caller())
        split = sys.modules["numbajit.cute.specialization"].split
        return tuple(split(value)[1] for value in values)

    def _run(self, launch: Launch, stream: Any, args: Any, kwargs: Any) -> Any:
        constants = self._constants(args, kwargs) if self._others else ()
        data = (*args, *kwargs.values())
        if self._is_cutes:
            data = self._without_layouts(data)
        key = _shapes(data), constants and constant_key(constants)
        if (config := self._winners.get(key)) is None:
            if (stand_in := stand_in_among(data)) is not None:
                return stand_in._intercept(self._run, (launch, stream, args, kwargs), {})

            self._filled(self._configs[0], args, kwargs)  # a bad call is no failed trial

            def trial(config: Config) -> Any:
                filled, named = self._filled(config, args, kwargs)
                return launch(*filled, **named)

            winners = importlib.import_module("numbajit.tuning.winners")
            call = winners.TunedCall(self.kernel, trial, data, constants, handle_of(stream))
            config = winners.find(call, self._configs, self._buckets)
            remember(self._winners, key, config, _MOST_KEYS)
        self.best_config = config
        args, kwargs = self._filled(config, args, kwargs)
        return launch(*args, **kwargs)


class TunedLaunch:
    """A `cute.kernel` with its arguments."""

    def __init__(self, tuned: Autotuned, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._tuned, self._args, self._kwargs = tuned, args, kwargs

    def launch(self, *sizes: Any, **options: Any) -> None:
        tuned = self._tuned

        def launch(*args: Any, **kwargs: Any) -> None:
            named = zip(options, tuned._computed(options.values(), args, kwargs), strict=True)
            given = tuned._computed(sizes, args, kwargs)
            tuned.kernel(*args, **kwargs).launch(*given, **dict(named))

        stream = sizes[3] if len(sizes) > 3 else options.get("stream")
        tuned._run(launch, stream, self._args, self._kwargs)


def autotune(**choices: Iterable[Any]) -> Callable[[Any], Autotuned]:
    """Choose the values of a kernel's `Constexpr` parameters, from these lists, by timing them.

    It goes above the kernel's own decorator, and calls leave those parameters out. Every
    combination is tried once for each device, dtypes and bucket of shapes, and the winner is kept
    on disk. What the trials write is undone, and their results must agree.
    """
    lists = {}
    for name, values in choices.items():
        if not (isinstance(values, list | tuple | range) and values):
            message = f"autotune needs a list of values for {name}, got {values!r}."
            raise error(TypeError, message, caller())
        lists[name] = tuple(values)
    if not 0 < (count := math.prod(map(len, lists.values())) if lists else 0) <= _MOST_CONFIGS:
        message = (
            f"autotune takes 1 to {_MOST_CONFIGS} combinations, as in autotune(block=[128, 256]), "
            f"and got {count}."
        )
        raise error(ValueError, message, caller())

    def decorate(kernel: Any) -> Autotuned:
        if not isinstance(kernel, Kernel):
            message = (
                f"autotune needs a kernel, got {type(kernel).__name__}. Put it above a decorator "
                "such as @jit.kernel."
            )
            raise error(TypeError, message, caller())
        return Autotuned(kernel.py_func, kernel, lists)

    return decorate
