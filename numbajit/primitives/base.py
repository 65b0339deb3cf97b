"""What stubs and device functions are made of. Nothing here imports Numba until Numba asks."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Annotated, Any, Generic, ParamSpec, TypeAlias, TypeVar

from numbajit.errors import Error, caller, error

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

# The `@overload` definitions of each function. The cache reads this, so it lives outside Numba.
OVERLOADS: dict[Any, tuple[FunctionType, ...]] = {}
# Each is called with every new kind of `DeviceFunction`.
SUBCLASS_OBSERVERS: list[Callable[[type], None]] = []


def numba_type(value: Any) -> Any:
    """The Numba type of a stub or device function, after loading the language."""
    return importlib.import_module("numbajit.language").numba_type(value)


class StandIn:
    """What a function that `jit` is tracing holds in place of an array or a number."""

    def _intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Trace a call of one of our functions."""
        raise NotImplementedError


def stand_in_among(values: tuple[Any, ...]) -> StandIn | None:
    for value in values:
        found = stand_in_among(value) if isinstance(value, tuple) else value
        if isinstance(found, StandIn):
            return found
    return None


def _is_recorded(value: Any) -> bool:
    """Whether it is a tensor whose gradient NumPy would drop."""
    torch = sys.modules.get("torch") if getattr(value, "requires_grad", False) else None
    return bool(torch and torch.is_grad_enabled())


def call_on_host(function: Any, body: Callable[..., R], args: Any, kwargs: Any) -> R:
    """Call one of our functions, whose Python `body` takes numbers and what NumPy can read."""
    if (stand_in := stand_in_among(args)) is not None:
        return stand_in._intercept(function, args, kwargs)
    try:
        if any(map(_is_recorded, args)) and FunctionType not in map(type, args):
            raise error(TypeError, f"{function!r} has no derivative for these tensors.", caller())
        return body(*args, **kwargs)
    except (TypeError, RuntimeError) as problem:  # the second, for a tensor that requires grad
        packages = {type(value).__module__.partition(".")[0] for value in args}
        is_foreign = not packages.isdisjoint(("torch", "cupy", "jax", "jaxlib"))
        if not is_foreign or FunctionType in map(type, args):  # a loop's body must not run twice
            raise
        calls = importlib.import_module("numbajit.interop.primitive_calls")
        return calls.retried(function, args, kwargs, problem)


_COPIED = tuple(name for name in functools.WRAPPER_ASSIGNMENTS if name != "__doc__")


def only_in_kernels(kind: type[Exception], what: str) -> Error:
    message = (
        f"{what} works only inside a kernel. Decorate the function with @jit.rawkernel or "
        "@cuda.jit, and launch it as f[grid, block](...)."
    )
    return error(kind, message, caller())


class Primitive(Generic[P, R]):
    """A function of the kernel language."""

    __name__: str
    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R], works_on_host: bool) -> None:
        functools.update_wrapper(self, function, _COPIED)
        self.works_on_host = works_on_host

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        """The docstring with the signature, which `help()` finds only for a real function."""
        function = self.__wrapped__
        return f"{self.__name__}{inspect.signature(function)}\n\n{inspect.getdoc(function) or ''}"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if not self.works_on_host:
            raise only_in_kernels(RuntimeError, f"{self.__name__}()")
        return call_on_host(self, self.__wrapped__, args, kwargs)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in ("x", "y", "z"):
                raise only_in_kernels(AttributeError, f"{self.__name__}.{name}")
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return f"numbajit.{self.__name__}"

    def __reduce__(self) -> str:
        return self.__name__

    @property
    def _numba_type_(self) -> Any:
        return numba_type(self)


# Editors cannot show the parameters of a `Primitive[P, R]`, so they are told that the function is
# unchanged. Only mypy, for which this name is true, learns what it really becomes.
MYPY = False
if MYPY:

    def in_kernel(function: Callable[P, R]) -> Primitive[P, R]: ...
    def anywhere(function: Callable[P, R]) -> Primitive[P, R]: ...

else:

    def in_kernel(function: F) -> F:
        """Declare a primitive that has a meaning only inside a kernel."""
        return Primitive(function, works_on_host=False)

    def anywhere(function: F) -> F:
        """Declare a primitive whose Python body serves outside kernels."""
        return Primitive(function, works_on_host=True)


class DeviceFunction:
    """A decorated Python function that kernels can call."""

    __name__: str
    __qualname__: str
    # Whether it is a `jit` function, whose call on the host means a call of `py_func`.
    _is_traced = False

    def __init__(self, function: FunctionType) -> None:
        if not isinstance(function, FunctionType):
            message = f"Expected a Python function to decorate, got {type(function).__name__}."
            raise error(TypeError, message, caller())
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self.py_func = function

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for observe in SUBCLASS_OBSERVERS:
            observe(cls)

    def in_kernel(self) -> FunctionType | None:
        """What a call from a kernel runs, or None if kernels cannot call this."""
        return self.py_func

    def _decorator_arguments(self) -> tuple[Any, ...]:
        """What the constructor takes after the function."""
        return ()

    def __repr__(self) -> str:
        return f"<numbajit {type(self).__name__} {self.__qualname__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle by name if another process can import the function, and otherwise by value."""
        if is_importable(self):
            return self.__qualname__
        pickling = importlib.import_module("numbajit.primitives.pickling")
        return pickling.loads, (pickling.dumps(self),)

    @property
    def _numba_type_(self) -> Any:
        return numba_type(self)


def is_importable(function: DeviceFunction) -> bool:
    module = function.__module__
    # A module that was put together at run time has no spec.
    is_a_file = module != "__main__" and getattr(sys.modules.get(module), "__spec__", None)
    return bool(is_a_file) and find_by_name(module, function.__qualname__) is function


def find_by_name(module: str, qualname: str) -> Any:
    """An object in a module that is already imported, or None."""
    found = sys.modules.get(module)
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return found


if TYPE_CHECKING:
    import typing_extensions

    _Fixed = typing_extensions.TypeVar("_Fixed", default=Any)
    Constexpr: TypeAlias = Annotated[_Fixed, "fixed at compile time"]
    """Annotates a parameter whose value is fixed at compile time: bare, or as `Constexpr[int]`."""
else:

    class Constexpr:
        """Annotates a parameter whose value is fixed at compile time.

        The value may be a number, a tuple, a dtype, None or a function. It can size an array, and
        a branch that it rules out is never compiled. Each new value compiles a new kernel.
        """

        def __class_getitem__(cls, _item: object) -> type:
            return cls


@anywhere
def const_expr(x: T) -> T:
    """Return `x`, which must be known at compile time."""
    return x


def unchanged(x: Any) -> Any:
    return x


def bind(
    name: str, signature: inspect.Signature, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> inspect.BoundArguments:
    try:
        return signature.bind(*arguments, **keywords)
    except TypeError as problem:
        message = f"{name}({', '.join(signature.parameters)}): {problem}."
        raise error(TypeError, message) from None
