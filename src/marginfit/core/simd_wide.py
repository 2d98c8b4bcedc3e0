"""Vectors that span several registers, and the operations on them that kernel machines need.

LLVM splits a wide vector into registers, which gives independent chains of arithmetic without
writing each one out. The operators and functions of `simd` apply to wide vectors too.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from marginfit.core.simd import Vector, call_llvm, element_pointer

# Numba's own annotation counts the typing context as an argument.
intrinsic: Any = extending.intrinsic
_INT32 = ir.IntType(32)


class Wide(Vector):
    """The Numba type of several registers of `dtype` values."""

    def __init__(self, dtype: Any, registers: int) -> None:
        super().__init__(dtype)
        self.count *= registers
        self.name = f"Wide({dtype}, {self.count})"


@register_model(Wide)
class _WideModel(models.PrimitiveModel):
    def __init__(self, manager: Any, wide: Wide) -> None:
        super().__init__(manager, wide, manager.lookup(Vector(wide.dtype)).get_value_type())
        self.be_type = ir.VectorType(self.be_type.element, wide.count)


def _shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector, mask)


def _broadcast(builder: Any, scalar: Any, kind: Any) -> Any:
    first = builder.insert_element(ir.Constant(kind, ir.Undefined), scalar, _INT32(0))
    return _shuffle(builder, first, [0] * kind.count)


def _constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(builder: Any, vector: Any, join: Callable[[Any, Any], Any]) -> Any:
    while half := vector.type.count // 2:
        halves = (_shuffle(builder, vector, range(start, start + half)) for start in (0, half))
        vector = join(*halves)
    return builder.extract_element(vector, _INT32(0))


def _loader(registers: int) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = context.get_value_type(signature.return_type)
            pointer = element_pointer(context, builder, signature, args)
            return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1, typ=kind)

        return Wide(array.dtype, registers)(array, index), generate

    return load


# Two or four registers of values, from `array[index]` onward.
load2, load4 = _loader(2), _loader(4)


@intrinsic
def put(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a wide vector from `array[index]` onward."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = element_pointer(context, builder, signature, args)
        builder.store(args[2], builder.bitcast(pointer, args[2].type.as_pointer()), align=1)

    return (types.void(array, index, vector), generate) if vector.dtype == array.dtype else None


@intrinsic
def like(typing: Any, vector: Any, value: Any) -> Any:
    """A vector of the same type, with `value` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, args[1], args[0].type)

    return vector(vector, vector.dtype), generate


@intrinsic
def absolute(typing: Any, vector: Any) -> Any:
    """The absolute value of each lane."""
    return vector(vector), lambda context, builder, _, args: call_llvm(builder, "llvm.fabs", args)


@intrinsic
def where_greater(typing: Any, a: Any, b: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes where a > b, and `otherwise` in the rest; also for scalars."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    kind = types.unliteral(a)
    return kind(kind, kind, kind, kind), generate


@intrinsic
def lane_sum(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, by adding halves."""
    return vector.dtype(vector), lambda _, builder, __, args: _fold(builder, args[0], builder.fadd)


@intrinsic
def peak(typing: Any, values: Any, offsets: Any) -> Any:
    """The largest value, and its lane's number plus that lane of `offsets`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, integer = args[0].type, context.get_value_type(types.intp)
        top = _fold(builder, args[0], lambda a, b: _larger(builder, a, b))
        hits = builder.fcmp_unordered("==", args[0], _broadcast(builder, top, kind))
        mask = builder.zext(builder.bitcast(hits, ir.IntType(kind.count)), integer)
        lane = builder.cttz(mask, cgutils.true_bit)
        offset = builder.fptosi(builder.extract_element(args[1], lane), integer)
        return context.make_tuple(builder, signature.return_type, [top, builder.add(lane, offset)])

    return types.Tuple([values.dtype, types.intp])(values, values), generate


def _power_of_two_series(degree: int) -> list[float]:
    """A polynomial for 2^x on [-½, ½], highest power first: Taylor's, with its tail folded in."""
    taylor = [math.log(2) ** power / math.factorial(power) for power in range(20)]
    series = np.polynomial.Polynomial(taylor).convert([-0.5, 0.5], np.polynomial.Chebyshev)
    tail = series - series.truncate(degree + 1)
    correction = tail.convert(kind=np.polynomial.Polynomial).coef
    return [float(taylor[power] - correction[power]) for power in range(degree, -1, -1)]


@intrinsic
def exp2(typing: Any, vector: Any) -> Any:
    """2^x to a few units in the last place, for x below 64.

    Results stop falling at 2^-80 (float32) or 2^-800, so that products stay normal numbers.
    """
    bits = vector.dtype.bitwidth
    mantissa, degree, lowest = (23, 5, -80.0) if bits == 32 else (52, 10, -800.0)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        integers = ir.VectorType(ir.IntType(bits), kind.count)
        x = _larger(builder, args[0], _constant(kind, lowest))
        # Adding this rounds x to a whole number, which it leaves in the lowest bits.
        rounder = _constant(kind, 1.5 * 2**mantissa)
        whole = builder.fadd(x, rounder)
        fraction = builder.fsub(x, builder.fsub(whole, rounder))
        value, *rest = (_constant(kind, term) for term in _power_of_two_series(degree))
        for term in rest:
            value = call_llvm(builder, "llvm.fmuladd", [value, fraction, term])
        exponent = builder.shl(builder.bitcast(whole, integers), _constant(integers, mantissa))
        return builder.bitcast(builder.add(builder.bitcast(value, integers), exponent), kind)

    return vector(vector), generate


def _column(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The values matrix[rows, column], for an intrinsic of (matrix, (rows, column), ...)."""
    matrix = signature.args[0]
    array = context.make_array(matrix)(context, builder, args[0])
    rows, column = cgutils.unpack_tuple(builder, args[1])
    return [
        builder.load(cgutils.get_item_pointer(context, builder, matrix, array, [row, column]))
        for row in cgutils.unpack_tuple(builder, rows)
    ]


@intrinsic
def copy_column(typing: Any, matrix: Any, index: Any, target: Any, start: Any) -> Any:
    """Write matrix[rows, column], where `index` is (rows, column), from `target[start]` onward."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = _column(context, builder, signature, args)
        vector = ir.Constant(ir.VectorType(values[0].type, len(values)), ir.Undefined)
        for lane, value in enumerate(values):
            vector = builder.insert_element(vector, value, _INT32(lane))
        pointer = element_pointer(context, builder, types.void(target, start), args[2:])
        builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)

    return types.void(matrix, index, target, start), generate


def _block_update(emit: Callable[[Any, Any, Any, Any], Any]) -> Any:
    """An intrinsic (matrix, (rows, column), vector, sums) -> sums, with a sum for each row."""

    @intrinsic
    def update(typing: Any, matrix: Any, index: Any, vector: Any, sums: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            entries = _column(context, builder, signature, args)
            results = [
                emit(builder, _broadcast(builder, entry, args[2].type), args[2], total)
                for entry, total in zip(
                    entries, cgutils.unpack_tuple(builder, args[3]), strict=True
                )
            ]
            return context.make_tuple(builder, sums, results)

        return sums(matrix, index, vector, sums), generate

    return update


@_block_update
def add_products(builder: Any, entry: Any, vector: Any, total: Any) -> Any:
    """Add entry × vector to each row's sum."""
    return call_llvm(builder, "llvm.fmuladd", [entry, vector, total])


@_block_update
def subtract_squares(builder: Any, entry: Any, vector: Any, total: Any) -> Any:
    """Take (entry − vector)² from each row's sum."""
    difference = builder.fsub(entry, vector)
    return call_llvm(builder, "llvm.fmuladd", [builder.fneg(difference), difference, total])


@_block_update
def subtract_distances(builder: Any, entry: Any, vector: Any, total: Any) -> Any:
    """Take |entry − vector| from each row's sum."""
    return builder.fsub(total, call_llvm(builder, "llvm.fabs", [builder.fsub(entry, vector)]))
