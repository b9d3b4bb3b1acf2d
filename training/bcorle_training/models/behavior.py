"""The behavior policy G(a|s), BCQ's generative model of the logged actions, and the support mask that it implies."""

import numpy as np
import torch
from torch import Tensor, nn

from bcorle_training.config import TrainingConfig
from bcorle_training.data.visits import NO_COUPON, Visits
from bcorle_training.distributed import sum_over_ranks, to_tensor
from bcorle_training.models.layers import SparseEnsemble, apply_head, create_head_weight

_MIN_PROBABILITY = 0.001  # below this, G is a softmax tail and carries no information about the log
_MIN_USERS = 20


def find_tried_actions(visits: Visits) -> np.ndarray:
    """bool [A]: the actions that enough distinct users received to be estimated."""
    action_count = len(visits.schema.amounts)
    user_index = np.cumsum(np.append(False, visits.user[1:] != visits.user[:-1]))
    pairs = np.unique((user_index * action_count + visits.action)[visits.action != NO_COUPON])
    users = sum_over_ranks(np.bincount(pairs % action_count, minlength=action_count))
    return np.asarray(users >= min(np.clip(users.max() / 5, 2, _MIN_USERS), np.sort(users)[-2].clip(1)))


class BehaviorPolicy(nn.Module):
    """Inputs [N, width] → logits [N, A]."""

    def __init__(self, input_groups: np.ndarray, action_counts: np.ndarray, row_count: int) -> None:
        super().__init__()
        self.trunk = SparseEnsemble(input_groups, np.array([8 + 0.03 * row_count**0.5]))
        self.weight = create_head_weight(1, len(action_counts))
        self.bias = nn.Parameter(torch.tensor(np.log((action_counts + 0.1) / action_counts.max())).float()[:, None])

    def forward(self, inputs: Tensor) -> Tensor:
        return apply_head(self.trunk(inputs), self.weight, self.bias)[0].T

    def compute_penalty(self) -> Tensor:
        """The negative log prior."""
        return self.trunk.compute_penalty(0.1) + 0.05 * self.weight.square().sum()


class SupportMask(nn.Module):
    """Inputs [N, width] → bool [N, A]: the actions that the policy may select."""

    tried: Tensor

    def __init__(
        self, behavior: BehaviorPolicy, tried: np.ndarray, row_count: int, is_ordered: bool, config: TrainingConfig
    ) -> None:
        super().__init__()
        self.behavior: BehaviorPolicy | None = behavior
        self.beta, self.is_ordered = config.beta, is_ordered
        self.min_mass = config.support_rows and max(config.support_rows / row_count, _MIN_PROBABILITY)
        self.register_buffer("tried", to_tensor(tried))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.behavior is None:
            return self.tried & (inputs[:, :1] > -torch.inf)
        probabilities = self.behavior(inputs).softmax(dim=1)
        return compute_support(probabilities, self.beta, self.min_mass, self.is_ordered) & self.tried


def compute_support(probabilities: Tensor, beta: float, min_mass: float | None, is_ordered: bool = True) -> Tensor:
    """bool [N, A]. Without `min_mass` this is BCQ's rule, G / max G > β.

    That rule masks every alternative in the service's own logs, where one action has 95% however many rows the others
    have. So a probability above `min_mass` also suffices. On a grid it suffices to have that mass on both sides of an
    amount, itself included: interpolation is safe, and extrapolation is not.
    """
    threshold = beta * probabilities.amax(dim=1, keepdim=True)
    if min_mass is None:
        return probabilities > threshold
    if is_ordered:
        cumulative = probabilities.cumsum(dim=1)
        probabilities = torch.minimum(cumulative, 1 - cumulative + probabilities)
    return probabilities > threshold.clamp(max=min_mass)
