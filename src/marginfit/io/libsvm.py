"""LIBSVM text: a label, then index:value pairs, on each line."""

import io
import re

import numpy as np
import pyarrow as pa

from marginfit.core.errors import InputError
from marginfit.core.memory import require_memory
from marginfit.core.types import Matrix
from marginfit.io.options import ReadOptions, ReadResult
from marginfit.io.streams import Stream

LABEL = "label"
_NUMBER = rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LINE = re.compile(rb"\s*(?:%s(?:\s+qid:\d+)?(?:\s+\d+:%s)*+\s*)?(?:#.*)?" % (_NUMBER, _NUMBER))
# Past these sizes, mostly zero features stay sparse.
_WIDE_COLUMNS = 500
_LARGE_VALUES = 2**26
_SPARSE_SHARE = 0.25


def is_libsvm(start: bytes) -> bool:
    """Whether a file that starts so is LIBSVM text."""
    # The last line may be cut short, and the first ones may have a label alone.
    before, colon, _ = start.rpartition(b":")
    for line in (before + colon + b"0").splitlines():
        if not _LINE.fullmatch(line):
            return False
        if b":" in line.partition(b"#")[0]:
            return True
    return False


def _parse(stream: Stream) -> tuple[Matrix, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    data = stream.start(-1)
    try:
        return load_svmlight_file(io.BytesIO(data), zero_based=True)
    except (ValueError, OverflowError) as error:
        for number, line in enumerate(data.splitlines(), 1):
            indices = [int(index) for index in re.findall(rb"\s(\d+):", line.partition(b"#")[0])]
            if not _LINE.fullmatch(line) or indices != sorted(set(indices)):
                raise InputError(
                    f"{stream.label}, line {number} is not a label followed by index:value pairs "
                    "in rising order. Correct or delete it."
                ) from error
        raise InputError(f"{stream.label} is not valid LIBSVM text: {error}") from error


def read_libsvm(stream: Stream, options: ReadOptions) -> ReadResult:
    """The file as columns `label`, `x1`, `x2`, ..., or as labels and a sparse matrix."""
    X, labels = _parse(stream)
    n_rows, width = X.shape
    keep_sparse = options.sparse
    if keep_sparse is None:
        large = width > _WIDE_COLUMNS or n_rows * width > _LARGE_VALUES
        keep_sparse = large and X.nnz < _SPARSE_SHARE * n_rows * width
    if keep_sparse:
        return ReadResult(pa.table({LABEL: labels}), (LABEL,), (), 0, LABEL, X)
    # A feature that a file never mentions is zero, so a model may ask for more than it shows.
    asked = [re.fullmatch(r"x(\d+)", name) for name in (*options.types, *(options.columns or ()))]
    indices = {int(match[1]) for match in asked if match}
    if options.columns is None:
        indices |= {*range(0 if (X.indices == 0).any() else 1, width)}
    require_memory(8 * n_rows * len(indices), f"Reading {stream.label}", "Use fewer rows.")
    X.resize(n_rows, max(width, max(indices, default=0) + 1))
    columns = X[:, sorted(indices)].toarray(order="F").T
    names = [LABEL, *(f"x{index}" for index in sorted(indices))]
    return ReadResult(pa.table([labels, *columns], names=names), tuple(names), (), 0, LABEL)
