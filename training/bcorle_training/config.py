"""Training hyperparameters. Every method is a configuration of the same loop, and the bundle records it."""

from dataclasses import dataclass, replace
from typing import Literal, Self

type Regressor = Literal["linear", "trees"]


@dataclass(frozen=True)
class OptimizerConfig:
    steps: int
    batch_size: int = 512
    learning_rate: float = 1e-2
    one_cycle: bool = True
    """Warm the learning rate up linearly, then decay it linearly to 0."""

    def scale_steps(self, factor: float) -> Self:
        return replace(self, steps=max(round(self.steps * factor), 1))


@dataclass(frozen=True)
class TDConfig:
    """One run of temporal-difference learning, for R-BCQ, REME or FQE."""

    optimizer: OptimizerConfig
    factored: bool = True
    """Take the immediate reward, cost and return probabilities from the outcome model, and learn only the rest."""
    relabel: bool = False
    """Replay logged episodes with the policy's own actions. Requires `factored`."""
    heads: int = 4
    width: int = 96
    discount: float = 1.0
    tau: float = 0.15
    loss: Literal["squared", "huber"] = "squared"
    lapse_reward: bool = False
    """Use the paper's reward instead of active days: −1 if the user is absent on the next day, else 0."""


@dataclass(frozen=True)
class OutcomeConfig:
    """The candidate outcome models, their cross-validation, and the distillation of their stack."""

    folds: int = 4
    networks: tuple[Literal["monotone", "signed"], ...] = ("monotone", "signed")
    regressors: tuple[Regressor, ...] = ("linear", "trees")
    network: OptimizerConfig = OptimizerConfig(steps=1200, batch_size=1024)
    distillation: OptimizerConfig = OptimizerConfig(steps=2000, batch_size=256, learning_rate=1.2e-2)


@dataclass(frozen=True)
class TrainingConfig:
    """Step counts are for a log of `FULL_SIZE_ROWS`; `scale_to_log` adjusts them."""

    method: str = "tuned"
    seed: int = 0
    behavior: OptimizerConfig = OptimizerConfig(steps=500, learning_rate=3e-2)
    outcome: OutcomeConfig = OutcomeConfig()
    beta: float = 0.3
    """BCQ's threshold on G(a|s) / max G. 0 removes the constraint."""
    support_rows: int | None = 100
    """An action is also supported if about this many logged rows back it. None applies only BCQ's rule."""
    lambdas: tuple[float, ...] | None = None
    """Fixed values of λ. None samples λ from a continuous range on the log's own scale."""
    rbcq: TDConfig = TDConfig(OptimizerConfig(steps=2800, learning_rate=6e-3), relabel=True)
    reme: TDConfig = TDConfig(OptimizerConfig(steps=800, learning_rate=6e-3), relabel=True)
    table_users: int = 512
    """The number of first visits that each cell of the budget table averages over."""

    def scale_to_log(self, row_count: int, episode_days: int, is_ordered: bool = True) -> Self:
        """Matches optimization error to sampling error, which falls with the square root of `row_count`."""
        factor = min(max((row_count / FULL_SIZE_ROWS) ** 0.5, 0.25), 2.5)
        # Values propagate one visit per target update, so a long episode needs its steps at any size.
        td_factor = min(max(factor, episode_days / 25), 1)

        def scale_td(config: TDConfig, power: float) -> TDConfig:
            optimizer = config.optimizer.scale_steps(td_factor**power)
            return replace(config, optimizer=optimizer) if config.factored else config

        outcome = self.outcome
        network, distillation = outcome.network.scale_steps(factor), outcome.distillation.scale_steps(min(factor, 1.5))
        network = replace(network, batch_size=network.batch_size // (2 if factor < 0.4 else 1))
        # In a small log a second network adds nothing to the linear models and the trees.
        networks = outcome.networks if factor >= 0.5 else outcome.networks[:1] if is_ordered else outcome.networks[-1:]
        return replace(
            self,
            behavior=self.behavior.scale_steps(min(factor, 1)),
            outcome=replace(outcome, networks=networks, network=network, distillation=distillation),
            rbcq=scale_td(self.rbcq, 1.6),
            reme=scale_td(self.reme, 1),
            table_users=max(round(self.table_users * min(factor, 1)), min(self.table_users, 64)),
        )


FULL_SIZE_ROWS = 150_000

_TABLE_6 = TDConfig(
    OptimizerConfig(steps=4000, batch_size=1000, learning_rate=3e-4, one_cycle=False),
    factored=False,
    heads=10,
    width=128,
    discount=0.99,
    tau=0.005,
    loss="huber",
    lapse_reward=True,
)
# Discounting or a Huber loss would underestimate spend, so REME departs from the paper's Table 6 in both.
PAPER_REME = replace(_TABLE_6, discount=1.0, loss="squared", lapse_reward=False)
_PAPER = TrainingConfig(
    "paper", support_rows=None, lambdas=tuple(index / 20 for index in range(21)), rbcq=_TABLE_6, reme=PAPER_REME
)

METHODS = {
    "tuned": TrainingConfig(),
    "paper": _PAPER,
    "bcq": replace(_PAPER, method="bcq", rbcq=replace(_TABLE_6, heads=1)),
    "rem": replace(_PAPER, method="rem", beta=0.0),
}


@dataclass(frozen=True)
class RetrainingConfig:
    mix: Literal["new", "balanced", "pooled"] = "new"
    """The outcome model's training rows: the new ones, old and new under balanced replay, or all at equal weight."""
    recent_days: int = 14
    """Episodes that overlap the log's last `recent_days` days are new."""
    seed: int = 0
