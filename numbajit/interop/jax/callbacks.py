"""A launch as one of XLA's custom calls, which lends it every buffer and, on a GPU, its stream."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.experimental.buffer_callback import buffer_callback

from numbajit import backends
from numbajit.arrays.dlpack import capsule_pointer
from numbajit.arrays.view import HOST
from numbajit.cache.guards import all_hold
from numbajit.errors import error
from numbajit.memo import remember
from numbajit.request import constant_key
from numbajit.runtime import generated, launches
from numbajit.runtime.generated import Prepared, Runner
from numbajit.runtime.kernel import Kernel
from numbajit.runtime.operands import Operands
from numbajit.runtime.plan import ALIGNMENT, Batch, buffers_in

_MOST_CALLBACKS = 256


def callback_for(
    kernel: Kernel, settings: Any, operands: Operands, batch: Batch | None, aliased: tuple[int, ...]
) -> Callback:
    """Outside `jax.jit`, JAX compiles each new callback, so they are kept with their kernel."""
    known = vars(kernel).setdefault("_jax_callbacks", {})
    slots = {buffer.slot for buffer in buffers_in(operands.described)}
    numbers = tuple(None if slot in slots else x for slot, x in enumerate(operands.values))
    device = operands.arrays[0][2].device
    key = settings, operands.described, batch, aliased, device
    found: Callback | None = known.get((key, constant_key(numbers)))
    if found is None or not all_hold(found.guards):
        found = Callback(kernel, numbers, *key)
        remember(known, (key, constant_key(numbers)), found, _MOST_CALLBACKS)
    return found


class Callback:
    """A function of JAX's arrays. It returns those that are `aliased`, and then the results."""

    def __init__(
        self,
        kernel: Kernel,
        numbers: tuple[Any, ...],
        settings: Any,
        operands: tuple[Any, ...],
        batch: Batch | None,
        aliased: tuple[int, ...],
        device: int,
    ) -> None:
        """`numbers` has each slot's value, or None for an array's."""
        self._name, self._numbers, self._aliased = kernel.__name__, numbers, aliased
        self._array_slots = [slot for slot, number in enumerate(numbers) if number is None]
        self._prepare = functools.partial(
            kernel._prepare, settings, operands, len(numbers), False, {}, batch=batch
        )
        self._is_on_gpu, backend = device != HOST, backends.for_device(device)
        prepared = self._prepare(backend)
        self._plan = plan = prepared.plan
        self.guards, self.returns_tuple = prepared.guards, plan.returns_tuple
        self._runners = {device: self._runner(prepared, device)}
        leading = batch.shape if batch else ()
        self._made = [b._replace(shape=leading + b.shape) for b, _ in plan.results] + plan.scratch
        self._made_slots = [buffer.slot for buffer in self._made]
        load = functools.partial(kernel._programs.load, backend=backend)
        artifacts = (launches.specialise(step, kernel._request, load)[0][0] for step in plan.steps)
        # XLA may replay it from a CUDA graph, with no Python, unless the launch must wait.
        self._can_replay = not any(each.faults or each.cooperative for each in artifacts)

    def _runner(self, prepared: Prepared, device: int) -> Runner:
        """It allocates nothing, and like all of `jax.jit` it does not look at globals again."""
        plan = prepared.plan
        if (plan.results, plan.scratch) != (self._plan.results, self._plan.scratch):
            raise error(RuntimeError, f"{self._name} needs JAX's GPUs to be all of one model.")
        given = plan.given + len(plan.results) + len(plan.scratch)
        plan = dataclasses.replace(plan, given=given, results=[], scratch=[])
        backend = backends.for_device(device)
        return generated.runner(prepared._replace(plan=plan, guards=[]), backend, (), device)

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        types = [arrays[number] for number in self._aliased]
        types += [jax.ShapeDtypeStruct(each.shape, each.dtype.to_numpy()) for each in self._made]
        call = buffer_callback(
            self._launch,
            types,
            input_output_aliases={number: place for place, number in enumerate(self._aliased)},
            command_buffer_compatible=self._can_replay,
        )
        return list(call(*arrays)[: len(types) - len(self._plan.scratch)])

    def _launch(self, context: Any, outputs: list[Any], *inputs: Any) -> None:
        values = [*self._numbers, *self._made_slots]
        buffers = *inputs, *outputs[len(self._aliased) :]
        for slot, buffer in zip(self._array_slots + self._made_slots, buffers, strict=True):
            capsule = buffer.__dlpack__()
            address = ctypes.c_size_t.from_address(capsule_pointer(capsule, b"dltensor")).value
            if address % ALIGNMENT and all(buffer.shape):
                raise error(RuntimeError, f"XLA gave {self._name} a buffer that is not aligned.")
            values[slot] = address
        device = inputs[0].__dlpack_device__()[1] if self._is_on_gpu else HOST
        if (run := self._runners.get(device)) is None:
            prepared = self._prepare(backends.for_device(device))
            run = self._runners[device] = self._runner(prepared, device)
        run(context.stream if self._is_on_gpu else 0, (), *values)
