"""Monomials of standardised columns: a design that expands blocks, and the way back."""

from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement
from math import comb
from typing import Any

import numpy as np

from marginfit.core.design import Block, Design, MappedDesign
from marginfit.core.double_double import add_row, multiply_add, reciprocal, two_sum, widen
from marginfit.core.jit import inner, jit
from marginfit.core.types import Array, Matrix

_STRIP_ROWS = 256


def count_terms(n_columns: int, n_expanded: int, degree: int, interaction_only: bool) -> int:
    """The number of monomials, without the constant, when `n_expanded` columns are expanded."""
    if interaction_only:
        expanded = sum(comb(n_expanded, size) for size in range(1, min(degree, n_expanded) + 1))
    else:
        expanded = comb(n_expanded + degree, degree) - 1
    return n_columns - n_expanded + expanded


@inner
def _per(scale: float) -> tuple[float, float]:
    return reciprocal((scale, 0.0)) if scale < np.inf else (0.0, 0.0)


@jit
def _multiply_out(terms: Array, parents: Array, variables: Array, first: int) -> None:
    """Fill `terms[first:]`, each row the product of two earlier ones, in strips kept in cache."""
    for top in range(0, terms.shape[1], _STRIP_ROWS):
        stop = top + _STRIP_ROWS
        for term in range(first, len(terms)):
            out, a, b = (
                terms[term, top:stop],
                terms[parents[term], top:stop],
                terms[variables[term], top:stop],
            )
            for row in range(len(out)):
                out[row] = a[row] * b[row]


@jit
def _multiply_out_exactly(
    terms: Array, parents: Array, variables: Array, shift: Array, scale: Array
) -> None:
    """As `_multiply_out` in double-double, where the first rows are still to be standardised."""
    for term in range(terms.shape[1]):
        for row in range(terms.shape[2]):
            if term < len(shift):
                a, b = two_sum(terms[0, term, row], -shift[term]), _per(scale[term])
            else:
                a = terms[0, parents[term], row], terms[1, parents[term], row]
                b = terms[0, variables[term], row], terms[1, variables[term], row]
            terms[0, term, row], terms[1, term, row] = multiply_add(a, b, (0.0, 0.0))


@jit
def _unstandardise(
    coef: Array, steps: Array, parents: Array, variables: Array, shift: Array, scale: Array
) -> Array:
    """Divide each coefficient by its monomial's scale, then run Horner's rule for the shifts."""
    raw, per_scale = np.zeros_like(coef), np.zeros((coef.shape[1], 2))
    per_scale[0, 0] = 1.0
    add_row(raw, 0, (1.0, 0.0), coef, 0, 0)
    for term in range(len(parents)):
        parent = per_scale[1 + parents[term], 0], per_scale[1 + parents[term], 1]
        factor = multiply_add(parent, _per(scale[variables[term]]), (0.0, 0.0))
        per_scale[1 + term, 0], per_scale[1 + term, 1] = factor
        add_row(raw, 1 + term, factor, coef, 1 + term, 0)
    for step in range(len(steps)):
        add_row(raw, steps[step, 0], (-shift[steps[step, 2]], 0.0), raw, steps[step, 1], 0)
    return raw


@dataclass(frozen=True)
class Monomials:
    """Products of u = (x - shift) / scale, in the order of scikit-learn's `PolynomialFeatures`.

    Term i is term `parents[i]` (or, for -1, the constant) times u[`variables[i]`]. An infinite
    scale silences a column.
    """

    parents: Array
    variables: Array
    shift: Array
    scale: Array

    @classmethod
    def up_to(
        cls, degree: int, expanded: Array, interaction_only: bool, shift: Array, scale: Array
    ) -> "Monomials":
        """All columns, and the products of up to `degree` of the `expanded` ones."""
        choose: Any = combinations if interaction_only else combinations_with_replacement
        terms: list[tuple[int, ...]] = [(column,) for column in range(len(shift))]
        terms += [term for size in range(2, degree + 1) for term in choose(expanded.tolist(), size)]
        position = {term: index for index, term in enumerate(terms)}
        parents = np.array([position.get(term[:-1], -1) for term in terms])
        return cls(parents, np.array([term[-1] for term in terms]), shift, scale)

    def __len__(self) -> int:
        return len(self.parents)

    def factors(self) -> list[tuple[int, ...]]:
        """For each term, its columns in rising order, repeated by their powers."""
        terms: list[tuple[int, ...]] = []
        for parent, variable in zip(self.parents.tolist(), self.variables.tolist(), strict=True):
            terms.append((*(terms[parent] if parent >= 0 else ()), variable))
        return terms

    def names(self, columns: list[str]) -> list[str]:
        """Names such as `area^2 rooms`."""

        def power(term: tuple[int, ...], column: int) -> str:
            return columns[column] + (f"^{term.count(column)}" if term.count(column) > 1 else "")

        return [" ".join(power(term, c) for c in dict.fromkeys(term)) for term in self.factors()]

    def expand(self, X: Matrix) -> Array:
        """The terms for some rows."""
        n_columns = len(self.shift)
        terms = np.empty((len(self), X.shape[0]))
        X = X if isinstance(X, np.ndarray) else X.toarray()
        np.subtract(X.T, self.shift[:, None], out=terms[:n_columns])
        terms[:n_columns] /= self.scale[:, None]
        _multiply_out(terms, self.parents, self.variables, n_columns)
        return terms.T

    def expand_exactly(self, X: Matrix) -> Array:
        """The terms, followed by what rounding took from each."""
        terms = np.empty((2, len(self), X.shape[0]))
        terms[0, : len(self.shift)] = (X if isinstance(X, np.ndarray) else X.toarray()).T
        _multiply_out_exactly(terms, self.parents, self.variables, self.shift, self.scale)
        return terms.reshape(2 * len(self), -1).T

    def expand_block(self, block: Block) -> Block:
        """The same rows, with the terms as their X."""
        return block._replace(X=self.expand(block.X))

    def _expand_block_exactly(self, block: Block) -> Block:
        return block._replace(X=self.expand_exactly(block.X))

    def design(self, source: Design, *, exactly: bool = False, named: bool = True) -> MappedDesign:
        """A design of the terms, which expands the source's rows as they are read."""
        if not named:
            return MappedDesign(source, self.expand_block, len(self))
        names = self.names([source.column_name(column) for column in range(source.n_columns)])
        if exactly:
            return MappedDesign(source, self._expand_block_exactly, 2 * len(self), 2 * names)
        return MappedDesign(source, self.expand_block, len(self), names)

    def to_raw(self, coef: Array) -> Array:
        """Double-double columns of [intercept, slopes], for the same polynomials in x itself."""
        terms = [(), *self.factors()]
        position = {term: index for index, term in enumerate(terms)}
        # (column, pass, -power, lower term, term): each pass lowers the powers from the top down.
        steps = []
        for index, term in enumerate(terms):
            for column in set(term):
                if self.shift[column]:
                    at, power = term.index(column), term.count(column)
                    lower = position[term[:at] + term[at + 1 :]]
                    steps += [(column, turn, -power, lower, index) for turn in range(power)]
        table = np.array(sorted(steps), dtype=np.intp).reshape(-1, 5)[:, [3, 4, 0]].copy()
        coef = np.ascontiguousarray(coef)
        return _unstandardise(coef, table, self.parents, self.variables, self.shift, self.scale)

    def change_to(self, other: "Monomials", n_targets: int) -> tuple[Array, Array] | None:
        """The double-double factors and offsets that take [terms, targets] to another's.

        The other has the same terms. If it also has the same shifts and scales, this is None.
        """
        if np.array_equal([self.shift, self.scale], [other.shift, other.scale]):
            return None
        step = (other.shift - self.shift) / self.scale
        between, size = replace(self, shift=step, scale=other.scale / self.scale), len(self)
        columns = between.to_raw(widen(np.eye(size + 1)))
        factors, offsets = widen(np.eye(size + n_targets)), np.zeros((2, size + n_targets))
        factors[:, :size, :size], offsets[:, :size] = columns[:, 1:, 1:].mT, columns[:, 0, 1:]
        return factors, offsets
