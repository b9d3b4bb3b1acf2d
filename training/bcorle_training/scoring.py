"""Batch inference: a coupon for each row of a table of users."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bcorle_core.actions import sample_actions
from bcorle_core.budget import get_reachable_range, is_reachable
from bcorle_core.budget_table import LambdaMixture, compute_target_spend
from bcorle_core.bundle import Manifest
from bcorle_core.errors import InputError
from bcorle_core.features import Feature
from bcorle_core.hashing import hash_to_uniform, hash_user_ids
from bcorle_core.history import HISTORY_COLUMNS
from bcorle_core.money import to_minor
from bcorle_core.policy import Policy
from bcorle_training.data.columns import open_log
from bcorle_training.data.features import FeatureReader, get_levels
from bcorle_training.data.ids import read_user_ids
from bcorle_training.data.io.readers import LogSource, require_database_for_query
from bcorle_training.data.io.source_table import format_names
from bcorle_training.data.options import LogOptions

_ROWS_PER_TASK = 4096
_LAMBDA_SALT, _ACTION_SALT = 0xDEC1DE, 0xDEC1DF
_MIN_DRIFT_ROWS = 20


@dataclass(frozen=True)
class ScoredUsers:
    rows: pl.DataFrame
    """The input rows with `amount`, in major units and null where none fits under `per_user`; `offer` for a policy of
    offers; and `propensity` for an experiment."""
    paid: float
    """The expected cost of these coupons, in major units."""
    notes: list[str]


def decide_coupons(policy: Policy, users: LogSource, options: LogOptions, average: float | None = None) -> ScoredUsers:
    """Treats each row as a first visit on an episode's first day."""
    manifest = policy.manifest
    average = manifest.average if average is None else average
    mixture = _find_mixture(manifest, average)
    require_database_for_query(options, users)
    log = open_log(users, options, manifest)
    # The output has every column, so the features are parsed from memory instead of being read a second time.
    log = replace(log, tables=[replace(table, source=table.source.load_cells()) for table in log.tables])
    reader = FeatureReader(log, {feature.name: feature.kind for feature in manifest.features})
    notes, rows = log.report.notes, pl.concat([x.source.cells.collect() for x in log.tables], how="diagonal_relaxed")
    user_ids = read_user_ids(log.tables) if all("user" in table.roles for table in log.tables) else None
    if user_ids is not None and (repeat_count := len(user_ids) - user_ids.hash().n_unique()):
        notes.append(f"{repeat_count:,} rows repeat a user. Each has an amount, so send only one row per user.")
    features = reader.encode_features(manifest.features, order="F")
    notes += _describe_drift(reader, manifest.features) if len(rows) >= _MIN_DRIFT_ROWS else []

    def score_block(start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Hashing holds the GIL, so it is done here, while other threads run the network."""
        stop = min(start + _ROWS_PER_TASK, len(rows))
        if user_ids is None:
            hashes = np.arange(start, stop, dtype=np.uint64)
        else:
            hashes = hash_user_ids(user_ids[start:stop].to_list())
        return _select_actions(policy, mixture, features[start:stop], hashes)

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        results = pool.map(score_block, range(0, len(rows), _ROWS_PER_TASK))
        actions, propensities, costs = map(np.concatenate, zip(*results, strict=True))
    added = {"amount": pl.Series([*(amount / policy.minor_per_major for amount in manifest.amounts), None])[actions]}
    if manifest.offers:
        added["offer"] = pl.Series([*manifest.offers, None])[actions]
    if manifest.temperature:
        added["propensity"] = pl.Series(propensities)
    for name in sorted(added.keys() & rows.columns):
        new_name = f"previous_{name}"
        while new_name in rows.columns:
            new_name = f"previous_{new_name}"
        rows = rows.rename({name: new_name})
        notes.append(f"The input's own column {name!r} is now {new_name!r}.")
    paid = float(costs.sum(dtype=np.float64) / policy.minor_per_major)
    if paid / len(rows) > average:
        notes.append(
            f"These users cost {paid / len(rows):.4g} each, above the budget of {average:.4g}. Lower `average`."
        )
    return ScoredUsers(rows.with_columns(**added), paid, notes)


def _find_mixture(manifest: Manifest, average: float) -> LambdaMixture:
    curve = manifest.table.get_curve(manifest.per_user)
    if not (np.isfinite(average) and is_reachable(average, curve)):
        low, high = get_reachable_range(curve)
        raise InputError(
            f"`average={average:g}` is out of reach: this policy spends from {low:g} to {high:g} {manifest.currency} "
            "per user and episode."
        )
    return curve.find_mixture(compute_target_spend(average))


def _select_actions(
    policy: Policy, mixture: LambdaMixture, features: np.ndarray, hashes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's action (the action count for no coupon), its probability, and its expected cost in minor units."""
    history = np.zeros((len(hashes), len(HISTORY_COLUMNS)), dtype=np.float32)
    remaining = np.full(len(hashes), to_minor(policy.manifest.per_user, policy.manifest.currency))
    lambdas = mixture.assign_lambdas(hash_to_uniform(hashes, _LAMBDA_SALT))
    q, supported, paid = policy.score_actions(features, history, lambdas, remaining)
    probabilities = policy.selector.compute_probabilities(q, supported, policy.get_affordable_mask(history, remaining))
    actions = sample_actions(probabilities, hash_to_uniform(hashes, _ACTION_SALT))
    selected, has_coupon = (np.arange(len(actions)), actions % q.shape[1]), actions < q.shape[1]
    return actions, probabilities[selected], paid[selected] * has_coupon


def _describe_drift(reader: FeatureReader, features: Sequence[Feature]) -> list[str]:
    """Notes on features whose values differ from those of the training log."""
    notes, shifted = [], []
    for feature, (_, values) in zip(features, reader.read_features([item.name for item in features]), strict=True):
        if feature.kind == "category":
            is_unseen = ~get_levels(values).is_in(feature.levels)
            unseen = values.filter(is_unseen.gather(values.to_physical()))
            if len(unseen) >= 0.05 * len(values):
                counts = unseen.cast(pl.String).alias("level").value_counts().sort("count", "level", descending=True)
                notes.append(
                    f"{len(unseen):,} of {len(values):,} rows have a value of {feature.name!r} that is unseen or rare "
                    f'in the training log, and counts as "other": {format_names(counts["level"].head(3))}.'
                )
        elif 2 * values.is_between(feature.low, feature.high).sum() <= values.count():
            shifted.append(feature.name)
        if values.null_count() > (0.99 if feature.has_missing else 0.05) * len(values):
            shifted.append(feature.name)
    if shifted:
        names = format_names(dict.fromkeys(shifted))
        notes.append(f"The values of {names} are missing or unlike the training log's. Check their units and spelling.")
    return notes
