"""numba-cuda's compiler, with our passes between its bytecode reader and its code libraries."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from llvmlite import ir

from numbajit.artifact import Site
from numbajit.compiler.frontend import bytecode
from numbajit.compiler.ir import passes
from numbajit.compiler.ir.emission import Emitter
from numbajit.compiler.ir.graph import Graph, Raise, Return
from numbajit.compiler.numba_bridge.environment import compiling
from numbajit.compiler.numba_bridge.numba_cuda import (
    CUDAFlags,
    callconv,
    compiler,
    compiler_machinery,
    cuda_target,
    funcdesc,
    lowering,
    replaced,
    types,
)

_register = compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)


class CompilationUnit(Protocol):
    """One function to compile: a kernel, or a device function that plain Numba calls."""

    function: Any
    graph: Graph
    argument_types: tuple[Any, ...]
    return_type: Any

    def evaluate(self) -> None:
        """Set the graph and the types."""

    def arguments(self, context: Any, builder: Any, given: Sequence[Any]) -> list[Any]:
        """The graph's parameters, from those of the LLVM function."""

    def finish(self, context: Any, builder: Any, end: Return | Raise, operands: list[Any]) -> None:
        """End a path through the LLVM function."""


class _CConvention(callconv.CUDACallConv):
    """C's calling convention, with no status: a unit's `finish` deals with exceptions."""

    needs_env = False

    def __init__(self, unit: CompilationUnit, context: Any) -> None:
        super().__init__(context)
        self.unit = unit

    def get_function_type(self, restype: Any, argtypes: Any) -> ir.FunctionType:
        result = ir.VoidType() if restype == types.none else self.context.get_data_type(restype)
        return ir.FunctionType(result, self._get_arg_packer(argtypes).argument_types)

    def decorate_function(
        self, fn: Any, args: Any, fe_argtypes: Any, noalias: bool = False
    ) -> None:
        pass

    def get_arguments(self, func: Any) -> Any:
        return func.args

    def _return_errcode_raw(self, builder: Any, code: Any) -> None:
        # Another library's device function raised, and its exception has no description here.
        site = Site(RuntimeError, "A Numba device function raised.", ())
        self.unit.finish(self.context, builder, Raise(site), [])


class _Pass(compiler_machinery.LoweringPass):
    def __init__(self) -> None:
        super().__init__()


@_register
class _Evaluate(_Pass):
    _name = "numbajit_evaluate"

    def run_pass(self, state: Any) -> bool:
        unit: CompilationUnit = state.metadata["unit"]
        state.func_ir = bytecode.read(unit.function.__code__).numba_ir
        unit.evaluate()
        state.args, state.return_type = unit.argument_types, unit.return_type
        return True


@_register
class _Narrow(_Pass):
    _name = "numbajit_narrow"

    def run_pass(self, state: Any) -> bool:
        passes.optimize(state.metadata["unit"].graph)
        return True


class _GraphLower(lowering.BaseLower):
    def lower_normal_function(self, fndesc: Any) -> None:
        unit: CompilationUnit = self.metadata["unit"]
        self.setup_function(fndesc)
        self.extract_function_arguments()
        self.builder.capability = self.metadata["capability"]
        arguments = unit.arguments(self.context, self.builder, self.fnargs)
        # Intrinsics put their stack slots in the entry block, so the graph starts in the next.
        self.builder.branch(body := self.function.append_basic_block("body"))
        self.builder.position_at_end(body)
        finish = functools.partial(unit.finish, self.context, self.builder)
        Emitter(self.context, self.builder, finish).emit(unit.graph, arguments)


@_register
class _Lower(_Pass):
    _name = "numbajit_lower"

    def run_pass(self, state: Any) -> bool:
        identity = state.func_id
        descriptor = funcdesc.PythonFunctionDescriptor(
            native=True,
            modname="numbajit",
            qualname=identity.func_qualname,
            unique_name=identity.unique_name,
            doc="",
            typemap=None,
            restype=state.return_type,
            calltypes=None,
            args=[f"p{number}" for number in range(len(state.args))],
            kws=(),
            mangler=state.call_conv.mangler,
            argtypes=state.args,
            inline=state.flags.forceinline,
            global_dict={},
            uid=identity.unique_id,
            call_conv=state.call_conv,
            abi_info=state.abi_info,
        )
        context = state.targetctx
        with context.push_code_library(state.library):
            lower = _GraphLower(context, state.library, descriptor, state.func_ir, state.metadata)
            lower.lower()
        state["cr"] = compiler._LowerResult(descriptor, lower.call_helper, None, lower.env)
        return True


def _skip(context: Any) -> None:
    pass


class _Compiler(compiler.CUDACompiler):
    def __init__(self, **options: Any) -> None:
        typing, target = cuda_target.typing_context, cuda_target.target_context
        # Numba would load all its registries here. Calls of foreign code do that for themselves.
        with replaced(type(typing), "refresh", _skip), replaced(type(target), "refresh", _skip):
            super().__init__(typing, target, None, (), None, locals={}, **options)

    def define_pipelines(self) -> list[Any]:
        manager = compiler_machinery.PassManager("numbajit")
        for step in (_Evaluate, _Narrow, compiler.CreateLibrary, _Lower, compiler.CUDABackend):
            manager.add_pass(step, step._name)
        manager.finalize()
        return [manager]


def run(
    unit: CompilationUnit,
    calling_convention: Callable[[Any], Any],
    compute_capability: tuple[int, int],
    fastmath: bool = False,
    symbol: str | None = None,
) -> Any:
    """Compile to Numba's compile result. Without `symbol`, callers inline the function."""
    flags = CUDAFlags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    flags.compute_capability = compute_capability
    flags.fastmath = fastmath
    flags.forceinline = symbol is None
    flags.nvvm_options = {"opt": 3}
    pipeline = _Compiler(
        flags=flags,
        call_conv=calling_convention(cuda_target.target_context),
        abi_info={"abi_name": symbol} if symbol else {},
    )
    pipeline.state.metadata.update(unit=unit, capability=compute_capability)
    pipeline.state.type_annotation = None
    result = pipeline.compile_extra(unit.function)
    result.library.finalize()
    return result


def lower(
    unit: CompilationUnit, capability: tuple[int, int], fastmath: bool, symbol: str
) -> list[ir.Module]:
    """A unit as a C function: its own module, then those of the Numba functions that it calls."""
    with compiling(capability):
        result = run(unit, functools.partial(_CConvention, unit), capability, fastmath, symbol)
    return list(dict.fromkeys(result.library.modules))
