import sys
import textwrap
import types

import pytest

from numbajit import extending
from numbajit.primitives.base import OVERLOADS
from numbajit.runtime import programs


@pytest.fixture
def restart(empty_cache):
    """A function that forgets all that only this process knows, and keeps the disk cache."""

    def forget():
        programs._Process.loaded.clear()
        programs._Process.inferences.clear()
        for target, definitions in list(OVERLOADS.items()):
            kept = tuple(f for f in definitions if f.__code__.co_filename != "<cell>")
            if not kept:
                del OVERLOADS[target]
            elif kept != definitions:
                OVERLOADS[target] = kept

    yield forget
    forget()


class Notebook:
    """Runs cells in one namespace. `helpers` and `helpers.inner` are modules of the user's."""

    def __init__(self, monkeypatch):
        self.module = types.ModuleType("notebook")
        monkeypatch.setitem(sys.modules, "notebook", self.module)
        self.module.helpers = types.ModuleType("helpers")
        self.module.helpers.inner = types.ModuleType("helpers.inner")
        self.module.define_in = lambda module, source: exec(source, vars(module))
        self.run("import collections, enum, functools, math, types, numpy as np, numbajit as jit")

    def run(self, cell):
        exec(compile(textwrap.dedent(cell), "<cell>", "exec"), vars(self.module))
        return self.module


@pytest.fixture
def new_notebook(restart, monkeypatch):
    # Numba's own registry cannot forget an overload, and other tests' plain Numba kernels read it.
    monkeypatch.setattr(extending, "register_overload", lambda *arguments: None)

    def start():
        restart()
        return Notebook(monkeypatch)

    return start
