"""Temporal-difference residuals of return visits: how a return or an absence changes the episode's expected total."""

import numpy as np

from bcorle_core.ridge import fit_ridge
from bcorle_training.data.transitions import Transitions
from bcorle_training.evaluation.statistics import RETURN, REWARD

CREDIT_DAYS = 7
"""A return is credited with the outcomes of this many days. Later ones mostly reflect who was loyal in any case."""


def compute_return_residuals(
    log: Transitions, inputs: np.ndarray, outcome: np.ndarray, return_probability: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Residuals [N, 3] of the next day, and of the later days until the next visit.

    Each observed day adds (returned − hazard) × (value of returning that day − value of a longer absence). `inputs` is
    [N, D], and `outcome` [N, 2] holds each visit's reward and spend.
    """
    max_gap = min(log.horizon, CREDIT_DAYS)
    window = np.minimum(log.visits.schema.calendar.episode_days - 1 - log.day, CREDIT_DAYS)
    gaps = np.arange(1, max_gap + 1)
    at_risk = gaps <= np.where(log.gap > 0, log.gap, log.observed_days)[:, None]
    returned = gaps == log.gap[:, None]
    hazards = np.repeat(return_probability[:, None], max_gap, axis=1)
    if max_gap > 1:
        base_hazard = returned[:, 1:].sum(axis=0) / at_risk[:, 1:].sum(axis=0).clip(1)
        ratio = _predict_ratio(inputs, returned[:, 1:].sum(axis=1), at_risk[:, 1:] @ base_hazard)
        hazards[:, 1:] = (ratio[:, None] * base_hazard).clip(0, 1)

    future = _sum_future_outcomes(log, outcome)
    has_next = (log.next_row >= 0) & (log.gap <= CREDIT_DAYS) & log.is_complete
    value_models = [
        _fit_return_value(inputs, future, window - log.gap, has_next & rows) for rows in (log.gap == 1, log.gap > 1)
    ]
    residuals, absence_value = np.zeros((2, len(log), 3), np.float32), np.zeros((len(log), 2))
    for gap in gaps[::-1]:
        is_late, days_left = int(gap > 1), window - gap
        base_value, ratios = value_models[is_late]
        return_value = base_value[days_left.clip(0)] * ratios * (days_left >= 0)[:, None]
        return_value[:, REWARD] += log.rewards_active_days
        advantage = (return_value - absence_value) * (log.day + gap <= log.horizon)[:, None]
        innovation = at_risk[:, gap - 1] * (returned[:, gap - 1] - hazards[:, gap - 1])
        residuals[is_late, :, :RETURN] += innovation[:, None] * advantage
        absence_value += hazards[:, gap - 1, None] * advantage
    residuals[0, :, RETURN] = at_risk[:, 0] * (returned[:, 0] - return_probability)
    return residuals[0], residuals[1]


def build_episode_clock(day: np.ndarray, is_first: np.ndarray, episode_days: int) -> np.ndarray:
    """[N]: ascending day numbers in which two episodes are always more than `CREDIT_DAYS` apart."""
    return np.asarray(np.cumsum(is_first) * (episode_days + CREDIT_DAYS) + day)


def _sum_future_outcomes(log: Transitions, outcome: np.ndarray) -> np.ndarray:
    """[N, 2]: the outcomes of the later visits within `CREDIT_DAYS`, excluding the next visit's own active day."""
    clock = build_episode_clock(log.day, log.is_first, log.visits.schema.calendar.episode_days)
    last_row, cumulative = np.searchsorted(clock, clock + CREDIT_DAYS, side="right") - 1, np.cumsum(outcome, axis=0)
    future = cumulative[last_row] - cumulative
    if log.rewards_active_days:
        later_visits = last_row - np.arange(len(log)) - 1
        future[:, REWARD] = np.where(log.day + CREDIT_DAYS < log.horizon, later_visits, future[:, REWARD])
    return np.asarray(future)


def _fit_return_value(
    inputs: np.ndarray, future: np.ndarray, days_left: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The value of a return, as a mean [CREDIT_DAYS, 2] by days left times a ratio [N, 2] for each visit."""
    base_value, ratios = np.zeros((CREDIT_DAYS, 2)), np.ones((len(inputs), 2))
    counts = np.bincount(days_left[rows], minlength=CREDIT_DAYS).clip(1)
    for quantity, values in enumerate(future.T):
        base_value[:, quantity] = np.bincount(days_left[rows], values[rows], CREDIT_DAYS) / counts
        ratios[:, quantity] = _predict_ratio(inputs, values, base_value[days_left * rows, quantity] * rows)
    return base_value, ratios


def _predict_ratio(inputs: np.ndarray, totals: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """[N]: E[total | inputs] / exposure, fitted on the rows whose exposure is not 0."""
    rows = exposure != 0
    if not rows.any():
        return np.ones(len(inputs))
    return fit_ridge(inputs[rows], totals[rows] / exposure[rows], np.abs(exposure[rows])).predict(inputs)
