"""Runs the Python blocks of the README and the manual: in order, with one namespace a page."""

import importlib.util
import itertools
import re
import runpy
import sys
import textwrap
import types
from pathlib import Path

import pytest

from numbajit.driver import devices

_ROOT = Path(__file__).parent.parent
_BLOCK = re.compile(r"^( *)```python *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
_NEED = re.compile(r"\s*# needs (a GPU|[\w.]+)")


def _blocks(page):
    """Each block's text, after enough blank lines that a traceback gives the page's own line."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(2)) + textwrap.dedent(match[2])
        for match in _BLOCK.finditer(text)
    ]


def _can_run(block):
    """A block may start with `# needs a GPU`, or with `# needs` and a module's name."""
    if (need := _NEED.match(block)) is None:
        return True
    if need[1] == "a GPU":
        return bool(devices.count()) and all(map(_is_installed, ("cupy", "torch")))
    return _is_installed(need[1])


def _is_installed(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # its package is missing
        return False


_MANUAL = [_ROOT / "README.md", *sorted(_ROOT.glob("docs/**/*.md"))]
_PAGES = [page for page in _MANUAL if _blocks(page)]


@pytest.mark.parametrize("page", _PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, monkeypatch, tmp_path):
    # A reader's script is `__main__`, which matters to pickling.
    script = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    monkeypatch.chdir(tmp_path)
    blocks = _blocks(page)
    assert len(blocks) == page.read_text(encoding="utf-8").count("```python"), "an unclosed block"
    codes = [compile(block, str(page), "exec", dont_inherit=True) for block in blocks]
    if not any(runnable := list(map(_can_run, blocks))):
        pytest.skip("each example needs a GPU or a library that is missing")
    for code in itertools.compress(codes, runnable):
        exec(code, vars(script))


def test_an_example_says_if_it_needs_what_the_test_extra_lacks():
    imports = re.compile(r"^(?:import|from) (?:cudf|cupyx?|jax|max|scipy|torch)\b", re.MULTILINE)
    importing = [(page.name, x) for page in _PAGES for x in _blocks(page) if imports.search(x)]
    assert importing and [name for name, block in importing if not _NEED.match(block)] == []


def test_a_page_that_runs_no_example_is_skipped(monkeypatch, tmp_path):
    (page := tmp_path / "page.md").write_text("```python\n# needs nothing_installed\n1 / 0\n```\n")
    with pytest.raises(pytest.skip.Exception):
        test_the_examples_run(page, monkeypatch, tmp_path)


def test_a_block_is_skipped_only_for_what_is_missing():
    assert _can_run("x = 1  # needs nothing_installed")
    assert _can_run("\n\n# needs numpy.linalg\nx = 1")
    assert not _can_run("\n\n# needs nothing_installed\nx = 1")
    assert not _can_run("# needs nothing_installed.inner\nx = 1")


def test_the_reference_is_current():
    """The script itself fails on a name that has no docstring or no section."""
    script = runpy.run_path(str(_ROOT / "docs" / "reference" / "__main__.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["text"](), "run `python -m docs.reference`"
    assert set(script["public_names"]()) <= set(re.findall(r"(?m)^\| `([\w.]+)", page))


def _anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*_MANUAL, _ROOT / "CHANGELOG.md", *_ROOT.glob("notebooks/*.ipynb")]:
        text = page.read_text(encoding="utf-8")
        for path, anchor in re.findall(
            r"\]\(([\w./-]+\.(?:md|ipynb|png|svg)|(?=#))#?([\w-]*)\)", text
        ):
            target = page.parent / path if path else page
            if not (target.exists() and (not anchor or anchor in _anchors(target))):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
