"""These tests run on the real package, and take minutes. Only `.ci/max` asks for them."""

import os
import warnings

import pytest

os.environ["MODULAR_TELEMETRY_ENABLED"] = os.environ["MODULAR_CRASH_REPORTING_ENABLED"] = "0"

from numbajit.interop.max import engine


@pytest.fixture(autouse=True)
def runs():
    """For each run of a graph, its program if MAX gave the result, and else why it did not."""
    pytest.importorskip("max.graph", reason="needs MAX: run .ci/max")
    found, run = [], engine.run

    def noting(program, *rest):
        try:
            outputs = run(program, *rest)
        except engine.Declined as reason:
            found.append(str(reason))
            raise
        found.append(program)
        return outputs

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* encountered in ")
        patch.setattr(engine, "run", noting)
        yield found
    assert [x for x in found if isinstance(x, str) and x.startswith("failed")] == []
