"""The candidate models and their stack, on arrays whose true means are known."""

import lightgbm
import numpy as np
import pytest
from scipy.special import expit

from bcorle_training.algorithms.outcome.candidates import fit_candidates
from bcorle_training.algorithms.outcome.effect_data import CrossFitted, EffectData
from bcorle_training.algorithms.outcome.expansion import INTERCEPT, LINEAR, PAIR, STEP, expand_covariates
from bcorle_training.algorithms.outcome.stacking import BLOCK_COUNT, fit_stack
from bcorle_training.algorithms.outcome.trees import _PARAMETERS, _fit_folds, predict_all_actions

ROW_COUNT, AVERAGED_COUNT = 12_000, 2000
COVARIATES = np.random.default_rng(0).normal(size=(ROW_COUNT, 5)).astype(np.float32)


def make_data(means, covariates=COVARIATES, is_ordered=True, has_noise=True):
    """A uniformly random experiment on `means` [rows, A], whose first estimate of the level is a constant."""
    rng, action_count = np.random.default_rng(1), means.shape[1]
    action = rng.integers(action_count, size=ROW_COUNT)
    values = means[np.arange(ROW_COUNT), action]
    return EffectData(
        covariates=covariates,
        groups=np.arange(covariates.shape[1]),
        amounts=10 * np.arange(action_count),
        is_ordered=is_ordered,
        action=action,
        values=(rng.random(ROW_COUNT) < values if has_noise else values).astype(np.float32),
        sample_weights=np.ones(ROW_COUNT),
        propensities=np.full(means.shape, 1 / action_count, np.float32),
        level=np.full(ROW_COUNT, means.mean(), np.float32),
        blocks=rng.integers(BLOCK_COUNT, size=ROW_COUNT),
        fold_count=3,
        averaged_count=AVERAGED_COUNT,
    )


def fit_all_candidates(data):
    constant = np.full_like(data.propensities, data.level[0])
    networks = {"network": CrossFitted(constant, constant[:AVERAGED_COUNT])}
    return fit_candidates(data, networks, ("linear", "trees"), seed=0)


def compute_effect_error(effects, means):
    """The root mean square error of the differences between actions."""
    return np.sqrt((effects - means[:AVERAGED_COUNT]).var(axis=1).mean())


def test_the_low_rank_model_finds_a_step_in_the_amount_whose_size_follows_a_skewed_feature():
    means = expit(-1 + 0.7 * COVARIATES[:, [1]] + (1 + COVARIATES[:, [0]]) * (np.arange(8) >= 5))
    _, level, models = fit_all_candidates(make_data(means, np.exp(2 * COVARIATES)))
    errors = {name: compute_effect_error(model.averaged, means) for name, model in models.items()}
    assert errors["additive, one curve"] < min(0.02, errors["constant odds ratio"] / 4)
    assert np.std(level - means[:AVERAGED_COUNT].mean(axis=1)) < 0.025


def test_several_curves_fit_offers_that_appeal_to_different_users():
    means = expit(-1 + np.column_stack([np.zeros(ROW_COUNT), COVARIATES[:, :3]]))
    models = fit_all_candidates(make_data(means, is_ordered=False)).models
    one, several = (models[f"additive, {name}"].averaged for name in ("one curve", "several curves"))
    assert compute_effect_error(several, means) < compute_effect_error(one, means) / 3


@pytest.mark.parametrize("covariates", [COVARIATES[:, [0, 0, 0]], np.zeros((ROW_COUNT, 1), np.float32)])
def test_an_outcome_without_noise_is_fitted_despite_collinear_or_constant_covariates(covariates):
    means = np.tile([1.0, 0.5, 0.0], (ROW_COUNT, 1))
    data, _, models = fit_all_candidates(make_data(means, covariates, has_noise=False))
    assert all(np.isfinite(part).all() for model in models.values() for part in model)
    assert compute_effect_error(fit_stack(data, models, np.ones(ROW_COUNT, bool)).effects, means) < 0.005


@pytest.mark.parametrize(("curve", "is_smoothed"), [(np.sqrt(np.arange(9) / 8), True), (np.arange(9) >= 4, False)])
def test_the_stack_removes_noise_between_amounts_and_keeps_a_step(curve, is_smoothed):
    means = np.tile(0.3 + 0.3 * curve, (ROW_COUNT, 1))
    noisy = (means + 0.03 * (-1) ** np.arange(9)).astype(np.float32)
    stack = fit_stack(make_data(means), {"constant": CrossFitted(noisy, noisy[:AVERAGED_COUNT])}, np.ones(ROW_COUNT))
    assert compute_effect_error(stack.effects, means) < (0.012 if is_smoothed else 0.035)
    assert (np.diff(stack.effects[0]) > 0).all() == is_smoothed


def test_all_actions_are_predicted_as_lightgbm_predicts_each():
    action = np.arange(ROW_COUNT) % 4
    targets = COVARIATES[:, 0] * (action >= 2) + np.sin(COVARIATES[:, 1]) * action
    dataset = lightgbm.Dataset(np.column_stack([COVARIATES, action]), targets)
    booster = lightgbm.train({"num_leaves": 6, "verbose": -1, "num_threads": 1}, dataset, 20)
    expected = [booster.predict(np.column_stack([COVARIATES[:500], np.full(500, value)])) for value in range(4)]
    scores = predict_all_actions(booster.dump_model()["tree_info"], COVARIATES[:500].T, np.arange(4))
    np.testing.assert_allclose(scores.T, expected, atol=1e-5)


def test_a_wide_log_is_expanded_within_the_width_and_keeps_its_most_important_columns():
    covariates = np.random.default_rng(0).normal(size=(500, 100)).astype(np.float32)
    design, kinds, groups = expand_covariates(covariates, np.arange(100), np.arange(100.0), max_width=60)
    assert np.bincount(kinds)[[INTERCEPT, LINEAR, STEP, PAIR]].tolist() == [1, 30, 30, 24]
    assert set(groups[kinds == STEP] - 1) == set(range(90, 100))
    assert design[:, 1:].std(axis=0) == pytest.approx(1, abs=1e-3)


def test_concurrent_folds_stop_at_the_same_trees_as_lightgbm_cv():
    data = make_data(expit(COVARIATES[:, :1] + np.zeros(2)))
    parameters = {"objective": "l2", "num_iterations": 160, "early_stopping_round": 8, "early_stopping_min_delta": 1e-4}
    boosters, round_count = _fit_folds(data, COVARIATES, data.values, data.sample_weights, parameters, seed=0)
    parameters = _PARAMETERS | parameters | {"seed": 0}
    expected = lightgbm.cv(
        parameters,
        lightgbm.Dataset(COVARIATES, data.values, weight=data.sample_weights, params=parameters),
        folds=[(np.flatnonzero(data.folds != fold), np.flatnonzero(data.folds == fold)) for fold in range(3)],
        return_cvbooster=True,
    )["cvbooster"]
    assert 1 < round_count == expected.best_iteration < 150
    predictions = [booster.predict(COVARIATES, num_iteration=round_count) for booster in boosters]
    np.testing.assert_array_equal(predictions, expected.predict(COVARIATES, num_iteration=round_count))
