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
def call_with_vjp(name: str, function: Any, fixed: Any, rules: Any, arguments: Any) -> Any:
    """`function(*arguments)`, whose derivative is given by the two functions of a `custom_vjp`."""


class HasOwnDerivative:
    """What kernels see of a `custom_vjp`."""

    __name__: str
    py_func: Any
    # Its `nondiff_argnums`, and its forward and backward.
    _fixed: tuple[int, ...]
    _rules: tuple[Any, Any] | None

    def in_kernel(self) -> Any:
        # All that a call depends on is in its closure, where the cache finds it.
        name, function, fixed, rules = self.__name__, self.py_func, self._fixed, self._rules

        def with_own_derivative(*arguments: Any) -> Any:
            return call_with_vjp(name, function, fixed, rules, arguments)

        return with_own_derivative
