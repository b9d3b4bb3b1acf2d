"""Estimates with their influence functions, from which paired confidence intervals follow."""

from dataclasses import dataclass

import numpy as np

from bcorle_core.estimates import Interval
from bcorle_core.intervals import NoiseShape, compute_margins, get_normal_quantile

REWARD, SPEND, RETURN = range(3)
"""Indices into the last axis of an outcome array. RETURN indicates a visit on the next day."""

REWARD_ONLY, SPEND_ONLY, PROFIT = np.array([[1.0, 0.0], [0.0, 1.0], [1.0, -1.0]])
"""Coefficients [2] on (reward, spend)."""


class NotEnoughEvidence(Exception):
    """The log cannot support an estimate. The message is a clause that gives the reason."""


@dataclass(frozen=True)
class LinearEstimate:
    """A scalar estimate that is approximately linear in the outcomes. Sums and differences stay paired by user."""

    mean: float
    influence: np.ndarray
    """[users]: each user's contribution to the estimation error."""
    row_weights: np.ndarray
    """[N]: the derivative of the estimate with respect to each row's outcome."""
    bias: float = 0.0
    """The root mean square of the model error, which the interval adds to the sampling error."""

    def __add__(self, other: LinearEstimate) -> LinearEstimate:
        return LinearEstimate(
            self.mean + other.mean, self.influence + other.influence, self.row_weights + other.row_weights
        )

    def __neg__(self) -> LinearEstimate:
        return LinearEstimate(-self.mean, -self.influence, -self.row_weights)

    def __sub__(self, other: LinearEstimate) -> LinearEstimate:
        return self + -other

    @property
    def standard_error(self) -> float:
        return float(np.linalg.norm(self.influence))

    def compute_interval(self, residuals: np.ndarray, level: float = 0.95) -> Interval:
        """`residuals` are a sample of one row's noise, which may be larger than the estimate's own."""
        squares = np.square(self.row_weights, dtype=np.float64)
        total = float(squares.sum())
        sample_size = compute_effective_size(squares) if total else len(self.influence)
        noise = NoiseShape.from_sample(residuals, sample_size)
        variance = noise.regularize_variance(self.standard_error**2, total * noise.variance, sample_size)
        quantile, margins = get_normal_quantile(level), []
        # Newcombe's square-and-add: an event that the sample lacks could fall on a row of either sign.
        for is_in_part in (self.row_weights > 0, self.row_weights < 0):
            part_total = float(squares @ is_in_part)
            slope = float(squares @ (self.row_weights * is_in_part)) / (part_total or 1) * noise.variance_slope
            part_variance = (variance + self.bias**2) * (part_total / total if total else 0.5)
            margins.append(compute_margins(part_variance, slope, 0.0, quantile, sample_size))
        below, above = np.hypot(*margins).tolist()
        tail_mean = float(squares @ self.row_weights) / (total or 1) * sample_size * noise.tail_mean
        return Interval.from_margins(self.mean, below + max(-tail_mean, 0), above + max(tail_mean, 0))


@dataclass(frozen=True)
class PolicyValue:
    """Reward and spend per user and episode: `mean` [2], `influence` [users, 2] and `row_weights` [N]."""

    mean: np.ndarray
    influence: np.ndarray
    row_weights: np.ndarray

    def project(self, coefficients: np.ndarray) -> LinearEstimate:
        """A linear combination of reward and spend. Its row weights refer to the reward, unless that has none."""
        scale = float(coefficients[REWARD] or coefficients[SPEND])
        return LinearEstimate(float(self.mean @ coefficients), self.influence @ coefficients, self.row_weights * scale)


def compute_effective_size(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(weights.sum(dtype=np.float64) ** 2 / (np.square(weights, dtype=np.float64).sum() or 1))
