"""Every analyst's function runs on logs of any horizon, outcome, cost and logging policy."""

from dataclasses import replace

import pytest

import bcorle
from bcorle_training.config import METHODS, OutcomeConfig
from benchmarks.uplift.markets.generator import generate_market
from benchmarks.uplift.markets.simulation import simulate_problem
from tests.harness.training import make_quick_config

SEEDS = [2, 5, 10, 15]
"""Episodes of 1 to 18 days, under each of the generator's schedules."""


@pytest.mark.parametrize("seed", SEEDS)
def test_a_policy_is_trained_evaluated_and_retrained(seed, tmp_path, monkeypatch):
    config = make_quick_config(steps=8, table_users=4)
    outcome = replace(config.outcome, regressors=OutcomeConfig.regressors)
    monkeypatch.setitem(METHODS, "tuned", replace(config, outcome=outcome))
    days = generate_market(seed).structure.episode_days
    problem = simulate_problem(generate_market(seed, row_count=2000 + 1000 * days, feature_count=4))
    columns = {name: name for name in ("reward", "cost", "propensity") if name in problem.log.columns}

    policy = bcorle.train_policy(problem.log, tmp_path, amounts=problem.amounts, episode_days=days, **columns)
    result = bcorle.evaluate_policy(policy, problem.log)
    assert result.lift.low <= result.lift.estimate <= result.lift.high
    assert result.sentence == policy.verdict
    assert len(policy.score_users(problem.log.select(problem.feature_names).head(50)).rows) == 50
    bcorle.retrain_policy(policy, problem.log)
