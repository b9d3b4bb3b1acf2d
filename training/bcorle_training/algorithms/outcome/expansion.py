"""Expands covariates into the basis functions of the linear candidate models."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

INTERCEPT, LINEAR, STEP, PAIR = range(4)
_STEP_SCORES, _STEP_SHARPNESS = np.array([-0.67, 0, 0.67], np.float32), 3
_PAIR_SCORES, _PAIR_SHARPNESS = np.array([-0.5, 0.5], np.float32), 2
_PAIRED_COLUMNS = 4
_QUANTILE_ROWS = 20_000


class Expansion(NamedTuple):
    design: np.ndarray
    """[n, P]: an intercept, then standardized columns."""
    kinds: np.ndarray
    """[P]: INTERCEPT, LINEAR, STEP or PAIR."""
    groups: np.ndarray
    """[P]: the feature, or the pair of features, that a column is a function of."""


def expand_covariates(covariates: np.ndarray, groups: np.ndarray, importance: np.ndarray, max_width: int) -> Expansion:
    """A number becomes its normal score and three smooth steps, and the most important columns are multiplied in pairs.

    Where that exceeds about `max_width` columns, the covariates of least `importance` [P] lose their steps or are left
    out.
    """
    order = np.argsort(-importance, kind="stable")[: max_width // 2]
    blocks = [(np.ones((len(covariates), 1), np.float32), INTERCEPT, -1)]
    factors: dict[int, np.ndarray] = {}
    for rank, column in enumerate(order):
        values, group = covariates[:, [column]], groups[column]
        scores = _compute_normal_scores(values)
        blocks.append((_standardize_columns(values if scores is None else scores), LINEAR, group))
        if scores is not None and len(order) + len(_STEP_SCORES) * rank < max_width:
            blocks.append((_standardize_columns(np.tanh(_STEP_SHARPNESS * (scores - _STEP_SCORES))), STEP, group))
        if len(factors) < _PAIRED_COLUMNS and group not in factors:
            factor = values if scores is None else np.tanh(_PAIR_SHARPNESS * (scores - _PAIR_SCORES))
            factors[group] = _standardize_columns(factor)
    for group, (first, second) in enumerate(combinations(factors.values(), 2), start=groups.max() + 1):
        products = (first[:, :, None] * second[:, None]).reshape(len(first), -1)
        blocks.append((_standardize_columns(products), PAIR, group))
    columns, kinds, block_groups = zip(*blocks, strict=True)
    widths = [block.shape[1] for block in columns]
    return Expansion(np.hstack(columns), np.repeat(kinds, widths), np.repeat(block_groups, widths) + 1)


def _compute_normal_scores(values: np.ndarray) -> np.ndarray | None:
    """The normal quantiles of the mid-ranks, or None for an indicator."""
    distinct, counts = np.unique(values[:_QUANTILE_ROWS], return_counts=True)
    if len(distinct) <= 2:
        return None
    scores = ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
    knots = np.unique(np.linspace(0, len(distinct) - 1, 128).astype(int))
    return np.asarray(np.interp(values, distinct[knots], scores[knots].clip(-3, 3)), np.float32)


def _standardize_columns(columns: np.ndarray) -> np.ndarray:
    """The lower bound on the deviation keeps a rare indicator from getting a wide prior."""
    sample = columns[:_QUANTILE_ROWS]
    return np.asarray((columns - sample.mean(axis=0)) / sample.std(axis=0).clip(0.3))
