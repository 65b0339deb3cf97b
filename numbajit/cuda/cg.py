"""Cooperative groups."""

from __future__ import annotations

from numbajit.primitives.internal import sync_grid


class GridGroup:
    """All the threads of the launch."""

    def sync(self) -> None:
        """Wait for the whole grid. The kernel is launched so that all its blocks run at once."""
        sync_grid()


_GRID = GridGroup()


def this_grid() -> GridGroup:
    """The group of all the launch's threads."""
    return _GRID
