"""Functions that only compiled code calls. Having no entry from Python, they compile faster."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def inner(function: Function) -> Function:
    """As `jit`, for a function that allocates nothing."""
    return register_jitable(error_model="numpy", _nrt=False)(function)


def inner_fast(function: Function) -> Function:
    """As `jit_fast`, for a function that allocates nothing."""
    return register_jitable(
        error_model="numpy", _nrt=False, fastmath={"reassoc", "contract", "nsz"}
    )(function)
