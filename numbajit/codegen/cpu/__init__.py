"""The GPU's LLVM IR -> an object file for this CPU.

The kernel is linked against `device.ll`, which defines what NVVM would, and is inlined into a
loop over a block's threads. If threads wait for one another, each becomes a coroutine instead.
The schedulers and the checker are *routines*, each compiled once to an object file of its own.
"""

from __future__ import annotations

import functools
import importlib.resources
import marshal
import re
from string import Template
from typing import Any

from llvmlite import binding, ir

from numbajit import checker_events, host
from numbajit.artifact import FAULT_WORDS, GRID_BARRIER
from numbajit.cache import store, toolchain
from numbajit.codegen.cpu import (
    checker,
    cluster_checker,
    cluster_scheduler,
    cluster_state,
    libdevice,
    native,
    pending,
    polling,
    scheduler,
    transfers,
    vector_math,
)
from numbajit.compiler.ir.instructions import SHARED_SPACE, stored_type
from numbajit.compiler.kernel import Lowered
from numbajit.compiler.numba_bridge.environment import COMPILER_LOCK
from numbajit.dtypes import DType
from numbajit.errors import error
from numbajit.language.cpu_instructions import PERFORM
from numbajit.request import Request, TensorMapSpec, parameter_types, too_much_local_memory

# Half of a thread's usual stack.
_MOST_LOCAL_BYTES = 4 << 20
_WAITS = ("llvm.nvvm.barrier", "llvm.nvvm.bar.", "llvm.nvvm.shfl", "llvm.nvvm.vote")
_CLUSTER_ROUTINES = (
    cluster_scheduler.run_cluster,
    pending.perform,
    transfers.transfer,
    cluster_state.record_fault,
)
_START_THREADS = "numbajit.start_threads"
# The head of a definition in our own text, other than the two functions that remain.
_HELPER = re.compile(
    rf"^(define (?!void @(?:numbajit\.thread|{host.ENTRY_SYMBOL})\().*?\)) \{{", re.MULTILINE
)


@functools.cache
def _source(name: str) -> str:
    return importlib.resources.files(__name__).joinpath(name).read_text()


def _support(names: set[str], has_clusters: bool, is_checked: bool) -> tuple[list[str], list[Any]]:
    """The files of LLVM IR, and the routines, around a kernel that calls these functions."""
    files, routines = ["plain_thread.ll"], list[Any]()
    observe = checker.observe
    if has_clusters or PERFORM in names:
        if GRID_BARRIER in names:
            message = "The CPU cannot wait for the whole grid in a kernel with clusters or"
            raise error(TypeError, f"{message} asynchronous copies. Use a second launch.")
        files, routines = ["waiting_thread.ll", "cluster.ll"], [*_CLUSTER_ROUTINES]
        observe = cluster_checker.observe
    elif GRID_BARRIER in names:
        files = ["waiting_thread.ll", "whole_grid.ll"]
        routines = [scheduler.start_lasting_block, scheduler.finish_lasting_blocks]
        routines.append(scheduler.run_threads)
    elif any(name.startswith(_WAITS) for name in names):
        files, routines = ["waiting_thread.ll", "one_block.ll"], [scheduler.run_threads]
    if checker_events.OBSERVE in names or (is_checked and PERFORM in names):
        return [*files, "checked.ll"], [*routines, observe]
    return [*files, "unchecked.ll"], routines


def generate(lowered: Lowered, request: Request) -> tuple[bytes, str]:
    """A list of object files in `marshal`'s format, and the kernel's optimised LLVM IR."""
    _refuse_large_local_arrays(lowered, request.name)
    names = lowered.functions
    files, routines = _support(names, request.facts.cluster_blocks > 1, request.options.check)
    kernel_texts = _host_texts(lowered)
    with COMPILER_LOCK:
        context = binding.create_context()
        launcher = _inlining(_launcher(lowered, request, files))
        inline = names & vector_math.NAMES if request.options.vector_math else set()
        if inline:
            kernel_texts = [vector_math.with_interleaving(text, inline) for text in kernel_texts]
        texts = [launcher, *kernel_texts, _inlining(libdevice.definitions(names - inline))]
        texts += map(vector_math.definition, sorted(inline))
        starts_blocks = not {"cluster.ll", "whole_grid.ll"}.isdisjoint(files)
        module = _link(texts, context, {host.ENTRY_SYMBOL, *[_START_THREADS] * starts_blocks})
        _refuse_gpu_only_code(module, request.name)
        module = _bind_thread_state(module, context, request.name)
        _optimise(module)
        llvm = str(module)
        text = polling.with_polls(_without_masked_stores(llvm)) + _frame_size(llvm)
        module = binding.parse_assembly(text, context)
        _inline(module, "sroa")
        objects = [_routine_object(routine, files[-1]) for routine in routines]
        return marshal.dumps([host.target_machine().emit_object(module), *objects]), llvm


def _optimise(module: Any) -> None:
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    passes = binding.create_pass_builder(host.target_machine(), tuning)
    _run_once(passes.getModulePassManager(), module, passes)


def _without_masked_stores(llvm: str) -> str:
    """LLVM would store `select(c, new, old)` under a mask, which takes AMD's processors several
    times as long. It leaves a volatile store as it is."""
    selected = set(re.findall(r"(%\S+) = select <", llvm))
    return re.sub(
        r"store (<[^>]*> (%\S+)),",
        lambda store: f"store volatile {store[1]}," if store[2] in selected else store[0],
        llvm,
    )


def _frame_size(llvm: str) -> str:
    size = re.search(r"^define .*thread\.resume\(.*dereferenceable\((\d+)\)", llvm, re.MULTILINE)
    return f"@{host.FRAME_SYMBOL} = constant i64 {size[1] if size else 0}"


def _refuse_large_local_arrays(lowered: Lowered, kernel: str) -> None:
    """Raise if a thread's local arrays might overflow its stack."""
    data = binding.create_target_data(lowered.modules[0].data_layout)
    blocks = (
        block for m in lowered.modules for function in m.functions for block in function.blocks
    )
    slots = (step for block in blocks for step in block.instructions if step.opname == "alloca")
    arrays = (
        slot.allocated_type for slot in slots if isinstance(slot.allocated_type, ir.ArrayType)
    )
    if (size := sum(array.get_abi_size(data) for array in arrays)) > _MOST_LOCAL_BYTES:
        raise too_much_local_memory(kernel, size, "the CPU", _MOST_LOCAL_BYTES)


def _inlining(text: str) -> str:
    # In the text, because llvmlite 0.46 puts a parsed function's new attribute on its result.
    return _HELPER.sub(r"\1 alwaysinline {", text)


def _dynamic_shared_offset(lowered: Lowered) -> int:
    return lowered.shared_bytes + -lowered.shared_bytes % scheduler.SHARED_ALIGNMENT


@functools.cache
def _routine_object(routine: Any, telling: str) -> bytes:
    """A routine's machine code. `telling` is the file that says where its events go."""
    key = toolchain.key(routine.__module__, routine.__name__, telling, host.description())
    if entry := store.read(key):
        return entry[1]
    lowered = native.lowered(routine)
    texts = [_inlining(Template(_source(telling)).substitute(vars(native))), *_host_texts(lowered)]
    _optimise(module := _link(texts, binding.create_context(), {lowered.symbol}))
    store.write(key, None, code := bytes(host.target_machine().emit_object(module)))
    return code


def _host_texts(lowered: Lowered) -> list[str]:
    """Each module's text, ready to inline, with shared arrays placed in the block's memory."""
    for function in (function for module in lowered.modules for function in module.functions):
        if not function.is_declaration:
            function.attributes.difference_update({"noinline", "optnone"})
            function.attributes.add("alwaysinline")
    places, texts = lowered.shared_arrays, []
    for module, text in zip(lowered.modules, lowered.texts, strict=True):
        blocks = (block for function in module.functions for block in function.blocks)
        for cast in (step for block in blocks for step in block.instructions):
            if cast.opname != "addrspacecast" or not isinstance(
                source := cast.operands[0], ir.GlobalVariable
            ):
                continue
            if source.addrspace == SHARED_SPACE:
                offset, _ = places.get(source.name, (_dynamic_shared_offset(lowered), 0))
                call = f"{cast.get_reference()} = call ptr @numbajit.shared(i64 {offset})"
                text = text.replace(str(cast), call)
        # LLVM would rewrite or reject names that it knows as the GPU's intrinsics.
        texts.append(
            text.replace('@"llvm.nvvm.', '@"nvvm.') + "\ndeclare ptr @numbajit.shared(i64)"
        )
    return texts


def _launcher(lowered: Lowered, request: Request, files: list[str]) -> str:
    """The code around the kernel: unpacking its parameters, and running blocks of threads."""
    kinds = parameter_types(request.arguments)
    types = [str(stored_type(kind)) if isinstance(kind, DType) else "ptr" for kind in kinds]
    # The kernel gets the address of a tensor map, which lies among the parameters.
    maps = {n: kind.words for n, kind in enumerate(kinds) if isinstance(kind, TensorMapSpec)}
    fields = (f"[{maps[n]} x i64]" if n in maps else type_ for n, type_ in enumerate(types))
    record = "{" + ", ".join(fields) + "}"
    unpack = [
        f"%field{n} = getelementptr {record}, ptr %parameters, i32 0, i32 {n}\n"
        f"  %value{n} = load {type_}, ptr %field{n}"
        for n, type_ in enumerate(types)
    ]
    arguments = ", ".join(
        f"{type_} %{'field' if n in maps else 'value'}{n}" for n, type_ in enumerate(types)
    )
    indices = [(name, "i32") for name in ("x", "y", "z", "number")]
    return Template("\n".join(map(_source, ["device.ll", "launch.ll", *files]))).substitute(
        vars(checker_events) | vars(native) | vars(cluster_state),
        declare_kernel=f"declare void @{lowered.symbol}({', '.join(types)})",
        run_kernel="\n  ".join([*unpack, f"call void @{lowered.symbol}({arguments})"]),
        declare_locals="\n  ".join(
            f"%local.{name} = alloca {type_}\n  store {type_} %{name}, ptr %local.{name}"
            for name, type_ in [("block", "ptr"), *indices]
        ),
        entry=host.ENTRY_SYMBOL,
        cluster_shape=", ".join(f"i64 {side}" for side in request.facts.cluster),
        fault_words=FAULT_WORDS,
        static_shared_bytes=_dynamic_shared_offset(lowered),
        coro_end_type="void" if binding.llvm_version_info[0] >= 22 else "i1",
    )


def _link(texts: list[str], context: Any, exported: set[str]) -> Any:
    """Join modules and inline every function. The first module's definitions win."""
    machine = host.target_machine()
    linked, *others = [binding.parse_assembly(text, context) for text in texts]
    for module in (linked, *others):
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for module in others:
        for function in module.functions:
            if not function.is_declaration:
                function.linkage = "weak_odr"  # linking drops "linkonce" ones not yet called
        linked.link_in(module)
    for value in (*linked.functions, *linked.global_variables):
        if not value.is_declaration:
            value.linkage = "external" if value.name in exported else "internal"
    _inline(linked)
    return linked


def _inline(module: Any, *more_passes: str) -> None:
    tuning = binding.create_pipeline_tuning_options(0)
    manager = binding.create_new_module_pass_manager()
    for name in ("always_inliner", "global_dead_code_eliminate", *more_passes):
        getattr(manager, f"add_{name}_pass")()
    _run_once(manager, module, binding.create_pass_builder(host.target_machine(), tuning))


def _run_once(manager: Any, module: Any, passes: Any) -> None:
    manager.run(module, passes)
    # Its own `close` frees nothing, as its first base class hides this method: 100 KiB a kernel.
    binding.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()


def _refuse_gpu_only_code(module: Any, kernel: str) -> None:
    # An unknown name could bind to an unrelated function of this process, as vprintf would.
    allowed = ("llvm.", "numbajit.leave", *host.SUPERVISOR_SYMBOLS)
    missing = [
        function.name
        for function in module.functions
        if function.is_declaration
        and not function.name.startswith(allowed)
        and not native.ROUTINE.fullmatch(function.name)
        and not libdevice.in_libm(function.name)
    ]
    missing += [
        f"the PTX '{text}'" for text in re.findall(r' asm (?:sideeffect )?"([^"]*)"', str(module))
    ]
    if missing:
        message = f"{kernel} uses {missing[0]}, which exists only on a GPU. Pass device arrays."
        raise error(TypeError, message)


def _bind_thread_state(module: Any, context: Any, kernel: str) -> Any:
    """Now that the thread is one function, let the markers of `device.ll` be its locals."""
    text = str(module).replace("ptr @numbajit.local.", "ptr %local.")
    text = re.sub(r"call void @numbajit\.leave\(\).*\n *unreachable", "br label %suspended", text)
    try:
        return binding.parse_assembly(text, context)
    except RuntimeError:
        message = f"{kernel} calls a recursive Numba function, which cannot run on the CPU."
        raise error(TypeError, message) from None
