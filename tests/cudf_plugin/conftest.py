"""Has cuDF build its own `apply` kernel, with no GPU, and runs that kernel's LLVM IR on the CPU.

A Series cannot be made without a GPU, so cuDF's kernel builders get stand-ins for the frame.
"""

import ctypes
import importlib
import re
from types import SimpleNamespace

import numpy as np
import pytest
from llvmlite import binding

from numbajit import host
from numbajit.codegen.cpu import libdevice
from numbajit.compiler.numba_bridge.numba_cuda import compiler, dispatcher

# Each row is a block of one thread.
_REGISTERS = """
@row = global i32 0
define i32 @nvvm.read.ptx.sreg.ctaid.x() { %row = load i32, ptr @row  ret i32 %row }
define i32 @nvvm.read.ptx.sreg.ntid.x() { ret i32 1 }
define i32 @nvvm.read.ptx.sreg.tid.x() { ret i32 0 }
"""


@pytest.fixture
def cudf(monkeypatch):
    module = pytest.importorskip("cudf", reason="needs cuDF: run .ci/cudf")
    device = SimpleNamespace(compute_capability=(9, 0))
    for owner in (compiler, dispatcher):
        monkeypatch.setattr(owner, "get_current_device", lambda: device)
    library = importlib.import_module("numba.cuda.codegen").CUDACodeLibrary
    monkeypatch.setattr(library, "_ensure_cc", lambda library, cc: device.compute_capability)
    monkeypatch.setattr(dispatcher._Kernel, "bind", lambda kernel: None)  # it loads onto the GPU
    # cuDF's cache is keyed on the names that a function reads, and not on their values.
    importlib.import_module("cudf.core.udf.utils")._udf_code_cache.clear()
    return module


@pytest.fixture
def apply(cudf):
    """`apply(function, data, *args)`, for an array or a dict of them. Masked arrays have nulls."""
    from cudf.core.udf.row_function import DataFrameApplyKernel
    from cudf.core.udf.scalar_function import SeriesApplyKernel

    def run(function, data, *args):
        arrays = data if isinstance(data, dict) else {"values": data}
        builder = DataFrameApplyKernel if isinstance(data, dict) else SeriesApplyKernel
        compiled, result_type = builder(_frame(arrays), function, args).compile_kernel()
        [kernel] = compiled.overloads.values()
        assert _linked(kernel.library.get_asm_str()).startswith(b"\x7fELF")
        rows = len(next(iter(arrays.values())))
        # Rows that the kernel fails to write stay valid, as in cuDF.
        values, valid = np.full(rows, 99, str(result_type)), np.ones(rows, bool)
        inputs = [buffer for array in arrays.values() for buffer in _buffers(array)]
        _run_on_cpu(kernel, rows, [values, valid, rows, *inputs, *[0] * len(arrays), *args])
        return np.ma.array(values, mask=~valid)

    return run


def _frame(arrays):
    columns = {
        name: SimpleNamespace(dtype=array.dtype, mask=np.ma.isMaskedArray(array) or None)
        for name, array in arrays.items()
    }
    first = next(iter(columns.values()))
    return SimpleNamespace(
        dtype=first.dtype,
        _column=first,
        _dtypes=[(name, column.dtype) for name, column in columns.items()],
        _column_labels_and_values=list(columns.items()),
    )


def _buffers(array):
    if not np.ma.isMaskedArray(array):
        return [np.ascontiguousarray(array)]
    bits = np.packbits(~np.ma.getmaskarray(array), bitorder="little")
    return [np.ascontiguousarray(array.data), np.pad(bits, (0, -len(bits) % 4)).view("int32")]


def _linked(ptx):
    from cuda.core import Linker, LinkerOptions, ObjectCode
    from cudf.core.udf.utils import UDF_SHIM_FILE

    parts = ObjectCode.from_ptx(ptx.encode()), ObjectCode.from_fatbin(UDF_SHIM_FILE)
    return bytes(Linker(*parts, options=LinkerOptions(arch="sm_90")).link("cubin").code)


def _parameters(value):
    if not isinstance(value, np.ndarray):
        return [(ctypes.c_double if isinstance(value, float) else ctypes.c_int64)(value)]
    fields = 0, 0, value.size, value.itemsize, value.ctypes.data, len(value), value.itemsize
    return list(map(ctypes.c_int64, fields))


def _run_on_cpu(kernel, rows, arguments):
    texts = [
        re.sub(r"^!nvvm\.annotations.*", "", text, flags=re.M).replace('"llvm.nvvm.', '"nvvm.')
        for text in kernel.library.llvm_strs
    ]
    texts += [libdevice.definitions(re.findall(r"__nv_\w+", "".join(texts))), _REGISTERS]
    machine = host.target_machine()
    linked, *others = modules = [binding.parse_assembly(text) for text in texts]
    for module in modules:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        for function in module.functions:
            if not function.is_declaration:
                function.linkage = "weak_odr"
    for module in others:
        linked.link_in(module)
    linker = host.new_linker()
    library = binding.JITLibraryBuilder().add_object_img(machine.emit_object(linked))
    library = library.add_current_process().export_symbol(kernel.entry_name).export_symbol("row")
    symbols = library.link(linker, "apply")
    parameters = [parameter for value in arguments for parameter in _parameters(value)]
    entry = ctypes.CFUNCTYPE(None, *map(type, parameters))(symbols[kernel.entry_name])
    for row in range(rows):
        ctypes.c_int32.from_address(symbols["row"]).value = row
        entry(*parameters)
