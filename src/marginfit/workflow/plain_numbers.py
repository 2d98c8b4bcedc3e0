"""Many numeric columns as one matrix, without a Python step for each column."""

from collections.abc import Sequence

import pyarrow as pa

from marginfit.core.types import Array

_PLAIN_TYPES = (pa.float64(), pa.float32(), pa.int64())


def plain_matrix(table: pa.Table, names: Sequence[str]) -> Array | None:
    """The columns in Fortran order with NaN for missing cells; None unless all are plain numbers.

    The matrix is float32 if every column is, and otherwise float64.
    """
    columns = table.select(names)
    if not (columns.num_rows and names and all(k in _PLAIN_TYPES for k in columns.schema.types)):
        return None
    (batch,) = columns.combine_chunks().to_batches()
    return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
