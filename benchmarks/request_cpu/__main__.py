"""python -m benchmarks.request_cpu [POLICIES]: the server's CPU time per decision. Needs Linux and redis-server.

It compares the service with itself: without each shortcut, with outcomes instead of decisions, and with 50 campaigns.
The variants take turns, and each ratio is the median of the rounds' ratios.
"""

import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Annotated

import orjson
import psutil
import typer

from bcorle_core import repository
from benchmarks.request_cpu.driver import Driver, read_cpu_seconds
from benchmarks.request_cpu.launcher import PATCHES
from benchmarks.serving.load import write_features
from benchmarks.speed.inputs import copy_policies, train_briefly
from benchmarks.tables import format_table
from tests.harness.service import RedisServer, Server

_CAMPAIGN_COUNT, _IDLE_SECONDS = 50, 10
_LOADS = {"singles": (64, 1, 1280), "batches of 100": (8, 100, 50)}
"""Connections, visits per request, and requests per round."""
_BASELINE, _MANY = "decisions", f"{_CAMPAIGN_COUNT} campaigns"


def _start_server(stack: ExitStack, policies: Path, directory: Path, shortcut: str, campaign_count: int) -> Server:
    for index in range(campaign_count):
        copy_policies(policies, directory / "campaigns" / f"c{index}")
    server = Server(directory / "campaigns", directory, redis_url=stack.enter_context(RedisServer(directory)).url)
    server.command[:3] = [sys.executable, "-m", "benchmarks.request_cpu.launcher", shortcut]
    server.command = ["env", f"PYTHONPATH={':'.join(sys.path)}", *server.command]
    return stack.enter_context(server)


def _format_idle_cost(servers: dict[str, Server]) -> str:
    pids = {name: server.process.pid for name, server in servers.items()}
    start_seconds = {name: read_cpu_seconds(pid) for name, pid in pids.items()}
    time.sleep(_IDLE_SECONDS)
    rows = [
        [
            name,
            f"{(read_cpu_seconds(pid) - start_seconds[name]) / _IDLE_SECONDS:.1%}",
            f"{psutil.Process(pid).memory_info().rss / 2**20:.0f}",
        ]
        for name, pid in pids.items()
    ]
    return format_table("idle", "share of a core", "MiB", rows=rows)


def run_benchmark(policies: Annotated[Path | None, typer.Argument()] = None, rounds: int = 7) -> None:
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        policies = policies or train_briefly(root / "policies")
        write_features(repository.load_bundle(policies).manifest.features, root / "features")
        feature_rows = list(map(orjson.loads, (root / "features").read_bytes().splitlines()))
        variants = {_BASELINE if name == "none" else f"without {name}": (name, 1) for name in PATCHES}
        variants[_MANY] = "none", _CAMPAIGN_COUNT
        drivers = {
            name: Driver(_start_server(stack, policies, root / name, *arguments), feature_rows)
            for name, arguments in variants.items()
        }
        named_prefixes = [f"/v1/campaigns/c{index}" for index in range(_CAMPAIGN_COUNT)]
        # A new campaign is planned again each time its decisions double, which is not the steady state.
        drivers[_MANY].measure_decisions(named_prefixes, 8, 100, 18 * _CAMPAIGN_COUNT)
        samples: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        for _ in range(rounds + 1):
            for load, (connection_count, size, request_count) in _LOADS.items():
                for name, driver in drivers.items():
                    if name == _MANY and size == 1:
                        continue  # 64 connections give each campaign about one request at a time
                    prefixes = named_prefixes if name == _MANY else ["/v1"]
                    samples[name, load].append(
                        driver.measure_decisions(prefixes, connection_count, size, request_count)
                    )
                samples["outcomes", load].append(drivers[_BASELINE].measure_outcomes(connection_count, size))

        def format_cell(name: str, load: str) -> str:
            values, baseline = samples[name, load][1:], samples[_BASELINE, load][1:]  # the first round warms up
            if not values:
                return ""
            return f"{median(values):.1f} ({median(x / y for x, y in zip(values, baseline, strict=True)):.2f}×)"

        rows = ([name, *(format_cell(name, load) for load in _LOADS)] for name in [*drivers, "outcomes"])
        print(format_table("CPU µs per item", *_LOADS, rows=rows), end="\n\n")
        print(_format_idle_cost({"1 campaign": drivers[_BASELINE].server, _MANY: drivers[_MANY].server}))


if __name__ == "__main__":
    typer.run(run_benchmark)
