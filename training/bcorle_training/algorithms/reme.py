"""REME (Algorithm 2): a policy's expected spend and reward. With one head and no factoring it is FQE."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bcorle_training.algorithms.context import TrainingContext
from bcorle_training.algorithms.samplers import ConditionSampler, create_sampler
from bcorle_training.algorithms.trainer import TDBatch, fit_value_network
from bcorle_training.config import TDConfig
from bcorle_training.distributed import to_array, to_tensor
from bcorle_training.models.outcome import StateBatch
from bcorle_training.models.value import ValueNetwork
from bcorle_training.monitor import TrainingMonitor

_MAX_CHECKPOINTS = 7

type TargetPolicy = Callable[[Tensor, StateBatch, Tensor, Tensor], Tensor]
"""A family of policies: (rows [N], states, conditions [N, C], remaining [N]) → action probabilities [N, A].
Under relabelling, the states differ from the rows' logged ones."""


def compute_reme_target(immediate: Tensor, next_value: Tensor, discount: Tensor) -> Tensor:
    """Eq. 7: c + γ·Ĉ'(s', π(s', λ), λ), for each quantity [B, quantities]. `discount` is [B]."""
    return immediate + discount[:, None] * next_value


class Reme:
    """Estimates the cumulative spend through each of `checkpoint_days`, and then the episode's reward."""

    def __init__(self, context: TrainingContext, policy: TargetPolicy, condition_width: int, config: TDConfig) -> None:
        self.context, self.policy, self._config = context, policy, config
        episode_days = context.tensors.episode_days
        fractions = np.arange(1, _MAX_CHECKPOINTS + 1) / _MAX_CHECKPOINTS
        self.checkpoint_days = np.unique(np.ceil(fractions * episode_days - 1e-9)).astype(int) - 1
        self._network = context.create_value_network(condition_width, len(self.checkpoint_days) + 1, config)
        day, last_days = np.arange(episode_days)[:, None], np.append(self.checkpoint_days, episode_days)
        # [episode_days, quantities]: whether a visit on that day, or a later one, counts towards each quantity.
        self._counts_today = to_tensor(1.0 * (day <= last_days))
        self._counts_later = to_tensor(1.0 * (day < last_days)) if config.factored else self._counts_today
        # The budget depends on the whole episode's spend, so that quantity has the largest weight.
        self._loss_weights = to_tensor(np.append(np.where(self.checkpoint_days == episode_days - 1, 4, 0.25), 1))

    def fit(self, sample_conditions: ConditionSampler, monitor: TrainingMonitor) -> None:
        if not (sampler := create_sampler(self.context, self._config, sample_conditions)):
            return

        def sample_batch() -> TDBatch:
            batch = sampler.sample_batch()
            probabilities = self.policy(batch.next_rows, batch.next_states, batch.condition, batch.next_remaining)
            sampler.select_next_actions(probabilities)
            return batch._replace(next_probabilities=probabilities)

        def compute_targets(batch: TDBatch, target: ValueNetwork, alpha: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            states, probabilities, remaining = batch.next_states, batch.next_probabilities, batch.next_remaining
            assert probabilities is not None
            next_value = self._compute_value(states, probabilities, batch.condition, remaining, target, alpha)
            discount = self._config.discount * batch.continues
            return (
                target.build_inputs(batch.state, batch.condition, batch.day, batch.remaining),
                compute_reme_target(self._stack_quantities(batch.cost, batch.reward), next_value, discount),
                self._loss_weights * self._counts_later[batch.day] * batch.weight[:, None],
            )

        fit_value_network(self._network, sample_batch, compute_targets, self._config, monitor, "REME")

    @torch.no_grad()
    def estimate_values(self, rows: Tensor, conditions: Tensor, remaining: Tensor) -> np.ndarray:
        """[N, quantities] from these logged visits until the episode ends, in major units and reward."""
        states = self.context.get_logged_states(rows)
        probabilities = self.policy(rows, states, conditions, remaining)
        values = self._compute_value(states, probabilities, conditions, remaining, self._network, None)
        return self.convert_units(values, rows)

    def convert_units(self, values: Tensor, rows: Tensor) -> np.ndarray:
        """From the networks' units to major units and reward. A first visit's own day counts as an active day."""
        log, converted = self.context.tensors.log, to_array(values).astype(np.float64)
        converted[:, :-1] *= self.context.cost_unit
        converted[:, -1] *= self.context.outcome_model.reward_unit
        converted[:, -1] += log.rewards_active_days * log.is_first[to_array(rows)]
        return converted

    def _compute_value(
        self,
        states: StateBatch,
        probabilities: Tensor,
        conditions: Tensor,
        remaining: Tensor,
        network: ValueNetwork,
        alpha: Tensor | None,
    ) -> Tensor:
        states = states if self._config.factored else states.drop_predictions()
        immediate = self._stack_quantities(*((x * probabilities).sum(dim=1) for x in (states.cost, states.reward)))
        if self._config.factored and network.episode_days == 1:
            return immediate
        coefficients = network(network.build_inputs(states.state, conditions, states.day, remaining), alpha)
        later = network.compute_expectation(coefficients, states.day, states.gap_probabilities * probabilities[:, None])
        return immediate * self._counts_today[states.day] + later * self._counts_later[states.day]

    def _stack_quantities(self, cost: Tensor, reward: Tensor) -> Tensor:
        return torch.cat([cost[:, None].expand(-1, len(self.checkpoint_days)), reward[:, None]], dim=1)
