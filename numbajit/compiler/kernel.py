"""Compiles a request into the LLVM modules of a kernel, which both back ends start from."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import binding, ir

from numbajit.artifact import Inference, Site
from numbajit.compiler.frontend.annotations import AnnotatingBuilder
from numbajit.compiler.frontend.arguments import Parameters
from numbajit.compiler.frontend.calls import call_in_order
from numbajit.compiler.frontend.evaluator import (
    AlignsShared,
    Concluded,
    Evaluator,
    WatchesFragments,
)
from numbajit.compiler.frontend.exceptions import NeverReturns
from numbajit.compiler.frontend.statements import unusable
from numbajit.compiler.frontend.values import (
    NONE,
    Unusable,
    Value,
    describe,
    is_number,
    is_tuple,
    known,
    reserved_bytes,
)
from numbajit.compiler.ir import instructions, unassigned
from numbajit.compiler.ir.graph import Raise, Return
from numbajit.compiler.ir.instructions import BYTES, I32, I64
from numbajit.compiler.numba_bridge import boundary, environment, pipeline
from numbajit.compiler.register_trades import starting_registers
from numbajit.errors import Location, error, is_ours
from numbajit.request import MOST_STATIC_SHARED_BYTES, LaunchFacts, Request
from numbajit.toolkit import compute_capability
from numbajit.toolkit.device_functions import Wrapper

ANY_DEVICE = (7, 5)
_TENSOR_MAP_ALIGNMENT = 64


class Provenance(NamedTuple):
    """What a compile read, beyond what a fingerprint of the function shows."""

    # Each Python object whose attribute it read, with the name.
    attribute_reads: tuple[tuple[Any, str], ...]
    used_foreign_code: bool


class Lowered(NamedTuple):
    # The kernel's module first, then those of any Numba functions that it calls.
    modules: list[ir.Module]
    symbol: str
    written: tuple[int, ...]
    faults: tuple[Site, ...]
    warnings: tuple[Site, ...]
    provenance: Provenance
    linked: tuple[Wrapper, ...]
    annotations: AnnotatingBuilder
    reserved_bytes: int
    # The architecture that was asked for, or its variant with instructions of its own, as sm_90a.
    target: str

    @property
    def shared_arrays(self) -> dict[str, tuple[int, int]]:
        """The offset and size of each static shared array, when they are laid end to end."""
        layout, end = {}, 0
        for variable, size in self._shared_variables():
            if size:
                end += -end % (variable.align or 1)
                layout[variable.name] = end, size
                end += size
        return layout

    @property
    def functions(self) -> set[str]:
        """The names of the functions that the modules define or call."""
        return {function.name for module in self.modules for function in module.functions}

    @property
    def uses_dynamic_shared(self) -> bool:
        return any(size == 0 for _, size in self._shared_variables())

    def _shared_variables(self) -> list[tuple[ir.GlobalVariable, int]]:
        data = binding.create_target_data(self.modules[0].data_layout)
        return [
            (variable, variable.value_type.get_abi_size(data))
            for module in self.modules
            for variable in module.global_values
            if getattr(variable, "addrspace", 0) == instructions.SHARED_SPACE
        ]

    @property
    def shared_bytes(self) -> int:
        """The static arrays' bytes, with the padding that aligns the dynamic memory after them."""
        end = max((offset + size for offset, size in self.shared_arrays.values()), default=0)
        dynamic = (variable.align for variable, size in self._shared_variables() if not size)
        return end + -end % max(dynamic, default=1)

    @property
    def texts(self) -> list[str]:
        return [*map(environment.nvvm_text, self.modules)]


class CFunctionUnit:
    """A `CompilationUnit` whose graph's parameters are those of a C function."""

    def __init__(self, request: Any, facts: LaunchFacts, arch: str | None) -> None:
        self.request, self.function = request, request.function
        self.evaluator = Evaluator(request.options, facts, arch)
        self.graph = self.evaluator.builder.graph
        self.parameters = Parameters(self.evaluator.builder)
        self.return_type = boundary.types.none
        self.faults: list[Site] = []

    @property
    def argument_types(self) -> tuple[Any, ...]:
        return tuple(boundary.NUMBA_TYPES.get(p.type, p.type) for p in self.graph.parameters)


class _KernelUnit(CFunctionUnit):
    request: Request
    returns = False

    def call(self) -> Value:
        arguments = [self.parameters.value(spec) for spec in self.request.arguments]
        self.parameters.add(boundary.POINTER)
        self.evaluator.open_extents = self.parameters.open_extents
        with contextlib.suppress(NeverReturns):
            result = call_in_order(self.evaluator, self.function, arguments)
            self.evaluator.builder.block.terminator, self.returns = Return(), True
            return result
        return NONE

    def evaluate(self) -> None:
        if known(self.call()) is not None:
            code = self.function.__code__
            where = [Location(code.co_filename, code.co_firstlineno, code.co_name)]
            raise error(
                TypeError,
                f"The kernel {self.request.name} returns a value. Write results to an array "
                "argument, or use @jit.elementwise.",
                [] if is_ours(code.co_filename) else where,
            )
        if self.evaluator.builder.notes_origins:
            origins = self.evaluator.builder.origins()
            unassigned.check_uses(self.graph, lambda place: origins.get(place, ()))
        self.faults += self.evaluator.watched_sites  # first, so that they keep their numbers

    def arguments(self, context: Any, builder: Any, given: Sequence[Any]) -> list[Any]:
        builder.unit = self  # which tells a grid's barrier that the last parameter is the record
        if self.request.facts.disjoint and not self.evaluator.captures_arrays:
            # Read-only loads are faster. Written arrays that threads share get no such promise,
            # because LLVM would then move their accesses across barriers.
            places = dict(zip(self.graph.parameters, builder.function.args, strict=True))
            for buffer, pointer in self.parameters.pointers.items():
                if self.request.facts.exclusive or buffer not in self.evaluator.written:
                    places[pointer].add_attribute("noalias")
        return list(given)

    def finish(self, context: Any, builder: Any, end: Return | Raise, operands: list[Any]) -> None:
        if isinstance(end, Raise) and self._reports_faults:
            self._report(builder, end.site, operands)
        else:
            builder.ret_void()

    @property
    def _reports_faults(self) -> bool:
        return self.request.options.check or self.request.options.errors != "exit"

    def _report(self, builder: Any, site: Site, values: list[Any]) -> None:
        """End the thread. The first to fail fills in the fault record."""
        if site not in self.faults:
            self.faults.append(site)
        record = builder.bitcast(builder.function.args[-1], I64.as_pointer())
        claim = builder.cmpxchg(
            record, I64(0), I64(self.faults.index(site) + 1), "monotonic", "monotonic"
        )
        with builder.if_then(builder.extract_value(claim, 1)):
            names = [f"{register}.{axis}" for register in ("ctaid", "tid") for axis in "xyz"]
            place = [
                builder.zext(instructions.special_register(builder, name), I64) for name in names
            ]
            for number, word in enumerate(place + values, start=1):
                builder.store(word, builder.gep(record, [I64(number)]))
        builder.ret_void()


def _provenance(evaluator: Evaluator) -> Provenance:
    return Provenance(tuple(evaluator.attribute_reads.values()), evaluator.used_foreign_code)


def lower(request: Request, arch: str = "cpu") -> Lowered:
    # The suffix keeps the name clear of PTX's keywords and of the C library's functions.
    symbol = re.sub(r"[^A-Za-z0-9_]|^(?=\d)", "_", request.name) + "_kernel"
    watched: set[int] = set()
    aligns = False
    while True:
        unit = _KernelUnit(request, request.facts, arch)
        unit.evaluator.watched_fragments, unit.evaluator.aligns_shared = watched, aligns
        try:
            # The mark of a kernel would give it a calling convention that only a GPU has.
            return lower_unit(unit, symbol, arch != "cpu")
        except WatchesFragments as more:
            watched |= more.args[0]
        except AlignsShared:
            aligns = True


def lower_unit(unit: Any, symbol: str, is_marked: bool) -> Lowered:
    """Compile a kernel or an export to LLVM modules."""
    evaluator, request = unit.evaluator, unit.request
    capability = ANY_DEVICE if evaluator.arch == "cpu" else compute_capability(evaluator.arch)
    modules = pipeline.lower(unit, capability, request.options.fastmath, symbol)
    if is_marked:
        _mark_as_kernel(modules[0].get_global(symbol), evaluator)
        _pass_by_value(modules[0].get_global(symbol), unit.parameters.tensor_maps)
    written, warnings = tuple(sorted(evaluator.written)), tuple(evaluator.warnings)
    facts = written, tuple(unit.faults), warnings, _provenance(evaluator)
    linked, reserved = tuple(evaluator.linked.values()), reserved_bytes(evaluator.allocations)
    if reserved and any(made.size is None for made in evaluator.allocations):
        raise error(
            ValueError,
            f"The shared tensors of {request.name} are large enough to need dynamic shared memory, "
            "so it cannot use shared_memory(None, dtype) too. Make that a shared tensor.",
        )
    lowered = Lowered(modules, symbol, *facts, linked, evaluator.builder, reserved, evaluator.arch)
    if (size := lowered.shared_bytes) > MOST_STATIC_SHARED_BYTES:
        raise error(
            ValueError,
            f"{request.name} declares {size} bytes of shared memory, and the limit for fixed "
            f"shapes is {MOST_STATIC_SHARED_BYTES}. For more, use shared_memory(None, dtype) and "
            "launch with shared_mem=bytes.",
        )
    return lowered


def _pass_by_value(function: ir.Function, positions: Sequence[int]) -> None:
    """Make tensor maps `grid_constant`, so that their addresses are those of the parameters."""
    for position in positions:
        function.args[position].add_attribute("byval")
        function.args[position].attributes.align = _TENSOR_MAP_ALIGNMENT
    if positions:
        numbers = function.module.add_metadata([I32(position + 1) for position in positions])
        function.module.add_named_metadata("nvvm.annotations", [function, "grid_constant", numbers])


def _mark_as_kernel(function: ir.Function, evaluator: Evaluator) -> None:
    annotations, facts = {"kernel": 1}, evaluator.facts
    if registers := starting_registers(evaluator.builder.graph, facts):
        annotations |= {"maxnreg": registers}
    if facts.resident_blocks:
        annotations |= {"maxntidx": facts.most_threads, "minctasm": facts.resident_blocks}
    if facts.cluster_blocks > 1:
        annotations |= {f"cluster_dim_{a}": n for a, n in zip("xyz", facts.cluster, strict=True)}
    for key, value in annotations.items():
        function.module.add_named_metadata("nvvm.annotations", [function, key, I32(value)])
    # Link-time optimisation drops a kernel that nothing refers to.
    used = ir.GlobalVariable(function.module, ir.ArrayType(BYTES, 1), "llvm.used")
    used.linkage, used.section = "appending", "llvm.metadata"
    used.initializer = used.value_type([function.bitcast(BYTES)])


def infer(request: Request) -> tuple[Inference, Provenance]:
    """Find what a function returns, without lowering it."""
    unit = _KernelUnit(request, request.facts, None)
    result: Any
    try:
        with environment.compiling(ANY_DEVICE):
            result = unit.call()
    except Concluded as early:
        result = early

    def names(value: Value) -> Any:
        if isinstance(value, Unusable):
            raise unusable(value, f"The result of {request.name}")
        if is_tuple(value):
            return [names(item) for item in value.items]
        if not unit.returns:
            raise error(TypeError, f"{request.name} raises or loops on every path.")
        if not is_number(value):
            message = f"{request.name} must return numbers, but it returns {describe(value)}."
            raise error(TypeError, message)
        return unit.evaluator.builder.type_of(value)[0].name

    reads = unit.evaluator.ambient_reads
    found = [result.args[0], sorted(reads)] if isinstance(result, Concluded) else names(result)
    may_raise = any(isinstance(block.terminator, Raise) for block in unit.graph.blocks)
    inference = Inference(found, unit.graph.count_operations(), "index" in reads, may_raise)
    return inference, _provenance(unit.evaluator)
