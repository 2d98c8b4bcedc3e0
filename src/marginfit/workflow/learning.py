"""Learning an encoding from the statistics of the training rows, with a note for each choice."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from marginfit.core.errors import InputError
from marginfit.io.names import find_name
from marginfit.workflow import roles
from marginfit.workflow.cells import MICROSECONDS_A_DAY, kind_of
from marginfit.workflow.column_stats import NumberStats
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.features import (
    MISSING_LEVEL,
    POOLED_LEVEL,
    CategoryFeature,
    Feature,
    NumberFeature,
    SparseFeatures,
)
from marginfit.workflow.profile import Profile
from marginfit.workflow.target import (
    ClassTarget,
    NumberTarget,
    learn_amount,
    learn_classes,
)
from marginfit.workflow.wording import moment, quoted, series, tally

# However few the rows, a category keeps this many levels; beyond that, one for every five rows.
_LEVELS_ALWAYS_KEPT = 20
_ROWS_FOR_A_LEVEL = 5


class Style(NamedTuple):
    """What a model asks of its encoding."""

    standardise: bool = True
    every_level: bool = False


def learn_encoding(profile: Profile, style: Style) -> tuple[Encoding, list[str]]:
    """The encoding for a model of this style, and the notes on it."""
    options, found = profile.options, profile.found
    features: list[Feature] = []
    block = None
    for name in profile.names:
        if name in found.sparse_widths:
            block = SparseFeatures(name, max(found.sparse_widths[name]))
        elif name in found.numbers:
            is_date = kind_of(profile.schema.field(name).type) == "date"
            features.append(_number(name, found.numbers[name], is_date, profile, style))
        else:
            features.append(learn_category(name, profile, style))

    notes = _feature_notes(features, profile, style)
    position = {feature.name: index for index, feature in enumerate(features)}
    interactions = []
    for a, b in options.interact:
        if a in position and b in position:
            interactions.append((position[a], position[b]))
        else:
            notes.append(f"Left out the interaction of {a!r} and {b!r}: both must be features.")
    weight_scale = 1.0
    if options.weights is not None and options.weight_kind != "frequency":
        weight_scale = found.numbers[options.weights].mean
        notes.append(f"Rows are weighted by {options.weights!r}, rescaled to a mean of one.")
    target = _target(profile, style)
    if isinstance(target, NumberTarget) and target.log:
        notes.append(
            f"The model is of log({target.name!r}). Predictions come back in the target's own "
            "units, as typical (median) values."
        )
    encoding = Encoding(
        target,
        tuple(features),
        tuple(interactions),
        block,
        profile.missing,
        options.na,
        options.weights,
        weight_scale,
    )
    if repeated := [name for name, times in Counter(encoding.names).items() if times > 1]:
        raise InputError(f"Two terms would both be called {repeated[0]!r}. Rename that column.")
    return encoding, notes


def _target(profile: Profile, style: Style) -> NumberTarget | ClassTarget:
    name, found = str(profile.options.target), profile.found
    log = name in profile.options.log
    if profile.task == "regression":
        return learn_amount(name, found.numbers[name], log, style.standardise)
    if log:
        raise InputError(f"--log names {name!r}, but the target holds classes.")
    return learn_classes(name, profile.schema.field(name).type, found.levels[name])


def _number(
    name: str, stats: NumberStats, is_date: bool, profile: Profile, style: Style
) -> NumberFeature:
    mean, spread = stats.mean, stats.spread
    if is_date:
        mean, spread = (mean - stats.low) / MICROSECONDS_A_DAY, spread / MICROSECONDS_A_DAY
    log = name in profile.options.log
    low, high = np.log([stats.low, stats.high]) if log else (stats.low, stats.high)
    # No other distribution on this range, with this mean, has so large a variance.
    two_valued = stats.spread**2 >= (stats.mean - low) * (high - stats.mean) * (1 - 1e-9)
    # Indicators stay 0 or 1, like those of a category: scaling would inflate the rare ones.
    scaled = style.standardise and not (two_valued and (low, high) == (0, 1))
    return NumberFeature(
        name,
        stats.low,
        stats.high,
        fill=mean,
        centre=mean if scaled else 0.0,
        scale=spread if scaled and stats.high > stats.low and spread > 0 else 1.0,
        origin=stats.low if is_date else None,
        log=log,
        flag_missing=stats.count < profile.found.n_rows,
        two_valued=bool(two_valued),
    )


def learn_category(name: str, profile: Profile, style: Style) -> CategoryFeature:
    """The levels of a surveyed column, with its reference chosen and its rarest pooled."""
    options, n_rows, stats = profile.options, profile.found.n_rows, profile.found.levels[name]
    rows = Counter(stats.levels)
    ranked = roles.commonest_first(rows)
    named = find_name(options.reference[name], ranked) if name in options.reference else None
    reference = ranked[0] if named is None else named
    most = min(options.max_levels, max(_LEVELS_ALWAYS_KEPT, n_rows // _ROWS_FOR_A_LEVEL))
    others = [level for level in ranked if level != reference]
    pooled = others[most - 2 :] if len(ranked) > most else []
    extra = {
        POOLED_LEVEL: sum(rows.pop(level) for level in pooled),
        MISSING_LEVEL: n_rows - stats.count,
    }
    levels = dict.fromkeys([*sorted(rows, key=roles.natural_order), *+Counter(extra)])
    rows.update(extra)
    return CategoryFeature(
        name,
        tuple(levels),
        tuple(rows[level] for level in levels),
        None if style.every_level else reference,
        tuple(pooled),
    )


def _feature_notes(features: list[Feature], profile: Profile, style: Style) -> list[str]:
    numbers = [each for each in features if isinstance(each, NumberFeature)]
    categories = [each for each in features if isinstance(each, CategoryFeature)]
    notes = [
        f"{each.name!r} counts days since {moment(each.origin)}."
        for each in numbers
        if each.origin is not None
    ]
    if categories and not style.every_level:
        against = series((f"{each.name!r} against {each.reference!r}" for each in categories), 30)
        notes.append(f"Categories are measured from a reference level: {against}.")
    notes += [
        f"The {len(each.pooled):,} rarest levels of {each.name!r} are pooled as {POOLED_LEVEL!r}."
        for each in categories
        if each.pooled
    ]
    gaps = {
        each.name: profile.found.n_rows - roles.present(each.name, profile.found)
        for each in features
    }
    if filled := {each.name: gaps[each.name] for each in numbers if gaps[each.name]}:
        notes.append(f"Missing numbers take the mean, with an indicator: {tally(filled)}.")
    if own := {each.name: gaps[each.name] for each in categories if gaps[each.name]}:
        notes.append(f"Missing is a level of its own in {tally(own)}.")
    found = profile.found
    if len(features) > 1 and (
        counters := [each.name for each in numbers if roles.counts_rows(found.numbers[each.name])]
    ):
        notes.append(f"{quoted(counters)} numbers the rows: --drop it unless their order matters.")
    if style.standardise and numbers:
        also = " and the target" if profile.task == "regression" else ""
        notes.append(f"Numeric columns{also} were standardised for the fit.")
    return notes
