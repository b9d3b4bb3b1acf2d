import polars as pl

from benchmarks.speed import inputs, workflow
from benchmarks.tables import Target, format_targets


def test_format_targets_applies_lower_and_upper_bounds():
    targets = [Target("rate", 1.5, must=1, aim=2), Target("wait", 0.6, must=0.5, lower=True)]
    rows = format_targets(targets).splitlines()[2:]
    assert rows == ["| rate | 1.50 | ≥ 1: met | ≥ 2: **missed** |", "| wait | 0.60 | ≤ 0.5: **missed** |  |"]


def test_write_log_has_requested_shape_and_independent_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "CHUNK_ROWS", 500)
    log = pl.read_parquet(inputs.write_log(tmp_path / "log.parquet", 1000, 60))
    assert log.shape == (1000, 63)
    assert not log["signal_000"][:500].equals(log["signal_000"][500:])


def test_the_service_is_timed_on_every_admin_route_and_exports_each_visit(tmp_path, redis_server):
    log = inputs.pad_features(inputs.generate_visits(2000), inputs.FEATURE_COUNT)
    policies, variables = inputs.train_briefly(tmp_path / "policies"), {"redis_url": redis_server.url}
    seconds = workflow.measure_service(policies, tmp_path / "served", log, variables)
    assert redis_server.client.dbsize() > log["user_id"].n_unique()
    assert {"`GET /v1/admin/lift`", "`PATCH /v1/admin/policy`", "`export`"} <= seconds.keys()
    deleted_count = (log["user_id"] == log["user_id"][-1]).sum()
    assert len(pl.read_parquet(tmp_path / "served/exports/decisions-*.parquet")) == len(log) - deleted_count
