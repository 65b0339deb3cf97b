"""Estimates of what tracing a call costs and saves, in µs.

They count steps and read no clock, so a function is treated alike in every run.
"""

from __future__ import annotations

from dataclasses import dataclass

from numbajit.runtime.sequences import SHORTEST

# To trace an operation, or take a map through the passes; to plan a launch; and to plan one that
# no earlier launch is like.
_TRACING, _PLANNING, _NEW_PLANNING = 100.0, 300.0, 1500.0
# In a replay: a library call or a breakpoint beyond its own time; a launch from Python; and a
# launch in a native sequence.
_DECIDING, _LAUNCHING, _NATIVE_LAUNCHING = 10.0, 8.0, 0.1
# What a trace of a loop may cost in any case, and else in how many calls it must have paid.
_SMALL_TRACE, _CALLS_TO_PAY = 0.3e6, 300
# On the host and on a GPU: what it may cost at most, unless the first call alone pays for it.
_LARGE_TRACE = {True: 2.5e6, False: 10e6}
# What fusing saves for each element of an operation.
_SAVED_FOR_AN_ELEMENT = {True: 3e-4, False: 1.5e-6}
# What a map of few elements may take the library beyond the time of any operation.
_MARGIN_FOR_A_MAP = 0.5
# Under PyTorch's autograd, the host's time for both directions: of a fused stretch; of one of the
# library's operations that could fuse; and of one that cannot, with the views and casts around it.
_AUTOGRAD_NODE, _RECORDED_OPERATION, _RECORDED_CALL = 150.0, {True: 10.0, False: 40.0}, 200.0
# A backward takes three times the work of its forward.
_BOTH_DIRECTIONS = 4
# With fewer turns or decisions than these, a call is too short for the estimates to matter.
_LEAST_TURNS, _LEAST_DECISIONS = 16, 32


@dataclass
class Costs:
    # The library's own time for an operation on few elements.
    operation_time: float
    is_on_host: bool = True
    turns: int = 0
    operations: int = 0
    maps: int = 0
    decisions: int = 0
    tracing: float = 0.0
    # What a replay saves, which may be less than nothing.
    saved: float = 0.0
    autograd_nodes: int = 0
    _launches_in_a_row: int = 0
    # The part of `saved` that grows with the arrays.
    _saved_on_elements: float = 0.0
    # How many operations have added maps, and the number of the last.
    _fused: int = 0
    _last_fused: int = 0

    def add_operation(self) -> None:
        self.operations += 1
        self.tracing += _TRACING
        self.saved += self.operation_time

    def add_map(self, elements: int) -> None:
        self.maps += 1
        self._fused += self._last_fused != self.operations
        self._last_fused = self.operations
        self.tracing += _TRACING
        self.add_elements(elements)

    def add_elements(self, count: float) -> None:
        self.saved += (saved := count * _SAVED_FOR_AN_ELEMENT[self.is_on_host])
        self._saved_on_elements += saved

    def add_decision(self) -> None:
        self.decisions += 1
        self.tracing += _PLANNING
        self.saved -= _DECIDING + self.operation_time
        self._launches_in_a_row = 0

    def add_launch(self, is_new: bool) -> None:
        self.tracing += _NEW_PLANNING if is_new else _PLANNING
        self._launches_in_a_row += 1
        is_native = self._launches_in_a_row > SHORTEST
        self.saved -= _NATIVE_LAUNCHING if is_native else _LAUNCHING

    @property
    def is_too_long(self) -> bool:
        """Whether to stop tracing."""
        allowed = min(_CALLS_TO_PAY * self.saved, max(_LARGE_TRACE[self.is_on_host], self.saved))
        return self.turns >= _LEAST_TURNS and self.tracing > max(_SMALL_TRACE, allowed)

    def is_in_debt(self, earlier_tracing: float, replays: int) -> bool:
        """Whether the paths of a loop keep costing more than their replays save."""
        debt = earlier_tracing + self.tracing - replays * self.saved
        return self.turns >= _LEAST_TURNS and debt > _LARGE_TRACE[self.is_on_host]

    @property
    def is_too_small(self) -> bool:
        """Whether the arrays are too small for a replay to win, even if each map is slow."""
        if self.autograd_nodes:
            nodes, work = self.autograd_nodes * _AUTOGRAD_NODE, self._saved_on_elements
            lost = nodes - self._fused * _RECORDED_OPERATION[self.is_on_host]
            # A GPU's work hides the host's time only if it outlasts all of that.
            to_hide = lost if self.is_on_host else nodes + self.decisions * _RECORDED_CALL
            return lost > 0 and work * _BOTH_DIRECTIONS < to_hide
        return self.is_on_host and self.saved + self.maps * _MARGIN_FOR_A_MAP < 0

    @property
    def has_costly_decisions(self) -> bool:
        """Whether a loop decides so often that its replay would be slower than the plain one."""
        return self.turns >= _LEAST_TURNS and self.decisions >= _LEAST_DECISIONS and self.saved < 0
