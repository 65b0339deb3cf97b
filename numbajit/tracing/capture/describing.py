"""Which values are arrays or numbers that vary between calls, and what a path depends on."""

from __future__ import annotations

import contextlib
import itertools
import re
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from numbajit import dtypes
from numbajit.arrays import view_of
from numbajit.arrays.libraries import is_jax_tracer, library_of
from numbajit.arrays.pytorch import is_recorded, is_transformed
from numbajit.arrays.strided import StridedLayout, ranges_overlap
from numbajit.arrays.view import Library, View
from numbajit.cache.origins import package_of
from numbajit.errors import Error, for_user
from numbajit.primitives.base import StandIn
from numbajit.pytree import Describers
from numbajit.runtime.generated import PythonSource

LIBRARIES = frozenset(
    {"numpy", "cupy", "cupyx", "torch", "jax", "jaxlib", "scipy", "math", "cmath"}
)


def is_random(function: Any) -> bool:
    """Whether a library's function or class draws from a generator, seeds one, or makes one."""
    owner = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or type(owner).__module__
    name = str(getattr(function, "__name__", ""))
    is_named_so = re.search(r"\.(random|distributions)|seed$|\.Generator$", f"{module}.{name}")
    return bool(is_named_so) and str(module).partition(".")[0] in LIBRARIES


def is_opaque(value: Any) -> bool:
    """Whether it is a library's object that holds data or state, but is no array of numbers."""
    kind = type(value)
    if kind.__name__ == "PRNGKeyArray":
        return True
    is_plain = callable(value) or hasattr(kind, "__enter__") or isinstance(value, tuple)
    is_plain |= kind.__name__ in ("finfo", "iinfo") or str(kind.__module__).startswith("torch.nn.")
    by_identity: tuple[Any, ...] = None, object.__hash__
    return (
        package_of(kind) in LIBRARIES
        and kind.__hash__ in by_identity
        and not (is_plain or is_array(value) or dtypes.find(value) or isinstance(value, ModuleType))
    )


def is_number(value: Any) -> bool:
    """Bools do not count, so that `flag is True` keeps its meaning."""
    if type(value) in (int, float, complex):
        return True
    is_numpys = isinstance(value, getattr(sys.modules.get("numpy"), "generic", ()))
    return is_numpys and dtypes.find(value.dtype) not in (None, dtypes.bool_)


def is_array_class(kind: type) -> bool:
    return hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__")


def is_array(value: Any) -> bool:
    if isinstance(value, type | StandIn) or type(value).__name__ == "PRNGKeyArray":
        return False
    kind = type(value)
    # Asking the object itself would run a `__getattr__` of the user's.
    if hasattr(kind, "__getattr__") and not is_array_class(kind):
        return False
    return library_of(value) is not None


def is_layer(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _is_jax_tracing() -> bool:
    """While it is, operations give tracers even for concrete arrays."""
    return not sys.modules["jax._src.core"].trace_state_clean()


def _is_beyond_kernels(array: Any) -> bool:
    """Whether only its library can work on it: a sparse tensor, one under `torch.func` or
    with a tangent, or an array of text or times."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if numpy and type(array) in (numpy.ndarray, numpy.memmap):
        return not dtypes.find(array.dtype)
    if not (torch and type(array) in (torch.Tensor, torch.nn.Parameter)):
        return False
    if is_transformed(array):
        return True
    return array.layout is not torch.strided or array.is_nested or not dtypes.find(array.dtype)


def has_own_rules(array: Any) -> bool:
    """Whether its class or dtype changes what its library's operations do, as `np.matrix` does."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(array, torch.Tensor):
        return type(array) not in (torch.Tensor, torch.nn.Parameter) or _is_beyond_kernels(array)
    if numpy and isinstance(array, numpy.ndarray):
        return type(array) not in (numpy.ndarray, numpy.memmap) or _is_beyond_kernels(array)
    return isinstance(array, getattr(sys.modules.get("jax"), "Array", ())) and (
        is_jax_tracer(array) or _is_jax_tracing()
    )


def defers_to_subclass(arrays: Sequence[Any]) -> bool:
    """Whether a call must run undecorated. What no kernel could take is refused all the same."""
    if any(map(_is_beyond_kernels, arrays)):
        return True
    special = list(filter(has_own_rules, arrays))
    try:
        for array in itertools.filterfalse(is_jax_tracer, special):
            _view(array, any_dtype=True)
    except Error as problem:
        raise for_user(problem) from None
    return bool(special)


def _describer_for(value: Any) -> Callable[[Any], Any] | None:
    if is_number(value) or isinstance(value, StandIn) or is_opaque(value) or is_jax_tracer(value):
        return type
    if not is_array(value) or (library := library_of(value)) is None:
        return None
    if reader := library.reader():
        source = PythonSource(**reader.names, kind=type(value))
        parts = [part.format("a") for part in reader.key]
        # With and without no_grad, the same arguments may meet parameters in different ways.
        if library.name == "PyTorch":
            parts += ["records_gradients()"]
        source.lines = [
            f"try: return kind, {', '.join(parts)}",
            "except RuntimeError: return kind",  # a sparse or nested tensor has no strides
        ]
        return source.define("describe", ["a"])
    if library.name == "JAX":
        return lambda x: (x.dtype, x.shape, x.weak_type, x.sharding, _is_jax_tracing())
    return lambda array: (type(array), *_view(array)[1:6])


def _view(array: Any, any_dtype: bool = False) -> View:
    with sys.modules["torch"].no_grad() if is_recorded([array]) else contextlib.nullcontext():
        found = view_of(array, "An argument", any_dtype=any_dtype)
    assert found is not None
    return found[1]


def _matcher_for(arrays: Sequence[Any]) -> Callable[..., bool] | None:
    library = library_of(arrays[0]) if is_array(arrays[0]) else None
    reader = library and library.reader()
    samples = [*dict(zip(map(type, arrays), arrays, strict=True)).values()]
    is_plain = (is_array(x) and library_of(x) is library and not has_own_rules(x) for x in samples)
    if not (reader and reader.matcher and all(is_plain)):
        return None
    try:
        for array in arrays:
            _view(array)
    except Error:
        return None
    return reader.matcher(*arrays)


DESCRIBERS = Describers(_describer_for, _matcher_for)


def overlap_test(library: Library, views: dict[int, View]) -> Callable[[dict[int, Any]], bool]:
    """A function that tells whether any of the arrays in some slots share a range of memory."""
    reader, spans = library.reader(), []
    source = PythonSource(view=_view, overlap=ranges_overlap)
    pointer = reader.pointer if reader else "view({0}).pointer"
    for slot, view in views.items():
        if all(view.shape):
            extent = StridedLayout(view.shape, view.strides).byte_range(view.dtype.itemsize)
            first, end = map(source.name, extent)
            start = pointer.format(f"values[{source.name(slot)}]")
            spans.append(f"((start := {start}) + {first}, start + {end})")
    source.lines = [f"return overlap([{', '.join(spans)}])"]
    return source.define("test", ["values"])


def varies(value: Any) -> bool:
    """Whether an argument goes into a slot, rather than into the key of a path."""
    return is_number(value) or is_array(value) or is_opaque(value)


def repeats(found: list[Any]) -> tuple[int, ...]:
    """If some array is given twice: where each value first occurs."""
    firsts: dict[int, int] = {}
    places = (n if is_number(x) else firsts.setdefault(id(x), n) for n, x in enumerate(found))
    return () if (pattern := tuple(places)) == tuple(range(len(found))) else pattern
