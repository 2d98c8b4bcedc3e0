"""Type aliases shared by every layer."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A dense array or a SciPy CSR or CSC matrix, which share no typed base class.
Matrix: TypeAlias = Any
