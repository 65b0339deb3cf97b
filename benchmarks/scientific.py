"""Scientific programs in plain NumPy, with and without `jit`, on the CPU.

Each runs in a process of its own with an empty cache, so its first call includes importing Numba.
"""

import concurrent.futures
import copy
import multiprocessing
import os
import tempfile
import time
import warnings

import numpy as np

import numbajit as jit
from benchmarks.measure import OURS, Table, check, geometric_mean
from benchmarks.scientific_programs import PROGRAMS
from numbajit import pytree

PLAIN, FIRST = "NumPy", "first call"
_TURNS = 7


def measure(name, clock=time.perf_counter):
    """In ms: the first call, and the best later call with and without the decorator."""
    function, make = PROGRAMS[name]
    arguments = tuple(make(np.random.default_rng(0)))

    def timed(contender):
        given, start = copy.deepcopy(arguments), clock()
        result = contender(*given)
        return 1e3 * (clock() - start), result

    with tempfile.TemporaryDirectory() as cache, warnings.catch_warnings():
        os.environ["NUMBAJIT_CACHE_DIR"] = cache
        warnings.filterwarnings("ignore", ".*runs undecorated")
        first, result = timed(traced := jit(function))
        wanted = list(pytree.leaves(timed(function)[1]))
        for found in (result, timed(traced)[1]):
            for actual, expected in zip(pytree.leaves(found), wanted, strict=True):
                check(np.asarray(actual), np.asarray(expected), name, 1e-9)
        turns = [(timed(function)[0], timed(traced)[0]) for _ in range(_TURNS)]
    plain, ours = map(min, zip(*turns))
    return {FIRST: first, PLAIN: plain, OURS: ours}


def run(options):
    note = "float64 unless the data are integers. The first call starts from an empty cache."
    table = Table("Scientific programs on the CPU", note, "ms", ratios=[(OURS, PLAIN)])
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as processes:
        for name in PROGRAMS:
            if not options.cases or any(word.lower() in name.lower() for word in options.cases):
                for contender, value in processes.submit(measure, name).result().items():
                    table.add(name, contender, value)
    if ratios := table.ratio(OURS, PLAIN):
        table.summary = f"The geometric mean of the ratios is {geometric_mean(ratios):.2f}."
    return [table]
