"""Fits every candidate model of one outcome, given the networks' predictions."""

import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from bcorle_training.algorithms.outcome.effect_data import CrossFitted, EffectData
from bcorle_training.algorithms.outcome.effects import (
    SizeRegressor,
    fit_common_effect,
    fit_varying_effect,
    make_sparse_regressor,
)
from bcorle_training.algorithms.outcome.expansion import expand_covariates
from bcorle_training.algorithms.outcome.low_rank import fit_low_rank_models, get_max_width
from bcorle_training.algorithms.outcome.trees import can_fit_trees, fit_outcome_trees, fit_regression_trees
from bcorle_training.config import Regressor

_EPSILON = 1e-4
_LEVEL_WEIGHT_PRIOR = 0.3
_MIN_BOOSTED_ROWS = 30_000  # with fewer, boosted effects add more noise to the stack than they explain


class Candidates(NamedTuple):
    data: EffectData
    """With the best available level."""
    averaged_level: np.ndarray
    models: dict[str, CrossFitted]


def fit_candidates(
    data: EffectData, networks: dict[str, CrossFitted], regressors: Collection[Regressor], seed: int
) -> Candidates:
    """First the models of the whole outcome, whose stack improves the level, then the R-learners on its residuals."""
    models, importance = dict(networks), np.zeros(len(data.groups))
    use_trees = "trees" in regressors and can_fit_trees(data)
    common = fit_common_effect(data, data.slopes)
    if use_trees:
        models["outcome trees"], importance = fit_outcome_trees(data, common.averaged.mean(axis=0), seed)
    if "linear" in regressors:
        expansion = expand_covariates(data.covariates, data.groups, importance, get_max_width(len(data.amounts)))
        logged_means = _stack_levels(data, models)[0].level + data.get_logged_effects(common.out_of_fold)
        models |= fit_low_rank_models(data, expansion, logged_means)

    data, averaged_level = _stack_levels(data, models)
    models["constant"] = fit_common_effect(data, np.full_like(data.level, data.slopes.mean()))
    models["constant odds ratio"] = common = fit_common_effect(data, data.slopes)
    size_models: dict[str, tuple[SizeRegressor, int]] = {}
    if "linear" in regressors:
        size_models["sparse"] = make_sparse_regressor(data, expansion), 2
    if use_trees:
        size_models["effect forest"] = partial(fit_regression_trees, data, is_boosted=False, seed=seed), 1
        if np.count_nonzero(data.sample_weights) >= _MIN_BOOSTED_ROWS:
            size_models["effect trees"] = partial(fit_regression_trees, data, is_boosted=True, seed=seed), 2
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:  # LightGBM and NumPy release the GIL
        pending = {name: executor.submit(fit_varying_effect, data, common, *rest) for name, rest in size_models.items()}
    models |= {name: future.result() for name, future in pending.items()}
    return Candidates(data, averaged_level, models)


def _stack_levels(data: EffectData, models: dict[str, CrossFitted]) -> tuple[EffectData, np.ndarray]:
    """`data` with the level of the best non-negative mix of `models` and a constant, and that mix's averaged level."""
    weights = data.inverse_variances
    shares = data.sample_weights / (data.sample_weights.sum() or 1)
    mean = shares @ data.values
    logged = np.column_stack([data.get_logged_values(model.out_of_fold) for model in models.values()])
    centers = shares @ logged
    design, prior = (logged - centers) * np.sqrt(weights)[:, None], np.eye(len(models)) / _LEVEL_WEIGHT_PRIOR
    targets = np.append((data.values - mean) * np.sqrt(weights), prior.mean(axis=1))
    mix = nnls(np.vstack([design, prior]), targets)[0]
    out_of_fold, averaged = (
        (mean + (np.column_stack(list(map(data.compute_levels, parts))) - centers) @ mix).astype(np.float32)
        for parts in zip(*models.values(), strict=True)
    )
    return replace(data, level=out_of_fold.clip(_EPSILON, 1 - _EPSILON)), averaged
