"""Layouts as coloured grids, for notebooks."""

from __future__ import annotations

from collections.abc import Callable
from html import escape
from typing import Any

from numbajit.cute import shapes
from numbajit.cute.layouts import Arranged, ComposedLayout, joined, offsets_of
from numbajit.cute.shapes import leaves, text
from numbajit.cute.tensors import Tensor
from numbajit.cute.tiling import ThreadValueLayout

_MOST_ROWS, _MOST_COLUMNS, _MOST_OWNERS = 32, 128, 1 << 16
_BANKS = 32
# A cell's label, and the number that picks its colour or None for grey.
Cell = tuple[str, int | None]
_CELL = "padding:2px 5px;text-align:center;white-space:nowrap;min-width:1.6em;line-height:1.2"


def html(value: Arranged) -> str | None:
    """None for what has no picture."""
    layout: Any = value.layout if isinstance(value, Tensor) else value
    whole = value._plain
    if not all(isinstance(n, int) for n in leaves((whole.shape, whole.stride))):
        return None
    if isinstance(layout, ThreadValueLayout):
        return _owners(layout)
    first, *others = whole._modes or [whole]
    # One mode reads best as a row, and further ones go along the columns.
    rows, columns = (first, joined(others)) if others else (joined([]), first)
    start = layout.offset if isinstance(layout, ComposedLayout) else 0
    permute = layout.inner if isinstance(layout, ComposedLayout) else int

    def cell(row: int, column: int) -> Cell:
        offset = permute(start + rows(row) + columns(column))
        return str(offset), offset

    sizes = shapes.product(rows.shape), shapes.product(columns.shape)
    return _grid(text(value), *sizes, cell)


def _owners(layout: ThreadValueLayout) -> str | None:
    threads, (height, *_) = shapes.product(layout.shape[0]), shapes.sizes_of(layout.tiler)
    if shapes.product(layout.shape) > _MOST_OWNERS:
        return None
    owners = {at: divmod(n, threads) for n, at in reversed(list(enumerate(offsets_of(layout))))}
    width = shapes.product(layout.tiler) // height
    height, width = (1, height) if len(shapes.top_level(layout.tiler)) == 1 else (height, width)

    def cell(row: int, column: int) -> Cell:
        if (owner := owners.get(row + column * height)) is None:
            return "", None
        return f"T{owner[1]}<br>V{owner[0]}", owner[1] * 7  # neighbours get distant colours

    return _grid(f"{layout} over a tile of {text(layout.tiler)}", height, width, cell)


def _grid(title: str, height: int, width: int, cell: Callable[[int, int], Cell]) -> str:
    rows, columns = range(min(height, _MOST_ROWS)), range(min(width, _MOST_COLUMNS))

    def heading(label: object) -> str:
        return f'<th style="{_CELL};font-weight:normal;opacity:.6">{label}</th>'

    def filled(label: str, number: int | None) -> str:
        # 32 hues, so that a swizzle shows which 4-byte elements share a bank.
        colour = "#ddd" if number is None else f"hsl({number % _BANKS * 360 // _BANKS} 75% 82%)"
        style = f"{_CELL};color:#111;background:{colour};border:1px solid #fff"
        return f'<td style="{style}">{label}</td>'

    lines = [heading("") + "".join(map(heading, columns))]
    lines += [heading(r) + "".join(filled(*cell(r, c)) for c in columns) for r in rows]
    if (len(rows), len(columns)) != (height, width):
        title += f" (the first {len(rows)} × {len(columns)} of {height} × {width})"
    return (
        f'<div style="font:12px monospace"><div style="margin:4px 0">{escape(title)}</div>'
        '<div style="overflow-x:auto"><table style="border-collapse:collapse;font:11px monospace;'
        f'table-layout:auto;margin:0">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'
        "</div></div>"
    )
