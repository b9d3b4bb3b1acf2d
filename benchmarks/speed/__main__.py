"""python -m benchmarks.speed relative|train|scale|commands"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Annotated

import polars as pl
import typer

from benchmarks.peers import d3rlpy_bcq
from benchmarks.speed.inputs import FEATURE_COUNT, train_briefly, write_log, write_users
from benchmarks.speed.timing import (
    UNIT_ROWS,
    UNIT_TREES,
    ResourceUsage,
    measure_command,
    measure_lightgbm_unit,
)
from benchmarks.speed.workflow import measure_workflow
from benchmarks.tables import Target, format_row, format_table, format_targets

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, help=__doc__)
RowCount = Annotated[int, typer.Option(min=1000, help="Rows of the largest file.")]


@contextmanager
def _start_run() -> Iterator[Path]:
    """Print the table header, and yield a temporary directory."""
    print(f"On {os.process_cpu_count()} cores.\n\n{format_table('', 'seconds', 'CPU seconds', 'peak GB')}", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def _measure_train(log: Path, row_count: int, feature_count: int = FEATURE_COUNT) -> ResourceUsage:
    """Write `log`, and train into the directory with its stem."""
    label = f"`train`, {row_count:,} rows × {feature_count} features"
    return measure_command(label, "train", write_log(log, row_count, feature_count), "--out", log.with_suffix(""))


@app.command("relative")
def compare_with_lightgbm(
    log_rows: Annotated[int, typer.Option(min=1000, help="Rows for `train` and `evaluate`.")] = 10_000,
    decide_rows: RowCount = 1_000_000,
    unit_rows: Annotated[int, typer.Option(min=1000, help="Rows of the LightGBM fit.")] = UNIT_ROWS,
    rounds: Annotated[int, typer.Option(min=1, help="Each ratio is the median of the rounds' ratios.")] = 5,
) -> None:
    """`train`, `evaluate` and `decide` in units of one LightGBM fit. The targets assume the default sizes."""
    with _start_run() as directory:
        log, policies = write_log(directory / "log.parquet", log_rows), directory / "policies"
        cases: dict[str, tuple[float, tuple[object, ...]]] = {
            f"`train`, {log_rows:,} rows": (4, ("train", log, "--out", policies)),
            f"`evaluate`, {log_rows:,} rows": (2, ("evaluate", policies, log)),
        }
        for path in write_users(directory, decide_rows):
            arguments = "decide", policies, path, "--out", path.with_stem("amounts")
            cases[f"`decide`, {decide_rows:,} rows, {path.suffix}"] = 1.5, arguments
        ratios: dict[str, list[float]] = {label: [] for label in cases}
        for _ in range(rounds):
            unit = measure_lightgbm_unit(unit_rows)
            print(format_row(f"unit: LightGBM, {UNIT_TREES} trees on {unit_rows:,} rows", f"{unit:.2f}", "", ""))
            for label, (_, arguments) in cases.items():
                ratios[label].append(measure_command(label, *arguments).seconds / unit)
    targets = (Target(f"{x} ÷ unit", median(ratios[x]), must=bound, lower=True) for x, (bound, _) in cases.items())
    print(f"\n{format_targets(targets)}")


@app.command("train")
def compare_with_d3rlpy(rows: RowCount = 200_000, steps: int = d3rlpy_bcq.STEPS) -> None:
    """`bcorle train` end to end, against d3rlpy's `fit` alone at one λ."""
    with _start_run() as directory:
        usage = _measure_train(log := directory / "log.parquet", rows)
        peer_seconds = d3rlpy_bcq.measure_fit_seconds(pl.read_parquet(log), steps=steps)
    print(format_row(f"d3rlpy's discrete BCQ, {steps:,} steps at one λ", f"{peer_seconds:.2f}", "", ""), end="\n\n")
    print(format_targets([Target("`train` ÷ d3rlpy", usage.seconds / peer_seconds, must=1, aim=0.5, lower=True)]))


@app.command("scale")
def measure_scaling(rows: RowCount = 2_000_000, features: int = 899) -> None:
    """`bcorle train` at the paper's production size, and on a tenth of the rows."""
    with _start_run() as directory:
        tenth, full = (_measure_train(directory / f"{count}.parquet", count, features) for count in (rows // 10, rows))
    targets = [
        Target("minutes", full.seconds / 60, must=15, lower=True),
        Target("peak GB", full.peak_gigabytes, must=8, lower=True),
        Target("time ÷ that of a tenth of the rows", full.seconds / tenth.seconds, must=10, lower=True),
    ]
    print(f"\n{format_targets(targets)}")


@app.command("commands")
def measure_commands(
    policies: Annotated[Path | None, typer.Argument(help="Check-in policies. Default: trained for 20 steps.")] = None,
    rows: RowCount = 200_000,
) -> None:
    """Every other command, API function and admin route, on 10,000 rows and on `rows`."""
    row_counts, unit = sorted({min(10_000, rows), rows}), measure_lightgbm_unit()
    with tempfile.TemporaryDirectory() as name:
        policies = policies.resolve() if policies else train_briefly(Path(name) / "policies")
        results = [measure_workflow(policies, Path(name) / str(count), count) for count in row_counts]
    headings = [text for count in row_counts for text in (f"{count:,} rows, seconds", "units")]
    table_rows = ([step, *(f"{x[step] / scale:.3g}" for x in results for scale in (1, unit))] for step in results[0])
    print(f"The unit is {unit:.2f} s.\n\n{format_table('', *headings, rows=table_rows)}")


if __name__ == "__main__":
    app()
