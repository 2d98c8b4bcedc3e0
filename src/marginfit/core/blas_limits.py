"""Reading and setting how many threads the loaded BLAS libraries may use."""

from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the controller looks for it)
from threadpoolctl import ThreadpoolController


@cache
def _controller(*apis: str) -> Any:
    return ThreadpoolController().select(user_api=list(apis))


@cache
def blas_libraries(*, per_thread: bool) -> list[Any]:
    """The BLAS libraries that keep a limit for each thread, or those with one for the process."""
    return [
        library
        for library in _controller("blas").lib_controllers
        if per_thread
        == (library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp")
    ]


def set_limits(chosen: list[Any], limits: list[int]) -> None:
    """Give each library its limit."""
    for library, limit in zip(chosen, limits, strict=True):
        library.set_num_threads(limit)
    if chosen:
        # threadpoolctl ignores other threads until the one that set a limit leaves such a block.
        # One over no library does as well, and costs the least.
        with _controller().limit(limits=None):
            pass


def limit_to_one(chosen: list[Any]) -> list[int]:
    """Make the libraries serial, and return their limits before."""
    before = [library.num_threads for library in chosen]
    set_limits(chosen, [1] * len(chosen))
    return before
