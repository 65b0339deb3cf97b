"""A product of matrices in local memory, in the kernel language."""

from __future__ import annotations

from typing import Any

from numbajit.primitives.internal import multiply_add, tuple_map

# A pass over two rows of the total adds four terms to each, and so has more arithmetic than loads.
ROWS, _TERMS = 2, 4


def _plus_product(total: Any, x: Any, y: Any) -> Any:
    return multiply_add(x, y, total) if total.dtype.kind == "f" else total + x * y


def _add_terms(total: Any, a: Any, b: Any, row: int, columns: int, terms: tuple[int, ...]) -> None:
    upper = tuple_map(lambda term: a[row, term], terms)
    lower = tuple_map(lambda term: a[row + 1, term], terms)
    for column in range(columns):
        first, second = total[row, column], total[row + 1, column]
        for term, x, y in zip(terms, upper, lower):  # noqa: B905  (kernels have no strict)
            first = _plus_product(first, x, b[term, column])
            second = _plus_product(second, y, b[term, column])
        total[row, column], total[row + 1, column] = first, second


def add_product(total: Any, a: Any, b: Any, rows: int, columns: int, depth: int) -> None:
    """`total` and `a` have a multiple of `ROWS` rows, and any past `rows` are arbitrary."""
    whole = max(depth, 0) // _TERMS * _TERMS
    for row in range(0, rows, ROWS):
        for at in range(0, whole, _TERMS):
            _add_terms(total, a, b, row, columns, (at, at + 1, at + 2, at + 3))
        for at in range(whole, depth):
            _add_terms(total, a, b, row, columns, (at,))
