"""What lets one loop serve dense and sparse rows: the cell, a few values of a row in one vector.

A dense row's cell is `DENSE_CELL` adjacent columns, and a sparse row's is `SPARSE_CELL` stored
values. Functions learn which from the argument `columns`, which is None for dense rows. Cells
support `+ - *` and the arithmetic of `core.simd`. All of this exists only inside compiled code.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from marginfit.core.simd import Vector, element_pointer, intrinsic

# A dense cell is a cache line. In narrower registers its halves make independent sums.
DENSE_CELL, SPARSE_CELL = 8, 4
_INT32 = ir.IntType(32)


class _Cell(Vector):
    def __init__(self, is_dense: bool) -> None:
        self.dtype, self.count = types.float64, DENSE_CELL if is_dense else SPARSE_CELL
        types.Type.__init__(self, f"Cell({self.count})")


@register_model(_Cell)
class _CellModel(models.PrimitiveModel):
    def __init__(self, manager: Any, cell: _Cell) -> None:
        super().__init__(manager, cell, ir.VectorType(ir.DoubleType(), cell.count))


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    chosen = ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, chosen)


def _load(builder: Any, pointer: Any, element: Any, count: int) -> Any:
    kind = ir.VectorType(element, count)
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1, typ=kind)


@intrinsic
def cell_at(typing: Any, values: Any, index: Any, columns: Any) -> Any:
    """The cell of a row's values, float32 or float64, that starts at `values[index]`."""
    cell = _Cell(columns == types.none)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = element_pointer(context, builder, signature, args)
        stored = _load(builder, pointer, context.get_value_type(values.dtype), cell.count)
        is_wide = values.dtype == types.float64
        return stored if is_wide else builder.fpext(stored, context.get_value_type(cell))

    return cell(values, index, columns), generate


@intrinsic
def locate(typing: Any, columns: Any, index: Any, start: Any, stride: Any) -> Any:
    """Where the coefficients lie for the cell at `index` of a row that begins at `start`.

    That is one number for a dense cell, and one for each value of a sparse one.
    """
    place = types.intp if columns == types.none else types.UniTuple(types.intp, SPARSE_CELL)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if columns == types.none:
            return builder.sub(args[1], args[2])
        first = element_pointer(context, builder, signature, args)
        found = (builder.load(builder.gep(first, [_INT32(i)])) for i in range(SPARSE_CELL))
        places = [builder.mul(builder.zext(each, args[3].type), args[3]) for each in found]
        return context.make_tuple(builder, place, places)

    return place(columns, types.intp, types.intp, types.intp), generate


def _pointers(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    first = element_pointer(context, builder, signature, args)
    is_dense = isinstance(signature.args[2], types.Integer)
    places = [args[2]] if is_dense else cgutils.unpack_tuple(builder, args[2])
    return [builder.gep(first, [place]) for place in places]


@intrinsic
def read(typing: Any, array: Any, offset: Any, place: Any) -> Any:
    """The cell of `array[offset:]` at a place that `locate` gave."""
    cell = _Cell(isinstance(place, types.Integer))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _pointers(context, builder, signature, args)
        if len(pointers) == 1:
            return _load(builder, pointers[0], ir.DoubleType(), cell.count)
        vector = ir.Constant(context.get_value_type(cell), ir.Undefined)
        for lane, pointer in enumerate(pointers):
            vector = builder.insert_element(vector, builder.load(pointer), _INT32(lane))
        return vector

    return cell(array, types.intp, place), generate


@intrinsic
def write(typing: Any, array: Any, offset: Any, place: Any, cell: Any) -> Any:
    """The inverse of `read`. Where padding repeats a column, the first value wins."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers, vector = _pointers(context, builder, signature, args), args[3]
        if len(pointers) == 1:
            builder.store(vector, builder.bitcast(pointers[0], vector.type.as_pointer()), align=1)
        else:
            for lane in reversed(range(len(pointers))):
                builder.store(builder.extract_element(vector, _INT32(lane)), pointers[lane])

    return types.void(array, types.intp, place, cell), generate


@intrinsic
def spread(typing: Any, value: Any, columns: Any) -> Any:
    """A cell that holds the number throughout."""
    cell = _Cell(columns == types.none)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank = ir.Constant(context.get_value_type(cell), ir.Undefined)
        return _pick(builder, builder.insert_element(blank, args[0], _INT32(0)), [0] * cell.count)

    return cell(types.float64, columns), generate


@intrinsic
def add_up(typing: Any, cell: Any) -> Any:
    """The sum of a cell's numbers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[0]
        while half := total.type.count // 2:
            halves = (_pick(builder, total, list(range(at, at + half))) for at in (0, half))
            total = builder.fadd(*halves)
        return builder.extract_element(total, _INT32(0))

    return types.float64(cell), generate
