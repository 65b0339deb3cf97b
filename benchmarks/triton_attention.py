"""The attention of `tiled_products` in Triton, for contiguous arrays that the tiles divide."""

import functools
import math

import triton
import triton.language as tl

from benchmarks.measure import microseconds

ROWS = 128


@triton.jit
def _attention(
    q,
    k,
    v,
    out,
    tokens,
    scale,
    width: tl.constexpr,
    m: tl.constexpr,
    n: tl.constexpr,
    causal: tl.constexpr,
):
    first = (tl.num_programs(0) - 1 - tl.program_id(0)) * m
    head = tl.program_id(1).to(tl.int64) * tokens * width
    rows, across = first + tl.arange(0, m), tl.arange(0, width)[None, :]
    query = tl.load(q + head + rows[:, None] * width + across)
    total, weight = tl.zeros((m, width), tl.float32), tl.zeros((m,), tl.float32)
    top = tl.full((m,), float("-inf"), tl.float32)
    for start in range(0, first + m if causal else tokens, n):
        columns = start + tl.arange(0, n)
        places = head + columns[:, None] * width + across
        scores = tl.dot(query, tl.load(k + places).T)
        if causal:
            if start + n > first:
                scores = tl.where(rows[:, None] >= columns[None, :], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1) * scale)
        p, fade = tl.exp2(scores * scale - new_top[:, None]), tl.exp2(top - new_top)
        weight, top = weight * fade + tl.sum(p, 1), new_top
        total = tl.dot(p.to(query.dtype), tl.load(v + places), total * fade[:, None])
    result = (total / weight[:, None]).to(query.dtype)
    tl.store(out + head + rows[:, None] * width + across, result)


def fastest(q, k, v, out, causal):
    """The call with the better of two sizes."""
    batch, heads, tokens, width = q.shape
    launch = _attention[tokens // ROWS, batch * heads]
    given = q, k, v, out, tokens, math.log2(math.e) / math.sqrt(width), width, ROWS
    calls = (
        functools.partial(launch, *given, n, causal, num_warps=8, num_stages=3) for n in (64, 128)
    )
    return min(calls, key=functools.partial(microseconds, seconds=0.005, rounds=3))
