"""Tests here compute on Dask's synchronous scheduler, unless they take `client`."""

import pytest


@pytest.fixture(autouse=True)
def _synchronous():
    dask = pytest.importorskip("dask", reason="needs Dask")
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def cluster():
    """A client of two worker processes. One that is killed is replaced."""
    distributed = pytest.importorskip("distributed", reason="needs Dask's distributed scheduler")
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    # Even with no dashboard, the scheduler and the workers each serve some pages over HTTP.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options["worker_dashboard_address"] = None
    with (
        # Or a cluster closes a worker for good, if that is restarting 15 s after an earlier death.
        pytest.importorskip("dask").config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster, _synchronous):
    """Makes `compute()` run on the cluster."""
    import dask

    with cluster.as_current(), dask.config.set(scheduler="dask.distributed"):
        yield cluster
