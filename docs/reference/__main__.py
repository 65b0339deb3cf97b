"""Writes api.md from the signatures and docstrings: `python -m docs.reference`."""

import inspect
import pkgutil
import types
from pathlib import Path

import numbajit
from numbajit import cute, extending, random
from numbajit.cupyx.jit import cg, cub
from numbajit.primitives.casts import ScalarType
from numbajit.tracing.function import jit as trace

PAGE = Path(__file__).with_name("api.md")
_OPERATIONS = cute.nvgpu.cpasync, cute.nvgpu.warp, cute.nvgpu.warpgroup
_INTRODUCTION = """\
# API reference

Every public name of `numbajit`, here called `jit`, and of its modules. `help(name)` gives
the rest of a description. *A result* is an object that you get, and never import.
`python -m docs.reference` writes this page from the docstrings. `numbajit.cuda` has Numba's names,
and [a page of its own](../porting/numba-cuda.md).
"""
# A section's title, the page that explains it, and the modules of the names that it lists.
_SECTIONS = [
    ("Kernels", "kernels.md", "kernels.raw kernels.sized primitives.base"),
    ("Elementwise functions", "elementwise.md", "kernels.elementwise"),
    ("Reductions", "reduction.md", "kernels.reduction"),
    ("Scans", "scan.md", "kernels.scan"),
    ("Tiles", "tiles.md", "tile.kernel primitives.tiles"),
    ("Tracing", "tracing.md", "tracing.function"),
    ("Gradients", "gradients.md", "gradients.transforms"),
    ("Dataframes", "dataframes.md", "dataframe.functions dataframe.language.nulls"),
    ("CUDA C++", "cuda-cpp.md", "kernels.module kernels.exports"),
    ("Arrays", "arrays.md", "arrays.transfer"),
    ("Profiling", "profiling.md", "profiling.measuring"),
    ("Autotuning", "autotune.md", "tuning.autotuned"),
    ("Errors", "language.md#errors", "numbajit"),
    ("Where a thread is", "kernels.md#launching-a-rawkernel", "primitives.indexing"),
    ("Memory and barriers", "threads.md", "primitives.memory primitives.sync"),
    ("Atomics", "threads.md#atomics", "primitives.atomics"),
    ("Warps and blocks", "threads.md#reductions-and-scans", "primitives.collectives"),
    ("Shuffles and votes", "threads.md#shuffles-and-votes", "primitives.warp"),
    ("Math", "numbers.md", "primitives.math"),
    ("Types", "language.md#types", "primitives.casts"),
    ("Loops and choices", "language.md#loop-forms", "primitives.control"),
    ("Random numbers", "language.md#random-numbers", "primitives.random"),
    ("Extending", "extending.md", "extending primitives.external primitives.records"),
    ("CuTe kernels", "cute.md", "cute.launching cute.compiling cute.printing cute.arch"),
    ("CuTe layouts", "layouts.md", "cute.layouts cute.shapes cute.algebra cute.tiling cute.modes"),
    (
        "CuTe tensors",
        "cute.md#tensors",
        "cute.tensors cute.allocation cute.structs cute.recasting cute.values cute.math",
    ),
    ("CuTe copies", "cute.md#copies", "cute.copying cute.nvgpu"),
    ("CuTe's asynchronous copies", "async-copies.md", "cute.nvgpu.cpasync cute.tma cute.pipeline"),
    (
        "Tensor cores",
        "tensor-cores.md",
        "cute.mma cute.mma_ops cute.matrix_copies "
        "cute.nvgpu.warp cute.nvgpu.warpgroup primitives.matrices",
    ),
    ("`numbajit.cupyx.jit`", "cupyx-jit.md", "cupyx.jit.kernels cupyx.jit.cg cupyx.jit.cub"),
]
# Classes that users meet only as results, by the name that gives one.
_RESULTS = {
    "jit.rawkernel": "kernels.raw:RawKernel",
    "jit.kernel": "kernels.sized:SizedKernel artifact:Compiled",
    "jit.elementwise": "kernels.elementwise:Elementwise",
    "jit.reduction": "kernels.reduction:Reduction",
    "jit.scan": "kernels.scan:Scan",
    "jit": "tracing.function:TracedFunction tracing.explanation:Explanation",
    "jit.custom_vjp": "gradients.transforms:CustomFunction",
    "jit.udf": "dataframe.functions:Udf dataframe.device_arrays:ArrowDeviceArray",
    "jit.Module": "kernels.source:SourceKernel toolkit.compiled:CompiledModule",
    "jit.to_device": "arrays.device_array:DeviceArray",
    "jit.tiled": "tile.kernel:TiledKernel",
    "jit.autotune": "tuning.autotuned:Autotuned",
    "jit.benchmark": "profiling.timing:Timing profiling.timing:Comparison",
    "cute.kernel": "cute.launching:CuteKernel cute.launching:Launch",
    "cute.jit": "cute.launching:HostFunction",
    "cute.TiledCopy": "cute.copying:ThrCopy",
    "cupyx.jit.rawkernel": "cupyx.jit.kernels:CupyxKernel",
    "cupyx.jit.cg.this_thread_block": "cupyx.jit.cg:ThreadBlock",
    "cupyx.jit.cg.this_grid": "cupyx.jit.cg:Grid",
}
# Values that cannot carry a docstring: the module to list each with, and what it is.
_UNDOCUMENTED = {
    "jit.warpsize": ("primitives.indexing", "The number of threads in a warp, 32."),
    "cute.arch.WARP_SIZE": ("cute.arch", "The number of threads in a warp, 32."),
    "jit.NA": ("dataframe.language.nulls", "The missing value. Test for it with `x is jit.NA`."),
    "cute.Shape": ("cute.shapes", "Annotates an integer, or a tuple of shapes."),
    "cute.Constexpr": ("cute.launching", "The same as `jit.Constexpr`."),
    "cute.const_expr": ("cute.launching", "The same as `jit.const_expr`."),
    "extending.types": ("extending", "Numba's types, with `float16` and `bfloat16`."),
    "cupyx.jit.thrust": ("cupyx.jit.kernels", "Left out. Using it raises an error that says so."),
}
# For the compiler, and for the arguments that are only there to be refused.
_HIDDEN = {"in_kernel", "self", "too_many", "unknown"}
_RESPELT = {"numbajit.": "jit.", "Ellipsis": "...", "'": '"', str(0xFFFFFFFF): "0xFFFFFFFF"}


def public_names():
    """Each name as a user spells it, and its value."""
    shadowing = "abs", "bool", "max", "min", "pow", "range"
    names = {f"jit.{name}": getattr(numbajit, name) for name in (*numbajit.__all__, *shadowing)}
    for module in (
        random,
        extending,
        cute,
        cute.arch,
        cute.math,
        cute.pipeline,
        cute.nvgpu,
        *_OPERATIONS,
        cg,
        cub,
    ):
        prefix = module.__name__.removeprefix("numbajit.").replace("random", "jit.random")
        names |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    names = {name: x for name, x in names.items() if not isinstance(x, types.ModuleType)}
    return names | {
        "jit": trace,
        "extending.types": None,
        "cupyx.jit.rawkernel": numbajit.cupyx.jit.rawkernel,
        "cupyx.jit.thrust": None,
    }


def _home(name, value):
    if name in _UNDOCUMENTED:
        return _UNDOCUMENTED[name][0]
    if name.startswith("cute.") and isinstance(value, ScalarType):
        return "cute.tensors"
    return "cute.arch" if ".arch." in name else value.__module__.removeprefix("numbajit.")


def _call(name, function):
    parameters = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(function).parameters.values()
        if p.name not in _HIDDEN
    ]
    text = str(inspect.Signature(parameters))
    for shown, written in _RESPELT.items():
        text = text.replace(shown, written)
    return name + text


def _summary(name, value):
    if isinstance(value, ScalarType):
        if name.startswith("cute."):
            return f"The same as `jit.{value.name}`."
        return value.__doc__.split("\n\n")[1].partition(" It")[0] + " Also a dtype."
    if not (text := inspect.getdoc(inspect.unwrap(value))):
        raise ValueError(f"{name} has no docstring.")
    return " ".join(text.split("\n\n")[0].split())


def _row(spelling, summary):
    return "| `{}` | {} |".format(spelling, summary.replace("|", "\\|"))


def _member_rows(name, kind, listed):
    """Its methods and properties, but for those of a base class that has been listed."""
    bases = [base for base in kind.__mro__ if base.__module__.startswith("numbajit")]
    inherited = {base for other in listed if other in bases for base in other.__mro__}
    members = {}
    for base in bases:
        members = members if base in inherited else dict(vars(base)) | members
    listed.add(kind)
    for attribute, member in sorted(members.items()):
        if attribute in _HIDDEN:
            continue
        if attribute == "__call__" and member.__doc__:
            yield _row(_call(f"{name}.__call__", member), _summary(name, member))
        elif attribute.startswith("_"):
            continue
        elif isinstance(member, property):
            yield _row(full := f"{name}.{attribute}", _summary(full, member.fget))
        elif inspect.isroutine(member) and hasattr(member, "__name__"):
            function, full = getattr(kind, attribute), f"{name}.{attribute}"
            yield _row(_call(full, function), _summary(full, function))


def _class_summary(name, kind):
    fields = getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", ())
    shown = ", ".join(f"`{field}`" for field in fields if not field.startswith("_"))
    return _summary(name, kind) + f" Has {shown}." * bool(shown)


def _rows(name, value, listed):
    if name in _UNDOCUMENTED:
        yield _row(name, _UNDOCUMENTED[name][1])
    elif isinstance(value, type):
        spelling = _call(name, value) if value is numbajit.Module else name
        yield _row(spelling, _class_summary(name, value))
        yield from _member_rows(name.rpartition(".")[2], value, listed)
    else:
        yield _row(_call(name, value) if callable(value) else name, _summary(name, value))
    if name == "jit.udf":
        yield from _member_rows(name, type(value), listed)
    for path in _RESULTS.get(name, "").split():
        kind = pkgutil.resolve_name(f"numbajit.{path}")
        yield _row(kind.__name__, "*A result.* " + _class_summary(path, kind))
        yield from _member_rows(kind.__name__, kind, listed)


def _place(name):
    """A raw kernel comes first, and `int8` before `int16`."""
    stem = name.rstrip("0123456789")
    return not name.endswith("rawkernel"), stem.lower().replace("__", "~"), len(name), name


def _link(page):
    """A link to a page in any folder of the manual, under the page's own title."""
    name, mark, anchor = page.partition("#")
    (path,) = PAGE.parents[1].glob(f"*/{name}")
    title = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
    return f"[{title}](../{path.parent.name}/{name}{mark}{anchor})"


def text():
    names, listed, lines = public_names(), set(), [_INTRODUCTION]
    for title, page, modules in _SECTIONS:
        lines += [f"## {title}\n\nSee {_link(page)}.\n"]
        lines += ["| Name | Meaning |", "|---|---|"]
        for module in modules.split():
            for name in sorted((n for n in names if _home(n, names[n]) == module), key=_place):
                lines += _rows(name, names.pop(name), listed)
        lines += [""]
    if names:
        raise ValueError(f"Add the modules of {', '.join(names)} to a section.")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
