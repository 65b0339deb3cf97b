"""Any library's array -> one view; its stream; and results of the same kind."""

from __future__ import annotations

from typing import Any

from numbajit.arrays.libraries import library_of
from numbajit.arrays.view import HOST, Borrowed, Library, View, unsupported_dtype
from numbajit.errors import Error, error


def view_of(value: Any, subject: str, any_dtype: bool = False) -> tuple[Library, View] | None:
    """Describe an array, or return None for anything else. Errors begin with `subject`.

    It must hold numbers, unless `any_dtype` allows times and structured types too.
    """
    if (library := library_of(value)) is None:
        return None
    try:
        view = library.view(value)
        if view.dtype.kind in "mMV" and not any_dtype:
            raise unsupported_dtype(view.dtype)
    except Error as problem:
        if problem.args[0][:1].islower():  # the libraries leave the subject to us
            problem.args = (f"{subject} {problem.args[0]}",)
        raise
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as problem:
        reason = str(problem).strip().partition("\n")[0]
        raise error(TypeError, f"{subject} does not give access to its memory: {reason}") from None
    needed = view.dtype.alignment
    # Arrow's buffers may come off a socket at any address, which a CPU does not mind.
    is_exempt = view.device == HOST and isinstance(value, Borrowed)
    if view.pointer % needed and all(view.shape) and not is_exempt:
        raise error(ValueError, f"{subject} is not aligned to {needed} bytes. Pass a copy.")
    return library, view


def describe_place(device: int) -> str:
    return "the host" if device == HOST else f"GPU {device}"
