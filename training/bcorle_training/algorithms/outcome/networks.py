"""Fits the structured networks by cross-validation."""

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor, nn
from torch.nn import functional

from bcorle_training.algorithms.outcome.targets import OutcomeTarget
from bcorle_training.algorithms.trainer import LossFunction, run_optimizers
from bcorle_training.config import OutcomeConfig
from bcorle_training.distributed import gather_rows, get_rank_and_world_size, sum_over_ranks, to_tensor
from bcorle_training.models.bases import count_days_per_bin
from bcorle_training.models.piecewise_linear import PiecewiseLinearEncoding, find_nonlinear_columns
from bcorle_training.models.structured import StructuredOutcomeModel
from bcorle_training.models.tensors import TransitionTensors, make_weighted_pool, sample_rows
from bcorle_training.monitor import TrainingMonitor

_MAX_SCREENING_CELLS = 8_000_000


def compute_binomial_loss(logits: Tensor, trials: Tensor, successes: Tensor) -> Tensor:
    """The negative log likelihood [..., N], summed over the channels of all three arguments [..., channels, N].

    For a gap bin, a trial is a day at risk of returning, and a success is the return.
    """
    return (trials * functional.softplus(logits) - successes * logits).sum(dim=-2)


def fit_structured_models(
    tensors: TransitionTensors,
    targets: dict[str, OutcomeTarget],
    weights: np.ndarray,
    folds: np.ndarray,
    config: OutcomeConfig,
    monitor: TrainingMonitor,
) -> dict[str, StructuredOutcomeModel]:
    """Rows are sampled in proportion to `weights` [N]. Member k is not trained on the rows where `folds` [N] is k.

    The models' channels are the gap bins, then each non-constant target other than `return`.
    """
    rows = np.flatnonzero(weights)
    trials, successes = _count_trials(tensors, targets)
    initial_logits = logit((sum_over_ranks(weights @ successes) + 0.1) / (sum_over_ranks(weights @ trials) + 0.2))
    effective_count = float(sum_over_ranks(weights.sum() ** 2 / (weights @ weights)))
    pool = make_weighted_pool(to_tensor(rows), to_tensor(weights[rows]))
    encoding = PiecewiseLinearEncoding(_find_bin_edges(tensors, targets, rows), tensors.input_groups)
    counts = to_tensor(trials), to_tensor(successes)
    member_weights = to_tensor((folds != np.arange(config.folds)[:, None]) * np.float32(1 / (1 - 1 / config.folds)))

    def create_model(name: str) -> tuple[StructuredOutcomeModel, LossFunction]:
        model = StructuredOutcomeModel(tensors, encoding, initial_logits, config.folds, name == "monotone")
        # Drawn in advance, because the networks train concurrently.
        batch_size = config.network.batch_size // get_rank_and_world_size()[1]
        batches = iter(sample_rows(pool, config.network.steps * batch_size).split(batch_size))

        def compute_loss(replica: nn.Module, _: int) -> Tensor:
            batch = next(batches)
            logits = replica(tensors.get_inputs(batch), tensors.action[batch])[:, :, 0]
            losses = compute_binomial_loss(logits, *(x.index_select(0, batch).T.contiguous() for x in counts))
            return (losses * member_weights.index_select(1, batch)).mean() + model.compute_penalty() / effective_count

        return model, compute_loss

    fits = {name: create_model(name) for name in config.networks}
    run_optimizers({f"{name.capitalize()} network": fit for name, fit in fits.items()}, config.network, monitor)
    return {name: model for name, (model, _) in fits.items()}


def get_channel_names(targets: dict[str, OutcomeTarget]) -> list[str]:
    """The targets that follow the gap bins in a structured model's channels."""
    return [name for name, target in targets.items() if name != "return" and target.spread]


@torch.no_grad()
def predict_structured(
    model: StructuredOutcomeModel, tensors: TransitionTensors, rows: np.ndarray, folds: np.ndarray, averaged_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Two predictions of the mean.

    Out of fold [rows, targets, A], without the later gap bins; and from the members' mean logit
    [first `averaged_count` rows, channels, A].
    """
    channels = [0, *range(model.bin_count, model.bin_count + model.effect_count - 1)]
    chunk_size = 16_384 // len(tensors.amounts) + 1
    out_of_fold, averaged = [], []
    for start in range(0, len(rows), chunk_size):
        chunk = rows[start : start + chunk_size]
        logits = model(tensors.get_inputs(to_tensor(chunk)))
        own_member = logits[to_tensor(folds[chunk]), :, :, to_tensor(np.arange(len(chunk)))]
        out_of_fold.append(own_member[:, channels].sigmoid().cpu())
        if start < averaged_count:
            averaged.append(logits.mean(dim=0).sigmoid().permute(2, 0, 1).cpu())
    return torch.cat(out_of_fold).numpy(), torch.cat(averaged)[:averaged_count].numpy()


def _count_trials(tensors: TransitionTensors, targets: dict[str, OutcomeTarget]) -> tuple[np.ndarray, np.ndarray]:
    """Binomial trials and successes [N, channels]. Days past the log's end are censored: they are no trials."""
    log, bin_ends = tensors.log, tensors.gap_bin_ends
    at_risk = count_days_per_bin(np.where(log.gap > 0, log.gap, log.observed_days), bin_ends)
    returned = (np.searchsorted(bin_ends, log.gap)[:, None] == np.arange(len(bin_ends))) & (log.gap > 0)[:, None]
    others = [targets[name] for name in get_channel_names(targets)]
    trials = [np.isfinite(target.values) * target.precision for target in others]
    successes = [np.nan_to_num(target.values) * target.precision for target in others]
    return np.column_stack([at_risk, *trials]).astype("f4"), np.column_stack([returned, *successes]).astype("f4")


def _find_bin_edges(
    tensors: TransitionTensors, targets: dict[str, OutcomeTarget], rows: np.ndarray
) -> dict[int, np.ndarray]:
    """Screens the features against the main outcome, on a sample that is identical on every rank."""
    features = tensors.log.visits.features
    outcome = targets[next((name for name in ("conversion", "reward") if targets[name].spread), "return")].values
    rows = rows[np.isfinite(outcome[rows])]
    rows = rows[:: len(rows) * get_rank_and_world_size()[1] * features.shape[1] // _MAX_SCREENING_CELLS + 1]
    return find_nonlinear_columns(gather_rows(features[rows]), gather_rows(outcome[rows]))
