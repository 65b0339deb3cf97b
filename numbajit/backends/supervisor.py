"""Loads `supervisor.ll`, through which the CPU's kernels run, and starts its worker threads."""

from __future__ import annotations

import ctypes
import os
import threading
from pathlib import Path
from typing import Any

from llvmlite import binding

from numbajit import config, host
from numbajit.backends.printing import vprintf

# How far `Supervisor.launch` runs a grid.
UNTIL_DONE, ONE_BATCH = 0, 1
# `%Pool` in `workers.ll`.
_POOL_WORDS = 35
_CONDITION_OFFSET = 128
_ATTRIBUTE_WORDS = 16
# A kernel's shared and local memory lie on the stack, and some systems' default is far too small.
_STACK_BYTES = 8 << 20


def _object_code() -> bytes:
    files = (Path(__file__).with_name(name) for name in ("supervisor.ll", "workers.ll"))
    module = binding.parse_assembly("".join(map(Path.read_text, files)), binding.create_context())
    # Every process compiles this, so it must be quick to.
    machine = host.new_target_machine(opt=0)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return machine.emit_object(module)


class Supervisor:
    def __init__(self, linker: Any) -> None:
        builder = binding.JITLibraryBuilder().add_object_img(_object_code()).add_current_process()
        for name in (
            "launch",
            "serve",
            "sequence",
            "part_key",
            "printer",
            *host.SUPERVISOR_SYMBOLS,
        ):
            builder.export_symbol(name)
        self._linker, self._library = linker, builder.link(linker, "supervisor")
        # The workers never end, so their code must outlive the interpreter.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._libc = ctypes.CDLL(None)
        self._libc.pthread_key_create(ctypes.c_void_p(self._library["part_key"]), None)
        ctypes.c_void_p.from_address(self._library["printer"]).value = id(vprintf)
        # It takes an entry point, packed parameters, a launch record, how far to run, and a pool or
        # None. It raises what a signal handler does, and returns true if memory ran out.
        self.launch = ctypes.PYFUNCTYPE(ctypes.c_int)(self._library["launch"])
        self.launch.argtypes = None  # type: ignore[assignment]
        self.sequence_entry = ctypes.c_void_p(self._library["sequence"])
        self._pool: Any = None
        self._in_use = threading.Lock()
        os.register_at_fork(after_in_child=self._forget_workers)

    def offer_to(self, builder: Any) -> None:
        for name in host.SUPERVISOR_SYMBOLS:
            builder.import_symbol(name, self._library[name])

    def share(self, *call: Any) -> int:
        """Run a launch's remaining blocks on every core, or if those are taken, one batch here."""
        if self._in_use.locked():
            return self.launch(*call, ONE_BATCH, None)
        with self._in_use:
            self._pool = self._pool or self._start_workers()
            return self.launch(*call, UNTIL_DONE, self._pool)

    def _forget_workers(self) -> None:
        self._pool, self._in_use = None, threading.Lock()

    def _start_workers(self) -> Any:
        libc, pool = self._libc, (ctypes.c_int64 * _POOL_WORDS)()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))
        attributes = (ctypes.c_int64 * _ATTRIBUTE_WORDS)()
        libc.pthread_mutex_init(pool, None)
        libc.pthread_cond_init(ctypes.byref(pool, _CONDITION_OFFSET), None)
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_STACK_BYTES))
        serve = ctypes.c_void_p(self._library["serve"])
        for _ in range(config.cpu_threads() - 1):
            # A thread that cannot start only leaves more blocks to the others.
            libc.pthread_create(ctypes.byref(ctypes.c_void_p()), attributes, serve, pool)
        libc.pthread_attr_destroy(attributes)
        return pool
