"""Tells Dynamo what to trace in place of our methods, and to keep out of all else.

Importing this module does that, and the package imports it as soon as Dynamo is there. An eager
call pays nothing, as the methods themselves stay as they are. PyTorch documents no way to replace a
Python method or to skip a package, so this module alone uses Dynamo's own marks for both.
"""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import sys
from types import FunctionType
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo import trace_rules
from torch._dynamo.types import FrameAction, FrameExecStrategy

from numbajit.gradients.transforms import CustomFunction
from numbajit.interop.torch import shims
from numbajit.interop.torch.backend import compile_graph
from numbajit.interop.torch.launch_op import call_kernel
from numbajit.kernels.grids import GridKernel
from numbajit.kernels.module import Module
from numbajit.primitives.base import SUBCLASS_OBSERVERS, DeviceFunction, Primitive
from numbajit.primitives.casts import ScalarType
from numbajit.runtime.kernel import Kernel
from numbajit.tracing.function import TracedFunction
from numbajit.tuning.autotuned import Autotuned

_WITH_CALLEES = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
# By their names, as their packages may not be loaded. These return arrays that are no tensors.
_OUTSIDE_GRAPHS = {"CUDAUFunc", "CUDAGUFunc", "Udf", "DeviceOnly"}


def _skip_packages() -> None:
    """Dynamo neither inlines the functions of these files, nor compiles their frames."""
    here = os.path.dirname(__file__)
    root = os.path.dirname(os.path.dirname(here))
    folders = root, os.path.dirname(here), here
    paths = {os.path.join(folder, name) for folder in folders for name in os.listdir(folder)}
    trace_rules.SKIP_DIRS += [*sorted(paths - {*folders, shims.__file__}), "<numbajit"]
    for package in ("numba", "llvmlite", "numba_cuda"):
        if importlib.util.find_spec(package):
            trace_rules.add(package)


def _hide_frames(kind: type) -> None:
    """After a graph break, Dynamo also leaves alone all that a class's methods call."""
    for member in vars(kind).values():
        if isinstance(member, FunctionType):
            set_code_exec_strategy(member.__code__, _WITH_CALLEES)


def _replace(kind: Any, name: str, shim: Any) -> None:
    if isinstance(method := vars(kind).get(name), FunctionType):
        vars(method)["_torchdynamo_inline"] = shim


def _adopt(kind: Any) -> None:
    _hide_frames(kind)
    if issubclass(kind, Kernel) and kind.__name__ not in _OUTSIDE_GRAPHS:
        _replace(kind, "__call__", shims.bind if kind.__name__ == "CuteKernel" else shims.launch)
        _replace(kind, "forall", shims.forall)
        if issubclass(kind, GridKernel):
            _replace(kind, "__getitem__", shims.subscript)
    if kind.__name__ == "CuteKernel":
        _replace(sys.modules["numbajit.cute.tensors"], "from_dlpack", shims.from_dlpack)
    for subclass in type.__subclasses__(kind):
        _adopt(subclass)


_skip_packages()
torch.compiler.allow_in_graph(call_kernel)
_adopt(DeviceFunction)
SUBCLASS_OBSERVERS.append(_adopt)
_replace(TracedFunction, "__call__", shims.call_undecorated)
_replace(TracedFunction, "__get__", shims.bind_undecorated)
_replace(Kernel, "_dispatch", shims.launch_kept)
_replace(Module, "kernel", shims.module_kernel)
_replace(CustomFunction, "__call__", shims.call_custom)
_hide_frames(CustomFunction)
_replace(Autotuned, "__call__", shims.call_autotuned)
_replace(Autotuned, "__getitem__", shims.subscript)
_replace(Primitive, "__call__", shims.call_primitive)
_replace(ScalarType, "__call__", shims.convert)
for _kind in (DeviceFunction, Module, Primitive, ScalarType):
    _hide_frames(_kind)
    _kind._name_in_graphs = shims._name_in_graphs  # type: ignore[union-attr]
# A source tree that is not installed has no entry point.
if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="numbajit"):
    torch._dynamo.register_backend(compile_graph, name="numbajit")
