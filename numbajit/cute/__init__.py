"""Kernels over tensors with hierarchical layouts, in the style of NVIDIA's CuTe."""

from numbajit.cute import arch, math, nvgpu, pipeline
from numbajit.cute.algebra import (
    coalesce,
    complement,
    composition,
    flatten,
    group_modes,
    left_inverse,
    right_inverse,
)
from numbajit.cute.allocation import (
    SmemAllocator,
    make_fragment,
    make_fragment_like,
    make_shared_tensor,
    size_in_bytes,
)
from numbajit.cute.allocation import make_fragment as make_rmem_tensor
from numbajit.cute.allocation import make_fragment_like as make_rmem_tensor_like
from numbajit.cute.compiling import compile, range_constexpr
from numbajit.cute.copying import (
    CopyAtom,
    TiledCopy,
    autovec_copy,
    copy,
    make_copy_atom,
    make_tiled_copy,
    make_tiled_copy_D,
    make_tiled_copy_S,
    make_tiled_copy_tv,
)
from numbajit.cute.launching import jit, kernel
from numbajit.cute.layouts import (
    ComposedLayout,
    Layout,
    Swizzle,
    cosize,
    depth,
    make_composed_layout,
    make_layout,
    make_ordered_layout,
    make_swizzle,
    rank,
    size,
)
from numbajit.cute.matrix_copies import (
    make_tiled_copy_A,
    make_tiled_copy_B,
    make_tiled_copy_C,
    make_tiled_copy_C_atom,
)
from numbajit.cute.mma import MmaAtom, ThrMma, TiledMma, gemm, make_mma_atom, make_tiled_mma
from numbajit.cute.modes import (
    append,
    filter_zeros,
    get,
    prepend,
    product_each,
    select,
    slice_,
    tile_to_shape,
)
from numbajit.cute.printing import printf
from numbajit.cute.recasting import domain_offset, recast_layout, recast_ptr, recast_tensor
from numbajit.cute.shapes import Shape, ceil_div, round_up
from numbajit.cute.structs import struct
from numbajit.cute.tensors import Tensor, elem_less, from_dlpack, make_identity_tensor, make_tensor
from numbajit.cute.tiling import (
    blocked_product,
    flat_divide,
    local_partition,
    local_tile,
    logical_divide,
    logical_product,
    make_layout_tv,
    raked_product,
    tiled_divide,
    zipped_divide,
)
from numbajit.cute.tma import make_layout_image_mask
from numbajit.cute.values import ReductionOp, TensorSSA, full, full_like, where, zeros_like
from numbajit.primitives import casts as _casts
from numbajit.primitives.base import Constexpr, const_expr

# CuTe DSL's names for the element types.
Boolean = _casts.bool
Int8, Int16, Int32, Int64 = _casts.int8, _casts.int16, _casts.int32, _casts.int64
Uint8, Uint16, Uint32, Uint64 = _casts.uint8, _casts.uint16, _casts.uint32, _casts.uint64
Float8E4M3FN, Float8E5M2 = _casts.float8_e4m3fn, _casts.float8_e5m2
Float16, BFloat16 = _casts.float16, _casts.bfloat16
Float32, Float64 = _casts.float32, _casts.float64

__all__ = [
    "BFloat16",
    "Boolean",
    "ComposedLayout",
    "Constexpr",
    "CopyAtom",
    "Float8E4M3FN",
    "Float8E5M2",
    "Float16",
    "Float32",
    "Float64",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "Layout",
    "MmaAtom",
    "ReductionOp",
    "Shape",
    "SmemAllocator",
    "Swizzle",
    "Tensor",
    "TensorSSA",
    "ThrMma",
    "TiledCopy",
    "TiledMma",
    "Uint8",
    "Uint16",
    "Uint32",
    "Uint64",
    "append",
    "arch",
    "autovec_copy",
    "blocked_product",
    "ceil_div",
    "coalesce",
    "compile",
    "complement",
    "composition",
    "const_expr",
    "copy",
    "cosize",
    "depth",
    "domain_offset",
    "elem_less",
    "filter_zeros",
    "flat_divide",
    "flatten",
    "from_dlpack",
    "full",
    "full_like",
    "gemm",
    "get",
    "group_modes",
    "jit",
    "kernel",
    "left_inverse",
    "local_partition",
    "local_tile",
    "logical_divide",
    "logical_product",
    "make_composed_layout",
    "make_copy_atom",
    "make_fragment",
    "make_fragment_like",
    "make_identity_tensor",
    "make_layout",
    "make_layout_image_mask",
    "make_layout_tv",
    "make_mma_atom",
    "make_ordered_layout",
    "make_rmem_tensor",
    "make_rmem_tensor_like",
    "make_shared_tensor",
    "make_swizzle",
    "make_tensor",
    "make_tiled_copy",
    "make_tiled_copy_A",
    "make_tiled_copy_B",
    "make_tiled_copy_C",
    "make_tiled_copy_C_atom",
    "make_tiled_copy_D",
    "make_tiled_copy_S",
    "make_tiled_copy_tv",
    "make_tiled_mma",
    "math",
    "nvgpu",
    "pipeline",
    "prepend",
    "printf",
    "product_each",
    "raked_product",
    "range_constexpr",
    "rank",
    "recast_layout",
    "recast_ptr",
    "recast_tensor",
    "right_inverse",
    "round_up",
    "select",
    "size",
    "size_in_bytes",
    "slice_",
    "struct",
    "tile_to_shape",
    "tiled_divide",
    "where",
    "zeros_like",
    "zipped_divide",
]
