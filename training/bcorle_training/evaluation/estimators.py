"""The five estimators of a policy's reward and spend per user and episode (the paper's appendix A.2)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bcorle_core.estimates import Interval
from bcorle_training.data.transitions import build_transitions
from bcorle_training.evaluation.episodes import EpisodeSet
from bcorle_training.evaluation.evaluator import MIN_OVERLAP, Evaluator
from bcorle_training.evaluation.lift_summary import POLICY
from bcorle_training.evaluation.rollout import BudgetedPolicy, PolicyRollout
from bcorle_training.evaluation.statistics import REWARD_ONLY, SPEND, SPEND_ONLY, PolicyValue
from bcorle_training.evaluation.value_models import Method

ESTIMATOR_NAMES = ("IS", "DM", "DR", "FQE", "REME")
_TD_ESTIMATOR_NAMES = ("FQE", "REME")
_MIN_EFFECTIVE_ROWS = 30
_EXTRAPOLATION_ERROR = 0.1


@dataclass(frozen=True)
class ValueEstimate:
    reward: Interval = field(default_factory=Interval)
    spend: Interval = field(default_factory=Interval)

    @classmethod
    def from_point(cls, reward: float, spend: float) -> ValueEstimate:
        """For an estimator whose bias is unknown, and which therefore has no calibrated interval."""
        return cls(*(Interval(float(number) if np.isfinite(number) else None) for number in (reward, spend)))

    @classmethod
    def from_value(cls, value: PolicyValue, evaluator: Evaluator) -> ValueEstimate:
        return cls(*(evaluator.compute_interval(value.project(unit), unit) for unit in (REWARD_ONLY, SPEND_ONLY)))


def run_estimators(
    evaluator: Evaluator | None, policy: BudgetedPolicy, names: Sequence[str] = ESTIMATOR_NAMES
) -> dict[str, ValueEstimate]:
    """Estimates for the evaluator's first policy. They are empty for an estimator that the log cannot support."""
    estimates = dict.fromkeys(ESTIMATOR_NAMES, ValueEstimate())
    if evaluator is not None and (overlap := evaluator.measure_overlap(POLICY)).share >= MIN_OVERLAP:
        estimates["DM"] = ValueEstimate.from_point(*evaluator.test.estimate_value(POLICY, Method.DIRECT).mean)
        estimates["DR"] = ValueEstimate(
            *(estimate_doubly_robust(evaluator, unit) for unit in (REWARD_ONLY, SPEND_ONLY))
        )
        if overlap.effective_rows >= _MIN_EFFECTIVE_ROWS:
            value = estimate_by_importance_sampling(evaluator.test.episodes, evaluator.test.get_rollout(POLICY))
            is_unbiased = policy.manifest.calendar.episode_days == 1
            estimates["IS"] = (
                ValueEstimate.from_value(value, evaluator) if is_unbiased else ValueEstimate.from_point(*value.mean)
            )
        if td_names := [name for name in names if name in _TD_ESTIMATOR_NAMES]:
            # Imported here because it loads torch.
            from bcorle_training.algorithms.policy_evaluation import estimate_policy_value

            log = build_transitions(evaluator.sample.transitions.visits.select_rows(evaluator.sample.is_test))
            for name, point in estimate_policy_value(log, policy.policy, policy.mixture, policy.cap, td_names).items():
                estimates[name] = ValueEstimate.from_point(*point)
    return {name: estimates[name] for name in names}


def estimate_doubly_robust(evaluator: Evaluator, coefficients: np.ndarray) -> Interval:
    """A linear combination of the first policy's reward and spend, with `coefficients` [2]."""
    overlap = evaluator.measure_overlap(POLICY)
    if overlap.share < MIN_OVERLAP or overlap.effective_rows < _MIN_EFFECTIVE_ROWS:
        return Interval()
    estimate = evaluator.test.estimate_value(POLICY, Method.DOUBLY_ROBUST).project(coefficients)
    if evaluator.has_mediators:
        return Interval(estimate.mean)
    if evaluator.test.episodes.schema.calendar.episode_days > 1:
        # One-step weights do not correct the model of later days, whose error grows with the distance from the log.
        distance = abs(estimate.mean - evaluator.logged_value.mean @ coefficients)
        estimate = replace(estimate, bias=_EXTRAPOLATION_ERROR * distance)
    return evaluator.compute_interval(estimate, coefficients)


def estimate_by_importance_sampling(episodes: EpisodeSet, rollout: PolicyRollout) -> PolicyValue:
    """The log's value plus, for each day, the change in the return-to-go under self-normalized one-step weights.

    The paper's Eq. 8 weights whole episodes, which almost no logged user follows. One-step weights are exact for
    one-day episodes, and otherwise omit the interactions between a policy's actions.
    """
    outcome, known = episodes.outcome.copy(), np.zeros_like(episodes.outcome)
    if episodes.schema.calendar.episode_days == 1:
        # The actions' mean costs need no weights, which would miss a large coupon that the policy seldom gives.
        outcome[:, SPEND] -= episodes.action_cost[episodes.action]
        known[:, SPEND] = rollout.compute_expectation(episodes.action_cost)
    cumulative = np.cumsum(outcome, axis=0)
    last_row = np.append(np.flatnonzero(episodes.is_first)[1:], len(episodes)) - 1
    return_to_go = cumulative[last_row[np.cumsum(episodes.is_first) - 1]] - cumulative + outcome
    ratios = episodes.compute_importance_ratios(rollout)
    gains, weights = np.zeros_like(return_to_go), np.ones(len(episodes))
    for day in np.unique(episodes.day):
        rows = episodes.day == day
        if ratios[rows].any():
            weights[rows] = ratios[rows] / ratios[rows].mean()
            weighted_mean = weights[rows] @ return_to_go[rows] / rows.sum()
            # Centering on the weighted mean puts the normalization into each user's influence.
            gains[rows] = (weights[rows, None] - 1) * (return_to_go[rows] - weighted_mean)
    return episodes.average_per_episode(known + outcome + gains, weights)
