"""Wall time, CPU time and peak memory of commands, and the LightGBM fit that serves as the unit of time."""

import subprocess
import sys
import time
from collections.abc import Callable, Collection
from statistics import median
from typing import NamedTuple

import lightgbm
import numpy as np

from benchmarks.tables import format_row
from tests.harness.service import make_environment

UNIT_ROWS, UNIT_FEATURES, UNIT_TREES = 200_000, 40, 150

# On Linux a child's peak RSS starts at its parent's, so commands are launched from this minimal process.
_LAUNCHER = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)
sys.exit(status)
"""


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gigabytes: float


def measure_process(*arguments: object, statuses: Collection[int] = (0,), **variables: str) -> ResourceUsage:
    """Run `python *arguments` with the BCORLE_ `variables`. Exit unless its status is in `statuses`."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=make_environment(**variables))
    if process.returncode not in statuses:
        raise SystemExit(f"python {' '.join(command[4:])} failed:\n{process.stderr[-2000:]}")
    return ResourceUsage(*map(float, process.stdout.split()))


def measure_command(label: str, *arguments: object) -> ResourceUsage:
    """Run `bcorle *arguments`, and print its usage as a table row."""
    usage = measure_process("-m", "bcorle", *arguments)
    print(format_row(label, *(f"{value:.2f}" for value in usage)), flush=True)
    return usage


def measure_seconds(function: Callable[..., object], *arguments: object) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def measure_lightgbm_unit(row_count: int = UNIT_ROWS, runs: int = 3) -> float:
    """Median seconds to bin `row_count` in-memory rows and fit a binary classifier with LightGBM's defaults."""
    rng = np.random.default_rng(0)
    features = rng.standard_normal((row_count, UNIT_FEATURES))
    labels = features[:, 0] + features[:, 1] * features[:, 2] + rng.logistic(size=row_count) > 0
    parameters = {"objective": "binary", "verbose": -1}
    datasets = (lightgbm.Dataset(features, labels) for _ in range(runs))  # lazy: `train` does the binning
    return median(measure_seconds(lightgbm.train, parameters, dataset, UNIT_TREES) for dataset in datasets)
