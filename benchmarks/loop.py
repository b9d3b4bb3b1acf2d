"""Ten weeks of serve → export → retrain, over HTTP and through the commands, on the simulated check-in market.

    python -m benchmarks.loop --out DIR [--users 50000] [--weeks 10] [--only changed|steady]

The "changed" run has concept drift from week 3. A week's share is that of the current policy after retraining,
at the budget and without exploration. Its spend is what the service charged that week.
"""

import datetime as dt
import json
import shutil
import time
from pathlib import Path
from typing import Annotated, Any

import polars as pl
import typer
from matplotlib.figure import Figure

import bcorle
from bcorle.demo.local_server import LocalServer, start_local_server
from bcorle.demo.traffic import send_traffic
from bcorle_core import repository
from bcorle_core.budget import get_reachable_range
from bcorle_training.config import RetrainingConfig
from bcorle_training.data.loader import LogOptions, read_log
from bcorle_training.data.transitions import build_transitions
from bcorle_training.monitor import TrainingMonitor
from bcorle_training.pipeline import DefaultBudget
from bcorle_training.retraining import retrain_bundle
from bcorle_training.simulation.environment import EVALUATION_SEED_OFFSET, Environment
from bcorle_training.simulation.population import FIRST_DATE, Population
from bcorle_training.simulation.scenarios.checkin import ResponseParameters, make_checkin
from benchmarks import learned
from benchmarks.peers import myopic
from benchmarks.peers.inputs import Inputs, PolicyAt
from benchmarks.quality.scoring import score_policy
from benchmarks.tables import format_table
from tests.harness.service import run_bcorle

AVERAGE, EXPLORE, CHANGE_WEEK = 4.1, 0.2, 3
COMPARED_WEEKS = {"changed": (4,), "steady": (4,)}
REPLAY_MIXES = {"new": "new data only", "balanced": "balanced replay", "pooled": "old and new pooled"}
_REPLY_COLUMNS = ("decision_id", "reason", "policy_version")

WeekResult = dict[str, Any]


def run_weeks(name: str, directory: Path, users: int, weeks: int) -> list[WeekResult]:
    before = make_checkin()
    after = make_checkin(ResponseParameters(changed=True)) if name == "changed" else before
    policies, logs = directory / "policies", [directory / "log.parquet", directory / "decisions"]
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    before.generate_log().write_parquet(logs[0])
    bcorle.train_policy(logs[0], policies, average=AVERAGE)
    initial_policy = learned.make_policy_factory(repository.load_bundle(policies))
    initial_shares = {market: _compute_share(market, initial_policy) for market in {before, after}}

    population = Population(before, users, EVALUATION_SEED_OFFSET + 1, {7 * (CHANGE_WEEK - 1): after})
    results, recent_logs = [], []
    with start_local_server(policies, "--trust-client-time") as server:
        server.client.update_rollout(explore=EXPLORE)
        for week in range(1, weeks + 1):
            market = after if week >= CHANGE_WEEK else before
            rows = send_traffic(population, server.client, FIRST_DATE + dt.timedelta(7 * (week + 1)), 7)
            stats = server.client.get_stats()
            result: WeekResult = {
                "week": week,
                "spend": stats.spent / stats.users,
                "never": initial_shares[market],
            }
            run_bcorle("export", "--out", logs[1], "--state", server.state_file).check_returncode()
            if week in COMPARED_WEEKS[name]:
                result["mixes"] = {mix: _score_candidate(policies, logs, mix, market) for mix in REPLAY_MIXES}
            if name == "changed" and CHANGE_WEEK <= week < CHANGE_WEEK + 3:
                recent_logs.append(rows.drop(_REPLY_COLUMNS))
                inputs = Inputs(pl.concat(recent_logs), market.amounts.tolist(), market.episode_days)
                result["gbdt"] = _compute_share(market, myopic.fit_gbdt_lp(inputs, 0))
            result["promoted"] = bcorle.retrain_policy(policies, logs).promoted
            current = repository.load_bundle(policies)
            _wait_for_reload(server, current.manifest.version)
            result["share"] = _compute_share(market, learned.make_policy_factory(current))
            result["reach"] = get_reachable_range(current.manifest.table.get_curve())
            results.append(result)
            (directory.parent / f"{name}.json").write_text(json.dumps(results))
    return results


def _compute_share(market: Environment, policy_factory: PolicyAt) -> float:
    return score_policy(market, policy_factory, AVERAGE).share


def _score_candidate(policies: Path, logs: list[Path], mix: Any, market: Environment) -> float:
    """The share of the candidate that retraining with `mix` produces, before the promotion gate."""
    current = repository.load_bundle(policies)
    log = build_transitions(read_log(logs, LogOptions(), schema=current.manifest))
    candidate = retrain_bundle(current, log, DefaultBudget(), RetrainingConfig(mix), TrainingMonitor()).candidate
    return _compute_share(market, learned.make_policy_factory(candidate))


def _wait_for_reload(server: LocalServer, version: str) -> None:
    for _ in range(600):
        if server.client.get_stats().policy_version == version:
            return
        time.sleep(0.1)
    raise SystemExit(f"The service did not load {version} within 60 s; see {server.log_file}.")


def format_report(runs: dict[str, list[WeekResult]]) -> str:
    columns = ["run", "week", "spend", "promoted", "share", "never retrained", "GBDT+LP refitted", "reachable budgets"]
    rows = []
    for name, weeks in runs.items():
        for week in weeks:
            shares = [week["share"], week["never"], week.get("gbdt"), *map(week.get("mixes", {}).get, REPLAY_MIXES)]
            cells = ["" if share is None else f"{share:.2f}" for share in shares]
            head = [name, str(week["week"]), f"{week['spend']:.3f}", "yes" if week["promoted"] else "no"]
            rows.append([*head, *cells[:3], "{:.2f} to {:.2f}".format(*week["reach"]), *cells[3:]])
    return format_table(*columns, *REPLAY_MIXES.values(), rows=rows)


def plot_runs(runs: dict[str, list[WeekResult]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    shares, spends = figure.subplots(1, 2)
    for (name, weeks), color in zip(runs.items(), ("#1f6feb", "#2da44e"), strict=False):
        numbers, label = [week["week"] for week in weeks], {"changed": "concept drift", "steady": "no change"}[name]
        shares.plot(numbers, [week["share"] for week in weeks], "o-", color=color, label=f"retrained, {label}")
        spends.plot(numbers, [week["spend"] for week in weeks], "o-", color=color, label=label)
        if name == "changed":
            shares.plot(numbers, [week["never"] for week in weeks], ".--", color="grey", label="never retrained")
            shares.plot(numbers, [week.get("gbdt") for week in weeks], "s", color="#bf8700", label="GBDT+LP refitted")
    spends.axhspan(0.975 * AVERAGE, AVERAGE, color="#dddddd", label="budget tolerance")
    spends.set_ylim(0.95 * AVERAGE, 1.03 * AVERAGE)
    for axes, title in ((shares, "Share of attainable lift, after retraining"), (spends, "Spend per user (simulated)")):
        axes.set(title=title, xlabel="week")
        axes.legend(frameon=False, fontsize=8)
    figure.savefig(path, dpi=100)


def main(
    out: Annotated[Path, typer.Option(help="Output directory.")],
    users: int = 50_000,
    weeks: int = 10,
    only: Annotated[str | None, typer.Option(help="changed or steady; none only reports cached results.")] = None,
) -> None:
    """Run the loop, and write DIR/loop.png."""
    for name in COMPARED_WEEKS:
        if only in (None, name):
            run_weeks(name, out / name, users, weeks)
    runs = {name: json.loads(file.read_text()) for name in COMPARED_WEEKS if (file := out / f"{name}.json").exists()}
    plot_runs(runs, out / "loop.png")
    typer.echo(format_report(runs))


if __name__ == "__main__":
    typer.run(main)
