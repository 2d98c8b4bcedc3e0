"""Dense matrices described by addresses, so that kernels read any of them in place.

One compiled kernel then serves both orders and precisions of an array, and the separate columns
of an Arrow table.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from marginfit.core.jit import inner, jit
from marginfit.core.simd import LANES, Vector, element_pointer, intrinsic
from marginfit.core.types import Array

# The rows of a layout, which has an entry for each column of its matrix.
ADDRESS, STEP, KIND, LEVEL = range(4)
DOUBLE, SINGLE, INTEGER, INDICATOR = range(4)
KINDS = {np.dtype(np.float64): DOUBLE, np.dtype(np.float32): SINGLE, np.dtype(np.int64): INTEGER}
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Indicator(NamedTuple):
    """A column that is 1 where the int64 `codes` equal `level`, and 0 elsewhere."""

    codes: Array
    level: int


def address_of(array: Array) -> int:
    """Where an array's first value lies."""
    return array.__array_interface__["data"][0]


class ColumnView:
    """A matrix whose columns lie anywhere. It offers what moments need of an array.

    Attributes
    ----------
    layout : array of shape (4, n_columns)
        Each column's address, bytes from row to row, kind, and level if it is an indicator.
    extremes : array of shape (2, n_columns)
        The least and greatest values that Gram matrices of these rows, or of slices of them,
        have met. A pass of their own would have to fetch every value from memory again.
    """

    def __init__(self, columns: Sequence[Array | Indicator]) -> None:
        entries, self._owners = [], []
        for column in columns:
            values, level = column if isinstance(column, Indicator) else (column, None)
            kind = KINDS[values.dtype] if level is None else INDICATOR
            entries.append((address_of(values), values.strides[0], kind, level or 0))
            self._owners.append(values)
        (n_rows,) = {len(values) for values in self._owners}
        self.shape = n_rows, len(entries)
        self.layout = np.array(entries, np.int64).T.copy()
        self.dtype = np.dtype(np.float32 if (self.layout[KIND] == SINGLE).all() else np.float64)
        self.extremes = np.repeat([[np.inf], [-np.inf]], len(entries), axis=1)

    def __getitem__(self, rows: slice | Array) -> Any:
        """A view for a slice, and an array for indices."""
        if not isinstance(rows, slice):
            if len(rows) and not 0 <= rows.min() <= rows.max() < self.shape[0]:
                raise IndexError("The rows lie outside the matrix.")
            taken = np.empty((len(rows), self.shape[1]))
            _take(self.layout, rows, taken)
            return taken
        kept, view = range(self.shape[0])[rows], object.__new__(ColumnView)
        vars(view).update(vars(self), shape=(len(kept), self.shape[1]), layout=self.layout.copy())
        view.layout[ADDRESS] += kept.start * self.layout[STEP]
        view.layout[STEP] *= kept.step
        return view

    def toarray(self) -> Array:
        """A copy, as a sparse matrix gives one."""
        return self[np.arange(self.shape[0])]


def _load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1, typ=kind)


def _vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(values[0].type, len(values)), ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _INT32(lane))
    return vector


def _widened(context: Any, builder: Any, values: Any) -> Any:
    doubles = context.get_value_type(Vector(types.float64))
    return values if values.type == doubles else builder.fpext(values, doubles)


@intrinsic
def _scalar_at(typing: Any, address: Any, dtype: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(builder, args[0], context.get_value_type(signature.return_type))

    return dtype.instance_type(types.int64, dtype), generate


@intrinsic
def vector_at(typing: Any, address: Any, dtype: Any) -> Any:
    """`LANES` adjacent values of `np.float32` or `np.float64`, as a float64 vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(dtype.instance_type), LANES)
        return _widened(context, builder, _load(builder, args[0], kind))

    return Vector(types.float64)(types.int64, dtype), generate


@intrinsic
def lane_tuple(typing: Any, array: Any, index: Any) -> Any:
    """`LANES` adjacent int64 values as a tuple, which stays in registers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.ptrtoint(element_pointer(context, builder, signature, args), _INT64)
        return _load(builder, address, context.get_value_type(signature.return_type))

    return types.UniTuple(types.int64, LANES)(array, index), generate


@intrinsic
def gather(typing: Any, addresses: Any, steps: Any, row: Any, dtype: Any) -> Any:
    """One row of `LANES` columns of `np.float32` or `np.float64`, as a float64 vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(dtype.instance_type)
        columns = zip(*(cgutils.unpack_tuple(builder, each) for each in args[:2]), strict=True)
        places = (builder.add(address, builder.mul(step, args[2])) for address, step in columns)
        values = [_load(builder, place, kind) for place in places]
        return _widened(context, builder, _vector(builder, values))

    return Vector(types.float64)(addresses, steps, types.int64, dtype), generate


@intrinsic
def indicate(typing: Any, values: Any, kinds: Any, levels: Any) -> Any:
    """A row that was gathered as float64, with the codes of its indicators turned to 1 or 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = ir.VectorType(_INT64, LANES)
        kinds, levels = (_vector(builder, cgutils.unpack_tuple(builder, t)) for t in args[1:])
        is_level = builder.icmp_signed("==", builder.bitcast(args[0], integers), levels)
        one, zero = (ir.Constant(args[0].type, [value] * LANES) for value in (1.0, 0.0))
        is_indicator = builder.icmp_signed("==", kinds, ir.Constant(integers, [INDICATOR] * LANES))
        return builder.select(is_indicator, builder.select(is_level, one, zero), args[0])

    return values(values, kinds, levels), generate


@intrinsic
def prefetch_at(typing: Any, address: Any) -> Any:
    """Start loading a cache line, which need not exist."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, into_l2, data = _INT32(0), _INT32(2), _INT32(1)
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t), read, into_l2, data])

    return types.void(types.int64), generate


@inner
def value_at(address: int, kind: int, level: int) -> float:
    """A cell of a column of any kind."""
    if kind == DOUBLE:
        return _scalar_at(address, np.float64)
    if kind == SINGLE:
        return _scalar_at(address, np.float32)
    whole = _scalar_at(address, np.int64)
    return 1.0 * whole if kind == INTEGER else 1.0 * (whole == level)


@jit
def _take(layout: Array, rows: Array, taken: Array) -> None:
    for j in range(layout.shape[1]):
        for i in range(len(rows)):
            address = layout[ADDRESS, j] + rows[i] * layout[STEP, j]
            taken[i, j] = value_at(address, layout[KIND, j], layout[LEVEL, j])
