"""The `train`, `experiment` and `retrain` commands, with short trainings."""

import datetime as dt
import fcntl

import numpy as np
import polars as pl
import pytest

import bcorle
from bcorle.api.retraining import LOCK_FILE
from bcorle.demo.traffic import send_traffic
from bcorle_core import repository
from bcorle_training.simulation.population import FIRST_DATE, Population
from bcorle_training.simulation.scenarios.checkin import make_checkin
from bcorle_training.simulation.scenarios.variants import make_flat_logger_variant
from tests.bcorle.mailings import make_mailing
from tests.harness.service import API_KEY, run_bcorle, wait_until

pytestmark = pytest.mark.usefixtures("short_training")
MAILING_FLAGS = ["--amounts", "1,2,3", "--episode-days", 1]


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--method", "best"], "--method must be one of"),
        (["--average", "nan"], "--average"),
        (["--per-user", "-1"], "--per-user"),
        (["--seed", "-1"], "--seed"),
        (["--average", 0.2], "--average 0.2"),
        (["--amounts", "1,2"], "--snap"),
        (["--out", "log.csv"], "--out must be a directory"),
    ],
)
def test_invalid_input_exits_2_and_writes_nothing(run_command, tmp_path, flags, expected_message):
    make_mailing(row_count=1000).write_csv("log.csv")
    result = run_command("train", "log.csv", "--out", "policies", *MAILING_FLAGS, *flags)
    assert result.status == 2 and expected_message in result.stderr and "`" not in result.stderr
    assert not (tmp_path / "policies").exists()


def test_paper_method_uses_the_published_settings(run_command, tmp_path):
    make_checkin().generate_log(users=200).write_parquet("log.parquet")
    assert run_command("train", "log.parquet", "--out", "policies", "--method", "paper").status == 0
    manifest = repository.load_bundle(tmp_path / "policies").manifest
    assert manifest.table.lambdas == pytest.approx(np.arange(21) / 20)
    assert manifest.training["settings"]["rbcq"]["heads"] == 10


@pytest.mark.parametrize(("mix", "rejected_log"), [("new", "shuffled.csv"), ("balanced", "unchanged.csv")])
def test_retrain_promotes_only_a_better_candidate(run_command, tmp_path, mix, rejected_log):
    policies = tmp_path / "policies"
    make_mailing("a").write_csv("old.csv")
    make_mailing("a", "2026-04-06", seed=1).write_csv("unchanged.csv")
    make_mailing("b", "2026-04-06", seed=4, shuffle_rewards=True).write_csv("shuffled.csv")
    make_mailing("b", "2026-04-06", seed=3).write_csv("changed.csv")
    assert run_command("train", "old.csv", "--out", policies, *MAILING_FLAGS, "--average", 2).status == 0
    first = repository.load_bundle(policies).manifest

    result = run_command("retrain", policies, "old.csv", rejected_log, "--mix", mix)
    assert result.status == 3 and "Not promoted" in result.stdout and "At equal spend" in result.stdout
    assert repository.list_versions(policies) == [first.version]

    result = run_command("retrain", policies, "old.csv", "changed.csv", "--mix", mix)
    second = repository.load_bundle(policies).manifest
    assert result.status == 0 and "Promoted" in result.stdout and second.version != first.version
    assert (second.calendar, second.features, second.average) == (first.calendar, first.features, 2)

    make_mailing("b", "2026-04-06", seed=1, row_count=2).write_csv("small.csv")
    result = run_command("retrain", policies, "old.csv", "small.csv", "--mix", mix)
    assert result.status == 3 and "needs 100" in result.stdout and "--recent-days" in result.stdout
    assert len(repository.list_versions(policies)) == 2


def test_concurrent_retrain_exits_3(run_command, policies):
    with (policies / LOCK_FILE).open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        result = run_command("retrain", policies, "log.csv")
    assert result.status == 3 and "still running" in result.stdout


def test_experiment_on_a_flat_log_collects_a_trainable_log(run_command, tmp_path, serve):
    environment, policies = make_flat_logger_variant(make_checkin(), 0.75), tmp_path / "policies"
    environment.generate_log(users=3000).write_parquet("flat.parquet")
    result = run_command("train", "flat.parquet", "--out", policies)
    assert result.status == 2 and "experiment" in result.stderr
    assert run_command("experiment", "flat.parquet", "--out", policies).status == 0
    experiment = repository.load_bundle(policies).manifest

    server = serve(policies, "--trust-client-time")
    # The traffic starts on day 5, so the export does not begin on an episode's first day.
    population = Population(environment, 3000, seed=1)
    for _ in range(5):
        population.apply_amounts(np.full(len(population.visitors), 75))
    with bcorle.Client(server.url, API_KEY, trust_env=False) as client:
        rows = send_traffic(population, client, FIRST_DATE + dt.timedelta(19), days=10)
    week = rows.filter(pl.col("date").is_between(FIRST_DATE + dt.timedelta(21), FIRST_DATE + dt.timedelta(27)))
    spend = week["amount"].sum() / week["user_id"].n_unique()
    assert spend == pytest.approx(experiment.training["logged_spend"], rel=0.04)
    assert week["amount"].value_counts()["count"].min() > 200 and week["amount"].n_unique() == 13

    assert run_bcorle("export", "--out", "decisions", cwd=tmp_path).returncode == 0
    result = run_command("train", "decisions", "--out", policies)
    trained = repository.load_bundle(policies).manifest
    assert result.status == 0 and "Warning" not in result.stdout
    assert trained.temperature == 0 and all(trained.tried) and trained.calendar == experiment.calendar
    wait_until(lambda: server.get_admin("stats")["policy_version"] == trained.version)


def test_experiment_that_would_exceed_the_logged_spend_is_rejected(run_command):
    make_flat_logger_variant(make_checkin(), 0.5).generate_log(users=200).write_parquet("flat.parquet")
    result = run_command("experiment", "flat.parquet", "--out", "policies")
    assert result.status == 2 and "would cost more" in result.stderr
