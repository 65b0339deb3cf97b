"""The layout algebra, against C++ CuTe's values, the `tensor-layouts` package and its own laws."""

import math
import pickle

import numpy as np
import pytest
from oracle import EFFORT

import numbajit as jit
from numbajit import cute

L = cute.make_layout
ATOM = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), jit.int8)


def values(layout):
    return [layout(i) for i in range(cute.size(layout))]


def test_the_values_of_cpp_cute():
    threads, patch = L((4, 32), (32, 1)), L((4, 4), (4, 1))
    tiler, layout_tv = cute.make_layout_tv(threads, patch)
    assert (tiler, str(layout_tv)) == ((16, 128), "((32,4),(4,4)):((64,4),(16,1))")
    offsets = np.arange(64 * 512).reshape(64, 512)
    for tensor in (cute.from_dlpack(offsets), cute.from_dlpack(offsets).mark_layout_dynamic()):
        tiles = cute.zipped_divide(tensor, tiler)
        assert str(tiles.layout) == "((16,128),(4,4)):((512,1),(8192,128))"
        block = tiles[(None, None), 1]
        assert (str(block.layout), block[0]) == ("(16,128):(512,1)", 8192)
        atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), tensor.element_type)
        mine = cute.make_tiled_copy_tv(atom, threads, patch).get_slice(33).partition_S(block)
        assert (str(mine.layout), mine[0]) == ("((1,(4,4)),1,1):((0,(1,512)),0,0)", 10244)


def test_a_layout_takes_an_index_or_a_coordinate():
    layout = L((2, (3, 4)), (12, (1, 3)))
    assert layout(11) == layout(1, 5) == layout((1, (2, 1))) == 17
    assert (cute.size(layout), cute.cosize(layout), cute.size(layout, mode=[1, 0])) == (24, 24, 3)
    assert (cute.rank(layout), cute.depth(layout), cute.depth(L(5))) == (2, 2, 0)
    assert layout(None, (1, None)) == L((2, 4), (12, 3))
    assert layout[1] == L((3, 4), (1, 3)) == pickle.loads(pickle.dumps(layout[1]))
    assert L((layout[1], layout[0])) == L(((3, 4), 2), ((1, 3), 12))
    assert L([2, np.int32(3)]) == L((2, 3), (1, 2)) != L((2, 3), (3, 1))
    assert cute.make_ordered_layout((2, (3, 4), 5), (2, 0, 1)).stride == (60, (1, 3), 12)
    assert cute.group_modes(cute.flatten(layout), 0, 2) == L(((2, 3), 4), ((12, 1), 3))
    assert cute.coalesce(layout, (1, 1)) == L((2, 12), (12, 1))
    assert cute.ceil_div((10, 7, 3), (4, 7)) == (3, 1, 3)


def random_layout(rng, gaps=True, most_modes=4):
    """Its modes do not overlap."""
    extents = [
        int(n) for n in rng.choice([1, 2, 2, 3, 4, 4, 6, 8], rng.integers(1, most_modes + 1))
    ]
    strides, covered = [0] * len(extents), 1
    for axis in rng.permutation(len(extents)):
        strides[axis] = covered * (int(rng.choice([1, 1, 2, 3])) if gaps else 1)
        covered = strides[axis] * extents[axis]
    split = int(rng.integers(0, len(extents)))

    def nest(items):
        if len(items) == 1:
            return items[0]
        return (*items[: split - 1], tuple(items[split - 1 :])) if split > 1 else tuple(items)

    return L(nest(extents), nest(strides))


def random_tiler(rng, layout):
    if rng.random() < 0.4 or cute.rank(layout) == 1:
        return random_layout(rng, most_modes=2)
    modes = range(rng.integers(1, cute.rank(layout) + 1))
    return tuple(L(int(rng.choice([1, 2, 3, 4])), int(rng.choice([1, 1, 2]))) for _ in modes)


_ON_ONE = ["coalesce", "right_inverse", "left_inverse", "complement"]
_WITH_TILER = ["composition", "logical_divide", "zipped_divide", "tiled_divide", "flat_divide"]
_WITH_LAYOUT = ["logical_product", "blocked_product", "raked_product"]


@pytest.mark.parametrize("name", _ON_ONE + _WITH_TILER + _WITH_LAYOUT)
def test_random_layouts_agree_with_tensor_layouts(name):
    oracle = pytest.importorskip("tensor_layouts")

    def theirs(value):
        if isinstance(value, tuple):
            return tuple(map(theirs, value))
        return oracle.Layout(value.shape, value.stride) if hasattr(value, "stride") else value

    rng, compared, cases = np.random.default_rng(list(name.encode())), 0, 200 * EFFORT
    for _ in range(cases):
        # Unlike C++ CuTe, the oracle does not put copies of a block into the block's own gaps.
        gaps = name not in ("blocked_product", "raked_product")
        given = [layout := random_layout(rng, gaps, 3 if name in _WITH_LAYOUT else 4)]
        if name in _WITH_TILER:
            # Past a mode of one element, the oracle stands still and we go on, as predicates need.
            while any(cute.size(layout, mode) == 1 for mode in range(cute.rank(layout))):
                given = [layout := random_layout(rng)]
            given.append(random_tiler(rng, layout))
        elif name in _WITH_LAYOUT:
            given.append(random_layout(rng, most_modes=2))
        elif name == "complement":
            given.append(int(rng.integers(1, 4)) * cute.cosize(layout))
        try:
            ours = getattr(cute, name)(*given)
            expected = getattr(oracle, {"composition": "compose"}.get(name, name))(
                *map(theirs, given)
            )
        except ValueError:  # the next test checks that we refuse only what does not exist
            continue
        indices = values(layout) if name == "left_inverse" else range(cute.size(ours))
        indices = list(indices)[:: max(1, len(indices) // 50)]
        assert [ours(i) for i in indices] == [expected(i) for i in indices], (given, ours, expected)
        if name != "left_inverse":
            assert cute.size(ours) == oracle.size(expected), (given, ours, expected)
        assert (cute.cosize(layout), cute.rank(layout), cute.depth(layout)) == tuple(
            measure(theirs(layout)) for measure in (oracle.cosize, oracle.rank, oracle.depth)
        )
        compared += 1
    assert compared > cases // 2


def test_a_composition_is_right_or_refused():
    rng, outcomes = np.random.default_rng(1), []
    for _ in range(600 * EFFORT):
        outer = random_layout(rng)
        inner = L(*(tuple(int(n) for n in rng.integers(low, 7, 2)) for low in (1, 0)))
        expected = [outer(i) for i in values(inner)]
        if max(values(inner)) < cute.size(outer):
            try:
                outcomes.append(values(cute.composition(outer, inner)) == expected)
            except ValueError:
                continue
    assert len(outcomes) > 150 and all(outcomes)


def test_swizzles_agree_with_tensor_layouts():
    oracle = pytest.importorskip("tensor_layouts")
    layout = L((8, 64), (64, 1))
    for numbers in [(3, 3, 3), (2, 0, 4), (0, 4, 3), (2, 1, -3), (3, 2, 4)]:
        ours = cute.composition(cute.make_swizzle(*numbers), layout)
        expected = oracle.compose(oracle.Swizzle(*numbers), oracle.Layout((8, 64), (64, 1)))
        assert values(ours) == [expected(i) for i in range(512)]
        assert values(ours(3, None)) == [expected(3, j) for j in range(64)]
        assert sorted(values(cute.zipped_divide(ours, (4, 8)))) == list(range(512))
    assert str(ours) == "S<3,2,4> o 0 o (8,64):(64,1)"
    assert cute.cosize(cute.composition(cute.make_swizzle(1, 0, 1), L(3))) == 4


_IN_KERNELS = {
    "coalesce": lambda a: cute.coalesce(a),
    "composition": lambda a: cute.composition(a, L((2, 6), (6, 1))),
    "by mode": lambda a: cute.composition(a, (L(3, 2), 2)),
    "complement": lambda a: cute.complement(L(2, 3), a.shape),
    "zipped_divide": lambda a: cute.zipped_divide(a, (4, 3)),
    "logical_divide": lambda a: cute.logical_divide(a, 3),
    "tiled_divide": lambda a: cute.tiled_divide(a, (2,)),
    "flat_divide": lambda a: cute.flat_divide(a, (5, L(2, 2))),
    "blocked_product": lambda a: cute.blocked_product(L((2, 2)), a),
    "raked_product": lambda a: cute.raked_product(L((2, 2)), a),
    "ordered": lambda a: cute.make_ordered_layout(a.shape, (1, 0)),
    "swizzled": lambda a: cute.composition(cute.make_swizzle(2, 0, 2), a),
    "inverses": lambda a: L((cute.right_inverse(L((2, 3), (3, 1))), cute.left_inverse(L(4, 2)))),
}


@pytest.mark.parametrize("is_static", [True, False])
def test_kernels_compute_what_the_host_does(device, is_static):
    operations = tuple(_IN_KERNELS.values())

    @cute.kernel
    def tabulate(out, source):
        for row, operation in enumerate(operations):
            layout = operation(source.layout)
            for i in range(cute.size(layout) + out[row, 0]):
                out[row, i] = layout(i)

    out, source = device.zeros((len(operations), 100), "int64"), device.zeros((6, 4), "int8")
    tabulate(out, cute.from_dlpack(source) if is_static else source).launch()
    for (name, operation), row in zip(_IN_KERNELS.items(), device.get(out).tolist()):
        expected = values(operation(L((6, 4), (4, 1))))
        assert row == expected + [0] * (100 - len(expected)), name


def test_static_layouts_fold_and_print(device, capfd):
    @cute.kernel
    def show(tensor):
        tiles = cute.zipped_divide(L((8, 6)), (4, 3))
        room = jit.local_memory(cute.const_expr(cute.size(tiles, 1)), jit.int8)
        print(tiles, len(room), tensor.layout, tiles == L(((4, 3), (2, 2)), ((1, 8), (4, 24))))

    show(device.zeros((3, 5), "int8")).launch()
    device.get(device.zeros(1, "int8"))
    assert capfd.readouterr().out == "((4,3),(2,2)):((1,8),(4,24)) 4 (3,5):(5,1) True\n"


def test_a_composition_that_fails_only_at_run_time_raises(device):
    @cute.kernel
    def first_four(out, source):
        out[0] = cute.composition(source.layout, 4)(3)

    out = device.zeros(1, "int64")
    first_four(out, device.zeros((2, 5), "int8")).launch()
    assert device.get(out)[0] == 6
    with pytest.raises(ValueError, match=r"composition of \(\?,\?\):\(\?,1\) with 4:1 does not"):
        first_four(out, device.zeros((3, 5), "int8")).launch()


@pytest.mark.parametrize(
    ("attempt", "kind", "words"),
    [
        (lambda: L((4, 8), (1, (4, 2))), ValueError, "shape (4,8) and the stride (1,(4,2)) do not"),
        (lambda: L((4, 2.0)), TypeError, "got 2.0. Use //"),
        (lambda: L((4, -1)), ValueError, "negative"),
        (lambda: L((4, 8))(1, 2, 3), IndexError, "(1,2,3) does not fit the layout (4,8):(1,4)"),
        (lambda: cute.composition(L((6, 4), (4, 1)), L(4, 4)), ValueError, "(6,4):(4,1) with 4:4"),
        (lambda: cute.composition(L((4, 4), (1, 9)), L((2, 2), (2, 2))), ValueError, "together"),
        (lambda: cute.zipped_divide(L((4, 8)), (2, 2, 2)), ValueError, "(2,2,2) has more modes"),
        (lambda: cute.logical_divide(L(24), L((2, 2), (1, 3))), ValueError, "cannot fill its gaps"),
        (lambda: cute.complement(L((4, 2), (1, 2)), 16), ValueError, "(4,2):(1,2) overlap"),
        (lambda: cute.left_inverse(L((4, 2), (1, 2))), ValueError, "has no left inverse"),
        (lambda: cute.make_layout_tv(L((4, 8), (1, 8)), L(2)), ValueError, "(4,8):(1,8), must"),
        (lambda: cute.make_ordered_layout((4, 8), (0, 1, 2)), ValueError, "does not match"),
        (lambda: cute.make_swizzle(3, 0, 2), ValueError, "shift of at least"),
        (lambda: cute.size(L((4, 8)), mode=2), IndexError, "no mode 2"),
        (lambda: cute.zipped_divide(np.zeros(4), 2), TypeError, "cute.from_dlpack"),
        (lambda: cute.make_tensor(np.zeros(4), L(3, 2)), ValueError, "3:2 reaches offsets 0 to 4"),
        (lambda: cute.from_dlpack(np.zeros((2, 3)))[2, 0], IndexError, "size 2 in (2,3):(3,1)"),
        (lambda: cute.from_dlpack(np.zeros(4)).load(), TypeError, "Only a kernel"),
        (lambda: cute.size(np.zeros(4)), TypeError, "cute.from_dlpack"),
        (lambda: cute.composition((4, 4), 2), TypeError, "takes a layout or a tensor"),
        (lambda: cute.composition(L(8), -2), ValueError, "negative"),
        (lambda: cute.ceil_div([4, 4], [2, 0]), ValueError, "from 1 up"),
        (lambda: cute.make_tiled_copy(ATOM, L((8, 8)), (4, 4)), ValueError, "past a tile of (4,4)"),
        (lambda: cute.nvgpu.tcgen05, NotImplementedError, "is not available"),
    ],
)
def test_errors_show_the_layouts(attempt, kind, words):
    with pytest.raises(kind) as caught:
        attempt()
    assert isinstance(caught.value, jit.Error) and words in str(caught.value)
    assert kind is NotImplementedError or caught.value.locations[0].filename == __file__


def test_other_missing_names_are_ordinary():
    assert not hasattr(cute, "pytestmark") and not hasattr(cute, "summary")


def test_an_identity_tensor_follows_its_tiles():
    places = cute.make_identity_tensor((10, (2, 3)))
    assert (str(places.layout), places[13]) == ("(10,(2,3)):(1@0,(1@0@1,1@1@1))", (3, (1, 0)))
    edge = cute.local_tile(cute.make_identity_tensor((1, 7)), (2, 4), (0, 1))
    assert [edge[i] for i in range(8)] == [(i, j) for j in range(4, 8) for i in range(2)]
    assert [cute.elem_less(edge[i], (1, 7)) for i in range(8)] == [1, 0, 1, 0, 1, 0, 0, 0]


def test_local_tiles_and_partitions_match_numpys_slices():
    array = np.arange(8 * 12).reshape(8, 12)[::-1]
    tensor = cute.from_dlpack(array)

    def contents(part):
        shape = [cute.size(part, mode) for mode in range(cute.rank(part))]
        return np.array([part[i] for i in range(math.prod(shape))]).reshape(shape, order="F")

    assert np.array_equal(contents(cute.local_tile(tensor, (4, 3), (1, 2))), array[4:, 6:9])
    strip = cute.local_tile(tensor, (4, 99, 3), (1, 0, None), proj=(1, None, 1))
    assert np.array_equal(contents(strip), array[4:].reshape(4, 4, 3).transpose(0, 2, 1))
    threads = L((2, 4), (4, 1))
    assert np.array_equal(contents(cute.local_partition(tensor, threads, 6)), array[1::2, 2::4])
    rows = cute.local_partition(tensor, threads, 6, proj=(1, None))
    assert np.array_equal(contents(rows), array[1::2])
    assert np.array_equal(contents(tensor[:, 3]), array[:, 3])


def test_layouts_draw_themselves():
    def cells(value):
        return [part.split(">", 1)[1].split("</td>")[0] for part in html(value).split("<td")[1:]]

    html = lambda value: value._repr_html_()
    assert cells(L((2, 3), (1, 2))) == ["0", "2", "4", "1", "3", "5"]
    swizzled = cute.composition(cute.make_swizzle(1, 0, 1), L((2, 2), (2, 1)))
    assert cells(swizzled) == ["0", "1", "3", "2"] and "S&lt;1,0,1&gt;" in html(swizzled)
    tiling = cute.make_layout_tv(L((2, 1)), L((1, 2)))
    assert cells(tiling) == cells(tiling[1]) == ["T0<br>V0", "T0<br>V1", "T1<br>V0", "T1<br>V1"]
    assert "the first 32 × 128 of 4096 × 4096" in html(L((4096, 4096)))
    assert html(cute.make_identity_tensor(4)) is None
