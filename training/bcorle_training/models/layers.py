"""An ensemble of small networks with group-sparse inputs.

Rows are the last axis of every activation, so that each elementwise operation and each sum is vectorized over them.
"""

import numpy as np
import torch
from torch import Tensor, nn

WIDTH = 32


class SparseEnsemble(nn.Module):
    """The hidden layers of independent networks: [N, inputs] → [members, WIDTH, N], as the input of `apply_head`.

    Each has two tanh layers with a skip connection. tanh(z) is computed as 2·sigmoid(2z) − 1 with the constants folded
    into the weights, which takes a third of the time of torch's tanh.
    """

    input_groups: Tensor
    sparsity: Tensor

    def __init__(self, input_groups: np.ndarray, sparsity: np.ndarray) -> None:
        """Input columns with the same value in `input_groups` [inputs] are selected or dropped together.

        `sparsity` [members] is the strength of each member's penalty on those groups.
        """
        super().__init__()
        members, group_count = len(sparsity), int(input_groups.max()) + 1
        self.group_count = group_count
        self.register_buffer("input_groups", torch.tensor(input_groups), persistent=False)
        self.register_buffer("sparsity", torch.tensor(sparsity, dtype=torch.float32), persistent=False)
        self.input_weight = nn.Parameter(torch.randn(members, WIDTH, len(input_groups)) * 0.5 / group_count**0.5)
        self.input_bias = nn.Parameter(torch.randn(members * WIDTH, 1) * 0.5)
        self.hidden_weight = nn.Parameter(torch.randn(members, WIDTH, WIDTH) / WIDTH**0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(members, WIDTH, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        first = torch.addmm(2 * self.input_bias, 2 * self.input_weight.flatten(0, 1), inputs.T).sigmoid_()
        first = first.view(len(self.sparsity), WIDTH, -1)
        bias = 2 * (self.hidden_bias - self.hidden_weight.sum(dim=2, keepdim=True))
        return first + torch.baddbmm(bias, 4 * self.hidden_weight, first).sigmoid_()

    def compute_penalty(self, weight_precision: float) -> Tensor:
        """The negative log prior of all members: a log penalty on each input group's norm, and a Gaussian on weights.

        Unlike the group lasso, the log penalty barely shrinks the groups that it keeps.
        """
        squared_norms = self.input_weight.square().sum(dim=1)
        by_group = squared_norms.new_full((len(self.sparsity), self.group_count), 1e-8)
        by_group = by_group.index_add(1, self.input_groups, squared_norms)
        group_penalty = self.sparsity @ torch.log1p(10 * by_group.sqrt()).sum(dim=1)
        return group_penalty + weight_precision / 2 * (squared_norms.sum() + self.hidden_weight.square().sum())


def create_head_weight(members: int, outputs: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(members, outputs, WIDTH) * 0.1 / WIDTH**0.5)


def apply_head(hidden: Tensor, weight: Tensor, bias: Tensor | float = 0.0) -> Tensor:
    """A linear layer [members, outputs, WIDTH] on a `SparseEnsemble`'s output: [members, outputs, N]."""
    return torch.baddbmm(bias - 2 * weight.sum(dim=2, keepdim=True), 2 * weight, hidden)
