"""The package's public face, and what an installation must contain."""

import ast
import builtins
import collections
import fnmatch
import graphlib
import importlib
import inspect
import os
import pydoc
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import numbajit

_SHADOWING = {"abs", "bool", "max", "min", "pow", "range"}
_ROOT = Path(numbajit.__file__).parent
# Lower layers load these by name, when something needs them.
_LOADED_LATE = r"numbajit\.(codegen|language|extending|gradients|interop|primitives\.pickling)\b"


def _sources():
    for path in _ROOT.rglob("*.py"):
        name = ".".join(path.relative_to(_ROOT.parent).with_suffix("").parts)
        yield name.removesuffix(".__init__"), ast.parse(path.read_text(encoding="utf-8"))


def _imported(node, modules):
    """The modules that some code imports when it runs, with a statement or by name."""
    match node:
        case ast.If(test=ast.Name("TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
            node = ast.Module(node.orelse, [])
        case ast.ImportFrom(module, names):
            paths = (f"{module}.{alias.name}" for alias in names)
            yield from (path if path in modules else module for path in paths)
        case ast.Call(ast.Attribute(attr="import_module"), [ast.Constant(name)]):
            yield from () if re.match(_LOADED_LATE, name) else [name]
    for child in ast.iter_child_nodes(node):
        yield from _imported(child, modules)


def test_no_two_classes_share_a_name():
    homes = collections.defaultdict(list)
    for module, tree in _sources():
        for node in tree.body:
            # CuTe's names for these repeat, from one kind of instruction to the next.
            if isinstance(node, ast.ClassDef) and not module.endswith("nvgpu.warpgroup"):
                homes[node.name].append(module)
    assert homes["Layout"] == ["numbajit.cute.layouts"]
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_no_modules_import_each_other_even_by_name():
    trees = dict(_sources())
    graph = {name: set(_imported(tree, trees)) - {name} for name, tree in trees.items()}
    assert "numbajit.cute.drawing" in graph["numbajit.cute.layouts"]
    graphlib.TopologicalSorter(graph).prepare()


def test_all_lists_the_public_names_but_shadows_no_builtin():
    submodules = {path.stem for path in Path(numbajit.__file__).parent.iterdir()}
    public = {name for name in vars(numbajit) if not name.startswith("_")}
    listed = set(numbajit.__all__)
    assert public - submodules - listed == _SHADOWING
    assert not listed & set(vars(builtins))
    assert all(hasattr(numbajit, name) for name in listed)


def test_jit_carries_the_packages_names():
    from numbajit import jit

    assert all(getattr(jit, name) is getattr(numbajit, name) for name in numbajit.__all__)


def test_a_barrier_survives_name_mangling():
    class Inside:
        barriers = numbajit.__syncthreads, numbajit.__syncwarp

    assert Inside.barriers == (numbajit.__syncthreads, numbajit.__syncwarp)
    with pytest.raises(AttributeError, match="no attribute 'syncthread'"):
        _ = numbajit.syncthread


def test_every_file_is_packaged():
    root = Path(__file__).parent.parent
    settings = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]
    patterns = ["*.py", "*.pyc", ".*", *settings["package-data"]["*"]]
    files = [path for path in (root / "numbajit").rglob("*") if path.is_file()]
    assert [p for p in files if not any(fnmatch.fnmatch(p.name, each) for each in patterns)] == []


def test_the_compiler_loads_where_no_pth_file_has_run():
    """As after `%pip install` in a notebook."""
    path = os.pathsep.join([str(_ROOT.parent), *sys.path])
    command = sys.executable, "-S", "-c", "import numbajit.compiler.numba_bridge.numba_cuda"
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)


def test_dir_lists_the_names_that_load_lazily():
    assert {"NA", "udf", "cute", "extending"} <= set(dir(numbajit))


def test_help_gives_the_signature_and_the_docstring():
    assert re.search(
        r"(?s)shfl_sync\(mask.*width.*lane `val_id`", pydoc.render_doc(numbajit.shfl_sync)
    )
    assert "float32(value=0)" in pydoc.render_doc(numbajit.float32)


def test_type_checkers_see_every_name_on_jit():
    stub = Path(numbajit.__file__).with_name("_static.pyi").read_text(encoding="utf-8")
    declared = re.findall(r"(?m)^    (\w+)(?::| =)", stub.partition("class jit")[2])
    assert set(declared) == {*numbajit.__all__, *_SHADOWING, "cuda", "cute", "extending"}


def test_completion_finds_every_docstring_and_signature(monkeypatch, tmp_path):
    jedi = pytest.importorskip("jedi")
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    project = jedi.Project(Path(numbajit.__file__).parent.parent)
    modules = "jit", "cupyx.jit", "cute", "cute.arch", "cute.nvgpu", "extending", "random"
    imports = {"import numbajit as m": numbajit}
    for path in (f"numbajit.{module}" for module in modules):
        package, _, name = path.rpartition(".")
        imports[f"from {package} import {name} as m"] = getattr(
            importlib.import_module(package), name
        )

    for line, module in imports.items():
        script = jedi.Script(
            f"{line}\nm.", project=project, environment=jedi.InterpreterEnvironment()
        )
        found = {completion.name: completion for completion in script.complete()}
        # Jedi offers no attribute of a class that starts with two underscores.
        for name in (name for name in module.__all__ if not name.startswith("__")):
            completion, function = found[name], inspect.unwrap(getattr(module, name))
            text = completion.docstring(raw=True) or completion.infer()[0].docstring(raw=True)
            assert text, (line, name)
            if inspect.isfunction(function):
                shown = {p.name for each in completion.get_signatures() for p in each.params}
                assert shown >= set(inspect.signature(function).parameters), (line, name)
