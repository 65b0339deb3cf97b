"""Derivatives of functions of numbers, for the package's own kernels. They are not public."""

from __future__ import annotations

from typing import Any

from numbajit.primitives.base import in_kernel

# The name of the ambient value that counts the calls of `jacobian` around the code at hand.
DIFFERENTIATING = "differentiating"


@in_kernel
def jacobian(function: Any, arguments: tuple[Any, ...], positions: tuple[int, ...]) -> Any:
    """A column for each of `positions`: the derivative of each result by that argument.

    It is None where no path leads from the one to the other, and otherwise at least a float32.
    """


@in_kernel
def call_with_vjp(function: Any, forward: Any, backward: Any, arguments: tuple[Any, ...]) -> Any:
    """`function(*arguments)`, whose derivative is given by the two functions of a `custom_vjp`."""
