"""A kernel's specialisations, with their code and what they use, by Numba's method names."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numbajit import backends
from numbajit.artifact import Compiled
from numbajit.cuda import layouts, types
from numbajit.cuda.allocation import current_device
from numbajit.cuda.arguments import InOut
from numbajit.cuda.calling import NumbaKernel, Signatures
from numbajit.cuda.devicearray import at_address
from numbajit.driver import devices
from numbajit.errors import caller, error, user_facing
from numbajit.kernels import geometry
from numbajit.kernels.raw import RawKernel
from numbajit.primitives.numba_calls import ValueType, best_signature, value_type
from numbajit.reports import disassembly
from numbajit.request import MOST_THREADS_PER_BLOCK, ArraySpec, Request, ScalarSpec, Spec, TupleSpec
from numbajit.runtime import launches
from numbajit.runtime.plan import Step
from numbajit.runtime.programs import codegen

Types = tuple[ValueType, ...]

# The GPU that code is shown for where there is none. The CPU's limits are this one's too.
_ASSUMED_ARCH = "sm_90"
_TYPICAL_LAUNCH = 128, 128


def _type_of(spec: Spec) -> ValueType:
    if isinstance(spec, ArraySpec):
        return value_type(spec)
    if isinstance(spec, TupleSpec):
        return ValueType(None, items=tuple(map(_type_of, spec.items)))
    return value_type(spec.dtype if isinstance(spec, ScalarSpec) else None)


def _example(wanted: ValueType) -> Any:
    if wanted.items is not None:
        return tuple(map(_example, wanted.items))
    if wanted.dtype is None:
        message = "This signature has a type that is no number. Launch the kernel first."
        raise error(TypeError, message, caller())
    dtype = wanted.dtype.to_numpy()
    if wanted.ndim is None:
        return np.zeros((), dtype)[()]
    shape = (2,) * wanted.ndim
    return at_address(shape, layouts.dense(shape, dtype.itemsize), dtype, 0, None, current_device())


class _BySignature(dict[Types, Any]):
    """A signature in any spelling finds its entry."""

    def __missing__(self, signature: Any) -> Any:
        if (key := types.parse(signature).parameters) not in self.keys():
            raise error(KeyError, f"The kernel is not compiled for {key}.", caller())
        return self[key]

    def __contains__(self, signature: object) -> bool:
        return types.parse(signature).parameters in self.keys()


class Specialization:
    """A kernel for one list of argument types."""

    def __init__(self, kernel: Inspectable, request: Request) -> None:
        self._kernel, self._request = kernel, request

    @functools.cached_property
    def _compiled(self) -> Compiled:
        arch = devices.get(current_device()).arch if devices.count() else _ASSUMED_ARCH
        return codegen().build(self._request._replace(options=self._kernel._options), arch).report

    @user_facing
    def max_cooperative_grid_blocks(self, blockdim: Any, dynsmemsize: int = 0) -> int:
        """How many blocks of this size can run at once, as `cg.this_grid().sync()` needs."""
        launch = geometry.checked(1, blockdim, dynsmemsize)
        step = Step(None, (), launch, disjoint=self._request.facts.disjoint)
        facts = launches.specialise(step, self._kernel._request, operator.attrgetter("facts"))[0]
        backend = backends.for_device(current_device())
        loaded = self._kernel._programs.load(self._request._replace(facts=facts), backend)
        return loaded.program.resident_blocks(launch)


class Inspectable(NumbaKernel, RawKernel):
    """Each method gives its answer for one signature, or with none a dict for all that are known.

    A signature is known once it is declared, compiled or launched. Where there is no GPU, the
    answers are for an H100, and need NVIDIA's compiler.
    """

    _declared: Signatures = ()
    # What `specialize` made it for.
    _chosen: Specialization | None = None

    @functools.cached_property
    def _specializations(self) -> dict[Types, Specialization]:
        return {}

    def _note_example(self, arguments: tuple[Any, ...]) -> Specialization:
        given = tuple(each.value if isinstance(each, InOut) else each for each in arguments)
        operands = self._operands(None, self._bind(None, given, {}))
        settings = self._validated(_TYPICAL_LAUNCH)
        [step] = self._plan(self._imagined(settings, operands.described, 0)).steps
        backend = backends.for_device(current_device())

        def load(request: Request) -> Request:
            self._programs.load(request, backend)
            return request

        return self._note(launches.specialise(step, self._request, load)[0])

    def _note(self, request: Request) -> Specialization:
        key = tuple(map(_type_of, request.arguments))
        key = declared.parameters if (declared := best_signature(self._declared, key)) else key
        return self._specializations.setdefault(key, Specialization(self, request))

    @property
    def overloads(self) -> dict[Types, Specialization]:
        for request, _ in self._programs.loaded():
            self._note(request)
        for signature in self._declared:
            if signature.parameters not in self._specializations:
                self.compile(signature)
        return _BySignature(self._specializations)

    @property
    def signatures(self) -> list[Types]:
        return list(self.overloads)

    @property
    def specialized(self) -> bool:
        return self._chosen is not None or len(self._declared) == 1

    @user_facing
    def compile(self, /, *given: Any, **keywords: Any) -> Any:
        """Compile for one of Numba's signatures, or as `rawkernel` does for example arguments."""
        if len(given) != 1 or keywords or not types.is_signature(given[0]):
            return super().compile(*given, **keywords)
        return self._note_example(tuple(map(_example, types.parse(given[0]).parameters)))

    @user_facing
    def _each(self, signature: Any, read: Callable[[Compiled], Any], is_one: bool = False) -> Any:
        if signature is None and is_one and self._chosen:
            return read(self._chosen._compiled)
        if signature is not None or (is_one and self.specialized):
            return read(self.overloads[signature or self._declared[0].parameters]._compiled)
        return _BySignature({key: read(each._compiled) for key, each in self.overloads.items()})

    def inspect_asm(self, signature: Any = None) -> Any:
        """The PTX."""
        return self._each(signature, lambda compiled: compiled.ptx)

    def inspect_llvm(self, signature: Any = None) -> Any:
        """The LLVM IR."""
        return self._each(signature, lambda compiled: compiled.llvm)

    def inspect_sass(self, signature: Any = None) -> Any:
        """The GPU's own instructions."""
        try:
            return self._each(signature, lambda compiled: disassembly.sass(compiled.cubin))
        except disassembly.Unavailable as reason:
            raise error(RuntimeError, f"There is no SASS: {reason}.", caller()) from None

    def inspect_types(self, file: Any = None) -> None:
        """Print the source with the type of each variable."""
        for text in self._each(None, str).values():
            print(text, file=file)

    def get_regs_per_thread(self, signature: Any = None) -> Any:
        return self._each(signature, lambda compiled: compiled.registers, True)

    def get_shared_mem_per_block(self, signature: Any = None) -> Any:
        return self._each(signature, lambda compiled: compiled.shared_bytes, True)

    def get_local_mem_per_thread(self, signature: Any = None) -> Any:
        return self._each(signature, lambda compiled: compiled.local_bytes, True)

    def get_const_mem_size(self, signature: Any = None) -> Any:
        """Always 0, since constant arrays lie in global memory."""
        return self._each(signature, lambda compiled: 0, True)

    def get_max_threads_per_block(self, signature: Any = None) -> Any:
        """Always 1024, since a kernel is compiled again to fit a larger block."""
        return self._each(signature, lambda compiled: MOST_THREADS_PER_BLOCK, True)
