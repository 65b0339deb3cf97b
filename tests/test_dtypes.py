"""The promotion rules, which are written without NumPy, against NumPy."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest
from oracle import NUMBERS

import numbajit as jit
from numbajit import dtypes

TYPES = [dtypes.BY_NAME[name] for name in NUMBERS]


def test_two_and_three_types_promote_as_in_numpy():
    for count in (2, 3):
        for group in itertools.product(TYPES, repeat=count):
            expected = np.result_type(*(dtype.name for dtype in group))
            assert dtypes.result_type(group).name == expected.name, group


def test_python_numbers_are_weak():
    samples = [[value] for value in (True, 1, 1.0, 1j)] + [[1, 1.0], [1j, True]]
    for count, numbers in itertools.product((0, 1, 2), samples):
        weak = [dtypes.OF_PYTHON[type(number)] for number in numbers]
        for group in itertools.product(TYPES, repeat=count):
            expected = np.result_type(*(dtype.name for dtype in group), *numbers)
            assert dtypes.result_type(group, weak).name == expected.name, (group, numbers)


def test_bfloat16_promotes_as_float16_does():
    assert dtypes.promote(dtypes.bfloat16, dtypes.float16) is dtypes.float32
    for other in set(TYPES) - {dtypes.float16}:
        like = dtypes.promote(dtypes.float16, other)
        expected = dtypes.bfloat16 if like is dtypes.float16 else like
        assert dtypes.promote(dtypes.bfloat16, other) is expected
        assert dtypes.promote(other, dtypes.bfloat16) is expected


def test_casting_rules_and_limits():
    for source, target in itertools.product(TYPES, repeat=2):
        expected = np.can_cast(source.name, target.name, "same_kind")
        assert dtypes.can_cast_same_kind(source, target) == expected, (source, target)
    for dtype in TYPES:
        assert dtypes.inexact(dtype).name == np.sqrt(np.ones(1, dtype.name)).dtype.name
        assert dtype.real.name == np.ones(1, dtype.name).real.dtype.name
        if dtype.is_integer:
            assert dtype.limits == (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)


def test_every_spelling_finds_the_same_type():
    for dtype in dtypes.ALL:
        numpy = dtype.to_numpy()
        spellings = [dtype.name, numpy, numpy.type, getattr(jit, dtype.name)]
        assert {dtypes.find(spelling) for spelling in spellings} == {dtype}
        assert pickle.loads(pickle.dumps(dtype)) is dtype
    assert [dtypes.find(kind).name for kind in (bool, int, float, complex)] == [
        np.dtype(kind).name for kind in (bool, int, float, complex)
    ]


@pytest.mark.parametrize(
    "other", [str, "f5", None, np.floating, np.dtype(">i4"), np.dtype("M8[s]"), ml_dtypes.int4]
)
def test_other_types_are_refused(other):
    with pytest.raises(TypeError, match=r"not a supported dtype\. Use bool, 8- to 64-bit"):
        dtypes.resolve(other)
