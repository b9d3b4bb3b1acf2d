"""Encodes a user's episode history as network inputs."""

import numpy as np
import torch
from torch import Tensor, nn

from bcorle_core.history import DAYS_SINCE_VISIT, HISTORY_COLUMNS, STREAK, VISITS
from bcorle_training.distributed import to_tensor

HISTORY_WIDTH = 23
REFERENCE_TERMS = 4

# Indicators that a history column is at least a threshold. The first three mark the amount columns as defined.
_INDICATORS = ((VISITS, 1), (VISITS, 2), (VISITS, 1), (STREAK, 1), (STREAK, 2), (STREAK, 3), (DAYS_SINCE_VISIT, 3))


class HistoryEncoder(nn.Module):
    """History [N, HISTORY_COLUMNS] in days and minor units → inputs [N, HISTORY_WIDTH] of about unit scale."""

    day_embedding: Tensor
    indicator_columns: Tensor
    indicator_offsets: Tensor

    def __init__(self, amounts: np.ndarray, episode_days: int) -> None:
        super().__init__()
        self.center, self.scale = float(amounts[0] + amounts[-1]) / 2, float(np.ptp(amounts)) / 2 or 1.0
        day = np.arange(episode_days)
        columns, thresholds = np.array(_INDICATORS).T
        self.register_buffer(
            "day_embedding", to_tensor(np.column_stack([2 * day / episode_days - 1, np.eye(7)[day % 7]]))
        )
        self.register_buffer("indicator_columns", to_tensor(np.eye(len(HISTORY_COLUMNS))[:, columns]))
        self.register_buffer("indicator_offsets", to_tensor(1.0 - thresholds))

    def forward(self, history: Tensor) -> Tensor:
        day, visits, streak, days_since_visit, last, previous, spent = history.split(1, dim=1)
        indicators = torch.addmm(self.indicator_offsets, history, self.indicator_columns).clamp(0, 1)
        is_defined, recency = indicators.split([3, 4], dim=1)
        amounts = torch.cat([last, previous, spent / visits.clamp(min=1)], dim=1)
        amounts = (amounts - self.center) * is_defined / self.scale
        return torch.cat(
            [
                amounts,
                is_defined[:, :2],
                recency,
                amounts[:, :1] * recency[:, :1],
                (previous - last).relu() / self.scale,
                torch.cat([visits, streak, days_since_visit, day - visits], dim=1).sqrt(),
                self.day_embedding.index_select(0, day[:, 0].long()),
            ],
            dim=1,
        )


def compute_reference_differences(inputs: Tensor, position: Tensor) -> Tensor:
    """Reference-price terms [4, A, N] for network inputs [N, width] and scaled face values [A, 1] or [1, N].

    They are how far the face value is below yesterday's, below and above the last one, and below the episode's mean.
    """
    last, _, mean, has_visited, _, visited_yesterday = inputs[:, -HISTORY_WIDTH:][:, :6].T.contiguous()
    differences = [(last - position) * visited_yesterday, last - position, position - last, mean - position]
    return torch.stack(differences).relu() * has_visited
