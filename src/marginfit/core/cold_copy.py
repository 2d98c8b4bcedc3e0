"""Copying to memory that will not be read soon, without passing through the cache."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from marginfit.core.jit import jit
from marginfit.core.simd import LANES, VECTOR_BYTES, Vector, element_pointer, intrinsic, load
from marginfit.core.types import Array


@intrinsic
def _store_uncached(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = element_pointer(context, builder, signature, args)
        pointer = builder.bitcast(pointer, args[2].type.as_pointer())
        hint = builder.module.add_metadata([ir.IntType(32)(1)])
        builder.store(args[2], pointer, align=VECTOR_BYTES).set_metadata("nontemporal", hint)

    return types.void(array, index, Vector(array.dtype)), generate


@intrinsic
def _fence(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@jit
def _copy_vectors(source: Array, target: Array) -> None:
    for first in range(0, len(source), LANES):
        _store_uncached(target, first, load(source, first))
    _fence()  # Such stores are not otherwise ordered with those of other threads.


def cold_copy(source: Array, target: Array) -> None:
    """Copy a contiguous vector of bytes, without first fetching the target from memory."""
    start = min(len(source), -target.ctypes.data % VECTOR_BYTES)
    stop = len(source) - (len(source) - start) % VECTOR_BYTES
    target[:start], target[stop:] = source[:start], source[stop:]
    _copy_vectors(source[start:stop].view(np.int64), target[start:stop].view(np.int64))
