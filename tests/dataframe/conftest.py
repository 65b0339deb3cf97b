"""`arrow` runs a udf on pyarrow data where the `device` or `scheduled` fixture says."""

import pytest

import numbajit as jit


@pytest.fixture(autouse=True)
def _libraries():
    pytest.importorskip("pyarrow", reason="needs pyarrow")
    pytest.importorskip("pandas", minversion="3", reason="needs pandas 3")


class Arrow:
    def __init__(self, device):
        self.is_gpu = device.is_gpu

    def put(self, value):
        return jit.udf.to_device(value) if self.is_gpu and hasattr(value, "nbytes") else value

    def get(self, result):
        result = result.to_host() if self.is_gpu else result
        result.validate(full=True)
        return result

    def __call__(self, function, *args, **kwargs):
        return self.get(jit.udf(function)(*map(self.put, args), **kwargs))

    def by_group(self, function, table, keys, *args):
        return self.get(jit.udf(function).by_group(self.put(table), keys, *args))


@pytest.fixture
def arrow(device):
    return Arrow(device)


@pytest.fixture
def arrow_scheduled(scheduled):
    return Arrow(scheduled)
