"""The training pipeline: transitions → supervised models → R-BCQ → REME's table → a bundle."""

import datetime as dt
import hashlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bcorle_core.budget import get_reachable_range, is_reachable
from bcorle_core.budget_table import BudgetTable
from bcorle_core.bundle import Bundle, Manifest, PolicySchema
from bcorle_core.errors import InputError
from bcorle_core.money import get_minor_per_major, to_minor
from bcorle_training.algorithms.budget_table import build_budget_table
from bcorle_training.algorithms.outcome.selection import Incumbent
from bcorle_training.algorithms.rbcq import fit_rbcq
from bcorle_training.algorithms.supervised import fit_supervised_models
from bcorle_training.config import TrainingConfig
from bcorle_training.data.split import compute_fingerprint, is_test_user
from bcorle_training.data.transitions import Transitions
from bcorle_training.distributed import configure_torch, gather_rows, sum_over_ranks
from bcorle_training.models.tensors import TransitionTensors
from bcorle_training.monitor import TrainingMonitor
from bcorle_training.onnx_export import PolicyNetwork, export_onnx

_MIN_ROWS = 20
_MAX_SINGLE_THREAD_WIDTH = 256


@dataclass(frozen=True)
class DefaultBudget:
    """The bundle's default budget, in major units. None derives a value from the log."""

    average: float | None = None
    per_user: float | None = None


@dataclass(frozen=True)
class WarmStart:
    """What retraining adds to a training run."""

    is_population: np.ndarray
    """bool [N]: the rows whose users the budget table describes."""
    priorities: np.ndarray | None
    """[N]: replay weights for the outcome model."""
    incumbent: Incumbent | None


def train_bundle(
    log: Transitions,
    config: TrainingConfig,
    budget: DefaultBudget,
    monitor: TrainingMonitor,
    warm_start: WarmStart | None = None,
) -> Bundle:
    require_complete_episode(log)
    start = warm_start or WarmStart(log.is_complete, None, None)
    is_population = log.is_complete & start.is_population
    width = log.visits.features.shape[1]
    with configure_torch(config.seed, is_single_threaded=width <= _MAX_SINGLE_THREAD_WIDTH):
        tensors = TransitionTensors(log, ~is_test_user(log.visits.user))
        if tensors.usable_count < _MIN_ROWS:
            raise InputError(
                f"The log has {tensors.usable_count} training visits with a coupon; at least {_MIN_ROWS} are needed."
            )
        config = config.scale_to_log(tensors.usable_count, tensors.episode_days, tensors.is_ordered)
        context = fit_supervised_models(tensors, config, monitor, start.priorities, start.incumbent)
        q = fit_rbcq(context, config, monitor)
        cap = None if budget.per_user is None else to_minor(budget.per_user, log.visits.schema.currency)
        table = build_budget_table(q, context, is_population, config, monitor, cap)
        network = export_onnx(PolicyNetwork(context, q), width)
    record = {"settings": asdict(config)} | context.selection_record
    return build_bundle(log, network, table, context.selector.tried, budget, record)


def require_complete_episode(log: Transitions) -> None:
    if not gather_rows(np.array([log.is_complete.any()])).all():
        calendar = log.visits.schema.calendar
        raise InputError(
            f"The log covers no whole episode of {calendar.episode_days} days from {calendar.episode_start}, so an "
            "episode's spend cannot be estimated. Use a longer log, or change `episode_days` or `episode_start`."
        )


def compute_logged_spend(log: Transitions) -> float:
    """The log's spend per user and episode, in major units. An unknown cost counts as the mean of the known ones."""
    paid = log.paid[log.is_complete]
    sums = [np.nansum(paid, dtype=float), np.isfinite(paid).sum(), len(paid), log.is_first[log.is_complete].sum()]
    spend, known_count, visit_count, user_count = sum_over_ranks(np.array(sums))
    return float(spend / max(known_count, 1) * visit_count / user_count)


def build_bundle(
    log: Transitions,
    network: bytes,
    table: BudgetTable,
    tried: np.ndarray,
    budget: DefaultBudget,
    training_record: dict[str, Any],
    temperature: float = 0.0,
) -> Bundle:
    schema, per_user = log.visits.schema, budget.per_user
    if per_user is None:
        per_user = schema.amounts[-1] * schema.calendar.episode_days / get_minor_per_major(schema.currency)
    curve, logged_spend = table.get_curve(per_user), compute_logged_spend(log)
    minimum, maximum = get_reachable_range(curve)
    if not is_reachable(budget.average, curve):
        raise InputError(
            f"`average={budget.average:g}` is out of reach: the cheapest policy spends {minimum:g} {schema.currency} "
            f"per user and episode. Set `average` from {minimum:g} to {maximum:g}, or lower `per_user`."
        )
    digest, now = hashlib.sha256(network).hexdigest(), dt.datetime.now(dt.UTC)
    log_record = {
        "logged_spend": logged_spend,
        "last_date": int(gather_rows(log.visits.observed_dates[-1:]).max()),
        "fingerprint": np.sort(gather_rows(np.array(compute_fingerprint(log.visits)))).tolist(),
    }
    manifest = Manifest(
        **{name: getattr(schema, name) for name in PolicySchema.model_fields},
        version=f"{now:%Y%m%d-%H%M%S}-{digest[:6]}",
        created=now.isoformat(timespec="seconds"),
        network_sha256=digest,
        tried=tuple(tried.tolist()),
        temperature=temperature,
        average=min(max(round(logged_spend, 4), minimum), maximum) if budget.average is None else budget.average,
        per_user=per_user,
        table=table,
        training=training_record | log_record,
    )
    return Bundle(manifest, network)
