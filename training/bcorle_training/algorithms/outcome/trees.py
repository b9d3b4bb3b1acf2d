"""The candidate models on LightGBM: boosted trees of the outcome, and the regression trees of the R-learners."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from bcorle_training.algorithms.outcome.effect_data import CrossFitted, EffectData

if TYPE_CHECKING:
    import lightgbm

_MIN_FOLD_ROWS = 20
_TREES_PER_BATCH = 8
_PARAMETERS = {
    "max_bin": 31,
    "bin_construct_sample_cnt": 20_000,
    "feature_pre_filter": False,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}
_FOREST_PARAMETERS = {
    "boosting": "rf",
    "num_iterations": 30,
    "bagging_freq": 1,
    "bagging_fraction": 0.4,
    "feature_fraction_bynode": 0.4,
}


def can_fit_trees(data: EffectData) -> bool:
    return bool(np.bincount(data.folds[data.sample_weights > 0], minlength=data.fold_count).min() >= _MIN_FOLD_ROWS)


def fit_outcome_trees(data: EffectData, common_curve: np.ndarray, seed: int) -> tuple[CrossFitted, np.ndarray]:
    """Boosted trees of the outcome on the covariates and the action (an S-learner), and each covariate's gain in them.

    Offers have no order of their own, so they are split in the order of their `common_curve` [A].
    """
    action_ranks = np.arange(len(common_curve)) if data.is_ordered else common_curve.argsort().argsort()
    rows, weights = np.flatnonzero(data.sample_weights), data.inverse_variances * data.variances
    inputs = np.column_stack([data.covariates[rows], action_ranks[data.action[rows]].astype(np.float32)])
    parameters = _make_boosting_parameters(weights) | {
        "objective": "cross_entropy",
        # A large log affords longer steps, and needs them to converge in as many rounds.
        "learning_rate": float(np.clip(0.15 * (len(rows) / 20_000) ** 0.33, 0.15, 0.35)),
        "num_leaves": 6,
        "min_data_in_leaf": 50,
        "lambda_l2": 10,
    }
    boosters, round_count = _fit_folds(data, inputs, data.values[rows], weights[rows], parameters, seed)

    def predict_fold(fold: int, rows: np.ndarray) -> np.ndarray:
        trees = boosters[fold].dump_model(round_count)["tree_info"]
        return np.asarray(expit(predict_all_actions(trees, data.covariates[rows].T.copy(), action_ranks)))

    gains = np.sum([booster.feature_importance("gain", round_count)[:-1] for booster in boosters], axis=0)
    return data.predict_by_fold(predict_fold), gains


def fit_regression_trees(
    data: EffectData, targets: np.ndarray, weights: np.ndarray, is_boosted: bool, seed: int
) -> CrossFitted:
    """Predictions [rows] of `targets` [n], whose inverse variances are `weights` [n], from the covariates and level.

    The trees are boosted and early-stopped, or else a random forest.
    """
    rows, inputs = np.flatnonzero(data.sample_weights), np.column_stack([data.covariates, data.level])
    leaf_count = 6 if is_boosted else int(np.clip(8 * (len(rows) / 15_000) ** 0.5, 8, 32))
    parameters: dict[str, Any] = {
        "objective": "l2",
        "boost_from_average": False,
        "num_leaves": leaf_count,
        "min_sum_hessian_in_leaf": weights.sum() / (12 * max(leaf_count, 8)),
        "lambda_l2": 50,
    }
    parameters |= _make_boosting_parameters(weights) | {"feature_fraction": 0.6} if is_boosted else _FOREST_PARAMETERS
    boosters, round_count = _fit_folds(data, inputs[rows], targets[rows], weights[rows], parameters, seed)

    def predict_fold(fold: int, rows: np.ndarray) -> np.ndarray:
        return np.asarray(boosters[fold].predict(inputs[rows], num_iteration=round_count, num_threads=1))

    return data.predict_by_fold(predict_fold)


def predict_all_actions(trees: list[dict[str, Any]], columns: np.ndarray, action_values: np.ndarray) -> np.ndarray:
    """Raw scores [n, A] of LightGBM's dumped `trees`, whose inputs are `columns` [P, n] and then `action_values` [A].

    A leaf is a set of rows times a set of actions, so this costs about as much as LightGBM's prediction of one action.
    """

    def list_leaves(node: dict[str, Any], rows: np.ndarray, actions: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        if "leaf_value" in node:
            yield rows, actions * node["leaf_value"]
        elif node["split_feature"] == len(columns):
            is_left = action_values <= node["threshold"]
            yield from list_leaves(node["left_child"], rows, actions & is_left)
            yield from list_leaves(node["right_child"], rows, actions & ~is_left)
        else:
            left_rows = rows & (columns[node["split_feature"]] <= node["threshold"])
            yield from list_leaves(node["left_child"], left_rows, actions)
            yield from list_leaves(node["right_child"], rows ^ left_rows, actions)

    scores = np.zeros((len(action_values), columns.shape[1]), np.float32)
    all_actions, all_rows = (np.ones(size, bool) for size in scores.shape)
    for batch in batched(trees, _TREES_PER_BATCH, strict=False):
        leaves = chain.from_iterable(list_leaves(tree["tree_structure"], all_rows, all_actions) for tree in batch)
        masks, values = (np.array(part, np.float32) for part in zip(*leaves, strict=True))
        scores += values.T @ masks
    return scores.T


def _make_boosting_parameters(weights: np.ndarray) -> dict[str, Any]:
    """A round must improve the log likelihood by about 0.1."""
    return {
        "num_iterations": 160,
        "learning_rate": 0.15,
        "early_stopping_round": 8,
        "early_stopping_min_delta": 0.1 / weights.sum(),
    }


def _fit_folds(
    data: EffectData,
    inputs: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    parameters: dict[str, Any],
    seed: int,
) -> tuple[list[lightgbm.Booster], int]:
    """Each fold's booster, and their best number of rounds. The arrays are for the rows of `data` that have weight."""
    import lightgbm

    parameters, folds = _PARAMETERS | parameters | {"seed": seed}, data.folds[data.sample_weights > 0]
    dataset = lightgbm.Dataset(inputs, targets, weight=weights, params=parameters).construct()
    boosters = []
    for fold in range(data.fold_count):
        training, validation = (dataset.subset(np.flatnonzero(x).tolist()) for x in (folds != fold, folds == fold))
        boosters.append(lightgbm.Booster(parameters, training).add_valid(validation, "validation"))

    def add_tree(booster: lightgbm.Booster) -> float:
        booster.update()
        return booster.eval_valid()[0][2]

    def set_log_level() -> None:
        """LightGBM keeps it per thread, and sets it whenever it parses parameters."""
        lightgbm.Dataset(inputs[:1], params=_PARAMETERS).construct()

    # The same result as `lightgbm.cv`, which updates the folds in turn.
    best_loss, best_count = np.inf, 0
    with ThreadPoolExecutor(os.process_cpu_count(), initializer=set_log_level) as executor:
        for round_count in range(1, parameters["num_iterations"] + 1):
            loss = np.mean(list(executor.map(add_tree, boosters)))
            if loss < best_loss - parameters.get("early_stopping_min_delta", -np.inf):
                best_loss, best_count = loss, round_count
            if round_count - best_count >= parameters.get("early_stopping_round", 1):
                break
    return boosters, best_count
