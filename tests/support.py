"""Helpers that several test modules share."""

from pathlib import Path

import numpy as np
import pytest

from marginfit.core.design import ArrayDesign, BatchDesign

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def data_file(name):
    """The path of a reference data set; the test is skipped where that is absent."""
    path = DATA / name
    if not path.exists():
        pytest.skip(f"the reference data set {name} is absent")
    return path


def in_batches(X, y, weight=None, cuts=(0.1, 0.1, 0.55)):
    """A batch-backed design over the arrays, with uneven batches and an empty one."""
    n_rows = X.shape[0]
    whole = ArrayDesign(X, np.asarray(y, dtype=float), weight)
    parts = np.split(np.arange(n_rows), [int(cut * n_rows) for cut in cuts])
    return BatchDesign(lambda: map(whole.take, parts), n_rows, X.shape[1], whole.n_targets)
