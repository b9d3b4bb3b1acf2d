"""Every command, API function and admin route, on one campaign from its log to its retraining."""

from collections.abc import Callable
from itertools import batched
from pathlib import Path
from statistics import median
from typing import Any

import orjson
import polars as pl

import bcorle
from bcorle.cli.retrain import EXIT_NOT_PROMOTED
from benchmarks.speed.inputs import LOG_COLUMNS, copy_policies, write_log, write_users
from benchmarks.speed.timing import measure_process, measure_seconds
from tests.harness.service import RedisServer, Server

_REQUEST_RUNS, _HOLDOUT, _LOG_DAYS = 9, 0.2, 14
_READ_ROUTES = ("budget", "rollout", "stats", "curve", "spend", "policy", "changes", "campaigns", "key")

type Seconds = dict[str, float]


def measure_workflow(policies: Path, directory: Path, row_count: int) -> Seconds:
    """Each step's seconds, with `row_count` rows in the log, in the table of users, and in the store."""
    directory.mkdir()
    log, (users, _) = write_log(directory / "log.parquet", row_count), write_users(directory, row_count)
    (frame := pl.read_parquet(log)).write_csv(csv_log := directory / "log.csv")
    frame.with_columns(amount=0.8).write_parquet(flat_log := directory / "flat.parquet")
    seconds, exports = {}, directory / "exports"
    with RedisServer(directory) as redis:
        for store, variables in (
            ("SQLite", {"state": str(directory / "state.db")}),
            ("Redis", {"redis_url": redis.url}),
        ):
            store_seconds = measure_service(policies, directory / store, frame, variables)
            seconds |= {f"{name}, {store}": value for name, value in store_seconds.items()}
    (directory / "Redis" / "exports").rename(exports)
    retrained = [copy_policies(policies, directory / name) for name in ("retrained-by-command", "retrained-by-api")]
    (first_user, last_user), user_count = frame["user_id"].gather([0, -1]), frame["user_id"].n_unique()
    policy = bcorle.load_policy(policies)
    steps: list[tuple[tuple[object, ...], Callable[[], object]]] = [
        (("policies", policies), lambda: bcorle.load_policy(policies).get_budget_curve()),
        (
            ("simulate", "checkin", "--users", user_count, "--out", directory / "simulated.csv"),
            lambda: bcorle.simulate_log("checkin", users=user_count),
        ),
        (("inspect", csv_log), lambda: bcorle.inspect_log(csv_log)),
        (
            ("experiment", flat_log, "--amounts", "0.5:1.1:0.1", "--out", directory / "experiment-by-command"),
            lambda: bcorle.create_experiment(flat_log, directory / "experiment-by-api", amounts="0.5:1.1:0.1"),
        ),
        (("evaluate", policies, log), lambda: bcorle.evaluate_policy(policy, log)),
        (("decide", policies, users, "--out", directory / "amounts.csv"), lambda: policy.decide_coupons(users)),
        (("lift", exports), lambda: bcorle.measure_lift(exports)),
        (("forget", first_user, "--from", exports), lambda: bcorle.forget_users(last_user, exports)),
        (("retrain", retrained[0], log, exports), lambda: bcorle.retrain_policy(retrained[1], [log, exports])),
    ]
    for name in bcorle.__all__:
        getattr(bcorle, name)  # so that the functions' times exclude imports
    for arguments, call_function in steps:
        seconds[f"`{arguments[0]}`"] = _measure_command(*arguments)
        seconds[f"`{arguments[0]}`, in Python"] = measure_seconds(call_function)
    return seconds


def _measure_command(*arguments: object, **variables: str) -> float:
    return measure_process("-m", "bcorle", *arguments, statuses=(0, EXIT_NOT_PROMOTED), **variables).seconds


def measure_service(policies: Path, directory: Path, log: pl.DataFrame, variables: dict[str, str]) -> Seconds:
    """Replays `log` two weeks later, and exports it to `directory`/exports. `variables` name the store."""
    served = copy_policies(policies, directory / "policies")
    with Server(served, directory, "--trust-client-time", **variables) as server:
        server.patch_admin("rollout", holdout=_HOLDOUT)
        dates = pl.col("date").cast(pl.Date) + pl.duration(days=_LOG_DAYS)
        visits = log.select(
            "user_id", timestamp=pl.format("{}T12:00", dates), features=pl.struct(pl.exclude(LOG_COLUMNS))
        )
        for batch in batched(visits.cast({"user_id": pl.String}).iter_rows(named=True), 1000, strict=False):
            server.api.post("/v1/decisions/batch", content=orjson.dumps({"visits": batch})).raise_for_status()
        seconds = _measure_routes(server, batch[-1])
        seconds["`export`"] = _measure_command("export", "--out", directory / "exports", **variables)
    seconds["`serve`, until it is ready"] = measure_seconds(server.start)
    server.stop()
    return seconds


def _measure_routes(server: Server, visit: dict[str, Any]) -> Seconds:
    def measure_route(method: str, path: str, body: object = None, runs: int = _REQUEST_RUNS) -> tuple[str, float]:
        client, url = server.admin if "admin" in path else server.api, path.format(user_id=visit["user_id"])
        times = (
            measure_seconds(lambda: client.request(method, url, json=body).raise_for_status()) for _ in range(runs)
        )
        return f"`{method} {path}`", median(times)

    return dict(
        [
            *(measure_route("GET", f"/v1/admin/{name}") for name in _READ_ROUTES),
            measure_route("PATCH", "/v1/admin/budget", {"total": 1e9}),
            measure_route("PATCH", "/v1/admin/rollout", {"holdout": _HOLDOUT}),
            measure_route("PATCH", "/v1/admin/policy", {"version": server.get_admin("policy")["version"]}),
            measure_route("POST", "/v1/decisions/preview", visit),
            measure_route("GET", "/v1/users/{user_id}"),
            measure_route("GET", "/metrics"),
            # A second call would find the lift cached, and the user deleted.
            measure_route("GET", "/v1/admin/lift", runs=1),
            measure_route("DELETE", "/v1/admin/users/{user_id}", runs=1),
        ]
    )
