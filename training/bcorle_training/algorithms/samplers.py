"""Samplers of TD batches: transitions as logged, or logged episodes relabelled with the policy's own actions."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from bcorle_core.history import ABSENT, SPENT, compute_history
from bcorle_training.algorithms.context import TrainingContext
from bcorle_training.algorithms.dynamics import get_logged_conversions
from bcorle_training.algorithms.trainer import UPDATES_PER_SAMPLE, TDBatch
from bcorle_training.config import TDConfig
from bcorle_training.distributed import gather_rows, get_device, get_rank_and_world_size, to_array, to_tensor
from bcorle_training.models.bases import get_amount_step
from bcorle_training.models.history import HISTORY_WIDTH
from bcorle_training.models.tensors import sample_rows

_UNCAPPED_SHARE = 0.4

type ConditionSampler = Callable[[int], Tensor]
"""Samples conditions [B, ...], such as λ, that identify the policy of each transition."""


class Sampler(Protocol):
    def sample_batch(self) -> TDBatch: ...

    def select_next_actions(self, probabilities: Tensor) -> None:
        """Receives the behavior probabilities [B, A] for the last batch's `next_states`."""


def create_sampler(context: TrainingContext, config: TDConfig, sample_conditions: ConditionSampler) -> Sampler | None:
    """None if some rank has no transition to learn from, as in a one-day episode."""
    tensors, log = context.tensors, context.tensors.log
    if config.factored:
        is_eligible = (log.next_row >= 0) & (log.is_first | (not config.relabel))
    else:
        is_eligible = (log.observed_days == log.horizon - log.day) & np.isfinite(log.reward + log.paid)
    pool = to_tensor(np.flatnonzero(tensors.is_usable & is_eligible))
    if not gather_rows(np.array([len(pool)])).all():
        return None
    batch_size = config.optimizer.batch_size // get_rank_and_world_size()[1] * UPDATES_PER_SAMPLE
    if config.relabel:
        return RelabelingSampler(context, pool, batch_size, sample_conditions)
    return LoggedSampler(context, pool, batch_size, sample_conditions, config)


def _sample_budgets(minimum: Tensor, maximum: Tensor, amounts: np.ndarray) -> Tensor:
    """Budgets [B] between two bounds, denser where they are tight. `maximum` is equivalent to no cap."""
    step = get_amount_step(amounts)
    fraction = (torch.rand_like(minimum) / (1 - _UNCAPPED_SHARE)).clamp(max=1) ** 1.5
    return minimum + (fraction * (maximum - minimum) / step).round() * step


class LoggedSampler:
    """Logged transitions, each with a newly sampled condition and remaining budget."""

    def __init__(
        self,
        context: TrainingContext,
        pool: Tensor,
        batch_size: int,
        sample_conditions: ConditionSampler,
        config: TDConfig,
    ) -> None:
        self._context, self._pool, self._batch_size = context, pool, batch_size
        self._sample_conditions, self._is_factored, log = sample_conditions, config.factored, context.tensors.log
        if config.factored:
            reward = cost = np.zeros(len(log))
            gap_bin = np.searchsorted(context.tensors.gap_bin_ends, log.gap)
        else:
            reward = (log.reward - log.is_first * log.rewards_active_days) / context.outcome_model.reward_unit
            if config.lapse_reward and log.rewards_active_days:
                reward = -1.0 * (log.gap != 1)
            cost, gap_bin = log.paid / context.cost_unit, np.zeros(len(log), np.int64)
        self._columns = [to_tensor(x) for x in (log.next_row, gap_bin, reward, cost, 1.0 * log.face_value)]

    def sample_batch(self) -> TDBatch:
        context, tensors, min_amount = self._context, self._context.tensors, self._context.selector.min_amount
        rows = sample_rows(self._pool, self._batch_size)
        next_rows, gap_bin, reward, cost, face_value = (column[rows] for column in self._columns)
        continues, day, inputs = next_rows >= 0, tensors.day[rows], tensors.get_inputs(rows)
        next_rows = torch.where(continues, next_rows, rows)
        # The budget depends only on the day and the action. The user's later spend would leak the future.
        days_left = tensors.episode_days - 1 - day
        minimum = face_value.clamp(min=min_amount) + min_amount * days_left
        remaining = _sample_budgets(minimum, int(tensors.amounts[-1]) * (days_left + 1), tensors.amounts)
        return TDBatch(
            condition=self._sample_conditions(self._batch_size),
            state=context.outcome_model(inputs)[1] if self._is_factored else inputs,
            day=day,
            remaining=remaining,
            action=tensors.action[rows],
            gap_bin=gap_bin,
            reward=reward,
            cost=cost,
            continues=continues.float(),
            weight=torch.ones_like(cost),
            next_rows=next_rows,
            next_states=context.get_logged_states(next_rows),
            next_remaining=remaining - face_value,
        )

    def select_next_actions(self, probabilities: Tensor) -> None:
        """No-op: logged actions are fixed."""


class RelabelingSampler:
    """Parallel replays of logged episodes, with the logged gaps but new actions, caps and conditions.

    A factored value is conditional on the gap, so keeping logged gaps adds no bias. Changing features follow the
    dynamics model, plus the logged residual. Each replay advances one visit per batch, and restarts when it ends.
    """

    def __init__(
        self, context: TrainingContext, pool: Tensor, batch_size: int, sample_conditions: ConditionSampler
    ) -> None:
        self._context, self._pool, self._sample_conditions = context, pool, sample_conditions
        tensors, log = context.tensors, context.tensors.log
        self._next_row, self._gap = to_tensor(log.next_row), to_tensor(log.gap)
        self._gap_bin = to_tensor(np.searchsorted(tensors.gap_bin_ends, log.gap))
        self._logged_conversion = get_logged_conversions(tensors, context.outcome_model)
        self._daily_amounts = np.full((batch_size, tensors.episode_days), ABSENT, np.int32)
        self._rows, self._conditions = sample_rows(pool, batch_size), sample_conditions(batch_size)
        self._caps = self._sample_caps(batch_size)
        self._feature_shift = torch.zeros(batch_size, 1, device=get_device())
        # Each replay is cut short once, so that episodes of equal length do not all stay on the same day.
        self._forced_restart = torch.randint(tensors.episode_days, (batch_size,), device=get_device())
        self._build_states()
        self.select_next_actions(context.compute_probabilities(self._states.reward, self._states, self._remaining))

    def sample_batch(self) -> TDBatch:
        tensors, states, remaining, rows = self._context.tensors, self._states, self._remaining, self._rows
        self._daily_amounts[np.arange(len(rows)), to_array(states.day)] = tensors.amounts[to_array(self._action)]
        if dynamics := self._context.dynamics:
            replayed = dynamics.build_covariates(states.inputs, self._action, self._conversion)
            logged = dynamics.build_covariates(self._logged_inputs, tensors.action[rows], self._logged_conversion[rows])
            changes = dynamics.predict_change(torch.cat([replayed, logged]), self._gap[rows].repeat(2)).chunk(2)
            self._feature_shift = (states.inputs - self._logged_inputs)[:, dynamics.columns] + changes[0] - changes[1]

        self._rows, self._forced_restart = self._next_row[rows], self._forced_restart - 1
        has_ended = (self._rows < 0) | (self._forced_restart == 0)
        ended = has_ended.nonzero()[:, 0]
        self._rows[ended], self._caps[ended] = sample_rows(self._pool, len(ended)), self._sample_caps(len(ended))
        self._conditions[ended], self._feature_shift[ended] = self._sample_conditions(len(ended)), 0
        self._daily_amounts[to_array(ended)] = ABSENT
        self._build_states()
        zeros = torch.zeros_like(remaining)
        return TDBatch(
            condition=self._conditions,
            state=states.state,
            day=states.day,
            remaining=remaining,
            action=self._action,
            gap_bin=self._gap_bin[rows],
            reward=zeros,
            cost=zeros,
            continues=zeros + 1,
            weight=(~has_ended).float(),
            next_rows=self._rows,
            next_states=self._states,
            next_remaining=self._remaining,
        )

    def select_next_actions(self, probabilities: Tensor) -> None:
        self._action, self._conversion = self._context.sample_outcomes(self._states, probabilities)

    def _sample_caps(self, count: int) -> Tensor:
        tensors = self._context.tensors
        days = torch.full((count,), float(tensors.episode_days), device=get_device())
        return _sample_budgets(days * self._context.selector.min_amount, days * tensors.amounts[-1], tensors.amounts)

    def _build_states(self) -> None:
        tensors, dynamics = self._context.tensors, self._context.dynamics
        day, self._logged_inputs = tensors.day[self._rows], tensors.get_inputs(self._rows)
        history = to_tensor(compute_history(self._daily_amounts, to_array(day)))
        features = self._logged_inputs[:, :-HISTORY_WIDTH]
        if dynamics:
            features = dynamics.substitute_columns(features, features[:, dynamics.columns] + self._feature_shift)
        self._states = self._context.build_states(torch.cat([features, tensors.history_encoder(history)], dim=1), day)
        self._remaining = self._caps - history[:, SPENT]
