"""Cross-fitted Bayesian linear regressions that set their own regularization."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from bcorle_training.algorithms.outcome.effect_data import EffectData

_MAX_SPARSE_EFFECTS = 6

type Solver = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""(Gram matrix, moment vector) → coefficients."""


def solve_by_fold(
    data: EffectData, design: np.ndarray, targets: np.ndarray, weights: np.ndarray, solve: Solver
) -> np.ndarray:
    """Coefficients [folds, P] of `design` [n, P], each fitted without its fold. `weights` are inverse variances."""
    grams, moments = [], []
    for fold in range(data.fold_count):
        rows = np.flatnonzero((data.folds == fold) & (weights > 0))
        root_weights = np.sqrt(weights[rows]).astype(np.float32)
        scaled = design[rows] * root_weights[:, None]
        grams.append((scaled.T @ scaled).astype(np.float64))
        moments.append((scaled.T @ (targets[rows] * root_weights).astype(np.float32)).astype(np.float64))
    gram, moment = np.sum(grams, axis=0), np.sum(moments, axis=0)
    return np.array(
        [solve(gram - own, moment - own_moment) for own, own_moment in zip(grams, moments, strict=True)], "f4"
    )


def solve_ridge(gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
    """The posterior mean under a Gaussian prior, averaged over its variance by marginal likelihood."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    eigenvalues, rotated = eigenvalues.clip(0), eigenvectors.T @ moment
    prior_variances = np.geomspace(1e-2, 1e4, 19)[:, None] / (eigenvalues.mean() + 1e-12)
    posterior_variances = prior_variances / (1 + prior_variances * eigenvalues)
    log_evidence = (posterior_variances * rotated**2 - np.log1p(prior_variances * eigenvalues)).sum(axis=1) / 2
    return np.asarray(eigenvectors @ (softmax(log_evidence) @ posterior_variances * rotated))


def solve_sparse(gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
    """The posterior mean of a sum of single effects (SuSiE; Wang et al., 2020), each of which may be null."""
    diagonal = gram.diagonal() + 1e-12
    prior_variances = np.geomspace(4, 4000, 6)[:, None] / diagonal.mean()
    posterior_variances = prior_variances / (1 + prior_variances * diagonal)
    log_prior = -np.log1p(prior_variances * diagonal) / 2 - np.log(posterior_variances.size)
    effects = np.zeros((_MAX_SPARSE_EFFECTS, len(moment)))
    for index in np.tile(np.arange(_MAX_SPARSE_EFFECTS), 5):
        residual = moment - gram @ (effects.sum(axis=0) - effects[index])
        log_odds = log_prior + posterior_variances * residual**2 / 2
        odds = np.exp(log_odds - (shift := max(log_odds.max(), 0)))
        effects[index] = (odds * posterior_variances).sum(axis=0) * residual / (odds.sum() + np.exp(-shift))
    return np.asarray(effects.sum(axis=0))
