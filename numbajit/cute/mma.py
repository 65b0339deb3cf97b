"""Matrix products: what one instruction computes, and how a block's threads share a tile."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from html import escape
from typing import Any

from numbajit.cute import shapes
from numbajit.cute.algebra import compose, right_inverse
from numbajit.cute.copying import for_each
from numbajit.cute.integers import integer, is_static, require
from numbajit.cute.layouts import Layout, arranged, joined, make_layout, size
from numbajit.cute.mma_ops import MmaOp
from numbajit.cute.shapes import Printable, Shape, are_same, printed, text
from numbajit.cute.tensors import Tensor
from numbajit.cute.tiling import ThreadValueLayout, logical_divide, numbering, zipped_divide
from numbajit.errors import error
from numbajit.primitives.matrices import rebind
from numbajit.primitives.records import emit, staged

# Which of M, N and K each operand has. As in CuTe, B is indexed (N, K).
_AXES = {"A": (0, 2), "B": (1, 2), "C": (0, 1)}
_ONE = Layout(1, 0)


class MmaAtom(Printable):
    """One matrix instruction. Make it with `make_mma_atom`."""

    op: MmaOp
    _accumulates: Any

    @property
    def shape_mnk(self) -> Shape:
        """The M, N and K of one instruction."""
        return self.op._shape

    @property
    def tv_layout_A(self) -> Layout:
        """Maps (thread, value) to an index into one instruction's (M, K)."""
        return self._with_tile("A")

    @property
    def tv_layout_B(self) -> Layout:
        """Maps (thread, value) to an index into one instruction's (N, K)."""
        return self._with_tile("B")

    @property
    def tv_layout_C(self) -> Layout:
        """Maps (thread, value) to an index into one instruction's (M, N)."""
        return self._with_tile("C")

    def make_fragment_A(self, input: Any) -> Tensor:
        """What `gemm` takes for a partition of A: registers, or for `wgmma` the shared memory."""
        return self.op._fragment("A", input)

    def make_fragment_B(self, input: Any) -> Tensor:
        """What `gemm` takes for a partition of B: registers, or for `wgmma` the shared memory."""
        return self.op._fragment("B", input)

    def make_fragment_C(self, input: Any) -> Tensor:
        """Accumulators that start at zero, for a partition of C or its shape."""
        return self.op._fragment("C", input)

    def set(self, modifier: Any, value: Any) -> None:
        """Say whether later products add to `c`, with `warpgroup.Field.ACCUMULATE`."""
        # The atom is a value, so the variable that holds it gets another.
        rebind(self, self._changed(modifier, value), _SHARED_ATOM)

    def _changed(self, field: Any, value: Any) -> MmaAtom:
        self.op._check_field(field)
        return replace(self, _accumulates=emit(int, emit(bool, value)))

    def _with_tile(self, operand: str) -> ThreadValueLayout:
        layout, tile = self.op._layout_tv(operand), _picked(self.op._shape, operand)
        return ThreadValueLayout(layout.shape, layout.stride, tile)

    def _printed(self) -> Iterator[Any]:
        return printed(self.op)

    def _repr_html_(self) -> str | None:
        return make_tiled_mma(self)._repr_html_()


# The compiler must see which variable `set` is called on, so that method is compiled.
MmaAtom.set = MmaAtom.set.__wrapped__  # type: ignore[attr-defined, method-assign]
_SHARED_ATOM = (
    "set() changes the atom in one variable of this function, so no caller, attribute or tuple can "
    "hold it. Make one here, with atom = cute.make_mma_atom(tiled_mma.op), and pass that to gemm()."
)


def _picked(items: Any, operand: str) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in _AXES[operand])


class TiledMma(MmaAtom):
    """Says which thread holds which elements of a tile's product. Make it with `make_tiled_mma`."""

    _atoms: Layout
    _permutations: tuple[Layout, Layout, Layout]

    @property
    def size(self) -> int:
        """How many threads take part."""
        return size(self.thr_layout_vmnk)

    @property
    def thr_layout_vmnk(self) -> Layout:
        """Maps a place in an atom, and the atom's place along M, N and K, to a thread."""
        threads, atoms = size(self.op._layout_tv("C"), 0), self._atoms
        spread = Layout(atoms.shape, shapes.mapped(lambda step: step * threads, atoms.stride))
        return joined([Layout(threads, 1), *spread._modes])

    @property
    def tv_layout_A_tiled(self) -> Layout:
        """Maps (thread, value) to an index into the tile's (M, K)."""
        return self._tiled_layout("A")

    @property
    def tv_layout_B_tiled(self) -> Layout:
        """Maps (thread, value) to an index into the tile's (N, K)."""
        return self._tiled_layout("B")

    @property
    def tv_layout_C_tiled(self) -> Layout:
        """Maps (thread, value) to an index into the tile's (M, N)."""
        return self._tiled_layout("C")

    def get_tile_size(self, mode_idx: int) -> int:
        """The tile's M, N or K, for a mode of 0, 1 or 2."""
        return size(joined(self._permutations), mode_idx)

    def get_slice(self, thr_idx: Any) -> ThrMma:
        """One thread's share. The index counts modulo `size`."""
        thread = integer(thr_idx, "A thread's index") % self.size
        return ThrMma(self.op, self._accumulates, self._atoms, self._permutations, thread)

    def partition_shape_A(self, shape_mk: Shape) -> Shape:
        """The shape that `partition_A` gives for a tensor of this shape."""
        return self._share("A", make_layout(shape_mk), 0).shape

    def partition_shape_B(self, shape_nk: Shape) -> Shape:
        """The shape that `partition_B` gives for a tensor of this shape."""
        return self._share("B", make_layout(shape_nk), 0).shape

    def partition_shape_C(self, shape_mn: Shape) -> Shape:
        """The shape that `partition_C` gives for a tensor of this shape."""
        return self._share("C", make_layout(shape_mn), 0).shape

    def _spread(self, operand: str, layout: Layout) -> list[Layout]:
        """An operand's modes as threads, one atom's values, atoms along each axis, and the rest."""
        permutations, names = _picked(self._permutations, operand), _picked("MNK", operand)
        tile = tuple(map(size, permutations))
        problem = f"The tile of {operand}, ({','.join(names)}) = {text(tile)}, does not divide"
        require(len(layout._modes) > 1, f"{problem} {text(layout.shape)}, which has one mode.")
        for extent, step in zip(shapes.sizes_of(layout.shape), tile, strict=False):
            require(extent % step == 0, f"{problem} the shape {text(layout.shape)}.")
        permuted = logical_divide(layout, permutations)
        atom, rest = zipped_divide(permuted, _picked(self.op._shape, operand))._modes
        lanes, values = compose(atom, self.op._layout_tv(operand))._modes
        counts = shapes.sizes_of(self._atoms.shape)
        own, rest = zipped_divide(rest, _picked(counts, operand))._modes
        along = dict(zip(_AXES[operand], own._modes, strict=True))
        atoms = (along.get(axis, Layout(count, 0)) for axis, count in enumerate(counts))
        threads = compose(joined([lanes, *atoms]), right_inverse(self.thr_layout_vmnk))
        return [threads, values, *rest._modes]

    def _share(self, operand: str, tensor: Any, thread: Any) -> Any:
        modes = self._spread(operand, arranged(tensor, f"partition_{operand}")._plain)
        return tensor._around(joined(modes))._part((thread, *[None] * (len(modes) - 1)))

    def _tiled_layout(self, operand: str) -> ThreadValueLayout:
        tile = tuple(map(size, _picked(self._permutations, operand)))
        threads, values, *rest = self._spread(operand, make_layout(tile))
        layout = joined([threads, joined([values, joined(rest)])])
        return ThreadValueLayout(layout.shape, layout.stride, tile)

    def _printed(self) -> Iterator[Any]:
        tile = text(tuple(map(size, self._permutations)))
        yield from (*printed(self.op), f", atoms {self._atoms}, tile {tile}")

    def _repr_html_(self) -> str | None:
        parts = [f'<div style="font:12px monospace">{escape(text(self))}</div>']
        for operand in "CAB":
            title = f"{operand} ({', '.join(_picked('MNK', operand))})"
            if are_same(self.op._layout_tv(operand).stride[0], 0) and self.shape_mnk != (1, 1, 1):
                parts.append(f"<p>{title} is read from shared memory.</p>")
            else:
                parts.append(f"<p>{title}</p>{self._tiled_layout(operand)._drawn(title) or ''}")
        return "".join(parts)


class ThrMma(TiledMma):
    """One thread's share of a `TiledMma`."""

    thr_idx: Any

    def partition_A(self, input_mk: Tensor) -> Tensor:
        """The thread's part of A: (one atom's, atoms along M, atoms along K, other modes...)."""
        return self._share("A", input_mk, self.thr_idx)

    def partition_B(self, input_nk: Tensor) -> Tensor:
        """The thread's part of B: (one atom's, atoms along N, atoms along K, other modes...)."""
        return self._share("B", input_nk, self.thr_idx)

    def partition_C(self, input_mn: Tensor) -> Tensor:
        """The thread's part of C: (one atom's, atoms along M, atoms along N, other modes...)."""
        return self._share("C", input_mn, self.thr_idx)


@staged
def make_mma_atom(op: Any) -> MmaAtom:
    """The atom of an operation from `cute.nvgpu`, `cute.nvgpu.warp` or `cute.nvgpu.warpgroup`."""
    if not isinstance(op, MmaOp):
        message = "op must be a matrix operation, such as cute.nvgpu.MmaUniversalOp(dtype), got"
        raise error(TypeError, f"{message} {op!r}.")
    return MmaAtom(op, 1)


@staged
def make_tiled_mma(
    op_or_atom: Any, atom_layout_mnk: Any = (1, 1, 1), permutation_mnk: Any = None
) -> TiledMma:
    """Lay atoms over a tile, each with threads of its own, as many along M, N and K as given.

    `permutation_mnk` makes the tile larger, with an extent or a layout for each of its axes.
    """
    atom = op_or_atom if isinstance(op_or_atom, MmaAtom) else make_mma_atom(op_or_atom)
    atoms = atom_layout_mnk if isinstance(atom_layout_mnk, Layout) else make_layout(atom_layout_mnk)
    given = shapes.top_level(shapes.mapped(lambda mode: mode, permutation_mnk))
    if len(atoms._modes) > 3 or len(given) > 3 or are_same(size(atoms), 0):
        message = f"{atoms} and {text(given)} may have only the modes M, N and K, and none empty."
        raise error(ValueError, message)
    atoms = joined([*atoms._modes, _ONE, _ONE][:3])
    numbering(atoms, "atom_layout_mnk")
    permutations = []
    for axis, wanted in enumerate((*given, None, None, None)[:3]):
        least = atom.op._shape[axis] * size(atoms, axis)
        layout = wanted if isinstance(wanted, Layout) else make_layout(wanted or least)
        numbering(layout, "A mode of permutation_mnk")
        if not is_static(size(layout)) or size(layout) % least:
            message = f"The atoms cover {least} along {'MNK'[axis]}, which does not divide"
            raise error(ValueError, f"{message} the tile's {size(layout)}.")
        permutations.append(layout)
    return TiledMma(atom.op, atom._accumulates, atoms, tuple(permutations))  # type: ignore[arg-type]


def _as_three_modes(atom: MmaAtom, name: str, tensor: Any) -> Tensor:
    """An operand of `gemm` as (one atom's values, atoms along one axis, atoms along the other)."""
    if not isinstance(tensor, Tensor):
        raise error(TypeError, f"gemm() takes tensors, but {name} is {tensor!r}.")
    operand = name.upper().replace("D", "C")
    dtype, count = atom.op._types["ABC".index(operand)], size(atom.op._layout_tv(operand), 1)
    if tensor.element_type is not dtype:
        message = f"{atom.op} takes {dtype.name} for {name}, got {tensor.element_type.name}."
        raise error(TypeError, message)
    modes = tensor._plain._modes
    if (
        len(modes) > 3
        or not all(is_static(size(mode)) for mode in modes)
        or size(modes[0]) != count
    ):
        raise error(
            ValueError,
            f"{name} has the shape {text(tensor.shape)}, but gemm() needs up to three constant "
            f"modes, with {count} values in the first. Make it with partition_{operand} or "
            f"make_fragment_{operand}, and index any further modes.",
        )
    return tensor._around(joined([*modes, _ONE, _ONE][:3]))


@staged
def gemm(atom: MmaAtom, d: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
    """`d = a @ b.T + c`, on a thread's fragments. All of an atom's threads must call it.

    `a` is (values, M, K), `b` is (values, N, K), and `c` and `d` are (values, M, N), in atoms.
    Last modes of one atom may be left out.
    """
    if not isinstance(atom, MmaAtom):
        raise error(TypeError, f"gemm() takes an MMA atom or a tiled MMA first, got {atom!r}.")
    named = zip("dabc", (d, a, b, c), strict=True)
    d, a, b, c = (_as_three_modes(atom, *pair) for pair in named)
    (m, k), (n, depth), *results = (shapes.sizes_of(each.shape)[1:] for each in (a, b, c, d))
    if k != depth or results != [(m, n)] * 2 or not k:
        raise error(
            ValueError,
            f"gemm() cannot multiply {m} by {k} atoms of a with {n} by {depth} of b, into "
            f"{text(results[0])} of c and {text(results[1])} of d.",
        )

    def adding(addend: Tensor, accumulates: Any, first: int) -> Callable[[Any], None]:
        def step(turn: Any) -> None:
            column, row, place = shapes.unravelled(turn, [n, m, k])
            here, along = (None, row, column), (None, row, first + place)
            operands = a[along], b[None, column, first + place], addend[here]
            atom.op._multiply(d[here], *operands, accumulates)

        return step

    for_each(m * n, adding(c, atom._accumulates, 0))
    for_each(m * n * (k - 1), adding(d, 1, 1))
