"""A matrix of any storage as a plain array."""

from typing import Any

import numpy as np
from scipy import sparse

from marginfit.core.types import Array


def dense(matrix: Any) -> Array:
    """The values in float64, without a copy if they are so already."""
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, np.float64)
