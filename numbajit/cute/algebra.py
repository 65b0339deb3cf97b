"""The operations that the rest of the layout algebra is built from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from numbajit.cute import shapes
from numbajit.cute.integers import choose, integer, is_known, is_static, require, surely
from numbajit.cute.layouts import (
    ComposedLayout,
    Layout,
    LayoutLike,
    Swizzle,
    arranged,
    cosize,
    from_flat,
    joined,
    make_layout,
    plain,
    size,
)
from numbajit.cute.shapes import Mode, Shape, are_same, text
from numbajit.errors import error
from numbajit.primitives.records import staged

A = TypeVar("A", bound=LayoutLike)


def _merged(modes: Iterable[Mode]) -> list[Mode]:
    """The modes without those of one element, and joined where one continues another."""
    result: list[Mode] = []
    for extent, stride in modes:
        if are_same(extent, 1):
            continue
        if result and are_same(result[-1][1] * result[-1][0], stride):
            before, stride = result.pop()
            extent = before * extent
        result.append((extent, stride))
    return result


def by_mode(operation: Callable[[Layout, Layout], Layout], layout: Layout, tiler: Any) -> Layout:
    """Apply an operation with a layout, or to each mode with its own item of a tuple."""
    if tiler is None:
        return layout
    if not isinstance(tiler, tuple | list):
        is_layout = isinstance(tiler, LayoutLike)
        tile = plain(tiler, "A tiler") if is_layout else make_layout(integer(tiler, "A tiler"))
        return operation(layout, tile)
    if len(tiler) > len(modes := layout._modes):
        message = f"The tiler {text(tuple(tiler))} has more modes than the layout {layout}."
        raise error(ValueError, message)
    done = (by_mode(operation, *pair) for pair in zip(modes, tiler, strict=False))
    return joined([*done, *modes[len(tiler) :]])


@staged
def coalesce(layout: A, target_profile: Shape = 1) -> A:
    """The same function of an index, in as few modes as can be.

    With a profile such as (1, 1), each of those modes is coalesced by itself.
    """
    whole = arranged(layout, "coalesce")._plain
    return layout._around(
        by_mode(lambda part, _: from_flat(_merged(part._flat)), whole, target_profile)
    )


@staged
def flatten(layout: A) -> A:
    """The same modes, without their nesting."""
    modes = arranged(layout, "flatten")._plain._flat
    return layout._around(joined(Layout(*mode) for mode in modes))


@staged
def group_modes(layout: A, begin: int, end: int | None = None) -> A:
    """Nest the modes from `begin` up to `end` in one."""
    modes = arranged(layout, "group_modes")._plain._modes
    end = len(modes) if end is None else end
    if not (is_static(begin) and is_static(end) and 0 <= begin < end <= len(modes)):
        raise error(IndexError, f"The layout {layout._plain} has no modes {begin} up to {end}.")
    return layout._around(joined([*modes[:begin], joined(modes[begin:end]), *modes[end:]]))


def compose(outer: Layout, inner: Layout) -> Layout:
    # The last mode has no end, so that `inner` may reach past `outer`.
    *bounded, (_, last_stride) = _merged(outer._flat) or outer._flat[-1:] or [(1, 0)]
    if any(are_same(extent, 0) for extent, _ in bounded):
        bounded = []
    problem = f"The composition of {outer} with {inner} does not exist: "
    # How far the modes of `inner` together move along each bounded mode.
    reaches: list[Any] = [0] * len(bounded)

    def of_mode(count: Any, step: Any) -> Layout:
        if are_same(step, 0) or are_same(count, 0):
            return Layout(count, 0)
        is_static_count, modes = is_static(count), []
        for position, (extent, stride) in enumerate(bounded):
            skips, fits = step % extent == 0, (count - 1) * step < extent
            taken = choose(skips, 1, choose(fits, count, extent // step))
            divides = (extent % step == 0) & (count % choose(taken > 0, taken, 1) == 0)
            require(
                (step > 0) & (skips | fits | divides),
                f"{problem}the mode {count}:{step} does not split evenly over {extent} elements.",
            )
            if is_static_count and is_known(taken):
                taken = int(taken)  # a part of a static extent is static
            if not are_same(taken, 1):
                modes.append((taken, stride * step))
                reaches[position] += (taken - 1) * step
            count, step = count // taken, choose(skips, step // extent, 1)
        if not (modes and are_same(count, 1)):
            modes.append((count, last_stride * step))
        return from_flat(modes)

    parts = [of_mode(*mode) for mode in inner._flat]
    for reach, (extent, _) in zip(reaches, bounded, strict=True):
        require(reach < extent, f"{problem}its modes together run past an extent of {extent}.")
    return Layout(
        shapes.nested_like(inner.shape, (part.shape for part in parts)),
        shapes.nested_like(inner.shape, (part.stride for part in parts)),
    )


@staged
def composition(outer: Any, inner: Any) -> Any:
    """The layout that maps `c` to `outer(inner(c))`. `outer` may be a tensor or a swizzle.

    `inner` is a layout, an integer `n` for `n:1`, or a tuple of these with an item for each mode.
    """
    if isinstance(outer, Swizzle):
        return ComposedLayout(outer, 0, plain(inner, "What a swizzle is composed with"))
    whole = arranged(outer, "composition")._plain
    return outer._around(by_mode(compose, whole, inner))


def _by_stride(layout: Layout, name: str) -> list[tuple[Any, Any, Any]]:
    """The stride, extent and index step of each mode that moves, from the least stride up."""
    modes = _merged(layout._flat)
    steps = shapes.compact_strides(extent for extent, _ in modes)
    moving = [
        (stride, extent, step)
        for (extent, stride), step in zip(modes, steps, strict=True)
        if not are_same(stride, 0)
    ]
    if any(isinstance(stride, shapes.Basis) or surely(stride < 0) for stride, _, _ in moving):
        raise error(ValueError, f"{name} needs strides from 0 up, got {layout}.")
    if len(moving) > 1 and not all(is_known(stride) for stride, _, _ in moving):
        message = f"{name} must order the strides of {layout}, so they must be constants."
        raise error(TypeError, f"{message} Compute it on the host, and pass it to the kernel.")
    return sorted(moving, key=lambda mode: mode[0]) if len(moving) > 1 else moving


def fill_in(layout: Layout, total: Any, exactly: bool) -> Layout:
    """The complement. With `exactly`, it and `layout` must leave no offset out."""
    modes, covered = [], 1
    for stride, extent, _ in _by_stride(layout, "A complement"):
        require(extent > 0, f"The layout {layout} is empty, so it has no complement.")
        require(stride >= covered, f"The modes of {layout} overlap, so it has no complement.")
        if exactly:
            require(stride % covered == 0, f"Copies of the tile {layout} cannot fill its gaps.")
        modes.append((stride // covered, covered))
        covered = stride * extent
    repeats = shapes.ceil_div(total, covered)
    if is_static(repeats):
        return from_flat(_merged([*modes, (repeats, covered)]))
    # Kept even if it is 1 this time, so that one kernel serves every size.
    return from_flat([*_merged(modes), (repeats, covered)])


@staged
def complement(layout: Layout, cotarget: Shape = None) -> Layout:
    """The layout of the places at which copies of `layout` go, to cover `cotarget` offsets."""
    layout = plain(layout, "The argument of complement()")
    return fill_in(layout, cosize(layout) if cotarget is None else size(cotarget), exactly=False)


@staged
def right_inverse(layout: Layout) -> Layout:
    """The largest layout `r` for which `layout(r(i)) == i`."""
    modes, covered = [], 1
    layout = plain(layout, "The argument of right_inverse()")
    steps = shapes.compact_strides(extent for extent, _ in layout._flat)
    waiting = list(zip(layout._flat, steps, strict=True))
    while found := [
        at
        for at, ((n, stride), _) in enumerate(waiting)
        if are_same(stride, covered) and not are_same(n, 1)
    ]:
        (extent, stride), step = waiting.pop(found[0])
        modes.append((extent, step))
        covered = extent * stride
    return from_flat(_merged(modes))


@staged
def left_inverse(layout: Layout) -> Layout:
    """A layout `l` for which `l(layout(i)) == i`, apart from modes whose stride is 0."""
    layout = plain(layout, "The argument of left_inverse()")
    modes, (last_stride, last_extent, last_step) = [], (1, 1, 0)
    for stride, extent, step in _by_stride(layout, "A left inverse"):
        require(
            (stride % last_stride == 0) & (stride >= last_stride * last_extent),
            f"The layout {layout} has no left inverse: its modes overlap, or their strides do not "
            "divide one another.",
        )
        modes.append((stride // last_stride, last_step))
        last_stride, last_extent, last_step = stride, extent, step
    return from_flat(_merged([*modes, (last_extent, last_step)]))
