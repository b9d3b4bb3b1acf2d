"""Logs, user files and policies of any size: the check-in market, padded with noise features."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from bcorle_training.simulation.scenarios.checkin import make_checkin

LOG_COLUMNS = ["user_id", "date", "amount"]
FEATURE_COUNT = 40
CHUNK_ROWS = 50_000
_MIN_ROWS_PER_USER = 8  # slightly below the market's mean over 14 days


def generate_visits(row_count: int, seed: int = 0) -> pl.DataFrame:
    """A log of exactly `row_count` rows. Only the last user's rows are truncated."""
    user_count = row_count // _MIN_ROWS_PER_USER + 20
    while len(log := make_checkin().generate_log(user_count, seed=seed)) < row_count:
        user_count = user_count * row_count // len(log) + 20
    return log.sort("user_id", "date").head(row_count).sort("date", "user_id")


def pad_features(log: pl.DataFrame, feature_count: int, seed: int = 0) -> pl.DataFrame:
    """Append alternating float and integer noise columns, up to `feature_count` features."""
    rng = np.random.default_rng(seed)

    def sample_noise(index: int) -> np.ndarray:
        return rng.integers(0, 30, len(log), np.int32) if index % 2 else rng.standard_normal(len(log)).round(2)

    missing_count = feature_count - (log.width - len(LOG_COLUMNS))
    return log.with_columns(pl.Series(f"signal_{index:03}", sample_noise(index)) for index in range(missing_count))


def write_log(path: Path, row_count: int, feature_count: int = FEATURE_COUNT) -> Path:
    """Write a Parquet log, padding it in chunks to bound memory."""
    log = generate_visits(row_count)

    def generate_chunks(*_: object) -> Iterator[pl.DataFrame]:
        return (pad_features(chunk, feature_count, seed) for seed, chunk in enumerate(log.iter_slices(CHUNK_ROWS)))

    source = register_io_source(generate_chunks, schema=pad_features(log.head(1), feature_count).schema)
    source.sink_parquet(path, compression="snappy", row_group_size=CHUNK_ROWS)
    return path


def write_users(directory: Path, row_count: int) -> list[Path]:
    """Write the input of `bcorle decide` as CSV and as Parquet."""
    users = pad_features(generate_visits(row_count, seed=1), FEATURE_COUNT).drop(LOG_COLUMNS).with_row_index("user_id")
    users.write_csv(csv_path := directory / f"users-{row_count}.csv")
    users.write_parquet(parquet_path := csv_path.with_suffix(".parquet"))
    return [csv_path, parquet_path]


def copy_policies(policies: Path, target: Path) -> Path:
    """A copy without the locks and store records that `serve` and `retrain` write to a policy directory."""
    return shutil.copytree(policies, target, ignore=shutil.ignore_patterns(".*"))


def train_briefly(policies: Path, features: int = FEATURE_COUNT) -> Path:
    """Train for 20 steps and promote the result. Inference time does not depend on the number of steps."""
    from bcorle_core import repository
    from bcorle_training.monitor import TrainingMonitor
    from bcorle_training.pipeline import DefaultBudget, train_bundle
    from benchmarks.learned import read_transitions
    from tests.harness.training import make_quick_config

    transitions = read_transitions(make_checkin(), pad_features(generate_visits(3000), features))
    bundle = train_bundle(transitions, make_quick_config(steps=20), DefaultBudget(), TrainingMonitor())
    repository.save_bundle(policies, bundle, "")
    repository.set_current_version(policies, bundle.manifest.version)
    return policies
