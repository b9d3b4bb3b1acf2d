import numpy as np
import polars as pl
import pytest

from bcorle_core.estimates import Interval
from bcorle_training.evaluation.estimators import estimate_doubly_robust
from bcorle_training.evaluation.statistics import REWARD_ONLY, SPEND_ONLY, LinearEstimate
from tests.harness.evaluation import (
    TRUE_LIFT,
    covers_value,
    make_experiment,
    make_randomized_log,
    make_rule_policy,
    make_skewed_probabilities,
    read_transitions,
    summarize_on_all_users,
)


def test_lift_and_saving_cover_the_truth():
    summary, _ = summarize_on_all_users(make_randomized_log())
    assert summary.verdict == "better"
    assert covers_value(summary.lift, TRUE_LIFT) and summary.lift.high - summary.lift.low < 0.05
    # A flat coupon buys 0.05 for each unit, so it needs 2 more.
    assert covers_value(summary.saved, 2.0) or summary.saved.high == pytest.approx(2.0, abs=0.05)
    assert summary.saved.low > 1.2


def test_inverted_targeting_is_reported_as_worse():
    summary, _ = summarize_on_all_users(
        make_randomized_log(), make_rule_policy(make_randomized_log(), below=500, above=100)
    )
    assert summary.verdict == "worse" and covers_value(summary.lift, -TRUE_LIFT)
    assert summary.saved == Interval()


def test_flat_policy_has_exactly_zero_lift():
    summary, _ = summarize_on_all_users(
        make_randomized_log(), make_rule_policy(make_randomized_log(), below=200, above=200)
    )
    assert (summary.verdict, summary.lift) == ("not enough evidence", Interval(0, 0, 0))


def test_z_scores_are_standard_without_an_effect():
    logs = [
        read_transitions(
            make_experiment(
                600, seed, effect=0, logging_policy=lambda responsive, _: make_skewed_probabilities(responsive)
            ).drop("propensity")
        )
        for seed in range(12)
    ]
    lifts = [summarize_on_all_users(log)[0].lift for log in logs]
    scores = np.array([lift.estimate / (lift.high - lift.estimate) * 1.96 for lift in lifts])
    assert abs(scores.mean()) < 0.8 and 0.5 < scores.std() < 1.5


def test_logged_propensities_remove_confounding():
    frame = make_experiment(
        12_000,
        effect=0,
        confounding=0.5,
        logging_policy=lambda responsive, confounder: make_skewed_probabilities(responsive == confounder),
    )
    assert covers_value(summarize_on_all_users(read_transitions(frame))[0].lift, 0)
    assert not covers_value(summarize_on_all_users(read_transitions(frame.drop("propensity")))[0].lift, 0)


def test_spend_is_paid_cost_and_unknown_outcomes_are_not_zero():
    frame = make_experiment(12_000).with_columns(cost=pl.col("amount") * pl.col("reward"))
    is_unknown = pl.int_range(pl.len()) % 3 == 0
    _, evaluator = summarize_on_all_users(
        read_transitions(frame.with_columns(pl.when(~is_unknown).then(pl.col("reward", "cost"))))
    )
    assert covers_value(estimate_doubly_robust(evaluator, REWARD_ONLY), 0.4)
    assert covers_value(estimate_doubly_robust(evaluator, SPEND_ONLY), 0.5 * 0.2 * 1 + 0.5 * 0.6 * 5)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (make_experiment(60), "100 are needed"),
        (make_experiment(2000).with_columns(amount=3.0), "most common amount"),
        (make_experiment(2000).with_columns(propensity=1.0), "by chance"),
        (make_experiment(2000).with_columns(reward=1), "same outcome"),
        (
            make_experiment(2000, logging_policy=lambda responsive, _: np.eye(5)[np.where(responsive, 0, 4)]).drop(
                "propensity"
            ),
            "almost never gave",
        ),
    ],
)
def test_insufficient_log_gives_no_estimate_and_names_the_cause(frame, cause):
    bundle = make_rule_policy(make_randomized_log())
    summary, _ = summarize_on_all_users(read_transitions(frame, schema=bundle.manifest), bundle)
    assert (summary.verdict, summary.lift, summary.saved) == ("not enough evidence", Interval(), Interval())
    assert cause in summary.sentence


@pytest.mark.parametrize("sign", [1, -1])
def test_a_contrast_without_any_event_has_room_on_both_sides_of_zero(sign):
    row_weights = sign * np.append(np.full(7, 0.007), np.full(450, -0.0001))
    pooled_residuals = (np.arange(3000) < 3) - 0.001
    interval = LinearEstimate(sign * 1e-9, np.zeros(457), row_weights).compute_interval(pooled_residuals)
    assert interval.low < -1e-4 and interval.high > 1e-4
