"""A hint that shortens a kernel's first compilation."""

from typing import Any

from numba import extending, types

# Numba's own annotation counts the typing context as an argument.
intrinsic: Any = extending.intrinsic


@intrinsic
def keep_small(typing: Any) -> Any:
    """Have the enclosing function optimised for size, and called rather than inlined.

    It suits code whose loops are short or written in explicit vectors. LLVM would otherwise
    vectorise and unroll them, and do so again inside each caller.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.add("optsize")
        builder.function.attributes.add("noinline")

    return types.void(), generate
