"""What `benchmark` found, alone or side by side, as text and in a notebook."""

from __future__ import annotations

import dataclasses
import operator
from html import escape

from numbajit.errors import caller, error
from numbajit.reports.markup import Rows, html_table, styled, text_table

_BAR_LETTERS = 24
_BAR_PIXELS, _BAR_HEIGHT = 240, 14
_TIME_UNITS = (1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")
_RATE_UNITS = (1e12, "TB/s"), (1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s")


@dataclasses.dataclass(frozen=True, repr=False)
class Timing:
    """What `benchmark` measured. Times are in seconds, and rates in bytes a second."""

    name: str
    """What tables call it."""
    times: tuple[float, ...]
    """For each batch of calls, the time of one."""
    bytes: int
    """Read and written by one call."""
    copy_rate: float
    """Of a large copy on this device, counting both the reads and the writes."""
    device: str
    """The GPU's name, or "CPU"."""
    clock: str
    """Which timed it: "device" for a GPU's events, or "host"."""

    @property
    def median(self) -> float:
        """The seconds that a call takes."""
        return self._quantile(0.5)

    @property
    def spread(self) -> float:
        """The width of the range that holds the middle half of the times."""
        return self._quantile(0.75) - self._quantile(0.25)

    @property
    def bandwidth(self) -> float:
        """`bytes` over the median time."""
        return self.bytes / self.median if self.median else 0.0

    @property
    def copy_share(self) -> float:
        """The bandwidth over the copy rate. Arrays that stay in a cache can exceed 1."""
        return self.bandwidth / self.copy_rate

    def replace(self, *, name: str | None = None, bytes: int | None = None) -> Timing:
        """The same measurement, under another name or with your own count of its bytes."""
        if not isinstance(name, str | None):
            raise error(TypeError, f"name must be a string, got {name!r}.", caller())
        try:
            count = self.bytes if bytes is None else operator.index(bytes)
        except TypeError:
            raise error(TypeError, f"bytes must be an integer, got {bytes!r}.", caller()) from None
        if count < 0:
            raise error(ValueError, f"bytes must not be negative, got {count}.", caller())
        return dataclasses.replace(self, name=self.name if name is None else name, bytes=count)

    def compare(self, *others: Timing) -> Comparison:
        """A table and a bar chart, to print or to show in a notebook. Speeds are against this."""
        for other in others:
            if not isinstance(other, Timing):
                message = (
                    f"compare takes results of jit.benchmark, got {type(other).__name__}. "
                    "Pass them one by one, as in first.compare(*others)."
                )
                raise error(TypeError, message, caller())
        return Comparison((self, *others))

    def __repr__(self) -> str:
        return repr(self.compare())

    def _repr_html_(self) -> str:
        return self.compare()._repr_html_()

    def _quantile(self, share: float) -> float:
        ordered = sorted(self.times)
        below, part = divmod(share * (len(ordered) - 1), 1)
        low, high = ordered[int(below)], ordered[int(below) + (part > 0)]
        return low + part * (high - low)


class Comparison:
    """Timings side by side. Print it, or let a notebook show it."""

    def __init__(self, timings: tuple[Timing, ...]) -> None:
        self._timings = timings
        # The time that fills a bar's room. One timing alone has no bar.
        self._longest = max(each._quantile(0.75) for each in timings) * (len(timings) > 1)

    def __repr__(self) -> str:
        heading, *rows = text_table(self._rows())
        if self._longest:
            lengths = (round(_BAR_LETTERS * t.median / self._longest) for t in self._timings)
            rows = [f"{row}  {'#' * max(n, 1)}" for row, n in zip(rows, lengths, strict=True)]
        return "\n".join([heading, *rows, self._caption()]).rstrip()

    def _repr_html_(self) -> str:
        table = html_table(self._rows(), [*map(self._bar, self._timings)] if self._longest else ())
        return styled(f'{table}<div class="quiet">{escape(self._caption())}</div>')

    def _rows(self) -> Rows:
        first, timings = self._timings[0], self._timings
        columns = {
            "": [each.name for each in timings],
            "on": [each.device for each in timings],
            "median": [_scaled(each.median, _TIME_UNITS) for each in timings],
            "spread": [
                _share(each.spread / each.median) if each.median else "-" for each in timings
            ],
            "bandwidth": [_scaled(t.bandwidth, _RATE_UNITS) if t.bytes else "-" for t in timings],
            "of a copy": [_share(each.copy_share) if each.bytes else "-" for each in timings],
            "speed": [
                _speed(first.median / each.median) if each.median else "-" for each in timings
            ],
        }
        if len(set(columns["on"])) == 1:
            del columns["on"]
        if not any(each.bytes for each in timings):
            del columns["bandwidth"], columns["of a copy"]
        if len(timings) == 1:
            del columns["speed"]
        return [list(columns), *zip(*columns.values(), strict=True)]

    def _caption(self) -> str:
        rates = {each.device: _scaled(each.copy_rate, _RATE_UNITS) for each in self._timings}
        copies = " and ".join(f"{rate} on the {device}" for device, rate in rates.items())
        bars = ["Bars show time."] * bool(self._longest)
        return " ".join(bars + [f"A copy moves {copies}."] * any(t.bytes for t in self._timings))

    def _bar(self, timing: Timing) -> str:
        """The median, with a line across the middle half of the times."""
        low, median, high = (
            _BAR_PIXELS * timing._quantile(share) / self._longest for share in (0.25, 0.5, 0.75)
        )
        is_fastest = timing.median == min(each.median for each in self._timings)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_BAR_PIXELS}" height="{_BAR_HEIGHT}" '
            f'style="display: block; max-width: none" role="img">'
            f"<title>{escape(timing.name)}</title>"
            f'<rect width="{max(median, 1):.1f}" height="{_BAR_HEIGHT}" rx="2" '
            f'fill="{"#22a06b" if is_fastest else "#5b8fd9"}"/>'
            f'<path d="M{low:.1f} {_BAR_HEIGHT / 2}H{high:.1f}" stroke="currentColor" '
            'stroke-width="2"/></svg>'
        )


def _scaled(value: float, units: tuple[tuple[float, str], ...]) -> str:
    """Three digits, in the largest unit that the value fills."""
    rounded = float(f"{value:.3g}")
    size, unit = next((each for each in units if rounded >= each[0]), units[-1])
    return f"{f'{rounded / size:#.3g}'.rstrip('.')} {unit}"


def _speed(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 99.95 else f"{ratio:#.3g}×"


def _share(share: float) -> str:
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"
