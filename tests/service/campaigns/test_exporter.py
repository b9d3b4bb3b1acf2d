import datetime as dt

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from bcorle.cli.main import app
from bcorle_core.errors import InputError
from bcorle_core.export_columns import parse_watermark
from bcorle_core.features import Feature
from bcorle_service.campaigns import export_files
from tests.harness.service import FEATURES, make_bundle, write_policy


def test_each_decision_is_exported_once_with_its_features_as_sent(harness, tmp_path):
    features = (*FEATURES, Feature(name="amount", kind="number"))
    replica = harness.create_replica(make_bundle(features=features, unused={"old": "number", "any": "number"}))
    sent = {"age": 1772445600.123456, "city": " Nowhere=1 ", "member": True, "amount": 3, "old": 2, "any": "x"}
    coupon, _ = replica.decide_visits(("007", 0, sent), ("007", 0))
    replica.update_config("budget", total=0)
    denial, _ = replica.decide_visits(("NA", 8, {"any": 1.5}), ("NA", 8))
    assert [replica.export_log(tmp_path / "out").decisions for _ in range(2)] == [2, 0]

    first, second = pl.read_parquet(tmp_path / "out").to_dicts()
    for row, decision in ((first, coupon), (second, denial)):
        assert all(
            row[name] == decision[name] for name in ("decision_id", "user_id", "amount", "reason", "policy_version")
        )
    assert {name: first["bcorle_feature_amount" if name == "amount" else name] for name in sent} == sent
    assert (first["date"], first["bcorle_remaining"], first["bcorle_lambda"]) == (
        dt.date(2026, 3, 2),
        7.7,
        coupon["lambda"],
    )
    assert (first["bcorle_time"], first["campaign"]) == (dt.datetime(2026, 3, 2, 12, tzinfo=dt.UTC), "default")
    assert [second[name] for name in ("bcorle_episode", "age", "member", "city", "any")] == [1, None, None, None, "1.5"]


@pytest.mark.parametrize(("temperature", "allowed"), [(0, None), (0.3, None), (0, [0.55, 0.7, 0.75, 1.1])])
def test_logged_propensities_match_the_observed_frequencies(sqlite_harness, tmp_path, temperature, allowed):
    replica = sqlite_harness.create_replica(make_bundle(temperature=temperature))
    replica.update_config("rollout", explore=0.3, holdout=0.25)
    replica.update_config("budget", per_user=3.9)
    visits = [
        visit
        for start in range(4)
        for visit in replica.parse_visits([(f"{start}-{i}", 0) for i in range(1000)], allowed)
    ]
    replica.run(replica.decide_parsed(visits))
    replica.export_log(tmp_path / "out")
    log = pl.read_parquet(tmp_path / "out").with_columns(pl.col("bcorle_lambda") * (pl.col("arm") == "policy"))
    assert log.filter(arm="policy")["reason"].eq("explore").mean() == pytest.approx(0.3, abs=0.04)
    assert log["bcorle_allowed"][0] == (allowed and "[0.55,0.7,0.75,1.1]")
    for _, rows in log.group_by("arm", "bcorle_lambda"):
        for _, same_amount in rows.group_by("amount"):
            probability = same_amount["propensity"][0]
            assert np.ptp(same_amount["propensity"].to_numpy()) < 1e-6
            standard_deviation = np.sqrt(len(rows) * probability * (1 - probability))
            assert abs(len(same_amount) - probability * len(rows)) <= 5 * standard_deviation + 2


@pytest.mark.parametrize("step", ["write_table", "delete_log_entries"])
def test_an_export_that_fails_at_either_step_loses_nothing(harness, tmp_path, monkeypatch, step):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    replica = harness.create_replica()
    decisions = replica.decide_visits(("u", 0), ("v", 1))
    with monkeypatch.context() as patch:
        patch.setattr(export_files if step == "write_table" else replica.campaign.store, step, raise_disk_full)
        with pytest.raises((InputError, OSError)):
            replica.export_log(tmp_path / "out")
    (tmp_path / "out" / ".decisions-killed.parquet.0.part").write_text("half")
    replica.export_log(tmp_path / "out")
    assert set(pl.read_parquet(tmp_path / "out")["decision_id"]) == {decision["decision_id"] for decision in decisions}
    assert not list((tmp_path / "out").glob(".*"))


def test_frequent_exports_are_compacted_without_loss_or_mixing_columns(sqlite_harness, tmp_path):
    old, decision_ids = sqlite_harness.create_replica(), []
    new = sqlite_harness.create_replica(make_bundle("v2", features=(*FEATURES, Feature(name="new", kind="number"))))
    for index in range(24):
        decision_ids.append((new if index % 3 else old).decide_visits((f"u{index}", 0))[0]["decision_id"])
        old.export_log(tmp_path / "out")
    tables = [pl.read_parquet(path) for path in (tmp_path / "out").iterdir()]
    assert len(tables) <= 4 and all(table["policy_version"].n_unique() == 1 for table in tables)
    assert sorted(decision_id for table in tables for decision_id in table["decision_id"]) == sorted(decision_ids)


def test_outcomes_are_exported_with_their_lateness_and_the_watermark(harness, tmp_path):
    replica = harness.create_replica(make_bundle(outcome_days=2, amounts=(40, 50), offers=("a", "b")))
    (decision,) = replica.decide_visits(("u", 0), allowed=["b"])
    replica.report_outcome(decision, "prompt", reward=12, cost=0.5)
    replica.decide_visits(("v", 3))
    replica.report_outcome(decision, "refund", reward=-12.0, void=True)
    assert replica.export_log(tmp_path / "out") == (2, 2)
    outcomes = pl.read_parquet(tmp_path / "out" / "outcomes-*.parquet")
    expected = [("prompt", 12, 0.5, False, False), ("refund", -12, None, True, True)]
    assert outcomes.select("event_id", "reward", "cost", "void", "late").rows() == expected
    row = pl.read_parquet(tmp_path / "out" / "decisions-*.parquet").row(0, named=True)
    assert (row["offer"], row["bcorle_mature_at"]) == ("b", dt.datetime(2026, 3, 4, 12, tzinfo=dt.UTC))
    watermarks = [parse_watermark(path.name) for path in (tmp_path / "out").glob("_*")]
    assert watermarks == [dt.datetime(2026, 3, 5, 12, tzinfo=dt.UTC).timestamp()]


def test_one_export_writes_each_campaign_to_its_own_directory(sqlite_harness, tmp_path):
    names = ["default", "win*back {1}"]
    for index, name in enumerate(names):
        write_policy(tmp_path / name, f"v{index}")
        sqlite_harness.open_replica(tmp_path / name, name, names).decide_visits((f"u{index}", 0))
    result = CliRunner().invoke(app, ["export", "--out", str(tmp_path / "out"), "--state", str(sqlite_harness.state)])
    assert result.exit_code == 0, result.output
    for directory, expected in ((tmp_path / "out", (names[0], "u0")), (tmp_path / "out" / names[1], (names[1], "u1"))):
        (path,) = directory.glob("*.parquet")
        assert pl.read_parquet(path.read_bytes()).select("campaign", "user_id").rows() == [expected]
