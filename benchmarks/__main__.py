"""Measure numbajit and each installed peer on the same work. Every result is checked first."""

import argparse
import importlib
import os
import sys
import time
import traceback
from pathlib import Path

from benchmarks import measure, report
from numbajit import pytree
from numbajit.driver import devices

SUITES = (
    "arrays",
    "sweep",
    "raw",
    "linked",
    "tracing",
    "models",
    "gradients",
    "training",
    "cute",
    "gemm",
    "tiles",
    "tiled_products",
    "dataframes",
    "launch",
    "numba_cuda",
    "startup",
    "cpu",
    "torch_cpu",
    "scientific",
    "max_engine",
)
WITHOUT_A_GPU = "dataframes", "cpu", "torch_cpu", "scientific", "max_engine"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of: {', '.join(SUITES)}")
    parser.add_argument(
        "--no-peers",
        dest="peers",
        action="store_false",
        help="in arrays, tracing, models, gradients, training, tiled_products",
    )
    parser.add_argument(
        "--cases", nargs="+", metavar="WORD", help="only the models or programs with such a word"
    )
    parser.add_argument("--seeds", nargs="+", type=int, help="only these cases of the sweep")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="save the tables and the plot")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite: {', '.join(unknown)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    has_gpu = devices.count() and measure.installed("cupy")
    if not has_gpu and set(options.suites) - set(WITHOUT_A_GPU):
        parser.error("that suite needs a GPU and CuPy")
    command = " ".join(
        ["python -m benchmarks", *options.suites, *["--no-peers"] * (not options.peers)]
    )
    tables, failed = {}, []
    for suite in options.suites or (SUITES if has_gpu else WITHOUT_A_GPU):
        print(f"{suite}:", file=sys.stderr, flush=True)
        start = time.perf_counter()
        try:
            found = list(pytree.leaves(importlib.import_module(f"benchmarks.{suite}").run(options)))
        except Exception:  # a whole run takes many minutes, so the other suites still run
            traceback.print_exc()
            failed.append(suite)
            continue
        finally:
            measure.release_memory()
        print(f"{suite} took {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)
        if found:
            tables[suite] = found
        if options.write:  # after each suite, so that an interrupted run leaves what it has
            options.write.mkdir(parents=True, exist_ok=True)
            page = options.write / "benchmark-results.md"
            page.write_text(report.document(tables, command) + "\n")
            if suite == "arrays":
                report.plot(found[0], options.write / "benchmark-arrays.png")
    print(report.document(tables, command))
    if failed:
        sys.exit(f"These suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
