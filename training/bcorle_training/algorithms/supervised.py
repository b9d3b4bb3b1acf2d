"""Fits the supervised models that value learning builds on: behavior policy, outcome model and feature dynamics."""

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from bcorle_core.actions import ActionSelector
from bcorle_training.algorithms.context import TrainingContext
from bcorle_training.algorithms.dynamics import fit_feature_dynamics
from bcorle_training.algorithms.outcome.selection import Incumbent, select_outcome_model
from bcorle_training.algorithms.trainer import run_optimizer
from bcorle_training.config import OptimizerConfig, TrainingConfig
from bcorle_training.distributed import average_over_ranks, sum_over_ranks, to_array, to_tensor
from bcorle_training.models.behavior import BehaviorPolicy, SupportMask, find_tried_actions
from bcorle_training.models.tensors import TransitionTensors, make_weighted_pool, map_chunks, sample_rows
from bcorle_training.monitor import TrainingMonitor

_MIN_SERVED_WEIGHT, _MAX_IMPORTANCE_WEIGHT = 0.1, 20.0
_SUPPORT_CHECK_ROWS = 20_000


def fit_supervised_models(
    tensors: TransitionTensors,
    config: TrainingConfig,
    monitor: TrainingMonitor,
    priorities: np.ndarray | None = None,
    incumbent: Incumbent | None = None,
) -> TrainingContext:
    """`priorities` [N] are replay weights for the outcome model. Support is judged without them."""
    behavior = fit_behavior_policy(tensors, 1.0 * tensors.is_usable, config.behavior, monitor)
    tried = find_tried_actions(tensors.log.visits)
    support = SupportMask(behavior, tried, tensors.usable_count, tensors.is_ordered, config)
    sample = tensors.usable_rows[:_SUPPORT_CHECK_ROWS]
    is_masked = map_chunks(lambda rows: (support(tensors.get_inputs(rows)) != support.tried).any(dim=1), sample)
    if not average_over_ranks(to_array(is_masked).mean()):
        support.behavior = None  # the mask is constant, so the served graph does not need G

    weights = compute_sample_weights(tensors, behavior) * (1 if priorities is None else priorities)
    if priorities is not None or tensors.log.visits.is_served is not None:
        behavior = fit_behavior_policy(tensors, weights, config.behavior, monitor)
    outcome_model, record = select_outcome_model(tensors, behavior, weights, config, monitor, incumbent)
    dynamics = fit_feature_dynamics(tensors, outcome_model, config.behavior.steps, monitor)
    selector = ActionSelector(tensors.amounts.tolist(), tried.tolist())
    return TrainingContext(tensors, outcome_model, support, dynamics, selector, record)


def fit_behavior_policy(
    tensors: TransitionTensors, weights: np.ndarray, config: OptimizerConfig, monitor: TrainingMonitor
) -> BehaviorPolicy:
    """Classifies the logged action, sampling rows in proportion to `weights` [N]."""
    rows = np.flatnonzero(weights)
    action_counts = sum_over_ranks(np.bincount(tensors.log.visits.action[rows], weights[rows], len(tensors.amounts)))
    pool, row_count = make_weighted_pool(to_tensor(rows), to_tensor(weights[rows])), int(sum_over_ranks(len(rows)))
    behavior = BehaviorPolicy(tensors.input_groups, action_counts, row_count)

    def compute_loss(replica: nn.Module, batch_size: int) -> Tensor:
        batch = sample_rows(pool, batch_size)
        loss = functional.cross_entropy(replica(tensors.get_inputs(batch)), tensors.action[batch])
        return loss + behavior.compute_penalty() / row_count

    run_optimizer(behavior, compute_loss, config, monitor, "Behavior policy")
    return behavior


def compute_sample_weights(tensors: TransitionTensors, behavior: BehaviorPolicy) -> np.ndarray:
    """[N]: each row's weight in the outcome model; 0 for unusable rows.

    With a logged propensity it is G(a|s) / propensity, which removes confounding by anything that the logging policy
    knew beyond the features. The service knows nothing more, but is nearly deterministic, so its rows are weighted by
    1 − propensity (overlap weights): only explored actions separate an effect from the baseline.
    """
    visits, weights = tensors.log.visits, 1.0 * tensors.is_usable
    if visits.propensity is None:
        return weights
    has_propensity = tensors.is_usable & np.isfinite(visits.propensity)
    is_served = has_propensity & (False if visits.is_served is None else visits.is_served)
    weights[is_served] = (1 - visits.propensity[is_served]).clip(_MIN_SERVED_WEIGHT)

    def predict_logged_probability(rows: Tensor) -> Tensor:
        return behavior(tensors.get_inputs(rows)).softmax(dim=1).gather(1, tensors.action[rows, None])[:, 0]

    if len(rows := np.flatnonzero(has_propensity & ~is_served)):
        probability = to_array(map_chunks(predict_logged_probability, to_tensor(rows)))
        weights[rows] = (probability / visits.propensity[rows]).clip(1e-6, _MAX_IMPORTANCE_WEIGHT)
    return weights
