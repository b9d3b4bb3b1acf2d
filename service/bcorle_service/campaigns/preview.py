"""Explains the decision that a visit would get, without recording anything."""

from typing import Any

import numpy as np
from msgspec import to_builtins

from bcorle_core.errors import PolicyFailed
from bcorle_service.campaigns.allocation import allocate_amounts, get_available_spend
from bcorle_service.campaigns.batch_state import BatchState
from bcorle_service.campaigns.formatting import format_decisions
from bcorle_service.campaigns.loaded_policy import LoadedPolicy, Visit
from bcorle_service.campaigns.pacing import PacingPlan
from bcorle_service.campaigns.scoring import score_visits


def build_preview(loaded_policy: LoadedPolicy, state: BatchState, plan: PacingPlan, visit: Visit) -> dict[str, Any]:
    """The fields of `schemas.Preview`: the choice without exploration, as if this were the day's first visit."""
    policy, manifest, log_schema = loaded_policy.policy, loaded_policy.manifest, loaded_policy.log_schema
    if len(state.summary.today_rows):
        state.summary.spent[0] = max(state.summary.spent[0] - state.summary.past_amounts[0, state.day], 0)
    scores = score_visits(loaded_policy, state, plan, [visit], np.zeros(1, np.intp))
    if not scores.is_valid[0]:
        raise PolicyFailed
    entries = allocate_amounts(policy, state, plan, scores, 0.0, np.full((2, 1), 0.5))["ledger_entry"]
    entries["schema_key"], schemas = log_schema.key, {log_schema.key: log_schema}
    (decision,) = format_decisions(entries, [visit.user_id], [False], state.episode, manifest.currency, schemas)
    preview: dict[str, Any] = to_builtins(decision)
    del preview["decision_id"], preview["repeated"]

    amounts, available = policy.selector.amounts, get_available_spend(state, plan)
    exclusions = {
        "inactive": np.full(len(amounts), available < 0),
        "ineligible": np.zeros(len(amounts), bool) if scores.allowed is None else ~scores.allowed[0],
        "user_budget": ~scores.affordable[0],
        "total_budget": amounts > available,
        "unsupported": ~scores.supported[0] & (np.arange(len(amounts)) != entries["action"][0]),
    }
    costs = (amounts if manifest.columns.cost is None else scores.costs[0]) / policy.minor_per_major
    rewards = policy.predict_rewards(policy.encoder(scores.raw_features), scores.history)
    if rewards is None and not manifest.temperature:  # format 1 has only Q, which is net of λ times the cost
        rewards = scores.q + scores.lambdas[0] * costs
    preview["alternatives"] = [
        {
            "amount": amount / policy.minor_per_major,
            "offer": manifest.offers[action] if manifest.offers else None,
            "expected_reward": None if rewards is None else round(float(rewards[0, action]), 6),
            "expected_cost": round(float(costs[action]), 6),
            "ruled_out": next((reason for reason, mask in exclusions.items() if mask[action]), None),
        }
        for action, amount in enumerate(manifest.amounts)
    ]
    return preview
