"""The one way that kernels are compiled: serial, free of the GIL, and cached on disk."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiler(**options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
        try:
            return cast(Function, numba.njit(cache=True, **settings)(function))
        except RuntimeError:  # No writable cache folder: compile in each process.
            return cast(Function, numba.njit(**settings)(function))

    return decorate


# Strict IEEE arithmetic, as compensated sums need.
jit = _compiler()
# Sums may be reordered and fused, so they vectorise. NaN and infinity still propagate.
_FAST = {"reassoc", "contract", "nsz"}
jit_fast = _compiler(fastmath=_FAST)


def inner(function: Function) -> Function:
    """As `jit`, for a function that only kernels call and that allocates nothing.

    With no entry from Python and no reference counting, it compiles faster.
    """
    return register_jitable(error_model="numpy", _nrt=False)(function)


def inner_fast(function: Function) -> Function:
    """As `inner`, with the arithmetic of `jit_fast`."""
    return register_jitable(error_model="numpy", _nrt=False, fastmath=_FAST)(function)
