"""Numba's type for a scalar type such as `jit.float32`, which also converts masked values."""

from __future__ import annotations

import functools
from typing import Any

from numbajit.compiler.numba_bridge import boundary, cudf_masked, environment
from numbajit.compiler.numba_bridge.device_function import Dispatcher
from numbajit.compiler.numba_bridge.numba_cuda import (
    extending,
    models,
    templates,
    types,
)
from numbajit.dtypes import DType


class _MaskedClass(types.NumberClass):
    """A scalar class of our own, so that `np.float32(x)` keeps its meaning in other code."""

    def get_impl_key(self, sig: Any) -> Any:
        if any(map(cudf_masked.may_hold_null, sig.args)):
            return _conversion(self.instance_type).get_impl_key(sig)
        return types.NumberClass


extending.register_model(_MaskedClass)(models.OpaqueModel)


def _conversion(target: Any) -> Any:
    return _converter(target)._numba_type_


@functools.cache  # its type does not keep it alive
def _converter(target: Any) -> Dispatcher:
    dtype: Any = boundary.DTYPES[target]
    convert: Any = lambda value: dtype(value)  # noqa: E731
    return Dispatcher(convert)


@functools.cache
def _call_type(target: Any) -> Any:
    class Call(templates.AbstractTemplate):
        key = target

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            is_masked = any(map(cudf_masked.may_hold_null, arguments))
            callee = _conversion(target) if is_masked else types.NumberClass(target)
            return self.context.resolve_function_type(callee, arguments, keywords)

    return types.Function(Call)


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = _MaskedClass

    def resolve___call__(self, owner: Any) -> Any:
        return _call_type(owner.instance_type)


def scalar_class(dtype: DType) -> Any:
    if not cudf_masked.is_cudf_loaded():
        return types.NumberClass(boundary.element_type(dtype))
    environment.typing_context()  # which learns of `_Attributes`
    return _MaskedClass(boundary.element_type(dtype))
