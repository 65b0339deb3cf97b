"""Measure numbajit and each installed peer on the same work. Every result is checked first."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from benchmarks import report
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
    "scientific",
)
WITHOUT_A_GPU = "dataframes", "cpu", "scientific"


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
    has_gpu = devices.count() and importlib.import_module("benchmarks.measure").installed("cupy")
    if not has_gpu and set(options.suites) - set(WITHOUT_A_GPU):
        parser.error("that suite needs a GPU and CuPy")
    tables = {}
    for suite in options.suites or (SUITES if has_gpu else WITHOUT_A_GPU):
        print(f"{suite}:", file=sys.stderr, flush=True)
        tables[suite] = importlib.import_module(f"benchmarks.{suite}").run(options)
        text = _document(tables, options)
        if options.write:  # after each suite, so that an interrupted run leaves what it has
            options.write.mkdir(parents=True, exist_ok=True)
            (options.write / "benchmark-results.md").write_text(text + "\n")
            if suite == "arrays":
                report.plot(tables[suite], options.write / "benchmark-arrays.png")
    print(text)


def _document(tables, options):
    # The sweep is long, so it goes last.
    ordered = (tables[suite] for suite in sorted(tables, key="sweep".__eq__))
    sections = [report.markdown(table) for each in ordered for table in pytree.leaves(each)]
    command = " ".join(["python -m benchmarks", *options.suites])
    heading = f"# Benchmark results\n\nWritten by `{command}`.\n\n{report.machine()}"
    return "\n\n".join([heading, *sections])


if __name__ == "__main__":
    main()
