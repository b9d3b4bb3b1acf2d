"""A Bayesian low-rank model: logit(s, a) = baseline(s) + common(a) + Σ size_k(s)·curve_k(a).

The baseline and each size are linear in an `Expansion`, with a prior variance for each feature that the log itself
sets (automatic relevance determination; MacKay, 1992). Every curve is 0 at the first action. A feature that modifies
the effect then also moves the mean outcome, which all rows measure, so it is found with far fewer rows than from
differences between actions alone. After one linearization the fit reads only each action's Gram matrix.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit, logit

from bcorle_training.algorithms.outcome.effect_data import CrossFitted, EffectData
from bcorle_training.algorithms.outcome.expansion import INTERCEPT, Expansion
from bcorle_training.models.bases import get_action_positions

_ITERATIONS = 10
_MAX_WIDTH, _MAX_GRAM_CELLS = 200, 2_000_000
# Prior variances in logits by kind of column, for the baseline, the first size and any later size. Only the
# intercepts' stay fixed. 0 excludes a kind.
_INITIAL_VARIANCES = np.array([[30, 0.02, 0.002, 0.001], [0.5, 0.01, 0.002, 0.001], [0.03, 0.002, 0, 0]])
# A group's variance has a prior of this many degrees of freedom, at this share of its kind's pooled variance.
_PRIOR_DEGREES, _PRIOR_SHARE = 0.5, 0.3


class _Grams(NamedTuple):
    """The weighted least-squares statistics of each action's rows."""

    gram: np.ndarray  # [A, P, P]
    moment: np.ndarray  # [A, P]


def get_max_width(action_count: int) -> int:
    """The width of an `Expansion` at which the Gram matrices stay small."""
    return min(_MAX_WIDTH, int((_MAX_GRAM_CELLS / action_count) ** 0.5))


def fit_low_rank_models(data: EffectData, expansion: Expansion, logged_means: np.ndarray) -> dict[str, CrossFitted]:
    """A model with one curve and, if the actions allow it, one with more. `logged_means` [n] is a first estimate."""
    means = logged_means.clip(0.003, 0.997)
    variances = np.maximum(means * (1 - means), data.slopes.mean() / 8)
    targets = logit(means) + (data.values - means) / variances
    root_weights = np.sqrt(data.inverse_variances * data.variances * variances, dtype=np.float64)
    action_count, width = len(data.amounts), len(expansion.kinds)
    gram, moment = (
        np.zeros((data.fold_count, action_count, width, width)),
        np.zeros((data.fold_count, action_count, width)),
    )
    cells = np.where(root_weights > 0, data.folds * action_count + data.action, -1)
    order = np.argsort(cells, kind="stable")
    for cell, rows in enumerate(np.split(order, np.searchsorted(cells[order], np.arange(moment[..., 0].size)))[1:]):
        design, index = expansion.design[rows] * root_weights[rows, None], divmod(cell, action_count)
        gram[index], moment[index] = design.T @ design, design.T @ (targets[rows] * root_weights[rows])
    gram, moment = gram.sum(axis=0) - gram, moment.sum(axis=0) - moment

    def fit_model(rank: int) -> CrossFitted:
        curve_prior = _make_curve_prior(data.amounts, data.is_ordered, rank)

        def predict_fold(fold: int, rows: np.ndarray) -> np.ndarray:
            coefficients = _fit_coefficients(_Grams(gram[fold], moment[fold]), expansion, *curve_prior)
            return np.asarray(expit(expansion.design[rows] @ coefficients.astype(np.float32)))

        return data.predict_by_fold(predict_fold)

    max_rank = min(action_count - 1, 2 if data.is_ordered else 4)
    return {"additive, one curve": fit_model(1)} | (
        {"additive, several curves": fit_model(max_rank)} if max_rank > 1 else {}
    )


def _make_curve_prior(amounts: np.ndarray, is_ordered: bool, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean [1 + rank, A] of the common curve and of each size's curve, and their joint covariance.

    On a grid the means are a concave rise and a peak, and deviations are mostly a Brownian motion, which allows steps.
    For offers the means are any offer against the first, then contrasts between them, and deviations are independent.
    """
    is_later, orders = np.arange(len(amounts)) > 0, np.arange(1, rank)[:, None]
    if is_ordered:
        x = get_action_positions(amounts) / 2 + 0.5
        means = np.vstack([0 * x, x**0.7, np.sin(orders * np.pi * x**0.8)])
        kernel = (
            0.6 * np.minimum.outer(x, x) + 0.2 * np.outer(x, x) + 0.2 * np.outer(x, x) ** 0.3 + 0.05 * np.diag(is_later)
        )
    else:
        phases = np.pi * (np.arange(len(amounts)) - 0.5) / (len(amounts) - 1)
        means, kernel = np.vstack([0 * phases, is_later, np.cos(orders * phases) * is_later]), 1.5 * np.diag(is_later)
    covariance = np.kron(np.diag([0.03, *[0.2] * rank]), kernel)
    covariance[: len(amounts), : len(amounts)] += 1  # the intercept may move with the curves, or they converge slowly
    return means, covariance


def _fit_coefficients(grams: _Grams, expansion: Expansion, means: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """[P, A]: each action's coefficients, by alternating between the sizes, their prior variances and the curves."""
    (term_count, action_count), width = means.shape, len(expansion.kinds)
    initial_variances = _INITIAL_VARIANCES[np.arange(term_count).clip(max=2)][:, expansion.kinds]
    is_used, variances = initial_variances > 0, initial_variances[initial_variances > 0]
    (terms, columns), used = np.nonzero(is_used), np.flatnonzero(is_used)
    kinds, groups = expansion.kinds[columns], expansion.groups[columns]
    pools = terms * _INITIAL_VARIANCES.shape[1] + kinds
    # Row 0 is the baseline's curve, which is constant.
    common, curves, sizes = means[0], np.vstack([np.ones(action_count), means[1:]]), np.zeros(is_used.shape)
    curve_covariances = np.zeros((action_count, term_count, term_count))
    for iteration in range(_ITERATIONS + 1):
        second_moments = curves.T[:, :, None] * curves.T[:, None] + curve_covariances
        precision = np.tensordot(second_moments, grams.gram, (0, 0)).swapaxes(1, 2).reshape(term_count * width, -1)
        precision = precision.take(used, axis=0).take(used, axis=1)
        # The relative term keeps it positive definite where the outcome has almost no noise.
        np.fill_diagonal(precision, precision.diagonal() * (1 + 1e-9) + 1 / variances)
        root = lapack.dtrtri(lapack.dpotrf(precision, lower=True)[0], lower=True)[0]
        moment = curves @ (grams.moment - grams.gram[:, 0] * common[:, None])
        sizes[is_used] = weights = root.T @ (root @ moment[is_used])
        if iteration == _ITERATIONS:
            break
        degrees = (1 - np.einsum("ij,ij->j", root, root) / variances).clip(1e-9)
        variances = np.where(kinds == INTERCEPT, variances, _update_variances(weights**2, degrees, pools, groups))
        (common, *curves[1:]), curve_covariances[:, 1:, 1:] = _fit_curves(grams, sizes, means, covariance)
    coefficients = sizes.T @ curves
    coefficients[0] += common
    return np.asarray(coefficients)


def _update_variances(squares: np.ndarray, degrees: np.ndarray, pools: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """MacKay's update, from each weight's square and its effective degrees of freedom, shrunk within each pool.

    A feature that matters in any term gets a wider prior in all of them.
    """

    def sum_by(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(labels, values)[labels])

    pooled = (sum_by(pools, squares) + 1e-4) / (sum_by(pools, degrees) + 0.3)
    importance = np.sqrt(sum_by(groups, squares)) + 1e-9
    pooled *= 0.5 + 0.5 * importance * np.bincount(pools)[pools] / sum_by(pools, importance)
    labels = pools * (groups.max() + 1) + groups
    prior_sum = _PRIOR_DEGREES * _PRIOR_SHARE * pooled
    return np.asarray(((sum_by(labels, squares) + prior_sum) / (sum_by(labels, degrees) + _PRIOR_DEGREES)).clip(1e-7))


def _fit_curves(
    grams: _Grams, sizes: np.ndarray, means: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean [1 + rank, A] of the curves given `sizes`, and their covariance [A, rank, rank]."""
    (term_count, action_count), actions = means.shape, np.arange(means.shape[1])
    multipliers = np.vstack([np.eye(1, sizes.shape[1]), sizes[1:]])  # the common curve multiplies the intercept
    projected = grams.gram @ multipliers.T
    precision = np.zeros((term_count, action_count, term_count, action_count))
    precision[:, actions, :, actions] = multipliers @ projected
    precision = precision.reshape(covariance.shape)
    moment = (grams.moment @ multipliers.T - sizes[0] @ projected).T.ravel()
    posterior = np.linalg.solve(np.eye(means.size) + covariance @ precision, covariance)
    curves = means + (posterior @ (moment - precision @ means.ravel())).reshape(means.shape)
    return curves, posterior.reshape(means.shape * 2)[1:, actions, 1:, actions]
