"""A report on compiled code, as text."""

from __future__ import annotations

import textwrap

from numbajit.reports.contents import Contents, Summary
from numbajit.reports.details import Listing
from numbajit.reports.markup import text_table

_WIDTH = 100
# Types line up after the longest line of source, unless it is longer than this.
_FARTHEST_TYPES = 60


def render(contents: Contents) -> str:
    """The long code comes first, since a terminal keeps the end in view."""
    parts = [code.excuse or f"{code.language}:\n{code.text.strip()}" for code in contents.codes]
    parts.append(contents.heading)
    parts += (_listing(listing, contents.slow_lines) for listing in contents.details.listings)
    parts += map(_summary, contents.summaries)
    return "\n\n".join(parts)


def _listing(listing: Listing, slow_lines: set[tuple[str, int]]) -> str:
    width = min(max((len(line.text) for line in listing.lines), default=0), _FARTHEST_TYPES)
    rows = [f"{listing.name} ({listing.filename})" if listing.filename else listing.name]
    for number, text, types in listing.lines:
        mark = "!" if (listing.filename, number) in slow_lines else " "
        comment = f"  # {', '.join(types)}" if types else ""
        rows.append(f"{mark}{number:>4}  {text:<{width}}{comment}".rstrip())
    return "\n".join(rows)


def _summary(summary: Summary) -> str:
    rows = [f"{summary.name} uses", *(f"  {value} {label}" for value, label in summary.figures)]
    if summary.occupancies:
        rows += ["", *(f"  {row}" for row in text_table(summary.occupancies))]
    for note in summary.notes:
        rows += ["", textwrap.fill(note, _WIDTH, initial_indent="! ", subsequent_indent="  ")]
    return "\n".join(rows)
