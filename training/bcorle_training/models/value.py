"""Value networks with K heads: the continuation value after a visit, and the Q-function built on it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bcorle_core.actions import ActionSelector
from bcorle_training.config import TDConfig
from bcorle_training.distributed import to_tensor
from bcorle_training.models.bases import count_days_per_bin, make_contrast_basis
from bcorle_training.models.outcome import StateBatch, sum_over_bins
from bcorle_training.models.tensors import TransitionTensors

_MAX_SMOOTH_CURVES = 7
_BUDGET_WIDTH = 3
LAMBDA_WIDTH = 2


class ValueNetwork(nn.Module):
    """The continuation value of each quantity, by action and gap bin, given a state and the remaining budget.

    Factored, it is a level for each gap bin plus two curves over the actions: one for a return on the next day, and
    one for any later return. Otherwise it has one bin and a free output for each action, as in the paper.
    """

    level_scales: Tensor
    curves: Tensor
    bin_groups: Tensor
    term_basis: Tensor  # [terms, bins × A]

    def __init__(
        self, tensors: TransitionTensors, selector: ActionSelector, input_width: int, quantities: int, config: TDConfig
    ) -> None:
        super().__init__()
        amounts, bin_ends, self.episode_days = tensors.amounts, tensors.gap_bin_ends, tensors.episode_days
        self.min_amount, self.amount_range = selector.min_amount, max(int(amounts[-1]) - selector.min_amount, 1)
        if config.factored:
            # A level is learned per day left after the return, which keeps it near 1 for any episode length.
            days_left = np.arange(self.episode_days)[::-1]
            level_scales = np.maximum(days_left[:, None] - np.append(0, bin_ends[:-1]), 0) / 2
            level_scales *= count_days_per_bin(days_left, bin_ends) > 0
            contrasts = make_contrast_basis(amounts, tensors.is_ordered)
            contrasts = contrasts[:_MAX_SMOOTH_CURVES] if tensors.is_ordered else contrasts
            curves = 0.15 * np.vstack([np.ones(len(amounts)), contrasts])
            bin_groups = np.eye(2)[np.minimum(np.arange(len(bin_ends)), 1)]
        else:
            level_scales, curves, bin_groups = np.zeros((self.episode_days, 1)), np.eye(len(amounts)), np.ones((1, 1))
        self.register_buffer("level_scales", to_tensor(level_scales))
        self.register_buffer("curves", to_tensor(curves))
        self.register_buffer("bin_groups", to_tensor(bin_groups))
        level_basis = np.kron(np.eye(len(bin_groups)), np.ones(len(amounts)))
        self.register_buffer("term_basis", to_tensor(np.vstack([level_basis, np.kron(bin_groups.T, curves)])))
        self.quantities, self.term_counts = quantities, [level_scales.shape[1], bin_groups.shape[1] * len(curves)]
        width, output_count = config.width, quantities * sum(self.term_counts)
        self.input_layer, self.hidden_layer = nn.Linear(input_width + _BUDGET_WIDTH, width), nn.Linear(width, width)
        self.head_weight = nn.Parameter(torch.randn(width, output_count, config.heads) * 0.1 / width**0.5)
        self.head_bias = nn.Parameter(torch.zeros(output_count, config.heads))

    def build_inputs(self, state: Tensor, condition: Tensor, day: Tensor, remaining: Tensor) -> Tensor:
        """`condition` [N, C] identifies the policy, and `remaining` [N] is the budget in minor units."""
        days = (self.episode_days - day).float()
        slack = torch.minimum((remaining - self.min_amount * days).relu() / self.amount_range, days)
        budget = [3 * slack / days - 2, 2 * (-slack).exp() - 2 * (-days).exp(), (slack - days).exp()]
        return torch.cat([state, condition, torch.stack(budget, dim=1)], dim=1)

    def forward(self, inputs: Tensor, alpha: Tensor | None = None) -> Tensor:
        """[N, inputs] → coefficients [N, quantities, terms], with the heads mixed by α [K], or averaged."""
        hidden = functional.silu(self.input_layer(inputs))
        hidden = hidden + functional.silu(self.hidden_layer(hidden))
        if alpha is None:
            weight, bias = self.head_weight.mean(dim=2), self.head_bias.mean(dim=1)
        else:
            weight, bias = self.head_weight @ alpha, self.head_bias @ alpha
        return torch.addmm(bias, hidden, weight).view(-1, self.quantities, sum(self.term_counts))

    def get_transition_terms(self, day: Tensor, gap_bin: Tensor, action: Tensor) -> Tensor:
        """[N, 1, terms]: multiplied by the coefficients and summed, the value after one action and gap bin [N]."""
        by_bin = functional.one_hot(gap_bin, self.term_counts[0]) * self.level_scales[day]
        by_curve = self.bin_groups[gap_bin][:, :, None] * self.curves.T[action][:, None]
        return torch.cat([by_bin, by_curve.flatten(1)], dim=1)[:, None]

    def compute_expectation(self, coefficients: Tensor, day: Tensor, joint_probabilities: Tensor) -> Tensor:
        """[N, quantities]: the value under a joint distribution [N, bins, A] of the gap bin and the action."""
        by_bin = joint_probabilities.sum(dim=2) * self.level_scales[day]
        by_curve = self.bin_groups.T @ (joint_probabilities @ self.curves.T)
        return (coefficients * torch.cat([by_bin, by_curve.flatten(1)], dim=1)[:, None]).sum(dim=2)

    def compute_action_values(self, coefficients: Tensor, day: Tensor, gap_probabilities: Tensor) -> Tensor:
        """[N, A]: the first quantity's value after each action, given its distribution of gap bins [N, bins, A]."""
        levels, curve_weights = coefficients[:, 0].split(self.term_counts, dim=1)
        terms = torch.cat([levels * self.level_scales.index_select(0, day), curve_weights], dim=1)
        values = (terms @ self.term_basis).view(-1, self.term_counts[0], self.curves.shape[1])
        return sum_over_bins(values * gap_probabilities)


class QFunction(nn.Module):
    """Q(s, a, λ, remaining) = reward − λ·cost until the episode ends, in the outcome model's reward unit."""

    def __init__(self, network: ValueNetwork, typical_lambda: float, lambda_unit: float, is_factored: bool) -> None:
        """`lambda_unit` converts λ from reward per major unit to the outcome model's units."""
        super().__init__()
        self.network, self.is_factored = network, is_factored
        self.typical_lambda, self.lambda_unit = typical_lambda, lambda_unit

    def normalize_lambda(self, lambdas: Tensor) -> Tensor:
        """Maps [0, ∞) to [0, 1), and `typical_lambda` to 0.5."""
        return lambdas / (lambdas + self.typical_lambda)

    def denormalize_lambda(self, normalized: Tensor) -> Tensor:
        return self.typical_lambda * normalized / (1 - normalized)

    def get_value_scale(self, lambdas: Tensor) -> Tensor:
        """The network predicts values divided by this, which keeps their magnitude constant as λ grows."""
        return 1 + lambdas * (self.lambda_unit * self.is_factored)

    def build_inputs(self, state: Tensor, day: Tensor, lambdas: Tensor, remaining: Tensor) -> Tensor:
        condition = [4 * self.normalize_lambda(lambdas) - 2, 4 / (1 + lambdas * self.lambda_unit) - 2]
        return self.network.build_inputs(state, torch.stack(condition, dim=1), day, remaining)

    def forward(
        self,
        states: StateBatch,
        lambdas: Tensor,
        remaining: Tensor,
        network: ValueNetwork | None = None,
        alpha: Tensor | None = None,
    ) -> Tensor:
        """[N, A], from the mean of the heads unless a target `network` and its head weights `alpha` are given."""
        network, states = network or self.network, states if self.is_factored else states.drop_predictions()
        immediate = states.reward - (lambdas * self.lambda_unit)[:, None] * states.cost
        if self.is_factored and network.episode_days == 1:
            return immediate
        coefficients = network(self.build_inputs(states.state, states.day, lambdas, remaining), alpha)
        continuation = network.compute_action_values(coefficients, states.day, states.gap_probabilities)
        return immediate + continuation * self.get_value_scale(lambdas)[:, None]
