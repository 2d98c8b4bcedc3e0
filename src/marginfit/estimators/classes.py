"""Class labels and class weights, for every classifier."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from marginfit.core.design import ArrayDesign, Block, Design, MappedDesign
from marginfit.core.errors import InputError
from marginfit.core.inputs import (
    adopt_design,
    check_features,
    check_weights,
    is_dask,
    label_totals,
    lazy_design,
    plain_array,
    require_rows,
    require_target,
)
from marginfit.core.types import Array
from marginfit.estimators.parameters import check_number


class Labelled(NamedTuple):
    """A design whose y holds positions in `classes`, and whose weights include the classes'."""

    design: ArrayDesign
    classes: Array
    class_weight: Array


def as_labels(y: Any, n_rows: int) -> Array:
    """Class labels as a vector; continuous values are refused."""
    labels = plain_array(y)
    if not _are_plain_labels(labels):
        labels = column_or_1d(y, warn=True)
        check_classification_targets(
            check_array(labels, dtype=None, ensure_2d=False, input_name="y")
        )
    require_rows(labels, n_rows)
    return np.asarray(labels)


def _are_plain_labels(y: Any) -> bool:
    if type(y) is not np.ndarray or y.ndim != 1:
        return False
    if y.dtype.kind == "f":
        return bool(np.isfinite(y).all() and (y == np.round(y)).all())
    return y.dtype.kind in "iubU" or (y.dtype.kind == "O" and set(map(type, y)) == {str})


def weigh_classes(class_weight: Any, classes: Array, totals: Array) -> Array:
    """The factor for each class, given the total sample weight that each has."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        present = totals > 0
        return np.divide(totals.sum() / present.sum(), totals, np.zeros(len(totals)), where=present)
    if not isinstance(class_weight, dict):
        raise InputError(
            "The 'class_weight' parameter must be None, 'balanced' or a dict. "
            f"Got {class_weight!r}."
        )
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class, so unknown labels are a mistake only if some class has no entry.
    if unknown and any(label not in class_weight for label in labels):
        raise InputError(f"class_weight names {unknown}, but the classes are {labels}.")
    return np.array([check_number("class_weight", class_weight.get(c, 1.0)) for c in labels])


def _encode(labels: Array) -> tuple[Array, Array]:
    """The sorted classes and each label's position."""
    if labels.dtype.kind in "fiub" and (low := labels.min()) < (high := labels.max()):
        is_high = labels == high
        if (is_high | (labels == low)).all():
            return np.array([low, high]), is_high.astype(np.intp)
    if labels.dtype.kind == "O":  # Sorting all of them would compare Python objects.
        position = {label: code for code, label in enumerate(sorted(set(labels)))}
        codes = np.fromiter(map(position.__getitem__, labels), np.intp, len(labels))
        return np.fromiter(position, object, len(position)), codes
    classes = np.unique(labels)
    return classes, classes.searchsorted(labels)


def as_labelled(estimator: Any, X: Any, y: Any, sample_weight: Any, class_weight: Any) -> Labelled:
    """The design for a classifier.

    A class whose rows all weigh nothing is left out, as if they had been deleted. Its rows stay
    in place with zero weight and code 0, so that row numbers remain the user's.
    """
    require_target(estimator, y)
    matrix = check_features(estimator, X, reset=True)
    classes, codes = _encode(as_labels(y, matrix.shape[0]))
    weight = check_weights(sample_weight, len(codes))
    totals = np.bincount(codes, weight).astype(np.float64)
    factors = weigh_classes(class_weight, classes, totals)
    if class_weight is not None:
        weight = factors[codes] if weight is None else weight * factors[codes]
    if not (kept := totals * factors > 0).all():
        codes = np.where(kept, np.cumsum(kept) - 1, 0)[codes]
        classes, factors = classes[kept], factors[kept]
    _require_two(classes)
    names = getattr(estimator, "feature_names_in_", None)
    return Labelled(ArrayDesign(matrix, codes.astype(np.float64), weight, names), classes, factors)


def _require_two(classes: Array) -> None:
    if len(classes) < 2:
        raise InputError(
            f"y has {len(classes)} class with positive weight, {classes.tolist()}: "
            "a classifier needs more than one class."
        )


def as_labelled_anywhere(
    estimator: Any, X: Any, y: Any, sample_weight: Any, class_weight: Any
) -> tuple[Design, Array, Array]:
    """`as_labelled`, for a classifier that can also pass over a design or a Dask collection."""
    if not (isinstance(X, Design) or is_dask(X)):
        return as_labelled(estimator, X, y, sample_weight, class_weight)
    design = lazy_design(estimator, X, y, sample_weight, labels=True)
    if design.n_targets != 1:
        raise InputError(f"A classifier takes one column of labels, not {design.n_targets}.")
    by_label = design.class_totals or dict(sorted((design.reduce(_count_labels) or {}).items()))
    classes, totals = np.array(list(by_label)), np.array(list(by_label.values()))
    stored = np.arange(len(classes)) if design.class_totals else classes
    factors = weigh_classes(class_weight, classes, totals)
    kept = totals * factors > 0
    _require_two(classes[kept])
    codes = np.where(kept, np.cumsum(kept) - 1.0, 0)
    if class_weight is not None or (codes != stored).any():
        recode = partial(_recode, stored, codes, None if class_weight is None else factors)
        if isinstance(design, ArrayDesign):
            whole = recode(Block(design.X, design.y, design.weight, 0))
            design = ArrayDesign(whole.X, whole.y, whole.weight, design.column_names)
        else:
            design = MappedDesign(design, recode, design.n_columns, design.column_names)
    return adopt_design(estimator, design), classes[kept], factors[kept]


def _count_labels(block: Block) -> dict[Any, float]:
    return label_totals(block.y[:, 0], block.weight)


def _recode(stored: Array, codes: Array, factors: Array | None, block: Block) -> Block:
    positions = np.searchsorted(stored, block.y[:, 0])
    weight = block.weight
    if factors is not None:
        weight = factors[positions] if weight is None else weight * factors[positions]
    return block._replace(y=codes[positions, None], weight=weight)
