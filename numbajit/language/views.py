"""Views that give an array's memory another shape or another element type."""

from __future__ import annotations

from numbajit import dtypes
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Array, Constant, Number, Opaque, Value
from numbajit.compiler.ir.graph import Literal
from numbajit.compiler.ir.operations import PointerType
from numbajit.errors import error
from numbajit.language.arrays import advanced


def complex_part(evaluator: Evaluator, array: Array, part: int) -> Value:
    """`.real` or `.imag`, as part 0 or 1."""
    builder = evaluator.builder
    if array.dtype.kind != "c" and not part:
        return array
    if array.casts:
        raise error(TypeError, "A view made by cast() has no parts. Take those of an element.")
    if array.stored.kind != "c":
        [zeros] = builder.emit("constant", [], [PointerType.GLOBAL], bytes(array.stored.itemsize))
        strides, readonly = (Constant(0),) * len(array.shape), "it is a real array's .imag."
        return Array(array.stored, Opaque(zeros), array.shape, strides, readonly=readonly)
    wide = (builder.convert(stride, dtypes.int64).operand for stride in array.strides)
    doubled = (builder.compute("mul", each, Literal(dtypes.int64, 2), exact=True) for each in wide)
    steps = tuple(Number(dtypes.int64, (each,)) for each in doubled)
    view = array.replace(stored=array.stored.real, strides=steps)
    return view.replace(pointer=advanced(builder, view, Literal(dtypes.int64, part)))
