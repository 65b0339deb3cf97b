"""Runs the Python blocks of the README and the manual: in order, with one namespace a page."""

import importlib.util
import re
import sys
import textwrap
import types
from pathlib import Path

import pytest

from numbajit.driver import devices

_ROOT = Path(__file__).parent.parent
_BLOCK = re.compile(r"^( *)```python *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
_NEEDS_A_GPU = "# needs a GPU"


def _blocks(page):
    """Each block's text, after enough blank lines that a traceback gives the page's own line."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(2)) + textwrap.dedent(match[2])
        for match in _BLOCK.finditer(text)
    ]


def _has_gpu_libraries():
    return bool(devices.count()) and all(map(importlib.util.find_spec, ("cupy", "torch")))


_PAGES = [page for page in [_ROOT / "README.md", *sorted(_ROOT.glob("docs/*.md"))] if _blocks(page)]


@pytest.mark.parametrize("page", _PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, monkeypatch, tmp_path):
    # A reader's script is `__main__`, which matters to pickling.
    script = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    monkeypatch.chdir(tmp_path)
    blocks = _blocks(page)
    assert len(blocks) == page.read_text(encoding="utf-8").count("```python"), "an unclosed block"
    for block in blocks:
        code = compile(block, str(page), "exec", dont_inherit=True)
        if not block.lstrip().startswith(_NEEDS_A_GPU) or _has_gpu_libraries():
            exec(code, vars(script))
