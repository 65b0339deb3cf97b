"""The functions that people post give pandas' answer, or are refused with their true cause."""

import pytest

import numbajit as jit
from tests.dataframe.test_python_mode import assert_same, pd

posted = pytest.importorskip("tests.dataframe.posted_functions")
REFUSED = {"regex": "cannot use regular expressions"}


@pytest.fixture(autouse=True)
def _as_the_manual_says(monkeypatch):
    """pandas has no `engine=` for a Series' `apply`, nor beside `result_type`."""
    of_series, of_frame = pd.Series.apply, pd.DataFrame.apply

    def on_series(series, function, args=(), engine=None, **named):
        if engine is None:
            return of_series(series, function, args=args, **named)
        return jit.udf(function, mode="python")(series, *args, **named)

    def on_frame(frame, function, **named):
        if "engine" in named and "result_type" in named:
            return jit.udf(function, mode="python")(frame, result_type=named["result_type"])
        return of_frame(frame, function, **named)

    monkeypatch.setattr(pd.Series, "apply", on_series)
    monkeypatch.setattr(pd.DataFrame, "apply", on_frame)


@pytest.mark.parametrize("name", posted.SIXTY)
def test_a_posted_function(name):
    call, frame = posted.SIXTY[name], posted.load()
    if name in REFUSED or name == "domain_crash":
        words = REFUSED.get(name, "Row 2: 'float' object has no attribute 'split'")
        with pytest.raises(jit.Error, match=words):
            call(frame, engine=jit.udf)
        return
    assert_same(call(frame, engine=jit.udf), call(frame))
    assert frame.equals(posted.load())
