"""R-BCQ (Algorithm 1), with λ and the remaining budget as inputs."""

import numpy as np
import torch
from torch import Tensor

from bcorle_training.algorithms.context import TrainingContext
from bcorle_training.algorithms.samplers import create_sampler
from bcorle_training.algorithms.trainer import TDBatch, fit_value_network
from bcorle_training.config import TrainingConfig
from bcorle_training.distributed import get_device, sum_over_ranks, to_tensor
from bcorle_training.models.tensors import sample_rows
from bcorle_training.models.value import LAMBDA_WIDTH, QFunction, ValueNetwork
from bcorle_training.monitor import TrainingMonitor

_EXPLORATION = 0.9  # the ε of relabelled actions, so that every action's value is learned


def compute_rbcq_target(
    reward: Tensor, cost: Tensor, lambdas: Tensor, next_q: Tensor, next_probabilities: Tensor, discount: Tensor
) -> Tensor:
    """Eq. 6: r − λc + γ·Q'(s', a', λ). `next_q` and the probabilities of a' are [B, A]; the rest are [B]."""
    return reward - lambdas * cost + discount * (next_q * next_probabilities).sum(dim=1)


def estimate_typical_lambda(context: TrainingContext) -> float:
    """Theorem 3 for the mean user: the range of one-step reward over the actions, divided by the range of cost."""
    states = context.get_logged_states(sample_rows(context.tensors.usable_rows, 1024))
    # A return on the next day is worth about one more day's reward.
    value = states.reward + states.gap_probabilities[:, 0] * states.reward.mean().abs()
    ranges = [float((values.amax(dim=1) - values.amin(dim=1)).mean()) for values in (value, states.cost)]
    value_range, cost_range = sum_over_ranks(np.array(ranges))
    return float(max(value_range / max(cost_range, 1e-6), 1e-3) * context.outcome_model.reward_unit / context.cost_unit)


def fit_rbcq(context: TrainingContext, config: TrainingConfig, monitor: TrainingMonitor) -> QFunction:
    q = QFunction(
        context.create_value_network(LAMBDA_WIDTH, 1, config.rbcq),
        float(np.median(config.lambdas)) if config.lambdas else estimate_typical_lambda(context),
        context.cost_unit / context.outcome_model.reward_unit,
        config.rbcq.factored,
    )

    def sample_lambdas(count: int) -> Tensor:
        if config.lambdas:
            return sample_rows(to_tensor(np.array(config.lambdas)), count)
        return q.denormalize_lambda((torch.rand(count, device=get_device()) * 1.02 - 0.03).relu())

    if not (sampler := create_sampler(context, config.rbcq, sample_lambdas)):
        return q.requires_grad_(False)

    def compute_targets(batch: TDBatch, target_network: ValueNetwork, alpha: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        lambdas, states, remaining = batch.condition, batch.next_states, batch.next_remaining
        next_q = q(states, lambdas, remaining, target_network, alpha)
        greedy = context.compute_probabilities(next_q, states, remaining)
        sampler.select_next_actions(
            context.compute_probabilities(next_q, states, remaining, torch.tensor(_EXPLORATION))
        )
        discount = config.rbcq.discount * batch.continues
        targets = compute_rbcq_target(batch.reward, batch.cost, lambdas * q.lambda_unit, next_q, greedy, discount)
        inputs = q.build_inputs(batch.state, batch.day, lambdas, batch.remaining)
        return inputs, (targets / q.get_value_scale(lambdas))[:, None], batch.weight[:, None]

    fit_value_network(q.network, sampler.sample_batch, compute_targets, config.rbcq, monitor, "R-BCQ")
    return q
