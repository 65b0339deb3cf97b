"""Whole programs give NumPy's answers under our import, and on a GPU Numba's too."""

import importlib

import numpy as np
import pytest
from porting.numba_programs import PROGRAMS

from numbajit import cuda

programs = pytest.mark.parametrize("name", PROGRAMS)


def assert_same(results, references):
    for result, reference in zip(results, references, strict=True):
        result, reference = np.asarray(result), np.asarray(reference)
        assert (result.dtype, result.shape) == (reference.dtype, reference.shape)
        if result.dtype.kind in "fc" and result.dtype != np.float16:
            # Sums run in other orders, and products may be fused with them.
            tolerance = 200 * np.finfo(result.dtype).eps
            scale = np.nanmax(abs(reference)) * tolerance / 10
            np.testing.assert_allclose(result, reference, tolerance, scale)
        else:
            np.testing.assert_array_equal(result, reference)


def test_there_are_thirty():
    assert len(PROGRAMS) >= 30


@programs
def test_numpys_answers(name, host):
    host(False)
    results, expected = PROGRAMS[name](cuda, False)
    assert_same(results, expected())


@programs
@pytest.mark.filterwarnings("ignore")
def test_numbas_answers_on_a_gpu(name, gpu):
    theirs, _ = PROGRAMS[name](importlib.import_module("numba.cuda"), False)
    results, expected = PROGRAMS[name](cuda, False)
    assert_same(results, theirs)
    assert_same(results, expected())
