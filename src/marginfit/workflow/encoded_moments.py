"""From the moments of a table's terms to those of its encoded X and y."""

from dataclasses import replace

import numpy as np

from marginfit.core.moments import Moments
from marginfit.workflow.cells import MICROSECONDS_A_DAY
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.features import CategoryFeature
from marginfit.workflow.target import NumberTarget
from marginfit.workflow.term_moments import Term, TermMoments


def encoded_folds(found: TermMoments, encoding: Encoding) -> list[Moments]:
    """The moments that a pass over the encoded rows would give; none if the terms fall short."""
    target, width = encoding.target, encoding.dense_width
    is_linear = isinstance(target, NumberTarget) and not encoding.interactions
    if not (is_linear and found.folds) or found.lost & {*encoding.columns}:
        return []
    position = {term: index for index, term in enumerate(found.terms)}
    factors = np.zeros((width + 1, len(position)))
    centres, scales = np.zeros(width + 1), np.ones(width + 1)
    for feature, span in zip(encoding.features, encoding.spans(), strict=True):
        if isinstance(feature, CategoryFeature):
            rows, codes = feature.indicators(), feature.codes_of_levels() | {"": -1}
            for (column, level), index in position.items():
                if column == feature.name:
                    factors[span, index] = rows[codes[str(level)]]
            continue
        origin, unit = (0, 1) if feature.origin is None else (feature.origin, MICROSECONDS_A_DAY)
        factors[span.start, position[Term(feature.name)]] = 1.0
        centres[span.start], scales[span.start] = (
            origin + unit * feature.centre,
            unit * feature.scale,
        )
        if feature.flag_missing:
            factors[span, position[Term(feature.name, "")]] = origin + unit * feature.fill, 1.0
    assert isinstance(target, NumberTarget)
    factors[-1, position[Term(target.name)]] = 1.0
    centres[-1], scales[-1] = target.centre, target.scale

    # Centring before scaling keeps it exact.
    centred = found.combine(factors, -centres, width)
    scaling, zeros = np.diag(1 / scales), np.zeros(width + 1)
    folds = [
        replace(centred[fold], rounding=2.0**-52)
        .combine(scaling, zeros, width)
        .reweigh(1 / encoding.weight_scale)
        for fold in sorted(centred)
    ]
    return folds if all(np.isfinite(each.sums).all() for each in folds) else []
