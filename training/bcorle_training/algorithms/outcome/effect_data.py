"""One outcome's rows, as the candidate models and the stack read them.

An outcome's mean is its `level`, the mean under the behavior policy, plus an effect that is centred under that policy.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class CrossFitted(NamedTuple):
    """Predictions for each action. A model of the effect alone is right only up to a constant per row."""

    out_of_fold: np.ndarray  # [n, A]
    averaged: np.ndarray  # [averaged_count, A]: the mean of the folds' models


@dataclass(frozen=True)
class EffectData:
    covariates: np.ndarray  # [n, P]
    groups: np.ndarray  # [P]: the feature that each covariate encodes
    amounts: np.ndarray  # [A]
    is_ordered: bool
    action: np.ndarray
    values: np.ndarray  # in [0, 1]; 0 where unknown
    sample_weights: np.ndarray  # 0 where unknown
    propensities: np.ndarray  # [n, A]
    level: np.ndarray  # out of fold
    blocks: np.ndarray  # a hash of the user
    fold_count: int
    averaged_count: int

    @cached_property
    def folds(self) -> np.ndarray:
        return self.blocks % self.fold_count

    @cached_property
    def residuals(self) -> np.ndarray:
        return np.asarray(self.values - self.level)

    @cached_property
    def slopes(self) -> np.ndarray:
        """The derivative of the mean with respect to its logit."""
        return np.asarray(self.level * (1 - self.level))

    @cached_property
    def variances(self) -> np.ndarray:
        """Bernoulli variances, bounded below so that no row has an extreme weight."""
        return np.maximum(self.slopes, self.slopes.mean() / 4)

    @cached_property
    def inverse_variances(self) -> np.ndarray:
        """Quasi-binomial weights [n], normalized so that weighted squared residuals sum to the effective row count."""
        weights = self.sample_weights / self.variances
        effective_count = self.sample_weights.sum() ** 2 / max(self.sample_weights @ self.sample_weights, 1e-30)
        return np.asarray(weights * effective_count / max(weights @ self.residuals**2, 1e-30))

    def compute_levels(self, means: np.ndarray) -> np.ndarray:
        """[rows] for the first rows: the mean of `means` [rows, A] under the behavior policy."""
        return np.asarray(np.einsum("na,na->n", means, self.propensities[: len(means)]))

    def get_logged_values(self, means: np.ndarray) -> np.ndarray:
        return np.asarray(np.take_along_axis(means, self.action[:, None], axis=1)[:, 0])

    def get_logged_effects(self, effects: np.ndarray) -> np.ndarray:
        """[n]: the centred effect of each row's logged action."""
        return np.asarray(self.get_logged_values(effects) - self.compute_levels(effects))

    def predict_by_fold(self, predict: Callable[[int, np.ndarray], np.ndarray]) -> CrossFitted:
        """`predict(fold, rows)` returns the predictions [rows, ...] of the model that was fitted without `fold`."""
        is_averaged = np.arange(len(self.folds)) < self.averaged_count

        def predict_part(fold: int) -> tuple[np.ndarray, np.ndarray]:
            rows = np.flatnonzero(is_averaged | (self.folds == fold))
            return rows, predict(fold, rows).astype(np.float32, copy=False)

        with ThreadPoolExecutor(os.process_cpu_count()) as executor:
            parts = list(executor.map(predict_part, range(self.fold_count)))
        out_of_fold = np.zeros((len(self.folds), *parts[0][1].shape[1:]), np.float32)
        for fold, (rows, predictions) in enumerate(parts):
            out_of_fold[rows[self.folds[rows] == fold]] = predictions[self.folds[rows] == fold]
        return CrossFitted(out_of_fold, np.mean([part[: self.averaged_count] for _, part in parts], axis=0))
