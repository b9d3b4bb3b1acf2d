"""Out-of-fold predictions by gradient-boosted trees, with two folds of users."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import lightgbm
import numpy as np

from bcorle_core.hashing import hash_to_uniform
from bcorle_core.ridge import fit_ridge

_FOLD_SALT = 0xF01D
_MAX_TRAINING_ROWS, _MAX_VALIDATION_ROWS, _MIN_BOOSTING_ROWS = 30_000, 8_000, 40
_MAX_ROUNDS, _EARLY_STOPPING_ROUNDS = 40, 3
_PARAMETERS = {
    "learning_rate": 0.3,
    "num_leaves": 8,
    "max_bin": 31,
    "min_data_in_leaf": 20,
    "lambda_l2": 1.0,
    "bin_construct_sample_cnt": 5000,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbosity": -1,
}


def predict_mean(inputs: np.ndarray, targets: np.ndarray, user: np.ndarray) -> np.ndarray:
    """[N]: E[target | inputs] by ridge regression plus trees on its residuals. NaN `targets` are not fitted."""
    is_known, predictions = ~np.isnan(targets), np.zeros(len(targets))
    if not is_known.any():
        return predictions
    # Winsorizing keeps one extreme outcome from distorting the predictions for other users.
    bounds = np.quantile(targets[is_known], [0.001, 0.999])
    if bounds[0] == bounds[1]:
        return predictions + targets[is_known].mean()
    targets = targets.clip(*bounds)

    def predict_fold(training: np.ndarray, validation: np.ndarray, held_out: np.ndarray) -> None:
        if not len(training):
            return
        held_out_inputs = inputs[held_out]
        linear = fit_ridge(inputs[training], targets[training])
        predictions[held_out] = linear.predict(held_out_inputs)
        datasets = [(inputs[rows], targets[rows] - linear.predict(inputs[rows])) for rows in (training, validation)]
        baseline_loss = float(np.square(datasets[1][1]).sum()) / max(len(validation), 1)
        if booster := _fit_booster({"objective": "l2"}, datasets, baseline_loss):
            predictions[held_out] += booster.predict(held_out_inputs, num_threads=1)

    _run_folds(predict_fold, user, is_known)
    return predictions


def predict_class_probabilities(inputs: np.ndarray, labels: np.ndarray, user: np.ndarray) -> np.ndarray:
    """float32 [N, C]: P(label | inputs) for `labels` in 0 to C − 1. It is the marginal unless trees validate better."""
    marginal = np.bincount(labels) / len(labels)
    probabilities = np.tile(marginal.astype(np.float32), (len(labels), 1))
    if len(marginal) == 1:
        return probabilities

    def predict_fold(training: np.ndarray, validation: np.ndarray, held_out: np.ndarray) -> None:
        datasets = [(inputs[rows], labels[rows]) for rows in (training, validation)]
        baseline_loss = -float(np.log(marginal[labels[validation]]).sum()) / max(len(validation), 1)
        if booster := _fit_booster({"objective": "multiclass", "num_class": len(marginal)}, datasets, baseline_loss):
            probabilities[held_out] = booster.predict(inputs[held_out], num_threads=1)

    _run_folds(predict_fold, user, np.ones(len(labels), bool))
    return probabilities


def _run_folds(
    predict_fold: Callable[[np.ndarray, np.ndarray, np.ndarray], None], user: np.ndarray, is_known: np.ndarray
) -> None:
    """One thread per fold, given the indices of the training and the validation rows, and the held-out rows' mask."""
    in_first_fold = hash_to_uniform(user, _FOLD_SALT) < 0.5

    def run_fold(held_out: np.ndarray) -> None:
        # Rows are sorted by a hash of the user, so a prefix is a random sample of users.
        training = np.flatnonzero(~held_out & is_known)[:_MAX_TRAINING_ROWS]
        predict_fold(training, np.flatnonzero(held_out & is_known)[:_MAX_VALIDATION_ROWS], held_out)

    with ThreadPoolExecutor() as executor:
        list(executor.map(run_fold, (in_first_fold, ~in_first_fold)))


def _fit_booster(
    objective: dict[str, Any], datasets: list[tuple[np.ndarray, np.ndarray]], baseline_loss: float
) -> lightgbm.Booster | None:
    """Fit on the first (inputs, labels) with early stopping on the second. None unless it beats `baseline_loss`."""
    if min(len(labels) for _, labels in datasets) < _MIN_BOOSTING_ROWS:
        return None
    parameters = _PARAMETERS | objective
    training = lightgbm.Dataset(*datasets[0], params=parameters)
    booster = lightgbm.train(
        parameters,
        training,
        _MAX_ROUNDS,
        valid_sets=[training.create_valid(*datasets[1])],
        callbacks=[lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False, min_delta=3e-4 * baseline_loss)],
    )
    (loss,) = booster.best_score["valid_0"].values()
    return booster if loss < 0.999 * baseline_loss else None
