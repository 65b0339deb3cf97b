"""This machine's CPU, as LLVM sees it."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

from llvmlite import binding

ENTRY_SYMBOL = "numbajit_run_blocks"
# A constant: the bytes that a thread keeps while it waits for others.
FRAME_SYMBOL = "numbajit_frame_bytes"
# What `backends/supervisor.ll` defines for kernels.
SUPERVISOR_SYMBOLS = "numbajit.poll", "numbajit.allocate", "numbajit.print"


@functools.cache
def description() -> tuple[str, str, str, str]:
    """All that machine code for it depends on: triple, model, features and LLVM's version."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    version = ".".join(map(str, binding.llvm_version_info))
    return binding.get_process_triple(), binding.get_host_cpu_name(), features, version


def new_target_machine(opt: int = 3) -> Any:
    triple, model, features, _ = description()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(model, features, opt=opt, reloc="pic", codemodel="small")


target_machine = functools.cache(new_target_machine)


def free_bytes() -> int:
    """The memory that this process could still get, within its container's limit."""
    [kibibytes] = re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    limits = map(Path.read_text, Path("/sys/fs/cgroup").glob("memory.max"))
    return min([int(kibibytes) << 10, *(int(text) for text in limits if text != "max\n")])


def new_linker() -> Any:
    # The default linker maps each section on its own, and aborts if two land over 2 GB apart.
    return binding.create_lljit_compiler(new_target_machine(), use_jit_link=True)
