from dataclasses import replace

from bcorle_training.config import METHODS
from bcorle_training.simulation.scenarios.checkin import make_checkin
from benchmarks import loop
from tests.harness.training import make_quick_config


def test_one_week_is_served_retrained_and_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(METHODS, "tuned", make_quick_config(steps=20))
    monkeypatch.setattr(loop, "make_checkin", lambda: replace(make_checkin(), users=500, evaluation_users=400))
    loop.main(tmp_path, users=1200, weeks=1, only="steady")
    run, week, spend, *_ = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert (run, week) == ("steady", "1") and 0.8 * loop.AVERAGE < float(spend) < 1.1 * loop.AVERAGE
    assert (tmp_path / "loop.png").read_bytes().startswith(b"\x89PNG")
