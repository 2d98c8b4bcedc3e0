"""The one way that kernels are compiled: serial, free of the GIL, and cached on disk."""

import gc
import re
import sys
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted, register_jitable

from marginfit.core.threads import interruptibly

Function = TypeVar("Function", bound=Callable[..., Any])

# No check for division by zero, and no entry from C.
_EVERY_KERNEL: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _source(module: str) -> bytes:
    return Path(sys.modules[module].__file__ or "").read_bytes()


@cache
def _stamp(module: str) -> int:
    """A checksum of the files from which a module imports compiled code, and so on down."""
    origins = {
        value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))
        for value in vars(sys.modules[module]).values()
    }
    checksum = 0
    for origin in sorted(origins - {module}):
        if origin.startswith("marginfit.") and re.search(rb"numba|jit|simd", _source(origin)):
            checksum = zlib.crc32(_source(origin), checksum ^ _stamp(origin))
    return checksum


def _compile(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    try:
        return compile_for(signature)
    except OSError:  # The cache's disk or quota is full, but the kernel is in memory by now.
        return compile_for(signature)


def _compile_aside(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """Compile, or load from the cache, out of reach of Ctrl-C, which LLVM's callbacks swallow."""
    if global_compiler_lock.is_locked():  # By this thread, which is compiling a caller.
        return _compile(compile_for, signature)

    def run() -> Any:
        with global_compiler_lock:
            # The compiler makes millions of objects, and collecting them takes a tenth of its time.
            was_collecting = gc.isenabled()
            gc.disable()
            try:
                return _compile(compile_for, signature)
            finally:
                if was_collecting:
                    gc.enable()

    return interruptibly(run)


def _compiler(**options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        # Numba misses edits to a callee's file, so after an upgrade it would load stale code.
        function.__qualname__ += f"_{_stamp(function.__module__):08x}"
        settings = {"nogil": True, **_EVERY_KERNEL, **options}
        try:
            kernel = numba.njit(cache=True, **settings)(function)
        except RuntimeError:  # No writable cache folder: compile in each process.
            kernel = numba.njit(**settings)(function)
        if is_jitted(kernel):
            kernel.compile = partial(_compile_aside, kernel.compile)  # type: ignore[method-assign]
        return cast(Function, kernel)

    return decorate


# Strict IEEE arithmetic, as compensated sums need.
jit = _compiler()
# Sums may be reordered and fused, so they vectorise. NaN and infinity still propagate.
_FAST = {"reassoc", "contract", "nsz"}
jit_fast = _compiler(fastmath=_FAST)
# For steps so short that counting references would cost more. Such code cannot allocate.
jit_bare = _compiler(fastmath=_FAST, _nrt=False, forceinline=True)


def inner(function: Function) -> Function:
    """As `jit`, for a function that only kernels call and that allocates nothing.

    With no entry from Python and no reference counting, it compiles faster.
    """
    return register_jitable(**_EVERY_KERNEL, _nrt=False)(function)


def inner_fast(function: Function) -> Function:
    """As `inner`, with the arithmetic of `jit_fast`."""
    return register_jitable(**_EVERY_KERNEL, _nrt=False, fastmath=_FAST)(function)
