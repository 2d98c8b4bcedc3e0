"""Sandwich covariances, which hold when errors have unequal variances or come in clusters."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from marginfit.core import lapack
from marginfit.core.design import Block, Design, merge_all
from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.stats.estimable import Estimable

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster")
# A row whose leverage is this near to one is fitted exactly, whatever its target.
FULL_LEVERAGE = 1 - 1e-9
_PIECE_VALUES = 2**17
_LEVERAGE_POWER = {"HC2": 0.5, "HC3": 1.0}


class Sandwich(NamedTuple):
    """A covariance in whitened coordinates."""

    root: Array  # The covariance is root @ root.T.
    degrees: float
    blind: Array  # Whitened rows that are fitted exactly, whose errors no residual shows.
    n_clusters: int | None


class _Sums(NamedTuple):
    scores: Any  # Their Gram matrix or, for clusters, a list of (clusters, their sums).
    blind: list[Array]
    residual_sum: float
    weight: float


def whitened_pieces(block: Block, fit: Estimable, target: int) -> Any:
    """For each cache-sized piece: the piece, its whitened rows, its residuals and its weights."""
    for piece in block.pieces(max(256, _PIECE_VALUES // block.X.shape[1])):
        rows = fit.columns.whiten(piece.X)
        weight = np.ones(len(rows)) if piece.weight is None else piece.weight
        yield piece, rows, fit.residuals(rows, piece.y[:, target]), weight


def require_training_rows(
    fit: Estimable, residual_sum: float, weight: float, design: Design
) -> None:
    """Raise unless a pass over a design found the residuals and weights of the fit."""
    if not np.isfinite(residual_sum):
        design.require_finite()
    columns = fit.columns
    slack = 1e-4 * fit.residual_sum + 1e-10 * columns.gram[0, -1, -1] + 1e-300
    if (
        abs(residual_sum - fit.residual_sum) > slack
        or abs(weight / columns.moments.weight - 1) > 1e-9
    ):
        raise InputError("X, y and sample_weight must be those that the model was fitted on.")


def _block_sums(
    block: Block, fit: Estimable, target: int, cov: str, frequency: bool, clusters: Array | None
) -> _Sums:
    def sums(piece: Block, rows: Array, residuals: Array, weight: Array) -> _Sums:
        leverage = np.einsum("ij,ij->i", rows, rows) * (weight > 0 if frequency else weight)
        is_blind = leverage > FULL_LEVERAGE
        blind = [rows[is_blind]] if is_blind.any() else []
        totals = blind, float(weight @ residuals**2), float(weight.sum())
        if clusters is not None:
            present, codes = np.unique(clusters[piece.start :][: len(rows)], return_inverse=True)
            members = sparse.csc_array((weight * residuals, codes, np.arange(len(rows) + 1)))
            weights = np.bincount(codes, weight)[:, None]
            return _Sums([(present, np.hstack((members @ rows, weights)))], *totals)
        scores = residuals * (np.sqrt(weight) if frequency else weight)
        scores /= np.where(is_blind, np.inf, 1.0 - leverage) ** _LEVERAGE_POWER.get(cov, 0.0)
        rows = rows * scores[:, None]
        return _Sums(rows.T @ rows, *totals)

    total = merge_all(sums(*piece) for piece in whitened_pieces(block, fit, target))
    return total if clusters is None else total._replace(scores=[_by_cluster(total.scores)])


def _by_cluster(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    present, codes = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
    members = sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
    return present, members @ np.concatenate([part[1] for part in parts])


def _cluster_codes(groups: Any, n_rows: int) -> Array:
    if groups is None:
        raise InputError('cov="cluster" needs groups, with the cluster of each row.')
    labels = np.asarray(groups)
    if labels.shape != (n_rows,):
        raise InputError(f"groups has shape {labels.shape}, but X has {n_rows} rows.")
    try:
        names, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError("groups has missing or mixed values: give each row a cluster.") from None
    if (names != names).any():
        raise InputError("groups has missing values: give each row a cluster.")
    return codes


def sandwich(
    fit: Estimable, design: Design, target: int, cov: str, frequency: bool, groups: Any
) -> Sandwich:
    """The covariance of White (HC0) or MacKinnon and White (HC1 to HC3), or by clusters.

    Clusters take the factor G / (G - 1) * (n - 1) / (n - k), and G - 1 degrees of freedom.
    """
    clusters = _cluster_codes(groups, design.n_rows) if cov == "cluster" else None
    with np.errstate(invalid="ignore"):
        sums = design.reduce(_block_sums, fit, target, cov, frequency, clusters)
    require_training_rows(fit, sums.residual_sum, sums.weight, design)
    count, degrees, n_clusters = fit.count(frequency), fit.degrees(frequency), None
    if clusters is None:
        meat = sums.scores * (count / max(degrees, 1) if cov == "HC1" else 1.0)
    else:
        by_cluster = _by_cluster(sums.scores)[1]
        scores, n_clusters = by_cluster[:, :-1], int(np.count_nonzero(by_cluster[:, -1]))
        if n_clusters < 2:
            raise InputError("Clustered errors need at least two clusters.")
        meat = scores.T @ scores * (n_clusters / (n_clusters - 1) * (count - 1) / max(degrees, 1))
        degrees = min(degrees, n_clusters - 1)
    values, vectors = lapack.eigh(meat)
    values[values < 1e-14 * values.max(initial=0.0)] = 0.0
    blind = np.concatenate([np.empty((0, len(meat))), *sums.blind])
    return Sandwich(vectors * np.sqrt(values), degrees, blind, n_clusters)
