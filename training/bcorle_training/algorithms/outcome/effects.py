"""R-learners (Nie and Wager, 2021): candidate models of the effect alone, fitted to one outcome's residuals.

An error in the level does not bias them, which it can do to a model of the whole outcome on a targeted log.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logit

from bcorle_training.algorithms.outcome.effect_data import CrossFitted, EffectData
from bcorle_training.algorithms.outcome.expansion import Expansion
from bcorle_training.algorithms.outcome.regressors import solve_by_fold, solve_ridge, solve_sparse
from bcorle_training.models.bases import make_contrast_basis

type SizeRegressor = Callable[[np.ndarray, np.ndarray], CrossFitted]
"""(targets [n], inverse variances [n]) → predictions [rows]."""


def fit_common_effect(data: EffectData, scales: np.ndarray) -> CrossFitted:
    """Effect = `scales` [n] × one curve for all users, by Bayesian ridge regression on the contrasts."""
    contrasts = make_contrast_basis(data.amounts, data.is_ordered).astype(np.float32)
    design = (contrasts.T[data.action] - data.propensities @ contrasts.T) * scales[:, None]
    curves = solve_by_fold(data, design, data.residuals, data.inverse_variances, solve_ridge) @ contrasts
    averaged = scales[: data.averaged_count, None] * curves.mean(axis=0)
    return CrossFitted(scales[:, None] * curves[data.folds], averaged)


def fit_varying_effect(data: EffectData, common: CrossFitted, fit_size: SizeRegressor, curve_count: int) -> CrossFitted:
    """`common`, a constant odds ratio, plus `curve_count` curves whose sizes in logits vary by user.

    Offers get one curve more, since each may appeal to different users.
    """
    residuals = data.residuals - data.get_logged_effects(common.out_of_fold)
    common_curve, sizes = common.averaged.mean(axis=0) / data.slopes.mean(), []
    curves = _make_curves(data, common_curve, curve_count + (not data.is_ordered))
    for curve in curves:
        multiplier = data.slopes * (curve[data.action] - data.propensities @ curve)
        multiplier = np.where(np.abs(multiplier) < 1e-8, 1e-8, multiplier)
        sizes.append(fit_size(residuals / multiplier, data.inverse_variances * multiplier**2))
    parts = (np.column_stack(by_curve) @ curves for by_curve in zip(*sizes, strict=True))
    return CrossFitted(
        *(base + data.slopes[: len(base), None] * part for base, part in zip(common, parts, strict=True))
    )


def make_sparse_regressor(data: EffectData, expansion: Expansion) -> SizeRegressor:
    # The level often modifies the effect, and is known far more precisely than any other modifier.
    level = np.column_stack([logit(data.level), data.slopes.mean() / data.variances])
    level = (level - level.mean(axis=0)) / (level.std(axis=0) + 1e-3)
    design = np.hstack([expansion.design[:, 1:], level], dtype=np.float32)

    def fit_size(targets: np.ndarray, weights: np.ndarray) -> CrossFitted:
        centered = design - (weights / (weights.sum() or 1)).astype(np.float32) @ design
        by_fold = centered @ solve_by_fold(data, centered, targets, weights, solve_sparse).T
        return data.predict_by_fold(lambda fold, rows: by_fold[rows, fold])

    return fit_size


def _make_curves(data: EffectData, common_curve: np.ndarray, max_count: int) -> np.ndarray:
    """[curves, A]: the curves whose sizes vary by user, orthonormal under the mean behavior policy.

    The first follows `common_curve`, because users mostly differ in the size of an effect and not in its shape.
    """
    shares, contrasts = data.propensities.mean(axis=0), make_contrast_basis(data.amounts, data.is_ordered)
    common_curve = common_curve - shares @ common_curve
    leading = common_curve + 0.02 * np.copysign(1, common_curve @ (shares * contrasts[0])) * contrasts[0]
    basis: list[np.ndarray] = [np.ones(len(shares))]
    for curve in (leading, *contrasts):
        remainder = curve - sum(vector * (shares @ (vector * curve)) for vector in basis)
        if len(basis) <= max_count and shares @ remainder**2 > 0.01 * (shares @ curve**2) > 0:
            basis.append(remainder / np.sqrt(shares @ remainder**2))
    return np.array(basis[1:] or contrasts[:1], dtype=np.float32)
