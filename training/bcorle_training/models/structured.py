"""Structured networks, two of the candidate outcome models: logit = baseline(s) + effect(s, a).

Baseline and effect are separate networks, because the effect is small beside the baseline and must select its own
inputs. Each ensemble member belongs to one cross-validation fold, and members share no parameter.
"""

import numpy as np
import torch
from torch import Tensor, nn

from bcorle_training.distributed import to_tensor
from bcorle_training.models.bases import make_contrast_basis, make_monotone_basis
from bcorle_training.models.history import REFERENCE_TERMS, compute_reference_differences
from bcorle_training.models.layers import WIDTH, SparseEnsemble, apply_head, create_head_weight
from bcorle_training.models.piecewise_linear import PiecewiseLinearEncoding
from bcorle_training.models.tensors import TransitionTensors

_SIGNED_RANK = 3
_BIN_DECAY = 0.6


class StructuredOutcomeModel(nn.Module):
    """The effect is a per-user combination of curves over the actions, plus one curve common to all users.

    If `is_monotone`, the per-user part is a positive combination of ramps. Otherwise it has either sign, and its few
    curves are learned. Channels are the return hazard of each gap bin, then the other outcomes.
    """

    curves: Tensor
    common_basis: Tensor
    log_weight_map: Tensor
    position: Tensor
    bin_basis: Tensor

    def __init__(
        self,
        tensors: TransitionTensors,
        encoding: PiecewiseLinearEncoding,
        initial_logits: np.ndarray,
        members: int,
        is_monotone: bool,
    ) -> None:
        super().__init__()
        amounts, self.encoding, self.is_monotone = tensors.amounts, encoding, is_monotone
        self.members, self.bin_count = members, len(tensors.gap_bin_ends)
        self.effect_count = len(initial_logits) - self.bin_count + 1
        self.reference_count = REFERENCE_TERMS * (tensors.episode_days > 1)
        contrasts = make_contrast_basis(amounts, tensors.is_ordered)
        if is_monotone:
            curves, log_weight_map = make_monotone_basis(amounts)
            common_basis = curves * 0.22
            self.register_buffer("log_weight_map", to_tensor(log_weight_map.T))
        else:
            curves, common_basis = contrasts[:_SIGNED_RANK] * 0.25, contrasts * 0.3
            self.curve_offsets = nn.Parameter(torch.zeros(members, self.effect_count, len(curves), len(contrasts)))
        self.register_buffer("curves", to_tensor(curves))
        self.register_buffer("common_basis", to_tensor(common_basis))
        history = tensors.history_encoder
        self.register_buffer("position", to_tensor((amounts - history.center) / history.scale))

        term_count = self.effect_count * (len(curves) + self.reference_count)
        # The baselines' members come first, then the effects'.
        self.trunk = SparseEnsemble(encoding.output_groups, np.repeat([10, 8 if is_monotone else 3], members))
        self.baseline_weight = create_head_weight(members, len(initial_logits))
        self.baseline_bias = nn.Parameter(torch.tensor(initial_logits).float()[:, None].repeat(members, 1, 1))
        self.effect_weight = create_head_weight(members, term_count)
        self.effect_bias = nn.Parameter(torch.zeros(members, term_count, 1))
        # What separates users in the baseline often modifies the effect too, and is far easier to learn there.
        self.baseline_to_effect = nn.Parameter(torch.zeros(members, term_count, WIDTH))
        self.common_weights = nn.Parameter(torch.zeros(members, self.effect_count, len(common_basis)))
        # A later bin's effect is a fraction of the next day's, plus a linear trend in face value.
        # Few visits reach the last bins, so each is a constant plus a term that decays over the bins.
        decay = _BIN_DECAY ** np.arange(self.bin_count - 1)
        self.register_buffer("bin_basis", to_tensor(np.array([decay, np.full_like(decay, 0.4)])))
        self.persistence, self.later_slope = (nn.Parameter(torch.zeros(members, 2)) for _ in range(2))

    def forward(self, inputs: Tensor, action: Tensor | None = None) -> Tensor:
        """Logits [members, channels, A, N]. The third axis has size 1 if each row's `action` [N] is given."""
        baseline_hidden, effect_hidden = self.trunk(self.encoding(inputs)).chunk(2)
        terms = apply_head(effect_hidden, self.effect_weight, self.effect_bias)
        terms = terms + apply_head(baseline_hidden.detach(), self.baseline_to_effect)
        terms = terms.unflatten(1, (self.effect_count, -1))
        weights, reference_weights = terms.split([len(self.curves), self.reference_count], dim=2)
        common = self.common_weights @ self.common_basis
        if self.is_monotone:
            weights, curves = (self.log_weight_map @ weights).clamp(max=3.5).exp(), self.curves
        else:
            scales = self.curves.std(dim=1, keepdim=True, correction=0)
            curves = self.curves + 2 * scales * (self.curve_offsets @ self.common_basis)

        if action is None:
            position, effect = self.position[:, None], curves.mT @ weights + common[..., None]
        else:
            one_hot = torch.eye(len(self.position), device=action.device).index_select(1, action)
            position = self.position[None, action]
            effect = (weights * (curves @ one_hot)).sum(dim=2, keepdim=True) + (common @ one_hot)[:, :, None]
        if self.reference_count:
            differences = compute_reference_differences(inputs, position) / 4
            effect = effect + (reference_weights[:, :, :, None] * differences).sum(dim=2)
        if self.bin_count > 1:
            next_day, others = effect.split([1, self.effect_count - 1], dim=1)
            persistence, slope = ((x @ self.bin_basis)[:, :, None, None] for x in (self.persistence, self.later_slope))
            effect = torch.cat([next_day, next_day * persistence + slope * position, others], dim=1)
        return apply_head(baseline_hidden, self.baseline_weight, self.baseline_bias)[:, :, None] + effect

    def compute_penalty(self) -> Tensor:
        """The negative log prior per member."""
        precisions = [(self.baseline_to_effect, 30), (self.common_weights, 1), (self.persistence, 10)]
        precisions += [(self.later_slope, 400), (self.baseline_weight, 1), (self.effect_weight, 1)]
        precisions += [] if self.is_monotone else [(self.curve_offsets, 1)]
        scaled = torch.cat([weights.flatten() * precision**0.5 for weights, precision in precisions])
        return (self.trunk.compute_penalty(1) + scaled @ scaled / 2) / self.members

    def get_input_norms(self, width: int) -> Tensor:
        """[width]: the norm of the first-layer weights on each input column."""
        return self.trunk.input_weight.flatten(0, 1)[:, :width].norm(dim=0)
