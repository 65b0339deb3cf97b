"""Runs every notebook: in Jupyter where that is installed, and otherwise as a script."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import numbajit

_NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
_MOST_SECONDS = 300

every_notebook = pytest.mark.parametrize("path", _NOTEBOOKS, ids=lambda path: path.stem)


def _code_cells(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def _plots_in_jupyter(path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, timeout=_MOST_SECONDS).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    # IPython only reports an object that fails to show itself, and goes on.
    assert [output for output in outputs if output.output_type == "error"] == []
    # An error's lines name their cell, and not its temporary file.
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    assert "ipykernel_" not in printed
    return sum("image/png" in output.get("data", ()) for output in outputs)


def _plots_as_a_script(path):
    cells = ["".join(cell["source"]) for cell in _code_cells(path)]
    count = "import matplotlib.pyplot\nprint(len(matplotlib.pyplot.get_fignums()))"
    (script := Path("cells.py")).write_text("\n\n".join([*cells, count]), encoding="utf-8")
    finished = subprocess.run(
        [sys.executable, script],
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=_MOST_SECONDS,
    )
    assert finished.returncode == 0, finished.stderr
    return int(finished.stdout.split()[-1])


@every_notebook
def test_it_runs_and_plots(path, monkeypatch, tmp_path):
    for package in ("matplotlib", *("pandas", "pyarrow") * ("dataframe" in path.name)):
        if not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(numbajit.__file__).parent.parent), os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    has_jupyter = all(map(importlib.util.find_spec, ("nbclient", "ipykernel")))
    assert (_plots_in_jupyter if has_jupyter else _plots_as_a_script)(path) > 0


@every_notebook
def test_it_is_stored_without_outputs(path):
    assert not any(cell["outputs"] or cell["execution_count"] for cell in _code_cells(path))
