"""The hooks through which `print`, IPython and notebooks show compiled code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numbajit.reports.details import Details

if TYPE_CHECKING:
    from numbajit.reports.contents import Contents


class Displayable:
    """The report's modules load on first use, since most programs never look at one.

    A short `__repr__` belongs in a later base, since IPython takes whichever hook comes first.
    """

    def _to_show(self) -> tuple[Details, str, str, bytes]:
        """The details, the LLVM IR, the PTX and the cubin."""
        raise NotImplementedError

    def _contents(self) -> Contents:
        from numbajit.reports.contents import gather

        return gather(*self._to_show())

    def __str__(self) -> str:
        from numbajit.reports import terminal

        return terminal.render(self._contents())

    def _repr_html_(self) -> str:
        from numbajit.reports import notebook

        return notebook.render(self._contents())

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))
