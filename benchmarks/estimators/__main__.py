"""Print the tables of docs/evaluation.md.

python -m benchmarks.estimators [TABLE...] [--runs N] [--seed N]
"""

from collections.abc import Callable
from typing import Annotated

import typer

from benchmarks.estimators import holdout, learner, multi_day, off_policy

TABLES: dict[str, tuple[Callable[[int, int], None], int]] = {
    "lift": (holdout.report_intervals, 400),
    "daily": (holdout.report_daily_reading, 100),
    "one-day": (off_policy.report_one_day, 200),
    "multi-day": (multi_day.report_multi_day, 120),
    "learner": (learner.report_learner, 100),
    "saved": (off_policy.report_saving, 150),
    "gate": (off_policy.report_gate, 120),
    "errors": (multi_day.report_errors, 6),
}
"""Each table's function and its default number of runs per setting."""


def print_tables(
    names: Annotated[list[str] | None, typer.Argument(metavar="TABLE...", help=", ".join(TABLES))] = None,
    runs: Annotated[int | None, typer.Option(min=1, help="Runs per setting. Default: each table's own.")] = None,
    seed: int = 0,
) -> None:
    if unknown := set(names or ()) - set(TABLES):
        raise typer.BadParameter(f"{', '.join(unknown)} is not one of {', '.join(TABLES)}")
    for name in names or TABLES:
        report, default_runs = TABLES[name]
        report(runs or default_runs, seed)


if __name__ == "__main__":
    typer.run(print_tables)
