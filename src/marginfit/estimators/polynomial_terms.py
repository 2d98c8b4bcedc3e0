"""The monomials of a design's standardised columns, as a design.

Rows in memory are standardised by a pass of their own. Others are read once: each block is
expanded about its own centre, and as a change of centre and scale is linear in the monomials,
their moments are moved to a common basis when they merge.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from marginfit.core.design import ArrayDesign, Block, Design, MappedDesign, call_mapped, merge
from marginfit.core.errors import InputError
from marginfit.core.moments import Moments, block_moments, moments_of, require_finite_moments
from marginfit.core.monomials import Monomials
from marginfit.core.types import Array
from marginfit.solvers.squares.factor import factorise, penalised_gram
from marginfit.solvers.squares.problem import EPSILON

Result = TypeVar("Result")


class Standardised(NamedTuple):
    """How columns are shifted and scaled, and the relative noise of the result."""

    shift: Array
    scale: Array
    rounding: float


class Expansion(NamedTuple):
    """Which products are made: of the `expanded` columns, centred if there is an intercept."""

    expanded: Array
    interaction_only: bool
    fit_intercept: bool

    def standardise(self, moments: Moments) -> Standardised:
        """The standardisation of rows with these moments."""
        n_columns, expanded = moments.n_columns, self.expanded
        gram, noise = penalised_gram(moments, 0.0, True)
        spread = np.sqrt(np.abs(gram[0].diagonal()[:n_columns]))
        is_constant = spread <= noise
        shift, scale = np.zeros(n_columns), np.ones(n_columns)
        shift[expanded] = moments.mean[expanded] * self.fit_intercept
        scale[expanded] = np.where(is_constant, 1.0, spread / np.sqrt(moments.weight))[expanded]
        if self.fit_intercept:
            # Exactly constant columns vanish when shifted; nearly constant ones must be kept out.
            scale[is_constant & (spread > 0)] = np.inf
        # The columns' own rounding matters only where it hides a dependence among them.
        rounding = EPSILON
        if not is_constant[factorise(gram, noise).dropped].all():
            rounding = float((noise / np.where(is_constant, np.inf, spread)).max())
        return Standardised(shift, scale, rounding)

    def near(self, moments: Moments, monomials: Monomials) -> Monomials:
        """Monomials that suit these rows, in round numbers that similar rows will share."""
        shift, scale = np.zeros(moments.n_columns), np.ones(moments.n_columns)
        if moments.rows and np.isfinite(moments.sums[0].diagonal()).all():
            squares = moments.second_moments(self.fit_intercept).diagonal()[self.expanded]
            spread = np.sqrt(np.abs(squares) / moments.weight)
            scale[self.expanded] = unit = np.ldexp(1.0, np.frexp(0.75 * spread)[1])
            if self.fit_intercept:
                mean = moments.mean[self.expanded]
                shift[self.expanded] = np.where(spread, np.round(2 * mean / unit) * unit / 2, mean)
        return replace(monomials, shift=shift, scale=scale)


@dataclass(frozen=True)
class _Summary:
    """Some rows: the moments of their columns, and `Moments` (or a dict) of their `monomials`."""

    expansion: Expansion
    columns: Moments
    monomials: Monomials
    terms: Any

    def in_basis(self, monomials: Monomials) -> Any:
        if (change := self.monomials.change_to(monomials, self.columns.n_targets)) is None:
            return self.terms
        if isinstance(self.terms, Moments):
            return self.terms.combine(*change, len(monomials))
        return {key: each.combine(*change, len(monomials)) for key, each in self.terms.items()}

    def __add__(self, later: "_Summary") -> "_Summary":
        columns = self.columns + later.columns
        common = self.expansion.near(columns, self.monomials)
        terms = merge(self.in_basis(common), later.in_basis(common))
        return _Summary(self.expansion, columns, common, terms)


def _summarise(
    block: Block,
    expansion: Expansion,
    monomials: Monomials,
    function: Callable[..., Any],
    args: tuple[Any, ...],
) -> _Summary:
    columns = block_moments(block, "adaptive")
    own = expansion.near(columns, monomials)
    terms = call_mapped(block, own.expand_block, len(own), function, args)
    return _Summary(expansion, columns, own, terms)


class PolynomialTerms(MappedDesign):
    """The monomials up to a degree. Their standardisation is learned when it is first needed."""

    def __init__(self, source: Design, expansion: Expansion, degree: int) -> None:
        self.expansion, self.degree = expansion, degree
        ones = np.ones(source.n_columns)
        expanded, interaction_only, _ = expansion
        self._plain = Monomials.up_to(degree, expanded, interaction_only, 0 * ones, ones)
        self.source, self.n_columns, self.n_targets = source, len(self._plain), source.n_targets
        self.column_names = self._plain.names([*map(source.column_name, range(len(ones)))])

    @cached_property
    def standardised(self) -> Standardised:
        return self.expansion.standardise(moments_of(self.source, "adaptive"))

    @cached_property
    def monomials(self) -> Monomials:
        return replace(self._plain, shift=self.standardised.shift, scale=self.standardised.scale)

    @property
    def rounding(self) -> float:
        """The relative noise of the terms."""
        return self.standardised.rounding * self.degree

    def reduce(self, function: Callable[..., Result], *args: Any) -> Result:
        self.transform = self.monomials.expand_block
        return super().reduce(function, *args)

    def reduce_to_moments(
        self, function: Callable[..., Result], *args: Any, numbered: bool = True
    ) -> Result:
        if isinstance(self.source, ArrayDesign) or "standardised" in vars(self):
            return self.reduce(function, *args)
        settings = self.expansion, self._plain, function, args
        found: Any = self.source.reduce_to_moments(_summarise, *settings, numbered=numbered)
        if found is None:
            raise InputError("There are no rows.")
        columns = require_finite_moments(found.columns, self.source)
        self.standardised = self.expansion.standardise(columns)
        return found.in_basis(self.monomials)

    def up_to(self, degree: int, moments: Moments) -> "PolynomialTerms":
        """The terms of a lower degree, which need not be read again given these terms' moments."""
        lower = PolynomialTerms(self.source, self.expansion, degree)
        lower.standardised = self.standardised
        if not isinstance(self.source, ArrayDesign):
            kept = np.arange(lower.n_columns), np.arange(self.n_targets)
            lower.known_folds = [moments.select(*kept)]
        return lower
