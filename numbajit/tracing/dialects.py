"""What differs between the array libraries. Each is asked for its result types, on tiny arrays."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbajit import dtypes
from numbajit.arrays import view_of
from numbajit.arrays.pytorch import is_transforming
from numbajit.arrays.strided import (
    BROADCAST,
    INDEX,
    TRANSPOSE,
    Shape,
    StridedLayout,
    ViewOp,
    as_slices,
)
from numbajit.arrays.view import Library, View
from numbajit.dtypes import DType
from numbajit.memo import remember
from numbajit.request import constant_key

_MOST_REMEMBERED = 1024
_RESULTS: dict[Any, Kind] = {}


class Unfusable(Exception):
    """The library must run an operation itself. If the call is wrong, it raises the error."""


class Kind(NamedTuple):
    """All of an array that a result's type depends on."""

    dtype: DType
    has_axes: bool = True
    # JAX's: it promotes like a Python number.
    is_weak: bool = False


class Float8Rules(NamedTuple):
    """How a cast to an 8-bit float differs from a kernel's. It depends on the library's version."""

    # The greatest result, if larger numbers and infinities give that and do not overflow.
    ceiling: float | None
    rounds_through_float32: bool


@functools.cache
def _float8_rules(is_torch: bool, native: Any) -> Float8Rules:
    # The last two lie just above a tie of each format, and on it in float32.
    numbers = [1e9, 1.0625 + 1e-12, 1.125 + 1e-12]
    with _asking():
        if is_torch:
            torch = sys.modules["torch"]
            cast = torch.tensor(numbers, dtype=torch.float64, device="cpu").to(native).double()
        else:
            cast = np.array(numbers).astype(native).astype("float64")
        large, *near = cast.tolist()
    return Float8Rules(large if np.isfinite(large) else None, near in ([1, 1.125], [1, 1]))


class Detach(ViewOp):
    """A view that moves no element, and that PyTorch's autograd does not see through."""


class NoGradView(Detach):
    """A view that was taken under `no_grad`. It requires a gradient, but passes none on."""


def ranked_strides(layout: StridedLayout) -> Shape:
    """Strides in the same order as a layout's, for an array with at most 2 along each axis."""
    ranks = sorted({abs(stride) for stride in layout.strides} - {0})
    return tuple(stride and 2 ** ranks.index(abs(stride)) for stride in layout.strides)


class Dialect:
    """NumPy's rules, which also serve for libraries that have no functions of their own."""

    module_name = "numpy"
    # Whether kernels promote as it does, so that operands need no casts.
    promotes_as_kernels_do = True
    is_mutable = True
    # Whether a result without axes is a number, and not an array.
    has_scalars = False
    has_views = False
    # Whether a reduction's result keeps the order that the axes have in memory.
    reduces_in_order = True
    has_autograd = False

    def __init__(self, library: Library) -> None:
        self.library = library

    @property
    def module(self) -> Any:
        return sys.modules[self.module_name]

    def native(self, dtype: DType) -> Any:
        return dtype.to_numpy()

    def dtype(self, given: Any) -> DType:
        """The meaning of a `dtype=` argument."""
        with _asking():
            return dtypes.resolve(np.dtype(given))

    def _sample(self, kind: Kind) -> Any:
        return np.ones((1,) * kind.has_axes, self.native(kind.dtype))

    def _function(self, name: str) -> Any:
        return getattr(np, name)

    def _run(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        return function(*(self._sample(x) if isinstance(x, Kind) else x for x in operands))

    def result(self, function: Any, operands: Sequence[Any], dtype: DType | None = None) -> Kind:
        """What a function, or NumPy's name for one, gives for some `Kind`s and numbers."""
        key = self.library, self.state(), function, constant_key(tuple(operands)), dtype
        if (kind := _RESULTS.get(key)) is None:
            with _asking():
                found = self._function(function) if isinstance(function, str) else function
                options = {"dtype": self.native(dtype)} if dtype else {}
                sample = self._run(lambda *samples: found(*samples, **options), operands)
                kind = Kind(dtypes.resolve(sample.dtype), True, getattr(sample, "weak_type", False))
            remember(_RESULTS, key, kind, _MOST_REMEMBERED)
        return kind

    def order(self, layouts: Sequence[StridedLayout]) -> Shape | None:
        """The order in memory of the axes of an elementwise result, or None for C order."""
        steps = tuple(map(ranked_strides, layouts))
        long = [[stride for stride in each if stride] for each in steps]
        if all(each == sorted(each, reverse=True) for each in long):
            return None
        shape = tuple(min(extent, 2) for extent in layouts[0].shape)
        return StridedLayout.of(shape, self._result_strides(shape, steps)).order

    @staticmethod
    @functools.lru_cache(maxsize=_MOST_REMEMBERED)
    def _result_strides(shape: Shape, strides: tuple[Shape, ...]) -> Shape:
        memory = np.zeros(len(shape) << len(shape), "uint8")
        samples = [np.lib.stride_tricks.as_strided(memory, shape, each) for each in strides]
        return np.nditer([*samples, None], ["zerosize_ok"]).operands[-1].strides

    def copy_order(self, layout: StridedLayout) -> Shape | None:
        """The order in memory of the axes of a copy that keeps the layout."""
        return layout.order

    def state(self) -> Any:
        """The library's settings that change results."""
        return None

    def borrows(self, array: Any) -> bool:
        """Whether its memory belongs to something that is no array, such as a mapped file."""
        while (base := getattr(array, "base", None)) is not None:
            if type(array := base) is not self.module.ndarray:
                return True
        return False

    def weakened(self, array: Any) -> Any:
        """The same array, promoting like a Python number."""
        return array

    def example(self, dtype: DType, ndim: int, anchor: Any) -> Any:
        """A small array, where `anchor` is."""
        found = self.view_of(anchor, "It")
        assert found is not None
        allocate = self.library.allocator(dtype, (1,) * ndim, range(ndim), found[1].device)
        return self.library.finish(allocate())

    def forbids_fusion(self) -> bool:
        """Whether a setting changes results' types, or turns an invalid value into an error."""
        return False

    def records_gradients(self) -> bool:
        """Whether the library's own autograd is recording."""
        return False

    def is_tracked(self, array: Any) -> bool:
        """Whether that autograd follows an array whenever it records."""
        return False

    def refuses_writes(self, array: Any) -> bool:
        """Whether the library would raise at a write to an array that is not read-only."""
        return False

    def view_of(self, array: Any, subject: str) -> tuple[Library, View] | None:
        return view_of(array, subject)

    def casts_like_numpy(self, source: DType, target: DType) -> bool:
        return True

    def float8_rules(self, dtype: DType) -> Float8Rules:
        return _float8_rules(self.module_name == "torch", self.native(dtype))

    def computes_in(self, dtype: DType) -> DType:
        return dtype

    def can_store(self, source: DType, target: DType) -> bool:
        return dtypes.can_cast_same_kind(source, target)

    def viewer(self, view: ViewOp) -> Callable[[Any], Any]:
        """A function that takes this view of one of the library's arrays."""
        if view.kind == INDEX:
            return operator.itemgetter((*as_slices(view.argument), ...))
        if view.kind == BROADCAST:
            return lambda array: self.module.broadcast_to(array, view.argument)
        method = "transpose" if view.kind == TRANSPOSE else "reshape"
        return operator.methodcaller(method, view.argument)

    def copy(self, array: Any) -> Any:
        return array.copy("K")


class _NumPy(Dialect):
    has_scalars = has_views = True

    _seen: tuple[Any, Any, bool] = None, None, False

    def state(self) -> bool:
        """Whether an overflow or an invalid value may raise, as it would not in a kernel."""
        # np.geterr() alone takes a tenth as long as a replay, and this changes whenever that does.
        token = np._core.umath._extobj_contextvar.get()
        last_token, last_filters, found = self._seen
        if token is not last_token or warnings.filters != last_filters:
            modes, filters = {*np.geterr().values()}, list(warnings.filters)
            raising = (kind for action, _, kind, *_ in filters if action == "error")
            warning_raises = any(issubclass(RuntimeWarning, kind) for kind in raising)
            found = not modes <= {"ignore", "warn"} or ("warn" in modes and warning_raises)
            self._seen = token, filters, found
        return found

    forbids_fusion = state


class _CuPy(Dialect):
    module_name = "cupy"
    has_views = True
    reduces_in_order = False

    def order(self, layouts: Sequence[StridedLayout]) -> Shape | None:
        return None


class _PyTorch(Dialect):
    module_name = "torch"
    promotes_as_kernels_do = reduces_in_order = False
    has_views = has_autograd = True
    _NAMES = {  # noqa: RUF012
        "power": "pow",
        "invert": "bitwise_not",
        "equal": "eq",
        "rint": "round",
        "left_shift": "bitwise_left_shift",
        "right_shift": "bitwise_right_shift",
        "conjugate": "conj_physical",
    }

    def native(self, dtype: DType) -> Any:
        return getattr(self.module, dtype.name)

    def dtype(self, given: Any) -> DType:
        with _asking():
            return dtypes.resolve(self.module.empty(0, dtype=given, device="cpu").dtype)

    def _sample(self, kind: Kind) -> Any:
        return self.module.ones((1,) * kind.has_axes, dtype=self.native(kind.dtype), device="cpu")

    def _function(self, name: str) -> Any:
        return getattr(self.module, self._NAMES.get(name, name))

    @staticmethod
    @functools.lru_cache(maxsize=_MOST_REMEMBERED)
    def _result_strides(shape: Shape, strides: tuple[Shape, ...]) -> Shape:
        torch = sys.modules["torch"]
        memory = torch.zeros(len(shape) << len(shape), dtype=torch.float32, device="cpu")
        function = (torch.neg, torch.add, torch.addcmul)[len(strides) - 1]
        return function(*(memory.as_strided(shape, each) for each in strides)).stride()

    def copy_order(self, layout: StridedLayout) -> Shape | None:
        return self.order([layout])

    def state(self) -> Any:
        torch = self.module
        # A default device is a mode, and asking for it is slow.
        device = torch._C._is_torch_function_mode_enabled() and torch.get_default_device()
        autocasts = torch._C._is_any_autocast_enabled() and [
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
            for kind in ("cpu", "cuda")
        ]
        return torch.get_default_dtype(), device, is_transforming(), *(autocasts or ())

    def borrows(self, array: Any) -> bool:
        return not array.untyped_storage().resizable()

    def records_gradients(self) -> bool:
        return self.module.is_grad_enabled()

    def is_tracked(self, array: Any) -> bool:
        return getattr(array, "requires_grad", False) is True

    def refuses_writes(self, array: Any) -> bool:
        torch = self.module
        is_inference = torch.is_tensor(array) and array.is_inference()
        return is_inference and not torch.is_inference_mode_enabled()

    def view_of(self, array: Any, subject: str) -> tuple[Library, View] | None:
        """A trace, unlike a kernel, may read a tensor that requires a gradient."""
        with self.module.no_grad():
            return view_of(array, subject)

    def computes_in(self, dtype: DType) -> DType:
        return dtypes.float32 if dtype.is_half else dtype

    def can_store(self, source: DType, target: DType) -> bool:
        return bool(self.module.can_cast(self.native(source), self.native(target)))

    def viewer(self, view: ViewOp) -> Callable[[Any], Any]:
        if isinstance(view, NoGradView):
            return self._viewed_under_no_grad
        if isinstance(view, Detach):
            return operator.methodcaller("detach")
        if view.kind == TRANSPOSE:
            return operator.methodcaller("permute", view.argument)
        return super().viewer(view)

    def _viewed_under_no_grad(self, array: Any) -> Any:
        if not self.records_gradients():
            return array
        with self.module.no_grad():
            return array.view_as(array)

    def copy(self, array: Any) -> Any:
        copy = array.clone()
        if array.is_leaf and array.grad is not None:
            copy.grad = array.grad.clone()
        return copy


class _Jax(Dialect):
    module_name = "jax.numpy"
    promotes_as_kernels_do = is_mutable = False
    has_views = True

    def dtype(self, given: Any) -> DType:
        with _asking():
            return dtypes.resolve(sys.modules["jax"].dtypes.canonicalize_dtype(given))

    def _function(self, name: str) -> Any:
        return getattr(self.module, name)

    def _run(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        jax = sys.modules["jax"]
        samples = [
            jax.ShapeDtypeStruct((1,) * x.has_axes, self.native(x.dtype), weak_type=x.is_weak)
            for x in operands
            if isinstance(x, Kind)
        ]

        def with_numbers(*arrays: Any) -> Any:
            rest = iter(arrays)
            return function(*(next(rest) if isinstance(x, Kind) else x for x in operands))

        return jax.eval_shape(with_numbers, *samples)

    def weakened(self, array: Any) -> Any:
        # No public function sets this flag.
        return sys.modules["jax._src.lax.lax"]._convert_element_type(array, array.dtype, True)

    def state(self) -> Any:
        config = sys.modules["jax"].config
        return config.jax_enable_x64, config.jax_numpy_dtype_promotion, self.forbids_fusion()

    def forbids_fusion(self) -> bool:
        config = sys.modules["jax"].config
        checks_values = config.jax_debug_nans or config.jax_debug_infs
        return checks_values or config.jax_numpy_rank_promotion != "allow"

    def casts_like_numpy(self, source: DType, target: DType) -> bool:
        # It saturates at the ends of every integer type.
        return source.kind != "f" or not target.is_integer or target in (dtypes.int32, dtypes.int64)

    def copy(self, array: Any) -> Any:
        return array


@contextlib.contextmanager
def _asking() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception:  # each library has errors of its own
        raise Unfusable from None


def dialect_of(library: Library) -> Dialect:
    known = {"NumPy": _NumPy, "CuPy": _CuPy, "PyTorch": _PyTorch, "JAX": _Jax}
    return known.get(library.name, Dialect)(library)
