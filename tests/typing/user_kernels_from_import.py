"""`user_kernels.py` again in short, with `from numbajit import jit`."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

from numbajit import jit

Floats = NDArray[np.float32]


@jit
def centred(x: Floats, scale: float) -> Floats:
    result: Floats = (x - x.mean()) * scale
    return result


class Model:
    @jit()
    def predict(self, x: Floats) -> Floats:
        return np.exp(x)


@jit.rawkernel
def roots(x: Floats, out: Floats, offset: jit.Constexpr, step: jit.Constexpr[int]) -> None:
    i = jit.blockIdx.x * jit.blockDim().x + jit.threadIdx.x
    out[i] = jit.sqrt(jit.float32(x[i * step])) + offset + jit.random.normal(0, i)


@jit.kernel(size=lambda out: out.size)
def count(out: Floats) -> None:
    out[jit.thread_id()] = jit.thread_id()


@jit.elementwise("T x -> T")
def doubled(x: float) -> float:
    return 2 * x


@jit.reduction(op="max")
def largest(x: float) -> float:
    return x


@jit.udf
def positive(x: Any) -> Any:
    return x if x > 0 else jit.NA


@jit.cute.kernel
def clear(x: jit.cute.Tensor, value: jit.float32) -> None:
    x[jit.cute.arch.thread_idx().x] = value


@jit.extending.overload_attribute(jit.extending.types.Array, "last")
def _last(array: Any) -> Any:
    return lambda array: array[-1]


def calls(x: Floats, module: jit.Module) -> None:
    assert_type(centred(x, 2.0), Floats)
    assert_type(centred.explain(x, 2.0).kernel_count, int)
    assert_type(Model().predict(x), Floats)
    roots[1, len(x)](x, x, 0.5, 1)
    count(x)
    largest(doubled(x))
    positive(x)
    clear(x, 0).launch(block=len(x))
    module.kernel("clear")[1, 32](jit.to_device(x))


def mistakes(x: Floats) -> None:
    jit.sqtr(x)  # type: ignore[attr-defined]
    jit.sqrt()  # type: ignore[call-arg]
    jit.to_host()  # type: ignore[call-arg]
    centred(x)  # type: ignore[call-arg]
