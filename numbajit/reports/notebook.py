"""A report on compiled code, as HTML."""

from __future__ import annotations

import os
from html import escape

from numbajit.errors import plural
from numbajit.reports.contents import Code, Contents, Summary
from numbajit.reports.details import Listing
from numbajit.reports.markup import html_table, styled


def render(contents: Contents) -> str:
    parts, summaries = [f"<h4>{escape(contents.heading)}</h4>"], contents.summaries
    for summary in summaries:
        if summary.name != contents.details.name:
            parts.append(f"<h5>{escape(summary.name)}</h5>")
        parts.append(_summary(summary))
    parts += (_listing(listing, contents.slow_lines) for listing in contents.details.listings)
    parts += map(_code, contents.codes)
    return styled("".join(parts))


def _summary(summary: Summary) -> str:
    figures = "".join(
        f"<div><b>{escape(value)}</b> <small>{escape(label)}</small></div>"
        for value, label in summary.figures
    )
    notes = "".join(f'<div class="note">{escape(note)}</div>' for note in summary.notes)
    rows = summary.occupancies
    folded = _folded("Occupancy by size of block", html_table(rows)) if rows else ""
    return f'<div class="figures">{figures}</div>{notes}{folded}'


def _listing(listing: Listing, slow_lines: set[tuple[str, int]]) -> str:
    rows = []
    for number, text, types in listing.lines:
        mark = ' class="slow"' if (listing.filename, number) in slow_lines else ""
        typed = ", ".join(f"<span>{escape(each)}</span>" for each in types)
        rows.append(
            f'<tr{mark}><td>{number}</td><td class="text">{escape(text)}</td>'
            f'<td class="types">{typed}</td></tr>'
        )
    # A cell's code has the name of a temporary file, which would tell the reader nothing.
    file = os.path.basename(listing.filename) if os.path.isfile(listing.filename) else ""
    return (
        f"<h5>{escape(listing.name)} <small>{escape(file)}</small></h5>"
        f'<div class="scroll"><table class="source"><tbody>{"".join(rows)}</tbody></table></div>'
    )


def _code(code: Code) -> str:
    if code.excuse:
        return f'<p class="quiet">{escape(code.excuse)}</p>'
    text = code.text.strip()
    length = plural(text.count("\n") + 1, "line")
    return _folded(f"{escape(code.language)} <small>{length}</small>", f"<pre>{escape(text)}</pre>")


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>{body}</details>"
