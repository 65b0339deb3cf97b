"""Layouts as coloured grids, for notebooks."""

from __future__ import annotations

from collections.abc import Callable
from html import escape

_MOST_ROWS, _MOST_COLUMNS = 32, 128
_BANKS = 32
# A cell's label, and the number that picks its colour or None for grey.
Cell = tuple[str, int | None]
_CELL = "padding:2px 3px;text-align:center;white-space:nowrap;min-width:1.6em;line-height:1.2"


def grid(title: str, height: int, width: int, cell: Callable[[int, int], Cell]) -> str:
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
    # Jupyter would shade every other row.
    lines = [f'<tr style="background:none">{line}</tr>' for line in lines]
    if (len(rows), len(columns)) != (height, width):
        title += f" (the first {len(rows)} × {len(columns)} of {height} × {width})"
    return (
        f'<div style="font:12px monospace"><div style="margin:4px 0">{escape(title)}</div>'
        '<div style="overflow-x:auto"><table style="border-collapse:collapse;font:11px monospace;'
        f'table-layout:auto;margin:0">{"".join(lines)}</table></div></div>'
    )
