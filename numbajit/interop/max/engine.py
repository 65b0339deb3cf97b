"""Compiles each program once in a process, and runs it. Only a run imports MAX."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

from numbajit.interop.max.program import MaxProgram
from numbajit.memo import remember

_MOST_MODELS = 256
# Each program's model, or why it has none.
_MODELS: dict[MaxProgram, Any] = {}
_LOCK = threading.Lock()
# The process in which MAX has started its threads.
_owner: int | None = None


class Declined(Exception):
    """MAX has no right answer to a call. The message goes on from "MAX"."""


def run(program: MaxProgram, inputs: Sequence[Any], name: str) -> list[Any]:
    """The program's outputs, as NumPy arrays in MAX's memory."""
    global _owner
    if (_owner := _owner or os.getpid()) != os.getpid():
        raise Declined("cannot run in a forked process")
    with _LOCK:
        if (model := _MODELS.get(program)) is None:
            remember(_MODELS, program, model := _compiled(program, name), _MOST_MODELS)
        if isinstance(model, str):
            raise Declined(model)
        try:
            buffers = map(_module("max.driver").Buffer.from_dlpack, _lowering().arguments(inputs))
            outputs = [each.to_numpy() for each in model.execute(*buffers)]
        except Exception as problem:  # MAX does not say which it raises
            raise Declined(f"failed to run a graph ({_brief(problem)})") from None
    if any(outputs[len(program.outputs) :]):
        raise Declined("would take a subnormal number for zero")
    return outputs


def _compiled(program: MaxProgram, name: str) -> Any:
    message = f"numbajit: compiling a graph of {name} with MAX, which can take minutes."
    print(message, file=sys.stderr, flush=True)
    try:
        return _session().load(_lowering().graph_of(program))
    except Exception as problem:
        return f"failed to compile a graph ({_brief(problem)})"


_module = functools.cache(importlib.import_module)


def _lowering() -> Any:
    return _module("numbajit.interop.max.lowering")


@functools.cache
def _session() -> Any:
    return _module("max.engine").InferenceSession(devices=[_module("max.driver").CPU()])


def _brief(problem: BaseException) -> str:
    text = " ".join(str(problem.__cause__ or problem).split())
    return f"{type(problem).__name__}: {text[:200]}"
