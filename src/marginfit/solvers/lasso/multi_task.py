"""A path for several targets that share their columns: the multi-task penalty.

With W of shape (targets, columns), R = Y - XWᵀ and wⱼ column j of W, it minimises

    ½ Σ s ‖R‖² + α Σⱼ (l1ⱼ ‖wⱼ‖ + ½ l2ⱼ ‖wⱼ‖²)

on the Gram matrix of a growing set of columns. Block coordinate descent chooses the columns, and
Newton steps finish what it is slow at. A point is done when the duality gap on the set is within
`tol`, and no column outside it should move.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrs

from marginfit.core import lapack
from marginfit.core.certificate import Certificate, scaled_gap
from marginfit.core.compile_hints import keep_small
from marginfit.core.jit import inner_fast, jit_fast
from marginfit.core.memory import require_memory
from marginfit.core.progress import Advance
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array
from marginfit.solvers.lasso.active_set import Stopping
from marginfit.solvers.lasso.path import Settings
from marginfit.solvers.lasso.penalty import EPSILON, L2, ROUNDING
from marginfit.solvers.lasso.problems import Problem
from marginfit.solvers.squares.problem import require_finite_fit

_FEWEST_CANDIDATES = 50
_LIKELY = 0.8  # With an offender, columns join whose pull is this share of their threshold.
_FEW_COEFFICIENTS = 200  # For these, a sweep costs less than a guess at the next solution.
_DAMPING = 1e-13
_MOST_HALVINGS = 20
_MOST_IDLE_ROUNDS = 20
_NEWTON_OVERHEAD = 5e5  # Python's share of a Newton step, in multiply-adds of a sweep.
_MOST_SWEEP_WORK = 2**30


@inner_fast
def _sweep(gram: Array, l1: Array, l2: Array, W: Array, pulls: Array) -> None:
    for j in range(len(gram)):
        curvature, size = gram[j, j], 0.0
        for t in range(len(W)):
            size += (pulls[t, j] + curvature * W[t, j]) ** 2
        size = np.sqrt(size)
        shrink = (1 - l1[j] / size) / (curvature + l2[j]) if size > l1[j] else 0.0
        for t in range(len(W)):
            value = shrink * (pulls[t, j] + curvature * W[t, j])
            step, W[t, j] = value - W[t, j], value
            if step != 0:
                for k in range(np.uint64(len(gram))):
                    pulls[t, k] -= step * gram[j, k]


@jit_fast
def _measure(
    gram: Array, correlation: Array, null_squares: float, l1: Array, l2: Array, W: Array,
    pulls: Array,
) -> tuple[float, float, float]:  # fmt: skip
    """The objective, its gap, and the size of the terms behind a pull.

    As for a single target, the dual point is the largest feasible multiple of the residual, and
    each pull is first moved towards optimality by up to its rounding error.
    """
    keep_small()
    sizes, strengths = np.empty(len(gram)), np.empty(len(gram))
    squares, cost, reach = null_squares, 0.0, np.sqrt(null_squares)
    for j in range(len(gram)):
        size = strength = 0.0
        for t in range(len(W)):
            size, strength = size + W[t, j] ** 2, strength + pulls[t, j] ** 2
            squares -= W[t, j] * (correlation[t, j] + pulls[t, j])
        sizes[j], strengths[j] = np.sqrt(size), np.sqrt(strength)
        cost += l1[j] * sizes[j] + 0.5 * l2[j] * size
        reach += np.sqrt(gram[j, j]) * sizes[j]
    feasible, along = 1.0, 0.0
    for j in range(len(gram)):
        allowed = ROUNDING * reach * np.sqrt(gram[j, j])
        if sizes[j] == 0:
            strengths[j] -= allowed
        else:
            slope, excess, strength = l2[j] + l1[j] / sizes[j], 0.0, 0.0
            for t in range(len(W)):
                excess += (pulls[t, j] - slope * W[t, j]) ** 2
            kept = 1 - allowed / np.sqrt(excess) if excess > allowed**2 else 0.0
            for t in range(len(W)):
                dual = slope * W[t, j] + kept * (pulls[t, j] - slope * W[t, j])
                strength, along = strength + dual**2, along + dual * W[t, j]
            strengths[j] = np.sqrt(strength)
        if l2[j] == 0 and feasible * strengths[j] > l1[j]:
            feasible = l1[j] / strengths[j]
    squares = squares if squares > 0 else 0.0
    gap = 0.5 * (1 - feasible) ** 2 * squares + cost - feasible * along
    for j in range(len(gram)):
        if l2[j] > 0 and feasible * strengths[j] > l1[j]:
            gap += 0.5 * (feasible * strengths[j] - l1[j]) ** 2 / l2[j]
    return 0.5 * squares + cost, gap if gap > 0 else 0.0, reach


@jit_fast
def _descend(
    gram: Array, correlation: Array, null_squares: float, l1: Array, l2: Array, W: Array,
    pulls: Array, sweeps: int, tol: float,
) -> None:  # fmt: skip
    """Up to so many cycles of block coordinate descent, or until the gap seems within `tol`."""
    for sweep in range(1, sweeps + 1):
        _sweep(gram, l1, l2, W, pulls)
        if sweep % 6 == 0:
            objective, gap, _ = _measure(gram, correlation, null_squares, l1, l2, W, pulls)
            if gap <= tol * objective:
                break


def _lengths(matrix: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", matrix, matrix))


def _damped_factor(matrix: Array) -> Array | None:
    """The Cholesky factor of a matrix with a diagonal of about one, which it overwrites."""
    matrix.flat[:: len(matrix) + 1] += _DAMPING
    factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
    return None if failed else factor


class _Reached(NamedTuple):
    objective: float
    gap: float  # Absolute, as is the noise.
    reach: float

    @property
    def noise(self) -> float:
        """What rounding in the Gram matrix may add to the gap."""
        return EPSILON * self.reach**2


class _Subproblem(NamedTuple):
    """The problem on some columns, at one alpha."""

    gram: Array
    correlation: Array
    null_squares: float
    l1: Array
    l2: Array

    def _measured(self, W: Array) -> tuple[_Reached, Array]:
        pulls = self.correlation - W @ self.gram
        return _Reached(*_measure(*self, W, pulls)), pulls

    def _newton_direction(self, free: Array, W: Array, pulls: Array) -> Array | None:
        """The Hessian is M ⊗ I less one term of rank one for each column: Woodbury's identity."""
        sizes = _lengths(W)
        turning, unit = self.l1[free] / sizes, W / sizes
        M = self.gram[free].take(free, axis=1)
        M.flat[:: len(free) + 1] += self.l2[free] + turning
        scale = M.diagonal() ** -0.5
        if (factor := _damped_factor(M * scale * scale[:, None])) is None:
            return None
        root = lapack.dtrtri(factor)[0] * scale[:, None]
        inverse, radial = root @ root.T, unit * np.sqrt(turning)
        step = (pulls - (self.l2[free] + turning) * W) @ inverse
        if (factor := _damped_factor(np.eye(len(free)) - inverse * (radial.T @ radial))) is None:
            return None
        return step + (radial * dpotrs(factor, np.einsum("ij,ij->j", radial, step))[0]) @ inverse

    def move(self, W: Array, step: Array, limit: float, halvings: int) -> Array:
        """Step as far as keeps the objective within `limit`, zeroing columns that would reverse."""
        for _ in range(1 + halvings):
            new = np.add(W, step, order="C")
            new *= (np.einsum("ij,ij->j", new, W) > 0) | (self.l1 == 0)
            if self._measured(new)[0].objective <= limit:
                return new
            step = 0.5 * step
        return W

    def solve(
        self, W: Array, trend: Array | None, stopping: Stopping, rounds: int
    ) -> tuple[Array, _Reached, int]:
        """From W, or further along its `trend`: the solution, how near it is, and the rounds."""
        size = max(1, len(self.gram))
        # Sweeps get about as much time as a Newton step takes.
        work = min(_NEWTON_OVERHEAD + np.count_nonzero(W[0]) ** 3 / 8, _MOST_SWEEP_WORK)
        sweeps = 2 + int(work / (len(W) * size * (size + 16)))
        if trend is not None:
            W = self.move(W, trend, self._measured(W)[0].objective, 0)
        W, idle, best = W.copy(), 0, _Reached(np.inf, np.inf, 0.0)
        while True:
            checkpoint()
            _descend(*self, W, self.correlation - W @ self.gram, sweeps, 0.9 * stopping.tol)
            (reached, pulls), rounds = self._measured(W), rounds + 1
            gains = reached.objective < best.objective - reached.noise or reached.gap < best.gap / 2
            best, idle = (reached, 0) if gains else (best, idle + 1)
            is_done = reached.gap <= stopping.tol * reached.objective
            if is_done or rounds >= stopping.max_rounds or idle >= _MOST_IDLE_ROUNDS:
                return W, reached, rounds
            free = np.flatnonzero(W.any(axis=0))
            direction = (
                self._newton_direction(free, W[:, free], pulls[:, free]) if len(free) else None
            )
            if direction is not None:
                step = np.zeros_like(W)
                step[:, free] = direction
                W = self.move(W, step, reached.objective + reached.noise, _MOST_HALVINGS)


def _joining(strengths: Array, threshold: Array, members: Array, doubt: Array) -> Array:
    """The columns to add to the set: none, unless one outside it should move."""
    strengths[members] = 0.0
    if not (strengths > threshold + doubt).any():
        return members[:0]
    (likely,) = (strengths > _LIKELY * threshold + doubt).nonzero()
    order = np.argsort(threshold[likely] / strengths[likely], kind="stable")
    return likely[order[: _FEWEST_CANDIDATES + len(members) // 2]]


def multi_task_path(
    problems: Sequence[Problem], settings: Settings, alphas: Array, start: Array | None,
    advance: Advance,
) -> tuple[Array, list[Certificate]]:  # fmt: skip
    """The coefficients, of shape (targets, columns, alphas), and a certificate for each alpha."""
    shared, stopping = problems[0], settings.stopping
    terms = settings.penalty.terms(shared.spread, shared.norm)
    pulls = correlation = np.array([problem.correlation for problem in problems])
    null_squares, is_usable = sum(p.null_squares for p in problems), shared.norm > 0
    require_finite_fit(np.isfinite(_lengths(correlation)).all())
    require_memory(8 * pulls.size * len(alphas), "The path's coefficients", "Use fewer alphas.")
    coefs, certificates = np.zeros((*pulls.shape, len(alphas))), []
    start = np.zeros(pulls.shape) if start is None else start
    (members,) = (start.any(axis=0) & is_usable).nonzero()
    W, gram = start[:, members].copy(), shared.products(members)
    doubt, n_usable = ROUNDING * np.sqrt(null_squares) * shared.norm, np.count_nonzero(is_usable)
    for point, alpha in enumerate(alphas):
        (l1, l2), rounds = alpha * terms[: L2 + 1], 0
        is_whole, trend = len(members) == n_usable, None
        new = members[:0] if is_whole else _joining(_lengths(pulls) * is_usable, l1, members, doubt)
        while not rounds or (len(new) and rounds < stopping.max_rounds):
            if len(new):
                # Only a new alpha drops columns, or they could come and go for ever.
                stays = (_lengths(pulls[:, members]) > _LIKELY * l1[members]) | (rounds > 0)
                stays |= W.any(axis=0)
                members = np.append(members[stays], new)
                W = np.hstack((W[:, stays], np.zeros((len(W), len(new)))))
                job = f"The matrix of products of {len(members):,} columns"
                require_memory(64 * len(members) ** 2, job, "Use a larger alpha.")
                gram = shared.products(members)
            W = np.ascontiguousarray(W)
            predicts = not rounds and point > 1 and W.size > _FEW_COEFFICIENTS
            if predicts and (span := alphas[point - 2] - alphas[point - 1]) > 0:
                trend = (W - coefs[:, members, point - 2]) * ((alphas[point - 1] - alpha) / span)
            own = correlation.take(members, axis=1), null_squares, l1[members], l2[members]
            W, reached, rounds = _Subproblem(gram, *own).solve(W, trend, stopping, rounds)
            new, trend = members[:0], None
            if len(members) < n_usable:
                pulls, slack = shared.pulls_of_targets(members, W), ROUNDING * reached.reach
                new = _joining(_lengths(pulls) * is_usable, l1, members, slack * shared.norm)
        require_finite_fit(np.isfinite(reached.objective))
        coefs[:, members, point] = W
        # Stopped with columns still to add, all that is known is that the optimum is not negative.
        objective, gap = reached.objective, reached.objective if len(new) else reached.gap
        converged = gap <= stopping.tol * objective + 16 * reached.noise
        relative = scaled_gap(gap + reached.noise, objective, 0.5 * null_squares)
        certificates.append(Certificate(objective, relative, converged, rounds, "multi-task"))
        advance(1, relative)
    return coefs, certificates
