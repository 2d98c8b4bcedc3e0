"""BLAS and LAPACK from inside kernels, where a call compiles in far less time than a loop.

A routine takes its Fortran arguments after the leading flags: numbers by value, and an array, or
`at(array, index)`, for each address. Nothing is checked, and matrices are seen transposed.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from marginfit.core.simd import element_pointer, intrinsic


def _by_reference(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        value = context.make_array(kind)(context, builder, value).data
    elif kind != types.voidptr:
        wanted = types.float64 if isinstance(kind, types.Float) else types.intc
        value = cgutils.alloca_once_value(builder, context.cast(builder, value, kind, wanted))
    return builder.bitcast(value, cgutils.voidptr_t)


def routine(name: str, flags: str = "", has_status: bool = False) -> Any:
    """SciPy's routine of that name, for kernels. If it `has_status` (LAPACK), that is returned."""
    table = f"scipy.linalg.cython_{'lapack' if has_status else 'blas'}"
    # Cached kernels find the routine by this name, wherever it lies in their process.
    binding.add_symbol(symbol := f"marginfit_{name}", get_cython_function_address(table, name))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = zip(signature.args[0], cgutils.unpack_tuple(builder, args[0]), strict=True)
        status = cgutils.alloca_once_value(builder, context.get_constant(types.intc, 0))
        pointers = [context.insert_const_string(builder.module, flag) for flag in flags]
        pointers += [_by_reference(context, builder, kind, value) for kind, value in values]
        pointers += [builder.bitcast(status, cgutils.voidptr_t)] * has_status
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), pointers)
        return builder.load(status)

    @intrinsic
    def call(typing: Any, *arguments: Any) -> Any:
        return types.intc(types.StarArgTuple.from_types(arguments)), generate

    return call


@intrinsic
def at(typing: Any, array: Any, index: Any) -> Any:
    """The address of `array[index]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = element_pointer(context, builder, signature, args)
        return builder.bitcast(pointer, cgutils.voidptr_t)

    return types.voidptr(array, index), generate


@intrinsic
def move(typing: Any, count: Any, source: Any, target: Any) -> Any:
    """Copy `count` values of eight bytes between two addresses, which may overlap."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memmove(builder, args[2], args[1], args[0], 8)

    return types.void(types.intp, types.voidptr, types.voidptr), generate
