"""Model selection: weights for the candidate effect models, from their out-of-fold R-loss."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit, ndtr

from bcorle_training.algorithms.outcome.effect_data import CrossFitted, EffectData
from bcorle_training.distributed import sum_over_ranks

BLOCK_COUNT = 128
"""Users are hashed into this many blocks, which are the units of the bootstrap."""
_BOOTSTRAP_DRAWS = 200
# Prior standard deviations of each weight around equal weighting, and of their sum around 1.
_WEIGHT_PRIOR, _SUM_PRIOR = 0.35, 0.2


@dataclass(frozen=True)
class Stack:
    weights: dict[str, float]
    probability_best: dict[str, float]
    """The share of bootstrap samples in which each model alone has the lowest loss."""
    heterogeneity_p_value: float
    """One-sided, against the hypothesis that the effect is the same for all users."""
    effects: np.ndarray
    """[averaged_count, A]: the stack's predictions, up to a constant per row."""


def fit_stack(data: EffectData, models: dict[str, CrossFitted], is_validation: np.ndarray) -> Stack:
    """Non-negative least squares on the rows where `is_validation`, averaged over a Bayesian bootstrap of blocks."""
    weights = data.inverse_variances * is_validation
    effects = [data.get_logged_effects(model.out_of_fold) for model in models.values()]
    grams = _compute_block_grams(np.column_stack([*effects, data.residuals]), weights, data.blocks)
    block_weights = np.random.default_rng(0).exponential(size=(_BOOTSTRAP_DRAWS, BLOCK_COUNT))
    resampled = np.tensordot(block_weights, grams, 1)
    gram, moment = resampled[:, :-1, :-1], resampled[:, :-1, -1]

    count = len(models)
    prior_precision = np.eye(count) / _WEIGHT_PRIOR**2 + 1 / _SUM_PRIOR**2
    factors = np.linalg.cholesky(gram + prior_precision)
    targets = np.linalg.solve(factors, (moment + prior_precision.sum(axis=1) / count)[:, :, None])[:, :, 0]
    solutions = [
        nnls(factor.T, target, maxiter=100 * count)[0] for factor, target in zip(factors, targets, strict=True)
    ]
    winners = (gram.diagonal(axis1=1, axis2=2) - 2 * moment).argmin(axis=1)
    mix = np.mean(solutions, axis=0).tolist()
    out_of_fold, averaged = (
        sum(map(np.multiply, mix, parts, strict=True)) for parts in zip(*models.values(), strict=True)
    )
    return Stack(
        dict(zip(models, mix, strict=True)),
        dict(zip(models, (np.bincount(winners, minlength=count) / _BOOTSTRAP_DRAWS).tolist(), strict=True)),
        _test_heterogeneity(data, models, weights),
        averaged @ _select_smoothing(data, out_of_fold, weights),
    )


def _select_smoothing(data: EffectData, effects: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[A, A]: a mix of the identity and the projection onto 1, x and √x of the face value, by their likelihoods.

    Noise between neighbouring amounts hides diminishing returns, and makes the policy skip amounts. `effects` [n, A]
    are out of fold, so a real step or peak keeps the identity.
    """
    identity = np.eye(len(data.amounts), dtype=np.float32)
    if not data.is_ordered or len(data.amounts) <= 3:
        return identity
    x, root_shares = data.amounts / data.amounts[-1], np.sqrt(data.propensities.mean(axis=0, dtype=np.float64))
    basis = np.array([x**0, x, x**0.5])
    projection = (root_shares[:, None] * np.linalg.pinv(basis * root_shares) @ basis).astype(np.float32)
    rough, smooth = (
        weights @ (data.residuals - data.get_logged_effects(e)) ** 2 for e in (effects, effects @ projection)
    )
    return np.asarray(identity + float(expit(sum_over_ranks(rough - smooth) / 2)) * (projection - identity))


def _test_heterogeneity(data: EffectData, models: dict[str, CrossFitted], weights: np.ndarray) -> float:
    """A best-linear-predictor test (Chernozhukov et al., 2018) of the unweighted mean of the models."""
    effects = sum(model.out_of_fold for model in models.values()) / np.float32(len(models))
    deviations = effects.copy()
    for fold in np.unique(data.folds):
        deviations[data.folds == fold] -= effects[data.folds == fold].mean(axis=0)
    residuals = data.residuals - data.get_logged_effects(models["constant"].out_of_fold)
    scores = sum_over_ranks(
        np.bincount(data.blocks, weights * residuals * data.get_logged_effects(deviations), BLOCK_COUNT)
    )
    # Each pair of folds enters the sum twice, as training and as validation data, which doubles its variance.
    standard_error = np.sqrt(2 * BLOCK_COUNT * scores.var())
    return float(ndtr(-scores.sum() / standard_error)) if standard_error else 1.0


def _compute_block_grams(columns: np.ndarray, weights: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """[blocks, K, K]: the weighted Gram matrix of `columns` [n, K] within each block, summed over ranks."""
    order = np.argsort(blocks, kind="stable")
    scaled = (columns * np.sqrt(weights)[:, None])[order].astype(np.float64)
    parts = np.split(scaled, np.searchsorted(blocks[order], np.arange(1, BLOCK_COUNT)))
    return sum_over_ranks(np.array([part.T @ part for part in parts]))
