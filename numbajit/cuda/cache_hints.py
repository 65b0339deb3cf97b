"""Loads and stores that tell a GPU how to cache. On the CPU they are plain ones."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.primitives.atomics import atomic_cas
from numbajit.primitives.casts import cast
from numbajit.primitives.external import inline_ptx
from numbajit.primitives.internal import compile_time


def _element(array: Any, index: Any) -> Any:
    """A view that holds only `array[index]`."""
    return array[(*index, None) if isinstance(index, tuple) else (index, None)]


def _plain_load(element: Any) -> Any:
    return element[0]


def _atomic_load(element: Any) -> Any:
    """The checker lets this meet other threads' atomics."""
    return atomic_cas(element, 0, 0, 0)


def _plain_store(element: Any, value: Any) -> None:
    element[0] = value


@compile_time
def _instruction(name: str, dtype: DType) -> Any:
    """None for the types that have no register of their own, which are accessed plainly."""
    if dtype.kind not in "iuf" or dtype.itemsize < 2 or dtype is dtypes.bfloat16:
        return None
    if name.startswith("st"):
        text = f"{name}.b{dtype.bits} [$1], $2"
        return inline_ptx(text, f"void({dtype}*, {dtype})", cpu=_plain_store)
    is_volatile = name == "ld.volatile"
    signature = f"{dtype}({'' if is_volatile else 'const '}{dtype}*)"
    stand_in = _atomic_load if is_volatile else _plain_load
    return inline_ptx(f"{name}.b{dtype.bits} $0, [$1]", signature, cpu=stand_in)


def _load(name: str, array: Any, index: Any) -> Any:
    instruction = _instruction(name, array.dtype)
    return array[index] if instruction is None else instruction(_element(array, index))


def _store(name: str, array: Any, index: Any, value: Any) -> None:
    instruction = _instruction(name, array.dtype) or _plain_store
    instruction(_element(array, index), cast(value, array.dtype))


def load_volatile(array: Any, index: Any) -> Any:
    """What `array[index]` is now, while other threads update it with atomics."""
    return _load("ld.volatile", array, index)


def ldca(array: Any, i: Any) -> Any:
    """`array[i]`, cached at all levels."""
    return _load("ld.ca", array, i)


def ldcg(array: Any, i: Any) -> Any:
    """`array[i]`, cached in L2 only."""
    return _load("ld.cg", array, i)


def ldcs(array: Any, i: Any) -> Any:
    """`array[i]`, which is likely to be read once."""
    return _load("ld.cs", array, i)


def ldlu(array: Any, i: Any) -> Any:
    """`array[i]`, which is read for the last time."""
    return _load("ld.lu", array, i)


def ldcv(array: Any, i: Any) -> Any:
    """`array[i]`, fetched again even if it is cached."""
    return _load("ld.cv", array, i)


def stcg(array: Any, i: Any, value: Any) -> None:
    """`array[i] = value`, cached in L2 only."""
    _store("st.cg", array, i, value)


def stcs(array: Any, i: Any, value: Any) -> None:
    """`array[i] = value`, which is likely to be read once."""
    _store("st.cs", array, i, value)


def stwb(array: Any, i: Any, value: Any) -> None:
    """`array[i] = value`, written back later."""
    _store("st.wb", array, i, value)


def stwt(array: Any, i: Any, value: Any) -> None:
    """`array[i] = value`, written through to memory."""
    _store("st.wt", array, i, value)
