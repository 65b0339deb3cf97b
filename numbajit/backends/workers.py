"""The threads that share a launch on the CPU. They start at the first launch that is worth it."""

from __future__ import annotations

import ctypes
import os
import threading
from pathlib import Path
from typing import Any

from llvmlite import binding

from numbajit import config, host

# `%Pool` in `workers.ll`.
_POOL_WORDS = 37
_CONDITION_OFFSET = 128
_ATTRIBUTE_WORDS = 16
# A kernel's shared and local memory lie on the stack, and some systems' default is far too small.
_STACK_BYTES = 8 << 20
_SHARE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)


def _compiled() -> tuple[Any, Any]:
    context = binding.create_context()
    module = binding.parse_assembly(Path(__file__).with_suffix(".ll").read_text(), context)
    machine = host.new_target_machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    builder = binding.JITLibraryBuilder().add_object_img(machine.emit_object(module))
    builder.add_current_process().export_symbol("serve").export_symbol("share")
    jit = host.new_linker()
    return jit, builder.link(jit, "workers")


class _Pool:
    def __init__(self) -> None:
        self._jit, self._library = _compiled()
        self.state = (ctypes.c_int64 * _POOL_WORDS)()
        self.share = _SHARE(self._library["share"])
        # The threads never end, so their code and state must outlive the interpreter.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        libc, attributes = ctypes.CDLL(None), (ctypes.c_int64 * _ATTRIBUTE_WORDS)()
        libc.pthread_mutex_init(self.state, None)
        libc.pthread_cond_init(ctypes.byref(self.state, _CONDITION_OFFSET), None)
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_STACK_BYTES))
        serve = ctypes.c_void_p(self._library["serve"])
        for _ in range(config.cpu_threads() - 1):
            # A thread that cannot start only leaves more blocks to the others.
            libc.pthread_create(ctypes.byref(ctypes.c_void_p()), attributes, serve, self.state)
        libc.pthread_attr_destroy(attributes)


class _Workers:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._pool: _Pool | None = None
        self._in_use = threading.Lock()

    def finish(self, entry: int, parameters: bytes, record: int) -> bool:
        """Run a launch's remaining blocks on every core, unless another launch has them."""
        if self._in_use.locked():
            return False
        with self._in_use:
            self._pool = pool = self._pool or _Pool()
            pool.share(pool.state, entry, parameters, record)
        return True


WORKERS = _Workers()
os.register_at_fork(after_in_child=WORKERS.forget)
