"""The HTTP API's operations, without I/O: each function builds a request and says how to parse its reply."""

import datetime as dt
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict, Unpack

from pydantic import TypeAdapter

from bcorle.client.encoding import encode_finite, encode_path_segment, encode_visits
from bcorle_core import schemas
from bcorle_core.errors import InputError


class Visit(TypedDict):
    user_id: str
    features: NotRequired[Mapping[str, Any]]
    allowed: NotRequired[Iterable[str | float]]
    timestamp: NotRequired[dt.datetime | str]


class BudgetChanges(TypedDict, total=False):
    average: float | None
    tolerance: float | None
    per_user: float | None
    total: float | None
    starts: dt.date | str | None
    ends: dt.date | str | None
    daily_total: float | None
    campaign_total: float | None
    campaign_paid: float | None
    coupons_per_user: int | None
    min_return: float | None


class RolloutChanges(TypedDict, total=False):
    explore: float
    holdout: float
    holdout_amount: float | None


@dataclass(frozen=True)
class Operation[T]:
    method: str
    path: str
    """Relative to /v1/."""
    parse_reply: Callable[[bytes], T]
    query: Mapping[str, int | None] = field(default_factory=dict)
    body: bytes | None = None
    idempotency_key: str | None = None
    has_campaign: bool = True
    """Whether the route is mirrored under /campaigns/{name}."""
    is_batchable: bool = False
    """Whether `body` is a visit that may be sent with others, under another idempotency key."""


def request_decision(
    user_id: str,
    features: Mapping[str, Any] | None = None,
    *,
    allowed: Iterable[str | float] | None = None,
    timestamp: dt.datetime | str | None = None,
    idempotency_key: str | None = None,
) -> Operation[schemas.Decision]:
    """Decides and charges one visit's coupon. Pay once for each `decision_id`.

    Args:
        user_id: The visitor.
        features: Values by name. None and non-finite numbers are sent as missing.
        allowed: The offer ids or amounts to choose among. Default: all.
        timestamp: The visit's time, for a service that trusts client time.
        idempotency_key: The `Idempotency-Key` header of every attempt. Default: a new UUID.
    """
    return Operation(
        "POST",
        "decisions",
        schemas.Decision.model_validate_json,
        body=encode_visits(_build_visit(user_id, features, allowed, timestamp)),
        idempotency_key=idempotency_key or str(uuid.uuid4()),
        is_batchable=not idempotency_key,
    )


def request_decisions(
    visits: Iterable[Visit], *, idempotency_key: str | None = None
) -> Operation[list[schemas.Decision]]:
    """Decides up to 1,000 visits in one request, in order. One invalid visit fails the batch, and nothing is charged.

    Each visit is a dict with `user_id`, `features` and optionally `allowed` and `timestamp`, as in `request_decision`.
    """
    return _build_batch_operation(encode_visits({"visits": list(visits)}), idempotency_key)


def join_visits(encoded_visits: Iterable[bytes]) -> Operation[list[schemas.Decision]]:
    """`request_decisions` for the bodies of `request_decision`."""
    return _build_batch_operation(b'{"visits":[%s]}' % b",".join(encoded_visits), None)


def preview_decision(
    user_id: str,
    features: Mapping[str, Any] | None = None,
    *,
    allowed: Iterable[str | float] | None = None,
    timestamp: dt.datetime | str | None = None,
) -> Operation[schemas.Preview]:
    """The policy's choice for a visit, and each alternative's expected reward and cost. Charges and logs nothing."""
    body = encode_visits(_build_visit(user_id, features, allowed, timestamp))
    return Operation("POST", "decisions/preview", schemas.Preview.model_validate_json, body=body)


def report_outcome(
    decision: schemas.Decision | Mapping[str, Any],
    *,
    event_id: str,
    reward: float | None = None,
    cost: float | None = None,
    void: bool = False,
) -> Operation[schemas.OutcomeReceipt]:
    """Reports one event. A decision's events add up, so a refund is negative. Raises `InputError` if it is rejected.

    Args:
        decision: The decision, or a dict with its `user_id` and `decision_id`.
        event_id: An id that is unique in the campaign, such as the order's. It counts once, however often it is sent.
        reward: What the event earned.
        cost: What was paid for the coupon, at most its face value.
        void: Cancel the coupon, and return its face value to the caps.
    """

    def parse_receipt(body: bytes) -> schemas.OutcomeReceipt:
        receipt = schemas.OutcomeReceipt.model_validate_json(body)
        if receipt.rejected:
            raise InputError(f"Event {event_id!r} was rejected: {receipt.rejected[0].reason}.")
        return receipt

    ids = vars(decision) if isinstance(decision, schemas.Decision) else decision
    event = schemas.Outcome(
        event_id=event_id, user_id=ids["user_id"], decision_id=ids["decision_id"], reward=reward, cost=cost, void=void
    )
    return Operation("POST", "outcomes", parse_receipt, body=encode_finite({"outcomes": [event]}))


def report_outcomes(outcomes: Iterable[schemas.Outcome]) -> Operation[schemas.OutcomeReceipt]:
    """Reports up to 1,000 events in one request. Read `rejected` in the result: a rejected event raises nothing.

    Each event is a dict with `event_id`, `user_id`, `decision_id`, and any of `reward`, `cost` and `void`.
    """
    body = encode_finite({"outcomes": list(outcomes)})
    return Operation("POST", "outcomes", schemas.OutcomeReceipt.model_validate_json, body=body)


def get_user(user_id: str, *, episode: int | None = None) -> Operation[schemas.User]:
    """A user's spend and decisions in an episode, by default the current one."""
    return Operation(
        "GET", f"users/{encode_path_segment(user_id)}", schemas.User.model_validate_json, {"episode": episode}
    )


def get_budget() -> Operation[schemas.BudgetState]:
    """The budget, with its expected spend and reward."""
    return Operation("GET", "admin/budget", schemas.BudgetState.model_validate_json)


def update_budget(*, dry_run: bool = False, **changes: Unpack[BudgetChanges]) -> Operation[schemas.BudgetState]:
    """Sets any of the budget's fields, such as `average`. None removes a limit; `dry_run` only previews."""
    return _build_patch_operation("admin/budget", changes, schemas.BudgetState.model_validate_json, dry_run)


def get_rollout() -> Operation[schemas.Rollout]:
    """The exploration rate and the holdout."""
    return Operation("GET", "admin/rollout", schemas.Rollout.model_validate_json)


def update_rollout(*, dry_run: bool = False, **changes: Unpack[RolloutChanges]) -> Operation[schemas.Rollout]:
    """Sets any of `explore`, `holdout` and `holdout_amount`. `dry_run` only previews."""
    return _build_patch_operation("admin/rollout", changes, schemas.Rollout.model_validate_json, dry_run)


def get_stats(*, episode: int | None = None) -> Operation[schemas.Stats]:
    """The totals of an episode, by default the current one."""
    return Operation("GET", "admin/stats", schemas.Stats.model_validate_json, {"episode": episode})


def get_spend() -> Operation[schemas.CampaignSpend]:
    """The campaign's spend by date, and its projection."""
    return Operation("GET", "admin/spend", schemas.CampaignSpend.model_validate_json)


def get_reward_curve() -> Operation[schemas.RewardCurve]:
    """Expected reward against spend, for the policy and for flat coupons."""
    return Operation("GET", "admin/curve", schemas.RewardCurve.model_validate_json)


def list_changes(*, limit: int = 100) -> Operation[list[schemas.Change]]:
    """The changes to the budget, the rollout and the version, with who made them, newest first."""
    return Operation(
        "GET", "admin/changes", lambda body: schemas.Changes.model_validate_json(body).changes, {"limit": limit}
    )


def list_campaigns() -> Operation[list[schemas.CampaignInfo]]:
    """The service's campaigns, by name."""
    parse_reply = schemas.Campaigns.model_validate_json
    return Operation("GET", "admin/campaigns", lambda body: parse_reply(body).campaigns, has_campaign=False)


def get_policy() -> Operation[schemas.PolicyState]:
    """The version being served, and the others."""
    return Operation("GET", "admin/policy", schemas.PolicyState.model_validate_json)


def switch_policy(version: str, *, dry_run: bool = False) -> Operation[schemas.PolicyState]:
    """Switches or rolls back to `version` on every replica. `dry_run` only checks that it can be served."""
    return _build_patch_operation(
        "admin/policy", {"version": version}, schemas.PolicyState.model_validate_json, dry_run
    )


def get_lift() -> Operation[schemas.MeasuredLift]:
    """The lift over the holdout, at most an hour old. Raises `InputError` if there is nothing to measure yet."""
    return Operation("GET", "admin/lift", TypeAdapter(schemas.MeasuredLift).validate_json)


def delete_user(user_id: str) -> Operation[schemas.Deletion]:
    """Removes a user's id and features from the campaign's store. The user's caps still hold."""
    return Operation("DELETE", f"admin/users/{encode_path_segment(user_id)}", schemas.Deletion.model_validate_json)


def _build_visit(
    user_id: str,
    features: Mapping[str, Any] | None,
    allowed: Iterable[str | float] | None,
    timestamp: dt.datetime | str | None,
) -> dict[str, object]:
    fields = {"user_id": user_id, "features": features, "allowed": allowed, "timestamp": timestamp}
    return {name: value for name, value in fields.items() if value is not None}


def _build_batch_operation(body: bytes, idempotency_key: str | None) -> Operation[list[schemas.Decision]]:
    return Operation(
        "POST",
        "decisions/batch",
        lambda reply: schemas.Decisions.model_validate_json(reply).decisions,
        body=body,
        idempotency_key=idempotency_key or str(uuid.uuid4()),
    )


def _build_patch_operation[T](
    path: str, changes: Mapping[str, object], parse_reply: Callable[[bytes], T], dry_run: bool
) -> Operation[T]:
    return Operation("PATCH", path, parse_reply, {"dry_run": dry_run or None}, encode_finite(changes))
