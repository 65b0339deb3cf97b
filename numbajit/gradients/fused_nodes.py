"""What a fused node of PyTorch's autograd does in each call, forwards and backwards."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from numbajit.arrays.libraries import library_of
from numbajit.errors import error
from numbajit.gradients import levels
from numbajit.gradients.transforms import Transformed
from numbajit.gradients.walk import Pullback
from numbajit.tape import GIVEN, Action, Detour, Segment, Slots, replay

_is_recording = torch.is_grad_enabled
_is_batched = torch._C._functorch.is_legacy_batchedtensor


class _Warm(NamedTuple):
    """A path of a backward, the cotangents that are None on it, and a test of the other tensors."""

    root: Segment
    absent: list[bool]
    matches: Callable[..., bool]


class Backward(Transformed):
    """A traced function of the saved tensors, the saved numbers and the cotangents."""

    def __init__(self, name: str, pullback: Pullback) -> None:
        super().__init__(f"backward_{name}", _backward, pullback)
        self._saved_count = len(pullback.saved)
        self._warm: _Warm | None = None

    def gradients(self, saved: Any, numbers: Any, cotangents: Any) -> Any:
        """Most calls are like the last that was traced, and are spared the making of a key."""
        given = [each for each in cotangents if each is not None]
        if not given:
            return None
        if (warm := self._warm) and not _is_recording():
            root, absent, matches = warm
            if absent == [each is None for each in cotangents] and matches(*saved, *given):
                found = replay(root, dict(enumerate((*saved, *numbers, *given))))
                if type(found) is not Detour:  # a backward writes to no argument, so it can restart
                    return found
        if any(map(_is_batched, given)):
            return self._for_each(saved, numbers, cotangents)
        return self(*saved, *numbers, *cotangents)

    def _for_each(self, saved: Any, numbers: Any, cotangents: Any) -> Any:
        """For `is_grads_batched=True`, as in a vectorized Jacobian: a loop over the batch."""
        first = next(x for x in cotangents if x is not None and _is_batched(x))
        sizes = ((n, len(torch._remove_batch_dim(first, n, 0, 0))) for n in itertools.count(1))
        level, size = next(pair for pair in sizes if pair[1])
        batches = [
            x if x is None else torch._remove_batch_dim(x, level, size, 0) for x in cotangents
        ]
        rows = ([x if x is None else x[n] for x in batches] for n in range(size))
        columns = zip(*(self.gradients(saved, numbers, row) for row in rows), strict=True)
        return [
            None if x[0] is None else torch._add_batch_dim(torch.stack(x), 0, level)
            for x in columns
        ]

    def _trace(self, key: Any, tree: Any, detour: Detour, values: Slots) -> Any:
        args, _ = values[GIVEN]
        found = super()._trace(key, tree, detour, values)
        tensors = [each for each in args if isinstance(each, torch.Tensor)]
        reader = (library := library_of(tensors[0])) and library.reader()
        is_usual = len({*map(id, tensors)}) == len(tensors) and not _is_recording()
        if is_usual and key in self._trees and reader and reader.matcher:
            absent = [each is None for each in args[self._saved_count :]]
            self._warm = _Warm(self._trees[key].root, absent, reader.matcher(*tensors))
        return found


def _backward(observer: Any, pullback: Pullback, args: Any, kwargs: Any) -> Any:
    return observer.trace.perform(_pulled, (pullback,), args, {})


def _pulled(trace: Any, pullback: Pullback, given: Any, _: Any) -> Any:
    # Autograd's thread may have no context yet, and cuBLAS warns if it is the first to find that.
    if trace.anchor.is_cuda:
        torch.cuda.set_device(trace.anchor.device)
    return levels.pulled(trace, pullback, given, {})


class Stretch(NamedTuple):
    """The work of one node. Its other fields are slots."""

    actions: Sequence[Action]
    backward: Backward
    results: Sequence[int]
    saved: Sequence[int]
    numbers: Sequence[int]


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stretch: Stretch, values: Slots, *_: Any) -> tuple[Any, ...]:
        work, backward, results, saved, numbers = stretch
        for action in work:
            action(values)
        fetch = values.__getitem__
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*map(fetch, saved))
        ctx.rest = backward, [*map(fetch, numbers)]
        return (*map(fetch, results),)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        backward, numbers = ctx.rest
        try:
            saved = ctx.saved_tensors
        except RuntimeError as problem:
            problem.add_note(
                f"{backward.__name__} is one fused node. All its results share what it has saved, "
                "which may be any argument or result. Pass retain_graph=True to a first backward, "
                "and change only copies before the last."
            )
            raise
        found = backward.gradients(saved, numbers, cotangents)
        return (None, None, *found) if found else (None,) * len(ctx.needs_input_grad)


# The public `apply` first looks for torch.func's transforms, under which no kernel runs anyway.
_apply = super(torch.autograd.Function, Fused).apply


def recording(stretch: Stretch, inputs: Sequence[int], constants: Sequence[int]) -> Action:
    """`inputs` are the slots of the tensors that require a gradient, and `constants` the others."""

    def record(values: Slots) -> None:
        for slot in constants:
            if values[slot].requires_grad:
                message = "A tensor has begun to require a gradient in a way that jit cannot see."
                raise error(RuntimeError, f"{message} Set that before the call.")
        made = _apply(stretch, values, *map(values.__getitem__, inputs))
        values.update(zip(stretch.results, made))  # noqa: B905  (the keyword would take longer)

    return record
