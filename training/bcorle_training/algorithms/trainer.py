"""The optimizer loop. R-BCQ, REME, BCQ, REM and FQE are all `fit_value_network` with different targets."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bcorle_training.algorithms.optimizer import AdamW
from bcorle_training.config import OptimizerConfig, TDConfig
from bcorle_training.distributed import create_background_executor, get_device, get_rank_and_world_size
from bcorle_training.models.outcome import StateBatch
from bcorle_training.models.value import ValueNetwork
from bcorle_training.monitor import TrainingMonitor

_CURVE_POINTS = 50
UPDATES_PER_SAMPLE = 4
"""Sampling and computing targets have a high fixed cost, so one call serves this many gradient steps."""


type LossFunction = Callable[[nn.Module, int], Tensor]
"""(network, batch size) → loss."""


def run_optimizer(
    network: nn.Module, compute_loss: LossFunction, config: OptimizerConfig, monitor: TrainingMonitor, stage: str
) -> None:
    """Minimizes `compute_loss`, then freezes `network`. Ranks split each batch between them."""
    run_optimizers({stage: (network, compute_loss)}, config, monitor)


def run_optimizers(
    stages: Mapping[str, tuple[nn.Module, LossFunction]], config: OptimizerConfig, monitor: TrainingMonitor
) -> None:
    """`run_optimizer` for independent networks, on two threads. Only the first loss may draw random numbers."""
    first, *others = (_take_steps(network, compute_loss, config) for network, compute_loss in stages.values())
    monitor.curves |= {stage: [] for stage in stages}
    step = 0
    with create_background_executor() as executor:
        while step < config.steps:
            futures = [executor.submit(next, other) for other in others]
            for stage, (step, loss) in zip(stages, [next(first), *(x.result() for x in futures)], strict=True):
                monitor.curves[stage].append((step, loss))
                monitor.report_progress(stage, step, config.steps)
    for network, _ in stages.values():
        network.requires_grad_(False)


def _take_steps(network: nn.Module, compute_loss: LossFunction, config: OptimizerConfig) -> Iterator[tuple[int, float]]:
    """Yields the points of the loss curve: a step, and the mean loss since the previous point."""
    world_size = get_rank_and_world_size()[1]
    network.to(get_device()).requires_grad_(True)
    replica = nn.parallel.DistributedDataParallel(network) if world_size > 1 else network
    optimizer = AdamW(network.parameters(), beta2=0.99, weight_decay=0.0)
    losses = []
    for step in range(1, config.steps + 1):
        progress = (step - 0.5) / config.steps
        schedule = min(progress / 0.05, (1 - progress) / 0.95) if config.one_cycle else 1
        with torch.enable_grad():
            loss = compute_loss(replica, config.batch_size // world_size)
            optimizer.apply_gradients(loss, config.learning_rate * schedule)
        losses.append(loss.detach())
        if len(losses) * _CURVE_POINTS >= config.steps or step == config.steps:
            yield step, float(torch.stack(losses).mean())
            losses.clear()


class TDBatch(NamedTuple):
    """B transitions between consecutive visits. Where `continues` is 0, the `next_` fields are placeholders."""

    condition: Tensor  # [B, ...]: identifies the policy, such as by its λ
    state: Tensor
    day: Tensor
    remaining: Tensor
    action: Tensor
    gap_bin: Tensor
    reward: Tensor  # with `cost`, 0 for a factored learner, whose outcome model accounts for both
    cost: Tensor
    continues: Tensor
    weight: Tensor
    next_rows: Tensor
    next_states: StateBatch
    next_remaining: Tensor
    next_probabilities: Tensor | None = None  # [B, A]: under the policy that is being evaluated


def sample_head_weights(heads: int) -> Tensor:
    """REM's α: a random convex combination of the heads."""
    weights = torch.rand(heads, device=get_device()) + 1e-6
    return weights / weights.sum()


def compute_td_loss(values: Tensor, targets: Tensor, kind: str, weights: Tensor | float = 1.0) -> Tensor:
    """The weighted mean loss over [B, quantities]. `kind` is "squared", or "huber" with κ = 1."""
    errors = functional.huber_loss(values, targets, reduction="none") if kind == "huber" else (values - targets) ** 2
    return (weights * errors).mean()


def fit_value_network(
    network: ValueNetwork,
    sample_batch: Callable[[], TDBatch],
    compute_targets: Callable[[TDBatch, ValueNetwork, Tensor], tuple[Tensor, Tensor, Tensor]],
    config: TDConfig,
    monitor: TrainingMonitor,
    stage: str,
) -> None:
    """Algorithms 1 and 2: mix the heads at random, regress on the TD targets, and soft-update the target network.

    `compute_targets(batch, target network, α)` returns the network's inputs, the targets and their weights.
    `sample_batch` runs concurrently with the gradient steps, so it must not read `network`.
    """
    target_network = copy.deepcopy(network).requires_grad_(False)

    def draw_sample() -> tuple[Tensor, TDBatch]:
        return sample_head_weights(config.heads), sample_batch()

    @torch.no_grad()
    def generate_minibatches() -> Iterator[tuple[Tensor, ...]]:
        sample = executor.submit(draw_sample)
        for remaining_steps in range(config.optimizer.steps, 0, -UPDATES_PER_SAMPLE):
            alpha, batch = sample.result()
            terms = network.get_transition_terms(batch.day, batch.gap_bin, batch.action)
            columns = (terms, *compute_targets(batch, target_network, alpha))
            if remaining_steps > UPDATES_PER_SAMPLE:
                sample = executor.submit(draw_sample)  # the gradient steps draw no random numbers
            for minibatch in zip(*(column.chunk(UPDATES_PER_SAMPLE) for column in columns), strict=True):
                yield alpha, *minibatch
            for target, online in zip(target_network.parameters(), network.parameters(), strict=True):
                target.lerp_(online, 1 - (1 - config.tau) ** UPDATES_PER_SAMPLE)

    minibatches = generate_minibatches()

    def compute_loss(replica: nn.Module, _: int) -> Tensor:
        alpha, terms, inputs, targets, weights = next(minibatches)
        return compute_td_loss((replica(inputs, alpha) * terms).sum(dim=2), targets, config.loss, weights)

    with create_background_executor() as executor:
        run_optimizer(network, compute_loss, config.optimizer, monitor, stage)
