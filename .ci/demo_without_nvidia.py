"""Runs the demo as on a machine that has nothing of NVIDIA's, whatever this one has."""

import re
import sys
from importlib import metadata
from pathlib import Path

LIBRARY = re.compile(r"lib(cuda|cudart|nvvm|nvJitLink|nvrtc|nvidia-[\w-]+)\.so")


def refuse_nvidia(event, arguments):
    # The bindings load every library through ctypes. This needs no privileges, as mounting does.
    if event == "ctypes.dlopen" and LIBRARY.search(str(arguments[0])):
        raise OSError(f"{arguments[0]}: cannot open shared object file")


def main():
    installed = [d.name for d in metadata.distributions() if d.name.lower().startswith("nvidia")]
    assert not installed, f"A bare install brought in {installed}."

    sys.addaudithook(refuse_nvidia)
    from numbajit.__main__ import main as command

    assert command(["demo"]) == 0
    assert command(["info"]) == 0
    mapped = set(LIBRARY.findall(Path("/proc/self/maps").read_text()))
    assert not mapped, f"The process loaded {mapped}."
    print("The demo ran with none of NVIDIA's libraries installed or loaded.")


if __name__ == "__main__":
    main()
