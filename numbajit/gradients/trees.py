"""Matches nested cotangents to the nested values that they belong to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numbajit import pytree
from numbajit.errors import caller, error


class LeafShape:
    """In a tree's outline, it stands for an array of this shape."""

    def __init__(self, shape: Iterable[int]) -> None:
        self.shape = tuple(shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LeafShape) and other.shape == self.shape

    def __hash__(self) -> int:
        return hash(self.shape)


def flattened(tree: Any, is_taken: Callable[[Any], bool]) -> tuple[Any, list[Any]]:
    """A tree's outline, and the leaves that were taken out of it."""
    outline = pytree.mapped(
        lambda x: LeafShape(getattr(x, "shape", ())) if is_taken(x) else x, tree
    )
    return outline, list(filter(is_taken, pytree.leaves(tree)))


def unflattened(outline: Any, values: Iterable[Any]) -> Any:
    rest = iter(values)
    return pytree.mapped(lambda x: next(rest) if isinstance(x, LeafShape) else x, outline)


def blanked(outline: Any) -> Any:
    """An outline with None for the leaves that were left in it."""
    return pytree.mapped(lambda x: x if isinstance(x, LeafShape) else None, outline)


def require_pair(returned: Any, name: str) -> None:
    if not (isinstance(returned, tuple | list) and len(returned) == 2):
        message = f"The forward of {name} must return a pair: the result and the residuals."
        raise error(TypeError, message, caller())


def matched(outline: Any, tree: Any, subject: str) -> Iterator[Any]:
    """What a tree has for each `LeafShape` of an outline. None may stand for any part of it."""
    if isinstance(outline, LeafShape):
        shape = "a container" if pytree.is_node(tree) else tuple(getattr(tree, "shape", ()))
        if tree is not None and shape != outline.shape:
            message = f"{subject} has {shape} where the shape {outline.shape} is needed."
            raise error(ValueError, message, caller())
        yield tree
    elif pytree.is_node(outline):
        keys = list(outline) if isinstance(outline, dict) else range(len(outline))
        is_alike = pytree.is_node(tree) and isinstance(tree, dict) == isinstance(outline, dict)
        is_alike = is_alike and len(tree) == len(keys)
        if tree is not None and not (is_alike and (type(keys) is range or {*keys} == {*tree})):
            wanted = f"the keys {keys}" if isinstance(outline, dict) else f"{len(keys)} items"
            found = "an array" if hasattr(tree, "shape") else f"a {type(tree).__name__}"
            message = (
                f"{subject} has {found} where a {type(outline).__name__} with {wanted} is needed."
            )
            raise error(TypeError, message, caller())
        for key in keys:
            yield from matched(outline[key], None if tree is None else tree[key], subject)
