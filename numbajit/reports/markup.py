"""Tables, and the style of everything that a notebook shows."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

# No colour is opaque but those mixed with the text's own, so this suits light and dark themes.
# The class is repeated to outweigh Jupyter's rules for tables.
_STYLE = """
& {font-size: 13px; line-height: 1.45; max-width: 1000px; scrollbar-color: #8888 transparent}
& h4 {font-size: 15px; font-weight: 600; margin: 8px 0 6px}
& h5 {font-size: 13px; font-weight: 600; margin: 14px 0 4px}
& small, & .quiet {font-size: 12px; font-weight: normal; opacity: .7}
& .scroll {overflow-x: auto}
& table {border: 0; border-collapse: collapse; table-layout: auto; margin: 4px 0; color: inherit;
  font-size: 13px}
& table tbody tr, & table tbody tr:hover {background: none}
& table td, & table th {border: 0; padding: 2px 10px; text-align: right; white-space: nowrap;
  max-width: none}
& table thead {border-bottom: 1px solid #8886}
& table tr > :first-child {text-align: left}
& .figures {display: flex; flex-wrap: wrap; gap: 8px; margin: 6px 0}
& .figures div {background: #8881; border: 1px solid #8883; border-radius: 6px; padding: 5px 12px}
& .figures b {display: block; font-size: 16px}
& .note {background: #f59e0b22; border-left: 3px solid #f59e0b; margin: 6px 0; padding: 6px 10px}
& table.source {background: #8881; width: 100%; font: 12px/1.5 Menlo, Consolas, monospace}
& table.source td {line-height: 1.5; padding: 0 8px; text-align: left; vertical-align: top;
  white-space: pre}
& table.source td:first-child {opacity: .5; text-align: right; user-select: none; width: 1%}
& table.source td.text {width: 1%}
& table.source td.types {color: #3b82f6; color: color-mix(in srgb, #3b82f6 70%, currentColor);
  white-space: normal; min-width: 22ch}
& table.source td.types span {display: inline-block}
& table.source tr.slow {background: #f59e0b33}
& summary {cursor: pointer; display: list-item; font-weight: 600; margin-top: 6px}
& pre {background: #8881; color: inherit; font: 12px/1.4 Menlo, Consolas, monospace; margin: 4px 0;
  max-height: 420px; overflow: auto; padding: 8px; white-space: pre}
""".replace("&", "div.numbajit.numbajit")

Rows = Sequence[Sequence[str]]


def styled(body: str) -> str:
    # Otherwise Jupyter would set source text between two dollar signs as mathematics.
    classes = "numbajit tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><style>{_STYLE}</style>{body}</div>'


def text_table(rows: Rows) -> list[str]:
    """The first column is set to the left, and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([title.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for title, *cells in rows
    ]


def html_table(rows: Rows, drawings: Sequence[str] = ()) -> str:
    """The first row is the heading. `drawings` is markup for a last cell in each other row."""
    heading = "".join(f"<th>{escape(cell)}</th>" for cell in [*rows[0], *[""] * bool(drawings)])
    body = ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows[1:]]
    for number, drawing in enumerate(drawings):
        body[number] += f"<td>{drawing}</td>"
    return (
        f'<div class="scroll"><table><thead><tr>{heading}</tr></thead>'
        f"<tbody>{''.join(f'<tr>{row}</tr>' for row in body)}</tbody></table></div>"
    )
