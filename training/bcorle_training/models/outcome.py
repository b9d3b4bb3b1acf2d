"""The outcome model that is served: one small network, distilled from the stack of candidate models."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bcorle_training.distributed import to_tensor
from bcorle_training.models.bases import count_days_per_bin
from bcorle_training.models.history import HISTORY_WIDTH
from bcorle_training.models.tensors import TransitionTensors

_WIDTH = 64
CONVERSION, REWARD, COST = -3, -2, -1
"""The last three channels: the probability of a non-zero reward, the reward, and the cost per unit of face value.
The channels before them are the daily return hazard in each gap bin."""


class StateBatch(NamedTuple):
    """N visits, with the outcome model's predictions for each action."""

    inputs: Tensor  # [N, width]: encoded features and history
    day: Tensor  # [N]
    state: Tensor  # [N, state width]: the value networks' input
    reward: Tensor  # [N, A], in `OutcomeModel.reward_unit`
    cost: Tensor  # [N, A], in `OutcomeModel.cost_unit`
    gap_probabilities: Tensor  # [N, bins, A]: that the episode's next visit falls in each gap bin
    conversion: Tensor  # [N, A]
    supported: Tensor  # bool [N, A]

    def drop_predictions(self) -> StateBatch:
        """The view of a model-free learner: raw inputs, no immediate reward or cost, and one certain gap bin."""
        zeros = torch.zeros_like(self.reward)
        return self._replace(state=self.inputs, reward=zeros, cost=zeros, gap_probabilities=zeros[:, None] + 1)


def sum_over_bins(values: Tensor) -> Tensor:
    """[N, bins, A] → [N, A]. On a middle axis, ONNX Runtime's CumSum is five times as fast as its ReduceSum."""
    return values.cumsum(dim=1)[:, -1]


class ChannelStatistics(NamedTuple):
    """Of the distillation targets. A channel's prediction is `low` + `spread` × sigmoid(logit)."""

    low: np.ndarray  # [channels]
    spread: np.ndarray  # [channels]
    mean: np.ndarray  # [channels, A], scaled to [0, 1]
    contrast_scale: np.ndarray  # [channels]: the typical difference between actions, in logits


class OutcomeModel(nn.Module):
    low: Tensor
    spread: Tensor
    contrast_scale: Tensor
    initial_logits: Tensor
    face_cost: Tensor
    episode_exposure: Tensor
    horizon_exposure: Tensor

    def __init__(self, tensors: TransitionTensors, statistics: ChannelStatistics) -> None:
        super().__init__()
        channel_count, action_count = self.output_shape = statistics.mean.shape
        self.rewards_active_days = tensors.log.rewards_active_days
        self.input_layer, self.hidden_layer = nn.Linear(len(tensors.input_groups), _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        # A logit is a level plus a small contrast. The last column of each is its bias.
        self.level_weight = nn.Parameter(torch.zeros(channel_count, _WIDTH + 1))
        self.contrast_weight = nn.Parameter(torch.zeros(channel_count, action_count, _WIDTH + 1))

        means = statistics.low[:, None] + statistics.spread[:, None] * statistics.mean
        # Value networks fit best where an immediate reward and cost are near 1.
        self.reward_unit = float(np.abs(means[REWARD]).max() + 0.1 * statistics.spread[REWARD]) or 1.0
        self.cost_unit = float(np.abs(means[COST] * tensors.amounts).max()) or 1.0
        """In minor units."""
        days_left, bin_ends = np.arange(tensors.episode_days)[::-1], tensors.gap_bin_ends
        # ONNX Runtime broadcasts slowly along a short last axis, so constants are repeated for each action.
        by_action = np.ones(action_count)
        buffers = {
            "low": np.outer(statistics.low, by_action),
            "spread": np.outer(statistics.spread, by_action),
            "contrast_scale": statistics.contrast_scale[:, None, None],
            "initial_logits": np.log(statistics.mean / (1 - statistics.mean)),
            "face_cost": tensors.amounts / self.cost_unit,
            "episode_exposure": count_days_per_bin(days_left, bin_ends)[:, :, None] * by_action,
            "horizon_exposure": count_days_per_bin(days_left + 1, bin_ends)[:, :, None] * by_action,
        }
        for name, values in buffers.items():
            self.register_buffer(name, to_tensor(values))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Predictions [N, channels, A] scaled to [0, 1], and the state [N, state width]."""
        hidden = functional.silu(self.input_layer(inputs))
        hidden = hidden + functional.silu(self.hidden_layer(hidden))
        levels = functional.linear(hidden, self.level_weight[:, :-1], self.level_weight[:, -1])
        weight = (self.level_weight[:, None] + self.contrast_scale * self.contrast_weight).flatten(0, 1)
        logits = functional.linear(hidden, weight[:, :-1], weight[:, -1] + self.initial_logits.flatten())
        state = torch.cat([hidden, levels, inputs[:, -HISTORY_WIDTH:]], dim=1)
        return logits.sigmoid().view(-1, *self.output_shape), state

    def predict_means(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """As `forward`, with each channel in its own units."""
        scaled, state = self(inputs)
        return self.low + self.spread * scaled, state

    def build_states(self, inputs: Tensor, day: Tensor, means: Tensor, state: Tensor, supported: Tensor) -> StateBatch:
        """`means` and `state` are from `predict_means(inputs)`."""
        daily_log_survival = (1 - means[:, :CONVERSION]).clamp(min=1e-6).log()
        bin_log_survival = daily_log_survival * self.episode_exposure.index_select(0, day)
        log_survival = bin_log_survival.cumsum(dim=1)
        gap_probabilities = (log_survival - bin_log_survival).exp() - log_survival.exp()
        if self.rewards_active_days:
            reward = 1 - sum_over_bins(daily_log_survival * self.horizon_exposure.index_select(0, day)).exp()
        else:
            reward = means[:, REWARD] / self.reward_unit
        cost = means[:, COST] * self.face_cost
        return StateBatch(inputs, day, state, reward, cost, gap_probabilities, means[:, CONVERSION], supported)
