"""Selects the outcome model for a log: fit every candidate by cross-validation, stack them, and distil the stack."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bcorle_core.hashing import hash_to_uniform
from bcorle_training.algorithms.outcome.candidates import fit_candidates
from bcorle_training.algorithms.outcome.distillation import distill_outcome_model
from bcorle_training.algorithms.outcome.effect_data import CrossFitted, EffectData
from bcorle_training.algorithms.outcome.networks import fit_structured_models, get_channel_names, predict_structured
from bcorle_training.algorithms.outcome.stacking import BLOCK_COUNT, Stack, fit_stack
from bcorle_training.algorithms.outcome.targets import OutcomeTarget, build_targets
from bcorle_training.config import TrainingConfig
from bcorle_training.distributed import to_array, to_tensor
from bcorle_training.models.behavior import BehaviorPolicy
from bcorle_training.models.outcome import CONVERSION, REWARD, OutcomeModel
from bcorle_training.models.structured import StructuredOutcomeModel
from bcorle_training.models.tensors import TransitionTensors, map_chunks
from bcorle_training.monitor import TrainingMonitor

# The networks train on every row and column. These limits bound the time and memory of the other candidates.
_MAX_COVARIATES = 128
_MAX_COVARIATE_CELLS, _MAX_ACTION_CELLS = 30_000_000, 8_000_000
_MAX_DISTILLATION_ROWS, _MAX_DISTILLATION_CELLS = 60_000, 12_000_000
_FOLD_SALT = 0xF01D
_INCUMBENT_CHANNELS = {"return": 0, "conversion": CONVERSION, "reward": REWARD}


@dataclass(frozen=True)
class Incumbent:
    """The current policy's outcome model, as one more candidate during retraining."""

    predict_means: Callable[[np.ndarray], np.ndarray]
    """Row indices [n] → [n, channels, A], as `OutcomeModel.predict_means`."""
    is_unseen: np.ndarray
    """bool [N]: the rows that it was not trained on. Only these can validate it."""


def select_outcome_model(
    tensors: TransitionTensors,
    behavior: BehaviorPolicy,
    weights: np.ndarray,
    config: TrainingConfig,
    monitor: TrainingMonitor,
    incumbent: Incumbent | None = None,
) -> tuple[OutcomeModel, dict[str, Any]]:
    """The model, and a record of the selection for the manifest. `behavior` is fitted under the same `weights` [N]."""
    targets = build_targets(tensors.log, weights > 0)
    blocks = (hash_to_uniform(tensors.log.visits.user, _FOLD_SALT + config.seed) * BLOCK_COUNT).astype(np.int64)
    networks = fit_structured_models(tensors, targets, weights, blocks % config.outcome.folds, config.outcome, monitor)
    stacker = _OutcomeStacker(tensors, targets, networks, behavior, weights, blocks, config, incumbent)

    means, stacks = {}, {}
    for completed, (name, target) in enumerate(targets.items(), start=1):
        means[name] = np.full((len(stacker.distillation_rows), len(tensors.amounts)), target.low, np.float32)
        if target.spread:
            stacks[name], scaled_means = stacker.stack_target(name)
            means[name] += target.spread * scaled_means
        monitor.report_progress("Model selection", completed, len(targets))

    later_hazards = stacker.mix_later_hazards(stacks.get("return")) * (targets["return"].low < 1)
    reward, cost = (means[n] * (means["conversion"] if targets[n].is_conditional else 1) for n in ("reward", "cost"))
    channels = np.hstack([means["return"][:, None], later_hazards, np.stack([means["conversion"], reward, cost], 1)])
    model = distill_outcome_model(tensors, stacker.distillation_rows, channels, config.outcome.distillation, monitor)
    return model, _describe_selection(stacks)


class _OutcomeStacker:
    """Stacks the candidate models one target at a time, on a bounded sample of rows that the targets share."""

    def __init__(
        self,
        tensors: TransitionTensors,
        targets: dict[str, OutcomeTarget],
        networks: dict[str, StructuredOutcomeModel],
        behavior: BehaviorPolicy,
        weights: np.ndarray,
        blocks: np.ndarray,
        config: TrainingConfig,
        incumbent: Incumbent | None,
    ) -> None:
        self._tensors, self._targets, self._config, self._incumbent = tensors, targets, config, incumbent
        action_count, self._bin_count = len(tensors.amounts), len(tensors.gap_bin_ends)
        column_count = min(len(tensors.input_groups), _MAX_COVARIATES)
        # Rows are sorted by a hash of the user, so every prefix is a random sample of users.
        rows = np.flatnonzero(weights)[: min(_MAX_COVARIATE_CELLS // column_count, _MAX_ACTION_CELLS // action_count)]
        max_distillation_rows = _MAX_DISTILLATION_CELLS // ((self._bin_count + 3) * action_count)
        self.distillation_rows = rows[: min(_MAX_DISTILLATION_ROWS, max_distillation_rows)]
        self._rows, self._weights, self._blocks = rows, weights[rows], blocks[rows]
        self._predictions = {
            f"{name} network": predict_structured(
                network, tensors, rows, blocks % config.outcome.folds, len(self.distillation_rows)
            )
            for name, network in networks.items()
        }
        self._covariates, self._groups = _build_covariates(tensors, rows, list(networks.values()))
        logits = map_chunks(lambda chunk: behavior(tensors.get_inputs(chunk)), to_tensor(rows))
        self._propensities = to_array(logits.softmax(dim=1))

    def stack_target(self, name: str) -> tuple[Stack, np.ndarray]:
        """The stack, and its predictions [distillation rows, A] on the target's [0, 1] scale."""
        target, regressors, seed = self._targets[name], self._config.outcome.regressors, self._config.seed
        count = len(self.distillation_rows)
        # A row where the target is unknown is needed only if it is distilled.
        indices = np.flatnonzero(np.isfinite(target.values[self._rows]) | (np.arange(len(self._rows)) < count))
        rows, networks = self._rows[indices], self._get_network_predictions(name, indices)
        data, level, models = fit_candidates(self._build_effect_data(name, indices), networks, regressors, seed)
        is_validation = np.ones(len(rows), bool)
        if self._incumbent and name in _INCUMBENT_CHANNELS and not target.is_conditional:
            previous = self._incumbent.predict_means(rows)[:, _INCUMBENT_CHANNELS[name]] / target.spread
            models["current policy"] = CrossFitted(previous, previous[:count])
            is_validation = self._incumbent.is_unseen[rows]
        stack = fit_stack(data, models, is_validation)
        return stack, (stack.effects + (level - data.compute_levels(stack.effects))[:, None]).clip(1e-5, 1 - 1e-5)

    def mix_later_hazards(self, stack: Stack | None) -> np.ndarray:
        """[rows, bins − 1, A]. Only the networks predict these, so they are mixed by their weights in `stack`."""
        weights = [stack.weights[name] + 0.01 if stack else 1 for name in self._predictions]
        hazards = [averaged[:, 1 : self._bin_count] for _, averaged in self._predictions.values()]
        return np.average(hazards, axis=0, weights=weights).astype(np.float32)

    def _get_network_predictions(self, name: str, indices: np.ndarray) -> dict[str, CrossFitted]:
        index = ["return", *get_channel_names(self._targets)].index(name)
        channel = 0 if name == "return" else self._bin_count + index - 1
        return {
            network: CrossFitted(out_of_fold[indices, index], averaged[:, channel])
            for network, (out_of_fold, averaged) in self._predictions.items()
        }

    def _average_networks(self, name: str, indices: np.ndarray) -> np.ndarray:
        return np.mean([model.out_of_fold for model in self._get_network_predictions(name, indices).values()], axis=0)

    def _build_effect_data(self, name: str, indices: np.ndarray) -> EffectData:
        rows, tensors = self._rows[indices], self._tensors
        values = self._targets[name].values[rows]
        # The distribution of actions among the rows where the target is defined.
        propensities = self._propensities[indices] * (tensors.amounts > 0 if name == "cost" else 1)
        if self._targets[name].is_conditional:
            propensities *= self._average_networks("conversion", indices).clip(1e-6)
        propensities /= propensities.sum(axis=1, keepdims=True).clip(1e-30)
        return EffectData(
            covariates=self._covariates[indices],
            groups=self._groups,
            amounts=tensors.amounts,
            is_ordered=tensors.is_ordered,
            action=tensors.log.visits.action[rows].astype(np.int64),
            values=np.nan_to_num(values),
            sample_weights=self._weights[indices] * np.isfinite(values),
            propensities=propensities,
            level=(self._average_networks(name, indices) * propensities).sum(axis=1).clip(1e-4, 1 - 1e-4),
            blocks=self._blocks[indices],
            fold_count=self._config.outcome.folds,
            averaged_count=len(self.distillation_rows),
        )


def _build_covariates(
    tensors: TransitionTensors, rows: np.ndarray, networks: list[StructuredOutcomeModel]
) -> tuple[np.ndarray, np.ndarray]:
    """The non-constant inputs [rows, P] that the networks weight most, in that order, and their features [P]."""
    norms = sum(to_array(network.get_input_norms(len(tensors.input_groups))) for network in networks)
    columns = to_tensor(np.argsort(-norms)[:_MAX_COVARIATES])
    covariates = to_array(map_chunks(lambda part: tensors.get_inputs(part)[:, columns], to_tensor(rows)))
    is_kept = np.ptp(covariates, axis=0) > 0
    is_kept[0] = True
    return covariates.compress(is_kept, axis=1), tensors.input_groups[to_array(columns)[is_kept]]


def _describe_selection(stacks: dict[str, Stack]) -> dict[str, Any]:
    p_values = [stack.heterogeneity_p_value for name, stack in stacks.items() if name != "cost"]
    return {
        "model_selection": [
            {"outcome": outcome, "model": name, "weight": weight, "probability_best": stack.probability_best[name]}
            for outcome, stack in stacks.items()
            for name, weight in stack.weights.items()
        ],
        "heterogeneity": {"p_value": min(min(p_values, default=1) * max(len(p_values), 1), 1)},
    }
