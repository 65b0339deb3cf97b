"""What `benchmark` found."""

from __future__ import annotations

import dataclasses
import operator
from typing import TYPE_CHECKING

from numbajit.errors import caller, error

if TYPE_CHECKING:
    from numbajit.profiling.comparison import Comparison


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
        from numbajit.profiling.comparison import Comparison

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
