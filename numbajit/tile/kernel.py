"""`tiled`, and how a call is planned."""

from __future__ import annotations

import functools
import importlib
import json
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, overload

from numbajit.artifact import Compiled
from numbajit.backends.contract import USUAL_MULTIPROCESSORS, Geometry
from numbajit.driver.streams import handle_of
from numbajit.driver.tensor_maps import TensorMap
from numbajit.errors import caller, error
from numbajit.kernels import geometry
from numbajit.kernels.threads import ThreadKernel, checked_options
from numbajit.primitives.internal import compile_time
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Buffer, Mapped, Plan, Step, buffers_in
from numbajit.schedules.loop_nest import ceiling
from numbajit.tile import formulas, sizes
from numbajit.tile.setting import ArrayFacts, TileFindings, TileSetting

# For a grid that only the kernel can count. A block takes turns until there are no more.
_BLOCKS_A_MULTIPROCESSOR = 16


@compile_time
def _macro(name: str) -> Any:
    return getattr(importlib.import_module("numbajit.tile.compiling"), name)


def _probe(function: Any, setting: str, arguments: tuple[Any, ...]) -> None:
    _macro("probe")(function, setting, arguments)


def _run(function: Any, setting: str, arguments: tuple[Any, ...], maps: tuple[Any, ...]) -> None:
    _macro("run")(function, setting, arguments, maps)


def _arch_of(situation: Situation) -> str:
    """A CPU that runs the GPU's lowering stands in for a Hopper card."""
    return "sm_90" if situation.has_warps and situation.arch == "cpu" else situation.arch


def _has_old_ml_dtypes() -> bool:
    version = getattr(sys.modules.get("ml_dtypes"), "__version__", "")
    return version.startswith(("0.4.", "0.5.", "0.6."))


def _mapped(array: Buffer, axes: list[int], box: list[int]) -> Mapped:
    size, sides = array.dtype.itemsize, (*box, *[1] * (len(axes) - len(box)))
    own = [(array.shape[x], array.strides[x], side) for x, side in zip(axes, sides, strict=True)]
    return Mapped(array.slot, TensorMap.of(array.offset * size, size, own, box[0] * size))


class TiledKernel(ThreadKernel):
    """Called like the function. It takes `stream=` too, unless it has a parameter of that name."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Launch it on these arguments."""
        stream = None
        if kwargs and "stream" not in self._names:
            stream = handle_of(kwargs.pop("stream", None))
        self._call(None, stream, *args, **kwargs)

    def __getitem__(self, launch: Any) -> NoReturn:
        name = self.__name__
        message = f"The outermost loop of {name} is its grid. Call it as {name}(...)."
        raise error(TypeError, message, caller())

    def compile(self, /, *example_args: Any, arch: str | None = None, **keywords: Any) -> Compiled:
        """Compile for arguments like these. With `arch`, such as "sm_90", no GPU is needed."""
        return self._compile(None, example_args, keywords, arch)

    def in_kernel(self) -> None:
        return None

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return (self._options,)

    def _imagined(self, settings: Any, described: Sequence[Any], slots: int) -> Situation:
        # The sizes depend on the GPU's width, and `compile` should show those of a usual one.
        situation = super()._imagined(settings, described, slots)
        return situation._replace(multiprocessors=USUAL_MULTIPROCESSORS)

    def _plan(self, situation: Situation) -> Plan:
        arrays = buffers_in(situation.operands)
        shapes = [array.shape for array in arrays]
        setting, findings = self._settled(situation, shapes)
        resident = findings.resident_blocks * situation.multiprocessors
        resident -= resident % findings.cluster_blocks
        blocks = resident or _BLOCKS_A_MULTIPROCESSOR * situation.multiprocessors
        most = resident or geometry.LARGEST["grid"][0]
        if all(extent is not None for extent, _ in findings.grid):
            blocks = math.prod(
                ceiling(max(formulas.bounds(extent, shapes)[1], 0), setting.answers.get(size, size))
                for extent, size in findings.grid
            )
            are_few = blocks <= geometry.LARGEST["grid"][0]
            setting = setting._replace(has_one_turn=are_few and not resident, has_few_turns=are_few)
        grid = min(blocks, most), 1, 1
        maps = tuple(_mapped(arrays[number], *rest) for number, *rest in findings.tensor_maps)
        arguments = self.py_func, setting.text(), situation.operands, maps
        step = Step(_run, arguments, Geometry(grid, (findings.threads, 1, 1)))
        # A product's block fills a multiprocessor, so the assembler need not save registers.
        step = step._replace(resident_blocks=int(situation.has_warps and bool(findings.products)))
        step = step._replace(cluster=(findings.cluster_blocks, 1, 1))
        return Plan(situation.slots, [step._replace(disjoint=not situation.overlaps)])

    def _settled(
        self, situation: Situation, shapes: formulas.Shapes
    ) -> tuple[TileSetting, TileFindings]:
        """Probe the function, and answer its questions, until it has no new one."""
        arrays = [*map(ArrayFacts.of, buffers_in(situation.operands))]
        facts = situation.has_warps, _arch_of(situation), not situation.overlaps, arrays
        setting = TileSetting(*facts, {}, has_old_ml_dtypes=_has_old_ml_dtypes())
        while True:
            arguments = self.py_func, setting.text(), situation.operands
            findings = TileFindings(*json.loads(situation.infer(_probe, arguments).result[0]))
            new = {text: json.loads(text) for text in {*findings.questions} - {*setting.answers}}
            if not new:
                used = {text: setting.answers[text] for text in findings.questions}
                return setting._replace(answers=used), findings
            # Other answers decide what tiles there are, so the sizes come last.
            answers = {t: formulas.answer(q, shapes) for t, q in new.items() if q[0] != "size"}
            machine = setting, situation.multiprocessors
            setting.answers.update(answers or sizes.pick(findings, shapes, *machine))


@overload
def tiled(function: Callable[..., Any], /) -> TiledKernel: ...
@overload
def tiled(
    *, fastmath: bool = False, check: bool = False
) -> Callable[[Callable[..., Any]], TiledKernel]: ...
def tiled(function: Any = None, /, *, fastmath: bool = False, check: bool = False) -> Any:
    """Make a kernel from NumPy code over the slices of `jit.tiles`. It is called like the function.

    A block of threads runs each turn of the outermost loop, so the turns must be independent.
    `fastmath` and `check` are as for `rawkernel`.
    """
    options = checked_options(False, "numpy", fastmath, check)._replace(vector_math=True)
    if function is None:
        return functools.partial(TiledKernel, options=options)
    return TiledKernel(function, options)
