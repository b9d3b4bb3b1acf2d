"""`report.html`: what a policy does and the evidence for it, in one file that needs no network."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np

from bcorle_core.bundle import Bundle
from bcorle_training.data.split import is_test_user
from bcorle_training.data.transitions import Transitions, build_transitions
from bcorle_training.evaluation.assessment import list_caveats
from bcorle_training.evaluation.estimators import ValueEstimate, run_estimators
from bcorle_training.evaluation.evaluator import MIN_OVERLAP, Evaluator
from bcorle_training.evaluation.lift_summary import POLICY, LiftSummary, get_reward_name, summarize_lift
from bcorle_training.evaluation.profit import estimate_profit, find_profit_peak
from bcorle_training.evaluation.rollout import BudgetedPolicy
from bcorle_training.evaluation.sample import EvaluationSample, draw_sample, get_recent_mask
from bcorle_training.report import plots
from bcorle_training.report.importance import compute_importance, summarize_segments
from bcorle_training.report.summary import describe_log

_SEGMENTED_FEATURE_COUNT = 3
_HETEROGENEITY_LEVEL = 0.025
_EXPERIMENT_VERDICT = (
    "This is an experiment: it gives random amounts to learn from, and claims no lift over a flat coupon."
)


@dataclass(frozen=True)
class Report:
    html: str
    verdict: str


def render_report(bundle: Bundle, log: Transitions, loss_curves: Mapping[str, Sequence[tuple[int, float]]]) -> Report:
    """`log` is the bundle's training log, and `loss_curves` has each stage's (step, loss).

    A retrained bundle is evaluated on the same recent episodes as by the promotion gate.
    """
    policy, manifest = BudgetedPolicy(bundle), bundle.manifest
    recent_days = manifest.training.get("retraining", {}).get("recent_days")
    current = build_transitions(log.visits.select_rows(get_recent_mask(log, recent_days))) if recent_days else log
    sample = draw_sample(current, is_test_user(current.visits.user))
    with ThreadPoolExecutor(1) as executor:
        has_visits = len(sample.transitions) > 0
        importance = executor.submit(compute_importance, policy, sample.transitions) if has_visits else None
        summary, evaluator = summarize_lift(sample, policy)
    verdict = _EXPERIMENT_VERDICT if manifest.temperature else summary.sentence
    logged = ValueEstimate.from_value(evaluator.logged_value, evaluator) if evaluator else None
    loss_curves = {stage: points for stage, points in loss_curves.items() if points}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("bcorle_training.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    html = templates.get_template("report.html.jinja").render(
        manifest=manifest,
        policy=policy,
        reward=get_reward_name(manifest),
        verdict=verdict,
        summary=summary,
        recent_days=recent_days,
        caveats=list_caveats(sample, evaluator),
        budget_plot=plots.plot_budget_curve(policy, logged),
        evidence=_describe_evidence(evaluator, policy, logged) if evaluator and logged else None,
        profit=_describe_profit(evaluator, policy) if manifest.reward_is_money else None,
        actions=_describe_actions(policy, sample, evaluator, importance.result()) if importance else None,
        has_heterogeneity=_has_heterogeneity(manifest.training, summary),
        min_overlap=MIN_OVERLAP,
        has_propensities=log.visits.propensity is not None,
        loss_plot=plots.plot_loss_curves(loss_curves) if loss_curves else None,
        log_description=describe_log(log),
    )
    return Report(html, verdict)


def _has_heterogeneity(training: Mapping[str, Any], summary: LiftSummary) -> bool:
    """Whether the learner's test, or a lift on test users, shows that users respond differently."""
    p_value = (training.get("heterogeneity") or {}).get("p_value")
    return summary.verdict == "better" or (p_value is not None and p_value < _HETEROGENEITY_LEVEL)


def _describe_evidence(evaluator: Evaluator, policy: BudgetedPolicy, logged: ValueEstimate) -> dict[str, Any]:
    return {
        "user_count": evaluator.test.episodes.user_count,
        "visit_count": len(evaluator.test.episodes),
        "overlap": evaluator.measure_overlap(POLICY),
        "estimates": {"This policy": run_estimators(evaluator, policy, ["DR"])["DR"], "Logged policy": logged},
    }


def _describe_profit(evaluator: Evaluator | None, policy: BudgetedPolicy) -> dict[str, Any]:
    peak = find_profit_peak(policy)
    return {"interval": estimate_profit(evaluator), "peak": peak, "plot": plots.plot_profit_curve(policy, peak)}


def _describe_actions(
    policy: BudgetedPolicy, sample: EvaluationSample, evaluator: Evaluator | None, importance: list[tuple[int, float]]
) -> dict[str, Any]:
    log, manifest, minor_per_major = sample.transitions, policy.manifest, policy.policy.minor_per_major
    rows = evaluator.test.episodes.sample_rows if evaluator else np.ones(len(log), bool)
    action = (evaluator.test.get_rollout(POLICY) if evaluator else policy.roll_out(log)).action
    face_values = np.append(manifest.amounts, 0)

    def format_money(minor: float, extra_decimals: int = 0) -> str:
        return f"{minor / minor_per_major:,.{len(str(minor_per_major)) - 1 + extra_decimals}f}"

    shares = np.array([np.bincount(each, minlength=len(face_values)) / len(each) for each in (action, sample.action)])
    shares = shares if shares[:, -1].any() else shares[:, :-1]
    labels = [*(manifest.offers or map(format_money, manifest.amounts)), "no coupon"][: shares.shape[1]]
    features, segment_tables = log.visits.features[rows], {}
    for index, _ in importance[:_SEGMENTED_FEATURE_COUNT]:
        feature, values = manifest.features[index], policy.policy.encoder.decode_feature(features, index)
        if segments := summarize_segments(feature, values, action, face_values, log.visits.user[rows]):
            segment_tables[feature.name] = segments
    return {
        "labels": labels,
        "shares": list(zip(labels, face_values, *shares, strict=False)),
        "share_plot": None if manifest.offers else plots.plot_amount_shares(labels, shares[0], shares[1]),
        "importance": [(manifest.features[index].name, change) for index, change in importance],
        "segment_tables": segment_tables,
        "format_money": format_money,
    }
