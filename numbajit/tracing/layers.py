"""A traced `nn.Module` is a module too, so that it can be a child, be saved and change modes."""

from __future__ import annotations

import copy
import types
from collections.abc import Callable
from typing import Any


def traced_layer(layer: Any, traced: Any, jit: Callable[[Any], Any]) -> Any:
    """An object of a subclass that shares the layer's attributes, and whose call is `traced`."""
    kind = type(layer)

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.__dict__ is layer.__dict__:
            return traced(*args, **kwargs)
        return kind.__call__(self, *args, **kwargs)  # a slice or a replica has the class too

    def original(self: Any) -> Any:
        if self.__dict__ is layer.__dict__:
            return layer
        plain = object.__new__(kind)
        plain.__dict__.update(self.__dict__)
        return plain

    # Our tracer and torch.compile's both follow the layer's own call.
    vars(call).update(_untraced=kind.__call__, _torchdynamo_inline=kind.__call__)
    members = {
        "__module__": kind.__module__,
        "__call__": call,
        "__reduce_ex__": lambda self, protocol: (jit, (original(self),)),
        "__copy__": lambda self: jit(copy.copy(original(self))),
        "py_func": property(original),
        "explain": getattr(kind, "explain", None) or staticmethod(traced.explain),
    }
    made: Any = object.__new__(
        types.new_class(kind.__name__, (kind,), None, lambda own: own.update(members))
    )
    object.__setattr__(made, "__dict__", layer.__dict__)
    return made
