"""Finds what a call writes and returns, from fake tensors. It compiles, but launches nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from numbajit import pytree
from numbajit.arrays.libraries import library_of
from numbajit.arrays.view import HOST, Library, View, element_type
from numbajit.cache.guards import Guard
from numbajit.errors import Error, error, for_user
from numbajit.kernels.mapped import MappedKernel
from numbajit.kernels.reduction import Reduction, reduced_axes
from numbajit.kernels.scan import Scan
from numbajit.primitives.base import StandIn
from numbajit.runtime.kernel import Kernel
from numbajit.runtime.plan import buffers_in
from numbajit.tuning.autotuned import Autotuned

# What is planned for a length that depends on the data.
_UNKNOWN_LENGTH = 64


@dataclass
class NewTensor:
    dtype: torch.dtype
    device: torch.device
    # Its extents may be symbols.
    shape: Sequence[Any]
    # Its axes, from the slowest in memory to the fastest.
    order: tuple[int, ...]


@dataclass
class CallEffects:
    # The numbers of the leaves that a call writes.
    written: set[int] = field(default_factory=set)
    # Its result, with a `NewTensor` for each that it allocates.
    returned: Any = None
    # On the names that its kernels read.
    guards: list[Guard] = field(default_factory=list)

    @property
    def new(self) -> list[NewTensor]:
        return [leaf for leaf in pytree.leaves(self.returned) if isinstance(leaf, NewTensor)]


class _Examples(Library):
    name = "PyTorch"
    keeps_layout = True

    def view(self, array: _Example) -> View:
        device = array.fake.device
        if array.fake.layout is not torch.strided or device.type not in ("cpu", "cuda"):
            raise error(TypeError, "must be a dense tensor on the CPU or a CUDA device.")
        where = HOST if device.type == "cpu" else device.index
        return View(0, element_type(array.dtype), (*array.shape,), array.stride(), where)

    def allocator(self, *described: Any) -> Callable[[], Any]:
        return lambda: None


class _Example(torch.Tensor, StandIn):
    """A tensor without data, which has the sizes that a fake one's symbols have in this call."""

    _numbajit_library = _Examples()
    __torch_function__ = torch._C._disabled_torch_function_impl
    fake: torch.Tensor
    number: int
    effects: CallEffects

    def _intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(tuned := getattr(function, "__self__", None), Autotuned):
            launch, _, given, named = args  # the op's first call does the timing
            given, named = tuned._filled(tuned._configs[0], given, named)
            return launch(*given, **named)
        if not isinstance(function, Kernel):
            raise error(TypeError, f"torch.compile cannot call {function.__name__} from here.")
        settings, _, arguments = args
        try:
            return _planned(function, settings, function._bind(settings, arguments, {}))
        except Error as problem:
            raise for_user(problem) from None


class _Hint:
    """The value that a symbol has in this call."""

    symbol: Any


class _IntegerHint(int, _Hint): ...


class _RealHint(float, _Hint): ...


def _plain(number: Any) -> Any:
    if isinstance(number, _Hint):
        return _plain(number.symbol)
    if not isinstance(number, torch.SymInt | torch.SymFloat):
        return number
    hint = _UNKNOWN_LENGTH if number.node.hint is None else number.node.hint
    return int(hint) if isinstance(number, torch.SymInt) else float(hint)


def _specialized(value: Any) -> Any:
    """Have `torch.compile` guard on the values of the symbols in a pytree."""

    def guarded(leaf: Any) -> Any:
        if not isinstance(leaf, _Hint):
            return leaf
        return int(leaf.symbol) if isinstance(leaf, int) else float(leaf.symbol)

    return pytree.mapped(guarded, value)


def _example(number: int, leaf: Any, effects: CallEffects) -> Any:
    if isinstance(leaf, torch.SymInt | torch.SymFloat):
        hint = (_IntegerHint if isinstance(leaf, torch.SymInt) else _RealHint)(_plain(leaf))
        hint.symbol = leaf
        return hint
    if not isinstance(leaf, torch.Tensor):
        return leaf
    shape, strides = ([*map(_plain, each)] for each in (leaf.shape, leaf.stride()))
    empty = torch.empty_strided(shape, strides, dtype=leaf.dtype, device="meta")
    example = empty.as_subclass(_Example)
    example.fake, example.number, example.effects = leaf, number, effects
    return example


def _planned(kernel: Kernel, settings: Any, given: tuple[Any, ...]) -> Any:
    for position in kernel._fixed:
        _specialized(given[position : position + 1])
    plain = pytree.mapped(_plain, given)
    operands = kernel._operands(settings, plain)
    validated = kernel._validated(pytree.mapped(_plain, settings))
    libraries = tuple(map(library_of, operands.given))
    situation: Any = validated, operands.described, operands.device(), libraries, operands.values
    _, prepared = kernel._new_runner(*situation)
    for example, buffer in zip(operands.given, buffers_in(operands.described), strict=True):
        if buffer.slot in prepared.written:
            example.effects.written.add(example.number)
    operands.given[0].effects.guards += prepared.guards
    if not (results := prepared.plan.results):
        return None
    assert isinstance(kernel, MappedKernel)
    shape = _result_shape(kernel, settings, given)
    device = operands.given[0].fake.device
    made = [NewTensor(getattr(torch, x.dtype.name), device, shape, order) for x, order in results]
    return tuple(made) if prepared.plan.returns_tuple else made[0]


def _result_shape(kernel: MappedKernel, settings: Any, inputs: tuple[Any, ...]) -> Sequence[Any]:
    raws = [each.raw for each in kernel._signature.inputs] if kernel._signature else []
    tensors = [x for n, x in enumerate(inputs) if isinstance(x, _Example) and not any(raws[n:][:1])]
    shape = torch.broadcast_shapes(*(example.fake.shape for example in tensors))
    if isinstance(kernel, Scan):
        return [math.prod(shape)] if settings[1] is None else shape
    if isinstance(kernel, Reduction):
        _, axis, keepdims = kernel._validated(_specialized(settings))
        reduced = reduced_axes(axis, len(shape))
        kept = [axis for axis in range(len(shape)) if keepdims or axis not in reduced]
        return [1 if axis in reduced else shape[axis] for axis in kept]
    if settings[1] is None:
        return shape
    return [getattr(extent, "symbol", extent) for extent in pytree.leaves(settings[1])]


def dry_run(function: Callable[..., Any], leaves: Sequence[Any]) -> CallEffects:
    effects = CallEffects()
    with _disable_current_modes():
        returned = function(*(_example(number, x, effects) for number, x in enumerate(leaves)))
    effects.returned = pytree.mapped(lambda x: x.fake if isinstance(x, _Example) else x, returned)
    return effects
