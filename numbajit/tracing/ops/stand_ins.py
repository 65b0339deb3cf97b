"""The operators, methods and protocols through which a function's body reaches its trace."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from numbajit import pytree
from numbajit.errors import caller, error
from numbajit.primitives.base import Primitive
from numbajit.primitives.casts import ScalarType
from numbajit.runtime.kernel import Kernel
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import (
    ArrayTracer,
    Held,
    NumberTracer,
    ObjectTracer,
    RaggedTracer,
    Traced,
)
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.maps import OPERATORS
from numbajit.tracing.ops import (
    dispatch,
    numpy_api,
    operations,
    own_kernels,
    shaping,
    subscripts,
    torch_api,
    writes,
)

_AS_A_NUMBER = "turns a value that depends on the arguments into a plain number. Keep it an array."


class _Protocols(Traced):
    __array_priority__ = 1000

    def _intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._trace.observer.futile:
            is_launch = isinstance(function, Kernel)
            return self._trace.plainly(
                function._call_in_full if is_launch else function, args, kwargs
            )
        if isinstance(function, Kernel | Primitive | ScalarType):
            return self._trace.perform(own_kernels.call, (function,), args, kwargs)
        self._trace.require_current()
        return self._trace.observer.call(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return dispatch.call_function(self._trace, function, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch.call_function(self._trace, function, args, kwargs)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        return dispatch.call_function(self._trace, kernel, args, kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        first = next(leaf for leaf in pytree.leaves((args, kwargs)) if isinstance(leaf, Traced))
        return dispatch.call_function(first._trace, function, tuple(args), kwargs or {})

    def __format__(self, spec: str) -> str:
        return self._trace.read("format", lambda value: format(value, spec), self)

    def __repr__(self) -> str:
        # Debuggers and tracebacks ask at any time.
        if self._trace.is_over or self._trace.depth or self._trace.is_running:
            return f"<a stand-in from {self._trace.name}>"
        return self._trace.read("repr", repr, self)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        self._refuse("pickled")

    def _refuse(self, what: str) -> NoReturn:
        self._trace.require_current()
        raise error(
            TypeError,
            f"While {self._trace.name} is traced, this value cannot be {what}. Do that "
            "outside the function, or use its own library's functions through their module.",
            caller(),
        )

    def _do(self, name: str, function: Any, fusing: Any, *others: Any) -> Any:
        return dispatch.call(self._trace, name, fusing, function, (self, *others), {})

    def _member(self, name: str, example: Any, methods: numpy_api.Spelling) -> Any:
        trace = self._trace
        if name.startswith("_"):
            raise AttributeError(name)
        trace.require_current()
        if not (
            hasattr(type(example), name) or (isinstance(self, Held) and hasattr(example, name))
        ):
            message = f"'{type(example).__name__}' object has no attribute '{name}'"
            raise error(AttributeError, message, caller())
        if not callable(getattr(type(example), name, None)):
            return dispatch.call(trace, name, None, attribute_getter(name), (self,), {})
        return BoundMethod(name, methods.get(name), _method_caller(name), (self,))


class BoundMethod:
    """A stand-in's method. `real` does the same on real values, given `leading` first."""

    __slots__ = ("_fusing", "leading", "name", "real")

    def __init__(self, name: str, fusing: Any, real: Any, leading: tuple[Any, ...]) -> None:
        self.name, self._fusing, self.real, self.leading = name, fusing, real, leading

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trace = self.leading[0]._trace
        return dispatch.call(trace, self.name, self._fusing, self.real, self.leading + args, kwargs)


# A live function matches operations by their functions, so each of these is made once.
attribute_getter = functools.cache(operator.attrgetter)


@functools.cache
def _method_caller(name: str) -> Callable[..., Any]:
    def call(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, name)(*args, **kwargs)

    vars(call)["is_method"] = True
    return call


@functools.cache
def _updater(name: str) -> Callable[..., Any]:
    return lambda array, index, /, *args, **kwargs: getattr(array.at[index], name)(*args, **kwargs)


@functools.cache
def _part_taker(name: str) -> Callable[..., Any]:
    return lambda trace, x: operations.part(trace, name, x)


def _last_two_swapped(trace: Trace, x: ArrayTracer) -> ArrayTracer:
    return shaping.swapped(trace, x, -1, -2)


def _requires_grad(trace: Trace, x: ArrayTracer) -> bool:
    is_outside = x._storage.is_given or x._storage.is_aliased
    if trace.memory.autograd.is_tracking() or trace.memory.autograd.is_tracked or is_outside:
        raise Unfusable
    return False


def _require_untracked(trace: Trace, x: ArrayTracer) -> None:
    """The `copy` module makes a new leaf of PyTorch's autograd."""
    if trace.memory.autograd.tracks(trace.array_node(x)):
        raise Unfusable


def _sharing_copy(trace: Trace, x: ArrayTracer) -> ArrayTracer:
    _require_untracked(trace, x)
    return torch_api.detached(trace, x)


def _copied(trace: Trace, x: ArrayTracer) -> ArrayTracer:
    _require_untracked(trace, x)
    return operations.converted(trace, x, x._dtype, x._layout.order)


class TracedNumber(NumberTracer, _Protocols):
    def __getattr__(self, name: str) -> Any:
        return self._member(name, None if name.startswith("_") else self._value, {})

    def __hash__(self) -> int:
        return self._trace.read("hash", hash, self)

    def __copy__(self, memo: Any = None) -> TracedNumber:
        return self

    __deepcopy__ = __copy__

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        value = self._trace.value_of("array", self)
        return np.asarray(value, *args)


class TracedObject(ObjectTracer, _Protocols):
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Any:
        return self._member(name, None if name.startswith("_") else self._value, {})

    def __getitem__(self, index: Any) -> Any:
        return self._do("getitem", operator.getitem, None, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._do("setitem", operator.setitem, None, index, value)

    def __len__(self) -> int:
        return self._trace.read("len", len, self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._do("iter", list, None))

    def __next__(self) -> Any:
        return self._do("next", next, None)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse("turned into a real array")


class TracedRagged(RaggedTracer, TracedObject):
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "ndim", "itemsize"):
            return getattr(self._value, name)
        spelling = torch_api if self._trace.dialect.module_name == "torch" else numpy_api
        return self._member(name, None if name.startswith("_") else self._value, spelling.METHODS)

    def __contains__(self, value: Any) -> bool:
        return self._do("in", operator.contains, None, value)

    def __copy__(self) -> Any:
        return self._do("copy", copy.copy, None)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self._do("copy", copy.deepcopy, None)


class TracedArray(ArrayTracer, _Protocols):
    def __hash__(self) -> int:
        """NumPy's scalars hash by value, and PyTorch's tensors by identity."""
        if self._is_scalar:
            return self._trace.read("hash", hash, self)
        if self._trace.dialect.module_name != "torch":
            hash(self._trace.anchor)  # the library's own error
        return object.__hash__(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        is_torch = self._trace.dialect.module_name == "torch"
        if name == "size" and not is_torch:
            return self._layout.size
        if name in ("device", "is_cuda", "layout"):
            self._trace.require_current()
            return getattr(self._trace.anchor, name)
        if name == "requires_grad" and is_torch and self._real is None:
            return self._do(name, attribute_getter(name), _requires_grad)
        if name in ("real", "imag") and (self._dtype.kind == "c" or not is_torch):
            return self._do(name, attribute_getter(name), _part_taker(name))
        if name == "data" and is_torch:
            return self._do(name, attribute_getter(name), torch_api.detached)
        if name == "at" and not self._trace.dialect.is_mutable:
            return _At(self, ())
        self._trace.require_current()
        spelling = torch_api if is_torch else numpy_api
        if self._is_scalar:
            return self._member(name, self._trace.example_of(self), spelling.METHODS)
        if self._trace.dialect.has_views or name not in spelling.METHODS:
            example = self._trace.anchor if self._real is None else self._real
            return self._member(name, example, spelling.METHODS)
        return self._member(name, np.empty(0), spelling.METHODS)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        elif name == "grad" and self._real is not None:
            self._do("setattr", setattr, None, name, value)
        elif name != "data" or not self._is_same_view(value):
            self._refuse(f"given a new .{name}")

    def _is_same_view(self, other: Any) -> bool:
        """It is at the end of `p.data -= step`."""
        is_array = isinstance(other, ArrayTracer)
        return is_array and self._trace.perform(_are_same_views, (), (other, self), {})

    @property
    def shape(self) -> Any:
        module = self._trace.dialect.module
        return module.Size(self._shape) if module.__name__ == "torch" else self._shape

    @property
    def dtype(self) -> Any:
        return self._trace.dialect.native(self._dtype)

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def itemsize(self) -> int:
        return self._dtype.itemsize

    @property
    def T(self) -> Any:
        return self._do("T", attribute_getter("T"), shaping.transposed)

    @property
    def mT(self) -> Any:
        return self._do("mT", attribute_getter("mT"), _last_two_swapped)

    def __len__(self) -> int:
        if not self._shape:
            raise error(TypeError, "An array without axes has no len().", caller())
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self._item, range(len(self)))

    def _item(self, number: int) -> Any:
        self._trace.require_current()
        self._trace.observer.count_turn(None)  # a builtin, such as `sum`, may be looping
        return self[number]

    def __getitem__(self, index: Any) -> Any:
        return self._do("getitem", operator.getitem, subscripts.get_item, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._do("setitem", operator.setitem, subscripts.set_item, index, value)

    def __contains__(self, value: Any) -> bool:
        return self._do("in", operator.contains, None, value)

    def __copy__(self) -> Any:
        if self._trace.dialect.module_name == "torch":  # a shallow copy shares the storage
            return self._do("copy", copy.copy, _sharing_copy)
        return self.__deepcopy__()

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self._do("copy", copy.deepcopy, _copied)

    def __array_namespace__(self, api_version: Any = None) -> Any:
        self._trace.require_current()
        return self._trace.dialect.module

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        if self._trace.observer.futile:
            return self._trace.plainly(np.asarray, (self, *args), kwargs)
        if not self._is_scalar:
            self._refuse("turned into a real array")
        self._trace.require_constant(self, _AS_A_NUMBER)
        return np.asarray(self._trace.value_of("array", self), *args)

    __cupy_get_ndarray__ = __array__


def _are_same_views(trace: Trace, pair: tuple[Any, ArrayTracer], _: Any) -> bool:
    x, y = pair
    return x._storage is y._storage and x._layout == y._layout


STAND_INS = TracedArray, TracedNumber, TracedObject, TracedRagged


class _At:
    """JAX's `x.at[index].set(value)` and the like."""

    def __init__(self, array: TracedArray, index: Any) -> None:
        self._array, self._index = array, index

    def __getitem__(self, index: Any) -> _At:
        return _At(self._array, index)

    def __getattr__(self, name: str) -> Any:
        return BoundMethod(name, None, _updater(name), (self._array, self._index))


def _operator(name: str, function: Callable[..., Any], is_reflected: bool = False) -> Any:
    def fusing(trace: Trace, *operands: Any) -> Any:
        return numpy_api.operated(trace, name, *operands)

    can_fuse = name in operations.COMMON_UFUNCS

    def method(self: Traced, *others: Any) -> Any:
        operands = (*others, self) if is_reflected else (self, *others)
        return dispatch.call(
            self._trace, name, fusing if can_fuse else None, function, operands, {}
        )

    return method


def _in_place(name: str, plain: Any, function: Callable[..., Any]) -> Any:
    def fusing(trace: Trace, x: ArrayTracer, y: Any) -> Any:
        writes.require_apart(trace, x, [y])
        return writes.into(trace, x, lambda: numpy_api.operated(trace, name, x, y))

    def method(self: TracedArray, other: Any) -> Any:
        if self._is_scalar or not self._trace.dialect.is_mutable:
            return plain(self, other)
        return self._do(f"{name} in place", function, fusing if name != "matmul" else None, other)

    return method


def _reader(function: Callable[[Any], Any]) -> Any:
    def read(self: Traced) -> Any:
        if function in (float, complex):
            self._trace.require_constant(self, _AS_A_NUMBER)
        return self._trace.read(function.__name__, function, self)

    return read


_function: Any
for _name, _function in {
    **OPERATORS,
    "absolute": operator.abs,
    "matmul": operator.matmul,
}.items():
    _short = _function.__name__.rstrip("_")
    setattr(_Protocols, f"__{_short}__", _method := _operator(_name, _function))
    if _changing := getattr(operator, f"i{_short}", None):
        setattr(_Protocols, f"__r{_short}__", _operator(_name, _function, is_reflected=True))
        for _kind in (TracedArray, TracedRagged):
            setattr(_kind, f"__i{_short}__", _in_place(_name, _method, _changing))
        setattr(TracedObject, f"__i{_short}__", _operator(f"{_name} in place", _changing))
for _function in (divmod, round, math.floor, math.ceil, math.trunc):
    setattr(
        _Protocols, f"__{_function.__name__}__", _operator(f"{_function.__name__}()", _function)
    )
_Protocols.__rdivmod__ = _operator("divmod()", divmod, is_reflected=True)  # type: ignore[attr-defined]
for _function in (bool, int, float, complex, str, operator.index):
    setattr(_Protocols, f"__{_function.__name__}__", _reader(_function))
