"""Explicit SIMD vectors for Numba kernels that LLVM will not block into registers by itself.

A vector fills one register: `lanes(array)` values of float32 or float64. It supports `+ - * /`
and the functions below, all of which exist only inside compiled code. An index is an integer or
a tuple, is never wrapped or checked, and names the first of several values adjacent in memory.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

# Numba's own annotation keeps the typing context, which callers never pass, as an argument.
intrinsic: Any = extending.intrinsic

_FEATURES = vars(config)["CPU_FEATURES"]
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
# Where registers are narrower, LLVM splits each vector in two.
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32
LANES = VECTOR_BYTES // 8
_INT32 = ir.IntType(32)


class Vector(types.Type):
    """The Numba type of a register of `dtype` values."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def element_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The address of `array[index]`, for an intrinsic whose first arguments are those two."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    is_tuple = isinstance(index_type, types.BaseTuple)
    values = cgutils.unpack_tuple(builder, args[1]) if is_tuple else [args[1]]
    kinds = list(index_type) if is_tuple else [index_type]
    indices = [context.cast(builder, v, t, types.intp) for v, t in zip(values, kinds, strict=True)]
    return cgutils.get_item_pointer(context, builder, array_type, array, indices)


def call_llvm(builder: Any, name: str, args: Any) -> Any:
    """Call an element-wise LLVM intrinsic, such as `llvm.fma`, on scalars or vectors."""
    kind = args[0].type
    is_vector = isinstance(kind, ir.VectorType)
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if is_vector else kind.intrinsic_name
    signature = ir.FunctionType(kind, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"{name}.{suffix}")
    return builder.call(function, args)


def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    dtype, vector = signature.args[0].dtype, signature.return_type
    stored = ir.VectorType(context.get_value_type(dtype), vector.count)
    pointer = builder.bitcast(
        element_pointer(context, builder, signature, args), stored.as_pointer()
    )
    values = builder.load(pointer, align=1, typ=stored)
    return (
        values if dtype == vector.dtype else builder.fpext(values, context.get_value_type(vector))
    )


@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """The number of the array's values in a vector."""
    count = Vector(array.dtype).count
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`."""
    return Vector(array.dtype)(array, index), _load


@intrinsic
def load64(typing: Any, array: Any, index: Any) -> Any:
    """`LANES` values of a float32 or float64 array, as a float64 vector."""
    return Vector(types.float64)(array, index), _load


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector from `array[index]` onward."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = element_pointer(context, builder, signature, args)
        builder.store(args[2], builder.bitcast(pointer, args[2].type.as_pointer()), align=1)

    return types.void(array, index, Vector(array.dtype)), generate


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A vector with the scalar, whose type it takes, in every lane."""
    vector = Vector(types.unliteral(value))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
        first = builder.insert_element(blank, args[0], _INT32(0))
        zeros = ir.Constant(ir.VectorType(_INT32, vector.count), None)
        return builder.shuffle_vector(first, blank, zeros)

    return vector(vector.dtype), generate


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, added pairwise."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [builder.extract_element(args[0], _INT32(lane)) for lane in range(vector.count)]
        while half := len(parts) // 2:
            parts = [builder.fadd(a, b) for a, b in zip(parts[:half], parts[half:], strict=True)]
        return parts[0]

    return vector.dtype(vector), generate


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of `array[index]`, which may lie out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = element_pointer(context, builder, signature, args)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, into_l2, data = _INT32(0), _INT32(2), _INT32(1)
        builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), read, into_l2, data])

    return types.void(array, index), generate


@intrinsic
def keep_rolled(typing: Any) -> Any:
    """Forbid unrolling the enclosing loop, at no cost.

    A kernel is optimised anew inside each caller, and unrolled further each time. One that
    fills the registers then spills them, and runs at half speed when loaded from the cache.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        builder.call(nothing, [], attrs=("convergent", "nounwind"))

    return types.void(), generate


def _ternary(name: str) -> Any:
    @intrinsic
    def function(typing: Any, a: Any, b: Any, c: Any) -> Any:
        return a(a, a, a), lambda context, builder, signature, args: call_llvm(builder, name, args)

    return function


def binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An intrinsic on two values of one type, from `emit(builder, left, right)`."""

    @intrinsic
    def function(typing: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda context, builder, signature, args: emit(builder, *args)

    return function


# a * b + c, for vectors or scalars: `fma` always rounds once, `mul_add` does what is fastest.
fma = _ternary("llvm.fma")
mul_add = _ternary("llvm.fmuladd")
# As the hardware has them: the second argument wins if either is NaN.
maximum = binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


def _overload_operators(instruction: str, *operators: Any) -> None:
    function = binary(lambda builder, a, b: getattr(builder, instruction)(a, b))

    def implement(a: Any, b: Any) -> Any:
        def apply(a: Any, b: Any) -> Any:
            return function(a, b)

        return apply if isinstance(a, Vector) and a == b else None

    for each in operators:
        overload(each)(implement)


_overload_operators("fadd", operator.add, operator.iadd)
_overload_operators("fsub", operator.sub, operator.isub)
_overload_operators("fmul", operator.mul, operator.imul)
_overload_operators("fdiv", operator.truediv, operator.itruediv)
