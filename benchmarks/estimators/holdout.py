"""Calibration of `bcorle lift` on generated A/B tests."""

import datetime as dt
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from bcorle_core.ab_test.analysis import analyze_ab_test
from bcorle_core.ab_test.assignments import ArmAssignments
from bcorle_core.ab_test.results import Lift
from bcorle_core.calendar import Calendar, to_date_number
from bcorle_core.estimates import Interval
from benchmarks.estimators.scoring import format_coverage, format_rate, format_width_ratio, print_header, print_row

_START = dt.date(2026, 3, 2)
_COUPON_COST = 0.3  # paid with each order in the policy's arm, where the mean order is 1
_EXPIRY_DAYS = 3
_POOLED_FIELDS = ("holdout.reward", "extra_spend", "profit", "total_profit")


@dataclass(frozen=True)
class HoldoutSetting:
    """Users visit at random. Each visit converts with a probability that depends on a logged feature."""

    user_count: int
    holdout: float
    conversion: float
    rate_ratio: float
    """The policy's conversion rate over the holdout's, in the runs with a gain."""
    order_sigma: float = 0.0
    """Of the lognormal order value."""
    day_count: int = 1
    visit_probability: float = 1.0
    missing_share: float = 0.0
    has_late_zeros: bool = False


SETTINGS = {
    "1% conversion, 5% holdout, 1,466 users": HoldoutSetting(1466, 0.05, 0.01, 5),
    "1% conversion, 1% holdout, 10,000 users": HoldoutSetting(10_000, 0.01, 0.01, 5),
    "1% conversion, 50% holdout, 4,000 users": HoldoutSetting(4000, 0.5, 0.01, 2.5),
    "heavy tail, 1% holdout, 10,000 users": HoldoutSetting(10_000, 0.01, 0.1, 3, 1.5),
    "heavy tail, 5% holdout, 4,000 users": HoldoutSetting(4000, 0.05, 0.1, 3, 1.5),
    "heavy tail, 50% holdout, 4,000 users": HoldoutSetting(4000, 0.5, 0.1, 2, 1.5),
    "rare and heavy tail, 5% holdout, 4,000 users": HoldoutSetting(4000, 0.05, 0.01, 5, 1.0),
    "30% conversion, 50% holdout, 100 users": HoldoutSetting(100, 0.5, 0.3, 1.8),
    "30% missing, 5% holdout, 2,000 users": HoldoutSetting(2000, 0.05, 0.3, 1.5, 0.5, missing_share=0.3),
    "late zeros, 7 days, 5% holdout, 1,500 users": HoldoutSetting(1500, 0.05, 0.3, 1.5, 0.5, 7, 0.5, 0.0, True),
}
SEQUENTIAL_SETTINGS = {
    "1% conversion, 5% holdout": HoldoutSetting(1466, 0.05, 0.01, 1, 0.0, 28, 0.1),
    "heavy tail, 5% holdout": HoldoutSetting(1466, 0.05, 0.1, 1, 1.5, 28, 0.1),
    "30% conversion, 50% holdout": HoldoutSetting(1466, 0.5, 0.3, 1, 0.0, 28, 0.1),
}


def generate_visits(setting: HoldoutSetting, rate_ratio: float, rng: np.random.Generator) -> ArmAssignments:
    feature, is_holdout = rng.uniform(-1, 1, setting.user_count), rng.random(setting.user_count) < setting.holdout
    user, day = np.nonzero(rng.random((setting.user_count, setting.day_count)) < setting.visit_probability)
    probability = setting.conversion * (1 + 0.8 * feature) * np.where(is_holdout, 1, rate_ratio)
    has_order = rng.random(len(user)) < probability[user]
    reward = has_order * rng.lognormal(-(setting.order_sigma**2) / 2, setting.order_sigma, len(user))
    is_unknown = rng.random(len(user)) < setting.missing_share
    is_unknown |= setting.has_late_zeros & ~has_order & (day >= setting.day_count - _EXPIRY_DAYS)
    visitors = np.unique(user)
    return ArmAssignments(
        calendar=Calendar(episode_start=_START, episode_days=1),
        observed_dates=to_date_number(_START) + np.arange(setting.day_count),
        user=user,
        date=to_date_number(_START) + day,
        is_holdout=is_holdout[user],
        holdout_share=np.full(len(user), setting.holdout),
        spend=np.where(is_unknown, np.nan, _COUPON_COST * has_order * ~is_holdout[user]),
        reward=np.where(is_unknown, np.nan, reward),
        reward_is_money=True,
        features=np.column_stack([feature, rng.normal(size=setting.user_count)])[visitors],
    )


def compute_true_values(setting: HoldoutSetting, rate_ratio: float) -> dict[str, float]:
    """By the field of `Lift`: figures per enrolled user and day, and the total profit, over the mature days."""
    days = np.arange(1, setting.day_count - _EXPIRY_DAYS * setting.has_late_zeros + 1)
    visit_count = setting.visit_probability * len(days)
    enrolled_days = (1 - (1 - setting.visit_probability) ** days).sum()
    reward = setting.conversion * visit_count / enrolled_days
    lift, spend = reward * (rate_ratio - 1), _COUPON_COST * reward * rate_ratio
    return {
        "lift": lift,
        "extra_spend": spend,
        "holdout.reward": reward,
        "profit": lift - spend,
        "total_profit": (lift - spend) * enrolled_days * setting.user_count * (1 - setting.holdout),
    }


def run_trials(setting: HoldoutSetting, rate_ratio: float, run_count: int, seed: int) -> list[Lift]:
    rng = np.random.default_rng([seed, round(100 * rate_ratio)])
    return [analyze_ab_test(generate_visits(setting, rate_ratio, rng)) for _ in range(run_count)]


def report_intervals(run_count: int, seed: int) -> None:
    """Each setting runs with no effect, with a gain, and with a loss of a third of the conversions."""
    print_header(
        [
            "setting",
            "no effect",
            "gain",
            "loss",
            *(f"`{field}`" for field in _POOLED_FIELDS),
            "false wins",
            "power",
            "width",
        ]
    )
    for name, setting in SETTINGS.items():
        ratios = (1.0, setting.rate_ratio, 2 / 3)
        results = [run_trials(setting, ratio, run_count, seed) for ratio in ratios]
        truths = [compute_true_values(setting, ratio) for ratio in ratios]
        runs = [[(result, truth) for result in group] for group, truth in zip(results, truths, strict=True)]
        lifts = [[(result.lift, truth["lift"]) for result, truth in group] for group in runs]
        all_runs = [run for group in runs for run in group]
        print_row(
            [
                name,
                *map(format_coverage, lifts),
                *(
                    format_coverage(
                        (attrgetter(field)(result) or Interval(), truth[field]) for result, truth in all_runs
                    )
                    for field in _POOLED_FIELDS
                ),
                format_rate(result.lift.sign > 0 for result in results[0]),
                format_rate(result.lift.sign > 0 for result in results[1]),
                format_width_ratio(lifts[0]),
            ]
        )


def report_daily_reading(run_count: int, seed: int) -> None:
    """False wins on any day of a campaign without an effect."""
    print_header(["setting", "by `sequential`", "by `lift`"])
    rng = np.random.default_rng(seed)
    for name, setting in SEQUENTIAL_SETTINGS.items():
        campaigns = []
        for _ in range(run_count):
            visits = replace(generate_visits(setting, 1.0, rng), reward_is_money=False)
            campaigns.append([analyze_ab_test(visits.truncate_at(date + 1)) for date in visits.observed_dates])
        sequential_wins = (any(result.sequential.sign > 0 for result in days) for days in campaigns)
        fixed_wins = (any(result.lift.sign > 0 for result in days) for days in campaigns)
        print_row([name, format_rate(sequential_wins), format_rate(fixed_wins)])
