"""Calibration of the headline of `evaluate` and of the report, of each estimator, and of the promotion gate."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bcorle_core.bundle import Bundle
from bcorle_core.estimates import Interval
from bcorle_training.data.split import is_test_user
from bcorle_training.data.transitions import Transitions
from bcorle_training.evaluation.estimators import ValueEstimate, run_estimators
from bcorle_training.evaluation.lift_summary import summarize_lift
from bcorle_training.evaluation.profit import estimate_profit
from bcorle_training.evaluation.promotion import PromotionDecision, compare_policies
from bcorle_training.evaluation.rollout import BudgetedPolicy
from bcorle_training.evaluation.sample import draw_sample
from benchmarks.estimators.one_day import OneDaySetting, compute_best_mix
from benchmarks.estimators.scoring import format_coverage, format_rate, format_width_ratio, print_header, print_row

SETTINGS = {
    "no effect, 13 amounts": OneDaySetting(8000, 13, "none"),
    "no effect, 1% conversion": OneDaySetting(8000, 3, "none", conversion=0.01),
    "no effect, heavy tail": OneDaySetting(8000, 5, "none", order_sigma=1.5),
    "no effect, targeted, no propensities": OneDaySetting(4000, 5, "none", logging="targeted"),
    "smooth, 13 amounts": OneDaySetting(8000, 13, "smooth"),
    "step, 13 amounts": OneDaySetting(8000, 13, "step"),
    "spike at one amount": OneDaySetting(8000, 13, "spike"),
    "1% conversion": OneDaySetting(8000, 3, "step", conversion=0.01),
    "heavy tail": OneDaySetting(8000, 5, "step", order_sigma=1.5),
    "1,000 rows": OneDaySetting(1000, 3, "step"),
    "30% missing, paid on redemption": OneDaySetting(8000, 5, "step", missing_share=0.3, pays_on_redemption=True),
    "6 offers, effects of both signs": OneDaySetting(8000, 6, "mixed", has_offers=True),
    "a new log, served at 20% exploration": OneDaySetting(4000, 5, "step", logging="served", is_training_log=False),
}
SAVING_SETTINGS = {
    "smooth, 3 amounts": OneDaySetting(40_000, 3, "smooth"),
    "smooth, 5 amounts, heavy tail": OneDaySetting(30_000, 5, "smooth", order_sigma=0.7),
}
GATE_SETTINGS = {
    "2 amounts, 1,900 rows": OneDaySetting(1900, 2, "opposite", 0.3),
    "2 amounts, heavy tail": OneDaySetting(7000, 2, "opposite", 0.3, order_sigma=1.0),
    "5 amounts, served at 20% exploration": OneDaySetting(8000, 5, "opposite", 0.3, logging="served"),
}


class Run(NamedTuple):
    lift: Interval
    profit: Interval
    estimates: dict[str, ValueEstimate]
    truth: tuple[float, float, float]
    """(reward, spend, lift)."""


def evaluate_once(
    log: Transitions,
    bundle: Bundle,
    truth: tuple[float, float, float],
    is_training_log: bool = True,
    names: Sequence[str] = ("IS", "DM", "DR"),
) -> Run:
    is_test = is_test_user(log.visits.user) if is_training_log else np.ones(len(log), bool)
    policy = BudgetedPolicy(bundle)
    summary, evaluator = summarize_lift(draw_sample(log, is_test), policy)
    return Run(summary.lift, estimate_profit(evaluator), run_estimators(evaluator, policy, names), truth)


def print_evaluation_header() -> None:
    print_header(["setting", "runs", "`lift`", "`better`", "width", "IS", "DR", "`profit`"])


def print_evaluation_row(name: str, runs: Sequence[Run]) -> None:
    lifts = [(run.lift, run.truth[2]) for run in runs]

    def list_trials(estimator: str) -> Iterable[tuple[Interval, float]]:
        for run in runs:
            estimate = run.estimates[estimator]
            # A spend that the policy fixes is known exactly, and would inflate the coverage.
            pairs = [(estimate.reward, run.truth[0]), (estimate.spend, run.truth[1])]
            yield from (pair for pair in pairs if pair[0].low != pair[0].high)

    print_row(
        [
            name,
            len(runs),
            format_coverage(lifts),
            format_rate(run.lift.sign > 0 for run in runs),
            format_width_ratio(lifts),
            format_coverage(list_trials("IS")),
            format_coverage(list_trials("DR")),
            format_coverage((run.profit, run.truth[0] - run.truth[1]) for run in runs),
        ]
    )


def report_one_day(run_count: int, seed: int) -> None:
    print_evaluation_header()
    for index, (name, setting) in enumerate(SETTINGS.items()):
        rng, truth = np.random.default_rng([seed, index]), setting.compute_truth()
        logs = (setting.generate_log(rng) for _ in range(run_count))
        print_evaluation_row(
            name, [evaluate_once(log, setting.build_bundle(rng), truth, setting.is_training_log) for log in logs]
        )


def report_saving(run_count: int, seed: int) -> None:
    """`saved` is given only with a win, so these settings have enough rows for one in most runs."""
    print_header(["setting", "wins", "`saved`"])
    for index, (name, setting) in enumerate(SAVING_SETTINGS.items()):
        rng, flat_values = np.random.default_rng([seed, index]), setting.group_values.mean(axis=0)
        reward, spend, _ = setting.compute_truth()
        spends = np.linspace(spend, flat_values[flat_values[:, 0].argmax(), 1], 200)
        saved = np.interp(reward, [compute_best_mix(flat_values, each) for each in spends], spends) - spend
        logs = (setting.generate_log(rng) for _ in range(run_count))
        samples = (draw_sample(log, np.ones(len(log), bool)) for log in logs)
        summaries = [summarize_lift(sample, BudgetedPolicy(setting.build_bundle(rng)))[0] for sample in samples]
        wins = format_rate(summary.verdict == "better" for summary in summaries)
        print_row([name, wins, format_coverage((summary.saved, saved) for summary in summaries)])


def run_gate(setting: OneDaySetting, feature: str, run_count: int, seed: int) -> list[PromotionDecision]:
    """The candidate thresholds `feature`, and the incumbent x2, which is noise."""
    rng = np.random.default_rng(seed)
    return [
        compare_policies(setting.build_bundle(rng, feature), setting.build_bundle(rng, "x2"), setting.generate_log(rng))
        for _ in range(run_count)
    ]


def report_gate(run_count: int, seed: int) -> None:
    """One candidate is exactly as good as the incumbent, and the other better."""
    print_header(["setting", "no better: promoted", "better: gain in standard errors", "promoted"])
    for name, setting in GATE_SETTINGS.items():
        equal = run_gate(setting, "x3", run_count, seed)
        better = run_gate(setting, "x0", run_count, seed + 1)
        gain = setting.compute_truth("x0")[2] - setting.compute_truth("x2")[2]
        error = np.std([decision.gain.estimate for decision in better if decision.gain.estimate is not None])
        promoted = [format_rate(decision.promote for decision in group) for group in (equal, better)]
        print_row([name, promoted[0], f"{gain / error:.1f}", promoted[1]])
