"""The names of tasks, what they carry, and a real cluster."""

import os
import pickle
import signal
import threading
import types

import numpy as np
import pytest
from oracle import run_python

import numbajit as jit

dask = pytest.importorskip("dask", reason="needs Dask")
da = pytest.importorskip("dask.array")

X = np.arange(12)
SCALE = 2
_SCALED = """
import numbajit as jit
SCALE = 2
scaled = jit.elementwise(lambda x, y=0: SCALE * x + y)
"""


def notebook(text):
    exec(text, names := {"__name__": "notebook"})
    return names


def scale(x):
    return SCALE * x


def test_names_follow_the_function_its_globals_and_its_arguments():
    x, cells = da.from_array(X, 5), notebook(_SCALED)
    scaled = cells["scaled"]
    doubled = scaled(x)
    assert doubled.name == notebook(_SCALED)["scaled"](x).name
    others = [notebook(_SCALED.replace("+ y", "- y"))["scaled"](x), scaled(x + 1)]
    others += [scaled(x, number) for number in (1, 1.0, True, np.int8(1))]
    cells["SCALE"] = 3
    tripled = scaled(x)
    assert len({each.name for each in (doubled, tripled, *others)}) == 8
    # Each has the value that the global had at its call.
    np.testing.assert_array_equal(dask.compute(doubled, tripled), [2 * X, 3 * X])


def test_a_copy_of_a_function_reports_its_own_line():
    @jit.elementwise
    def refusing(x):
        if x > 10:
            raise ValueError("too large")
        return x

    with pytest.raises(ValueError, match="too large") as caught:
        pickle.loads(pickle.dumps(refusing(da.from_array(X, 5)))).compute()
    assert caught.value.locations[-1].filename == __file__


def test_a_value_that_cannot_be_carried_must_not_change(monkeypatch):
    doubled = jit.elementwise(lambda x: scale(x))(da.from_array(X, 5))
    monkeypatch.setitem(globals(), "SCALE", 3)
    with pytest.raises(RuntimeError, match="'SCALE', which belongs to an imported module"):
        doubled.compute()


def test_an_old_call_leaves_a_class_as_it_is():
    class Settings:
        scale = 2

    doubled = jit.elementwise(lambda x: Settings.scale * x)(da.from_array(X, 5))
    Settings.scale = 3
    with pytest.raises(RuntimeError, match="'scale'"):
        doubled.compute()
    assert Settings.scale == 3


def test_a_function_that_cannot_be_pickled_runs_in_this_process():
    settings = types.SimpleNamespace(scale=2, lock=threading.Lock())
    doubled = jit.elementwise(lambda x: settings.scale * x)(da.from_array(X, 5))
    np.testing.assert_array_equal(doubled.compute(scheduler="threads"), 2 * X)


def test_dask_is_imported_only_by_the_user(tmp_path):
    script = f"import sys, numpy\n{_SCALED}\nscaled(numpy.arange(3))\nprint('dask' in sys.modules)"
    assert run_python(script, tmp_path) == "False"


def test_on_a_cluster(client):
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    cells = notebook(_SCALED)
    doubled = cells["scaled"](da.from_array(X, 5), X)
    cells["SCALE"] = 3
    tripled = cells["scaled"](dd.from_pandas(pd.Series(X), npartitions=2), np.array(1))
    np.testing.assert_array_equal(doubled.compute(), 3 * X)
    np.testing.assert_array_equal(tripled.compute(), 3 * X + 1)
    assert os.getpid() not in client.run(os.getpid).values()


def test_a_worker_that_is_killed_does_not_change_the_answer(client, tmp_path):
    marker, tests_own = tmp_path / "killed", os.getpid()

    def kill_once(chunk, after):
        if os.getpid() != tests_own and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    @jit.reduction(post=lambda total: total + 1)
    def weighted(x):
        return x * jit.index()

    x = da.arange(400, chunks=10)
    # The last chunk waits for a reduction of the others, so the worker dies with results in hand.
    last = x[390:].map_blocks(kill_once, weighted(x[:390]), meta=x._meta)
    assert weighted(da.concatenate([x[:390], last])).compute() == (np.arange(400) ** 2).sum() + 1
    client.wait_for_workers(2, timeout=60)
    assert int(marker.read_text()) not in client.run(os.getpid).values()


def test_a_udf_on_a_cluster_that_loses_a_worker(client, tmp_path):
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    marker, tests_own = tmp_path / "killed", os.getpid()

    @jit.udf
    def fee(row, rate):
        if row.kind is jit.NA:
            return None
        return row.amount * rate if row.kind.startswith("é") else len(row.kind)

    def kill_once(part):
        if os.getpid() != tests_own and part.index[0] > 20 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    frame = pd.DataFrame({"kind": ["été", "hiver"] * 19 + [None, "é"], "amount": range(40)})
    lazy = fee(dd.from_pandas(frame, npartitions=4), rate=2)
    found = lazy.map_partitions(kill_once, meta=lazy._meta).compute()
    pd.testing.assert_series_equal(found, fee(frame, 2))
    assert marker.exists()
    client.wait_for_workers(2, timeout=60)
